"""Deciding from the samples whether one signal is a copy of another."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from inion.core.recording import Array

_FLOAT32_TOLERANCE = 5e-7  # relative to the largest sample
_ROUNDING_TOLERANCE = 0.7  # quantization steps; rounding both signals gives slopes an RMS of 0.58
_MAX_RESIDUAL = 0.1  # relative to the RMS slope
_MAX_INNOVATION_FRACTION = 0.1
_PREDICTION_ORDER = 16  # predicts line noise with 7 harmonics


def estimate_quantization_step(samples: Array) -> Array:
    """Per row, the smallest gap between distinct slopes; at least the float32 resolution."""
    samples = np.where(np.isfinite(samples), samples, np.nan)
    floor = _FLOAT32_TOLERANCE * np.fmax.reduce(np.abs(samples), axis=-1, initial=0)
    gaps = np.diff(np.sort(np.abs(np.diff(samples))))
    step = gaps.min(axis=-1, where=gaps > floor[..., None], initial=np.inf)
    return np.where(np.isfinite(step), step, floor)


def match_slopes(
    first: Array, second: Array, first_step: Array, second_step: Array
) -> NDArray[np.bool_]:
    """Whether each row of `first` equals that of `second` up to a gain and an offset.

    Correlation cannot decide this, as unrelated smooth or periodic signals correlate too. The
    residual must be rounding error, given the quantization steps, or be far smaller than the part
    of the signal that its past does not predict. Non-finite values are ignored.
    """
    is_valid = np.isfinite(first) & np.isfinite(second)
    count = np.maximum(is_valid.sum(axis=1), 1)
    first, second = (np.where(is_valid, slopes, 0.0) for slopes in (first, second))
    first, second = (
        (slopes - (slopes.sum(axis=1) / count)[:, None]) * is_valid for slopes in (first, second)
    )
    gain = (first * second).sum(axis=1) / np.maximum((second**2).sum(axis=1), 1e-300)
    residual = np.linalg.norm(first - gain[:, None] * second, axis=1)
    rounding = _ROUNDING_TOLERANCE * np.maximum(first_step, np.abs(gain) * second_step)
    is_similar = residual < _MAX_RESIDUAL * np.linalg.norm(first, axis=1)
    is_equal = is_similar & (residual <= rounding * np.sqrt(count))
    undecided = np.flatnonzero(is_similar & ~is_equal & (count > 2 * _PREDICTION_ORDER + 1))
    if len(undecided):
        innovation = _compute_innovation(first[undecided], is_valid[undecided])
        is_equal[undecided] = residual[undecided] < _MAX_INNOVATION_FRACTION * innovation
    return is_equal


def _compute_innovation(rows: Array, is_valid: NDArray[np.bool_]) -> Array:
    """Per row, the norm of the residual of a least-squares linear prediction."""
    is_valid = sliding_window_view(is_valid, _PREDICTION_ORDER + 1, axis=1)
    design = sliding_window_view(rows, _PREDICTION_ORDER + 1, axis=1)
    design = design * is_valid.all(axis=-1, keepdims=True)
    return np.abs(np.asarray(np.linalg.qr(design, mode="r"))[:, -1, -1])
