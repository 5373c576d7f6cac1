"""Covariance matrices in the tangent space of their mean (Barachant et al. 2012)."""

import copy
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from inion.core.errors import ParameterError
from inion.core.recording import Array, Indices
from inion.core.validation import DelayCount, PositiveFloat, PositiveInt
from inion.methods.base import OnlineTrial
from inion.methods.erp.response_prior import (
    compute_principal_responses,
    extract_waveforms,
    fit_whitening,
)
from inion.methods.features.covariance import (
    MAX_BAND_START_FRACTION,
    Bands,
    compute_band_covariances,
    compute_mean_whiteners,
    compute_power_variability,
    compute_prototype_covariances,
    compute_tangent_vectors,
    find_homologous_features,
    unpack_symmetric,
)
from inion.methods.features.linear_model import Mask, fit_logistic
from inion.methods.features.spatial_filters import CommonSpatialPatterns
from inion.methods.linalg import apply_to_eigenvalues, map_in_chunks
from inion.methods.riemannian.recentring import RecentringMethod, compute_balanced_weights
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores
from inion.paradigms.responses import EvokedResponse
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, get_namespace

_MAX_MATRIX_SIZE = 32  # rows; more channels are reduced to common spatial patterns
_MAX_PREVIOUS_TRIALS = 120  # largest weight of earlier sessions in `update_classifier`


class _Preset(NamedTuple):
    """The settings that a paradigm may preset."""

    bands: Bands = tuple(pairwise((1, 4, 8, 10, 13, 20, 30, 45)))
    n_parts: int = 1
    order: int = 4
    C: float = 1.0
    symmetric: bool = False  # class differences are expected to be bilaterally symmetric
    bursts: float = 0.0  # seconds; if positive, adds the power variability between spans this long


class Riemann(RecentringMethod):
    """Logistic regression on tangent vectors of covariance matrices (Barachant et al. 2012).

    ERP trials are first stacked on prototypes of the evoked response.

    Parameters
    ----------
    task : Task
    bands : pairs of float, optional
        The low and high edge of each frequency band, in Hz. The default depends on the paradigm.
    n_parts : int, optional
        The number of equal time spans of the window, each with separate matrices.
    n_delays : int
        The number of delayed copies stacked on the channels, which resolve a wide band's spectrum.
    shrinkage : float
        The fraction of the mean eigenvalue that is added to each matrix's diagonal.
    C : float, optional
        The inverse regularisation strength of the classifier.
    """

    needs_phase = False

    n_parts_ = Stored[int]("n_parts")
    burst_seconds_ = Stored[float]("burst_seconds")
    whiteners_ = Stored[Array]("reference_whiteners")
    mean_tangent_vector_ = Stored[Any]("mean_tangent_vector", None)
    n_trials_ = Stored("n_calibration_trials", 0)
    prototypes_ = Stored[Any]("prototypes", None)
    response_filters_ = Stored[Any]("response_filters", None)
    prototype_shrinkage = Stored("prototype_shrinkage", 0.05)

    def __init__(
        self,
        task: Task,
        bands: Any = None,
        n_parts: PositiveInt | None = None,
        n_delays: DelayCount = 0,
        shrinkage: float = 1e-3,
        C: PositiveFloat | None = None,
    ) -> None:
        self.task = task
        self.bands = bands
        self.n_parts = n_parts
        self.n_delays = n_delays
        self.shrinkage = shrinkage
        self.C = C

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        if self.bands:
            _check_bands(self.bands, self.task.sfreq)
        preset = self._preset
        frequencies = sorted({stimulus.frequency for stimulus in self.task.stimuli} - {0})
        default_bands = (*((0.96 * f, 1.04 * f) for f in frequencies), *preset.bands)
        self.n_parts_, self.burst_seconds_ = self.n_parts or preset.n_parts, preset.bursts
        self.set_bands(self.bands or default_bands, preset.order)
        return super().learn_and_validate(X, y, people)

    def make_fold_extractor(self, X: Array, y: Indices) -> Callable[[Mask], Array]:
        """Return a function from a training mask to features. CSP is supervised, so per fold."""
        max_components = max(_MAX_MATRIX_SIZE // (self.n_delays + 1), 1)
        if self._is_erp or X.shape[1] <= max_components:
            self.spatial_filters_ = np.eye(X.shape[1])
            return super().make_fold_extractor(X, y)
        patterns = CommonSpatialPatterns(X, self.task, self.bands_)
        n_components = min(max(4 * self.task.n_classes, len(X) // 16), max_components)

        def extract_fold_features(train_mask: Mask) -> Array:
            self.spatial_filters_ = patterns.fit_filters(train_mask, y, n_components)
            return self.fit_features(X)

        return extract_fold_features

    def fit_features(self, X: Array) -> Array:
        """Return tangent vectors or, for ERP, waveforms, as the ERP matrices depend on labels."""
        if self._is_erp:
            return fit_whitening(self, X)
        return self._fit_tangent_space(*map_in_chunks(self._compute_covariances, X))

    def extract_features(self, X: Tensor) -> Tensor:
        if self._is_erp:
            return extract_waveforms(self, X)
        return self._project_to_tangent_space(*self._compute_covariances(X))

    def score_features(self, features: Tensor) -> Tensor:
        if self._is_erp:
            features = self._project_to_tangent_space(self._compute_erp_covariances(features))
        return super().score_features(features)

    def fit_classifier(self, features: Array, y: Indices) -> None:
        if self._is_erp:
            self.response_filters_, self.prototypes_ = compute_principal_responses(
                self, features, y
            )
            features = self._fit_tangent_space(self._compute_erp_covariances(features))
        self.mean_tangent_vector_, self.n_trials_ = compute_balanced_weights(y) @ features, len(y)
        C = self.C or self._preset.C
        permutation = self._get_symmetry_permutation(features.shape[1])
        # Halving the antisymmetric component quadruples its L2 penalty.
        features = (3 * features + features[:, permutation]) / 4
        weights, self.intercepts_ = fit_logistic(features, y, self.task.n_classes, C)
        self.weights_ = (3 * weights + weights[permutation]) / 4

    def adapted(self, trial: OnlineTrial) -> Self:
        return super().adapted(trial) if self._uses_recentring else self

    def update_reference(self, X: Array, fractions: Array) -> None:
        """Move the reference along the geodesic toward `X`, with parallel transport of the axes."""
        step = fractions @ self.extract_features(X)
        if self.mean_tangent_vector_ is not None:
            step -= fractions.sum() * self.mean_tangent_vector_
        n_matrices, size, _ = self.whiteners_.shape
        logs = unpack_symmetric(step[: n_matrices * size * (size + 1) // 2], size)
        self.whiteners_ = apply_to_eigenvalues(logs, lambda v: np.exp(-v / 2)) @ self.whiteners_

    def refreshed(self, X: Array, y: Indices, people: Indices) -> Self:
        if self._uses_recentring:
            return super().refreshed(X, y, people)
        return self.rescaled(X, y)

    def update_classifier(self, features: Array, y: Indices) -> None:
        """Interpolate the weights toward those fitted on the new trials, scaled to equal norm."""
        if len(np.unique(y)) < self.task.n_classes:
            return
        session_model, previous_weights = copy.copy(self), self.weights_
        session_model.fit_classifier(features, y)
        n_previous = self.n_trials_ or _MAX_PREVIOUS_TRIALS
        fraction = len(y) / (len(y) + min(n_previous, _MAX_PREVIOUS_TRIALS))
        norm_ratio = np.linalg.norm(previous_weights) / (
            np.linalg.norm(session_model.weights_) + 1e-30
        )
        self.weights_ = (
            1 - fraction
        ) * previous_weights + fraction * norm_ratio * session_model.weights_
        centre = (
            session_model.mean_tangent_vector_
            if self.mean_tangent_vector_ is None
            else self.mean_tangent_vector_
        )
        self.intercepts_ = self.intercepts_ + centre @ (previous_weights - self.weights_)
        self.n_trials_ = n_previous + len(y)

    @property
    def _preset(self) -> _Preset:
        return _Preset(**self.task.paradigm.presets.get("riemann", {}))

    @property
    def _is_erp(self) -> bool:
        return isinstance(self.task.paradigm.response, EvokedResponse)

    @property
    def _uses_recentring(self) -> bool:
        """False if drift is the decoded signal, or if it separates stimulation from long rest."""
        return self.task.paradigm.adapts and not self.task.paradigm.response.is_phase_locked

    def _compute_erp_covariances(self, waveforms: Tensor) -> Tensor:
        if self.response_filters_ is not None:
            waveforms = get_namespace(waveforms).asarray(self.response_filters_) @ waveforms
        return compute_prototype_covariances(waveforms, self.prototypes_, self.prototype_shrinkage)

    def _get_symmetry_permutation(self, n_features: int) -> Indices:
        """Return the feature permutation of a left-right swap, or the identity if not symmetric."""
        task = self.task
        if (
            not self._preset.symmetric
            or self.n_delays
            or len(self.spatial_filters_) < len(task.ch_names)
        ):
            return np.arange(n_features)
        return find_homologous_features(task.ch_names, n_features)

    def _fit_tangent_space(self, matrices: Array, *extras: Array) -> Array:
        self.whiteners_ = compute_mean_whiteners(matrices[:: len(matrices) // 250 + 1])
        return self._project_to_tangent_space(matrices, *extras)

    def _project_to_tangent_space(self, matrices: Tensor, *extras: Tensor) -> Tensor:
        vectors = compute_tangent_vectors(matrices, self.whiteners_)
        return get_namespace(matrices).concat([vectors, *extras], axis=1)

    def _compute_covariances(self, X: Tensor) -> list[Tensor]:
        """Return `[matrices]`, followed by the power variability features if those are enabled."""
        bands = self.apply_filters(X)
        matrices = compute_band_covariances(bands, self.n_parts_, self.n_delays, self.shrinkage)
        n_spans = int(self.task.window / self.burst_seconds_) if self.burst_seconds_ else 0
        return [matrices, compute_power_variability(bands, n_spans)] if n_spans > 1 else [matrices]


def _check_bands(bands: Sequence[Any], sfreq: float) -> None:
    try:
        edges = np.array(bands, float).reshape(len(bands), 2)
    except (TypeError, ValueError):
        edges = np.zeros((1, 2))
    low, high = edges.T
    max_low = MAX_BAND_START_FRACTION * sfreq
    if not (((low > 0) & (low < high)).all() and (low < max_low).any()):
        raise ParameterError(
            f"The setting bands is {bands!r}, but must be pairs of a low and a high edge in Hz, "
            f"such as [[8, 12], [12, 30]], with one that starts under {max_low:g} Hz.",
            parameter="bands",
        )
