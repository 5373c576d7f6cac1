"""Task-discriminant component analysis (Liu et al. 2021).

The paper appends to each trial its projection on a class's references. Here, inner products of
such projections are computed in the references' low-dimensional basis.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from inion.core.parallel import limit_blas_threads
from inion.core.recording import Array, Indices
from inion.core.validation import DelayCount, PositiveInt, SmallPositiveInt
from inion.methods.linalg import compute_gram, compute_trace, compute_weighted_gram
from inion.methods.vep.delay_embedding import (
    build_delayed_bases,
    compute_delay_embedding_gram,
    filter_delay_embedding,
    project_delay_embedding,
)
from inion.methods.vep.filter_bank import build_reference_bases
from inion.methods.vep.template_matching import TemplateMethod, Templates, compute_energy
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, get_namespace, subtract_mean

_RIDGE = 1e-3  # relative to the mean within-class variance


class TDCA(TemplateMethod):
    """Task-discriminant component analysis (Liu et al. 2021), for phase-locked SSVEP.

    Parameters
    ----------
    task : Task
    n_bands : int
        The number of sub-bands.
    n_harmonics : int
        The number of harmonics in each sinusoidal reference.
    n_delays : int
        The number of time-shifted copies of the channels, one sample apart.
    n_components : int
        The number of spatiotemporal filters per sub-band.
    """

    def __init__(
        self,
        task: Task,
        n_bands: SmallPositiveInt = 5,
        n_harmonics: SmallPositiveInt = 5,
        n_delays: DelayCount = 5,
        n_components: PositiveInt = 8,
    ) -> None:
        self.task = task
        self.n_bands = n_bands
        self.n_harmonics = n_harmonics
        self.n_delays = n_delays
        self.n_components = n_components

    def compute_scatter(self, bands: Array, y: Indices) -> Array:
        projections = project_delay_embedding(bands, self._get_references().delayed[y])
        return self._compute_grams(bands, projections, np.ones(len(y)))

    def fit_spatial_filters(self, scatter: Array, means: Array, counts: Indices) -> Array:
        class_weights = (counts > 0) / np.count_nonzero(counts)
        projections = project_delay_embedding(means, self._get_references().delayed)
        trial_gram, class_gram = self._compute_grams(
            means, projections, np.stack([counts, class_weights])
        )
        within = (scatter - trial_gram) / counts.sum()
        between = class_gram - self._compute_gram_of_mean(means, projections, class_weights)
        size, floor = within.shape[-1], 1e-6 * between + 1e-9 * class_gram
        within += _RIDGE * compute_trace(within + floor) / size * np.eye(size)
        index_range = max(size - self.n_components, 0), size - 1
        pairs = zip(between, within, strict=True)
        with limit_blas_threads():
            return np.stack([eigh(*pair, subset_by_index=index_range)[1].T[::-1] for pair in pairs])

    def apply_spatial_filters(self, bands: Tensor) -> Tensor:
        return subtract_mean(filter_delay_embedding(self.filters_, bands))

    def build_templates(self, means: Array) -> Templates:
        components, bases = self.apply_spatial_filters(means), self._get_bases(means)[:, None]
        projected = components @ bases
        return Templates.from_components(
            components + projected @ bases.mT,
            compute_energy(components) + compute_energy(projected),
        )

    def compute_energies(self, components: Tensor) -> Tensor:
        xp, n_times = get_namespace(components), components.shape[-1]
        columns = _stack_reference_bases(self.task, n_times, self.n_harmonics)
        projected = xp.reshape(components, (-1, n_times)) @ xp.asarray(columns)
        squares = xp.reshape(projected * projected, (-1, *components.shape[1:3], columns.shape[1]))
        by_class = (-1, components.shape[1], self.task.n_commands, 2 * self.n_harmonics)
        projected_energies = xp.sum(xp.reshape(xp.sum(squares, axis=2), by_class), axis=3)
        return super().compute_energies(components) + projected_energies

    def _get_bases(self, X: Tensor) -> Array:
        return build_reference_bases(self.task, X.shape[-1], self.n_harmonics)

    def _get_references(self) -> "_References":
        return _build_references(self.task, self.n_harmonics, self.n_delays)

    def _compute_grams(self, bands: Array, projections: Array, weights: Array) -> Array:
        """Compute weighted sums of ZZᵀ, where Z is a trial's embedding beside its projection."""
        return compute_delay_embedding_gram(bands, self.n_delays, weights) + compute_weighted_gram(
            projections, weights
        )

    def _compute_gram_of_mean(
        self, means: Array, projections: Array, class_weights: Array
    ) -> Array:
        """Compute ZZᵀ of the mean Z, allowing for the overlap between the classes' bases."""
        columns = np.concatenate(projections * class_weights[:, None, None, None], axis=-1)
        overlap = self._get_references().overlap
        mean = np.tensordot(class_weights, means, axes=1)[None]
        return (
            compute_delay_embedding_gram(mean, self.n_delays, np.ones(1))
            + columns @ overlap @ columns.mT
        )


class _References(NamedTuple):
    delayed: Array
    overlap: Array  # the inner products of all classes' bases


@lru_cache(maxsize=64)
def _stack_reference_bases(task: Task, n_times: int, n_harmonics: int) -> Array:
    """Return the bases of all classes as `(n_times, n_commands·2·n_harmonics)`."""
    return np.concatenate(build_reference_bases(task, n_times, n_harmonics), axis=1)


@lru_cache(maxsize=4)
def _build_references(task: Task, n_harmonics: int, n_delays: int) -> _References:
    bases = build_reference_bases(task, task.n_window, n_harmonics)
    return _References(
        build_delayed_bases(bases, n_delays),
        compute_gram(_stack_reference_bases(task, task.n_window, n_harmonics).T),
    )
