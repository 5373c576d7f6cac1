"""Prediction targets: label encoding, the calibrator and the primary metric of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Array, Indices
from inion.io.events.labels import find_colliding_keys, match_tags, normalise_label
from inion.io.events.protocol_codes import UNKNOWN_CUE
from inion.methods.validation.temperature import (
    OutOfFoldScores,
    TemperatureScaler,
    fit_temperature_scaler,
)
from inion.paradigms.task import Task

CalibratorT = TypeVar("CalibratorT")


@dataclass(frozen=True)
class Target(ABC, Generic[CalibratorT]):
    """The variable that a model predicts.

    Generic fitting code passes `y` through and interprets it only with these methods. A target is
    derived from the task and labels by `make_target`, and is not stored.

    Attributes
    ----------
    task : Task
    labels : tuple
        The user's name for each output of the method.
    """

    task: Task
    labels: tuple[Any, ...]

    @property
    @abstractmethod
    def primary_metric(self) -> str:
        """The metric by which methods are ranked."""

    @abstractmethod
    def encode(self, labels: NDArray) -> NDArray:
        """Convert the user's labels to `y`, which is valid only where `is_known` is true."""

    @abstractmethod
    def is_known(self, labels: NDArray) -> NDArray[np.bool_]:
        """Return a mask of the labels that are values of this target."""

    @abstractmethod
    def get_strata(self, y: NDArray) -> Indices:
        """Return each trial's stratum, which folds balance and trial minimums apply to."""

    @abstractmethod
    def is_idle(self, y: NDArray) -> NDArray[np.bool_]:
        """Return a mask of the trials of the idle (no-control) state."""

    @abstractmethod
    def find_small_strata(self, y: NDArray, min_trials: int, include_idle: bool) -> dict[Any, int]:
        """Return the trial count of each stratum with fewer than `min_trials`, by its label."""

    @abstractmethod
    def compute_log_priors(self, y: NDArray) -> Array | None:
        """Return the log prior of each output, or None if predictions need no prior correction."""

    @abstractmethod
    def fit_calibrator(
        self, out_of_fold: OutOfFoldScores, default_scale: float, penalty: float
    ) -> CalibratorT:
        """Fit the map from a method's scores to calibrated outputs.

        `penalty` is the weight that shrinks the factor on the scores toward `default_scale`.
        """

    @abstractmethod
    def refit_calibrator(
        self, calibrator: CalibratorT, out_of_fold: OutOfFoldScores
    ) -> CalibratorT:
        """Return `calibrator` updated with the scores of a few new trials."""

    @abstractmethod
    def predict(self, calibrator: CalibratorT, scores: Array, length_index: int) -> NDArray:
        """Return the predicted `y` for scores `(n_trials, n_outputs)` at one decision length."""


class ClassificationTarget(Target[TemperatureScaler]):
    """A categorical target. `y` is the index of the class in `labels`; the idle class is last."""

    @property
    def primary_metric(self) -> str:
        metric = self.task.paradigm.metric
        # An idle trial transmits no information, so the ITR would overstate the rate.
        return "balanced_accuracy" if metric == "itr" and self.task.idle else metric

    def encode(self, labels: NDArray) -> Indices:
        return encode_labels(labels, self.labels)

    def is_known(self, labels: NDArray) -> NDArray[np.bool_]:
        return self.encode(labels) >= 0

    def get_strata(self, y: NDArray) -> Indices:
        return y

    def is_idle(self, y: NDArray) -> NDArray[np.bool_]:
        return y >= self.task.n_commands

    def find_small_strata(self, y: NDArray, min_trials: int, include_idle: bool) -> dict[Any, int]:
        counts = np.bincount(y, minlength=self.task.n_classes).tolist()
        codes = range(self.task.n_classes if include_idle else self.task.n_commands)
        return {self.labels[code]: counts[code] for code in codes if counts[code] < min_trials}

    def compute_log_priors(self, y: NDArray) -> Array | None:
        if not self.task.paradigm.has_rare_class:
            return None
        counts = np.bincount(y, minlength=self.task.n_classes) + 1
        return np.log(counts / counts.sum())

    def fit_calibrator(
        self, out_of_fold: OutOfFoldScores, default_scale: float, penalty: float
    ) -> TemperatureScaler:
        return fit_temperature_scaler(out_of_fold, self.task, default_scale, penalty)

    def refit_calibrator(
        self, calibrator: TemperatureScaler, out_of_fold: OutOfFoldScores
    ) -> TemperatureScaler:
        return calibrator.refit_temperature(out_of_fold, self.task)

    def predict(self, calibrator: TemperatureScaler, scores: Array, length_index: int) -> Indices:
        probabilities = calibrator.compute_probabilities(scores, length_index)
        return calibrator.apply_class_weights(probabilities).argmax(axis=1)


def make_target(task: Task, labels: Sequence[Any] | None = None) -> Target[Any]:
    """Return the target of `task`. Without `labels`, as inside a method, they are the codes."""
    return ClassificationTarget(task, tuple(range(task.n_classes) if labels is None else labels))


def encode_labels(labels: NDArray, classes: Sequence[Any]) -> Indices:
    """Return the index of each label in `classes`, or -1.

    An exact match takes precedence over a normalised one. If no label matches at all, hierarchical
    tags are tried, so that `visual/left` matches `left`.
    """
    exact = {label: code for code, label in enumerate(classes)}
    normalised = {normalise_label(label): code for code, label in enumerate(classes)}
    normalised |= dict.fromkeys(find_colliding_keys(classes), -1)
    if UNKNOWN_CUE in normalised:  # it is read as an event with an empty label
        normalised[""] = normalised[UNKNOWN_CUE]
    values = labels.tolist()
    codes = {
        value: exact.get(value, normalised.get(normalise_label(value), -1)) for value in set(values)
    }
    if max(codes.values(), default=0) < 0:
        matches = {value: match_tags(value, classes) for value in codes}
        codes |= {value: exact[tags[0]] for value, tags in matches.items() if len(tags) == 1}
    return np.array([codes[value] for value in values], dtype=int)
