"""The `WindowSource` of a stream: markers and sliding windows, located in the ring buffer."""

import heapq
import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from inion.core.errors import format_list
from inion.core.recording import Array
from inion.live.lag_limiter import LagLimiter
from inion.live.ring_buffer import StreamBuffer
from inion.paradigms.task import Task
from inion.pipeline.prediction import Flash, Rejection, Status, Trial
from inion.pipeline.preprocessor import ContextSignal, Preprocessor
from inion.pipeline.window_source import RawWindow, WindowBatch, WindowRequest, WindowSource
from inion.quality.faults import Fault

log = logging.getLogger("inion")

_LATE_MARKER_SECONDS = 0.5  # after the end of its window, from which a marker is logged as late
_FAULT_LOG_INTERVAL_SECONDS = 30.0  # without a fault, after which it is logged again


@dataclass
class _QueuedTrial:
    trial: Trial
    sequence_number: int
    n_samples_at_arrival: int = 0  # samples that arrived before its marker
    start: int = 0  # its window's first sample, at zero latency
    rejection: Rejection | None = None


class StreamSource(WindowSource):
    """Supplies trials as their samples arrive. The result does not depend on the chunking.

    Parameters
    ----------
    task : Task
    sfreq : float
        Of the stream.
    preprocessor : Preprocessor
    step_seconds : float or None
        Between sliding windows; None if only markers start trials.
    max_lag : float or None
        Seconds after which a waiting window is skipped.
    """

    def __init__(
        self,
        task: Task,
        sfreq: float,
        preprocessor: Preprocessor,
        step_seconds: float | None,
        max_lag: float | None,
    ) -> None:
        self.sfreq, self.preprocessor, self._max_lag = sfreq, preprocessor, max_lag
        self._window_offset = task.get_sample_range(sfreq)[0]  # samples from the event
        self._n_times_by_length = {
            length: task.get_sample_range(sfreq, length)[1] - self._window_offset
            for length in task.stops
        }
        self._max_n_times = self._n_times_by_length[task.n_window]
        self.buffer = StreamBuffer(len(task.ch_names), sfreq, self._max_n_times)
        self._last_window_start = self._next_window_start = 0
        self._unlocated: list[tuple[float, int, _QueuedTrial]] = []  # a heap, by time
        self._located: list[tuple[int, int, _QueuedTrial]] = []  # a heap, by first sample
        self._rejected: deque[_QueuedTrial] = deque()  # these precede the located trials
        self._sequence_numbers = count()
        self._fault_times: dict[Fault, float] = {}  # when each last occurred
        self.set_step(step_seconds)

    def set_step(self, step_seconds: float | None) -> None:
        """Set the step of the sliding windows; None ends them."""
        self.step_seconds = step_seconds
        self._step = max(round(step_seconds * self.sfreq), 1) if step_seconds else None
        self.lag_limiter = LagLimiter(self._max_lag, self._step and self._step / self.sfreq)

    def append_chunk(self, samples: Array, timestamps: Array | None) -> None:
        """Add `(n_channels, n_times)` samples, at most `MAX_CHUNK_SECONDS` of them."""
        self.buffer.append_chunk(samples, timestamps)
        self._schedule_trials()

    def close_segment(self) -> None:
        """Declare that no sample continues the last one."""
        self.buffer.close_segment()
        self._schedule_trials()

    def add_marker(
        self, label: Any, time: float, flash: Flash | None, rejection: Rejection | None
    ) -> None:
        """Add a trial at `time`, in seconds on the clock of the timestamps."""
        queued = self._create_trial(time, label, flash)
        if rejection:
            self._reject_trial(queued, rejection)
        else:
            heapq.heappush(self._unlocated, (time, queued.sequence_number, queued))
            self._schedule_trials()

    def expire_trials(self, time: float) -> None:
        """Reject the waiting trials whose windows should have ended by `time`."""
        max_time = time - (self._window_offset + self._max_n_times) / self.sfreq
        for *_, queued in [*sorted(self._located), *sorted(self._unlocated)]:
            if queued.trial.time <= max_time:
                self._reject_trial(queued, Rejection(Status.OUT_OF_RANGE))
        self._located = sorted(entry for entry in self._located if not entry[-1].rejection)
        self._unlocated = sorted(entry for entry in self._unlocated if not entry[-1].rejection)

    def get_next_sample_time(self) -> float:
        """Return the expected timestamp of the next sample; 0 before the first."""
        buffer = self.buffer
        if not buffer.n_samples:
            return 0.0
        return buffer.first_timestamp + buffer.to_seconds(buffer.n_samples - 1) + 1 / self.sfreq

    def get_trial(self) -> Trial | None:
        if not (self._rejected or self._located):
            return None
        trial = self._get_current().trial
        trial.onset = trial.time - self.buffer.start_time  # which is known after the first burst
        return trial

    def is_window_ready(self, request: WindowRequest) -> bool:
        queued = self._get_current()
        if queued.rejection:
            return True
        stop = self._get_sample_range(queued, request)[1]
        return min(stop, self.buffer.get_segment_end(queued.start)) <= self.buffer.n_confirmed

    def read_window(self, request: WindowRequest) -> RawWindow | Rejection:
        queued = self._get_current()
        if queued.rejection:
            return queued.rejection
        start, stop = self._get_sample_range(queued, request)
        if self.lag_limiter.is_overdue(stop / self.sfreq):
            return Rejection(Status.OVERDUE)
        samples = self._read_contiguous(start, stop, queued.start)
        if samples is None:
            return Rejection(Status.OUT_OF_RANGE)
        batch = WindowBatch(samples[None], np.array([stop - start]), self.sfreq)
        n_context = round(request.context_seconds * self.sfreq)
        context = (
            self._read_contiguous(start - n_context, start, queued.start) if n_context else None
        )
        return RawWindow(batch, 0, None if context is None else ContextSignal(context, self.sfreq))

    def finish_trial(self, faults: Sequence[Fault]) -> None:
        queued = self._rejected.popleft() if self._rejected else heapq.heappop(self._located)[-1]
        time = queued.trial.time
        min_time = time - _FAULT_LOG_INTERVAL_SECONDS
        if new := [fault for fault in faults if self._fault_times.get(fault, -math.inf) < min_time]:
            log.warning(
                "At %.1f s, %s. Repairing where possible.",
                time - self.buffer.first_timestamp,
                format_list(new, 4),
            )
        self._fault_times |= dict.fromkeys(faults, time)

    def _get_current(self) -> _QueuedTrial:
        return self._rejected[0] if self._rejected else self._located[0][-1]

    def _get_sample_range(self, queued: _QueuedTrial, request: WindowRequest) -> tuple[int, int]:
        start = queued.start + round(request.latency_seconds * self.sfreq)
        return start, start + self._n_times_by_length[request.length]

    def _read_contiguous(self, start: int, stop: int, anchor: int) -> Array | None:
        """Return a copy of the samples, if they are contiguous with sample `anchor`."""
        if start < 0 or max(stop - 1, anchor) >= self.buffer.get_segment_end(min(start, anchor)):
            return None
        return self.buffer.get_window(start, stop - start).copy()

    def _schedule_trials(self) -> None:
        if self._step:
            self._schedule_sliding_windows(self._step)
        else:
            self._locate_markers()

    def _locate_markers(self) -> None:
        while self._unlocated:
            queued = self._unlocated[0][-1]
            time = queued.trial.time - self.buffer.first_timestamp
            location = self.buffer.locate_time(
                time + self._window_offset / self.sfreq, queued.n_samples_at_arrival
            )
            if location is None:
                return
            heapq.heappop(self._unlocated)
            if location.rejection:
                self._reject_trial(queued, location.rejection)
                continue
            lag = (queued.n_samples_at_arrival - location.sample - self._max_n_times) / self.sfreq
            if lag > _LATE_MARKER_SECONDS:
                trial = queued.trial
                name = (
                    f"of a flash of selection {trial.flash.selection}"
                    if trial.flash
                    else trial.label
                )
                log.warning("The marker %s came %.1f s after its window ended.", name, lag)
            self._enqueue_trial(queued, location.sample)

    def _schedule_sliding_windows(self, step: int) -> None:
        buffer, n_times = self.buffer, self._max_n_times
        while True:
            start = self._next_window_start
            segment_end = buffer.get_segment_end(self._last_window_start)
            if start + n_times > segment_end:  # the grid restarts after a dropout
                self._last_window_start = self._next_window_start = int(segment_end)
                continue
            if start + n_times > buffer.n_confirmed:
                return
            self._last_window_start, self._next_window_start = start, start + step
            time = buffer.first_timestamp + buffer.estimate_acquisition_time(start)
            queued = self._create_trial(time - self._window_offset / self.sfreq)
            if rejection := buffer.detect_sfreq_mismatch(start + n_times - 1):
                self._reject_trial(queued, rejection)
            else:
                self._enqueue_trial(queued, start)

    def _create_trial(
        self, time: float, label: Any = "", flash: Flash | None = None
    ) -> _QueuedTrial:
        trial = Trial(math.nan, time, label, flash)
        return _QueuedTrial(trial, next(self._sequence_numbers), self.buffer.n_samples)

    def _enqueue_trial(self, queued: _QueuedTrial, start: int) -> None:
        queued.start = start
        heapq.heappush(self._located, (start, queued.sequence_number, queued))

    def _reject_trial(self, queued: _QueuedTrial, rejection: Rejection) -> None:
        queued.rejection = rejection
        self._rejected.append(queued)
