"""The library versions and folds of an evaluation, as JSON data."""

import json
import platform
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from inion import __version__
from inion.core.recording import Indices
from inion.evaluation.protocol.splits import Fold

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "mne", "torch")


def get_versions() -> dict[str, str]:
    libraries = {
        name: version(name) for name in _LIBRARIES if name != "torch" or name in sys.modules
    }
    return {"inion": __version__, "python": platform.python_version()} | libraries


def serialize_folds(folds: Sequence[Fold], trials: pd.DataFrame) -> list[dict[str, Any]]:
    columns = {name: column.to_numpy() for name, column in trials.items()}  # faster to index
    return [
        {
            "subject": fold.subject or None,
            "fold": fold.fold_index + 1,
            "calibration": fold.n_units,
            "n_surplus": fold.n_surplus,
            "n_gap": fold.n_gap,
            "train": _serialize_trials(fold.train, columns),
            "test": _serialize_trials(fold.test, columns),
        }
        for fold in folds
    ]


def _serialize_trials(rows: Indices, trials: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """Return one record per recording: its origin, and the first and last onset of each run.

    A run is a sequence of consecutive rows.
    """
    records: list[dict[str, Any]] = []
    if not len(rows):
        return records
    for indices in np.split(rows, np.flatnonzero(np.diff(trials["recording"][rows])) + 1):
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        records.append(
            {
                "recording": trials["name"][indices[0]],
                "subject": trials["subject"][indices[0]],
                "session": trials["session"][indices[0]],
                "blocks": list(dict.fromkeys(trials["block"][indices])),
                "n_trials": len(indices),
                "onsets": [trials["onset"][run[[0, -1]]].round(6) for run in runs],
            }
        )
    return records


def to_json_data(content: dict[str, Any]) -> dict[str, Any]:
    """Convert tables to lists of rows, arrays to lists, and other objects to strings."""
    return json.loads(json.dumps(content, default=_to_json_value))


def _to_json_value(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.astype(object).where(value.notna(), None).to_dict("records")
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
