"""The Lab Streaming Layer adapter: stream discovery, inlets and outlets."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from inion.core.errors import (
    InionError,
    MissingDependencyError,
    ParameterError,
    format_list,
    import_optional,
)
from inion.io.contents import ChannelInfo
from inion.io.streams import DECISION_SOURCE_PREFIX, StreamHeader, select_eeg_streams

log = logging.getLogger("inion")

StreamInfo = Any  # pylsl.StreamInfo
StreamOutlet = Any  # pylsl.StreamOutlet

_DISCOVERY_TIMEOUT_SECONDS = 1.0  # within which every stream on the network responds
_FORGET_AFTER_SECONDS = 10.0  # without a response; a connection survives a shorter outage
_POLL_INTERVAL_SECONDS = 0.1
_OPEN_TIMEOUT_SECONDS = 5.0
_MAX_PULL_SAMPLES = 4096


def _import_pylsl() -> Any:
    try:
        return import_optional("pylsl", extra="live")
    except RuntimeError as error:
        raise MissingDependencyError(
            "pylsl cannot find the library liblsl, which it does not bundle for this system. "
            "Install it, as with: conda install -c conda-forge liblsl"
        ) from error


pylsl = _import_pylsl()
local_clock: Callable[[], float] = pylsl.local_clock
_CONNECTION_ERRORS = (pylsl.util.LostError, pylsl.util.TimeoutError)


def parse_stream_header(info: StreamInfo) -> StreamHeader:
    layout = info.nominal_srate(), info.channel_count(), info.channel_format() == pylsl.cf_string
    return StreamHeader(info.name(), info.type(), *layout, info.source_id())


def describe_streams(infos: Sequence[StreamInfo]) -> str:
    return format_list(
        f"{info.name()!r} ({info.type() or 'untyped'}, {info.channel_count()} × "
        f"{info.nominal_srate():g} Hz, on {info.hostname()}, source id {info.source_id()!r})"
        for info in infos
    )


class StreamResolver:
    """The streams on the network, kept up to date in the background."""

    def __init__(self) -> None:
        self._resolver = pylsl.ContinuousResolver(forget_after=_FORGET_AFTER_SECONDS)
        self._discovery_deadline = local_clock() + _DISCOVERY_TIMEOUT_SECONDS

    def list_streams(self) -> list[StreamInfo]:
        time.sleep(max(self._discovery_deadline - local_clock(), 0))
        return sorted(self._resolver.results(), key=lambda info: info.created_at())

    def list_marker_streams(self, selected_name: str | None = None) -> list[StreamInfo]:
        """Return the marker streams, and any other stream that `selected_name` identifies."""
        headers = ((info, parse_stream_header(info)) for info in self.list_streams())
        return [
            info
            for info, header in headers
            if header.is_marker_stream
            or (selected_name and header.matches_marker_option([selected_name]))
        ]

    def choose_signal(self, name: str | None) -> StreamInfo | None:
        """Return the only signal stream, or the one with this name or source id, or None."""
        if name is None:
            signals = [
                info for info in self.list_streams() if parse_stream_header(info).is_signal_stream
            ]
            matches = select_eeg_streams(signals, parse_stream_header)
        else:
            signals = [
                info for info in self.list_streams() if not parse_stream_header(info).is_text
            ]
            matches = [info for info in signals if name in (info.name(), info.source_id())]
            matches = matches or [info for info in signals if info.name().lower() == name.lower()]
        if len(matches) > 1:
            raise ParameterError(
                f"Expected one EEG stream, but {len(matches)} match: {describe_streams(matches)}. "
                "Specify the name or source id of one with --stream.",
                parameter="stream",
            )
        return matches[0] if matches else None


class Subscription:
    """An inlet to one stream, which by default reconnects when its sender restarts."""

    def __init__(
        self, resolver: StreamResolver, info: StreamInfo, follows_restarts: bool = True
    ) -> None:
        self.header, self.channels = parse_stream_header(info), list[ChannelInfo]()
        self.name, self.sfreq = self.header.name, self.header.sfreq
        self.needs_float64 = bool(info.channel_format() != pylsl.cf_float32)
        self._resolver, self._host, self._uid = resolver, info.hostname(), info.uid()
        self._follows_restarts, self._rejected_uid = follows_restarts, ""
        self._inlet: Any = None
        self._last_sample_time = self._last_check_time = local_clock()
        # Streams of the same name that already exist are other devices, not restarts of this one.
        self._foreign_source_ids: set[str] = set()
        source_ids = {match.source_id() for match in self._find_matching_streams()}
        self._foreign_source_ids = source_ids - {info.source_id()}

    @property
    def is_open(self) -> bool:
        return self._inlet is not None

    def read_metadata(self) -> bool:
        """Read the channel metadata without subscribing. Return whether that succeeded."""
        return self._open_newest_inlet() is not None

    def try_connect(self) -> bool:
        """Subscribe to the newest matching stream. LSL's clock offset is applied only here."""
        if inlet := self._open_newest_inlet():
            with suppress(*_CONNECTION_ERRORS):
                # Subscribe first, because LSL buffers nothing for a later subscriber.
                inlet.open_stream(_OPEN_TIMEOUT_SECONDS)
                inlet.time_correction(_OPEN_TIMEOUT_SECONDS)
                self._inlet, self._last_sample_time = inlet, local_clock()
        return self.is_open

    def pull_chunk(self) -> tuple[Any, Any]:
        """Return the available `(n_times, n_channels)` values and timestamps. May disconnect."""
        max_samples = 64 if self.header.is_text else _MAX_PULL_SAMPLES
        try:
            values, timestamps = self._inlet.pull_chunk(
                _POLL_INTERVAL_SECONDS, max_samples, min_samples=1
            )
        except _CONNECTION_ERRORS:
            self._inlet = None
            return (), ()
        if len(timestamps):
            self._last_sample_time = local_clock()
        elif local_clock() - max(self._last_sample_time, self._last_check_time) > 1:
            self._last_check_time = local_clock()
            if [info.uid() for info in self._find_matching_streams()[-1:]] != [self._uid]:
                self._inlet = None  # the sender exited or restarted without closing the connection
        return values, timestamps

    def close(self) -> None:
        """Do nothing: the inlet closes when its last reference is released."""

    def _open_newest_inlet(self) -> Any:
        """Return an inlet to the newest matching stream, or None if its layout has changed."""
        for info in self._find_matching_streams()[-1:]:
            flags = pylsl.proc_clocksync
            inlet = pylsl.StreamInlet(info, recover=False, processing_flags=flags, as_numpy=True)
            with suppress(*_CONNECTION_ERRORS):
                channels = _read_channel_infos(inlet.info(_OPEN_TIMEOUT_SECONDS))
                if (channels, info.nominal_srate()) == (self.channels or channels, self.sfreq):
                    self.channels, self._uid = channels, info.uid()
                    return inlet
                if self._rejected_uid != info.uid():
                    self._rejected_uid = info.uid()
                    log.warning(
                        "The stream %r restarted with other channels or another sampling rate, and "
                        "is ignored. Restore its settings, or restart Inion.",
                        self.name,
                    )
        return None

    def _find_matching_streams(self) -> list[StreamInfo]:
        if not self._follows_restarts:
            return [info for info in self._resolver.list_streams() if info.uid() == self._uid]
        return [
            info
            for info in self._resolver.list_streams()
            if (info.name(), info.hostname()) == (self.name, self._host)
            and info.source_id() not in self._foreign_source_ids
            and parse_stream_header(info).is_signal_stream == self.header.is_signal_stream
        ]


def wait_for_signal(
    resolver: StreamResolver, name: str | None, timeout: float, stop_event: threading.Event
) -> Subscription | None:
    """Return a subscription with its metadata read, or None if `stop_event` is set first."""
    deadline = local_clock() + timeout
    while not stop_event.is_set():
        if info := resolver.choose_signal(name):
            subscription = Subscription(resolver, info)
            if subscription.read_metadata():
                return subscription
        if local_clock() > deadline:
            other_streams = [
                info
                for info in resolver.list_streams()
                if not parse_stream_header(info).is_decision_stream
            ]
            name_clause = "" if name is None else f" named {name!r}"
            raise InionError(
                f"No EEG stream{name_clause} could be opened within {timeout:g} s. Streams on the "
                f"network: {describe_streams(other_streams)}. Start the amplifier's LSL program "
                "or `inion replay`, name a stream with --stream, or a BrainFlow board with "
                "--board; a firewall may hide the streams of other machines."
            )
        stop_event.wait(_POLL_INTERVAL_SECONDS)
    return None


def _read_channel_infos(info: StreamInfo) -> list[ChannelInfo]:
    fields, channel = [], info.desc().child("channels").child("channel")
    for _ in range(info.channel_count()):
        fields.append(channel.child_value)
        channel = channel.next_sibling("channel")
    return parse_stream_header(info).build_channel_infos(fields)


def create_text_outlet(name: str, stream_type: str, source_prefix: str) -> StreamOutlet:
    return pylsl.StreamOutlet(_create_stream_info(name, stream_type, 1, 0, "string", source_prefix))


def create_signal_outlet(
    name: str, sfreq: float, ch_names: Sequence[str], source_prefix: str
) -> StreamOutlet:
    info = _create_stream_info(name, "EEG", len(ch_names), sfreq, "double64", source_prefix)
    info.set_channel_labels(list(ch_names))
    info.set_channel_types("EEG")
    info.set_channel_units("microvolts")
    return pylsl.StreamOutlet(info)


def create_control_outlet(name: str, sfreq: float, ch_names: Sequence[str]) -> StreamOutlet:
    info = _create_stream_info(
        name, "Control", len(ch_names), sfreq, "float32", DECISION_SOURCE_PREFIX
    )
    info.set_channel_labels(list(ch_names))
    return pylsl.StreamOutlet(info)


def _create_stream_info(
    name: str,
    stream_type: str,
    n_channels: int,
    sfreq: float,
    channel_format: str,
    source_prefix: str,
) -> StreamInfo:
    """Build a source id that is stable across restarts, which an inlet needs to recover."""
    if not name.strip():
        raise ParameterError("A stream's name cannot be empty. Set --name.", parameter="name")
    return pylsl.StreamInfo(
        name,
        stream_type,
        n_channels,
        sfreq,
        channel_format,
        f"{source_prefix}-{name}@{socket.gethostname()}",
    )
