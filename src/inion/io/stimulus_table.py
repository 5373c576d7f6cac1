"""The parser of stimulus tables, which give each label a frequency or a binary code."""

import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict
from numbers import Real
from typing import Any

import numpy as np

from inion.core.errors import DataError, ParameterError, format_list
from inion.io.events.labels import format_code, normalise_label
from inion.io.files.checks import add_file_context
from inion.io.files.paths import expand_home
from inion.io.files.text import (
    Row,
    extract_named_rows,
    find_columns,
    is_blank,
    normalise_heading,
    parse_number,
    parse_time_unit,
    read_grid,
)
from inion.paradigms.stimuli import Stimulus

# An exact heading takes precedence over a longer one, such as `frequency_index`.
_FREQUENCY_COLUMN_PATTERNS = {
    "refresh_rate": r".*refresh.* | (frame ?rate|fps).*"
    r" | (monitor|screen|display)( ?(frame ?)?(rate|freq|hz|fps).*)?",
    "frequency": r"freq\w*( in)?( hz)? | (?!sampl)(\w+ )?freq\w*( .*)? | f( hz)? | hz",
    "phase": r"phases?( in)?( (rad|deg|pi|cycle).*)? | (\w+ )?phases?(?! lock)( .*)? | phi( .*)?",
    "label": r"labels? | (\w+ )?label( \w+)? | (class|trial type|event|marker|trigger|code)( \w+)?"
    r" | (target|key|stimulus|stim|name|command|condition|id)( \w+)?",
}
_CODE_COLUMN_PATTERNS = {
    "refresh_rate": _FREQUENCY_COLUMN_PATTERNS["refresh_rate"] + r" | (?!sampl)(\w+ )?rate( hz)?",
    "code": r"(\w+ )?(sequence|bits|pattern)s?( .*)? | codes? | (\w+ )?code( ?word)?s?( .*)?",
    "label": _FREQUENCY_COLUMN_PATTERNS["label"],
}
_FIELDS = ("frequency", "phase", "refresh_rate", "code")
_TEXT_FORMAT_HINT = (
    "A spreadsheet or pandas does that when it parses a code as a number. Write the table again "
    "from the original codes, with their column formatted as text."
)
_REST = re.compile(r"rest(ing)?|idle|none|baseline|neutral|no[ _-]?(control|stim\w*|target)")
_RADIANS_PER_UNIT = {r"deg": math.pi / 180, r"\bpi\b": math.pi, r"cycle": math.tau, r"rad": 1.0}
_PHASE_PATTERN = re.compile(r"(.*?)\s*\*?\s*(pi|π|°|deg\w*|rad\w*)?\s*(?:/\s*([1-9]\d*))?", re.I)


class StimulusTable(dict[Any, Stimulus]):
    """Each label's stimulus, and the labels of the rows that have neither frequency nor code."""

    def __init__(self) -> None:
        super().__init__()
        # Whether each row declares rest, by its label or by a frequency of 0.
        self.empty_rows: dict[Any, bool] = {}


def check_empty_rows(table: object, idle: Any = None, trial_labels: Collection[Any] = ()) -> None:
    """Raise unless each row without a stimulus is `idle`, or a rest label without trials."""
    if not isinstance(table, StimulusTable):
        return
    trial_keys = set(map(normalise_label, trial_labels))
    for label, is_rest in table.empty_rows.items():
        is_idle = idle is not None and normalise_label(label) == normalise_label(idle)
        if not is_idle and (not is_rest or normalise_label(label) in trial_keys):
            column = "code" if any(stimulus.code for stimulus in table.values()) else "frequency"
            raise DataError(
                f"The stimulus table's row {label!r} has no {column}. Fill it in, pass "
                f'`idle="{label}"` if that label is rest, or delete the row and exclude its '
                "trials with `labels`.",
                parameter="stimuli",
            )


def read_stimuli(source: Any, coded: bool | None = None) -> StimulusTable:
    """Read each label's stimulus from a file, a DataFrame or a mapping.

    A mapping's values are frequencies, `(frequency, phase[, refresh_rate])` tuples, dicts or
    `Stimulus` objects. A label without a frequency or a code goes to `empty_rows`, for
    `check_empty_rows`. `coded` requires codes (True) or frequencies (False).
    """
    is_path = isinstance(source, str | os.PathLike)
    with add_file_context(f"the stimulus table {source}" if is_path else "the stimuli"):
        if _is_table(source):
            from pandas import DataFrame

            source = DataFrame(source)
        elif getattr(source, "ndim", None) == 1 and hasattr(source, "to_dict"):  # a Series
            source = source.to_dict()
        if isinstance(source, Mapping):
            rows = [(label, _convert_value_to_row(value, coded)) for label, value in source.items()]
            unit = "rad"
        else:
            grid = read_grid(expand_home(source)) if is_path else _convert_frame_to_grid(source)
            rows, unit = _extract_stimulus_rows(grid, coded)
            _fill_refresh_rates(rows)
        stimuli = _build_stimuli(rows, unit)
        _check_stimulus_type(stimuli, coded)
        return stimuli


def _make_table_error(message: str) -> DataError:
    return DataError(message, parameter="stimuli")


def _extract_stimulus_rows(
    grid: list[list[str]], coded: bool | None
) -> tuple[list[tuple[Any, Row]], str]:
    """Return the (label, row) pairs, and the heading of the phase column.

    `coded` decides between two matching layouts, as a `code` column may hold trigger codes.
    """
    layouts = [
        (_FREQUENCY_COLUMN_PATTERNS, ["label", "frequency"]),
        (_CODE_COLUMN_PATTERNS, ["label", "code"]),
    ]
    layouts = layouts[::-1] if coded else layouts
    present = (
        (columns, required)
        for columns, required in layouts
        if any({*required} <= find_columns(row, columns).keys() for row in grid[:100])
    )
    headings, rows = extract_named_rows(grid, *next(present, layouts[0]))
    return [(format_code(row["label"]), row) for row in rows.values()], headings.get("phase", "")


def _fill_refresh_rates(rows: list[tuple[Any, Row]]) -> None:
    """Set each empty `refresh_rate` cell to the table's only stated rate."""
    rows = [(label, row) for label, row in rows if _has_stimulus(row)]
    cells = [(label, row.get("refresh_rate", "")) for label, row in rows]
    rates = {
        _parse_frequency(label, "refresh rate", cell) for label, cell in cells if not is_blank(cell)
    }
    for label, row in rows:
        if rates and is_blank(row["refresh_rate"]):
            if len(rates) > 1:
                raise _make_table_error(
                    f"The row {label!r} has no refresh_rate, and the other rows differ "
                    f"({format_list(sorted(rates))}). Fill it in."
                )
            row["refresh_rate"] = str(*rates)


def _has_stimulus(row: Row) -> bool:
    frequency = row.get("frequency", "")
    return not is_blank(row.get("code", "")) or not (
        is_blank(frequency) or parse_number(frequency) == 0
    )


def _is_table(source: Any) -> bool:
    """Return whether `source` is a mapping of columns or a list of rows."""
    if isinstance(source, Mapping):
        return "label" in source and ("frequency" in source or "code" in source)
    return isinstance(source, list) and all(isinstance(row, Mapping) for row in source)


def _convert_frame_to_grid(frame: Any) -> list[list[str]]:
    if not hasattr(frame, "columns"):
        raise ParameterError(
            f"`stimuli` is a {type(frame).__name__}; expected a file, a DataFrame or a mapping "
            "from each label to its frequency, such as {'left': 13, 'right': 17}.",
            parameter="stimuli",
        )
    frame = frame.reset_index() if frame.index.name else frame
    return [list(map(_format_cell, row)) for row in (frame.columns, *frame.itertuples(index=False))]


def _convert_value_to_row(value: Any, coded: bool | None) -> Row:
    if isinstance(value, Stimulus):
        value = asdict(value)
    if not isinstance(value, Mapping):
        is_sequence = np.iterable(value) and not isinstance(value, str)
        values = (list(value) or [None]) if is_sequence else [value]
        is_code = coded and not isinstance(values[0], Real)
        names = ("code", "refresh_rate") if is_code else _FIELDS[:3]
        value = dict(zip((*names, "a further value"), values, strict=False))
    row = {
        normalise_heading(key).replace(" ", "_"): _format_cell(cell) for key, cell in value.items()
    }
    if not {"frequency", "code"} & set(row) or not set(row) <= set(_FIELDS):
        raise _make_table_error(
            "A stimulus has a frequency and may have a phase and a refresh_rate, or it has a code "
            f"and a refresh_rate, but one has: {format_list(row)}. Correct it."
        )
    return row


def _format_cell(cell: Any) -> str:
    if np.ndim(cell) == 1:  # a code as a sequence of bits
        return "".join(f"{bit:g}" for bit in np.asarray(cell, float))
    return str(cell)


def _build_stimuli(rows: list[tuple[Any, Row]], phase_heading: str) -> StimulusTable:
    stimuli = StimulusTable()
    for label, row in rows:
        frequency, code, rate = (
            row.get(name, "") for name in ("frequency", "code", "refresh_rate")
        )
        if not _has_stimulus(row):
            if label != "":
                is_rest = parse_number(frequency) == 0 or _REST.fullmatch(normalise_label(label))
                stimuli.empty_rows[label] = bool(is_rest)
            continue
        if label == "":
            description = f"frequency {frequency}" if is_blank(code) else f"code {code[:20]}"
            raise _make_table_error(f"The {description} has no label. Add one.")
        refresh_rate = None if is_blank(rate) else _parse_frequency(label, "refresh rate", rate)
        if is_blank(code):
            phase = _parse_phase(label, row.get("phase", ""), phase_heading)
            stimulus = Stimulus(
                _parse_frequency(label, "frequency", frequency), phase, refresh_rate
            )
        else:
            stimulus = Stimulus(refresh_rate=refresh_rate, code=_parse_code_bits(label, code))
        if stimuli.setdefault(label, stimulus) != stimulus:
            raise _make_table_error(f"The label {label!r} has two different rows. Keep one.")
        if stimulus.frequency > (stimulus.refresh_rate or math.inf) / 2:
            raise _make_table_error(
                f"The frequency of {label!r} is {stimulus.frequency:g} Hz, above half the refresh "
                f"rate of {stimulus.refresh_rate:g} Hz. Correct either."
            )
    _check_phases(stimuli)
    return stimuli


def _check_phases(stimuli: Mapping[Any, Stimulus]) -> None:
    """Raise if a phase is missing where only the phase distinguishes two targets."""
    with_phase = {s.frequency: label for label, s in stimuli.items() if s.phase is not None}
    for label, stimulus in stimuli.items():
        if stimulus.phase is None and stimulus.frequency in with_phase:
            raise _make_table_error(
                f"The row {label!r} has no phase, but has the same frequency as "
                f"{with_phase[stimulus.frequency]!r} ({stimulus.frequency:g} Hz). Fill it in."
            )


def _check_stimulus_type(stimuli: Mapping[Any, Stimulus], coded: bool | None) -> None:
    if not stimuli:
        column = "code" if coded else "frequency"
        raise _make_table_error(f"No label has a {column}. Add one row per target.")
    codes = {label: stimulus.code for label, stimulus in stimuli.items() if stimulus.code}
    if 0 < len(codes) < len(stimuli):
        raise _make_table_error("Some labels have a code and others a frequency. Use one type.")
    if coded is not None and coded != bool(codes):
        content, paradigm = ("codes", "cvep") if codes else ("frequencies", "ssvep")
        raise ParameterError(
            f'It holds {content}, which are for `paradigm="{paradigm}"`.', parameter="paradigm"
        )
    if codes:
        _check_codes(codes)
        if without_rate := [
            label for label, stimulus in stimuli.items() if not stimulus.refresh_rate
        ]:
            raise _make_table_error(
                f"The codes of {format_list(without_rate)} have no refresh_rate. Add their "
                "frame rate in hertz, such as 60."
            )


def _check_codes(codes: Mapping[Any, str]) -> None:
    longest = max(codes, key=lambda label: len(codes[label]))
    label_by_code: dict[str, Any] = {}
    for label, code in codes.items():
        if len(code) != len(codes[longest]):
            may_lack_zeros = all(bits[0] == "1" for bits in codes.values())
            cause = f" Leading zeros may have been dropped. {_TEXT_FORMAT_HINT}" * may_lack_zeros
            raise _make_table_error(
                f"The codes have unequal lengths: {label!r} has {len(code)} frames and "
                f"{longest!r} has {len(codes[longest])}.{cause or ' Correct either.'}"
            )
        if len(set(code)) == 1:
            raise _make_table_error(
                f"The code of {label!r} never changes, so it evokes no response. For a rest label, "
                "leave the code empty."
            )
        if (first := label_by_code.setdefault(code, label)) != label:
            raise _make_table_error(f"{first!r} and {label!r} have the same code. Change one.")
    # A spreadsheet keeps 15 digits of a number, and writes zeros for the others.
    if len(codes) > 1 and all(re.fullmatch("1.{14}0{5,}", code) for code in codes.values()):
        raise _make_table_error(
            f"Every code holds only zeros after its 15th digit. {_TEXT_FORMAT_HINT}"
        )


def _parse_code_bits(label: Any, cell: str) -> str:
    """Return the bits of `cell` without list punctuation or a spreadsheet's text prefix."""
    bits = re.sub(r"[][\s'\"=]|(?<=\b[01]),(?=\s*[01]\b)", "", cell)
    if re.fullmatch("[01]+", bits):
        return bits
    if re.fullmatch(r"[\d.,]+e\+?\d+|[01]+[.,]0+|[01]{1,3}([.,]\d{3})+|\d{16,}|inf", bits, re.I):
        raise _make_table_error(f"The code of {label!r} is {cell[:30]!r}. {_TEXT_FORMAT_HINT}")
    raise _make_table_error(
        f"The code of {label!r} is {cell[:30]!r}, but each frame needs a 0 or 1. Correct it."
    )


def _parse_frequency(label: Any, quantity: str, cell: str) -> float:
    value = parse_number(cell.lower().removesuffix("hz"))
    if not 0 < value <= 2000:
        raise _make_table_error(
            f"The {quantity} of {label!r} is {cell!r}; expected a number of hertz above 0 "
            "and up to 2000. Correct it."
        )
    return value


def _parse_phase(label: Any, cell: str, heading: str) -> float | None:
    """Parse 1.57, 0.5pi, π/2 or 90° to radians. A bare number has the heading's unit."""
    match = _PHASE_PATTERN.fullmatch(cell)
    if is_blank(cell) or not match:
        return None
    amount, unit = match[1], normalise_heading(match[2] or "") or heading
    value = parse_number(f"{amount}1" if amount in ("", "-") else amount) / int(match[3] or 1)
    scale = next(
        (factor for pattern, factor in _RADIANS_PER_UNIT.items() if re.search(pattern, unit)), None
    )
    if not math.isfinite(value) or (not scale and (abs(value) >= 30 or parse_time_unit(unit))):
        raise _make_table_error(
            f"The phase of {label!r} is {cell!r}, but radians are needed. For degrees, name the "
            "column 'phase (deg)'; to confirm radians, name it 'phase (rad)'."
        )
    return value * (scale or 1.0)
