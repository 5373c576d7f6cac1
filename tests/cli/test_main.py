"""What only a whole process shows: signals, and the encoding of its output."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import inion
from inion.evaluation import demo_steps as demo


def run(*arguments, cwd, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_demo_stopped_in_its_first_write_starts_again(tmp_path, monkeypatch, name):
    if not hasattr(signal, name):
        pytest.skip(f"this system has no {name}")
    stopped = f"""
import os, signal, inion.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = lambda _: signal.raise_signal(signal.{name})
inion.cli.main()"""
    done = run("-c", stopped, "demo", "-o", tmp_path, cwd=tmp_path)
    assert done.returncode and not (tmp_path / demo.STIMULI_FILE).exists()
    if name != "SIGKILL":
        assert done.stderr.startswith(b"Stopped.") and not list(tmp_path.glob(".*"))
    monkeypatch.setattr(demo, "N_SUBJECTS", 1)
    demo.write_recordings(tmp_path)
    assert len(inion.read(tmp_path / demo.TEST_FILE)[0].events) == 96


def test_labels_print_in_any_encoding_without_control_characters(tmp_path):
    recording = inion.simulate("mi", 2)
    first = recording.events.label == recording.events.label[0]
    labels = np.where(first, "左", "\x1b[2J")
    demo._write_edf(
        replace(recording, events=replace(recording.events, label=labels)), tmp_path / "a.edf"
    )
    console = {"cwd": tmp_path, "PYTHONIOENCODING": "cp1252"}
    fit = ["-m", "inion", "fit", "a.edf", "--paradigm", "mi", "-o", "m.inion"]
    assert run(*fit, **console).returncode == 0
    assert "左" in run("-m", "inion", "predict", "m.inion", "a.edf", **console).stdout.decode()
    refused = run("-m", "inion", "predict", "m.inion", "a.edf", "--events", "go", **console)
    assert b"?[2J" in refused.stderr and b"\x1b" not in refused.stderr
