"""Whitened ERP waveforms, and a Gaussian process prior on the evoked response."""

import numpy as np
import scipy

from inion.core.channels import get_channel_positions
from inion.core.errors import ParameterError
from inion.core.recording import Array, Indices
from inion.methods.features.covariance import compute_inverse_root
from inion.methods.features.linear_model import LinearFeatureMethod
from inion.methods.features.spatial_filters import compute_channel_gains, compute_pca_filters
from inion.methods.linalg import (
    apply_to_eigenvalues,
    compute_class_means,
    compute_gram,
    compute_principal_axes,
    map_in_chunks,
    shrink_covariance,
)
from inion.preprocessing.filters import Tensor, normalise_power

ERP_BAND = (0.5, 15.0)  # Hz
_MAX_CHANNELS = 64
_MAX_WINDOW_SECONDS = 30.0  # the prior's cost is cubic in the window length
_P300_SITES = ("Fz", "Cz", "P3", "Pz", "P4", "PO7", "Oz", "PO8")
_OFF_SITE_VARIANCE_RATIO = 0.2  # prior variance outside the span of those sites, relative to inside
_RESPONSE_VARIANCE = 0.008  # in a whitened channel, at the peak latency
_LATENCY_SECONDS, _LATENCY_STD_SECONDS, _LENGTH_SCALE_SECONDS = 0.33, 0.17, 0.025


def extract_waveforms(method: LinearFeatureMethod, X: Tensor) -> Tensor:
    """Return `(n_trials, n_components, n_decimated)` at unit power, so no artefact dominates."""
    return normalise_power(method.apply_filters(X)[:, 0, :, :])


def fit_whitening(method: LinearFeatureMethod, X: Array) -> Array:
    """Set the spatial whitening filters of `method` from `X`, and return the whitened waveforms."""
    task = method.task
    if task.window > _MAX_WINDOW_SECONDS:
        raise ParameterError(
            f"`window` is {task.window:g} s, but an ERP window may last "
            f"{_MAX_WINDOW_SECONDS:g} s at most.",
            parameter="window",
        )
    method.set_bands((ERP_BAND,), order=2)
    method.spatial_filters_ = compute_channel_gains(X)
    if X.shape[1] > _MAX_CHANNELS:
        sites = method.spatial_filters_[_find_p300_channels(task.ch_names)]
        method.spatial_filters_ = np.vstack(
            [sites, compute_pca_filters(X, _MAX_CHANNELS - len(sites))]
        )
    [waveforms] = map_in_chunks(lambda chunk: [extract_waveforms(method, chunk)], X)
    whitener = compute_inverse_root(shrink_covariance(compute_gram(waveforms).mean(axis=0), 0.01))
    method.spatial_filters_ = whitener @ method.spatial_filters_
    return normalise_power(whitener @ waveforms)


def build_response_prior(method: LinearFeatureMethod) -> tuple[Array, Array]:
    """Build the spatial and temporal prior covariances of a whitened response.

    The response is smooth, with peak variance 0.33 s after the event. On a large montage the
    variance is concentrated at the standard P300 sites, so other channels need evidence to count.
    """
    task, spatial = method.task, np.eye(len(method.spatial_filters_))
    if len(sites := _find_p300_channels(task.ch_names)):
        site_basis = np.linalg.qr(np.linalg.pinv(method.spatial_filters_)[sites].T)[0]
        on_site = (1 - _OFF_SITE_VARIANCE_RATIO) * compute_gram(site_basis)
        spatial = _OFF_SITE_VARIANCE_RATIO * spatial + on_site
    times = task.tmin + np.arange(0, task.n_window, method.decimation_) / task.sfreq
    envelope = np.sqrt(
        np.exp(-0.5 * ((times - _LATENCY_SECONDS) / _LATENCY_STD_SECONDS) ** 2) + 0.02
    )
    envelope /= envelope.max()
    temporal = np.outer(envelope, envelope) * _build_gaussian_kernel(times, _LENGTH_SCALE_SECONDS)
    return _RESPONSE_VARIANCE * spatial, temporal


def estimate_posterior_responses(
    means: Array, counts: Array | Indices, autocovariance: Array, spatial: Array, temporal: Array
) -> Array:
    """Estimate the denoised differences between class `means` `(n_classes, n_channels, n_times)`.

    This is Gaussian process regression with a prior that is separable in space and time. Two
    fixed-point steps on the marginal likelihood first adapt the prior to the components and
    latencies at which the classes differ. `autocovariance` `(n_times,)` is that of the noise.
    """
    contrasts = scipy.linalg.helmert(len(means))
    observed, n_contrasts = np.tensordot(contrasts, means, axes=1), len(contrasts)
    noise = scipy.linalg.toeplitz(autocovariance) + 0.5 * np.eye(len(autocovariance))
    noise *= 1.5 * np.mean(1 / np.maximum(counts, 0.1))  # overlapping trials are not independent
    whitener = np.linalg.inv(np.linalg.cholesky(noise))
    initial_spatial, smoother = spatial, _build_gaussian_kernel(np.arange(len(noise)), 2.0)
    for step in range(3):
        spatial_values, U = np.linalg.eigh(spatial)
        temporal_values, V = np.linalg.eigh(whitener @ temporal @ whitener.T)
        V, precision = whitener.T @ V, 1 / (np.outer(spatial_values, temporal_values) + 1)
        solved = U @ ((U.T @ observed @ V) * precision) @ V.T
        posterior = spatial @ solved @ temporal
        if step == 2:
            break
        # Each factor grows where it explains more variance than the prior expects.
        explained = (solved * posterior).sum(axis=(0, 1))
        expected = n_contrasts * ((temporal @ V) * V) @ (spatial_values @ precision)
        gain = np.sqrt(
            (np.maximum(smoother @ explained, 0) + 1) / (np.maximum(smoother @ expected, 0) + 1)
        )
        root = (U * np.sqrt(n_contrasts * precision @ temporal_values + 3 / spatial_values)) @ U.T
        target = (posterior @ solved.mT).sum(axis=0) @ spatial + 3 * initial_spatial
        inverse_root = np.linalg.inv(root)
        spatial = inverse_root @ apply_to_eigenvalues(root @ target @ root, np.sqrt) @ inverse_root
        temporal = temporal * np.outer(gain, gain)
    return np.tensordot(contrasts.T, posterior, axes=1)


def compute_principal_responses(
    method: LinearFeatureMethod, waveforms: Array, y: Indices
) -> tuple[Array | None, Array]:
    """Return the spatial filters (as in xDAWN) and time courses of the largest class differences.

    The filters are None for up to 8 channels.
    """
    n_classes, (_, n_channels, n_times) = method.task.n_classes, waveforms.shape
    autocovariance = compute_mean_autocovariance(
        compute_lagged_covariances(waveforms[:: len(waveforms) // 60 + 1])
    )
    means, counts = (
        compute_class_means(waveforms, y, n_classes),
        np.bincount(y, minlength=n_classes),
    )
    responses = estimate_posterior_responses(
        means, counts, autocovariance, *build_response_prior(method)
    )
    time_courses = np.linalg.svd(np.concatenate(responses), full_matrices=False)[2]
    filters = (
        compute_principal_axes(compute_gram(responses).sum(axis=0))[:8] if n_channels > 8 else None
    )
    return filters, time_courses[: min(3 * (n_classes - 1), 8)] * np.sqrt(n_times)


def compute_lagged_covariances(waveforms: Array) -> Array:
    """Compute cross-covariances `(n_times, n_channels, n_channels)` at each lag from 0."""
    n_trials, _, n_times = waveforms.shape
    n_fft, total = scipy.fft.next_fast_len(2 * n_times, real=True), np.zeros(1, complex)
    for chunk in np.array_split(waveforms, waveforms.size // (1 << 19) + 1):
        spectra = np.ascontiguousarray(np.fft.rfft(chunk, n_fft).transpose(2, 1, 0))
        total = total + spectra @ spectra.conj().mT
    return np.fft.irfft(total, n_fft, axis=0)[:n_times] / (n_trials * n_times)


def compute_mean_autocovariance(lagged: Array) -> Array:
    """Average the autocovariance over channels, and apply a Bartlett taper."""
    return (
        np.einsum("tcc->t", lagged) / lagged.shape[1] * (1 - np.arange(len(lagged)) / len(lagged))
    )


def _build_gaussian_kernel(times: Array | Indices, width: float) -> Array:
    """Build a Gaussian kernel, truncated at 8 widths to avoid slow subnormal arithmetic."""
    distances = np.abs(np.subtract.outer(times, times)) / width
    return np.exp(-0.5 * np.minimum(distances, 8) ** 2) * (distances < 8)


def _find_p300_channels(ch_names: tuple[str, ...]) -> Indices:
    """Return the channels nearest to `_P300_SITES`, or none for a small or unnamed montage."""
    if (
        len(ch_names) <= len(_P300_SITES)
        or np.isnan(positions := get_channel_positions(ch_names)).all()
    ):
        return np.empty(0, int)
    distances = np.linalg.norm(get_channel_positions(_P300_SITES)[:, None] - positions, axis=-1)
    return np.unique(np.nanargmin(distances, axis=1))
