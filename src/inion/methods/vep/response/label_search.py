"""Beam search over the labellings of unlabelled trials, ranked by marginal likelihood.

Under the true labels, one response to each luminance edge explains every trial. Wrong labels can
score almost as well, such as each class's neighbour at another latency, so the beam keeps
labellings that disagree on most of the signal.
"""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, reduce
from operator import add

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from inion.core.recording import Array
from inion.methods.vep.response.adaptation_config import LabelSearchConfig

Labelling = tuple[int, ...]


class _Restart(Enum):
    """A restart proposal's starting point."""

    LAST_TRIAL = auto()  # the response estimated from the last trial alone
    SHIFTED_LATENCY = auto()  # the best labelling's templates, shifted in time
    ADJACENT_CLASS = auto()  # each label replaced by its neighbour in frequency and phase


class LabelSearch:
    """Beam search over the labels of whitened trials.

    Parameters
    ----------
    whitened : sequence of array, each (n_components, n_times)
        Trials in chronological order.
    features : array, shape (n_classes, n_times, n_features)
        The prior's shared features.
    allowed : array of bool, shape (n_trials, n_classes)
        The labels that each trial may take.
    config : LabelSearchConfig
    """

    def __init__(
        self,
        whitened: Sequence[Array],
        features: Array,
        allowed: np.ndarray,
        config: LabelSearchConfig,
    ) -> None:
        self.config = config
        self.whitened_trials, self.allowed = [trial.astype("f4") for trial in whitened], allowed
        self.lengths = np.array([trial.shape[1] for trial in whitened])
        features = features[:, : self.lengths.max(), : config.n_features]
        self.features = features * np.float32(config.response_variance**0.5)
        self._get_statistics = cache(self._compute_statistics)
        self.get_log_evidence = cache(self._compute_log_evidence)
        self._get_label_ranking = cache(self._rank_labels)

    def advance_beam(
        self, beam: Sequence[Labelling], step_index: int, sfreq: float
    ) -> list[Labelling]:
        """Update `beam` after a new trial or a correction, and return it with the best first.

        `step_index` selects the restart proposal and its latency shift.
        """
        last = len(self.whitened_trials) - 1
        if not last:
            return self._prune_beam([(label,) for label in self._get_label_ranking(0)])
        beam = [self._replace_excluded_labels(labelling) for labelling in beam]
        if len(beam[0]) == last:
            beam = [
                extended for labelling in beam for extended in self._extend_labelling(labelling)
            ]
        beam = self._prune_beam(beam)
        # With one labelling in the beam, one proposal per trial keeps the update fast.
        restarts = list(_Restart)
        if len(beam) == 1:
            restarts = [restarts[step_index % len(restarts)]]
        shifts = self.config.restart_shifts_seconds
        shift = round(shifts[step_index % len(shifts)] * sfreq)
        proposals = [self._make_restart_proposal(restart, beam[0], shift) for restart in restarts]
        return self._prune_beam(
            [*beam, *map(self._refine_labelling, beam[: self.config.n_refined] + proposals)]
        )

    def _extend_labelling(self, labelling: Labelling) -> list[Labelling]:
        """Append the next trial's best labels, by the templates and by single-trial evidence."""
        trial = len(labelling)
        predicted = self._score_trials(
            self._fit_templates([self._accumulate_statistics(labelling)])[0], [trial]
        )[0]
        n_branches = self.config.n_branches
        labels = {
            *self._get_label_ranking(trial)[:n_branches],
            *np.argsort(-predicted)[:n_branches].tolist(),
        }
        return [(*labelling, label) for label in sorted(labels)]

    def _make_restart_proposal(self, restart: _Restart, best: Labelling, shift: int) -> Labelling:
        """Propose a labelling outside the local optimum of `best`. `shift` is in samples."""
        last = len(best) - 1
        if restart is _Restart.LAST_TRIAL:
            statistics = self._get_statistics(last, self._get_label_ranking(last)[0])
            return self._assign_labels(self._fit_templates([statistics])[0])
        if restart is _Restart.SHIFTED_LATENCY:
            templates, axes = self._fit_templates([self._accumulate_statistics(best)])[0]
            return self._assign_labels((np.roll(templates, shift, axis=-1), axes))
        # Classes are sorted by frequency and phase, so adjacent labels are neighbours.
        return tuple((label + (1 if shift > 0 else -1)) % len(self.features) for label in best)

    def _replace_excluded_labels(self, labelling: Labelling) -> Labelling:
        return tuple(
            k if self.allowed[i, k] else self._get_label_ranking(i)[0]
            for i, k in enumerate(labelling)
        )

    def _rank_labels(self, trial: int) -> list[int]:
        """Return the allowed labels of one trial, by decreasing single-trial evidence."""
        labels = np.flatnonzero(self.allowed[trial]).tolist()
        return sorted(
            labels, key=lambda label: -self._solve_posterior(self._get_statistics(trial, label))[0]
        )

    def _prune_beam(self, beam: Sequence[Labelling]) -> list[Labelling]:
        """Sort by evidence, and drop labellings that are unlikely or similar to a better one."""
        ranked = sorted(dict.fromkeys(beam), key=self.get_log_evidence, reverse=True)
        kept = ranked[:1]
        for labelling in ranked[1:]:
            agreement = (np.equal(kept, labelling) @ self.lengths).max() / self.lengths.sum()
            if (
                agreement < self.config.max_agreement
                and self.get_log_evidence(labelling)
                > self.get_log_evidence(kept[0]) - self.config.pruning_threshold
            ):
                kept.append(labelling)
        return kept[: self.config.beam_width]

    def _refine_labelling(self, labelling: Labelling) -> Labelling:
        """Relabel each trial by out-of-fold templates while the evidence rises, at most 3 times."""
        n_folds = self.config.n_folds
        folds = [range(first, len(labelling), n_folds) for first in range(n_folds)]
        folds = [fold for fold in folds if fold]
        for _ in range(3):
            parts = [self._accumulate_statistics(labelling, fold) for fold in folds]
            total, labels = sum(parts), np.empty(len(labelling), int)
            for fold, model in zip(
                folds, self._fit_templates([total - part for part in parts]), strict=True
            ):
                labels[fold] = self._score_trials(model, fold).argmax(axis=1)
            revised = tuple(labels.tolist())
            if self.get_log_evidence(revised) <= self.get_log_evidence(labelling):
                break
            labelling = revised
        return labelling

    def _assign_labels(self, model: tuple[Array, Array]) -> Labelling:
        return tuple(
            self._score_trials(model, range(len(self.whitened_trials))).argmax(axis=1).tolist()
        )

    def _score_trials(self, model: tuple[Array, Array], trials: Sequence[int]) -> Array:
        """Return log-likelihoods `(len(trials), n_classes)`; excluded labels get -inf."""
        templates, axes = model
        energies = (templates**2).sum(axis=1).cumsum(axis=1)[:, self.lengths[trials] - 1].T
        components = np.zeros((len(trials), *templates.shape[1:]), "f4")
        for row, trial in zip(components, trials, strict=True):
            row[:, : self.lengths[trial]] = axes @ self.whitened_trials[trial]
        products = components.reshape(len(trials), -1) @ templates.reshape(len(templates), -1).T
        return np.where(self.allowed[trials], products - energies / 2, -np.inf)

    def _fit_templates(self, totals: Sequence[Array]) -> list[tuple[Array, Array]]:
        """Return templates `(n_classes, n_components, n_times)` and spatial filters per total."""
        _, weights, axes = zip(*map(self._solve_posterior, totals), strict=True)
        templates = np.concatenate(weights).astype("f4") @ self.features.mT
        return list(zip(np.split(templates, len(totals), axis=1), axes, strict=True))

    def _compute_log_evidence(self, labelling: Labelling) -> float:
        if not self.allowed[np.arange(len(labelling)), labelling].all():
            return -np.inf
        return self._solve_posterior(self._accumulate_statistics(labelling))[0]

    def _solve_posterior(self, total: Array) -> tuple[float, Array, Array]:
        """Return the log evidence, and the leading components' weights and spatial filters."""
        size = len(total)
        root = cholesky(total[:, :size] + np.eye(size), lower=True, check_finite=False)
        projected = solve_triangular(root, total[:, size:], lower=True, check_finite=False)
        values, vectors = np.linalg.eigh(projected.T @ projected)
        n_components = self.config.n_components
        values, axes = values[::-1][:n_components], vectors.T[::-1][:n_components]
        gains = values / 2 - np.log(root.diagonal()).sum()
        weights = solve_triangular(root.T, projected @ axes.T, check_finite=False).T
        return gains[0] + np.maximum(gains[1:], 0).sum(), weights, axes.astype("f4")

    def _accumulate_statistics(
        self, labelling: Labelling, trials: Sequence[int] | None = None
    ) -> Array:
        return reduce(
            add, (self._get_statistics(i, labelling[i]) for i in trials or range(len(labelling)))
        )

    def _compute_statistics(self, trial: int, label: int) -> Array:
        """Compute the sufficient statistics Fᵀ[F, X] of one trial under one label."""
        features = self.features[label, : self.lengths[trial]]
        return np.hstack([features.T @ features, features.T @ self.whitened_trials[trial].T])
