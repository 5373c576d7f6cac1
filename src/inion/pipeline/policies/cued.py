"""Policies that give one prediction per trial: at a fixed length, or by dynamic stopping."""

from inion.core.recording import Array
from inion.methods.validation.stopping import meets_stopping_criterion
from inion.paradigms.task import Task
from inion.pipeline.model import Model
from inion.pipeline.policies.decision_policy import DecisionPolicy


class FixedLengthPolicy(DecisionPolicy):
    """Decides once the whole window is available."""

    def get_decision_lengths(self, task: Task) -> tuple[int, ...]:
        return task.stops[-1:]


class DynamicStoppingPolicy(DecisionPolicy):
    """Decides at the first length at which a command reaches the calibrated threshold."""

    def get_decision_lengths(self, task: Task) -> tuple[int, ...]:
        return task.stops

    def should_stop(self, probabilities: Array, model: Model) -> bool:
        threshold = model.method.scaler_.stopping_threshold
        return bool(meets_stopping_criterion(probabilities, threshold, model.task))
