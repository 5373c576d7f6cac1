import logging
import os
import time

import numpy as np
import pytest

import inion
from inion.io.contents import ChannelInfo
from inion.io.xdf_writer import XdfRecorder

CHANNELS = [
    ChannelInfo("Oz", "microvolts"),
    ChannelInfo("<O1> & é"),
    ChannelInfo("AUX", channel_type="other"),
]


def write_recording(path):
    samples = np.random.default_rng(0).normal(0, 10, (3, 1000))
    recorder = XdfRecorder(path, CHANNELS, 250, use_float64=True)
    recorder.add_marker("gauche é", 50.4)
    for start in range(0, 1000, 100):
        recorder.add_samples(
            samples[:, start : start + 100], 50 + np.arange(start, start + 100) / 250
        )
    recorder.close()
    return samples


def test_recording_round_trips_exactly(tmp_path):
    samples = write_recording(tmp_path / "run.xdf")
    (recording,) = inion.read(tmp_path / "run.xdf")
    assert recording.sfreq == 250 and recording.ch_names[0] == "Oz"
    np.testing.assert_array_equal(recording.read([0], 0, 1000), samples[:1])
    assert (recording.events.label.tolist(), recording.events.sample[0]) == (["gauche é"], 100)


@pytest.mark.parametrize("n_bytes", [1, 3, 6, 9, 40])
def test_truncated_final_chunk_is_ignored(tmp_path, n_bytes):
    path = tmp_path / "run.xdf"
    write_recording(path)
    content = path.read_bytes()
    last_chunk = content[-(1000 * 33 + 16) :]
    path.write_bytes(content + last_chunk[:n_bytes])
    assert inion.read(path)[0].n_times == 1000


def test_existing_recording_is_not_overwritten(tmp_path):
    write_recording(tmp_path / "run.xdf")
    with pytest.raises(inion.InionError, match="never overwritten"):
        write_recording(tmp_path / "run.xdf")
    with pytest.raises(inion.InionError, match=r"run\.xdf"):
        write_recording(tmp_path / "run.edf")


def test_full_disk_raises(tmp_path, monkeypatch, caplog):
    recorder = XdfRecorder(tmp_path / "run.xdf", CHANNELS, 250, use_float64=False)

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(inion.InionError, match="ends early: No space"):
        recorder.close()
    assert caplog.records[0].levelno == logging.WARNING


def test_buffered_samples_are_written_after_disk_is_freed(tmp_path, caplog):
    resource = pytest.importorskip("resource")
    samples = np.random.default_rng(0).normal(0, 10, (3, 1000))
    recorder = XdfRecorder(tmp_path / "run.xdf", CHANNELS, 250, use_float64=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        tiled_samples = np.tile(samples, 600)
        recorder.add_samples(tiled_samples, np.arange(tiled_samples.shape[1]) / 250)
        while "buffered in memory" not in caplog.text:
            time.sleep(0.02)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    recorder.close()
    (recording,) = inion.read(tmp_path / "run.xdf")
    np.testing.assert_array_equal(recording.read([0], 0, recording.n_times), tiled_samples[:1])


def test_empty_recording_leaves_no_file(tmp_path):
    XdfRecorder(tmp_path / "run.xdf", CHANNELS, 250, use_float64=False).close()
    assert not any(tmp_path.iterdir())
