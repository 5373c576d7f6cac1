"""Signal faults as records, and their text for display."""

from enum import StrEnum
from typing import NamedTuple


class FaultType(StrEnum):
    """The type of a signal fault. The first four equal those of `detect_channel_faults`."""

    MISSING = "missing"
    FLAT = "flat"
    CLIPPED = "clipped"
    NOISY = "noisy"
    LOOSE = "loose"
    MARKED_BAD = "marked bad"
    CHANGED = "changed"  # the reference electrode
    SWAPPED = "swapped"
    SUSPECTED_SWAP = "suspected swap"
    MUSCLE = "muscle"
    CALIBRATION_MISMATCH = "calibration mismatch"


_TEMPLATES = {
    FaultType.SWAPPED: "{} and {} are swapped",
    FaultType.SUSPECTED_SWAP: "{} and {} may be swapped",
    FaultType.MUSCLE: "muscle activity on all channels",
    FaultType.CALIBRATION_MISMATCH: "the signal is unlike the calibration",
}


class Fault(NamedTuple):
    """One fault of a window. `str` formats it, as in "C4 is noisy"."""

    type: FaultType
    ch_names: tuple[str, ...] = ()  # empty for a fault of the reference or of all channels

    def __str__(self) -> str:
        if self.type in _TEMPLATES:
            return _TEMPLATES[self.type].format(*self.ch_names)
        return f"{self.ch_names[0] if self.ch_names else 'the reference'} is {self.type}"
