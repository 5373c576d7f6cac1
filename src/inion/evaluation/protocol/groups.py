"""The `groups` parameter, which assigns recordings or trials to subjects."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Recording
from inion.evaluation.protocol.splits import UNNAMED_SUBJECT
from inion.io.events.labels import format_code
from inion.paradigms import Paradigm

SINGLE_SUBJECT = "one"


def apply_groups(recordings: Sequence[Recording], groups: Any) -> list[Recording]:
    """Apply `groups` of `evaluate`. A recording with several subjects is split by subject."""
    if groups is None:
        return list(recordings)
    names = [recording.origin.name for recording in recordings]
    counts = [len(recording.events) for recording in recordings]
    if isinstance(groups, str | Mapping):
        groups = [_match_group(name, groups) for name in names]
        if unmatched := [name for name, group in zip(names, groups, strict=True) if group is None]:
            raise ParameterError(
                f"`groups` gives no subject for {format_list(unmatched, 4)}. It must cover all "
                "recordings.",
                parameter="groups",
            )
    if np.shape(groups) not in [(len(recordings),), (sum(counts),)] or pd.isna(groups).any():
        raise ParameterError(
            f"`groups` has {np.count_nonzero(pd.notna(groups))} values; expected "
            f"{len(recordings)} (one subject per recording) or {sum(counts)} (one per trial).",
            parameter="groups",
        )
    subject_ids = np.array([format_code(group) for group in groups])
    if len(subject_ids) == len(recordings):
        return list(map(_assign_subject, recordings, subject_ids.tolist()))
    grouped = []
    for recording, trial_subjects in zip(
        recordings, np.split(subject_ids, np.cumsum(counts)), strict=False
    ):
        for subject in dict.fromkeys(trial_subjects.tolist()):
            trials = replace(recording, events=recording.events[trial_subjects == subject])
            grouped.append(_assign_subject(trials, subject))
    return grouped


def check_subjects_known(trials: pd.DataFrame, paradigm: Paradigm) -> None:
    """Raise if labels belong to whole recordings of unknown subjects, whose identity could leak."""
    has_recording_labels = trials.groupby("recording")["code"].nunique().max() == 1
    unnamed = trials.loc[trials["subject"] == UNNAMED_SUBJECT, "name"].unique()
    if len(unnamed) and (has_recording_labels or paradigm.windowing.is_per_subject):
        raise DataError(
            f"Labels belong to whole recordings, and the subject of {format_list(unnamed, 4)} is "
            "unknown, so a model could score by identifying subjects. Name files as in "
            "sub-01_ses-1, give epochs a metadata column 'subject', or set `groups` to a pattern "
            "for the subject in each file name, such as "
            f"'[A-Z]+[0-9]+', or to '{SINGLE_SUBJECT}' if all are from one subject.",
            parameter="groups",
        )


def _match_group(name: str, groups: str | Mapping[Any, Any]) -> Any:
    if isinstance(groups, Mapping):
        return next(
            (groups[key] for key in (name, Path(name).name, Path(name).stem) if key in groups), None
        )
    try:
        match = re.search(groups, name)
    except re.error as error:
        raise ParameterError(
            f"`groups` is {groups!r}, which is not a regular expression: {error}.",
            parameter="groups",
        ) from None
    if groups == SINGLE_SUBJECT:
        return groups
    return (match and match[min(match.re.groups, 1)]) or None


def _assign_subject(recording: Recording, subject: str) -> Recording:
    """Set the subject, and clear the path so that directory names cannot override it."""
    return replace(recording, origin=replace(recording.origin, subject=subject, path=""))
