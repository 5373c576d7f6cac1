"""Causal sleep staging from an epoch's spectrum and the preceding epochs."""

import copy
from itertools import pairwise
from typing import Self

import numpy as np

from inion.core.recording import Array, Indices
from inion.methods.base import Method, OnlineTrial
from inion.methods.linalg import map_in_chunks, shrink_covariance
from inion.methods.spectral.stft import Bands, iter_band_coefficients, select_bands
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores, softmax
from inion.paradigms import Paradigm
from inion.preprocessing.filters import Tensor, get_namespace, subtract_mean

Discriminant = dict[str, Array]

_BANDS = tuple(pairwise((1, 2, 4, 8, 12, 16, 22)))  # Hz; below the Nyquist frequency at 50 Hz
_MAX_CHANNEL_GROUPS = 8  # more channels are pooled into this many groups
_N_LANDMARKS = 200
_LINEAR_SHRINKAGE, _KERNEL_SHRINKAGE = 0.1, 0.2
_ABSENT_CLASS_LOG_LIKELIHOOD = -20.0  # for a class without trials


def fit_discriminant(features: Array, y: Indices, n_classes: int) -> Discriminant:
    """Fit the mean of a linear and a kernel discriminant analysis, as plain arrays.

    The Gaussian kernel is approximated by the Nyström method, on a sample of the trials.
    """
    from sklearn.kernel_approximation import Nystroem  # imported lazily, for start-up time

    centre = features.mean(axis=0)
    scale = (features.std(axis=0) + 1e-6) * np.sqrt(2 * features.shape[1])
    points = (features - centre) / scale
    kernel = Nystroem(gamma=1.0, n_components=min(_N_LANDMARKS, len(y)), random_state=0).fit(points)
    linear_weights, linear_intercepts = _fit_shrinkage_lda(points, y, n_classes, _LINEAR_SHRINKAGE)
    kernel_weights, kernel_intercepts = _fit_shrinkage_lda(
        kernel.transform(points), y, n_classes, _KERNEL_SHRINKAGE
    )
    return {
        "centre": centre,
        "scale": scale,
        "landmarks": kernel.components_.T.copy(),
        "weights": np.vstack([linear_weights, kernel.normalization_.T @ kernel_weights]) / 2,
        "intercepts": (linear_intercepts + kernel_intercepts) / 2,
    }


def apply_discriminant(discriminant: Discriminant, features: Tensor) -> Tensor:
    """Compute log-likelihoods `(n_trials, n_classes)`, up to a constant per trial."""
    xp = get_namespace(features)
    arrays = {name: xp.asarray(value) for name, value in discriminant.items()}
    points, landmark_norms = (
        (features - arrays["centre"]) / arrays["scale"],
        (discriminant["landmarks"] ** 2).sum(0),
    )
    squares = xp.sum(points * points, axis=1, keepdims=True) + xp.asarray(landmark_norms)
    kernel = xp.exp(2 * (points @ arrays["landmarks"]) - squares)
    return xp.concat([points, kernel], axis=1) @ arrays["weights"] + arrays["intercepts"]


def _fit_shrinkage_lda(
    features: Array, y: Indices, n_classes: int, shrinkage: float
) -> tuple[Array, Array]:
    """Return LDA weights and intercepts, without class priors.

    Unlike scikit-learn's, they have a column for every class, including absent ones.
    """
    members, centre = np.eye(n_classes)[y], features.mean(axis=0)
    counts = members.sum(axis=0)
    means = members.T @ (features - centre) / np.maximum(counts, 1)[:, None]
    residuals = features - centre - means[y]
    within = shrink_covariance(
        (1 - shrinkage) * residuals.T @ residuals / len(y), shrinkage / (1 - shrinkage)
    )
    weights = np.linalg.solve(within + 1e-9 * np.eye(len(within)), means.T)
    intercepts = -((centre + means / 2) * weights.T).sum(axis=1)
    return weights, np.where(counts > 0, intercepts, _ABSENT_CLASS_LOG_LIKELIHOOD)


class Staging(Method):
    """Discriminant analysis of band powers in 1 s frames, with an HMM forward filter.

    In a continuous recording, an epoch's features include its log power minus the running mean,
    which removes subject and amplifier offsets. The previous epoch's probabilities then enter
    through the transition matrix. An epoch without predecessors is classified alone.

    Parameters
    ----------
    task : Task
    """

    is_stateful = True

    bands_ = Stored[Bands]("bands")
    channel_groups_ = Stored[Array]("channel_groups")
    epoch_discriminant_ = Stored[Discriminant]("discriminant")
    context_discriminant_ = Stored[Discriminant | None]("discriminant_with_context")
    log_class_priors_ = Stored[Array]("log_class_priors")
    transitions_ = Stored[Array]("transitions")
    frame_seconds = Stored("frame_seconds", 1.0)
    ema_window = Stored("ema_window", 480)  # epochs
    transition_weight = Stored("transition_weight", 0.5)  # adjacent epochs' errors correlate
    min_probability = Stored("min_probability", 0.01)
    # Running state of the current recording.
    n_past_epochs_ = Stored("n_past_epochs", 0)
    mean_log_power_ = Stored[Array | float]("past_log_power", 0.0)
    last_probabilities_ = Stored[Array | None]("last_probabilities", None)

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return bool(paradigm.stages)

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        self.bands_, n_channels = select_bands(self.task, _BANDS, self.frame_seconds), X.shape[1]
        n_groups = min(n_channels, _MAX_CHANNEL_GROUPS)
        self.channel_groups_ = np.eye(n_groups)[np.arange(n_channels) * n_groups // n_channels].T
        shape_features, log_powers = map_in_chunks(
            self._extract_features, X[..., : self.task.n_times]
        )
        starts = np.diff(people, prepend=-1) != 0
        context_features = np.hstack(
            [shape_features, self._subtract_running_mean(log_powers, starts)]
        )
        folds, fold_scores = self.folds(y, people), []
        for held_out in folds:
            self._fit_stages(
                shape_features[~held_out],
                context_features[~held_out],
                y[~held_out],
                starts[~held_out],
            )
            scores = self._run_forward_filter(
                shape_features[held_out], context_features[held_out], starts[held_out]
            )
            fold_scores.append(self._compute_log_posterior(scores)[None])
        self._fit_stages(shape_features, context_features, y, starts)
        return OutOfFoldScores.from_folds(
            [np.flatnonzero(held_out) for held_out in folds], fold_scores, y
        )

    def scores(self, X: Tensor) -> Tensor:
        return self._compute_log_posterior(self._score_features(*self._extract_features(X)))

    def followed(self, trial: OnlineTrial) -> Self:
        shape_features, log_powers = self._extract_features(trial.X[None])
        model = copy.copy(self)
        model.last_probabilities_ = softmax(
            self._score_features(shape_features, log_powers)[0] + self.log_class_priors_
        )
        model.mean_log_power_ = self._update_running_mean(
            self.mean_log_power_, self.n_past_epochs_, log_powers[0]
        )
        model.n_past_epochs_ = self.n_past_epochs_ + 1
        return model

    def _compute_log_posterior(self, scores: Tensor) -> Tensor:
        """Compute log probabilities with a floor, as Gaussian tails are overconfident."""
        xp = get_namespace(scores)
        return xp.log(softmax(scores + xp.asarray(self.log_class_priors_)) + self.min_probability)

    def _score_features(self, shape_features: Tensor, log_powers: Tensor) -> Tensor:
        if self.last_probabilities_ is None or self.context_discriminant_ is None:
            return apply_discriminant(self.epoch_discriminant_, shape_features)
        xp = get_namespace(shape_features)
        mean = self._update_running_mean(
            xp.asarray(self.mean_log_power_), self.n_past_epochs_, log_powers
        )
        evidence = apply_discriminant(
            self.context_discriminant_, xp.concat([shape_features, log_powers - mean], axis=1)
        )
        return evidence + xp.asarray(self._compute_transition_log_odds(self.last_probabilities_))

    def _update_running_mean(self, mean: Tensor, n_past: int, log_powers: Tensor) -> Tensor:
        return mean + (log_powers - mean) / min(n_past + 1, self.ema_window)

    def _compute_transition_log_odds(self, last_probabilities: Array) -> Array:
        """Compute each stage's log odds given the previous epoch, relative to its prior."""
        return self.transition_weight * (
            np.log(last_probabilities @ self.transitions_) - self.log_class_priors_
        )

    def _subtract_running_mean(self, log_powers: Array, starts: np.ndarray) -> Array:
        differences, mean, n_past = np.empty_like(log_powers), 0.0, 0
        for row, (power, is_start) in enumerate(zip(log_powers, starts, strict=True)):
            n_past = 0 if is_start else n_past + 1
            mean = self._update_running_mean(mean, n_past, power)
            differences[row] = power - mean
        return differences

    def _fit_stages(
        self, shape_features: Array, context_features: Array, y: Indices, starts: np.ndarray
    ) -> None:
        n_classes, is_consecutive = self.task.n_classes, ~starts[1:]
        counts = np.full((n_classes, n_classes), 0.5)
        np.add.at(counts, (y[:-1][is_consecutive], y[1:][is_consecutive]), 1)
        self.transitions_ = counts / counts.sum(axis=1, keepdims=True)
        self.log_class_priors_ = np.log(
            (np.bincount(y, minlength=n_classes) + 1) / (len(y) + n_classes)
        )
        self.epoch_discriminant_ = fit_discriminant(shape_features, y, n_classes)
        # If no stage recurs, the epochs were sorted by stage and hold no temporal context.
        recurs = np.count_nonzero(np.diff(y)[is_consecutive]) > (n_classes - 1) * max(
            starts.sum(), 1
        )
        self.context_discriminant_ = (
            fit_discriminant(context_features, y, n_classes) if recurs else None
        )

    def _run_forward_filter(
        self, shape_features: Array, context_features: Array, starts: np.ndarray
    ) -> Array:
        """Compute the scores that successive calls to `followed` would give."""
        scores = apply_discriminant(self.epoch_discriminant_, shape_features)
        if self.context_discriminant_ is not None:
            evidence = apply_discriminant(self.context_discriminant_, context_features)
            for row in np.flatnonzero(~starts[1:]) + 1:
                last_probabilities = softmax(scores[row - 1] + self.log_class_priors_)
                scores[row] = evidence[row] + self._compute_transition_log_odds(last_probabilities)
        return scores

    def _extract_features(self, X: Tensor) -> list[Tensor]:
        """Return scale-invariant spectral features and log band powers, each `(n_trials, n)`."""
        xp = get_namespace(X)
        parts = iter_band_coefficients(X, self.task, self.bands_, self.frame_seconds)
        by_band = [
            xp.asarray(self.channel_groups_) @ xp.sum(real * real + imaginary * imaginary, axis=3)
            for real, imaginary in parts
        ]
        power = xp.stack(by_band, axis=3)  # (n_trials, n_groups, n_frames, n_bands)
        power = power + 1e-9 * xp.mean(power, axis=(1, 2, 3), keepdims=True)
        logs, amplitude = xp.mean(xp.log(power), axis=2), xp.sqrt(power)
        fractions = amplitude / xp.sum(amplitude, axis=3, keepdims=True)
        mean = xp.mean(fractions, axis=2, keepdims=True)
        std = xp.sqrt(xp.mean((fractions - mean) ** 2, axis=2))
        bursts = xp.log(xp.mean(power, axis=2)) - logs  # spindles and K-complexes are brief
        shape_features = xp.concat([subtract_mean(logs), mean[:, :, 0, :], std, bursts], axis=2)
        return [
            xp.reshape(part, (-1, part.shape[1] * part.shape[2])) for part in (shape_features, logs)
        ]
