"""The `Scorer` stage: logits, as a pure function of one window and an immutable model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inion.core.recording import Array, Indices
from inion.methods.base import Method
from inion.pipeline.model import Model
from inion.pipeline.preprocessor import PreprocessedWindow
from inion.pipeline.window_source import RawWindow


@dataclass(slots=True)
class Scores:
    """The logits of one window. The latency search runs only if its result is requested."""

    logits: Array  # (n_classes,), at the tracked latency
    method: Method
    window: PreprocessedWindow
    length: int  # the decision length, in samples at the task's rate
    shifts: Indices | None  # of the candidate latencies, in samples; None if there is no search
    shifted_logits: Array | None = None

    def search_latencies(self) -> Array | None:
        """Return the logits `(n_latencies, n_classes)`, or None if there is no search."""
        if self.shifted_logits is None and self.shifts is not None:
            self.shifted_logits = self.method.shifted_logits(self.window.X, self.shifts)
        return self.shifted_logits

    def get_idle_logit(self) -> float | None:
        """Return the logit of "no response" at this length, if the method has one."""
        logits = self.method.scaler_.idle_logit
        return None if logits is None else logits[self.method.task.stops.index(self.length)]


@dataclass(frozen=True)
class Scorer:
    """Runs the model's method, or its ONNX graph, on preprocessed windows."""

    sliding_method: Method | None  # replaces the model's for VEP windows without a stimulus onset
    searches_latency: bool
    is_frozen: bool  # the method does not change between trials, so a batch is scored at once

    def score_window(
        self,
        model: Model,
        raw_window: RawWindow,
        windows: Sequence[PreprocessedWindow],
        length: int,
    ) -> Scores:
        """Score `windows[0]`. The others are the following rows of the same batch."""
        method, shifts = self.sliding_method or model.method, self._get_latency_shifts(model)
        if shifts is not None and length == model.task.n_window:  # the search is certain to run
            shifted = method.shifted_logits(windows[0].X, shifts)
            return Scores(shifted[shifts == 0][0], method, windows[0], length, shifts, shifted)
        cache, first_row = raw_window.batch.logits, raw_window.row
        if (length, first_row) not in cache:
            inputs = {
                (length, row): window.X
                for row, window in enumerate(windows if self.is_frozen else windows[:1], first_row)
                if not window.rejection
            }
            logits = method.logits(np.array(list(inputs.values())))
            cache.update(zip(inputs, logits, strict=True))
        return Scores(cache[length, first_row], method, windows[0], length, shifts)

    def warm_up(self, model: Model, X: Array) -> None:
        """Score `X` once, so that lazily built filters and templates delay no real trial."""
        method = self.sliding_method or model.method
        method.logits(X[None])
        if (shifts := self._get_latency_shifts(model)) is not None:
            method.shifted_logits(X, shifts)

    def _get_latency_shifts(self, model: Model) -> Indices | None:
        tracker = model.latency_tracker
        if self.searches_latency and tracker and len(tracker.candidate_latencies) > 1:
            return tracker.shifts if (self.sliding_method or model.method).is_phase_locked else None
        return None
