"""Figures of an `Evaluation`. Each method is at its best setting, unless that is an axis."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from inion.core.errors import check_choice
from inion.evaluation.figures.style import (
    GREY,
    add_legend,
    apply_style,
    create_panels,
    get_series_style,
    truncate_label,
)
from inion.evaluation.formatting import (
    METRICS,
    format_calibration_size,
    get_calibration_title,
    get_chance_level,
)
from inion.evaluation.scores.comparison import Comparison, get_setting, rank_methods

_MAX_CURVES = 8
_MAX_PANELS = 3
_MAX_ANNOTATED_CLASSES = 12


@apply_style
def people(evaluation: Comparison) -> Figure:
    """Plot the score of each subject (or block of one subject), the mean and its 95% interval.

    Parameters
    ----------
    evaluation : Evaluation

    Returns
    -------
    Figure
    """
    ranked = rank_methods(evaluation)
    metrics = _select_metrics(evaluation, evaluation.per_subject_metric)
    figure, axes = create_panels(len(metrics), 8.6 / len(metrics), 0.8 + 0.38 * len(ranked))
    for ax, metric in zip(axes, metrics, strict=True):
        scores = evaluation.get_unit_scores(metric)
        for index, (_, row) in enumerate(ranked.iterrows()):
            unit_scores = scores[get_setting(row)]
            colour = _get_method_style(evaluation, row["method"])["color"]
            jitter = index + np.linspace(-0.2, 0.2, len(unit_scores))
            ax.scatter(unit_scores, jitter, 16, colour, alpha=0.55, linewidths=0, clip_on=False)
            ax.hlines(index, row[f"{metric}_low"], row[f"{metric}_high"], "black", linewidth=1)
            ax.plot(row[metric], index, "|", color="black", markersize=13, markeredgewidth=2)
        names = [_format_title(evaluation, row) for _, row in ranked.iterrows()]
        ax.set_yticks(range(len(names)), names if ax is axes[0] else [""] * len(names))
        ax.set_ylim(len(names) - 0.5, -0.5)
        _configure_score_axis(ax, "x", metric, ranked["chance"].iloc[0])
    return figure


@apply_style
def curves(evaluation: Comparison, along: str = "window") -> Figure:
    """Plot scores against the window length or the calibration size, with 95% intervals.

    Parameters
    ----------
    evaluation : Evaluation
    along : {"window", "calibration"}

    Returns
    -------
    Figure
    """
    check_choice("axis", along, ["window", "calibration"])
    summary, metrics = evaluation.summary, _select_metrics(evaluation)
    fixed = "calibration" if along == "window" else "window"
    figure, axes = create_panels(len(metrics), 8.6 / len(metrics), 3.1)
    best, lines = rank_methods(evaluation).head(_MAX_CURVES), []
    ticks, size_unit = np.unique(summary[along]), get_calibration_title(evaluation).lower()
    offsets = (np.arange(len(best)) - (len(best) - 1) / 2) * np.ptp(ticks) * 0.012
    for (_, row), offset in zip(best.iterrows(), offsets, strict=True):
        rows = summary[(summary["method"] == row["method"]) & (summary[fixed] == row[fixed])]
        rows, style = rows.sort_values(along), _get_method_style(evaluation, row["method"])
        for ax, metric in zip(axes, metrics, strict=True):
            bounds = rows[f"{metric}_low"], rows[f"{metric}_high"]
            ax.vlines(rows[along] + offset, *bounds, style["color"], alpha=0.35)
            (line,) = ax.plot(rows[along] + offset, rows[metric], markersize=4.5, **style)
        lines.append(line)
    for ax, metric in zip(axes, metrics, strict=True):
        _configure_score_axis(ax, "y", metric, summary["chance"].iloc[0])
        ax.set_xlabel("Window (s)" if along == "window" else f"Calibration: {size_unit}")
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    names = [
        row["method"] if along == "window" else _format_title(evaluation, row)
        for _, row in best.iterrows()
    ]
    add_legend(figure, lines, names)
    return figure


@apply_style
def use(evaluation: Comparison) -> Figure:
    """Plot scores against the number of test trials decoded so far, for each calibration size.

    Parameters
    ----------
    evaluation : Evaluation

    Returns
    -------
    Figure
    """
    table, metrics = evaluation.by_use, _select_metrics(evaluation)
    table = table.merge(rank_methods(evaluation)[["method", "window"]])
    groups = list(table.groupby(["method", "calibration"], sort=False))[:_MAX_CURVES]
    figure, axes = create_panels(len(metrics), 8.6 / len(metrics), 3.1)
    for ax, metric in zip(axes, metrics, strict=True):
        lines = [
            ax.plot(rows["trials_used"], rows[metric], markersize=4.5, **get_series_style(index))[0]
            for index, (_, rows) in enumerate(groups)
        ]
        ax.set(xlabel="Trials decoded", xlim=(0, None))
        _configure_score_axis(ax, "y", metric, evaluation.summary["chance"].iloc[0])
    names = [
        f"{name}, {format_calibration_size(evaluation, size) if size else 'no calibration'}"
        for (name, size), _ in groups
    ]
    add_legend(figure, lines, names)
    return figure


@apply_style
def confusion(evaluation: Comparison) -> Figure:
    """Plot the row-normalised confusion matrices of the best methods, in per cent.

    Parameters
    ----------
    evaluation : Evaluation

    Returns
    -------
    Figure
    """
    names = [truncate_label(label, 14) for label in evaluation.labels]
    ranked = rank_methods(evaluation).head(_MAX_PANELS if len(names) < 8 else 2)
    panel_size = min(2.4 + 0.16 * len(names), 4.3)
    figure, axes = create_panels(len(ranked), panel_size, panel_size)
    tick_indices = np.arange(0, len(names), -(-len(names) // 20))
    is_crowded = len(names) > 5 or len("".join(names)) > 24
    for ax, (_, row) in zip(axes, ranked.iterrows(), strict=True):
        percentages, columns = 100 * evaluation.compute_confusion(row), [*tick_indices, len(names)]
        if not percentages[:, -1].any():
            percentages, columns = percentages[:, :-1], columns[:-1]
        ax.imshow(percentages, "Blues", vmin=0, vmax=100)
        ax.set_xticks(
            columns, np.take([*names, "(none)"], columns), rotation=90 * is_crowded, size=8
        )
        ax.set_yticks(tick_indices, np.take(names, tick_indices), size=8)
        ax.set(title=_format_title(evaluation, row), xlabel="Predicted", ylabel="True")
        for true_code, predicted_code in (
            np.argwhere(percentages >= 0.5) if len(names) <= _MAX_ANNOTATED_CLASSES else ()
        ):
            percentage = percentages[true_code, predicted_code]
            colour = "white" if percentage > 55 else "black"
            ax.text(
                predicted_code,
                true_code,
                f"{percentage:.0f}",
                color=colour,
                size=8,
                ha="center",
                va="center",
            )
    return figure


@apply_style
def reliability(evaluation: Comparison) -> Figure:
    """Plot the reliability diagrams (accuracy against confidence) of the best methods.

    Parameters
    ----------
    evaluation : Evaluation

    Returns
    -------
    Figure
    """
    ranked = rank_methods(evaluation).head(_MAX_PANELS)
    figure, axes = create_panels(len(ranked), 2.85, 2.85)
    for ax, (_, row) in zip(axes, ranked.iterrows(), strict=True):
        confidence, accuracy, counts = evaluation.pool_decisions(row).compute_reliability_curve()
        colour = _get_method_style(evaluation, row["method"])["color"]
        ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8)
        ax.scatter(confidence, accuracy, 6 + 300 * counts / counts.sum(), colour, clip_on=False)
        ax.set(xlim=(0, 1), ylim=(0, 1.03), xlabel="Confidence", ylabel="Accuracy")
        ax.set_title(_format_title(evaluation, row), pad=10)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _select_metrics(evaluation: Comparison, metric: str = "") -> list[str]:
    """Return `metric` (by default the primary one), followed by ITR where that is defined.

    If `metric` is ITR, the balanced accuracy comes first.
    """
    metric = metric or evaluation.scorer.primary_metric
    first = "balanced_accuracy" if metric == "itr" else metric
    return [first, "itr"] if "itr" in evaluation.summary else [first]


def _get_method_style(evaluation: Comparison, method: str) -> dict[str, Any]:
    return get_series_style(list(evaluation.summary["method"].unique()).index(method))


def _format_title(evaluation: Comparison, row: pd.Series) -> str:
    return truncate_label(evaluation.format_title(row), 40)


def _configure_score_axis(ax: Axes, axis: str, metric: str, chance: float) -> None:
    ax.set(**{f"{axis}label": METRICS[metric].title})
    ax.grid(axis="x" if axis == "x" else "y")
    if metric == "itr":
        ax.set(**{f"{axis}lim": (0, None)})
        return
    chance_level = get_chance_level({"chance": chance}, metric)
    (ax.axvline if axis == "x" else ax.axhline)(
        chance_level, color=GREY, linestyle="--", linewidth=0.8
    )
    minimum = min(getattr(ax.dataLim, f"{axis}min"), chance_level)
    ax.set(**{f"{axis}lim": (minimum - 0.05, 1.02)})
    if METRICS[metric].format_spec.endswith("%"):
        getattr(ax, f"{axis}axis").set_major_formatter(PercentFormatter(1, decimals=0))
