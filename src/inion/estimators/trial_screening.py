"""Screening of a training set for duplicate trials, artefacts and noisy channels."""

import logging
from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from inion.core.errors import format_list
from inion.core.recording import Array, Indices
from inion.core.sample_matching import estimate_quantization_step, match_slopes
from inion.estimators.training_set import TrainingSet
from inion.methods.targets import make_target
from inion.paradigms.task import Task
from inion.pipeline.preprocessor import Preprocessor
from inion.preprocessing.filters import normalise_power
from inion.preprocessing.interpolation import estimate_spatial_covariance
from inion.quality.faults import Fault
from inion.quality.monitor import QualityMonitor

log = logging.getLogger("inion")

_DUPLICATE_DISTANCE = 0.1  # between random projections; unrelated trials are about 5 apart
_PAIR_BATCH_SIZE = 4096
_MIN_QUALITY_SCORE = 0.2
_MAX_DROPPED_FRACTION = 0.25  # of the trials; a larger fraction is not a set of outliers
_BURST_POWER_RATIO = 8.0  # to the median over trials of the peak power in 250 ms
_HIGH_AMPLITUDE_RATIO = 8.0  # to the median channel's amplitude


def drop_duplicate_trials(training_set: TrainingSet, task: Task) -> TrainingSet:
    """Drop duplicate trials, which leak across folds and inflate the validation accuracy."""
    if len(training_set.y) < 2:
        return training_set
    differences = np.diff(training_set.X[:, :4, : min(task.n_times, 256)], axis=-1)
    features = normalise_power(differences).reshape(len(differences), -1)
    projections = (
        features
        @ np.random.default_rng(0).normal(size=(features.shape[1], 16))
        / features.shape[1] ** 0.5
    )
    first, second = KDTree(projections).query_pairs(_DUPLICATE_DISTANCE, output_type="ndarray").T
    has_same_label = training_set.y[first] == training_set.y[second]
    duplicates = _confirm_duplicates(
        training_set.X[..., : task.n_times], first[has_same_label], second[has_same_label]
    )
    if not len(duplicates):
        return training_set
    log.warning("Left out %d calibration trials that repeat earlier ones.", len(duplicates))
    return training_set.select_rows(np.setdiff1d(np.arange(len(features)), duplicates))


def _confirm_duplicates(X: Array, first: Indices, second: Indices) -> Indices:
    """Return those of `second` whose samples equal their partner's on every sampled channel.

    Line noise or a large response also puts the projections of distinct trials close together.
    """
    for channel in range(0, X.shape[1], X.shape[1] // 8 + 1):
        if not len(first):
            break
        steps, is_equal = estimate_quantization_step(X[:, channel]), np.zeros(len(first), bool)
        differences = np.diff(X[:, channel, :: X.shape[-1] // 128 + 1])
        for start in range(0, len(first), _PAIR_BATCH_SIZE):
            batch = slice(start, start + _PAIR_BATCH_SIZE)
            a, b = first[batch], second[batch]
            is_equal[batch] = match_slopes(differences[a], differences[b], steps[a], steps[b])
        first, second = first[is_equal], second[is_equal]
    return np.unique(second)


def find_high_amplitude_channels(X: Array, task: Task) -> list[str]:
    """Return the channels that dominate most trials, as an electrode without contact does."""
    if len(task.ch_names) < 4 or not len(X):
        return []
    covariances = QualityMonitor.from_calibration(task).compute_covariances(
        X[:: len(X) // 40 + 1, :, : task.n_times], task
    )
    power = np.median(np.diagonal(covariances.sum(axis=1), axis1=1, axis2=2), axis=0)
    is_outlier = power > _HIGH_AMPLITUDE_RATIO**2 * np.median(power)
    return np.array(task.ch_names)[is_outlier].tolist() if is_outlier.mean() <= 0.25 else []


def reject_artefacts(training_set: TrainingSet, task: Task, min_trials: int) -> TrainingSet:
    """Interpolate transient channel faults in place, and drop outlier trials.

    Each stratum keeps at least `min_trials`. Sustained paradigms are exempt: there, an apparent
    artefact may be the signature of a rare class.
    """
    if task.paradigm.windowing.is_sustained:
        return training_set
    X, strata = training_set.X, make_target(task).get_strata(training_set.y)
    monitor = QualityMonitor.from_calibration(task, X, lengths=[X.shape[-1]])
    if not monitor.baseline:
        return training_set
    preprocessor = Preprocessor(task, estimate_spatial_covariance(X))
    quality_scores, faults, batch_size = (
        np.ones(len(X)),
        Counter[Fault](),
        (1 << 20) // X[0].size + 1,
    )
    for start in range(0, len(X), batch_size):
        batch = X[start : start + batch_size]
        results = preprocessor.preprocess_resampled(batch, monitor)
        for row, window in enumerate(results, start):
            X[row], quality_scores[row] = (
                window.X,
                monitor.compute_quality_score(window.diagnosis, task)[0],
            )
            faults.update(window.faults)
    quality_scores[_find_bursts(X, training_set.recording_indices, task)] = 0
    is_kept, counts = np.ones(len(X), bool), np.bincount(strata)
    for row in quality_scores.argsort()[: int(_MAX_DROPPED_FRACTION * len(X))]:
        if quality_scores[row] < _MIN_QUALITY_SCORE and counts[strata[row]] > min_trials:
            is_kept[row] = False
            counts[strata[row]] -= 1
    if faults:
        fault_counts = (f"{fault} in {count}" for fault, count in faults.most_common())
        log.info(
            "Of the calibration trials, %s. Interpolated where possible.",
            format_list(fault_counts, 4),
        )
    if not is_kept.all():
        log.warning("Left out %d calibration trials with artefacts.", np.count_nonzero(~is_kept))
    return training_set.select_rows(is_kept)


def _find_bursts(X: Array, recording_indices: Indices, task: Task) -> NDArray[np.bool_]:
    """Return a mask of trials with a power burst relative to their recording.

    The quality monitor is scale-invariant, so it cannot detect these.
    """
    starts = np.arange(0, X.shape[-1] - 1, max(round(task.sfreq / 4), 1))
    energies = np.add.reduceat(np.diff(X[:, :: X.shape[1] // 16 + 1]) ** 2, starts, axis=-1)
    peaks = np.median(energies, axis=1).max(axis=-1)
    median_peaks = {
        index: np.median(peaks[recording_indices == index])
        for index in set(recording_indices.tolist())
    }
    return peaks > _BURST_POWER_RATIO * np.array(
        [median_peaks[index] for index in recording_indices.tolist()]
    )
