"""Neuroelectrics NEDF: an XML header, then blocks of accelerometer values and five samples.

MNE 1.13 fails on reads that start inside a block, and on files without accelerometer values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from inion.core.errors import DataError, import_optional
from inion.core.recording import Array
from inion.io.contents import ChannelInfo, FileContents, ReadOptions, split_segments
from inion.io.files.checks import check_shape, make_corrupt_file_error, wrap_parser_errors

_HEADER_BYTES, _BLOCK_SAMPLES = 10240, 5
_MICROVOLTS_PER_COUNT = 2.4e6 / (6 * (2**23 - 1))  # 2.4 V reference, gain 6, 24 bits


@dataclass(frozen=True)
class _BlockReader:
    path: Path
    block: np.dtype

    def __call__(self, channels: Sequence[int], start: int, stop: int) -> Array:
        first_block, offset = divmod(int(start), _BLOCK_SAMPLES)
        byte_count = max(-(-int(stop) // _BLOCK_SAMPLES) - first_block, 0) * self.block.itemsize
        with self.path.open("rb") as file:
            file.seek(_HEADER_BYTES + first_block * self.block.itemsize)
            content = file.read(byte_count)
        content += bytes(-len(content) % self.block.itemsize)  # the last block may be incomplete
        samples = np.frombuffer(content, self.block)["samples"].ravel()[offset:][: stop - start]
        if len(samples) < stop - start:
            raise make_corrupt_file_error("it has become shorter since it was opened")
        counts = (samples["eeg"] @ np.array([1 << 16, 1 << 8, 1]) + 2**23) % 2**24 - 2**23
        return np.vstack([counts.T * _MICROVOLTS_PER_COUNT, samples["trigger"]])[list(channels)]


@wrap_parser_errors()
def open_nedf(path: Path, options: ReadOptions) -> list[FileContents]:
    xml = import_optional("defusedxml.ElementTree", extra="formats")
    with path.open("rb") as file:
        header = xml.fromstring(file.read(_HEADER_BYTES).partition(b"\0")[0])
    if header.findtext("AdditionalChannelStatus", "OFF") != "OFF":
        raise DataError("NEDF with an additional channel is not supported. Export it as .easy.")
    names = [channel.text or "" for channel in header.iterfind("EEGSettings/EEGMontage/*")]
    n_channels, sfreq, n_declared = (
        int(header.findtext(f"EEGSettings/{key}", ""))
        for key in ("TotalNumberOfChannels", "EEGSamplingRate", "NumberOfRecordsOfEEG")
    )
    check_shape(n_channels, sfreq, n_declared)
    if len(names) != n_channels:
        raise make_corrupt_file_error(
            f"its montage has {len(names)} names for {n_channels} channels"
        )
    stimulation_count = 0 if header.find("STIMSettings") is None else 2  # values for each sample
    sample = np.dtype(
        [
            ("eeg", "u1", (n_channels, 3)),
            ("stimulation", "u1", (stimulation_count, n_channels, 3)),
            ("trigger", ">i4" if header.findtext("NEDFversion") else "u1"),
        ]
    )
    motion_bytes = 2 * int(header.findtext("NumberOfChannelsOfAccelerometer", 0))
    block = np.dtype([("motion", "u1", (motion_bytes,)), ("samples", sample, (_BLOCK_SAMPLES,))])
    block_count, remainder = divmod(max(path.stat().st_size - _HEADER_BYTES, 0), block.itemsize)
    n_stored = _BLOCK_SAMPLES * block_count + max(remainder - motion_bytes, 0) // sample.itemsize
    channels = [
        *(ChannelInfo(name, "µV") for name in names),
        ChannelInfo("STI 014", channel_type="trigger"),
    ]
    segments = split_segments([], max(min(n_declared, n_stored), 0))
    contents = FileContents(channels, _BlockReader(path.absolute(), block), float(sfreq), segments)
    if milliseconds := int(header.findtext("StepDetails/StartDate_firstEEGTimestamp", 0)):
        contents.start_datetime = datetime(1970, 1, 1) + timedelta(milliseconds=milliseconds)
    if n_stored < n_declared:
        contents.warnings.append(
            f"The file is cut short: it holds {n_stored} of {n_declared} samples."
        )
    return [contents]
