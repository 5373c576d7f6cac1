"""Closed-form spatial filters: CSP, PCA, Euclidean alignment and channel selection."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from inion.core.channels import get_channel_positions
from inion.core.recording import Array, Indices
from inion.methods.features.covariance import (
    Bands,
    apply_band_pass,
    compute_inverse_root,
    select_usable_bands,
)
from inion.methods.features.linear_model import Mask
from inion.methods.linalg import (
    apply_to_eigenvalues,
    compute_class_means,
    compute_gram,
    compute_principal_axes,
    compute_trace,
    map_in_chunks,
    shrink_covariance,
    solve_generalised_eigenvectors,
)
from inion.paradigms.task import Task
from inion.preprocessing.filters import normalise_power

_MAX_CSP_CHANNELS = 128  # more are first reduced to their principal components
# Fraction of a CSP component's variance that the preceding components must leave unexplained
_MIN_UNEXPLAINED_VARIANCE = 0.3
_DISCRIMINANT_SHRINKAGE, _ALIGNMENT_SHRINKAGE = 0.05, 0.1


class CommonSpatialPatterns:
    """Common spatial patterns (CSP) in three log-spaced sub-bands of the range of `bands`.

    Unlike PCA, CSP keeps a low-amplitude channel if it is discriminative.
    """

    def __init__(self, X: Array, task: Task, bands: Bands) -> None:
        edges = np.geomspace(np.min(bands), np.max(bands), 4).tolist()
        sub_bands = select_usable_bands(task, tuple(pairwise(edges)))
        is_large = X.shape[1] > _MAX_CSP_CHANNELS
        self._reduction = (
            compute_pca_filters(X, _MAX_CSP_CHANNELS) if is_large else compute_channel_gains(X)
        )

        def compute_covariances(chunk: Array) -> list[Array]:
            matrices = compute_gram(
                apply_band_pass(self._reduction @ chunk, task, sub_bands, order=2)
            )
            return [(matrices / (compute_trace(matrices) + 1e-60)).astype(np.float32)]

        [self._covariances] = map_in_chunks(compute_covariances, X)

    def fit_filters(self, train_mask: Mask, y: Indices, n_filters: int) -> Array:
        """Return up to `n_filters` filters as rows, using only the labels within `train_mask`."""
        classes, codes = np.unique(y[train_mask], return_inverse=True)
        means = compute_class_means(self._covariances[train_mask], codes, len(classes))
        pooled = shrink_covariance(means.mean(axis=0), 0.02)
        whiteners = compute_inverse_root(pooled)
        contrasts, axes = np.linalg.eigh(whiteners @ (means - means.mean(axis=0)) @ whiteners)
        candidates = (whiteners @ axes).mT.reshape(contrasts.size, -1)
        total, filters = pooled.mean(axis=0), np.empty((0, len(self._reduction)))
        for candidate in candidates[np.argsort(-np.abs(contrasts), axis=None, kind="stable")]:
            orthogonal = candidate - (filters @ total @ candidate) @ filters
            if (variance := orthogonal @ total @ orthogonal) > _MIN_UNEXPLAINED_VARIANCE * (
                candidate @ total @ candidate
            ):
                filters = np.vstack([filters, orthogonal / np.sqrt(variance)])
            if len(filters) == n_filters:
                break
        return filters @ self._reduction


def compute_channel_gains(X: Array) -> Array:
    """Return diagonal gains that bring each channel's amplitude within 2 times the median."""
    amplitudes = np.sqrt(np.diag(_estimate_slope_covariance(X))) + 1e-30
    median = np.median(amplitudes)
    return np.diag(np.clip(amplitudes, median / 2, median * 2) / amplitudes)


def compute_pca_filters(X: Array, max_components: int) -> Array:
    """Return the leading principal components as rows, or the identity if the channels are few."""
    if X.shape[1] <= max_components:
        return np.eye(X.shape[1])
    gains = compute_channel_gains(X)
    return (
        compute_principal_axes(gains @ _estimate_slope_covariance(X) @ gains)[:max_components]
        @ gains
    )


def _estimate_slope_covariance(X: Array) -> Array:
    """Estimate the covariance of first differences, which suppress drift, from up to 100 trials."""
    return compute_gram(normalise_power(np.diff(X[:: len(X) // 100 + 1], axis=-1))).mean(axis=0)


def _compute_mean_covariance(X: Array) -> Array:
    return compute_gram(X).mean(axis=0, dtype=float) / X.shape[-1]


def compute_euclidean_alignment(X: Array) -> Array:
    """Return the symmetric whitening matrix of `X`, scaled to a largest row norm of 1."""
    matrix = apply_to_eigenvalues(
        shrink_covariance(_compute_mean_covariance(X), _ALIGNMENT_SHRINKAGE),
        lambda values: values**-0.5,
    )
    return matrix / np.linalg.norm(matrix, axis=1).max()


def fit_discriminant_filters(X: Array, y: Indices, count: int, phase_locked: bool) -> Array:
    """Return up to `count` filters (rows) that maximise the between-class difference.

    The difference is in waveform if `phase_locked`, else in power. The filters initialise a
    network's spatial layer, which few trials cannot train.
    """
    noise = shrink_covariance(_compute_mean_covariance(X), _DISCRIMINANT_SHRINKAGE)
    classes = np.unique(y)
    if phase_locked:
        means = compute_class_means(X, y, y.max() + 1)[classes]
        contrast = _compute_mean_covariance(means - means.mean(axis=0))
    else:
        powers = np.stack([_compute_mean_covariance(X[y == label]) for label in classes])
        changes = powers - powers.mean(axis=0)
        contrast = (changes @ np.linalg.solve(noise, changes)).mean(axis=0)
    return solve_generalised_eigenvectors(contrast, noise, count)


def select_posterior_channels(ch_names: Sequence[str], count: int) -> Array:
    """Return rows of the identity that select the `count` most posterior channels.

    If no channel has a known position, the first `2 * count` are selected.
    """
    identity = np.eye(len(ch_names))
    if len(ch_names) <= count:
        return identity
    anterior_positions = get_channel_positions(ch_names)[:, 1]
    return identity[
        anterior_positions.argsort(kind="stable")[
            : count * (1 + np.isnan(anterior_positions).all())
        ]
    ]
