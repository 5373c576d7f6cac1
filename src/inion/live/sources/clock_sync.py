"""Correction of timestamps that LSL's synchronisation misses: foreign clocks and clock jumps.

The reference is the arrival time. After a dropout the timestamps step forward and still arrive on
time. After a clock jump they arrive early or late by the size of the step.
"""

import logging
import math
from collections import deque
from collections.abc import Callable
from time import get_clock_info
from time import time as unix_time
from typing import NamedTuple

import numpy as np

from inion.core.recording import Array

log = logging.getLogger("inion")

MIN_JUMP_SECONDS = 0.1  # a smaller step is jitter or a dropout
_FOREIGN_CLOCK_SECONDS = 10.0  # a first timestamp further from its arrival is on another clock
_MAX_MARKER_ADVANCE_SECONDS = 2.0  # of a marker's arrival before its timestamp
_MAX_MARKER_DELAY_SECONDS = 20.0  # of a marker's arrival after its timestamp
_BASELINE_DRIFT_RATE = 0.1  # seconds per second at which the baseline follows a persistent delay
_MAX_OFFSET_ERROR_SECONDS = 0.001  # system clock drift that triggers a new offset measurement
_UNIX_RESOLUTION_SECONDS = get_clock_info("time").resolution
_MAX_UNIX_LATENCY_SECONDS = 1.0  # a timestamp further from its arrival is not Unix time


def measure_unix_offset(local_clock: Callable[[], float]) -> float:
    """Return the local clock minus Unix time, in seconds.

    The minimum over 20 ms is the value just after a tick, which on Windows comes every 16 ms.
    """
    deadline, min_offset = local_clock() + 0.02, math.inf
    while math.isinf(min_offset) or local_clock() < deadline:
        unix = unix_time()
        min_offset = min(min_offset, local_clock() - unix)
    return min_offset


class SystemClock:
    """Removes steps of the adjustable system clock (NTP, the user) from Unix timestamps.

    The results plus `initial_offset` are on the monotonic `local_clock`.
    """

    def __init__(self, local_clock: Callable[[], float]) -> None:
        self._local_clock = local_clock
        self.initial_offset = self._measured = self._applied = measure_unix_offset(local_clock)
        self._last_timestamp: float | None = None
        self._last_poll = local_clock()

    def remove_steps(self, timestamps: Array) -> Array:
        """Correct the signal timestamps of one poll, which may be empty."""
        earliest, self._last_poll = self._last_poll, self._local_clock()
        if not len(timestamps):
            return timestamps
        has_stepped = False
        if self._measure_offset() != self._applied:  # the chunk may still precede the step
            old_error, new_error = (
                max(earliest - time, time - self._last_poll, 0)
                for time in (timestamps[-1] + self._applied, timestamps[-1] + self._measured)
            )
            if has_stepped := new_error <= min(old_error, _MAX_UNIX_LATENCY_SECONDS):
                self._applied = self._measured
        corrected = timestamps + (self._applied - self.initial_offset)
        if has_stepped and self._last_timestamp is not None:
            # The step lies somewhere in this chunk, or a driver has spread it over a packet.
            corrected = np.linspace(self._last_timestamp, corrected[-1], len(corrected) + 1)[1:]
        self._last_timestamp = float(corrected[-1])
        return corrected

    def remove_marker_steps(self, timestamp: float, arrival: float) -> float:
        """Correct a marker's timestamp if it is the current Unix time."""
        offset = self._measure_offset()
        is_unix_time = abs(arrival - timestamp - offset) < _MAX_MARKER_DELAY_SECONDS
        return timestamp + (offset - self.initial_offset) if is_unix_time else timestamp

    def _measure_offset(self) -> float:
        before, unix, after = self._local_clock(), unix_time(), self._local_clock()
        lowest = before - unix - _UNIX_RESOLUTION_SECONDS - _MAX_OFFSET_ERROR_SECONDS
        highest = after - unix + _MAX_OFFSET_ERROR_SECONDS
        if not lowest < self._measured < highest:
            self._measured = measure_unix_offset(self._local_clock)
        return self._measured


class CorrectedTimestamps(NamedTuple):
    timestamps: Array
    expected_arrival: float  # of the last sample at the baseline delay; may be infinite
    jump_index: int | None  # the first sample after a jump


class ClockCorrection:
    """Converts signal and marker timestamps to the local clock, Unix time plus `unix_offset`."""

    def __init__(self, sfreq: float, unix_offset: float) -> None:
        self._period, self._unix_offset = 1 / sfreq, unix_offset
        self._marker_delays: deque[float] = deque(maxlen=8)  # arrival minus timestamp, in seconds
        self._outlier_delays: deque[float] = deque(maxlen=8)  # those outside the plausible range
        self.reset_connection()

    def reset_connection(self) -> None:
        """Treat the next chunk as the first of a new connection."""
        self.is_real_time = False  # arrival times are uninformative for an accelerated replay
        self._offset = 0.0
        self._first: tuple[float, float] | None = None  # the first timestamp and its arrival
        self._last_timestamp = math.nan
        self._baseline_delay = math.inf  # the minimum of arrival minus timestamp

    def correct_signal(self, timestamps: Array, arrival: float) -> CorrectedTimestamps:
        """Convert a chunk's timestamps, and update the baseline delay and `is_real_time`."""
        if self._first is None:
            self._offset = self._estimate_initial_offset(timestamps, arrival)
            self._first = (timestamps[-1] + self._offset, arrival)
        timestamps = timestamps + self._offset
        jump_index = self._correct_jump(timestamps, arrival) if self.is_real_time else None
        self._last_timestamp, elapsed = float(timestamps[-1]), arrival - self._first[1]
        max_baseline = self._baseline_delay + _BASELINE_DRIFT_RATE * len(timestamps) * self._period
        self._baseline_delay = min(arrival - self._last_timestamp, max_baseline)
        advance, tolerance = self._last_timestamp - self._first[0] - elapsed, 0.25 + 0.05 * elapsed
        self.is_real_time = advance < tolerance and (
            self.is_real_time or (elapsed > 1 and -advance < tolerance)
        )
        return CorrectedTimestamps(
            timestamps,
            self._last_timestamp + self._baseline_delay if self.is_real_time else math.inf,
            jump_index,
        )

    def is_ambiguous(self, timestamp: float, arrival: float) -> bool:
        """Return whether the next chunk of signal may change the correction of this marker."""
        if self.is_real_time:
            return abs(timestamp - arrival) > MIN_JUMP_SECONDS
        return self._first is None and abs(timestamp - arrival) > _FOREIGN_CLOCK_SECONDS

    def correct_marker(self, timestamp: float, arrival: float) -> float | None:
        """Return a marker's time on the local clock, or None if its clock cannot be identified."""
        candidates = [timestamp + offset for offset in (self._offset, 0, self._unix_offset)]
        time = min(candidates, key=lambda time: abs(time - arrival))
        if not self.is_real_time:
            return time if abs(time - arrival) < MIN_JUMP_SECONDS else candidates[0]
        delay = arrival - time
        if -_MAX_MARKER_ADVANCE_SECONDS < delay < _MAX_MARKER_DELAY_SECONDS:
            self._marker_delays.append(delay)
            return time
        similar_delays = [
            outlier for outlier in self._outlier_delays if abs(outlier - delay) < MIN_JUMP_SECONDS
        ]
        self._outlier_delays.append(delay)
        if similar_delays:  # a repeated delay indicates a foreign clock, not a late marker
            return time + min(delay, *similar_delays) - min(self._marker_delays, default=0)
        log.warning(
            "A marker's timestamp is %.1f s from its arrival. If the next has the same offset, the "
            "marker clock is aligned by arrival; LSL's local_clock() is more exact.",
            abs(delay),
        )
        return None

    def _estimate_initial_offset(self, timestamps: Array, arrival: float) -> float:
        timestamp = float(timestamps[-1])
        if timestamps[0] - _FOREIGN_CLOCK_SECONDS < arrival < timestamp + _FOREIGN_CLOCK_SECONDS:
            return 0.0
        if abs(arrival - timestamp - self._unix_offset) < 1:
            log.info("The signal's timestamps are Unix time, and are converted.")
            return self._unix_offset
        log.warning("The signal's timestamps are on an unknown clock, which is aligned by arrival.")
        return arrival - timestamp

    def _correct_jump(self, timestamps: Array, arrival: float) -> int | None:
        """Remove a clock jump from `timestamps` in place. Return the first index after it."""
        steps = np.diff(timestamps, prepend=self._last_timestamp) - self._period
        jump_index = int(np.abs(steps).argmax())
        step, excess_delay = (
            float(steps[jump_index]),
            arrival - float(timestamps[-1]) - self._baseline_delay,
        )
        if not (abs(step) > MIN_JUMP_SECONDS and abs(step + excess_delay) < abs(step) / 2):
            return None
        # A step that the delay does not match means that samples were lost as well.
        shift = -step if abs(step + excess_delay) < MIN_JUMP_SECONDS else excess_delay
        timestamps[jump_index:] += shift
        self._offset += shift
        log.warning("The signal's clock jumped by %+.3f s; no window spans the jump.", -shift)
        return jump_index
