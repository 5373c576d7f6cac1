"""Apply a BIDS channels.tsv to a recording: names, types, units and bad channels."""

from pathlib import Path
from unicodedata import normalize

from inion.core.channels import canonicalize_name, parse_electrodes
from inion.core.errors import DataError, format_list
from inion.io.channels.classification import infer_channel_type, parse_channel_type
from inion.io.contents import ChannelInfo, FileContents
from inion.io.files.text import Row, extract_named_rows, is_blank, read_grid

_COLUMNS = {"name": "name", "type": "type", "units": "units", "status": "status"}


def apply_channel_table(contents: FileContents, table: Path) -> None:
    grid = [[normalize("NFKC", cell) for cell in row] for row in read_grid(table)]  # full-width
    rows = list(extract_named_rows(grid, _COLUMNS, ["name"])[1].values())
    channels = contents.channels
    row_indices = _match_by_name(channels, rows)
    positional = _match_by_position(channels, rows, row_indices)
    row_indices |= positional
    if unnamed := {
        i: row for i, row in positional.items() if not parse_electrodes(channels[i].label)
    }:
        names = {channels[i].label: rows[row]["name"] for i, row in unnamed.items()}
        for i, row in unnamed.items():
            channels[i] = channels[i]._replace(label=rows[row]["name"], has_default_label=False)
        contents.annotations = [
            annotation._replace(
                channels=tuple(names.get(label, label) for label in annotation.channels)
            )
            for annotation in contents.annotations
        ]
        pairs = (f"{old} is {new}" for old, new in names.items())
        contents.warnings.append(
            f"Channels named by their row in {table.name}: {format_list(pairs, 4)}."
        )
    _check_unmatched(channels, rows, row_indices)
    for i, row_index in row_indices.items():
        channel, cells = channels[i], rows[row_index]
        channels[i] = channel._replace(
            channel_type=channel.channel_type
            if is_blank(cells.get("type", ""))
            else parse_channel_type(cells["type"]),
            unit=channel.unit or ("" if is_blank(cells.get("units", "")) else cells["units"]),
            is_bad=channel.is_bad or _is_bad(cells),
        )


def _is_bad(row: Row) -> bool:
    return row.get("status", "").lower() == "bad"


def _match_by_name(channels: list[ChannelInfo], rows: list[Row]) -> dict[int, int]:
    """Map channel indices to row indices by spelling, then by electrode ('EEG T3-REF' is T7)."""
    matches: dict[int, int] = {}
    for get_key in (str.casefold, canonicalize_name):
        used = set(matches.values())
        unused = {get_key(row["name"]): i for i, row in enumerate(rows) if i not in used}
        for i, channel in enumerate(channels):
            if (key := get_key(normalize("NFKC", channel.label))) in unused:
                matches.setdefault(i, unused[key])
    return matches


def _match_by_position(
    channels: list[ChannelInfo], rows: list[Row], matches: dict[int, int]
) -> dict[int, int]:
    """Match the other channels by BIDS's rule that the rows are in the order of the data file.

    Nothing is matched if the counts differ, or if a name contradicts that order.
    """
    indices = [i for i, channel in enumerate(channels) if "annotations" not in channel.channel_type]
    if len(indices) > len(rows):  # a table may omit the trigger channel
        indices = [
            i
            for i in indices
            if "trigger" not in (channels[i].channel_type, infer_channel_type(channels[i].label))
        ]
    if len(indices) != len(rows) or any(
        matches.get(i, row) != row for row, i in enumerate(indices)
    ):
        return {}
    positional = {i: row for row, i in enumerate(indices) if i not in matches}
    agrees = (_is_compatible(channels[i].label, rows[row]["name"]) for i, row in positional.items())
    return positional if all(agrees) else {}


def _is_compatible(label: str, name: str) -> bool:
    """Return whether `label` has no electrode, or the same first one as `name`: 'C3-A1', 'C3'."""
    return parse_electrodes(label)[:1] in ((), parse_electrodes(name.partition("-")[0])[:1])


def _check_unmatched(channels: list[ChannelInfo], rows: list[Row], matches: dict[int, int]) -> None:
    """Raise if an unmatched row may describe a channel that would be read as good EEG."""
    used = set(matches.values())
    names = [row["name"] for i, row in enumerate(rows) if i not in used]
    unlisted = [channel for i, channel in enumerate(channels) if i not in matches]
    labels = [
        channel.label
        for channel in unlisted
        if not (channel.channel_type or infer_channel_type(channel.label))
    ]
    if names and labels:
        raise DataError(
            f"It lists {format_list(names, 6)}, but the recording has {format_list(labels, 6)}. "
            "Correct its name column to match the recording."
        )
