"""The `Task`: a model's paradigm, channels, window and stimuli."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from inion.core.recording import Events, Indices
from inion.core.records import Key, stored_record
from inion.paradigms.paradigm import Paradigm
from inion.paradigms.stimuli import Stimulus
from inion.preprocessing.filters import (
    Resampler,
    Tensor,
    apply_time_operator,
    is_same_sfreq,
    subtract_mean,
)

_DURATION_TOLERANCE = 0.02  # seconds; a stimulus ends on a frame


@stored_record("task")
@dataclass(frozen=True)
class Task:
    """The context of a method's arrays. Counts are samples at `sfreq`.

    A padded window is `n_lead` samples of filter padding followed by the window. Classes are the
    codes 0 to `n_classes` - 1, in an order that is independent of the spelling of the labels.
    """

    paradigm: Annotated[Paradigm, Key("paradigm")]
    sfreq: Annotated[float, Key("sfreq")]
    ch_names: Annotated[tuple[str, ...], Key("ch_names")]
    first: Annotated[int, Key("start_sample")]  # of the padded window, relative to the event
    n_lead: Annotated[int, Key("n_padding_samples")]
    # Window lengths at which a decision is possible; several with dynamic stopping
    stops: Annotated[tuple[int, ...], Key("decision_lengths")]
    n_classes: Annotated[int, Key("n_classes")]
    # One per class, except the idle class
    stimuli: Annotated[tuple[Stimulus, ...], Key("stimuli")] = ()
    # Whether the last class means "no command"
    idle: Annotated[bool, Key("has_idle_class")] = False
    # The target of dynamic stopping; None maximises the information transfer rate
    accuracy: Annotated[float | None, Key("target_accuracy")] = None
    line_frequencies: Annotated[tuple[float, ...], Key("line_frequencies")] = (50.0, 60.0)
    # The paradigm's standard class for each code, if the labels identify them
    classes: Annotated[tuple[str, ...], Key("standard_classes")] = field(default=(), compare=False)

    @property
    def tmin(self) -> float:
        """Seconds from the event to the window."""
        return (self.first + self.n_lead) / self.sfreq

    @property
    def window(self) -> float:
        """The window length in seconds; with dynamic stopping, the maximum."""
        return self.n_window / self.sfreq

    @property
    def n_window(self) -> int:
        return self.stops[-1]

    @property
    def n_times(self) -> int:
        return self.n_lead + self.n_window

    @property
    def n_commands(self) -> int:
        return self.n_classes - self.idle

    @cached_property
    def mains(self) -> tuple[float, ...]:
        """The line frequencies to remove: below Nyquist, and at least 1 Hz from every stimulus."""
        stimulus_frequencies = [stimulus.frequency for stimulus in self.stimuli]
        unused = (
            f
            for f in self.line_frequencies
            if all(abs(f - frequency) > 1 for frequency in stimulus_frequencies)
        )
        return tuple(line for line in unused if line < self.sfreq / 2)

    def get_sample_range(self, sfreq: float, n_window: int | None = None) -> tuple[int, int]:
        """Return (start, stop) of the padded window, in samples at `sfreq` relative to the event.

        `n_window` shortens the window. No sample lies outside the model's padded window.
        """
        stop = self.first + self.n_lead + (n_window or self.n_window)
        if is_same_sfreq(sfreq, self.sfreq):
            return self.first, stop
        ratio = sfreq / self.sfreq
        return math.ceil(self.first * ratio - 1e-9), math.floor((stop - 1) * ratio + 1e-9) + 1

    def get_last_stops(self, events: Events) -> Indices:
        """Return each trial's longest window of `stops` that ends within its stimulus, or 0."""
        available = (events.stimulus_duration + _DURATION_TOLERANCE - self.tmin) * self.sfreq
        return np.array([0, *self.stops])[np.searchsorted(self.stops, available, side="right")]

    def get_segment_ends(self, events: Events, sfreq: float) -> Indices:
        """Return each trial's stop sample, or the end of its stimulus if that is earlier."""
        ends = np.ceil((events.stimulus_duration + _DURATION_TOLERANCE) * sfreq)
        return np.minimum(ends, self.get_sample_range(sfreq)[1]).astype(int)


def resample_to_task(
    windows: Tensor, sfreq: float, task: Task, n_window: int | None = None
) -> Tensor:
    """Crop, centre and resample windows that start at `task.get_sample_range(sfreq)`."""
    start, stop = task.get_sample_range(sfreq, n_window)
    windows = subtract_mean(windows[..., : stop - start])
    if is_same_sfreq(sfreq, task.sfreq):
        return windows
    step, n_out = sfreq / task.sfreq, task.n_lead + (n_window or task.n_window)
    return apply_time_operator(Resampler(step, n_out, task.first * step - start), windows)
