import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from inion import read
from inion.cli import app
from inion.evaluation import demo_steps as demo


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    return " ".join(result.output.split()), result.exception


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """A small demo without PyTorch, and its folder."""
    directory = tmp_path_factory.mktemp("demo")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "has_torch", lambda: False)
        patch.setattr(demo, "N_SUBJECTS", 2)
        patch.setattr("inion.evaluation.runner.scheduling.user_cache_path", lambda _: directory)
        output, error = run_cli("demo", "-o", directory)
    assert error is None
    return output, directory


def test_demo_declares_simulation_and_writes_report(shown):
    output, directory = shown
    assert "The data is simulated" in output
    assert "PyTorch is not installed" in output
    assert output.endswith((directory / "report.html").as_uri())
    assert "recordings are simulated" in (directory / "report.html").read_text("utf-8")
    assert (
        "96 of 96 trials"
        in run_cli("predict", directory / "model.inion", directory / demo.TEST_FILE)[0]
    )


def test_demo_does_not_overwrite_foreign_directory(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "was not created by the demo" in str(run_cli("demo", "-o", tmp_path)[1])
    assert (tmp_path / "report.html").read_text() == "mine"


def test_evaluate_writes_json_and_csv(shown, tmp_path):
    output, error = run_cli(
        *(
            "evaluate",
            shown[1] / demo.CALIBRATION_DIRECTORY,
            "--paradigm",
            "SSVEP",
            "--window",
            "0.3, 0.5",
        ),
        *("--method", "eTRCA,etrca:n_bands=1", "--first-folds", 1, "--cache", tmp_path),
        *("--json", tmp_path / "e.json", "--csv", tmp_path / "e.csv"),
    )
    assert error is None
    assert "Use etrca" in output
    results = pd.DataFrame(json.loads((tmp_path / "e.json").read_text())["results"])
    assert set(results["method"]) == {"etrca", "etrca:n_bands=1"}
    assert results["subject"].tolist() == ["01", "02"] * 4
    assert pd.read_csv(tmp_path / "e.csv")["itr"].tolist() == pytest.approx(results["itr"].tolist())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--window", "300ms"], "needs numbers"),
        (["--calibration", "1.5"], "needs whole numbers"),
        (["--json", "out", "--report", "out"], "would destroy"),
        (["--method", "etrca:bands=2"], "Unknown setting"),
    ],
)
def test_bad_options_end_in_one_message(shown, options, message):
    error = run_cli(
        "evaluate", shown[1] / demo.CALIBRATION_DIRECTORY, "--paradigm", "ssvep", *options
    )[1]
    assert message in str(error)


def test_events_file_labels_training_data_only(shown, tmp_path):
    directory, table = shown[1], tmp_path / "events.csv"
    (recording,) = read(training := demo.get_recording_path(1, directory))
    events = recording.events[:36]
    pd.DataFrame({"onset": events.onset, "label": events.label}).to_csv(table, index=False)
    options = [
        "--method",
        "etrca",
        "--events-file",
        table,
        "--test-data",
        directory / demo.TEST_FILE,
    ]
    output, error = run_cli(
        "evaluate", training, "--paradigm", "ssvep", "--split", "subject", *options
    )
    assert error is None and "96 test trials" in output
