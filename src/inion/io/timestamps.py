"""Estimation of the sampling rate, the gaps and the marker positions from per-sample timestamps.

Timestamps have jitter, arrive in bursts and drift against the amplifier's clock. A transmission
delay is transient, whereas the lag persists after a gap, which distinguishes the two.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import minimum_filter1d

from inion.core.errors import DataError
from inion.core.recording import Array, Indices, SampleReader
from inion.io.bursts import (
    backdate_bursts,
    compute_lags,
    find_burst_ends,
    flatten_bursts,
    is_bursty,
)
from inion.io.contents import ChannelInfo, FileContents, split_segments
from inion.io.packets import CounterFormat, PacketLossFiller

MAX_BACKWARD_STEP_SECONDS = 1.0  # a larger step is a clock reset, not jitter

_STANDARD_SFREQS = (
    100, 125, 128, 160, 200, 220, 250, 256, 300, 500, 512, 600, 1000, 1024, 1200, 2000, 2048,
)  # fmt: skip
_SFREQ_TOLERANCE = 0.005  # relative; a measured rate this close to a standard one is rounded to it
_MAX_ARRIVAL_DELAY_SECONDS = 3.0  # within which delayed samples are expected to arrive
_MIN_BACKWARD_STEP = 0.02  # seconds; a smaller step of the system clock is smoothed as jitter
_MIN_RAMP_SLOPE, _MIN_RAMP_SAMPLES = 0.25, 4  # of the lag, in sample periods per sample
_KNOT_SPACING_SECONDS = 30.0  # over which jitter is averaged and drift is assumed constant


@dataclass(frozen=True)
class FittedClock:
    """A clock that starts at 0 and counts samples at `sfreq` within each contiguous segment."""

    sfreq: float
    segments: Indices
    onsets: Array
    knots: Array  # (2, n_knots): timestamps, and the corresponding seconds on the recording's clock
    warnings: list[str]

    def build_contents(self, channels: list[ChannelInfo], read: SampleReader) -> FileContents:
        timing = self.sfreq, self.segments, self.onsets
        return FileContents(
            channels,
            read,
            *timing,
            convert_timestamps=self.convert_timestamps,
            warnings=[*self.warnings],
        )

    def convert_timestamps(self, timestamps: Array) -> Array:
        """Convert timestamps in the samples' time base to seconds on the recording's clock."""
        return timestamps + np.interp(timestamps, self.knots[0], self.knots[1] - self.knots[0])


def fit_clock(
    timestamps: Array, nominal_sfreq: float | None = None, counter: Array | None = None
) -> FittedClock:
    """Fit a clock to `timestamps`, `(n_times,)` in seconds.

    `nominal_sfreq` is the rate that the file states; `counter` is the amplifier's packet counter.
    """
    timestamps, resets = _unwrap_clock_resets(timestamps)
    counter_format = None if counter is None else CounterFormat.from_counter(counter)
    if counter is None or counter_format is None:
        return _fit_segments(timestamps, nominal_sfreq, resets)
    period = estimate_period(timestamps)
    filled, received = PacketLossFiller(period, counter_format).push(counter, timestamps)
    if _compute_fit_error(filled) > 2 * _compute_fit_error(timestamps) + period:
        # The timestamps contradict the lengths of the losses, as when a counter was reset.
        cuts = np.flatnonzero(np.diff(received) > 1) + 1
        return _fit_segments(timestamps, nominal_sfreq, np.append(resets, cuts))
    clock = _fit_segments(filled, nominal_sfreq, received[resets])
    # Remove the placeholders: each run of them becomes a gap of the same duration.
    starts = clock.segments[:, 0]
    segment = np.searchsorted(starts, received, side="right") - 1
    cuts = np.flatnonzero((np.diff(received) > 1) | (np.diff(segment) > 0)) + 1
    segments = split_segments(cuts.tolist(), len(timestamps))
    first, segment = received[segments[:, 0]], segment[segments[:, 0]]
    onsets = clock.onsets[segment] + (first - starts[segment]) / clock.sfreq
    return replace(clock, segments=segments, onsets=onsets)


def _compute_fit_error(timestamps: Array) -> float:
    """Return the RMS deviation of `timestamps` from a straight line, in seconds."""
    indices, elapsed = np.arange(len(timestamps)), timestamps - timestamps[0]
    return float(np.std(elapsed - np.polyfit(indices, elapsed, 1)[0] * indices))


def split_by_counter(counter: Array | None, n_times: int, sfreq: float) -> tuple[Indices, Array]:
    """Return the contiguous segments of a recording without timestamps, and their onsets."""
    n_lost = np.zeros(n_times, int)
    if counter is not None and (counter_format := CounterFormat.from_counter(counter)):
        n_lost = counter_format.count_lost_samples(counter)
    segments = split_segments(np.flatnonzero(n_lost).tolist(), n_times)
    starts = segments[:, 0]
    return segments, (starts + np.append(0, n_lost[starts[1:]].cumsum())) / sfreq


def _fit_segments(timestamps: Array, nominal_sfreq: float | None, cuts: Indices) -> FittedClock:
    period, segments, acquired = _fit_period_and_segments(timestamps, cuts.tolist())
    sfreq = _round_to_standard_sfreq(
        1 / period, nominal_sfreq, _is_evenly_spaced(np.diff(timestamps))
    )
    warnings = []
    if abs(period * (nominal_sfreq or sfreq) - 1) > 1e-4:
        stated = f", not the stated {nominal_sfreq:g} Hz" if nominal_sfreq else ""
        warnings.append(
            f"The timestamps give {1 / period:.6g} Hz{stated}. It is read at {sfreq:g} Hz, and "
            "events keep their sample indices."
        )
    return FittedClock(
        sfreq, segments, *_compute_onsets_and_knots(acquired, segments, period, sfreq), warnings
    )


def _fit_period_and_segments(timestamps: Array, cuts: list[int]) -> tuple[float, Indices, Array]:
    """Return the period, the contiguous segments, and `timestamps` with any bursts backdated.

    Gaps are detected against the period, which is fitted between gaps, so both are iterated.
    """
    period = initial_period = estimate_period(timestamps)
    if initial_period > 0:
        acquired, has_bursts = timestamps, is_bursty(compute_lags(timestamps, period))
        for _ in range(2):
            gaps = _detect_timestamp_gaps(timestamps, period, has_bursts)
            segments = split_segments([*cuts, *gaps], len(timestamps))
            if has_bursts:
                acquired = np.hstack(
                    [backdate_bursts(timestamps[a:b], period) for a, b in segments]
                )
            period = abs(_fit_period(acquired, segments)) or period
        if initial_period / 2 < period < 2 * initial_period:
            return period, segments, acquired
    raise DataError(
        "Its timestamps do not advance evenly, so they give no sampling rate. Export it again, or "
        "remove them and pass `sfreq`."
    )


def _compute_onsets_and_knots(
    timestamps: Array, segments: Indices, period: float, sfreq: float
) -> tuple[Array, Array]:
    """Return the segment onsets, which never precede the previous segment's end, and the knots."""
    smoothed = [_dejitter_segment(timestamps[start:stop], period) for start, stop in segments]
    onsets, knots = [], []
    first_timestamp, end = smoothed[0][1][0], -np.inf
    for samples, times in smoothed:
        onset = max(times[0] - first_timestamp, end + 1 / sfreq)
        end = onset + samples[-1] / sfreq
        onsets.append(onset)
        knots.append(np.stack([times, onset + samples / sfreq]))
    timestamps, times = np.hstack(knots)
    increasing = np.maximum.accumulate(timestamps)  # timestamps are ambiguous after a backward step
    return np.array(onsets), np.stack([increasing, times + (increasing - timestamps)])


def estimate_period(timestamps: Array) -> float:
    """Return a sample period in seconds that is robust to gaps and bursts; NaN for one sample."""
    steps = np.diff(timestamps)
    if not len(steps):
        return np.nan
    if _is_evenly_spaced(steps):  # a long step is then a gap, and a negative one a reset
        return float(steps[(steps >= 0) & (steps < 1.5 * np.median(steps))].mean())
    lag = min(max(len(steps) // 4, 1), 1000)
    # Gaps are clipped first, as most spans of a short recording may contain one.
    elapsed = np.append(0, np.minimum(steps, 2 * np.quantile(steps, 0.998) or np.inf).cumsum())
    period = float(np.median(elapsed[lag:] - elapsed[:-lag]) / lag)
    if period > 0 and is_bursty(lags := compute_lags(timestamps, period)):
        ends = find_burst_ends(lags)  # a span that ends inside a burst is biased by up to a burst
        if len(ends) > 2:
            n_bursts = max(min(len(ends) // 20, lag * len(ends) // len(timestamps)), 1)
            first, last = ends[:-n_bursts], ends[n_bursts:]
            return float(np.median((timestamps[last] - timestamps[first]) / (last - first)))
    return period


def _unwrap_clock_resets(timestamps: Array) -> tuple[Array, Indices]:
    """Return `timestamps` without large backward steps, as in joined files, and their indices."""
    steps = np.diff(timestamps, prepend=timestamps[0])
    jumps = steps < -MAX_BACKWARD_STEP_SECONDS
    return timestamps + np.cumsum(np.where(jumps, -steps, 0)), np.flatnonzero(jumps)


def detect_dropouts(
    lags: Array, n_recovery_samples: int, min_step: float = 0.5, jitter_quantile: float = 0.99
) -> Indices:
    """Return the indices at which the lag rises and stays high for `n_recovery_samples`.

    `lags` is each timestamp, in sample periods, minus its sample index. A step must exceed
    `min_step` plus the `jitter_quantile` of the jitter. It may be a ramp, where a driver has spread
    the timestamps of one packet across the gap.
    """
    floor = minimum_filter1d(
        lags, n_recovery_samples | 1, mode="nearest", origin=-(n_recovery_samples // 2)
    )
    rises = np.diff(floor, prepend=floor[0])
    threshold = min_step + np.quantile(lags - floor, jitter_quantile)
    indices = np.arange(len(floor))
    ramp_starts = np.maximum.accumulate(indices * (rises < _MIN_RAMP_SLOPE))
    is_ramp = (indices - ramp_starts >= _MIN_RAMP_SAMPLES) & (
        floor - floor[ramp_starts] > threshold
    )
    return np.flatnonzero((rises > threshold) | is_ramp)


def _detect_timestamp_gaps(timestamps: Array, period: float, has_bursts: bool) -> Indices:
    """Return the samples that follow a gap, or a backward step of the clock."""
    # Timestamps in whole milliseconds occasionally skip one because of clock drift.
    is_rounded = np.allclose(timestamps, timestamps.round(3), rtol=0, atol=1e-6)
    min_step = max(0.5, 1.5e-3 * is_rounded / period)
    lags = compute_lags(timestamps, period)
    burst_starts = find_burst_ends(lags) + 1
    if has_bursts:
        lags = flatten_bursts(lags)
    n_recovery_samples = int(min(_MAX_ARRIVAL_DELAY_SECONDS / period, len(timestamps)))
    gaps = detect_dropouts(lags, n_recovery_samples, min_step)
    if has_bursts:  # a burst that a gap or the end of the file truncates also ends late
        following = np.append(burst_starts, len(lags))[np.searchsorted(burst_starts, gaps, "right")]
        gaps = gaps[~np.isin(following, [*gaps, len(lags)])]
    gaps = gaps[~(np.isin(gaps - 1, gaps) & np.isin(gaps + 1, gaps))]  # both ends of a ramp
    steps_back = len(lags) - detect_dropouts(
        lags[::-1], n_recovery_samples, max(_MIN_BACKWARD_STEP / period, 1.5)
    )
    return np.append(gaps, steps_back[steps_back > n_recovery_samples])


def _fit_period(timestamps: Array, segments: Indices) -> float:
    """Return the least-squares slope common to all segments, in seconds per sample."""
    lengths = np.diff(segments)[:, 0]
    centred = np.arange(len(timestamps)) - np.repeat(segments.mean(axis=1) - 0.5, lengths)
    elapsed = timestamps - np.repeat(timestamps[segments[:, 0]], lengths)
    return float(centred @ elapsed / max(centred @ centred, 1e-9))


def _round_to_standard_sfreq(
    measured: float, nominal_sfreq: float | None, is_evenly_spaced: bool
) -> float:
    if is_evenly_spaced and abs(round(measured) / measured - 1) < 1e-4:
        return float(round(measured))
    nearest = min([nominal_sfreq or 0, *_STANDARD_SFREQS], key=lambda rate: abs(rate - measured))
    tolerance = _SFREQ_TOLERANCE if is_evenly_spaced else 2 * _SFREQ_TOLERANCE
    return float(nearest) if abs(nearest / measured - 1) < tolerance else round(measured, 4)


def _is_evenly_spaced(steps: Array) -> bool:
    """Return whether the samples are timestamped individually, not in bursts."""
    return bool(np.quantile(steps, 0.01) > np.median(steps) / 2 > 0)


def _dejitter_segment(timestamps: Array, period: float) -> tuple[Array, Array]:
    """Return knot indices that span one segment, and their dejittered timestamps."""
    samples = np.arange(len(timestamps))
    n_knots = int(np.clip(len(timestamps) * period // _KNOT_SPACING_SECONDS, 1, len(timestamps)))
    lags = timestamps - period * samples
    centres = np.array([part.mean() for part in np.array_split(samples, n_knots)])
    mean_lags = np.array([part.mean() for part in np.array_split(lags, n_knots)])
    slopes = np.gradient(mean_lags, centres) if n_knots > 1 else [0.0]
    first = mean_lags[0] - slopes[0] * centres[0]
    last = mean_lags[-1] + slopes[-1] * (samples[-1] - centres[-1])
    knots = np.array([0, *centres, samples[-1]])
    return knots, np.array([first, *mean_lags, last]) + period * knots
