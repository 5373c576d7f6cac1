"""The interface between format readers and assembly: read options and raw file contents."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise
from numbers import Real
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import ParameterError, check_choice
from inion.core.recording import Array, Indices, Origin, SampleReader


@dataclass(frozen=True)
class ReadOptions:
    """The keywords of `inion.read`, which documents them."""

    sfreq: float | None = None
    ch_names: Sequence[str] | None = None
    start: float | None = None
    axes: str | Sequence[str] | None = None
    variable: str | None = None
    xdf_stream: str | None = None
    board: str | None = None
    markers: Sequence[str] | None = None
    channels: Sequence[str] | None = None
    rename_channels: Mapping[str, str] | None = None
    bad_channels: Sequence[str] | None = None
    labels: Sequence[object] | None = None
    rename_labels: Mapping[object, str] | None = None
    events_file: str | Path | None = None

    @classmethod
    def from_keywords(cls, options: Mapping[str, Any]) -> "ReadOptions":
        """Validate the user's keywords. None selects an option's default."""
        for name in options:
            check_choice("reading option", name, cls.__annotations__)
        return cls(
            **{name: _validate_option(name, v) for name, v in options.items() if v is not None}
        )

    @property
    def has_channel_options(self) -> bool:
        return bool(self.channels or self.rename_channels or self.bad_channels)

    def drop_label_options(self) -> "ReadOptions":
        """Return a copy without `labels` and `rename_labels`, for events replaced later."""
        return replace(self, labels=None, rename_labels=None)


def _validate_option(name: str, value: Any) -> Any:
    if name in ("sfreq", "start") and not (isinstance(value, Real) and math.isfinite(value)):
        raise ParameterError(f"`{name}` is {value!r}; expected a finite number.", parameter=name)
    if name.startswith("rename") and not isinstance(value, Mapping):
        raise ParameterError(
            f"`{name}` is {value!r}; expected a mapping such as {{'old': 'new'}}.", parameter=name
        )
    if name not in ("ch_names", "channels", "bad_channels", "labels", "markers"):
        return value
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return list(value) if isinstance(value, Iterable) else [value]


class ChannelInfo(NamedTuple):
    """The metadata of one source channel, as the file declares it."""

    label: str
    unit: str = ""
    channel_type: str = ""  # "trigger", "EOG" and so on, if the file declares a non-EEG type
    is_bad: bool = False
    relative_sfreq: float = 1.0  # the channel's sampling rate divided by `FileContents.sfreq`
    code_labels: tuple[str, ...] = ()  # the label of each value of a text marker column
    original_unit: str = ""  # the declared unit, if the reader has converted from it
    has_default_label: bool = False  # the file has no label, so `ch_names` replaces this one


class Annotation(NamedTuple):
    """An annotation, in seconds on the recording's clock."""

    onset: float
    duration: float
    text: str
    channels: tuple[str, ...] = ()  # empty if it applies to all channels
    source: str = "annotations"  # or the name of a stream, a trigger channel or an event type
    details: Mapping[str, Any] = MappingProxyType({})  # see `Events.details`


class EpochEvents(NamedTuple):
    """The events of an epoched recording, one per segment."""

    labels: NDArray
    start: float | Array  # seconds from the event to the first sample, of all epochs or of each
    blocks: NDArray | None = None
    details: dict[str, NDArray] | None = None


@dataclass
class FileContents:
    """The channels, samples and annotations of a file, before classification.

    `read` takes channels of one sampling rate, indexes samples at that rate and returns a copy.
    """

    channels: list[ChannelInfo]
    read: SampleReader
    sfreq: float
    segments: Indices
    segment_onsets: Array = field(default_factory=lambda: np.zeros(1))
    annotations: list[Annotation] = field(default_factory=list)
    epoch_events: EpochEvents | None = None
    uses_triggers: bool = True  # False if the trigger channels duplicate the annotations
    events_file: str = ""  # the name of the file whose events replace the embedded ones
    label_column: str = ""  # see `Recording.label_column`
    start_datetime: datetime | None = None  # the date and time of day of the first sample
    first_sample: int = 0  # MNE counts events from the start of acquisition
    convert_timestamps: Callable[[Array], Array] | None = None  # if samples have timestamps
    origin: Origin = field(default_factory=Origin)
    warnings: list[str] = field(default_factory=list)

    @property
    def n_times(self) -> int:
        return int(self.segments[-1, 1])

    @property
    def first_time(self) -> float:
        """Seconds of acquisition before the first sample, which MNE's annotations include."""
        return self.first_sample / self.sfreq

    @property
    def end_seconds(self) -> float:
        """Seconds on the recording's clock at the end of its last sample."""
        return float(self.to_seconds(np.array(self.n_times)))

    def to_seconds(self, samples: NDArray) -> Array:
        """Convert sample indices to seconds on the recording's clock, which includes gaps."""
        row = np.maximum(np.searchsorted(self.segments[:, 0], samples, side="right") - 1, 0)
        return self.segment_onsets[row] + (samples - self.segments[row, 0]) / self.sfreq


def split_segments(cuts: Sequence[int] | Indices, n_times: int) -> Indices:
    """Return the `(n_segments, 2)` starts and stops of segments split at the indices `cuts`."""
    edges = [0, *sorted({int(cut) for cut in cuts if 0 < cut < n_times}), n_times]
    return np.array(list(pairwise(edges)))


def make_epoch_segments(n_trials: int, n_times: int) -> Indices:
    return np.add.outer(np.arange(n_trials), [0, 1]) * n_times


def split_chunk_ranges(n_times: int, n_channels: int) -> list[tuple[int, int]]:
    """Return (start, stop) sample ranges of bounded memory that cover `n_times` samples."""
    step = max((1 << 21) // n_channels, 1)
    return [(start, min(start + step, n_times)) for start in range(0, n_times, step)]
