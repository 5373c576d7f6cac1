import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from file_factories import CODES, EEG, NAMES, SAMPLES, SFREQ, assert_clean, read_one, write_edf
from mat_factories import VERSIONS, make_cell, make_struct_array, write_mat

import inion
from inion import InionError
from inion.io.readers import mat_hdf5
from inion.io.readers.mat_files import validate_mat_file

SIGNAL = EEG[:, :24].astype("f4")
CONTINUOUS = {"X": EEG.T, "fs": SFREQ, "trial": SAMPLES + 1, "y": CODES, "clab": make_cell(NAMES)}
STRUCTURES = {
    "fieldtrip.mat": {
        "data": {
            "label": make_cell(NAMES),
            "trial": make_cell([SIGNAL, SIGNAL]),
            "time": make_cell([np.arange(24) / SFREQ] * 2),
            "trialinfo": [1, 2],
        }
    },
    "bnci.mat": {
        "data": make_cell([{"X": SIGNAL.T, "fs": SFREQ, "trial": [2, 9], "y": [1, 2]}] * 2),
    },
    "eeglab.set": {
        "EEG": {
            "nbchan": 4.0,
            "trials": 1.0,
            "pnts": 24.0,
            "srate": float(SFREQ),
            "xmin": 0.0,
            "data": SIGNAL,
            "chanlocs": make_struct_array([{"labels": name} for name in NAMES]),
            "event": make_struct_array([{"type": "a", "latency": 3.0}] * 2),
        }
    },
}


def compress_variable(content):
    """Compress a file's only variable, so that its checksum is valid whatever it holds."""
    compressed = zlib.compress(content[128:])
    return content[:128] + struct.pack("<II", 15, len(compressed)) + compressed


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("encode", [bytes, compress_variable])
def test_invalid_data_type_raises(tmp_path, name, encode):
    path = write_mat(tmp_path / name, STRUCTURES[name], "v6")
    tags = (struct.pack("<II", data_type, SIGNAL.nbytes) for data_type in (7, 11))
    path.write_bytes(encode(path.read_bytes().replace(*tags)))
    with pytest.raises(InionError, match=f"{name}.*damaged.*data type 11"):
        inion.read(path)
    with pytest.raises(InionError, match=name):
        inion.read(write_edf(tmp_path / "a.edf"), events_file=path)


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("version", VERSIONS)
def test_mutated_files_are_read_or_raise_inion_errors(tmp_path, monkeypatch, name, version):
    monkeypatch.setattr(mat_hdf5, "_BASE_TIMEOUT_SECONDS", 5)
    path = write_mat(tmp_path / name, STRUCTURES[name], "v6" if version == "v7" else version)
    assert inion.read(path)
    original, rng, error_count = path.read_bytes(), np.random.default_rng(0), 0
    mutation_count, byte_count = (2, 200) if version == "v7.3" else (60, 3)
    for _ in range(mutation_count):
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(128, len(content), byte_count)] = rng.integers(0, 256, byte_count)
        path.write_bytes((compress_variable if version == "v7" else bytes)(content.tobytes()))
        try:
            inion.read(path)
        except InionError:
            error_count += 1
    assert error_count


def test_validation_accepts_the_files_that_matlab_wrote_for_scipy():
    paths = sorted(Path(scipy.io.matlab.__file__).parent.glob("tests/data/*_[5-8].*.mat"))
    if not paths:
        pytest.skip("SciPy is installed without its test data")
    assert {validate_mat_file(path) for path in paths} <= {0, 1, 2}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_blocked_hdf5_worker_times_out_and_is_replaced(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "blocked.mat")
    with monkeypatch.context() as patched, pytest.raises(InionError, match="crashed or timed out"):
        patched.setattr(mat_hdf5, "_BASE_TIMEOUT_SECONDS", 0.1)
        mat_hdf5.read_hdf5_variables(tmp_path / "blocked.mat", None)
    assert_clean(read_one(write_mat(tmp_path / "a.mat", CONTINUOUS, "v7.3")), CODES)


def test_script_without_main_guard_runs_once(tmp_path):
    write_mat(tmp_path / "a.mat", CONTINUOUS, "v7.3")
    (tmp_path / "script.py").write_text("import inion\nprint(inion.read('a.mat')[0].sfreq)")
    command = [sys.executable, "script.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (result.stdout.split(), result.stderr) == (["256.0"], "")
