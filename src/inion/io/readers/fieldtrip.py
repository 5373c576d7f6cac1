"""FieldTrip's raw data structure, epoched or continuous, and its time-locked trials."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import ParameterError, format_list
from inion.core.recording import Array, Indices, make_array_reader
from inion.io.array_input import require_sfreq, resolve_channel_labels
from inion.io.channels.classification import parse_channel_type
from inion.io.channels.units import parse_voltage_unit
from inion.io.contents import (
    Annotation,
    ChannelInfo,
    EpochEvents,
    FileContents,
    ReadOptions,
    split_segments,
)
from inion.io.events.labels import format_code
from inion.io.files.checks import check_epoch_start, make_corrupt_file_error, wrap_parser_errors
from inion.io.readers.array_variables import is_numeric

Struct = dict[str, Any]


def find_fieldtrip_struct(variables: Struct, variable: str | None) -> Struct | None:
    """Return the structure that `variable` names, or the file's only one."""
    structs = {name: s for name, s in {"": variables, **variables}.items() if _is_fieldtrip(s)}
    if variable:
        return structs.get(variable.removesuffix(".trial"))
    if len(structs) > 1:
        raise ParameterError(
            f"It holds the FieldTrip structures {format_list(structs)}. Select with `variable`.",
            parameter="variable",
        )
    return next(iter(structs.values()), None)


def _is_fieldtrip(value: Any) -> bool:
    if not isinstance(value, dict) or not {"trial", "label"} <= value.keys():
        return False
    names = _to_list(value["label"])
    has_names = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return has_names and bool({"time", "fsample"} & value.keys())


def _to_list(cell: Any) -> list[Any]:
    """Undo the squeezing of a cell array that has one element."""
    return cell if isinstance(cell, list) else np.ravel(cell).tolist()


def _get_field(struct: Any, *path: str) -> Any:
    for name in path:
        struct = struct.get(name) if isinstance(struct, dict) else None
    return struct


@wrap_parser_errors()
def read_fieldtrip(struct: Struct, variables: Struct, options: ReadOptions) -> FileContents:
    """Read `struct`. The file's other `variables` may hold the events of continuous data."""
    names = [name.strip() for name in _to_list(struct["label"])]
    trials = _get_trials(struct["trial"], len(names))
    lengths = np.array([trial.shape[1] for trial in trials])
    times = struct.get("time", [])
    times = times if isinstance(times, list) else [times] * len(trials)
    if times and list(map(np.size, times)) != lengths.tolist():
        raise make_corrupt_file_error("FieldTrip's time and trial fields differ in length")
    if not options.sfreq:
        rate = struct.get("fsample") or (lengths[0] - 1) / np.ptp(times[0])
        options = replace(options, sfreq=round(float(rate), 6))
    sfreq = require_sfreq(options)
    starts = np.array([np.ravel(axis)[0] for axis in times] or np.zeros(len(trials)), float)
    if options.start is not None:
        starts[:] = options.start
    check_epoch_start(np.abs(starts).max())
    segments = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
    channels = _describe_channels(struct, names, options)
    contents = FileContents(
        channels, make_array_reader(np.hstack(trials, dtype=float)), sfreq, segments
    )
    first_samples = _get_first_samples(struct, lengths)
    if len(trials) == 1 and not np.size(struct.get("trialinfo", [])):
        rate = sfreq if first_samples is not None else _get_field(struct, "hdr", "Fs") or sfreq
        origin = starts[0] if first_samples is None else first_samples[0] / sfreq
        contents.annotations = _read_events(struct, variables, rate, origin)
        return replace(contents, segments=split_segments([], lengths[0]))
    if starts.max() >= (starts + (lengths - 0.5) / sfreq).min():  # segments of one time axis
        starts[:] = 0
    contents.segment_onsets = (segments[:, 0] if first_samples is None else first_samples) / sfreq
    contents.epoch_events = EpochEvents(
        _read_labels(struct, len(trials), options, contents.warnings), starts
    )
    return contents


def _get_trials(field: Any, n_channels: int) -> list[NDArray]:
    """Return `(n_channels, n_times)` arrays from a cell array or a `rpt_chan_time` array."""
    is_stacked = isinstance(field, list) or np.ndim(field) > (2 if n_channels > 1 else 1)
    trials = [np.atleast_2d(trial) for trial in (field if is_stacked else [field])]
    for number, trial in enumerate(trials, 1):
        if trial.shape[:-1] != (n_channels,) or not is_numeric(trial):
            raise make_corrupt_file_error(
                f"FieldTrip's trial {number} is {trial.dtype} of shape {trial.shape}; expected "
                f"real numbers in {n_channels} rows, one for each label"
            )
    return trials


def _describe_channels(struct: Struct, names: list[str], options: ReadOptions) -> list[ChannelInfo]:
    """Use the types and units of `hdr`, which also lists channels that were removed since."""
    header_names = _to_list(_get_field(struct, "hdr", "label"))
    types, units = (
        dict(
            zip(
                header_names, map(str, _to_list(_get_field(struct, "hdr", key) or [])), strict=False
            )
        )
        for key in ("chantype", "chanunit")
    )
    labels = resolve_channel_labels(
        len(names), replace(options, ch_names=options.ch_names or names)
    )
    return [
        ChannelInfo(
            label,
            units[name] if parse_voltage_unit(units.get(name, "")) else "",
            parse_channel_type(types.get(name, "").replace("unknown", "")),
        )
        for label, name in zip(labels, names, strict=True)
    ]


def _get_first_samples(struct: Struct, lengths: Indices) -> Array | None:
    """Return each trial's zero-based position in the recording, if `sampleinfo` is consistent."""
    ranges = np.asarray(struct.get("sampleinfo", []), float)
    if ranges.size != 2 * len(lengths):
        return None
    first, last = ranges.reshape(-1, 2).T
    return first - 1 if (last - first + 1 == lengths).all() and (np.diff(first) > 0).all() else None


def _read_events(
    struct: Struct, variables: Struct, sfreq: float, origin: float
) -> list[Annotation]:
    """Read the output of `ft_read_event`. `origin` is the time of the first stored sample."""
    fields = ("sample", "type", "value")
    candidates = struct.get("event"), variables.get("event"), _get_field(struct, "cfg", "event")
    events = next((e for e in candidates if isinstance(e, dict) and set(fields) <= e.keys()), None)
    if events is None:
        return []
    columns = (events[f] if isinstance(events["sample"], list) else [events[f]] for f in fields)
    return [
        Annotation(
            (float(sample) - 1) / sfreq - origin,
            0.0,
            format_code(value if np.size(value) == 1 and value != "" else event_type),
            source=str(event_type),
        )
        for sample, event_type, value in zip(*columns, strict=True)
        if np.size(sample) == 1 and np.isfinite(sample)
    ]


def _read_labels(
    struct: Struct, n_trials: int, options: ReadOptions, warnings: list[str]
) -> NDArray:
    field = struct.get("trialinfo")
    table = np.asarray(field if isinstance(field, list | np.ndarray | int | float) else [])
    if not table.size or table.size % n_trials or table.dtype.kind not in "fiubU":
        warnings.append("The trials have no labels: trialinfo is missing, or is not a matrix.")
        return np.zeros(n_trials, dtype=str)
    columns = table.reshape(n_trials, -1).T
    index = _select_label_column(columns, options)
    if len(columns) > 1:
        warnings.append(f"Labels come from column {index + 1} of the {len(columns)} in trialinfo.")
    labels = map(format_code, columns[index].tolist())
    return np.array(["" if label == "nan" else label for label in labels])


def _select_label_column(columns: NDArray, options: ReadOptions) -> int:
    """Return the column that `markers` names, or the only one that holds repeated codes."""
    names = [f"trialinfo{number}" for number in range(1, len(columns) + 1)]
    if options.markers:
        name = "trialinfo" + (re.sub(r"(?i)^trialinfo", "", str(options.markers[0])) or "1")
        if name not in names or len(options.markers) > 1:
            raise ParameterError(
                f"It has no labels in {format_list(options.markers)}. Choose one column with "
                f"`markers`: {format_list(names)}.",
                parameter="markers",
            )
        return names.index(name)
    candidates = {}
    for index, column in enumerate(columns):
        values = [format_code(v) for v in np.unique(column).tolist() if str(v) != "nan"]
        is_code = not any("." in value for value in values) and len(values) < len(column)
        if is_code and len(values) <= max(len(column) / 2, 2) and (len(values) > 1 or index == 0):
            candidates[index] = f"{names[index]} ({format_list(values, 4)})"
    if len(candidates) > 1:
        raise ParameterError(
            "Several columns of trialinfo may hold the labels: "
            f"{format_list(candidates.values())}. Choose one with `markers`.",
            parameter="markers",
        )
    return next(iter(candidates), 0)
