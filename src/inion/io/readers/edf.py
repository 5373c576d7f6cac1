"""A lazy reader of EDF, EDF+ and BDF.

MNE reads a paused file as continuous and upsamples every channel to the highest rate; edfio loads
a BDF whole and fails on an annotation that is not UTF-8. So this module unpacks the records.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import DataError
from inion.core.recording import Array, Indices
from inion.io.contents import Annotation, ChannelInfo, FileContents, ReadOptions, split_segments
from inion.io.files.checks import MAX_CHANNELS, check_shape, make_corrupt_file_error
from inion.io.files.text import decode_text, parse_number

_HEADER_STRUCT = struct.Struct("8s 160x 8s 8s 8x 5s 39x 8s 8s 4s")
# Each field of the signal headers holds this many bytes for every signal in turn.
_SIGNAL_FIELD_BYTES = {
    "label": 16, "transducer": 80, "unit": 8, "low": 8, "high": 8,
    "digital_low": 8, "digital_high": 8, "filters": 80, "count": 8,
}  # fmt: skip
_ANNOTATION_PATTERN = re.compile(rb"([+-]\d+\.?\d*)(?:\x15(\d*\.?\d*))?\x14([^\x00]*)")
_TIMESTAMP_ONLY_PATTERN = re.compile(rb"([+-]\d+\.?\d*)\x14\x14")
# An onset in the position of a text: after an empty text, or with decimals and its own text.
_UNTERMINATED_LIST_PATTERN = re.compile(
    rb"(?<=\x14)\x14(?=[+-]\d+\.?\d*[\x14\x15][^\x00])|\x14(?=\+\d+\.\d+[\x14\x15][^\x00])"
)
_BLOCK_BYTES = 1 << 20  # unpacked at a time; fits the CPU cache
_MAX_DECLARED_BYTES = 1 << 39  # a header that declares more is corrupt, not truncated
_MIN_PAUSE_SECONDS = 0.1  # in a file that declares itself continuous

_decode_field = lru_cache(maxsize=4096)(decode_text)


class _Header(NamedTuple):
    """The fields of the first 256 bytes that the reader uses."""

    version: bytes
    start_date: bytes
    start_time: bytes
    variant: bytes  # such as EDF+D
    n_records: bytes
    record_seconds: bytes
    n_signals: bytes


@dataclass(frozen=True)
class _RecordReader:
    """A `SampleReader` of a file's data records, for channels of one rate, in physical units."""

    path: Path
    offset: int
    sample_bytes: int
    signal_offsets: Indices  # of each signal within a record, in samples, then the record's end
    gains: Array
    shifts: Array

    @property
    def record_bytes(self) -> int:

        return int(self.signal_offsets[-1]) * self.sample_bytes

    def __call__(self, channels: Sequence[int], start: int, stop: int) -> Array:
        samples_per_record = int(
            self.signal_offsets[channels[0] + 1] - self.signal_offsets[channels[0]]
        )
        first, last = start // samples_per_record, -(-stop // samples_per_record)
        samples, runs = (
            np.empty((len(channels), last - first, samples_per_record)),
            _group_adjacent_channels(channels),
        )
        step = max(_BLOCK_BYTES // self.record_bytes, 1)
        for block_start in range(0, last - first, step):
            records = self._read_digital(first + block_start, min(step, last - first - block_start))
            for rows, run in runs:
                digital = records[:, self.signal_offsets[run.start] : self.signal_offsets[run.stop]]
                block = samples[rows, block_start : block_start + step]
                block[:] = digital.reshape(len(records), -1, samples_per_record).swapaxes(0, 1)
                block *= self.gains[run, None, None]
                block += self.shifts[run, None, None]
        return samples.reshape(len(channels), -1)[
            :, start - first * samples_per_record : stop - first * samples_per_record
        ]

    def iter_annotation_bytes(self, signal: int, n_records: int) -> Iterator[bytes]:
        """Yield the bytes of an annotation signal in each record."""
        first, last = (
            int(edge) * self.sample_bytes for edge in self.signal_offsets[signal : signal + 2]
        )
        with self.path.open("rb", buffering=0) as file:
            for position in range(first, n_records * self.record_bytes, self.record_bytes):
                file.seek(self.offset + position)
                yield file.read(last - first).rstrip(b"\0")

    def _read_digital(self, first: int, n_records: int) -> Indices:
        """Return the stored integers as `(n_records, samples of all signals)`."""
        n_extra_bytes = (
            self.sample_bytes % 2
        )  # a 3-byte sample is read with the byte before, then shifted
        with self.path.open("rb") as file:
            file.seek(self.offset + first * self.record_bytes - n_extra_bytes)
            content = file.read(n_records * self.record_bytes + n_extra_bytes)
        if len(content) < n_records * self.record_bytes + n_extra_bytes:
            raise DataError(f"{self.path} has changed since it was opened. Read it again.")
        shape, strides = (
            (n_records, self.signal_offsets[-1]),
            (self.record_bytes, self.sample_bytes),
        )
        values = np.ndarray(
            shape, f"<i{self.sample_bytes + n_extra_bytes}", content, strides=strides
        )
        return values >> 8 if n_extra_bytes else values


def _group_adjacent_channels(channels: Sequence[int]) -> list[tuple[slice, slice]]:
    """Return each run of adjacent channels as a slice of `channels` and a slice of the file."""
    breaks = [i for i in range(1, len(channels)) if channels[i] != channels[i - 1] + 1]
    bounds = pairwise([0, *breaks, len(channels)])
    return [(slice(a, b), slice(channels[a], channels[b - 1] + 1)) for a, b in bounds]


def open_edf(path: Path, options: ReadOptions) -> list[FileContents]:
    header, signals = _read_header(path)
    labels, seconds = (
        [_decode_field(label) for label in signals["label"]],
        _parse_header_number(header.record_seconds),
    )
    counts = np.array([int(_parse_header_number(count)) for count in signals["count"]])
    if counts.min() < 0 or not counts.any():
        raise make_corrupt_file_error("its records hold no samples")
    sample_bytes, signal_offsets = (
        3 if header.version[0] == 0xFF else 2,
        np.append(0, np.cumsum(counts)),
    )
    gains, shifts, calibrated = _compute_scaling(signals)
    records = _RecordReader(
        path.resolve(), 256 * (len(labels) + 1), sample_bytes, signal_offsets, gains, shifts
    )
    n_records, warnings = _count_records(records, int(_parse_header_number(header.n_records)))

    is_text = np.array([label.upper().endswith("DF ANNOTATIONS") for label in labels])
    count = int(counts[~is_text].max(initial=0))
    if count and not seconds:
        raise make_corrupt_file_error("its records last 0 s, which gives no sampling rate")
    sfreq = count / seconds if count else 1.0  # a hypnogram has no samples
    check_shape(len(labels), sfreq, n_records * count)
    channels = []
    for i, label in enumerate(labels):
        channel_type = "annotations" if is_text[i] else "" if counts[i] else "empty"
        if label.lower() == "status" and sample_bytes == 3:
            channel_type, gains[i], shifts[i] = "trigger", 1, 0
        unit = _decode_field(signals["unit"][i]) if calibrated[i] else ""
        channels.append(
            ChannelInfo(label, unit, channel_type, relative_sfreq=int(counts[i]) / max(count, 1))
        )

    annotations, starts = _read_annotations(records, n_records, np.flatnonzero(is_text))
    segments = split_segments([], n_records * count)
    contents = FileContents(channels, records, sfreq, segments, warnings=warnings)
    first_timestamp = starts[0] if count and len(starts) and np.isfinite(starts[0]) else 0.0
    if start_datetime := _parse_start_datetime(header):
        contents.start_datetime = start_datetime + timedelta(seconds=first_timestamp % 86400)
    contents.annotations = [
        annotation._replace(onset=annotation.onset - first_timestamp) for annotation in annotations
    ]
    if count and len(starts):
        _apply_record_timestamps(
            contents, starts - first_timestamp, count, header.variant.endswith(b"+D")
        )
    return [contents]


def _parse_start_datetime(header: _Header) -> datetime | None:
    """Parse the start. An invalid date becomes 1985-01-01, as in an anonymised file."""
    for date in header.start_date, b"01.01.85":
        with suppress(ValueError):
            day, month, year, *clock = map(
                int, re.findall(rb"\d+", date + b" " + header.start_time)
            )
            hour, minute, second = clock
            return datetime(1985 + (year - 85) % 100, month, day, hour, minute, second)
    return None


@lru_cache(maxsize=4096)
def _parse_header_number(field: bytes) -> float:
    value = parse_number(field.strip(b" \0").decode("latin-1"))
    if not np.isfinite(value):
        raise make_corrupt_file_error(
            f"its EDF header has {field.strip()!r} where a number is needed"
        )
    return value


def _read_header(path: Path) -> tuple[_Header, dict[str, list[bytes]]]:
    with path.open("rb") as file:
        start = file.read(_HEADER_STRUCT.size)
        if len(start) < _HEADER_STRUCT.size or start[:1] not in b"0\xff":
            raise make_corrupt_file_error("it does not start with an EDF or BDF header")
        header = _Header(*_HEADER_STRUCT.unpack(start))
        n = int(_parse_header_number(header.n_signals))
        if not 0 < n <= MAX_CHANNELS:
            raise make_corrupt_file_error(
                f"its header claims {n} channels, and the limit is {MAX_CHANNELS}"
            )
        if path.stat().st_size < 256 * (n + 1):
            raise make_corrupt_file_error("it is cut short within its header")
        fields = {
            name: np.frombuffer(file.read(n * k), f"S{k}")
            for name, k in _SIGNAL_FIELD_BYTES.items()
        }
    return header, {
        name: np.strings.strip(field, b"\0 ").tolist() for name, field in fields.items()
    }


def _compute_scaling(signals: dict[str, list[bytes]]) -> tuple[Array, Array, NDArray[np.bool_]]:
    """Return the gains and offsets to physical values, and which of them the header defines."""
    low, high, digital_low, digital_high = (
        np.array([parse_number(field.decode("latin-1")) for field in signals[name]])
        for name in ("low", "high", "digital_low", "digital_high")
    )
    gains = (high - low) / (digital_high - digital_low)
    calibrated = np.isfinite(gains) & (gains != 0)
    shifts = np.where(calibrated, low - gains * digital_low, 0)
    return np.where(calibrated, gains, 1), shifts, calibrated


def _count_records(records: _RecordReader, n_declared: int) -> tuple[int, list[str]]:
    """Count the records from the file's size, since a crashed recorder leaves the header wrong."""
    record_bytes, n_stored_bytes = (
        records.record_bytes,
        records.path.stat().st_size - records.offset,
    )
    n_stored = n_stored_bytes // record_bytes
    if n_declared * record_bytes > max(_MAX_DECLARED_BYTES, n_stored_bytes) or not n_stored:
        raise DataError(
            f"Its header claims {max(n_declared, 1) * record_bytes:,} bytes of samples, but the "
            f"file holds {n_stored_bytes:,}. It is damaged or cut short; copy or export it again."
        )
    if n_declared > n_stored:
        return n_stored, [
            f"The file is cut short: it holds {n_stored} of its {n_declared} records."
        ]
    if 0 < n_declared < n_stored:
        return n_stored, [f"The header counts {n_declared} records; all {n_stored} are read."]
    return n_stored, []


def _read_annotations(
    records: _RecordReader, n_records: int, signals: Indices
) -> tuple[list[Annotation], Array]:
    """Return the annotations, and the start time of each record."""
    annotations, starts = [], np.full(n_records if len(signals) else 0, np.nan)
    for signal in signals.tolist():
        has_timestamps = bool(signal == signals[0])
        for record, content in enumerate(records.iter_annotation_bytes(signal, n_records)):
            if has_timestamps and (
                timestamp := _TIMESTAMP_ONLY_PATTERN.fullmatch(content)
            ):  # most records
                starts[record] = float(timestamp[1])
                continue
            for k, (onset, duration, texts) in enumerate(_split_annotation_lists(content)):
                if k == 0 and texts[:1] in b"\x14" and has_timestamps:  # one without text
                    starts[record] = float(onset)
                for text in filter(None, texts.split(b"\x14")):
                    description, *channels = _decode_field(text).split(
                        "@@"
                    )  # EDFbrowser's channel syntax
                    annotations.append(
                        Annotation(float(onset), float(duration or 0), description, tuple(channels))
                    )
    return annotations, starts


def _split_annotation_lists(content: bytes) -> list[tuple[bytes, bytes, bytes]]:
    """Return (onset, duration, texts) of each list. Nihon Kohden omits the terminating 0."""
    return _ANNOTATION_PATTERN.findall(_UNTERMINATED_LIST_PATTERN.sub(b"\x14\0", content))


def _apply_record_timestamps(
    contents: FileContents, starts: Array, count: int, is_discontinuous: bool
) -> None:
    """Start a segment at each pause, and correct the annotations for drift within a segment."""
    timestamped = np.flatnonzero(np.isfinite(starts))
    samples, times = timestamped * count, starts[timestamped]
    if (np.diff(times) <= 0).any() or not len(times):
        if is_discontinuous:
            raise make_corrupt_file_error(
                "it is discontinuous, but the timestamps of its records are not in order"
            )
        return
    lag_changes = np.diff(times - samples / contents.sfreq)
    jitter = -2 * lag_changes.min(
        initial=0
    )  # without a pause, a late record is followed by an early one
    min_pause = 0.5 / contents.sfreq if is_discontinuous else _MIN_PAUSE_SECONDS
    resumed = np.flatnonzero(lag_changes > jitter + min_pause) + 1
    contents.segments = split_segments(samples[resumed], contents.n_times)
    contents.segment_onsets = np.append(0, times[resumed])
    onsets = np.array([annotation.onset for annotation in contents.annotations])
    record = np.maximum(np.searchsorted(times, onsets, side="right") - 1, 0)
    drifts = np.round(times - contents.to_seconds(samples), 6)[record].tolist()
    contents.annotations = [
        annotation._replace(onset=annotation.onset - drift)
        for annotation, drift in zip(contents.annotations, drifts, strict=True)
    ]
