"""The quality baseline: spatial statistics of the calibration, and a window's deviation from them.

A fault adds to, or takes from, one direction in channel space: a channel, or the signal common to
all channels (the reference). In each band, a direction is described by two log ratios:

- its innovation, the part that the other directions cannot predict, against theirs;
- its power, against the median channel's.

Two more describe the whole window: its whitened against its plain power, and the band's power
against the other bands'. All are invariant to the window's scale.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Array, Indices
from inion.core.records import Key, stored_record
from inion.preprocessing.filters import apply_time_operator

INNOVATION, POWER = 0, 1  # feature indices
REFERENCE, OVERALL = -2, -1  # the last two directions, after the channels
_MAD_TO_SD = 1.4826
_LINE_FREQUENCY_TOLERANCE_HZ = 0.4  # from the nominal line frequency


def compute_spectral_covariances(
    windows: Array, sfreq: float, band_edges: tuple[float, ...], line_frequencies: tuple[float, ...]
) -> Array:
    """Return `(n, n_bands, C, C)` for `(n, C, n_times)`, differenced so that drift does not leak.

    The taper is short, so that a fault at either end of a window is measured too.
    """
    bins = _build_taper_and_bins(windows.shape[-1] - 1, sfreq, band_edges)[1]
    spectra = apply_time_operator(_SlopeSpectrum(sfreq, band_edges, line_frequencies), windows)
    return np.stack([spectra[..., band] @ spectra[..., band].mT for band in bins], axis=1)


@dataclass(frozen=True)
class _SlopeSpectrum:
    """The spectrum of the first difference without line noise, real and imaginary interleaved."""

    sfreq: float
    band_edges: tuple[float, ...]
    line_frequencies: tuple[float, ...]

    def __call__(self, X: Array) -> Array:
        slopes = np.diff(X, axis=-1)
        taper, bins = _build_taper_and_bins(slopes.shape[-1], self.sfreq, self.band_edges)
        basis = build_drifting_line_basis(slopes.shape[-1], self.sfreq, self.line_frequencies)
        spectra = np.fft.rfft((slopes - slopes @ basis @ basis.T) * taper)
        return spectra.view(float)[..., : bins[-1].stop]


@lru_cache(maxsize=128)
def _build_taper_and_bins(
    n_times: int, sfreq: float, band_edges: tuple[float, ...]
) -> tuple[Array, list[slice]]:
    """Return a Tukey window, and each band's slice of an interleaved spectrum."""
    ramp = np.minimum(np.arange(1, n_times + 1), np.arange(n_times, 0, -1))
    taper = np.sin(np.pi / 2 * np.minimum(ramp / min(0.1 * n_times, 0.1 * sfreq), 1)) ** 2
    bins = [min(math.ceil(edge * n_times / sfreq), n_times // 2) for edge in band_edges]
    return taper, [slice(2 * low, 2 * max(high, low + 1)) for low, high in pairwise(bins)]


@lru_cache(maxsize=128)
def build_drifting_line_basis(
    n_times: int, sfreq: float, line_frequencies: tuple[float, ...]
) -> Array:
    """Return orthonormal columns: line-frequency sinusoids times Legendre polynomials.

    The first four per frequency are those that every method removes. The others fit line noise
    that is off its nominal frequency.
    """
    seconds = n_times / sfreq
    degree = min(
        1 + int(2 * np.pi * _LINE_FREQUENCY_TOLERANCE_HZ * seconds), 3 + int(1.5 * seconds), 64
    )
    envelopes = np.polynomial.legendre.legvander(np.linspace(-1, 1, n_times), degree)
    angles = 2 * np.pi * np.outer(np.arange(n_times) / sfreq, line_frequencies)
    waves = envelopes[:, :, None] * np.hstack([np.sin(angles), np.cos(angles)])[:, None]
    return np.linalg.qr(waves.reshape(n_times, -1)[:, : n_times // 2])[0]


def remove_drifting_line_noise(
    windows: Array, sfreq: float, line_frequencies: tuple[float, ...]
) -> Array:
    """Remove line noise that is off its nominal frequency, where it outweighs the signal."""
    basis = build_drifting_line_basis(windows.shape[-1], sfreq, line_frequencies)
    if basis.shape[1] <= 4 * len(line_frequencies):
        return windows
    weights = windows @ basis
    drift_power = (weights[..., 4 * len(line_frequencies) :] ** 2).sum(axis=-1)
    clean = windows - weights @ basis.T
    is_dominant = drift_power > (np.diff(clean, axis=-1) ** 2).sum(axis=-1)
    return (
        np.where(is_dominant.any(axis=-1)[:, None, None], clean, windows)
        if is_dominant.any()
        else windows
    )


@stored_record("quality_baseline")
@dataclass(frozen=True)
class Baseline:
    """Robust statistics of the features, which have the shape `(n_bands, 2, n_channels + 2)`."""

    covariance: Annotated[Array, Key("covariance")]  # (n_bands, C, C)
    # In samples, at which the features were measured
    window_lengths: Annotated[Array, Key("window_lengths")]
    feature_median: Annotated[Array, Key("feature_median")]  # (n_lengths, *features)
    feature_std: Annotated[Array, Key("feature_std")]
    # Added to each channel's power, as a fraction of the median channel's
    power_floor: Annotated[float, Key("power_floor")] = 0.003
    min_std: Annotated[float, Key("min_std")] = 0.2

    @classmethod
    def from_covariances(cls, covariances: dict[int, Array], y: Indices | None = None) -> Self:
        """Estimate it from the band covariances of the same trials, by window length.

        The std covers the median of each class in `y`, so that a rare class is no fault.
        """
        longest = covariances[max(covariances)]
        power = np.trace(longest, axis1=-2, axis2=-1)
        relative_power = np.maximum((power / _compute_median(power, axis=0)).max(axis=1), 1e-30)
        mean = (longest / relative_power[:, None, None, None]).mean(axis=0)
        baseline = cls(mean, np.array(sorted(covariances), float), np.empty(0), np.empty(0))
        baseline = replace(baseline, covariance=baseline._add_noise_floor(mean[None])[0])
        features = np.stack(
            [baseline.compute_features(covariances[n]) for n in sorted(covariances)], axis=1
        )
        median = _compute_median(features, axis=0)
        std = _MAD_TO_SD * _compute_median(np.abs(features - median), axis=0)
        if len(longest) >= 40:  # blinks and similar artefacts belong to the baseline
            std = np.maximum(std, np.quantile(np.abs(features - median), 0.95, axis=0) / 2)
        for label in np.flatnonzero(np.bincount(y) >= 2) if y is not None else ():
            std = np.maximum(
                std, np.abs(_compute_median(features[y == label], axis=0) - median) / 1.5
            )
        # With few trials the estimate is often too small, so it is shrunk to the channel mean.
        channel_std = np.sqrt((std[..., :REFERENCE] ** 2).mean(axis=-1, keepdims=True))
        weight = len(longest) / (len(longest) + 24)
        pooled = np.sqrt(weight * std**2 + (1 - weight) * channel_std**2 + baseline.min_std**2)
        return replace(baseline, feature_median=median, feature_std=pooled)

    @cached_property
    def directions(self) -> Array:
        """The columns of `(C, C + 1)`: each channel, then their mean."""
        n_channels = self.covariance.shape[-1]
        return np.hstack([np.eye(n_channels), np.full((n_channels, 1), 1 / n_channels)])

    @cached_property
    def precision(self) -> Array:
        return np.linalg.inv(self.covariance)

    def compute_features(
        self, covariances: Array, excluded: NDArray[np.bool_] | None = None
    ) -> Array:
        """Return the features of `(n, n_bands, C, C)`, marginalising `excluded` directions."""
        covariances, filters, precision = (
            self._add_noise_floor(covariances),
            self._default_innovation_filters,
            self.precision,
        )
        n_kept, kept = covariances.shape[-1], slice(-1)
        if excluded is not None and excluded.any():
            precision = project_out_directions(precision, self.directions[:, excluded])
            filters = self._compute_innovation_filters(precision)
            n_kept, kept = n_kept - excluded.sum(), np.flatnonzero(~excluded[:-1])  # type: ignore[assignment]
        whitened = (covariances * precision).sum(axis=(-2, -1))[..., None]
        innovation = (filters * (covariances @ filters)).sum(axis=-2)
        others = np.maximum(whitened - innovation, 1e-6 * whitened) / max(n_kept - 1, 1)
        channels = np.diagonal(covariances, axis1=-2, axis2=-1)
        power = np.log(np.concatenate([channels, covariances.mean(axis=(-2, -1))[..., None]], -1))
        level = _compute_median(power[..., kept], axis=-1)[..., None]
        features = np.empty((*power.shape[:2], 2, power.shape[-1] + 1))
        features[..., INNOVATION, :OVERALL] = np.log(innovation / others + 0.01)
        features[..., POWER, :OVERALL] = power - level
        features[..., INNOVATION, OVERALL:] = np.log(whitened / max(n_kept, 1)) - level
        features[..., POWER, OVERALL:] = level - level.mean(axis=1, keepdims=True)
        return features

    def interpolate_statistics(self, n_times: int) -> tuple[Array, Array]:
        """Return the median and std at `n_times` samples; both are about linear in its inverse."""
        cache = self.__dict__.setdefault("_by_length", {})
        if n_times not in cache:
            rows = np.eye(len(self.window_lengths))
            weights = [np.interp(-1 / n_times, -1 / self.window_lengths, row) for row in rows]
            cache[n_times] = [
                np.tensordot(weights, statistic, 1)
                for statistic in (self.feature_median, self.feature_std)
            ]
        return cache[n_times]

    def compute_swap_gains(self, covariances: Array) -> Array:
        """Return `(n, C, C)`: the log ratio by which each channel swap lowers whitened power."""
        covariances, precision = self._add_noise_floor(covariances), self.precision
        whitened = (covariances * precision).sum(axis=(-2, -1), keepdims=True)
        change = _compute_pairwise_contrasts(covariances) * _compute_pairwise_contrasts(precision)
        change -= 2 * _compute_pairwise_contrasts(covariances @ precision)
        return -np.log1p(change / whitened).mean(axis=1)

    def compute_stein_loss(self, covariances: Array) -> Array:
        """Return Stein's loss per channel at each band's best scale; 0 for the calibration."""
        product = self._add_noise_floor(covariances) @ self.precision
        n_channels = product.shape[-1]
        mean = np.log(np.trace(product, axis1=-2, axis2=-1) / n_channels)
        return (mean - np.linalg.slogdet(product)[1] / n_channels).mean(axis=1)

    @cached_property
    def _default_innovation_filters(self) -> Array:
        return self._compute_innovation_filters(self.precision)

    def _compute_innovation_filters(self, precision: Array) -> Array:
        filters = precision @ self.directions
        full_variance = (self.directions * (self.precision @ self.directions)).sum(
            axis=-2, keepdims=True
        )
        variance = (self.directions * filters).sum(axis=-2, keepdims=True)
        return filters / np.sqrt(np.maximum(variance, 1e-6 * full_variance))

    def _add_noise_floor(self, covariances: Array) -> Array:
        """Scale to unit power in the median channel, and add `power_floor` to every channel."""
        total = np.diagonal(covariances, axis1=-2, axis2=-1).sum(axis=1)
        scale = _compute_median(total, axis=-1)[:, None, None, None] + 1e-60
        return covariances / scale + self.power_floor * np.eye(covariances.shape[-1])


def project_out_directions(precision: Array, directions: Array) -> Array:
    """Return the precision given unbounded variance in `directions` `(C, k)`."""
    filters = precision @ directions
    return precision - filters @ np.linalg.pinv(directions.T @ filters) @ filters.mT


def _compute_pairwise_contrasts(matrix: Array) -> Array:
    """Return dᵀMd for the difference d of every pair of channels."""
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    return diagonal[..., :, None] + diagonal[..., None, :] - matrix - matrix.mT


def _compute_median(values: Array, axis: int) -> Array:
    """Return `np.median`, which takes ten times as long on the few values of one live window."""
    ranked, n = np.sort(values, axis=axis), values.shape[axis]
    return (ranked.take((n - 1) // 2, axis) + ranked.take(n // 2, axis)) / 2
