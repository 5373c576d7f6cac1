"""The sub-band decomposition and sinusoidal references of SSVEP methods, and FBCCA."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from inion.core.recording import Array, Indices
from inion.core.validation import SmallPositiveInt
from inion.methods.base import Method
from inion.methods.linalg import compute_gram, compute_top_eigenvalue, compute_whitener, invert_psd
from inion.methods.stored import Stored
from inion.paradigms import Paradigm
from inion.paradigms.responses import SteadyStateResponse
from inion.paradigms.task import Task
from inion.preprocessing.filter_design import compute_chebyshev_order, compute_chebyshev_response
from inion.preprocessing.filters import (
    FilterBank,
    Tensor,
    get_namespace,
    split_bands,
    subtract_mean,
)


@dataclass(frozen=True)
class ChebyshevBank(FilterBank):
    """The filter bank of Chen et al. (2015): Chebyshev type I filters of minimum order."""

    # Ripple, largest pass-band loss and smallest stop-band attenuation
    specification_db: tuple[float, float, float] = (0.5, 3, 40)

    def __call__(self, X: Array) -> Array:
        return subtract_mean(super().__call__(X))

    def compute_impulse_response(self, low: float, high: float, n_times: int) -> Array:
        period, (ripple, loss, attenuation) = 1 / self.sfreq, self.specification_db
        pass_band = (low * period, min(high * period, 0.42))
        stop_band = (max(low - 2, low / 2) * period, min(pass_band[1] + 10 * period, 0.48))
        order = compute_chebyshev_order(pass_band, stop_band, loss, attenuation)
        return compute_chebyshev_response(order, ripple, pass_band, n_times)


class SubbandMethod(Method):
    """A method whose scores are a weighted sum over sub-bands with increasing low edges."""

    needs_stimuli = True
    learns_idle = False
    stops_early = True
    n_bands: int

    subband_step_hz = Stored("subband_step", 6.0)  # largest spacing of the low edges
    high_cutoff_hz = Stored("subband_top", 90.0)
    specification_db = Stored("subband_decibels", ChebyshevBank.specification_db)
    subband_weighting = Stored("subband_weights", (1.25, 0.25))  # (a, b): weight m^-a + b

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return isinstance(paradigm.response, SteadyStateResponse)

    def split_subbands(self, X: Tensor) -> Tensor:
        """Filter the window to `(n_trials, n_bands, n_channels, n_window)`, with zero-mean rows."""
        return split_bands(
            _build_filter_bank(
                self.task,
                self.n_bands,
                self.subband_step_hz,
                self.high_cutoff_hz,
                self.specification_db,
            ),
            X,
        )

    def combine_subbands(self, correlations: Tensor) -> Tensor:
        """Reduce `(n_trials, n_bands, n_classes)` to `(n_trials, n_classes)` by a weighted sum."""
        exponent, offset = self.subband_weighting
        weights = np.arange(1, correlations.shape[1] + 1) ** -exponent + offset
        xp = get_namespace(correlations)
        return xp.sum(correlations * xp.asarray(weights[:, None]), axis=1)


@lru_cache(maxsize=64)
def _build_filter_bank(
    task: Task, n_bands: int, step_hz: float, high_cutoff_hz: float, specification_db: tuple
) -> ChebyshevBank:
    lowest = min((stimulus.frequency or 8 for stimulus in task.stimuli), default=8)
    step_hz = min(0.75 * lowest, step_hz)
    low_edges = [
        step_hz * m for m in range(1, n_bands + 1) if m == 1 or step_hz * m < 0.35 * task.sfreq
    ]
    bands = tuple((low, high_cutoff_hz) for low in low_edges)
    return ChebyshevBank(
        task.sfreq, bands, task.mains, n_padding=task.n_lead, specification_db=specification_db
    )


@lru_cache(maxsize=64)
def build_reference_bases(task: Task, n_times: int, n_harmonics: int) -> Array:
    """Build orthonormal bases `(n_commands, n_times, 2·n_harmonics)` of the centred sinusoids."""
    frequencies = np.array([stimulus.frequency for stimulus in task.stimuli])
    harmonics = frequencies[:, None, None] * np.arange(1, n_harmonics + 1)[:, None]
    waves = np.exp(2j * np.pi * harmonics * np.arange(n_times) / task.sfreq)
    waves *= harmonics < task.sfreq / 2
    references = subtract_mean(np.concatenate([waves.real, waves.imag], axis=1)).mT
    return references @ compute_whitener(references.mT @ references)


def compute_squared_canonical_correlations(bands: Tensor, bases: Array) -> Tensor:
    """Compute the largest squared canonical correlations `(n_trials, n_bands, n_classes)`.

    `bands` is `(n_trials, n_bands, n_channels, n_times)`; `bases` is `(n_classes, n_times, rank)`.
    """
    xp = get_namespace(bands)
    projected = bands[:, :, None, :, :] @ xp.asarray(bases)
    precision = invert_psd(compute_gram(bands))[:, :, None, :, :]
    return compute_top_eigenvalue(projected.mT @ precision @ projected)


class FBCCA(SubbandMethod):
    """Filter-bank canonical correlation analysis (Chen et al. 2015).

    It needs no calibration. Labelled trials only calibrate the probabilities.

    Parameters
    ----------
    task : Task
    n_bands : int
        The number of sub-bands.
    n_harmonics : int
        The number of harmonics in each sinusoidal reference.
    """

    min_trials = 0
    needs_phase = False
    default_inverse_temperature = 15.0

    def __init__(
        self, task: Task, n_bands: SmallPositiveInt = 5, n_harmonics: SmallPositiveInt = 5
    ) -> None:
        self.task = task
        self.n_bands = n_bands
        self.n_harmonics = n_harmonics

    def learn(self, X: Array, y: Indices, people: Indices) -> None:
        """Do nothing, as the references depend only on the stimuli."""

    def scores(self, X: Tensor) -> Tensor:
        bands = self.split_subbands(X)
        bases = build_reference_bases(self.task, bands.shape[-1], self.n_harmonics)
        return self.combine_subbands(compute_squared_canonical_correlations(bands, bases))
