"""Windowings: how a paradigm derives its trials from the events of a recording."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from inion.core.recording import Events, Indices, Recording, locate_events
from inion.preprocessing.windowing import align_to_epoch_grid, tile_events


@dataclass(frozen=True)
class Windowing:
    """The base class, with the behaviour of one window per event.

    Attributes
    ----------
    is_per_subject : bool
        Whether a subject has one label, and one decision that pools all of their windows.
    is_sustained : bool
        Whether a label describes a state that spans several windows. Such windows are
        autocorrelated, and slow drift or high amplitude in them may be the signal itself.
    min_windows_per_class : int
        A class with fewer windows is dropped from the training set.
    """

    is_per_subject: bool = False

    is_sustained: ClassVar[bool] = False
    min_windows_per_class: ClassVar[int] = 1

    def split_events(
        self, recording: Recording, events: Events, tmin: float, window: float
    ) -> Events:
        """Return one event per decision. `tmin` and `window` are in seconds."""
        return events

    def fill_durations(self, recording: Recording, events: Events) -> Events:
        """Give each instantaneous event the time until the next event as its duration.

        A method that trains on post-window samples then cannot read into the next trial.
        """
        if recording.epoched:
            return events
        onsets = np.append(np.unique(events.onset), np.inf)
        gaps = onsets[np.searchsorted(onsets, events.onset, side="right")] - events.onset
        return replace(events, duration=np.where(events.duration > 0, events.duration, gaps))

    def get_covering_events(self, recording: Recording) -> Events:
        """Return the events that receive a label which applies to the whole recording."""
        return recording.events

    def get_default_step(self, window: float) -> float | None:
        """Return the sliding-window step in seconds for signal without events, if there is one."""
        return None

    def should_ignore_events(self, recording: Recording, has_known_label: bool) -> bool:
        """Return whether to decode consecutive windows of all the signal, instead of its events."""
        return False

    def group_dependent_trials(self, label_changes: np.ndarray) -> Indices:
        """Return a group index per trial, given where the label differs from the previous one."""
        return np.arange(len(label_changes))


@dataclass(frozen=True)
class EventLockedWindows(Windowing):
    """Each event starts one trial."""


@dataclass(frozen=True)
class FixedLengthWindows(Windowing):
    """An annotation with a duration is split into consecutive windows."""

    is_sustained = True

    def split_events(
        self, recording: Recording, events: Events, tmin: float, window: float
    ) -> Events:
        return events if recording.epoched else tile_events(recording, events, tmin, window)

    def fill_durations(self, recording: Recording, events: Events) -> Events:
        return events

    def get_covering_events(self, recording: Recording) -> Events:
        if recording.epoched:
            return recording.events
        layout = recording.sfreq, recording.segments, recording.segment_onsets
        durations = np.ptp(recording.segments, axis=1) / recording.sfreq
        return locate_events([""] * len(durations), recording.segment_onsets, durations, *layout)

    def get_default_step(self, window: float) -> float | None:
        return window

    def should_ignore_events(self, recording: Recording, has_known_label: bool) -> bool:
        return not recording.epoched and (self.is_per_subject or not len(recording.events))

    def group_dependent_trials(self, label_changes: np.ndarray) -> Indices:
        return label_changes.cumsum()


@dataclass(frozen=True)
class SleepEpochs(FixedLengthWindows):
    """Epochs lie on one grid per night, and each takes the stage that fills most of it."""

    min_windows_per_class = 2

    def split_events(
        self, recording: Recording, events: Events, tmin: float, window: float
    ) -> Events:
        if recording.epoched or tmin:
            return super().split_events(recording, events, tmin, window)
        return align_to_epoch_grid(recording, events, window)

    def should_ignore_events(self, recording: Recording, has_known_label: bool) -> bool:
        return not recording.epoched and (self.is_per_subject or not has_known_label)
