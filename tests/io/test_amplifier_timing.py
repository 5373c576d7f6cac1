"""True onsets in files whose timestamps are bursty, stepped or spread across lost packets."""

import numpy as np
import pytest
from amplifier_mocks import (
    DRIVERS,
    START_TIME,
    UNIX_OFFSET,
    create_board_rows,
    simulate_transmission,
)
from hypothesis import given
from hypothesis import strategies as st

import inion
from inion.io.bursts import compute_lags, is_bursty
from inion.io.contents import ChannelInfo
from inion.io.packets import CounterFormat, PacketLossFiller
from inion.io.readers.board_layouts import load_board_layouts
from inion.io.timestamps import fit_clock, split_by_counter
from inion.io.xdf_writer import XdfRecorder

EEG = np.random.default_rng(0).normal(0, 10, (16, 8000))
LOST_PACKETS = [100, 135, 136, 255, 256, 300]  # includes the wrap-around of each counter


@pytest.mark.parametrize("name", DRIVERS)
def test_brainflow_file_has_true_onsets_and_gaps(tmp_path, name):
    driver = DRIVERS[name]
    transmission = simulate_transmission(driver, 8000, LOST_PACKETS, drift=2e-4)
    rows = create_board_rows(load_board_layouts()[driver.board], transmission, EEG)
    np.savetxt(tmp_path / "run.csv", rows.T, "%.6f", "\t")
    marker_samples = np.arange(20, len(transmission.indices), 331)
    times = (
        START_TIME + UNIX_OFFSET + transmission.indices[marker_samples] * (1 + 2e-4) / driver.sfreq
    )
    (tmp_path / "cues.csv").write_text("timestamp,label\n" + "".join(f"{t},a\n" for t in times))
    options = {"board": driver.board, "events_file": tmp_path / "cues.csv"}
    (recording,) = inion.read(tmp_path / "run.csv", **options)
    starts = recording.segments[:, 0]
    assert starts[1:].tolist() == (np.flatnonzero(np.diff(transmission.indices) > 1) + 1).tolist()
    np.testing.assert_allclose(
        recording.segment_onsets * driver.sfreq, transmission.indices[starts]
    )
    assert recording.events.sample.tolist() == marker_samples.tolist()


@pytest.mark.parametrize("name", ["cyton-bursts", "cyton-long-bursts", "daisy-bursts", "ganglion"])
def test_xdf_with_bursts_has_true_onsets(tmp_path, name):
    driver = DRIVERS[name]
    timestamps = simulate_transmission(driver, 8000).timestamps[:-37] - UNIX_OFFSET
    recorder = XdfRecorder(
        tmp_path / "run.xdf", [ChannelInfo("O1"), ChannelInfo("O2")], driver.sfreq, use_float64=True
    )
    recorder.add_samples(EEG[:2, : len(timestamps)], timestamps)
    marker_samples = np.arange(5, len(timestamps), 331)
    for index in marker_samples:
        recorder.add_marker("a", START_TIME + index / driver.sfreq)
    recorder.close()
    (recording,) = inion.read(tmp_path / "run.xdf")
    assert (recording.sfreq, len(recording.segments)) == (driver.sfreq, 1)
    assert recording.events.sample.tolist() == marker_samples.tolist()


def test_backdated_burst_chunks_have_true_onsets():
    arrivals = simulate_transmission(DRIVERS["cyton-bursts"], 8000).arrivals
    timestamps = arrivals - (9 - np.arange(len(arrivals)) % 10) / 250
    onsets = np.arange(1.0, 30)
    clock = fit_clock(timestamps, 250)
    np.testing.assert_allclose(clock.convert_timestamps(START_TIME + onsets), onsets, atol=0.002)


def test_loss_within_bursts_is_detected_without_counter():
    transmission = simulate_transmission(DRIVERS["cyton-bursts"], 8000, range(3600, 3610))
    clock = fit_clock(transmission.arrivals, 250)
    assert clock.segments[1:, 0].tolist() == [3600]
    onsets = np.arange(1.0, 30)
    np.testing.assert_allclose(clock.convert_timestamps(START_TIME + onsets), onsets, atol=0.002)


@pytest.mark.parametrize("name", ["muse", "explore", "athena"])
def test_loss_spread_over_packet_is_detected_without_counter(name):
    driver = DRIVERS[name]
    transmission = simulate_transmission(driver, 8000, [200], seed=1)
    jitter = np.random.default_rng(0).uniform(0, 0.004, len(transmission.indices))
    starts = fit_clock(transmission.timestamps + jitter, driver.sfreq).segments[1:, 0]
    assert len(starts) and np.abs(starts - 200 * driver.packet_size).max() <= 2 * driver.packet_size


@pytest.mark.parametrize("step", [-0.08, 0.08])
@pytest.mark.parametrize("name", ["cyton", "cyton-bursts"])
def test_clock_step_does_not_shift_markers(name, step):
    transmission = simulate_transmission(DRIVERS[name], 8000, clock_step=(15, step))
    clock = fit_clock(transmission.timestamps, 250, transmission.counter)
    marker_samples = np.array([500, 2000, 3400, 4100, 6000, 7500])
    onsets = clock.convert_timestamps(
        START_TIME + UNIX_OFFSET + marker_samples / 250 + step * (marker_samples > 15 * 250)
    )
    segment = np.searchsorted(clock.onsets, onsets) - 1
    samples = clock.segments[segment, 0] + (onsets - clock.onsets[segment]) * clock.sfreq
    np.testing.assert_allclose(samples, marker_samples, atol=0.5)


@pytest.mark.parametrize("chunk_size", [1, 8, 32])
@pytest.mark.parametrize("jitter", [0.0, 0.001, 0.003, 0.02])
def test_symmetric_jitter_is_not_bursty(chunk_size, jitter):
    errors = np.repeat(np.random.default_rng(0).normal(0, jitter, 2560 // chunk_size), chunk_size)
    assert not is_bursty(compute_lags(np.arange(2560) / 256 + errors, 1 / 256))


@given(st.sampled_from(list(DRIVERS)), st.lists(st.integers(1, 6000), max_size=30))
def test_packet_loss_filler_is_independent_of_chunking(name, cuts):
    driver = DRIVERS[name]
    transmission = simulate_transmission(driver, 6400, LOST_PACKETS)
    expected = PacketLossFiller(1 / driver.sfreq).push(transmission.counter, transmission.arrivals)
    assert expected.received.tolist() == transmission.indices.tolist()
    filler = PacketLossFiller(1 / driver.sfreq)
    chunks = np.split(np.arange(len(transmission.indices)), sorted(set(cuts)))
    filled = [
        filler.push(transmission.counter[rows], transmission.arrivals[rows]).timestamps
        for rows in chunks
    ]
    np.testing.assert_allclose(np.hstack(filled), expected.timestamps, rtol=0, atol=1e-9)


def test_ganglion_uncompressed_packet_is_not_packet_loss():
    counter = np.tile([0.0, *np.repeat(np.arange(101, 201), 2)], 5)
    assert len(split_by_counter(counter, len(counter), 200)[0]) == 1


def test_counter_without_timestamps_gives_gap_duration():
    transmission = simulate_transmission(DRIVERS["muse"], 2400, [50, 51])
    segments, onsets = split_by_counter(transmission.counter, len(transmission.counter), 256)
    assert (segments[1:, 0].tolist(), onsets[1] * 256) == ([600], 624)


def test_counter_reset_does_not_shift_onsets():
    counter = np.hstack([np.arange(n_times) for n_times in (900, 700, 900, 600, 900)])
    clock = fit_clock(np.arange(4000) / 250, 250, counter * 1.0)
    np.testing.assert_allclose(clock.onsets, clock.segments[:, 0] / 250, atol=1e-9)


def test_irregular_column_has_no_counter_format():
    assert CounterFormat.from_counter(np.random.default_rng(0).integers(0, 256, 999) * 1.0) is None
    assert CounterFormat.from_counter(np.zeros(999)) is None


def test_ant_hardware_trigger_gives_events(tmp_path):
    layout = load_board_layouts()["ant-neuro-ee-430"]
    rows = create_board_rows(layout, simulate_transmission(DRIVERS["cyton"], 1000), EEG)
    rows[layout.timestamp_row], rows[11, 300:305] = UNIX_OFFSET + np.arange(1000) / 512, 7
    np.savetxt(tmp_path / "run.csv", rows.T, "%.6f", "\t")
    events = inion.read(tmp_path / "run.csv")[0].events
    assert (events.label.tolist(), events.sample.tolist()) == (["7"], [300])


def test_packet_loss_splits_real_ganglion_recording(data):
    path = data / "formats/brainflow/BrainFlow-RAW_L_R_L_RL.csv"
    expected = np.flatnonzero(np.diff(np.loadtxt(path, usecols=0)) == -98) + 1
    assert inion.read(path)[0].segments[1:, 0].tolist() == expected.tolist()
