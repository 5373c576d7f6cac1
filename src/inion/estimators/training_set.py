"""Extraction of the training set, the arrays that a method is fitted on."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inion.core.channels import match_channels
from inion.core.errors import TooFewTrialsError, format_list
from inion.core.fingerprints import Fingerprints, compute_fingerprints, merge_fingerprints
from inion.core.recording import Array, Indices, Recording
from inion.methods.base import Method
from inion.methods.targets import make_target
from inion.paradigms.task import Task, resample_to_task
from inion.preprocessing.windowing import (
    find_rejection_reasons,
    get_available_range,
    iter_window_batches,
)

log = logging.getLogger("inion")

_MAX_PADDING_SECONDS = 0.06  # more than any latency that is tracked
_MAX_FINGERPRINTED_CHANNELS = 24  # any single channel reveals a leak


class TrainingSet(NamedTuple):
    """Trials `X (n_trials, n_channels, n_times)` at the task's rate, with a value each in `y`."""

    X: Array
    y: Indices
    subject_ids: Indices
    recording_indices: Indices
    fingerprints: Fingerprints
    rejection_counts: Counter[str]  # dropped trials, by reason

    def select_rows(self, rows: NDArray) -> "TrainingSet":
        X, y, subject_ids, indices = (column[rows] for column in self[:4])
        return self._replace(X=X, y=y, subject_ids=subject_ids, recording_indices=indices)


def build_training_set(
    recordings: Sequence[Recording],
    task: Task,
    labels: Sequence[Any],
    include_post_window: bool,
    pad_edges: bool = False,
) -> TrainingSet:
    """Extract and resample the valid trials.

    `include_post_window` extends them by the post-window samples that most trials have.
    `pad_edges` fills what epochs lack at either end by reflection.
    """
    extended_task = (
        replace(task, stops=(_compute_extended_window(recordings, task),))
        if include_post_window
        else task
    )
    target = make_target(task, labels)
    X, y = [np.empty((0, len(task.ch_names), extended_task.n_times))], [target.encode(np.empty(0))]
    subject_ids, recording_indices, fingerprints = list[int](), list[int](), list[Fingerprints]()
    rejection_counts: Counter[str] = Counter()
    ids_by_subject: dict[str, int] = {}
    for index, recording in enumerate(recordings):
        channels = match_channels(task.ch_names, recording.ch_names, recording.origin.name)
        encoded, offset = target.encode(recording.events.label), 0
        lengths = _compute_trial_lengths(recording, task)
        subject_id = ids_by_subject.setdefault(recording.origin.subject, len(ids_by_subject))
        start, stop = task.get_sample_range(recording.sfreq)
        sample_range = extended_task.get_sample_range(recording.sfreq)
        max_padding = round(_MAX_PADDING_SECONDS * recording.sfreq) * pad_edges
        channel_step = len(channels) // _MAX_FINGERPRINTED_CHANNELS + 1
        for windows, present in iter_window_batches(
            recording, recording.events, channels, sample_range, (max_padding, max_padding)
        ):
            reasons = find_rejection_reasons(windows[..., : stop - start], present, task.ch_names)
            rejection_counts.update(reasons[reasons != ""])
            rows, offset = offset + np.arange(len(windows)), offset + len(windows)
            is_after_trial = np.arange(windows.shape[-1]) >= lengths[rows, None, None]
            np.copyto(windows, np.nan, where=is_after_trial)
            y.append(encoded[rows[reasons == ""]])
            windows = windows[reasons == ""]
            subject_ids += [subject_id] * len(windows)
            recording_indices += [index] * len(windows)
            fingerprints.append(compute_fingerprints(windows[:, ::channel_step]))
            windows = _fill_forward(windows)
            X.append(resample_to_task(windows, recording.sfreq, extended_task))
    return TrainingSet(
        X=np.concatenate(X),
        y=np.concatenate(y),
        subject_ids=np.array(subject_ids, int),
        recording_indices=np.array(recording_indices, int),
        fingerprints=merge_fingerprints(fingerprints),
        rejection_counts=rejection_counts,
    )


def check_trial_counts(
    training_set: TrainingSet, labels: Sequence[Any], method: Method, method_name: str
) -> None:
    """Raise if a class has too few valid trials for `method`, and warn of rejected trials."""
    rejections = "".join(
        f" Left out {n_trials}: {reason}."
        for reason, n_trials in training_set.rejection_counts.items()
    )
    task = method.task
    min_trials = method.min_trials or (0 if task.stimuli else 2)
    include_idle = method.learns_idle or not task.paradigm.response.models_idle_state
    small = make_target(task, labels).find_small_strata(training_set.y, min_trials, include_idle)
    if small or (rejections and not len(training_set.y)):
        counts = format_list((f"{label} has {count}" for label, count in small.items()), 6)
        advice = " or use the method auto, which needs only one" if task.stimuli else ""
        advice += ", or shorten `window`" * task.paradigm.windowing.is_sustained
        raise TooFewTrialsError(
            f"Too few trials: {method_name} needs at least {max(min_trials, 1)} of each class, but "
            f"{counts if small else 'none is usable'}.{rejections} Record more{advice}."
        )
    if rejections:
        log.warning("Some calibration trials were rejected.%s", rejections)


def _compute_duration_samples(recording: Recording) -> Array:
    """Return each trial's duration in samples from its event; infinite if unknown."""
    duration = recording.events.duration
    return np.where(duration > 0, duration, np.inf) * recording.sfreq


def _compute_trial_lengths(recording: Recording, task: Task) -> Array:
    """Return how many samples of each padded window belong to its trial and not to the next."""
    start, stop = task.get_sample_range(recording.sfreq)
    return np.maximum(_compute_duration_samples(recording), stop) - start


def _compute_extended_window(recordings: Sequence[Recording], task: Task) -> int:
    """Return the longest window, in samples, that 90% of the trials can fill."""
    seconds = [np.empty(0)]
    for recording in recordings:
        samples = np.minimum(
            get_available_range(recording, recording.events)[1],
            _compute_duration_samples(recording),
        )
        seconds.append((samples - 1) / recording.sfreq)
    ends = np.sort(np.concatenate(seconds))
    if not len(ends):
        return task.n_window
    available = int(ends[len(ends) // 10] * task.sfreq + 1e-6) + 1 - task.first - task.n_lead
    return max(task.n_window, min(available, round(task.paradigm.tail * task.sfreq)))


def _fill_forward(windows: Array) -> Array:
    """Forward-fill NaN, so that a gap in the post-window samples does not invalidate a trial."""
    finite = np.isfinite(windows)
    if finite.all():
        return windows
    last_finite = np.maximum.accumulate(finite * np.arange(windows.shape[-1]), axis=-1)
    return np.take_along_axis(windows, last_finite, axis=-1)
