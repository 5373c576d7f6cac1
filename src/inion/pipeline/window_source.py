"""The `WindowSource` stage: trials in order of time, and the raw samples of their windows."""

import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np

from inion.core.channels import match_channels
from inion.core.recording import Array, Events, Indices, Recording
from inion.pipeline.model import Model
from inion.pipeline.prediction import Flash, Rejection, Trial
from inion.pipeline.preprocessor import ContextSignal, PreprocessedWindow, Preprocessor
from inion.preprocessing.windowing import get_available_range, iter_window_batches
from inion.quality.faults import Fault

log = logging.getLogger("inion")


@dataclass
class WindowBatch:
    """Raw windows of consecutive trials, and the results that later stages cache for them."""

    samples: Array  # (n_windows, n_channels, n_times), from the start of `Task.get_sample_range`
    n_present: Indices  # how many samples of each window exist
    sfreq: float
    # By (decision length, whether the monitor has a baseline): the first row, and its windows
    preprocessed: dict[tuple[int, bool], tuple[int, list[PreprocessedWindow]]] = field(
        default_factory=dict
    )
    logits: dict[tuple[int, int], Array] = field(default_factory=dict)  # by (decision length, row)


class RawWindow(NamedTuple):
    """One row of a batch."""

    batch: WindowBatch
    row: int
    context: ContextSignal | None = None


class WindowRequest(NamedTuple):
    """Which samples of a trial the runner needs."""

    length: int  # the decision length, in samples at the task's rate
    latency_seconds: float  # by which the tracked response latency shifts the window
    context_seconds: float  # of signal before the window, for adaptation


class WindowSource(ABC):
    """Supplies the runner with trials and their windows.

    Attributes
    ----------
    preprocessor : Preprocessor
        Configured with this source's bad channels and reference.
    """

    preprocessor: Preprocessor

    @abstractmethod
    def get_trial(self) -> Trial | None:
        """Return the earliest undecided trial, the same one until `finish_trial`."""

    def is_window_ready(self, request: WindowRequest) -> bool:
        """Return whether `read_window` can be called, or more samples must arrive first."""
        return True

    @abstractmethod
    def read_window(self, request: WindowRequest) -> RawWindow | Rejection:
        """Return the current trial's window, or why it has none."""

    @abstractmethod
    def finish_trial(self, faults: Sequence[Fault]) -> None:
        """Advance to the next trial. `faults` are those of the finished one, for reporting."""


class RecordingSource(WindowSource):
    """Reads a recording lazily in batches, and again from the trial at which the latency moves.

    `flashes` holds one `Flash` per event, for P300 selection.
    """

    def __init__(
        self, model: Model, recording: Recording, events: Events, flashes: Sequence[Flash] = ()
    ) -> None:
        task, name = model.task, recording.origin.name
        self._recording, self._events = recording, events
        self._channels = match_channels(task.ch_names, recording.ch_names, name)
        pairs = zip(task.ch_names, self._channels, strict=True)
        bads = [ch_name for ch_name, index in pairs if recording.ch_names[index] in recording.bads]
        self.preprocessor = Preprocessor.from_model(
            model, bads, recording.reference, name or "the recording"
        )
        self.fault_counts = Counter[Fault]()
        self._sample_range = task.get_sample_range(recording.sfreq)
        self._n_missing_padding = _count_missing_padding(model, recording, events)
        if self._n_missing_padding:
            log.info(
                "The epochs lack %.3f s of the filter padding, so it is filled by reflection.",
                self._n_missing_padding / recording.sfreq,
            )
        onsets, max_lengths = events.onset.tolist(), task.get_last_stops(events).tolist()
        labels = events.label.tolist()
        self._trials = map(Trial, onsets, onsets, labels, flashes or repeat(None), max_lengths)
        self._trial, self._trial_index = next(self._trials, None), 0
        # The open iterator, the (shift, n_context) that it reads with, and its last item.
        self._windows: Iterator[RawWindow] = iter(())
        self._layout: tuple[int, int] | None = None
        self._window_index = -1
        self._window: RawWindow

    def get_trial(self) -> Trial | None:
        return self._trial

    def read_window(self, request: WindowRequest) -> RawWindow:
        sfreq = self._recording.sfreq
        layout = round(request.latency_seconds * sfreq), round(request.context_seconds * sfreq)
        if layout != self._layout:
            self._windows = self._iter_windows(self._events[self._trial_index :], *layout)
            self._layout, self._window_index = layout, self._trial_index - 1
        while self._window_index < self._trial_index:
            self._window, self._window_index = next(self._windows), self._window_index + 1
        return self._window

    def finish_trial(self, faults: Sequence[Fault]) -> None:
        if faults:
            self.fault_counts.update(faults)
        self._trial, self._trial_index = next(self._trials, None), self._trial_index + 1

    def _iter_windows(self, events: Events, shift: int, n_context: int) -> Iterator[RawWindow]:
        start, stop = (bound + shift for bound in self._sample_range)
        max_padding = max(self._n_missing_padding - shift, 0), max(shift, 0)
        contexts = self._iter_contexts(events, start, n_context) if n_context else repeat(None)
        for samples, n_present in iter_window_batches(
            self._recording, events, self._channels, (start, stop), max_padding
        ):
            batch = WindowBatch(samples, n_present, self._recording.sfreq)
            for row in range(len(samples)):
                yield RawWindow(batch, row, next(contexts))

    def _iter_contexts(
        self, events: Events, stop: int, n_context: int
    ) -> Iterator[ContextSignal | None]:
        for batch, n_present in iter_window_batches(
            self._recording, events, self._channels, (stop - n_context, stop)
        ):
            for samples, count in zip(batch, n_present, strict=True):
                yield ContextSignal(samples, self._recording.sfreq) if count else None


class ArraySource(WindowSource):
    """Supplies `(n_trials, n_channels, n_times)` windows that span `Task.get_sample_range`."""

    def __init__(self, model: Model, windows: Array, sfreq: float) -> None:
        self.preprocessor = Preprocessor.from_model(model)
        self._batch = WindowBatch(windows, np.full(len(windows), windows.shape[-1]), sfreq)
        self._trials, self._row = [Trial(0.0, 0.0) for _ in windows], 0

    def get_trial(self) -> Trial | None:
        return self._trials[self._row] if self._row < len(self._trials) else None

    def read_window(self, request: WindowRequest) -> RawWindow:
        return RawWindow(self._batch, self._row)

    def finish_trial(self, faults: Sequence[Fault]) -> None:
        self._row += 1


def _count_missing_padding(model: Model, recording: Recording, events: Events) -> int:
    """Return how many samples of filter padding the epochs lack; 0 if they lack `tmin` too."""
    if not recording.epoched:
        return 0
    start = model.task.get_sample_range(recording.sfreq)[0]
    first = int(get_available_range(recording, events)[0].max(initial=start))
    return (first - start) * (first <= math.ceil(model.task.tmin * recording.sfreq - 1e-9))
