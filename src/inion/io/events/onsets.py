"""The conversion of a table's time column to seconds on the recording's clock."""

import re
from datetime import date, datetime, time
from typing import NamedTuple

import numpy as np

from inion.core.errors import DataError
from inion.core.recording import Array
from inion.io.contents import FileContents
from inion.io.files.text import is_blank, parse_number, parse_time_unit

SECONDS_PER_DAY = 86400

_TIME_PATTERN = re.compile(
    r"(?:(?P<days>\d+) days?,? |(?P<date>\w+[-/. ]+\w+[-/., ]+\d+)[ T,]+)?"
    r"(?:(?P<hours>\d+):|(?P<dotted>\d\d?)\.(?=\d\d\.\d\d$))?(?P<minutes>\d+)(?(dotted)\.|:)"
    r"(?P<seconds>\d\d?(?:[.,]\d+)?) ?(?P<half>[AP]M)?(?:Z|[+-]\d\d:?\d\d)?",
    re.I,
)
_DIGIT_GROUP_PATTERN = re.compile(r"\d{1,3}([.,]\d{3})*")  # 1,024 or 1.024
_MAX_ONSET_TO_DURATION_RATIO = 50  # sample indices misread as seconds exceed this
_MAX_UNIX_SECONDS = 1e11  # larger timestamps are in milliseconds or a finer unit
_PLACEHOLDER_DATE = "1970-01-01"  # MNE's, for annotations that count from the start


class TimeColumn(NamedTuple):
    """A parsed column: numbers in the heading's unit, or seconds if its cells have colons."""

    values: Array  # NaN for an empty cell
    heading: str
    has_colons: bool = False
    has_hours: bool = False
    is_time_of_day: bool = False  # unambiguously, by a date or AM and PM
    dates: tuple[str, ...] = ()


def parse_times(cells: dict[int, str], heading: str) -> TimeColumn:
    """Parse the `cells` of a time column, which are keyed by line number."""
    filled = {line: cell for line, cell in cells.items() if not is_blank(cell)}
    if _has_thousands_separator(list(filled.values()), heading):
        filled = {line: re.sub(r"[.,]", "", cell) for line, cell in filled.items()}
    values = {line: parse_number(cell.removesuffix("s")) for line, cell in filled.items()}
    matches = []
    for line in [line for line, value in values.items() if not abs(value) < 1e20]:
        if not (match := _TIME_PATTERN.fullmatch(filled[line])):
            raise DataError(
                f"Line {line} has {filled[line]!r}; expected seconds from the start or a time of "
                "day. Correct it."
            )
        values[line] = _parse_clock_time(match)
        matches.append(match)
    dates = tuple(match["date"] for match in matches if match["date"])
    return TimeColumn(
        np.array([values.get(line, np.nan) for line in cells]),
        heading,
        bool(matches),
        any(match["hours"] or match["dotted"] for match in matches),
        bool(dates) or any(match["half"] for match in matches),
        dates,
    )


def _has_thousands_separator(cells: list[str], heading: str) -> bool:
    """Return whether 1,024 is an integer, as it is in samples or milliseconds."""
    if not all(map(_DIGIT_GROUP_PATTERN.fullmatch, cells)):
        return False
    if heading == "latency":  # may be in seconds, in which case the decimal values are sorted
        integers, decimals = (
            [int(re.sub(r"\D", "", c)) for c in cells],
            list(map(parse_number, cells)),
        )
        return integers == sorted(integers) and decimals != sorted(decimals)
    return "dur" not in heading and ("sample" in heading or (parse_time_unit(heading) or 1) < 1)


def _parse_clock_time(match: re.Match[str]) -> float:
    days, hours = int(match["days"] or 0), int(match["hours"] or match["dotted"] or 0)
    minutes, seconds = int(match["minutes"]), parse_number(match["seconds"])
    if (match["date"] or match["half"]) and not (match["hours"] or match["dotted"]):
        hours, minutes, seconds = minutes, int(seconds), 0
    if match["half"]:
        hours = hours % 12 + 12 * (match["half"].upper() == "PM")
    return days * SECONDS_PER_DAY + hours * 3600 + minutes * 60 + seconds


def infer_time_unit(times: TimeColumn, contents: FileContents) -> float | None:
    """Return the seconds per unit of the column, or None if it states no unit."""
    if times.has_colons:
        return 1.0
    return 1 / contents.sfreq if _is_in_samples(times, contents) else parse_time_unit(times.heading)


def _is_in_samples(times: TimeColumn, contents: FileContents) -> bool:
    """Infer the unit of `latency`, which EEGLAB exports in samples but imports in seconds."""
    if times.heading == "latency" and not times.has_colons:
        spacing = np.ptp(times.values) / max(len(times.values) - 1, 1) / contents.sfreq
        is_implausible = spacing < 0.5 or bool((times.values % 0.5).any())
        return not (is_implausible and times.values.max() <= 2 * contents.end_seconds)
    return bool(re.search(r"\bsamples?\b", times.heading))


def convert_to_onsets(times: TimeColumn, contents: FileContents) -> Array:
    """Convert sample indices, elapsed times, timestamps or times of day to onsets in seconds."""
    if _is_in_samples(times, contents):  # sample indices exclude gaps; EEGLAB's start at 1
        onsets = contents.to_seconds(times.values - (times.heading == "latency"))
    elif contents.convert_timestamps:
        onsets = _resolve_timestamps(
            times.values * (infer_time_unit(times, contents) or 1), times, contents
        )
    elif times.has_hours or times.is_time_of_day:
        onsets = _resolve_times_of_day(times, contents)
    else:
        onsets = times.values * (infer_time_unit(times, contents) or 1)
    is_out_of_range = (
        not _compute_in_range_fraction(onsets, contents)
        or onsets.max() > _MAX_ONSET_TO_DURATION_RATIO * contents.end_seconds
    )
    if contents.n_times and is_out_of_range:
        raise DataError(
            f"Its events lie from {onsets.min():,.6g} to {onsets.max():,.6g} s, but the recording "
            f"lasts {contents.end_seconds:,.6g} s. Use seconds from its start, or name the column "
            "'onset (ms)' or 'sample' if it has that unit."
        )
    return onsets


def _resolve_timestamps(seconds: Array, times: TimeColumn, contents: FileContents) -> Array:
    """Interpret `seconds` as timestamps or elapsed time, whichever fits the recording better."""
    assert contents.convert_timestamps
    timestamps = seconds
    while timestamps.min() > _MAX_UNIX_SECONDS:
        timestamps = timestamps / 1000
    converted = contents.convert_timestamps(np.unwrap(timestamps, period=SECONDS_PER_DAY))
    elapsed_fraction = _compute_in_range_fraction(seconds, contents)
    timestamp_fraction = _compute_in_range_fraction(converted, contents)
    is_onset = times.heading.startswith("onset") and elapsed_fraction > 0.5
    if not timestamp_fraction or timestamp_fraction < elapsed_fraction or is_onset:
        return seconds
    if np.abs(converted - seconds).max() > 0.5 / contents.sfreq:
        contents.warnings.append("The events' times are matched with the samples' timestamps.")
    return converted


def _resolve_times_of_day(times: TimeColumn, contents: FileContents) -> Array:
    """Interpret 01:10:00 as a time of day or elapsed time, whichever fits the recording better."""
    elapsed, start_datetime = times.values, contents.start_datetime
    if times.dates[:1] == (_PLACEHOLDER_DATE,) and len(times.dates) == len(elapsed):
        return (
            elapsed
            + SECONDS_PER_DAY * _count_days_since(times.dates, date(1970, 1, 1))
            - contents.first_time
        )
    if "elapsed" in times.heading or "relative" in times.heading:
        return elapsed
    wraps = np.diff(elapsed, prepend=0) < -SECONDS_PER_DAY / 2
    is_time_of_day = times.is_time_of_day or "clock" in times.heading or "day" in times.heading
    if start_datetime is None:
        if is_time_of_day or (wraps.any() and contents.end_seconds < SECONDS_PER_DAY / 2):
            raise DataError(
                "It holds times of day, but the recording does not say when it started. Use "
                "seconds from its start."
            )
        return elapsed
    clock = _compute_seconds_since(start_datetime, times, wraps, contents)
    clock_fraction = _compute_in_range_fraction(clock, contents)
    elapsed_fraction = _compute_in_range_fraction(elapsed, contents)
    if not is_time_of_day and (
        clock_fraction < elapsed_fraction or not clock_fraction or np.allclose(clock, elapsed)
    ):
        return elapsed
    if not is_time_of_day and clock_fraction == elapsed_fraction and abs(clock.min()) > 30:
        raise DataError(
            "Its times fit both as times of day, since the recording starts at "
            f"{start_datetime:%X}, and as time elapsed. Name the column 'clock time' or "
            "'elapsed time'."
        )
    contents.warnings.append(
        f"The events' times of day count from the start at {start_datetime:%X}."
    )
    return clock


def _compute_seconds_since(
    start_datetime: datetime, times: TimeColumn, wraps: np.ndarray, contents: FileContents
) -> Array:
    """Return seconds since `start_datetime`.

    Dates are used only in recordings of about a day or more, as anonymisation alters them.
    """
    offsets = (
        times.values - (start_datetime - datetime.combine(start_datetime, time())).total_seconds()
    )
    if contents.end_seconds < 0.95 * SECONDS_PER_DAY:
        margin = (SECONDS_PER_DAY - contents.end_seconds) / 2
        return (offsets + margin) % SECONDS_PER_DAY - margin
    if len(times.dates) == len(offsets) and re.match(r"\d{4}-", times.dates[0]):
        return offsets + SECONDS_PER_DAY * _count_days_since(times.dates, start_datetime.date())
    if len(times.dates) == len(offsets):
        wraps = np.not_equal(times.dates, [times.dates[0], *times.dates[:-1]])
    return offsets + SECONDS_PER_DAY * (np.cumsum(wraps) + (offsets[0] < -SECONDS_PER_DAY / 24))


def _count_days_since(dates: tuple[str, ...], first: date) -> Array:
    try:
        return (np.array(dates, "datetime64[D]") - np.datetime64(first)).astype(float)
    except ValueError as error:
        raise DataError(f"It has a date that is not year-month-day: {error}.") from error


def _compute_in_range_fraction(onsets: Array, contents: FileContents) -> float:
    return float(np.mean((onsets > -1 / contents.sfreq) & (onsets <= contents.end_seconds)))
