"""Conversion of predictions to MNE annotations, such as a hypnogram."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from inion.core.errors import DataError, ParameterError
from inion.io.files.atomic import atomic_write, check_writable

OUTPUT_KIND = "file of decoded annotations"
_HEADER = "# MNE-Annotations\n# Decoded by Inion\n# onset, duration, description\n"


def annotations(decisions: pd.DataFrame, path: str | Path | None = None) -> Any:
    """Convert the predictions for one recording to annotations, one per decoded window.

    Parameters
    ----------
    decisions : DataFrame
        From `Decoder.decide`.
    path : path, optional
        A `.txt` file to write them to, which `mne.read_annotations` opens.

    Returns
    -------
    mne.Annotations
        Onsets are relative to the recording's first sample.
    """
    import mne

    decided = require_single_recording(decisions).query("reason == ''")
    columns = decided["onset"], decided["seconds"], decided["predicted"].astype(str)
    if path is not None:
        if Path(path).suffix != ".txt":
            message = f"`path` is {path}; MNE reads such annotations only from a .txt file."
            raise ParameterError(message, parameter="path")
        check_writable(path, OUTPUT_KIND)
        # MNE's own writer drops text that is not Latin-1, and its reader has no quoting.
        names = columns[2].str.replace(r"[,#\r\n]", " ", regex=True)
        rows = zip(*columns[:2], names, strict=True)
        lines = (f"{onset},{duration},{name}\n" for onset, duration, name in rows)
        with atomic_write(path) as temporary_path:
            temporary_path.write_text(_HEADER + "".join(lines), "utf-8")
    return mne.Annotations(*map(np.array, map(list, columns)))


def require_single_recording(decisions: pd.DataFrame) -> pd.DataFrame:
    if "recording" in decisions and (count := decisions["recording"].nunique()) > 1:
        raise DataError(f"A hypnogram is of one recording, but got {count}. Give one at a time.")
    return decisions
