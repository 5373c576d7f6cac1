"""The rows of BrainFlow's boards, which its files do not name.

boards.json repeats part of `BoardShim.get_board_descr`, so that a file opens without BrainFlow.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from inion.core.channels import EAR_SITES, parse_electrodes
from inion.core.errors import ParameterError, format_list
from inion.io.contents import ChannelInfo

_SFREQ_TOLERANCE = 0.1


class BoardLayout(NamedTuple):
    n_rows: int
    sfreq: float
    first_eeg_row: int
    n_eeg: int
    counter_row: int
    timestamp_row: int
    marker_row: int
    sites: str  # comma-separated electrode names; empty if the user positions them
    trigger: int | None = None  # the row of a hardware trigger input

    @classmethod
    def from_description(cls, board: Mapping[str, Any]) -> "BoardLayout":
        """Convert BrainFlow's description. Inputs that also serve EMG have no fixed position."""
        eeg, sites = board["eeg_channels"], board.get("eeg_names", "")
        on_scalp = all(
            not EAR_SITES.issuperset(parse_electrodes(site)) for site in sites.split(",")
        )
        is_fixed = on_scalp and not set(eeg) & set(board.get("emg_channels", ()))
        rows = (board[f"{name}_channel"] for name in ("package_num", "timestamp", "marker"))
        shape = board["num_rows"], board["sampling_rate"], eeg[0], len(eeg)
        trigger = board["other_channels"][0] if board["name"].startswith("AntNeuro") else None
        return cls._make([*shape, *rows, sites if is_fixed else "", trigger])

    @property
    def row_signature(self) -> tuple[int, ...]:
        return self.n_rows, self.first_eeg_row, self.n_eeg, self.timestamp_row, self.marker_row

    def build_channel_infos(self) -> list[ChannelInfo]:
        """Describe the rows. Sites are named only if a file identifies them, for live too."""
        indistinguishable = [
            layout
            for layout in load_board_layouts().values()
            if (layout.row_signature, layout.sfreq) == (self.row_signature, self.sfreq)
        ]
        names = [f"EXG Channel {i}" for i in range(self.n_eeg)]
        if self.sites and all(other.sites == self.sites for other in indistinguishable):
            names = self.sites.split(",")
        channels = [ChannelInfo(f"Other {row}", channel_type="other") for row in range(self.n_rows)]
        channels[self.counter_row] = ChannelInfo("Sample Index", channel_type="other")
        channels[self.timestamp_row] = ChannelInfo("Timestamp", channel_type="other")
        channels[self.marker_row] = ChannelInfo("Marker", channel_type="trigger")
        if self.trigger is not None:
            channels[self.trigger] = ChannelInfo("Trigger", channel_type="trigger")
        channels[self.first_eeg_row : self.first_eeg_row + self.n_eeg] = [
            ChannelInfo(n, has_default_label=True) for n in names
        ]
        return channels


@cache
def load_board_layouts() -> dict[str, BoardLayout]:
    layouts = json.loads(files(__package__).joinpath("boards.json").read_text("utf-8"))
    return {name: BoardLayout(*fields) for name, fields in layouts.items()}


def normalise_board_name(name: str) -> str:
    """Map 'CYTON_DAISY_BOARD' to 'cyton-daisy'."""
    return str(name).strip().lower().replace("_", "-").replace(" ", "-").replace("-board", "")


def find_timestamp_columns(row: list[float]) -> set[int]:
    """Return the columns in which a first row holds Unix time where some board writes it."""
    rows = {
        board.timestamp_row for board in load_board_layouts().values() if board.n_rows == len(row)
    }
    return {i for i in rows or {len(row) - 2} if len(row) > 3 and 1e9 < row[i] < 1e10}


def infer_board_layout(
    n_columns: int, timestamp_column: int, sfreq: float, name: str | None
) -> BoardLayout:
    """Return the named board's layout, or the one that all boards of this width and rate share."""
    candidates = {
        n: layout
        for n, layout in load_board_layouts().items()
        if (layout.n_rows, layout.timestamp_row) == (n_columns, timestamp_column)
    }
    if name is not None and normalise_board_name(name) in candidates:
        return candidates[normalise_board_name(name)]
    if not candidates:
        raise ParameterError(
            f"It looks like a BrainFlow file, but no known EEG board has {n_columns} columns. "
            "Name each column with `ch_names`, the last two as timestamp and marker.",
            parameter="ch_names",
        )
    error = {name: abs(sfreq / board.sfreq - 1) for name, board in candidates.items()}
    closest = [
        layout
        for n, layout in candidates.items()
        if error[n] == min(error.values()) < _SFREQ_TOLERANCE
    ]
    matches = closest or list(candidates.values())
    if name is not None or len({board.row_signature for board in matches}) > 1:
        raise ParameterError(
            f"BrainFlow's files do not say which columns are EEG, and this one may be from any of: "
            f"{format_list(candidates, 20)}. Name one of these with `board`.",
            parameter="board",
        )
    is_named = len({board.sites for board in matches}) == 1
    return matches[0] if is_named else matches[0]._replace(sites="")
