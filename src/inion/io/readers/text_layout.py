"""Detection of a text export's separator, header and first sample row."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from inion.core.channels import parse_electrodes
from inion.core.errors import DataError, InionError
from inion.io.channels.classification import infer_channel_type
from inion.io.channels.units import parse_voltage_unit
from inion.io.files.text import (
    decode_text,
    detect_separator,
    is_blank,
    normalise_heading,
    parse_number,
    split_cells,
)

_PREVIEW_BYTES, _MIN_RECORDING_BYTES = 1 << 18, 4096
_DECIMAL_COMMA_PATTERN = re.compile(r"[-+]?\d*,\d+([eE].*)?")
_SFREQ_COMMENT_PATTERN = re.compile(
    r"(?:sampl\w*[ _]?(?:rate|freq\w*)|\bsampling:|\bsfreq|\bsrate|\bfs\b)"
    r"[^\d\n]{0,9}(\d+(?:[.,]\d+)?)",
    re.I,
)
_AXES = ("x", "y", "z")  # the headings of muse-lsl's accelerometer and gyroscope files
_TABLE_HEADINGS = {"onset", "latency", "frequency", "predicted", "participant id", "accuracy"}


@dataclass(frozen=True)
class TextLayout:
    separator: str
    decimal: str
    n_header_lines: int  # lines before the first sample
    n_columns: int
    headings: list[str]  # empty if there are none
    units: list[str]
    sfreq: float | None  # if a comment states it


def detect_layout(text: str) -> TextLayout:
    """Detect the layout from the text of a file, or from its start."""
    lines = re.split(r"\r\n|\r|\n", text[:_PREVIEW_BYTES])[:400]
    separator = detect_separator(lines)
    rows = [split_cells([line], separator)[0] for line in lines]
    numeric = [i for i, row in enumerate(rows) if _is_sample_row(row)]
    if len(numeric) < 2:
        raise DataError(
            "It holds no rows of numbers. A text recording needs one row for each sample and one "
            "column for each channel; pass a stimulus table as `stimuli`."
        )
    modal_width = Counter(len(rows[i]) for i in numeric).most_common(1)[0][0]
    header_widths = (
        len(row) for row in rows[: numeric[0]] if sum(map(bool, map(parse_electrodes, row))) > 1
    )
    modal_width = min(
        [modal_width, *(n for n in header_widths if 2 * n > modal_width)]
    )  # rows may outgrow their header
    full_rows = [i for i in numeric if len(rows[i]) >= modal_width - 1]
    first_sample_row = next((i for i in full_rows if not _is_index_header(rows[i])), full_rows[-1])
    headings, units = _find_header(rows[:first_sample_row], modal_width)
    width = max(len(headings), *(len(rows[i]) for i in numeric if i >= first_sample_row))
    has_commas = any(
        _DECIMAL_COMMA_PATTERN.fullmatch(cell) for row in rows[first_sample_row:] for cell in row
    )
    preamble = "\n".join(lines[:first_sample_row])
    sfreq_match = _SFREQ_COMMENT_PATTERN.search(preamble)
    sfreq = parse_number(sfreq_match[1]) if sfreq_match else None
    headings = headings or _infer_vendor_headings(preamble, rows[first_sample_row])
    return TextLayout(
        separator, "," if has_commas else ".", first_sample_row, width, headings, units, sfreq
    )


def _find_header(preamble_rows: list[list[str]], width: int) -> tuple[list[str], list[str]]:
    """Return the row with most recognised headings, or else the last, and any units below it."""
    rows = [
        row for row in preamble_rows if len(row) >= width - 1 and 2 * sum(map(bool, row)) >= width
    ]
    rows = [
        row
        for row in rows
        if row[0][:1] != "%" and not _SFREQ_COMMENT_PATTERN.search(" ".join(row))
    ]
    if not rows:
        return [], []

    def rank_row(i: int) -> tuple[int, int, int]:
        n_recognised = sum(
            bool(parse_electrodes(cell) or (cell and infer_channel_type(cell))) for cell in rows[i]
        )
        return n_recognised, len(set(rows[i])), i

    best = max(range(len(rows)), key=rank_row)
    units = [cell.strip("()[]") for cell in rows[-1]]
    return rows[best], units if best < len(rows) - 1 and any(map(parse_voltage_unit, units)) else []


def is_text_recording(path: Path, by_electrodes: bool = False) -> bool:
    """Return whether a text file starts with samples; `by_electrodes` requires 10-05 headings."""
    try:
        with path.open("rb") as file:
            headings = detect_layout(decode_text(file.read(_PREVIEW_BYTES))).headings
    except (InionError, OSError):
        return False
    if any(map(parse_electrodes, headings)):
        return True
    if by_electrodes or is_metadata_table(headings) or path.stat().st_size <= _MIN_RECORDING_BYTES:
        return False
    return not headings or not all(
        infer_channel_type(name) or name.lower() in _AXES for name in headings
    )


def is_metadata_table(headings: list[str]) -> bool:
    """Return whether the headings are those of a stimulus, event or result table."""
    keys = set(map(normalise_heading, headings))
    return bool(keys & _TABLE_HEADINGS) and not any(map(parse_electrodes, headings))


def _is_sample_row(row: list[str]) -> bool:
    """Return whether a row is mostly numeric, or a measurement beside a time or a marker."""
    filled = [cell for cell in row if not is_blank(cell)]
    numbers = [cell for cell in filled if not math.isnan(parse_number(cell))]
    has_measurement = len(numbers) >= len(filled) - 2 and not all(map(str.isdigit, numbers))
    return 2 * len(numbers) > len(filled) or (
        has_measurement and not _SFREQ_COMMENT_PATTERN.search(" ".join(row))
    )


def _is_index_header(row: list[str]) -> bool:
    """Return whether a row is the header 0, 1, 2, ... of unnamed channels."""
    numbers = [int(cell) for cell in row if cell.isdigit()]
    is_integer = len(numbers) == sum(not math.isnan(parse_number(cell)) for cell in row)
    is_sequence = numbers in (list(range(first, first + len(numbers))) for first in (0, 1))
    return is_integer and len(numbers) > 1 and is_sequence


def _infer_vendor_headings(preamble: str, row: list[str]) -> list[str]:
    """Return headings for legacy exports without any, using OpenBCI's current names."""
    row = row if row[-1] else row[:-1]  # a separator may end each row
    if emotiv := re.search(r"\blabels:([^,]+)", preamble):
        return emotiv[1].split()
    if "OpenBCI" not in preamble:
        return []
    count_match = re.search(r"channels\s*=\s*(\d+)", preamble)
    n_eeg = int(count_match[1]) if count_match else max(n for n in (0, 4, 8, 16) if n < len(row))
    first = ["Sample Index", *(f"EXG Channel {i}" for i in range(min(n_eeg, len(row))))]
    last = ["Timestamp"] if parse_number(row[-1]) > 1e9 else []
    return [*first, *(f"Other {i + 1}" for i in range(len(row) - len(first) - len(last))), *last]
