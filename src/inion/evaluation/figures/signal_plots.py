"""Figures of the signal: class averages, activation patterns and hypnograms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inion.core.channels import get_channel_positions
from inion.core.errors import DataError
from inion.core.recording import Array
from inion.estimators.decoder import Decoder
from inion.estimators.interpretation import require_patterns
from inion.estimators.mne_annotations import require_single_recording
from inion.evaluation.class_averages import ClassAverages
from inion.evaluation.figures.scalp import draw_values
from inion.evaluation.figures.style import (
    GREY,
    add_legend,
    apply_style,
    create_panels,
    get_series_style,
    truncate_label,
)
from inion.evaluation.scores.comparison import Comparison
from inion.io.events.labels import normalise_label
from inion.paradigms.task import Task

_MAX_CLASSES = 8
_MAX_MAPS = 4
_DECIBELS_PER_LOG_UNIT = 10 / np.log(10)  # per unit of natural logarithm
_STAGE_ORDER = "w", "wake", "rem", "r", "n1", "n2", "n3"  # the conventional order, from the top


@apply_style
def responses(evaluation: Comparison) -> Figure:
    """Plot each class's evoked response or spectrum, with scalp maps at the largest contrast.

    Trials with artefacts are rejected, and each subject is averaged first. Bands are 95% intervals
    over subjects, or over the trials of a single subject.

    Parameters
    ----------
    evaluation : Evaluation

    Returns
    -------
    Figure
    """
    task, averages, _ = evaluation.overview
    return _plot_class_patterns(averages, "mean", task, evaluation.labels)


@apply_style
def patterns(decoder: Decoder, kind: str = "haufe") -> Figure:
    """Plot each class's pattern in a decoder's training data, with scalp maps.

    Parameters
    ----------
    decoder : Decoder
    kind : {"haufe", "mean"}
        As in `Decoder.patterns`.

    Returns
    -------
    Figure
    """
    model = decoder.model_
    task, stored = model.task, require_patterns(model.patterns, kind)
    axis = stored.get("frequencies", task.tmin + np.arange(task.n_window) / task.sfreq)
    averages = ClassAverages(axis, "frequencies" in stored, stored[kind], stored["counts"])
    return _plot_class_patterns(averages, kind, task, model.labels)


@apply_style
def hypnogram(decisions: pd.DataFrame) -> Figure:
    """Plot the predicted and any reference sleep stages, above each stage's probability.

    Parameters
    ----------
    decisions : DataFrame
        From `Decoder.decide`, of one recording.

    Returns
    -------
    Figure
    """
    table = require_single_recording(decisions)
    names = [column[2:] for column in table.columns if column.startswith("p_")]
    if not names or table["seconds"].isna().all():
        raise DataError("A hypnogram needs a table from `decide` with at least one decision.")
    stages = sorted({*names, *table["label"].astype(str)} - {""}, key=_make_stage_sort_key)
    epoch_seconds = min(table["seconds"].max(), np.diff(table["onset"]).min(initial=np.inf))
    unit, seconds_per_unit = ("Hours", 3600) if table["onset"].max() > 7200 else ("Minutes", 60)
    # Three points per epoch: its start, its end, and NaN if a gap follows.
    times = (
        np.add.outer(table["onset"].to_numpy(), [0, epoch_seconds, epoch_seconds]).ravel()
        / seconds_per_unit
    )
    gap_mask = np.ones((len(table), 3))
    gap_mask[:-1, 2] = np.where(np.diff(table["onset"]) > 1.01 * epoch_seconds, np.nan, 1)
    figure = Figure((8.6, 4.0), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    stage_indices = {stage: index for index, stage in enumerate(stages)}
    lines = {}
    for title, column, style in (
        ("Scored", "label", {"color": "#c7ccd4", "linewidth": 4}),
        ("Decoded", "predicted", {"color": "black", "linewidth": 1}),
    ):
        levels = table[column].astype(str).map(stage_indices).to_numpy(float)
        if not np.isnan(levels).all():
            (lines[title],) = top.plot(times, (levels[:, None] * gap_mask).ravel(), **style)
    top.set_yticks(range(len(stages)), map(truncate_label, stages))
    top.set_ylim(len(stages) - 0.6, -0.4)
    names.sort(key=_make_stage_sort_key, reverse=True)
    probabilities = [(table[f"p_{name}"].to_numpy()[:, None] * gap_mask).ravel() for name in names]
    colours = [get_series_style(stage_indices[name])["color"] for name in names]
    layers = bottom.stackplot(times, *probabilities, colors=colours, linewidth=0)
    bottom.set(xlabel=unit, ylabel="Probability", ylim=(0, 1), xlim=times[[0, -1]])
    add_legend(figure, [*lines.values(), *layers[::-1]], [*lines, *names[::-1]])
    return figure


def _make_stage_sort_key(stage: str) -> tuple[int, str]:
    key = normalise_label(stage)
    return _STAGE_ORDER.index(key) if key in _STAGE_ORDER else len(_STAGE_ORDER), stage


def _plot_class_patterns(
    averages: ClassAverages, kind: str, task: Task, labels: Sequence[Any]
) -> Figure:
    codes = np.flatnonzero(averages.trial_counts)[:_MAX_CLASSES]
    axis, is_power = averages.axis, averages.is_spectrum
    scale, in_band = 1.0, np.ones(len(axis), bool)
    if is_power:
        low, high = task.paradigm.band
        low = min(low, 1) if task.paradigm.windowing.is_sustained else low / 2
        scale, in_band = _DECIBELS_PER_LOG_UNIT, (low <= axis) & (axis <= min(high, 45))
    values, axis = scale * averages.mean[codes][..., in_band], axis[in_band]
    contrast = values - values.mean(axis=0) if kind == "mean" else values
    # Normalise by each channel's noise, so that a noisy channel is not selected as the effect.
    effect = contrast * (is_power | (axis >= task.tmin - 1e-9))
    if averages.variance is not None:
        noise = averages.variance[codes][..., in_band].mean(axis=(0, 2))
        effect = effect / np.sqrt(np.where(noise > 1e-12 * noise.max(), noise, np.inf))[:, None]
    channel = int((effect**2).sum(axis=(0, 2)).argmax())
    has_maps = np.isfinite(get_channel_positions(task.ch_names)[:, 0]).sum() > 1
    figure, (ax,) = create_panels(1, 8.6, 5.2 if has_maps else 3.0)
    lines = []
    for index, (code, curve) in enumerate(zip(codes, values[:, channel], strict=True)):
        colour = get_series_style(index)["color"]
        lines += ax.plot(axis, curve, color=colour, linewidth=1.3)
        if averages.margin is not None:
            margin = scale * averages.margin[code, channel, in_band]
            alpha = 0.3 / max(len(codes), 2)
            ax.fill_between(axis, curve - margin, curve + margin, color=colour, alpha=alpha, lw=0)
    if averages.baseline:
        ax.axvspan(*averages.baseline, color=GREY, alpha=0.1, linewidth=0, zorder=0)
        ax.text(
            averages.baseline[0],
            0.98,
            " Baseline",
            color=GREY,
            va="top",
            transform=ax.get_xaxis_transform(),
        )
    unit = "dB" if is_power else "µV"
    ax.set(xlabel="Hz" if is_power else "Seconds after the event", ylabel=unit)
    title = f"{truncate_label(task.ch_names[channel])}, where the classes differ most"
    ax.set_title(title + _format_sample(averages))
    ax.margins(x=0)
    ax.grid()
    names = [truncate_label(labels[code]) for code in codes]
    counts = averages.trial_counts[codes]
    add_legend(
        figure, lines, [f"{name} (n = {n:.0f})" for name, n in zip(names, counts, strict=True)]
    )
    if has_maps:
        grid = figure.add_gridspec(2, min(len(codes), _MAX_MAPS), height_ratios=[1, 1.1])
        ax.set_subplotspec(grid[0, :])
        maps = [figure.add_subplot(grid[1, column]) for column in range(grid.ncols)]
        adds_power = task.paradigm.response.has_stimuli and is_power
        peaks = (effect if adds_power else effect**2).sum(axis=1).argmax(axis=1)
        titles = [
            f"{name} at {axis[peak]:.3g} {'Hz' if is_power else 's'}"
            for name, peak in zip(names, peaks, strict=True)
        ]
        _draw_scalp_maps(maps, contrast[np.arange(len(codes)), :, peaks], titles, task)
        title = f"{unit} against the mean of all" if kind == "mean" else unit
        figure.colorbar(maps[0].collections[0], ax=maps, shrink=0.8, label=title)
    return figure


def _format_sample(averages: ClassAverages) -> str:
    """Return the title's second line: the unit of the interval, and the rejection count."""
    if averages.margin is None:
        return ""
    n_trials = averages.trial_counts.sum() + averages.n_rejected
    units = f"{averages.n_subjects} subjects" if averages.n_subjects > 1 else "trials"
    return f"\n95% interval over {units}; {averages.n_rejected} of {n_trials} trials rejected"


def _draw_scalp_maps(axes: Sequence[Axes], values: Array, titles: list[str], task: Task) -> None:
    """Draw `values`, `(n_classes, n_channels)`, on one colour scale."""
    limit = float(np.abs(values[: len(axes)]).max()) or 1.0
    for ax, class_values, title in zip(axes, values, titles, strict=False):
        draw_values(ax, task.ch_names, class_values, cmap="RdBu_r", clim=(-limit, limit))
        ax.set_title(title, color=GREY)
