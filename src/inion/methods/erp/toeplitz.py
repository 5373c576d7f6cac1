"""A linear discriminant for ERPs in stationary noise (after Sosulski and Tangermann 2022).

A trial's covariance is then block-Toeplitz: one matrix per lag, which a few dozen trials can
estimate, and which is inverted per frequency. Online expectation maximisation adapts the class
means (after Kindermans et al. 2012).
"""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy

from inion.core.recording import Array, Indices
from inion.methods.base import OnlineTrial
from inion.methods.erp.response_prior import (
    build_response_prior,
    compute_lagged_covariances,
    compute_mean_autocovariance,
    estimate_posterior_responses,
    extract_waveforms,
    fit_whitening,
)
from inion.methods.features.linear_model import LinearFeatureMethod
from inion.methods.linalg import (
    compute_class_means,
    compute_gram,
    invert_psd,
    map_in_chunks,
    shrink_covariance,
)
from inion.methods.stored import Stored
from inion.paradigms import Paradigm
from inion.paradigms.responses import EvokedResponse
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, get_namespace, normalise_power

_MAX_LAG_SAMPLES = 6  # decimated samples, of about 23 ms each


def solve_toeplitz(lagged: Array, shrinkage: float, patterns: Array) -> Array:
    """Multiply `patterns` `(n, n_channels, n_times)` by the inverse noise covariance.

    `lagged` `(n_times, n_channels, n_channels)` holds the covariance at each lag. It is tapered,
    and the block-Toeplitz matrix is approximated by its circulant embedding.
    """
    n_times, n_channels, _ = lagged.shape
    tapered = lagged * (1 - np.arange(n_times) / n_times)[:, None, None]
    one_sided = np.fft.rfft(tapered, 2 * n_times, axis=0)
    ridge = (shrinkage * np.trace(lagged[0]) / n_channels + 1e-9) * np.eye(n_channels)
    spectra = one_sided + one_sided.conj().mT - lagged[0] + ridge
    solved = np.linalg.solve(spectra, np.fft.rfft(patterns, 2 * n_times).T)
    return np.fft.irfft(solved.T)[..., :n_times]


class ToeplitzLDA(LinearFeatureMethod):
    """Linear discriminant analysis of the ERP waveform, with block-Toeplitz noise covariance.

    Parameters
    ----------
    task : Task
    shrinkage : float
        The fraction of the mean channel variance that is added to the covariance's diagonal.
    """

    temperature_penalty = 2.0  # the scores are log-likelihood ratios already

    artefact_shrinkage = Stored("artefact_shrinkage", 3.0)
    # Probability of each latency offset, in decimated samples centred on 0
    latency_prior = Stored[tuple[float, ...]]("latency_prior", (0.02, 0.23, 0.5, 0.23, 0.02))
    latency_sharpness = Stored("latency_sharpness", 1.5)  # compensates the response's shrinkage
    ema_window = Stored("ema_window", 2400)  # trials
    refit_interval = Stored("refit_interval", 6)  # online trials
    # Sufficient statistics of the weights. Models of format 1 lack them.
    class_means_ = Stored[Any]("class_means")
    class_counts_ = Stored[Array]("class_counts")
    lagged_covariances_ = Stored[Array]("lagged_covariances")
    response_prior_ = Stored[tuple[Array, Array]]("response_prior")
    n_unlabelled_trials_ = Stored[int]("n_unlabelled_trials")

    def __init__(self, task: Task, shrinkage: float = 0.3) -> None:
        self.task = task
        self.shrinkage = shrinkage

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return isinstance(paradigm.response, EvokedResponse)

    def fit_features(self, X: Array) -> Array:
        waveforms = fit_whitening(self, X)
        self.response_prior_, self.n_unlabelled_trials_ = build_response_prior(self), 0
        return map_in_chunks(lambda chunk: [self._shrink_artefacts(chunk)], waveforms)[0]

    def extract_features(self, X: Tensor) -> Tensor:
        return self._shrink_artefacts(extract_waveforms(self, X))

    def fit_classifier(self, waveforms: Array, y: Indices) -> None:
        self.class_means_ = compute_class_means(waveforms, y, self.task.n_classes)
        self.class_counts_ = np.bincount(y, minlength=self.task.n_classes).astype(float)
        self.lagged_covariances_ = compute_lagged_covariances(waveforms - self.class_means_[y])
        self._solve_weights()

    def score_features(self, waveforms: Tensor) -> Tensor:
        """Return scores `(n_trials, n_classes)`, marginalised over each trial's latency."""
        xp, shape = get_namespace(waveforms), (-1, len(self.latency_prior), self.task.n_classes)
        by_latency = self.latency_sharpness * xp.reshape(super().score_features(waveforms), shape)
        peak = xp.max(by_latency, axis=1)
        total = xp.sum(xp.exp(by_latency - peak[:, None, :]), axis=1)
        return (peak + xp.log(total)) / self.latency_sharpness

    def adapted(self, trial: OnlineTrial) -> Self:
        if self.class_means_ is None:
            return self
        model = self._update_statistics(trial.X[None], trial.probabilities[None], self.ema_window)
        model.n_unlabelled_trials_ += 1
        if model.n_unlabelled_trials_ % self.refit_interval == 0:
            model._solve_weights()
        return model

    def refreshed(self, X: Array, y: Indices, people: Indices) -> Self:
        """Return an updated copy. Earlier data weighs at most `max(4·len(y), ema_window / 5)`."""
        if self.class_means_ is None:
            return self.rescaled(X, y)
        max_trials = len(y) + max(4 * len(y), self.ema_window // 5)
        model, X = copy.copy(self), X[..., : self.task.n_times]
        model.class_means_ = self._align_class_means(self.extract_features(X), y)
        model = model._update_statistics(X, np.eye(len(self.class_counts_))[y], max_trials)
        model._solve_weights()
        model.scaler_ = model.scaler_.drop_validation_estimates()
        return model

    def _align_class_means(self, waveforms: Array, y: Indices) -> Array:
        """Return the class means, shifted if the trials show a significant marker-delay change."""
        lags = np.arange(-_MAX_LAG_SAMPLES, _MAX_LAG_SAMPLES + 1)
        scores = [self.score_features(np.roll(waveforms, -lag, axis=-1)) for lag in lags]
        log_likelihoods = scipy.special.log_softmax(scores, axis=2)[:, np.arange(len(y)), y]
        gains = np.subtract(log_likelihoods, log_likelihoods[_MAX_LAG_SAMPLES])
        is_significant = gains.sum(axis=1) > 2 * np.sqrt((gains**2).sum(axis=1))
        lag = lags[np.argmax(gains.sum(axis=1) * is_significant)] if is_significant.any() else 0
        return np.roll(self.class_means_, lag, axis=-1)

    def _update_statistics(self, X: Array, class_weights: Array, max_trials: int) -> Self:
        """Return a copy updated with `X`, soft-labelled by `class_weights` `(n, n_classes)`.

        Earlier trials are down-weighted so that the total weight is at most `max_trials`.
        """
        model, waveforms = copy.copy(self), self.extract_features(X)
        previous_counts = self.class_counts_ * min(
            (max_trials - len(X)) / self.class_counts_.sum(), 1
        )
        model.class_counts_ = previous_counts + class_weights.sum(axis=0)
        sums = previous_counts[:, None, None] * self.class_means_ + np.tensordot(
            class_weights.T, waveforms, axes=1
        )
        model.class_means_ = sums / np.maximum(model.class_counts_, 1e-9)[:, None, None]
        noise = compute_lagged_covariances(
            waveforms - np.tensordot(class_weights, model.class_means_, axes=1)
        )
        fraction, scale = len(X) / model.class_counts_.sum(), self.scaler_.inverse_temperature
        model.lagged_covariances_ = self.lagged_covariances_ + fraction * (
            noise - self.lagged_covariances_
        )
        # An inverse temperature above 1 compensates the prior's shrinkage, which decays with data.
        model.scaler_ = replace(
            self.scaler_, inverse_temperature=scale / np.maximum(scale, 1) ** fraction
        )
        return model

    def _solve_weights(self) -> None:
        """Set the weights of each class against the most frequent one, at each latency offset."""
        autocovariance = compute_mean_autocovariance(self.lagged_covariances_)
        patterns = estimate_posterior_responses(
            self.class_means_, self.class_counts_, autocovariance, *self.response_prior_
        )
        patterns -= patterns[self.class_counts_.argmax()].copy()
        centre = np.average(self.class_means_ - patterns, axis=0, weights=self.class_counts_)
        weights = solve_toeplitz(self.lagged_covariances_, self.shrinkage, patterns)
        energies, n_times = (patterns * weights).sum(axis=(1, 2)), patterns.shape[-1]
        padded = np.pad(weights, ((0, 0), (0, 0), (len(self.latency_prior) // 2,) * 2))
        shifted = np.array(
            [padded[..., start : start + n_times] for start in range(len(self.latency_prior))]
        )
        log_prior = np.log(self.latency_prior)[:, None] / self.latency_sharpness
        self.weights_ = shifted.reshape(-1, centre.size).T
        self.intercepts_ = (log_prior - energies / 2).ravel() - centre.ravel() @ self.weights_

    def _shrink_artefacts(self, whitened: Tensor) -> Tensor:
        """Attenuate spatial directions of unusually high power within a trial, such as blinks."""
        return normalise_power(
            invert_psd(shrink_covariance(compute_gram(whitened), self.artefact_shrinkage))
            @ whitened
        )
