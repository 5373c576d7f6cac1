"""The ring buffer of a stream: its last minute of samples, its dropouts, and each time's sample.

Timestamps jitter, so a dropout is a step in them that later timestamps do not reverse. Every result
depends only on the samples and timestamps, and not on their chunking.
"""

import logging
import math
from bisect import bisect_right
from collections import deque
from typing import NamedTuple

import numpy as np

from inion.core.recording import Array
from inion.io.bursts import find_burst_ends, find_envelope_indices, flatten_bursts, is_bursty
from inion.io.timestamps import detect_dropouts
from inion.pipeline.prediction import Rejection, Status

log = logging.getLogger("inion")

HISTORY_SECONDS = 60.0  # by which a marker may arrive late
MAX_CHUNK_SECONDS = 4.0  # per call of `append_chunk`
_JITTER_WINDOW_SECONDS = 2.0  # of timestamps, from which their jitter is estimated
_MAX_JITTER_SECONDS = 0.25  # of samples, within which a step in the timestamps may be reversed
_CERTAIN_DROPOUT_SECONDS = 1.0  # larger than any jitter
_DEJITTER_WINDOW_SECONDS = 10.0  # of timestamps, to which the line that locates a marker is fitted
# Lower bounds of _MAX_JITTER_SECONDS and _JITTER_WINDOW_SECONDS, in bursts
_MIN_LOOKAHEAD_BURSTS, _MIN_HISTORY_BURSTS = 3, 20
_MIN_BURSTS = 8  # needed to estimate the jitter of their latency
_SFREQ_TOLERANCE = 0.01


class SampleLocation(NamedTuple):
    """The sample at which a window starts, or why there is none."""

    sample: int = 0
    rejection: Rejection | None = None


_OUT_OF_RANGE = SampleLocation(rejection=Rejection(Status.OUT_OF_RANGE))


class StreamBuffer:
    """Samples are indexed from 0 on arrival, and times are seconds since the first timestamp."""

    def __init__(
        self, n_channels: int, sfreq: float, n_window_samples: int, verbose: bool = True
    ) -> None:
        self.sfreq, self._verbose = sfreq, verbose
        self.n_samples = 0
        self.n_confirmed = 0  # every dropout before this sample is known
        self.first_timestamp = 0.0
        self._first_burst_lag: float | None = None
        self._n_searchable = round(HISTORY_SECONDS * sfreq) + n_window_samples
        self._n_retained = self._n_searchable + round(_DEJITTER_WINDOW_SECONDS * sfreq)
        capacity = self._n_retained + 2 * math.ceil(MAX_CHUNK_SECONDS * sfreq)
        self._samples = np.zeros((n_channels, capacity))
        self._lags = np.zeros(capacity)  # of each timestamp behind its sample index, in samples
        self._base_index = 0  # the index of the sample in column 0
        self._segment_starts = [0]  # of the contiguous segments
        self._suspected_gaps: deque[int] = deque()

    def append_chunk(self, samples: Array, timestamps: Array | None) -> None:
        """Append `(n_channels, n_times)`. Without timestamps, the nominal rate is assumed."""
        n_times = samples.shape[1]
        self._discard_oldest(n_times)
        column = self.n_samples - self._base_index
        self._samples[:, column : column + n_times] = samples
        if timestamps is None:
            self._lags[column : column + n_times] = self._lags[max(column - 1, 0)]
        else:
            self.first_timestamp = self.first_timestamp if self.n_samples else float(timestamps[0])
            indices = np.arange(self.n_samples, self.n_samples + n_times)
            self._lags[column : column + n_times] = (
                timestamps - self.first_timestamp
            ) * self.sfreq - indices
            first = max(column, 1)
            steps = (
                self._lags[first : column + n_times] - self._lags[first - 1 : column + n_times - 1]
            )
            irregular = (np.abs(steps + 0.5) > 1).nonzero()[0]  # a gap, or a step backward
            self._suspected_gaps.extend((irregular + first + self._base_index).tolist())
        self.n_samples += n_times
        self._resolve_suspected_gaps(final=False)
        if self._first_burst_lag is None and (end := self._find_burst_end(0)) is not None:
            self._first_burst_lag = float(self._lags[end]) if end > 2 else 0.0

    @property
    def start_time(self) -> float:
        """The acquisition time of the first sample, on the clock of the timestamps."""
        return self.first_timestamp + (self._first_burst_lag or 0.0) / self.sfreq

    def close_segment(self) -> None:
        """Declare that no sample continues the last one."""
        self._resolve_suspected_gaps(final=True)
        if self._segment_starts[-1] < self.n_samples:
            self._segment_starts.append(self.n_samples)

    def get_window(self, start: int, n_times: int) -> Array:
        """Return a view of `n_times` samples, or fewer if the contiguous segment ends."""
        stop = min(start + n_times, self.get_segment_end(start))
        return self._samples[:, start - self._base_index : int(stop) - self._base_index]

    def get_segment_end(self, sample: int) -> float:
        """Return the end of the contiguous segment of `sample`; infinity while it is open."""
        next_index = bisect_right(self._segment_starts, sample, lo=1)
        return (
            self._segment_starts[next_index] if next_index < len(self._segment_starts) else math.inf
        )

    def to_seconds(self, sample: int) -> float:
        return float(sample + self._lags[sample - self._base_index]) / self.sfreq

    def estimate_acquisition_time(self, sample: int) -> float:
        """Return `to_seconds(sample)` without jitter and without the wait for its burst."""
        start = max(
            self._segment_starts[bisect_right(self._segment_starts, sample) - 1], self._base_index
        )
        first_end = self._find_burst_end(start)
        last = self.n_samples - 1 if first_end is None else max(sample, first_end)
        return (sample + self._fit_lag(last)[0]) / self.sfreq

    def locate_time(self, time: float, n_samples_at_arrival: int) -> SampleLocation | None:
        """Return the sample at `time`, or None until it arrives.

        The search starts at the segment in which the marker arrived, as the clock may have jumped.
        """
        current = max(bisect_right(self._segment_starts, n_samples_at_arrival - 1) - 1, 0)
        segments = [
            (start, stop)
            for start, stop in zip(
                self._segment_starts, [*self._segment_starts[1:], self.n_confirmed], strict=True
            )
            if start < stop
        ]
        time -= 0.5 / self.sfreq
        for index, (start, stop) in enumerate(segments[current:], current):
            if index > current and self.to_seconds(start) < self.to_seconds(start - 1):
                return SampleLocation(rejection=Rejection(Status.CLOCK_JUMP))
            if time <= self.to_seconds(stop - 1):
                return self._search_segments(time, segments[: index + 1])
        return None

    def detect_sfreq_mismatch(self, sample: int) -> Rejection | None:
        """Return a rejection if the timestamps up to `sample` contradict the sampling rate."""
        return self._fit_lag(sample)[1]

    def _search_segments(
        self, time: float, segments: list[tuple[int, int]]
    ) -> SampleLocation | None:
        oldest, position = self.n_samples - self._n_searchable, time * self.sfreq
        for start, stop in reversed(segments):
            first = max(start, oldest)
            if first >= stop:
                break
            positions = np.arange(first, stop) + self._get_lags(first, stop)
            if position > positions[-1]:
                return _OUT_OF_RANGE
            if (first_end := self._find_burst_end(first)) is None:
                return None
            if position > first + self._lags[first_end - self._base_index] - 1:
                nearest = first + int((positions >= position).argmax())
                lag, rejection = self._fit_lag(max(nearest, first_end))
                sample = math.ceil(position - lag)
                if sample > stop and math.isinf(self.get_segment_end(start)):
                    return None  # the rest of its burst has not arrived
                return (
                    SampleLocation(sample, rejection) if start <= sample <= stop else _OUT_OF_RANGE
                )
        if oldest <= 0:
            return _OUT_OF_RANGE
        message = f"the marker came over {HISTORY_SECONDS:g} s late"
        return SampleLocation(rejection=Rejection(Status.LATE_MARKER, message))

    def _find_burst_end(self, sample: int) -> int | None:
        """Return the last sample that arrived together with `sample`; None while it is unknown."""
        limit = int(
            min(
                self.get_segment_end(sample),
                sample + math.ceil(_CERTAIN_DROPOUT_SECONDS * self.sfreq),
            )
        )
        steps = np.diff(self._get_lags(sample, min(limit, self.n_samples)))
        if len(ends := np.flatnonzero((steps > -0.5) | (steps < -1.01))):
            return sample + int(ends[0])
        return limit - 1 if limit <= self.n_samples else None

    def _get_history(self, sample: int, seconds: float) -> Array:
        """Return the lags of up to `seconds` of the contiguous segment, ending with `sample`."""
        start = self._segment_starts[bisect_right(self._segment_starts, sample) - 1]
        first = max(start, sample - round(seconds * self.sfreq), self._base_index)
        return self._get_lags(first, sample + 1)

    def _fit_lag(self, sample: int) -> tuple[float, Rejection | None]:
        """Return the lag at `sample` and any rate mismatch, from a line fit to its history.

        If they arrive in bursts, the line is fitted to their lower envelope.
        """
        lags = self._get_history(sample, _DEJITTER_WINDOW_SECONDS)
        if lags.max() - lags.min() < 1e-3:
            return float(lags[-1]), None
        offsets = np.arange(1.0 - len(lags), 1)
        if is_bursty(lags):
            envelope = find_envelope_indices(lags, self.sfreq)
            offsets, lags = offsets[envelope], lags[envelope]
        lag, slope = self._fit_line(offsets, lags)
        errors = np.abs(lags - lag - slope * offsets)
        is_inlier = errors <= 3 * errors.mean()  # excludes the timestamps of a stalled sender
        lag, slope = self._fit_line(offsets[is_inlier], lags[is_inlier])
        if (abs(slope) - _SFREQ_TOLERANCE) * len(lags) > 1 + 2 * errors.mean():
            message = f"the time stamps contradict the rate of {self.sfreq:g} Hz"
            return lag, Rejection(Status.SFREQ_MISMATCH, message)
        return lag, None

    def _fit_line(self, offsets: Array, lags: Array) -> tuple[float, float]:
        """Return intercept and slope. A ridge penalty keeps a short fit near the nominal rate."""
        mean_offset, mean = offsets.mean(), lags.mean()
        centred = offsets - mean_offset
        slope = centred @ (lags - mean) / (centred @ centred + self.sfreq**3 / 2)
        return float(mean - slope * mean_offset), float(slope)

    def _resolve_suspected_gaps(self, final: bool) -> None:
        while self._suspected_gaps:
            sample = self._suspected_gaps[0]
            before, after = self._get_lags(sample - 1, sample + 1)
            step = (after - before) / self.sfreq
            is_segment_start = sample == self._segment_starts[-1]
            is_certain = abs(step) > _CERTAIN_DROPOUT_SECONDS
            deadline = (
                sample
                if is_certain or is_segment_start
                else self._get_dropout_deadline(sample, step)
            )
            if not is_segment_start and deadline is not None:
                if not final and self.n_samples < deadline:
                    break
                is_new_break = sample > self._segment_starts[-1] + 2  # and not a step of one ramp
                self._segment_starts.append(sample)
                description = "A dropout of" if step > 0 else "The signal's clock jumped back by"
                time = self.to_seconds(sample - 1)
                if self._verbose and is_new_break:
                    log.warning(
                        "%s %.3f s at %.1f s; no window spans it.", description, abs(step), time
                    )
            self._suspected_gaps.popleft()
        self.n_confirmed = self._suspected_gaps[0] if self._suspected_gaps else self.n_samples

    def _get_dropout_deadline(self, sample: int, step: float) -> int | None:
        """Return the sample count at which the step at `sample` is a break; None if it is jitter.

        More timestamps cannot undo a result of None, so it does not depend on the chunking.
        """
        n_lookahead = math.ceil(_MAX_JITTER_SECONDS * self.sfreq)
        n_history = round(_JITTER_WINDOW_SECONDS * self.sfreq)
        recent = self._get_lags(sample - 1, min(self.n_samples, sample + n_lookahead))
        if step > 0 and recent[1:].min() <= recent[0] + 0.5:
            return None
        history, min_step = self._get_history(sample - 1, _DEJITTER_WINDOW_SECONDS), 0.5
        has_bursts = step > 0 and is_bursty(history)
        if has_bursts:
            n_bursts = len(find_burst_ends(history)) + 1
            burst_size = math.ceil(len(history) / n_bursts)
            max_lookahead = math.ceil(_JITTER_WINDOW_SECONDS * self.sfreq)
            n_lookahead = min(max(n_lookahead, _MIN_LOOKAHEAD_BURSTS * burst_size), max_lookahead)
            n_history = max(n_history, _MIN_HISTORY_BURSTS * burst_size)
            min_step += burst_size if n_bursts < _MIN_BURSTS else 0
        start = sample - min(n_history, len(history))
        lags = math.copysign(1, step) * self._get_lags(
            start, min(self.n_samples, sample + n_lookahead)
        )
        lags = flatten_bursts(lags) if has_bursts else lags
        is_break = sample - start in detect_dropouts(lags, n_lookahead, min_step, jitter_quantile=1)
        return sample + n_lookahead if is_break else None

    def _get_lags(self, start: int, stop: int) -> Array:
        return self._lags[start - self._base_index : stop - self._base_index]

    def _discard_oldest(self, n_new: int) -> None:
        n_used = self.n_samples - self._base_index
        if n_used + n_new > len(self._lags):
            self._samples[:, : self._n_retained] = self._samples[
                :, n_used - self._n_retained : n_used
            ]
            self._lags[: self._n_retained] = self._lags[n_used - self._n_retained : n_used]
            self._base_index = self.n_samples - self._n_retained
            self._segment_starts[: bisect_right(self._segment_starts, self._base_index)] = [
                self._base_index
            ]
