"""Invariants of every built-in method."""

import pickle

import numpy as np
import pytest
from simulated import CHANNELS, FOUR_KEYS, LAYOUT, as_arrays, simulate_ssvep_arrays
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import inion
from inion.methods.registry import METHODS, resolve_method_class
from inion.paradigms import PARADIGMS

QUICK_SETTINGS = {name: {"steps": 2} for name in ("aetf", "eegnet", "shallow", "deep")}
QUICK_SETTINGS |= {name: {"epochs": 1} for name in ("eegpt", "sjepa")}


@pytest.fixture(scope="module", params=sorted(set(METHODS) - {"smr"}))  # which needs C3 and C4
def case(request):
    name, window = request.param, 0.25
    if resolve_method_class(name).supports_paradigm(PARADIGMS["ssvep"]):
        paradigm, (X, y) = "ssvep", simulate_ssvep_arrays()
    elif not resolve_method_class(name).supports_paradigm(PARADIGMS["erp"]):
        paradigm, window = "sleep", 4.0
        X = np.random.default_rng(0).normal(size=(24, len(CHANNELS), 1100))
        y = np.array(["W", "N3"] * 12)
        X[y == "N3"] += 0.02 * X[y == "N3"].cumsum(axis=-1)
    else:
        recording = inion.simulate("erp", 1, ch_names=CHANNELS)
        paradigm, (X, y) = "erp", as_arrays(recording, 0.6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inion.methods.deep.transfer._HEAD_STEPS", 5)
        stimuli = FOUR_KEYS if paradigm == "ssvep" else None
        options = {"pretrained": "builtin"} if name == "transfer" else {}
        decoder = inion.Decoder(
            paradigm,
            name,
            window=window,
            stimuli=stimuli,
            settings=QUICK_SETTINGS.get(name),
            **options,
        )
        yield decoder.fit(X, y, **LAYOUT), X, y


def test_probability_columns_follow_sorted_labels(case):
    decoder, X, y = case
    probabilities = decoder.predict_proba(X)
    assert list(decoder.classes_) == sorted(set(y))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    weights = decoder.model_.method.scaler_.class_weights
    probabilities *= 1 if weights is None else weights[decoder.model_.sorted_codes]
    assert list(decoder.predict(X)) == list(decoder.classes_[probabilities.argmax(axis=1)])


def test_clone_is_unfitted(case):
    with pytest.raises(NotFittedError):
        clone(case[0]).predict(case[1])


def test_prediction_is_independent_of_other_trials(case):
    decoder, X, _ = case
    np.testing.assert_allclose(
        decoder.predict_proba(X[3:4]), decoder.predict_proba(X)[3:4], atol=1e-4
    )


@pytest.mark.parametrize("gain", [1e-6, 37.0])
def test_prediction_is_invariant_to_scale_and_offset(case, gain):
    decoder, X, _ = case
    shifted = gain * (X + 1000 * np.arange(X.shape[1])[:, None])
    np.testing.assert_allclose(decoder.predict_proba(shifted), decoder.predict_proba(X), atol=1e-4)


def test_samples_after_window_are_ignored(case):
    decoder, X, _ = case
    truncated = X.copy()
    truncated[..., decoder.model_.task.get_sample_range(256)[1] :] = np.nan
    np.testing.assert_array_equal(decoder.predict_proba(truncated), decoder.predict_proba(X))


def test_saved_or_pickled_model_gives_same_probabilities(case, tmp_path):
    decoder, X, _ = case
    decoder.save(tmp_path / "model.inion")
    for restored in (inion.load(tmp_path / "model.inion"), pickle.loads(pickle.dumps(decoder))):
        np.testing.assert_allclose(restored.predict_proba(X), decoder.predict_proba(X), atol=1e-7)


def test_fit_is_invariant_to_label_names_channel_order_and_units(case):
    decoder, X, y = case
    names = dict(zip(sorted(set(y)), "zyxw", strict=False))
    stimuli = {names.get(label, label): stimulus for label, stimulus in FOUR_KEYS.items()}
    other = clone(decoder).set_params(stimuli=decoder.stimuli and stimuli)
    other.fit(X[:, ::-1] / 2**20, [names[label] for label in y], sfreq=256, ch_names=CHANNELS[::-1])
    actual = other.predict_proba(X, ch_names=CHANNELS)[:, ::-1]
    np.testing.assert_allclose(actual, decoder.predict_proba(X), atol=1e-3)


def test_average_reference_gives_finite_probabilities(case):
    decoder, X, y = case
    X = X - X.mean(axis=1, keepdims=True)
    assert np.isfinite(clone(decoder).fit(X, y, **LAYOUT).predict_proba(X)).all()
