"""Exported graphs give the probabilities of their models."""

import inspect
import json
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

import inion
from inion.cli import app
from inion.exporting.runtime import open_decoder
from inion.io.simulation import KEYPAD
from inion.methods.base import Method
from inion.methods.registry import METHODS, resolve_method_class
from inion.methods.vep.response.response_model import ResponseModel
from inion.paradigms import PARADIGMS
from inion.pipeline.recording_decoding import decode_recording
from inion.pipeline.runner import Runner
from inion.preprocessing.windowing import iter_window_batches

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")

MINIMAL_TRAINING = {"epochs": 1, "steps": 2}


@cache
def fit_etrca():
    return inion.Decoder("ssvep", "etrca", None, 0.5, KEYPAD).fit(inion.simulate("ssvep", 3))


def fit_decoder(method, paradigm="ssvep", sfreq=256, settings=(), **options):
    if METHODS[method].startswith("deep."):
        pytest.importorskip("torch")
    accepted = inspect.signature(resolve_method_class(method)).parameters
    minimal = {name: value for name, value in MINIMAL_TRAINING.items() if name in accepted}
    settings = minimal | dict(settings)
    idle, stimuli = options.get("idle"), KEYPAD if paradigm == "ssvep" else None
    options |= {"pretrained": "builtin"} if method == "transfer" else {}
    decoder = inion.Decoder(paradigm, method, stimuli=stimuli, settings=settings, **options)
    recordings = [inion.simulate(paradigm, n, 0, n, sfreq, idle=idle, signal=0.4) for n in (2, 1)]
    return decoder.fit(recordings[0]), recordings[1]


def create_session(path):
    is_old = tuple(map(int, runtime.__version__.split(".")[:2])) < (1, 26)
    return runtime.InferenceSession(path, disabled_optimizers=["MatmulTransposeFusion"] * is_old)


def run_standalone(path, recording):
    """Run the graph from its public metadata alone, as an external program would."""
    session = create_session(path)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["inion"])
    start = round(metadata["start"] * metadata["sfreq"])
    channel_indices = [recording.ch_names.index(name) for name in metadata["ch_names"]]
    batches = iter_window_batches(
        recording, recording.events, channel_indices, (start, start + metadata["n_times"])
    )
    eeg = np.concatenate([segments for segments, _ in batches], dtype=np.float32)
    (probabilities,) = session.run(None, {"eeg": eeg})
    return metadata["classes"], probabilities


def assert_exports(decoder, recording, path):
    inion.export(decoder, path)
    onnx.checker.check_model(path, full_check=True)
    unmonitored = Runner(decoder.model_.drop_monitors(), use_context=False)
    decoded = decode_recording(unmonitored, recording)
    expected = decoded.probabilities[:, decoder.model_.sorted_codes]
    classes, probabilities = run_standalone(path, replace(recording, events=decoded.events))
    assert classes == decoder.classes_.tolist() and probabilities.dtype == np.float32
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)
    assert b"site-packages" not in path.read_bytes()
    if not decoder.model_.method.is_stateful:  # a graph does not use preceding epochs
        assert_reloaded_graph_matches(decoder, recording, path)


def assert_reloaded_graph_matches(decoder, recording, path):
    """Compare the whole pipeline, including the latency search, with the original's.

    Every model must match to 1e-3 when both run the same search. The response model's own search
    is a different computation, not a rounding of the graph's: it whitens once and shifts the result
    with zero padding, whereas a graph can only shift its input, with reflected padding. The samples
    at the window's edges differ, so that comparison alone has the 0.02 of docs/export.md.
    """
    method, actual = decoder.model_.method, open_decoder(path).predict_proba(recording)
    expected = decoder.predict_proba(recording, adapt=False)
    if method.find(ResponseModel):
        np.testing.assert_allclose(actual, expected, atol=0.02)
        with mock.patch.object(ResponseModel, "shifted_scores", Method.shifted_scores):
            expected = decoder.predict_proba(recording, adapt=False)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_exports(method, tmp_path):
    if METHODS[method].startswith("deep."):
        pytest.importorskip("torch")
    windows = {"ssvep": 0.8, "mi": 0.8, "erp": 0.8, "sleep": 10.0}
    paradigm = next(
        name for name in windows if resolve_method_class(method).supports_paradigm(PARADIGMS[name])
    )
    assert_exports(
        *fit_decoder(method, paradigm, window=windows[paradigm]), tmp_path / "model.onnx"
    )


@pytest.mark.parametrize(
    "paradigm, options",
    [
        ("ssvep", {"dynamic": True, "idle": "rest", "window": 0.4, "sfreq": 500}),
        ("mi", {"window": 2, "sfreq": 125}),
        ("erp", {}),
        ("state", {"window": 11, "sfreq": 125}),
    ],
)
def test_auto_exports_for_each_paradigm_and_rate(paradigm, options, tmp_path):
    assert_exports(*fit_decoder("auto", paradigm, **options), tmp_path / "model.onnx")


def test_network_inside_ensemble_exports(tmp_path):
    decoder, recording = fit_decoder("auto", "erp")
    auto, network = decoder.model_.method, fit_decoder("shallow", "erp")[0].model_.method
    auto.members_, auto.weights_ = (*auto.members_, network), (*auto.weights_, 1.0)
    assert_exports(decoder, recording, tmp_path / "model.onnx")


def test_graph_returns_nan_for_invalid_window(tmp_path):
    inion.export(fit_etrca(), tmp_path / "model.onnx")
    eeg = np.random.default_rng(0).normal(size=(5, 8, fit_etrca().model_.task.n_times)).astype("f4")
    eeg[1, 2, 5], eeg[2, 0, 9], eeg[3, 1], eeg[4, 7, 40:90] = np.nan, np.inf, 0, 1
    (probabilities,) = create_session(tmp_path / "model.onnx").run(None, {"eeg": eeg})
    assert np.isnan(probabilities).all(axis=1).tolist() == [False, True, True, True, True]


def test_int8_reduces_size_and_reports_difference(tmp_path):
    decoder, recording = fit_decoder("eegpt", window=0.25, settings={"size": "little", "epochs": 0})
    report = inion.export(decoder, tmp_path / "model.onnx", int8=True, data=recording)
    n_weights = sum(weight.size for weight in decoder.model_.method.weights_.values())
    assert report.n_bytes < 2 * n_weights and 0 < report.difference < 0.1
    assert report.accuracies[0] == decoder.score(recording)


def test_mismatching_graph_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("inion.exporting.symbolic_arrays.GraphBuilder.sqrt", lambda builder, x: x)
    with pytest.raises(inion.InionError, match="nothing was written"):
        inion.export(fit_etrca(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_export_command_reports_agreement_and_rejects_bad_input(tmp_path):
    model, graph = tmp_path / "model.inion", tmp_path / "model.onnx"
    fit_etrca().save(model)

    def export(*arguments):
        return CliRunner().invoke(app, ["export", *map(str, arguments)])

    assert "100.0% of decisions agree" in export(model, "-o", graph).output
    assert "without `int8`" in str(export(model, "-o", graph, "--int8").exception)
    assert "must end in .onnx" in str(export(model, "-o", tmp_path / "model.bin").exception)
    graph.write_bytes(graph.read_bytes()[:5000])
    with pytest.raises(inion.InionError, match="damaged"):
        inion.LiveDecoder(graph)
