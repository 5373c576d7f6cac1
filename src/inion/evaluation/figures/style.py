"""The style of all figures, applied without changing Matplotlib's global settings."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inion.core.errors import check_choice
from inion.io.files.atomic import atomic_write, check_writable

GREY = "#6b7280"
# Distinguishable with the common types of colour blindness.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#555555"]
_MARKERS = "osD^vP*"
_STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "text.parse_math": False,  # labels are the user's text
    "svg.fonttype": "none",
    "svg.hashsalt": "inion",
}


@contextmanager
def _use_style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG uses the viewer's fonts
        yield


apply_style = _use_style()  # as a decorator


def create_panels(
    n_panels: int, width: float, height: float, per_row: int = 4
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its axes, each of `width` by `height` inches."""
    n_columns, n_rows = min(n_panels, per_row), -(-n_panels // per_row)
    figure = Figure((width * n_columns, height * n_rows), layout="constrained")
    return figure, [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(n_panels)]


def get_series_style(index: int) -> dict[str, Any]:
    """Return the colour and marker of a series."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[object]) -> None:
    # Matplotlib drops a name that starts with an underscore.
    labels = [f" {truncate_label(name, 32)}" for name in names]
    figure.legend(handles, labels, loc="outside right upper")


def truncate_label(name: object, max_length: int = 20) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def save(figure: Figure, path: str | Path) -> None:
    """Write a figure, atomically.

    Parameters
    ----------
    figure : Figure
    path : str or Path
        Ends in .png, .svg or .pdf.
    """
    check_choice("figure format", Path(path).suffix.lower(), [".png", ".svg", ".pdf"])
    check_writable(path, "plot")
    with _use_style(), atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)


def to_data_uri(figure: Figure) -> str:
    """Return an SVG data URI for an `<img>`, which isolates the figure from the page."""
    buffer = io.BytesIO()
    with _use_style():
        figure.savefig(buffer, format="svg", dpi=130, metadata=dict.fromkeys(["Date", "Creator"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
