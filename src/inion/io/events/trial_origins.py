"""Subject, session and run columns of epoched data."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from inion.core.recording import Origin
from inion.io.events.labels import format_code, is_missing_label
from inion.io.files.origin_columns import COLUMN_PATTERNS
from inion.io.files.text import normalise_heading

# These may also be a diagnosis, a stimulus, or the ID of a trial or event.
_AMBIGUOUS = re.compile(r"patients?|persons?|ids?|pp|vp|user|individual|animal")
_TRIAL_HEADING = re.compile(r"trial|epoch|event|stim|item|image|word|video|clip|cond|freq|target")
_MIN_MEAN_RUN_LENGTH = 4  # consecutive trials of a subject who recurs, as in a second session

log = logging.getLogger("inion")


@lru_cache(maxsize=256)
def _rank_columns(part: str, headings: tuple[str, ...]) -> list[str]:
    keys = {heading: normalise_heading(heading.rpartition(".")[2]) for heading in headings}
    whole_keys = {heading: normalise_heading(heading) for heading in headings}  # R's `subject.id`
    return [
        heading
        for pattern in COLUMN_PATTERNS[part].split(" | ")
        for heading in headings
        if re.fullmatch(pattern, whole_keys[heading])
        or (re.fullmatch(pattern, keys[heading]) and not keys[heading].startswith("id"))
    ]


def find_origin_column(
    part: str,
    headings: Iterable[str],
    get_column: Callable[[str], list[object]],
    labels: Sequence[object],
) -> list[object]:
    """Return each trial's subject, session, run or block, or [] if no column holds it.

    `get_column` returns the values under a heading, and `labels` has each trial's label.
    """
    for heading in _rank_columns(part, tuple(headings)):
        column = ["" if is_missing_label(cell) else cell for cell in get_column(heading)]
        if len(column) != len(labels) or set(column) == {""}:
            continue
        if not _AMBIGUOUS.fullmatch(normalise_heading(heading)):
            return column
        if not is_subject_column(column, labels):
            continue
        run_count = sum(1 for _ in groupby(column))
        if run_count == len(set(column)) or len(column) >= _MIN_MEAN_RUN_LENGTH * run_count:
            return column
        log.warning(
            "The column %r changes from trial to trial, so it is not read as the subject. If it "
            "is the subject, rename it to 'subject'.",
            heading,
        )
    return []


def find_nested_column(
    headings: Iterable[str], get_column: Callable[[str], list[object]], labels: Sequence[object]
) -> list[object]:
    """Return a column that divides each class into consecutive groups of trials, or [].

    Under any heading, such groups may be subjects, whose identity would leak across folds. They
    are read as runs, for which `evaluate` requires the subject.
    """
    min_group_count = 2 * len(set(labels))
    if min_group_count < 4 or len(labels) < _MIN_MEAN_RUN_LENGTH * min_group_count:
        return []
    for heading in headings:
        if _TRIAL_HEADING.search(normalise_heading(heading)):
            continue
        column = list(map(format_code, get_column(heading)))
        group_count = len(set(column))
        if (
            len(column) == len(labels)
            and min_group_count <= group_count <= len(column) / _MIN_MEAN_RUN_LENGTH
            and group_count == sum(1 for _ in groupby(zip(column, labels, strict=True)))
        ):
            log.warning(
                "Each value of the column %r has one label, so it is read as a run. If it is the "
                "subject, rename it to 'subject'.",
                heading,
            )
            return list(column)
    return []


def is_subject_column(column: Sequence[object], labels: Sequence[object]) -> bool:
    """Return False for a flag, a value that is unique to each trial, or a recoding of `labels`."""
    value_count = len(set(column))
    is_recoding = 1 < value_count == len(set(labels)) == len(set(zip(column, labels, strict=True)))
    is_flag = {str(cell).casefold() for cell in column} <= {"true", "false", "yes", "no"}
    return value_count < len(column) and not (is_recoding or is_flag)


def group_by_origin(
    columns: Sequence[Sequence[object]], n_trials: int
) -> Iterator[tuple[Origin, slice]]:
    """Yield each run of trials with one origin. `columns` follows `PARTS`; any may be empty."""
    start = 0
    for parts, trials in groupby(zip(*(c or [""] * n_trials for c in columns), strict=True)):
        stop = start + len(list(trials))
        subject, session, run = map(format_code, parts)
        yield Origin(subject=subject, session=session, run=run), slice(start, stop)
        start = stop
