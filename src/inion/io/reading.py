"""`inion.read`: the conversion of files, directories, MNE objects and arrays to recordings."""

import math
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from itertools import accumulate
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from inion.core.errors import CorruptFileError, DataError, ParameterError, format_list
from inion.core.recording import Events, Origin, Recording
from inion.io.array_input import from_array, stack_trials
from inion.io.assembly import assemble_recording, check_has_eeg
from inion.io.contents import ChannelInfo, FileContents, ReadOptions
from inion.io.discovery.sidecars import add_sidecars
from inion.io.discovery.sources import READERS_BY_SUFFIX, find_sources, get_suffix
from inion.io.discovery.subjects import infer_origin, normalise_path
from inion.io.events.labels import is_missing_label
from inion.io.events.markers import apply_label_options
from inion.io.files.checks import add_file_context
from inion.io.files.paths import sanitize_file_name
from inion.io.readers.moabb_datasets import MoabbSubject, open_moabb_subject
from inion.io.unused_options import warn_unused_options

__all__ = ["find_sources", "read"]


def read(data: Any, y: Any = None, **options: Any) -> list[Recording]:
    """Read EEG recordings without filtering them. The arguments are not modified.

    Parameters
    ----------
    data : path, Raw, Epochs, Recording, array or list of these
        A file, a directory, a MOABB data set (`"moabb:NAME"`), an MNE object, or an array of shape
        `(n_trials, n_channels, n_times)`.
    y : array-like of shape (n_trials,), optional
        The label of each trial of arrays or epochs.
    **options
        Any of the keywords below; docs/recordings.md has examples.

    Other Parameters
    ----------------
    sfreq : float
        The sampling rate in hertz, for arrays and files that do not state it.
    ch_names : sequence of str
        The channel names, for arrays and files that do not state them.
    start : float
        Seconds from each event to the first sample of its trial.
    axes : str or sequence of str
        The order of the axes in an array file.
    variable : str
        The variable that holds the EEG in a MATLAB or NumPy file.
    xdf_stream : str
        The name of the EEG stream in an XDF file.
    board : str
        The BrainFlow board that recorded a text file.
    markers : sequence of str
        The event sources to use: streams, trigger channels, event types or a table column.
    channels, bad_channels : sequence of str
        The channels to keep, and those to treat as bad.
    labels : sequence
        The event labels to keep.
    rename_channels, rename_labels : mapping
        New names by old name. Labels with the same new name are merged.
    events_file : path
        A file whose events replace those embedded in the recording.

    Returns
    -------
    list of Recording
        Lazily read EEG in microvolts, with its events and the warnings raised by reading it.

    Raises
    ------
    InionError
        If an option is invalid, or a source is missing, corrupt or has no EEG.
    """
    read_options = ReadOptions.from_keywords(options)
    if isinstance(data, np.ndarray) and data.dtype != object:
        recordings = [from_array(data, read_options)]
        warn_unused_options(recordings, [data], read_options)
    else:
        # With `y`, the label options apply to it and not to the embedded labels.
        source_options = read_options if y is None else read_options.drop_label_options()
        sources = list(iter_named_sources(find_sources(data)))
        recordings = [
            item for source, name in sources for item in _read_source(source, name, source_options)
        ]
        warn_unused_options(recordings, [source for source, _ in sources], read_options)
    if read_options.events_file and len(recordings) > 1:
        raise ParameterError(
            f"`events_file` names one file for {len(recordings)} recordings. Put each recording's "
            "table in its directory and name it to match, as night_events.csv for night.edf.",
            parameter="events_file",
        )
    if y is not None:
        recordings = _assign_labels(recordings, y, read_options)
    if read_options.labels and not any(len(recording.events) for recording in recordings):
        raise DataError(
            f"No event has any of the labels {format_list(read_options.labels)}. Change `labels`; "
            "`inion inspect` lists each recording's labels.",
            parameter="labels",
        )
    return recordings


def _read_source(source: Any, name: str, options: ReadOptions) -> list[Recording]:
    if isinstance(source, Recording):
        return [_apply_options_to_recording(source, options)]
    if isinstance(source, np.ndarray):
        return [from_array(source, options, name)]
    with add_file_context(name):
        file_contents = open_source(source, name, options)
        return [check_has_eeg(*assemble_recording(contents, options)) for contents in file_contents]


def _apply_options_to_recording(recording: Recording, options: ReadOptions) -> Recording:
    """Apply the channel and label options to an existing recording."""
    if options.events_file:
        raise ParameterError(
            "`events_file` does not apply to a Recording. Pass the recording's file or Raw.",
            parameter="events_file",
        )
    if options.has_channel_options:
        channels = [
            ChannelInfo(name, "µV", is_bad=name in recording.bads) for name in recording.ch_names
        ]
        timing = recording.sfreq, recording.segments, recording.segment_onsets
        contents = FileContents(channels, recording.read, *timing, origin=recording.origin)
        with add_file_context(recording.origin.name or "the recording"):
            selected = check_has_eeg(*assemble_recording(contents, options.drop_label_options()))
        recording = replace(
            recording, read=selected.read, ch_names=selected.ch_names, bads=selected.bads
        )
    if options.labels or options.rename_labels:
        recording = _replace_events(recording, recording.events, options, recording.epoched)
    return recording


def _replace_events(
    recording: Recording, events: Events, options: ReadOptions, epoched: bool
) -> Recording:
    messages = list(recording.notes)
    events = apply_label_options(events, options, messages, epoched)
    column = "" if options.rename_labels else recording.label_column
    return replace(recording, events=events, notes=tuple(messages), label_column=column)


def iter_named_sources(unmerged: list[Any]) -> Iterator[tuple[Any, str]]:
    """Yield each source and its display name: for files, the path from their common directory."""
    sources = _merge_trial_sources(unmerged)
    if not sources:
        raise ParameterError("No data was passed. Pass at least one recording.")
    paths = [_get_source_path(source) for source in sources]
    directories = [path.parent for path in paths if path]
    has_several, has_one_drive = (
        len(directories) > 1,
        len({directory.anchor for directory in directories}) == 1,
    )
    root = os.path.commonpath(directories) if has_several and has_one_drive else None
    for i, (source, path) in enumerate(zip(sources, paths, strict=True), 1):
        if path:
            name = (
                (path.relative_to(root) if root else path).as_posix() if has_several else path.name
            )
            yield source, sanitize_file_name(name)
        elif isinstance(source, MoabbSubject):
            yield source, str(source)
        else:
            type_name = {list: "Epochs", np.ndarray: "array"}.get(
                type(source), type(source).__name__
            )
            yield source, f"the {type_name}" if len(sources) == 1 else f"{type_name} {i}"


def _merge_trial_sources(unmerged: list[Any]) -> list[Any]:
    """Stack each list of trials, and group consecutive single epochs of one layout in a list."""
    sources: list[Any] = []
    for source in unmerged:
        if not _is_mne_instance(source, "BaseEpochs"):
            sources.append(stack_trials(source) if isinstance(source, list | tuple) else source)
        elif sources and _can_append_epochs(sources[-1], source):
            sources[-1].append(source)
        else:
            sources.append([source])
    return sources


def _is_mne_instance(source: Any, class_name: str) -> bool:
    """Return whether `source` is an instance of an MNE class, without importing MNE."""
    return "mne" in sys.modules and any(
        base.__name__ == class_name for base in type(source).__mro__
    )


def _can_append_epochs(previous: Any, epochs: Any) -> bool:
    """Return whether both are single epochs of one layout, as scikit-learn's splitters produce."""
    from inion.io.readers.mne_objects import has_same_layout

    return (
        isinstance(previous, list)
        and len(epochs.events) == 1 == len(previous[0].events)
        and has_same_layout(previous[0], epochs)
    )


def _get_source_path(source: Any) -> Path | None:
    if isinstance(source, list):
        source = getattr(source[0], "filename", None)
    elif _is_mne_instance(source, "BaseRaw"):
        source = source.filenames[0]
    source = Path(source) if isinstance(source, str) else source
    return normalise_path(source) if isinstance(source, Path) else None


def open_source(source: Any, name: str, options: ReadOptions) -> list[FileContents]:
    """Open a source from `iter_named_sources`, and add its origin and sidecar files."""
    path = _get_source_path(source)
    with warnings.catch_warnings(action="ignore"):  # `contents.warnings` has the relevant ones
        file_contents = (
            _open_file(source, options)
            if isinstance(source, Path)
            else _open_object(source, options)
        )
    for contents in file_contents:
        declared = {field: value for field, value in vars(contents.origin).items() if value}
        contents.origin = replace(infer_origin(path, name) if path else Origin(name), **declared)
        add_sidecars(contents, source if isinstance(source, Path) else None, options)
    return file_contents


def _open_file(path: Path, options: ReadOptions) -> list[FileContents]:
    if get_suffix(path) not in READERS_BY_SUFFIX:
        raise ParameterError(
            f"Its extension is not one of {format_list(READERS_BY_SUFFIX, 40)}. Export it as one "
            "of these, or read it with MNE and pass the Raw."
        )
    if path.is_file() and not path.stat().st_size:
        raise CorruptFileError("The file is empty (0 bytes). Copy or export the recording again.")
    module, function = READERS_BY_SUFFIX[get_suffix(path)]
    return getattr(import_module(f"inion.io.readers.{module}"), function)(path, options)


def _open_object(source: Any, options: ReadOptions) -> list[FileContents]:
    if isinstance(source, MoabbSubject):
        return open_moabb_subject(source)
    if not (isinstance(source, list) or _is_mne_instance(source, "BaseRaw")):
        raise ParameterError(
            "Expected a file, a directory, an MNE Raw or Epochs, or an array of trials."
        )
    from inion.io.readers.mne_objects import from_epochs, from_raw

    return from_epochs(source, options.markers) if isinstance(source, list) else [from_raw(source)]


def _assign_labels(recordings: list[Recording], y: Any, options: ReadOptions) -> list[Recording]:
    """Distribute the labels of `y` over the trials of `recordings`, in order."""
    column = str(getattr(y, "name", None) or "")  # of a pandas Series
    y, counts = np.asarray(y), [len(recording.events) for recording in recordings]
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.shape != (sum(counts),):
        raise ParameterError(
            f"`y` has the shape {y.shape}, but the data holds {sum(counts)} trials. Pass one label "
            "per trial.",
            parameter="y",
        )
    if y.dtype.kind not in "iub" and (invalid := [v for v in y.tolist() if not _is_label(v)]):
        raise ParameterError(
            f"`y` holds {invalid[0]!r}, but each label must be text or a number. Remove trials "
            "without a label, and decode bytes.",
            parameter="y",
        )
    y = np.array(y.tolist()) if y.dtype == object else y
    labelled = []
    for recording, stop, count in zip(recordings, accumulate(counts), counts, strict=True):
        events = replace(recording.events, label=y[stop - count : stop])
        named = replace(recording, label_column=column)
        labelled.append(_replace_events(named, events, options, epoched=True))
    return labelled


def _is_label(value: Any) -> bool:
    if isinstance(value, str):  # NumPy converts a NaN among strings to "nan"
        return not (value and is_missing_label(value))
    return isinstance(value, np.bool_) or (isinstance(value, Real) and math.isfinite(value))
