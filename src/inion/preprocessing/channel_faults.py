"""Channel faults that can be detected without a calibration baseline."""

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Array
from inion.preprocessing.filters import LineNoiseFilter

MISSING, FLAT, CLIPPED, NOISY, LINE_NOISE = "missing", "flat", "clipped", "noisy", "line noise"
_MIN_FLAT_SAMPLES = 16
_MIN_CLIPPED_FRACTION, _MIN_CLIPPED_SAMPLES = 0.02, 6  # of samples held at a channel's extreme
_MIN_QUANTISATION_LEVELS = 200  # between the extremes; a coarser signal stays there by chance
_NOISY_AMPLITUDE_RATIO = 5.0  # times the amplitude of the median channel
_LINE_NOISE_AMPLITUDE_RATIO = 10.0  # times the channel's amplitude without the line noise


def compute_block_starts(n_times: int) -> NDArray[np.integer]:
    """Return the start indices of the blocks of a window, in each of which a channel must vary."""
    length = max(_MIN_FLAT_SAMPLES, n_times // 8)
    return np.arange(0, max(n_times - length, 0) + 1, length)


def detect_signal_loss(windows: Array) -> NDArray[np.str_]:
    """Return `MISSING`, `FLAT` or "" for each channel of `(..., n_channels, n_times)`.

    A channel is flat if it is constant for an eighth of the window, as in a held dropout.
    """
    starts = compute_block_starts(windows.shape[-1])
    highs, lows = (
        reduction.reduceat(windows, starts, -1) for reduction in (np.maximum, np.minimum)
    )
    finite = np.isfinite(highs).all(axis=-1) & np.isfinite(lows).all(axis=-1)
    return np.where(finite, np.where((highs > lows).all(axis=-1), "", FLAT), MISSING)


def is_clipped(windows: Array) -> NDArray[np.bool_]:
    """Return whether each channel saturates at its extremes, as at an amplifier's range limit."""
    high, low = windows.max(axis=-1, keepdims=True), windows.min(axis=-1, keepdims=True)
    at_extreme = (windows == high) | (windows == low)
    if at_extreme.sum(axis=-1).max(initial=0) < _MIN_CLIPPED_SAMPLES:
        return np.zeros(windows.shape[:-1], bool)
    n_saturated = np.count_nonzero(
        at_extreme[..., 2:] & at_extreme[..., 1:-1] & at_extreme[..., :-2], axis=-1
    )
    clipped = n_saturated >= max(_MIN_CLIPPED_FRACTION * windows.shape[-1], _MIN_CLIPPED_SAMPLES)
    if clipped.any():
        steps = np.diff(np.sort(windows[clipped]), axis=-1)
        min_step = np.where(steps > 0, steps, np.inf).min(axis=-1)
        clipped[clipped] = (high - low)[clipped][:, 0] > _MIN_QUANTISATION_LEVELS * min_step
    return clipped


def detect_channel_faults(samples: Array, sfreq: float) -> NDArray[np.str_]:
    """Detect channel faults in about one second of signal.

    Parameters
    ----------
    samples : array of shape (..., n_channels, n_times)
    sfreq : float

    Returns
    -------
    array of shape (..., n_channels)
        "missing", "flat", "clipped", "noisy" or "line noise"; "" for a valid channel.
    """
    signal_loss = detect_signal_loss(samples)
    slopes = np.diff(np.where((signal_loss == "")[..., None], samples, 0), axis=-1)
    residual = LineNoiseFilter(sfreq, tuple(f for f in (50.0, 60.0) if f < sfreq / 2))(slopes)
    amplitude, line_amplitude = residual.std(axis=-1), (slopes - residual).std(axis=-1)
    ranked = np.sort(np.where(signal_loss == "", amplitude, np.inf), axis=-1)
    median_index = np.maximum((signal_loss == "").sum(axis=-1, keepdims=True) - 1, 0) // 2
    noisy = amplitude > _NOISY_AMPLITUDE_RATIO * np.take_along_axis(ranked, median_index, axis=-1)
    conditions = [
        signal_loss != "",
        is_clipped(samples),
        noisy,
        line_amplitude > _LINE_NOISE_AMPLITUDE_RATIO * amplitude,
    ]
    return np.select(conditions, [signal_loss, CLIPPED, NOISY, LINE_NOISE], "")
