"""SSVEP detection without phase locking, as with free-running LEDs or a sliding window.

At each harmonic, the channels' Fourier coefficient is modelled as Gaussian. Its noise covariance is
estimated from neighbouring frequencies of the same window, so it tracks muscle activity; the
response covariance comes from calibration. A score is the log-likelihood ratio.
"""

import copy
from functools import lru_cache
from typing import Self

import numpy as np

from inion.core.recording import Array, Indices
from inion.core.validation import SmallPositiveInt
from inion.methods.base import Method, OnlineTrial
from inion.methods.features.spatial_filters import select_posterior_channels
from inion.methods.linalg import (
    apply_to_eigenvalues,
    compute_gram,
    compute_log_determinant,
    compute_trace,
    invert_psd,
    shrink_covariance,
    solve_generalised_eigenvectors,
)
from inion.methods.stored import Stored
from inion.paradigms import Paradigm
from inion.paradigms.responses import SteadyStateResponse
from inion.paradigms.task import Task
from inion.preprocessing.filters import LineNoiseFilter, Tensor, get_namespace, normalise_power

_MAX_CHANNELS = 12


class Spectral(Method):
    """Multichannel likelihood-ratio test at each harmonic. It needs no calibration.

    Parameters
    ----------
    task : Task
    n_harmonics : int
        The number of harmonics of each stimulus frequency, including the fundamental.
    """

    needs_stimuli = True
    min_trials = 0
    learns_idle = False
    stops_early = True
    needs_phase = False
    default_inverse_temperature = 0.5

    spatial_filters_ = Stored[Array]("spatial_filters")
    noise_covariance_ = Stored[Array]("noise_covariance")
    response_covariance_ = Stored[Array]("response_covariance")
    # Sums over trials: the noise; and by class, the excess power, its weight and the trial count.
    sufficient_statistics_ = Stored[tuple[Array, ...] | None]("sufficient_statistics")
    is_calibrated_ = Stored[bool]("is_calibrated")
    # Response power, relative to the noise, in directions that calibration did not observe.
    unmodelled_response_fraction_ = Stored[float]("unmodelled_response_fraction")
    # Hz on either side of a harmonic, and the minimum and maximum number of bins.
    neighbourhood = Stored("neighbourhood", (5.0, 3, 16))
    noise_prior_weight = Stored("noise_prior_weight", 3)  # observations per channel
    min_update_confidence = Stored("min_update_confidence", 0.9)
    update_decay = Stored("update_decay", 0.99)  # of the sums, per unlabelled trial
    min_update_trials = Stored("min_update_trials", 8)  # before uncalibrated sums are used

    def __init__(self, task: Task, n_harmonics: SmallPositiveInt = 3) -> None:
        self.task = task
        self.n_harmonics = n_harmonics

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return isinstance(paradigm.response, SteadyStateResponse)

    def learn(self, X: Array, y: Indices, people: Indices) -> None:
        self.spatial_filters_ = self._reduce_channels(X, y)
        task, n_channels = self.task, len(self.spatial_filters_)
        self.noise_covariance_ = np.tile(
            np.eye(n_channels), (task.n_commands, self.n_harmonics, 1, 1)
        )
        self.response_covariance_ = np.zeros_like(self.noise_covariance_)
        self.sufficient_statistics_ = None
        self.is_calibrated_, self.unmodelled_response_fraction_ = False, 0.5
        if len(y):
            spectra = self._compute_spectra(X)
            self._set_noise((spectra[1] / compute_trace(spectra[1])).sum(axis=0))
            self._accumulate_trials(spectra, y, X.shape[-1], decay=0, min_trials=0)

    def adapted(self, trial: OnlineTrial) -> Self:
        """Return an updated copy if the trial's confidence is at least `min_update_confidence`."""
        label = trial.probabilities.argmax(axis=0, keepdims=True)
        if (
            label[0] >= self.task.n_commands
            or trial.probabilities.max() < self.min_update_confidence
        ):
            return self
        model = copy.copy(self)
        model._accumulate_trials(
            self._compute_spectra(trial.X[None]),
            label,
            trial.X.shape[-1],
            self.update_decay,
            self.min_update_trials,
        )
        return model

    def refreshed(self, X: Array, y: Indices, people: Indices) -> Self:
        """Return a copy updated with labelled trials; earlier trials get half their weight."""
        model, is_command = copy.copy(self.rescaled(X, y)), y < self.task.n_commands
        if is_command.any():
            spectra = self._compute_spectra(X[is_command, :, : self.task.n_times])
            model._accumulate_trials(
                spectra, y[is_command], self.task.n_times, 0.5, self.min_update_trials
            )
        return model

    def _accumulate_trials(
        self, spectra: tuple[Array, Array], y: Indices, n_times: int, decay: float, min_trials: int
    ) -> None:
        """Add trials to `decay` times the sums, and refit once the sums hold `min_trials`."""
        (signal, background), rows = spectra, np.arange(len(y))
        noise = self._estimate_noise(background, n_times)[rows, y]
        window_fraction = self._compute_window_fraction(n_times)
        weight = window_fraction / compute_trace(noise)  # down-weights noisy and short trials
        excess = (compute_gram(signal[rows, y]) / 2 - noise) / window_fraction * weight
        membership = np.eye(self.task.n_commands)[y].T
        by_class = (
            np.tensordot(membership, values, axes=1) for values in (excess, weight, weight**0)
        )
        sums = [(background / compute_trace(background)).sum(axis=0), *by_class]
        if self.sufficient_statistics_:
            sums = [
                new + decay * old
                for new, old in zip(sums, self.sufficient_statistics_, strict=True)
            ]
        noise, excess, weight, counts = self.sufficient_statistics_ = tuple(sums)
        if counts[:, 0].sum() >= min_trials:
            self._set_noise(noise)
            class_means, pooled = excess / (weight + 1e-30), excess.sum(axis=0) / weight.sum(axis=0)
            self.response_covariance_ = _truncate_rank(
                (counts * class_means + 8 * pooled) / (counts + 8), self.noise_covariance_
            )

    def _set_noise(self, total: Array) -> None:
        self.noise_covariance_ = (
            shrink_covariance(total / compute_trace(total), 1e-3) * total.shape[-1]
        )
        self.is_calibrated_, self.unmodelled_response_fraction_ = True, 0.05

    def _compute_window_fraction(self, n_times: int) -> float:
        """Return the length of a padded window of `n_times` as a fraction of the full window."""
        return (n_times - self.task.n_lead) / self.task.n_window

    def scores(self, X: Tensor) -> Tensor:
        xp, (signal, background) = get_namespace(X), self._compute_spectra(X)
        noise = self._estimate_noise(background, X.shape[-1])
        window_fraction = self._compute_window_fraction(X.shape[-1])
        active = (1 + self.unmodelled_response_fraction_ * window_fraction) * noise + xp.asarray(
            self.response_covariance_ * window_fraction
        )
        gain = (
            xp.sum(signal * ((invert_psd(noise) - invert_psd(active)) @ signal), axis=(-2, -1)) / 2
        )
        return xp.sum(
            gain + compute_log_determinant(noise) - compute_log_determinant(active), axis=2
        )

    def _reduce_channels(self, X: Array, y: Indices) -> Array:
        """Return up to 12 filters of highest SNR or, without trials, the posterior channels."""
        task, identity = self.task, np.eye(X.shape[1])
        if X.shape[1] <= _MAX_CHANNELS or not len(y):
            return select_posterior_channels(task.ch_names, _MAX_CHANNELS)
        basis = self._get_fourier_basis(task.n_window)
        signal, background = 0 * identity, 0 * identity
        for trial, label in zip(X[..., task.n_lead :], y, strict=True):
            coefficients = normalise_power(np.tensordot(trial, basis[:, label], axes=1), (0, 1, 2))
            signal += compute_gram(coefficients[..., :2].reshape(len(trial), -1))
            background += compute_gram(coefficients[..., 2:].reshape(len(trial), -1))
        return solve_generalised_eigenvectors(
            signal, shrink_covariance(background, 0.01), _MAX_CHANNELS
        )

    def _compute_spectra(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Return the coefficients and the neighbouring bins' covariance, per class and harmonic.

        The shapes are `(n_trials, n_commands, n_harmonics, n_channels)` followed by 2 (cosine,
        sine) and by `n_channels`.
        """
        xp = get_namespace(X)
        window = xp.asarray(self.spatial_filters_) @ X[..., self.task.n_lead :]
        basis = self._get_fourier_basis(window.shape[-1])
        flat = window @ xp.asarray(basis.reshape(len(basis), -1))
        split = xp.reshape(flat, (-1, len(self.spatial_filters_), *basis.shape[1:]))
        coefficients = xp.permute_dims(split, (0, 2, 3, 1, 4))
        background = compute_gram(coefficients[..., 2:]) / (basis.shape[-1] - 2)
        # The fundamentals' background sets the scale, as it varies least with muscle activity.
        level = xp.mean(compute_trace(background)[:, :, :1, :, :], axis=1, keepdims=True) + 1e-60
        return coefficients[..., :2] / xp.sqrt(level), background / level

    def _estimate_noise(self, background: Tensor, n_times: int) -> Tensor:
        """Estimate the window's noise covariance, shrunk toward the calibrated or pooled one."""
        xp, n_channels = get_namespace(background), background.shape[-1]
        n_observations = 4 * self._count_neighbour_bins(n_times - self.task.n_lead)
        prior_weight = self.noise_prior_weight * n_channels
        if not self.is_calibrated_:
            pooled = shrink_covariance(
                xp.mean(background / compute_trace(background), axis=(1, 2), keepdims=True), 1e-3
            )
            return (
                n_observations * background + prior_weight * pooled * compute_trace(background)
            ) / (n_observations + prior_weight)
        relative_power = (
            compute_trace(xp.asarray(invert_psd(self.noise_covariance_)) @ background) / n_channels
        )
        return (
            n_observations * background
            + prior_weight * relative_power * xp.asarray(self.noise_covariance_)
        ) / (n_observations + prior_weight)

    def _count_neighbour_bins(self, n_window: int) -> int:
        half_width_hz, min_bins, max_bins = self.neighbourhood
        return min(max(round(half_width_hz * n_window / self.task.sfreq), min_bins), max_bins)

    def _get_fourier_basis(self, n_window: int) -> Array:
        return _build_fourier_basis(
            self.task, n_window, self.n_harmonics, self._count_neighbour_bins(n_window)
        )


@lru_cache(maxsize=64)
def _build_fourier_basis(task: Task, n_window: int, n_harmonics: int, n_neighbours: int) -> Array:
    """Build the basis `(n_window, n_commands, n_harmonics, 2·(1 + 2·n_neighbours))` of sinusoids.

    It acts on the signal's first difference, which flattens the background spectrum and stops
    drift from leaking into every bin.
    """
    bin_offsets = np.arange(1, n_neighbours + 1)
    offsets = np.concatenate([[0], bin_offsets, -bin_offsets]) * task.sfreq / (n_window - 1)
    harmonics = np.outer(
        [stimulus.frequency for stimulus in task.stimuli], np.arange(1, n_harmonics + 1)
    )
    t = np.arange(n_window - 1)[:, None, None, None] / task.sfreq
    angles = 2 * np.pi * (harmonics[..., None] + offsets) * t
    basis = np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(*angles.shape[:3], -1)
    basis[:, harmonics >= 0.45 * task.sfreq, :2] = 0
    differenced = -np.diff(basis, axis=0, prepend=0, append=0)
    return np.moveaxis(
        LineNoiseFilter(task.sfreq, task.mains)(np.moveaxis(differenced, 0, -1)), -1, 0
    )


def _truncate_rank(excess: Array, noise: Array) -> Array:
    """Reduce `excess` to the two directions of highest power relative to `noise`."""
    root = apply_to_eigenvalues(noise, np.sqrt)
    inverse_root = np.linalg.inv(root)

    def shrink_eigenvalues(values: Array) -> Array:
        floor = np.maximum(values[..., -3:-2], 0) if values.shape[-1] > 2 else 0
        return np.maximum(values - floor, 0)

    return (
        root @ apply_to_eigenvalues(inverse_root @ excess @ inverse_root, shrink_eigenvalues) @ root
    )
