"""XDF, as LabRecorder writes it: one EEG stream, and markers from all the others."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyxdf

from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Origin, make_array_reader
from inion.io.bursts import compute_lags, flatten_bursts, is_bursty
from inion.io.contents import Annotation, ChannelInfo, FileContents, ReadOptions, split_segments
from inion.io.events.speller_log import TRIAL_LOG_STREAM, apply_trial_log
from inion.io.files.checks import (
    check_byte_count,
    check_channel_count,
    make_corrupt_file_error,
    wrap_parser_errors,
)
from inion.io.streams import MarkerStreamDecoder, StreamHeader, select_eeg_streams
from inion.io.timestamps import MAX_BACKWARD_STEP_SECONDS, FittedClock, fit_clock

Stream = dict[str, Any]


def open_xdf(path: Path, options: ReadOptions) -> list[FileContents]:
    streams, is_corrupt = _load_streams(path)
    logs = [stream for stream in streams if _parse_stream_header(stream).name == TRIAL_LOG_STREAM]
    streams = [
        stream for stream in streams if _parse_stream_header(stream).name != TRIAL_LOG_STREAM
    ]
    markers = [stream for stream in streams if _is_marker_stream(stream, options.markers or ())]
    signals = [stream for stream in streams if not any(stream is other for other in markers)]
    eeg = _select_eeg_stream(signals, options.xdf_stream)
    if eeg is None and is_corrupt:
        raise make_corrupt_file_error("no EEG could be recovered")
    if eeg is None:
        channels = [
            ChannelInfo(_parse_stream_header(stream).name, channel_type=_describe_stream(stream))
            for stream in streams
        ]
        return [
            FileContents(channels, make_array_reader(np.empty((0, 0))), 1.0, split_segments([], 0))
        ]
    clock = fit_clock(eeg["time_stamps"], _parse_stream_header(eeg).sfreq or None)
    contents = clock.build_contents(
        _build_channel_infos(eeg), make_array_reader(eeg["time_series"].T)
    )
    contents.annotations = _collect_annotations(markers, eeg, clock, contents.warnings)
    for stream in logs:
        texts = [sample[0] for sample in stream["time_series"]]
        records = zip(clock.convert_timestamps(stream["time_stamps"]).tolist(), texts, strict=True)
        contents.annotations = apply_trial_log(contents.annotations, records)
    description = _get_first_child(eeg["info"], "desc")
    if settings := _get_first_child(description, "inion"):  # written by Inion's recorder
        with wrap_parser_errors():
            contents.origin = Origin(
                marker_delay=float(_get_first_child(settings, "marker_delay")),
                assigned_ch_names=tuple(
                    json.loads(_get_first_child(settings, "assigned_ch_names"))
                ),
            )
    if is_corrupt:
        contents.warnings.append(
            "The file is damaged or cut short; what could be recovered is read."
        )
    if unused := [stream for stream in signals if stream is not eeg]:
        contents.warnings.append(f"Streams left out: {_format_stream_list(unused)}.")
    return [contents]


def _load_streams(path: Path) -> tuple[list[Stream], bool]:
    """Return the streams with raw timestamps on one clock, and whether any data was lost."""
    check_byte_count(path.stat().st_size)
    content = path.read_bytes()
    complete_chunks = content[: _find_last_chunk_end(content)]
    for count in re.findall(rb"<channel_count>\s*(\d+)", complete_chunks):
        check_channel_count(int(count))
    log, log_records = logging.getLogger("pyxdf.pyxdf"), list[logging.LogRecord]()
    # pyxdf logs the corrupt chunks that it skips, with tracebacks.
    with ExitStack() as stack, wrap_parser_errors():
        log.addFilter(log_records.append)  # type: ignore[arg-type]
        stack.callback(log.removeFilter, log_records.append)  # type: ignore[arg-type]
        streams = pyxdf.load_xdf(BytesIO(complete_chunks), dejitter_timestamps=False)[0]
    return streams, len(complete_chunks) < len(content) or any(
        r.levelno >= logging.ERROR for r in log_records
    )


def _find_last_chunk_end(content: bytes) -> int:
    """Return the end of the last complete chunk, since a crashed recorder stops within one."""
    start = len(b"XDF:")
    while start < len(content) and (width := content[start]) in (1, 4, 8):
        end = start + 1 + width + int.from_bytes(content[start + 1 : start + 1 + width], "little")
        if end > len(content):
            return start
        start = end
    return len(content)


def _get_first_child(node: Any, key: str) -> Any:
    """Return an XML child. pyxdf represents each element as a list, and an empty one as None."""
    return (node.get(key) or [None])[0] if isinstance(node, dict) else None


def _parse_stream_header(stream: Stream) -> StreamHeader:
    def get_field(key: str) -> str:
        return _get_first_child(stream["info"], key) or ""

    layout = float(get_field("nominal_srate")), int(get_field("channel_count"))
    is_text = get_field("channel_format") == "string"
    return StreamHeader(
        get_field("name"), get_field("type"), *layout, is_text, get_field("source_id")
    )


def _build_channel_infos(stream: Stream) -> list[ChannelInfo]:
    described = _get_first_child(_get_first_child(stream["info"], "desc"), "channels")
    channels = described.get("channel", []) if isinstance(described, dict) else []
    return _parse_stream_header(stream).build_channel_infos(
        [partial(_get_first_child, channel) for channel in channels]
    )


def _get_stream_id(stream: Stream) -> str:
    return str(stream["info"]["stream_id"])


def _describe_stream(stream: Stream) -> str:
    stream_type = _parse_stream_header(stream).type or "untyped"
    return f"{stream_type} stream of {len(stream['time_stamps'])} samples"


def _format_stream_list(streams: list[Stream]) -> str:
    return format_list(
        f"{_parse_stream_header(stream).name} ({_describe_stream(stream)})" for stream in streams
    )


def _is_marker_stream(stream: Stream, marker_option: Sequence[str]) -> bool:
    """Decide by the header, the `markers` option, or a single channel that is mostly 0."""
    header, values = _parse_stream_header(stream), stream["time_series"]
    if not len(values) or header.is_decision_stream:
        return False
    is_sparse_channel = header.n_channels == 1 and not header.is_text and np.mean(values == 0) > 0.8
    return (
        header.is_marker_stream
        or header.matches_marker_option(marker_option)
        or bool(is_sparse_channel)
    )


def _select_eeg_stream(streams: list[Stream], name: str | None) -> Stream | None:
    signals = [
        s for s in streams if len(s["time_stamps"]) > 1 and _parse_stream_header(s).is_signal_stream
    ]
    if name is None:
        matches = select_eeg_streams(signals, _parse_stream_header)
    else:
        matches = [
            s for s in signals if str(name) in (_parse_stream_header(s).name, _get_stream_id(s))
        ]
    if len(matches) > 1 or (name is not None and not matches):
        choices = format_list(
            f"{_parse_stream_header(s).name!r} (number {_get_stream_id(s)})" for s in signals
        )
        raise ParameterError(
            f"One EEG stream is needed, and {len(matches)} fit. Choose one by name or number with "
            f"`xdf_stream`: {choices}.",
            parameter="xdf_stream",
        )
    return matches[0] if matches else None


def _collect_annotations(
    streams: list[Stream], eeg: Stream, clock: FittedClock, warnings: list[str]
) -> list[Annotation]:
    if streams and np.diff(eeg["time_stamps"]).min() < -MAX_BACKWARD_STEP_SECONDS:
        raise DataError(
            "The clock of its EEG jumps back, so a marker's time fits two moments. Record again, "
            "with a new file after any restart."
        )
    first, last = eeg["time_stamps"][[0, -1]]
    distances = [
        np.maximum(first - s["time_stamps"], s["time_stamps"] - last).min() for s in streams
    ]
    disjoint = [stream for stream, distance in zip(streams, distances, strict=True) if distance > 1]
    if disjoint and len(disjoint) == len(streams):
        raise DataError(
            f"The markers of {_format_stream_list(disjoint)} and the EEG never overlap in time: "
            f"the nearest marker is {min(distances):,.0f} s away. Their clocks differ, as when one "
            "program sends Unix time. Timestamp markers with LSL's local_clock() and record again."
        )
    if disjoint:
        warnings.append(
            f"Left out, as their clock never overlaps the EEG's: {_format_stream_list(disjoint)}."
        )
    overlapping = [
        stream for stream, distance in zip(streams, distances, strict=True) if distance <= 1
    ]
    sources = _assign_source_names(overlapping)
    return [
        m
        for pair in zip(overlapping, sources, strict=True)
        for m in _decode_marker_stream(*pair, clock)
    ]


def _assign_source_names(streams: list[Stream]) -> list[str]:
    """Name each stream. Equal names are one restarted program, unless they overlap in time."""
    names, ends = (
        [_parse_stream_header(stream).name or "markers" for stream in streams],
        dict[str, float](),
    )
    for i in np.argsort([stream["time_stamps"][0] for stream in streams]):
        first, last = streams[i]["time_stamps"][[0, -1]]
        if first < ends.get(names[i], -np.inf):
            names[i] += f" {_get_stream_id(streams[i])}"
        ends[names[i]] = last
    return names


def _decode_marker_stream(stream: Stream, source: str, clock: FittedClock) -> list[Annotation]:
    markers = MarkerStreamDecoder(_parse_stream_header(stream), _build_channel_infos(stream))
    timestamps, sfreq = stream["time_stamps"], _parse_stream_header(stream).sfreq
    if sfreq and is_bursty(
        lags := compute_lags(timestamps, 1 / sfreq)
    ):  # a sampled trigger channel
        is_sampled = (len(timestamps) - 1) / sfreq > (timestamps[-1] - timestamps[0]) / 2
        timestamps = (
            timestamps + (flatten_bursts(lags) - lags) / sfreq if is_sampled else timestamps
        )
    events = markers.decode_all(stream["time_series"], clock.convert_timestamps(timestamps))
    return [Annotation(onset, 0.0, label, source=source) for onset, label in events]
