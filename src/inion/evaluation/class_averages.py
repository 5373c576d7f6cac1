"""Grand averages of each class's waveform or spectrum, with artefact rejection."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from inion.core.recording import Array, Indices
from inion.estimators.interpretation import compute_welch_spectra
from inion.methods.external.inputs import extract_filtered_windows
from inion.paradigms.responses import EvokedResponse
from inion.paradigms.task import Task

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
_BASELINE_SECONDS = 0.2
_MAX_AMPLITUDE_RATIO = 3.0  # peak-to-peak, relative to the channel's median
_MIN_CLASS_TRIALS = 5  # for a class to contribute a median amplitude


class ClassAverages(NamedTuple):
    """Arrays are `(n_classes, n_channels, len(axis))`, in µV or in ln(µV²/Hz)."""

    axis: Array  # seconds from the event, or Hz
    is_spectrum: bool
    mean: Array
    trial_counts: Indices  # of each class, after rejection
    variance: Array | None = None  # of `mean`, from the trial-to-trial noise within subjects
    margin: Array | None = None  # half of the 95% interval; NaN where it is undefined
    baseline: tuple[float, float] | None = None  # start and stop of the baseline, in seconds
    n_rejected: int = 0
    n_subjects: int = 1


def average_subject(task: Task, X: Array, y: Indices) -> ClassAverages:
    """Average one subject's epochs `(n_trials, n_channels, task.n_times)` by class code."""
    is_spectrum = not isinstance(task.paradigm.response, EvokedResponse)
    baseline = None
    if is_spectrum:
        values = extract_filtered_windows(X, task, None)
    else:
        axis, values = _filter_with_baseline(task, X)
    is_clean = ~find_artefacts(values, y)
    values, y = values[is_clean], y[is_clean]
    if is_spectrum:
        axis, power = compute_welch_spectra(values, task.sfreq)
        values = np.log(power + 1e-30)
    elif (is_baseline := (axis < 0) & (axis >= -_BASELINE_SECONDS)).any():
        values = values - values[..., is_baseline].mean(axis=-1, keepdims=True)
        baseline = float(axis[is_baseline][0]), 0.0
    counts = np.bincount(y, minlength=task.n_classes)
    mean, variance = np.zeros((2, task.n_classes, *values.shape[1:]))
    for code in np.flatnonzero(counts):
        mean[code] = values[y == code].mean(axis=0)
        variance[code] = values[y == code].var(axis=0) / max(counts[code] - 1, 1)
    margin = _compute_margin(variance, counts)
    n_rejected = np.count_nonzero(~is_clean)
    return ClassAverages(
        axis, is_spectrum, mean, counts, variance, margin, baseline, int(n_rejected)
    )


def combine_subjects(subjects: Sequence[ClassAverages]) -> ClassAverages:
    """Return the grand average, with equal weights for all subjects that have a class."""
    if len(subjects) == 1:
        return subjects[0]
    counts = np.array([subject.trial_counts for subject in subjects])
    subject_counts = np.count_nonzero(counts, axis=0)
    weights = ((counts > 0) / np.maximum(subject_counts, 1))[..., None, None]
    pairs = list(zip(weights, subjects, strict=True))
    mean = np.asarray(sum(weight * subject.mean for weight, subject in pairs))
    weighted_variance = sum(weight * (subject.mean - mean) ** 2 for weight, subject in pairs)
    between_variance = weighted_variance / np.maximum(subject_counts - 1, 1)[:, None, None]
    return subjects[0]._replace(
        mean=mean,
        trial_counts=counts.sum(axis=0),
        variance=np.asarray(sum(weight**2 * subject.variance for weight, subject in pairs)),
        margin=_compute_margin(between_variance, subject_counts),
        n_rejected=sum(subject.n_rejected for subject in subjects),
        n_subjects=len(subjects),
    )


def find_artefacts(epochs: Array, y: Indices) -> NDArray[np.bool_]:
    """Return a mask of the epochs whose peak-to-peak amplitude is an outlier on any channel.

    All classes share the threshold of the class with the highest median, so that a large response
    is not rejected. If every epoch has an outlying channel, none is rejected.
    """
    amplitudes = np.ptp(epochs, axis=-1)
    classes = [
        amplitudes[y == code] for code in np.flatnonzero(np.bincount(y) >= _MIN_CLASS_TRIALS)
    ]
    medians = np.max([np.median(part, axis=0) for part in (amplitudes, *classes)], axis=0)
    is_artefact = (amplitudes > _MAX_AMPLITUDE_RATIO * medians).any(axis=1)
    return is_artefact & ~is_artefact.all()


def _filter_with_baseline(task: Task, X: Array) -> tuple[Array, Array]:
    """Return times and band-passed epochs, extended into the filter padding for the baseline."""
    n_extra = int(np.clip((task.tmin + _BASELINE_SECONDS) * task.sfreq + 1e-9, 0, task.n_lead))
    extended = replace(task, n_lead=task.n_lead - n_extra, stops=(task.n_window + n_extra,))
    times = (task.first + np.arange(extended.n_lead, task.n_times)) / task.sfreq
    return times, extract_filtered_windows(X, extended, task.paradigm.band)


def _compute_margin(variance: Array, counts: Indices) -> Array:
    """Return the half-width of Student's interval, for means of `counts` values each."""
    return np.sqrt(variance) * stats.t.ppf(_UPPER_QUANTILE, counts - 1)[:, None, None]
