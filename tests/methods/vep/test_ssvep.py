"""FBCCA, eTRCA and TDCA match direct implementations of their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal
from simulated import FOUR_KEYS, LAYOUT, make_ssvep_task, simulate_ssvep_arrays

import inion
from inion.methods.vep.filter_bank import FBCCA
from inion.methods.vep.tdca import TDCA
from inion.methods.vep.template_matching import ETRCA

TASK = make_ssvep_task(n_channels=4)
WEIGHTS = np.arange(1, 6) ** -1.25 + 0.25
Y = np.tile(np.arange(4), 3)


def filter_subbands(X):
    """Apply the published Chebyshev filter bank, after least-squares line-noise removal."""
    t = np.arange(X.shape[-1]) / 256
    lines = [
        wave(2 * np.pi * f * t) * t**n
        for f in (50, 60)
        for wave in (np.sin, np.cos)
        for n in (0, 1)
    ]
    nuisance = np.array([np.ones_like(t), *lines])
    X, bands = X - X @ np.linalg.pinv(nuisance) @ nuisance, []
    for low in 6, 12, 18, 24, 30:
        order, edges = signal.cheb1ord((low, 90), (low - 2, 100), 3, 40, fs=256)
        sos = signal.cheby1(order, 0.5, edges, "bandpass", fs=256, output="sos")
        window = signal.sosfiltfilt(sos, X, padlen=len(t) - 1)[..., TASK.n_lead :]
        bands.append(window - window.mean(axis=-1, keepdims=True))
    return np.stack(bands, axis=1)


def fit_on_noise(method_class, seed):
    """Return a fitted method, its training sub-bands, a test trial and that trial's sub-bands."""
    X = np.random.default_rng(seed).normal(size=(13, 4, TASK.n_times))
    method = method_class(TASK).fit(X[:12], Y)
    bands = filter_subbands(X)
    bands /= bands[:, :1].std(axis=(2, 3), keepdims=True)
    return method, bands[:12], X[12:], bands[12]


def build_references(k):
    angles = 2 * np.pi * TASK.stimuli[k].frequency * np.outer(range(1, 6), range(128)) / 256
    waves = np.vstack([np.sin(angles), np.cos(angles)])
    return (waves - waves.mean(axis=1, keepdims=True)).T


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("seed", range(3))
def test_fbcca_matches_smallest_principal_angle(seed):
    method, _, X, trial = fit_on_noise(FBCCA, seed)
    angles = [
        [linalg.subspace_angles(b.T, build_references(k)).min() for k in range(4)] for b in trial
    ]
    np.testing.assert_allclose(method.scores(X)[0], WEIGHTS @ np.cos(angles) ** 2, rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_etrca_matches_definition(seed):
    method, training, X, trial = fit_on_noise(ETRCA, seed)
    expected = np.zeros(4)
    for m, weight in enumerate(WEIGHTS):
        classes, filters = [training[k == Y, m] for k in range(4)], []
        for class_trials in classes:
            S = sum(
                a @ b.T
                for i, a in enumerate(class_trials)
                for j, b in enumerate(class_trials)
                if i != j
            )
            filters.append(linalg.eigh(S, sum(a @ a.T for a in class_trials))[1][:, -1])
        W = np.array(filters)
        expected += [
            weight * compute_correlation(W @ trial[m], W @ class_trials.mean(axis=0))
            for class_trials in classes
        ]
    np.testing.assert_allclose(method.scores(X)[0], expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_tdca_matches_definition(seed):
    method, training, X, trial = fit_on_noise(TDCA, seed)

    def augment_trial(x, k):
        copies = np.vstack([np.pad(x[:, lag:], ((0, 0), (0, lag))) for lag in range(6)])
        copies -= copies.mean(axis=1, keepdims=True)
        return np.hstack(
            [copies, copies @ build_references(k) @ np.linalg.pinv(build_references(k))]
        )

    expected = np.zeros(4)
    for m, weight in enumerate(WEIGHTS):
        Z = np.array([augment_trial(x, k) for x, k in zip(training[:, m], Y, strict=True)])
        means = np.array([Z[k == Y].mean(axis=0) for k in range(4)])
        between = np.mean([d @ d.T for d in means - means.mean(axis=0)], axis=0)
        within = np.mean([d @ d.T for d in Z - means[Y]], axis=0)
        within += 1e-3 * np.trace(within) / 24 * np.eye(24)
        W = linalg.eigh(between, within)[1][:, -8:].T
        expected += [
            weight * compute_correlation(W @ augment_trial(trial[m], k), W @ means[k])
            for k in range(4)
        ]
    np.testing.assert_allclose(method.scores(X)[0], expected, atol=1e-5)


@pytest.mark.parametrize("method", ["fbcca", "etrca", "tdca", "response", "spectral", "auto"])
class TestOnSimulatedSsvep:
    def compute_accuracy(self, method, transform):
        (X, y), (X_test, y_test) = (
            simulate_ssvep_arrays(signal=2),
            simulate_ssvep_arrays(seed=1, signal=2),
        )
        decoder = inion.Decoder(method=method, stimuli=FOUR_KEYS)
        return decoder.fit(transform(X, False), y, **LAYOUT).score(transform(X_test, True), y_test)

    def test_rank_deficient_signal_is_decoded(self, method):
        def reduce_rank(X, _):
            X = X[:, [0, 0, 2, 3, 4, 5, 6, 7]]
            return X - X.mean(axis=1, keepdims=True)

        assert self.compute_accuracy(method, reduce_rank) >= 0.85

    def test_line_noise_absent_from_calibration_is_tolerated(self, method):
        line_noise = np.outer(
            np.linspace(50, 300, 8), np.sin(2 * np.pi * 50.03 * np.arange(307) / 256)
        )
        assert self.compute_accuracy(method, lambda X, is_test: X + is_test * line_noise) >= 0.85


@given(st.integers(0, 1000), st.integers(1, 3))
def test_template_methods_stay_finite_at_any_rank(seed, rank):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4, rank)) @ rng.normal(size=(12, rank, TASK.n_times))
    for method_class in (ETRCA, FBCCA):
        assert np.isfinite(method_class(TASK).fit(X, Y).predict_proba(X)).all()


@pytest.mark.parametrize("method", ["fbcca", "spectral", "auto"])
def test_method_decodes_without_calibration(method):
    X, y = simulate_ssvep_arrays(signal=2)
    decoder = inion.Decoder(method=method, stimuli=FOUR_KEYS).fit(X[:1], **LAYOUT)
    assert decoder.score(X, y) >= 0.85
