"""The `Preprocessor` stage: resample raw windows, diagnose their faults and repair them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from inion.core.errors import DataError, format_list
from inion.core.recording import Array, Indices
from inion.paradigms.task import Task, resample_to_task
from inion.pipeline.model import Model
from inion.pipeline.prediction import Rejection, Status
from inion.preprocessing.channel_faults import CLIPPED, MISSING, detect_signal_loss, is_clipped
from inion.preprocessing.interpolation import compute_interpolation_matrices
from inion.preprocessing.windowing import describe_signal_loss
from inion.quality.baseline import remove_drifting_line_noise
from inion.quality.faults import Fault, FaultType
from inion.quality.monitor import Diagnosis, QualityMonitor, build_swap_permutation

_SIGNAL_LOSS_TYPES = FaultType.MISSING, FaultType.FLAT, FaultType.MARKED_BAD
_MAX_ABSOLUTE_VALUE = 1e60  # above which fourth powers overflow
_MAX_CACHED_INTERPOLATIONS = 64


class ContextSignal(NamedTuple):
    """The raw samples `(n_channels, n_times)` that precede a window."""

    samples: Array
    sfreq: float


class PreprocessedWindow(NamedTuple):
    """One window as a method receives it."""

    X: Array  # (n_channels, n_times), repaired and at the task's rate
    diagnosis: Diagnosis
    faults: tuple[Fault, ...] = ()  # repaired or not
    rejection: Rejection | None = None  # why it cannot be scored
    context: ContextSignal | None = None


class Preprocessor:
    """Preprocesses the windows of one signal source.

    Parameters
    ----------
    task : Task
    covariance : array of shape (n_channels, n_channels)
        From which a faulty channel is interpolated.
    bads : sequence of str
        Channels to interpolate in every window.
    rereferenced : bool
        Whether the source's reference differs from the calibration's.
    """

    def __init__(
        self, task: Task, covariance: Array, bads: Sequence[str] = (), rereferenced: bool = False
    ) -> None:
        self.task, self.covariance, n_channels = task, covariance, len(task.ch_names)
        self._known_faults = {task.ch_names.index(name): FaultType.MARKED_BAD for name in bads}
        if rereferenced and n_channels > 2:
            self._known_faults[n_channels] = FaultType.CHANGED
        self._interpolation_cache: dict[tuple[int, ...], tuple[Array, Array]] = {}

    @classmethod
    def from_model(
        cls, model: Model, bads: Sequence[str] = (), reference: str = "", source_name: str = ""
    ) -> Self:
        """Build it for a source. Raise `DataError` if too many of its channels are bad."""
        rereferenced = bool(reference and model.reference and reference != model.reference)
        preprocessor = cls(model.task, model.covariance, bads, rereferenced)
        if len(set(bads)) > preprocessor._get_max_interpolated(model.quality_monitor):
            raise DataError(
                f"The model needs {format_list(bads)}, which {source_name} has only as flat or bad "
                "channels, too many to interpolate from the rest. Fit a model without them; "
                "`inion inspect` shows each channel's state."
            )
        return preprocessor

    def preprocess_windows(
        self,
        windows: Array,
        n_present: Indices,
        sfreq: float,
        length: int,
        monitor: QualityMonitor | None,
    ) -> list[PreprocessedWindow]:
        """Preprocess raw `(n_windows, n_channels, n_times)`, cut at the decision `length`.

        The windows start at `Task.get_sample_range(sfreq)`, and `n_present` samples of each exist.
        """
        task, max_interpolated = self.task, self._get_max_interpolated(monitor)
        start, stop = task.get_sample_range(sfreq, length)
        windows = windows[..., : stop - start]
        states = detect_signal_loss(windows)
        if monitor:
            states = np.where((states == "") & is_clipped(windows), CLIPPED, states)
        known_faults = [self._known_faults] * len(windows)
        rejections: dict[int, Rejection] = {}
        for row in np.flatnonzero((states != "").any(axis=1)).tolist():
            detected = {i: FaultType(str(state)) for i, state in enumerate(states[row]) if state}
            known_faults[row] = detected | self._known_faults
            n_lost = sum(fault in _SIGNAL_LOSS_TYPES for fault in known_faults[row].values())
            if n_present[row] < stop - start:
                rejections[row] = Rejection(Status.OUT_OF_RANGE)
            elif n_lost > max_interpolated:
                rejections[row] = Rejection(
                    Status.MISSING_SAMPLES if MISSING in states[row] else Status.FLAT_SIGNAL,
                    describe_signal_loss(states[row], task.ch_names),
                )
        if any(known_faults):
            windows = np.where((states == MISSING)[..., None], 0, windows)
        with np.errstate(over="ignore", invalid="ignore"):
            X = resample_to_task(windows, sfreq, task, length)
        return self._diagnose_and_repair(X, monitor, known_faults, rejections)

    def preprocess_resampled(self, X: Array, monitor: QualityMonitor) -> list[PreprocessedWindow]:
        """Diagnose and repair windows that are at the task's rate and have no signal loss."""
        return self._diagnose_and_repair(X, monitor, [{}] * len(X), {})

    def _diagnose_and_repair(
        self,
        X: Array,
        monitor: QualityMonitor | None,
        known_faults: list[dict[int, FaultType]],
        rejections: dict[int, Rejection],
    ) -> list[PreprocessedWindow]:
        for row in np.flatnonzero(~(np.abs(X).max(axis=(1, 2)) < _MAX_ABSOLUTE_VALUE)).tolist():
            X[row] = 0
            rejections.setdefault(row, Rejection(Status.OVERFLOW))
        diagnoses = list(map(Diagnosis, known_faults))
        if monitor and (rows := [row for row in range(len(X)) if row not in rejections]):
            X = remove_drifting_line_noise(X, self.task.sfreq, self.task.mains)
            results = monitor.diagnose_windows(X[rows], [known_faults[i] for i in rows], self.task)
            for row, diagnosis in zip(rows, results, strict=True):
                diagnoses[row] = diagnosis
        return [
            PreprocessedWindow(window, diagnosis, rejection=rejections[row])
            if row in rejections
            else self._repair_window(window, diagnosis, monitor)
            for row, (window, diagnosis) in enumerate(zip(X, diagnoses, strict=True))
        ]

    def _repair_window(
        self, X: Array, diagnosis: Diagnosis, monitor: QualityMonitor | None
    ) -> PreprocessedWindow:
        ch_names, faults = self.task.ch_names, tuple[Fault, ...]()
        if pair := diagnosis.swapped_pair:
            X = X[build_swap_permutation(len(X), pair)]
            faults = (Fault(FaultType.SWAPPED, (ch_names[pair[0]], ch_names[pair[1]])),)
        if not diagnosis.faults:
            return PreprocessedWindow(X, diagnosis, faults)
        # The index after the last channel is the reference, for which the slice is empty.
        indices = tuple(sorted(diagnosis.faults))
        faults += tuple(Fault(diagnosis.faults[i], tuple(ch_names[i : i + 1])) for i in indices)
        n_faulty_channels = sum(index < len(X) for index in indices)
        if len(indices) >= len(X) or n_faulty_channels > self._get_max_interpolated(monitor):
            return PreprocessedWindow(X, diagnosis._replace(is_unrepairable=True), faults)
        mean, residual = self._get_interpolation_matrices(indices)
        # A band-power method would read the missing residual variance as evidence, so it is
        # replaced by time-reversed signal of the other channels.
        uses_power = monitor and not self.task.paradigm.response.is_phase_locked
        X = mean @ X + (residual @ X[:, ::-1] if uses_power else 0)
        return PreprocessedWindow(X, diagnosis, faults)

    def _get_interpolation_matrices(self, indices: tuple[int, ...]) -> tuple[Array, Array]:
        cache, n_channels = self._interpolation_cache, len(self.task.ch_names)
        if indices not in cache:
            if len(cache) > _MAX_CACHED_INTERPOLATIONS:
                cache.clear()
            directions = np.hstack([np.eye(n_channels), np.ones((n_channels, 1))])[:, indices]
            cache[indices] = compute_interpolation_matrices(self.covariance, directions)
        return cache[indices]

    def _get_max_interpolated(self, monitor: QualityMonitor | None) -> int:
        """Return a quarter of the channels; 1 of 3 if a baseline can lower the confidence."""
        n_channels = len(self.task.ch_names)
        return max(n_channels // 4, int(n_channels == 3 and bool(monitor and monitor.baseline)))
