"""P300 selections, and ERP models on a dense montage."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import inion
from benchmarks.accuracy.trials import HIGH_CONFIDENCE, is_correct
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import (
    ACCURACY,
    AUROC,
    CONFIDENCE,
    CONFIDENT_ERRORS,
    NEITHER,
    Rows,
    make_percentage,
    make_rate,
)
from inion.core.recording import Recording, locate_events

SELECTION_FLASHES = 60  # a letter's 180 flashes make three selections
STANDARD_CHANNELS = ["Fz", "Cz", "P3", "Pz", "P4", "PO7", "Oz", "PO8"]
FLASH_COUNT = make_rate("Flashes", format_spec=".1f")


def read_letter_runs(context: Context) -> Iterator[tuple[Recording, Recording]]:
    directory = context.data_directory / "erp-letters"
    for path in context.limit_items(sorted(directory.glob("*run-1.edf"))):
        second_path = path.with_name(path.name.replace("run-1", "run-2"))
        yield inion.read(path)[0], inion.read(second_path)[0]


def select_letters(recording: Recording, numbers: list[int]) -> Recording:
    events = recording.events[np.isin(recording.events.details["selection"], numbers)]
    details = events.details | {"selection": 1 + np.arange(len(events)) // SELECTION_FLASHES}
    return replace(recording, events=replace(events, details=details))


def decode_letters(first: Recording, second: Recording, tuning: bool) -> Iterator[pd.DataFrame]:
    letters = [1, 2, 3, 4, 5]
    long_splits, short_splits = [(letters, letters)], [([1], letters)]
    if tuning:
        long_splits = [([n for n in letters if n != test], [test]) for test in letters]
        short_splits = [(test, train) for train, test in long_splits]
    for name, splits in ("Run 1", long_splits), ("Its first letter", short_splits):
        for train, test in splits:
            decoder = inion.Decoder("erp").fit(select_letters(first, train))
            recording = select_letters(first if tuning else second, test)
            for mode, adapt in ("frozen", False), ("adapting", True):
                table = decoder.select(recording, adapt=adapt)
                yield table.assign(condition=f"{name}, {mode}", subject=first.origin.subject)


def measure_letters(context: Context, tuning: bool = False) -> Rows:
    """Calibrate on run 1 and test on run 2. `tuning` cross-validates the letters of run 1."""
    runs = read_letter_runs(context)
    table = pd.concat(table for pair in runs for table in decode_letters(*pair, tuning))
    table["correct"] = is_correct(table)
    for condition, rows in table.groupby("condition", sort=False):
        subjects = rows.groupby("subject")["correct"].mean()
        values = {
            ACCURACY: rows["correct"].mean(),
            FLASH_COUNT: rows["n_flashes"].mean(),
            CONFIDENCE: rows["confidence"].mean(),
            CONFIDENT_ERRORS: (~rows["correct"] & (rows["confidence"] > HIGH_CONFIDENCE)).mean(),
        }
        values |= {make_percentage(f"Subject {k}", NEITHER): v for k, v in subjects.items()}
        yield condition, values


def label_cues_and_rest(recording: Recording) -> Recording:
    cues = recording.events.onset[recording.events.label != "T0"]
    onsets = np.concatenate([cues - offset for offset in (0, 1.0, 1.6, 2.2, 2.8)])
    labels = np.where(np.arange(len(onsets)) < len(cues), "target", "rest")
    layout = recording.sfreq, recording.segments, recording.segment_onsets
    return replace(recording, events=locate_events(labels, onsets, 0 * onsets, *layout))


def measure_channel_count(context: Context) -> Rows:
    """Classify PhysioNet's cues against the rest before them: runs 4 and 8 to run 12."""
    for name, channels in ("64 channels", None), ("The usual eight", STANDARD_CHANNELS):
        scores = []
        for subject in context.limit_items(range(61, 81)):
            runs = inion.read(context.get_corpus_path(f"imagery/S{subject:03}"), channels=channels)
            *train, test = map(label_cues_and_rest, runs)
            table = inion.Decoder("erp").fit(train).decide(test, adapt=False).dropna()
            scores.append(roc_auc_score(table["label"] == "target", table["p_target"]))
        yield name, {AUROC: scores}
