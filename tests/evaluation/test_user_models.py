import sys

import numpy as np
import pytest
from evaluation.factories import make_noise_recording
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from typer.testing import CliRunner

import inion
from inion import Decoder, InionError, evaluate, simulate
from inion.cli import app

OPTIONS = {"paradigm": "mi", "window": 1.0}


@pytest.fixture(scope="module")
def imagery():
    return simulate("mi", signal=3, sfreq=100, ch_names=["C3", "Cz", "C4"])


def make_band_power_pipeline(classifier=None):
    power = FunctionTransformer(lambda X: np.log(X.var(axis=-1)))
    return make_pipeline(power, classifier or LinearDiscriminantAnalysis())


def test_pipeline_score_matches_cross_val_score(imagery):
    evaluation = evaluate(
        imagery,
        **OPTIONS,
        method={"mine": make_band_power_pipeline(), "auto": "auto"},
        band=(8, 30),
    )
    X, y, table = inion.trials(imagery, **OPTIONS, band=(8, 30))
    scores = cross_val_score(make_band_power_pipeline(), X, y, cv=inion.Splitter(table))
    folds = [test.tolist() for _, test in inion.Splitter(table).split(X)]
    assert folds == [fold.test.tolist() for fold in evaluation.folds]
    assert X.shape == (40, 3, 100) and 1 < X.std() < 100
    assert evaluation.summary["accuracy"][0] == pytest.approx(scores.mean(), abs=0.03)
    assert scores.mean() > 0.8
    assert evaluation.to_dict()["settings"]["candidates"][0]["method"].startswith("Pipeline")


def test_splitter_excludes_overlapping_trials():
    _, _, table = inion.trials(make_noise_recording(spacing=0.25), paradigm="mi", tmin=0, window=1)
    table = table[5:]
    for train, test in inion.Splitter(table).split():
        onsets = table["onset"].to_numpy()
        assert np.abs(onsets[train, None] - onsets[test]).min() >= 1


def test_decoder_with_estimator_fits_but_cannot_save_or_export(imagery, tmp_path):
    decoder = Decoder(
        **OPTIONS, method=make_band_power_pipeline(LinearSVC()), settings={"band": "8-30"}
    )
    assert decoder.fit(imagery).score(imagery) > 0.8
    with pytest.raises(InionError, match="Pipeline cannot be saved"):
        decoder.save(tmp_path / "m.inion")
    with pytest.raises(InionError, match="cannot be exported"):
        inion.export(decoder, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_torch_module_is_trained(imagery):
    from torch import nn

    class Power(nn.Linear):
        def __init__(self, n_chans, n_outputs, n_times):
            super().__init__(n_chans, n_outputs)

        def forward(self, X):
            return super().forward(X.var(dim=-1).log())

    settings = {"steps": 30, "learning_rate": 0.1, "band": (8, 30)}
    evaluation = evaluate(
        imagery, **OPTIONS, method=Power, settings=settings, split="time", n_jobs=1
    )
    assert evaluation.summary["accuracy"].item() > 0.8
    with pytest.raises(InionError, match="a logit for each of the 2 classes"):
        Decoder(**OPTIONS, method=lambda **sizes: nn.Flatten()).fit(imagery)


def test_modified_user_model_is_not_loaded_from_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(
        "inion.cli.options.data_options.DataArgument.read_recordings",
        lambda _: [make_noise_recording(labels="aab" * 10)],
    )
    for code, accuracy in (0, "0.666"), (1, "0.333"):
        (tmp_path / "Mine.py").write_text(
            "from sklearn.dummy import DummyClassifier\n"
            f"def make(): return DummyClassifier(strategy='constant', constant={code})"
        )
        command = "evaluate . --paradigm mi --window 0.5 --method Mine:make:band=8-30"
        result = CliRunner().invoke(app, f"{command} --cache kept --csv scores.csv")
        assert result.exception is None
        assert (tmp_path / "scores.csv").read_text().split("\n")[1].split(",")[7][:5] == accuracy
        del sys.modules["Mine"]
