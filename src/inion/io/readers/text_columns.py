"""Parsing of one column of a text recording: numbers, timestamps, a counter or markers."""

import math
import re

import numpy as np
import pandas as pd

from inion.core.errors import DataError
from inion.core.recording import Array, Indices
from inion.io.contents import ChannelInfo
from inion.io.events.labels import format_code
from inion.io.files.text import normalise_heading, parse_number, parse_time_unit
from inion.io.timestamps import estimate_period

_TYPICAL_SFREQ = 300
# Headings under which 0 means no event.
_PULSE_HEADING_PATTERN = re.compile(r"mark|trig|stim|event|status", re.I)


def parse_numeric_column(column: pd.Series) -> Array:
    """Return the column as floats, with NaN for each cell that is no number."""
    if column.dtype.kind in "fiub":
        return column.to_numpy(float)
    probed = column.dropna().iloc[:: len(column) // 1000 + 1]
    if all(math.isnan(parse_number(str(cell))) for cell in probed):  # words or dates throughout
        return np.full(len(column), np.nan)
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, copy=True)
    is_unparsed = np.isnan(numbers)  # empty, text, or in another locale's format
    rows, cells = pd.factorize(column[is_unparsed])
    numbers[is_unparsed] = np.array([*(parse_number(str(cell)) for cell in cells), np.nan])[rows]
    return numbers


def is_text_column(column: pd.Series, numbers: Array) -> bool:
    return 2 * np.isfinite(numbers).sum() < column.count()


def is_strictly_increasing(column: pd.Series) -> bool:
    return bool((np.diff(parse_numeric_column(column)) > 0).all())


def is_marker_column(column: pd.Series) -> bool:
    """Return whether a column repeats a few strings, or is sparse with strings or integers."""
    numbers, is_sparse = parse_numeric_column(column), column.count() < len(column) / 5
    if is_text_column(column, numbers):
        return is_sparse or 1 < column.nunique() < len(column) / 20
    return is_sparse and not (numbers % 1 > 0).any()


def parse_timestamps(column: pd.Series, heading: str, sfreq: float | None) -> Array | None:
    """Return seconds. Without a unit in the heading, use the one that gives a plausible rate."""
    timestamps = parse_numeric_column(column)
    if is_text_column(column, timestamps):
        return _parse_clock_times(column)
    if unit := parse_time_unit(normalise_heading(heading)):
        return timestamps * unit
    step = estimate_period(timestamps[np.isfinite(timestamps)])
    if not step > 0 or (step == 1 and np.nanmax(timestamps) < 1e9):  # perhaps a count of samples
        return None
    prefixes = round(math.log(step * (sfreq or _TYPICAL_SFREQ), 1000))
    return timestamps / 1000 ** np.clip(prefixes, 0, 3)


def _parse_clock_times(column: pd.Series) -> Array:
    """Return seconds from times of day. Any date is ignored, so its format does not matter."""
    parts = column.astype(str).str.extract(r"(?:(\d\d?):)?(\d\d?):(\d\d(?:[.,]\d+)?)")
    hours, minutes, seconds = (parse_numeric_column(parts[i]) for i in range(3))
    timestamps = np.nan_to_num(hours) * 3600 + minutes * 60 + seconds
    is_valid = np.isfinite(timestamps)
    if not is_valid.any():
        raise DataError(
            f"Its time column holds {column.iloc[0]!r}, but seconds or times of day are needed."
        )
    timestamps[is_valid] = np.unwrap(
        timestamps[is_valid], period=12 * 3600 if np.isfinite(hours).any() else 3600
    )
    return timestamps


def encode_marker_column(
    heading: str, column: pd.Series, trial: Indices
) -> tuple[ChannelInfo, Array]:
    """Return a trigger channel whose codes, from 1, represent the column's labels.

    `trial` is each row's trial index. Odd and even trials get different codes, so that a label held
    through two trials is two events.
    """
    rows, cells = pd.factorize(column)  # -1 for an empty cell, which takes the last label below
    labels = ["" if str(cell).strip() in ("-", "n/a") else format_code(cell) for cell in cells]
    labels.append("")
    if not _is_zero_a_label(heading, labels, rows):
        if _is_trigger_column(column, len(cells)) and not trial.any():
            return ChannelInfo(heading, channel_type="trigger"), column.to_numpy(float)
        labels = ["" if label == "0" else label for label in labels]
    code_by_label = {name: code for code, name in enumerate(dict.fromkeys(["", *labels]))}
    codes = np.array([code_by_label[label] for label in labels], dtype=float)[rows]
    if (codes > 0).mean() > 0.5:  # held labels, not pulses
        codes[(codes > 0) & (trial % 2 == 1)] += len(code_by_label)
    return ChannelInfo(
        heading, channel_type="trigger", code_labels=(*code_by_label, *code_by_label)
    ), codes


def _is_trigger_column(column: pd.Series, n_values: int) -> bool:
    """Return whether a column is a trigger channel. A few fractions, as 8.57, are labels."""
    if column.dtype.kind not in "fiu" or column.hasnans:
        return False
    return n_values > 256 or not (column % 1).any()


def _is_zero_a_label(heading: str, labels: list[str], rows: Indices) -> bool:
    """Return whether 0 is a label: if empty cells mean no event, or states are consecutive."""
    is_zero = np.equal(labels, "0")[rows]
    is_empty = np.equal(labels, "")[rows]
    if not is_zero.any():
        return False
    if is_zero.sum() <= is_empty.sum():
        return True
    is_code = ~is_zero & ~is_empty
    has_adjacent_codes = (is_code[:-1] & is_code[1:] & (np.diff(rows) != 0)).any()
    return not _PULSE_HEADING_PATTERN.search(heading) and (
        set(labels) == {"", "0", "1"} or bool(has_adjacent_codes)
    )
