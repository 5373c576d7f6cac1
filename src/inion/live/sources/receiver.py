"""Background threads that receive and record signal and markers from LSL or a BrainFlow board.

receiver = open_source(board="synthetic")
with closing(receiver.start_receiving(record=Path("run.xdf"))):
    item = receiver.get_item(timeout=0.1)  # a SampleChunk, Marker, StreamClosed or None
"""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from inion.core.errors import DataError, ParameterError
from inion.core.recording import Array
from inion.estimators.acquisition import apply_stored_names
from inion.io.channels.classification import apply_channel_names, is_trigger
from inion.io.contents import ChannelInfo
from inion.io.events.flashes import parse_marker
from inion.io.events.labels import extract_label, is_boundary
from inion.io.events.markers import MarkerSourceResolver
from inion.io.events.triggers import TriggerDecoder
from inion.io.files.checks import check_sfreq
from inion.io.streams import MarkerStreamDecoder
from inion.io.xdf_writer import XdfRecorder
from inion.live.ring_buffer import MAX_CHUNK_SECONDS, StreamBuffer
from inion.live.sources import lsl
from inion.live.sources.channel_mapping import UnitCorrector
from inion.live.sources.clock_sync import ClockCorrection, SystemClock
from inion.live.sources.items import Marker, SampleChunk, SourceItem, StreamClosed
from inion.live.sources.lsl import StreamResolver, Subscription, local_clock
from inion.pipeline.model import Model

log = logging.getLogger("inion")

_MAX_QUEUED_ITEMS = 8192  # beyond this, the backlog stays in the driver's buffer
_MAX_MARKER_STREAMS = 32
_RETRY_INTERVAL_SECONDS = 0.2
# Seconds of recorded signal without an event, after which a warning is logged.
_FIRST_EVENT_TIMEOUT_SECONDS, _NEXT_EVENT_TIMEOUT_SECONDS = 10.0, 60.0


class Amplifier(Protocol):
    """An LSL stream or a BrainFlow board."""

    name: str
    channels: list[ChannelInfo]
    sfreq: float
    needs_float64: bool  # whether float32 would round its values

    @property
    def is_open(self) -> bool: ...

    def try_connect(self) -> bool:
        """Make one attempt to connect or reconnect. Return whether it succeeded."""

    def pull_chunk(self) -> tuple[Any, Any]:
        """Return `(n_times, n_channels)` values and timestamps within 0.1 s. May disconnect."""

    def close(self) -> None: ...


def open_source(
    stream: str | None = None,
    board: str | None = None,
    board_options: Mapping[str, object] | None = None,
    *,
    sfreq: float | None = None,
    ch_names: Sequence[str] | None = None,
    model: Model | None = None,
    wait: float = 30.0,
    stop_event: threading.Event | None = None,
) -> "StreamReceiver | None":
    """Connect to the amplifier within `wait` seconds. Return None if `stop_event` is set first."""
    stop_event = stop_event or threading.Event()
    if (stream and board) or (board_options and not board):
        raise ParameterError("Specify either --stream, or --board with any --board-option.")
    amplifier: Amplifier | None
    resolver = None
    if board:
        from inion.live.sources.brainflow_board import BrainFlowBoard

        log.info("Connecting to the board; Ctrl-C stops.")
        brainflow_board = BrainFlowBoard(board, board_options or {})
        amplifier = (
            brainflow_board if brainflow_board.wait_for_connection(wait, stop_event) else None
        )
    else:
        log.info("Looking for streams; Ctrl-C stops.")
        amplifier = lsl.wait_for_signal(resolver := StreamResolver(), stream, wait, stop_event)
    return (
        StreamReceiver(amplifier, stop_event, sfreq, ch_names, resolver, model)
        if amplifier
        else None
    )


class StreamReceiver:
    """Queues an amplifier's samples and markers. `channels` and `sfreq` are set on construction."""

    def __init__(
        self,
        amplifier: Amplifier,
        stop_event: threading.Event,
        sfreq: float | None = None,
        ch_names: Sequence[str] | None = None,
        resolver: StreamResolver | None = None,
        model: Model | None = None,
    ) -> None:
        self.amplifier, self.name, self.stop_event = amplifier, amplifier.name, stop_event
        self.channels = (
            apply_channel_names(amplifier.channels, ch_names) if ch_names else amplifier.channels
        )
        if model and not ch_names:
            self.channels = apply_stored_names(model, self.channels)
        is_renamed = ch_names or list(self.channels) != list(amplifier.channels)
        self.assigned_ch_names = (
            tuple(channel.label for channel in self.channels) if is_renamed else ()
        )
        self.sfreq = sfreq or amplifier.sfreq
        if not self.sfreq:
            raise DataError(
                f"The stream {self.name!r} declares no sampling rate. Specify it with --sfreq.",
                parameter="sfreq",
            )
        check_sfreq(self.sfreq)
        self._system_clock = SystemClock(local_clock)
        self.clock = ClockCorrection(self.sfreq, self._system_clock.initial_offset)
        self._trigger_timeline = StreamBuffer(0, self.sfreq, 0, verbose=False)
        self.recorder: XdfRecorder | None = None
        self._resolver, self._unit_corrector = resolver, UnitCorrector(self.channels, self.sfreq)
        self._queue: queue.Queue[SourceItem] = queue.Queue(_MAX_QUEUED_ITEMS)
        self._threads: dict[str, threading.Thread] = {}
        self._thread_error: Exception | None = None
        self._trigger_decoders: dict[int, TriggerDecoder] = {}
        self._source_resolver, self._lock = MarkerSourceResolver(), threading.Lock()
        self._marker_source: str | None = None
        self._delay, self._seconds_without_event, self._event_timeout = 0.0, 0.0, math.inf

    def start_receiving(
        self,
        record: Path | None = None,
        *,
        follow_markers: bool = True,
        markers: str | None = None,
        delay: float = 0.0,
    ) -> Self:
        """Start the threads.

        All marker streams and trigger channels are recorded to `record`; `markers` restricts those
        that are queued to one. `delay`, in seconds, is added to every marker's time.
        """
        self._marker_source, self._delay = markers, delay
        if record:
            channels = [
                channel._replace(channel_type="trigger") if channel.label == markers else channel
                for channel in self.channels
            ]
            metadata = delay, self.assigned_ch_names
            self.recorder = XdfRecorder(
                record, channels, self.sfreq, self.amplifier.needs_float64, *metadata
            )
            log.info("Recording to %s.", record)
        if follow_markers:
            self._event_timeout = _FIRST_EVENT_TIMEOUT_SECONDS if record else math.inf
            self._trigger_decoders = {
                index: TriggerDecoder(channel, self.sfreq)
                for index, channel in enumerate(self.channels)
                if is_trigger(channel) or channel.label == markers
            }
            self._resolver = self._resolver or StreamResolver()
            self._start_thread("markers", partial(self._discover_marker_streams, self._resolver))
        self._start_thread("signal", self._receive_signal)
        return self

    def has_markers(self) -> bool:
        """Return whether a selected trigger channel or marker stream exists."""
        infos = self._resolver.list_marker_streams(self._marker_source) if self._resolver else []
        names: list[tuple[str, ...]] = [(info.name(), info.source_id()) for info in infos]
        names += [(self.channels[index].label,) for index in self._trigger_decoders]
        return any(map(self._is_selected_source, names))

    def get_item(self, timeout: float) -> SourceItem | None:
        """Return the next item, or None after `timeout` seconds. Re-raise a thread's exception."""
        if self._thread_error:
            raise self._thread_error
        try:
            return self._queue.get(timeout=timeout)
        except queue.Empty:
            return None

    def stop_receiving(self) -> None:
        """Stop the threads. `get_item` still returns the queued items."""
        self.stop_event.set()
        for thread in filter(threading.Thread.is_alive, list(self._threads.values())):
            thread.join(1.0)

    def close(self) -> None:
        self.stop_receiving()
        self.amplifier.close()
        if self.recorder:
            self.recorder.close()

    def _start_thread(self, name: str, target: Callable[[], None]) -> None:
        def run_target() -> None:
            try:
                target()
            except Exception as error:  # re-raised in the thread that calls `get_item`
                self._thread_error = error
            finally:
                del self._threads[name]

        self._threads[name] = thread = threading.Thread(target=run_target, daemon=True)
        thread.start()

    def _receive_signal(self) -> None:
        while not self.stop_event.is_set():
            if self.amplifier.is_open:
                values, timestamps = self.amplifier.pull_chunk()
                if len(timestamps):
                    self._handle_samples(values, timestamps, local_clock())
                if not self.amplifier.is_open:
                    self.clock.reset_connection()
                    self._enqueue_items(*self._unit_corrector.flush(), StreamClosed(local_clock()))
            elif not self.amplifier.try_connect():
                self.stop_event.wait(_RETRY_INTERVAL_SECONDS)

    def _handle_samples(self, values: Array, timestamps: Array, arrival: float) -> None:
        if not math.isfinite(timestamps.sum()):  # samples without a finite timestamp are a dropout
            values, timestamps = (
                values[np.isfinite(timestamps)],
                timestamps[np.isfinite(timestamps)],
            )
            if not len(timestamps):
                return
        samples = values.T.astype(float)
        timestamps, expected_arrival, jump_index = self.clock.correct_signal(
            self._system_clock.remove_steps(timestamps), arrival
        )
        if self._trigger_decoders:
            block_size = math.ceil(MAX_CHUNK_SECONDS * self.sfreq)
            for start in range(0, len(timestamps), block_size):
                block = slice(start, start + block_size)
                self._decode_triggers(samples[:, block], timestamps[block], arrival)
        if (
            jump_index is not None
        ):  # invalidates the windows that span the jump, also in the recording
            samples[:, jump_index] = np.nan
        if self.recorder:
            self.recorder.add_samples(samples, timestamps)
        self._enqueue_items(
            *self._unit_corrector(SampleChunk(arrival, samples, timestamps, expected_arrival))
        )
        self._seconds_without_event += len(timestamps) / self.sfreq
        if self._seconds_without_event > self._event_timeout:
            self._event_timeout = 2 * self._seconds_without_event + _NEXT_EVENT_TIMEOUT_SECONDS
            log.warning(
                "No event has been recorded for %.0f s. If this run needs labels, check that the "
                "stimulus program sends its markers.",
                self._seconds_without_event,
            )

    def _decode_triggers(self, samples: Array, timestamps: Array, arrival: float) -> None:
        """Emit each trigger at its sample's acquisition time, not at the arrival of its burst."""
        timeline = self._trigger_timeline
        indices = np.arange(timeline.n_samples, timeline.n_samples + len(timestamps), dtype=float)
        timeline.append_chunk(samples[:0], timestamps)
        for channel_index, decoder in self._trigger_decoders.items():
            for index, label in decoder.push_chunk(samples[channel_index], indices):
                time = timeline.estimate_acquisition_time(int(index))
                self._handle_marker(
                    label, timeline.first_timestamp + time, arrival, (decoder.channel.label,)
                )

    def _discover_marker_streams(self, resolver: StreamResolver) -> None:
        while not self.stop_event.is_set():
            for info in resolver.list_marker_streams(self._marker_source):
                if info.uid() not in self._threads and len(self._threads) < _MAX_MARKER_STREAMS:
                    subscription = Subscription(resolver, info, follows_restarts=False)
                    self._start_thread(info.uid(), partial(self._receive_markers, subscription))
            self.stop_event.wait(_RETRY_INTERVAL_SECONDS)

    def _receive_markers(self, stream: Subscription) -> None:
        if not stream.try_connect():
            return
        log.info("Markers: %r.", stream.name)
        decoder = MarkerStreamDecoder(stream.header, stream.channels)
        names = stream.name, stream.header.source_id
        while stream.is_open and not self.stop_event.is_set():
            values, timestamps = stream.pull_chunk()
            arrival = local_clock()
            events = decoder.push_chunk(values, timestamps) if len(timestamps) else []
            events = [
                (self._system_clock.remove_marker_steps(timestamp, arrival), text)
                for timestamp, text in events
            ]
            while local_clock() < arrival + _RETRY_INTERVAL_SECONDS and any(
                self.clock.is_ambiguous(timestamp, arrival) for timestamp, _ in events
            ):
                time.sleep(0.005)
            for timestamp, text in events:
                self._handle_marker(
                    text, self.clock.correct_marker(timestamp, arrival), arrival, names
                )
        if not stream.is_open:
            log.info("The marker stream %r has closed.", stream.name)

    def _handle_marker(
        self, text: str, time: float | None, arrival: float, source_names: tuple[str, ...]
    ) -> None:
        """Record and queue a marker. `source_names` holds its source's name, then any aliases."""
        fault = ""
        if time is None or not math.isfinite(time):
            time, fault = arrival, "the marker is not on the signal's clock"
        elif self.recorder:
            self.recorder.add_marker(text, time + self._delay, source_names[0])
            if extract_label(text) and not is_boundary(text):  # ignore amplifier status messages
                self._seconds_without_event, self._event_timeout = 0.0, _NEXT_EVENT_TIMEOUT_SECONDS
        if self._is_selected_source(source_names):
            label, details = parse_marker(text)
            with self._lock:
                resolved_label = self._source_resolver.resolve_label(label, source_names[0], time)
            if resolved_label is not None:
                self._enqueue_items(
                    Marker(arrival, resolved_label, float(time) + self._delay, fault, details)
                )

    def _is_selected_source(self, names: tuple[str, ...]) -> bool:
        return not self._marker_source or self._marker_source.casefold() in map(str.casefold, names)

    def _enqueue_items(self, *items: SourceItem) -> None:
        for item in items:
            while not self.stop_event.is_set():
                with suppress(queue.Full):
                    self._queue.put(item, timeout=_RETRY_INTERVAL_SECONDS)
                    break
