"""Formatting of an evaluation's metrics and tables, for the terminal and the report."""

import textwrap
from typing import Any, NamedTuple

import pandas as pd

from inion.core.errors import escape_control_characters, format_list
from inion.evaluation.scores.aggregation import SETTING_COLUMNS
from inion.evaluation.scores.comparison import Comparison


class MetricFormat(NamedTuple):
    title: str
    format_spec: str
    phrase: str = ""  # follows a value in a sentence

    def format_value(self, value: float) -> str:
        return "" if pd.isna(value) else format(value, self.format_spec)


METRICS = {
    "accuracy": MetricFormat("Accuracy", ".1%"),
    "balanced_accuracy": MetricFormat("Balanced accuracy", ".1%", "balanced accuracy"),
    "itr": MetricFormat("ITR (bits/min)", ".1f", "bits/min"),
    "auroc": MetricFormat("AUROC", ".3f", "AUROC"),
    "kappa": MetricFormat("Kappa", ".2f", "kappa"),
    "sensitivity": MetricFormat("Sensitivity", ".1%"),
    "specificity": MetricFormat("Specificity", ".1%"),
    "weighted_f1": MetricFormat("Weighted F1", ".2f"),
    "seconds": MetricFormat("Decision time (s)", ".2f"),
    "false_commands": MetricFormat("False commands", ".1%"),
    "coverage": MetricFormat("Coverage", ".1%"),
    "own_probability": MetricFormat("Probability of the true group", ".1%"),
    "chance": MetricFormat("Chance", ".1%"),
}
_COMMAND_METRICS = {
    "hits": MetricFormat("Self-paced hits", ".1%"),
    "wrong": MetricFormat("Wrong", ".1%"),
    "false_per_minute": MetricFormat("False per minute", ".2f"),
    "repeats": MetricFormat("Repeated", ".1%"),
    "delay": MetricFormat("Delay (s)", ".2f"),
    "selected": MetricFormat("Correct selections", ".1%"),
    "n_flashes": MetricFormat("Flashes", ".1f"),
    "selection_seconds": MetricFormat("Seconds", ".1f"),
}


def format_metric(row: pd.Series, metric: str) -> str:
    return METRICS[metric].format_value(row[metric])


def get_chance_level(row: Any, metric: str) -> float:
    return {"auroc": 0.5, "kappa": 0.0}.get(metric, row["chance"])


def format_interval(row: pd.Series, metric: str) -> str:
    """Format the 95% interval of `metric`; empty if it is undefined."""
    low, high = (METRICS[metric].format_value(row[f"{metric}_{end}"]) for end in ("low", "high"))
    return low and f"{low.removesuffix('%')}{' to ' if low[0] == '-' else '-'}{high}"


def format_p_value(p: float, equals: str = "") -> str:
    return "" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


def format_count(n: int, unit: str) -> str:
    return f"{n} {unit}{'s' * (int(n) != 1)}"


def format_calibration_size(evaluation: Comparison, calibration: int) -> str:
    """Format the training-set size of a calibration size: "4 blocks", or "1 to 9 blocks"."""
    min_units, max_units = evaluation.get_calibration_range(calibration)
    return f"{min_units} to " * (min_units < max_units) + format_count(max_units, evaluation.unit)


def get_calibration_title(evaluation: Comparison) -> str:
    return "Training subjects" if evaluation.unit == "subject" else f"{evaluation.unit.title()}s"


def describe_protocol(evaluation: Comparison) -> str:
    """Describe the split, the sample size, and the trials that were excluded from training."""
    is_per_subject = evaluation.scorer.paradigm.windowing.is_per_subject
    text = (
        f"{_describe_split(evaluation)}: {format_count(evaluation.n_subjects, 'subject')}, "
        f"{evaluation.scorer.n_classes} classes, {evaluation.summary['n_trials'].max()} test "
        f"{'decisions' if is_per_subject else 'trials'}."
    )
    if n_gap := max(fold.n_gap for fold in evaluation.folds):
        text += (
            f" Up to {format_count(n_gap, 'trial')} per fold shared samples with test trials, and "
            "were excluded from training."
        )
    if n_surplus := max(fold.n_surplus for fold in evaluation.folds):
        text += (
            " Training sets were undersampled to the overall class proportions, by up to "
            f"{format_count(n_surplus, 'window' if is_per_subject else 'trial')} per fold."
        )
    return text


def _describe_split(evaluation: Comparison) -> str:
    settings, unit = evaluation.settings, evaluation.unit
    if not any(fold.n_units for fold in evaluation.folds) and not settings["test"]:
        return "Decoded in order without calibration"
    if unit == "trial":
        return "Tested on each subject's last trials"
    if settings["test_data"]:
        return "Tested on the test data"
    if settings["test"]:
        return f"Tested on {unit} {', '.join(map(str, settings['test']))}"
    n_folds = len({fold.fold_index for fold in evaluation.folds})
    scope = {"block": " within each session", "session": " within each subject"}.get(unit, "")
    return f"Split by {unit}{scope}, {format_count(n_folds, 'fold')}"


def build_summary_table(evaluation: Comparison, brief: bool = False) -> pd.DataFrame:
    """Return the summary as strings. With `brief`, only the columns that fit a terminal."""
    summary, primary_metric = evaluation.summary, evaluation.scorer.primary_metric
    table = _format_setting_columns(evaluation, summary)
    if summary["n_people"].nunique() > 1:
        table["Subjects"] = summary["n_people"].astype(str)
    shown_metrics = [metric for metric in METRICS if metric in summary]
    shown_metrics = [
        metric for metric in shown_metrics if metric not in ("chance", "own_probability")
    ]
    is_fixed_window = (summary["seconds"] - summary["window"]).abs().max() < 0.02
    if is_fixed_window or evaluation.scorer.paradigm.windowing.is_per_subject:
        shown_metrics.remove("seconds")
    if summary["coverage"].min() == 1:
        shown_metrics.remove("coverage")
    if brief:
        omitted = {"accuracy", "weighted_f1", "itr", "auroc", "kappa"} - {primary_metric}
        omitted -= {"kappa"} if primary_metric == "balanced_accuracy" else set()
        omitted |= {"balanced_accuracy"} if "sensitivity" in summary else set()
        shown_metrics = [metric for metric in shown_metrics if metric not in omitted]
    if primary_metric != "itr":
        shown_metrics.sort(key=lambda metric: metric != primary_metric)
    for metric in shown_metrics:
        cells = [format_metric(row, metric) for _, row in summary.iterrows()]
        if metric in ("balanced_accuracy", primary_metric):
            intervals = [format_interval(row, metric) for _, row in summary.iterrows()]
            pairs = zip(cells, intervals, strict=True)
            cells = [f"{cell} ({interval})" if interval else cell for cell, interval in pairs]
        table[METRICS[metric].title] = cells
    if "p_permutation" in summary:
        table["Permutation p"] = summary["p_permutation"].map(format_p_value)
    return pd.DataFrame(table)


def build_commands_table(evaluation: Comparison) -> pd.DataFrame:
    """Return the command metrics as strings, averaged over subjects; empty if there are none."""
    if evaluation.commands.empty:
        return pd.DataFrame()
    shown_metrics = [name for name in _COMMAND_METRICS if name in evaluation.commands]
    means = (
        evaluation.commands.groupby(SETTING_COLUMNS, sort=False)[shown_metrics].mean().reset_index()
    )
    metric_columns = {
        _COMMAND_METRICS[name].title: means[name].map(_COMMAND_METRICS[name].format_value)
        for name in shown_metrics
    }
    return pd.DataFrame(_format_setting_columns(evaluation, means) | metric_columns)


def _format_setting_columns(evaluation: Comparison, rows: pd.DataFrame) -> dict[str, Any]:
    sizes = (dict.fromkeys(evaluation.get_calibration_range(size)) for size in rows["calibration"])
    return {
        "Method": rows["method"],
        "Window (s)": rows["window"].map("{:g}".format),
        get_calibration_title(evaluation): ["-".join(map(str, bounds)) for bounds in sizes],
    }


def describe_skipped(evaluation: Comparison) -> list[str]:
    """Describe the skipped settings, with the cause unless it is a small requested calibration."""
    if not evaluation.skipped:
        return []
    sentences, max_size = [], max(fold.calibration for fold in evaluation.folds)
    for size, rows in pd.DataFrame(evaluation.skipped).groupby("calibration"):
        subjects = rows["subject"].dropna().unique()
        subject_clause = (
            f" for subject {format_list(subjects)}"
            if 0 < len(subjects) < evaluation.n_subjects
            else ""
        )
        cause = f" {rows['reason'].iloc[0]}" if subject_clause or size in (0, max_size) else ""
        methods = format_list(rows["method"].unique())
        size_text = format_calibration_size(evaluation, size)
        sentences.append(f"{methods} cannot fit on {size_text}{subject_clause}.{cause}")
    return sentences


def format_plain_text(evaluation: Comparison, conclusion: str) -> str:
    frames = build_summary_table(evaluation, brief=True), build_commands_table(evaluation)
    tables = [frame.to_string(index=False) for frame in frames if len(frame)]
    paragraphs = [describe_protocol(evaluation), *describe_skipped(evaluation), conclusion]
    first, *rest = (textwrap.fill(text, 100) for text in paragraphs)
    return escape_control_characters("\n\n".join([first, *tables, *rest]))
