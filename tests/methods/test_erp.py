"""ERP methods: the block-Toeplitz solver, large montages and adaptation."""

from dataclasses import replace

import numpy as np
import pytest
from simulated import as_arrays
from sklearn.metrics import roc_auc_score

import inion
from inion.methods.erp.response_prior import compute_lagged_covariances
from inion.methods.erp.toeplitz import solve_toeplitz


def test_circulant_solution_matches_dense_block_toeplitz():
    rng, n = np.random.default_rng(0), 24
    X = rng.normal(size=(200, 2, n + 2))
    X = X[..., 2:] + 0.8 * X[:, ::-1, 1:-1] * [[1], [0]] + 0.4 * X[..., :-2]
    lagged = compute_lagged_covariances(X)
    assert lagged[2, 0, 1] == pytest.approx((X[:, 0, 2:] * X[:, 1, :-2]).sum() / (200 * n))
    tapered = lagged * (1 - np.arange(n) / n)[:, None, None]
    rows = [[tapered[a - b] if a >= b else tapered[b - a].T for b in range(n)] for a in range(n)]
    pattern = rng.normal(size=(2, n)) * np.hanning(n) ** 4
    expected = np.linalg.solve(np.block(rows), pattern.T.ravel()).reshape(n, 2).T
    np.testing.assert_allclose(solve_toeplitz(lagged, 0, pattern[None])[0], expected, atol=0.02)


def test_large_montage_matches_eight_p300_sites():
    names = [row + column for row in ("F", "FC", "C", "CP", "P", "PO") for column in "531z246"]
    names += ["PO7", "PO8", "Oz"]
    p300_sites = ["Fz", "Cz", "P3", "Pz", "P4", "PO7", "Oz", "PO8"]
    sessions = (inion.simulate("erp", 4, seed=s, sfreq=64, ch_names=names) for s in (0, 1))
    (X, y), (X_test, y_test) = (as_arrays(session, 0.8) for session in sessions)
    aucs = []
    for selected in names, p300_sites:
        rows = [names.index(name) for name in selected]
        decoder = inion.Decoder("erp").fit(X[:, rows], y, sfreq=64, ch_names=selected)
        aucs.append(roc_auc_score(y_test, decoder.predict_proba(X_test[:, rows])[:, 1]))
    assert aucs[0] > aucs[1] - 0.01 > 0.8


def test_adaptation_on_noise_keeps_confidence_low():
    first, second = (inion.simulate("erp", n, seed=n, sfreq=64, signal=0) for n in (3, 12))
    table = inion.Decoder("erp", "toeplitz").fit(first).decide(second)
    assert table["p_target"].iloc[-200:].quantile(0.95) < 0.5


def test_partial_fit_corrects_changed_marker_delay():
    def simulate_delayed(n_blocks, seed):
        recording = inion.simulate("erp", n_blocks, seed=seed, sfreq=64)
        events = replace(recording.events, sample=recording.events.sample - 7)
        return replace(recording, events=events)

    def compute_auc():
        table = decoder.decide(simulate_delayed(5, 2), adapt=False)
        return roc_auc_score(table["label"] == "target", table["p_target"])

    decoder = inion.Decoder("erp", "toeplitz").fit(inion.simulate("erp", 10, sfreq=64))
    before = compute_auc()
    decoder.partial_fit(simulate_delayed(2, 1))
    assert compute_auc() > max(before + 0.1, 0.9)
