"""Visual stimuli as frame sequences, shared by the display, the simulator and the methods."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Array
from inion.core.records import Key, stored_record

_CONTINUOUS_FRAME_RATE = 4000.0  # Hz; approximates a light source without a refresh rate


@stored_record("stimulus")
@dataclass(frozen=True)
class Stimulus:
    """A periodic stimulus, on in the first half of each cycle, or a binary code.

    Parameters
    ----------
    frequency : float
        In Hz; 0 for a code.
    phase : float, optional
        In radians, at the first frame. Without it, the stimulus may not be phase-locked.
    refresh_rate : float, optional
        The screen's, in Hz. Without it, the light source switches in continuous time.
    code : str, optional
        A 0 or 1 for each frame, repeated for the duration of the trial.

    Examples
    --------
    >>> Stimulus(15, 0, 60).frames(6).astype(int)
    array([1, 1, 0, 0, 1, 1])
    >>> Stimulus(code="1001", refresh_rate=60).frames(6).astype(int)
    array([1, 0, 0, 1, 1, 0])
    """

    frequency: Annotated[float, Key("frequency")] = 0.0
    phase: Annotated[float | None, Key("phase")] = None
    refresh_rate: Annotated[float | None, Key("refresh_rate")] = None
    code: Annotated[str | None, Key("code")] = None

    @property
    def is_phase_locked(self) -> bool:
        """Whether every trial is known to begin at the same phase."""
        return self.phase is not None or self.code is not None

    @property
    def frame_rate(self) -> float:
        return self.refresh_rate or _CONTINUOUS_FRAME_RATE

    def frames(self, n_frames: int) -> NDArray[np.bool_]:
        """Return whether each of `n_frames` frames is on, from the onset."""
        if self.code is not None:
            return np.resize(np.array(list(self.code)) == "1", n_frames)
        cycles = self.frequency * (np.arange(n_frames) / self.frame_rate)
        return (cycles + (self.phase or 0) / (2 * np.pi) + 1e-6) % 1 < 0.5

    def edges(self, seconds: float) -> Array:
        """Return the transition times in seconds. The stimulus is off before the onset."""
        is_on = self.frames(max(int(seconds * self.frame_rate), 1))
        return np.flatnonzero(np.diff(is_on, prepend=False)) / self.frame_rate


def generate_gold_codes(count: int) -> list[str]:
    """Return up to 63 Gold codes of 126 frames, modulated so that a flash lasts 1 or 2 frames."""
    first, second = (_generate_m_sequence(taps) for taps in ((6, 1), (6, 5, 2, 1)))
    codes = [
        np.repeat(first ^ np.roll(second, shift), 2) ^ np.tile([0, 1], 63) for shift in range(63)
    ]
    return ["".join(map(str, code)) for code in codes[:count]]


def _generate_m_sequence(taps: tuple[int, ...]) -> NDArray[np.int_]:
    bits = [1] * 6
    while len(bits) < 63:
        bits.append(sum(bits[-tap] for tap in taps) % 2)
    return np.array(bits)
