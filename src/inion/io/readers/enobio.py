"""The columns of a Neuroelectrics .easy file, which has no header.

They are the EEG in nanovolts, optionally three accelerometer axes and an external input, then the
trigger and Unix time in milliseconds. An .info file of the same name has the montage and the rate.
"""

import re
from pathlib import Path

from inion.core.errors import DataError, format_list
from inion.io.contents import ChannelInfo
from inion.io.files.text import decode_text

_DEVICE_CHANNEL_COUNTS = (8, 20, 32)
_NON_EEG_COLUMN_COUNTS = (2, 3, 5, 6)


def describe_easy_columns(path: Path, column_count: int) -> tuple[list[ChannelInfo], float | None]:
    """Return a channel for each column, and the sampling rate if the .info file states it."""
    info_paths = [p for p in map(path.with_suffix, (".info", ".INFO")) if p.is_file()]
    info = decode_text(info_paths[0].read_bytes()) if info_paths else ""
    stated_counts = re.findall(r"(?:Total number of|Number of EEG) channels:\s*(\d+)", info, re.I)
    counts = list(map(int, stated_counts)) or _DEVICE_CHANNEL_COUNTS
    n_eeg = next((n for n in counts if column_count - n in _NON_EEG_COLUMN_COUNTS), None)
    if n_eeg is None:
        raise DataError(
            f"It has {column_count} columns; expected {format_list(dict.fromkeys(counts))} for the "
            f"EEG and 2, 3, 5 or 6 others. Put this recording's {path.stem}.info beside it."
        )
    montage = re.findall(r"^\s*Channel (\d+):(?:\s*Position:)?[ \t]*(\S+)", info, re.M)
    names = {int(number): name for number, name in montage}
    if len(names) == n_eeg:  # disabled channels have no column
        names = dict(enumerate(names.values(), 1))
    channels = [
        ChannelInfo(names.get(n, f"Ch{n}"), "nV", has_default_label=not names)
        for n in range(1, n_eeg + 1)
    ]
    channels += [
        ChannelInfo(f"Aux {n}", channel_type="other") for n in range(1, column_count - n_eeg - 1)
    ]
    match = re.search(r"EEG sampling rate:\s*(\d+)", info, re.I)
    sfreq = float(match[1]) if match else None
    return [*channels, ChannelInfo("Trigger"), ChannelInfo("Timestamp (ms)")], sfreq
