"""Motor imagery with no calibration, with little, and on later days. Trials are in file order."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import inion
from benchmarks.accuracy.trials import HIGH_CONFIDENCE, is_correct, select_trials
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import (
    CONFIDENCE,
    CONFIDENT_ERRORS,
    Rows,
    Values,
    make_percentage,
)
from inion.core.recording import Recording, build_continuous_recording

SINGLE_CLASS_TRIALS = 30
FROZEN, ADAPTING = make_percentage("Frozen"), make_percentage("Adapting")


def start_decoder(recordings: list[Recording]) -> inion.Decoder:
    return inion.Decoder("mi").start(recordings[0].sfreq, recordings[0].ch_names)


def fit_decoder(data: Any) -> inion.Decoder:
    return inion.Decoder("mi").fit(data)


def score_pairs(pairs: Iterable[tuple[inion.Decoder, Any]]) -> Values:
    """Pool the trials of all (decoder, test data) pairs. Confidence is that of the adapting run."""
    pairs = list(pairs)
    frozen, adapting = (
        pd.concat(decoder.decide(test, adapt=adapt) for decoder, test in pairs)
        for adapt in (False, True)
    )
    errors = ~is_correct(adapting) & (adapting["confidence"] > HIGH_CONFIDENCE)
    return {
        FROZEN: is_correct(frozen).mean(),
        ADAPTING: is_correct(adapting).mean(),
        CONFIDENCE: adapting["confidence"].mean(),
        CONFIDENT_ERRORS: errors.mean(),
    }


def measure_zero_calibration(context: Context) -> Rows:
    subjects = context.read_subjects("mi-graz")
    pairs = ((start_decoder(sessions), sessions[3:]) for sessions in subjects)
    yield "Graz: no calibration, sessions 4-5", score_pairs(pairs)


def rename_labels(recording: Recording) -> Recording:
    labels = np.where(recording.events.label == "T1", "left", "right")
    return replace(recording, events=replace(recording.events, label=labels))


def read_physionet(context: Context, **options: Any) -> list[list[Recording]]:
    """Return the runs of subjects 61-80, on whom no built-in model was trained."""
    paths = [
        context.get_corpus_path(f"imagery/S{n:03}") for n in context.limit_items(range(61, 81))
    ]
    return [
        list(map(rename_labels, inion.read(path, labels=["T1", "T2"], **options))) for path in paths
    ]


def measure_physionet(context: Context) -> Rows:
    """Test on subjects 61-80, on whom no built-in model was trained."""
    subjects = read_physionet(context)
    pairs = ((start_decoder(runs), runs) for runs in subjects)
    yield "PhysioNet 61-80: no calibration", score_pairs(pairs)
    pairs = ((fit_decoder(runs[:2]), runs[2]) for runs in subjects)
    yield "PhysioNet 61-80: runs 4 and 8 to run 12", score_pairs(pairs)


def measure_across_sessions(context: Context) -> Rows:
    subjects = context.read_subjects("mi-graz")
    pairs = ((fit_decoder(select_trials(days[2], slice(40))), days[3:]) for days in subjects)
    yield "Graz: 40 trials of session 3 to sessions 4-5", score_pairs(pairs)
    decoders = [fit_decoder(days[0]) for days in subjects]
    pairs = zip(decoders, (days[1:] for days in subjects), strict=True)
    yield "Graz: session 1 to sessions 2-5", score_pairs(pairs)
    pairs = ((fit_decoder(days[:3]), days[3:]) for days in subjects)
    yield "Graz: sessions 1-3 to 4-5", score_pairs(pairs)
    tests = [select_trials(days[3], slice(20, None)) for days in subjects]
    label = "Graz: session 1 to session 4, after its first 20 trials"
    yield label, score_pairs(zip(decoders, tests, strict=True))
    for decoder, days in zip(decoders, subjects, strict=True):
        decoder.partial_fit(select_trials(days[3], slice(20)))
    yield "The same, and `partial_fit` on those 20", score_pairs(zip(decoders, tests, strict=True))


def concatenate_class_trials(recording: Recording, label: str) -> Recording:
    events = recording.events[recording.events.label == label][:SINGLE_CLASS_TRIALS]
    channels = range(len(recording.ch_names))
    trials = [recording.read(channels, *recording.segments[row]) for row in events.segment_index]
    onsets = np.arange(len(trials)) * trials[0].shape[1] / recording.sfreq
    layout = recording.sfreq, recording.ch_names
    return build_continuous_recording(np.hstack(trials), *layout, events.label, onsets)


def fit_first_halves(context: Context) -> list[tuple[inion.Decoder, Recording]]:
    """Return a decoder of the first half of each of sessions 4 and 5, with the second half."""
    return [
        (fit_decoder(select_trials(session, slice(60))), select_trials(session, slice(60, None)))
        for sessions in context.read_subjects("mi-graz")
        for session in sessions[3:]
    ]


def measure_within_session(context: Context) -> Rows:
    pairs = fit_first_halves(context)
    yield "Graz: the first half of session 4 or 5 to its second half", score_pairs(pairs)
    single_class = (
        (decoder, concatenate_class_trials(test, label))
        for decoder, test in pairs
        for label in ("left", "right")
    )
    label = f"The same, about {SINGLE_CLASS_TRIALS} trials of one class played back to back"
    yield label, score_pairs(single_class)
