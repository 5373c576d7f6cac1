"""Fingerprints that are invariant to filtering, resampling and re-referencing.

As in audio fingerprinting, each peak of the envelope is a landmark, and a hash encodes the
trajectory of the signal around it. Nearly every preprocessing pipeline passes the band used.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from inion.core.fingerprints import Fingerprints, hash_codes
from inion.core.recording import Array, Indices

_LOW_HZ, _HIGH_HZ, _TAPER_HZ = 10.0, 24.0, 5.0
_BASEBAND_SFREQ = 128  # Hz
_OFFSETS_SECONDS = (np.arange(22) - 10.25) / 16  # from a peak; asymmetric, to avoid ties
LANDMARK_MARGIN_SECONDS = 0.8  # of signal required on each side of a peak


def compute_landmark_hashes(samples: Array, sfreq: float, ch_names: Sequence[str]) -> Fingerprints:
    """Hash `(..., n_channels, n_times)` and the differences between its channels.

    The hashes are stored with those of `compute_fingerprints`, and reveal no sample either.
    """
    if sfreq < 2 * _HIGH_HZ or samples.shape[-1] < 2 * LANDMARK_MARGIN_SECONDS * sfreq:
        return np.empty(0, np.uint64)
    band, baseband_sfreq = _shift_to_baseband(samples[..., np.argsort(ch_names), :], sfreq)
    band = np.concatenate([band, np.diff(band, axis=-2)], axis=-2).reshape(-1, band.shape[-1])
    rows, peaks = _find_envelope_peaks(
        np.abs(band), margin=round(LANDMARK_MARGIN_SECONDS * baseband_sfreq)
    )
    positions = peaks[:, None] + _OFFSETS_SECONDS * baseband_sfreq
    before = positions.astype(int)
    fraction, flat_indices = (
        (positions - before).astype(np.float32),
        before + rows[:, None] * band.shape[1],
    )
    return hash_codes(
        _encode_trajectory(
            band.take(flat_indices) * (1 - fraction) + band.take(flat_indices + 1) * fraction
        )
    )


def _shift_to_baseband(samples: Array, sfreq: float) -> tuple[NDArray, float]:
    """Return the band of the signal's slope as a complex baseband signal, and its sampling rate."""
    slopes = np.nan_to_num(np.diff(samples).astype(np.float32), posinf=0, neginf=0)
    fft_size = fft.next_fast_len(slopes.shape[-1] + round(sfreq), real=True)
    frequencies = fft.rfftfreq(fft_size, 1 / sfreq)
    in_band = (frequencies > _LOW_HZ) & (frequencies < _HIGH_HZ)
    frequencies = frequencies[in_band]
    gain = (
        np.sin(
            np.pi
            / 2
            * np.minimum(np.minimum(frequencies - _LOW_HZ, _HIGH_HZ - frequencies) / _TAPER_HZ, 1)
        )
        ** 2
    )
    gain /= np.sinc(frequencies / sfreq)  # compensates the finite difference at any sampling rate
    n_out = fft.next_fast_len(round(fft_size / sfreq * _BASEBAND_SFREQ))
    baseband_sfreq, n_kept = n_out * sfreq / fft_size, n_out * slopes.shape[-1] // fft_size
    band = fft.ifft(fft.rfft(slopes, fft_size)[..., in_band] * gain.astype(np.float32), n_out)
    band *= np.exp(-1j * np.pi * (_HIGH_HZ - _LOW_HZ) * np.arange(n_out) / baseband_sfreq).astype(
        np.complex64
    )
    return band[..., :n_kept], baseband_sfreq


def _find_envelope_peaks(envelope: Array, margin: int) -> tuple[Indices, Array]:
    """Return rows and sub-sample positions. Peaks below the mean may be ringing and are omitted."""
    left, middle, right = (envelope[:, margin + k : -margin + k] for k in (-1, 0, 1))
    is_peak = (middle > left) & (middle > right) & (middle > envelope.mean(axis=1, keepdims=True))
    left, middle, right = left[is_peak], middle[is_peak], right[is_peak]
    rows, columns = np.nonzero(is_peak)
    return rows, margin + columns + (left - right) / (left - 2 * middle + right) / 2


def _encode_trajectory(points: NDArray) -> NDArray[np.uint64]:
    """Return 60 bits per row: the signs of the envelope's slope and of the phase's curvature.

    Background activity determines them even under a steady-state response, which subjects share.
    """
    earlier, middle, later = points[:, :-2], points[:, 1:-1], points[:, 2:]
    curvature = earlier * later * middle.conj() ** 2
    bits = np.hstack([abs(later) > abs(earlier), curvature.real > 0, curvature.imag > 0])
    return np.packbits(bits, axis=1, bitorder="little").view("<u8")[:, 0]
