"""Scale-invariant covariance matrices `(n_trials, n_matrices, size, size)` and tangent vectors."""

import math
import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from inion.core.recording import Array, Indices
from inion.methods.linalg import (
    apply_to_eigenvalues,
    compute_gram,
    compute_matrix_log,
    compute_trace,
    shrink_covariance,
)
from inion.paradigms.task import Task
from inion.preprocessing.filters import (
    FilterBank,
    Tensor,
    get_namespace,
    split_bands,
    subtract_mean,
)

Bands = tuple[tuple[float, float], ...]

MAX_BAND_START_FRACTION = 0.4  # of the sampling rate; a band that starts higher is dropped
_SAMPLES_PER_CYCLE = 2.8  # per cycle of the highest frequency, after decimation


def select_usable_bands(task: Task, bands: Bands) -> Bands:
    return tuple((low, high) for low, high in bands if low < MAX_BAND_START_FRACTION * task.sfreq)


def compute_decimation(task: Task, bands: Bands) -> int:
    """Return the decimation factor that `bands` allow, leaving at least 16 samples."""
    step = int(task.sfreq / (_SAMPLES_PER_CYCLE * max(high for _, high in bands)))
    return max(min(step, task.n_window // 16), 1)


def apply_band_pass(X: Tensor, task: Task, bands: Bands, order: int, step: int = 0) -> Tensor:
    """Filter and decimate the window to `(n_trials, n_bands, n_channels, n_decimated)`.

    `step` is the decimation factor; 0 selects it by `compute_decimation`.
    """
    step = step or compute_decimation(task, bands)
    return split_bands(FilterBank(task.sfreq, bands, task.mains, task.n_lead, step, order), X)


def compute_band_covariances(
    bands: Tensor, n_parts: int, n_delays: int, shrinkage: float
) -> Tensor:
    """Compute one matrix per band and time span, over the channels and their delayed copies.

    `bands` is `(n_trials, n_bands, n_channels, n_times)`. Traces have geometric mean 1 per trial.
    """
    xp, n_times = get_namespace(bands), bands.shape[-1]
    n_delays = min(n_delays, n_times // 4)
    n_times -= n_delays
    bands = xp.concat([bands[..., lag : lag + n_times] for lag in range(n_delays + 1)], axis=2)
    edges = np.linspace(0, n_times, min(n_parts, n_times) + 1).astype(int).tolist()
    parts = [compute_gram(bands[..., start:stop]) for start, stop in pairwise(edges)]
    matrices = shrink_covariance(xp.concat(parts, axis=1), shrinkage)
    return matrices / xp.exp(xp.mean(xp.log(compute_trace(matrices)), axis=1, keepdims=True))


def compute_power_variability(bands: Tensor, n_spans: int) -> Tensor:
    """Compute the mean and standard deviation of relative log power over `n_spans` time spans.

    The result is `(n_trials, 2·n_bands·n_channels)`. It captures brief events, such as spindles and
    K-complexes, that a covariance averages out.
    """
    xp, length = get_namespace(bands), bands.shape[-1] // n_spans
    n_rows = bands.shape[1] * bands.shape[2]
    power = xp.mean(
        xp.reshape(bands[..., : n_spans * length] ** 2, (-1, n_rows, n_spans, length)), axis=3
    )
    logs = xp.log(power / (xp.mean(power, axis=2, keepdims=True) + 1e-60) + 1e-6)
    std = xp.sqrt(xp.mean(subtract_mean(logs) ** 2, axis=2))
    return 2 * xp.concat([xp.mean(logs, axis=2), std], axis=1)


def compute_prototype_covariances(whitened: Tensor, prototypes: Array, shrinkage: float) -> Tensor:
    """Compute ERP covariances `(n_trials, 1, size, size)` of trials stacked under `prototypes`."""
    xp = get_namespace(whitened)
    repeated = xp.zeros_like(whitened[:, :1, :]) + xp.asarray(prototypes)
    stacked = xp.concat([repeated, whitened], axis=1)
    return shrink_covariance(compute_gram(stacked), shrinkage)[:, None, :, :]


def compute_tangent_vectors(matrices: Tensor, whiteners: Array) -> Tensor:
    """Compute the upper triangles of log(W·C·Wᵀ), whose norms are Riemannian distances."""
    xp = get_namespace(matrices)
    return vectorize_symmetric(
        compute_matrix_log(xp.asarray(whiteners) @ matrices @ xp.asarray(whiteners.mT))
    )


def vectorize_symmetric(symmetric: Tensor) -> Tensor:
    """Flatten `(n_trials, n_matrices, size, size)` to `(n_trials, n_features)`, keeping norms."""
    xp, (_, n_matrices, _, size) = get_namespace(symmetric), symmetric.shape
    indices, weights = _get_upper_triangle(size)
    flat = xp.reshape(symmetric, (-1, n_matrices, size * size))
    weighted = xp.take(flat, xp.asarray(indices), axis=2) * xp.asarray(weights)
    return xp.reshape(weighted, (-1, n_matrices * len(indices)))


@cache
def _get_upper_triangle(size: int) -> tuple[Indices, Array]:
    rows, columns = np.triu_indices(size)
    return rows * size + columns, np.where(rows == columns, 1, math.sqrt(2))


def unpack_symmetric(vector: Array, size: int) -> Array:
    """Invert `vectorize_symmetric` for one trial, giving `(n_matrices, size, size)`."""
    scale = np.where(np.eye(size), 1, math.sqrt(0.5))
    return vector.reshape(-1, size * (size + 1) // 2)[:, _get_coordinate_indices(size)] * scale


def compute_inverse_root(matrices: Array) -> Array:
    return apply_to_eigenvalues(matrices, lambda values: values**-0.5)


def compute_mean_whiteners(matrices: Array) -> Array:
    """Compute the inverse square root of the log-Euclidean mean over trials."""
    return apply_to_eigenvalues(
        compute_matrix_log(matrices).mean(axis=0), lambda values: np.exp(-values / 2)
    )


def find_homologous_channels(ch_names: Sequence[str]) -> Indices:
    """Return each channel's homologue (C4 for C3) as an index, or itself if it has none."""

    def mirror_number(number: re.Match[str]) -> str:
        return str(int(number[0]) + (1 if int(number[0]) % 2 else -1))

    homologues = [re.sub(r"(?<=[A-Za-z])\d+", mirror_number, name) for name in ch_names]
    return np.array(
        [
            ch_names.index(homologue) if homologue in ch_names else index
            for index, homologue in enumerate(homologues)
        ]
    )


def find_homologous_features(ch_names: Sequence[str], n_features: int) -> Indices:
    """Return the permutation of tangent coordinates that swaps the hemispheres."""
    homologues, (rows, columns) = find_homologous_channels(ch_names), np.triu_indices(len(ch_names))
    offsets = np.arange(0, n_features, len(rows))[:, None]
    return (
        offsets + _get_coordinate_indices(len(homologues))[homologues[rows], homologues[columns]]
    ).ravel()


@cache
def _get_coordinate_indices(size: int) -> Indices:
    """Return the tangent coordinate `(size, size)` of each matrix entry."""
    indices, (rows, columns) = np.zeros((size, size), int), np.triu_indices(size)
    indices[rows, columns] = indices[columns, rows] = np.arange(len(rows))
    return indices
