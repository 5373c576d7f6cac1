"""BCI2000 data files: a text header, then each sample's channels and state vector.

MNE's reader omits the channel names, the calibration and every state but `StimulusCode`.
"""

import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Indices, make_array_reader
from inion.io.channels.units import parse_voltage_unit
from inion.io.contents import Annotation, ChannelInfo, FileContents, ReadOptions, split_segments
from inion.io.events.flashes import FLASH_LABEL
from inion.io.files.checks import (
    check_byte_count,
    check_channel_count,
    check_sfreq,
    make_corrupt_file_error,
    wrap_parser_errors,
)

_DTYPES = {"int16": "<i2", "int32": "<i4", "float32": "<f4"}
_NUMBER = r"([-+]?[\d.]*\d\.?(?:e[-+]?\d+)?)"
_CUE_STATES = ("StimulusCode", "TargetCode")


@wrap_parser_errors()
def read_bci2000(path: Path, options: ReadOptions) -> FileContents:
    check_byte_count(4 * path.stat().st_size)
    with path.open("rb") as file:
        first_line = file.readline(1024).decode("latin-1")
        header_bytes = int(_get_value(first_line, "HeaderLen"))
        file.seek(0)
        header, body = file.read(header_bytes).decode("latin-1"), file.read()
    n_channels = int(_get_value(first_line, "SourceCh"))
    check_channel_count(n_channels)
    sfreq = float(_get_value(header, "SamplingRate"))
    sfreq *= 1000 if re.search(r"\bSamplingRate= *[\d.]+kHz", header) else 1
    check_sfreq(sfreq)
    data_format = re.search(r"DataFormat=\s*(\w+)", first_line)
    signal = "signal", _DTYPES[data_format[1] if data_format else "int16"], (n_channels,)
    states = "states", "u1", (int(_get_value(first_line, "StatevectorLen(?:gth)?")),)
    frame = np.dtype([signal, states])
    frames = np.frombuffer(body, frame, len(body) // frame.itemsize)

    cues = {name: _decode_state(header, frames["states"], name) for name in _CUE_STATES}
    annotations = []
    if "stimuluscode" not in (str(name).casefold() for name in options.markers or ()):
        annotations = _read_flashes(header, frames["states"], cues["StimulusCode"], sfreq)
    if annotations:
        del cues["StimulusCode"]
    cues = {name: codes for name, codes in cues.items() if codes.any()}
    samples = np.vstack([frames["signal"].T, *cues.values()], dtype=float)
    channels = _calibrate_channels(header, samples[:n_channels])
    channels += [ChannelInfo(name, channel_type="trigger") for name in cues]
    segments = split_segments([], len(frames))
    return FileContents(
        channels, make_array_reader(samples), sfreq, segments, annotations=annotations
    )


def _get_value(header: str, key: str) -> str:
    if match := re.search(rf"\b{key}=\s*{_NUMBER}", header, re.I):
        return match[1]
    raise make_corrupt_file_error(f"its BCI2000 header has no {key.partition('(')[0]}")


def _get_list(header: str, key: str, count: int) -> list[str]:
    """Return a list parameter's first `count` values, or empty strings if it has fewer."""
    match = re.search(rf"\b{key}= *(?:(\d+)|\{{([^}}]*)\}}) +([^\r\n]*)", header)
    length = int(match[1] or len(match[2].split())) if match else 0
    values = match[3].split()[:count] if match and length >= count else []
    return [unquote(value) for value in values] if len(values) == count else [""] * count


def _calibrate_channels(header: str, samples: NDArray) -> list[ChannelInfo]:
    """Convert `samples` in place to (stored - SourceChOffset) * SourceChGain microvolts."""
    keys = "ChannelNames", "SourceChOffset", "SourceChGain"
    columns = (_get_list(header, key, len(samples)) for key in keys)
    channels = []
    for index, (name, offset, gain) in enumerate(zip(*columns, strict=True)):
        if re.fullmatch(_NUMBER, offset, re.I):
            samples[index] -= float(offset)
        if match := re.fullmatch(rf"{_NUMBER}(\w*)", gain, re.I):
            samples[index] *= float(match[1]) * (
                parse_voltage_unit(match[2].replace("mu", "u")) or 1
            )
        channels.append(
            ChannelInfo(name or str(index + 1), "µV" if match else "", has_default_label=not name)
        )
    return channels


def _decode_state(header: str, state_bytes: NDArray, name: str) -> Indices:
    """Return the state's value at each sample, or zeros if the header does not define it."""
    match = re.search(rf"^{name} +(\d\d?) +\d+ +(\d+) +(\d)", header, re.M)
    if not match:
        return np.zeros(len(state_bytes), int)
    bit_count, first_byte, first_bit = map(int, match.groups())
    stop_byte = first_byte + (first_bit + bit_count + 7) // 8
    bits = np.unpackbits(state_bytes[:, first_byte:stop_byte], axis=1, bitorder="little")
    bits = bits[:, first_bit : first_bit + bit_count]
    return np.asarray(bits @ (1 << np.arange(bits.shape[1])))


def _read_flashes(
    header: str, state_bytes: NDArray, codes: Indices, sfreq: float
) -> list[Annotation]:
    """Label each stimulus by `StimulusType`. Return nothing unless the task is a P300 task."""
    starts_stimulus = np.diff(_decode_state(header, state_bytes, "StimulusBegin"), prepend=0) > 0
    onsets = np.flatnonzero((codes > 0) & ((np.diff(codes, prepend=0) != 0) | starts_stimulus))
    is_target = _decode_state(header, state_bytes, "StimulusType")[onsets] > 0
    if is_target.any() and not is_target.all():
        labels = np.where(is_target, "target", "nontarget").tolist()
    elif "NumMatrixRows=" in header:  # free spelling: the codes are rows and columns
        labels = [FLASH_LABEL] * len(onsets)
    else:
        return []
    pairs = zip((onsets / sfreq).tolist(), labels, strict=True)
    return [Annotation(onset, 0.0, label, source="StimulusType") for onset, label in pairs]
