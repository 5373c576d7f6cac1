"""Signal statistics and duplicate detection for `inion inspect`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import InionError
from inion.core.recording import Array, Recording
from inion.io.assembly import assemble_recording, check_has_eeg
from inion.io.channels.classification import ClassifiedChannel
from inion.io.channels.units import compute_periodogram
from inion.io.contents import ReadOptions, split_chunk_ranges
from inion.io.discovery.sources import expand_sources
from inion.io.duplicate_detection import (
    find_copies,
    hash_chunk,
    merge_runs,
    select_hashed_channels,
)
from inion.io.files.checks import add_file_context
from inion.io.files.paths import sanitize_file_name
from inion.io.reading import iter_named_sources, open_source
from inion.preprocessing.channel_faults import detect_channel_faults

_WINDOW_SECONDS, _MAX_WINDOWS = 2.0, 60
_MIN_FAULT_CHECK_SAMPLES = 32
_LINE_NOISE_POWER_RATIO = 10  # relative to the median power within 5 Hz


@dataclass
class Inspection:
    """The statistics of one recording, or the error of a file that could not be read."""

    name: str
    recording: Recording | None = None
    channels: list[ClassifiedChannel] = field(default_factory=list)
    error_message: str = ""
    nan_fractions: Array = field(default_factory=lambda: np.empty(0))  # per channel
    # Per channel, the fraction of windows that have each fault.
    faults: list[dict[str, float]] = field(default_factory=list)
    frequencies: Array = field(default_factory=lambda: np.empty(0))
    # (n_channels, n_frequencies) in µV²/Hz
    power: Array = field(default_factory=lambda: np.empty((0, 0)))
    hashed_runs: NDArray = field(default_factory=lambda: merge_runs([]))

    @property
    def line_noise_frequency(self) -> int | None:
        """50 or 60 (Hz) if the median spectrum has a peak there."""
        for frequency in (50, 60):
            distance = np.abs(self.frequencies - frequency)
            if (distance < 1).any() and self.frequencies[-1] > frequency + 2:
                power = np.median(self.power, axis=0)
                peak, baseline = power[distance < 1].max(), np.median(power[distance < 5])
                if peak > _LINE_NOISE_POWER_RATIO * baseline:
                    return frequency
        return None


def inspect_recordings(data: Any, **options: Any) -> Iterator[Inspection]:
    """Yield an `Inspection` of each recording. An unreadable file does not stop the iteration.

    The warnings omit what an `Inspection` holds as data: excluded channels, bad channels and gaps.
    """
    read_options = ReadOptions.from_keywords(options)
    not_found: list[Inspection] = []
    sources = expand_sources(
        data,
        lambda name, error: not_found.append(
            Inspection(sanitize_file_name(name), error_message=str(error))
        ),
    )
    for source, name in iter_named_sources(sources) if sources or not not_found else ():
        try:
            with add_file_context(name):
                file_contents = open_source(source, name, read_options)
                inspections = [
                    _inspect_recording(
                        *assemble_recording(contents, read_options, warn_layout=False)
                    )
                    for contents in file_contents
                ]
        except InionError as error:
            inspections = [Inspection(name, error_message=str(error))]
        yield from inspections
    yield from not_found


def _inspect_recording(recording: Recording, classified: list[ClassifiedChannel]) -> Inspection:
    inspection = Inspection(recording.origin.name, recording, classified)
    try:
        check_has_eeg(recording, classified)
    except InionError as error:
        inspection.error_message = str(error)
        return inspection
    channels = range(len(recording.ch_names))
    hashed_channels = select_hashed_channels(recording)
    nan_counts = np.zeros(len(channels))
    for start, stop in split_chunk_ranges(recording.n_times, len(channels)):
        samples = recording.read(channels, start, stop)
        nan_counts += (~np.isfinite(samples)).sum(axis=1)
        runs = hash_chunk(samples, hashed_channels, start)
        inspection.hashed_runs = merge_runs([inspection.hashed_runs, runs])
    inspection.nan_fractions = nan_counts / recording.n_times
    _measure_windows(recording, inspection)
    return inspection


def _measure_windows(recording: Recording, inspection: Inspection) -> None:
    """Set each channel's mean periodogram and fault rates from evenly spaced windows."""
    max_length = max(np.diff(recording.segments).max(), 1)
    window_length = int(np.clip(round(_WINDOW_SECONDS * recording.sfreq), 1, max_length))
    starts = np.concatenate(
        [np.arange(a, b - window_length + 1, window_length) for a, b in recording.segments]
    )
    starts, channels = starts[:: -(-len(starts) // _MAX_WINDOWS)], range(len(recording.ch_names))
    power_sum, window_counts = (
        np.zeros((len(channels), window_length // 2 + 1)),
        np.zeros((len(channels), 1)),
    )
    faults = np.full((len(channels), len(starts)), "", object)
    for i, start in enumerate(starts):
        window = recording.read(channels, start, start + window_length)
        is_finite = np.isfinite(window).all(axis=-1, keepdims=True)
        frequencies, power = compute_periodogram(np.where(is_finite, window, 0), recording.sfreq)
        power_sum, window_counts = power_sum + power, window_counts + is_finite
        if window_length >= _MIN_FAULT_CHECK_SAMPLES:
            faults[:, i] = detect_channel_faults(window, recording.sfreq)
    inspection.frequencies, inspection.power = frequencies, power_sum / np.maximum(window_counts, 1)
    counts = (Counter(filter(None, channel_faults)).most_common() for channel_faults in faults)
    inspection.faults = [
        {fault: n / len(starts) for fault, n in fault_counts} for fault_counts in counts
    ]


def find_duplicate_recordings(inspections: Sequence[Inspection]) -> dict[str, str]:
    """Map the name of each recording that repeats samples of an earlier one to that one's name."""
    recordings = [item.recording for item in inspections if item.recording]
    readable = [item for item in inspections if item.recording]
    originals = find_copies(recordings, [item.hashed_runs for item in readable])
    return {readable[copy].name: readable[original].name for copy, original in originals.items()}
