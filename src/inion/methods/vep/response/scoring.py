"""Response model scoring: matched filters, and Bayesian CCA while there are no templates."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from inion.core.recording import Array, Indices
from inion.methods.base import Method
from inion.methods.linalg import (
    compute_gram,
    compute_principal_axes,
    compute_top_eigenvalue,
    invert_psd,
    shrink_covariance,
)
from inion.methods.stored import Stored
from inion.methods.vep.delay_embedding import stack_zero_padded_shifts
from inion.methods.vep.response.estimation import remove_prominent_line_noise, stack_lags
from inion.methods.vep.response.prior import ResponsePrior
from inion.preprocessing.filters import (
    LineNoiseFilter,
    Tensor,
    get_namespace,
    normalise_power,
    subtract_mean,
)

_N_FEATURES = 96  # leading shared features of the prior
_N_BASES = 24  # principal axes kept per class
_RESPONSE_VARIANCE = 0.1  # relative to unit-variance white noise
_CANONICAL_DEFAULTS = {
    "n_lags": 6,
    "temporal_shrinkage": 0.01,
    "spatial_shrinkage": 0.003,
    "scale": 0.47,
}


def compute_class_bases(prior: ResponsePrior) -> Array:
    """Compute the principal axes `(n_classes, n_times, n_bases)` of each class's prior."""
    features = (
        np.hstack([shared[:, :_N_FEATURES], per_class])
        for shared, per_class in zip(*prior, strict=True)
    )
    bases = [
        class_features @ compute_principal_axes(compute_gram(class_features.T))[:_N_BASES].T
        for class_features in features
    ]
    return np.array(bases) * np.float32(_RESPONSE_VARIANCE**0.5)


class CanonicalScorer(NamedTuple):
    """Bayesian canonical correlation analysis (CCA) of a window with each class's prior.

    Each window is whitened by shrinkage estimates of its autoregression and spatial covariance.
    """

    columns: Array  # the bases, as (n_times, n_classes·n_bases)
    covariance_roots: dict[int, Array]  # Cholesky factors of the posterior covariance, by length
    order: int  # input samples that precede the bases
    n_lags: int
    temporal_shrinkage: float
    spatial_shrinkage: float
    scale: float

    @classmethod
    def from_bases(cls, bases: Array, lengths: Sequence[int], order: int, settings: dict) -> Self:
        """Precompute the posterior covariance at each of `lengths`, in whitened samples."""
        parts = [
            compute_gram(bases[:, start:stop].mT.astype(float))
            for start, stop in pairwise([0, *lengths])
        ]
        precisions = np.cumsum(parts, axis=0) + np.eye(bases.shape[-1])
        roots = np.linalg.inv(np.linalg.cholesky(precisions)).mT
        columns = np.hstack(list(bases), dtype=float)
        return cls(columns, dict(zip(lengths, roots, strict=True)), order, **settings)

    def __call__(self, X: Tensor) -> Tensor:
        """Return centred log-likelihoods `(n_trials, n_classes)` under the best spatial filters."""
        xp, whitened = get_namespace(X), self._compute_prediction_errors(X)
        (n_channels, n_times), root = whitened.shape[-2:], self.covariance_roots[whitened.shape[-1]]
        flat = xp.reshape(whitened, (-1, n_times)) @ xp.asarray(self.columns[:n_times])
        by_class = xp.permute_dims(
            xp.reshape(flat, (-1, n_channels, *root.shape[:2])), (0, 2, 1, 3)
        )
        covariance = shrink_covariance(compute_gram(whitened), self.spatial_shrinkage)
        precision = invert_psd(covariance)[:, None, :, :]
        explained_fraction = compute_top_eigenvalue(
            precision @ compute_gram(by_class @ xp.asarray(root))
        )
        log_determinant = np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return (
            subtract_mean(explained_fraction * (n_times / 2) + xp.asarray(log_determinant))
            * self.scale
        )

    def _compute_prediction_errors(self, X: Tensor) -> Tensor:
        """Return the residuals of one AR model fitted to all channels' first differences."""
        xp, n_channels, n_lags = get_namespace(X), X.shape[-2], min(self.order - 1, self.n_lags)
        X = X[..., self.order - n_lags - 1 :]
        stacked = stack_lags(subtract_mean(X[..., 1:] - X[..., :-1]), n_lags)
        by_lag = xp.reshape(stacked, (-1, n_lags + 1, n_channels * stacked.shape[-1]))
        covariance = shrink_covariance(compute_gram(by_lag), self.temporal_shrinkage)
        errors = invert_psd(covariance)[:, :1, :] @ by_lag
        return xp.reshape(normalise_power(errors), (-1, n_channels, stacked.shape[-1]))


class MatchedFilters(NamedTuple):
    """Templates and their time derivatives, which marginalise a trial's gain and latency.

    Time is the first axis, so the filters of any decision length are contiguous in memory.
    """

    filters: Array  # (n_times, n_components, 2·n_templates)
    grams: dict[int, Array]  # (n_components², 3·n_templates), by length
    gain_std: float
    damping: float

    @classmethod
    def from_templates(
        cls, templates: Array, start: int, lengths: Sequence[int], jitter: float, *nuisance: float
    ) -> Self:
        """Build filters from `templates` `(n_templates, n_components, n_times)`.

        `start`, `lengths` and `jitter` are in samples. `nuisance` is `(gain_std, damping)`.
        """
        derivatives = jitter * np.gradient(templates, axis=-1)
        cropped, derivative = (
            array[..., start : start + lengths[-1]] for array in (templates, derivatives)
        )
        left, right = (
            np.concatenate([cropped, cropped, derivative]),
            np.concatenate([cropped, derivative, derivative]),
        )
        parts = [left[..., a:b] @ right[..., a:b].mT for a, b in pairwise([0, *lengths])]
        grams = np.cumsum(parts, axis=0).reshape(len(parts), len(left), -1).mT
        filters = np.ascontiguousarray(np.concatenate([cropped, derivative]).T)
        return cls(filters, dict(zip(lengths, grams, strict=True)), *nuisance)

    def __call__(
        self, whitened: Tensor, precision: Tensor, shifts: Indices | None = None
    ) -> Tensor:
        """Return log-likelihood ratios `(n, n_templates)` of trials `(n, n_components, n_times)`.

        `precision` is each trial's spatial noise precision. With `shifts`, one trial is scored at
        each shift.
        """
        xp, (n_times, n_components) = (
            get_namespace(whitened),
            (whitened.shape[-1], self.filters.shape[1]),
        )
        rows, n_templates = (
            (precision[:, :n_components, :] @ whitened).mT,
            self.filters.shape[-1] // 2,
        )
        if shifts is not None:
            rows = stack_zero_padded_shifts(rows[0], shifts, axis=0)
        filters = xp.asarray(self.filters[:n_times].reshape(n_times * n_components, -1))
        products = xp.reshape(
            xp.reshape(rows, (-1, n_times * n_components)) @ filters, (-1, 2, n_templates)
        )
        weights = xp.reshape(
            precision[:, :n_components, :n_components], (-1, n_components * n_components)
        )
        energies = xp.reshape(weights @ xp.asarray(self.grams[n_times]), (-1, 3, n_templates))
        scores = products[:, 0, :] - energies[:, 0, :] / 2
        for row, prior_std in enumerate((self.gain_std, 1.0)):
            gradient = (products[:, row, :] - energies[:, row, :]) * prior_std
            curvature = energies[:, 2 * row, :] * prior_std**2 + self.damping
            log_determinant = self.damping * xp.log(curvature / self.damping)
            scores = scores + (gradient * gradient / curvature - log_determinant) / 2
        return scores


def estimate_noise_precision(whitened: Tensor, prior_samples: float | None) -> Tensor:
    """Estimate each unit-power trial's spatial precision, with an identity prior.

    The prior has the weight of `prior_samples` samples; None gives the identity. This down-weights
    a component while it holds electrode or muscle noise.
    """
    xp, (n_components, n_times) = get_namespace(whitened), whitened.shape[-2:]
    if prior_samples is None:
        return xp.zeros_like(whitened[:, :, :1]) + xp.asarray(np.eye(n_components))
    scatter = compute_gram(whitened) + xp.asarray(prior_samples * np.eye(n_components))
    return invert_psd(scatter) * (n_times + prior_samples)


def compute_log_sum_exp(values: Tensor) -> Tensor:
    """Compute log-sum-exp over axis 1, in any array namespace."""
    xp = get_namespace(values)
    peak = xp.max(values, axis=1, keepdims=True)
    return xp.log(xp.sum(xp.exp(values - peak), axis=1)) + peak[:, 0]


class ResponseScorer(Method):
    """Scores of the response model: log-likelihood ratios against no response.

    The likelihood is a mixture over labelling hypotheses.
    """

    spatial_filters_ = Stored[Array]("spatial_filters")
    whitening_ = Stored[Array]("whitening_filter")
    whitened_rms_ = Stored[float]("whitened_rms")
    # One template set per hypothesis, with its log probability. A calibrated model has one set.
    templates_ = Stored[Array]("templates")
    hypothesis_log_weights_ = Stored[Array]("log_weights", np.zeros(1))
    # In a zero-calibration model, the remaining probability goes to the template-free scores.
    class_bases_ = Stored[Array | None]("class_bases", None)
    autoregression_seconds = Stored("autoregression_seconds", 0.05)
    latency_jitter_seconds = Stored("latency_jitter", 0.004)  # trial-to-trial std
    gain_std = Stored("gain_spread", 0.35)
    damping = Stored("nuisance_damping", 3.0)  # tempers the latency and gain precisions
    line_noise_threshold = Stored("line_noise_threshold", 6.0)  # relative to white noise power
    # Weight of the identity prior in `estimate_noise_precision`, in seconds of signal
    noise_prior = Stored[float | None]("noise_prior_seconds", 2.5)
    canonical_settings = Stored("canonical_settings", _CANONICAL_DEFAULTS)

    @property
    def ar_order(self) -> int:
        """The VAR order, in samples."""
        task = self.task
        order = round(self.autoregression_seconds * task.sfreq)
        return max(min(order, task.n_lead + task.stops[0] // 2), 2)

    @property
    def n_skipped(self) -> int:
        """The number of leading filter-padding samples that the whitening does not need."""
        return max(self.task.n_lead - self.ar_order, 0)

    @property
    def is_phase_locked(self) -> bool:
        """False while the labels are uncertain, as each labelling implies a different latency."""
        return self.class_bases_ is None and len(self.hypothesis_log_weights_) == 1

    def scores(self, X: Tensor) -> Tensor:
        X = X[..., self.n_skipped :]
        if self.class_bases_ is None:
            return self._score_templates(self._compute_innovations(X))
        xp = get_namespace(X)
        fallback_log_weight = np.log(max(1 - np.exp(self.hypothesis_log_weights_).sum(), 1e-300))
        components = LineNoiseFilter(self.task.sfreq, self.task.mains)(
            xp.asarray(self.spatial_filters_) @ X
        )
        fallback_scores = self._canonical_scorer(components) + float(fallback_log_weight)
        if not len(self.hypothesis_log_weights_):
            return fallback_scores
        return compute_log_sum_exp(
            xp.stack([fallback_scores, self._score_templates(self._compute_innovations(X))], axis=1)
        )

    def shifted_scores(self, X: Array, shifts: Indices) -> Array:
        if self.class_bases_ is not None:
            return super().shifted_scores(X, shifts)
        return self._score_templates(
            self._compute_innovations(X[None, :, self.n_skipped :]), shifts
        )

    def score_path(self, X: Array) -> Array:
        if self.class_bases_ is not None:
            return super().score_path(X)
        innovations = self._compute_innovations(X[..., self.n_skipped : self.task.n_times])
        return np.stack([self._score_templates(innovations[..., :n]) for n in self._scored_lengths])

    def _score_templates(self, innovations: Tensor, shifts: Indices | None = None) -> Tensor:
        xp = get_namespace(innovations)
        whitened = normalise_power(
            remove_prominent_line_noise(innovations, self.task, self.line_noise_threshold)
        )
        prior_samples = self.noise_prior and self.noise_prior * self.task.sfreq
        scores = self._matched_filters(
            whitened * self.whitened_rms_, estimate_noise_precision(whitened, prior_samples), shifts
        )
        if len(self.hypothesis_log_weights_) == 1:
            return scores + float(self.hypothesis_log_weights_[0])
        by_hypothesis = xp.reshape(
            scores, (-1, len(self.hypothesis_log_weights_), self.task.n_commands)
        )
        return compute_log_sum_exp(
            by_hypothesis + xp.asarray(self.hypothesis_log_weights_[:, None])
        )

    def whiten_components(self, X: Tensor) -> Tensor:
        """Return components `(n_trials, n_components, n_times - ar_order)`, by decreasing SNR."""
        return remove_prominent_line_noise(
            self._compute_innovations(X), self.task, self.line_noise_threshold
        )

    def _compute_innovations(self, X: Tensor) -> Tensor:
        xp = get_namespace(X)
        return xp.asarray(self.whitening_) @ stack_lags(
            xp.asarray(self.spatial_filters_) @ X, self.ar_order
        )

    def _set_templates(self, templates: Array, log_weights: Array) -> None:
        self.templates_, self.hypothesis_log_weights_ = templates, log_weights
        with suppress(AttributeError):  # the cached property may not be computed yet
            del self._matched_filters

    @cached_property
    def _matched_filters(self) -> MatchedFilters:
        nuisance = self.latency_jitter_seconds * self.task.sfreq, self.gain_std, self.damping
        return MatchedFilters.from_templates(
            self.templates_, self.n_skipped, self._scored_lengths, *nuisance
        )

    @cached_property
    def _canonical_scorer(self) -> CanonicalScorer:
        assert self.class_bases_ is not None
        return CanonicalScorer.from_bases(
            self.class_bases_, self._scored_lengths, self.ar_order, self.canonical_settings
        )

    @property
    def _scored_lengths(self) -> list[int]:
        """The number of whitened samples scored at each decision length."""
        return [
            self.task.n_lead + stop - self.ar_order - self.n_skipped for stop in self.task.stops
        ]

    @property
    def _n_template_times(self) -> int:
        """The number of input samples that the templates span."""
        return self.templates_.shape[-1] + self.ar_order

    def _whiten_and_normalise(self, X: Tensor) -> Tensor:
        return normalise_power(self.whiten_components(X)) * self.whitened_rms_

    def _get_times(self, n_times: int) -> Array:
        """Return the time of each whitened sample of an `n_times` trial, in seconds after onset."""
        return (self.task.first + np.arange(self.ar_order, n_times)) / self.task.sfreq
