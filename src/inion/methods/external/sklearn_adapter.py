"""A user's scikit-learn classifier as a method."""

from typing import Any

import numpy as np
from sklearn.base import clone

from inion.core.errors import ParameterError
from inion.core.recording import Array, Indices
from inion.methods.base import Method
from inion.methods.external.inputs import extract_filtered_windows, parse_band
from inion.methods.validation.temperature import OutOfFoldScores
from inion.paradigms.task import Task

_MIN_PROBABILITY = 1e-300


class SklearnMethod(Method):
    """Fit a clone of the classifier once, and use its probabilities without calibration.

    Parameters
    ----------
    task : Task
    model : scikit-learn classifier
        Takes `(n_trials, n_channels, n_times)` in microvolts, with channels sorted by name.
    random_state : int
        Assigned to each of the model's `random_state` parameters that is None.
    band : pair of float, optional
        In Hz. Without it, only the signal's offset is removed.
    """

    is_storable = False

    def __init__(self, task: Task, model: Any, random_state: int = 0, band: Any = None) -> None:
        self.task = task
        self.model = model
        self.random_state = random_state
        self.band = band

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        self.band_ = parse_band(self.band, self.task.sfreq)
        model = self.model() if isinstance(self.model, type) else clone(self.model, safe=False)
        for name, value in model.get_params().items() if hasattr(model, "get_params") else ():
            if name.rpartition("__")[2] == "random_state" and value is None:
                model.set_params(**{name: self.random_state})
        try:
            model.fit(self._prepare_inputs(X), y)
        except ValueError as error:
            shape = len(X), X.shape[1], self.task.n_window
            raise ParameterError(
                f"Your {type(model).__name__} could not fit trials of the shape {shape}, "
                f"(n_trials, n_channels, n_times): {error}"
            ) from error
        self.estimator_, self.fitted_classes_ = model, np.unique(y)
        return OutOfFoldScores.from_folds([], [], y)

    def scores(self, X: Array) -> Array:
        if not isinstance(X, np.ndarray):
            message = "A scikit-learn model cannot be exported. Use one of Inion's methods."
            raise ParameterError(message, parameter="method")
        model, X = self.estimator_, self._prepare_inputs(X)
        scores = np.full((len(X), self.task.n_classes), np.log(_MIN_PROBABILITY))
        if hasattr(model, "predict_proba"):
            class_scores = np.log(np.maximum(model.predict_proba(X), _MIN_PROBABILITY))
        elif hasattr(model, "decision_function"):
            class_scores = model.decision_function(X)
            class_scores = (
                class_scores if class_scores.ndim == 2 else np.outer(class_scores, [-0.5, 0.5])
            )
        else:
            class_scores = np.where(
                np.reshape(model.predict(X), (-1, 1)) == self.fitted_classes_, 0.0, -20.0
            )
        scores[:, self.fitted_classes_] = class_scores
        return scores

    def _prepare_inputs(self, X: Array) -> Array:
        """Return a copy, since the user's model may modify its input in place."""
        return np.array(extract_filtered_windows(X, self.task, self.band_))
