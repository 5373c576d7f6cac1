"""The `DecisionPolicy` interface: when a posterior becomes a prediction, and a command."""

from abc import ABC, abstractmethod
from typing import ClassVar

from inion.core.recording import Array
from inion.paradigms.task import Task
from inion.pipeline.adapter import Feedback
from inion.pipeline.model import Model
from inion.pipeline.posterior import Posterior
from inion.pipeline.prediction import Prediction, Rejection, Status, Trial


class DecisionPolicy(ABC):
    """Turns posteriors into predictions.

    A policy that decides each trial by itself defines `get_decision_lengths`, and overrides
    `should_stop` or `should_issue_command`. One that accumulates evidence over trials overrides
    `decide_trial`, and may keep that evidence in its attributes. No policy changes the model.

    Attributes
    ----------
    is_sequential : bool
        Whether it needs `Posterior.log_ratios`, and tests them against the idle state itself.
        The latency search and the idle test of single windows are then skipped.
    """

    is_sequential: ClassVar[bool] = False

    @abstractmethod
    def get_decision_lengths(self, task: Task) -> tuple[int, ...]:
        """Return the window lengths to try, an ascending subset of `task.stops`."""

    def should_stop(self, probabilities: Array, model: Model) -> bool:
        """Return whether to decide before the last length. It may be called twice per window."""
        return False

    def should_issue_command(self, code: int, probabilities: Array, model: Model) -> bool:
        """Return whether the predicted class `code` is a command, and probable enough to act on."""
        min_confidence, scaler = model.policy.min_command_confidence, model.method.scaler_
        if len(model.task.stops) > 1:  # a dynamic model's last window must meet its threshold too
            threshold = min(scaler.stopping_threshold, model.policy.max_dynamic_confidence)
            min_confidence = max(min_confidence, threshold)
        confidence = scaler.apply_class_weights(probabilities)[code]
        return bool(code < model.task.n_commands and confidence >= min_confidence)

    def decide_trial(self, trial: Trial, posterior: Posterior, model: Model) -> list[Prediction]:
        """Return the predictions that a scored trial completes; by default, its own."""
        probabilities, rejection = posterior.probabilities, posterior.rejection
        code = model.find_best_code(probabilities)
        is_command = not rejection and self.should_issue_command(code, probabilities, model)
        prediction = Prediction(
            trial.onset,
            trial.time,
            trial.label,
            predicted="" if rejection else model.labels[code],
            command=model.labels[code] if is_command else None,
            confidence=float(probabilities[code]),
            seconds=posterior.seconds,
            reason=str(rejection or ""),
            probabilities=dict(zip(model.labels, probabilities.tolist(), strict=True)),
            faults=tuple(map(str, posterior.faults)),
            status=rejection.status if rejection else Status.DECIDED,
        )
        return [prediction]

    def reject_trial(self, trial: Trial, rejection: Rejection) -> list[Prediction]:
        """Return the predictions that an unscored trial completes; by default, its own."""
        reason, status = str(rejection), rejection.status
        return [Prediction(trial.onset, trial.time, trial.label, reason=reason, status=status)]

    def flush_predictions(self) -> list[Prediction]:
        """Return the predictions that are held back for further trials."""
        return []

    def amend_feedback(self, feedback: Feedback) -> Feedback:
        """Return the feedback of the last call above, as the adapter should receive it."""
        return feedback
