import json
from pathlib import Path

import numpy as np
import pandas as pd
from live.scenario_runner import run_scenario
from simulated import FOUR_KEYS

import inion
from inion.io.contents import ChannelInfo
from inion.io.xdf_writer import XdfRecorder


def run_on_recording(directory, recording, name, argument):
    recorder = XdfRecorder(
        directory / "run.xdf", list(map(ChannelInfo, recording.ch_names)), 256, True
    )
    samples = recording.read(range(len(recording.ch_names)), 0, recording.n_times)
    recorder.add_samples(samples, np.arange(recording.n_times) / 256)
    for label, onset in zip(recording.events.label, recording.events.onset, strict=True):
        recorder.add_marker(label, onset)
    recorder.close()
    run_scenario(
        Path(__file__).with_name("adaptive_scenarios.py"), directory, name, "run.xdf", argument
    )


def test_zero_calibration_matches_offline_and_resumes_after_restart(tmp_path):
    rows = [
        f"{label},{stimulus.frequency},{stimulus.phase},60" for label, stimulus in FOUR_KEYS.items()
    ]
    (tmp_path / "keys.csv").write_text("\n".join(["label,frequency,phase,refresh_rate", *rows]))
    recording = inion.simulate("ssvep", 2, stimuli=FOUR_KEYS, signal=2)
    run_on_recording(tmp_path, recording, "check_zero_calibration_and_restart", "keys.csv")
    first, second = map(pd.DataFrame, json.loads((tmp_path / "decisions.json").read_text()))
    offline = inion.Decoder(stimuli=FOUR_KEYS).start(256, recording.ch_names).decide(recording)
    np.testing.assert_allclose(first["confidence"], offline["confidence"], atol=1e-6)
    assert second["seconds"].mean() < first["seconds"].mean()


def test_control_stream_is_numeric(tmp_path):
    inion.Decoder("mi", "riemann", window=1.0).fit(inion.simulate("mi", 2)).save(tmp_path / "m")
    run_on_recording(tmp_path, inion.simulate("mi", 1, seed=1), "check_continuous_control", "m")
