"""Estimation of the phases and refresh rate that a stimulus table omits.

Under the true values, one response to each luminance edge explains every class.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat

import numpy as np

from inion.core.recording import Array, Indices
from inion.methods.vep.response.prior import build_edge_features
from inion.paradigms.stimuli import Stimulus

_PHASES = np.arange(20) * np.pi / 10
_PHASE_STEPS = np.arange(40) * np.pi / 20  # between adjacent frequencies of a regular table
_INITIAL_PHASES = np.array([0, np.pi / 2])  # of a regular table's lowest frequency
_REFRESH_RATES = (None, 60.0)  # Hz; faster screens approximate a continuous wave (None)
_RESPONSE_VARIANCE = 0.1  # relative to unit-variance white noise
_PHASE_PENALTY_NATS = 5.5  # the evidence that one free phase can gain by fitting noise


def infer_missing_stimulus_fields(
    stimuli: Sequence[Stimulus], means: Array, counts: Indices, t: Array
) -> tuple[Stimulus, ...]:
    """Return `stimuli` with missing phases and refresh rates set by maximum evidence.

    `means` `(n_classes, n_components, n_times)` are whitened class means at the times `t`, and
    `counts` their trial counts.
    """
    refresh_rates = _REFRESH_RATES if any(s.refresh_rate is None for s in stimuli) else (None,)
    phases = _PHASES if any(s.phase is None for s in stimuli) else _PHASES[:1]
    frequencies = np.array([stimulus.frequency for stimulus in stimuli])
    order = [k for k in frequencies.argsort(kind="stable") if counts[k]]
    results = []
    for refresh_rate in refresh_rates:
        candidates = [
            tuple(_fill_stimulus(entry, phase, refresh_rate) for phase in phases)
            for entry in stimuli
        ]
        search = _PhaseSearch(candidates, means, counts, t)
        tables = [search.search_free_phases(order)]
        if len(phases) > 1:
            tables.append(search.search_regular_phases(frequencies))
        for evidence, table_phases in tables:
            results.append(
                (evidence, tuple(map(_fill_stimulus, stimuli, table_phases, repeat(refresh_rate))))
            )
    return max(results, key=lambda result: result[0])[1]


def _fill_stimulus(stimulus: Stimulus, phase: float, refresh_rate: float | None) -> Stimulus:
    phase = float(phase) if stimulus.phase is None else stimulus.phase
    return replace(stimulus, phase=phase, refresh_rate=stimulus.refresh_rate or refresh_rate)


class _PhaseSearch:
    """Search over candidate stimuli: one per class, or one per class and entry of `_PHASES`."""

    def __init__(
        self, candidates: list[tuple[Stimulus, ...]], means: Array, counts: Indices, t: Array
    ) -> None:
        grams, products = [], []
        for row, mean, count in zip(candidates, means, counts, strict=True):
            features = _build_steady_features(row, t.tobytes())
            grams.append(count * features.mT @ features)
            products.append(count * features.mT @ mean.T)
        self.grams, self.products = np.array(grams), np.array(products)
        power = np.trace(self.grams.sum(axis=0).mean(axis=0)) / (counts.sum() * len(t))
        self.prior = np.eye(self.grams.shape[-1]) * (power / _RESPONSE_VARIANCE + 1e-9)

    def search_free_phases(self, order: list[int]) -> tuple[float, Array]:
        """Return the best log evidence and phases, by coordinate ascent over the classes.

        Three passes in `order` are run from each candidate of the first class.
        """
        grams, products, n_candidates = self.grams, self.products, self.grams.shape[1]
        precision, total = np.tile(self.prior, (n_candidates, 1, 1)), np.zeros(products[0].shape)
        indices = np.zeros((n_candidates, len(grams)), int)
        for step, k in enumerate(order * 3):
            if step >= len(order):
                precision -= grams[k, indices[:, k]]
                total -= products[k, indices[:, k]]
            response = np.linalg.solve(precision, total)
            correlation = (
                response.reshape(n_candidates, -1) @ products[k].reshape(n_candidates, -1).T
            )
            squares = (response @ response.mT).reshape(n_candidates, -1)
            energy = squares @ grams[k].reshape(n_candidates, -1).T
            indices[:, k] = (
                (correlation - energy / 2).argmax(axis=1) if step else np.arange(n_candidates)
            )
            precision += grams[k, indices[:, k]]
            total += products[k, indices[:, k]]
        evidence = self._compute_log_evidence(indices) - _PHASE_PENALTY_NATS * (len(order) - 1)
        return evidence.max(), _PHASES[indices[evidence.argmax()]]

    def search_regular_phases(self, frequencies: Array) -> tuple[float, Array]:
        """Return the best log evidence and phases among tables whose phase is linear in frequency.

        Most keypads use such a table. It also gives the phases of classes without trials.
        """
        spacing = np.diff(np.unique(frequencies)).min(initial=np.inf)
        ranks = np.rint((frequencies - frequencies.min()) / spacing)
        tables = np.concatenate(_INITIAL_PHASES[:, None, None] + _PHASE_STEPS[:, None] * ranks) % (
            2 * np.pi
        )
        nearest = np.rint(tables / _PHASES[1]).astype(int) % len(_PHASES)
        evidence = self._compute_log_evidence(nearest) - np.log(len(tables))
        return evidence.max(), tables[evidence.argmax()]

    def _compute_log_evidence(self, indices: Indices) -> Array:
        """Compute the log evidence of each row of candidate `indices` `(n, n_classes)`, in nats."""
        precision = self.prior + sum(
            by_candidate[indices[:, k]] for k, by_candidate in enumerate(self.grams)
        )
        total = sum(by_candidate[indices[:, k]] for k, by_candidate in enumerate(self.products))
        return (total * np.linalg.solve(precision, total)).sum(axis=(1, 2)) / 2


@lru_cache(maxsize=80)
def _build_steady_features(candidates: tuple[Stimulus, ...], times: bytes) -> Array:
    """Build each candidate's constant-gain edge features. Cached, as every fold needs them."""
    return np.stack([build_edge_features(entry, np.frombuffer(times))[0] for entry in candidates])
