"""The main loop of `inion live`: connect, then decode, publish and record until stopped."""

import copy
import logging
import math
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from inion.estimators.decoder import Decoder
from inion.io.contents import ReadOptions
from inion.io.files.atomic import check_writable
from inion.io.xdf_writer import check_new_recording
from inion.live.channel_monitor import ChannelMonitor
from inion.live.decoding import LiveDecoder, check_timing
from inion.live.selections import LiveSelector
from inion.live.sinks.autosave import Autosave, resume_decoder
from inion.live.sinks.publisher import Publisher
from inion.live.sinks.status import SessionStatus
from inion.live.sources.channel_mapping import ChannelMapper
from inion.live.sources.items import Marker, SampleChunk, SourceItem, StreamClosed
from inion.live.sources.lsl import local_clock
from inion.live.sources.receiver import StreamReceiver, open_source
from inion.pipeline.policies.selection import can_select
from inion.pipeline.prediction import Prediction

log = logging.getLogger("inion")

_POLL_INTERVAL_SECONDS = 0.1
_SILENCE_TIMEOUT_SECONDS = 2.0  # without a sample, after which a warning is logged
_STARTUP_GRACE_SECONDS = 8.0  # added to the timeout before the first sample


@dataclass(frozen=True)
class LiveOptions:
    """The options of `inion live`, which docs/live.md explains."""

    stream: str | None
    board: str | None
    board_options: dict[str, str]
    markers: str | None
    name: str
    events: list[str] | None
    every: float | None
    delay: float | None  # None uses the model's marker delay
    max_lag: float
    record: Path | None
    wait: float
    duration: float | None
    until_closed: bool
    sfreq: float | None
    ch_names: list[str] | None
    channel_options: dict[str, Any]
    decoder_options: dict[str, Any] = field(default_factory=dict)  # keywords of `LiveDecoder`
    save: Path | None = None
    keep_trials: bool = False

    def __post_init__(self) -> None:
        timing = ("delay", "every", "max_lag", "wait", "duration", "sfreq")
        check_timing(**{name: getattr(self, name) for name in timing})
        if self.record:
            check_new_recording(self.record)
        if self.save:
            check_writable(self.save, "decoder", [self.record])


def run_session(
    model: Decoder | None,
    settings: LiveOptions,
    stop_event: threading.Event,
    emit_json: Callable[[str], None] | None = None,
    show_status: Callable[[SessionStatus], None] | None = None,
) -> None:
    """Run until `stop_event` is set, the duration ends or, if so set, the stream closes.

    `emit_json` receives each prediction as a JSON line, and `show_status` is called between chunks.
    An unfitted decoder starts with zero calibration on the source's channels.
    """
    publisher = Publisher(settings.name, emit_json) if model else None
    source = open_source(
        settings.stream,
        settings.board,
        settings.board_options,
        sfreq=settings.sfreq,
        ch_names=settings.ch_names,
        model=getattr(model, "model_", None),
        wait=settings.wait,
        stop_event=stop_event,
    )
    if source:
        with closing(source):
            model = model and _prepare_decoder(model, settings, source)
            session = _Session(model, settings, source, publisher, stop_event)
            with closing(session.autosave) if session.autosave else nullcontext():
                session.run(show_status)
        log.info("Stopped after %s.", session.status.format_summary())
        if source.recorder and source.recorder.n_times and not source.recorder.n_markers:
            log.warning("The recording holds no events, so no model can be fitted on it.")


def _prepare_decoder(decoder: Decoder, settings: LiveOptions, source: StreamReceiver) -> Decoder:
    """Return a copy of the decoder, started or resumed, with this run's acquisition options."""
    if not hasattr(decoder, "model_"):
        mapper = ChannelMapper(source.channels, ReadOptions(**settings.channel_options))
        decoder.start(source.sfreq, [name for name in mapper.ch_names if name not in mapper.bads])
        log.info("%s", decoder.summary())
    decoder = copy.copy(resume_decoder(decoder, settings.save) if settings.save else decoder)
    # This run's options replace the stored ones, also in the model that `--save` writes.
    model, names = decoder.model_, source.assigned_ch_names
    decoder.model_ = replace(
        model,
        marker_delay=model.marker_delay if settings.delay is None else settings.delay,
        reading_options=model.reading_options | ({"ch_names": names} if names else {}),
    )
    return decoder


class _Session:
    def __init__(
        self,
        model: Decoder | None,
        settings: LiveOptions,
        source: StreamReceiver,
        publisher: Publisher | None,
        stop_event: threading.Event,
    ) -> None:
        self.settings, self.source = settings, source
        self.publisher, self.stop_event = publisher, stop_event
        self.channels, self.sfreq = source.channels, source.sfreq
        self.every, options = settings.every, settings.channel_options
        self.delay = model.model_.marker_delay if model else settings.delay or 0.0
        self.decoder: LiveDecoder | None = None
        self.autosave: Autosave | None = None
        if model and publisher:
            # Naming a marker stream turns off the default sliding windows of a state model.
            events = settings.events or (model.model_.labels if settings.markers else None)
            self.decoder = (LiveSelector if can_select(model.model_) else LiveDecoder)(
                model,
                self.sfreq,
                self.channels,
                delay=0.0,  # the source adds it
                max_lag=settings.max_lag,
                events=events,
                every=settings.every,
                **settings.decoder_options,
                **options,
            )
            self.every = self.decoder.source.step_seconds
            if settings.save:
                self.autosave = Autosave(self.decoder, settings.save, settings.keep_trials)
            if self.decoder.control and self.every:
                publisher.open_control(self.decoder.control.names, 1 / self.every)
        self.channel_mapper = (
            self.decoder.channel_mapper
            if self.decoder
            else ChannelMapper(self.channels, ReadOptions(**options))
        )
        description = f"{source.name}, {len(self.channels)} channels at {self.sfreq:g} Hz"
        self.status = SessionStatus(
            description,
            ChannelMonitor(self.channel_mapper.ch_names, self.sfreq, self.channel_mapper.bads),
        )
        self._last_sample_time = local_clock() + _STARTUP_GRACE_SECONDS
        log.info("Signal: %s.", description)

    def run(self, show_status: Callable[[SessionStatus], None] | None) -> None:
        self._start_source()
        # For these small matrices, waking BLAS threads costs more than it saves.
        with threadpool_limits(1, "blas"):
            deadline = local_clock() + (self.settings.duration or math.inf)
            while not self.stop_event.is_set() and local_clock() < deadline:
                if item := self.source.get_item(_POLL_INTERVAL_SECONDS):
                    self._handle_item(item)
                elif self.decoder and self.status.is_silent:
                    self._expire_pending(self.decoder, self.source.clock.is_real_time)
                self._detect_silence()
                if show_status:
                    show_status(self.status)
            self.source.stop_receiving()
            while item := self.source.get_item(0):
                self._handle_item(item)
            if self.decoder:
                self._publish_decisions(self.decoder.flush(), local_clock())

    def _start_source(self) -> None:
        settings, source = self.settings, self.source
        follow_markers = self.every is None or bool(settings.record)
        source.start_receiving(
            settings.record,
            follow_markers=follow_markers,
            markers=settings.markers,
            delay=self.delay,
        )
        if follow_markers and not source.has_markers():
            hint = "; --every decodes without markers" if self.decoder and not self.every else ""
            log.warning("No marker stream yet. It is subscribed to as soon as it appears%s.", hint)

    def _handle_item(self, item: SourceItem) -> None:
        decoder, status = self.decoder, self.status
        match item:
            case SampleChunk(arrival, samples, timestamps, expected_arrival):
                if decoder:
                    self._publish_decisions(
                        decoder.feed(samples, timestamps, local_clock() - expected_arrival),
                        arrival,
                    )
                if status.is_silent:
                    log.info("The signal has resumed.")
                self._last_sample_time, status.is_silent = local_clock(), False
                status.seconds += len(timestamps) / self.sfreq
                status.channel_monitor.add_samples(self.channel_mapper(samples))
            case Marker(arrival, label, time, fault):
                status.counts["markers"] += 1
                if isinstance(decoder, LiveSelector) and len(item.details) == 2:
                    flashed, selection = item.details["flashed"], item.details["selection"]
                    self._publish_decisions(decoder.flash(flashed, selection, time, fault), arrival)
                elif decoder and self.every is None:  # or the marker is only recorded
                    self._publish_decisions(decoder.mark(label, time, fault), arrival)
            case StreamClosed(arrival):
                if decoder:
                    self._publish_decisions(decoder.flush(), arrival)
                status.is_silent = True
                if self.settings.until_closed:
                    self.stop_event.set()
                else:
                    log.warning("The stream %r has closed. Waiting for it.", self.source.name)

    def _expire_pending(self, decoder: LiveDecoder, is_real_time: bool) -> None:
        """Expire trials during an outage, so that a stimulus program does not block on them."""
        if not self.source.amplifier.is_open:
            self._publish_decisions(decoder.expire(math.inf), local_clock())
        elif is_real_time:
            self._publish_decisions(
                decoder.expire(local_clock() - self.settings.max_lag), local_clock()
            )

    def _detect_silence(self) -> None:
        if (
            not self.status.is_silent
            and local_clock() - self._last_sample_time > _SILENCE_TIMEOUT_SECONDS
        ):
            self.status.is_silent = True
            log.warning("The stream %r has stopped sending. Waiting for it.", self.source.name)

    def _publish_decisions(self, decisions: Iterable[Prediction], arrival: float) -> None:
        assert self.publisher and self.decoder
        for decision in decisions:
            self.status.add_decision(decision, self.publisher.publish_decision(decision, arrival))
        # after publishing, to keep it out of the decision latency
        self.decoder.runner.apply_feedback()
        if self.autosave:
            self.autosave.save_if_due()
