"""A model-free overview of the trials: class averages, and channel faults by subject."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from inion.core.channels import match_channels
from inion.core.errors import format_list
from inion.evaluation.class_averages import ClassAverages, average_subject, combine_subjects
from inion.evaluation.protocol.trial_set import TrialSet
from inion.methods.targets import encode_labels
from inion.paradigms.task import Task, resample_to_task
from inion.preprocessing.channel_faults import detect_channel_faults
from inion.preprocessing.windowing import iter_window_batches

_MAX_VALUES = 1 << 23  # samples times channels, over all recordings
_MIN_TRIALS_PER_RECORDING = 20
_MIN_SAMPLES = 8  # of a window that is truncated to the stimulus duration
_FAULT_CHECK_SECONDS = 2.0  # at the end of each trial


class Overview(NamedTuple):
    task: Task
    averages: ClassAverages
    quality: pd.DataFrame  # one row per subject


def build_overview(trials: TrialSet) -> Overview:
    """Summarise a random sample of each recording's trials, up to the median stimulus duration."""
    task = replace(trials.task, n_classes=len(trials.labels))
    durations = np.concatenate([item.events.stimulus_duration for item in trials.recordings])
    n_median = (np.quantile(durations, 0.5, method="lower") - task.tmin) * task.sfreq
    task = replace(
        task, stops=(int(np.clip(n_median, min(_MIN_SAMPLES, task.n_window), task.n_window)),)
    )
    fraction = _MAX_VALUES / (len(trials.table) * len(task.ch_names) * task.n_times)
    rng, faults, averages = np.random.default_rng(0), defaultdict(list), []
    by_subject = defaultdict(list)
    for recording in trials.recordings:
        if len(events := recording.events[task.get_last_stops(recording.events) > 0]):
            by_subject[recording.origin.subject].append(replace(recording, events=events))
    for subject, recordings in by_subject.items():
        epochs, codes = [], []
        for recording in recordings:
            n_sampled = max(int(fraction * len(recording.events)), _MIN_TRIALS_PER_RECORDING)
            events = recording.events[np.sort(rng.permutation(len(recording.events))[:n_sampled])]
            channels = match_channels(task.ch_names, recording.ch_names)
            sample_range = task.get_sample_range(recording.sfreq)
            windows = np.concatenate(
                [
                    batch
                    for batch, _ in iter_window_batches(recording, events, channels, sample_range)
                ]
            )
            checked = windows[..., -round(_FAULT_CHECK_SECONDS * recording.sfreq) :]
            faults[subject].append(detect_channel_faults(checked, recording.sfreq))
            if (is_finite := np.isfinite(windows).all(axis=(1, 2))).any():
                epochs.append(resample_to_task(windows[is_finite], recording.sfreq, task))
                codes.append(encode_labels(events.label, trials.labels)[is_finite])
        if epochs:
            averages.append(average_subject(task, np.concatenate(epochs), np.concatenate(codes)))
    rows = [
        _summarise_faults(name, np.concatenate(batches), task) for name, batches in faults.items()
    ]
    return Overview(task, combine_subjects(averages), pd.DataFrame(rows))


def _summarise_faults(subject: str, faults: np.ndarray, task: Task) -> dict[str, object]:
    rows, channels = np.nonzero(faults != "")
    fault_counts = Counter(zip(channels.tolist(), faults[rows, channels].tolist(), strict=True))
    descriptions = [
        f"{task.ch_names[channel]} {fault} ({count / len(faults):.0%})"
        for (channel, fault), count in fault_counts.most_common()
    ]
    valid_fraction = np.mean((faults == "").all(axis=1))
    return {
        "subject": subject,
        "n_judged": len(faults),
        "sound": valid_fraction,
        "faults": format_list(descriptions, 3),
    }
