"""Subject-level labels: reading them, and pooling a subject's windows into one prediction."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from inion.core.errors import DataError, InionError, ParameterError, format_list
from inion.core.recording import Recording
from inion.io.discovery.subjects import (
    assign_subject_ids,
    find_participants_file,
    get_subject_key,
    match_participant,
    read_participants,
)
from inion.io.events.labels import is_missing_label, normalise_label
from inion.io.events.run_dependent_codes import check_run_meanings, check_task_codes
from inion.io.files.text import parse_number
from inion.io.reading import read
from inion.paradigms import Paradigm
from inion.pipeline.planning.quantities import check_categorical
from inion.pipeline.recording_decoding import DecodedRecording, pool_predictions

log = logging.getLogger("inion")


def read_labelled(
    data: Any, y: Any, read_options: dict[str, Any], paradigm: Paradigm, target: str | None
) -> list[Recording]:
    """Read `data` with unique subject IDs, labelled by its events, by `y` or by `target`.

    For a subject-level paradigm, `y` may hold one label per recording.
    """
    if target is not None and y is not None:
        message = "Both `target` and `y` give labels. Give one or the other."
        raise ParameterError(message, parameter="target")
    if target is not None:
        label_options = {
            name: read_options[name] for name in ("labels", "rename_labels") if name in read_options
        }
        unlabelled = read(
            data, **{name: read_options[name] for name in read_options.keys() - label_options}
        )
        recordings = read(_label_by_target(unlabelled, target, paradigm), **label_options)
    elif (
        paradigm.windowing.is_per_subject
        and y is not None
        and _has_label_per_recording(data, y, read_options)
    ):
        pairs = list(zip(read(data, **read_options), np.asarray(y).tolist(), strict=True))
        if missing := [item.origin.name for item, label in pairs if is_missing_label(label)]:
            raise DataError(
                f"`y` has no label for {format_list(missing, 4)}. Remove recordings without a "
                "label.",
                parameter="y",
            )
        recordings = [_assign_label(recording, label, paradigm) for recording, label in pairs]
    else:
        recordings = read(data, y, **read_options)
    recordings = _resolve_subject_ids(recordings)
    if paradigm.windowing.is_per_subject:
        _check_one_label_per_subject(recordings)
    if y is not None or target is not None:
        recordings = [replace(r, events=replace(r.events, meaning=None)) for r in recordings]
    elif not (
        paradigm.response.has_stimuli or paradigm.stages or paradigm.windowing.is_per_subject
    ):
        check_run_meanings(recordings)
        check_task_codes(recordings)
    is_validated = all(recording.labels_validated for recording in recordings)
    if not is_validated and read_options.get("labels") is None:
        check_categorical(recordings, paradigm, target)
    return [replace(recording, labels_validated=True) for recording in recordings]


def pool_by_subject(
    decoded: Sequence[DecodedRecording], target: str | None = None
) -> list[DecodedRecording]:
    """Return one prediction per subject, from the mean log probabilities of their windows."""
    recordings, parts_by_subject = [part.recording for part in decoded], defaultdict(list)
    if target is not None:
        recordings = [
            recording for recording, _ in _find_target_values(recordings, target, strict=False)
        ]
    subject_ids = [recording.origin.subject for recording in _resolve_subject_ids(recordings)]
    for index, (subject_id, part) in enumerate(zip(subject_ids, decoded, strict=True)):
        parts_by_subject[subject_id or index].append(part)
    return [
        _pool_predictions(parts, subject_id, target)
        for subject_id, parts in parts_by_subject.items()
    ]


def _pool_predictions(
    parts: Sequence[DecodedRecording], subject_id: str | int, target: str | None
) -> DecodedRecording:
    """Pool the accepted windows of one subject, or all decoded windows if none was accepted."""
    recording = parts[0].recording
    predictions = [prediction for part in parts for prediction in part.predictions]
    pooled = pool_predictions(predictions, parts[0].model)
    event_labels = np.unique(recording.events.label).tolist()
    label = event_labels[0] if len(event_labels) == 1 else ""
    if target is not None:
        label = _find_target_values([recording], target, strict=False)[0][1]
    origin = replace(recording.origin, subject=subject_id if isinstance(subject_id, str) else "")
    events = replace(parts[0].events[:1], label=np.array([label]))
    return DecodedRecording(replace(recording, origin=origin), events, [pooled], parts[0].model)


def _resolve_subject_ids(recordings: Sequence[Recording]) -> list[Recording]:
    names = assign_subject_ids([r.origin for r in recordings], [r.ch_names for r in recordings])
    pairs = list(zip(recordings, names, strict=True))
    renamed = {
        name for r, name in pairs if get_subject_key(name) != get_subject_key(r.origin.subject)
    }
    if renamed:
        log.warning(
            "%s count as other subjects than their namesakes, as they come from another data set.",
            format_list(sorted(renamed), 3),
        )
    return [replace(r, origin=replace(r.origin, subject=name)) for r, name in pairs]


def _has_label_per_recording(data: Any, y: Any, read_options: dict[str, Any]) -> bool:
    """Return whether `y` has one label per continuous recording."""
    recordings = read(data, **read_options)
    return np.shape(y) == (len(recordings),) and not any(
        recording.epoched for recording in recordings
    )


def _label_by_target(
    recordings: Sequence[Recording], target: str, paradigm: Paradigm
) -> list[Recording]:
    """Label each recording from the column `target`, and drop those without a value."""
    pairs = _find_target_values(recordings, str(target), strict=True)
    if missing := [recording.origin.name for recording, label in pairs if not label]:
        if len(missing) == len(pairs):
            raise DataError(
                f"The table of participants gives no {target} for {format_list(missing, 4)}. Name "
                "each file for its participant_id, as in sub-01_rest.edf.",
                parameter="target",
            )
        log.warning(
            "Left out %s: the table of participants has no %s.", format_list(missing), target
        )
    subject_labels = {(recording.origin.subject, label) for recording, label in pairs}
    counts = Counter(normalise_label(label) for _, label in subject_labels)
    singletons = [
        key for key, count in counts.items() if count == 1 and key and math.isnan(parse_number(key))
    ]
    if singletons:
        log.warning(
            "Only one subject has the %s %s. Is it misspelt?", target, format_list(singletons, 4)
        )
    return [_assign_label(recording, label, paradigm) for recording, label in pairs if label]


def _find_target_values(
    recordings: Sequence[Recording], target: str, strict: bool
) -> list[tuple[Recording, str]]:
    """Return each recording, with its participant ID, and its value in the column `target`.

    Unless `strict`, a missing table or column gives an empty value, as for new subjects.
    """
    read_column, pairs = cache(read_participants), []
    for recording in recordings:
        origin, path = recording.origin, find_participants_file(recording.origin)
        if path is None and strict:
            raise DataError(
                "`target` names a column of participants.tsv, but none lies beside or above "
                f"{origin.name or 'the data'}. Add one with the columns participant_id and "
                f"{target}, or give `y`.",
                parameter="target",
            )
        try:
            values = read_column(path, target) if path else {}
        except InionError:
            if strict:
                raise
            values = {}
        name = match_participant(origin, values)
        origin = replace(origin, subject=origin.subject or name)
        pairs.append((replace(recording, origin=origin), values.get(name, "")))
    return pairs


def _assign_label(recording: Recording, label: Any, paradigm: Paradigm) -> Recording:
    """Give every trial `label`. With fixed-length windows, the trials cover the whole signal."""
    events = paradigm.windowing.get_covering_events(recording)
    return replace(recording, events=replace(events, label=np.full(len(events), label)))


def _group_labels_by_subject(recordings: Sequence[Recording]) -> dict[str, set[Any]]:
    labels = defaultdict(set)
    for recording in recordings:
        labels[recording.origin.subject].update(recording.events.label.tolist())
    return labels


def _check_one_label_per_subject(recordings: Sequence[Recording]) -> None:
    labels = _group_labels_by_subject(recordings)
    conflicts = {
        name: subject_labels
        for name, subject_labels in labels.items()
        if name and len(subject_labels) > 1
    }
    if conflicts or not any(labels.values()):
        name, subject_labels = next(iter(conflicts.items()), ("", ()))
        cause = (
            f"subject {name} has {format_list(sorted(subject_labels))}"
            if conflicts
            else "the data has none"
        )
        raise DataError(
            f"This paradigm needs one label for each subject, but {cause}. Name a column of "
            "participants.tsv with `target`, or give `y`.",
            parameter="target",
        )
