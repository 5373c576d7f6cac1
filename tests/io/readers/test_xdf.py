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
    make_trigger_channel,
    make_xdf_stream,
    read_one,
    truncate_file,
    write_xdf,
)

from inion import InionError

JITTER = np.random.default_rng(0).normal(0, 0.001, N_TIMES)
CUES = make_xdf_stream("cues", "Markers", 0, 900 + ONSETS, LABELS)


def make_eeg_stream(name="amp", rate=SFREQ, kept=slice(None), names=NAMES):
    return make_xdf_stream(name, "EEG", rate, (900 + TIMES + JITTER)[kept], EEG.T[kept], names)


@pytest.mark.parametrize("stated", [256, 256.4, 250, 0])
def test_timestamps_override_stated_rate(tmp_path, stated):
    assert_clean(read_one(write_xdf(tmp_path / "a.xdf", CUES, make_eeg_stream(rate=stated))))


def test_short_dropout_is_gap_and_shifts_nothing(tmp_path):
    recording = read_one(
        write_xdf(tmp_path / "a.xdf", make_eeg_stream(kept=np.r_[:1000, 1030:N_TIMES]), CUES)
    )
    assert_clean(recording)
    assert recording.segments[:, 0].tolist() == [0, 1000]


@pytest.mark.parametrize(
    "markers",
    [
        make_xdf_stream("codes", "", 0, 900 + ONSETS, np.array(CODES)[:, None]),
        make_xdf_stream("line", "Trigger", SFREQ, 900 + TIMES, make_trigger_channel()[:, None]),
    ],
)
def test_numeric_markers_are_read_beside_other_streams(tmp_path, markers):
    gaze = make_xdf_stream("eyes", "Gaze", 4, 900 + np.arange(80) / 4, np.ones((80, 2)))
    recording = read_one(
        write_xdf(tmp_path / "a.xdf", gaze, make_eeg_stream(names=()), markers), ch_names=NAMES
    )
    assert_clean(recording, CODES)
    assert "eyes (Gaze stream" in recording.notes[0]


def test_two_amplifiers_need_choice(tmp_path):
    path = write_xdf(
        tmp_path / "a.xdf", make_eeg_stream("one", names=()), make_eeg_stream("two"), CUES
    )
    with pytest.raises(InionError, match=r"`xdf_stream`: 'one'.*'two'"):
        read_one(path)
    assert_clean(read_one(path, xdf_stream="two"))
    assert_clean(read_one(path, xdf_stream=2))


def test_clock_that_restarts_under_markers_is_rejected(tmp_path):
    restarted = make_xdf_stream("amp", "EEG", SFREQ, 900 + TIMES % 10, EEG.T)
    with pytest.raises(InionError, match="jumps back"):
        read_one(write_xdf(tmp_path / "a.xdf", restarted, CUES))


def test_markers_on_another_clock_are_rejected(tmp_path):
    unix = make_xdf_stream("cues", "Markers", 0, 1.7e9 + ONSETS, LABELS)
    with pytest.raises(InionError, match=r"cues.*never overlap"):
        read_one(write_xdf(tmp_path / "a.xdf", make_eeg_stream(), unix))


@pytest.mark.parametrize("written", range(1, 13))
def test_file_may_end_anywhere_in_chunks_header(tmp_path, written):
    path = write_xdf(tmp_path / "a.xdf", CUES, make_eeg_stream())
    path.write_bytes(path.read_bytes() + b"\x04\xff\0\0\0\x03\0\x02\0\0\0\x01"[:written])
    assert_clean(read_one(path))


def test_truncated_file_is_reported_without_traceback(tmp_path, caplog):
    truncate_file(write_xdf(tmp_path / "a.xdf", CUES, make_eeg_stream()), 0.55)
    recording = read_one(tmp_path / "a.xdf")
    assert recording.events.segment_index.tolist() == [0, 0, 0, -1, -1, -1]
    assert "cut short" in recording.notes[0]
    assert not caplog.records
