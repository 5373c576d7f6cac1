"""Conversion of MNE's Raw and Epochs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

import mne
import numpy as np

from inion.core.errors import DataError, format_list
from inion.core.recording import Array, SampleReader, make_epochs_reader
from inion.io.contents import (
    Annotation,
    ChannelInfo,
    EpochEvents,
    FileContents,
    make_epoch_segments,
    split_segments,
)
from inion.io.events.flashes import DEFAULT_FLASH_DETAILS, build_detail_columns, parse_flash_details
from inion.io.events.labels import format_code
from inion.io.events.run_dependent_codes import get_physionet_movements, parse_physionet_run
from inion.io.events.trial_origins import find_nested_column, find_origin_column, group_by_origin
from inion.io.files.checks import check_shape, wrap_parser_errors
from inion.io.files.origin_columns import PARTS

_CHANNEL_TYPES = {"eeg": "", "csd": "", "stim": "trigger", "misc": "other"}


@dataclass(frozen=True)
class _RawReader:
    raw: Any

    def __call__(self, channels: Sequence[int], start: int, stop: int) -> Array:
        if stop <= start:
            return np.empty((len(channels), 0))
        with wrap_parser_errors():
            return self.raw.get_data(np.asarray(channels), int(start), int(stop), verbose="error")


@dataclass
class _EpochsFileReader:
    path: Path
    first_epoch: int  # epochs before the first of this recording

    @cached_property
    def epochs(self) -> Any:
        return mne.read_epochs(self.path, proj=False, preload=False, verbose="error")

    def __reduce__(self) -> tuple[Any, ...]:  # an open file cannot be pickled
        return _EpochsFileReader, (self.path, self.first_epoch)

    def __call__(self, channels: Sequence[int], start: int, stop: int) -> Array:
        size = len(self.epochs.times)
        first, last = start // size, max(-(-stop // size), start // size + 1)
        item = slice(self.first_epoch + first, self.first_epoch + last)
        with wrap_parser_errors():
            data = self.epochs.get_data(np.asarray(channels), item=item, verbose="error")
        return np.hstack(data)[:, start - first * size : stop - first * size]


def _build_channel_infos(signals: Any) -> list[ChannelInfo]:
    types = (mne.channel_type(signals.info, index) for index in range(len(signals.ch_names)))
    channel_types = [
        _CHANNEL_TYPES.get(channel_type, channel_type.upper()) for channel_type in types
    ]
    original_units, bads = getattr(signals, "_orig_units", None) or {}, signals.info["bads"]
    channels = []
    for name, channel_type in zip(signals.ch_names, channel_types, strict=True):
        unit = "" if channel_type in ("trigger", "other") else "V"
        channels.append(
            ChannelInfo(
                name, unit, channel_type, name in bads, original_unit=original_units.get(name, "")
            )
        )
    return channels


def convert_annotations(annotations: Any, first_time: float = 0.0) -> list[Annotation]:
    columns = (annotations.onset - first_time, annotations.duration, annotations.description)
    rows = zip(*(column.tolist() for column in columns), annotations.ch_names, strict=True)
    return [Annotation(*row) for row in rows]


def from_raw(raw: Any) -> FileContents:
    sfreq, n_times = float(raw.info["sfreq"]), int(raw.n_times)
    check_shape(len(raw.ch_names), sfreq, n_times)
    date = raw.info["meas_date"]
    return FileContents(
        _build_channel_infos(raw),
        _RawReader(raw),
        sfreq,
        split_segments([], n_times),
        annotations=_name_physionet_movements(
            convert_annotations(raw.annotations, raw.first_time), raw
        ),
        first_sample=int(raw.first_samp),
        start_datetime=date and date.replace(tzinfo=None) + timedelta(seconds=raw.first_time),
    )


def _name_physionet_movements(annotations: list[Annotation], raw: Any) -> list[Annotation]:
    """Replace T1 and T2 by the movement, if `raw` concatenates runs in which they differ."""
    movements = [get_physionet_movements(parse_physionet_run(str(p))) for p in raw.filenames]
    if len({run["T1"] for run in movements if run}) < 2:
        return annotations
    starts = np.cumsum(raw._raw_lengths)[:-1] / raw.info["sfreq"]
    runs = starts.searchsorted([annotation.onset + 1e-6 for annotation in annotations])
    return [
        annotation._replace(text=movements[run].get(annotation.text, annotation.text))
        for annotation, run in zip(annotations, runs, strict=True)
    ]


def has_same_layout(a: Any, b: Any) -> bool:
    """Return whether two Epochs can be concatenated as one recording."""
    return _get_layout(a) == _get_layout(b)


def _get_layout(epochs: Any) -> tuple[Any, ...]:
    timing = epochs.info["sfreq"], epochs.tmin, len(epochs.times)
    return epochs.ch_names, epochs.info["bads"], timing, getattr(epochs, "filename", None)


def from_epochs(
    parts: Sequence[Any], markers: Sequence[str] | None = None, file: Path | None = None
) -> list[FileContents]:
    """Convert Epochs of one layout, in order. Their metadata may split them into recordings.

    `markers` may name the metadata column of the labels. With `file`, the samples
    are read from it lazily.
    """
    parts = [part if part.preload or file else _load_copy(part) for part in parts]
    first, labels = parts[0], np.array(_extract_labels(parts, markers))
    if not len(labels):
        raise DataError("It holds no epochs. Check the events and rejection limits that made it.")
    sfreq, n_times, tmin = float(first.info["sfreq"]), len(first.times), float(first.tmin)
    onsets = np.concatenate([part.events[:, 0] / _get_event_sfreq(part) for part in parts]) + tmin
    block_column, *columns = _find_origin_columns(parts, labels.tolist())
    blocks, flashes = (
        np.array(block_column),
        zip_longest(*_extract_metadata_columns(parts, DEFAULT_FLASH_DETAILS), fillvalue=""),
    )
    details = build_detail_columns(
        [parse_flash_details(dict(zip(DEFAULT_FLASH_DETAILS, f, strict=True))) for f in flashes]
    )
    samples = np.empty((0, 0)) if file else _concatenate_samples(parts)
    contents_list = []
    for origin, rows in group_by_origin(columns, len(labels)):
        read: SampleReader = (
            _EpochsFileReader(file, rows.start) if file else make_epochs_reader(samples[rows])
        )
        trial_details = {name: column[rows] for name, column in details.items()}
        trials = EpochEvents(
            labels[rows], tmin, blocks[rows] if len(blocks) else None, trial_details
        )
        timing = sfreq, make_epoch_segments(len(trials.labels), n_times), onsets[rows]
        contents_list.append(
            FileContents(
                _build_channel_infos(first),
                read,
                *timing,
                epoch_events=trials,
                origin=origin,
                label_column=str(markers[0]) if markers else "",
            )
        )
    return contents_list


def _load_copy(epochs: Any) -> Any:
    """Load a copy, since loading drops rejected epochs and must not modify the caller's object."""
    with mne.use_log_level("error"):
        return epochs.copy().load_data()


def _concatenate_samples(parts: Sequence[Any]) -> Array:
    data = [part.get_data(copy=False) for part in parts]
    return data[0] if len(data) == 1 else np.concatenate(data)


def _extract_labels(parts: Sequence[Any], markers: Sequence[str] | None) -> list[str]:
    """Return the metadata column that `markers` names, or without it the events' names."""
    if not markers:
        return [label for part in parts for label in _get_epoch_labels(part)]
    columns = _extract_metadata_columns(parts, [str(name).strip().lower() for name in markers])
    if len(columns) > 1 or not columns[0]:
        headings = [] if parts[0].metadata is None else parts[0].metadata.columns.tolist()
        raise DataError(
            f"`markers` is {format_list(markers)}; expected one column of the epochs' metadata, "
            f"which has {format_list(headings)}. Omit it to use the events' names.",
            parameter="markers",
        )
    return list(map(format_code, columns[0]))


def _get_epoch_labels(epochs: Any) -> list[str]:
    names = {code: str(name) for name, code in epochs.event_id.items()}
    return [names.get(code, str(code)) for code in epochs.events[:, 2].tolist()]


def _get_event_sfreq(epochs: Any) -> float:
    """Return the rate of the event indices, which resampling the epochs leaves unchanged."""
    return float(np.squeeze(getattr(epochs, "_raw_sfreq", None) or epochs.info["sfreq"]))


def _find_origin_columns(parts: Sequence[Any], labels: list[str]) -> list[list[Any]]:
    """Return the metadata's block, subject, session and run columns; [] for each it lacks."""
    tables = [part.metadata for part in parts]
    columns = [] if tables[0] is None else tables[0].columns.tolist()
    headings = [heading for heading in columns if isinstance(heading, str)]

    def get_column(heading: str) -> list[Any]:
        return _extract_metadata_columns(parts, [heading.strip().lower()])[0]

    block, subject, session, run = (
        find_origin_column(part, headings, get_column, labels) for part in ("block", *PARTS)
    )
    if not (block or subject or run):
        run = find_nested_column(headings, get_column, labels)
    return [block, subject, session, run]


def _extract_metadata_columns(parts: Sequence[Any], names: Iterable[str]) -> list[list[Any]]:
    """Return the column of each name, in any letter case; empty if any part lacks it."""
    tables = [part.metadata for part in parts]
    headings = [
        {} if table is None else {str(h).strip().lower(): h for h in table.columns.tolist()[::-1]}
        for table in tables
    ]
    return [
        [cell for t, h in zip(tables, headings, strict=True) for cell in _to_list(t[h[name]])]
        if all(name in table_headings for table_headings in headings)
        else []
        for name in names
    ]


def _to_list(column: Any) -> list[Any]:
    is_integer = column.dtype in (int, bool)  # these types have no missing values
    return (column.to_numpy() if is_integer else column.to_numpy(object, na_value="")).tolist()
