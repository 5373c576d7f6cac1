"""The events of a continuous array, from the other variables in its file."""

import re

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Array
from inion.io.contents import Annotation
from inion.io.events.labels import format_code
from inion.io.files.text import parse_number
from inion.io.readers.array_variables import Variables, is_numeric, pop_vector

# Patterns of variable names, for `pop_vector`.
LABEL_PATTERNS = r"y | labels? | trig(gers?)?|markers?|stim | targets? | class(es)?"
EVENT_SAMPLE_PATTERNS = r"trial|pos|latency"  # of BNCI Horizon, the BBCI toolbox and EEGLAB
# BioSig's EVENT.TYP comes first, since its TRIG holds sample indices.
_EVENT_LABEL_PATTERNS = rf"event\.typ | y_class | y_dec | {LABEL_PATTERNS} | type"
_BBCI_MARKERS = r"mrk(\.\d+)?\."


def read_event_variables(
    variables: Variables, sfreq: float, n_times: int, warnings: list[str]
) -> list[Annotation]:
    return _parse_event_matrix(variables, sfreq, n_times) or _parse_event_vectors(
        variables, sfreq, warnings
    )


def pop_class_names(variables: Variables) -> list[str]:
    """Remove and return the names of classes 1, 2, ..., as BNCI Horizon and BBCI store them."""
    names = pop_vector(variables, "class_?names? | classes", _are_distinct_names)
    return [] if names is None else [name.strip() for name in names.tolist()]


def _are_distinct_names(vector: NDArray) -> bool:
    return vector.dtype.kind == "U" and len(set(vector)) == len(vector)


def _parse_event_matrix(variables: Variables, sfreq: float, n_times: int) -> list[Annotation]:
    """Parse an `events` array with the sample first and the code last, or OpenViBE's `stims`."""
    stims = np.atleast_2d(variables.get("stims", []))
    if stims.shape[1:] == (3,) and is_numeric(stims):  # seconds, code and duration
        return _build_annotations(stims[:, 0], stims[:, 1])
    events = variables.get("events", np.empty(0))
    if events.ndim != 2 or events.shape[1] not in (2, 3):
        return []
    times = np.array([parse_number(str(time)) for time in events[:, 0]])
    if not np.isfinite(times).all():
        return []
    is_seconds = (times % 1).any() and times.max() <= n_times / sfreq
    return _build_annotations(times if is_seconds else times / sfreq, events[:, -1])


def _parse_event_vectors(
    variables: Variables, sfreq: float, warnings: list[str]
) -> list[Annotation]:
    """Parse a vector of one-based sample indices, and a label vector of equal length."""
    # OpenBMI's `t` holds the samples, where in other files it is a time axis.
    is_openbmi = any(re.fullmatch(r"(.*\.)?y_dec", name) for name in variables)
    samples = pop_vector(variables, "t" if is_openbmi else EVENT_SAMPLE_PATTERNS, is_numeric)
    if samples is None:
        milliseconds = pop_vector(variables, f"{_BBCI_MARKERS}time", is_numeric)
        if milliseconds is None:
            return []
        samples = milliseconds * (sfreq / 1000)  # BBCI puts sample 1 at 1000 / sfreq ms
    onsets = (samples.astype(float) - 1) / sfreq
    labels = _decode_one_hot(variables, len(samples))
    if labels is None:
        labels = pop_vector(
            variables, _EVENT_LABEL_PATTERNS, lambda vector: len(vector) == len(samples)
        )
    if labels is None:
        return []
    is_valid = np.isfinite(onsets) & (np.isfinite(labels) if is_numeric(labels) else True)
    if not is_valid.all():
        warnings.append(f"Events whose label or position is missing: {(~is_valid).sum()}.")
    flags = pop_vector(variables, "art[ie]facts?", lambda vector: len(vector) == len(samples))
    onsets, labels = (
        onsets[is_valid],
        _apply_class_names(labels[is_valid], pop_class_names(variables)),
    )
    bad_spans = [] if flags is None else _mark_artefacts(onsets, flags[is_valid] == 1)
    return _build_annotations(onsets, labels) + bad_spans


def _decode_one_hot(variables: Variables, n_events: int) -> Array | None:
    """Return class numbers from BBCI's `(n_classes, n_events)` matrix; NaN for no class."""
    for name, matrix in variables.items():
        if re.fullmatch(rf"(.*\.)?{_BBCI_MARKERS}y", name) and matrix.shape[1:] == (n_events,):
            is_member = matrix == 1
            return np.where(is_member.any(axis=0), is_member.argmax(axis=0) + 1, np.nan)
    return None


def _apply_class_names(labels: NDArray, names: list[str]) -> NDArray:
    """Replace codes 1 to n, or the -1 and 1 of two classes, with `names`."""
    if not names or not is_numeric(labels):
        return labels
    is_signed = len(names) == 2 and -1 in labels
    codes = np.array([-1, 1]) if is_signed else np.arange(1, len(names) + 1)
    return np.array(names)[codes.searchsorted(labels)] if np.isin(labels, codes).all() else labels


def _mark_artefacts(onsets: Array, is_flagged: NDArray[np.bool_]) -> list[Annotation]:
    """Mark half the interval to the next trial as bad, which spares that trial's baseline."""
    intervals = np.diff(onsets)
    durations = (
        np.append(intervals, np.median(intervals) if len(intervals) else 0)[: len(onsets)] / 2
    )
    spans = zip(onsets[is_flagged].tolist(), durations[is_flagged].tolist(), strict=True)
    return [Annotation(onset, duration, "BAD_artefact") for onset, duration in spans]


def _build_annotations(onsets: NDArray, labels: NDArray) -> list[Annotation]:
    pairs = zip(onsets.tolist(), labels.tolist(), strict=True)
    return [Annotation(onset, 0.0, format_code(label)) for onset, label in pairs]
