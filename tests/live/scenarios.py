"""Sessions over LSL, which test_session.py runs inside a loopback-only namespace.

Each waits for a condition, never for a fixed time, so machine load only slows it.
"""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pylsl

import inion
from devtools.loopback import require_isolation

LONG_TIMEOUTS = ["--wait", "200", "--max-lag", "200"]
WITHOUT_TORCH = """
import sys

sys.path.insert(0, sys.argv.pop(1))

class NoTorch:
    def find_spec(name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, NoTorch)
from timeout_patches import remove_timeouts
remove_timeouts()
from inion.cli import main
main()
"""


def start_inion(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, *map(str, [Path(__file__).parent, *arguments])]
    return subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)


def collect_output(live, replay, n_decisions):
    """Stop `replay` once `live` has printed `n_decisions` lines. Return its output and its log."""
    lines = [live.stdout.readline() for _ in range(int(n_decisions))]
    replay.communicate("\n")
    output, log_text = "".join(lines) + live.stdout.read(), live.stderr.read()
    assert live.wait() == 0 and replay.returncode == 0, log_text
    return output, log_text


def replay_into_live(n_decisions, model, recording, *options):
    replay = start_inion("replay", recording, "--speed", "25")
    live = start_inion(
        "live", model, "--until-closed", "--record", "run.xdf", *LONG_TIMEOUTS, *options
    )
    Path("decisions.jsonl").write_text(collect_output(live, replay, n_decisions)[0])


class MockAmplifier:
    """An outlet of volts under clinical channel names, without real-time pacing."""

    def __init__(self, recording, name="amp", source="serial-1"):
        info = pylsl.StreamInfo(name, "EEG", 8, 256, "float32", source)
        info.set_channel_labels([f"EEG {name.upper()}" for name in recording.ch_names])
        info.set_channel_units("volts")
        self.outlet = pylsl.StreamOutlet(info)
        self.samples = recording.read(range(8), 0, recording.n_times).T * 1e-6

    def send_samples(self, start_time, start, stop):
        assert self.outlet.wait_for_consumers(200)
        self.outlet.push_chunk(self.samples[start:stop], start_time + (stop - 1) / 256)


def read_until(pipe, text):
    assert any(text in line for line in pipe), text


def check_faults_and_crash(model):
    recording = inion.simulate("ssvep", 1, seed=1)
    labels, onsets = recording.events.label.tolist(), recording.events.sample
    expected = inion.load(model).predict(recording).tolist()
    live = start_inion("live", model, "--record", "run.xdf", *LONG_TIMEOUTS)
    amplifier = MockAmplifier(recording)
    amplifier.samples[onsets[1] + 50] = np.nan
    read_until(live.stderr, "No marker stream yet")
    markers = pylsl.StreamOutlet(pylsl.StreamInfo("cues", "Markers", 1, 0, "string", "cues"))
    published = pylsl.StreamInlet(pylsl.resolve_byprop("name", "inion")[0])
    published.open_stream()
    assert markers.wait_for_consumers(200) and amplifier.outlet.wait_for_consumers(200)
    start_time = pylsl.local_clock() - 6

    def send_trial(index, *ranges):
        markers.push_sample([labels[index]], start_time + onsets[index] / 256)
        for sample_range in ranges:
            amplifier.send_samples(start_time, *sample_range)

    def read_outcome():
        decision = json.loads(live.stdout.readline())
        assert published.pull_sample()[0] == [decision["command"] or ""]
        return decision["command"] or decision["reason"]

    send_trial(0, (0, onsets[1]))
    assert read_outcome() == expected[0]
    send_trial(1, (onsets[1], onsets[2]))
    assert "NaN" in read_outcome()
    send_trial(2, (onsets[2], onsets[2] + 40), (onsets[2] + 45, onsets[3]))
    assert "outside" in read_outcome()
    read_until(live.stderr, "A dropout of 0.020 s")
    amplifier.outlet = None
    read_until(live.stderr, "has closed")
    send_trial(3)
    assert "outside" in read_outcome()
    amplifier = MockAmplifier(recording, source="serial-2")
    amplifier.send_samples(start_time, onsets[4], onsets[5])
    read_until(live.stderr, "The signal has resumed")
    send_trial(4)
    assert read_outcome() == expected[4]
    while len(inion.read("run.xdf")[0].events) < 5:
        time.sleep(0.1)
    live.kill()
    recorded = inion.load(model).decide("run.xdf")["predicted"].tolist()
    assert recorded == [expected[0], "", "", "", expected[4]]


def check_trigger_calibration():
    recording = inion.simulate("ssvep", 2)
    codes = np.zeros(recording.n_times)
    for label, onset in zip(recording.events.label, recording.events.sample, strict=True):
        codes[onset - 10 : onset] = int(label[3:])
    names = ",".join([*recording.ch_names, "TRIG"])
    options = ["--ch-names", names, "--markers", "TRIG", "--delay", 10 / 256, *LONG_TIMEOUTS]
    live = start_inion("live", "--record", "run.xdf", *options)
    outlet = pylsl.StreamOutlet(pylsl.StreamInfo("amp", "EEG", 9, 256, "float32", "serial"))
    assert outlet.wait_for_consumers(200)
    outlet.push_chunk(np.vstack([recording.read(range(8), 0, recording.n_times), codes]).T)
    while Path("run.xdf").stat().st_size < recording.n_times * 45:
        time.sleep(0.1)
    live.send_signal(signal.SIGINT)
    assert "24 markers" in live.communicate()[1] and live.returncode == 0
    assert inion.read("run.xdf")[0].events.sample.tolist() == recording.events.sample.tolist()
    assert inion.Decoder("ssvep", "etrca").fit("run.xdf").score("run.xdf") == 1


def check_consumer_reconnection():
    from inion.live.sinks.publisher import Publisher
    from inion.live.sources.lsl import parse_stream_header
    from inion.pipeline.prediction import Prediction

    publisher = Publisher("inion", None)
    inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "inion")[0])
    inlet.open_stream()
    assert publisher._label_outlet.wait_for_consumers(200)
    for predicted, command in ("key01", None), ("rest", None), (0, 0), ("key02", "key02"):
        publisher.publish_decision(Prediction(0.0, 0.0, "go", predicted, command), 0.0)
    assert [inlet.pull_sample()[0][0] for _ in range(4)] == ["", "", "0", "key02"]
    del publisher
    publisher = Publisher("inion", None)
    assert publisher._label_outlet.wait_for_consumers(200)
    publisher.publish_decision(Prediction(0.0, 0.0, "go", "key03", "key03"), 0.0)
    assert inlet.pull_sample()[0] == ["key03"]
    infos = pylsl.resolve_byprop("name", "inion") + pylsl.resolve_byprop("name", "inion-json")
    headers = map(parse_stream_header, infos)
    assert all(header.is_decision_stream and not header.is_marker_stream for header in headers)


def check_stream_selection(model):
    from inion.live.sources.lsl import StreamResolver

    recording, resolver = inion.simulate("ssvep", 1), StreamResolver()
    amplifiers = [MockAmplifier(recording, name, name + "-id") for name in ("left", "right")]
    while len(resolver.list_streams()) < len(amplifiers):
        time.sleep(0.1)
    assert resolver.choose_signal("RIGHT").source_id() == "right-id"
    assert resolver.choose_signal("left-id").name() == "left"
    try:
        resolver.choose_signal(None)
    except inion.InionError as error:
        assert "'left' (EEG, 8 × 256 Hz" in str(error) and "'right'" in str(error)
    else:
        raise AssertionError("expected an error for two matching streams")
    live = start_inion("live", model, "--stream", "centre", "--wait", "0.1")
    log_text = live.communicate()[1]
    assert live.returncode == 1 and "No EEG stream named 'centre'" in log_text, log_text


def create_outlet(name, stream_type, n_channels=1, sfreq=0, channel_format="string"):
    return pylsl.StreamOutlet(
        pylsl.StreamInfo(name, stream_type, n_channels, sfreq, channel_format, name)
    )


def check_unicorn_marker_streams():
    recording = inion.simulate("ssvep", 1)
    samples = np.zeros((recording.n_times, 17))
    samples[:, :8] = recording.read(range(8), 0, recording.n_times).T
    # the amplifier's: it appears first and sends nothing
    amplifier_markers = create_outlet("LiveAmp-Markers", "Markers")
    amplifier = create_outlet("UN-2021", "Data", 17, 256, "float32")
    live = start_inion("live", "--record", "run.xdf", *LONG_TIMEOUTS)
    assert amplifier.wait_for_consumers(200) and amplifier_markers.wait_for_consumers(200)
    start_time = pylsl.local_clock() - 5
    amplifier.push_chunk(samples[:3072], start_time + 3071 / 256)
    read_until(live.stderr, "No event has been recorded for")
    cues, buttons = (
        create_outlet("cues", "Markers"),
        create_outlet("buttons", "Markers", channel_format="int32"),
    )
    emotiv = create_outlet("emotiv", "Markers", 3, channel_format="double64")
    openbci = create_outlet("obci_eeg2", "EEG", 1, 256, "float32")
    assert all(
        marker_outlet.wait_for_consumers(200) for marker_outlet in (cues, buttons, emotiv, openbci)
    )
    cues.push_sample(["1"], start_time + 1)
    buttons.push_sample([1], start_time + 2)
    emotiv.push_sample([1.7e9, 7, 1.7e9], start_time + 3)
    openbci.push_chunk(9.0 * (np.arange(256) == 128)[:, None], start_time + 3.5 + 255 / 256)
    while len(inion.read("run.xdf")[0].events) < 4:
        time.sleep(0.1)
    live.send_signal(signal.SIGINT)
    assert "4 markers" in live.communicate()[1] and live.returncode == 0
    (recorded,) = inion.read("run.xdf")
    assert recorded.ch_names == ("Fz", "C3", "Cz", "C4", "Pz", "PO7", "Oz", "PO8")
    assert recorded.events.label.tolist() == ["1", "buttons:1", "7", "9"]
    np.testing.assert_allclose(recorded.events.onset, [1, 2, 3, 4], atol=0.01)


def check_board_playback(model, file):
    options = ["--board-option", f"file={file}", "--board-option", "master_board=cyton"]
    live = start_inion(
        "live", model, "--board", "playback", *options, "--record", "run.xdf", *LONG_TIMEOUTS
    )
    lines = [live.stdout.readline() for _ in inion.read(file)[0].events.label]
    live.send_signal(signal.SIGINT)
    assert live.wait() == 0, live.stderr.read()
    Path("decisions.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    require_isolation()
    globals()[sys.argv[1]](*sys.argv[2:])
