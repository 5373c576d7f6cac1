"""Imbalanced ERP: every interface applies the same class-balanced decision rule."""

import re

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import inion


def simulate_erp(subject, seed):
    return inion.simulate("erp", 10, person=subject, seed=seed, sfreq=128, signal=0.5)


@pytest.fixture(scope="module")
def decoder():
    return inion.Decoder("erp", "toeplitz").fit(simulate_erp(0, 0))


@pytest.mark.parametrize("subject", [0, 1])
def test_decisions_detect_rare_class_with_calibrated_probabilities(decoder, subject):
    table = decoder.decide(simulate_erp(subject, 1), adapt=False).query("reason == ''")
    assert 0.1 < (table["predicted"] == "target").mean() < 0.7
    assert balanced_accuracy_score(table["label"], table["predicted"]) > 0.6
    assert table["p_target"].mean() == pytest.approx(1 / 6, abs=0.08)
    expected = np.where(table["predicted"] == "target", table["p_target"], 1 - table["p_target"])
    np.testing.assert_allclose(table["confidence"], expected)


def test_summary_estimates_balanced_accuracy_of_decisions(decoder):
    table = decoder.decide(simulate_erp(0, 1), adapt=False).query("reason == ''")
    estimate = int(re.search(r"balanced accuracy near (\d+)%", decoder.summary())[1]) / 100
    score = balanced_accuracy_score(table["label"], table["predicted"])
    assert estimate == pytest.approx(score, abs=0.08)


@pytest.mark.parametrize("filename", ["model.inion", "model.onnx"])
def test_predict_decide_and_live_agree(decoder, filename, tmp_path):
    path, recording = tmp_path / filename, simulate_erp(0, 1)
    if path.suffix == ".onnx":
        pytest.importorskip("onnxruntime")
        inion.export(decoder, path)
    else:
        decoder.save(path)
    table = decoder.decide(recording, adapt=False)
    assert decoder.predict(recording, adapt=False).tolist() == table["predicted"].tolist()
    live = inion.LiveDecoder(path, adapt=False)
    for label, onset in zip(recording.events.label, recording.events.onset, strict=True):
        live.mark(label, onset)
    samples = recording.read(list(range(len(recording.ch_names))), 0, recording.n_times)
    decisions = live.push(samples) + live.flush()
    assert [decision.predicted for decision in decisions] == table["predicted"].tolist()
    confidences = [decision.confidence for decision in decisions]
    np.testing.assert_allclose(confidences, table["confidence"], atol=1e-5)
    assert {decision.command for decision in decisions} == {"target", "nontarget", None}
