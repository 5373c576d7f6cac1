"""Linear operations along time that depend on one window only.

Code that runs at decision time uses the array API (`get_namespace(X)`), so that one implementation
computes with NumPy and traces into an ONNX graph.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from inion.core.parallel import parallel_map, split_row_blocks
from inion.core.recording import Array, Indices
from inion.preprocessing.filter_design import compute_butterworth_response

Tensor = Any  # a NumPy array, or a symbolic one during export

_MAX_MATRIX_SAMPLES = 1024  # past this many samples, a dense matrix is slower than the operation
_MAX_SAMPLES_PER_ROW = 128  # above this, reading the matrix is slower than the operation
_MIN_ROWS_FOR_LONG_MATRIX = 100
_MIN_PARALLEL_SAMPLES = 1 << 16
_SINC_LOBES = 12


def get_namespace(X: Tensor) -> Any:
    """Return the array API namespace of `X`.

    Parameters
    ----------
    X : array
        A NumPy array, or a symbolic array during export.

    Returns
    -------
    module
        NumPy, or the namespace that records an ONNX graph.
    """
    return np if isinstance(X, np.ndarray) else X.__array_namespace__()


def apply_time_operator(operation: Callable[[Array], Array], X: Tensor) -> Tensor:
    """Apply a hashable linear operation to the last axis; a short one is a cached matrix."""
    n_times = X.shape[-1]
    if not _should_use_matrix(operation, X):
        return operation(X)
    xp, (matrix, shape) = get_namespace(X), _build_operator_matrix(operation, n_times)
    flat = xp.reshape(X, (-1, n_times)) @ xp.asarray(matrix)
    return xp.reshape(flat, (-1, *X.shape[1:-1], *shape))


def _should_use_matrix(operation: Callable[[Array], Array], X: Tensor) -> bool:
    """Return whether a dense matrix is faster: for short rows, or many that are decimated."""
    n_times = X.shape[-1]
    if not isinstance(X, np.ndarray):
        return n_times <= _MAX_MATRIX_SAMPLES
    if n_times <= _MAX_MATRIX_SAMPLES:
        return X.size * _MAX_SAMPLES_PER_ROW > n_times**2
    if X.size < _MIN_ROWS_FOR_LONG_MATRIX * n_times or n_times > 4 * _MAX_MATRIX_SAMPLES:
        return False
    return (
        isinstance(operation, FilterBank)
        and _count_output_samples(operation, n_times) <= _MAX_MATRIX_SAMPLES
    )


@lru_cache(maxsize=128)
def _count_output_samples(operation: Callable[[Array], Array], n_times: int) -> int:
    return operation(np.zeros((1, n_times))).size


@lru_cache(maxsize=128)
def _build_operator_matrix(
    operation: Callable[[Array], Array], n_times: int
) -> tuple[Array, tuple[int, ...]]:
    """Return the matrix, and one row's output shape. Column order halves one trial's time."""
    responses = operation(np.eye(n_times))
    return np.asfortranarray(responses.reshape(n_times, -1)), responses.shape[1:]


def subtract_mean(X: Tensor) -> Tensor:
    return X - get_namespace(X).sum(X, axis=-1, keepdims=True) / X.shape[-1]


def stack_reflected_shifts(X: Array, shifts: Indices) -> Array:
    """Return `(len(shifts), *X.shape)`; copy i starts `shifts[i]` samples later, padded oddly."""
    n_times = X.shape[-1]
    indices = np.arange(min(shifts.min(), 0), n_times + max(shifts.max(), 0))
    edges = indices.clip(0, n_times - 1)
    padded = 2 * X.take(edges, -1) - X.take((2 * edges - indices).clip(0, n_times - 1), -1)
    return np.stack(
        [padded[..., offset : offset + n_times] for offset in (shifts - indices[0]).tolist()]
    )


def normalise_power(X: Tensor, axis: tuple[int, ...] = (-2, -1)) -> Tensor:
    """Scale to a mean square of one, which makes a method invariant to the recording's unit.

    Parameters
    ----------
    X : array of shape (..., n_channels, n_times)
    axis : tuple of int
        The axes of the mean.

    Returns
    -------
    array of the shape of `X`
    """
    xp = get_namespace(X)
    return X / xp.sqrt(xp.mean(X * X, axis=axis, keepdims=True) + 1e-60)


@dataclass(frozen=True)
class Resampler:
    """Band-limited interpolation to `n_out` samples; output k is at input `offset + k·step`."""

    step: float
    n_out: int
    offset: float = 0.0

    def __call__(self, X: Tensor) -> Tensor:
        if not isinstance(X, np.ndarray):
            return get_namespace(X).apply_sparse_matrix(_build_sinc_matrix(self, X.shape[-1]), X)
        flat = _build_sinc_matrix(self, X.shape[-1]) @ X.reshape(-1, X.shape[-1]).T
        return flat.T.reshape(*X.shape[:-1], self.n_out)


@lru_cache(maxsize=32)
def _build_sinc_matrix(resampler: Resampler, n_in: int) -> Any:
    """Return a sparse windowed sinc per output sample, with odd reflection at both ends."""
    width = max(resampler.step, 1.0)
    half_width = math.ceil(_SINC_LOBES * width)
    centres = resampler.offset + resampler.step * np.arange(resampler.n_out)[:, None]
    taps = np.floor(centres).astype(int) + np.arange(1 - half_width, half_width + 1)
    distance = taps - centres
    weights = np.sinc(distance / width) * np.cos(np.pi * distance / (2 * half_width)) ** 2
    weights /= weights.sum(axis=1, keepdims=True)
    edge = np.clip(taps, 0, n_in - 1)
    mirrored = np.clip(2 * edge - taps, 0, n_in - 1)
    outside = edge != taps
    rows = np.broadcast_to(np.arange(resampler.n_out)[:, None], taps.shape)
    values = np.concatenate([np.where(outside, 2, 1) * weights, -weights[outside]], axis=None)
    rows, columns = np.append(rows, rows[outside]), np.append(edge, mirrored[outside])
    from scipy import sparse  # a fifth of the time of `inion inspect`, which does not need it

    return sparse.csr_array((values, (rows, columns)), shape=(resampler.n_out, n_in))


def resample_signal(X: Tensor, sfreq: float, new_sfreq: float) -> Tensor:
    """Resample the last axis, preserving the time of its first sample."""
    if is_same_sfreq(sfreq, new_sfreq):
        return X
    step = sfreq / new_sfreq
    return apply_time_operator(Resampler(step, round(X.shape[-1] / step)), X)


def is_same_sfreq(a: float, b: float) -> bool:
    """Return whether two sampling rates agree within the tolerance of a crystal oscillator."""
    return math.isclose(a, b, rel_tol=1e-4)


@dataclass(frozen=True)
class LineNoiseFilter:
    """Project out the offset and each line frequency, with linear drift in amplitude and phase.

    A notch filter would still be ringing at the end of a short window.
    """

    sfreq: float
    line_frequencies: tuple[float, ...]

    def __call__(self, X: Tensor) -> Tensor:
        basis = get_namespace(X).asarray(_build_line_noise_basis(self, X.shape[-1]))
        return X - X @ basis @ basis.mT


@lru_cache(maxsize=128)
def _build_line_noise_basis(line_filter: LineNoiseFilter, n_times: int) -> Array:
    t = (np.arange(n_times) - n_times / 2) / line_filter.sfreq
    angles = 2 * np.pi * np.outer(line_filter.line_frequencies, t)
    sinusoids = [*np.sin(angles), *np.cos(angles)]
    regressors = [np.ones(n_times), *sinusoids, *(t * sinusoid for sinusoid in sinusoids)]
    return np.linalg.qr(np.transpose(regressors[: max(n_times // 2, 1)]))[0]


@dataclass(frozen=True)
class FilterBank:
    """Zero-phase Butterworth band-passes: `(..., n_times)` to `(..., n_bands, n_kept)`.

    The first `n_padding` samples are dropped after filtering, and every `decimation`-th is kept.
    """

    sfreq: float
    bands: tuple[tuple[float, float], ...]
    line_frequencies: tuple[float, ...] = ()
    n_padding: int = 0
    decimation: int = 1
    order: int = 4

    def __call__(self, X: Tensor) -> Tensor:
        X = LineNoiseFilter(self.sfreq, self.line_frequencies)(X)
        if not isinstance(X, np.ndarray):
            return self._filter_zero_phase(X)
        map_blocks = parallel_map if X.size > _MIN_PARALLEL_SAMPLES else map
        bands = np.concatenate(list(map_blocks(self._filter_zero_phase, split_row_blocks(X))))
        return bands.reshape(*X.shape[:-1], *bands.shape[1:])

    def compute_impulse_response(self, low: float, high: float, n_times: int) -> Array:
        return compute_butterworth_response(
            self.order, (low / self.sfreq, min(high / self.sfreq, 0.45)), n_times
        )

    def _filter_zero_phase(self, X: Tensor) -> Tensor:
        """Filter forward and backward with odd padding and steady state, as `sosfiltfilt` does."""
        xp, n_times = get_namespace(X), X.shape[-1]
        padding = min(n_times - 1, _MAX_MATRIX_SAMPLES)
        before, after = X[..., padding:0:-1], X[..., -2 : -padding - 2 : -1]
        X = xp.concat([2 * X[..., :1] - before, X, 2 * X[..., -1:] - after], axis=-1)[..., None, :]
        for _ in range(2):
            X = self._filter_causal(X - X[..., :1], padding)[..., ::-1]
        return X[..., self.n_padding : n_times : self.decimation]

    def _filter_causal(self, X: Tensor, first: int) -> Tensor:
        """Filter causally, and return samples from `first` on. `X` has one row, or one per band."""
        n_times = X.shape[-1]
        if not isinstance(X, np.ndarray):
            xp, responses = get_namespace(X), _compute_impulse_responses(self, n_times)
            bands = [
                xp.apply_convolution(X[..., index % X.shape[-2], :], response)
                for index, response in enumerate(responses)
            ]
            return xp.stack(bands, axis=-2)[..., first:]
        size, gains = _compute_frequency_responses(self, n_times, first)
        return np.fft.irfft(np.fft.rfft(X, size) * gains, size)[..., first:n_times]


@lru_cache(maxsize=128)
def _compute_impulse_responses(bank: FilterBank, n_times: int) -> list[Array]:
    return [bank.compute_impulse_response(*band, n_times) for band in bank.bands]


@lru_cache(maxsize=128)
def _compute_frequency_responses(
    bank: FilterBank, n_times: int, first: int
) -> tuple[int, np.ndarray]:
    """Return an FFT size at which only samples before `first` alias, and the responses."""
    responses = _compute_impulse_responses(bank, n_times)
    size = find_fft_size(n_times + max(max(map(len, responses)) - 1 - first, 0))
    return size, np.array([np.fft.rfft(response, size) for response in responses])


def find_fft_size(min_size: int) -> int:
    """Return the next fast FFT size: a power of two, times 1, 3, 5 or 9."""
    return min(
        odd_factor << (-(-min_size // odd_factor) - 1).bit_length() for odd_factor in (1, 3, 5, 9)
    )


def split_bands(bank: Callable[[Array], Array], X: Tensor) -> Tensor:
    """Filter `(n_trials, n_channels, n_times)` to `(n_trials, n_bands, n_channels, n_kept)`."""
    return get_namespace(X).permute_dims(apply_time_operator(bank, X), (0, 2, 1, 3))
