"""The conversion of trial arrays to recordings, with a fast path for single-trial decoding."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import ParameterError
from inion.core.recording import Origin, Recording, build_epoched_recording, make_epochs_reader
from inion.io.assembly import assemble_recording, check_has_eeg
from inion.io.channels.classification import classify_channels, select_eeg
from inion.io.contents import (
    ChannelInfo,
    EpochEvents,
    FileContents,
    ReadOptions,
    make_epoch_segments,
)
from inion.io.files.checks import (
    add_file_context,
    check_channel_count,
    check_eeg_rate,
    check_epoch_start,
    check_sfreq,
)

_MAX_RANGE_IN_VOLTS = 1e-3  # a signal whose typical range is smaller is in volts, as in MNE


def from_array(X: NDArray, options: ReadOptions, name: str = "the array") -> Recording:
    """Wrap `X`, `(n_trials, n_channels, n_times)` in volts or microvolts, with empty labels."""
    if X.ndim != 3 or not X.size or X.dtype.kind not in "fiu":
        raise ParameterError(
            f"The array has the dtype {X.dtype} and the shape {X.shape}; expected numbers with the "
            "shape (n_trials, n_channels, n_times). For a single trial, pass X[None]."
        )
    labels = np.zeros(len(X), dtype=str)
    with add_file_context(name):
        names = _get_unique_eeg_names(resolve_channel_labels(X.shape[1], options))
        sfreq = require_sfreq(options)
        probe = X[:: max(len(X) // 3, 1), :, :: max(X.shape[2] // 5, 1)].astype(float)
        ranges = np.ptp(probe, axis=2)  # 0 where a channel may be flat
        if names and not options.has_channel_options and (ranges[0] > 0).all():
            ranges = ranges[ranges > 0]
            is_volts = 2 * np.count_nonzero(ranges < _MAX_RANGE_IN_VOLTS) > len(ranges)
            start, scale = options.start or 0.0, 1e6 if is_volts else 1.0
            return build_epoched_recording(
                X, sfreq, names, labels, start, origin=Origin(name), scale=scale
            )
        contents = replace(build_epoch_contents(X, labels, options), origin=Origin(name))
        return check_has_eeg(*assemble_recording(contents, options.drop_label_options()))


def stack_trials(trials: Sequence[Any]) -> NDArray:
    try:
        return np.asarray(trials)
    except ValueError as error:
        raise ParameterError(
            "The trials differ in size, but all need one shape, (n_channels, n_times). Crop them "
            "to the same length."
        ) from error


def build_epoch_contents(
    X: NDArray, labels: NDArray, options: ReadOptions, blocks: NDArray | None = None
) -> FileContents:
    """Wrap `X`, `(n_trials, n_channels, n_times)`, with one segment and one event per trial."""
    n_trials, n_channels, n_times = X.shape
    check_epoch_start(options.start or 0.0)
    channels = [ChannelInfo(label) for label in resolve_channel_labels(n_channels, options)]
    read, sfreq = make_epochs_reader(X), require_sfreq(options)
    segments = make_epoch_segments(n_trials, n_times)
    events = EpochEvents(labels, options.start or 0.0, blocks)
    return FileContents(
        channels, read, sfreq, segments, segments[:, 0] / sfreq + events.start, epoch_events=events
    )


def require_sfreq(options: ReadOptions) -> float:
    if options.sfreq is None:
        raise ParameterError(
            "It does not state its sampling rate. Pass it in hertz as `sfreq`.", parameter="sfreq"
        )
    check_sfreq(options.sfreq)
    check_eeg_rate(options.sfreq)
    return float(options.sfreq)


def resolve_channel_labels(n_channels: int, options: ReadOptions) -> tuple[str, ...]:
    """Return `options.ch_names`, or "1" to "n" without them."""
    if options.ch_names is None:
        return tuple(map(str, range(1, n_channels + 1)))
    if len(options.ch_names) != n_channels:
        raise ParameterError(
            f"The data has {n_channels} channels, but `ch_names` has {len(options.ch_names)}. Pass "
            "one name per channel, and check the order of the axes.",
            parameter="ch_names",
        )
    return tuple(map(str, options.ch_names))


@lru_cache(maxsize=64)
def _get_unique_eeg_names(labels: tuple[str, ...]) -> tuple[str, ...]:
    """Return the canonical names if all labels are distinct EEG channels, and () otherwise."""
    check_channel_count(len(labels))
    classified = classify_channels([ChannelInfo(label) for label in labels], ReadOptions(), [])
    names = tuple(channel.name for channel in select_eeg(classified))
    return names if len(set(names)) == len(labels) else ()
