"""Self-paced control: one command per gaze and none in the idle state, from sliding windows."""

import numpy as np

from inion.core.errors import ParameterError
from inion.core.recording import Array
from inion.pipeline.model import Model
from inion.pipeline.policies.cued import FixedLengthPolicy
from inion.pipeline.policy_config import SelfPacedConfig
from inion.pipeline.posterior import Posterior, normalise_with_idle
from inion.pipeline.prediction import Prediction, Rejection, Status, Trial

SELF_PACED_STEP_SECONDS = 0.25
FALSE_PER_MINUTE = 0.5


class SelfPacedPolicy(FixedLengthPolicy):
    """Gives every window `Status.PENDING`, except one at which the CUSUM test detects a command."""

    is_sequential = True

    def __init__(self, model: Model, every: float, false_per_minute: float) -> None:
        task, config = model.task, model.policy.self_paced
        self._detector = CusumDetector(
            task.n_commands, task.window, every, false_per_minute, config
        )

    def should_issue_command(self, code: int, probabilities: Array, model: Model) -> bool:
        return True  # the detector has applied its own threshold

    def decide_trial(self, trial: Trial, posterior: Posterior, model: Model) -> list[Prediction]:
        assert posterior.log_ratios is not None
        log_prior = posterior.log_prior[: model.task.n_commands]
        log_odds = self._detector.update_evidence(posterior.log_ratios, log_prior)
        if log_odds is None:
            posterior = posterior._replace(rejection=Rejection(Status.PENDING))
        else:
            commands, idle = normalise_with_idle(log_odds, 0.0)
            probabilities = (
                np.append(commands, idle) if model.task.idle else commands + idle / len(commands)
            )
            posterior = posterior._replace(probabilities=probabilities, rejection=None)
        return super().decide_trial(trial, posterior, model)


class CusumDetector:
    """Page's CUSUM test for each command, against the idle state and the competing commands.

    The threshold follows from the false-command rate: in the idle state, a sum of log-likelihood
    ratios reaches h at most once in e^h windows. Overlap smooths the sum, and makes that rarer.
    """

    def __init__(
        self,
        n_commands: int,
        window: float,
        every: float,
        false_per_minute: float,
        config: SelfPacedConfig,
    ) -> None:
        self._config = config
        self._overlap_weight = min(every / window, 1.0)  # overlapping windows repeat their evidence
        self._threshold = np.log1p(
            60 * n_commands / (window * false_per_minute * config.false_alarm_correction)
        )
        self._cusum = np.zeros(n_commands)
        self._active_command: int | None = None  # the last command, until its gaze ends
        self._release_evidence = 0.0

    def update_evidence(self, log_ratios: Array, log_prior: Array) -> Array | None:
        """Add one window's log-likelihood ratios `(n_commands,)` against the idle state.

        Return each command's log odds against the idle state if one is detected, else None.
        """
        competitors = np.where(np.eye(len(log_ratios), dtype=bool), 0, log_ratios).max(axis=1)
        limit = self._config.max_log_evidence
        margins = np.clip(log_ratios - competitors, -limit, limit)
        increments = self._overlap_weight * margins
        self._cusum = np.maximum(self._cusum + increments, 0)
        if (active := self._active_command) is not None:
            self._cusum[active] = 0
            self._release_evidence = max(self._release_evidence - increments[active], 0)
            if self._release_evidence > self._config.release_log_evidence:
                self._active_command = None
        log_odds = self._cusum + log_prior
        if np.where(self._cusum > self._threshold / 2, log_odds, 0).max() < self._threshold:
            return None
        command = int(log_odds.argmax())
        self._active_command, self._release_evidence = command, 0.0
        self._cusum = np.zeros_like(log_odds)
        # The last window counts in full, as no later window repeats its evidence.
        log_odds[command] += (1 - self._overlap_weight) * max(margins[command], 0)
        return log_odds


def check_false_command_rate(false_per_minute: float, self_paced: bool) -> None:
    if false_per_minute != FALSE_PER_MINUTE and not self_paced:
        raise ParameterError(
            "`false_per_minute` applies only with `self_paced=True`. Set both, or neither.",
            parameter="false_per_minute",
        )
