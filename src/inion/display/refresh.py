"""Frame clocks, for real and simulated displays, and measurement of the refresh rate."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from inion.core.recording import Array

NO_VSYNC_MESSAGE = (
    "The screen has no steady refresh (vertical sync), so the stimulus timing would be wrong. "
    "Turn vertical sync on and variable refresh (G-Sync, FreeSync) off in the graphics driver, "
    "and use a full screen on this computer, not a remote desktop or a virtual machine. "
    "--simulate TEXT runs without it."
)
REFRESH_RATE_RANGE = 49.0, 365.0  # Hz

_N_WARM_UP_FRAMES, _N_MEASURED_FRAMES, _N_DELAYED_FRAMES = 15, 120, 21


class FrameClock(Protocol):
    rate: float

    def get_time(self) -> float: ...

    def flip(self) -> float:
        """Swap the buffers, and return the frame's onset time in seconds."""


@dataclass
class VsyncClock:
    """A display whose buffer swap blocks until the vertical refresh."""

    rate: float
    get_time: Callable[[], float]
    swap: Callable[[], None]

    def flip(self) -> float:
        self.swap()
        return self.get_time()


class TimerClock(VsyncClock):
    """Emulates vertical sync with a timer. A late frame is dropped, as on a display."""

    def flip(self) -> float:
        flip_time = math.floor(self.get_time() * self.rate + 1) / self.rate
        time.sleep(max(flip_time - self.get_time(), 0) + 1e-4)
        self.swap()
        return flip_time


class LockstepClock(VsyncClock):
    """Advances one period per flip, however late: for a simulation without vertical sync."""

    def __init__(
        self, rate: float, get_time: Callable[[], float], swap: Callable[[], None]
    ) -> None:
        super().__init__(rate, lambda: self._time, swap)
        self._time, self._next_flip_time = get_time(), time.monotonic()

    def flip(self) -> float:
        self._next_flip_time = max(self._next_flip_time + 1 / self.rate, time.monotonic())
        time.sleep(max(self._next_flip_time - time.monotonic(), 0))
        self.swap()
        self._time += 1 / self.rate
        return self._time


@dataclass
class VirtualClock:
    """A simulated clock, on which each frame takes exactly one period."""

    rate: float
    n_frames: int = 0

    def get_time(self) -> float:
        return self.n_frames / self.rate

    def flip(self) -> float:
        self.n_frames += 1
        return self.get_time()


def measure_refresh_rate(
    show_frame: Callable[[], float], sleep: Callable[[float], None] = time.sleep
) -> float | None:
    """Return the refresh rate in Hz, or None without vertical sync.

    `show_frame` returns a frame's flip time. Slow, steady drawing resembles vertical sync, but its
    period grows when a delay is added, so a second measurement adds one.
    """

    def measure_intervals(n_frames: int, delay: float = 0.0) -> Array:
        times = []
        for _ in range(n_frames + 1):
            sleep(delay)
            times.append(show_frame())
        return np.diff(times)

    intervals = measure_intervals(_N_WARM_UP_FRAMES + _N_MEASURED_FRAMES)[_N_WARM_UP_FRAMES:]
    period = float(np.median(intervals))
    min_rate, max_rate = REFRESH_RATE_RANGE
    if (
        not 1 / max_rate < period < 1 / min_rate
        or np.mean(abs(intervals / period - 1) < 0.25) < 0.9
    ):
        return None
    if abs(np.median(measure_intervals(_N_DELAYED_FRAMES, 0.25 * period)) / period - 1) > 0.12:
        return None
    fitted_period = np.polyfit(np.rint(intervals / period).cumsum(), intervals.cumsum(), 1)[0]
    return round(1 / float(fitted_period), 2)
