"""Correlation of spatially filtered trials with class-mean templates, and ensemble TRCA."""

import copy
from dataclasses import dataclass, field

import numpy as np

from inion.core.recording import Array, Indices
from inion.core.validation import SmallPositiveInt
from inion.methods.linalg import compute_class_means, compute_gram, solve_generalised_eigenvectors
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores
from inion.methods.vep.filter_bank import SubbandMethod
from inion.paradigms import Paradigm
from inion.paradigms.responses import VisualResponse
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, find_fft_size, get_namespace


@dataclass(frozen=True)
class Templates:
    """Normalised class templates, laid out for matrix products with trials."""

    columns: Array  # (n_bands, n_filters·n_window, n_classes), divided by each template's norm
    _spectra: dict[int, Array] = field(default_factory=dict)  # cached by FFT size

    @classmethod
    def from_components(cls, matched: Array, energies: Array) -> "Templates":
        """Normalise `(n_classes, n_bands, n_filters, n_window)` by `(n_classes, n_bands)`."""
        flat = matched.reshape(*energies.shape, -1) / np.sqrt(energies)[..., None]
        return cls(flat.transpose(1, 2, 0))

    def compute_products(self, components: Tensor) -> Tensor:
        """Compute inner products `(n_trials, n_bands, n_classes)` with filtered trials."""
        xp = get_namespace(components)
        rows = xp.permute_dims(xp.reshape(components, (-1, *self.columns.shape[:2])), (1, 0, 2))
        return xp.permute_dims(rows @ xp.asarray(self.columns), (1, 0, 2))

    def compute_shifted_products(self, components: Array, shifts: Indices) -> Array:
        """Cross-correlate one trial with the templates, giving `(n_shifts, n_bands, n_classes)`."""
        n_fft = find_fft_size(components.shape[-1] + int(np.abs(shifts).max()))
        if n_fft not in self._spectra:
            spectra = np.fft.rfft(self.columns.reshape(*components.shape, -1), n_fft, axis=2)
            self._spectra[n_fft] = np.ascontiguousarray(spectra.conj().transpose(0, 2, 3, 1))
        cross = self._spectra[n_fft] @ np.fft.rfft(components, n_fft).mT[..., None]
        return np.fft.irfft(cross[..., 0], n_fft, axis=1)[:, shifts].swapaxes(0, 1)


class TemplateMethod(SubbandMethod):
    """A method that correlates each sub-band with class-mean templates.

    The means are stored unfiltered, so a window of any length and its template are filtered alike.
    """

    needs_phase = True
    default_inverse_temperature = 10.0

    class_means_ = Stored[Array]("class_means")
    filters_ = Stored[Array]("filters")

    def compute_scatter(self, bands: Array, y: Indices) -> Array:
        """Compute the filters' sufficient statistics, which are additive over trials."""
        raise NotImplementedError

    def fit_spatial_filters(self, scatter: Array, means: Array, counts: Indices) -> Array:
        """Return filters `(n_bands, n_filters, n_inputs)`."""
        raise NotImplementedError

    def apply_spatial_filters(self, bands: Tensor) -> Tensor:
        return get_namespace(bands).asarray(self.filters_) @ bands

    def build_templates(self, means: Array) -> Templates:
        components = self.apply_spatial_filters(means)
        return Templates.from_components(components, compute_energy(components))

    def compute_energies(self, components: Tensor) -> Tensor:
        """Compute the trials' energies, broadcastable to `(n_trials, n_bands, n_classes)`."""
        return compute_energy(components)[..., None]

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        """Fit and cross-validate. Band-pass filtering dominates the cost, so folds share it."""
        task, is_command = self.task, y < self.task.n_commands
        X = X[..., : task.n_times]
        bands = self.split_subbands(X)
        gain = 1 / np.sqrt(compute_energy(bands[:, 0]))[:, None, None]
        X, bands = X * gain, np.multiply(bands, gain[..., None], order="C")
        folds = self.folds(y, people)
        fold_scatters = [
            self.compute_scatter(bands[held_out & is_command], y[held_out & is_command])
            for held_out in folds
        ]
        never_held_out = is_command & ~np.any(folds, axis=0)
        total = sum(fold_scatters, self.compute_scatter(bands[never_held_out], y[never_held_out]))
        self.class_means_ = self._compute_subset_means(X, y, is_command)
        self._fit_filters(total, self._compute_subset_means(bands, y, is_command), y[is_command])
        fold_models = [copy.copy(self) for _ in folds]
        scores_by_length: list[list[Array]] = []
        for stop in reversed(task.stops):  # the full window first, as the filters are fitted on it
            cropped = (
                bands
                if stop == task.n_window
                else self.split_subbands(X[..., : task.n_lead + stop])
            )
            scores = []
            for model, held_out, scatter in zip(fold_models, folds, fold_scatters, strict=True):
                means = self._compute_subset_means(cropped, y, is_command & ~held_out)
                if stop == task.n_window:
                    model._fit_filters(total - scatter, means, y[is_command & ~held_out])
                scores.append(
                    model._match_templates(cropped[held_out], model.build_templates(means))
                )
            scores_by_length.insert(0, scores)
        by_fold = [np.stack(fold_scores) for fold_scores in zip(*scores_by_length, strict=True)]
        return OutOfFoldScores.from_folds(list(map(np.flatnonzero, folds)), by_fold, y)

    def scores(self, X: Tensor) -> Tensor:
        return self._match_templates(self.split_subbands(X), self._get_templates(X.shape[-1]))

    def shifted_scores(self, X: Array, shifts: Indices) -> Array:
        """Score all shifts from one filtering, normalised by the unshifted window's energy."""
        components = self.apply_spatial_filters(self.split_subbands(X[None]))
        products = self._get_templates(X.shape[-1]).compute_shifted_products(components[0], shifts)
        return self.combine_subbands(products / np.sqrt(self.compute_energies(components)))

    def _get_templates(self, n_times: int) -> Templates:
        cache = self.__dict__.setdefault("_templates", {})
        if n_times not in cache:
            cache[n_times] = self.build_templates(
                self.split_subbands(self.class_means_[..., :n_times])
            )
        return cache[n_times]

    def _compute_subset_means(self, X: Array, y: Indices, mask: np.ndarray) -> Array:
        return compute_class_means(X, np.where(mask, y, -1), self.task.n_commands)

    def _fit_filters(self, scatter: Array, means: Array, y: Indices) -> None:
        counts = np.bincount(y, minlength=self.task.n_commands)
        self.filters_ = self.fit_spatial_filters(scatter, means, counts)
        self.__dict__.pop("_templates", None)

    def _match_templates(self, bands: Tensor, templates: Templates) -> Tensor:
        components = self.apply_spatial_filters(bands)
        norms = get_namespace(bands).sqrt(self.compute_energies(components))
        return self.combine_subbands(templates.compute_products(components) / norms)


def compute_energy(X: Tensor) -> Tensor:
    """Compute the sum of squares over the last two axes, plus 1e-60 to keep it positive."""
    return get_namespace(X).sum(X * X, axis=(-2, -1)) + 1e-60


class ETRCA(TemplateMethod):
    """Ensemble task-related component analysis (Nakanishi et al. 2018), for SSVEP and c-VEP.

    Parameters
    ----------
    task : Task
    n_bands : int
        The number of sub-bands.
    """

    needs_stimuli = False

    def __init__(self, task: Task, n_bands: SmallPositiveInt = 5) -> None:
        self.task = task
        self.n_bands = n_bands

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return isinstance(paradigm.response, VisualResponse)

    def compute_scatter(self, bands: Array, y: Indices) -> Array:
        """Compute Q = ΣXXᵀ for each class and band."""
        return np.tensordot(np.eye(self.task.n_commands)[y].T, compute_gram(bands), axes=1)

    def fit_spatial_filters(self, scatter: Array, means: Array, counts: Indices) -> Array:
        """Return the filters that maximise inter-trial covariance, per band and class.

        S = (ΣX)(ΣX)ᵀ - Q has the same generalised eigenvectors against Q as (ΣX)(ΣX)ᵀ.
        """
        filters = (
            solve_generalised_eigenvectors(compute_gram(means), scatter, 1)[:, :, 0]
            * (counts > 1)[:, None, None]
        )
        # Correlations depend only on WᵀW, so more classes than channels need no more filters.
        return np.linalg.qr(filters.swapaxes(0, 1)).R
