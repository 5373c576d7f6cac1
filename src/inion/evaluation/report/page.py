"""The self-contained HTML report."""

import json
from collections.abc import Mapping
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from inion.evaluation import formatting
from inion.evaluation.figures import score_plots, signal_plots
from inion.evaluation.figures.style import to_data_uri
from inion.evaluation.provenance import get_versions
from inion.evaluation.report.conclusion import build_conclusion
from inion.evaluation.scores.aggregation import SETTING_COLUMNS
from inion.evaluation.scores.comparison import Comparison, get_setting, rank_methods

_MAX_SUBJECT_TABLE_COLUMNS = 8
_MAX_TEST_ROWS = 200


def render_report(evaluation: Comparison, extra_figures: Mapping[str, Figure] | None = None) -> str:
    """Return the report as HTML. `extra_figures` are appended, by caption."""
    summary, ranked = evaluation.summary, rank_methods(evaluation)
    recommendation, *details = build_conclusion(evaluation)
    axes = [
        axis for axis in SETTING_COLUMNS[1:] if summary.groupby("method")[axis].nunique().max() > 1
    ]
    shows_adaptation = evaluation.settings["adapt"] or not summary["calibration"].all()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("inion.evaluation.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("page.html").render(
        evaluation=evaluation,
        recommendation=recommendation,
        details=details,
        protocol=formatting.describe_protocol(evaluation),
        notes=evaluation.notes + formatting.describe_skipped(evaluation),
        best=ranked.iloc[0],
        metrics=formatting.METRICS,
        summary=formatting.build_summary_table(evaluation),
        units="subjects" if evaluation.n_subjects > 1 else "test blocks",
        subject_figure=to_data_uri(score_plots.people(evaluation)),
        subject_table=_build_subject_table(evaluation, ranked.head(_MAX_SUBJECT_TABLE_COLUMNS)),
        curves={axis: to_data_uri(score_plots.curves(evaluation, axis)) for axis in axes},
        adaptation_figure=to_data_uri(score_plots.use(evaluation)) if shows_adaptation else None,
        commands=formatting.build_commands_table(evaluation),
        responses=to_data_uri(signal_plots.responses(evaluation)),
        quality=_build_quality_table(evaluation, ranked.iloc[0]),
        tests=_build_tests_table(evaluation),
        confusion=to_data_uri(score_plots.confusion(evaluation)),
        reliability=to_data_uri(score_plots.reliability(evaluation)),
        extra_figures={
            title: to_data_uri(figure) for title, figure in (extra_figures or {}).items()
        },
        versions=get_versions(),
        recordings=evaluation.trials["name"].unique(),
        settings=json.dumps(evaluation.settings, indent=1, ensure_ascii=False, default=str),
    )


def _build_subject_table(evaluation: Comparison, ranked: pd.DataFrame) -> pd.DataFrame:
    """Return each method's score per unit, and the best method's p-value against chance."""
    metric, columns = formatting.METRICS[evaluation.per_subject_metric], {}
    by_unit = evaluation.get_unit_scores(evaluation.per_subject_metric)
    for _, row in ranked.iterrows():
        columns[evaluation.format_title(row)] = by_unit[get_setting(row)].map(metric.format_value)
    if not (evaluation.is_pooled and evaluation.n_subjects > 1):
        p_values = evaluation.get_unit_scores("p_chance")[get_setting(ranked.iloc[0])]
        columns[f"p against chance, {ranked['method'].iloc[0]}"] = p_values.map(
            formatting.format_p_value
        )
    unit_title = "Subject" if evaluation.n_subjects > 1 else "Test block"
    return pd.DataFrame(columns).reset_index(names=unit_title)


def _build_quality_table(evaluation: Comparison, best: pd.Series) -> pd.DataFrame:
    quality = evaluation.quality.set_index("subject")
    coverage = evaluation.select_results(best).groupby("subject")["coverage"].mean()
    format_percent = formatting.METRICS["coverage"].format_value
    columns = {
        "Most frequent faults": quality["faults"],
        "Trials without a fault": quality["sound"].map(format_percent),
        "Coverage": coverage.reindex(quality.index).map(format_percent),
    }
    return pd.DataFrame(columns).reset_index(names="Subject")


def _build_tests_table(evaluation: Comparison) -> pd.DataFrame:
    metric, rows = formatting.METRICS[evaluation.paired_test_metric], list[dict[str, Any]]()
    for _, test in evaluation.comparisons.head(_MAX_TEST_ROWS).iterrows():
        is_first_better = test["difference"] >= 0
        names = [test["method"], test["against"]]
        rows.append(
            {
                "Better": names[not is_first_better],
                "Worse": names[bool(is_first_better)],
                "Window (s)": f"{test['window']:g}",
                formatting.get_calibration_title(evaluation): test["calibration"],
                f"Difference in {metric.phrase}": metric.format_value(abs(test["difference"])),
                "Better in": f"{test['n_better' if is_first_better else 'n_worse']} of {test['n']}",
                "t-test p": formatting.format_p_value(test["p_t_holm"]),
                "Wilcoxon p": formatting.format_p_value(test["p_wilcoxon_holm"]),
            }
        )
    return pd.DataFrame(rows)
