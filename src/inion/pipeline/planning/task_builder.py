"""Construction of a `Task` and its trials from the user's options and recordings."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Events, Recording
from inion.methods.validation.stopping import GAZE_SHIFT_SECONDS
from inion.paradigms import Paradigm
from inion.paradigms.stimuli import Stimulus
from inion.paradigms.task import Task
from inion.pipeline.planning.classes import ClassSet
from inion.preprocessing.windowing import get_available_range

log = logging.getLogger("inion")

_MIN_WINDOW_SAMPLES = 4
_MAX_WINDOW_SECONDS = 600.0
_SUFFICIENT_SFREQ = 100.0  # Hz; covers every band that a method needs, whatever the model's rate
_MAX_MODEL_SFREQ = 4096.0  # Hz
_MIN_SIGNAL_SFREQ = 50.0  # Hz, for a signal whose rate is below its model's
_MAX_STIMULUS_FREQUENCY_RATIO = 0.42  # of the sampling rate
_FIRST_DECISION_SECONDS = 0.1
_DECISION_STEP_SECONDS = 1 / 32
_MAX_DECISION_LENGTHS = 40


def plan_task(
    recordings: Sequence[Recording],
    classes: ClassSet,
    paradigm: Paradigm,
    tmin: float | None,
    window: float | None,
    dynamic: bool = False,
    reference_task: Task | None = None,
) -> Task:
    """Build the task. Defaults come from the paradigm, and shrink to fit epoched data.

    The sampling rate, filter padding and channels follow `reference_task` where the data allows.
    """
    sfreq = float(min(paradigm.max_sfreq, *(recording.sfreq for recording in recordings)))
    if reference_task and sfreq >= min(reference_task.sfreq, _SUFFICIENT_SFREQ):
        sfreq = reference_task.sfreq
    earliest, latest = _compute_epoch_bounds(recordings, sfreq)
    _check_window(tmin, window, sfreq)
    start = round(paradigm.tmin * sfreq if tmin is None else tmin * sfreq)
    # Epochs that start at or after the event may already be cut to the task, as MOABB's are.
    min_seconds = window or (paradigm.window if earliest >= 0 else 1)
    if tmin is None and latest - start < min_seconds * sfreq - 0.5:
        if paradigm.precut_epochs:
            start = 0
        elif window is not None and earliest >= 0:
            start = int(latest) - round(window * sfreq)
    start = int(max(start, earliest)) if tmin is None else start
    n_window = round((window or paradigm.window) * sfreq)
    if window is None:
        n_window = int(max(min(n_window, latest - start), _MIN_WINDOW_SAMPLES))
    if start < earliest or start + n_window > latest:
        raise ParameterError(
            f"The window runs from {start / sfreq:.3f} to {(start + n_window) / sfreq:.3f} s, but "
            f"the epochs hold {earliest / sfreq:.3f} to {latest / sfreq:.3f} s. "
            "Shorten `window` or move `tmin`.",
            parameter="window",
        )
    n_padding = int(
        min(
            reference_task.n_lead if reference_task else round(paradigm.lead * sfreq),
            start - earliest,
        )
    )
    if paradigm.lead <= paradigm.tmin:  # this paradigm does not use signal from before the event
        n_padding = min(n_padding, max(start, 0))
    _check_frequencies(classes.stimuli, sfreq)
    ch_names = _find_common_channels(recordings)
    if reference_task and set(reference_task.ch_names) <= set(ch_names):
        ch_names = reference_task.ch_names
    return Task(
        paradigm=paradigm,
        sfreq=sfreq,
        ch_names=ch_names,
        first=start - n_padding,
        n_lead=n_padding,
        stops=_compute_decision_lengths(n_window, sfreq) if dynamic else (n_window,),
        n_classes=len(classes.labels),
        stimuli=classes.stimuli,
        idle=classes.has_idle,
    )


def check_task(task: Task) -> None:
    """Raise `ValueError` if a task from a file is one that `plan_task` cannot produce."""
    counts = task.first, task.n_lead, *task.stops
    if not (
        isinstance(task.sfreq, int | float)
        and 0 < task.sfreq <= _MAX_MODEL_SFREQ
        and all(
            isinstance(count, int) and abs(count) <= 2 * _MAX_WINDOW_SECONDS * task.sfreq
            for count in counts
        )
        and min(counts[1:]) >= 0
        and isinstance(task.idle, bool)
        and all(isinstance(name, str) for name in task.ch_names)
    ):
        raise ValueError("its rate, window or channels are impossible")


def check_signal_sfreq(sfreq: float, task: Task) -> None:
    """Raise if `sfreq` is too low for the task: upsampling cannot restore missing bands."""
    if sfreq < min(task.sfreq, _MIN_SIGNAL_SFREQ) * 0.99:
        raise DataError(
            f"The signal comes at {sfreq:g} Hz, too slow for a model fitted at {task.sfreq:g} Hz. "
            f"Check the sampling rate, or fit a model on recordings at {sfreq:g} Hz."
        )
    if sfreq < task.sfreq * 0.99:
        _check_frequencies(task.stimuli, sfreq)


def can_substitute_channel(
    paradigm: Paradigm, available: Sequence[str], required: Sequence[str]
) -> bool:
    """Return whether a recording's only channel may replace a model's, as in sleep staging."""
    return (
        paradigm.any_lead and len(available) == 1 == len(required) and available[0] != required[0]
    )


def apply_channel_substitution(
    recording: Recording, paradigm: Paradigm, ch_names: Sequence[str]
) -> Recording:
    """Rename the recording's only channel to `ch_names[0]`, if the paradigm allows it."""
    if recording.bads or not can_substitute_channel(paradigm, recording.ch_names, ch_names):
        return recording
    warning = f"Its only channel, {recording.ch_names[0]}, stands in for {ch_names[0]}."
    return replace(recording, ch_names=tuple(ch_names), notes=(*recording.notes, warning))


def expand_to_windows(recording: Recording, events: Events, task: Task) -> Events:
    """Return one event per prediction. Sustained paradigms split annotations into windows."""
    return task.paradigm.windowing.split_events(recording, events, task.tmin, task.window)


def select_trials(recording: Recording, event_mask: np.ndarray, task: Task) -> Recording:
    """Return the recording with one event per trial, from the events in `event_mask`."""
    events = task.paradigm.windowing.fill_durations(recording, recording.events[event_mask])
    return replace(recording, events=expand_to_windows(recording, events, task))


def _compute_epoch_bounds(recordings: Sequence[Recording], sfreq: float) -> tuple[float, float]:
    """Return the sample range, at `sfreq` and relative to the event, that every epoch covers."""
    earliest, latest = -math.inf, math.inf
    for recording in recordings:
        if recording.epoched and len(recording.events):
            start, stop = get_available_range(recording, recording.events)
            ratio = sfreq / recording.sfreq
            earliest = max(earliest, math.ceil(start.max() * ratio - 1e-9))
            latest = min(latest, math.floor((stop.min() - 1) * ratio + 1e-9) + 1)
    return earliest, latest


def _compute_decision_lengths(n_window: int, sfreq: float) -> tuple[int, ...]:
    """Return evenly spaced lengths or, if those are too many, geometric in the selection time."""
    min_length = round(_FIRST_DECISION_SECONDS * sfreq)
    step = max(round(_DECISION_STEP_SECONDS * sfreq), 1)
    if n_window <= _MAX_DECISION_LENGTHS * step:
        return (*range(min_length, n_window - step // 2, step), n_window)
    gaze_shift = GAZE_SHIFT_SECONDS * sfreq
    lengths = (
        np.geomspace(min_length + gaze_shift, n_window + gaze_shift, _MAX_DECISION_LENGTHS)
        - gaze_shift
    )
    return tuple(np.unique(lengths.round().astype(int)).tolist())


def _find_common_channels(recordings: Sequence[Recording]) -> tuple[str, ...]:
    """Return the valid channels of all recordings, sorted so that file order has no effect."""
    usable = [set(recording.ch_names) - set(recording.bads) for recording in recordings]
    common = set.intersection(*usable)
    for recording, names in zip(recordings, usable, strict=True):
        if not names:
            raise DataError(
                f"Every channel of {recording.origin.name or 'the data'} is flat or marked bad. "
                "Leave it out; `inion inspect` shows each channel's state."
            )
    if not common:
        montages = {format_list(sorted(names), 6) for names in usable}
        raise DataError(
            f"The recordings share no usable channel: they have {' / '.join(sorted(montages))}. "
            "Fit on recordings of one montage; `inion inspect` shows how channels were understood."
        )
    if dropped := {name for recording in recordings for name in recording.ch_names} - common:
        log.warning(
            "Left out %s: bad, flat or absent in some recording.", format_list(sorted(dropped))
        )
    return tuple(sorted(common))


def _check_window(tmin: float | None, window: float | None, sfreq: float) -> None:
    if tmin is not None and not abs(tmin) <= _MAX_WINDOW_SECONDS:
        raise ParameterError(
            f"`tmin` is {tmin}, but must be within ±{_MAX_WINDOW_SECONDS:g}. Give seconds.",
            parameter="tmin",
        )
    if window is not None and not _MIN_WINDOW_SAMPLES / sfreq <= window <= _MAX_WINDOW_SECONDS:
        raise ParameterError(
            f"`window` is {window}, but must lie between {_MIN_WINDOW_SAMPLES / sfreq:.3f} and "
            f"{_MAX_WINDOW_SECONDS:g}. Give seconds.",
            parameter="window",
        )


def _check_frequencies(stimuli: Sequence[Stimulus], sfreq: float) -> None:
    highest = max((stimulus.frequency for stimulus in stimuli), default=0)
    if highest >= (limit := _MAX_STIMULUS_FREQUENCY_RATIO * sfreq):
        raise DataError(
            f"A stimulus has a frequency of {highest:g} Hz, but decoding at {sfreq:g} Hz supports "
            f"only those under {limit:g} Hz. Check the stimulus table and the sampling rate.",
            parameter="stimuli",
        )
