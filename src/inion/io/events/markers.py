"""The conversion of annotations and triggers from several sources to labelled events."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Array, Events, Indices, locate_events
from inion.io.contents import Annotation, FileContents, ReadOptions, split_chunk_ranges
from inion.io.events.flashes import build_detail_columns, parse_marker
from inion.io.events.labels import (
    extract_label,
    find_colliding_keys,
    has_sleep_stages,
    is_bad_span,
    is_boundary,
    match_tags,
    normalise_label,
    normalise_stage_label,
    parse_marker_type,
)
from inion.io.events.protocol_codes import (
    REJECTED_TRIAL,
    UNKNOWN_CUE,
    find_protocol_labels,
    find_rejected_spans,
    find_trial_phases,
)
from inion.io.events.triggers import MIN_STATE_SECONDS, TriggerDecoder

log = logging.getLogger("inion")

_RESPONSE_SOURCE_PATTERN = re.compile(
    r"respon|\bresp\b|button|press|keyboard|mouse|answer|joystick", re.I
)
_DUPLICATE_WINDOW_SECONDS = 0.1  # within which two sources may report the same event
_MAX_TRACKED_LABELS = 4096  # in a live stream
_JOINED_CODES_PATTERN = re.compile(r"\d+([:;|]\d+)+")  # OpenViBE's simultaneous events


def select_sources(annotations: list[Annotation], names: Sequence[str]) -> list[Annotation]:
    """Return the annotations whose source is one of `names`, ignoring case."""
    sources = dict.fromkeys(annotation.source for annotation in annotations)
    keys = {str(name).casefold() for name in names}
    if not keys & {source.casefold() for source in sources}:
        raise DataError(
            f"It has no events from {format_list(names)}. Set `markers` to one of: "
            f"{format_list(sources)}.",
            parameter="markers",
        )
    return [annotation for annotation in annotations if annotation.source.casefold() in keys]


def separate_sources(annotations: list[Annotation], warnings: list[str]) -> list[Annotation]:
    """Drop events that two sources report, and prefix colliding labels as 'source:label'.

    If one of two colliding sources holds responses, only its labels are prefixed.
    """
    by_source = defaultdict(list)
    for annotation in annotations:
        by_source[annotation.source].append(annotation)
    if len(by_source) < 2:
        return annotations
    prefixed = set()
    for first, second in combinations(by_source, 2):
        duplicates, n_shared = _find_duplicate_events(by_source[first], by_source[second])
        if 2 * len(duplicates) > n_shared:
            by_source[second] = [
                item for i, item in enumerate(by_source[second]) if i not in duplicates
            ]
            warnings.append(f"Events of {second} that repeat those of {first}: {len(duplicates)}.")
        elif n_shared:
            responses = {name for name in (first, second) if _RESPONSE_SOURCE_PATTERN.search(name)}
            prefixed |= responses or {first, second}
    if prefixed:
        warnings.append(
            f"Event sources share labels, so those of {format_list(sorted(prefixed))} have their "
            f"source's name as a prefix. Select among {format_list(by_source)} with `markers`."
        )
    return [
        annotation._replace(text=f"{source}:{annotation.text}")
        if source in prefixed
        else annotation
        for source, source_annotations in by_source.items()
        for annotation in source_annotations
    ]


def _find_duplicate_events(
    first: list[Annotation], second: list[Annotation]
) -> tuple[set[int], int]:
    """Return the indices in `second` of events also in `first`, and the maximum possible count."""
    times, rows = defaultdict(list), defaultdict(list)
    for annotation in first:
        times[normalise_label(annotation.text)].append(annotation.onset)
    for row, annotation in enumerate(second):
        rows[normalise_label(annotation.text)].append(row)
    duplicates, n_shared = set(), 0
    for key in times.keys() & rows.keys():
        first_onsets, onsets = (
            np.sort(times[key]),
            np.array([second[row].onset for row in rows[key]]),
        )
        is_near = first_onsets.searchsorted(
            onsets - _DUPLICATE_WINDOW_SECONDS
        ) < first_onsets.searchsorted(onsets + _DUPLICATE_WINDOW_SECONDS)
        duplicates |= set(np.array(rows[key])[is_near].tolist())
        n_shared += min(len(first_onsets), len(onsets))
    return duplicates, n_shared


class MarkerSourceResolver:
    """The causal form of `separate_sources`: the first source keeps its unprefixed labels."""

    def __init__(self) -> None:
        self._source_order: dict[str, int] = {}
        self._latest_by_label: dict[str, tuple[str, float]] = {}  # (source, time)
        self._prefixed_sources: set[str] = set()
        self._duplicate_sources: set[frozenset[str]] = set()  # sources that report the same events

    def resolve_label(self, label: str, source: str, time: float) -> str | None:
        """Return the label, prefixed if needed, or None if another source has just reported it."""
        self._source_order.setdefault(source, len(self._source_order))
        if _RESPONSE_SOURCE_PATTERN.search(source) and not all(
            map(_RESPONSE_SOURCE_PATTERN.search, self._source_order)
        ):
            self._add_source_prefix(source)
        key = normalise_label(label)
        other, other_time = self._latest_by_label.get(key, (source, time))
        pair = frozenset((other, source))
        if other != source and not pair & self._prefixed_sources:
            if abs(time - other_time) < _DUPLICATE_WINDOW_SECONDS:
                self._duplicate_sources.add(pair)
                return None
            if pair not in self._duplicate_sources:
                later = max(pair, key=self._source_order.__getitem__)
                self._add_source_prefix(other if _RESPONSE_SOURCE_PATTERN.search(other) else later)
        if source in self._prefixed_sources:
            return f"{source}:{label}"
        if len(self._latest_by_label) < _MAX_TRACKED_LABELS or key in self._latest_by_label:
            self._latest_by_label[key] = source, time
        return label

    def _add_source_prefix(self, source: str) -> None:
        if source not in self._prefixed_sources:
            self._prefixed_sources.add(source)
            log.warning(
                "Markers come from several sources, so those of %r now read '%s:...' and start "
                "no trial. To decode them instead, set `markers`.",
                *(source, source),
            )


def read_trigger_annotations(contents: FileContents, triggers: Sequence[int]) -> list[Annotation]:
    """Decode the channels at the indices `triggers`, or only MNE's combined one if present."""
    combined = [i for i in triggers if contents.channels[i].label in ("STI 014", "STI101")]
    # `inion live` also records trigger channels as marker streams.
    streams = {annotation.source for annotation in contents.annotations}
    indices = [i for i in combined[:1] or triggers if contents.channels[i].label not in streams]
    return [
        annotation for index in indices for annotation in _read_trigger_channel(contents, index)
    ]


def _read_trigger_channel(contents: FileContents, index: int) -> list[Annotation]:
    channel = contents.channels[index]
    decoder = TriggerDecoder(channel, contents.sfreq * channel.relative_sfreq)
    for start, stop in split_chunk_ranges(round(contents.n_times * channel.relative_sfreq), 8):
        decoder.append_samples(contents.read([index], start, stop)[0])
    if decoder.is_noise():
        contents.warnings.append(
            f"{channel.label} changes too often to be a trigger, and is ignored."
        )
        return []
    events, min_state_samples = decoder.extract_events(), MIN_STATE_SECONDS * decoder.sfreq
    onsets = contents.to_seconds(
        np.array([start for start, *_ in events]) / channel.relative_sfreq
    ).tolist()
    return [
        Annotation(
            onset,
            length / decoder.sfreq * (length >= min_state_samples),
            label,
            source=channel.label,
        )
        for onset, (_, length, cell) in zip(onsets, events, strict=True)
        for label in (re.split(r"\D", cell) if _JOINED_CODES_PATTERN.fullmatch(cell) else [cell])
    ]


def is_event(annotation: Annotation) -> bool:
    return not (is_boundary(annotation.text) or is_bad_span(annotation.text, annotation.duration))


def collect_event_annotations(
    contents: FileContents, triggers: list[Annotation], options: ReadOptions
) -> list[Annotation]:
    """Return the labelled annotations and triggers, without boundaries and bad spans."""
    annotations = _resolve_annotation_labels(
        list(filter(is_event, contents.annotations)), options, contents.warnings
    )
    triggers = _resolve_annotation_labels(
        [trigger for trigger in triggers if not is_boundary(trigger.text)],
        options,
        contents.warnings,
    )
    if options.markers:
        return separate_sources(
            select_sources(annotations + triggers, options.markers), contents.warnings
        )
    if contents.events_file and triggers:
        if format_replaced_events_warning(contents.events_file) not in contents.warnings:
            contents.warnings.append(format_replaced_events_warning(contents.events_file))
        triggers = []
    annotated_samples = {
        round(annotation.onset * contents.sfreq) + offset
        for annotation in annotations
        for offset in (-1, 0, 1)
    }
    new_triggers = [
        annotation
        for annotation in triggers
        if round(annotation.onset * contents.sfreq) not in annotated_samples
    ]
    if len(new_triggers) < len(triggers):
        contents.warnings.append(
            "Triggers that coincide with an annotation, whose label is used: "
            f"{len(triggers) - len(new_triggers)}."
        )
    if 2 * len(new_triggers) < len(triggers):  # the annotations were derived from the triggers
        new_triggers = [
            annotation._replace(source=annotations[0].source) for annotation in new_triggers
        ]
    return separate_sources(annotations + new_triggers, contents.warnings)


def format_replaced_events_warning(name: str) -> str:
    return f"Events come from {name}, not from the recording itself."


def _resolve_annotation_labels(
    annotations: list[Annotation], options: ReadOptions, warnings: list[str]
) -> list[Annotation]:
    """Replace each text by its label. Drop annotations without one, unless an option names them."""
    requested = _get_requested_keys(options)
    parsed = {text: parse_marker(text) for text in {annotation.text for annotation in annotations}}
    labels = {text: extract_label(label) for text, (label, _) in parsed.items()}
    if has_sleep_stages(labels.values()):
        labels = {text: normalise_stage_label(label) for text, label in labels.items()}
    labels |= {
        text: text for text in labels if not labels[text] and normalise_label(text) in requested
    }
    if ignored := sorted(text for text, label in labels.items() if text and not label):
        warnings.append(f"Annotations that are not labels: {format_list(ignored, 4)}.")
    types = {text: parse_marker_type(text) for text in labels}
    return [
        Annotation(
            onset,
            duration,
            labels[text],
            channels,
            types[text] or source,
            {**details, **parsed[text][1]},
        )
        for onset, duration, text, channels, source, details in annotations
        if labels[text]
    ]


def _get_requested_keys(options: ReadOptions) -> set[str]:
    return set(map(normalise_label, [*(options.labels or ()), *(options.rename_labels or ())]))


def drop_protocol_annotations(
    annotations: list[Annotation], contents: FileContents, options: ReadOptions
) -> tuple[list[Annotation], list[Annotation]]:
    """Return the annotations of trials, and a bad span for each rejected trial.

    A cue of unknown class is kept with an empty label. A code that an option names is unchanged.
    """
    ordered = sorted(annotations, key=lambda annotation: annotation.onset)
    labels = [annotation.text for annotation in ordered]
    excluded = find_protocol_labels(labels, contents.origin.path.lower().endswith(".gdf"))
    excluded |= find_trial_phases([event for event in ordered if event.text not in excluded])
    requested = _get_requested_keys(options)
    if not (dropped := {label for label in excluded if normalise_label(label) not in requested}):
        return annotations, []
    contents.warnings.append(
        f"Event codes that are not conditions: {format_list(sorted(dropped))}."
    )
    trials = [
        annotation._replace(text="") if annotation.text in dropped else annotation
        for annotation in annotations
        if annotation.text not in dropped or normalise_label(annotation.text) == UNKNOWN_CUE
    ]
    if REJECTED_TRIAL in requested:
        return trials, []
    return trials, find_rejected_spans(annotations, excluded, contents.end_seconds)


def clear_non_conditions(labels: NDArray, options: ReadOptions, warnings: list[str]) -> NDArray:
    """Return the epochs' labels, with "" for each that is missing or is not a condition."""
    if labels.dtype.kind != "U":
        return labels
    texts = labels.tolist()
    excluded = {text for text in set(texts) if is_boundary(text) or not extract_label(text)}
    excluded |= find_protocol_labels([text for text in texts if text not in excluded])
    requested = _get_requested_keys(options)
    if not (cleared := sorted(t for t in excluded if t and normalise_label(t) not in requested)):
        return labels
    is_cleared = np.isin(labels, cleared)
    warnings.append(f"Epochs without a condition ({format_list(cleared, 4)}): {is_cleared.sum()}.")
    return np.where(is_cleared, "", labels)


def to_events(
    annotations: list[Annotation], sfreq: float, segments: Indices, onsets: Array
) -> Events:
    labels = np.array([annotation.text for annotation in annotations], dtype=str)
    times = [annotation.onset for annotation in annotations]
    # A duration of one sample denotes an instantaneous event.
    durations = [
        annotation.duration * (annotation.duration > 1.5 / sfreq) for annotation in annotations
    ]
    details = build_detail_columns([annotation.details for annotation in annotations])
    return locate_events(labels, times, durations, sfreq, segments, onsets, details)


def drop_duplicate_events(events: Events, warnings: list[str]) -> Events:
    """Keep one event per label and sample. Different labels at one sample are all kept."""
    positions = zip(events.sample.tolist(), events.segment_index.tolist(), strict=True)
    keys = list(zip(positions, events.label.tolist(), strict=True))
    first_rows: dict[tuple[object, object], int] = {}
    for row, key in enumerate(keys):
        first_rows.setdefault(key, row)
    if len(first_rows) < len(keys):
        warnings.append(
            f"Repeats of an event at the same sample, left out: {len(keys) - len(first_rows)}."
        )
    if n_coincident := len(first_rows) - len({position for position, _ in first_rows}):
        warnings.append(
            f"Events at the same sample as one of another label, all kept: {n_coincident}."
        )
    return events[np.array(list(first_rows.values()), dtype=int)]


def apply_label_options(
    events: Events, options: ReadOptions, warnings: list[str], epoched: bool = False
) -> Events:
    """Apply `rename_labels`, then `labels` by old or new name. In epochs, 'a' and 'A' differ."""
    if not options.rename_labels and not options.labels:
        return events
    labels, inverse = np.unique(events.label, return_inverse=True)
    colliding = find_colliding_keys(labels.tolist()) if epoched else set()

    def get_key(label: object) -> str:
        return str(label) if normalise_label(label) in colliding else normalise_label(label)

    present = set(map(get_key, labels.tolist()))

    def match_selectors(label: object, selectors: Iterable[object]) -> list[object]:
        """Match exactly, or by tag. In annotations, a selector that is a label is not a tag."""
        exact = [selector for selector in selectors if get_key(selector) == get_key(label)]
        return exact or [
            s for s in match_tags(label, selectors) if epoched or get_key(s) not in present
        ]

    renames, requested = options.rename_labels or {}, options.labels or ()
    new_labels, is_kept, matched = [], [], set()
    for old in labels.tolist():
        rules = match_selectors(old, renames)
        if len({renames[rule] for rule in rules}) > 1:
            raise ParameterError(
                f"The label {old!r} matches {format_list(rules)} in `rename_labels`. Keep one.",
                parameter="rename_labels",
            )
        new = renames[rules[0]] if rules else old
        selectors = match_selectors(new, requested) or match_selectors(old, requested)
        if not rules and len(selectors) == 1 and get_key(selectors[0]) != get_key(old):
            new = str(selectors[0])  # the selected tag is the class
        matched |= set(map(get_key, [old, new, *rules, *selectors]))
        new_labels.append(new)
        is_kept.append(not requested or bool(selectors))
    if absent := [label for label in [*renames, *requested] if get_key(label) not in matched]:
        warnings.append(
            f"Labels named in an option, but absent: {format_list(absent)}. "
            f"It has {format_list(labels)}."
        )
    renamed = np.array(new_labels or labels)
    return replace(events, label=renamed[inverse])[np.array(is_kept, dtype=bool)[inverse]]
