import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from inion import __version__
from inion.io.files.atomic import format_csv


def inion(*arguments):
    command = [sys.executable, "-m", "inion", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "model.inion"
    options = ["--paradigm", "ssvep", "--stimuli", data / "ssvep-keypad" / "stimuli.csv"]
    fit = inion("fit", data / "awkward" / "calibration.edf", *options, "--window", 1, "-o", path)
    assert fit.returncode == 0, fit.stderr
    return path


def test_real_recording_is_decoded(data, model, tmp_path):
    directory = data / "awkward"
    assert inion("predict", model, directory / "same", "-o", tmp_path / "out.csv").returncode == 0
    table, expected = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(directory / "expected.csv")
    assert list(table)[:5] == ["onset", "label", "predicted", "confidence", "seconds"]
    assert table["predicted"].tolist() == expected["label"].tolist() * 13


def test_bad_input_gives_one_message_and_changes_no_file(data, model, tmp_path):
    kept = tmp_path / "kept.csv"
    kept.write_text("onset,label,predicted,confidence")
    run = inion("predict", model, data / "awkward" / "refuse" / "other-channels.edf", "-o", kept)
    assert run.returncode == 1
    assert run.stderr.startswith("Error: The model needs the channels")
    assert kept.read_text() == "onset,label,predicted,confidence"


def test_input_is_never_overwritten(data, model):
    before = model.read_bytes()
    run = inion("predict", model, data / "awkward" / "same" / "clean.edf", "-o", model)
    assert "would destroy an input" in run.stderr
    assert model.read_bytes() == before


def test_version_is_shown():
    assert inion("--version").stdout == f"inion {__version__}\n"


def test_labels_stay_text_in_spreadsheet():
    lines = format_csv(pd.DataFrame({"label": ["=1+1", "@a", "-1", "left"]})).split()
    assert lines[1:] == ["'=1+1", "'@a", "-1", "left"]


@pytest.mark.parametrize("name", ["etrca", "auto", "auto-mi"])
def test_opening_model_to_predict_imports_nothing_that_only_fit_needs(name):
    code = (
        "import sys, inion.cli; from inion.estimators.fitted import open_fitted;"
        "open_fitted(sys.argv[1]); print(*sys.modules)"
    )
    path = Path(__file__).parents[1] / "stored" / f"{name}.inion"
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    modules = set(result.stdout.split())
    assert "inion.methods.base" in modules
    assert not modules & {"sklearn", "scipy.signal", "scipy.stats", "scipy.optimize", "mne"}
