"""The pipeline's input and output records: a `Trial` goes in, and a `Prediction` comes out."""

import math
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple

from inion.preprocessing.windowing import OUT_OF_RANGE_REASON


class Status(StrEnum):
    """The outcome of a trial. Code branches on this; `Prediction.reason` is only for display."""

    DECIDED = auto()
    # The window was scored, and the decision is withheld.
    PENDING = auto()  # self-paced evidence is below its threshold
    IDLE = auto()
    LOW_QUALITY = auto()
    TOO_FEW_FLASHES = auto()
    # The window could not be scored.
    OUT_OF_RANGE = auto()
    STIMULUS_ENDED = auto()
    MISSING_SAMPLES = auto()
    FLAT_SIGNAL = auto()
    OVERFLOW = auto()
    OVERDUE = auto()
    CLOCK_JUMP = auto()
    SFREQ_MISMATCH = auto()
    LATE_MARKER = auto()
    INVALID_MARKER = auto()


_DEFAULT_REASONS = {
    Status.PENDING: "no command yet",
    Status.IDLE: "nobody is looking",
    Status.TOO_FEW_FLASHES: "too few flashes to tell the symbols apart",
    Status.OUT_OF_RANGE: OUT_OF_RANGE_REASON,
    Status.STIMULUS_ENDED: "the stimulus ended before the window did",
    Status.OVERFLOW: "values too large to compute with",
    Status.OVERDUE: "the decision would have come too late",
    Status.CLOCK_JUMP: "the signal's clock jumped back",
}


class Rejection(NamedTuple):
    """Why a trial has no decision. `message` replaces the status's default text."""

    status: Status
    message: str = ""

    def __str__(self) -> str:
        return self.message or _DEFAULT_REASONS[self.status]


@dataclass(frozen=True, eq=False)
class Flash:
    """One stimulus of a P300 selection. Flashes compare by identity."""

    selection: int
    symbols: tuple[str, ...]


@dataclass(eq=False, slots=True)
class Trial:
    """An event or sliding window that awaits its decision."""

    onset: float  # seconds since the first sample
    time: float  # the same instant on the clock of the timestamps
    label: Any = ""  # copied to the prediction; no stage reads it
    flash: Flash | None = None
    max_length: float = math.inf  # the longest decision length within its stimulus, in samples
    length_index: int = 0  # of the decision length to try next


@dataclass(frozen=True)
class Prediction:
    """The result of one marker, sliding window or P300 selection.

    Attributes
    ----------
    onset : float
        Of the event or the first flash, in seconds since the first sample.
    time : float
        The same instant on the clock of the timestamps.
    label : label
        The marker; empty for a sliding window or a selection.
    predicted : label
        Empty unless `status` is `DECIDED`.
    command : label or None
        `predicted`, or None if that is empty, the idle class, or of low confidence.
    confidence : float
        The probability of the best class; NaN if the window could not be scored.
    seconds : float
        Of signal used after `tmin`. For a selection, from its first flash to its last sample.
    reason : str
        Why there is no decision, for display; empty if there is one.
    probabilities : dict
        By label; empty if the window could not be scored.
    faults : tuple of str
        Of the signal, repaired or not.
    control : tuple of float
        The smoothed values for continuous feedback.
    selection, n_flashes : int or None
        The number of a P300 selection, and how many flashes it used.
    status : Status
    """

    onset: float
    time: float
    label: Any
    predicted: Any = ""
    command: Any = None
    confidence: float = math.nan
    seconds: float = math.nan
    reason: str = ""
    probabilities: dict[Any, float] = field(default_factory=dict)
    faults: tuple[str, ...] = ()
    control: tuple[float, ...] = ()
    selection: int | None = None
    n_flashes: int | None = None
    status: Status = Status.DECIDED

    @property
    def is_decided(self) -> bool:
        """Whether `predicted` holds a label."""
        return self.status is Status.DECIDED

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of the JSON line of `inion live`.

        Returns
        -------
        dict
            NaN is None, as JSON has no NaN. Only a selection has `selection` and `n_flashes`.
        """
        omitted = ("status", "selection", "n_flashes") if self.selection is None else ("status",)
        return {
            name: None if value != value else value
            for name, value in vars(self).items()
            if name not in omitted
        }
