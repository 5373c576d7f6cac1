"""Fitting a model: from a training set, without one, or by updating an earlier model."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inion.core.encoder_usage import track_encoder_usage
from inion.core.errors import DataError, TooFewTrialsError, format_list
from inion.core.fingerprints import merge_fingerprints
from inion.core.recording import Array, Indices, Recording
from inion.estimators.array_layout import get_epoch_start
from inion.estimators.interpretation import measure_patterns
from inion.estimators.training_set import TrainingSet, build_training_set, check_trial_counts
from inion.estimators.trial_screening import (
    drop_duplicate_trials,
    find_high_amplitude_channels,
    reject_artefacts,
)
from inion.methods.base import Method
from inion.methods.registry import get_method_name
from inion.methods.targets import make_target
from inion.paradigms.task import Task
from inion.pipeline.latency_tracking import LatencyTracker
from inion.pipeline.model import Model
from inion.preprocessing.interpolation import estimate_spatial_covariance
from inion.preprocessing.windowing import describe_rejected_trials
from inion.quality.monitor import QualityMonitor

log = logging.getLogger("inion")


_DEFAULT_CHANNEL_CORRELATION = 0.7  # between channels, until it is estimated from training data


def fit_model(
    build_method: Callable[[Task], Method],
    recordings: Sequence[Recording],
    task: Task,
    labels: tuple[Any, ...],
    is_array: bool,
    may_drop_channels: bool,
) -> Model:
    """Screen the trials, fit the method, and estimate the signal's baseline statistics.

    `build_method` is called again if channels are dropped. With `is_array`, an invalid trial is an
    error, since the caller counts on one row per trial.
    """
    method = build_method(task)
    training_set = build_training_set(recordings, task, labels, method.uses_post_window)
    if training_set.rejection_counts and is_array:
        message = describe_rejected_trials(training_set.rejection_counts)
        raise DataError(f"{message} Remove or repair those trials.")
    training_set = drop_duplicate_trials(training_set, task)
    check_trial_counts(training_set, labels, method, get_method_name(method))
    if may_drop_channels and (noisy_channels := find_high_amplitude_channels(training_set.X, task)):
        log.warning(
            "Left out %s: far noisier than the other channels.", format_list(noisy_channels)
        )
        training_set = training_set._replace(
            X=training_set.X[:, ~np.isin(task.ch_names, noisy_channels)]
        )
        task = replace(
            task, ch_names=tuple(name for name in task.ch_names if name not in noisy_channels)
        )
        method = build_method(task)
    training_set = reject_artefacts(training_set, task, method.min_trials or 2 * (not task.stimuli))
    X, y = training_set.X, training_set.y
    with track_encoder_usage() as usage:
        method.fit(X, y, training_set.subject_ids)
    target = make_target(task, labels)
    strata = target.get_strata(y)
    if _is_confounded(training_set, strata):
        log.warning(
            "Each recording holds one class, so the model may tell the recordings apart rather "
            "than the classes, and its accuracy cannot be estimated. Alternate the classes "
            "within a recording, or record several subjects in each class."
        )
        method.scaler_ = method.scaler_.drop_validation_estimates()
    return replace(
        build_initial_model(method, labels, recordings[0]),
        covariance=estimate_spatial_covariance(X),
        fingerprints=merge_fingerprints([training_set.fingerprints, *usage.by_digest.values()]),
        patterns=measure_patterns(method, X, strata),
        quality_monitor=QualityMonitor.from_calibration(
            task, X[..., : task.n_times], None if task.paradigm.response.has_stimuli else strata
        ),
        log_class_priors=target.compute_log_priors(y),
    )


def fit_variable_length(
    method: Method, recordings: Sequence[Recording], labels: tuple[Any, ...]
) -> Model:
    """Fit on trials whose stimulus may end before the window, as in free spelling.

    `method` starts without calibration and is updated with the labelled trials. A trial ends at
    the last decision length within its stimulus. The shortest trials come first, since a method
    that keeps a bounded number of trials evicts the oldest.
    """
    method, task = method.start(), method.task
    trial_lengths = [task.get_last_stops(recording.events) for recording in recordings]
    windows, y, fingerprints, rejection_counts = list[Array](), list[Any](), [], Counter[str]()
    for length in np.unique(np.concatenate(trial_lengths)).tolist():
        subsets = [
            replace(recording, events=recording.events[lengths == length])
            for recording, lengths in zip(recordings, trial_lengths, strict=True)
        ]
        trials = build_training_set(
            subsets, replace(task, stops=(length,)), labels, include_post_window=False
        )
        windows += list(trials.X)
        y += trials.y.tolist()
        fingerprints.append(trials.fingerprints)
        rejection_counts += trials.rejection_counts
    if not y:
        raise TooFewTrialsError(
            f"Too few trials: none is usable. {describe_rejected_trials(rejection_counts)}"
        )
    if rejection_counts:
        log.warning("%s", describe_rejected_trials(rejection_counts))
    log.info("Each trial is used only until its stimulus ends, and the model stops dynamically.")
    method = method.add_labeled_trials(windows, np.array(y))
    model = build_initial_model(method, labels, recordings[0])
    return replace(model, fingerprints=merge_fingerprints(fingerprints))


def build_initial_model(method: Method, labels: tuple[Any, ...], layout: Recording) -> Model:
    """Return a model with default signal statistics, and the rate and channels of `layout`."""
    task, correlation = method.task, _DEFAULT_CHANNEL_CORRELATION
    tracks_latency = task.paradigm.response.models_idle_state
    return Model(
        method=method,
        labels=labels,
        sfreq=layout.sfreq,
        array_channels=layout.ch_names,
        array_start=get_epoch_start(layout),
        covariance=correlation + (1 - correlation) * np.eye(len(task.ch_names)),
        fingerprints=merge_fingerprints([]),
        quality_monitor=QualityMonitor.from_calibration(task),
        latency_tracker=LatencyTracker.from_method(method) if tracks_latency else None,
        reference=layout.reference,
        adapts_by_default=task.paradigm.adapts,
    )


def refit_model(model: Model, recordings: Sequence[Recording]) -> Model:
    """Update a model with labelled trials, after correcting for a change in response latency."""
    task, method = model.task, model.method
    training_set = build_training_set(recordings, task, model.labels, include_post_window=False)
    if not len(training_set.y):
        rejection_counts = training_set.rejection_counts
        causes = f" {describe_rejected_trials(rejection_counts)}" if rejection_counts else ""
        raise TooFewTrialsError(
            f"No usable trial is labelled {format_list(model.classes)}.{causes}"
        )
    tracker = model.latency_tracker and model.latency_tracker.reset_latency()
    if tracker and method.is_phase_locked:
        pairs = zip(training_set.X, training_set.y, strict=True)
        evidence = sum(method.shifted_logits(X, tracker.shifts)[:, label] for X, label in pairs)
        tracker = tracker.update_from_labelled(np.asarray(evidence))
    aligned_task = replace(task, first=task.first + (tracker.latency if tracker else 0))
    if aligned_task != task:
        log.info("The response now comes %+.0f ms later.", 1e3 * (aligned_task.tmin - task.tmin))
    training_set = build_training_set(
        recordings, aligned_task, model.labels, method.uses_post_window, pad_edges=True
    )
    training_set = reject_artefacts(drop_duplicate_trials(training_set, task), task, 0)
    monitor = QualityMonitor.from_calibration(task, training_set.X[..., : task.n_times])
    covariance = (
        estimate_spatial_covariance(training_set.X) if monitor.baseline else model.covariance
    )
    return replace(
        model,
        method=method.refreshed(training_set.X, training_set.y, training_set.subject_ids),
        covariance=covariance,
        fingerprints=merge_fingerprints([model.fingerprints, training_set.fingerprints]),
        quality_monitor=monitor if monitor.baseline else model.quality_monitor or monitor,
        latency_tracker=tracker,
    )


def _is_confounded(training_set: TrainingSet, strata: Indices) -> bool:
    """Return whether the strata coincide with recordings, so that validation cannot tell which."""
    subject_ids, indices = training_set.subject_ids, training_set.recording_indices
    is_nested = len(set(zip(indices, strata, strict=True))) == len(set(indices)) > 1
    return is_nested and any(len(set(subject_ids[strata == s])) < 2 for s in set(strata))
