"""Scalp maps: electrodes on a head seen from above, with the nose at the top."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.patheffects import withStroke
from scipy.spatial.distance import pdist

from inion.core.channels import get_channel_positions
from inion.core.errors import DataError, format_list
from inion.core.recording import Array
from inion.evaluation.figures.style import GREY, truncate_label

_MAX_LABELLED_CHANNELS = 32
_HEAD_RADIUS = 1.2  # in units of the angle from Cz to Oz


def project_to_scalp(ch_names: Sequence[str]) -> Array:
    """Return positions `(n_channels, 2)`: Cz at the origin; Fpz, T7, T8 and Oz near radius 1."""
    equator, vertex = (
        get_channel_positions(["T7", "T8", "Fpz", "Oz"]),
        get_channel_positions(["Cz"])[0],
    )
    centre = equator.mean(axis=0)
    axes = np.stack([equator[1] - equator[0], equator[2] - equator[3], 2 * (vertex - centre)]) / 2
    x, y, z = ((get_channel_positions(ch_names) - centre) @ np.linalg.inv(axes)).T
    if np.isnan(x).all():
        raise DataError(
            f"A scalp map needs channels with 10-05 names, but they are {format_list(ch_names)}. "
            "Rename them with `rename_channels`.",
            parameter="rename_channels",
        )
    azimuth, radius = np.arctan2(y, x), np.arctan2(np.hypot(x, y), z) / (np.pi / 2)
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth)], axis=1)


def draw_head(ax: Axes) -> None:
    angles = np.linspace(0, 2 * np.pi, 100)
    ax.plot(_HEAD_RADIUS * np.cos(angles), _HEAD_RADIUS * np.sin(angles), color=GREY, linewidth=1)
    ax.plot([-0.14, 0, 0.14], np.add(_HEAD_RADIUS, [-0.01, 0.13, -0.01]), color=GREY, linewidth=1)
    ax.set(xlim=(-1.35, 1.35), ylim=(-1.35, 1.4), aspect="equal")
    ax.set_axis_off()


def draw_values(ax: Axes, ch_names: Sequence[str], values: Array, **colour_options: Any) -> Any:
    """Draw one disc per electrode, without interpolation, which is unreliable for few channels."""
    xy = project_to_scalp(ch_names)
    has_position = ~np.isnan(xy[:, 0])
    distances = pdist(xy[has_position])
    size = float(np.clip(distances[distances > 0].min(initial=1), 0.15, 0.24))
    discs = EllipseCollection(
        size,
        size,
        0,
        units="xy",
        offsets=xy[has_position],
        offset_transform=ax.transData,
        **colour_options,
    )
    discs.set(array=values[has_position], edgecolor=GREY, linewidth=0.3)
    ax.add_collection(discs)
    if len(ch_names) <= _MAX_LABELLED_CHANNELS:
        for name, (x, y) in zip(np.array(ch_names)[has_position], xy[has_position], strict=True):
            text = ax.text(
                x, y - 0.4 * size, truncate_label(name, 7), size=5.5, ha="center", va="top"
            )
            text.set_path_effects([withStroke(linewidth=1.2, foreground="white")])
    draw_head(ax)
    return discs
