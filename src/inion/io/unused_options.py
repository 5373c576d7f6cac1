"""Detection of reading options that have no effect on any of the sources."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from inion.core.channels import canonicalize_name
from inion.core.errors import format_list
from inion.core.recording import Recording
from inion.io.contents import ReadOptions
from inion.io.discovery.sources import READERS_BY_SUFFIX, get_suffix

log = logging.getLogger("inion")

# The reader module that uses each option, and its files.
_READER_BY_OPTION = {
    "start": ("array_files", "arrays and array files"),
    "axes": ("array_files", "arrays and array files"),
    "variable": ("array_files", "MATLAB and NumPy files"),
    "xdf_stream": ("xdf", "XDF files"),
    "board": ("delimited", "BrainFlow's text files"),
}
_SFREQ_TOLERANCE = 0.02  # relative; a rate that is fitted to timestamps differs from the nominal


def warn_unused_options(
    recordings: list[Recording], sources: Sequence[Any], options: ReadOptions
) -> None:
    """Log a warning for each option that no source uses.

    It is no error, because a command applies its options to the test data too, in any format.
    """
    if not recordings or any(isinstance(source, Recording) for source in sources):
        return
    first, readers = recordings[0], set(map(_get_reader_name, sources))
    warnings = [
        f"`{name}` is not used: it applies only to {description}."
        for name, (reader, description) in _READER_BY_OPTION.items()
        if getattr(options, name) is not None and reader not in readers
    ]
    if options.sfreq and not any(
        math.isclose(r.sfreq, options.sfreq, rel_tol=_SFREQ_TOLERANCE) for r in recordings
    ):
        warnings.append(
            f"`sfreq` is {options.sfreq:g}, but is not used: the data is at {first.sfreq:g} Hz."
        )
    if options.ch_names and "array_files" not in readers:  # which always applies it
        names = [*options.ch_names, *(options.rename_channels or {}).values()]
        expected = {canonicalize_name(str(name)) for name in names}
        if not any(expected.issuperset(recording.ch_names) for recording in recordings):
            warnings.append(
                f"`ch_names` is not used: the data names its channels "
                f"{format_list(first.ch_names, 4)}. Change them with `rename_channels`."
            )
    if options.markers and all(isinstance(source, np.ndarray) for source in sources):
        warnings.append("`markers` is not used: an array has no events. Pass its labels as `y`.")
    for warning in warnings:
        log.warning("%s", warning)


def _get_reader_name(source: Any) -> str:
    if isinstance(source, Path):
        return READERS_BY_SUFFIX[get_suffix(source)][0]
    return "array_files" if isinstance(source, np.ndarray) else ""
