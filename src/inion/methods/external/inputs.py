"""The input of a user's model: the window in microvolts, optionally band-passed."""

from typing import Any

import numpy as np

from inion.core.errors import ParameterError
from inion.paradigms.task import Task
from inion.preprocessing.filters import FilterBank, Tensor, split_bands


def parse_band(band: Any, sfreq: float) -> tuple[float, float] | None:
    """Return the edges in Hz, from a pair or from text such as "8-30"."""
    if band is None:
        return None
    try:
        low, high = map(float, band.split("-") if isinstance(band, str) else band)
    except (TypeError, ValueError):
        low = high = np.nan
    if not 0 < low < min(high, 0.45 * sfreq):
        raise ParameterError(
            f"band is {band!r}, but must be a low and a high edge in Hz, such as 8-30, with the "
            f"low edge below {0.45 * sfreq:g} Hz.",
            parameter="band",
        )
    return low, high


def extract_filtered_windows(X: Tensor, task: Task, band: tuple[float, float] | None) -> Tensor:
    """Filter each padded window separately, and drop the filter padding."""
    if band is None:
        return X[..., task.n_lead : task.n_times]
    bank = FilterBank(task.sfreq, (band,), task.mains, task.n_lead)
    return split_bands(bank, X[..., : task.n_times])[:, 0, :, :]
