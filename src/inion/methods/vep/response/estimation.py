"""Response model estimation: causal VAR whitening, spatial components and posterior templates.

VAR is vector autoregression. `order` is its number of lags, and `t` holds the time of each
whitened sample in seconds after stimulus onset.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from inion.core.recording import Array, Indices
from inion.methods.linalg import (
    compute_gram,
    compute_principal_axes,
    compute_whitener,
    solve_generalised_eigenvectors,
)
from inion.methods.vep.response.prior import ResponsePrior
from inion.methods.vep.response.regression import BayesianRegression, ClassSums
from inion.paradigms.task import Task
from inion.preprocessing.filters import LineNoiseFilter, Tensor, get_namespace, normalise_power

MAX_CHANNELS = 12  # more are reduced first, as one block has too few samples to fit their VAR
_NOISE_FLOOR = 0.01  # fraction of the in-band power; whitening amplifies nothing below it
_DEFAULT_RESPONSE_VARIANCE = 0.125  # relative to unit-variance white noise
_LAG_RIDGE = 30.0  # ridge on the longer lags, which decays with the sample count
_LAG_RIDGE_SAMPLES = 3000  # sample count at which that ridge is halved


def stack_lags(X: Tensor, order: int) -> Tensor:
    """Stack each sample on the `order` samples before it.

    `X` is `(..., n_channels, n_times)`; the result is
    `(..., (order + 1)·n_channels, n_times - order)`.
    """
    n_times = X.shape[-1]
    lags = [X[..., order - lag : n_times - lag] for lag in range(order + 1)]
    return get_namespace(X).concat(lags, axis=-2)


def fit_innovation_filter(covariance: Array, n_channels: int) -> Array:
    """Return the matrix that maps lag-stacked noise of this covariance to unit white noise.

    Its taps sum to zero, so it rejects a DC offset.
    """
    size = len(covariance)
    differences = np.eye(size - n_channels, size) - np.eye(size - n_channels, size, n_channels)
    difference_covariance = differences @ covariance @ differences.T
    current, past = slice(n_channels), slice(n_channels, None)
    prediction = np.linalg.solve(
        difference_covariance[past, past], difference_covariance[past, current]
    )
    error = differences[current] - prediction.T @ differences[past]
    return compute_whitener(error @ covariance @ error.T).T @ error


def invert_whitening(whitened: Array, whitening: Array) -> Array:
    """Return signals `(n, n_channels, order + n_times)` whose innovations are `whitened`.

    The first `order` samples are zero.
    """
    n_channels = len(whitening)
    order = whitening.shape[1] // n_channels - 1
    inverse, history_taps = np.linalg.pinv(whitening[:, :n_channels]), whitening[:, n_channels:]
    signal = np.zeros((len(whitened), order + whitened.shape[-1], n_channels))
    for index in range(whitened.shape[-1]):
        previous = signal[:, index : index + order][:, ::-1].reshape(len(whitened), -1)
        signal[:, index + order] = (whitened[..., index] - previous @ history_taps.T) @ inverse.T
    return signal.mT


def remove_prominent_line_noise(whitened: Tensor, task: Task, threshold: float) -> Tensor:
    """Remove line noise from rows where its power exceeds about `threshold` times the noise floor.

    Other rows keep those frequencies, which may hold harmonics of the response.
    """
    xp, line_frequencies = get_namespace(whitened), task.mains
    clean = LineNoiseFilter(task.sfreq, line_frequencies)(whitened)
    line_noise, n_removed = whitened - clean, 1 + 4 * len(line_frequencies)
    line_power, residual_power = (
        xp.sum(part * part, axis=-1, keepdims=True) for part in (line_noise, clean)
    )
    power_ratio = (
        line_power / (residual_power + 1e-60) * max(whitened.shape[-1] - n_removed, 1) / n_removed
    )
    return clean + line_noise / (1 + (power_ratio / threshold) ** 4)


class Scatter(NamedTuple):
    """Σ x·xᵀ over the samples of lag-stacked trials, and the sample count."""

    matrix: Array
    n_samples: float


class ResponseFit(NamedTuple):
    """The response model fitted under one prior."""

    log_evidence: float  # nats, relative to no response
    whitening: Array  # (n_components, (order + 1)·n_channels)
    templates: Array  # (n_classes, n_components, n_times)
    rms: float  # of the whitened trials


def normalise_trials(X: Array, task: Task) -> Array:
    """Remove line noise and scale each trial to unit in-band power, so trials have equal weight."""
    X = LineNoiseFilter(task.sfreq, task.mains)(X)
    power = np.mean(_compute_in_band_dct(X, task) ** 2, axis=(-2, -1), keepdims=True)
    return X / (np.sqrt(power) + 1e-30)


def _compute_in_band_dct(X: Array, task: Task) -> Array:
    """Return the DCT, zeroed outside the stimulus band. It leaks less drift than the DFT."""
    frequencies = [stimulus.frequency or 10 for stimulus in task.stimuli]
    bin_frequencies = np.arange(X.shape[-1]) * task.sfreq / 2 / X.shape[-1]
    in_band = (bin_frequencies >= 0.7 * min(frequencies)) & (
        bin_frequencies <= max(36, 1.2 * max(frequencies))
    )
    return fft.dct(X, norm="ortho") * in_band


def reduce_channels(X: Array, y: Indices, prior: ResponsePrior, task: Task) -> Array:
    """Return at most `MAX_CHANNELS` spatial filters (rows) that maximise the response's SNR.

    Their outputs have unit power. Up to `MAX_CHANNELS` channels give the identity.
    """
    n_channels = X.shape[1]
    if n_channels <= MAX_CHANNELS:
        return np.eye(n_channels)
    filtered = fft.idct(_compute_in_band_dct(X, task), norm="ortho")[..., -prior.shared.shape[1] :]
    sums, counts = ClassSums.from_trials(list(filtered), np.eye(task.n_commands)[y])
    regression = BayesianRegression(prior, counts)
    signal = compute_gram(
        regression.compute_explained_factor(
            regression.compute_products(sums), _DEFAULT_RESPONSE_VARIANCE
        )
    )
    covariance = compute_gram(filtered).mean(axis=0) / filtered.shape[-1]
    return solve_generalised_eigenvectors(
        signal, covariance + 0.003 * np.eye(n_channels), MAX_CHANNELS
    )


def compute_lagged_scatter(trials: Sequence[Array], weights: Array, order: int) -> Scatter:
    """Compute the weighted scatter of lag-stacked trials, each `(n_channels, n_times)`.

    The scatter of zero-padded trials is block-Toeplitz, hence cheap. The padding's contribution
    is then subtracted.
    """
    padding = np.zeros((len(trials[0]), order))
    scaled = [np.sqrt(weight) * trial for trial, weight in zip(trials, weights, strict=True)]
    joined = np.hstack([part for trial in scaled for part in (trial, padding)])
    lags, n_times = np.arange(order + 1), joined.shape[1]
    lagged_products = np.stack([joined[:, lag:] @ joined[:, : n_times - lag].T for lag in lags])
    blocks = np.concatenate([lagged_products[:0:-1].mT, lagged_products])[
        order + lags - lags[:, None]
    ]
    edges = [[(padding, trial[:, :order]), (trial[:, -order:], padding)] for trial in scaled]
    padded = np.moveaxis(np.array(edges), 2, 3).reshape(-1, len(padding), 2 * order)
    padding_scatter = compute_gram(concatenate_classes(stack_lags(padded, order)))
    n_samples = np.dot(weights, [trial.shape[1] - order for trial in trials])
    return Scatter(
        blocks.swapaxes(1, 2).reshape(padding_scatter.shape) - padding_scatter, float(n_samples)
    )


def compute_lagged_sums(trials: Sequence[Array], class_weights: Array, order: int) -> ClassSums:
    """Sum lag-stacked trials by class, with `class_weights` `(n_trials, n_classes)`."""
    return ClassSums.from_trials(
        [stack_lags(trial.astype("f4"), order) for trial in trials], class_weights
    )


def concatenate_classes(per_class: Array) -> Array:
    """Reshape `(n_classes, n_rows, n_times)` to `(n_rows, n_classes·n_times)`."""
    return per_class.swapaxes(0, 1).reshape(per_class.shape[1], -1)


def fit_noise_whitening(scatter: Scatter, order: int, explained: Array | float = 0.0) -> Array:
    """Return the filter that whitens the noise: `scatter` minus the response's `explained` part."""
    n_channels = len(scatter.matrix) // (order + 1)
    lag = np.arange(order + 1).repeat(n_channels) / order
    floor = _NOISE_FLOOR + _LAG_RIDGE * lag**2 * len(lag) / (scatter.n_samples + _LAG_RIDGE_SAMPLES)
    noise = (scatter.matrix - explained) / scatter.n_samples + np.diag(floor)
    return fit_innovation_filter(noise, n_channels)


def compute_whitened_rms(scatter: Scatter, whitening: Array) -> float:
    power = (whitening @ scatter.matrix * whitening).sum() / scatter.n_samples / len(whitening)
    return float(np.sqrt(power))


def whiten_trials(trials: Sequence[Array], scatter: Scatter, order: int) -> list[Array]:
    """Whiten trials without using labels, and scale them to equal power."""
    whitening = fit_noise_whitening(scatter, order)
    rms = compute_whitened_rms(scatter, whitening)
    return [normalise_power(whitening @ stack_lags(trial, order)) * rms for trial in trials]


def fit_response(
    prior: ResponsePrior, sums: ClassSums, scatter: Scatter, t: Array, order: int
) -> ResponseFit:
    """Fit the noise whitening, the response's spatial components and their posterior templates."""
    regression = BayesianRegression(prior, sums.counts)
    products = regression.compute_products(sums.sums)
    explained = compute_gram(
        regression.compute_explained_factor(products, _DEFAULT_RESPONSE_VARIANCE)
    )
    whitening = fit_noise_whitening(scatter, order, explained)
    whitening = compute_principal_axes(whitening @ explained @ whitening.T) @ whitening
    evidence, templates = _compute_posterior_templates(
        regression, whitening @ products, sums.apply_matrix(whitening), t
    )
    return ResponseFit(evidence, whitening, templates, compute_whitened_rms(scatter, whitening))


def fit_templates(prior: ResponsePrior, sums: ClassSums, t: Array) -> Array:
    """Return templates `(n_classes, n_rows, n_times)` of whitened `sums`, in the same row basis."""
    regression = BayesianRegression(prior, sums.counts)
    products = regression.compute_products(sums.sums)
    axes = compute_principal_axes(
        compute_gram(regression.compute_explained_factor(products, _DEFAULT_RESPONSE_VARIANCE))
    )
    _, templates = _compute_posterior_templates(
        regression, axes @ products, sums.apply_matrix(axes), t
    )
    return axes.T @ templates


def _compute_posterior_templates(
    regression: BayesianRegression, products: Array, whitened: ClassSums, t: Array
) -> tuple[float, Array]:
    """Return the log evidence and the templates, with each component's variance set by ML-II."""
    evidence, total_variances = regression.optimize_variances(products)
    variances = total_variances / 2  # the unconstrained component gets the other half
    templates = regression.compute_posterior_mean(products, variances).astype(float)
    # Class-specific variance is concentrated at the onset.
    free_variances = variances[:, None] * (0.5 + np.exp(-np.maximum(t - 0.15, 0) / 0.3))
    for template, total, count in zip(templates, *whitened, strict=True):
        observed, variance = template[:, : len(count)], free_variances[:, : len(count)]
        observed += variance / (variance * count + 1) * (total - count * observed)
    return float(evidence.sum()), templates
