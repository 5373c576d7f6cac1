"""True onsets from streams and boards with bursts, packet loss and clock steps."""

import threading

import numpy as np
import pandas as pd
import pytest
from amplifier_mocks import (
    DRIVERS,
    START_TIME,
    UNIX_OFFSET,
    create_board_rows,
    simulate_transmission,
)

import inion
from inion.io.readers.board_layouts import load_board_layouts
from inion.live.ring_buffer import StreamBuffer
from inion.live.sources.clock_sync import SystemClock
from inion.live.sources.items import Marker, SampleChunk

pytest.importorskip("pylsl")
pytest.importorskip("brainflow")

from live.board_mocks import SimulatedTime, patch_board_shim, receive_items

from inion.live.sources import brainflow_board
from inion.live.sources.receiver import open_source

EEG = np.random.default_rng(0).normal(0, 10, (16, 6000))


def locate_markers(chunks, sfreq, times):
    """Locate each marker as early as possible. Return the samples and the timeline."""
    timeline, samples = StreamBuffer(1, sfreq, 0), []
    for values, timestamps in chunks:
        timeline.append_chunk(values[None], timestamps)
        while len(samples) < len(times) and (
            location := timeline.locate_time(times[len(samples)] - timeline.first_timestamp, 0)
        ):
            samples.append(location.rejection or location.sample)
    return samples, timeline


def split_chunks(timestamps, size):
    return [(t, t) for t in np.split(timestamps, range(size, len(timestamps), size))]


@pytest.mark.parametrize("chunk_size", [7, 120, 900])
@pytest.mark.parametrize("name", ["cyton-bursts", "cyton-long-bursts", "daisy-bursts", "ganglion"])
def test_markers_map_to_exact_samples_despite_bursts(name, chunk_size, caplog):
    driver, marker_samples = DRIVERS[name], np.arange(10, 3600, 97)
    timestamps = simulate_transmission(driver, 4000, drift=1e-4).arrivals
    times = START_TIME + marker_samples * (1 + 1e-4) / driver.sfreq
    samples, timeline = locate_markers(split_chunks(timestamps, chunk_size), driver.sfreq, times)
    assert samples == marker_samples.tolist() and not caplog.text
    assert timeline.start_time == pytest.approx(START_TIME, abs=0.007)


@pytest.mark.parametrize("chunk_size", [7, 900])
def test_loss_within_bursts_is_detected_without_counter(chunk_size, caplog):
    transmission = simulate_transmission(DRIVERS["cyton-bursts"], 6000, range(3600, 3610))
    marker_samples = np.array([3000, 3500, 3650, 4000, 5000])
    times = START_TIME + transmission.indices[marker_samples] / 250
    samples, timeline = locate_markers(split_chunks(transmission.arrivals, chunk_size), 250, times)
    assert samples == marker_samples.tolist() and timeline.get_segment_end(0) == 3600
    assert caplog.text.count("dropout") == 1


@pytest.mark.parametrize("chunk_size", [7, 900])
@pytest.mark.parametrize("name", ["muse", "explore"])
def test_loss_spread_over_packet_is_detected_without_counter(name, chunk_size):
    driver = DRIVERS[name]
    transmission = simulate_transmission(driver, 4000, [200], seed=1)
    timestamps = transmission.timestamps - UNIX_OFFSET
    timestamps += np.random.default_rng(0).uniform(-0.002, 0.002, len(timestamps))
    marker_samples = 200 * driver.packet_size + np.array([-300, 200, 500])
    times = START_TIME + transmission.indices[marker_samples] / driver.sfreq
    samples, timeline = locate_markers(split_chunks(timestamps, chunk_size), driver.sfreq, times)
    assert 0 <= timeline.get_segment_end(0) - 200 * driver.packet_size <= driver.packet_size
    np.testing.assert_allclose(samples, marker_samples, atol=1)


@pytest.mark.parametrize("options", [{}, {"every": 0.7}])
def test_bursty_stream_matches_offline_decisions(fitted, options):
    recording = inion.simulate("ssvep", 1, seed=1, sfreq=250)
    timestamps = simulate_transmission(DRIVERS["cyton-bursts"], recording.n_times).arrivals
    samples = recording.read(range(8), 0, len(timestamps))
    live = inion.LiveDecoder(fitted(), 250, recording.ch_names, **options)
    for label, onset in zip(recording.events.label, recording.events.onset, strict=True):
        live.mark(label, START_TIME + onset)
    decisions = []
    for start in range(0, len(timestamps), 50):
        decisions += live.push(samples[:, start : start + 50], timestamps[start : start + 50])
    actual = pd.DataFrame(decisions)
    expected = fitted().decide(recording, **options)[: len(actual)]
    assert len(actual) >= 11
    np.testing.assert_allclose(actual["confidence"], expected["confidence"], atol=1e-9)
    np.testing.assert_allclose(actual["time"] - START_TIME, expected["onset"], atol=0.003)
    np.testing.assert_allclose(actual["onset"], expected["onset"], atol=0.003)


@pytest.mark.parametrize(
    ("name", "step"),
    [(name, 0.08) for name in DRIVERS] + [("cyton-bursts", -0.08), ("muse", -0.08), ("muse", 3600)],
)
def test_board_has_true_onsets_despite_loss_and_clock_step(monkeypatch, tmp_path, name, step):
    driver, clock = DRIVERS[name], SimulatedTime(monkeypatch, (9, step))
    transmission = simulate_transmission(driver, 4000, [60, 135, 136, 200], clock_step=(9, step))
    layout = load_board_layouts()[driver.board]
    rows = create_board_rows(layout, transmission, EEG)
    trigger_columns = [777, 2999]
    rows[layout.marker_row, trigger_columns] = 5
    patch_board_shim(monkeypatch, clock, rows, transmission.arrivals)
    end_time = transmission.arrivals[-1] + 0.1
    items = list(
        receive_items(monkeypatch, clock, driver.board, end_time, record=tmp_path / "a.xdf")
    )
    chunks = [(item.samples[1], item.timestamps) for item in items if isinstance(item, SampleChunk)]
    signal = np.hstack([values for values, _ in chunks])
    assert np.flatnonzero(np.isfinite(signal)).tolist() == transmission.indices.tolist()
    marker_samples = np.arange(300, 3700, 211)
    triggers = [item.time for item in items if isinstance(item, Marker)]
    expected_triggers = transmission.indices[trigger_columns].tolist()
    times = START_TIME + marker_samples / driver.sfreq
    assert locate_markers(chunks, driver.sfreq, times)[0] == marker_samples.tolist()
    assert locate_markers(chunks, driver.sfreq, triggers)[0] == expected_triggers
    assert inion.read(tmp_path / "a.xdf")[0].events.sample.tolist() == expected_triggers


def test_unix_markers_and_signal_stay_aligned_after_clock_step(monkeypatch):
    time = SimulatedTime(monkeypatch, (1.05, 0.08))
    clock = SystemClock(time.get_monotonic_time)
    for time.time in START_TIME + np.arange(0, 2, 0.1):
        expected, unix = time.time, time.get_unix_time()
        signal = clock.remove_steps(np.array([unix]))[0]
        marker = clock.remove_marker_steps(unix, expected)
        np.testing.assert_allclose(
            np.add([signal, marker], clock.initial_offset), expected, 0, 1e-3
        )
        assert clock.remove_marker_steps(expected, expected) == expected


def test_start_stream_error_includes_brainflow_log(monkeypatch):
    def fail_to_start(shim):
        shim.log_message(4, "no data received in 5sec, stopping thread")
        raise brainflow_board.import_brainflow().BrainFlowError(
            "unable to start streaming session", 18
        )

    clock = SimulatedTime(monkeypatch)
    patch_board_shim(monkeypatch, clock, start_stream=fail_to_start)
    with pytest.raises(inion.InionError, match=r"did not start.*SYNC_TIMEOUT.*no data received"):
        list(receive_items(monkeypatch, clock, "crown", START_TIME))


def test_silent_board_raises(monkeypatch):
    clock = SimulatedTime(monkeypatch)
    patch_board_shim(monkeypatch, clock, np.empty((24, 0)))
    with pytest.raises(inion.InionError, match="no sample for 5 s"):
        list(receive_items(monkeypatch, clock, "cyton", START_TIME + 10))


def test_prepare_error_includes_brainflow_log(monkeypatch):
    def fail_to_prepare(shim):
        shim.log_message(4, "Board config error, probably dongle is inserted but Cyton is off.")
        raise brainflow_board.import_brainflow().BrainFlowError(
            "unable to prepare streaming session", 7
        )

    patch_board_shim(monkeypatch, SimulatedTime(monkeypatch), prepare_session=fail_to_prepare)
    with pytest.raises(inion.InionError, match=r"BOARD_NOT_READY.*; Board config.*Cyton is off"):
        brainflow_board.BrainFlowBoard("cyton", {}).wait_for_connection(0, None)


def test_invalid_arguments_raise_without_retry(monkeypatch):
    def reject_arguments(shim):
        raise brainflow_board.import_brainflow().BrainFlowError(
            "unable to prepare streaming session", 13
        )

    patch_board_shim(monkeypatch, SimulatedTime(monkeypatch), prepare_session=reject_arguments)
    stop_event = threading.Event()
    stop_event.set()  # a retry would return False
    with pytest.raises(inion.InionError, match="INVALID_ARGUMENTS"):
        brainflow_board.BrainFlowBoard("cyton", {}).wait_for_connection(1000, stop_event)


def test_sampling_rate_follows_config(monkeypatch):
    patch_board_shim(monkeypatch, SimulatedTime(monkeypatch), get_board_sampling_rate=lambda _: 500)
    options = {"config": "sampling_rate:500"}
    source = open_source(None, "ant-neuro-ee-411", options)
    assert source.sfreq == 500 and source.channels[11].channel_type == "trigger"
