"""Trigger channel decoding in files and streams."""

import numpy as np
import pandas as pd
import pytest
from file_factories import (
    CODES,
    EEG,
    LABELS,
    N_TIMES,
    NAMES,
    SAMPLES,
    SFREQ,
    TIMES,
    assert_clean,
    make_raw,
    make_trigger_channel,
    make_xdf_stream,
    read_one,
    write_xdf,
)
from hypothesis import given
from hypothesis import strategies as st

from inion.io.contents import ChannelInfo
from inion.io.events.triggers import TriggerDecoder


def set_pulses(offset, value, width=1, line=None):
    line = np.zeros(N_TIMES) if line is None else line
    for sample in SAMPLES + offset:
        line[sample : sample + width] = value
    return line


def make_settling_trigger(rises_late, falls_late):
    """Return codes 3 and 6, whose bits switch one sample apart."""
    line = make_trigger_channel([3 * code for code in CODES], width=6)
    if rises_late:
        set_pulses(0, 2, line=line)
    return set_pulses(5, 2, line=line) if falls_late else line


STATUS = (TIMES > 9) * 0x10000 + 0x100000  # the amplifier's own bits change too
LINES = {
    "status bits": ("Status", make_trigger_channel() + STATUS, CODES),
    "a negative status word": ("Trig1", make_trigger_channel() + STATUS - 0x780000, CODES),
    "a status word under any name": ("TRIGGER", make_trigger_channel() + STATUS, CODES),
    "a voice key": (
        "Status",
        make_trigger_channel() + STATUS + 0xFF00 - set_pulses(3, 256, 40),
        CODES,
    ),
    "an input that rests high": ("Trigger", make_trigger_channel() + 128, CODES),
    "a rest of 255": ("Trigger", make_trigger_channel(idle=255), CODES),
    "a rest of 255, padded": ("Trigger", make_trigger_channel(idle=255) * (TIMES < 19.5), CODES),
    "LiveAmp": (
        "STETriggerIn",
        set_pulses(1, 0, line=make_trigger_channel(width=1, idle=-1)),
        CODES,
    ),
    "one sample long": ("Trigger", make_trigger_channel(width=1), CODES),
    "late to rise": ("Trigger", make_settling_trigger(True, False), [3 * code for code in CODES]),
    "late to fall": ("Trigger", make_settling_trigger(False, True), [3 * code for code in CODES]),
    "late on both edges": (
        "Trigger",
        make_settling_trigger(True, True),
        [3 * code for code in CODES],
    ),
    "a little noise": (
        "Trigger",
        make_trigger_channel() + 0.02 * np.sin(np.arange(N_TIMES)),
        CODES,
    ),
}


def write_xdf_with_trigger(path, label, line):
    values = np.vstack([EEG, line]).T
    return write_xdf(
        path, make_xdf_stream("amp", "EEG", SFREQ, 900 + TIMES, values, [*NAMES, label])
    )


@pytest.mark.parametrize("case", LINES)
def test_trigger_channel_is_decoded_from_files(tmp_path, case):
    label, line, codes = LINES[case]
    assert_clean(read_one(write_xdf_with_trigger(tmp_path / "a.xdf", label, line)), codes)
    table = pd.DataFrame(
        {"time": TIMES, **dict(zip(NAMES, EEG.round(3), strict=True)), label: line}
    )
    table.to_csv(tmp_path / "a.csv", index=False)
    assert_clean(read_one(tmp_path / "a.csv"), codes)


@given(st.sampled_from(list(LINES)), st.integers(1, 400))
def test_stream_decoding_is_independent_of_chunking(case, chunk_size):
    label, values, codes = LINES[case]
    decoder, events = TriggerDecoder(ChannelInfo(label), SFREQ), []
    for start in range(0, SAMPLES[2] + 420, chunk_size):
        events += decoder.push_chunk(
            values[start : start + chunk_size], TIMES[start : start + chunk_size]
        )
    assert events == list(zip(TIMES[SAMPLES[:3]], map(str, codes), strict=False))


def test_one_sample_code_before_another_is_separate_event():
    line = set_pulses(1, 4, 9, make_trigger_channel(width=1))
    events = read_one(make_raw(annotated=False, trigger=line)).events
    assert events.label.tolist() == [label for code in CODES for label in (str(code), "4")]


@pytest.mark.parametrize("is_quantised", [False, True])
@pytest.mark.parametrize("level", [0, 931])
@pytest.mark.parametrize("amplitude", [0.4, 1, 30])
def test_analogue_noise_gives_no_events(level, amplitude, is_quantised):
    noise = np.convolve(np.random.default_rng(0).normal(size=N_TIMES), np.ones(16) / 4, "same")
    line = level + amplitude * noise
    assert_clean(read_one(make_raw(trigger=line.round() if is_quantised else line)), LABELS)


def test_fast_flash_sequence_is_not_noise():
    line = np.zeros(N_TIMES)
    line[100::20] = np.where(np.arange(len(line[100::20])) % 6, -1, 1)
    assert len(read_one(make_raw(annotated=False, trigger=line)).events) == len(line[100::20])
