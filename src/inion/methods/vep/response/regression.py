"""Bayesian linear regression of whitened signals on a prior's features.

The class-specific weights are eliminated by a Schur complement, so the cost is linear in the
number of classes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from inion.core.recording import Array
from inion.methods.vep.response.prior import ResponsePrior

# log₂ of the response variance, relative to unit-variance white noise
_LOG2_VARIANCE_GRID = range(-11, 6, 2)


class ClassSums(NamedTuple):
    """Per-class sums of trials. Trials, and therefore classes, may differ in length."""

    sums: Sequence[Array]  # (n_rows, n_times) each
    counts: Sequence[Array]  # (n_times,) each

    @classmethod
    def from_trials(cls, trials: Sequence[Array], class_weights: Array) -> Self:
        """Sum trials `(n_rows, n_times)` with `class_weights` `(n_trials, n_classes)`."""
        sums, counts = [], []
        for column in class_weights.T:
            members = np.flatnonzero(column).tolist()
            n_times = max((trials[row].shape[-1] for row in members), default=0)
            total, count = np.zeros((len(trials[0]), n_times), "f4"), np.zeros(n_times, "f4")
            for row in members:
                total[:, : trials[row].shape[-1]] += np.float32(column[row]) * trials[row]
                count[: trials[row].shape[-1]] += column[row]
            sums.append(total)
            counts.append(count)
        return cls(sums, counts)

    def apply_matrix(self, matrix: Array) -> Self:
        return type(self)([matrix @ total for total in self.sums], self.counts)


class BayesianRegression:
    """Regression of each row of the class sums on the features of `prior`.

    `counts` holds each class's trial count per sample. `products` `(n_rows, n_features)` are inner
    products with the shared features, then the class-specific ones. `variance` is the response's
    prior variance, relative to unit-variance white noise.
    """

    def __init__(self, prior: ResponsePrior, counts: Sequence[Array]) -> None:
        self.prior, self.n_shared = prior, prior.shared.shape[-1]
        self.gram, couplings, class_grams = np.zeros((self.n_shared, self.n_shared)), [], []
        for *features, count in zip(*prior, counts, strict=True):
            shared, per_class = (
                block[: len(count)] * np.sqrt(count)[:, None] for block in features
            )
            self.gram += shared.T @ shared
            couplings.append(per_class.T @ shared)
            class_grams.append(per_class.T @ per_class)
        self.gram += 1e-6 * self.gram.max() * np.eye(self.n_shared)  # absorbs float32 rounding
        eigenvalues, self.rotation = np.linalg.eigh(np.array(class_grams, float))
        self.class_eigenvalues = np.maximum(eigenvalues, 0).ravel()
        self.coupling = (self.rotation.mT @ couplings).reshape(-1, self.n_shared)
        self._factors: dict[float, tuple[Array, Array]] = {}

    def compute_products(self, sums: Sequence[Array]) -> Array:
        shared, per_class = (
            [total @ block[: total.shape[1]] for total, block in zip(sums, features, strict=True)]
            for features in self.prior
        )
        return np.hstack([np.sum(shared, axis=0, dtype=float), *(per_class @ self.rotation)])

    def compute_explained_factor(self, products: Array, variance: float) -> Array:
        """Return F such that F·Fᵀ `(n_rows, n_rows)` is the scatter explained by the posterior."""
        class_variances, root = self._get_factorisation(variance)
        shared, per_class = np.split(products, [self.n_shared], axis=1)
        residual = shared - per_class * class_variances @ self.coupling
        solved = solve_triangular(root, residual.T, lower=True, check_finite=False)
        return np.hstack([solved.T, per_class * np.sqrt(class_variances)])

    def compute_log_evidence(self, products: Array, variance: float) -> Array:
        """Compute each row's log marginal likelihood relative to no response, in nats."""
        pivots = self._get_factorisation(variance)[1].diagonal()
        log_determinant = (
            np.log(variance * pivots**2).sum() + np.log1p(variance * self.class_eigenvalues).sum()
        )
        return (
            (self.compute_explained_factor(products, variance) ** 2).sum(axis=1) - log_determinant
        ) / 2

    def optimize_variances(self, products: Array) -> tuple[Array, Array]:
        """Return each row's maximum log evidence, and its variance rounded to a power of two.

        The maximum on the grid is refined by parabolic interpolation.
        """
        evidence: list[Array] = []
        for octave in _LOG2_VARIANCE_GRID:
            evidence.append(self.compute_log_evidence(products, 2.0**octave))
            if len(evidence) > 2 and (evidence[-1] < evidence[-2]).all():
                break
        middle = np.argmax(evidence, axis=0).clip(1, len(evidence) - 2)
        before, peak, after = np.take_along_axis(np.array(evidence), middle + np.c_[-1:2], axis=0)
        slope, curvature = (after - before) / 2, np.maximum(2 * peak - before - after, 1e-9)
        step = (slope / curvature).clip(-1, 1)
        octaves = np.rint(np.array(_LOG2_VARIANCE_GRID)[middle] + _LOG2_VARIANCE_GRID.step * step)
        return peak + step * (slope - step * curvature / 2), 2.0**octaves

    def compute_posterior_mean(self, products: Array, variances: Array) -> Array:
        """Compute the posterior mean `(n_classes, n_rows, n_times)`, with one variance per row."""
        shared, per_class = [], []
        for row, variance in zip(products, variances, strict=True):
            class_variances, root = self._get_factorisation(variance)
            projected = self.compute_explained_factor(row[None], variance)[0]
            shared.append(solve_triangular(root.T, projected[: self.n_shared], check_finite=False))
            per_class.append(class_variances * (row[self.n_shared :] - self.coupling @ shared[-1]))
        by_class = np.reshape(per_class, (len(per_class), *self.rotation.shape[:2])).swapaxes(0, 1)
        class_responses = (by_class @ self.rotation.mT).astype("f4") @ self.prior.per_class.mT
        return np.array(shared, "f4") @ self.prior.shared.mT + class_responses

    def _get_factorisation(self, variance: float) -> tuple[Array, Array]:
        """Return the class weights' conditional variances and the shared weights' Cholesky factor.

        The factor is that of the posterior precision. Results are cached by `variance`.
        """
        if variance not in self._factors:
            class_variances = variance / (variance * self.class_eigenvalues + 1)
            scaled_coupling = self.coupling * np.sqrt(class_variances)[:, None]
            precision = (
                self.gram - scaled_coupling.T @ scaled_coupling + np.eye(self.n_shared) / variance
            )
            self._factors[variance] = (
                class_variances,
                cholesky(precision, lower=True, check_finite=False),
            )
        return self._factors[variance]
