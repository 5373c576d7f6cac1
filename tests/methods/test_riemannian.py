"""Covariance methods: the tangent space, large montages and adaptation."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyriemann.tangentspace import TangentSpace
from simulated import as_arrays, compute_decision_accuracy

import inion
from inion.methods.base import OnlineTrial
from inion.methods.features.covariance import (
    compute_mean_whiteners,
    compute_tangent_vectors,
    find_homologous_channels,
    unpack_symmetric,
    vectorize_symmetric,
)
from inion.methods.riemannian.smr import BUILTIN_IMAGERY_PATH
from inion.serialization.model_file import read_model_file

MONTAGE = "Fp1 Fp2 F3 F4 FC3 FC4 C3 Cz C4 CP3 CP4 P3 P4".split()  # noqa: SIM905


@cache
def simulate_imagery(seed, n_blocks=4, signal=1.0):
    recording = inion.simulate(
        "mi", n_blocks, seed=seed, sfreq=100, ch_names=MONTAGE, signal=signal
    )
    return as_arrays(recording, 4.0)


def compute_accuracy(decoder, X, y, **options):
    return np.mean(decoder.predict(X, **options) == y)


def test_tangent_vectors_match_pyriemann():
    X = np.random.default_rng(0).normal(size=(9, 1, 4, 30))
    matrices = X @ X.mT
    expected = TangentSpace({"mean": "logeuclid", "map": "riemann"}).fit_transform(matrices[:, 0])
    actual = compute_tangent_vectors(matrices, compute_mean_whiteners(matrices))
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@given(st.integers(1, 6), st.integers(1, 3))
def test_unpack_symmetric_inverts_vectorize(size, count):
    X = np.random.default_rng(size).normal(size=(1, count, size, size))
    np.testing.assert_allclose(
        unpack_symmetric(vectorize_symmetric(X + X.mT)[0], size), (X + X.mT)[0]
    )


def test_homologous_channels_swap_hemispheres():
    names = ("C3", "Cz", "C4", "T7", "FT10", "FT9", "1", "2")
    assert list(find_homologous_channels(names)) == [2, 1, 0, 3, 5, 4, 6, 7]


@pytest.mark.parametrize("informative", [True, False])
def test_csp_keeps_weak_channels_without_label_leakage(informative):
    rng, y = np.random.default_rng(0), np.arange(64) % 2
    X = 10 * rng.normal(size=(64, 36, 200))
    X[:, :2] /= 10
    X[np.arange(64), y] *= 1 + 0.6 * informative
    decoder = inion.Decoder("mi", "riemann", tmin=0).fit(X[:32], y[:32], sfreq=100)
    validation_accuracy = decoder.model_.method.scaler_.validation_accuracy
    assert (
        compute_accuracy(decoder, X[32:], y[32:]) > 0.85
        if informative
        else validation_accuracy < 0.72
    )


@pytest.mark.parametrize(
    "ch_names", [MONTAGE, ["C4", "C3"], ["FC3-C3", "FC4-C4"], ["F3-C3", "C3-P3", "F4-C4", "C4-P4"]]
)
def test_imagery_starts_on_any_montage(ch_names):
    X, y = simulate_imagery(1, signal=2.0)
    sites = [[X[:, MONTAGE.index(site)] for site in name.split("-")] for name in ch_names]
    X = np.stack([electrodes[0] - sum(electrodes[1:]) for electrodes in sites], axis=1)
    decoder = inion.Decoder("mi").start(100, ch_names)
    assert list(decoder.classes_) == ["left", "right"]
    assert compute_accuracy(decoder, X, y, adapt=True) > 0.75


@pytest.mark.parametrize("ch_names", [["C3", "Cz"], ["C3-C4"], ["O1", "O2"], ["E1", "E2", "E3"]])
def test_montage_without_both_motor_areas_raises(ch_names):
    with pytest.raises(inion.InionError, match="over each motor area"):
        inion.Decoder("mi").start(100, ch_names)


def test_builtin_model_is_small_credited_and_ignores_saccades():
    assert BUILTIN_IMAGERY_PATH.stat().st_size < 2e6
    assert "PhysioNet" in read_model_file(BUILTIN_IMAGERY_PATH, "population")[1]["credit"]
    (X, _), decoder = simulate_imagery(1), inion.Decoder("mi").start(100, MONTAGE)
    topography = np.array([-1, 1, -0.5, 0.5, -0.2, 0.2, -0.1, 0, 0.1, 0, 0, 0, 0])[:, None]
    saccade = 100 * topography * np.tanh((np.arange(400) - 100) / 15)
    method = decoder.model_.method
    rows = [MONTAGE.index(name) for name in method.task.ch_names]
    expected, with_saccade = (method.predict_proba(signal[:, rows]) for signal in (X, X + saccade))
    np.testing.assert_allclose(with_saccade, expected, atol=0.02)


def test_builtin_prior_helps_short_calibration_with_any_labels():
    (X, y), test = simulate_imagery(0), simulate_imagery(1)
    rows = np.concatenate([np.flatnonzero(y == side)[:3] for side in ("right", "left")])
    layout = {"sfreq": 100, "ch_names": MONTAGE}
    riemann, smr = (
        inion.Decoder("mi", m).fit(X[rows], y[rows], **layout) for m in ("riemann", "smr")
    )
    assert compute_accuracy(smr, *test) > max(compute_accuracy(riemann, *test), 0.7)
    swapped = inion.Decoder("mi", "smr").fit(X, np.where(y == "left", "T2", "T1"), **layout)
    assert compute_accuracy(swapped, test[0], np.where(test[1] == "left", "T2", "T1")) > 0.8


@pytest.mark.parametrize("method", ["smr", "riemann"])
def test_adaptation_and_refresh_reduce_loss_on_new_session(method):
    decoder = inion.Decoder("mi", method).fit(*simulate_imagery(0), sfreq=100, ch_names=MONTAGE)
    X, y = simulate_imagery(1, 10)
    X = X * np.where(np.isin(MONTAGE, ["FC3", "C3", "CP3"]), 1.5, 1)[:, None]
    method, rows = decoder.model_.method, [MONTAGE.index(n) for n in decoder.model_.task.ch_names]
    X, codes = X[:, rows], (y == decoder.model_.labels[1]).astype(int)
    adapted = method
    for trial in X[:70]:
        adapted = adapted.adapted(OnlineTrial(trial, adapted.predict_proba(trial[None])[0]))
    refreshed = method.refreshed(X[:10], codes[:10], np.zeros(10, int))

    def compute_loss(model):
        return -np.log(model.predict_proba(X[70:])[np.arange(30), codes[70:]]).mean()

    assert max(compute_loss(adapted), compute_loss(refreshed)) < 0.7 * compute_loss(method)


def test_recentring_tolerates_one_repeated_class():
    decoder = inion.Decoder("mi").fit(inion.simulate("mi", 4, sfreq=100))
    recording = inion.simulate("mi", 6, seed=1, sfreq=100)
    recording = replace(recording, events=recording.events[recording.events.label == "left"])
    frozen, adapting = (
        compute_decision_accuracy(decoder.decide(recording, adapt=a)) for a in (False, True)
    )
    assert adapting > frozen - 0.05 > 0.6


@pytest.mark.parametrize("paradigm", ["mi", "erp"])
def test_adapted_model_keeps_size_and_reloads_exactly(paradigm, tmp_path):
    first, second = (inion.simulate(paradigm, 1, seed=seed, sfreq=100) for seed in (0, 1))
    decoder = inion.Decoder(paradigm).fit(first)
    task, sizes = decoder.model_.task, []
    rng = np.random.default_rng(0)
    for _ in range(2):
        for trial in rng.normal(size=(7, len(task.ch_names), task.n_times)):
            method = decoder.model_.method.adapted(OnlineTrial(trial, np.array([0.3, 0.7])))
            decoder.model_ = replace(decoder.model_, method=method)
        decoder.save(tmp_path / "model.inion")
        sizes.append((tmp_path / "model.inion").stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 200
    actual = inion.load(tmp_path / "model.inion").predict_proba(second)
    np.testing.assert_allclose(actual, decoder.predict_proba(second), atol=1e-9)


def test_builtin_model_ignores_units_and_channel_order():
    X, _ = simulate_imagery(1)
    expected = inion.Decoder("mi").start(100, MONTAGE).predict_proba(X[:8], adapt=True)
    reordered = inion.Decoder("mi").start(100, MONTAGE[::-1])
    np.testing.assert_allclose(
        reordered.predict_proba(X[:8, ::-1] * 30, adapt=True), expected, atol=1e-6
    )
