"""The parser of event tables, with inferred columns, time units and time base."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, pairwise

import numpy as np

from inion.core.errors import DataError, format_list
from inion.core.recording import Array
from inion.io.contents import Annotation, FileContents
from inion.io.events.flashes import FLASH_LABEL, parse_flash_details
from inion.io.events.labels import (
    format_code,
    format_stage_annotations,
    has_sleep_stages,
    is_missing_label,
    normalise_stage_label,
    parse_sleep_stage,
)
from inion.io.events.onsets import (
    SECONDS_PER_DAY,
    TimeColumn,
    convert_to_onsets,
    infer_time_unit,
    parse_times,
)
from inion.io.events.trial_origins import is_subject_column
from inion.io.files.origin_columns import COLUMN_PATTERNS, NAMED_SUBJECT_PATTERNS, PARTS
from inion.io.files.text import Row, extract_named_rows, find_columns, is_blank, normalise_heading

Grid = list[list[str]]

EVENT_COLUMN_PATTERNS = {
    "onset": r"onsets?( .*)? | (start|begin)(?! date$| epoch)( .*)? | starttime"
    r" | (time ?stamps?|times?|seconds|secs?)(?! zone)( .*)?"
    r" | (clock|elapsed|relative|absolute|date) ?time.* | samples?(?! rate| freq| per)( .*)?"
    r" | latency( .*)?",
    "duration": r"dur\w*( .*)? | length( .*)?",
    "end": r"(end|stop|offset)(?! date$)( .*)?",
    "label": r"trial type | labels? | (sleep ?)?stages? | description | annotations? | class"
    r" | condition | (event|marker|stimulus|stim|target)s?( type| name)? | type | name"
    r" | (event |trigger )?(value|code|id) | trigger | .*(stag(e|ing)|hypno(gram)?|scor(e|ing)).*",
    "value": r"(event |trigger )?(value|code)",
    "type": r"(event )?type",
    "flashed": r"flashed",
    "selection": r"selection",
    "subject": NAMED_SUBJECT_PATTERNS,
    "session": COLUMN_PATTERNS["session"],
    "run": COLUMN_PATTERNS["run"],
}
_GENERIC_TYPE_PATTERN = re.compile(
    r"stim(ulus)?|cue|resp(onse)?|button|(button|key)[ _]?press"
    r"|status|trigger|marker|event|comment",
    re.I,
)


def parse_event_table(
    grid: Grid, contents: FileContents, sources: Sequence[str] = ()
) -> list[Annotation]:
    """Return the table's events. One of `sources` may be the heading of the label column."""
    headings, all_rows = _extract_event_rows(grid, sources)
    label_heading = next(
        (name for name in sources if normalise_heading(name) == headings.get("label")), ""
    )
    labels = _extract_labels(all_rows, label_heading)
    rows = {
        number: row
        for number, row in all_rows.items()
        if labels[number][0] and not is_blank(row["onset"])
    }
    if n_skipped := len(all_rows) - len(rows):
        contents.warnings.append(f"Event rows without an onset or a label: {n_skipped}.")
    if not rows:
        return []
    _check_single_subject(rows, [labels[line][0] for line in rows], headings)
    _complete_origin(contents, rows)
    contents.label_column = headings.get("label", "")
    onsets, durations = _parse_onsets_and_durations(rows, headings, contents)
    texts, row_sources = (
        list(column) for column in zip(*(labels[number] for number in rows), strict=True)
    )
    has_stage_heading = bool(re.search("stag|hypno", headings.get("label", "")))
    texts = format_stage_annotations(texts) if has_stage_heading else texts
    if (has_stage_heading or has_sleep_stages(texts)) and not durations.any():
        durations = _infer_stage_durations(onsets, texts, has_stage_heading, contents.end_seconds)
    details = map(parse_flash_details, rows.values())
    columns = zip(onsets.tolist(), durations.tolist(), texts, row_sources, details, strict=True)
    return [
        Annotation(onset, seconds, text, (), source, flash)
        for onset, seconds, text, source, flash in columns
    ]


def _check_single_subject(rows: dict[int, Row], labels: list[str], headings: Row) -> None:
    """Raise if the rows are consecutive blocks of several subjects, which would be pooled as one.

    A column whose values alternate, or that recodes `labels`, describes the stimuli.
    """
    cells = [row.get("subject", "") for row in rows.values()]
    subjects = ["" if is_blank(cell) else format_code(cell) for cell in cells]
    blocks = [subject for subject, _ in groupby(filter(None, subjects))]
    if 1 < len(blocks) == len(set(blocks)) and is_subject_column(subjects, labels):
        raise DataError(
            f"Its column {headings['subject']!r} names several subjects "
            f"({format_list(blocks, 4)}), but a continuous recording has one. Save one recording "
            "and event table per subject, or rename the column if it describes the stimuli."
        )


def _complete_origin(contents: FileContents, rows: dict[int, Row]) -> None:
    """Use a constant subject, session or run column where the file's name lacks that part."""

    def get_part(part: str) -> str:
        cells = (row.get(part, "") for row in rows.values())
        values = {format_code(cell) for cell in cells if not is_blank(cell)}
        return getattr(contents.origin, part) or (values.pop() if len(values) == 1 else "")

    subject, session, run = map(get_part, PARTS)
    contents.origin = replace(contents.origin, subject=subject, session=session, run=run)


def _extract_event_rows(grid: Grid, sources: Sequence[str]) -> tuple[Row, dict[int, Row]]:
    preferred = [
        re.escape(normalise_heading(name))
        for name in sources
        if not _GENERIC_TYPE_PATTERN.fullmatch(name)
    ]
    columns = EVENT_COLUMN_PATTERNS | {
        "label": " | ".join([*preferred, EVENT_COLUMN_PATTERNS["label"]])
    }
    has_flashes = any("flashed" in map(normalise_heading, row) for row in grid[:20])
    return extract_named_rows(grid, columns, ["onset", "flashed" if has_flashes else "label"])


def has_label_column(header: list[str]) -> bool:
    return bool({"label", "flashed"} & find_columns(header, EVENT_COLUMN_PATTERNS).keys())


def _extract_labels(rows: dict[int, Row], label_heading: str) -> dict[int, tuple[str, str]]:
    """Return each row's (label, source). A generic or constant type yields to the value."""
    types, values = ({row.get(name) for row in rows.values()} for name in ("label", "value"))

    @cache
    def resolve_label(name: str, value: str, event_type: str, is_flash: bool) -> tuple[str, str]:
        value = "" if is_blank(value) or label_heading else value
        name = "" if is_missing_label(name) else name
        is_generic = len(types) == 1 < len(values) or _GENERIC_TYPE_PATTERN.fullmatch(name)
        text = format_code((value or name) if is_generic else (name or value))
        event_type = name if is_generic and value else event_type
        source = label_heading or (
            event_type if _GENERIC_TYPE_PATTERN.fullmatch(event_type) else "table"
        )
        return text or (FLASH_LABEL if is_flash else ""), source

    return {
        line: resolve_label(
            row.get("label", ""), row.get("value", ""), row.get("type", ""), bool(flash)
        )
        for (line, row), flash in zip(
            rows.items(), map(parse_flash_details, rows.values()), strict=True
        )
    }


def _parse_onsets_and_durations(
    rows: dict[int, Row], headings: Row, contents: FileContents
) -> tuple[Array, Array]:
    """Return onsets and durations in seconds. A column without a unit has that of the onsets."""

    def parse_column(name: str) -> TimeColumn:
        cells = {line: row.get(name, "") for line, row in rows.items()}
        return parse_times(cells, headings.get(name, ""))

    onsets, durations, ends = parse_column("onset"), parse_column("duration"), parse_column("end")
    unit = infer_time_unit(onsets, contents) or 1.0
    stated = durations.values * (infer_time_unit(durations, contents) or unit)
    intervals = ends.values * (infer_time_unit(ends, contents) or unit) - onsets.values * unit
    intervals = (
        np.where(intervals < -SECONDS_PER_DAY / 2, intervals + SECONDS_PER_DAY, intervals)
        if ends.has_hours
        else intervals
    )
    return convert_to_onsets(onsets, contents), np.fmax(np.where(stated > 0, stated, intervals), 0)


def _infer_stage_durations(
    onsets: Array, texts: list[str], are_all_stages: bool, end: float
) -> Array:
    """Return seconds to the next stage; the last lasts one epoch, or until `end`."""
    stage_rows = [i for i, text in enumerate(texts) if are_all_stages or _is_stage_label(text)]
    rows = np.array(stage_rows, int)[np.argsort(onsets[stage_rows], kind="stable")]
    steps, durations = np.diff(onsets[rows]), np.zeros(len(onsets))
    n_repeats = sum(texts[a] == texts[b] for a, b in pairwise(rows))
    if 4 * n_repeats > len(steps):  # a row for each epoch, of which some may be missing
        durations[rows] = np.minimum(np.append(steps, np.inf), np.median(steps))
    elif len(rows):
        durations[rows] = np.append(steps, max(end - onsets[rows[-1]], 0))
    return durations


def _is_stage_label(text: str) -> bool:
    return normalise_stage_label(text) == "" or bool(parse_sleep_stage(text))
