"""MATLAB and NumPy files of plain arrays, described by options or by other variables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from inion.core.channels import parse_electrodes
from inion.core.errors import ParameterError, format_list
from inion.core.recording import make_array_reader
from inion.io.array_input import build_epoch_contents, require_sfreq, resolve_channel_labels
from inion.io.contents import ChannelInfo, FileContents, ReadOptions, split_segments
from inion.io.events.labels import format_code
from inion.io.events.trial_origins import find_origin_column, group_by_origin
from inion.io.events.triggers import MIN_STATE_SECONDS
from inion.io.files.origin_columns import COLUMN_PATTERNS, PARTS
from inion.io.readers.array_variables import (
    Variables,
    describe_variables,
    find_largest_variable,
    find_runs,
    flatten_variables,
    is_numeric,
    load_variables,
    pop_vector,
    select_partition,
)
from inion.io.readers.event_variables import (
    EVENT_SAMPLE_PATTERNS,
    LABEL_PATTERNS,
    pop_class_names,
    read_event_variables,
)
from inion.io.readers.fieldtrip import find_fieldtrip_struct, read_fieldtrip
from inion.io.readers.mat_files import read_mat_file
from inion.io.readers.text_columns import encode_marker_column

# `labels` is an axis with one entry for each class, as in the public SSVEP sets.
AXIS_PATTERNS = {
    "blocks": r"blocks?|runs?",
    "labels": r"labels?|class(es)?|targets?",
    "trials": r"trials?|epochs?",
    "channels": r"ch|chans?|channels?|electrodes?",
    "samples": r"samples?|times?|points?",
}


def resolve_axes(shape: tuple[int, ...], labels: NDArray | None, options: ReadOptions) -> list[str]:
    if options.axes:
        return _parse_axes(options.axes, shape)
    return _infer_axes(shape, options.ch_names, labels)


def _parse_axes(specification: str | Sequence[str], shape: tuple[int, ...]) -> list[str]:
    words = (
        re.findall(r"[a-z]{2,}", specification.lower())
        if isinstance(specification, str)
        else specification
    )
    axes = [
        axis
        for word in words
        for axis, pattern in AXIS_PATTERNS.items()
        if re.fullmatch(pattern, word)
    ]
    if not len(set(axes)) == len(words) == len(shape) or not {"channels", "samples"} <= set(axes):
        raise ParameterError(
            f"The array has the shape {shape}, but its axes are given as {format_list(words)}. "
            "Name each axis once, channels and samples among them, from: "
            f"{format_list(AXIS_PATTERNS)}.",
            parameter="axes",
        )
    return axes


def _infer_axes(
    shape: tuple[int, ...], names: Sequence[str] | None, labels: NDArray | None
) -> list[str]:
    """Return the only axis order consistent with the numbers of names and labels, or raise."""

    def is_consistent(order: tuple[str, ...]) -> bool:
        size = dict(zip(order, shape, strict=True))
        if not {"channels", "samples"} <= size.keys():
            return False
        if "trials" in size and (labels is None or size["trials"] != len(labels)):
            return False
        return size["channels"] == len(names) if names else 4 * size["channels"] <= size["samples"]

    orders = list(
        filter(is_consistent, permutations(["channels", "samples", "trials"], len(shape)))
    )
    if len(orders) != 1:
        raise ParameterError(
            f"Its array has the shape {shape}, and the order of the axes is not clear. Give it "
            'as in `axes="samples,channels,trials"`; an axis is one of: '
            f"{format_list(AXIS_PATTERNS)}.",
            parameter="axes",
        )
    return list(orders[0])


# Patterns of variable names, for `pop_vector`.
_SFREQ_PATTERNS = r"s_?freq|fs|s_?rate|fsample|samp\w*(rate|freq\w*) | rate"
_CHANNEL_NAME_PATTERNS = (
    r"(ch|chan|channel|electrode)_?(name|label)s?|chan(nel)?s?|electrodes|clab|chanlocs.labels"
)
_ORIGIN_PATTERNS = " | ".join(COLUMN_PATTERNS.values()).replace(" ?", "_?")
_EVENT_VARIABLE_PATTERNS = " | ".join(
    [LABEL_PATTERNS, EVENT_SAMPLE_PATTERNS, "events", _ORIGIN_PATTERNS]
)


_BBCI_MICROVOLTS_PER_UNIT = 0.1  # of the int16 `cnt` in the BCI Competition's files


def open_arrays(path: Path, options: ReadOptions) -> list[FileContents]:
    if path.suffix.lower() != ".mat":
        return _read_array(load_variables(path), options)
    mat_variables = read_mat_file(path)
    if struct := find_fieldtrip_struct(mat_variables, options.variable):
        return [read_fieldtrip(struct, mat_variables, options)]
    variables = flatten_variables(mat_variables)
    if runs := find_runs(variables, options.variable):
        return _read_runs(variables, runs, options)
    return _read_array(variables, options)


def _read_runs(
    variables: Variables, runs: dict[str, str], options: ReadOptions
) -> list[FileContents]:
    """Read a recording for each run. Beside runs with events, those without any are omitted."""
    recordings = []
    for run, name in runs.items():
        other_markers = re.compile(rf"mrk\.(?!{run}\.)\d+\.")  # BBCI's mrk{i} describes cnt{i}
        run_variables = {key: a for key, a in variables.items() if not other_markers.match(key)}
        for contents in _read_array(run_variables, replace(options, variable=name)):
            contents.origin = replace(contents.origin, run=contents.origin.run or run)
            recordings.append(contents)
    labelled = list(filter(_has_events, recordings)) or recordings
    labelled_runs = {contents.origin.run for contents in labelled}
    if omitted := [c.origin.run for c in recordings if c.origin.run not in labelled_runs]:
        labelled[0].warnings.append(
            f"Runs without trials, left out: {format_list(omitted)}. "
            f'`variable="{runs[omitted[0]]}"` reads the first.'
        )
    return labelled


def _has_events(contents: FileContents) -> bool:
    return bool(
        contents.annotations
        or contents.epoch_events
        or contents.channels[-1].channel_type == "trigger"
    )


def _read_array(variables: Variables, options: ReadOptions) -> list[FileContents]:
    description, name = (
        describe_variables(variables),
        options.variable or find_largest_variable(variables),
    )
    if name not in variables or not is_numeric(variables[name]):
        message = f"It holds {description}. Select the EEG with `variable`."
        raise ParameterError(message, parameter="variable")
    X = variables.pop(name)
    if name == "cnt" and X.dtype == np.int16 and "nfo.fs" in variables:
        X = X * _BBCI_MICROVOLTS_PER_UNIT
    variables = select_partition(name, variables, _EVENT_VARIABLE_PATTERNS)
    options = _fill_missing_options(options, variables)
    if options.sfreq is None:
        raise ParameterError(
            f"It holds {description}, but no sampling rate. Give it with `sfreq`, the channels "
            'with `ch_names`, and the axis order as in `axes="samples,channels,trials"`.',
            parameter="sfreq",
        )
    lengths = X.shape if X.ndim > 2 else [max(X.shape, default=0)]
    available_names = set(variables)
    labels = _pop_labels(variables, lengths, options.markers if X.ndim > 2 else None)
    sizes = dict(zip(resolve_axes(X.shape, labels, options), X.shape, strict=True))
    X = X.transpose([list(sizes).index(axis) for axis in AXIS_PATTERNS if axis in sizes])
    heading = "".join(available_names - set(variables))  # the name of the label variable
    if X.ndim == 2:
        contents_list = [_build_continuous_contents(X, labels, heading, variables, options)]
    else:
        contents_list = _build_epoched_contents(X, sizes, labels, variables, options)

    for contents in contents_list:
        contents.label_column = heading
    warnings = contents_list[0].warnings
    if not options.axes:
        warnings.append(f"{name} is read as {' × '.join(f'{n} {a}' for a, n in sizes.items())}.")
    if variables and labels is None and not contents_list[0].annotations:
        warnings.append(f"No labels were found among: {describe_variables(variables)}.")
    return contents_list


def _pop_labels(
    variables: Variables, lengths: Sequence[int], markers: Sequence[str] | None
) -> NDArray | None:
    """Remove and return the label vector: the one that `markers` names, or one of a usual name."""
    patterns = " | ".join(re.escape(str(name)) for name in markers) if markers else LABEL_PATTERNS
    labels = pop_vector(variables, patterns, lambda vector: len(vector) in lengths)
    if markers and labels is None:
        raise ParameterError(
            f"`markers` is {format_list(markers)}; expected a variable with one label per trial, "
            f"among: {describe_variables(variables)}.",
            parameter="markers",
        )
    return labels


def _fill_missing_options(options: ReadOptions, variables: Variables) -> ReadOptions:
    """Take the sampling rate and channel names from the variables, unless `options` has them."""
    sfreq = pop_vector(
        variables, _SFREQ_PATTERNS, lambda vector: len(vector) == 1 and is_numeric(vector)
    )
    names = pop_vector(variables, _CHANNEL_NAME_PATTERNS, lambda vector: vector.dtype.kind == "U")
    if names is None:
        names = pop_vector(variables, "labels?", _contains_electrode_names)
    return replace(
        options,
        sfreq=options.sfreq or (None if sfreq is None else float(sfreq[0])),
        ch_names=options.ch_names or (None if names is None else names.tolist()),
    )


def _contains_electrode_names(vector: NDArray) -> bool:
    is_text = vector.dtype.kind == "U"
    return is_text and any(map(parse_electrodes, vector)) and len(set(vector)) == len(vector)


def _build_continuous_contents(
    X: NDArray, codes: NDArray | None, heading: str, variables: Variables, options: ReadOptions
) -> FileContents:
    channels, sfreq = (
        [ChannelInfo(label) for label in resolve_channel_labels(len(X), options)],
        require_sfreq(options),
    )
    if codes is not None and len(codes) == X.shape[1]:
        changes = np.flatnonzero(codes[1:] != codes[:-1]) + 1
        lengths = np.diff(changes, prepend=0, append=len(codes))
        trigger = ChannelInfo("labels", channel_type="trigger")
        class_names = pop_class_names(variables) if is_numeric(codes) else []
        if class_names and set(np.unique(codes)) - {0} == set(range(1, len(class_names) + 1)):
            trigger = trigger._replace(code_labels=("", *class_names))
        elif codes.dtype.kind == "U" or np.median(lengths) >= MIN_STATE_SECONDS * sfreq:
            states = pd.Series(codes, dtype=int if codes.dtype == bool else None)
            trigger, codes = encode_marker_column(heading, states, np.zeros(len(codes), int))
        X, channels = np.vstack([X, codes]), [*channels, trigger._replace(label="labels")]
    contents = FileContents(channels, make_array_reader(X), sfreq, split_segments([], X.shape[1]))
    contents.annotations = read_event_variables(variables, sfreq, X.shape[1], contents.warnings)
    return contents


def _build_epoched_contents(
    X: NDArray,
    sizes: dict[str, int],
    labels: NDArray | None,
    variables: Variables,
    options: ReadOptions,
) -> list[FileContents]:
    """Return one recording, or several if vectors such as `subject` partition the trials."""
    shape = [sizes.get(axis, 1) for axis in ("blocks", "labels", "trials")]
    block, target, trial = np.indices(shape).reshape(3, -1)
    axis, index = ("labels", target) if "labels" in sizes else ("trials", trial)
    if labels is None or len(labels) != sizes.get(axis):
        labels = np.arange(1, shape[1] + 1) if "labels" in sizes else np.zeros(shape[2], dtype=str)
    names = np.array([format_code(label) for label in labels.tolist()])[index]
    X = X.reshape(-1, *X.shape[-2:])

    def get_vector(name: str) -> list[object]:
        """A scalar applies to every trial."""
        array = variables[name]
        if array.squeeze().ndim > 1 or array.dtype.kind not in "fiubU":
            return []
        return array.ravel().tolist() * (len(X) if array.size == 1 else 1)

    def get_origin_column(part: str) -> list[object]:
        return find_origin_column(part, variables, get_vector, names.tolist())

    blocks = block + 1 if "blocks" in sizes else np.array(get_origin_column("block"))
    if options.start is None:
        options = replace(
            options, start=_infer_epoch_start(variables, X.shape[2], require_sfreq(options))
        )
    contents_list = []
    for origin, rows in group_by_origin([get_origin_column(name) for name in PARTS], len(X)):
        part = build_epoch_contents(
            X[rows], names[rows], options, blocks[rows] if len(blocks) else None
        )
        contents_list.append(replace(part, origin=origin))
    return contents_list


def _infer_epoch_start(variables: Variables, n_times: int, sfreq: float) -> float:
    """Return the start in seconds from MNE's tmin, EEGLAB's xmin, or a time axis in any unit."""
    tmin = pop_vector(
        variables, "tmin|xmin", lambda vector: len(vector) == 1 and is_numeric(vector)
    )
    if tmin is not None:
        return float(tmin[0])
    times = pop_vector(
        variables, "times?|t", lambda axis: len(axis) == n_times and is_numeric(axis)
    )
    if times is None or times[0] >= min(0, times[-1]):
        return 0.0
    return float(times[0] / np.diff(times).mean() / sfreq)
