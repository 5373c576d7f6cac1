"""Track two latent variables of a VEP trial: the response latency, and the idle state.

Both follow a hidden Markov model across trials. A latency is tested by shifting the window, which
works for every method.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from inion.core.recording import Array, Indices
from inion.core.records import Key, stored_record
from inion.methods.base import Method
from inion.methods.validation.temperature import cap_max_probability

_MAX_LATENCY_SECONDS = 0.047  # on either side of the calibration's latency
_MIN_NETWORK_ACCURACY = 0.4  # on validation trials, for a network's latency to be tracked
_ZERO_LATENCY_PRIOR = 0.93  # the probability, before any trial, that the latency is unchanged


class LatencyPosterior(NamedTuple):
    """The marginal posteriors of one trial."""

    class_probabilities: Array  # with the idle probability distributed uniformly over them
    latency_log_posterior: Array
    idle_probability: float


@stored_record("latency_config")
@dataclass(frozen=True)
class LatencyConfig:
    """Parameters of latency tracking and idle detection. docs/accuracy.md has their ablation."""

    # Hidden Markov model: the probability per trial that the latency is redrawn uniformly
    transition_probability: Annotated[float, Key("transition_probability")] = 0.01
    # Dead band, in probability: by how much the marginal posterior may be below the method's
    # confidence without replacing it. This one applies above `high_confidence`.
    high_confidence: Annotated[float, Key("high_confidence")] = 0.9
    high_confidence_tolerance: Annotated[float, Key("high_confidence_tolerance")] = 0.1
    # The dead band below `high_confidence`, as a fraction of the confidence's margin over chance
    low_confidence_tolerance: Annotated[float, Key("low_confidence_tolerance")] = 0.8
    # Log Bayes factor, in nats, by which the first trial must exceed every distant latency
    first_trial_margin: Annotated[float, Key("first_trial_margin")] = 2.0
    # Optimistic bound on the truncated likelihood of a later latency: a factor (no unit) on the
    # best logit times the fraction of the shifted window that has not arrived
    missing_sample_bonus: Annotated[float, Key("missing_sample_bonus")] = 3.0
    # Tempered likelihood: the exponent (no unit) on one trial's likelihood of the latency
    evidence_weight: Annotated[float, Key("evidence_weight")] = 0.7
    # Censored likelihood ratio (Huber 1965): the nats that one trial can count against a latency
    max_log_evidence: Annotated[float, Key("max_log_evidence")] = 9.0
    # Hysteresis: the odds of the best latency against the current one above which windows shift
    latency_switch_odds: Annotated[float, Key("latency_switch_odds")] = 20.0
    # Hysteresis: idle probabilities above which a trial is idle, after a command and after idling
    idle_thresholds: Annotated[tuple[float, float], Key("idle_thresholds")] = (0.99999, 0.999)
    # The idle prior probability above which the previous trial counts as idle
    idle_state_threshold: Annotated[float, Key("idle_state_threshold")] = 0.3
    # Exponential smoothing of the idle prior probability, per trial: a constant, the weight of the
    # last prior, and the weight of the last posterior
    idle_update_weights: Annotated[tuple[float, float, float], Key("idle_update_weights")] = (
        0.02,
        0.5,
        0.45,
    )


@stored_record("latency_tracker")
@dataclass(frozen=True)
class LatencyTracker:
    """The prior of the next trial's latency and idle state. Latencies are samples of the task."""

    candidate_latencies: Annotated[Indices, Key("candidate_latencies")]
    log_posterior: Annotated[Array, Key("log_posterior")]  # of each candidate
    latency: Annotated[int, Key("latency")] = 0  # at which windows are cut
    idle_probability: Annotated[float, Key("idle_probability")] = 0.05
    # False for a network, whose logits at two latencies are poorly comparable
    can_override_class: Annotated[bool, Key("can_override_class")] = True
    is_first_trial: Annotated[bool, Key("is_first_trial")] = True  # since the calibration
    config: Annotated[LatencyConfig, Key("config")] = field(default_factory=LatencyConfig)

    @classmethod
    def from_method(cls, method: Method) -> Self:
        """Choose the candidate latencies for a fitted method.

        A network's grid is coarser, as each latency costs a forward pass. A network of low
        validation accuracy would find spurious latencies, so it has no other candidate than 0.
        """
        task, accuracy = method.task, method.scaler_.validation_accuracy
        if method.is_network and (accuracy or 0) < _MIN_NETWORK_ACCURACY:
            return cls(np.zeros(1, int), np.zeros(1))
        step = max(round(task.sfreq / 256 * (1 + method.is_network)), 1)
        n_steps = max(round(_MAX_LATENCY_SECONDS * task.sfreq / step), 1)
        latencies = step * np.arange(-n_steps, n_steps + 1)
        return cls(
            latencies, _build_latency_prior(latencies), can_override_class=not method.is_network
        )

    @property
    def shifts(self) -> Indices:
        """The candidates, relative to the latency at which windows are cut."""
        return self.candidate_latencies - self.latency

    def reset_latency(self) -> Self:
        """Return the tracker with the latency prior that it had after calibration."""
        log_prior = _build_latency_prior(self.candidate_latencies)
        return replace(self, log_posterior=log_prior, latency=0, is_first_trial=True)

    def compute_posterior(self, logits: Array, idle_logit: float | None) -> LatencyPosterior:
        """Marginalise `(n_latencies, n_classes)` logits; one row stands for the current latency."""
        idle_prior = math.log(self.idle_probability / (1 - self.idle_probability))
        idle_logit = -math.inf if idle_logit is None else idle_logit + idle_prior
        max_logit, has_latencies = max(logits.max(), idle_logit), len(logits) > 1
        odds, idle_odds = np.exp(logits - max_logit), math.exp(idle_logit - max_logit)
        class_odds = np.exp(self.log_posterior) @ odds if has_latencies else odds[0]
        total, log_posterior = class_odds.sum() + idle_odds, self.log_posterior
        if has_latencies:
            evidence = self.config.evidence_weight * np.log(odds.sum(axis=1) + idle_odds + 1e-300)
            min_evidence = evidence.max() - self.config.max_log_evidence
            log_posterior = log_posterior + np.maximum(evidence, min_evidence)
        return LatencyPosterior(
            (class_odds + idle_odds / len(class_odds)) / total,
            log_posterior - np.logaddexp.reduce(log_posterior),
            float(idle_odds / total),
        )

    def is_latency_ambiguous(self, logits: Array, length: int, is_stateful: bool) -> bool:
        """Return whether a class at a distant latency explains a window of `length` samples best.

        A later latency ends in samples that have not arrived, and their reflection lowers its
        logits. It gets a bonus for them, in proportion to the best logit. The first trial after
        calibration is the likeliest to come from another set-up, so it needs a margin.
        """
        config, missing_fractions = self.config, np.maximum(self.shifts, 0) / length
        bonus = config.missing_sample_bonus * max(logits.max(), 0) * missing_fractions
        is_distant = abs(self.shifts) > 2 * np.diff(self.candidate_latencies)[0]
        needs_margin = is_stateful and self.is_first_trial
        log_prior = config.first_trial_margin * is_distant if needs_margin else self.log_posterior
        return bool(is_distant[(logits.max(axis=1) + bonus + log_prior).argmax()])

    def apply_posterior(self, probabilities: Array, posterior: LatencyPosterior) -> Array:
        """Return the method's `probabilities`, unless `posterior` gives their best class much less.

        They are then capped at that value, or replaced if another latency has become likelier.
        """
        config, best, chance = self.config, probabilities.argmax(), 1 / len(probabilities)
        tolerance = (
            config.high_confidence_tolerance
            if probabilities[best] > config.high_confidence
            else config.low_confidence_tolerance * (probabilities[best] - chance)
        )
        if posterior.class_probabilities[best] > probabilities[best] - tolerance:
            return probabilities
        best_latency = self.candidate_latencies[posterior.latency_log_posterior.argmax()]
        if self.can_override_class and best_latency != self.latency:
            return posterior.class_probabilities
        return cap_max_probability(
            probabilities, max(posterior.class_probabilities[best], chance + 0.01)
        )

    def is_idle(self, posterior: LatencyPosterior) -> bool:
        """Return whether a trial is idle. Thresholds are high, as a weak response can vanish."""
        was_idle = self.idle_probability > self.config.idle_state_threshold
        return posterior.idle_probability > self.config.idle_thresholds[was_idle]

    def update_from_labelled(self, log_likelihoods: Array) -> Self:
        """Return the tracker after labelled trials, given their log-likelihood at each latency."""
        log_posterior = self.log_posterior + self.config.evidence_weight * log_likelihoods
        log_posterior -= np.logaddexp.reduce(log_posterior)
        return self.update_priors(LatencyPosterior(np.empty(0), log_posterior, 0.0))

    def update_priors(self, posterior: LatencyPosterior) -> Self:
        """Return the tracker for the next trial. `latency` moves only once it is improbable."""
        config, jump = self.config, self.config.transition_probability
        probabilities = np.exp(posterior.latency_log_posterior)
        probabilities = (1 - jump) * probabilities + jump / len(probabilities)
        current = probabilities[self.candidate_latencies == self.latency][0]
        has_moved = current < probabilities.max() / config.latency_switch_odds
        idle_terms = 1, self.idle_probability, posterior.idle_probability
        return replace(
            self,
            log_posterior=np.log(probabilities),
            latency=int(self.candidate_latencies[probabilities.argmax()])
            if has_moved
            else self.latency,
            idle_probability=float(np.dot(config.idle_update_weights, idle_terms)),
            is_first_trial=False,
        )


def _build_latency_prior(latencies: Indices) -> Array:
    nonzero_prior = (1 - _ZERO_LATENCY_PRIOR) / max(len(latencies) - 1, 1)
    probabilities = np.where(latencies == 0, _ZERO_LATENCY_PRIOR, nonzero_prior)
    return np.log(probabilities / probabilities.sum())
