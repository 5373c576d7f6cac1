"""Interpolation of bad channels, or of a changed reference, by regression on the others."""

import numpy as np
import scipy

from inion.core.recording import Array
from inion.preprocessing.filters import normalise_power

_RANK_TOLERANCE = 1e-6


def estimate_spatial_covariance(X: Array) -> Array:
    """Return the channel covariance of the first difference of `X`, which suppresses drift."""
    slopes = normalise_power(np.diff(X[:: len(X) // 200 + 1], axis=-1))
    return np.einsum("nct,ndt->cd", slopes, slopes, optimize=True) / max(slopes[:, 0].size, 1)


def compute_interpolation_matrices(covariance: Array, directions: Array) -> tuple[Array, Array]:
    """Return two `(C, C)` matrices for a signal whose subspace `directions` `(C, k)` is missing.

    The first gives the conditional mean. That lacks the residual variance of the missing subspace,
    which a band-power method would take for evidence. The second, applied to the time-reversed
    signal, gives an uncorrelated surrogate of the expected variance.
    """
    valid_basis = scipy.linalg.null_space(directions.T)
    values, vectors = np.linalg.eigh(valid_basis.T @ covariance @ valid_basis)
    in_rank = values > _RANK_TOLERANCE * values[-1]
    whitener = (valid_basis @ vectors[:, in_rank] / np.sqrt(values[in_rank])).T
    projector = valid_basis @ valid_basis.T
    mean = projector + (np.eye(len(valid_basis)) - projector) @ covariance @ whitener.T @ whitener
    n_missing = min(directions.shape[1], len(whitener))
    variances, patterns = np.linalg.eigh(covariance - mean @ covariance @ mean.T)
    residual = patterns[:, -n_missing:] * np.sqrt(np.maximum(variances[-n_missing:], 0))
    return mean, residual @ whitener[:n_missing]
