"""Sampling rate, gaps and marker positions from per-sample timestamps."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from inion import InionError
from inion.io.timestamps import fit_clock

SFREQS = st.sampled_from([125, 200, 250, 256, 500, 1000])


def simulate_timestamps(times, style, sfreq):
    rng = np.random.default_rng(0)
    if style == "jitter":
        return times + rng.normal(0, 0.002, len(times))
    if style == "bursts":  # each packet is timestamped on arrival
        return np.ceil(times * sfreq / 12) * 12 / sfreq + rng.uniform(0, 1e-4, len(times))
    return np.round(times, 3) if style == "rounded" else times


@given(
    SFREQS,
    st.floats(-2e-3, 2e-3),
    st.sampled_from(["exact", "rounded", "jitter", "bursts"]),
    st.dictionaries(st.integers(1, 9), st.floats(0.3, 100), max_size=4),
)
@example(125, 0.0, "jitter", {2: 16.0, 4: 16.0})
@example(1000, -5e-5, "rounded", {})
@example(500, -5e-5, "rounded", {3: 0.3})
def test_rate_and_gaps_are_recovered(sfreq, drift, style, gaps):
    times = 5000 + np.arange(40 * sfreq) / (sfreq * (1 + drift))
    for tenth, seconds in gaps.items():
        times[tenth * 4 * sfreq :] += seconds
    clock = fit_clock(simulate_timestamps(times, style, sfreq), sfreq)
    assert clock.sfreq == pytest.approx(sfreq, rel=2.1e-3)
    assert clock.segments[1:, 0].tolist() == [tenth * 4 * sfreq for tenth in sorted(gaps)]


@given(SFREQS, st.floats(-2e-3, 2e-3), st.floats(-0.05, 0.05))
def test_clock_drift_does_not_shift_markers(sfreq, drift, wander):
    samples = np.arange(600 * sfreq)
    times = 77 + samples / (sfreq * (1 + drift)) + wander * np.sin(np.pi * samples / len(samples))
    clock = fit_clock(simulate_timestamps(times, "jitter", sfreq), sfreq)
    marker_samples = samples[5 :: 7 * sfreq]
    assert (
        np.abs(clock.convert_timestamps(times[marker_samples]) - marker_samples / clock.sfreq).max()
        < 0.002
    )


def test_single_lost_sample_splits_segment():
    assert fit_clock(np.delete(np.arange(2000) / 250, 700)).segments.tolist() == [
        [0, 700],
        [700, 1999],
    ]


def test_transient_delay_does_not_split_segment():
    times = np.arange(60_000) / 250
    times[1000:1400] = times[1400]
    assert len(fit_clock(times).segments) == 1


def test_clock_reset_splits_segment():
    clock = fit_clock(np.tile(np.arange(2500) / 250, 2))
    assert (clock.sfreq, clock.segments[1, 0]) == (250, 2500)


def test_constant_timestamps_raise():
    with pytest.raises(InionError, match="do not advance"):
        fit_clock(np.zeros(100))
