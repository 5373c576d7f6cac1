"""The calibrated response model: its prior, regression and accuracy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm
from simulated import as_arrays, compute_decision_accuracy

import inion
from inion.io.simulation import KEYPAD
from inion.methods.vep.response.estimation import compute_lagged_scatter, stack_lags
from inion.methods.vep.response.prior import ResponsePrior, compute_luminance_edges
from inion.methods.vep.response.regression import BayesianRegression, ClassSums
from inion.paradigms.stimuli import Stimulus


def fit_decoder(data, stimuli=KEYPAD, **options):
    return inion.Decoder(method="response", stimuli=stimuli, **{"window": 0.5} | options).fit(data)


def test_luminance_edges_align_with_frames():
    times, _ = compute_luminance_edges(Stimulus(12, 0.0, 60), 0.2)
    np.testing.assert_allclose(times * 60, [0, 3, 5, 8, 10])


def test_one_trial_per_class_is_sufficient():
    assert fit_decoder(inion.simulate(n_blocks=1)).score(inion.simulate(seed=1)) > 0.85


def test_uncalibrated_targets_are_decoded():
    half = dict(list(KEYPAD.items())[::2])
    table = fit_decoder(inion.simulate(n_blocks=2, stimuli=half)).decide(inion.simulate(seed=1))
    assert compute_decision_accuracy(table[~table["label"].isin(half)]) > 0.75


def test_forty_targets_are_decoded_from_one_block():
    keys = {f"k{i}": Stimulus(8 + 0.2 * i, i % 4 * np.pi / 2, 60) for i in range(40)}
    calibration, test = (inion.simulate(n_blocks=1, seed=seed, stimuli=keys) for seed in (0, 1))
    assert fit_decoder(calibration, keys, window=1.0).score(test) > 0.85


def test_missing_phases_and_refresh_rate_are_recovered():
    frequencies = {label: stimulus.frequency for label, stimulus in KEYPAD.items()}
    decoder = fit_decoder(inion.simulate(n_blocks=2, signal=2), frequencies)
    estimated = decoder.model_.method.stimuli_
    expected = sorted(KEYPAD.values(), key=lambda stimulus: stimulus.frequency)
    errors = np.exp(
        1j * np.array([a.phase - b.phase for a, b in zip(estimated, expected, strict=True)])
    )
    assert abs(errors.mean()) > 0.9  # up to a shift that all classes share
    assert estimated[0].refresh_rate == 60


def test_templates_exclude_signal_after_stimulus_end():
    recording = inion.simulate(n_blocks=2, signal=2)
    X, y = as_arrays(recording, 2.1)
    X[..., 200:] = as_arrays(inion.simulate(n_blocks=2, signal=0), 2.1)[0][..., 200:]
    decoder = inion.Decoder(method="response", stimuli=KEYPAD, window=0.3).fit(X, y, sfreq=256)
    assert 150 < decoder.model_.method.templates_.shape[-1] < 260


def test_population_prior_improves_one_block_calibration():
    def simulate_weak_response(person, **options):
        return inion.simulate(person=person, signal=0.3, **options)

    population = fit_decoder([inion.simulate(person=person, n_blocks=2) for person in (1, 2, 3)])
    first, test = (
        simulate_weak_response(0, n_blocks=1),
        simulate_weak_response(0, n_blocks=10, seed=1),
    )
    assert fit_decoder(first, pretrained=population).score(test) > fit_decoder(first).score(test)


@pytest.mark.parametrize("method", ["response", "spectral"])
def test_large_montage_is_reduced_and_decoded(method):
    names = "P7 P5 P3 P1 Pz P2 P4 P6 P8 PO7 PO3 POz PO4 PO8 O1 Oz O2 Cz Fz".split()  # noqa: SIM905
    first, test = (inion.simulate(n_blocks=n, seed=n, ch_names=names) for n in (1, 3))
    assert inion.Decoder(method=method, stimuli=KEYPAD).fit(first).score(test) > 0.8


def test_population_of_other_stimuli_raises():
    other = {
        label: replace(stimulus, frequency=stimulus.frequency + 9)
        for label, stimulus in KEYPAD.items()
    }
    population = fit_decoder(inion.simulate(n_blocks=1, stimuli=other), other)
    with pytest.raises(inion.InionError, match="no response model of these stimuli"):
        fit_decoder(inion.simulate(n_blocks=1), pretrained=population)


def test_accuracy_is_robust_to_large_drift():
    def simulate_with_drift(seed):
        X, y = as_arrays(inion.simulate(n_blocks=1 + 2 * seed, seed=seed), 1.2)
        phases = np.random.default_rng(seed).uniform(0, 7, (*X.shape[:2], 1))
        return X + 300 * np.sin(phases + np.arange(X.shape[-1]) / 100), y

    decoder = inion.Decoder(stimuli=KEYPAD, window=0.5).fit(*simulate_with_drift(0), sfreq=256)
    assert decoder.score(*simulate_with_drift(1)) > 0.85


def test_population_prior_excludes_target_subject():
    target, other = (inion.simulate(n_blocks=2, person=person, signal=0.5) for person in (0, 1))
    test = inion.simulate(n_blocks=1, seed=1, signal=0.5)
    with_target, without_target = (
        fit_decoder(target, pretrained=fit_decoder(subjects))
        for subjects in ([target, other], [other])
    )
    np.testing.assert_allclose(
        with_target.predict_proba(test), without_target.predict_proba(test), atol=0.01
    )
    unassisted = fit_decoder(target)
    np.testing.assert_allclose(
        fit_decoder(target, pretrained=unassisted).predict_proba(test),
        unassisted.predict_proba(test),
    )


@pytest.mark.parametrize("seed", range(4))
def test_lagged_scatter_matches_explicit_sum(seed):
    rng = np.random.default_rng(seed)
    order, weights = rng.integers(2, 6), rng.random(4)
    trials = [rng.normal(size=(3, n_times)) for n_times in rng.integers(order + 1, 30, 4)]
    stacks = [stack_lags(trial, order) for trial in trials]
    expected = sum(w * stack @ stack.T for w, stack in zip(weights, stacks, strict=True))
    np.testing.assert_allclose(
        compute_lagged_scatter(trials, weights, order).matrix, expected, atol=1e-10
    )


@pytest.mark.parametrize("n_per_class", [0, 2])
def test_regression_matches_dense_gaussian_process(n_per_class):
    rng, variance = np.random.default_rng(n_per_class), 0.5
    prior = ResponsePrior(*(rng.normal(size=(3, 9, n)).astype("f4") for n in (4, n_per_class)))
    labels, trials = [0, 0, 1], [rng.normal(size=(1, n_times)) for n_times in (9, 5, 7)]
    per_class = np.einsum("ktj,kl->ktlj", prior.per_class, np.eye(3)).reshape(3, 9, -1)
    features = np.concatenate([prior.shared, per_class], axis=-1)
    design = np.vstack([features[k, : x.shape[1]] for k, x in zip(labels, trials, strict=True)])
    x, covariance = np.hstack(trials)[0], variance * design @ design.T + np.eye(len(design))
    evidence = multivariate_normal(cov=covariance).logpdf(x) - norm.logpdf(x).sum()

    sums, counts = ClassSums.from_trials(trials, np.eye(3)[labels])
    regression = BayesianRegression(prior, counts)
    products = regression.compute_products(sums)
    assert regression.compute_log_evidence(products, variance)[0] == pytest.approx(
        evidence, abs=1e-3
    )
    mean = variance * features @ design.T @ np.linalg.solve(covariance, x)
    np.testing.assert_allclose(
        regression.compute_posterior_mean(products, [variance])[:, 0], mean, atol=1e-3
    )
