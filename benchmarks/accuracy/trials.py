"""Selecting and scoring trials."""

from dataclasses import replace

import numpy as np
import pandas as pd

from inion.core.recording import Recording

HIGH_CONFIDENCE = 0.9
KEYPAD_TRIAL_SECONDS = 1.135  # calibration trials end this long after their onset


def select_trials(recording: Recording, rows: slice | np.ndarray) -> Recording:
    return replace(recording, events=recording.events[rows])


def select_blocks(epochs: Recording, indices: list[int], duration: float = 0.0) -> Recording:
    """Select blocks by zero-based index. A `duration` in seconds truncates each trial."""
    events = epochs.events[np.isin(np.unique(epochs.events.block, return_inverse=True)[1], indices)]
    return replace(epochs, events=replace(events, duration=np.full(len(events), duration)))


def is_correct(table: pd.DataFrame) -> pd.Series:
    """A trial without a decision is incorrect."""
    return table["predicted"] == table["label"]


def is_confident_error(table: pd.DataFrame) -> pd.Series:
    return ~is_correct(table) & (table["confidence"] > HIGH_CONFIDENCE) & (table["reason"] == "")


def format_blocks(count: int) -> str:
    return f"{count} block{'s' * (count != 1)}"
