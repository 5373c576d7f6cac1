"""Acquisition settings that a model stores at calibration and applies again at decoding."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from inion.core.channels import match_channels, parse_electrodes
from inion.core.errors import InionError, ParameterError
from inion.core.recording import Recording, locate_events
from inion.core.validation import SignedFloat, check_setting
from inion.estimators.array_layout import get_epoch_start, is_array, resolve_array_options
from inion.io.channels.classification import apply_channel_names, classify_channels, select_eeg
from inion.io.contents import ChannelInfo, ReadOptions
from inion.io.discovery.sources import ARRAY_SUFFIXES, find_sources, get_suffix
from inion.io.events.labels import normalise_label
from inion.io.reading import read
from inion.pipeline.model import Model

# Keywords of `inion.read`. Each group is applied as a whole, and only where the data needs it.
# The other keywords (channels, events, variables) select within one session, and are not stored.
_OPTION_GROUPS = ("ch_names",), ("sfreq", "axes", "board"), ("start",), ("rename_channels",)
_MAX_DELAY_SECONDS = 10.0


def set_marker_delay(recording: Recording, delay: float) -> Recording:
    """Shift the events to include exactly `delay` seconds, replacing any earlier delay."""
    events, shift = recording.events, delay - recording.origin.marker_delay
    origin = replace(recording.origin, marker_delay=delay)
    if not shift:
        return replace(recording, origin=origin)
    timing = recording.sfreq, recording.segments, recording.segment_onsets
    shifted = locate_events(events.label, events.onset + shift, events.duration, *timing)
    events = replace(
        events, sample=shifted.sample, onset=shifted.onset, segment_index=shifted.segment_index
    )
    return replace(recording, events=events, origin=origin)


def apply_marker_delay(
    recordings: Sequence[Recording], delay: float | None, default: float = 0.0
) -> list[Recording]:
    """Apply an explicit `delay`, or else `default` to continuous recordings that include none."""
    if delay is None:
        return [
            set_marker_delay(recording, default)
            if default and not (recording.epoched or recording.origin.marker_delay)
            else recording
            for recording in recordings
        ]
    check_setting("delay", delay, SignedFloat)
    if abs(delay) >= _MAX_DELAY_SECONDS:
        message = f"`delay` is {delay}; expected seconds within ±{_MAX_DELAY_SECONDS:g}."
        raise ParameterError(message, parameter="delay")
    if delay and any(recording.epoched for recording in recordings):
        message = "`delay` shifts the markers of continuous recordings. For epochs, set `tmin`."
        raise ParameterError(message, parameter="delay")
    return [set_marker_delay(recording, float(delay)) for recording in recordings]


def store_acquisition(
    model: Model, recordings: Sequence[Recording], options: Mapping[str, Any]
) -> Model:
    """Return the model with the marker delay and reading `options` of its training data."""
    explicit = ReadOptions.from_keywords(options)
    recorded_names = (recording.origin.assigned_ch_names for recording in recordings)
    ch_names = explicit.ch_names or next(filter(None, recorded_names), ())
    values = {
        "ch_names": tuple(map(str, ch_names)),
        "sfreq": explicit.sfreq,
        "axes": explicit.axes,
        "board": explicit.board,
        "start": explicit.start,
        "rename_channels": dict(explicit.rename_channels or {}),
        "rename_labels": {str(old): new for old, new in (explicit.rename_labels or {}).items()},
    }
    delays = Counter(recording.origin.marker_delay for recording in recordings)
    default = model.marker_delay if all(recording.epoched for recording in recordings) else 0.0
    return replace(
        model,
        marker_delay=next((delay for delay, _ in delays.most_common() if delay), default),
        reading_options=model.reading_options
        | {key: value for key, value in values.items() if value},
    )


def read_for_model(
    model: Model, data: Any, options: Mapping[str, Any], y: Any = None, rename_labels: bool = True
) -> list[Recording]:
    """Call `inion.read` with the stored settings as defaults. `options` may hold `delay`."""
    explicit = {name: value for name, value in options.items() if value is not None}
    delay = explicit.pop("delay", None)
    if is_array(data):
        return apply_marker_delay(read(data, y, **resolve_array_options(model, explicit)), delay)
    recordings = _read_with_defaults(model, data, y, explicit)
    model_labels = set(map(normalise_label, model.labels))
    stored = model.reading_options.get("rename_labels", {})
    renames = {old: new for old, new in stored.items() if normalise_label(old) not in model_labels}
    if rename_labels and renames and "rename_labels" not in explicit:
        recordings = read(recordings, rename_labels=renames)
    return apply_marker_delay(recordings, delay, model.marker_delay)


def apply_stored_names(model: Model, channels: Sequence[ChannelInfo]) -> list[ChannelInfo]:
    """Name a stream's channels as at calibration, if it has no names and the count matches."""
    if ch_names := model.reading_options.get("ch_names"):
        eeg = [
            reading.info for reading in select_eeg(classify_channels(channels, ReadOptions(), []))
        ]
        is_named = any(
            parse_electrodes(channel.label) and not channel.has_default_label for channel in eeg
        )
        if not is_named and len(ch_names) in (len(channels), len(eeg)):
            return apply_channel_names(channels, ch_names)
    return list(channels)


def _read_with_defaults(
    model: Model, data: Any, y: Any, explicit: dict[str, Any]
) -> list[Recording]:
    """Read with the fewest stored options that give the data the model's channels.

    `ch_names` is tried first, to replace a board's default names: readers ignore it if the file
    names its channels. Array files are the exception, so there it is a fallback like the others.
    """
    stored = {key: value for key, value in model.reading_options.items() if key not in explicit}
    groups = [{key: stored[key] for key in group if key in stored} for group in _OPTION_GROUPS]
    if not any(groups):
        return read(data, y, **explicit)
    sources = find_sources(data)
    is_array_file = any(map(_is_array_file, sources))
    choices: list[list[dict[str, Any]]] = [[{}, group] if group else [{}] for group in groups]
    choices[0] = choices[0] if is_array_file else choices[0][::-1]
    for combination in product(*choices[::-1]):
        defaults = {key: value for group in combination for key, value in group.items()}
        try:
            recordings = read(data, y, **defaults, **explicit)
            for recording in recordings:
                match_channels(model.task.ch_names, recording.ch_names)
        except InionError:
            continue
        lacks_start = is_array_file and any(
            recording.epoched and not get_epoch_start(recording) for recording in recordings
        )
        if not (lacks_start and "start" in stored.keys() - defaults.keys()):
            return recordings
    return read(data, y, **explicit)  # errors then describe the data, not the stored options


def _is_array_file(source: Any) -> bool:
    return isinstance(source, Path) and get_suffix(source) in ARRAY_SUFFIXES
