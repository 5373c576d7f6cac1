import os
import re
import sys

import numpy as np
import pytest
from file_factories import EEG, TIMES, make_edf_signal, make_raw, read_one, write_edf
from typer.testing import CliRunner

from inion import InionError
from inion.cli import app
from inion.io.recording_inspection import inspect_recordings


def run_cli(*arguments):
    result = CliRunner().invoke(app, ["inspect", *map(str, arguments)])
    return re.sub(" +", " ", result.output), result.exception


def test_output_lists_channels_events_line_noise_and_duplicates(tmp_path):
    noisy = EEG + 20 * np.sin(2 * np.pi * 60 * TIMES)
    labels = ["EEG T3-REF", "ECG", "Oz", "O2"]
    write_edf(
        tmp_path / "sub-01.edf",
        [*map(make_edf_signal, noisy, labels), make_edf_signal(0 * TIMES, "Pz")],
    )
    make_raw(read_one(tmp_path).read([0], 900, 4000) * 3, ["Cz"], annotated=False).save(
        tmp_path / "sub-02_raw.fif"
    )
    output, error = run_cli(tmp_path, "--spectrum", tmp_path / "spectrum.png")
    assert error is None
    for expected in [
        "4 EEG channels at 256 Hz, 20 s",
        "EEG T3-REF T7 uV 256",
        "ECG left out: ECG",
        "0 flat",
        "left 3 2.027",
        "Mains interference at 60 Hz",
        "No labelled events",
        "sub-02_raw.fif repeats samples of sub-01.edf",
    ]:
        assert expected in output
    assert (tmp_path / "spectrum.png").read_bytes().startswith(b"\x89PNG")


def test_unreadable_file_fails_but_hides_no_other(tmp_path):
    (tmp_path / "a.edf").touch()
    write_edf(tmp_path / "b.edf", marks=[(1, None, "\x1b[2Jgo")])
    output, error = run_cli(tmp_path)
    assert isinstance(error, InionError)
    assert "The file is empty" in output
    assert "?[2Jgo 1 1.000" in output


def test_reading_options_are_applied(tmp_path):
    np.save(tmp_path / "a.npy", EEG)
    (tmp_path / "cues.txt").write_text("onset,label\n1,T1\n2,T2\n3,T0\n")
    output, _ = run_cli(
        tmp_path / "a.npy",
        "--sfreq",
        128,
        "--ch-names",
        "C3,C4",
        "--ch-names",
        "Cz,x",
        "--channels",
        "C3, Pz",
        "--rename-channels",
        "x=Pz",
        "--events-file",
        tmp_path / "cues.txt",
        "--rename-labels",
        "T1=move,T2=move",
        "--labels",
        "move",
    )
    assert "2 EEG channels at 128 Hz, 40 s" in output
    assert "move 2 1.000" in output
    assert "T0" not in output
    assert "OLD=NEW" in str(run_cli(tmp_path, "--rename-labels", "T1")[1])


def test_spectrum_holds_signals_power_despite_nan():
    eeg = EEG.copy()
    eeg[0, :256] = np.nan
    (findings,) = inspect_recordings(make_raw(eeg))
    assert findings.power.sum(axis=1) * findings.frequencies[1] == pytest.approx(
        EEG.var(axis=1), rel=0.1
    )
    assert findings.nan_fractions.tolist() == [0.05, 0, 0, 0]
    assert findings.line_noise_frequency is None


def test_missing_or_empty_input_hides_no_other(tmp_path):
    for name in "empty", "net.mff":
        (tmp_path / name).mkdir()
    output, error = run_cli(write_edf(tmp_path / "a.edf"), *tmp_path.glob("[en]*"), "absent.edf")
    assert "left 3 2.027" in output and "holds no recordings" in output
    assert all(name in str(error) for name in ("empty", "net.mff", "absent.edf"))


def test_output_lists_channel_quality(tmp_path):
    eeg = EEG.copy()
    eeg[0, TIMES < 10] = eeg[0, TIMES < 10].clip(-8, 8)
    eeg[1] += np.random.default_rng(0).normal(0, 60, len(TIMES))
    for name in "a_raw.fif", "b_raw.fif":
        make_raw(eeg).save(tmp_path / name)
    output, _ = run_cli(tmp_path)
    assert re.search(r"O1 O1 .* clipped 50% of the time\n.*noisy 100% of the time\n.*good", output)
    assert "O1: clipped 50% of the time" in output


@pytest.mark.parametrize("repeats", [2, 3])
def test_repeated_samples_are_not_false_duplicates(tmp_path, repeats):
    subjects = np.random.default_rng(0).normal(0, 10, (2, 4, 6000)).repeat(repeats, axis=-1)
    for name, eeg in zip("abc", [*subjects, subjects[0, :, 1001:]], strict=True):
        make_raw(eeg).save(tmp_path / f"{name}_raw.fif")
    output, _ = run_cli(tmp_path)
    assert "Duplicates: 1." in output and "c_raw.fif repeats samples of a_raw.fif" in output


@pytest.mark.skipif(sys.platform != "linux", reason="only there may a name be any bytes")
def test_latin_1_file_name_is_printed(tmp_path):
    write_edf(tmp_path / os.fsdecode(b"s\xe9ance.edf"))
    output, error = run_cli(tmp_path, "--spectrum", tmp_path / "a.svg")
    assert error is None and "séance.edf" in output


def test_unknown_home_or_symlink_loop_raises(tmp_path):
    (tmp_path / "loop.png").symlink_to(tmp_path / "loop.png")
    for output in "~no-such-user/a.png", tmp_path / "loop.png", tmp_path / "loop.png/a.png":
        assert isinstance(
            run_cli(write_edf(tmp_path / "a.edf"), "--spectrum", output)[1], InionError
        )
