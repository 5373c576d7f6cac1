"""`auto` beside a tuned pyRiemann pipeline, in every paradigm but the keypads."""

from typing import Any

import mne
import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

import inion
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import (
    KAPPA,
    LOWER,
    Rows,
    extract_estimates,
    make_percentage,
    make_rate,
    make_score,
)
from benchmarks.peers.pyriemann import build_tuned_method
from inion.core.recording import Recording

COMMON_COLUMNS = (
    *("balanced_accuracy", "sensitivity", "specificity", "false_commands", "coverage"),
    *("calibration_error", "p_permutation"),
)
POOLED_KAPPA = make_score("Pooled kappa")
SELF_PACED_METRICS = {
    "hits": make_percentage("Hits"),
    "delay": make_rate("Delay after the cue", "s", ".1f"),
    "false_per_minute": make_rate("False a minute"),
    "repeats": make_percentage("Repeated", LOWER),
}


def evaluate_with_baseline(data: Any, options: dict[str, Any], **protocol: Any) -> Any:
    """Evaluate both methods on the same folds and trials, with the same quality monitor."""
    task = inion.Decoder(**options).plan(data).task
    methods = {"`auto`": {"method": "auto"}, "baseline": build_tuned_method(task)}
    if protocol.get("split") in ("session", "time"):
        methods["`auto` with other subjects"] = {"method": "auto", "population": "others"}
    return inion.evaluate(data, method=methods, **options, **protocol)


def extract_rows(evaluation: Any, title: str, *columns: str) -> Rows:
    summary = evaluation.summary
    for row in summary.to_dict("records"):
        size = f", {row['calibration']} trials" if summary["calibration"].nunique() > 1 else ""
        yield f"{title}{size}: {row['method']}", extract_estimates(row, *columns, *COMMON_COLUMNS)


def get_idle_options(context: Context) -> dict[str, Any]:
    stimuli = context.get_stimuli_path("ssvep-idle")
    return {"paradigm": "ssvep", "stimuli": stimuli, "idle": "1", "tmin": 2.0}


def measure_idle(context: Context) -> Rows:
    data, options = context.get_dataset("ssvep-idle"), get_idle_options(context) | {"window": 3.0}
    yield from extract_rows(evaluate_with_baseline(data, options, split="block", test=2), "Lamps")


def measure_self_paced(context: Context) -> Rows:
    data = context.get_dataset("ssvep-idle")
    options = get_idle_options(context) | {"self_paced": True, "split": "block", "test": 2}
    for window in context.limit_items([3.0, 2.0, 1.0]):
        commands = inion.evaluate(data, window=window, **options).commands
        values = {metric: commands[name].dropna() for name, metric in SELF_PACED_METRICS.items()}
        yield f"Window of {window:g} s", values


def measure_imagery(context: Context) -> Rows:
    data = context.get_dataset("mi-graz", 2)
    evaluation = evaluate_with_baseline(data, {"paradigm": "mi"}, split="session", test=[4, 5])
    yield from extract_rows(evaluation, "Imagery")


def measure_erp_speller(context: Context) -> Rows:
    protocol = {"split": "time", "test": 600, "calibration": context.limit_items([120, 240])}
    data = context.get_dataset("erp-speller", 2)
    evaluation = evaluate_with_baseline(data, {"paradigm": "erp"}, **protocol)
    yield from extract_rows(evaluation, "Speller", "auroc")


def measure_oddball(context: Context) -> Rows:
    protocol = context.choose_size({}, {"first_folds": 1})
    data = context.data_directory / "headband" / "p300"
    evaluation = evaluate_with_baseline(data, {"paradigm": "erp"}, **protocol)
    yield from extract_rows(evaluation, "Oddball", "auroc")


def measure_arithmetic(context: Context) -> Rows:
    data, folds = context.get_dataset("state-arithmetic", 4), context.choose_size(6, 2)
    evaluation = evaluate_with_baseline(data, {"paradigm": "state"}, folds=folds)
    yield from extract_rows(evaluation, "Arithmetic")


def measure_epilepsy(context: Context) -> Rows:
    data, options = context.get_dataset("person-epilepsy", 16), {"paradigm": "person"}
    folds = context.choose_size(5, 2)
    evaluation = evaluate_with_baseline(data, options | {"target": "group"}, folds=folds)
    yield from extract_rows(evaluation, "Epilepsy", "auroc")


def compute_kappa(decisions: pd.DataFrame) -> float:
    return cohen_kappa_score(decisions["label"], decisions["predicted"])


def measure_sleep(context: Context) -> Rows:
    data = context.get_dataset("sleep-excerpts", 3)
    evaluation = evaluate_with_baseline(data, {"paradigm": "sleep"})
    yield from extract_rows(evaluation, "Sleep", "kappa")
    decisions = evaluation.decisions
    yield "Sleep: `auto`", {POOLED_KAPPA: compute_kappa(decisions[decisions["method"] == "`auto`"])}


def predict_yasa_stages(recording: Recording) -> list[str]:
    """Use YASA's built-in model, which sees the whole recording and was trained on other nights."""
    import yasa

    volts = 1e-6 * np.asarray(recording.read([0], 0, recording.n_times))
    raw = mne.io.RawArray(volts, mne.create_info(["C"], recording.sfreq, "eeg")).resample(100)
    stages = yasa.SleepStaging(raw, eeg_name="C").predict().hypno
    return ["W" if stage == "WAKE" else stage for stage in stages]


def measure_sleep_yasa(context: Context) -> Rows:
    """Score YASA on the epochs that `evaluate` scores."""
    data = context.get_dataset("sleep-excerpts", 3)
    stages = {item.origin.name: predict_yasa_stages(item) for item in inion.read(data)}
    decisions = inion.evaluate(data, paradigm="sleep").decisions
    predicted = [stages[row.recording][round(row.onset / 30)] for row in decisions.itertuples()]
    decisions = decisions.assign(predicted=predicted)
    kappas = [compute_kappa(rows) for _, rows in decisions.groupby("subject")]
    yield "Sleep: YASA", {KAPPA: kappas, POOLED_KAPPA: compute_kappa(decisions)}
