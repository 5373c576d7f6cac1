"""Cross-validation folds, computed from the trial table alone."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from inion.core.errors import (
    DataError,
    ParameterError,
    check_choice,
    format_list,
)
from inion.core.recording import Indices
from inion.io.events.labels import normalise_label
from inion.paradigms import Paradigm

log = logging.getLogger("inion")

UNNAMED_SUBJECT = "unnamed"  # the subject of recordings whose names give none


class Split(NamedTuple):
    unit: str  # the unit that is held out, and that calibration sizes count
    column: str
    within: list[str]  # each combination of these columns gets a separate model


SPLITS = {
    "block": Split("block", "block", ["subject", "session"]),
    "session": Split("session", "session", ["subject"]),
    "subject": Split("subject", "subject", []),
    "time": Split("trial", "order", ["subject"]),
}
_MAX_LEAVE_ONE_OUT_UNITS = 40  # with more units, the default is k-fold
_DEFAULT_K_FOLDS = 10
_MIN_RETAINED_FRACTION = 2 / 3  # of the training trials, after undersampling
_NAMING_HINT = (
    "Name files or directories as in sub-01_ses-1_run-1, or give Epochs such metadata columns."
)


@dataclass(frozen=True)
class Fold:
    """The training and test rows of the trial table."""

    subject: str  # empty for a cross-subject model
    fold_index: int  # the position of the test units, which is the same for all subjects
    calibration: int  # the requested size, or else the maximum `n_units` of all folds
    train: Indices
    test: Indices
    n_units: int  # in the training set
    n_surplus: int = 0  # training trials removed by undersampling
    n_gap: int = 0  # training trials removed because they share samples with a test trial


@dataclass(frozen=True)
class SplitConfig:
    """The split parameters of `evaluate`. `test` names units, or counts trials for "time"."""

    split: str | None = None
    folds: int | None = None
    test: Sequence[object] = ()
    calibration: Sequence[int] = ()
    first_folds: int | None = None

    def __post_init__(self) -> None:
        if self.split is not None:
            check_choice("split", self.split, SPLITS)
        has_fixed_test_set = self.test or self.split == "time"
        if self.folds is not None and (self.folds < 2 or self.folds % 1 or has_fixed_test_set):
            raise ParameterError(
                f"`folds` is {self.folds}; expected an integer of 2 or more, and neither `test` "
                'nor `split="time"` with it.',
                parameter="folds",
            )
        if self.first_folds is not None and self.first_folds < 1:
            raise ParameterError(
                f"`first_folds` is {self.first_folds}; expected 1 or more.", parameter="first_folds"
            )
        if self.test and self.split is None:
            raise ParameterError(
                f"`test` is {format_list(self.test)}, which could be blocks, sessions or subjects. "
                "Specify the unit with `split`.",
                parameter="split",
            )
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in self.calibration):
            raise ParameterError(
                f"`calibration` is {format_list(self.calibration)}; expected whole numbers of "
                "blocks, sessions, subjects or trials, from 0.",
                parameter="calibration",
            )

    @property
    def has_calibration(self) -> bool:
        """False if 0 is the only calibration size."""
        return list(self.calibration) != [0]


def choose_split(trials: pd.DataFrame, paradigm: Paradigm) -> str:
    """Return the split that is closest to real use, of those that the trials' origins allow."""
    by_subject = trials.groupby("subject")
    if trials["is_test_data"].any():
        is_known_subject = trials.loc[trials["is_test_data"], "subject"].isin(
            trials.loc[~trials["is_test_data"], "subject"]
        )
        return "session" if is_known_subject.all() else "subject"
    if by_subject.ngroups > 1 and (
        paradigm.windowing.is_sustained or by_subject["code"].nunique().min() < 2
    ):
        return "subject"
    if by_subject["session"].nunique().min() > 1 and (trials["session"] != "").all():
        return "session"
    blocks_per_class = trials.groupby(["subject", "session", "code"])["block"].nunique()
    return "subject" if by_subject.ngroups > 1 and blocks_per_class.max() < 2 else "block"


def make_folds(
    trials: pd.DataFrame, protocol: SplitConfig, paradigm: Paradigm | None = None
) -> list[Fold]:
    """Return the folds. Each trains on the units that follow its test units, cyclically."""
    split = SPLITS[str(protocol.split)]
    trials = trials.assign(order=trials.groupby("subject").cumcount())
    if trials["is_test_data"].any():
        trials, split = _apply_fixed_test_set(trials, protocol, split)
    elif protocol.split in ("subject", "session"):
        _check_origins_known(trials, split.column)
    groups = trials.groupby(split.within, sort=False) if split.within else [(("",), trials)]
    is_exempt = paradigm and (paradigm.response.has_stimuli or paradigm.stages)
    should_undersample = _is_pooled_across_folds(trials, split) and not is_exempt
    folds: list[Fold] = []
    for key, group in groups:
        if protocol.has_calibration:
            folds += _iter_group_folds(group, str(key[0]), split, protocol, should_undersample)
        if 0 in protocol.calibration:
            folds += _iter_zero_calibration_folds(group, split, protocol)
    max_size = max((fold.calibration for fold in folds), default=0)
    if max_size < max(protocol.calibration, default=1):
        raise ParameterError(
            f"`calibration` is {format_list(protocol.calibration)}, but no fold has that many "
            f"{split.unit}s outside its test set. Use smaller sizes.",
            parameter="calibration",
        )
    return (
        folds if protocol.calibration else [replace(fold, calibration=max_size) for fold in folds]
    )


def _iter_group_folds(
    group: pd.DataFrame, subject: str, split: Split, protocol: SplitConfig, should_undersample: bool
) -> Iterator[Fold]:
    """Yield the folds of the trials that share a model, for every calibration size."""
    units = _sort_units(group, split)
    unit_indices = pd.Index(units).get_indexer(group[split.column])
    rows, codes = group.index.to_numpy(), group["code"].to_numpy()
    test_sets = _select_test_units(group, units, split, protocol)
    for fold_index, test_units in enumerate(test_sets[: protocol.first_folds]):
        training_units = np.roll(np.arange(len(units)), -test_units[-1] - 1)
        training_units = training_units[~np.isin(training_units, test_units)]
        is_test = np.isin(unit_indices, test_units)
        _check_training_classes(group, codes[~is_test], units[test_units], split)
        for size in protocol.calibration or [len(training_units)]:
            if 0 < size <= len(training_units):
                available = np.flatnonzero(np.isin(unit_indices, training_units[:size]))
                train: Indices = available
                if should_undersample and len(test_sets) > 1 and size > len(training_units) / 2:
                    train = _undersample_to_proportions(available, codes)
                n_surplus = len(available) - len(train)
                yield Fold(
                    subject, fold_index, int(size), rows[train], rows[is_test], int(size), n_surplus
                )


def _iter_zero_calibration_folds(
    group: pd.DataFrame, split: Split, protocol: SplitConfig
) -> Iterator[Fold]:
    """Yield one fold per subject, with an empty training set and all test trials in order."""
    if (
        protocol.test
        or protocol.first_folds
        or split.unit == "trial"
        or group["is_test_data"].any()
    ):
        units = _sort_units(group, split)
        test_units = np.concatenate(
            _select_test_units(group, units, split, protocol)[: protocol.first_folds]
        )
        group = group[group[split.column].isin(units[test_units])]
    for subject, subject_trials in group.groupby("subject", sort=False):
        yield Fold(str(subject), 0, 0, np.empty(0, int), subject_trials.index.to_numpy(), 0)


def _is_pooled_across_folds(trials: pd.DataFrame, split: Split) -> bool:
    return split.column != "subject" or trials.groupby("subject")["code"].nunique().min() < 2


def _undersample_to_proportions(train: Indices, codes: Indices) -> Indices:
    """Undersample the rows `train` to the class proportions of all `codes`.

    Otherwise the class that a fold tests most is the one that it trains on least, and any model
    that is biased toward the majority class scores below chance.
    """
    classes, counts = np.unique(codes[train], return_counts=True)
    total_counts = np.bincount(codes)[classes]
    fraction = max(
        (counts / total_counts).min(), _MIN_RETAINED_FRACTION * counts.sum() / total_counts.sum()
    )
    target_counts = np.clip(
        np.round(fraction * total_counts), np.minimum(counts, 2), counts
    ).astype(int)
    retained = [
        train[codes[train] == code][np.arange(n_retained) * count // n_retained]
        for code, count, n_retained in zip(classes, counts, target_counts, strict=True)
    ]
    return np.sort(np.concatenate(retained))


def _get_unit_classes(group: pd.DataFrame, split: Split) -> pd.Series | None:
    """Return each unit's class, in order of appearance; None if any unit has several classes."""
    classes = group.groupby(split.column, sort=False)["code"].agg(["first", "nunique"])
    return classes["first"] if split.unit != "trial" and classes["nunique"].max() == 1 else None


def _sort_units(group: pd.DataFrame, split: Split) -> np.ndarray:
    """Return the units in order of appearance. Single-class units are interleaved by class."""
    if (classes := _get_unit_classes(group, split)) is None:
        return np.asarray(group[split.column].unique())
    by_class = classes.groupby(classes)
    relative_position = (by_class.cumcount() + 0.5) / by_class.transform("size")
    return relative_position.sort_values(kind="stable").index.to_numpy()


def _make_stratified_folds(classes: np.ndarray, n_folds: int | None, unit: str) -> list[Indices]:
    """Return folds that each test every class. The smallest class limits their number."""
    members = [np.flatnonzero(classes == code) for code in np.unique(classes)]
    max_folds = max(min(map(len, members)), 2)
    if n_folds and n_folds > max_folds:
        log.warning("Made %d folds, as the smallest class has only that many %ss.", max_folds, unit)
    parts = [
        np.array_split(indices, min(n_folds or _DEFAULT_K_FOLDS, max_folds)) for indices in members
    ]
    folds = [np.sort(np.concatenate(fold)) for fold in zip(*parts, strict=True)]
    return [fold for fold in folds if len(fold)]


def _select_test_units(
    group: pd.DataFrame, units: np.ndarray, split: Split, protocol: SplitConfig
) -> list[Indices]:
    """Return each fold's test units, as indices into `units`."""
    indices, group_name = np.arange(len(units)), _describe_group(group, split)
    if group["is_test_data"].any():
        return [indices[np.isin(units, group.loc[group["is_test_data"], split.column])]]
    if len(units) < 2:
        advice = _NAMING_HINT if split.unit != "block" else "Record each class more than once."
        raise DataError(
            f"A split by {split.unit} needs two {split.unit}s or more, but {group_name} has one. "
            f"{advice} Or choose another `split`.",
            parameter="split",
        )
    if split.unit == "trial":
        return [indices[-_parse_test_count(protocol.test, len(units), group_name) :]]
    if protocol.test:
        return [_find_named_units(units, protocol.test, split.unit, group_name)]
    classes = _get_unit_classes(group, split)
    if classes is not None and len(classes) > classes.nunique():
        return _make_stratified_folds(classes[units].to_numpy(), protocol.folds, split.unit)
    default_n_folds = len(units) if len(units) <= _MAX_LEAVE_ONE_OUT_UNITS else _DEFAULT_K_FOLDS
    return np.array_split(indices, min(protocol.folds or default_n_folds, len(units)))


def _parse_test_count(test: Sequence[object], n_trials: int, group_name: str) -> int:
    count = normalise_label(test[0]) if test else str(n_trials // 2)
    if len(test) > 1 or not count.isdecimal() or not 0 < int(count) < n_trials:
        raise ParameterError(
            f'`test` is {format_list(test)}, but with `split="time"` it counts the last trials, '
            f"and {group_name} has {n_trials}. Expected one number that leaves some for "
            "calibration.",
            parameter="test",
        )
    return int(count)


def _find_named_units(
    units: np.ndarray, test: Sequence[object], unit: str, group_name: str
) -> Indices:
    keys = [normalise_label(name) for name in units]
    test_keys = [
        normalise_label(str(name).removeprefix("sub-").removeprefix("ses-")) for name in test
    ]
    if set(test_keys) - set(keys) or set(keys) <= set(test_keys):
        raise ParameterError(
            f"`test` is {unit} {format_list(test)}, but {group_name} has {format_list(units)}. "
            "Name some of these, and leave the rest for training.",
            parameter="test",
        )
    return np.flatnonzero(np.isin(keys, test_keys))


def _apply_fixed_test_set(
    trials: pd.DataFrame, protocol: SplitConfig, split: Split
) -> tuple[pd.DataFrame, Split]:
    """Make `test_data` one unit. Its subjects must be all new, or all in the training set."""
    if protocol.test or protocol.folds:
        raise ParameterError(
            "`test_data` is the test set, so it cannot be combined with `test` or `folds`.",
            parameter="test_data",
        )
    test_subjects, training_subjects = (
        set(trials.loc[trials["is_test_data"] == is_test, "subject"]) for is_test in (True, False)
    )
    if split.within and (unseen_subjects := test_subjects - training_subjects):
        raise DataError(
            f"A split by {split.unit} fits one model per subject, but subject "
            f"{format_list(sorted(unseen_subjects))} is in the test data only. Use "
            '`split="subject"`.',
            parameter="split",
        )
    if not split.within and (
        shared_subjects := (test_subjects & training_subjects) - {UNNAMED_SUBJECT}
    ):
        raise DataError(
            f"Subject {format_list(sorted(shared_subjects))} is in both the training and the test "
            "data, so the score would not apply to new subjects. Keep each subject in one set, or "
            "provide training recordings for every test subject.",
            parameter="test_data",
        )
    unit = trials[split.column].astype(str).mask(trials["is_test_data"], "test data")
    trials = trials.assign(**{split.column: unit})
    if not split.within:
        return trials, split
    return trials[trials["subject"].isin(test_subjects)], split._replace(within=["subject"])


def _check_origins_known(trials: pd.DataFrame, column: str) -> None:
    unnamed = trials.loc[trials[column].isin(["", UNNAMED_SUBJECT]), "name"].unique()
    if len(unnamed):
        raise DataError(
            f"A split by {column} needs the {column} of every recording, but "
            f"{format_list(unnamed, 4)} {'has' if len(unnamed) == 1 else 'have'} none. "
            f"{_NAMING_HINT}"
        )


def _check_training_classes(
    group: pd.DataFrame, training_codes: Indices, test_units: np.ndarray, split: Split
) -> None:
    if len(np.unique(training_codes)) < 2:
        raise DataError(
            f"Without {split.unit} {format_list(test_units, 3)}, {_describe_group(group, split)} "
            "has trials of only one class, which confounds class with recording or subject. "
            'Record each class more than once, or use several subjects and `split="subject"`.'
        )


def _describe_group(group: pd.DataFrame, split: Split) -> str:
    first = group.iloc[0]
    parts = [
        f"{key} {first[key]}" for key in split.within if first[key] not in ("", UNNAMED_SUBJECT)
    ]
    return ", ".join(parts) or "the data"
