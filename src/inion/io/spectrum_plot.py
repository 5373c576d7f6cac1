"""The spectrum plot of `inion inspect`."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inion.core.errors import DataError
from inion.io.files.atomic import atomic_write
from inion.io.recording_inspection import Inspection

_MAX_PANELS, _MAX_LEGEND_ENTRIES, _MAX_FREQUENCY_HZ = 12, 10, 100.0


def plot_spectra(inspections: Sequence[Inspection], path: Path) -> None:
    """Save one panel per recording, or above `_MAX_PANELS` one median spectrum per recording."""
    inspections = [inspection for inspection in inspections if inspection.power.any()]
    if not inspections:
        raise DataError("No recording holds EEG, so there is no spectrum to plot.")
    n_panels = len(inspections) if len(inspections) <= _MAX_PANELS else 1
    n_columns = min(n_panels, 3)
    n_rows = math.ceil(n_panels / n_columns)
    figure = Figure(figsize=(2 + 5 * n_columns, 1 + 3 * n_rows), layout="constrained")
    panels = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(n_panels)]
    if n_panels == len(inspections):
        for axes, inspection in zip(panels, inspections, strict=True):
            names = inspection.recording.ch_names if inspection.recording else ()
            channels = zip(names, inspection.power, strict=True)
            _draw_spectra(
                axes,
                inspection.name,
                [(name, inspection.frequencies, power) for name, power in channels],
            )
    else:
        lines = [
            (inspection.name, inspection.frequencies, np.median(inspection.power, axis=0))
            for inspection in inspections
        ]
        _draw_spectra(
            panels[0], f"The median channel of each of {len(inspections)} recordings", lines
        )
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)


def _draw_spectra(axes: Axes, title: str, lines: list[tuple[str, np.ndarray, np.ndarray]]) -> None:
    lines = [line for line in lines if line[2].any()]
    style = {} if len(lines) <= _MAX_LEGEND_ENTRIES else {"color": "C0", "alpha": 0.35}
    for name, frequencies, power in lines:
        in_range = (frequencies > 0) & (frequencies <= _MAX_FREQUENCY_HZ)
        label = name.replace("$", r"\$")  # disables mathtext
        axes.semilogy(frequencies[in_range], power[in_range], lw=0.9, label=label, **style)
    axes.set_title(title, parse_math=False, fontsize="medium")
    axes.set(xlabel="Frequency (Hz)", ylabel="Power (µV²/Hz)", xlim=(0, None))
    axes.grid(alpha=0.3)
    if not style:
        axes.legend(fontsize="small", ncols=2)
