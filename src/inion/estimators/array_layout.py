"""The sampling rate, channels and start time of arrays, which carry no metadata."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inion.core.errors import ParameterError
from inion.core.recording import Recording
from inion.io.contents import ReadOptions
from inion.io.reading import read
from inion.pipeline.model import Model
from inion.preprocessing.windowing import get_available_range


def is_array(data: Any) -> bool:
    """Return whether `data` is an array of samples, or nested lists of them."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, np.ndarray | float | int)


def resolve_array_channels(
    recording: Recording, read_options: dict[str, Any], data: Any
) -> tuple[str, ...]:
    """Return the channel names to assume for later arrays, including channels that were dropped."""
    explicit_names = ReadOptions.from_keywords(read_options).ch_names or ()
    has_dropped_channels = is_array(data) and len(explicit_names) > len(recording.ch_names)
    return tuple(map(str, explicit_names)) if has_dropped_channels else recording.ch_names


def make_placeholder_recording(sfreq: float, ch_names: Sequence[str]) -> Recording:
    """Return a recording without trials, whose channel names are parsed as those of a file."""
    noise = np.random.default_rng(0).normal(scale=10, size=(1, len(ch_names), 64))
    return replace(read(noise, sfreq=sfreq, ch_names=ch_names)[0], epoched=False)


def get_epoch_start(recording: Recording) -> float:
    """Return the seconds from the event to the first sample of an epoch; 0 if continuous."""
    starts = get_available_range(recording, recording.events)[0]
    return float(starts[0] / recording.sfreq) if recording.epoched and len(starts) else 0.0


def resolve_array_options(model: Model, explicit: dict[str, Any]) -> dict[str, Any]:
    """Return the `explicit` reading options, with the layout of the training data as defaults."""
    start_seconds = model.task.first / model.task.sfreq
    if "start" not in explicit and start_seconds < model.array_start - 1 / model.task.sfreq:
        raise ParameterError(
            f"The model reads from {start_seconds:.3f} s, before the event, but an array does not "
            "say where its trials begin. Give `start` in seconds from the event, such as -0.2.",
            parameter="start",
        )
    defaults = {"sfreq": model.sfreq, "ch_names": model.array_channels, "start": model.array_start}
    return defaults | explicit
