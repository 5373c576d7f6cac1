"""The short-time Fourier transform, on the array API."""

from collections.abc import Iterator, Sequence

import numpy as np

from inion.core.errors import ParameterError
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, get_namespace, subtract_mean

Bands = Sequence[tuple[float, float]]


def select_bands(task: Task, bands: Bands, frame_seconds: float) -> Bands:
    """Return the bands that the sampling rate supports. Raise if the window is under two frames."""
    if task.window < 2 * frame_seconds:
        raise ParameterError(
            f"`window` is {task.window:g} s, but these spectra need at least "
            f'{2 * frame_seconds:g} s. Increase it, or use `method="riemann"`.',
            parameter="window",
        )
    return tuple((low, high) for low, high in bands if low < 0.4 * task.sfreq)


def iter_band_coefficients(
    X: Tensor, task: Task, bands: Bands, frame_seconds: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each band's real and imaginary parts, `(n_trials, n_channels, n_frames, n_bins)`.

    Frames are Hann windows of `frame_seconds` with 50% overlap.
    """
    xp, frame_size = get_namespace(X), round(frame_seconds * task.sfreq)
    frame_sets = []
    for start in task.n_lead, task.n_lead + frame_size // 2:
        n_frames = (X.shape[-1] - start) // frame_size
        frame_sets.append(
            xp.reshape(
                X[..., start : start + n_frames * frame_size],
                (-1, X.shape[1], n_frames, frame_size),
            )
        )
    frames, frequencies = (
        subtract_mean(xp.concat(frame_sets, axis=2)),
        np.arange(frame_size // 2) / frame_seconds,
    )
    for low, high in bands:
        bins = np.flatnonzero((low <= frequencies) & (frequencies < min(high, 0.44 * task.sfreq)))
        basis = np.hanning(frame_size)[:, None] * np.exp(
            -2j * np.pi * np.outer(np.arange(frame_size), bins) / frame_size
        )
        yield frames @ xp.asarray(basis.real.copy()), frames @ xp.asarray(basis.imag.copy())
