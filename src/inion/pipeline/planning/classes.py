"""Selection of the classes among the user's labels, and of their order."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Recording
from inion.io.events.labels import find_colliding_keys, normalise_label
from inion.io.stimulus_table import check_empty_rows
from inion.methods.targets import encode_labels
from inion.paradigms import Paradigm
from inion.paradigms.stimuli import Stimulus
from inion.pipeline.planning.numbered_labels import infer_label_order

log = logging.getLogger("inion")


@dataclass(frozen=True)
class ClassSet:
    """Labels in code order: by stimulus, or else by first appearance, with idle last."""

    labels: tuple[Any, ...]
    stimuli: tuple[Stimulus, ...] = ()
    has_idle: bool = False


def choose_classes(
    recordings: Sequence[Recording],
    stimuli: Mapping[Any, Stimulus] | None,
    idle: Any,
    keep_unseen_stimuli: bool = False,
    reference_order: Sequence[Any] = (),
) -> ClassSet:
    """Select the classes among the event labels.

    `keep_unseen_stimuli` keeps stimuli that have no trials. `reference_order` is the label order of
    a pretrained model.
    """
    epoch_labels = {label for r in recordings if r.epoched for label in r.events.label.tolist()}
    get_key = _make_label_key_function(recordings, stimuli or ())
    counts = _count_labels(recordings, get_key)
    check_empty_rows(stimuli, idle, counts)
    spellings = {get_key(label): label for label in counts}
    epoch_labels = {spellings.get(get_key(label)) for label in epoch_labels}
    if stimuli is not None and (codes := _infer_integer_codes(stimuli, idle, recordings, counts)):
        stimuli, idle = {codes[label]: stimuli[label] for label in stimuli}, codes.get(idle)

    def to_data_spelling(label: Any) -> Any:
        if get_key(label) in spellings:
            return spellings[get_key(label)]
        return _cast_label(label, next(iter(counts), label))

    idle_labels = [] if idle is None else [to_data_spelling(idle)]
    if stimuli is None:
        commands = _drop_singleton_markers(recordings, counts, epoch_labels, idle_labels)
        ranks = dict(zip(commands, encode_labels(np.array(commands), reference_order), strict=True))
        commands.sort(key=lambda label: ranks[label] if ranks[label] >= 0 else len(reference_order))
        class_stimuli: list[Stimulus] = []
    else:
        _check_any_listed(stimuli, counts, spellings.keys() & set(map(get_key, stimuli)))
        table = {to_data_spelling(label): stimulus for label, stimulus in stimuli.items()}
        _check_labels_listed(table, counts, epoch_labels, idle_labels)
        commands = [label for label in table if label not in idle_labels]
        commands = [label for label in commands if keep_unseen_stimuli or label in counts]
        commands.sort(key=lambda label: _make_stimulus_sort_key(table[label]))
        class_stimuli = [table[label] for label in commands]
    if ignored := [label for label in counts if label not in commands + idle_labels]:
        log.warning("Events that are not classes were left out: %s.", format_list(ignored))
    if len(commands + idle_labels) < 2:
        raise DataError(
            f"Fitting needs trials of two classes or more, but the data has {format_list(counts)}. "
            "`inion inspect` shows a recording's events; arrays need `y`."
        )
    return ClassSet(tuple(commands + idle_labels), tuple(class_stimuli), idle is not None)


def choose_zero_calibration_classes(
    paradigm: Paradigm, stimuli: Mapping[Any, Stimulus] | None, idle: Any
) -> ClassSet:
    """Return the classes of the stimulus table, or else the paradigm's default classes."""
    check_empty_rows(stimuli, idle)
    if not (stimuli or paradigm.classes):
        raise ParameterError(
            f"A decoder for {paradigm} cannot start without calibration. Fit it on labelled "
            "trials, or pass one fitted on other subjects as `pretrained`.",
            parameter="pretrained",
        )
    if not stimuli:
        if idle is not None:
            message = f"For {paradigm}, `idle` needs calibration trials. Remove it."
            raise ParameterError(message, parameter="idle")
        return ClassSet(paradigm.classes)
    commands = [label for label in stimuli if label != idle]
    commands.sort(key=lambda label: _make_stimulus_sort_key(stimuli[label]))
    labels = (*commands, *([] if idle is None else [_cast_label(idle, commands[0])]))
    if len(labels) < 2:
        raise ParameterError(
            f"The stimulus table lists only {format_list(labels)}. Add a row, or `idle`.",
            parameter="stimuli",
        )
    return ClassSet(labels, tuple(stimuli[label] for label in commands), idle is not None)


def _make_stimulus_sort_key(stimulus: Stimulus) -> list[Any]:
    return [value or 0 for value in astuple(stimulus)]


def match_standard_classes(labels: Sequence[Any], paradigm: Paradigm) -> tuple[str, ...]:
    """Return the paradigm's class for each label ("Left", "left_hand"), or () unless all match."""
    names = tuple(re.sub(r"[\s_-]*hand$", "", normalise_label(label)) for label in labels)
    return names if sorted(names) == sorted(paradigm.classes) else ()


def check_same_classes(classes: ClassSet, pretrained_labels: Sequence[Any]) -> None:
    """Raise if the labels differ from a pretrained model's. Stimuli are matched by the method."""
    is_equal = list(map(normalise_label, classes.labels)) == list(
        map(normalise_label, pretrained_labels)
    )
    if not (classes.stimuli or is_equal):
        raise DataError(
            f"The pretrained model tells {format_list(pretrained_labels)} apart, but the data has "
            f"{format_list(classes.labels)}. Make them agree with `rename_labels` and `labels`.",
            parameter="rename_labels",
        )


def drop_rare_classes(
    classes: ClassSet, trials: Sequence[Recording], paradigm: Paradigm
) -> ClassSet:
    """Drop classes with too few whole windows and, for sleep, annotations that are not stages."""
    labels = [label for recording in trials for label in recording.events.label.tolist()]
    counts = np.bincount(
        encode_labels(np.array(labels), classes.labels), minlength=len(classes.labels)
    )
    is_kept = counts >= paradigm.windowing.min_windows_per_class
    if (is_stage := encode_labels(np.array(classes.labels), paradigm.stages) >= 0).any():
        is_kept &= is_stage | (np.count_nonzero(is_stage) < 2)
    is_kept[-1] |= classes.has_idle
    kept = tuple(label for label, keep in zip(classes.labels, is_kept, strict=True) if keep)
    if len(kept) < 2 or is_kept.all():
        return classes
    dropped = format_list(label for label in classes.labels if label not in kept)
    log.warning("Left out %s: too brief or rare for the window, or no stage of sleep.", dropped)
    return replace(classes, labels=kept)


def _make_label_key_function(
    recordings: Sequence[Recording], table: Iterable[Any]
) -> Callable[[Any], Any]:
    """Return the function that identifies labels: normalisation, unless one source has both."""
    label_groups = [table, *(r.events.label.tolist() for r in recordings if r.epoched)]
    colliding_keys = set().union(*map(find_colliding_keys, label_groups))
    return lambda label: (
        (str(label),) if normalise_label(label) in colliding_keys else normalise_label(label)
    )


def _count_labels(recordings: Sequence[Recording], get_key: Callable[[Any], Any]) -> Counter[Any]:
    """Count the events by label. Labels with the same key count under the first spelling."""
    first_spellings: dict[Any, Any] = {}
    counts: Counter[Any] = Counter()
    for recording in recordings:
        for label, count in Counter(recording.events.label.tolist()).items():
            if label != "":
                counts[spelling := first_spellings.setdefault(get_key(label), label)] += count
                if spelling != label:
                    log.info("The label %r counts as %r.", label, spelling)
    return counts


def _infer_integer_codes(
    table: Mapping[Any, Stimulus], idle: Any, recordings: Sequence[Recording], counts: Counter[Any]
) -> dict[Any, int]:
    """Return each label's code if `y` is 0, 1, 2, ... and those are not the table's labels."""
    labels = list(dict.fromkeys([*table, *([] if idle is None else [idle])]))
    is_integer = all(r.events.label.dtype.kind in "iu" for r in recordings)
    if not is_integer or sorted(counts) != list(range(len(labels))):
        return {}
    if (encode_labels(np.array(list(counts)), labels) >= 0).all():
        return {}
    labels = infer_label_order(table, idle, recordings)
    log.info("y holds 0 to %d, which stand for %s.", len(labels) - 1, format_list(labels))
    return {label: code for code, label in enumerate(labels)}


def _check_any_listed(table: Iterable[Any], counts: Counter[Any], listed: set[Any]) -> None:
    if counts and not listed:
        raise DataError(
            f"The data has trials labelled {format_list(counts)}, but the stimulus table lists "
            f"{format_list(table)}. Give the table the data's labels. Labels numbered from 0 need "
            "trials of every row.",
            parameter="stimuli",
        )


def _cast_label(label: Any, example: Any) -> Any:
    """Convert a label that the data lacks to the type of `example`."""
    try:
        return type(example)(label)
    except ValueError:
        raise DataError(
            f"The label {label!r} cannot be converted to the type of labels such as {example!r}. "
            "Use labels of one type."
        ) from None


def _drop_singleton_markers(
    recordings: Sequence[Recording],
    counts: Counter[Any],
    epoch_labels: set[Any],
    idle_labels: list[Any],
) -> list[Any]:
    """Return the command labels, without one-off instantaneous markers such as "start"."""
    labels = list(counts)
    is_trial = np.array([label in epoch_labels for label in labels], dtype=bool)
    for recording in recordings:
        codes = encode_labels(recording.events.label, labels)
        is_trial |= np.bincount(codes[codes >= 0], minlength=len(labels)) > (len(codes) > 1)
        is_trial[codes[(recording.events.duration > 0) & (codes >= 0)]] = True
    return [
        command
        for command, kept in zip(labels, is_trial, strict=True)
        if kept and command not in idle_labels
    ]


def _check_labels_listed(
    table: Mapping[Any, Stimulus],
    counts: Counter[Any],
    epoch_labels: set[Any],
    idle_labels: list[Any],
) -> None:
    """Raise for a label missing from `table` that labels epochs or resembles the listed ones."""
    listed = [label for label in table if label in counts]
    median_count = np.median([counts[label] for label in listed]) if listed else 0
    patterns = {_mask_digits(label) for label in listed}
    unlisted = [
        label
        for label, count in counts.items()
        if label not in table
        and label not in idle_labels
        and (
            label in epoch_labels
            or (_mask_digits(label) in patterns and median_count / 2 < count < median_count * 2)
        )
    ]
    if unlisted:
        raise DataError(
            f"The data has trials labelled {format_list(unlisted)}, but the stimulus table lists "
            f"{format_list(table)}. Add the missing rows, name the rest label with `idle`, or "
            "choose the labels to use with `labels`.",
            parameter="stimuli",
        )


def _mask_digits(label: Any) -> str:
    return re.sub(r"\d", "0", normalise_label(label))
