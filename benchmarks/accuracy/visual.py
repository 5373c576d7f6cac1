"""SSVEP and c-VEP: calibrated, zero-calibration and adapting."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import inion
from benchmarks.accuracy.trials import (
    KEYPAD_TRIAL_SECONDS,
    format_blocks,
    is_confident_error,
    is_correct,
    select_blocks,
)
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import (
    ACCURACY,
    CONFIDENT_ERRORS,
    ITR,
    WINDOW,
    Metric,
    Rows,
    Values,
    extract_estimates,
)
from inion.core.recording import Recording
from inion.methods.validation.stopping import compute_itr

KEYPAD = "ssvep-keypad"
ETRCA_WINDOWS = [0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0]
CVEP_TRIAL_SECONDS = {1: 2.1, 4: 4.2}  # by the number of calibration blocks
LOWEST_ITR = Metric("Lowest subject")


def measure_keypad(context: Context) -> Rows:
    """Test on each block in turn, after calibrating on the next 1, 2 or 4."""
    data = context.get_dataset(KEYPAD, 3)
    protocol = {"stimuli": context.get_stimuli_path(KEYPAD), "trial_end": KEYPAD_TRIAL_SECONDS}
    protocol |= context.choose_size(
        {"calibration": [1, 2, 4]}, {"calibration": 2, "first_folds": 1}
    )
    dynamic, fixed = {"method": "auto", "dynamic": True, "window": 1.0}, {"window": 0.3}
    pretrained = {"population": "others"}
    methods = {
        "`auto`, dynamic": dynamic,
        "`auto`, dynamic, with other subjects": dynamic | pretrained,
        "`auto` at 0.3 s": fixed | {"method": "auto"},
        "`auto` at 0.3 s, with other subjects": fixed | {"method": "auto"} | pretrained,
        "`tdca` at 0.3 s": fixed | {"method": "tdca"},
    }
    summary = inion.evaluate(data, method=methods, **protocol).summary
    windows = context.choose_size(ETRCA_WINDOWS, [0.3, 0.6])
    etrca = inion.evaluate(data, method="etrca", window=windows, **protocol).summary
    short = etrca[etrca["window"] == 0.3].assign(method="`etrca` at 0.3 s")
    best = etrca.loc[etrca.groupby("calibration")["itr"].idxmax()]
    best = best.assign(method="`etrca` at its best window, picked afterwards")
    for row in pd.concat([summary, short, best]).to_dict("records"):
        values = extract_estimates(row, "itr", "accuracy", "seconds", "calibration_error")
        yield f"{row['method']}, {format_blocks(row['calibration'])}", values


def measure_cvep(context: Context) -> Rows:
    for n_blocks, trial_end in context.limit_items(CVEP_TRIAL_SECONDS.items()):
        options = {"stimuli": context.get_stimuli_path("cvep"), "dynamic": True, "n_jobs": 1}
        options |= {"calibration": n_blocks, "trial_end": trial_end}
        results = inion.evaluate(context.get_dataset("cvep"), paradigm="cvep", **options).results
        values = {ITR: results["itr"], ACCURACY: results["accuracy"], WINDOW: results["seconds"]}
        yield f"`auto`, dynamic, {format_blocks(n_blocks)}", values


def score_subjects(tables: list[pd.DataFrame], n_classes: int) -> Values:
    accuracies = [is_correct(table).mean() for table in tables]
    windows = [table["seconds"].mean() for table in tables]
    rates = [
        compute_itr(p, n_classes, seconds) for p, seconds in zip(accuracies, windows, strict=True)
    ]
    errors = [is_confident_error(table).mean() for table in tables]
    values = {ITR: rates, ACCURACY: accuracies, WINDOW: windows, CONFIDENT_ERRORS: errors}
    return values | {LOWEST_ITR: min(rates)}


def decode_without_calibration(
    recording: Recording, paradigm: str, stimuli: Path, **options: Any
) -> pd.DataFrame:
    decoder = inion.Decoder(paradigm, stimuli=stimuli, adapt=True, **options)
    return decoder.start(recording.sfreq, recording.ch_names).decide(recording)


def measure_keypad_zero_calibration(context: Context) -> Rows:
    stimuli, subjects = context.get_stimuli_path(KEYPAD), context.read_subjects(KEYPAD)
    tables = [decode_without_calibration(epochs, "ssvep", stimuli) for (epochs,) in subjects]
    yield "Keypad, all 60 trials", score_subjects(tables, 12)
    yield "Keypad, the first 12", score_subjects([table[:12] for table in tables], 12)
    yield "Keypad, the last 24", score_subjects([table[-24:] for table in tables], 12)


def measure_keypad_pretrained(context: Context) -> Rows:
    stimuli, tables = context.get_stimuli_path(KEYPAD), []
    subjects = [epochs for (epochs,) in context.read_subjects(KEYPAD, 3)]
    for epochs in context.limit_items(subjects):
        population = inion.Decoder(method="response", stimuli=stimuli)
        population.fit([other for other in subjects if other is not epochs])
        tables.append(decode_without_calibration(epochs, "ssvep", stimuli, pretrained=population))
    yield "Keypad, all 60, with the other six subjects as `pretrained`", score_subjects(tables, 12)


def measure_cvep_zero_calibration(context: Context) -> Rows:
    stimuli, subjects = context.get_stimuli_path("cvep"), context.read_subjects("cvep")
    recordings = [select_blocks(e, [0]) if context.quick else e for (e,) in subjects]
    tables = [decode_without_calibration(epochs, "cvep", stimuli) for epochs in recordings]
    yield "c-VEP, all 100 trials", score_subjects(tables, 20)


def measure_keypad_adaptation(context: Context) -> Rows:
    """Calibrate on one block, and decode the other four in order."""
    tables: dict[bool, list[pd.DataFrame]] = {False: [], True: []}
    for (epochs,) in context.read_subjects(KEYPAD):
        decoder = inion.Decoder(stimuli=context.get_stimuli_path(KEYPAD), dynamic=True)
        decoder.fit(select_blocks(epochs, [0], KEYPAD_TRIAL_SECONDS))
        test = select_blocks(epochs, [1, 2, 3, 4])
        for adapt in tables:
            tables[adapt].append(decoder.set_params(adapt=adapt).decide(test))
    yield "Frozen", score_subjects(tables[False], 12)
    yield "Adapting", score_subjects(tables[True], 12)


def assign_blocks(recording: Recording, offset: int) -> Recording:
    """Assign the nth trial of each key to block `offset + n`. A run holds each key twice."""
    events = recording.events
    blocks = pd.Series(events.label).groupby(events.label).cumcount().to_numpy() + offset + 1
    return replace(recording, events=replace(events, block=blocks))


def measure_speller(context: Context) -> Rows:
    sources = {
        "Dry cap": "dry-cap_epo.fif",
        "Cyton, white keys": "cyton-white",
        "Cyton, blue and yellow keys": "cyton-blue-yellow",
    }
    options = {"stimuli": context.get_stimuli_path("ssvep-speller"), "dynamic": True, "n_jobs": 1}
    options |= {"split": "block", "first_folds": context.choose_size(2, 1)}
    for label, name in context.limit_items(sources.items()):
        runs = inion.read(context.data_directory / "ssvep-speller" / name)
        runs = [run for run in runs if len(run.events) >= 64]
        runs = [assign_blocks(run, 2 * index) for index, run in enumerate(runs)]
        sizes = [n for n in (1, 2, 8) if 32 * n < sum(len(run.events) for run in runs)]
        summary = inion.evaluate(runs, calibration=context.limit_items(sizes), **options).summary
        for row in summary.to_dict("records"):
            values = extract_estimates(row, "itr", "accuracy", "seconds")
            yield f"{label}, {format_blocks(row['calibration'])}", values


def measure_headband(context: Context) -> Rows:
    directory = context.data_directory / "headband" / "ssvep"
    paths = context.limit_items(sorted(directory.glob("run-*")), 3)
    runs = inion.read(paths, rename_channels={"Right AUX": "POz"})
    options = {"method": ["auto", "spectral", "response"], "window": 1.0, "n_jobs": 1}
    summary = inion.evaluate(runs, stimuli=directory / "stimuli.csv", **options).summary
    for row in summary.to_dict("records"):
        yield f"`{row['method']}`", extract_estimates(row, "accuracy")
