import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from inion.core.errors import InionError
from inion.core.fingerprints import compute_fingerprints
from inion.paradigms import PARADIGMS
from inion.paradigms.task import Task, resample_to_task
from inion.preprocessing.filter_design import compute_chebyshev_order, compute_chebyshev_response
from inion.preprocessing.filters import FilterBank, LineNoiseFilter, apply_time_operator


@given(st.floats(100, 2048), st.integers(-60, 60), st.integers(30, 200))
def test_resampling_keeps_phase_and_is_causal(sfreq, first, n_window):
    task = Task(PARADIGMS["erp"], 200.0, ("Cz",), first, 10, (n_window,), 2)
    start, stop = task.get_sample_range(sfreq)
    t = (first + np.arange(task.n_times)) / 200
    assert (stop - 1) / sfreq <= t[-1] + 2e-4
    result = resample_to_task(np.sin(60 * np.arange(start, stop) / sfreq)[None, None], sfreq, task)[
        0, 0
    ]
    assert np.std((result - np.sin(60 * t))[2:-2]) < 0.02


def test_downsampling_does_not_alias():
    task = Task(PARADIGMS["mi"], 256.0, ("Cz",), 0, 0, (256,), 2)
    tone = np.sin(2 * np.pi * 246 * np.arange(1024) / 1024)
    assert np.abs(resample_to_task(tone[None, None], 1024, task)[0, 0, 15:-15]).max() < 0.02


@given(st.integers(8, 300))
def test_operator_matrix_equals_filter(n_times):
    bank = FilterBank(256, ((8, 30), (20, 200)), (50.0,), n_padding=3, decimation=2)
    X = np.random.default_rng(n_times).normal(size=(2, 3, n_times))
    np.testing.assert_allclose(apply_time_operator(bank, X), bank(X), atol=1e-8)


@pytest.mark.parametrize("n_times", [1024, 1300])
def test_long_trial_is_filtered_alone_as_in_batch(n_times):
    bank = FilterBank(256, ((8, 10), (20, 30)), (50.0,), n_padding=128, decimation=3)
    X = np.random.default_rng(0).normal(size=(40, 3, n_times))
    np.testing.assert_allclose(
        apply_time_operator(bank, X[:1]), apply_time_operator(bank, X)[:1], atol=1e-12
    )


def test_line_noise_is_removed_and_eeg_preserved():
    t = np.arange(256) / 256
    eeg, hum = np.sin(2 * np.pi * 12 * t), 100 * np.cos(2 * np.pi * 59.97 * t + 1)
    assert np.std(LineNoiseFilter(256, (50.0, 60.0))(eeg + hum) - eeg) < 0.15


@given(st.integers(0, 100), st.integers(0, 500), st.floats(1e-6, 1e6))
def test_fingerprints_survive_cropping_and_scaling_but_tell_signals_apart(seed, crop, gain):
    fingerprints, other = np.random.default_rng(seed).normal(size=(2, 3, 1000))
    known = compute_fingerprints(fingerprints)
    assert np.isin(compute_fingerprints(gain * fingerprints[::-1, crop:]), known).mean() > 0.95
    assert not np.isin(compute_fingerprints(other), known).any()


@given(st.integers(8, 1500), st.integers(1, 6), st.floats(0.3, 30), st.floats(1.05, 3.5))
def test_band_pass_matches_scipy(n_times, order, low, ratio):
    X = np.random.default_rng(n_times).normal(size=(2, n_times))
    sos = signal.butter(order, (low, low * ratio), "bandpass", fs=256, output="sos")
    expected = signal.sosfiltfilt(sos, X, padlen=min(n_times - 1, 1024))
    result = FilterBank(256, ((low, low * ratio),), order=order)(X)[:, 0]
    np.testing.assert_allclose(result, expected, atol=1e-8)


@given(st.floats(0.01, 0.2), st.floats(0.25, 0.42), st.floats(0.5, 0.93), st.floats(0.1, 2))
def test_chebyshev_design_matches_scipy(low, high, below, ripple):
    passed, stopped = (low, high), (below * low, high + 0.04)
    order = compute_chebyshev_order(passed, stopped, 3, 40)
    assert order == signal.cheb1ord(passed, stopped, 3, 40, fs=1)[0]
    sos = signal.cheby1(order, ripple, passed, "bandpass", fs=1, output="sos")
    result = compute_chebyshev_response(order, ripple, passed, 700)
    expected = signal.sosfilt(sos, signal.unit_impulse(700))
    np.testing.assert_allclose(np.pad(result, (0, 700 - len(result))), expected, atol=1e-9)


@pytest.mark.parametrize("band", [(30, 8), (0, 8), (120, 125)])
def test_impossible_band_is_rejected(band):
    with pytest.raises(InionError, match="cannot be filtered"):
        FilterBank(256, (band,))(np.ones((1, 64)))
