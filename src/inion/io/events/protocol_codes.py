"""Event codes that describe the protocol rather than a condition, recognised from their context.

The numbers are those of the GDF event table, which BioSig and OpenViBE share. Other experiments
use the same numbers freely, so a code is excluded only if the recording follows that table.
"""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from inion.io.contents import Annotation
from inion.io.events.labels import normalise_label

UNKNOWN_CUE, REJECTED_TRIAL = "783", "1023"


def _format_codes(*codes: int) -> frozenset[str]:
    return frozenset(map(str, codes))


_TRIAL_START = "768"
_CUES = _format_codes(*range(0x301, 0x30D), 0x30F)
# Trial start, continuous and discrete feedback, beep, fixation cross and trial end.
_TRIAL_PHASES = _format_codes(0x300, 0x30D, 0x30E, 0x311, 0x312, 0x320)
_PROTOCOL = _TRIAL_PHASES | _format_codes(
    *range(0x101, 0x110),  # artefacts and calibration
    *(0x30F, 0x3F2, 0x3FF, 0x7FFF),  # unknown cue, session end, rejection, irregular sample
    *range(0x501, 0x508),  # ECG detections
    *range(0x8300, 0x8500),  # the end of an event is its code plus 0x8000
)
# Conditions in other experiments, but not beside the cues 769 to 780.
_SECONDARY = _format_codes(
    *range(0x111, 0x118),  # EEG patterns, including rest with eyes open and closed
    *(0x313, 0x381, 0x382),  # flashing light, hit and miss
    *range(0x430, 0x43C),  # eye movements and blinks
    *range(0x441, 0x44B),  # muscle activity
)
# OpenViBE: run structure, stimulation start and stop, and commands to its classifier trainer.
_OPENVIBE = _format_codes(*range(0x8001, 0x8009), *range(0x800B, 0x8013), *range(0x8201, 0x8205))
_OPENVIBE |= _format_codes(0x8207, 0x8208)
_P300_CLASSES = _format_codes(0x8205, 0x8206)
_P300_PROTOCOL = _format_codes(0x8009, 0x800A, *range(0x8100, 0x8200))  # pause, row and column
_GDF_TABLE = _CUES | _PROTOCOL | _SECONDARY | _OPENVIBE

_EDGE = r"(?:start|begin|onset|end|stop|finish|offset)(?:s|p?ed)?"
_TRIAL_DELIMITER = re.compile(
    rf"(?:trial|run|seg(?:ment)?)[ _/-]?\d*[ _/-]?{_EDGE}(?:[ _-]?\d+)?|bgin"
    rf"|(?:{_EDGE}|new)[ _-]?(?:of[ _-]?)?(?:a )?(?:new )?(?:trial|run|segment)"
    r"(?:[ _-]?\d+|, trigger.*)?"
    r"|arti?e?facts?|reject(?:ed|ion)?|reject(?:ion|ed)?[ _](?:of whole )?trial|trial[ _]rejected"
)
# These are conditions, unless one occurs between nearly all consecutive cues.
_PHASE_NAME = re.compile(
    r"(?:trial|seg(?:ment)?|start|begin|end|iti|isi|beep|feedback|(?:get[ _-]?)?ready|cross"
    r"|fix(?:ation)?(?:[ _-]?cross)?)(?:[ _-]?(?:on(?:set)?|start))?"
)
_MIN_PRECEDED_FRACTION = 0.8
_MIN_BASELINE_SECONDS = 4.0  # the window of the `state` paradigm


def find_protocol_labels(labels: Sequence[str], is_gdf: bool = False) -> set[str]:
    """Return the labels that are not conditions. `labels` has each event's, in order of time."""
    key_by_label = {label: normalise_label(label) for label in set(labels)}
    keys = set(key_by_label.values())
    excluded = set(filter(_TRIAL_DELIMITER.fullmatch, keys))
    if len(keys - excluded) < 2:  # they are the only trial onsets, or one of two classes
        excluded = set()
    if keys >= _P300_CLASSES:
        excluded |= keys & (_P300_PROTOCOL | _OPENVIBE)
    candidates = keys & (_PROTOCOL | _OPENVIBE)
    if keys & _CUES:
        candidates |= keys & _SECONDARY
    has_trials = keys - candidates - excluded or UNKNOWN_CUE in keys
    if candidates and has_trials:
        sequence = [key_by_label[label] for label in labels if key_by_label[label] not in excluded]
        if is_gdf or _is_gdf_sequence(sequence, candidates):
            excluded |= candidates
    return {label for label, key in key_by_label.items() if key in excluded}


def find_trial_phases(annotations: Sequence[Annotation]) -> set[str]:
    """Return labels such as 'fixation' that recur in every trial. `annotations` is in time order.

    A phase that is long enough to be a baseline condition is not returned.
    """
    labels = [annotation.text for annotation in annotations]
    phases = {label for label in set(labels) if _PHASE_NAME.fullmatch(normalise_label(label))}
    if len(cues := set(labels) - phases) < 2:
        return set()
    phases -= {event.text for event in annotations if event.duration >= _MIN_BASELINE_SECONDS}
    return {phase for phase in phases if _is_cue_separator(phase, labels, cues)}


def _is_gdf_sequence(sequence: Sequence[str], candidates: set[str]) -> bool:
    keys = set(sequence)
    codes = set(filter(str.isdecimal, keys))
    # 768, 769 and 770 alone may be three consecutive condition codes.
    if {"769", "770"} <= codes <= _GDF_TABLE and candidates != {_TRIAL_START}:
        return True
    if codes & _OPENVIBE and all(code in _GDF_TABLE or int(code) >> 8 == 0x81 for code in codes):
        return True
    cues = (keys - candidates) | (keys & {UNKNOWN_CUE})
    if len(cues) < 2 and UNKNOWN_CUE not in cues:
        return False
    cues = cues & _CUES or cues
    return any(_is_cue_separator(phase, sequence, cues) for phase in keys & _TRIAL_PHASES)


def _is_cue_separator(phase: str, sequence: Sequence[str], cues: Collection[str]) -> bool:
    """Return whether the code `phase` occurs between nearly all consecutive cues."""
    positions = [index for index, key in enumerate(sequence) if key in cues]
    separated = [phase in sequence[start:stop] for start, stop in pairwise(positions)]
    return len(separated) > 1 and sum(separated) >= _MIN_PRECEDED_FRACTION * len(separated)


def find_rejected_spans(
    annotations: Sequence[Annotation], excluded: Collection[str], end: float
) -> list[Annotation]:
    """Return a bad span for each trial that code 1023 rejects.

    A span starts at the trial's cue and stops halfway to the next cue, so that it overlaps no
    window of an adjacent trial. `end` is the recording's end in seconds.
    """

    def get_onsets(key: str) -> list[float]:
        return sorted(
            event.onset
            for event in annotations
            if event.text in excluded and normalise_label(event.text) == key
        )

    if not (rejections := get_onsets(REJECTED_TRIAL)):
        return []
    cues = np.unique(
        [event.onset for event in annotations if event.text not in excluded]
        + get_onsets(UNKNOWN_CUE)
    )
    starts, spans = np.array(get_onsets(_TRIAL_START)), []
    for onset in rejections:
        trial = starts.searchsorted(onset, side="right")
        index = cues.searchsorted(starts[trial - 1] if trial else onset)
        if index < len(cues) and (trial == len(starts) or cues[index] < starts[trial]):
            next_cue = cues[index + 1] if index + 1 < len(cues) else end
            spans.append(
                Annotation(cues[index], (next_cue - cues[index]) / 2, "BAD_rejected_trial")
            )
    return spans
