"""The parser of hypnograms without onsets, which have one row per epoch or per run of a stage."""

import re

import numpy as np

from inion.core.errors import DataError
from inion.core.recording import Array
from inion.io.contents import Annotation, FileContents
from inion.io.events.event_table import EVENT_COLUMN_PATTERNS, Grid, parse_event_table
from inion.io.events.labels import (
    format_code,
    format_stage_annotations,
    has_sleep_stages,
    normalise_stage_label,
)
from inion.io.events.onsets import infer_time_unit, parse_times
from inion.io.files.text import extract_named_rows, find_columns, is_data_row, parse_number

_SCORING_EPOCH_SECONDS = (30, 20, 15, 10, 5, 4, 1)  # in order of preference
_MAX_STAGES = 9
_HEADING_PATTERN = re.compile(r"stages?$|hypno|label|score|description", re.I)
_COLUMN_PATTERNS = EVENT_COLUMN_PATTERNS | {"epoch": r"epochs?( (no|nr|num|number|index|id))?"}


def parse_hypnogram(grid: Grid, contents: FileContents) -> list[Annotation] | None:
    """Return the stage annotations, or None if `grid` is not a hypnogram without onsets."""
    rows = list(filter(is_data_row, grid))
    if len(rows) > 1 and _is_single_column(rows[1:]):
        scores = [
            " ".join(row).strip()
            for row in rows[bool(_HEADING_PATTERN.search(" ".join(rows[0]).strip())) :]
        ]
        return _parse_stage_epochs(scores, np.arange(len(scores), dtype=float), contents)
    headers = []
    for row in grid[:100]:
        headers.append(columns := find_columns(row, _COLUMN_PATTERNS).keys())
        if {"onset", "label"} <= columns or "flashed" in columns:
            return None
    for name in "end", "duration", "epoch":
        if any({name, "label"} <= columns for columns in headers):
            return _parse_stage_columns(grid, name, contents)
    return _parse_headerless_table([row for row in rows if len(row) > 1 and row[1]], contents)


def _is_single_column(rows: Grid) -> bool:
    """Return whether each line is one score, which may have been split at a space."""
    return not any(
        any(row[1:]) and normalise_stage_label(line := " ".join(row)) == line for row in rows
    )


def _parse_stage_columns(grid: Grid, name: str, contents: FileContents) -> list[Annotation]:
    headings, rows = extract_named_rows(grid, _COLUMN_PATTERNS, [name, "label"])
    rows = {line: row for line, row in rows.items() if row["label"] or row[name]}
    scores = [row["label"] for row in rows.values()]
    times = parse_times({line: row[name] for line, row in rows.items()}, headings[name])
    if not (rows and np.isfinite(times.values).all() and _are_stages(scores, headings["label"])):
        raise DataError("It has no onset column, and is not a complete hypnogram. Add 'onset'.")
    if name == "epoch":
        return _parse_stage_epochs(scores, times.values - min(times.values.min(), 1), contents)
    return _parse_stage_runs(
        scores, times.values * (infer_time_unit(times, contents) or 1), contents
    )


def _are_stages(scores: list[str], heading: str) -> bool:
    return bool(re.search("stag|hypno|scor", heading)) or has_sleep_stages(scores)


def _parse_headerless_table(rows: Grid, contents: FileContents) -> list[Annotation] | None:
    """Parse two columns: Visbrain's (stage, end), (time, stage) or (epoch number, stage)."""
    is_visbrain = any(row[0].startswith("*Duration") for row in rows)
    rows = [row for row in rows if re.match(r"\d", row[is_visbrain]) and row[0][:1] != "*"]
    if is_visbrain:
        return _parse_stage_columns([["stage", "end"], *rows], "end", contents)
    if (
        not rows
        or any(any(row[2:]) for row in rows)
        or not has_sleep_stages(row[1] for row in rows)
    ):
        return None
    if [row[0] for row in rows[:2]] in (["0", "1"], ["1", "2"]):
        return _parse_stage_columns([["epoch", "stage"], *rows], "epoch", contents)
    return parse_event_table([["time", "stage"], *rows], contents)


def _parse_stage_runs(
    scores: list[str], seconds: Array, contents: FileContents
) -> list[Annotation]:
    """Parse durations, or end times, which Visbrain stores under the heading 'Duration'."""
    is_increasing = (np.diff(seconds) > 0).all()
    are_ends = is_increasing and abs(seconds[-1] - contents.end_seconds) <= abs(
        seconds.sum() - contents.end_seconds
    )
    ends = seconds if are_ends else np.cumsum(seconds)
    _check_length(len(scores), ends[-1], contents.end_seconds)
    return _merge_stage_runs(scores, np.append(0, ends[:-1]), ends)


def _parse_stage_epochs(
    scores: list[str], epoch_indices: Array, contents: FileContents
) -> list[Annotation]:
    """Parse one score per epoch, with the standard epoch length that fits the recording."""
    if len(set(scores)) == len(scores) > _MAX_STAGES:
        raise DataError(
            "Each line differs, so it is not a hypnogram. Add a column of stages or onsets."
        )
    seconds, n_epochs = contents.n_times / contents.sfreq, epoch_indices.max() + 1
    epoch_seconds = next(
        (n for n in _SCORING_EPOCH_SECONDS if abs(seconds - n * n_epochs) < 2 * n), 30
    )
    _check_length(len(scores), epoch_seconds * n_epochs, seconds)
    contents.warnings.append(
        f"The hypnogram's {len(scores)} lines are taken as epochs of {epoch_seconds} s."
    )
    return _merge_stage_runs(
        scores, epoch_indices * epoch_seconds, (epoch_indices + 1) * epoch_seconds
    )


def _check_length(n_rows: int, scored_seconds: float, recorded_seconds: float) -> None:
    if abs(recorded_seconds - scored_seconds) > 0.1 * recorded_seconds:
        raise DataError(
            f"Its {n_rows} lines do not fit {recorded_seconds:g} s of signal as a hypnogram. "
            "Use a table with the columns onset, duration and label."
        )


def _merge_stage_runs(scores: list[str], onsets: Array, ends: Array) -> list[Annotation]:
    """Return one annotation per run of consecutive equal scores."""
    continues = np.equal(scores[1:], scores[:-1]) & (onsets[1:] == ends[:-1])
    is_first, is_last = np.append(True, ~continues), np.append(~continues, True)
    stages = format_stage_annotations(
        [_normalise_numeric_stage(scores[i]) for i in np.flatnonzero(is_first)]
    )
    durations = (ends[is_last] - onsets[is_first]).tolist()
    return list(map(Annotation, onsets[is_first].tolist(), durations, stages))


def _normalise_numeric_stage(score: str) -> str:
    """Return '2' for '2.000000000000000000e+00', as NumPy saves it."""
    return format_code(parse_number(score)) if parse_number(score).is_integer() else score
