"""The lazy `Recording`, its events and its origin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]
Indices = NDArray[np.integer]
SampleReader = Callable[[Sequence[int], int, int], Array]

# Optional keys of `Events.details`, and their values for an event that lacks them.
STIMULUS_DURATION, SELF_LABELED = "stimulus_duration", "is_self_labeled"
TRIAL_DEFAULTS = {STIMULUS_DURATION: np.inf, SELF_LABELED: False}


@dataclass(frozen=True)
class Origin:
    """The source, subject, session and run. Unknown fields are empty. Never stored in a model."""

    name: str = ""
    subject: str = ""
    session: str = ""
    run: str = ""
    path: str = field(default="", compare=False, repr=False)  # absolute, if it came from a file
    # Seconds of screen and amplifier delay that the event times already include.
    marker_delay: float = field(default=0.0, compare=False, repr=False)
    # The `ch_names` option with which the session was recorded.
    assigned_ch_names: tuple[str, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Events:
    """Parallel arrays, one entry per event, in order of time."""

    label: NDArray  # strings from files; the user's own values with `y`
    sample: Indices  # index among the stored samples; may lie outside the event's segment
    onset: Array  # seconds on the recording's clock, pauses included
    duration: Array  # seconds, 0 for an instant
    segment_index: Indices  # row of `Recording.segments` that holds the event; -1 for none
    block: NDArray | None = None
    # Of a speller's flashes: `flashed` (symbols between spaces, or "") and `selection` (or -1).
    details: dict[str, NDArray] = field(default_factory=dict)
    meaning: NDArray | None = None  # the condition of a code that differs between runs, or ""

    def __len__(self) -> int:
        return len(self.label)

    @property
    def stimulus_duration(self) -> Array:
        """Seconds for which each trial's stimulus ran, if the speller logged it; else inf."""
        return self.details.get(STIMULUS_DURATION, np.full(len(self), np.inf))

    @property
    def n_self_labeled(self) -> int:
        """The number of events whose label is a decoder's selection, not a cue."""
        return int(np.count_nonzero(self.details.get(SELF_LABELED, ())))

    def __getitem__(self, rows: NDArray | slice) -> "Events":
        columns = {
            name: column[rows]
            for name, column in vars(self).items()
            if isinstance(column, np.ndarray)
        }
        return Events(
            **columns, details={name: column[rows] for name, column in self.details.items()}
        )


@dataclass(frozen=True)
class Recording:
    """EEG channels at one sampling rate, stored as concatenated contiguous segments.

    A continuous recording is one segment, and a paused one has several. In an epoched one, each
    epoch is a segment with one event. No window crosses a segment boundary.
    """

    read: SampleReader  # (channel indices, start, stop) -> microvolts (channels, stop - start)
    sfreq: float
    ch_names: tuple[str, ...]  # canonical and unique
    segments: Indices  # (n, 2): start and stop among the stored samples
    segment_onsets: Array  # (n,): seconds at each segment's first sample, on the events' clock
    events: Events
    origin: Origin = field(default_factory=Origin)
    epoched: bool = False
    bads: tuple[str, ...] = ()  # of `ch_names`: marked bad, or flat throughout
    notes: tuple[str, ...] = ()  # what the reader repaired or omitted, for the user
    reference: str = ""  # as the channels' labels state it, such as "A1" or "average"
    label_column: str = ""  # the heading of the column that the labels come from, if any
    labels_validated: bool = False  # accepted as classes, so that subsets are not checked again

    @property
    def n_times(self) -> int:
        return int(self.segments[-1, 1])


def _read_array_slice(samples: Array, channels: Sequence[int], start: int, stop: int) -> Array:
    return samples[channels, start:stop]


def make_array_reader(samples: Array) -> SampleReader:
    """Return a picklable reader over `(n_channels, n_times)` microvolts."""
    return partial(_read_array_slice, samples)


def _read_epochs_slice(
    trials: NDArray, scale: float, channels: Sequence[int], start: int, stop: int
) -> Array:
    n_times = trials.shape[2]
    first_trial, offset = divmod(start, n_times)
    if offset + stop - start <= n_times:
        samples = trials[first_trial, channels, offset : offset + stop - start]
    else:
        rows = trials[first_trial : -(-stop // n_times)].swapaxes(0, 1)[channels]
        samples = rows.reshape(len(channels), -1)[:, offset : offset + stop - start]
    return np.multiply(samples, scale, dtype=float)


def make_epochs_reader(trials: NDArray, scale: float = 1.0) -> SampleReader:
    """Return a reader over concatenated `(n_trials, n_channels, n_times)`, which copies lazily."""
    return partial(_read_epochs_slice, trials, scale)


def locate_events(
    labels: Sequence[object] | NDArray,
    onsets: Sequence[float] | Array,
    durations: Sequence[float] | Array,
    sfreq: float,
    segments: Indices,
    segment_onsets: Array,
    details: dict[str, NDArray] | None = None,
) -> Events:
    """Find the sample of each event from its onset. An event in a pause gets segment index -1."""
    order = np.argsort(onsets, kind="stable")
    onset = np.asarray(onsets, dtype=float)[order]
    segment_index = np.maximum(
        np.searchsorted(segment_onsets, onset + 0.5 / sfreq, side="right") - 1, 0
    )
    start, stop = segments[segment_index].T
    sample = start + np.rint((onset - segment_onsets[segment_index]) * sfreq).astype(int)
    segment_index = np.where((start <= sample) & (sample < stop), segment_index, -1)
    duration = np.asarray(durations, dtype=float)[order]
    details = {name: column[order] for name, column in (details or {}).items()}
    return Events(
        np.asarray(labels)[order], sample, onset, duration, segment_index, details=details
    )


def build_continuous_recording(
    samples: Array,
    sfreq: float,
    ch_names: Sequence[str],
    labels: Sequence[object] | NDArray = (),
    onsets: Sequence[float] | Array = (),
    durations: Sequence[float] | Array | None = None,
    origin: Origin | None = None,
) -> Recording:
    """Wrap `(n_channels, n_times)` microvolts as a recording of one segment."""
    segments, starts = np.array([[0, samples.shape[1]]]), np.zeros(1)
    durations = np.zeros(len(onsets)) if durations is None else durations
    events = locate_events(labels, onsets, durations, sfreq, segments, starts)
    return Recording(
        make_array_reader(samples),
        sfreq,
        tuple(ch_names),
        segments,
        starts,
        events,
        origin or Origin(),
    )


def build_epoched_recording(
    epochs: Array,
    sfreq: float,
    ch_names: Sequence[str],
    labels: Sequence[object] | NDArray,
    start: float = 0.0,
    onsets: Array | None = None,
    blocks: NDArray | None = None,
    origin: Origin | None = None,
    scale: float = 1.0,  # microvolts per unit
) -> Recording:
    """Wrap epochs `(n_trials, n_channels, n_times)` that begin `start` seconds after the events."""
    n_trials, _, n_times = epochs.shape
    rows = np.arange(n_trials)
    segments = np.stack([rows, rows + 1], axis=1) * n_times
    onsets = rows * n_times / sfreq if onsets is None else onsets
    sample = segments[:, 0] - round(start * sfreq)
    events = Events(np.asarray(labels), sample, onsets, np.zeros(n_trials), rows, blocks)
    read = make_epochs_reader(epochs, scale)
    return Recording(
        read, sfreq, tuple(ch_names), segments, onsets + start, events, origin or Origin(), True
    )
