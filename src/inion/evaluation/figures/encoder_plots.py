"""Figures of pre-training, drawn from encoder files without PyTorch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from inion.core.errors import DataError, ParameterError
from inion.evaluation.figures.scalp import draw_head, project_to_scalp
from inion.evaluation.figures.style import (
    GREY,
    add_legend,
    apply_style,
    create_panels,
    get_series_style,
)
from inion.nn.encoders.builtin_files import find_builtin_encoder
from inion.serialization.model_file import read_model_file

_TITLES = {
    "loss": "Loss",
    "alignment": "Alignment loss",
    "reconstruction": "Reconstruction loss",
    "spectrum": "Spectrum loss",
    "channel_spectrum": "Spectrum loss of the channel tokens",
    "spread": "Feature spread (0 is collapse)",
}


class PowerLaw(NamedTuple):
    """The terms of y = factor · x^exponent.

    Attributes
    ----------
    factor, exponent : float
    r_squared : float
    """

    factor: float
    exponent: float
    r_squared: float  # of the linear fit in log-log space


def fit_power_law(x: Sequence[float], y: Sequence[float]) -> PowerLaw:
    """Fit y = factor · x^exponent by least squares in log-log space.

    Parameters
    ----------
    x, y : sequence of float
        Positive, of equal length, with at least two distinct `x`.

    Returns
    -------
    PowerLaw
    """
    if len(x) != len(y) or len(set(x)) < 2 or not min(*x, *y) > 0:
        raise ParameterError(
            f"A power law needs positive scores at two sizes or more, but the scores are {list(y)} "
            f"and the sizes {list(x)}."
        )
    exponent, offset = np.polyfit(np.log(x), np.log(y), 1)
    residual, total = np.var(np.log(y) - exponent * np.log(x)), np.var(np.log(y))
    return PowerLaw(float(np.exp(offset)), float(exponent), float(1 - residual / (total or 1)))


@apply_style
def scaling_law(
    sizes: Sequence[float], scores: Mapping[str, Sequence[float]], of: str = "Parameters"
) -> Figure:
    """Plot each metric against `sizes`, with its fitted power law.

    Parameters
    ----------
    sizes : sequence of float
    scores : mapping of str to sequence of float
        One value per size, by metric name. Each metric gets a panel.
    of : str
        The label of the x axis.

    Returns
    -------
    Figure
    """
    figure, axes = create_panels(len(scores), 4.2, 3.0)
    grid = np.geomspace(min(sizes), max(sizes), 30)
    for ax, (name, values) in zip(axes, scores.items(), strict=True):
        law = fit_power_law(sizes, values)
        ax.plot(grid, law.factor * grid**law.exponent, "--", color=GREY)
        ax.plot(sizes, values, linestyle="", **get_series_style(0))
        title = f"{law.factor:.3g} · x^{law.exponent:.3f}"
        if len(sizes) > 2:
            title += f"  (R² {law.r_squared:.2f})"
        # wide, so that noise does not resemble a trend
        limits = 0.9 * min(values), 1.1 * max(values)
        ax.set(xscale="log", xlabel=of, ylabel=name, title=title, ylim=limits)
        ax.set_xlim(min(sizes) / 1.5, max(sizes) * 1.5)
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter(EngFormatter() if max(sizes) > 1e3 else "{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    return figure


@apply_style
def pretraining_curves(encoders: str | Path | Mapping[str, str | Path]) -> Figure:
    """Plot the validation losses and the feature spread against the training step.

    Parameters
    ----------
    encoders : path, or mapping of str to path
        One file from `inion.pretrain`, or several by name.

    Returns
    -------
    Figure
    """
    files = encoders if isinstance(encoders, Mapping) else {Path(encoders).stem: encoders}
    histories = {name: read_validation_history(path) for name, path in files.items()}
    keys = [key for key in _TITLES if all(key in history for history in histories.values())]
    keys = keys[1:] if "alignment" in keys else keys
    figure, axes = create_panels(len(keys), 4.3, 2.5, per_row=2)
    for ax, key in zip(axes, keys, strict=True):
        for index, history in enumerate(histories.values()):
            ax.plot(history["step"], history[key], markersize=3, **get_series_style(index))
        ax.set(xlabel="Step", title=_TITLES[key], ylim=(0, 1.1 * ax.dataLim.ymax))
    add_legend(figure, axes[0].lines, list(histories))
    return figure


@apply_style
def channel_similarity(encoder: str | Path, strong: float = 0.3, weak: float = 0.1) -> Figure:
    """Connect the channels with similar embeddings on a scalp map.

    Parameters
    ----------
    encoder : str or Path
        An EEGPT encoder file.
    strong, weak : float
        The cosine similarities above which a solid and a dashed line are drawn.

    Returns
    -------
    Figure
    """
    content = read_encoder_content(encoder)
    names, table = list(content["channel_indices"]), content["weights"]["channels"]
    vectors = table[list(content["channel_indices"].values())]
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity, xy = np.triu(vectors @ vectors.T, 1), project_to_scalp(names)
    figure, (ax,) = create_panels(1, 4.6, 4.8)
    for low, high, style, alpha in (weak, strong, "--", 0.3), (strong, np.inf, "-", 0.9):
        pairs = np.argwhere((similarity > low) & (similarity <= high))
        widths = 0.3 + 2 * similarity[tuple(pairs.T)]
        line_style: Any = {
            "linestyles": style,
            "alpha": alpha,
            "color": get_series_style(0)["color"],
        }
        ax.add_collection(LineCollection(list(xy[pairs]), linewidths=widths, **line_style))
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": GREY, "linewidth": 0.5}
    for name, (x, y) in zip(names, xy, strict=True):
        if not np.isnan(x):
            ax.text(
                x, y, name, size=8 if len(names) < 33 else 6, ha="center", va="center", bbox=box
            )
    ax.set_title(f"Cosine similarity: solid above {strong:g}, dashed above {weak:g}")
    draw_head(ax)
    return figure


def read_encoder_content(path: str | Path) -> dict[str, Any]:
    return read_model_file(find_builtin_encoder(path) or path, "encoder")[1]


def read_validation_history(path: str | Path) -> dict[str, list[float]]:
    history = read_encoder_content(path).get("history")
    if not history:
        raise DataError(f"{path} holds no training history. Use a file from `inion pretrain`.")
    return history["validation"]
