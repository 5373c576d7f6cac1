"""The conversion of `FileContents` to a `Recording`, shared by all formats."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from inion.core.channels import infer_reference
from inion.core.errors import CorruptFileError, DataError, format_list
from inion.core.recording import Array, Events, Indices, Recording
from inion.io.channels.classification import (
    ClassifiedChannel,
    classify_channels,
    resolve_duplicates,
    select_eeg,
)
from inion.io.channels.units import (
    ALL_CHANNELS,
    BadSpans,
    MicrovoltReader,
    calibrate_channels,
    find_modal_rate,
)
from inion.io.contents import Annotation, FileContents, ReadOptions, split_segments
from inion.io.events.labels import is_bad_span, is_boundary
from inion.io.events.markers import (
    apply_label_options,
    clear_non_conditions,
    collect_event_annotations,
    drop_duplicate_events,
    drop_protocol_annotations,
    read_trigger_annotations,
    to_events,
)
from inion.io.events.run_dependent_codes import add_meanings
from inion.io.files.checks import check_eeg_rate, check_shape


class _Timing(NamedTuple):
    """The recording's sampling rate and segments, which may differ from the file's."""

    sfreq: float
    segments: Indices
    onsets: Array


def assemble_recording(
    contents: FileContents, options: ReadOptions, warn_layout: bool = True
) -> tuple[Recording, list[ClassifiedChannel]]:
    """Return the recording, which may have no EEG channel, and the classified source channels.

    `warn_layout` adds the warnings about excluded channels, bad channels and gaps.
    """
    check_shape(len(contents.channels), contents.sfreq, contents.n_times)
    warnings = contents.warnings
    classified = classify_channels(contents.channels, options, warnings)
    for channel in classified:
        channel.sfreq = contents.sfreq * channel.info.relative_sfreq
    if contents.n_times:
        warnings += calibrate_channels(contents, classified)
    resolve_duplicates(classified)
    eeg = select_eeg(classified)
    sfreq_ratio = find_modal_rate(eeg) if eeg else 1.0
    trigger_indices = [
        i for i, channel in enumerate(classified) if channel.channel_type == "trigger"
    ]
    reads_triggers = contents.n_times and contents.uses_triggers and contents.epoch_events is None
    triggers = read_trigger_annotations(contents, trigger_indices) if reads_triggers else []
    timing = _Timing(
        float(contents.sfreq * sfreq_ratio), *_split_at_boundaries(contents, triggers, sfreq_ratio)
    )
    if warn_layout and contents.epoch_events is None and (n_gaps := len(timing.segments) - 1):
        warnings.append(f"Gaps or joins in the signal, which no window spans: {n_gaps}.")
    events = _build_events(contents, triggers, options, timing)

    source_indices = defaultdict(list)  # by canonical name
    for i, channel in enumerate(classified):
        if channel.channel_type == "EEG":
            source_indices[channel.name].append(i)
    read = MicrovoltReader(
        contents.origin.name,
        contents.read,
        source_indices=list(source_indices.values()),
        scales=np.array([channel.scale for channel in classified]),
        sfreq_ratios=np.array([info.relative_sfreq / sfreq_ratio for info in contents.channels]),
        n_times=int(timing.segments[-1, 1]),
        bad_spans=_collect_bad_spans(contents, list(source_indices.values()), timing),
    )
    recording = Recording(
        read,
        timing.sfreq,
        tuple(source_indices),
        timing.segments,
        timing.onsets,
        events,
        contents.origin,
        epoched=contents.epoch_events is not None,
        bads=tuple(channel.name for channel in eeg if channel.bad_reason),
        notes=(
            *warnings,
            *_collect_channel_warnings(classified, sfreq_ratio, timing.sfreq, warn_layout),
        ),
        reference=infer_reference(tuple(channel.info.label for channel in eeg)),
        label_column="" if options.rename_labels else contents.label_column,
    )
    return recording, classified


def check_has_eeg(recording: Recording, classified: list[ClassifiedChannel]) -> Recording:
    """Return `recording`, or raise if it has no EEG channel, no sample or too low a rate."""
    descriptions = [
        f"{channel.info.label} ({channel.channel_type})"
        for channel in classified
        if channel.channel_type != "annotations"
    ]
    if not descriptions:
        raise DataError(
            "It holds annotations but no EEG. Pass the recording that it belongs to; a hypnogram "
            "in the same directory is matched by name, or passed as `events_file`."
        )
    if not recording.ch_names:
        raise DataError(
            f"It holds no EEG, only {format_list(descriptions)}. If some of these are EEG, "
            "select them with `channels`.",
            parameter="channels",
        )
    if not recording.n_times:
        raise CorruptFileError("It holds no samples. Copy or export it again.")
    check_eeg_rate(recording.sfreq)
    return recording


def _split_at_boundaries(
    contents: FileContents, triggers: list[Annotation], sfreq_ratio: float
) -> tuple[Indices, Array]:
    """Return the file's segments split at each boundary annotation, and their onsets in seconds.

    `sfreq_ratio` is the recording's sampling rate divided by the file's.
    """
    if contents.epoch_events is not None:
        return contents.segments, contents.segment_onsets
    boundaries = [
        annotation for annotation in contents.annotations + triggers if is_boundary(annotation.text)
    ]
    # EEGLAB puts a boundary between two samples: the later one starts the segment.
    shifted = [
        annotation._replace(onset=annotation.onset + 0.25 / contents.sfreq)
        for annotation in boundaries
    ]
    cuts = to_events(shifted, contents.sfreq, contents.segments, contents.segment_onsets)
    starts = np.append(contents.segments[:, 0], cuts.sample[cuts.segment_index >= 0])
    starts = np.rint(starts * sfreq_ratio).astype(int)
    segments = split_segments(starts, round(contents.n_times * sfreq_ratio))
    return segments, contents.to_seconds(np.round(segments[:, 0] / sfreq_ratio, 6))


def _build_events(
    contents: FileContents, triggers: list[Annotation], options: ReadOptions, timing: _Timing
) -> Events:
    if epoch_events := contents.epoch_events:
        rows, onsets = np.arange(len(timing.segments)), timing.onsets - epoch_events.start
        samples = timing.segments[:, 0] - np.rint(epoch_events.start * timing.sfreq).astype(int)
        labels = clear_non_conditions(epoch_events.labels, options, contents.warnings)
        events = Events(labels, samples, onsets, np.zeros(len(rows)), rows, epoch_events.blocks)
        events = replace(events, details=epoch_events.details or {})
        events = add_meanings(events, contents.origin, contents.sfreq)
        return apply_label_options(events, options, contents.warnings, epoched=True)
    annotations = collect_event_annotations(contents, triggers, options)
    annotations, rejected_spans = drop_protocol_annotations(annotations, contents, options)
    contents.annotations = contents.annotations + rejected_spans
    events = add_meanings(to_events(annotations, *timing), contents.origin, contents.sfreq)
    events = drop_duplicate_events(
        apply_label_options(events, options, contents.warnings), contents.warnings
    )
    if contents.n_times and (n_outside := int((events.segment_index < 0).sum())):
        contents.warnings.append(f"Events outside the recorded signal: {n_outside}.")
    return events


def _collect_bad_spans(
    contents: FileContents, source_indices: list[list[int]], timing: _Timing
) -> BadSpans:
    """Return the annotated bad sample ranges by channel index, or under `ALL_CHANNELS`."""
    annotations = [
        span
        for span in contents.annotations
        if is_bad_span(span.text, span.duration) and not is_boundary(span.text)
    ]
    if not annotations or contents.epoch_events is not None:
        return {}
    contents.warnings.append(
        f"Spans annotated as bad, whose windows are rejected: {len(annotations)}."
    )
    index_by_label = {
        contents.channels[i].label: c for c, group in enumerate(source_indices) for i in group
    }
    by_channel = defaultdict(list)
    for annotation in annotations:
        indices = [
            index_by_label[label] for label in annotation.channels if label in index_by_label
        ]
        for channel in indices if annotation.channels else [ALL_CHANNELS]:
            by_channel[channel].append(annotation)
    sfreq, segments, onsets = timing
    times = np.stack([onsets, onsets + np.diff(segments)[:, 0] / sfreq], axis=1).ravel()
    spans = {}
    for channel, channel_annotations in by_channel.items():
        edges = [
            (annotation.onset, annotation.onset + max(annotation.duration, 1 / sfreq))
            for annotation in channel_annotations
        ]
        spans[channel] = np.rint(np.interp(edges, times, segments.ravel())).astype(int)
    return spans


def _collect_channel_warnings(
    classified: list[ClassifiedChannel], sfreq_ratio: float, sfreq: float, warn_layout: bool
) -> list[str]:
    eeg, names_by_title = select_eeg(classified), {}
    if warn_layout:
        names_by_title["Channels left out"] = [
            f"{channel.info.label or '?'} ({channel.channel_type})"
            for channel in classified
            if channel.channel_type not in ("EEG", "trigger", "annotations", "not chosen")
        ]
        names_by_title["Bad channels"] = [
            f"{channel.name} ({channel.bad_reason})" for channel in eeg if channel.bad_reason
        ]
    names_by_title[f"Resampled to {sfreq:g} Hz"] = [
        channel.name for channel in eeg if channel.info.relative_sfreq != sfreq_ratio
    ]
    return [
        f"{title}: {format_list(names, 8)}." for title, names in names_by_title.items() if names
    ]
