"""Each test fails if one heuristic of unsupervised adaptation is disabled."""

from functools import cache

import numpy as np
import pytest
from simulated import CHANNELS, as_arrays

import inion
from inion.io.simulation import KEYPAD
from inion.methods.base import OnlineTrial
from inion.methods.vep.response.adaptation_config import AdaptationConfig, LabelSearchConfig
from inion.methods.vep.response.history import (
    TrialHistory,
    build_scheduled_scaler,
    compute_labelling_weights,
    estimate_variance_inflation,
)
from inion.methods.vep.response.label_search import LabelSearch

SFREQ = 128
CONFIG = AdaptationConfig()


@cache
def start_response_model():
    decoder = inion.Decoder(method="response", stimuli=KEYPAD, window=1.0, dynamic=True)
    return decoder.start(SFREQ, CHANNELS).model_.method


def build_history(probabilities):
    history = TrialHistory()
    for row in probabilities:
        history = history.add_trial(np.zeros((1, 8)), np.array(row), CONFIG)
    return history


def compute_inverse_temperatures(history):
    """Return them by decision length."""
    return build_scheduled_scaler(start_response_model().task, CONFIG, history).inverse_temperature


def test_inverse_temperature_rises_during_warmup():
    first, late = (compute_inverse_temperatures(build_history([[1, 0]] * n)) for n in (0, 60))
    np.testing.assert_allclose(first / late, 0.6, atol=0.01)


def test_short_windows_have_lower_inverse_temperature():
    assert (np.diff(compute_inverse_temperatures(TrialHistory())) > 0).all()


def test_low_recent_confidence_lowers_inverse_temperature():
    low, high = (compute_inverse_temperatures(build_history([[p, 1 - p]] * 12)) for p in (0.5, 1))
    assert (low < 0.7 * high).all()


def test_residuals_that_resemble_other_templates_lower_inverse_temperature():
    rng, labels = np.random.default_rng(0), np.arange(100) % 4
    templates = 0.2 * rng.normal(size=(4, 2, 200))
    trials = templates[labels] + rng.normal(size=(100, 2, 200))
    assert estimate_variance_inflation(trials, labels, templates) < 1.2
    # Each template has the energy 16, so this adds 4 to the relative variance of its score.
    trials += np.tensordot(0.5 * rng.normal(size=(100, 4)), templates, 1)
    inflation = estimate_variance_inflation(trials, labels, templates)
    assert inflation == pytest.approx(5, abs=1)
    scaler = build_scheduled_scaler(start_response_model().task, CONFIG, None, inflation)
    expected = compute_inverse_temperatures(None) / inflation
    np.testing.assert_allclose(scaler.inverse_temperature, expected)


def test_first_labellings_leave_probability_for_untrained_model():
    early, late = (compute_labelling_weights([0.0], n, CONFIG)[1] for n in (1, 30))
    assert early == 0.25 and late == 0


def test_relabelling_corrects_single_errors():
    rng, labels = np.random.default_rng(0), (0, 1, 2, 3) * 6
    features = rng.normal(size=(4, 100, 10))
    responses = features @ rng.normal(scale=0.2, size=10)
    trials = responses[list(labels), None] + rng.normal(size=(24, 2, 100))
    search = LabelSearch(trials, features, np.ones((24, 4), bool), LabelSearchConfig())
    assert search.advance_beam([(2, 3, *labels[2:])], 2, SFREQ)[0] == labels


def test_calibration_weight_decays_to_its_floor():
    weights = [build_history([[1, 0]] * n).session_weight for n in (0, 69, 200)]
    assert weights == pytest.approx([1, 0.5, 0.25], abs=0.01)


def test_repeated_class_has_bounded_weight():
    weights = build_history([[1, 0]] * 50 + [[0, 1]]).collect_weighted_trials(CONFIG)[1]
    assert weights.sum(axis=0) == pytest.approx([4, 1])


def test_improbable_class_gets_no_weight():
    weights = build_history([[0.9, 0.08, 0.02]]).collect_weighted_trials(CONFIG)[1]
    assert weights[0] == pytest.approx([0.9, 0.08, 0])


@cache
def fit_imagery():
    return inion.Decoder("mi", "riemann").fit(inion.simulate("mi", 4, sfreq=100)).model_


@cache
def simulate_left_trials():
    model, recording = fit_imagery(), inion.simulate("mi", 12, seed=1, sfreq=100)
    X, y = as_arrays(recording, 4.5)
    rows = [recording.ch_names.index(name) for name in model.task.ch_names]
    start, stop = model.task.get_sample_range(100)
    return X[y == "left"][:, rows, start:stop]


def compute_relative_margin(n_trials):
    """Return the log odds of "left" after `n_trials` of that class, relative to those before."""
    model, X = fit_imagery(), simulate_left_trials()
    method = model.method
    for index in range(n_trials):
        trial = X[index % 30]
        method = method.adapted(OnlineTrial(trial, method.predict_proba(trial[None])[0]))
    before, after = (
        np.diff(np.log(m.predict_proba(X[30:]))).mean() for m in (model.method, method)
    )
    return after / before


def test_zero_calibration_reference_includes_signal_before_trial():
    method = inion.Decoder("mi").start(SFREQ, ["C3", "Cz", "C4"]).model_.method
    method = getattr(method, "members_", [method])[0]
    rng = np.random.default_rng(0)
    X, before = rng.normal(size=(3, method.task.n_times)), rng.normal(size=(3, 2 * SFREQ))
    low, high = (
        method.adapted(OnlineTrial(X, np.full(2, 0.5), gain * before)).reference_[..., 0, 0]
        for gain in (1, np.array([[3], [1], [1]]))
    )
    assert (high > low).all()


def test_recentring_compensates_repeated_class():
    assert compute_relative_margin(30) > 0.78


def test_lasting_class_bias_is_treated_as_drift():
    assert compute_relative_margin(150) < 0.7
