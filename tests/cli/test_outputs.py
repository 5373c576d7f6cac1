"""A command replaces its own kind of output, and no other file."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import inion
from inion.cli import app

ENCODER = __file__.replace("test_outputs.py", "../stored/eegpt.encoder")
COMMANDS = {
    "decoder": "fit s2.csv --paradigm mi --method riemann -o",
    "decisions": "predict model.inion s2.csv -o",
    "embeddings": "embed ENCODER s2.csv -o",
    "scores": "evaluate s2.csv --paradigm mi --method riemann --cache fits --csv",
    "record": "evaluate s2.csv --paradigm mi --method riemann --cache fits --json",
    "report": "evaluate s2.csv --paradigm mi --method riemann --cache fits --report",
}


def run_cli(kind, output):
    words = [ENCODER if word == "ENCODER" else word for word in COMMANDS[kind].split()]
    CliRunner().invoke(app, [*words, output], catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    recording = inion.simulate("mi", 2, sfreq=128, ch_names=["C3", "C4"])
    table = pd.DataFrame(recording.read([0, 1], 0, recording.n_times).T, columns=["C3", "C4"])
    table = table.assign(time=table.index / 128, marker="")
    table.loc[recording.events.sample, "marker"] = recording.events.label
    for name in "s1.csv", "s2.csv":
        table.to_csv(directory / name, index=False)
    np.savez(directory / "s3.npz", X=np.ones((2, 2, 64)))
    (directory / "notes.txt").write_text("onset,label\n1,left\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_cli("decoder", "model.inion")
        for kind in COMMANDS:
            run_cli(kind, kind)
    return directory


@pytest.mark.parametrize("kind", COMMANDS)
def test_only_earlier_output_of_same_kind_is_replaced(kind, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for other in {"s1.csv", "s3.npz", "notes.txt", *COMMANDS} - {kind}:
        before = (folder / other).read_bytes()
        with pytest.raises(inion.InionError, match="would destroy"):
            run_cli(kind, other)
        assert (folder / other).read_bytes() == before
    written = (folder / kind).stat().st_mtime_ns
    run_cli(kind, kind)
    assert (folder / kind).stat().st_mtime_ns > written
