"""Decide which windows to skip when the decoder is slower than its stream."""

import math
from time import perf_counter

# For this long after a skipped window, sliding windows have a tighter limit on their lag.
_RECOVERY_SECONDS = 10.0
_RECOVERY_MAX_LAG_SECONDS = 0.25


class LagLimiter:
    """Times are in seconds since the first sample. `every` is the sliding-window step, if any."""

    def __init__(self, max_lag: float | None, every: float | None) -> None:
        self._max_lag = self._recovery_max_lag = max_lag or math.inf
        if every is not None:
            self._recovery_max_lag = min(self._max_lag, max(2 * every, _RECOVERY_MAX_LAG_SECONDS))
        self._last_skipped_end = -math.inf
        self._stream_start = math.inf  # on `perf_counter`, extrapolated from the newest sample

    def record_arrival(self, newest_time: float, age: float) -> None:
        """Record that the samples up to `newest_time` arrived `age` seconds ago."""
        self._stream_start = perf_counter() - age - newest_time

    def is_overdue(self, end_time: float) -> bool:
        """Return whether to skip the window that ends at `end_time`, and record it if so."""
        is_recovering = end_time < self._last_skipped_end + _RECOVERY_SECONDS
        max_lag = self._recovery_max_lag if is_recovering else self._max_lag
        is_overdue = perf_counter() - self._stream_start - end_time > max_lag
        if is_overdue:
            self._last_skipped_end = end_time
        return is_overdue
