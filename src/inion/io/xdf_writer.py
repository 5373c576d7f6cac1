"""An append-only XDF writer, whose file is readable however the process ends."""

import json
import logging
import os
import struct
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from inion.core.errors import InionError, ParameterError
from inion.core.recording import Array
from inion.io.contents import ChannelInfo
from inion.io.files.atomic import atomic_write, check_writable

log = logging.getLogger("inion")

_WRITE_INTERVAL_SECONDS = 0.25
_MAX_BUFFERED_BYTES = 1 << 30  # beyond this, a full disk leaves a gap in the recording
_FILE_HEADER, _STREAM_HEADER, _SAMPLES, _CLOCK_OFFSET = 1, 2, 3, 4
_SIGNAL_STREAM_ID = 1  # the marker streams have the following IDs


def check_new_recording(path: Path) -> None:
    if path.suffix.lower() != ".xdf":
        raise ParameterError(f"A session is recorded as XDF. Use a name such as {path.stem}.xdf.")
    if path.exists():
        raise ParameterError(
            f"{path} exists, and a recording is never overwritten. Choose a new name."
        )
    check_writable(path, "new recording")


class XdfRecorder:
    """Accepts samples and markers from any thread, and writes them from a background thread."""

    def __init__(
        self,
        path: Path,
        channel_infos: Sequence[ChannelInfo],
        sfreq: float,
        use_float64: bool,
        marker_delay: float = 0.0,
        assigned_ch_names: Sequence[str] = (),
    ) -> None:
        """Create the file. `use_float64` is for a stream whose values float32 would round.

        The header states the delay that the markers include and the user's channel names, which
        a model fitted on the recording then stores.
        """
        check_new_recording(path)
        self.path, self.n_times, self.n_markers = path, 0, 0
        values = ("values", "<f8" if use_float64 else "<f4", (len(channel_infos),))
        self._row_dtype = np.dtype([("size", "u1"), ("timestamp", "<f8"), values])
        self._chunks: deque[tuple[Array, Array]] = deque()
        self._markers: deque[tuple[str, float, str]] = deque()
        self._stream_ids: dict[str, int] = {}  # of the marker streams
        self._lock = threading.Lock()
        self.write_error: OSError | None = None  # set while buffered data cannot be written
        with atomic_write(path) as temporary_path:
            values_type = "double64" if use_float64 else "float32"
            temporary_path.write_bytes(
                _encode_file_headers(
                    channel_infos, sfreq, values_type, marker_delay, assigned_ch_names
                )
            )
        self._file, self._write_buffer = path.open("ab", buffering=0), bytearray()
        self._stop_event = threading.Event()
        self._writer = threading.Thread(target=self._run_writer_loop, daemon=True)
        self._writer.start()

    def add_samples(self, samples: Array, timestamps: Array) -> None:
        """Queue `samples`, `(n_channels, n_times)`, with their timestamps in seconds."""
        if len(self._write_buffer) < _MAX_BUFFERED_BYTES:
            self._chunks.append((samples, timestamps))

    def add_marker(self, label: str, time: float, source: str = "Markers") -> None:
        """Queue a marker. Each `source` is written as a separate stream."""
        self._markers.append((label, time, source))

    def flush(self) -> None:
        """Write the queued samples and markers immediately."""
        with self._lock:
            if not self._file.closed:
                self._write_buffer += (
                    self._encode_pending_markers() + self._encode_pending_samples()
                )
                self._write_buffered()

    def close(self) -> None:
        self._stop_event.set()
        self._writer.join()
        if self.write_error:
            raise InionError(
                f"The recording {self.path} ends early: {self.write_error.strerror}. The written "
                "part can be read; free disk space before the next run."
            )
        if not self.n_times:  # an empty file would block the next attempt
            self.path.unlink(missing_ok=True)
            log.warning("No signal was received, so %s was not kept.", self.path)

    def _run_writer_loop(self) -> None:
        closing = False
        with self._file:
            while not closing:
                closing = self._stop_event.wait(_WRITE_INTERVAL_SECONDS)
                self.flush()

    def _write_buffered(self) -> None:
        """Write the buffer. On an error, such as a full disk, keep the rest for the next call."""
        try:
            while self._write_buffer:
                del self._write_buffer[: self._file.write(self._write_buffer)]
            os.fsync(self._file.fileno())
        except OSError as error:
            if not self.write_error:
                log.warning(
                    "Cannot write %s: %s. The signal is buffered in memory; free disk space "
                    "before you stop, and nothing is lost.",
                    *(self.path, error.strerror),
                )
            self.write_error = error
        else:
            if self.write_error:
                log.info("The recording has caught up.")
            self.write_error = None

    def _encode_pending_samples(self) -> bytes:
        chunks = [self._chunks.popleft() for _ in range(len(self._chunks))]
        if not chunks:
            return b""
        samples, timestamps = (np.hstack(parts) for parts in zip(*chunks, strict=True))
        rows = np.empty(len(timestamps), self._row_dtype)
        rows["size"], rows["timestamp"], rows["values"] = 8, timestamps, samples.T
        self.n_times += len(rows)
        return _encode_chunk(
            _SAMPLES, struct.pack("<IBI", _SIGNAL_STREAM_ID, 4, len(rows)) + rows.tobytes()
        )

    def _encode_pending_markers(self) -> bytes:
        content = b""
        for label, time, source in [self._markers.popleft() for _ in range(len(self._markers))]:
            if source not in self._stream_ids:
                self._stream_ids[source] = _SIGNAL_STREAM_ID + 1 + len(self._stream_ids)
                info = _build_stream_info(source, "Markers", 1, 0, "string")
                content += _encode_stream_header(self._stream_ids[source], info)
            self.n_markers += 1
            text = label.encode(errors="replace")
            head = struct.pack("<IBBBdBI", self._stream_ids[source], 1, 1, 8, time, 4, len(text))
            content += _encode_chunk(_SAMPLES, head + text)
        return content


def _encode_chunk(tag: int, content: bytes) -> bytes:
    return struct.pack("<BIH", 4, len(content) + 2, tag) + content


def _encode_file_headers(
    channel_infos: Sequence[ChannelInfo],
    sfreq: float,
    channel_format: str,
    marker_delay: float,
    ch_names: Sequence[str],
) -> bytes:
    signal = _build_stream_info("EEG", "EEG", len(channel_infos), sfreq, channel_format)
    description = ElementTree.SubElement(signal, "desc")
    channels = ElementTree.SubElement(description, "channels")
    names = json.dumps(list(ch_names))
    description.append(
        _build_xml_element("inion", marker_delay=marker_delay, assigned_ch_names=names)
    )
    for channel in channel_infos:
        channels.append(
            _build_xml_element(
                "channel",
                label=channel.label,
                unit=channel.unit,
                type=channel.channel_type or "EEG",
            )
        )
    content = b"XDF:" + _encode_chunk(
        _FILE_HEADER, ElementTree.tostring(_build_xml_element("info", version="1.0"))
    )
    return content + _encode_stream_header(_SIGNAL_STREAM_ID, signal)


def _encode_stream_header(stream_id: int, info: ElementTree.Element) -> bytes:
    """Encode the header with a clock offset of 0, as the timestamps are already corrected."""
    header = _encode_chunk(
        _STREAM_HEADER, struct.pack("<I", stream_id) + ElementTree.tostring(info)
    )
    return header + _encode_chunk(_CLOCK_OFFSET, struct.pack("<Idd", stream_id, 0, 0))


def _build_stream_info(
    name: str, stream_type: str, n_channels: int, sfreq: float, channel_format: str
) -> ElementTree.Element:
    layout = {"channel_count": n_channels, "nominal_srate": sfreq, "channel_format": channel_format}
    return _build_xml_element("info", name=name, type=stream_type, **layout)


def _build_xml_element(tag: str, **fields: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    for name, value in fields.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element
