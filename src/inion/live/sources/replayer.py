"""Replay of recordings as LSL signal and marker streams."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from inion.core.channels import match_channels
from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Array, Events, Recording
from inion.estimators.acquisition import set_marker_delay
from inion.io.events.flashes import DEFAULT_FLASH_DETAILS, format_flash_marker
from inion.live.sources import lsl
from inion.live.sources.lsl import StreamOutlet, local_clock
from inion.preprocessing.filters import is_same_sfreq

log = logging.getLogger("inion")

_CHUNK_SECONDS = 1 / 32
_READ_BLOCK_SECONDS = 8.0  # read from the file at once
_MIN_GAP_SECONDS = 0.25  # between segments, so that a receiver detects the discontinuity
_MARKER_ADVANCE_SECONDS = 0.25  # of wall time by which an accelerated replay sends markers early
_MARKER_CONSUMER_TIMEOUT_SECONDS = 5.0  # for the signal's consumer to subscribe to the markers
_DRAIN_SECONDS = 1.5  # a receiver loses its unread samples when a stream closes


class ScheduledSegment(NamedTuple):
    """Samples `start:stop` of a recording, whose replay begins at `time` seconds."""

    recording: Recording
    start: int
    stop: int
    time: float


def build_schedule(
    recordings: Sequence[Recording],
) -> tuple[list[ScheduledSegment], list[tuple[float, str]]]:
    """Return the segments and markers, timed from the first sample. Pauses keep their duration."""
    markers: list[tuple[float, str]] = []
    segments, end = [], -_MIN_GAP_SECONDS
    for recording in recordings:
        recording = set_marker_delay(recording, 0.0)  # the receiving model adds its delay
        times, sfreq, events = [], recording.sfreq, recording.events
        shift = end + _MIN_GAP_SECONDS - recording.segment_onsets[0]
        for (start, stop), onset in zip(recording.segments, recording.segment_onsets, strict=True):
            pause = 0 if recording.epoched else onset + shift - end
            times.append(end + (pause if pause > 1 / sfreq else _MIN_GAP_SECONDS))
            shift, end = times[-1] - onset, times[-1] + (stop - start) / sfreq
            segments.append(ScheduledSegment(recording, int(start), int(stop), times[-1]))
        segment_offsets = (events.sample - recording.segments[events.segment_index, 0]) / sfreq
        onsets = recording.segment_onsets
        times_in_pause = events.onset + np.interp(events.onset, onsets, times - onsets)
        marker_times = np.where(
            events.segment_index < 0,
            times_in_pause,
            np.take(times, events.segment_index) + segment_offsets,
        )
        markers += zip(marker_times.tolist(), _format_markers(events), strict=True)
    return segments, sorted(markers, key=lambda marker: marker[0])


def _format_markers(events: Events) -> Iterator[str]:
    columns = (
        events.details.get(name, [default] * len(events))
        for name, default in DEFAULT_FLASH_DETAILS.items()
    )
    for label, flashed, selection in zip(events.label.tolist(), *columns, strict=True):
        yield format_flash_marker(str(flashed), selection, label) if flashed else str(label)


def iter_chunks(
    segments: Sequence[ScheduledSegment], chunk_seconds: float
) -> Iterator[tuple[Array, Array]]:
    """Yield `(n_channels, n_times)` samples and their times, reading the file in blocks."""
    ch_names = segments[0].recording.ch_names
    for recording, start, stop, start_time in segments:
        channel_indices = match_channels(ch_names, recording.ch_names)
        is_bad = np.isin(ch_names, recording.bads)[:, None]
        chunk_size = max(round(chunk_seconds * recording.sfreq), 1)
        block_size = chunk_size * math.ceil(_READ_BLOCK_SECONDS / chunk_seconds)
        for block_start in range(start, stop, block_size):
            samples = np.where(
                is_bad,
                0,
                recording.read(channel_indices, block_start, min(block_start + block_size, stop)),
            )
            times = (
                start_time + (block_start - start + np.arange(samples.shape[1])) / recording.sfreq
            )
            for offset in range(0, len(times), chunk_size):
                yield samples[:, offset : offset + chunk_size], times[offset : offset + chunk_size]


def replay_recordings(
    recordings: Sequence[Recording], name: str = "replay", speed: float = 1.0, wait: bool = True
) -> None:
    """Send the streams `name` and `name`-markers. With `wait`, start once a consumer connects."""
    _check_replay_inputs(recordings, speed)
    first, (segments, markers) = recordings[0], build_schedule(recordings)
    marker_outlet = lsl.create_text_outlet(f"{name}-markers", "Markers", "inion-replay")
    outlet = lsl.create_signal_outlet(name, first.sfreq, first.ch_names, "inion-replay")
    duration = segments[-1].time + (segments[-1].stop - segments[-1].start) / first.sfreq
    log.info(
        "%r: %d channels at %g Hz, %.0f s. '%s-markers': %d markers.",
        *(name, len(first.ch_names), first.sfreq, duration, name, len(markers)),
    )
    if len(segments) > 1:
        log.info(
            "The signal has %d segments; a receiver reports dropouts between them.", len(segments)
        )
    if bads := sorted({name for recording in recordings for name in recording.bads}):
        log.info("Bad channels are sent flat: %s.", format_list(bads))
    if wait:
        _wait_for_receiver(outlet, marker_outlet)
    pending_markers, start_time = deque(markers), local_clock()
    for samples, times in iter_chunks(segments, _CHUNK_SECONDS * speed):
        time.sleep(max(start_time + times[-1] / speed - local_clock(), 0))
        while pending_markers and pending_markers[0][0] <= times[-1] + _MARKER_ADVANCE_SECONDS * (
            speed - 1
        ):
            onset, label = pending_markers.popleft()
            marker_outlet.push_sample([label], start_time + onset)
        outlet.push_chunk(samples.T, start_time + times[-1])
    for onset, label in pending_markers:
        marker_outlet.push_sample([label], start_time + onset)
    time.sleep(_DRAIN_SECONDS)


def _wait_for_receiver(outlet: StreamOutlet, marker_outlet: StreamOutlet) -> None:
    log.info("Waiting for a receiver, such as `inion live`; Ctrl-C stops.")
    while not outlet.wait_for_consumers(0.2):
        pass
    marker_outlet.wait_for_consumers(_MARKER_CONSUMER_TIMEOUT_SECONDS)
    log.info("Playing.")


def _check_replay_inputs(recordings: Sequence[Recording], speed: float) -> None:
    if not 1 <= speed <= 1000:
        raise ParameterError(
            f"--speed is {speed}; expected a value from 1 (real time) to 1000.", parameter="speed"
        )
    first = recordings[0]
    for other in recordings[1:]:
        has_same_channels = set(other.ch_names) == set(first.ch_names)
        if not (has_same_channels and is_same_sfreq(other.sfreq, first.sfreq)):
            raise DataError(
                f"{other.origin.name} differs from {first.origin.name} in its channels or sampling "
                "rate, but a stream has one layout. Replay them one at a time."
            )
