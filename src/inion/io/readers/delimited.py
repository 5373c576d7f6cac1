"""CSV, TSV and text exports with one row for each sample."""

import re
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from inion.core.channels import parse_electrodes
from inion.core.errors import DataError, format_list
from inion.core.recording import Array, Indices, Origin, make_array_reader
from inion.io.array_input import require_sfreq, resolve_channel_labels
from inion.io.channels.classification import infer_channel_type
from inion.io.contents import Annotation, ChannelInfo, FileContents, ReadOptions
from inion.io.events.labels import format_code
from inion.io.files.checks import (
    check_byte_count,
    check_channel_count,
    make_corrupt_file_error,
    wrap_parser_errors,
)
from inion.io.files.origin_columns import NAMED_SUBJECT_PATTERNS
from inion.io.files.text import decode_text, is_blank, normalise_heading, parse_number
from inion.io.readers.board_layouts import find_timestamp_columns, infer_board_layout
from inion.io.readers.enobio import describe_easy_columns
from inion.io.readers.text_columns import (
    encode_marker_column,
    is_marker_column,
    is_strictly_increasing,
    is_text_column,
    parse_numeric_column,
    parse_timestamps,
)
from inion.io.readers.text_layout import TextLayout, detect_layout, is_metadata_table
from inion.io.timestamps import FittedClock, estimate_period, fit_clock, split_by_counter

Mask = NDArray[np.bool_]

# Patterns of normalised headings.
_TIME_HEADING = r"(\w+ )?(time ?stamps?|times?|datetime)( .*)?|(t|ts|secs?|seconds|ms)( m?s)?"
_COUNTER_HEADING = r"(eeg )?(samples?|index|counter|packet|package)( \w+)?|"
_NUMBER_SUFFIX = r"( (id|no|nr|num|number|index))?"
_TRIAL_HEADING = rf"trial{_NUMBER_SUFFIX}"
_SUBJECT_HEADING = NAMED_SUBJECT_PATTERNS.replace(" | ", "|")


class _ColumnRoles(NamedTuple):
    """Column indices by role."""

    markers: list[int]
    time: int | None
    counter: int | None
    others: list[int]  # every column but the markers and the time


def open_delimited(path: Path, options: ReadOptions) -> list[FileContents]:
    table, layout = _read_table(path)
    if path.suffix.lower() == ".easy":
        if not table.iloc[:, -1].count():  # a separator ends each row
            table = table.iloc[:, :-1]
        column_infos, declared_sfreq = describe_easy_columns(path, table.shape[1])
    else:
        column_infos, declared_sfreq = _describe_columns(layout, table, options), layout.sfreq
    nominal_sfreq = options.sfreq or declared_sfreq
    headings = [channel.label for channel in column_infos]
    columns = _classify_columns(headings, table, options.markers or ())
    timestamps = None
    if columns.time is not None:
        timestamps = parse_timestamps(table[columns.time], headings[columns.time], nominal_sfreq)
    _check_one_recording(headings, table, timestamps)
    subject = _get_subject(headings, table)

    trial = _compute_trial_indices(headings, table)
    signals = [_parse_signal_column(column_infos[i], table[i]) for i in columns.others]
    is_sample = _find_sample_rows(signals, timestamps, table)
    signals += [encode_marker_column(headings[i], table[i], trial) for i in columns.markers]
    channels, read = (
        [channel for channel, _ in signals],
        make_array_reader(_stack_signals(signals, is_sample)),
    )

    counter = (
        None if columns.counter is None else parse_numeric_column(table[columns.counter])[is_sample]
    )
    if timestamps is None:
        sfreq = nominal_sfreq or require_sfreq(options)
        segments, onsets = split_by_counter(counter, int(is_sample.sum()), sfreq)
        contents = FileContents(channels, read, sfreq, segments, onsets)
    else:
        clock = fit_clock(_interpolate_timestamps(timestamps[is_sample]), nominal_sfreq, counter)
        contents = clock.build_contents(channels, read)
        marker_rows = np.flatnonzero(~is_sample & np.isfinite(timestamps))
        for i in columns.markers:
            contents.annotations += _parse_marker_only_rows(
                table[i].iloc[marker_rows], timestamps[marker_rows], clock
            )
    contents.origin = Origin(subject=subject)
    if len(names := options.markers or [headings[i] for i in columns.markers]) == 1:
        contents.label_column = str(names[0])
    if not is_sample.all():
        contents.warnings.append(f"Rows without samples: {(~is_sample).sum()}.")
    return [contents]


def _read_table(path: Path) -> tuple[pd.DataFrame, TextLayout]:
    check_byte_count(path.stat().st_size)
    text = decode_text(path.read_bytes())
    layout, content = detect_layout(text), text.encode()
    del text  # as large as the table
    check_channel_count(layout.n_columns)
    if is_metadata_table(layout.headings):
        raise DataError(
            f"It is a table of {format_list(layout.headings, 6)}, with no EEG. Pass a stimulus "
            "table as `stimuli`, and a table of events as `events_file`."
        )
    with wrap_parser_errors():
        try:
            table = _parse_table(content, layout, layout.n_columns)
        except pd.errors.ParserError:  # rows may grow, as muse-lsl's do from the first marker on
            table = _parse_table(content, layout, _count_max_columns(content, layout))
    if table.empty:
        raise make_corrupt_file_error("a quotation mark above its samples is not closed")
    if not layout.headings and len(table) < layout.n_columns:
        raise DataError(
            f"It has {len(table)} rows of {layout.n_columns} columns, but each sample needs a row "
            "and each channel a column. Export it transposed."
        )
    return table, layout


def _parse_table(content: bytes, layout: TextLayout, width: int) -> pd.DataFrame:
    return pd.read_csv(
        BytesIO(content),
        sep=r"\s+" if layout.separator == " " else layout.separator,
        decimal=layout.decimal,
        skiprows=layout.n_header_lines,
        names=range(width),
        skipinitialspace=True,
        keep_default_na=False,  # "None" and "NA" may be labels
        na_values=["", "nan", "NaN"],
    )


def _count_max_columns(content: bytes, layout: TextLayout) -> int:
    separator = None if layout.separator == " " else layout.separator.encode()
    width = max(
        len(line.split(separator)) for line in content.splitlines()[layout.n_header_lines :]
    )
    check_channel_count(width)
    return max(width, layout.n_columns)


def _describe_columns(
    layout: TextLayout, table: pd.DataFrame, options: ReadOptions
) -> list[ChannelInfo]:
    """Describe each column from the header, BrainFlow's layout or the options."""
    width = table.shape[1]
    if layout.headings:
        extra_headings = [
            _infer_extra_heading(table, i) for i in range(len(layout.headings), width)
        ]
        units = [*layout.units, *[""] * width]
        return list(map(ChannelInfo, [*layout.headings, *extra_headings][:width], units))
    width -= bool(table[width - 1].isna().all())  # a separator ends each row
    names, first_row = (
        options.ch_names or (),
        [parse_number(str(cell)) for cell in table.iloc[0, :width]],
    )
    if len(names) == width:
        return list(map(ChannelInfo, names))
    for column in find_timestamp_columns(first_row):
        timestamps = parse_numeric_column(table[column])
        period = estimate_period(timestamps[np.isfinite(timestamps)])
        sfreq = options.sfreq or (1 / period if period > 0 else 0)
        return infer_board_layout(width, column, sfreq, options.board).build_channel_infos()
    time = ["time"] if is_strictly_increasing(table[0]) else []
    return list(map(ChannelInfo, [*time, *resolve_channel_labels(width - len(time), options)]))


def _infer_extra_heading(table: pd.DataFrame, i: int) -> str:
    """Name a column beyond the header as a marker column if it is mostly 0 or empty."""
    is_zero = parse_numeric_column(table[i]) == 0
    if not 0 < table[i].count() - is_zero.sum() < len(table) / 2:
        return ""
    if is_zero.sum() > table[i].count() / 2:
        table[i] = table[i].mask(is_zero | table[i].isna(), 0 if table[i].dtype == float else "0")
    return f"Marker {i + 1}"


def _find_matching_columns(pattern: str, headings: list[str]) -> list[int]:
    return [
        i for i, heading in enumerate(headings) if re.fullmatch(pattern, normalise_heading(heading))
    ]


def _classify_columns(
    headings: list[str], table: pd.DataFrame, marker_names: Sequence[str]
) -> _ColumnRoles:
    """Assign roles to the columns by `marker_names` and their headings, or else by their values."""
    indices = range(len(headings))
    candidates = [i for i in indices if not parse_electrodes(headings[i]) and table[i].count()]
    counters = [i for i in _find_matching_columns(_COUNTER_HEADING, headings) if i in candidates]
    markers = [i for i in indices if infer_channel_type(headings[i]) == "trigger"]
    times = [
        i
        for i in _find_matching_columns(_TIME_HEADING, headings)
        if i in candidates and i not in markers
    ]
    times = times or [
        i for i in candidates if i not in counters and is_strictly_increasing(table[i])
    ]
    markers = markers or [i for i in candidates if i not in times and is_marker_column(table[i])]
    requested = {str(name).casefold() for name in marker_names}
    markers += [i for i in candidates if headings[i].casefold() in requested and i not in markers]
    others = [i for i in indices if i not in markers + times[:1]]
    return _ColumnRoles(markers, next(iter(times), None), next(iter(counters), None), others)


def _check_one_recording(
    headings: list[str], table: pd.DataFrame, timestamps: Array | None
) -> None:
    restarts = timestamps is not None and (np.diff(timestamps) < -0.1).any()
    if restarts and _find_matching_columns(f"epoch|{_TRIAL_HEADING}", headings):
        raise DataError("It holds epochs, but text must be continuous. Save epochs as -epo.fif.")
    for i in _find_matching_columns(_SUBJECT_HEADING, headings):
        if len(subjects := set(map(format_code, table[i].dropna().unique())) - {headings[i]}) > 1:
            raise DataError(
                f"Its column {headings[i]} names {len(subjects)} subjects, but a text file is one "
                "recording. Save a file for each, such as sub-01.csv."
            )


def _get_subject(headings: list[str], table: pd.DataFrame) -> str:
    """Return the value of the subject column, or "" without one."""
    cells = (
        cell
        for i in _find_matching_columns(_SUBJECT_HEADING, headings)
        for cell in table[i].dropna().iloc[:1]
    )
    return format_code(next(cells, ""))


def _compute_trial_indices(headings: list[str], table: pd.DataFrame) -> Indices:
    """Return an index per row that increments wherever the trial column changes."""
    matches = _find_matching_columns(_TRIAL_HEADING, headings)
    trial = pd.factorize(table[matches[0]].ffill())[0] if matches else np.zeros(len(table), int)
    return np.cumsum(np.diff(trial, prepend=trial[0]) != 0)


def _parse_signal_column(channel: ChannelInfo, column: pd.Series) -> tuple[ChannelInfo, Array]:
    values = parse_numeric_column(column)
    return channel._replace(channel_type="text") if is_text_column(
        column, values
    ) else channel, values


def _find_sample_rows(
    signals: list[tuple[ChannelInfo, Array]], timestamps: Array | None, table: pd.DataFrame
) -> Mask:
    """Return a mask of sample rows. Without timestamps, an empty interior row is a sample."""
    eeg = [
        (channel, values)
        for channel, values in signals
        if not (channel.channel_type or infer_channel_type(channel.label))
    ]
    has_values = np.logical_or.reduce([np.isfinite(values) for _, values in eeg or signals])
    if timestamps is not None:
        return has_values & _fill_mask_gaps(np.isfinite(timestamps))
    is_text_row = table.count(axis=1).to_numpy() > table.shape[1] / 2  # such as a repeated header
    return _fill_mask_gaps(has_values) & (has_values | ~is_text_row)


def _fill_mask_gaps(mask: Mask) -> Mask:
    return np.maximum.accumulate(mask) & np.maximum.accumulate(mask[::-1])[::-1]


def _stack_signals(signals: list[tuple[ChannelInfo, Array]], is_sample: Mask) -> Array:
    """Stack the signals row by row, so that the table is copied only once."""
    samples = np.empty((len(signals), is_sample.sum()))
    for row, (_, values) in zip(samples, signals, strict=True):
        row[:] = values[is_sample]
    return samples


def _interpolate_timestamps(timestamps: Array) -> Array:
    known = np.flatnonzero(np.isfinite(timestamps))
    if len(known) < 2:
        raise DataError("It holds no samples with timestamps. Copy or export it again.")
    return np.interp(np.arange(len(timestamps)), known, timestamps[known])


def _parse_marker_only_rows(
    cells: pd.Series, timestamps: Array, clock: FittedClock
) -> list[Annotation]:
    """Return the markers of rows without samples. A run of equal markers counts once."""
    labels = {row: format_code(cell) for row, cell in zip(cells.index, cells, strict=True)}
    return [
        Annotation(onset, 0.0, label)
        for (row, label), onset in zip(
            labels.items(), clock.convert_timestamps(timestamps).tolist(), strict=True
        )
        if not is_blank(label) and label not in ("0", labels.get(row - 1))
    ]
