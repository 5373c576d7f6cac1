"""Left- versus right-hand motor imagery, with a population prior that maps to any montage.

The built-in file holds two class covariances per subject. A montage is a linear map of the
population's electrodes, so its covariances follow exactly, including those of bipolar channels.
The subjects are 1 to 60 of Schalk et al. (2004), from PhysioNet, under the ODC-By licence.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from inion.core.channels import (
    get_active_site,
    get_channel_positions,
    is_lettered_montage,
    parse_electrodes,
)
from inion.core.errors import DataError, format_list
from inion.core.recording import Array, Indices
from inion.methods.features.covariance import (
    Bands,
    apply_band_pass,
    compute_band_covariances,
    compute_inverse_root,
    compute_tangent_vectors,
    find_homologous_channels,
    vectorize_symmetric,
)
from inion.methods.linalg import (
    compute_gram,
    compute_matrix_log,
    compute_trace,
    map_in_chunks,
    shrink_covariance,
)
from inion.methods.riemannian.recentring import RecentringMethod, compute_balanced_weights
from inion.methods.stored import Stored
from inion.methods.validation.temperature import TemperatureScaler, softmax
from inion.paradigms import Paradigm
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor
from inion.serialization.model_file import read_model_file

BUILTIN_IMAGERY_PATH = Path(__file__).parent / "builtin" / "imagery.inion"
SHRINKAGE = 0.003
_N_PATTERNS = 4
_MAX_CHANNELS = 40
_MOTOR_AREA_RADIUS_METRES = 0.056  # around C3 or C4; includes FC1 and CP5, but not F3 or P3
_MIN_HALF_WINDOW_SECONDS = 1.0  # a window under twice this long is not split
_MIN_SFREQ = 50.0  # Hz
_PRIOR_VARIANCE = 0.25  # within-class variance of a tangent coordinate
_PRIOR_TRIAL_COUNT = 10  # weight of `_PRIOR_VARIANCE`, in trials
_PRIOR_MEAN_LOGIT = 0.5  # of a typical subject's mean trial; scales zero-calibration scores
_MAX_PREVIOUS_TRIALS = 240  # largest weight of earlier sessions in `update_classifier`


class ClassContrast(NamedTuple):
    """The population's right-minus-left imagery contrast, in whitened channel space."""

    channel_indices: Indices  # (n_channels,): the channels that the population covers
    patterns: Array  # (n_patterns, n_channels)
    effect_sizes: Array  # (n_patterns,): half the log-power difference along each pattern
    covariance: Array  # (n_channels, n_channels): the population mean


@dataclass(frozen=True, eq=False)
class ImageryPopulation:
    """Class covariances of the built-in subjects."""

    electrodes: tuple[str, ...]
    class_covariances: Array  # (n_subjects, 2, n_electrodes, n_electrodes): left, then right
    bands: Bands
    profile: Array  # (2, n_bands): relative effect size per trial half and band


@cache
def load_builtin_population() -> ImageryPopulation:
    content = read_model_file(BUILTIN_IMAGERY_PATH, "population")[1]
    bands = tuple((low, high) for low, high in content["bands"])
    covariances = content["class_covariances"].astype(float)
    return ImageryPopulation(tuple(content["electrodes"]), covariances, bands, content["profile"])


@lru_cache(maxsize=16)
def compute_contrast(
    population: ImageryPopulation, ch_names: tuple[str, ...]
) -> ClassContrast | None:
    """Compute the contrast for `ch_names`, or return None if a motor area has no channel.

    Each subject is also included with hemispheres and classes swapped. A recording's reference is
    unknown, so the common average reference is used.
    """
    channel_indices, weights = _map_channels_to_population(population.electrodes, ch_names)
    if not len(channel_indices):
        return None
    homologues, covariances = (
        find_homologous_channels(population.electrodes),
        population.class_covariances,
    )
    augmented = np.concatenate(
        [covariances, covariances[:, ::-1][..., homologues, :][..., homologues]]
    )
    weights = weights - weights.mean(axis=1, keepdims=True)
    matrices = shrink_covariance(weights @ augmented @ weights.T, SHRINKAGE)
    whiteners = compute_inverse_root(matrices.mean(axis=1, keepdims=True))
    left, right = compute_matrix_log(whiteners @ matrices @ whiteners).mean(axis=0)
    eigenvalues, axes = np.linalg.eigh((right - left) / 2)
    extreme_indices = np.unique(np.arange(-_N_PATTERNS // 2, _N_PATTERNS // 2) % len(eigenvalues))
    mean_covariance = (matrices / compute_trace(matrices)).mean(axis=(0, 1))
    return ClassContrast(
        channel_indices,
        axes.T[extreme_indices],
        eigenvalues[extreme_indices] - eigenvalues[extreme_indices].mean(),
        mean_covariance,
    )


def _map_channels_to_population(
    electrodes: tuple[str, ...], ch_names: tuple[str, ...]
) -> tuple[Indices, Array]:
    """Return the indices of the usable channels, and their weights on `electrodes`.

    Both are empty unless each motor area has a channel.
    """
    candidates, hemispheres = {}, set()
    for index, name in enumerate(() if is_lettered_montage(ch_names) else ch_names):
        sites = parse_electrodes(get_active_site(name))
        site_weights = [_compute_electrode_weights(electrodes, site) for site in sites]
        if not sites or not all(weights.any() for weights in site_weights):
            continue
        positions = get_channel_positions(sites)
        distances = np.linalg.norm(
            positions[:, None] - get_channel_positions(("C3", "C4")), axis=-1
        ).min(axis=0)
        candidates[index] = distances.min(), site_weights[0] - sum(site_weights[1:])
        if distances.min() < _MOTOR_AREA_RADIUS_METRES < distances.max():
            hemispheres.add(distances.argmin())
    nearest = sorted(sorted(candidates, key=lambda index: candidates[index][0])[:_MAX_CHANNELS])
    selected = nearest if len(hemispheres) == 2 else []
    return np.array(selected, int), np.array([candidates[index][1] for index in selected])


def _compute_electrode_weights(electrodes: tuple[str, ...], site: str) -> Array:
    """Return weights that interpolate `site` from adjacent `electrodes`, or zeros if too far."""
    if site in electrodes:
        return np.eye(len(electrodes))[electrodes.index(site)]
    distances = np.linalg.norm(
        get_channel_positions(electrodes) - get_channel_positions([site]), axis=1
    )
    is_neighbour = distances < 0.031
    is_surrounded = is_neighbour.sum() >= 2 and distances[is_neighbour].min() < 0.027
    return is_neighbour / is_neighbour.sum() if is_surrounded else np.zeros(len(electrodes))


class _ClassStatistics(NamedTuple):
    """Sufficient statistics of labelled tangent vectors."""

    n_trials: float
    centre: Array
    effect: Array  # half of the second class's mean minus the first's
    scatter: Any  # the within-class covariance

    @classmethod
    def from_features(cls, features: Array, y: Indices) -> Self:
        weights, signs = compute_balanced_weights(y), 2 * y - 1
        centre = weights @ features * (len(np.unique(y)) == 2)
        effect = weights * signs @ (features - centre)
        residuals = features - centre - np.outer(signs, effect)
        return cls(len(y), centre, effect, compute_gram(residuals.T) / max(len(y) - 2, 1))


class SensorimotorRhythm(RecentringMethod):
    """Bayesian linear discriminant on tangent vectors, with the built-in population as its prior.

    Channels are whitened by the subject's mean covariance, then projected on the four patterns
    in which the population's classes differ most.

    Parameters
    ----------
    task : Task
    """

    starts_from_builtin = True
    context_seconds = 2.0
    temperature_penalty = 2.0

    shrinkage = Stored("shrinkage", SHRINKAGE)
    band_shrinkage = Stored("band_shrinkage", 1e-3)
    channel_indices_ = Stored[Indices]("channel_indices")
    patterns_ = Stored[Array]("patterns")
    n_parts_ = Stored[int]("n_parts")
    reference_ = Stored[Array]("reference_covariances")  # channel covariances, by part and band
    whiteners_ = Stored[Array]("reference_whiteners")
    population_effect_ = Stored[Array]("population_effect")  # half of right minus left
    # 1 if the second class may be the right hand, -1 if it may be the left
    candidate_signs_ = Stored[tuple[int, ...]]("signs")
    labelled_statistics_ = Stored[tuple[Any, ...]]("labelled_statistics")

    def __init__(self, task: Task) -> None:
        self.task = task

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return paradigm.classes == ("left", "right")

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        return not _get_unsupported_reason(task)

    def start(self) -> Self:
        self.initialise_from_population(self._require_population())
        self.candidate_signs_, self.reference_weight_, self.pre_trial_weight_ = (1,), 2.5, 0.5
        self._solve_posterior(
            _ClassStatistics(0, 0 * self.population_effect_, 0 * self.population_effect_, 0.0)
        )
        self.class_scores_ = np.outer([-1, 1], self.population_effect_ @ self.weights_)
        bias = np.zeros((1, 2))
        self.scaler_ = TemperatureScaler(
            np.array([self.default_inverse_temperature]), bias, is_fitted=False
        )
        return self

    def initialise_from_population(self, population: ImageryPopulation) -> None:
        """Set the patterns, prior effect and reference covariance from `population`."""
        task = self.task
        contrast = compute_contrast(population, task.ch_names)
        assert contrast
        self.set_bands(population.bands, order=2)
        self.channel_indices_, self.patterns_ = contrast.channel_indices, contrast.patterns
        self.n_parts_ = 2 if task.window >= 2 * _MIN_HALF_WINDOW_SECONDS else 1
        profile = population.profile[:, : len(self.bands_)].reshape(
            self.n_parts_, -1, len(self.bands_)
        )
        effects = profile.mean(axis=1).reshape(-1, 1, 1) * np.diag(contrast.effect_sizes)
        self.population_effect_ = vectorize_symmetric(effects[None])[0]
        self.candidate_signs_ = (
            (1, -1) if not task.classes else (1,) if task.classes[1] == "right" else (-1,)
        )
        self._set_reference(np.tile(contrast.covariance, (len(effects), 1, 1)))

    def fit_features(self, X: Array) -> Array:
        self.initialise_from_population(self._require_population())
        return self.fit_reference_and_extract(X)

    def fit_reference_and_extract(self, X: Array) -> Array:
        """Set the reference to the robust mean of `X`, and return the features of `X`."""
        matrices = self._compute_channel_covariances(X[:: len(X) // 150 + 1])
        for _ in range(4):
            self._apply_tyler_step(matrices, np.full(len(matrices), 1 / len(matrices)))
        return map_in_chunks(lambda chunk: [self.extract_features(chunk)], X)[0]

    def extract_features(self, X: Tensor) -> Tensor:
        matrices = compute_band_covariances(
            self.apply_filters(X), self.n_parts_, 0, self.band_shrinkage
        )
        return compute_tangent_vectors(matrices, self.whiteners_)

    def fit_classifier(self, features: Array, y: Indices) -> None:
        self._solve_posterior(_ClassStatistics.from_features(features, y))

    def update_classifier(self, features: Array, y: Indices) -> None:
        previous = _ClassStatistics(*self.labelled_statistics_)
        current = _ClassStatistics.from_features(features, y)
        n_trials = min(previous.n_trials, _MAX_PREVIOUS_TRIALS) + current.n_trials
        pairs = zip(previous[1:], current[1:], strict=True)
        self._solve_posterior(
            _ClassStatistics(
                n_trials, *(a + current.n_trials / n_trials * (b - a) for a, b in pairs)
            )
        )

    def update_reference(self, X: Array, fractions: Array) -> None:
        self._apply_tyler_step(self._compute_channel_covariances(X), fractions)

    def _require_population(self) -> ImageryPopulation:
        if reason := _get_unsupported_reason(self.task):
            raise DataError(
                f'The built-in imagery model {reason}. Fit `method="auto"` on labelled trials '
                "instead."
            )
        return load_builtin_population()

    def _compute_channel_covariances(self, X: Array) -> Array:
        def compute_covariances(chunk: Array) -> list[Array]:
            channels = chunk[:, self.channel_indices_]
            bands = apply_band_pass(
                channels, self.task, self.bands_, self.filter_order_, self.decimation_
            )
            return [compute_band_covariances(bands, self.n_parts_, 0, 0.0)]

        return map_in_chunks(compute_covariances, X)[0]

    def _apply_tyler_step(self, matrices: Array, fractions: Array) -> None:
        """Apply one iteration of Tyler's M-estimator, which is invariant to each trial's power."""
        filters = self.whiteners_ @ self.spatial_filters_[:, self.channel_indices_]
        powers = compute_trace(filters @ matrices @ filters.mT) / compute_trace(
            filters @ self.reference_ @ filters.mT
        )
        shapes = (1 - fractions.sum()) * self.reference_ + np.tensordot(
            fractions, matrices / powers, 1
        )
        logs = np.log(powers) - np.log(powers).mean(axis=1, keepdims=True)
        self._set_reference(shapes * np.exp(np.tensordot(fractions, logs, 1)))

    def _set_reference(self, reference: Array) -> None:
        broadband = shrink_covariance(
            (reference / compute_trace(reference)).mean(axis=0), self.shrinkage
        )
        filters = self.patterns_ @ compute_inverse_root(broadband)
        matrices = shrink_covariance(filters @ reference @ filters.T, self.band_shrinkage)
        scale = np.exp(np.log(compute_trace(matrices)).mean())
        self.reference_, self.whiteners_ = reference / scale, compute_inverse_root(matrices / scale)
        self.spatial_filters_ = filters @ np.eye(len(self.task.ch_names))[self.channel_indices_]

    def _solve_posterior(self, labelled: _ClassStatistics) -> None:
        """Set the weights to the effect's posterior mean, marginalised over `candidate_signs_`."""
        n_trials, centre, observed, scatter = self.labelled_statistics_ = labelled
        population_effect, eye = self.population_effect_, np.eye(len(observed))
        variance = _PRIOR_VARIANCE
        effect, noise = self.candidate_signs_[0] * population_effect, eye
        if n_trials:
            variance += (
                n_trials
                / (n_trials + _PRIOR_TRIAL_COUNT)
                * (np.trace(scatter) / len(eye) - variance)
            )
            prior, expected = (
                self._build_prior_covariance(),
                np.outer(self.candidate_signs_, population_effect),
            )
            solved = np.linalg.solve(prior + variance / n_trials * eye, (observed - expected).T).T
            sign_probabilities = softmax(-0.5 * ((observed - expected) * solved).sum(axis=1))
            effect = sign_probabilities @ (expected + solved @ prior)
            noise = eye + (scatter / variance - eye) / (4 + 20 / n_trials)
        gain = (
            _PRIOR_MEAN_LOGIT
            / 2
            / (population_effect @ population_effect)
            * _PRIOR_VARIANCE
            / variance
        )
        self.weights_ = np.outer(np.linalg.solve(noise, effect) * gain, [-1, 1])
        absorbed = 0 if self.absorbed_class_bias_ is None else self.absorbed_class_bias_
        self.intercepts_ = absorbed - centre @ self.weights_

    def _build_prior_covariance(self) -> Array:
        """Build the between-subject covariance of the effect's size, spectrum, timing and shape."""
        effect, bands = self.population_effect_, np.arange(len(self.bands_))
        correlation = np.kron(0.7 + 0.3 * np.eye(self.n_parts_), 0.6 ** abs(bands[:, None] - bands))
        shape = effect.reshape(len(correlation), -1).sum(axis=0)
        matrix_covariance = 0.02 * np.outer(shape, shape) / (shape @ shape) + 0.002 * np.eye(
            len(shape)
        )
        return 0.5 * np.outer(effect, effect) + np.kron(correlation, matrix_covariance)


def _get_unsupported_reason(task: Task) -> str:
    """Return why the built-in model does not support `task`, or an empty string."""
    if task.n_classes != 2 or task.idle:
        return "tells only left from right, without a third class or an idle one"
    if task.sfreq < _MIN_SFREQ:
        return f"needs a sampling rate of {_MIN_SFREQ:g} Hz, but the signal has {task.sfreq:g} Hz"
    if compute_contrast(load_builtin_population(), task.ch_names) is None:
        return (
            "needs a channel over each motor area, at or beside C3 and C4, but the channels are "
            f"{format_list(task.ch_names)}. If they have other names, use `rename_channels`"
        )
    return ""
