"""Parsing of small tables that were typed by hand or saved by a spreadsheet."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from unicodedata import normalize

from inion.core.errors import DataError, format_list
from inion.io.files.checks import (
    MAX_TABLE_BYTES,
    check_byte_count,
    make_corrupt_file_error,
    wrap_parser_errors,
)

Row = dict[str, str]

# A spreadsheet formula. Writing prefixes an apostrophe, and reading removes one.
FORMULA_PATTERN = re.compile(r"(?![+-]?[\d.]+$)'*\s*[=+\-@\t\r]")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_SEPARATORS = ("\t", ";", ",", "|", " ")
_TIME_UNITS = {
    r"ns|nanos\w*": 1e-9,
    r"[uμ]s|micros\w*": 1e-6,
    r"ms|msecs?|millis\w*": 1e-3,
    r"s|secs?|seconds?": 1.0,
    r"mins?|minutes?": 60.0,
}
_MISSING_VALUES = frozenset({"", "n/a", "na", "nan", "none", "null", "-", "#n/a", "<na>"})


def decode_text(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252. No codec of the standard library covers all three."""
    import chardet

    detected = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    return content.decode(detected["encoding"] or "cp1252", "replace")


def is_blank(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING_VALUES


@lru_cache(maxsize=4096)
def parse_number(cell: str) -> float:
    """Parse a number in the format of any locale or spreadsheet; return NaN if it is none."""
    with suppress(ValueError):
        return float(cell)
    digits = re.sub(r"['’]|(?<=\d)\s(?=\d{3}\b)", "", normalize("NFKC", cell)).replace("−", "-")
    digits = re.sub(r"^\s*(?:\((.+)\)|(.+)-)\s*$", r"-\1\2", digits)  # (1.5) and 1.5- are -1.5
    if "," in digits and "." in digits:  # the earlier one separates thousands
        digits = digits.replace(min(",.", key=digits.rfind), "")
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        return math.nan


def split_cells(lines: Iterable[str], separator: str) -> list[list[str]]:
    lines = (line.strip(" \r\n") if separator == " " else line for line in lines)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [[cell.strip().strip("\0") for cell in row] for row in rows]
    except csv.Error as error:
        raise make_corrupt_file_error(error) from error


def detect_separator(lines: list[str]) -> str:
    """Return the separator that gives most lines equally many cells. A comma may be decimal."""
    lines = [line for line in lines[:200] if line.strip() and line.lstrip()[0] not in "#%"]

    def count_consistent_rows(separator: str) -> int:
        widths = Counter(len(row) for row in split_cells(lines, separator) if len(row) > 1)
        return max(widths.values(), default=0)

    scores = {separator: count_consistent_rows(separator) for separator in _SEPARATORS}
    candidates = [separator for separator in _SEPARATORS if scores[separator] > len(lines) / 2]
    return candidates[0] if candidates else max(_SEPARATORS[:-1], key=scores.__getitem__)


def read_grid(path: Path) -> list[list[str]]:
    """Read every row of a small text table or workbook."""
    check_byte_count(path.stat().st_size, MAX_TABLE_BYTES)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        import pandas as pd

        with wrap_parser_errors():
            sheet = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="calamine")
        grid = [[cell.strip() for cell in row] for row in sheet.to_numpy().tolist()]
    else:
        lines = decode_text(path.read_bytes()).splitlines(keepends=True)
        grid = split_cells(lines, detect_separator(lines))
    return [
        [c[1:] if c[:1] == "'" and FORMULA_PATTERN.match(c[1:]) else c for c in row] for row in grid
    ]


def normalise_heading(heading: str) -> str:
    """Map 'Refresh Rate (Hz)' to 'refresh rate hz'."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading)
    spaced = spaced.replace("°", " deg").replace("π", " pi")
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def parse_time_unit(key: str) -> float | None:
    """Return the seconds per unit that a normalised heading names, if any."""
    units = (
        seconds for pattern, seconds in _TIME_UNITS.items() if re.search(rf"\b({pattern})\b", key)
    )
    return next(units, None)


def extract_named_rows(
    grid: list[list[str]], columns: Mapping[str, str], required: list[str]
) -> tuple[Row, dict[int, Row]]:
    """Find the header below any title, and return its headings and the rows by line number.

    `columns` maps each name to heading patterns, separated by " | " in order of preference.
    """
    headers = (
        i for i, row in enumerate(grid[:100]) if {*required} <= {*find_columns(row, columns)}
    )
    header_index = next(headers, None)
    if header_index is None:
        first_row = next((row for row in grid if any(row)), [])
        raise DataError(
            f"A header with the columns {' and '.join(required)} is needed, but the table starts "
            f"with: {format_list(cell[:30] for cell in first_row)}. Add or correct the header."
        )
    header, column_indices, rows = grid[header_index], find_columns(grid[header_index], columns), {}
    for line, row in enumerate(grid[header_index + 1 :], header_index + 2):
        if row == header or not is_data_row(row):
            continue
        rows[line] = {name: row[i] if i < len(row) else "" for name, i in column_indices.items()}
        _check_row_structure(line, row, header, used_cells=rows[line].values())
    return {name: normalise_heading(header[i]) for name, i in column_indices.items()}, rows


def _check_row_structure(
    line: int, row: list[str], header: list[str], used_cells: Iterable[str]
) -> None:
    """Raise for an unquoted separator, which splits a cell, or a quote that joins lines."""
    if any(row[len(header) :]):
        raise DataError(
            f"Line {line} has {len(row)} cells under {len(header)} headings: {format_list(row)}. "
            "Put quotes around a value that holds the separator, such as a decimal comma."
        )
    if "\n" in "".join(row) and any(
        re.search(r"[\t,;|]", cell) for cell in used_cells if "\n" in cell
    ):
        raise DataError(
            f"A quotation mark in line {line} is not closed there, and takes in the next lines. "
            'Close it, or write """" for the mark itself.'
        )


def is_data_row(row: list[str]) -> bool:
    """Return whether a row is not empty, a comment or a total. A keypad's '#' is a label."""
    if not any(row):
        return False
    is_comment = row[0].startswith("#") and (re.search(r"\s", row[0]) or not any(row[1:]))
    return not is_comment and not re.fullmatch(r"totals?:?", row[0], re.I)


def find_columns(header: list[str], columns: Mapping[str, str]) -> dict[str, int]:
    """Return the index of each of `columns` in `header`, preferring the shortest heading."""
    keys, indices = [normalise_heading(heading) for heading in header], dict[str, int]()
    for name, patterns in columns.items():
        for pattern in patterns.split(" | "):
            matches = [i for i, key in enumerate(keys) if re.fullmatch(pattern, key)]
            matches = [i for i in matches if i not in indices.values()]
            if matches:
                indices[name] = min(matches, key=lambda i: len(keys[i].split()))
                break
    return indices
