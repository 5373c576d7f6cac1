"""Locating the windows of a recording, reading them in batches, and rejecting invalid ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import format_list
from inion.core.recording import Array, Events, Indices, Recording, locate_events
from inion.preprocessing.channel_faults import FLAT, MISSING, detect_signal_loss

OUT_OF_RANGE_REASON = "the window reaches outside the recorded signal"
_VALUES_PER_BATCH = 1 << 21


def tile_events(recording: Recording, events: Events, tmin: float, window: float) -> Events:
    """Split each event with a duration into consecutive windows. An instant stays one window."""
    n_whole_windows = np.floor((events.duration - tmin + 0.5 / recording.sfreq) / window).astype(
        int
    )
    counts = np.where(events.duration > 0, np.maximum(n_whole_windows, 0), 1)
    rows = np.repeat(np.arange(len(events)), counts)
    onsets = events.onset[rows] + (np.arange(len(rows)) - (counts.cumsum() - counts)[rows]) * window
    durations = np.full(len(rows), tmin + window)
    layout = (recording.sfreq, recording.segments, recording.segment_onsets)
    windows = locate_events(rows, onsets, durations, *layout)
    source = events[windows.label]
    return replace(windows, label=source.label, block=source.block)


def make_sliding_events(
    recording: Recording, sample_range: tuple[int, int], every: float
) -> Events:
    """Return unlabelled events `every` seconds apart, wherever `sample_range` fits in a segment."""
    step = max(round(every * recording.sfreq), 1)
    samples = [
        np.arange(a - sample_range[0], b - sample_range[1] + 1, step) for a, b in recording.segments
    ]
    segment_index = np.repeat(np.arange(len(samples)), [len(part) for part in samples])
    sample = np.concatenate(samples)
    elapsed = (sample - recording.segments[segment_index, 0]) / recording.sfreq
    onset = recording.segment_onsets[segment_index] + elapsed
    return Events(np.full(len(sample), ""), sample, onset, np.zeros(len(sample)), segment_index)


def get_available_range(recording: Recording, events: Events) -> tuple[Indices, Indices]:
    """Return (start, stop) of each event's contiguous segment, in samples relative to the event."""
    bounds = recording.segments[events.segment_index] - events.sample[:, None]
    start, stop = np.where(events.segment_index[:, None] < 0, 0, bounds).T
    return start, stop


def iter_window_batches(
    recording: Recording,
    events: Events,
    channels: Sequence[int],
    sample_range: tuple[int, int],
    max_padding: tuple[int, int] = (0, 0),
) -> Iterator[tuple[Array, Indices]]:
    """Yield windows `(n, n_channels, n_times)`, with the number of available samples of each.

    Missing samples are NaN. Memory is bounded for any recording length. Epochs may lack up to
    `max_padding` samples at each end, which are filled by reflection.
    """
    start, stop = sample_range
    available_start, available_stop = get_available_range(recording, events)
    padding = np.zeros(2, int)
    if recording.epoched and len(events):
        padding = np.maximum([available_start.max() - start, stop - available_stop.min()], 0)
        padding *= padding <= max_padding
        start, stop = start + padding[0], stop - padding[1]
    n_available = np.where(
        available_start <= start, np.clip(available_stop - start, 0, stop - start), 0
    )
    batch_size = max(_VALUES_PER_BATCH // (len(channels) * (stop - start)), 1)
    for row in range(0, len(events), batch_size):
        starts, counts = (
            events.sample[row : row + batch_size] + start,
            n_available[row : row + batch_size],
        )
        windows = _read_windows(recording, channels, starts, counts, stop - start)
        if padding.any():
            windows = np.pad(
                windows, ((0, 0), (0, 0), tuple(padding)), "reflect", reflect_type="odd"
            )
        yield windows, counts + padding.sum()


def _read_windows(
    recording: Recording, channels: Sequence[int], starts: Indices, counts: Indices, n_times: int
) -> Array:
    """Read neighbouring windows in one call, since each read of a file has a fixed cost."""
    windows = np.full((len(starts), len(channels), n_times), np.nan)
    ends, max_read_samples = starts + counts, _VALUES_PER_BATCH // len(channels)
    block, block_start, block_stop = windows[0], 0, 0
    for row in np.flatnonzero(counts):
        start, end = int(starts[row]), int(ends[row])
        if start < block_start or end > block_stop:
            in_block = (counts > 0) & (ends <= start + max_read_samples)
            block_start, block_stop = start, int(ends[in_block].max(initial=end))
            block = recording.read(channels, block_start, block_stop)
        windows[row, :, : end - start] = block[:, start - block_start : end - block_start]
    return windows


def find_rejection_reasons(
    windows: Array, n_available: Indices, ch_names: Sequence[str]
) -> NDArray[np.object_]:
    """Return why each window is rejected, or an empty string."""
    states, reasons = detect_signal_loss(windows), np.full(len(windows), "", dtype=object)
    for row in np.flatnonzero((states != "").any(axis=1)):
        is_complete = n_available[row] >= windows.shape[-1]
        reasons[row] = (
            describe_signal_loss(states[row], ch_names) if is_complete else OUT_OF_RANGE_REASON
        )
    return reasons


def describe_signal_loss(states: NDArray[np.str_], ch_names: Sequence[str]) -> str:
    names = np.asarray(ch_names)
    if (states == MISSING).any():
        return f"NaN, missing or marked-bad samples on {format_list(names[states == MISSING], 4)}"
    return f"flat signal on {format_list(names[states == FLAT], 4)}"


def describe_rejected_trials(reasons: Counter[str]) -> str:
    causes = format_list((f"{reason} ({count})" for reason, count in reasons.items()), 3)
    return f"{reasons.total()} trial{'s' * (reasons.total() > 1)} cannot be used: {causes}."


def align_to_epoch_grid(recording: Recording, events: Events, window: float) -> Events:
    """Return each epoch that is mostly scored, labelled by the stage that fills most of it.

    The grid is the hypnogram's if that has a spacing of `window`, and otherwise starts with the
    recording. No epoch is lost at a change of stage.
    """
    if not len(events):
        return events
    starts = events.onset
    ends = starts + np.where(events.duration > 0, events.duration, window)
    steps = (starts - starts[0]) / window
    is_aligned = np.mean(abs(steps - steps.round()) < 0.01) > 0.9
    anchor = starts[0] if is_aligned else recording.segment_onsets[0]
    first, last = np.floor((starts[0] - anchor) / window), np.ceil((ends.max() - anchor) / window)
    edges = anchor + window * np.arange(first, last + 1)
    stages = np.unique(events.label)
    stage_masks = (events.label == stage for stage in stages)
    seconds_by_stage = np.diff(
        [
            _accumulate_elapsed_seconds(starts[mask], edges)
            - _accumulate_elapsed_seconds(ends[mask], edges)
            for mask in stage_masks
        ]
    )
    is_scored = seconds_by_stage.sum(axis=0) > window / 2
    layout = recording.sfreq, recording.segments, recording.segment_onsets
    labels = stages[seconds_by_stage.round(6).argmax(axis=0)[is_scored]]
    return locate_events(labels, edges[:-1][is_scored], np.full(len(labels), window), *layout)


def _accumulate_elapsed_seconds(times: Array, edges: Array) -> Array:
    """Return, for each edge, the sum of the seconds since each earlier entry of `times`."""
    times = np.sort(times)
    n_earlier = np.searchsorted(times, edges)
    return n_earlier * edges - np.append(0, times.cumsum())[n_earlier]
