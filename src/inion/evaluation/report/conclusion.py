"""The conclusion of an evaluation: the recommended method and its expected score, as text."""

import numpy as np
import pandas as pd
from scipy.stats import combine_pvalues

from inion.core.errors import format_list
from inion.evaluation.formatting import (
    METRICS,
    format_calibration_size,
    format_count,
    format_interval,
    format_metric,
    format_p_value,
    get_chance_level,
)
from inion.evaluation.scores.comparison import Comparison, rank_methods
from inion.evaluation.statistics import apply_holm_correction

_SIGNIFICANCE_LEVEL = 0.05
_COMBINED_SIGNIFICANCE_LEVEL = 0.01
_MIN_COVERAGE = 0.75  # below it, undecided trials can explain a score near chance
_MIN_INTERVAL_UNITS = 5  # an interval over fewer subjects or blocks has little power


def is_above_chance(evaluation: Comparison, row: pd.Series) -> bool:
    """Return whether the interval excludes chance; with few subjects, also test their trials."""
    if "p_permutation" in row:
        return bool(row["p_permutation"] < _SIGNIFICANCE_LEVEL)
    if _is_interval_above_chance(evaluation, row):
        return True
    if evaluation.n_subjects >= _MIN_INTERVAL_UNITS or (
        evaluation.is_pooled and evaluation.n_subjects > 1
    ):
        return False
    p_values = _get_subject_p_values(evaluation, row)
    return bool(
        len(p_values)
        and combine_pvalues(p_values.clip(lower=1e-300)).pvalue < _COMBINED_SIGNIFICANCE_LEVEL
    )


def _get_subject_p_values(evaluation: Comparison, row: pd.Series) -> pd.Series:
    return evaluation.select_results(row).groupby("subject")["p_chance"].mean().dropna()


def _is_interval_above_chance(evaluation: Comparison, row: pd.Series) -> bool:
    metric = _get_leading_metric(evaluation)
    return bool(row[f"{metric}_low"] > get_chance_level(row, metric))


def _get_leading_metric(evaluation: Comparison) -> str:
    """Return the metric that is stated first: the primary one, or for ITR the balanced accuracy."""
    primary_metric = evaluation.scorer.primary_metric
    return "balanced_accuracy" if primary_metric == "itr" else primary_metric


def build_conclusion(evaluation: Comparison) -> list[str]:
    """Return the recommendation, followed by the sentences that support and qualify it."""
    ranked = rank_methods(evaluation)
    best = ranked.iloc[0]
    if not is_above_chance(evaluation, best):
        return _describe_null_group_result(evaluation, best)
    sentences = [
        _format_recommendation(evaluation, best),
        f"{_describe_scenario(evaluation, best)}, expect "
        + _describe_expected_score(evaluation, best),
        _describe_label_bias(evaluation),
        _describe_coverage(best),
        _explain_wide_interval(evaluation, best),
        _describe_subject_range(evaluation, best),
        _describe_runner_up(evaluation, best, ranked.iloc[1]) if len(ranked) > 1 else "",
        _describe_most_accurate(evaluation, best),
        _describe_smallest_calibration(evaluation, best),
        _describe_selection_bias(evaluation, best),
    ]
    return list(filter(None, sentences))


def _describe_null_group_result(evaluation: Comparison, best: pd.Series) -> list[str]:
    """Advise checking the data only if no setting and no subject is above chance.

    Tests of subjects are corrected for the number of subjects and of settings.
    """
    rows = [best, *(row for index, row in evaluation.summary.iterrows() if index != best.name)]
    score = f"The best, {best['method']}, scored {_describe_expected_score(evaluation, best)}"
    subjects = [_find_subjects_above_chance(evaluation, row, len(rows)) for row in rows]
    row, significant = max(zip(rows, subjects, strict=True), key=lambda pair: len(pair[1]))
    if significant:
        sentences = [
            f"{evaluation.format_title(row)} beats chance for {len(significant)} of "
            f"{format_count(evaluation.n_subjects, 'subject')}: {format_list(significant)} "
            f"(each p < {_COMBINED_SIGNIFICANCE_LEVEL} after correction).",
            score,
            _describe_subject_range(evaluation, best),
            _describe_coverage(best),
            "Subjects differ too much to predict a new subject's score. Check the signal quality "
            "of those near chance, or record more subjects.",
        ]
    elif others := [row for row in rows[1:] if is_above_chance(evaluation, row)]:
        other = others[0]
        sentences = [
            "The evidence against chance is mixed.",
            score,
            _describe_coverage(best),
            f"Taken alone, {other['method']} at {other['window']:g} s on "
            f"{format_calibration_size(evaluation, other['calibration'])} beats chance, but it is "
            f"one of {len(rows)} settings. Record more data to confirm it.",
        ]
    else:
        is_undecided = best["coverage"] < _MIN_COVERAGE
        sentences = [
            "No method is clearly better than chance.",
            score,
            _describe_coverage(best),
            "Check the signal quality first."
            if is_undecided
            else "Check the labels, the channels and the window, or record more data.",
        ]
    return list(filter(None, sentences))


def _find_subjects_above_chance(
    evaluation: Comparison, row: pd.Series, n_settings: int
) -> list[str]:
    if evaluation.is_pooled:  # a subject with one class has no valid test
        return []
    p_values = _get_subject_p_values(evaluation, row)
    corrected = apply_holm_correction(p_values.to_numpy()) * n_settings
    return list(p_values.index[corrected < _COMBINED_SIGNIFICANCE_LEVEL])


def _format_recommendation(evaluation: Comparison, best: pd.Series) -> str:
    stops_early = (
        best["seconds"] < best["window"] - 0.02
        and evaluation.scorer.paradigm.response.supports_dynamic_stopping
    )
    window = f"a {best['window']:g} s window"
    stopping_rule = f"dynamic stopping within {best['window']:g} s" if stops_early else window
    if len(evaluation.summary) == 1:
        return f"{best['method']} beats chance on this data, with {stopping_rule}."
    return f"Use {best['method']} with {stopping_rule}."


def _describe_scenario(evaluation: Comparison, best: pd.Series) -> str:
    if not best["calibration"]:
        return "From the first trial on, with no calibration"
    if evaluation.settings["test_data"] and evaluation.unit != "subject":
        return "On recordings like the test data"
    units = format_calibration_size(evaluation, best["calibration"])
    return {
        "block": f"In the same session, after calibrating on {units}",
        "trial": f"After calibrating on the first {units}",
        "session": f"In another session, after calibrating on {units}",
        "subject": f"For a new subject, without calibration and with {units} in training",
    }[evaluation.unit]


def _describe_expected_score(evaluation: Comparison, row: pd.Series) -> str:
    metric, scorer = _get_leading_metric(evaluation), evaluation.scorer
    score = f"{format_metric(row, metric)} {METRICS[metric].phrase}"
    interval = format_interval(row, metric)
    chance = METRICS[metric].format_value(get_chance_level(row, metric))
    uncertainty = f"95% interval {interval}; " if interval else ""
    if "p_permutation" in row:
        uncertainty += f"permutation p {format_p_value(row['p_permutation'], '= ')}; "
    parts = [f"{score} ({uncertainty}chance {chance})"]
    if scorer.primary_metric == "itr":
        parts.append(f"{format_metric(row, 'itr')} bits/min at {row['seconds']:.2f} s per decision")
    if scorer.is_detection:
        parts.append(f"{format_metric(row, 'balanced_accuracy')} balanced accuracy")
    if scorer.positive_code is not None:
        parts.append(
            f"a sensitivity to {evaluation.labels[scorer.positive_code]} of "
            f"{format_metric(row, 'sensitivity')} at a specificity of "
            f"{format_metric(row, 'specificity')}"
        )
    if "false_commands" in row:
        parts.append(f"a command in {format_metric(row, 'false_commands')} of idle trials")
    return " and ".join(parts) + "."


def _describe_label_bias(evaluation: Comparison) -> str:
    if not (n_self_labeled := evaluation.settings.get("n_self_labeled")):
        return ""
    return (
        f"That is optimistic: {n_self_labeled} of {len(evaluation.trials)} labels are the "
        "speller's own selections, and the mistakes that the subject deleted are not scored. For "
        "an unbiased score, record a session with --copy."
    )


def _describe_coverage(best: pd.Series) -> str:
    if best["coverage"] > 0.9995:
        return ""
    return f"It gave no decision on {1 - best['coverage']:.1%} of trials, which count as misses."


def _explain_wide_interval(evaluation: Comparison, best: pd.Series) -> str:
    """Explain how a method can beat chance although its interval includes chance."""
    if _is_interval_above_chance(evaluation, best) or "p_permutation" in best:
        return ""
    n_units = len(evaluation.get_unit_scores("accuracy"))
    units = format_count(n_units, "subject" if evaluation.n_subjects > 1 else "test block")
    return f"The interval is wide as it is based on {units}; the test over trials is significant."


def _describe_subject_range(evaluation: Comparison, best: pd.Series) -> str:
    if evaluation.is_pooled:
        return ""
    metric = _get_leading_metric(evaluation)
    scores = evaluation.select_results(best).groupby("subject")[metric].mean()
    low, high = map(METRICS[metric].format_value, (scores.min(), scores.max()))
    return f"The {len(scores)} subjects range from {low} to {high}."


def _describe_runner_up(evaluation: Comparison, best: pd.Series, second: pd.Series) -> str:
    primary_metric, tests = evaluation.scorer.primary_metric, evaluation.comparisons
    score = f"{format_metric(second, primary_metric)} {METRICS[primary_metric].phrase}"
    text = f"Next is {second['method']}, with {score}"
    if second["window"] != best["window"]:
        text += f" at {second['window']:g} s"
    if tests.empty:
        return text + "."
    is_pair = tests[["method", "against"]].isin([best["method"], second["method"]]).all(axis=1)
    is_same_setting = (tests["window"] == best["window"]) & (
        tests["calibration"] == best["calibration"]
    )
    if not (is_pair & is_same_setting).any():
        return text + "."
    test = tests[is_pair & is_same_setting].iloc[0]
    significance = "significant" if test["p_t_holm"] < _SIGNIFICANCE_LEVEL else "not significant"
    window_clause = "" if second["window"] == best["window"] else f" at {best['window']:g} s"
    return (
        f"{text}; the difference{window_clause} is {significance} (t-test p "
        f"{format_p_value(test['p_t_holm'], '= ')}, Wilcoxon p "
        f"{format_p_value(test['p_wilcoxon_holm'], '= ')}, after Holm's correction)."
    )


def _describe_most_accurate(evaluation: Comparison, best: pd.Series) -> str:
    summary = evaluation.summary
    peers = summary[
        (summary[["n_people", "calibration"]] == best[["n_people", "calibration"]]).all(axis=1)
    ]
    most_accurate = peers.loc[peers["balanced_accuracy"].idxmax()]
    if (
        evaluation.scorer.primary_metric != "itr"
        or most_accurate["balanced_accuracy"] < best["balanced_accuracy"] + 0.03
    ):
        return ""
    return (
        f"If accuracy matters more than speed, {most_accurate['method']} at "
        f"{most_accurate['window']:g} s reaches "
        f"{format_metric(most_accurate, 'balanced_accuracy')}."
    )


def _describe_smallest_calibration(evaluation: Comparison, best: pd.Series) -> str:
    summary, primary_metric = evaluation.summary, evaluation.scorer.primary_metric
    smallest = summary[summary["calibration"] == summary["calibration"].min()]
    top = smallest.loc[smallest[primary_metric].idxmax()]
    if top["calibration"] == best["calibration"]:
        return ""
    size = format_calibration_size(evaluation, top["calibration"])
    condition = f"With only {size}" if top["calibration"] else "Without calibration"
    return (
        f"{condition}, the best is {top['method']} at {top['window']:g} s, with "
        f"{format_metric(top, primary_metric)} {METRICS[primary_metric].phrase}."
    )


def _describe_selection_bias(evaluation: Comparison, best: pd.Series) -> str:
    """Estimate the bias of selecting on the test set, by leave-one-unit-out selection."""
    by_unit = evaluation.get_unit_scores(evaluation.paired_test_metric)
    scores = by_unit.xs(best["calibration"], axis=1, level="calibration").dropna(axis=1).to_numpy()
    if min(scores.shape) < 2:
        return ""
    unit = "subject" if evaluation.n_subjects > 1 else "test block"
    selected = (scores.sum(axis=0) - scores).argmax(axis=1)
    if len(set(selected)) == 1:
        return f"The same setting is best with any one {unit} left out."
    metric = METRICS[evaluation.paired_test_metric]
    nested_score = metric.format_value(scores[np.arange(len(scores)), selected].mean())
    return (
        f"Selecting the best of {scores.shape[1]} settings biases its score upward: selected "
        f"without each {unit} in turn, the best setting gives that {unit} {nested_score} "
        f"{metric.phrase} on average."
    )
