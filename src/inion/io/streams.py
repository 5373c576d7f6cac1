"""LSL stream headers and marker decoding, shared by live streams and XDF files."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from inion.core.recording import Array
from inion.io.channels.classification import parse_channel_type
from inion.io.contents import ChannelInfo
from inion.io.events.labels import format_code
from inion.io.events.triggers import TriggerDecoder
from inion.io.files.text import decode_text

FieldGetter = Callable[[str], str | None]  # returns the text of an element of the XML header
T = TypeVar("T")

DECISION_SOURCE_PREFIX = "inion-live"  # of the source ID of Inion's output streams
_EEG_TYPE_PATTERN = re.compile(r".*e[ex]g.*|data|signals?|raw|", re.I)
_MARKER_TYPE_PATTERN = re.compile(r"marker|trigger|event|stim", re.I)
_UNICORN_EEG = ("Fz", "C3", "Cz", "C4", "Pz", "PO7", "Oz", "PO8")
_UNICORN_AUXILIARY = (
    *(f"{s} {a}" for s in ("Acc", "Gyro") for a in "XYZ"),
    "Battery",
    "Counter",
    "Valid",
)
_MIN_REGULAR_SAMPLES = 8  # at the nominal rate, before a stream counts as a trigger channel


class StreamHeader(NamedTuple):
    name: str
    type: str
    sfreq: float  # 0 for an irregular rate
    n_channels: int
    is_text: bool
    source_id: str

    @property
    def is_decision_stream(self) -> bool:
        """Whether it is Inion's output, which must not be read as labels."""
        return self.source_id.startswith(DECISION_SOURCE_PREFIX)

    @property
    def is_marker_stream(self) -> bool:
        # The OpenBCI GUI gives all its streams the type EEG, including the marker stream.
        has_marker_name = bool(_MARKER_TYPE_PATTERN.search(self.name)) or self.name.startswith(
            "obci"
        )
        is_trigger = self.n_channels == 1 and (has_marker_name or not self.sfreq)
        return not self.is_decision_stream and (
            self.is_text or is_trigger or bool(_MARKER_TYPE_PATTERN.search(self.type))
        )

    @property
    def is_signal_stream(self) -> bool:
        return not (self.is_marker_stream or self.is_decision_stream)

    def matches_marker_option(self, names: Sequence[str]) -> bool:
        """Return whether the `markers` option names this stream, regardless of its type."""
        is_named = self.name.casefold() in (str(name).casefold() for name in names)
        return is_named and self.n_channels <= 3 and not self.is_decision_stream

    def build_channel_infos(self, channels: Sequence[FieldGetter]) -> list[ChannelInfo]:
        """Return the declared channels. Those without a label are numbered from 1."""
        fields = [*channels, *[lambda _: ""] * self.n_channels][: self.n_channels]
        labels = [field("label") or field("name") or "" for field in fields]
        if (self.type, self.n_channels, any(labels)) == ("Data", 17, False):  # g.tec's Unicorn
            return [
                ChannelInfo(label, has_default_label=True)
                for label in (*_UNICORN_EEG, *_UNICORN_AUXILIARY)
            ]
        return [
            ChannelInfo(
                label or str(i), field("unit") or "", parse_channel_type(field("type") or "")
            )._replace(has_default_label=not label)
            for i, (label, field) in enumerate(zip(labels, fields, strict=True), 1)
        ]


def select_eeg_streams(signals: Sequence[T], get_header: Callable[[T], StreamHeader]) -> list[T]:
    """Return the streams of type EEG or, if there are none, those of a generic type."""
    eeg_streams = [signal for signal in signals if get_header(signal).type.upper() == "EEG"]
    return eeg_streams or [
        signal for signal in signals if _EEG_TYPE_PATTERN.fullmatch(get_header(signal).type)
    ]


class MarkerStreamDecoder:
    """Decodes a marker stream that has one sample per event, or is a sampled trigger channel."""

    def __init__(self, header: StreamHeader, channels: Sequence[ChannelInfo]) -> None:
        self._header = header
        self._recent_timestamps: Array = np.empty(0)
        self._trigger_decoder: TriggerDecoder | None = None
        self._columns = list(range(header.n_channels))
        if not header.is_text:  # Emotiv sends (time, code, time)
            code_columns = [
                i
                for i, channel in enumerate(channels)
                if re.search("value|code", channel.label, re.I)
            ]
            is_emotiv = len(channels) == 3 and not header.sfreq and channels[1].has_default_label
            self._columns = code_columns[:1] or ([1] if is_emotiv else self._columns)

    def decode_all(self, values: Any, timestamps: Array) -> list[tuple[float, str]]:
        """Return the (timestamp, label) of each event of a recorded stream."""
        if not (decoder := self._detect_trigger_channel(timestamps)):
            return self._decode_discrete_markers(values, timestamps)
        decoder.append_samples(values[:, self._columns[0]])
        if decoder.is_noise():
            return []
        return [(timestamps[start], label) for start, _, label in decoder.extract_events()]

    def push_chunk(self, values: Any, timestamps: Array) -> list[tuple[float, str]]:
        """Return the (timestamp, label) of each event in the next chunk of a live stream."""
        if decoder := self._detect_trigger_channel(timestamps):
            return decoder.push_chunk(values[:, self._columns[0]], timestamps)
        return self._decode_discrete_markers(values, timestamps)

    def _detect_trigger_channel(self, timestamps: Array) -> TriggerDecoder | None:
        """Return a decoder if the samples are regular; many event streams also state a rate."""
        if self._header.sfreq and not self._header.is_text and not self._trigger_decoder:
            recent = np.append(self._recent_timestamps, timestamps)
            self._recent_timestamps = recent[-_MIN_REGULAR_SAMPLES:]
            is_regular = len(recent) >= _MIN_REGULAR_SAMPLES and (
                np.median(np.diff(recent)) < min(2 / self._header.sfreq, 0.05)
                or np.allclose(np.diff(recent) * self._header.sfreq, 1, atol=0.1)
            )
            if is_regular:
                self._trigger_decoder = TriggerDecoder(
                    ChannelInfo(self._header.name), self._header.sfreq
                )
        return self._trigger_decoder

    def _decode_discrete_markers(self, values: Any, timestamps: Array) -> list[tuple[float, str]]:
        events = []
        for timestamp, sample in zip(np.asarray(timestamps).tolist(), values, strict=True):
            parts = (sample[column] for column in self._columns)
            texts = (format_code(decode_text(p) if isinstance(p, bytes) else p) for p in parts)
            events.append((timestamp, " ".join(texts).strip()))
        has_resting_code = self._header.sfreq and not self._header.is_text
        return [event for event in events if not (has_resting_code and event[1] == "0")]
