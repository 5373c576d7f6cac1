"""Readers of separate event files: tables, MNE event files and hypnograms."""

import re
from collections.abc import Sequence
from datetime import time
from pathlib import Path

from inion.io.channels.classification import infer_channel_type
from inion.io.contents import Annotation, FileContents, ReadOptions
from inion.io.discovery.sources import is_edf
from inion.io.events.event_table import has_label_column, parse_event_table
from inion.io.events.hypnograms import parse_hypnogram
from inion.io.events.labels import is_quantity_name
from inion.io.events.markers import is_event
from inion.io.events.onsets import SECONDS_PER_DAY
from inion.io.files.checks import wrap_parser_errors
from inion.io.files.text import normalise_heading, read_grid

_BIDS_EVENTS_PATTERN = re.compile(r"(sub|task)-.*_events\.tsv")


def read_event_file(path: Path, contents: FileContents, options: ReadOptions) -> list[Annotation]:
    if is_edf(path):
        return _read_edf_annotations(path, contents)
    if re.search(r"annot.*\.fif(\.gz)?$", path.name, re.I):
        return _read_mne_annotations(path, contents)
    if re.search(r"\.(fif|fif\.gz|eve)$|[-_]eve\.txt$", path.name, re.I):
        return _read_mne_events(path, contents)
    grid = read_grid(path)
    if grid[:1] == [["# MNE-Annotations"]]:
        return _read_mne_annotations(path, contents)
    sources = options.markers or ()
    # The label columns are optional in BIDS.
    if _BIDS_EVENTS_PATTERN.fullmatch(path.name) and not any(map(has_label_column, grid)):
        sources = _find_custom_label_columns(grid[0] if grid else [], contents, sources)
        if not sources:
            contents.warnings.append(
                f"{path.name} has no column trial_type or value, so no labels."
            )
            return []
    return (not sources and parse_hypnogram(grid, contents)) or parse_event_table(
        grid, contents, sources
    )


def _find_custom_label_columns(
    header: list[str], contents: FileContents, sources: Sequence[str]
) -> Sequence[str]:
    """Return `sources` if it names a column, or else a rating column if no other events exist."""
    if sources:
        is_column = set(map(normalise_heading, sources)) & set(map(normalise_heading, header))
        return sources if is_column else ()
    has_triggers = any(
        "trigger" in (channel.channel_type, infer_channel_type(channel.label))
        for channel in contents.channels
    )
    if has_triggers or any(map(is_event, contents.annotations)):
        return ()
    return [name for name in header if is_quantity_name(name) and "time" not in name.lower()][:1]


def _read_edf_annotations(path: Path, contents: FileContents) -> list[Annotation]:
    """Return the annotations of an EDF file, shifted by the difference of the start times."""
    from inion.io.readers.edf import open_edf

    (scoring,), shift = open_edf(path, ReadOptions()), 0.0
    scoring_start, recording_start = scoring.start_datetime, contents.start_datetime
    if (
        scoring_start
        and recording_start
        and time() not in (scoring_start.time(), recording_start.time())
    ):  # midnight denotes unknown
        shift = (
            (scoring_start - recording_start).total_seconds() + SECONDS_PER_DAY / 2
        ) % SECONDS_PER_DAY - SECONDS_PER_DAY / 2
    if shift:
        contents.warnings.append(f"{path.name} is aligned by its start time, at {shift:+g} s.")
    return [
        annotation._replace(onset=annotation.onset + shift) for annotation in scoring.annotations
    ]


def _read_mne_annotations(path: Path, contents: FileContents) -> list[Annotation]:
    import mne

    from inion.io.readers.mne_objects import convert_annotations

    with wrap_parser_errors():
        annotations = mne.read_annotations(path)
    return convert_annotations(annotations, contents.first_time)


def _read_mne_events(path: Path, contents: FileContents) -> list[Annotation]:
    import mne

    with wrap_parser_errors():
        samples, _, codes = mne.read_events(path, verbose="error").T
    onsets = contents.to_seconds(samples - contents.first_sample).tolist()
    return [Annotation(onset, 0.0, str(code)) for onset, code in zip(onsets, codes, strict=True)]
