"""Temperature scaling of a method's scores into calibrated probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
import scipy

from inion.core.parallel import limit_blas_threads
from inion.core.recording import Array, Indices
from inion.core.records import Key, stored_record
from inion.methods.validation.stopping import choose_threshold, find_stop_indices
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, get_namespace, subtract_mean

_REFIT_PENALTY = 4.0  # weight of the penalty on a change of temperature
_IDLE_PRIOR_ODDS = 1.0  # of the idle state against all commands together


class OutOfFoldScores(NamedTuple):
    """Scores of training trials, each from a model that was fitted without that trial."""

    scores: Array  # (n_lengths, n_trials, n_classes), or n_commands if idle is not scored
    y: Indices
    trial_indices: Indices  # into the training set, ascending

    @classmethod
    def from_folds(
        cls, fold_indices: Sequence[Indices], fold_scores: Sequence[Array], y: Indices
    ) -> Self:
        """Concatenate the scores of the folds, in trial order."""
        if not fold_indices:
            return cls(np.empty((0, 0, 0)), y[:0], y[:0])
        indices = np.concatenate(fold_indices)
        order = indices.argsort()
        return cls(np.concatenate(fold_scores, axis=1)[:, order], y[indices[order]], indices[order])


@stored_record("temperature_scaler")
@dataclass(frozen=True)
class TemperatureScaler:
    """An inverse temperature and a class bias for each decision length."""

    inverse_temperature: Annotated[Array, Key("inverse_temperature")]  # (n_lengths,)
    # (n_lengths, n_classes); for an idle class that the method does not score, the whole logit
    bias: Annotated[Array, Key("bias")]
    # The command probability that ends a trial under dynamic stopping
    stopping_threshold: Annotated[float, Key("stopping_threshold")] = 1.0
    # Balanced accuracy of the out-of-fold scores
    validation_accuracy: Annotated[float | None, Key("validation_accuracy")] = None
    validation_seconds: Annotated[float | None, Key("validation_seconds")] = None
    # (n_lengths,): the idle logit at even prior odds, for a VEP task without an idle class
    idle_logit: Annotated[Array | None, Key("idle_logit")] = None
    is_fitted: Annotated[bool, Key("is_fitted")] = True  # on out-of-fold scores
    is_at_chance: Annotated[bool, Key("is_at_chance")] = False
    # Only for paradigms with a rare class, or with one label per subject
    validation_auroc: Annotated[float | None, Key("validation_auroc")] = None
    # (n_classes,): inverse training frequencies, where one class is rare by design
    class_weights: Annotated[Array | None, Key("class_weights")] = None

    def compute_logits(self, scores: Tensor, length_index: int) -> Tensor:
        xp, logits = get_namespace(scores), scores * float(self.inverse_temperature[length_index])
        if scores.shape[1] < self.bias.shape[1]:
            logits = xp.concat([logits, xp.zeros_like(logits[:, :1])], axis=1)
        return logits + xp.asarray(self.bias[length_index])

    def compute_probabilities(self, scores: Tensor, length_index: int) -> Tensor:
        return softmax(self.compute_logits(scores, length_index))

    def apply_class_weights(self, probabilities: Array) -> Array:
        """Return the posterior under equal class priors, whose argmax is the decision."""
        if self.class_weights is None:
            return probabilities
        weighted = probabilities * self.class_weights
        return weighted / weighted.sum(axis=-1, keepdims=True)

    def _compute_all_logits(self, scores: Array) -> Array:
        return np.stack([self.compute_logits(part, index) for index, part in enumerate(scores)])

    def drop_validation_estimates(self) -> Self:
        return replace(
            self,
            validation_accuracy=None,
            validation_seconds=None,
            validation_auroc=None,
            is_at_chance=False,
        )

    def refit_temperature(self, out_of_fold: OutOfFoldScores, task: Task) -> Self:
        """Move the temperature toward that of a few new trials; drop the validation estimates."""
        scores, y, _ = out_of_fold
        logits = self._compute_all_logits(scores)
        factor = fit_inverse_temperature(
            logits, y, task.stops, np.zeros(task.n_classes), 1.0, _REFIT_PENALTY
        )[0]
        idle_logit = None if self.idle_logit is None else self.idle_logit * factor
        scale, bias = self.inverse_temperature * factor, self.bias * factor[:, None]
        # Scaling the log weights with the logits keeps the decision boundary.
        weights = None if self.class_weights is None else self.class_weights ** factor[-1]
        return replace(
            self.drop_validation_estimates(),
            inverse_temperature=scale,
            bias=bias,
            idle_logit=idle_logit,
            class_weights=weights,
        )


def softmax(logits: Tensor) -> Tensor:
    xp = get_namespace(logits)
    exponentials = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return exponentials / xp.sum(exponentials, axis=-1, keepdims=True)


def cap_max_probability(probabilities: Array, max_confidence: float) -> Array:
    """Mix with the uniform distribution until no probability exceeds `max_confidence`."""
    highest, uniform = probabilities.max(), 1 / len(probabilities)
    if highest <= max_confidence:
        return probabilities
    return uniform + (probabilities - uniform) * (max_confidence - uniform) / (highest - uniform)


def fit_temperature_scaler(
    out_of_fold: OutOfFoldScores, task: Task, default_scale: float, penalty: float
) -> TemperatureScaler:
    """Fit the temperature, idle bias and stopping threshold, and estimate the accuracy."""
    scores, y, _ = out_of_fold
    bias = np.zeros((len(task.stops), task.n_classes))
    if not len(y):
        default_idle_logit = np.full(
            len(task.stops), np.log(task.n_commands)
        )  # as for likelihood ratios
        bias[:, -1] += task.idle * default_idle_logit
        scale = np.full(len(task.stops), default_scale)
        idle_logit = (
            default_idle_logit
            if task.paradigm.response.models_idle_state and not task.idle
            else None
        )
        return TemperatureScaler(scale, bias, 0.95, idle_logit=idle_logit, is_fitted=False)
    is_scored = y < scores.shape[-1]
    # The class frequencies of stimuli and sustained states do not carry over between sessions.
    if (
        task.paradigm.response.has_fixed_class_frequencies
        and not task.paradigm.windowing.is_sustained
    ):
        bias += subtract_mean(np.log(np.bincount(y, minlength=task.n_classes) + 1))
    log_prior = bias[0, : scores.shape[-1]]
    scale, prior_weight = fit_inverse_temperature(
        scores[:, is_scored], y[is_scored], task.stops, log_prior, default_scale, penalty
    )
    has_rare_class = task.paradigm.has_rare_class
    counts = np.bincount(y, minlength=task.n_classes) + 1
    class_weights = counts.mean() / counts if has_rare_class else None
    scaler = TemperatureScaler(scale, prior_weight * bias, class_weights=class_weights)
    if task.idle:
        scaler.bias[:, -1] += _fit_idle_bias(scaler._compute_all_logits(scores), y)
    elif task.paradigm.response.models_idle_state:
        logits = np.pad(scores * scale[:, None, None], ((0, 0), (0, 0), (0, 1)))
        scaler = replace(scaler, idle_logit=_fit_idle_bias(logits, y))
    probabilities = softmax(scaler._compute_all_logits(scores))
    threshold = choose_threshold(probabilities, y, task)
    length_indices = find_stop_indices(probabilities, threshold, task)
    final_probabilities = probabilities[length_indices, np.arange(len(y))]
    is_correct = scaler.apply_class_weights(final_probabilities).argmax(axis=1) == y
    aurocs = _compute_class_aurocs(final_probabilities, y)
    reports_auroc = has_rare_class or task.paradigm.windowing.is_per_subject
    return replace(
        scaler,
        stopping_threshold=threshold,
        is_at_chance=_is_at_chance(aurocs, y),
        validation_auroc=float(aurocs.mean()) if reports_auroc and len(aurocs) else None,
        validation_accuracy=float(
            np.mean([is_correct[y == label].mean() for label in np.unique(y)])
        ),
        validation_seconds=float(np.mean(np.take(task.stops, length_indices)) / task.sfreq),
    )


def _compute_class_aurocs(probabilities: Array, y: Indices) -> Array:
    """Compute one-vs-rest AUROCs. scikit-learn's input checks would slow a small fit by half."""
    present = np.unique(y)
    pairs = ((probabilities[y == k, k], np.sort(probabilities[y != k, k])) for k in present)
    ranks = (
        sum(np.searchsorted(negatives, positives, side) for side in ("left", "right"))
        / len(negatives)
        for positives, negatives in pairs
    )
    return np.array([np.mean(class_ranks) / 2 for class_ranks in ranks] if len(present) > 1 else [])


def _is_at_chance(aurocs: Array, y: Indices) -> bool:
    """Test the mean AUROC against 0.5, one-sided at 5%, with the Mann-Whitney variance."""
    if not len(aurocs):
        return False
    counts = np.unique(y, return_counts=True)[1]
    variance = np.mean((len(y) + 1) / (12 * counts * (len(y) - counts))) / (len(counts) - 1)
    return bool(aurocs.mean() < 0.5 + 1.645 * np.sqrt(variance))


def fit_inverse_temperature(
    scores: Array,
    y: Indices,
    lengths: Sequence[int],
    log_prior: Array,
    default_scale: float,
    scale_penalty: float,
) -> tuple[Array, float]:
    """Return the inverse temperature `(n_lengths,)` and the weight of `log_prior`.

    The inverse temperature is a power law of the window length. A ridge penalty keeps both finite
    when all validation trials are correct, which is common with few trials.
    """
    design = np.stack([np.ones(len(lengths)), subtract_mean(np.log(lengths))], axis=1)
    score_margins, prior_margins = (
        scores - scores[:, np.arange(len(y)), y, None],
        log_prior - log_prior[y, None],
    )
    penalty = np.array([scale_penalty, scale_penalty, 0.1])

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        evidence = score_margins * default_scale * np.exp(design @ parameters[:2])[:, None, None]
        logits = evidence + parameters[2] * prior_margins
        peak = logits.max(axis=-1, keepdims=True)
        probabilities = np.exp(logits - peak)
        total = probabilities.sum(axis=-1, keepdims=True)
        probabilities /= total
        gradient = np.append(
            (probabilities * evidence).sum(axis=(1, 2)) @ design,
            (probabilities * prior_margins).sum(),
        )
        cross_entropy = (np.log(total) + peak).sum() / len(lengths)
        return cross_entropy + penalty @ parameters**2, gradient / len(
            lengths
        ) + 2 * penalty * parameters

    with limit_blas_threads():
        optimum = scipy.optimize.minimize(
            compute_loss, np.zeros(3), jac=True, method="L-BFGS-B", bounds=[(-8, 8)] * 3
        ).x
    return default_scale * np.exp(design @ optimum[:2]), optimum[2]


def _fit_idle_bias(logits: Array, y: Indices) -> Array:
    """Return the bias `(n_lengths,)` of the last class, for prior odds of `_IDLE_PRIOR_ODDS`.

    Without idle trials, each command trial with its true class masked serves as one.
    """
    log_odds, is_idle = logits[..., :-1] - logits[..., -1:], y == logits.shape[-1] - 1
    if is_idle.all():
        return np.zeros(len(logits))
    command_log_odds = log_odds[:, ~is_idle]
    surrogate_log_odds = np.where(
        np.eye(log_odds.shape[-1], dtype=bool)[y[~is_idle]], -50, command_log_odds
    )
    idle_evidence = np.logaddexp.reduce(
        log_odds[:, is_idle] if is_idle.any() else surrogate_log_odds, axis=-1
    )
    command_evidence = np.logaddexp.reduce(command_log_odds, axis=-1)
    low, high = (
        idle_evidence.min(axis=1, keepdims=True) - 20,
        command_evidence.max(axis=1, keepdims=True) + 20,
    )
    for _ in range(50):  # bisect to the minimum of the cross-entropy
        bias = (low + high) / 2
        false_command_rate, miss_rate = (
            scipy.special.expit(idle_evidence - bias),
            scipy.special.expit(bias - command_evidence),
        )
        excess = _IDLE_PRIOR_ODDS * false_command_rate.mean(axis=1) - miss_rate.mean(axis=1)
        low, high = np.where(excess[:, None] > 0, (bias, high), (low, bias))
    return bias[:, 0]
