import re

import edfio
import mne
import numpy as np
import pytest
from file_factories import (
    CODES,
    EEG,
    LABELS,
    N_TIMES,
    NAMES,
    ONSETS,
    SFREQ,
    TIMES,
    assert_clean,
    generate_eeg,
    make_edf_signal,
    make_raw,
    make_trigger_channel,
    patch_bytes,
    read_all_samples,
    read_one,
    truncate_file,
    write_edf,
)
from hypothesis import given
from hypothesis import strategies as st

from inion import InionError

UNITS = {"uV": 1, "uv": 1, "UV": 1, "mV": 1e3, "MV": 1e3, "V": 1e6, "nV": 1e-3, "microV": 1}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("edf") / "recording.edf"


def test_samples_equal_those_of_mne(path):
    recording = read_one(write_edf(path))
    assert_clean(recording)
    assert recording.notes == ()
    np.testing.assert_allclose(
        read_all_samples(recording), mne.io.read_raw(path).get_data() * 1e6, atol=1e-9
    )


@given(st.integers(0, N_TIMES), st.integers(0, 700), st.permutations(range(4)))
def test_any_slice_matches_full_read(path, start, count, channels):
    result = read_one(write_edf(path)).read(channels[:3], start, start + count)
    np.testing.assert_allclose(result, EEG[channels[:3], start : start + count], atol=0.01)


@given(st.lists(st.sampled_from(list(UNITS)), min_size=4, max_size=4))
def test_each_channel_may_have_its_own_unit(path, units):
    signals = [
        make_edf_signal(row / UNITS[unit], name, unit)
        for row, name, unit in zip(EEG, NAMES, units, strict=True)
    ]
    assert_clean(read_one(write_edf(path, signals)))


@given(st.sampled_from(["", "?", "a.u.", "uV", "mV", "V"]), st.sampled_from([1, 1e3, 1e6]))
def test_invalid_or_unknown_unit_is_repaired_and_reported(path, stated, true):
    recording = read_one(
        write_edf(
            path,
            [
                make_edf_signal(row / true, name, stated)
                for row, name in zip(EEG, NAMES, strict=True)
            ],
        )
    )
    assert_clean(recording)
    assert bool(recording.notes) == (UNITS.get(stated, 1) != true)


@pytest.mark.parametrize("factor", [1e-6, 1e-3, 1e6])
def test_single_misdeclared_unit_is_corrected(factor):
    assert_clean(read_one(make_raw(EEG * [[1], [factor], [1], [1]])))


def test_offset_and_strong_line_noise_are_not_taken_for_invalid_unit(path):
    noisy = EEG + 60_000 + 5000 * np.sin(2 * np.pi * 50 * TIMES)
    recording = read_one(write_edf(path, list(map(make_edf_signal, noisy, NAMES))))
    np.testing.assert_allclose(read_all_samples(recording), noisy, atol=0.2)


@given(st.sampled_from([100, 128, 200, 500, 512]), st.sampled_from([1, 64, 1024]))
def test_mixed_rates_resample_to_modal_rate(path, odd, cardiac):
    signals = list(map(make_edf_signal, EEG, NAMES))
    signals[1] = make_edf_signal(generate_eeg(np.arange(20 * odd) / odd)[1], "Oz", sfreq=odd)
    signals.append(make_edf_signal(np.arange(20.0 * cardiac), "ECG", sfreq=cardiac))
    assert_clean(read_one(write_edf(path, signals)), tolerance=0.1)


def write_with_timestamps(path, clock, kind):
    """Write the recording with its records and events stamped by another clock."""
    content = write_edf(path, marks=[(0, None, "room for longer stamps" * 2)]).read_bytes()
    size, records = (len(content) - 1536) // 20, []
    for second in range(20):
        events = [(t, label) for t, label in zip(ONSETS, LABELS, strict=True) if int(t) == second]
        annotations = "".join(
            f"+{clock(t):.6f}\x14{text}\x14\0" for t, text in [(second, ""), *events]
        )
        records.append(
            (content[1536 + second * size :][:2048] + annotations.encode()).ljust(size, b"\0")
        )
    path.write_bytes(content[:1536].replace(b"EDF+C", kind) + b"".join(records))
    return path


@given(
    st.dictionaries(st.integers(1, 19), st.floats(0.2, 5000)),
    st.floats(0, 0.9),
    st.sampled_from([b"EDF+D", b"EDF+C"]),
)
def test_pauses_shift_no_event(path, pauses, first, kind):
    recording = read_one(
        write_with_timestamps(
            path, lambda t: first + t + sum(s for index, s in pauses.items() if index <= t), kind
        )
    )
    assert_clean(recording)
    assert recording.segments[1:, 0].tolist() == [SFREQ * index for index in sorted(pauses)]
    assert recording.segment_onsets[-1] == pytest.approx(
        max(pauses, default=0) + sum(pauses.values()), abs=1e-4
    )


@pytest.mark.parametrize("clock", [lambda t: t * 1.001, lambda t: t + 0.004 * (int(t) % 2)])
def test_timestamps_that_drift_or_jitter_are_no_pauses(path, clock):
    recording = read_one(write_with_timestamps(path, clock, b"EDF+D"))
    assert_clean(recording)
    assert len(recording.segments) == 1


def test_mixed_utf8_and_latin1_annotations_are_read(path):
    write_edf(path, marks=[(1, None, "caf?"), (2, None, "仰卧")])
    path.write_bytes(path.read_bytes().replace(b"caf?", "café".encode("latin-1")))
    assert read_one(path).events.label.tolist() == ["café", "仰卧"]


@pytest.mark.parametrize("count", [b"-1      ", b"0       ", b"7       "])
def test_files_size_overrides_count_of_crashed_recorder(path, count):
    patch_bytes(write_edf(path), 236, count)
    assert_clean(read_one(path))


def test_truncated_file_is_read_partially(path):
    truncate_file(write_edf(path), 0.55)
    recording = read_one(path)
    assert "cut short: it holds 10 of its 20 records" in recording.notes[0]
    np.testing.assert_allclose(read_all_samples(recording), EEG[:, : 10 * SFREQ], atol=0.01)


@pytest.mark.parametrize(
    ("offset", "content", "cause"),
    [
        (0, b"<html>", "does not start with an EDF"),
        (236, b"9e12    ", "claims [0-9,]{19,} bytes"),
        (244, b"0       ", "sampling rate"),
        (244, b"99999999", "days"),
        (252, b"9999", "9999 channels"),
        (256 + 5 * 216, b"99999999", "claims"),
    ],
)
def test_corrupt_header_is_rejected(path, offset, content, cause):
    patch_bytes(write_edf(path), offset, content)
    with pytest.raises(InionError, match=f"recording.edf.*{cause}"):
        read_one(path)


@pytest.mark.parametrize(("idle", "upper"), [(0, 0x1C0000), (255, -0x680000), (0, 0xFF00)])
def test_bdf_status_gives_only_trigger_bits(tmp_path, idle, upper):
    status = make_trigger_channel(idle=idle) + upper + 0x10000 * (TIMES > 10)
    signals = [
        edfio.BdfSignal(row, SFREQ, label=name, physical_dimension="uV")
        for row, name in zip(EEG, NAMES, strict=True)
    ]
    signals.append(
        edfio.BdfSignal(status, SFREQ, label="Status", physical_range=(-(2**23), 2**23 - 1))
    )
    edfio.Bdf(signals).write(tmp_path / "biosemi.bdf")
    assert_clean(read_one(tmp_path / "biosemi.bdf"), CODES, tolerance=1e-4)


def test_unterminated_annotation_lists_are_read(path):
    content = write_edf(path).read_bytes()
    assert content.count(b"\x14\x14\0+") == 6
    path.write_bytes(re.sub(rb"\x14\x14\0(\+[^\0]*)", b"\x14\x14\\1\0", content))
    assert_clean(read_one(path))


def test_signed_number_may_be_annotation(path):
    annotations = zip(ONSETS, [None] * 6, ["+1", "-1", "+2.5"] * 2, strict=True)
    assert_clean(read_one(write_edf(path, marks=annotations)), ["+1", "-1", "+2.5"] * 2)
