"""The response model without calibration, during adaptation, and in a new session."""

from functools import cache

import numpy as np
import pytest
from simulated import CHANNELS, as_arrays, compute_decision_accuracy

import inion
from inion.io.simulation import CODES, KEYPAD
from inion.methods.base import OnlineTrial
from inion.methods.storage import deserialize_value, serialize_value
from inion.methods.vep.response.adaptation_config import AdaptationConfig
from inion.methods.vep.response.response_model import ResponseModel
from inion.paradigms.stimuli import Stimulus

SFREQ = 128
LAYOUT = {"sfreq": SFREQ, "ch_names": CHANNELS}


@cache
def simulate_trials(n_blocks, seed=0, signal=0.7):
    """Return simulated keypad trials and their class codes."""
    X, labels = as_arrays(inion.simulate("ssvep", n_blocks, 0, seed, SFREQ, signal=signal), 1.3)
    order = sorted(KEYPAD, key=lambda label: KEYPAD[label].frequency)
    decoder = start_decoder()
    X = X[:, [CHANNELS.index(name) for name in decoder.model_.task.ch_names]]
    return X[..., : decoder.model_.task.n_times], np.array(
        [order.index(class_label) for class_label in labels]
    )


def start_decoder(stimuli=KEYPAD, paradigm="ssvep", method="response", **options):
    options = {"window": 1.0, "dynamic": True} | options
    return inion.Decoder(paradigm, method, stimuli=stimuli, **options).start(**LAYOUT)


def fit_method(X, y):
    method = start_decoder().model_.method
    return type(method)(method.task).fit(X, y)


def run_online(method, X):
    """Predict each trial with dynamic stopping and adapt; return the method and predictions."""
    predictions = []
    for trial in X:
        for stop in method.task.stops[1::3]:
            segment = trial[:, : method.task.n_lead + stop]
            probabilities = method.predict_proba(segment[None])[0]
            if probabilities.max() > 0.95:
                break
        method = method.adapted(OnlineTrial(segment, probabilities))
        predictions.append(probabilities.argmax())
    return method, np.array(predictions)


def compute_accuracy(method, X, y, stop=8):
    return np.mean(method.predict(X[..., : method.task.n_lead + method.task.stops[stop]]) == y)


@cache
def adapt_on_one_block():
    return run_online(start_decoder().model_.method, simulate_trials(1)[0])[0]


@pytest.mark.parametrize(("paradigm", "stimuli"), [("ssvep", KEYPAD), ("cvep", CODES)])
def test_zero_calibration_decision_time_decreases(paradigm, stimuli):
    recording = inion.simulate(paradigm, 2, sfreq=SFREQ)
    table = start_decoder(stimuli, paradigm, "auto").decide(recording)
    assert compute_decision_accuracy(table) > 0.85
    assert table["seconds"][-12:].mean() < table["seconds"][:2].mean() / 1.5


def test_zero_calibration_decodes_forty_targets():
    keys = {f"k{i}": Stimulus(8 + 0.2 * i, 0.35 * np.pi * i, 60) for i in range(40)}
    presented = dict(list(keys.items())[::3])
    recording = inion.simulate(n_blocks=1, sfreq=SFREQ, stimuli=presented)
    assert compute_decision_accuracy(start_decoder(keys, window=1.2).decide(recording)) > 0.8


def test_zero_calibration_decodes_table_without_phases():
    frequencies = {"a": 13, "b": 17, "c": 21}
    stimuli = {label: Stimulus(frequency) for label, frequency in frequencies.items()}
    recording = inion.simulate(sfreq=SFREQ, stimuli=stimuli, signal=2)
    assert (
        compute_decision_accuracy(start_decoder(frequencies, method="auto").decide(recording))
        > 0.85
    )


def test_noise_rarely_gives_high_confidence():
    table = start_decoder().decide(inion.simulate(n_blocks=2, sfreq=SFREQ, signal=0))
    assert (table["confidence"] > 0.9).mean() < 0.1


@pytest.mark.parametrize("offset", [1, -2, 5])
def test_label_search_recovers_from_wrong_labelling(offset):
    method, (X, y) = adapt_on_one_block(), simulate_trials(1, seed=1)
    wrong_history = method.history_.apply_labellings([tuple((simulate_trials(1)[1] + offset) % 12)])
    mislabelled = type(method)(method.task).start()
    mislabelled._refit_templates(wrong_history, [method._prior])
    assert compute_accuracy(mislabelled, X, y) < 0.3
    assert compute_accuracy(run_online(mislabelled, X[:5])[0], X[5:], y[5:], stop=-1) == 1


def test_reloaded_model_adapts_identically_and_original_is_unchanged():
    method, (X, _) = adapt_on_one_block(), simulate_trials(1, seed=1)
    before = method.predict_proba(X)
    continued, reloaded = (
        run_online(model, X[:2])[0]
        for model in (method, deserialize_value(serialize_value(method)))
    )
    np.testing.assert_allclose(reloaded.predict_proba(X), continued.predict_proba(X), atol=1e-9)
    np.testing.assert_array_equal(method.predict_proba(X), before)


def test_correction_excludes_predicted_class():
    method = adapt_on_one_block()
    predicted_class = method.history_.unlabelled_trials[-3].predicted_class
    assert method.history_.labellings[0][-3] == predicted_class
    assert all(
        labelling[-3] != predicted_class for labelling in method.corrected(2).history_.labellings
    )


def test_first_prediction_can_be_corrected():
    X, y = simulate_trials(1, signal=3)
    method = run_online(start_decoder().model_.method, X[:1])[0].corrected(0)
    assert method.history_.labellings[0] != (y[0],)
    assert np.isfinite(method.predict_proba(X)).all()


def test_repeated_class_does_not_evict_other_classes(monkeypatch):
    monkeypatch.setattr(ResponseModel.adaptation, "default", AdaptationConfig(max_trials=20))
    (X, y), (X_online, y_online) = simulate_trials(1), simulate_trials(30, seed=2)
    method = fit_method(X, y)
    adapted = run_online(run_online(method, X_online[:12])[0], X_online[y_online == 3])[0]
    assert len(adapted.history_.unlabelled_trials) == 20
    assert len({trial.predicted_class for trial in adapted.history_.unlabelled_trials}) >= 10
    assert (
        compute_accuracy(adapted, X_online[12:], y_online[12:])
        > compute_accuracy(method, X_online[12:], y_online[12:]) - 0.02
    )


def test_refresh_aligns_model_to_new_delay():
    method, (X, y) = fit_method(*simulate_trials(3)), simulate_trials(8, seed=1)
    delayed = np.pad(X, ((0, 0), (0, 0), (3, 0)), "reflect")[..., :-3]
    assert compute_accuracy(method, delayed, y) < 0.4
    refreshed = method.refreshed(delayed[:4], y[:4], np.zeros(4, int))
    assert (
        compute_accuracy(refreshed, delayed[4:], y[4:])
        > compute_accuracy(method, X[4:], y[4:]) - 0.05
    )


def test_sliding_windows_are_decoded_at_any_phase():
    recording = inion.simulate(n_blocks=1, sfreq=SFREQ)
    decoder = inion.Decoder(method="response", stimuli=KEYPAD, window=0.8).fit(recording)
    X, y = as_arrays(inion.simulate(n_blocks=1, seed=1, sfreq=SFREQ), 1.4)
    tables = [
        decoder.decide(trial[None, :, 25:], every=0.04).assign(label=label)
        for trial, label in zip(X, y, strict=True)
    ]
    assert np.mean([compute_decision_accuracy(table) for table in tables]) > 0.85
