"""Detection of numeric labels that are a quantity, such as a rating or an age."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby

from inion.core.errors import DataError
from inion.core.recording import Recording
from inion.io.events.labels import is_quantity_name
from inion.io.files.text import parse_number
from inion.paradigms import Paradigm

log = logging.getLogger("inion")

_MAX_GROUP_CODES = 5  # distinct values, where each subject or recording has one
_MAX_STATE_CODES = 12
_MIN_SCALE_POINTS = 5  # of a rating scale
_MIN_NAMED_SCALE_POINTS = 4  # three values are usually low, neutral and high
_MAX_SCALE_RANGE = 10
_MAX_COUNT_RATIO = 1.5  # between designed conditions
_NAMED_VALUE_PATTERN = re.compile(r"(\D+?)[\s/_:=]*(-?\d+(?:\.\d+)?)")  # such as rating/7


def check_categorical(
    recordings: Sequence[Recording], paradigm: Paradigm, target: str | None
) -> None:
    """Raise if the labels are a quantity. Warn if they may be either ratings or codes."""
    if paradigm.response.has_stimuli:
        return
    counts: Counter[float] = Counter()
    run_counts: Counter[float] = Counter()  # consecutive trials of one label count once
    names = {target} if target else {recording.label_column for recording in recordings}
    labels_by_subject: dict[object, set[object]] = defaultdict(set)
    labels_by_file: dict[object, set[object]] = defaultdict(set)
    for recording in recordings:
        events, origin = recording.events, recording.origin
        if paradigm.windowing.is_sustained and events.duration.any():
            events = events[events.duration > 0]
        labels = events.label.tolist()
        label_run_counts = Counter(label for label, _ in groupby(labels))
        for label, count in Counter(labels).items():
            if label != "":
                labels_by_subject[origin.subject].add(label)
                labels_by_file[origin].add(label)
            name, value = _parse_quantity(str(label))
            if math.isfinite(value):
                names.add(name)
                counts[value] += count
                run_counts[value] += label_run_counts[label]
    name = "" if paradigm.stages else next(filter(is_quantity_name, sorted(names)), "")
    if len(counts) < (_MIN_NAMED_SCALE_POINTS if name else _MIN_SCALE_POINTS):
        return
    is_sustained = paradigm.windowing.is_sustained
    is_constant = paradigm.windowing.is_per_subject or any(
        all(len(labels) < 2 for labels in groups.values())
        for groups in (labels_by_subject, *([] if paradigm.stages else [labels_by_file]))
    )
    is_fractional = not all(value.is_integer() for value in counts)
    is_mostly_unique = 2 * len(counts) > counts.total()
    is_scale = max(counts) - min(counts) <= _MAX_SCALE_RANGE and not paradigm.stages
    is_unbalanced = _is_unbalanced(counts.values())
    # Sleep stages and the windows of long conditions are unbalanced too, but come in long runs.
    varies_by_trial = 2 * run_counts.total() > counts.total()
    description = (
        f"{target or name or 'The label'} is numeric, with {len(counts)} values from "
        f"{min(counts):g} to {max(counts):g}. Inion classifies and has no regression, so their "
        "order would be lost."
    )
    if (
        name
        or is_fractional
        or (is_constant and len(counts) > _MAX_GROUP_CODES)
        or ((is_sustained or is_mostly_unique) and len(counts) > _MAX_STATE_CODES)
        or (is_sustained and is_scale and is_unbalanced and varies_by_trial and not is_constant)
    ):
        raise DataError(
            f"{description} Merge the values into a few classes with `rename_labels` or, if each "
            "is a class, list them all in `labels`.",
            parameter="labels",
        )
    if is_scale and (is_sustained or is_unbalanced):
        log.warning(
            "%s If they are ratings, merge them with `rename_labels`; if they are classes, list "
            "them in `labels`.",
            description,
        )


def _parse_quantity(label: str) -> tuple[str, float]:
    """Return ("rating", 7.0) for 'rating/7', ("", 7.0) for '7', and NaN for any other text."""
    match = _NAMED_VALUE_PATTERN.fullmatch(label)
    if match and is_quantity_name(match[1]):
        return match[1], float(match[2])
    return "", parse_number(label)


def _is_unbalanced(counts: Collection[int]) -> bool:
    """Return whether the counts differ, apart from one frequent class such as rest."""
    smallest, *_, second_largest, _ = sorted(counts)
    return second_largest > _MAX_COUNT_RATIO * smallest
