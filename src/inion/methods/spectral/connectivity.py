"""Classification of subjects by inter-channel coherency and relative band power."""

from itertools import pairwise

import numpy as np

from inion.core.recording import Array, Indices
from inion.core.validation import PositiveFloat
from inion.methods.base import Method
from inion.methods.features.linear_model import fit_logistic
from inion.methods.linalg import compute_class_means, compute_matrix_log, map_in_chunks
from inion.methods.spectral.stft import Bands, iter_band_coefficients, select_bands
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores
from inion.paradigms import Paradigm
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, get_namespace, normalise_power, subtract_mean

_BANDS = tuple(pairwise((1, 2, 4, 6, 8, 10, 13, 16, 20, 30, 45)))
_MAX_PAIRED_CHANNELS = 32  # channels between which coherency is computed
# Of the total feature variance: real coherency, imaginary coherency, relative power
_FEATURE_VARIANCE_FRACTIONS = (0.7, 0.25, 0.05)


class Connectivity(Method):
    """Logistic regression on each band's coherency and power.

    The real part of the coherency matrix enters through its matrix logarithm, as in tangent-space
    methods, and the imaginary part (Nolte et al. 2004) through its magnitude. Frames are first
    scaled to equal power, so that a movement artefact cannot dominate a recording.

    Parameters
    ----------
    task : Task
    C : float
        The inverse regularisation strength.
    """

    bands_ = Stored[Bands]("bands")
    paired_channels_ = Stored[Indices]("paired_channels")
    weights_ = Stored[Array]("coefficients")
    intercepts_ = Stored[Array]("intercepts")
    frame_seconds = Stored("frame_seconds", 2.0)
    shrinkage = Stored("shrinkage", 0.01)

    def __init__(self, task: Task, C: PositiveFloat = 30.0) -> None:
        self.task = task
        self.C = C

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return paradigm.windowing.is_sustained

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        self.bands_ = select_bands(self.task, _BANDS, self.frame_seconds)
        self.paired_channels_ = np.unique(
            np.linspace(0, X.shape[1] - 1, _MAX_PAIRED_CHANNELS).round().astype(int)
        )
        blocks = map_in_chunks(self._extract_features, X[..., : self.task.n_times])
        sizes = [block.shape[1] for block in blocks]
        features = np.hstack(blocks)
        feature_scales = np.repeat(np.sqrt(np.divide(_FEATURE_VARIANCE_FRACTIONS, sizes)), sizes)
        folds, fold_scores = self.folds(y, people), []
        for held_out in folds:
            self._fit_classifier(
                features[~held_out], y[~held_out], people[~held_out], feature_scales
            )
            fold_scores.append((features[held_out] @ self.weights_ + self.intercepts_)[None])
        self._fit_classifier(features, y, people, feature_scales)
        return OutOfFoldScores.from_folds(
            [np.flatnonzero(held_out) for held_out in folds], fold_scores, y
        )

    def scores(self, X: Tensor) -> Tensor:
        xp = get_namespace(X)
        features = xp.concat(self._extract_features(X), axis=1)
        return features @ xp.asarray(self.weights_) + xp.asarray(self.intercepts_)

    def _fit_classifier(
        self, features: Array, y: Indices, subject_ids: Indices, feature_scales: Array
    ) -> None:
        """Fit the weights. If each subject has one class, use one mean row per subject."""
        _, first_indices, subject_indices = np.unique(
            subject_ids, return_index=True, return_inverse=True
        )
        if (y == y[first_indices][subject_indices]).all():
            features, y = (
                compute_class_means(features, subject_indices, len(first_indices)),
                y[first_indices],
            )
        gains = feature_scales / (features.std(axis=0) + 1e-6)
        weights, self.intercepts_ = fit_logistic(features * gains, y, self.task.n_classes, self.C)
        self.weights_ = gains[:, None] * weights

    def _extract_features(self, X: Tensor) -> list[Tensor]:
        """Return the real coherency, imaginary coherency and power features, `(n_trials, n)`."""
        xp, n_paired = get_namespace(X), len(self.paired_channels_)
        upper = xp.asarray(np.flatnonzero(np.triu(np.ones((n_paired, n_paired)))))
        blocks: tuple[list[Tensor], ...] = [], [], []
        for real, imaginary in iter_band_coefficients(
            normalise_power(X), self.task, self.bands_, self.frame_seconds
        ):
            power = xp.mean(real**2 + imaginary**2, axis=3, keepdims=True) + 1e-12
            level = xp.sqrt(xp.mean(power, axis=1, keepdims=True))
            shape = -1, n_paired, real.shape[2] * real.shape[3]
            real_rows, imaginary_rows = (
                xp.reshape(xp.take(part / level, xp.asarray(self.paired_channels_), axis=1), shape)
                for part in (real, imaginary)
            )
            norms = xp.sqrt(
                xp.sum(
                    real_rows * real_rows + imaginary_rows * imaginary_rows, axis=2, keepdims=True
                )
                + 1e-12
            )
            real_rows, imaginary_rows = real_rows / norms, imaginary_rows / norms
            in_phase = compute_matrix_log(
                real_rows @ real_rows.mT
                + imaginary_rows @ imaginary_rows.mT
                + xp.asarray(self.shrinkage * np.eye(n_paired))
            )
            for block, matrix in zip(
                blocks,
                (in_phase, xp.abs(imaginary_rows @ real_rows.mT - real_rows @ imaginary_rows.mT)),
                strict=False,
            ):
                block.append(xp.take(xp.reshape(matrix, (-1, n_paired * n_paired)), upper, axis=1))
            blocks[2].append(xp.mean(xp.log(power), axis=(2, 3)))
        coherency, lagged, spectrum = (xp.concat(block, axis=1) for block in blocks)
        return [coherency, lagged, subtract_mean(spectrum)]
