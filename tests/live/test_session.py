from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from file_factories import write_cyton
from live.scenario_runner import run_scenario

import inion
from inion.io.contents import ChannelInfo
from inion.io.simulation import KEYPAD
from inion.io.xdf_writer import XdfRecorder

pytest.importorskip("pylsl")


@pytest.fixture
def run_over_lsl(tmp_path):
    """Return a function that runs a scenario of scenarios.py in a temporary directory."""
    return partial(run_scenario, Path(__file__).with_name("scenarios.py"), tmp_path)


@pytest.fixture
def model_path(fitted, tmp_path):
    fitted().save(tmp_path / "model.inion")
    return tmp_path / "model.inion"


def assert_published(directory, offline, tolerance=1e-9):
    live = pd.read_json(directory / "decisions.jsonl", lines=True, precise_float=True)
    assert live["predicted"].astype(str).tolist() == offline["predicted"].tolist()
    for column in "onset", "confidence", "seconds":
        np.testing.assert_allclose(live[column], offline[column], atol=tolerance)


def test_replayed_real_recording_matches_offline_decisions(run_over_lsl, data, tmp_path):
    stimuli, recording = data / "ssvep-keypad/stimuli.csv", data / "awkward/same/paused.edf"
    decoder = inion.Decoder("ssvep", stimuli=stimuli, method="response", dynamic=True)
    decoder.fit(data / "awkward/calibration.edf").save(tmp_path / "model.inion")
    expected = decoder.decide(recording)
    run_over_lsl("replay_into_live", len(expected), "model.inion", recording)
    assert_published(tmp_path, expected)
    assert_published(tmp_path, decoder.decide(tmp_path / "run.xdf"), 1e-6)


def test_onnx_network_decodes_sliding_windows_without_pytorch(run_over_lsl, tmp_path):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("torch")
    decoder = inion.Decoder("ssvep", "shallow", window=0.6, settings={"steps": 2}).fit(
        inion.simulate("ssvep", 2)
    )
    recording = inion.simulate("ssvep", 1, seed=1, sfreq=500)
    inion.export(decoder, tmp_path / "model.onnx")
    recorder = XdfRecorder(
        tmp_path / "session.xdf", list(map(ChannelInfo, recording.ch_names)), 500, True
    )
    n_times = recording.n_times
    recorder.add_samples(recording.read(range(8), 0, n_times), np.arange(n_times) / 500)
    recorder.close()
    expected = decoder.decide(recording, every=0.5)
    run_over_lsl("replay_into_live", len(expected), "model.onnx", "session.xdf", "--every", "0.5")
    assert_published(tmp_path, expected, 1e-4)


def test_faults_are_reported_and_recording_survives_sigkill(run_over_lsl, model_path):
    run_over_lsl("check_faults_and_crash", model_path)


def test_calibration_stopped_by_sigint_can_be_fitted(run_over_lsl):
    run_over_lsl("check_trigger_calibration")


def test_label_stream_carries_commands_and_consumer_reconnects(run_over_lsl):
    run_over_lsl("check_consumer_reconnection")


def test_stream_is_selected_by_name_or_candidates_are_listed(run_over_lsl, model_path):
    run_over_lsl("check_stream_selection", model_path)


def test_all_marker_streams_are_recorded_including_late_ones(run_over_lsl):
    run_over_lsl("check_unicorn_marker_streams")


def test_model_fitted_on_brainflow_file_decodes_board(run_over_lsl, tmp_path):
    pytest.importorskip("brainflow")
    stimuli = {str(int(label[3:])): stimulus for label, stimulus in KEYPAD.items()}
    calibration = write_cyton(tmp_path / "calibration.csv", inion.simulate("ssvep", 3, sfreq=250))
    decoder = inion.Decoder("ssvep", "etrca", stimuli=stimuli, window=0.5).fit(calibration)
    decoder.save(tmp_path / "model.inion")
    test_file = write_cyton(
        tmp_path / "later.csv", inion.simulate("ssvep", 1, seed=1, sfreq=250), 3
    )
    run_over_lsl("check_board_playback", "model.inion", test_file)
    assert_published(tmp_path, decoder.decide(test_file), 1e-3)
    assert_published(tmp_path, decoder.decide(tmp_path / "run.xdf"), 1e-3)
