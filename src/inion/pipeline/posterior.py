"""The `PosteriorEstimator` stage: the only code that turns evidence into a confidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from inion.core.errors import format_list
from inion.core.recording import Array
from inion.methods.validation.temperature import cap_max_probability, softmax
from inion.pipeline.command_prior import CommandPrior, compute_log_prior
from inion.pipeline.latency_tracking import LatencyPosterior, LatencyTracker
from inion.pipeline.model import Model
from inion.pipeline.prediction import Rejection, Status
from inion.pipeline.preprocessor import PreprocessedWindow
from inion.pipeline.scorer import Scores
from inion.quality.faults import Fault

StoppingRule = Callable[[Array, Model], bool]


class Posterior(NamedTuple):
    """What one window says about its trial. Arrays over classes are in code order."""

    probabilities: Array
    model_probabilities: Array  # without the command prior, which must not train the model
    seconds: float  # of signal used after tmin
    rejection: Rejection | None  # why the decision is withheld
    faults: tuple[Fault, ...]
    window: PreprocessedWindow
    latency: LatencyPosterior | None
    log_prior: Array
    # For a sequential policy: each command's log-likelihood ratio against the idle state
    log_ratios: Array | None

    @property
    def is_trainable(self) -> bool:
        """Whether adaptation may use the trial."""
        return self.rejection is None


@dataclass(frozen=True)
class PosteriorEstimator:
    """Combines logits with the quality score, response latency, idle state and command prior."""

    prior: CommandPrior | None
    adapts: bool  # the model follows drift, which then does not lower the quality score
    is_stateful: bool
    is_sequential: bool  # the policy accumulates windows, and tests against the idle state itself

    def compute_log_prior(self, model: Model, commands: Sequence[Any]) -> Array:
        """Return each class's log prior ratio to uniform, given the `commands` so far."""
        if self.prior is None:
            return np.zeros(model.task.n_classes)
        labels, uniform_weight = (
            model.labels[: model.task.n_commands],
            model.policy.prior_uniform_weight,
        )
        log_prior = compute_log_prior(self.prior, commands, labels, uniform_weight)
        return np.append(log_prior, [0.0] * model.task.idle)

    def estimate_posterior(
        self, model: Model, scores: Scores, log_prior: Array, should_stop: StoppingRule | None
    ) -> Posterior | None:
        """Return the posterior, or None if `should_stop` rejects it and the window must grow.

        Without `should_stop`, this is the trial's last window. The rule is tested before the
        costly latency search, and again after it.
        """
        monitor, tracker, window = model.quality_monitor, model.latency_tracker, scores.window
        quality_score, cause = 1.0, None
        if monitor:
            quality_score, cause = monitor.compute_quality_score(
                window.diagnosis, model.task, self.adapts
            )
        logits = _apply_quality_score(model, scores.logits, quality_score)
        probabilities = softmax(logits + log_prior)
        if should_stop and not should_stop(probabilities, model):
            return None

        model_probabilities, latency = softmax(logits), None
        if monitor and not tracker:
            probabilities = cap_max_probability(
                probabilities, monitor.get_max_confidence(model.task)
            )
        elif tracker and not self.is_sequential:
            latency, latency_with_prior, is_ambiguous = self._marginalise_latency(
                tracker, scores, quality_score, log_prior, can_wait=should_stop is not None
            )
            probabilities = tracker.apply_posterior(probabilities, latency_with_prior)
            if should_stop and (is_ambiguous or not should_stop(probabilities, model)):
                return None
            model_probabilities = tracker.apply_posterior(model_probabilities, latency)

        faults, rejection = window.faults, None
        if monitor and cause:
            if not faults and quality_score < monitor.config.min_reported_quality_score:
                faults = (cause,)
            if monitor.should_abstain(quality_score, probabilities.max()):
                causes = faults if window.diagnosis.is_unrepairable else (cause,)
                rejection = Rejection(Status.LOW_QUALITY, format_list(causes, 4))
        if not rejection and tracker and latency and tracker.is_idle(latency):
            rejection = Rejection(Status.IDLE)

        log_ratios = None
        if self.is_sequential:
            probabilities = softmax(quality_score * scores.logits)
            log_ratios = quality_score * _compute_idle_log_ratios(scores, model.task.n_commands)
        return Posterior(
            probabilities,
            model_probabilities,
            scores.length / model.task.sfreq,
            rejection,
            faults,
            window,
            latency,
            log_prior,
            log_ratios,
        )

    def _marginalise_latency(
        self,
        tracker: LatencyTracker,
        scores: Scores,
        quality_score: float,
        log_prior: Array,
        can_wait: bool,
    ) -> tuple[LatencyPosterior, LatencyPosterior, bool]:
        """Return the posterior over class, latency and idle state, without and with the prior.

        The last value is whether another class at a distant latency may explain the window.
        """
        shifted_logits, idle_logit = scores.search_latencies(), scores.get_idle_logit()
        logits = quality_score * (scores.logits[None] if shifted_logits is None else shifted_logits)
        idle_logit = None if idle_logit is None else quality_score * idle_logit
        is_ambiguous = (
            can_wait
            and shifted_logits is not None
            and tracker.is_latency_ambiguous(logits, scores.length, self.is_stateful)
        )
        posterior = tracker.compute_posterior(logits, idle_logit)
        if self.prior is None:
            return posterior, posterior, is_ambiguous
        return posterior, tracker.compute_posterior(logits + log_prior, idle_logit), is_ambiguous


def normalise_with_idle(log_odds: Array, idle_log_odds: float) -> tuple[Array, float]:
    """Return each command's probability and the idle probability, from accumulated evidence."""
    probabilities = softmax(np.append(log_odds, idle_log_odds))
    return probabilities[:-1], float(probabilities[-1])


def pool_probabilities(probabilities: Array) -> Array:
    """Return the normalised geometric mean of `(n_windows, n_classes)` probabilities."""
    return softmax(np.log(probabilities + 1e-300).mean(axis=0))


def _apply_quality_score(model: Model, logits: Array, quality_score: float) -> Array:
    """Return logits that are tempered by the quality score.

    Tempered VEP evidence must still exceed the idle state. Other paradigms have no such test, and
    a fault can bias their logits by any amount, so they are also mixed with the class priors,
    which caps the confidence.
    """
    if quality_score == 1 or model.latency_tracker:
        return quality_score * logits
    log_priors = np.zeros(len(logits)) if model.log_class_priors is None else model.log_class_priors
    tempered = softmax(quality_score * logits + (1 - quality_score) * log_priors)
    return np.log(quality_score * tempered + (1 - quality_score) * softmax(log_priors))


def _compute_idle_log_ratios(scores: Scores, n_commands: int) -> Array:
    """Return each command's log-likelihood ratio against the idle logit or the idle class."""
    idle_logit = scores.get_idle_logit()
    idle_logit = scores.logits[-1] if idle_logit is None else idle_logit
    return scores.logits[:n_commands] - idle_logit + np.log(n_commands)
