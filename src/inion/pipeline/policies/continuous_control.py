"""Smooth the probabilities of sliding windows for continuous feedback."""

import numpy as np

from inion.pipeline.model import Model
from inion.pipeline.prediction import Prediction, Status

CONTROL_STEP_SECONDS = 1 / 16


class ControlSmoother:
    """An exponential moving average of the command probabilities.

    Two commands give one value, from -1 for the first of the sorted labels to +1 for the second.
    More commands give one value each. A rejected window decays the values toward 0.
    """

    def __init__(self, model: Model, every: float) -> None:
        codes = [code for code in model.sorted_codes if code < model.task.n_commands]
        self.names = [str(model.labels[code]) for code in codes]
        self._projection = np.eye(len(model.labels))[codes]
        if len(codes) == 2:
            self.names = [f"{self.names[1]} - {self.names[0]}"]
            self._projection = np.diff(self._projection, axis=0)
        self._smoothing_factor = 1 - np.exp(-every / model.policy.control_time_constant_seconds)
        self._values = np.zeros(len(self.names))

    def update_values(self, prediction: Prediction) -> tuple[float, ...]:
        """Add one window's prediction, and return a value for each of `names`."""
        is_valid = prediction.status in (Status.DECIDED, Status.PENDING)
        target = self._projection @ [*prediction.probabilities.values()] if is_valid else 0
        self._values = self._values + self._smoothing_factor * (target - self._values)
        return tuple(self._values.tolist())
