"""The trials that all candidates share, with the table of origins that defines every split."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Array, Indices, Recording, SampleReader
from inion.estimators.fit_plan import FitPlan
from inion.evaluation.protocol.splits import UNNAMED_SUBJECT
from inion.io.events.labels import normalise_label
from inion.methods.targets import encode_labels
from inion.paradigms.task import Task
from inion.preprocessing.windowing import get_available_range

log = logging.getLogger("inion")

DEFAULT_TIME_BLOCKS = 5
_MAX_LOGGED_WARNINGS = 8


def build_trial_table(
    recordings: Sequence[Recording], task: Task, n_blocks: int = DEFAULT_TIME_BLOCKS
) -> pd.DataFrame:
    """Return one row per event: label, onset, subject, session, recording, block, start and stop.

    `recording` indexes `recordings`, and `start` and `stop` are the window's sample indices in it.
    Blocks come from the events, else from runs, else from `n_blocks` contiguous time ranges.
    """
    parts = [
        _build_recording_rows(recording, index, task) for index, recording in enumerate(recordings)
    ]
    table = pd.concat(parts, ignore_index=True)
    blocks = table["block"].to_numpy(object, copy=True)
    for _, session_trials in table[blocks == ""].groupby(["subject", "session"]):
        members = {index: recordings[index] for index in session_trials["recording"].unique()}
        if len(members) > 1:
            blocks[session_trials.index] = session_trials["recording"].map(
                _assign_run_names(members)
            )
        else:
            time_blocks = _assign_time_blocks(
                members.popitem()[1], session_trials["label"], task, n_blocks
            )
            blocks[session_trials.index] = (time_blocks + 1).astype(str)
    return table.assign(block=blocks.astype(str))


def _build_recording_rows(recording: Recording, index: int, task: Task) -> pd.DataFrame:
    events, start = recording.events, task.get_sample_range(recording.sfreq)[0]
    return pd.DataFrame(
        {
            "label": events.label,
            "onset": events.onset,
            "subject": recording.origin.subject,
            "session": recording.origin.session,
            "recording": index,
            "block": "" if events.block is None else np.asarray(events.block).astype(str),
            "start": events.sample + start,
            "stop": events.sample + task.get_segment_ends(events, recording.sfreq),
        }
    )


def _assign_run_names(recordings: dict[int, Recording]) -> dict[int, str]:
    """Return each recording's run name, or its 1-based position if any has no name."""
    names = {index: recording.origin.run for index, recording in recordings.items()}
    return (
        names if all(names.values()) else {i: str(number) for number, i in enumerate(recordings, 1)}
    )


def _assign_time_blocks(
    recording: Recording, labels: pd.Series, task: Task, n_blocks: int
) -> np.ndarray:
    """Return each trial's block index.

    The flashes of one selection stay in one block. Typed text need not contain each key twice.
    """
    if np.isfinite(recording.events.stimulus_duration).any() and labels.value_counts().min() < 2:
        return np.arange(len(labels)) * min(n_blocks, len(labels)) // len(labels)
    selection_ids = recording.events.details.get("selection", np.empty(0))
    if (
        len(selection_ids) == len(labels)
        and (is_new_selection := np.diff(selection_ids, prepend=selection_ids[0]) != 0).any()
    ):
        return (
            is_new_selection.cumsum()
            * min(n_blocks, is_new_selection.sum() + 1)
            // (is_new_selection.sum() + 1)
        )
    return _split_time_blocks(
        labels, n_blocks, task.paradigm.windowing.is_sustained and not recording.epoched
    ).to_numpy()


def _split_time_blocks(labels: pd.Series, n_blocks: int, in_episodes: bool) -> pd.Series:
    """Split time into blocks that each hold every class, or else split each class separately.

    With `in_episodes`, consecutive windows of one label stay in one block, as they are correlated
    regardless of the label.
    """
    starts = labels.ne(labels.shift()) | (not in_episodes)
    unit_labels = labels[starts]
    blocks = pd.Series(
        np.arange(len(unit_labels)) * n_blocks // len(unit_labels), unit_labels.index
    )
    by_class = blocks.groupby(unit_labels)
    if by_class.nunique().min() < (min(2, n_blocks) if in_episodes else n_blocks):
        sizes = by_class.transform("size")
        blocks = by_class.cumcount() * min(n_blocks, sizes.max()) // sizes
    return blocks.reindex(labels.index).ffill().astype(int)


class RecordingSubset(NamedTuple):
    """A recording restricted to some of its trials."""

    recording: Recording
    rows: Indices  # of the trial table


@dataclass(frozen=True)
class TrialSet:
    """Each event of `recordings` is one row of `table`, in order."""

    recordings: list[Recording]
    table: pd.DataFrame  # from `build_trial_table`, plus name, code, episode, is_test_data
    task: Task  # its window covers the window of every candidate
    labels: tuple[Any, ...]  # sorted
    trial_end: float | None  # seconds after the event at which calibration trials end
    includes_post_window: bool  # whether any method calibrates on signal past the window

    def get_training_range(self, recording: Recording) -> tuple[int, int]:
        """Return the widest range that training may read, in samples relative to the event."""
        start, stop = self.task.get_sample_range(recording.sfreq)
        end = (self.task.first + self.task.n_lead) / self.task.sfreq + self.task.paradigm.tail
        end = min(end, self.trial_end or np.inf) if self.includes_post_window else -np.inf
        max_available = get_available_range(recording, recording.events)[1].max(initial=0)
        return start, int(max(stop, min(np.ceil(end * recording.sfreq), max_available)))

    def split_by_recording(self, rows: Indices) -> list[RecordingSubset]:
        recording_indices = self.table["recording"].to_numpy()
        indices, starts = np.unique(recording_indices[rows], return_index=True)
        subsets = []
        for index, subset_rows in zip(indices, np.split(rows, starts[1:]), strict=False):
            recording = self.recordings[index]
            events = recording.events[subset_rows - np.searchsorted(recording_indices, index)]
            subsets.append(RecordingSubset(replace(recording, events=events), subset_rows))
        return subsets

    def build_training_recordings(self, rows: Indices, masked_rows: Indices) -> list[Recording]:
        """Return the recordings of `rows`, with NaN in place of the samples of `masked_rows`.

        A channel that a masked trial's recording lacks is marked bad, so that no model requires it.
        """
        recording_indices, starts, stops = (
            self.table[column].to_numpy()[masked_rows] for column in ("recording", "start", "stop")
        )
        montages = {self.recordings[index].ch_names for index in np.unique(recording_indices)}
        recordings = []
        for recording, subset_rows in self.split_by_recording(rows):
            absent = {name for names in montages for name in set(recording.ch_names) - set(names)}
            recording = replace(recording, bads=tuple(sorted(absent.union(recording.bads))))
            is_masked = recording_indices == self.table["recording"].iat[subset_rows[0]]
            if is_masked.any() and not recording.epoched:
                read = partial(_read_masked, recording.read, starts[is_masked], stops[is_masked])
                recording = replace(recording, read=read)
            recordings.append(_truncate_durations(recording, self.trial_end))
        return recordings


def build_trial_set(
    plans: Sequence[FitPlan],
    n_training: int,
    n_blocks: int,
    trial_end: float | None,
    include_post_window: bool,
) -> TrialSet:
    """Build the trial set. Recordings after the first `n_training` are the fixed test set."""
    longest = max(plans, key=lambda plan: plan.task.n_window)
    task = _build_covering_task([plan.task for plan in plans], longest.task)
    end = (task.first + task.n_times - 1) / task.sfreq
    if trial_end is not None and not trial_end >= end:
        raise ParameterError(
            f"`trial_end` is {trial_end} s, but the window lasts until {end:.3f} s. Shorten "
            "`window` or increase `trial_end`.",
            parameter="trial_end",
        )
    recordings = [
        _drop_incomplete_trials(recording, task)
        for recording in _normalise_origins(log_and_clear_warnings(longest.recordings))
    ]
    n_planned = sum(len(recording.events) for recording in longest.recordings)
    labels = tuple(sorted({label for plan in plans for label in plan.labels}))
    table = build_trial_table(
        [_encode_event_labels(recording, labels) for recording in recordings], task, n_blocks
    )
    if table.empty:
        raise DataError(
            f"No trial has samples until {end:.3f} s. Shorten `window`.", parameter="window"
        )
    if n_training < len(recordings) and (table["recording"] >= n_training).nunique() < 2:
        raise DataError(
            "The training data and the test data each need labelled trials, but one has none. "
            "`inion inspect` shows a recording's events; pass arrays as labelled Epochs."
        )
    if len(table) < n_planned:
        log.warning("Left out %d trials that extend past the signal.", n_planned - len(table))
    names = np.array([recording.origin.name or "the data" for recording in recordings])
    table = table.rename(columns={"label": "code"}).assign(
        name=names[table["recording"]], is_test_data=table["recording"] >= n_training
    )
    table["episode"] = _assign_episodes(table, task)
    return TrialSet(recordings, table, task, labels, trial_end, include_post_window)


def log_and_clear_warnings(recordings: Sequence[Recording]) -> list[Recording]:
    """Log each reader warning once, and remove it so that the folds do not repeat it."""
    names = defaultdict(list)
    for recording in recordings:
        for warning in recording.notes:
            names[warning].append(recording.origin.name or "the data")
    for warning in list(names)[:_MAX_LOGGED_WARNINGS]:
        log.info("%s: %s", format_list(names[warning], 1), warning)
    if len(names) > _MAX_LOGGED_WARNINGS:
        log.info("`inion inspect` shows %d more warnings.", len(names) - _MAX_LOGGED_WARNINGS)
    return [replace(recording, notes=()) for recording in recordings]


def _assign_episodes(table: pd.DataFrame, task: Task) -> Indices:
    """Return a group index per trial, for trials whose labels are not independent.

    A group is a subject, a recording, or an episode of a state.
    """
    for column in "subject", "recording":
        if table.groupby(column)["code"].nunique().max() == 1:
            return pd.factorize(table[column])[0]
    changes = table[["recording", "code"]].diff().any(axis=1)
    return task.paradigm.windowing.group_dependent_trials(changes.to_numpy())


def _build_covering_task(tasks: Sequence[Task], template: Task) -> Task:
    first = min(task.first for task in tasks)
    n_padding = max(task.first + task.n_lead for task in tasks) - first
    stop = max(task.first + task.n_times for task in tasks)
    return replace(template, first=first, n_lead=n_padding, stops=(stop - first - n_padding,))


def _normalise_origins(recordings: Sequence[Recording]) -> list[Recording]:
    """Unify the spellings of subjects and sessions, such as sub-1 and sub-01."""
    subjects: dict[str, str] = {"": UNNAMED_SUBJECT}
    sessions: dict[str, str] = {}
    normalised = []
    for recording in recordings:
        origin = recording.origin
        subject = subjects.setdefault(normalise_label(origin.subject), origin.subject)
        session = sessions.setdefault(normalise_label(origin.session), origin.session)
        origin = replace(origin, subject=subject, session=session)
        normalised.append(replace(recording, origin=origin))
    return normalised


def _drop_incomplete_trials(recording: Recording, task: Task) -> Recording:
    start = task.get_sample_range(recording.sfreq)[0]
    before, after = get_available_range(recording, recording.events)
    stop = task.get_segment_ends(recording.events, recording.sfreq)
    return replace(recording, events=recording.events[(before <= start) & (stop <= after)])


def _encode_event_labels(recording: Recording, labels: Sequence[Any]) -> Recording:
    codes = encode_labels(recording.events.label, labels)
    return replace(recording, events=replace(recording.events, label=codes))


def _truncate_durations(recording: Recording, seconds: float | None) -> Recording:
    if seconds is None:
        return recording
    duration = recording.events.duration
    duration = np.where(duration > 0, np.minimum(duration, seconds), seconds)
    return replace(recording, events=replace(recording.events, duration=duration))


def _read_masked(
    read: SampleReader,
    starts: Indices,
    stops: Indices,
    channels: Sequence[int],
    start: int,
    stop: int,
) -> Array:
    samples = np.array(read(channels, start, stop), dtype=float)
    for row in np.flatnonzero((starts < stop) & (stops > start)):
        samples[:, max(starts[row] - start, 0) : stops[row] - start] = np.nan
    return samples
