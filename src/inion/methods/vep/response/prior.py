"""The Gaussian prior on the response to a known luminance sequence.

A response is a sum of features with independent normal weights. Times `t` are in seconds after
stimulus onset.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import fft

from inion.core.recording import Array
from inion.paradigms.stimuli import Stimulus

_LAGS_SECONDS = np.arange(0.025, 0.26, 0.007)  # of the impulse response to one luminance edge
_BUMP_WIDTH_SECONDS = 0.0045  # standard deviation of each lag's basis function
_PEAK_LATENCY_SECONDS, _LATENCY_STD_SECONDS = 0.11, 0.04  # envelope of the impulse response
_TIME_RESOLUTION_SECONDS = 1e-3  # edges and lags are rounded to it
# Relative variances of the groups of `build_edge_features`, then of the onset transient.
_SSVEP_VARIANCE_WEIGHTS = (2.0, 0.2, 0.1, 0.2, 0.15, 0.06, 0.02, 0.2)
_CVEP_VARIANCE_WEIGHTS = (2.0, 0.25, 0.3, 0.25)  # uses only the first three edge groups
_CLASS_VARIANCE_WEIGHT = 0.15  # class-specific harmonics
_TUNING_VARIANCE_WEIGHT = 1.0  # harmonics shared by nearby frequencies
_RELAXED_CLASS_FRACTION = 0.4  # class-specific fraction of the relaxed prior's variance
_TUNING_STEP_HZ = 1.0  # smallest spacing of the tuning curves
_NORMALISATION_SECONDS = 1.1  # the variances are normalised from the onset to this time
_N_HARMONICS = 4
_MIN_EIGENVALUE_RATIO = 3e-4  # relative to the largest eigenvalue
_MAX_PCA_ROWS = 5000  # samples, over all classes, from which the principal axes are estimated


class ResponsePrior(NamedTuple):
    """Features `(n_classes, n_times, n_features)` whose variances sum to 1."""

    shared: Array  # weights common to all classes; sorted by decreasing variance
    per_class: Array  # separate weights for each class


@lru_cache(maxsize=2)
def build_shared_prior(
    stimuli: tuple[Stimulus, ...], sfreq: float, first: int, stop: int
) -> ResponsePrior:
    """Build the prior in which all classes share one response to each luminance edge.

    It covers the samples from `first` to `stop` (exclusive), relative to stimulus onset.
    """
    t = np.arange(first, stop) / sfreq
    mean_interval, onset = (
        fmean(map(_compute_mean_edge_interval, stimuli)),
        _build_onset_features(t),
    )
    harmonics, tuning = _build_harmonic_features(stimuli, t), _build_tuning_curves(stimuli)
    # With few classes per curve, the curves would duplicate the class-specific harmonics.
    tuning_weight = _TUNING_VARIANCE_WEIGHT * max(1 - 2 * tuning.shape[1] / len(stimuli), 0)
    variance_weights = (
        (*_CVEP_VARIANCE_WEIGHTS, 0)
        if stimuli[0].code
        else (*_SSVEP_VARIANCE_WEIGHTS, tuning_weight)
    )

    def build_groups(class_index: int) -> list[Array]:
        return [
            *build_edge_features(stimuli[class_index], t, len(variance_weights) - 2, mean_interval),
            onset,
            np.kron(harmonics[class_index], tuning[class_index]),
        ]

    shared = _reduce_features(build_groups, variance_weights, len(stimuli), t)
    return _combine_features(
        shared, harmonics, _CLASS_VARIANCE_WEIGHT / (_CLASS_VARIANCE_WEIGHT + sum(variance_weights))
    )


@lru_cache(maxsize=2)
def build_phase_invariant_prior(
    stimuli: tuple[Stimulus, ...], sfreq: float, first: int, stop: int
) -> ResponsePrior:
    """Build a prior of class-specific harmonics, which does not depend on the stimulus phases."""
    t = np.arange(first, stop) / sfreq
    onset = _reduce_features(lambda class_index: [_build_onset_features(t)], [1.0], 1, t)
    return _combine_features(
        onset.repeat(len(stimuli), axis=0), _build_harmonic_features(stimuli, t), 5 / 6
    )


def make_relaxed_prior(prior: ResponsePrior) -> ResponsePrior:
    """Return `prior` with more class-specific variance, for an inaccurate stimulus table."""
    power = (prior.per_class**2).sum(axis=-1).mean()
    return _combine_features(
        prior.shared / np.sqrt(1 - power), prior.per_class, _RELAXED_CLASS_FRACTION
    )


def add_population_prior(prior: ResponsePrior, sources: Array, t: Array) -> ResponsePrior:
    """Assign half of the variance to other subjects' `sources` `(n_classes, n_times, n_sources)`.

    Their quadrature and time derivative allow for small phase and latency differences.
    """
    quadrature = fft.irfft(1j * fft.rfft(sources, axis=1), sources.shape[1], axis=1)
    derivative = np.gradient(sources, axis=1)
    derivative *= sources.std() / (derivative.std() + 1e-30)
    population_features = np.concatenate(
        [sources, 0.6 * quadrature, 0.6 * derivative], axis=-1
    ).astype("f4")
    shared = _reduce_features(
        lambda class_index: [prior.shared[class_index], population_features[class_index]],
        [1.0, 1.0],
        len(sources),
        t,
    )
    return ResponsePrior(shared, prior.per_class / np.float32(2**0.5))


def _combine_features(shared: Array, per_class: Array, per_class_fraction: float) -> ResponsePrior:
    """Scale the features so that `per_class` has the given variance fraction. Modifies `shared`."""
    per_class_fraction *= per_class.size > 0
    power = (per_class**2).sum(axis=-1).mean() + 1e-30
    shared *= np.float32((1 - per_class_fraction) ** 0.5)
    return ResponsePrior(shared, per_class * np.float32((per_class_fraction / power) ** 0.5))


def _reduce_features(
    build_groups: Callable[[int], Sequence[Array]],
    variance_weights: Sequence[float],
    n_classes: int,
    t: Array,
) -> Array:
    """Scale each feature group to its fraction of a unit variance, and reduce them by PCA.

    `build_groups(class_index)` returns arrays `(n_times, n_features)`. The principal axes come from
    a subset of the classes, so that memory does not grow with `n_classes`.
    """
    n_early = max(np.searchsorted(t, _NORMALISATION_SECONDS), len(t) // 8)
    n_sampled = min(max(_MAX_PCA_ROWS // len(t), 4), n_classes)
    sample = {
        class_index: build_groups(class_index)
        for class_index in np.linspace(0, n_classes - 1, n_sampled).round().astype(int)
    }
    powers = np.mean(
        [
            [(features[:n_early] ** 2).sum() / n_early for features in groups]
            for groups in sample.values()
        ],
        0,
    )
    widths = [group.shape[1] for group in sample[0]]
    scale = np.repeat(
        np.sqrt(np.divide(variance_weights, sum(variance_weights)) / (powers + 1e-30)), widths
    )
    rows = np.vstack([np.hstack(class_groups) for class_groups in sample.values()]) * scale.astype(
        "f4"
    )
    values, vectors = np.linalg.eigh(rows.T @ rows)
    mixing = (
        scale[:, None] * vectors[:, values > _MIN_EIGENVALUE_RATIO * values[-1]][:, ::-1]
    ).astype("f4")
    return np.stack(
        [
            np.hstack(sample.get(class_index) or build_groups(class_index)) @ mixing
            for class_index in range(n_classes)
        ]
    )


def _compute_mean_edge_interval(stimulus: Stimulus) -> float:
    """Return the mean time between luminance edges, in seconds."""
    if stimulus.code is None:
        return 0.5 / stimulus.frequency
    cycle = len(stimulus.code) / stimulus.frame_rate
    return cycle / max(len(stimulus.edges(cycle)), 1)


def compute_luminance_edges(stimulus: Stimulus, seconds: float) -> tuple[Array, Array]:
    """Return each edge's time and the interval before it, in seconds. The first edge is rising."""
    times = stimulus.edges(seconds)
    return times, np.diff(times, prepend=-2 * _compute_mean_edge_interval(stimulus))


def _evaluate_difference_of_gaussians(offset: Array, width: float) -> Array:
    """Evaluate a zero-mean basis function, as the whitened signal has no slow components."""
    surround_width = 0.04
    centre, surround = (
        np.exp(-0.5 * np.minimum((offset / w) ** 2, 40)) for w in (width, surround_width)
    )
    return centre - width / surround_width * surround


def build_edge_features(
    stimulus: Stimulus, t: Array, n_groups: int = 1, mean_interval: float = 0
) -> Array:
    """Build features `(n_groups, n_times, n_features)` of the rising- and falling-edge responses.

    The groups differ in each edge's gain: constant; decaying slowly from the onset; the preceding
    interval minus `mean_interval`; decaying fast; and 1 in the first, second or third cycle only.
    """
    times, intervals = compute_luminance_edges(stimulus, t[-1])
    steady, slow, fast = np.exp(-times / [[np.inf], [0.5], [0.15]])
    ordinals = np.arange(len(times)) // 2 == np.arange(3)[:, None]
    gains = np.vstack([steady, slow, intervals - mean_interval, fast, ordinals])[:n_groups]
    # The convolution is circular, so it is padded to keep negative lags clear of the last edge.
    n_fft = fft.next_fast_len(
        round((max(t[-1], 0) - min(t[0], 0) + 0.6) / _TIME_RESOLUTION_SECONDS), real=True
    )
    trains = np.zeros((len(gains), 2, n_fft), "f4")
    trains[:, np.arange(len(times)) % 2, np.rint(times / _TIME_RESOLUTION_SECONDS).astype(int)] = (
        gains
    )
    smooth = fft.irfft(fft.rfft(trains) * _compute_bump_spectrum(n_fft), n_fft)
    indices = np.rint((t[:, None] - _LAGS_SECONDS) / _TIME_RESOLUTION_SECONDS).astype(int) % n_fft
    envelope = (
        np.exp(-0.25 * ((_LAGS_SECONDS - _PEAK_LATENCY_SECONDS) / _LATENCY_STD_SECONDS) ** 2) + 0.05
    )
    by_edge = smooth.reshape(len(gains), -1).take(np.hstack([indices, indices + n_fft]), axis=1)
    return by_edge * np.tile(envelope, 2).astype("f4")


@lru_cache(maxsize=8)
def _compute_bump_spectrum(size: int) -> Array:
    return fft.rfft(
        _evaluate_difference_of_gaussians(
            fft.fftfreq(size) * size * _TIME_RESOLUTION_SECONDS, _BUMP_WIDTH_SECONDS
        ).astype("f4")
    )


def _build_tuning_curves(stimuli: Sequence[Stimulus]) -> Array:
    """Build Gaussian curves `(n_classes, n_curves)` that couple nearby frequencies' harmonics."""
    frequencies = np.array([stimulus.frequency for stimulus in stimuli])
    n_curves = min(round(np.ptp(frequencies) / _TUNING_STEP_HZ) + 1, 12)
    centres = np.linspace(frequencies.min(), frequencies.max(), n_curves)
    width = 0.7 * max(_TUNING_STEP_HZ, np.ptp(frequencies) / 11)
    return np.exp(-0.5 * ((frequencies[:, None] - centres) / width) ** 2).astype("f4")


def _build_onset_features(t: Array) -> Array:
    """Build features `(n_times, n_features)` of the transient evoked by stimulus onset."""
    centres = np.arange(0.05, 0.7, 0.012)
    return (
        _evaluate_difference_of_gaussians(t[:, None] - centres, 0.008) * np.exp(-centres / 0.25)
    ).astype("f4")


def _build_harmonic_features(stimuli: Sequence[Stimulus], t: Array) -> Array:
    """Build sinusoids `(n_classes, n_times, 2·n_harmonics)`. Code-modulated stimuli have none."""
    harmonics = np.arange(1, 1 if stimuli[0].code else _N_HARMONICS + 1)
    frequencies = np.outer([stimulus.frequency for stimulus in stimuli], harmonics)
    phases = np.outer([stimulus.phase or 0 for stimulus in stimuli], harmonics)
    waves = np.exp(1j * (2 * np.pi * frequencies[:, None] * t[:, None] + phases[:, None]))
    waves *= frequencies[:, None] < 0.5 / (t[1] - t[0])
    waves *= (0.5 + 0.5 * np.tanh((t - 0.13) / 0.05))[:, None]
    return np.concatenate([waves.real, waves.imag], axis=-1).astype("f4")
