"""The files that MNE reads: FIF, BrainVision, EEGLAB and GDF."""

import math
import os
import re
import struct
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from pathlib import Path, PureWindowsPath
from typing import Any

import mne
import numpy as np
from numpy.typing import NDArray

from inion.core.errors import DataError, InionError
from inion.io.channels.units import parse_voltage_unit
from inion.io.contents import FileContents, ReadOptions, split_segments
from inion.io.events.labels import format_code, strip_marker_type
from inion.io.files.checks import (
    check_byte_count,
    check_channel_count,
    make_corrupt_file_error,
    wrap_parser_errors,
)
from inion.io.files.text import decode_text
from inion.io.readers.mat_files import read_mat_file
from inion.io.readers.mne_objects import convert_annotations, from_epochs, from_raw

_MAX_PRELOADED_EPOCHS_BYTES = 1 << 26  # larger epochs are read lazily


def call_reader(reader: Callable[..., Any], path: Path, **settings: Any) -> Any:
    with wrap_parser_errors(), mne.use_log_level("error"):
        return reader(path, **settings)


def open_fif(path: Path, options: ReadOptions) -> list[FileContents]:
    if "epo.fif" in path.name.lower():
        return _open_epochs(path, options)
    warnings = []
    try:
        raw = call_reader(mne.io.read_raw_fif, path)
    except InionError:
        if mne.what(path) == "epochs":
            return _open_epochs(path, options)
        raw = call_reader(mne.io.read_raw_fif, path, on_split_missing="ignore")
        warnings.append(f"The part that follows {raw.filenames[-1].name} is missing.")
    if path.suffix == ".gz":  # a lazy read would decompress from the start of the file each time
        check_byte_count(8 * len(raw.ch_names) * raw.n_times)
        with wrap_parser_errors():
            raw.load_data(verbose="error")
    contents = trim_to_readable(raw)
    if _is_truncated_fif(path):
        warnings.append("The file is cut short; it is read as far as it goes.")
    if warnings:
        contents.warnings += warnings
        with suppress(InionError):  # no annotations; a Raw has dropped any past the new end
            contents.annotations = convert_annotations(
                call_reader(mne.read_annotations, path), raw.first_time
            )
    return [contents]


def _open_epochs(path: Path, options: ReadOptions) -> list[FileContents]:
    is_small = path.stat().st_size <= _MAX_PRELOADED_EPOCHS_BYTES or path.suffix == ".gz"
    epochs = call_reader(mne.read_epochs, path, proj=False, preload=is_small)
    return from_epochs([epochs], options.markers, None if is_small else path.resolve())


def _is_truncated_fif(path: Path) -> bool:
    """Check for the closing tag, which is absent only if the second tag points to a directory."""
    with path.open("rb") as file:
        has_directory = file.read(56)[52:] != b"\xff" * 4
        file.seek(-16, os.SEEK_END)
        return not has_directory and struct.unpack(">4i", file.read()) != (108, 0, 0, -1)


def open_brainvision(path: Path, options: ReadOptions) -> list[FileContents]:
    _check_lowercase_suffix(path)
    header, warnings = decode_text(path.read_bytes()), list[str]()
    for count in re.findall(r"NumberOfChannels\s*=\s*(\d+)", header):
        check_channel_count(int(count))
    samples = _find_companion_file(path, header, "DataFile", ".eeg", warnings)
    markers = _find_companion_file(path, header, "MarkerFile", ".vmrk", warnings)
    if samples is None:
        raise DataError(
            f"Its samples are missing: {path.stem}.eeg must lie beside it. Copy all three files."
        )
    overrides = {"data_fname": samples.absolute(), "marker_fname": False}
    contents = from_raw(call_reader(mne.io.read_raw_brainvision, path, overrides=overrides))
    contents.sfreq = float(f"{contents.sfreq:.5g}")  # the header rounds the interval: 3333.33 µs
    for i, channel in enumerate(contents.channels):
        # MNE does not recognise the unit "uv".
        if channel.channel_type == "other" and parse_voltage_unit(channel.original_unit):
            contents.channels[i] = channel._replace(channel_type="", unit=channel.original_unit)
    if markers:  # read separately, as a Raw drops markers past the end of a truncated file
        annotations = convert_annotations(
            call_reader(mne.read_annotations, markers, sfreq=contents.sfreq)
        )
        contents.annotations = [
            annotation._replace(
                text=strip_marker_type(annotation.text), source=annotation.text.partition("/")[0]
            )
            for annotation in annotations
        ]
    contents.warnings += warnings
    return [contents]


def _find_companion_file(
    path: Path, header: str, key: str, suffix: str, warnings: list[str]
) -> Path | None:
    """Find a companion file, preferring the header's stem, as renaming leaves the header stale."""
    declared = re.search(rf"^{key}\s*=[ \t]*(.*\S)", header, re.M)
    declared_path = (
        path.with_name(PureWindowsPath(declared[1]).name) if declared else path.with_suffix(suffix)
    )
    candidates = (path.with_suffix(declared_path.suffix), path.with_suffix(suffix), declared_path)
    path_found = next((file for file in candidates if file.is_file()), None)
    if declared and path_found != declared_path:
        outcome = f"{path_found.name} is read instead" if path_found else "it is missing"
        warnings.append(f"The header names {declared_path.name}; {outcome}.")
    return path_found


def _check_lowercase_suffix(path: Path) -> None:
    if not path.suffix.islower():
        raise DataError(
            f"Its ending must be in lower case. Rename it to {path.stem}{path.suffix.lower()}."
        )


def open_eeglab(path: Path, options: ReadOptions) -> list[FileContents]:
    _check_lowercase_suffix(path)
    variables = read_mat_file(path, ["EEG", "nbchan", "trials", "epoch"])
    header = variables.get("EEG", variables)
    counts = [header.get(key) if isinstance(header, dict) else None for key in ("nbchan", "trials")]
    if not all(isinstance(count, Real) and math.isfinite(count) for count in counts):
        raise make_corrupt_file_error("it holds no EEGLAB data set")
    check_channel_count(int(header["nbchan"]))
    if header["trials"] == 1:
        contents = trim_to_readable(call_reader(mne.io.read_raw_eeglab, path))
    else:
        (contents,) = from_epochs([call_reader(mne.read_epochs_eeglab, path)], options.markers)
    if contents.epoch_events and any("/" in label for label in contents.epoch_events.labels):
        with wrap_parser_errors():
            contents.epoch_events = contents.epoch_events._replace(
                labels=_find_time_locking_labels(header["epoch"])
            )
    contents.annotations = [
        annotation._replace(text=format_code(annotation.text))
        for annotation in contents.annotations
    ]
    contents.channels = [channel._replace(original_unit="µV") for channel in contents.channels]
    return [contents]


def _find_time_locking_labels(epochs: dict[str, list[Any]]) -> NDArray[np.str_]:
    """Return each epoch's event at time 0. MNE joins all of its events, as in 'square/rt'."""
    pairs = zip(epochs["eventtype"], epochs["eventlatency"], strict=True)
    return np.array(
        [format_code(np.ravel(types)[np.abs(times).argmin()]) for types, times in pairs]
    )


def open_gdf(path: Path, options: ReadOptions) -> list[FileContents]:
    return [trim_to_readable(call_reader(mne.io.read_raw_gdf, path))]


def trim_to_readable(raw: Any) -> FileContents:
    """Convert `raw`, ending a truncated file at its last readable sample."""
    contents = from_raw(raw)

    def is_unreadable(sample: int) -> bool:
        try:
            contents.read([0], sample, sample + 1)
        except InionError:
            return True
        return False

    if is_unreadable(contents.n_times - 1):
        n_readable = bisect_left(range(contents.n_times), True, key=is_unreadable)
        contents.warnings.append(
            f"The file is cut short: it holds {n_readable} of its {contents.n_times} samples."
        )
        contents.segments = split_segments([], n_readable)
    return contents
