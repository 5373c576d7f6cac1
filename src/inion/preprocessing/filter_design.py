"""Impulse responses of Butterworth and Chebyshev band-passes, equal to SciPy's designs.

Importing `scipy.signal` would double the time of `inion predict` on a short file.
"""

import math

import numpy as np

from inion.core.errors import ParameterError
from inion.core.recording import Array

Band = tuple[float, float]  # cycles per sample

_WRAPAROUND_TOLERANCE, _TRUNCATION_TOLERANCE = 1e-14, 1e-12  # of the response's peak


def compute_butterworth_response(order: int, band: Band, n_times: int) -> Array:
    return _compute_impulse_response(-np.exp(1j * _compute_pole_angles(order)), 1.0, band, n_times)


def compute_chebyshev_response(order: int, ripple: float, band: Band, n_times: int) -> Array:
    """Return the impulse response of a type I filter with `ripple` dB in the pass band."""
    epsilon = _compute_ripple_factor(ripple)
    poles = -np.sinh(math.asinh(1 / epsilon) / order + 1j * _compute_pole_angles(order))
    return _compute_impulse_response(
        poles, 1.0 if order % 2 else (1 + epsilon**2) ** -0.5, band, n_times
    )


def compute_chebyshev_order(passband: Band, stopband: Band, loss: float, attenuation: float) -> int:
    """Return the lowest order that meets the pass-band `loss` and the `attenuation`, in dB."""
    nearest = np.abs(_map_to_low_pass(1j * np.tan(np.pi * np.array(stopband)), passband)).min()
    return math.ceil(
        math.acosh(_compute_ripple_factor(attenuation) / _compute_ripple_factor(loss))
        / math.acosh(nearest)
    )


def _compute_ripple_factor(decibels: float) -> float:
    return math.sqrt(10 ** (decibels / 10) - 1)


def _compute_pole_angles(order: int) -> Array:
    return np.pi * np.arange(1 - order, order, 2) / (2 * order)


def _map_to_low_pass(s: np.ndarray, band: Band) -> np.ndarray:
    """Map the band-pass's analogue frequency to that of its low-pass prototype."""
    low, high = np.tan(np.pi * np.array(band))
    return (s * s + low * high) / (s * (high - low))


def _compute_impulse_response(poles: np.ndarray, gain: float, band: Band, n_times: int) -> Array:
    """Invert the z-transform on a circle large enough to make time aliasing negligible."""
    if not 0 < band[0] < band[1] < 0.5:
        raise ParameterError(
            f"A band from {band[0]:.3g} to {band[1]:.3g} of the sampling rate cannot be filtered. "
            "Give its low edge first, above 0 Hz and well under half the rate."
        )
    fft_size = 8 << (n_times - 1).bit_length()
    damping = -math.log(_WRAPAROUND_TOLERANCE) / fft_size
    s = np.tanh((damping + 2j * np.pi * np.fft.rfftfreq(fft_size)) / 2)  # the bilinear transform
    spectrum = gain / np.prod(1 - _map_to_low_pass(s, band) / poles[:, None], axis=0)
    response = np.fft.irfft(spectrum)[:n_times] * np.exp(damping * np.arange(n_times))
    return response[
        : np.flatnonzero(abs(response) > _TRUNCATION_TOLERANCE * abs(response).max())[-1] + 1
    ]
