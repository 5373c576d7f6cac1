"""The built-in encoders, through `Decoder`, `embed`, `load_encoder` and the command line."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from encoders import NAMES, make_recording, make_samples, read_content, write_corpus
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import inion
from inion.cli import app
from inion.core.recording import build_epoched_recording
from inion.methods.deep import network_selection
from inion.nn.encoders.builtin_files import BUILTIN_DIRECTORY, BUILTIN_ENCODER_METHODS

CORPUS_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "unlabelled"
LAYOUT = {"sfreq": 128, "ch_names": ["C3", "Cz", "C4"]}


def make_rhythm_trials(seed, n=40, gain=1.0):
    """Return trials whose second class has 11 Hz on C3, with random phase."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 3, 256)), np.arange(n) % 2
    phases = rng.uniform(0, 2 * np.pi, (n // 2, 1))
    X[1::2, 0] += gain * np.sin(2 * np.pi * 11 * np.arange(256) / 128 + phases)
    return X, y


def fit_decoder(data, method="auto", paradigm="state", **options):
    return inion.Decoder(paradigm, method, tmin=0, window=2, **options).fit(*data, **LAYOUT)


def has_encoder(decoder):
    return any(member.is_network for member in decoder.model_.method.members_)


def test_builtin_files_are_small_and_have_model_cards():
    assert sum(path.stat().st_size for path in BUILTIN_DIRECTORY.iterdir()) < 15e6
    for method in BUILTIN_ENCODER_METHODS:
        assert "ODC-By" in (BUILTIN_DIRECTORY / f"{method}.md").read_text("utf-8")
        losses = read_content(BUILTIN_DIRECTORY / f"{method}.inion")["history"]["validation"][
            "loss"
        ]
        assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("method", BUILTIN_ENCODER_METHODS)
def test_builtin_encoder_outperforms_random_weights(method):
    data, (X, y) = make_rhythm_trials(0, gain=0.45), make_rhythm_trials(1, 200, 0.45)
    pretrained_score = fit_decoder(data, method, pretrained="builtin").score(X, y)
    assert pretrained_score > fit_decoder(data, method, settings={"epochs": 0}).score(X, y) + 0.1


def test_shuffled_labels_give_chance_validation_accuracy():
    X, y = make_rhythm_trials(0, 120)
    decoder = fit_decoder(
        (X, np.random.default_rng(0).permutation(y)), "eegpt", pretrained="builtin"
    )
    assert decoder.model_.method.scaler_.validation_accuracy < 0.65


@pytest.mark.skipif(not CORPUS_DIRECTORY.exists(), reason="needs the real recordings")
@pytest.mark.parametrize("method", BUILTIN_ENCODER_METHODS)
def test_evaluate_rejects_pretraining_recordings(method):
    recordings = []
    for source_recording in inion.read(
        [CORPUS_DIRECTORY / "sub-001.edf", CORPUS_DIRECTORY / "sub-002.edf"]
    ):
        X = source_recording.read(range(19), 0, 12 * 512).reshape(19, 12, 512).swapaxes(0, 1)
        recordings.append(
            build_epoched_recording(
                X, 128, source_recording.ch_names, [0, 1] * 6, origin=source_recording.origin
            )
        )
    with pytest.raises(inion.InionError, match="trained on test trials"):
        inion.evaluate(recordings, paradigm="state", method=method, pretrained="builtin", n_jobs=1)


def test_auto_adds_and_reports_beneficial_encoder(tmp_path):
    data = make_rhythm_trials(0, 60, 0.3)
    decoder = fit_decoder(data)
    assert has_encoder(decoder) and '{"shipped": False}' in decoder.model_.method.describe()
    decoder.save(tmp_path / "model.inion")
    actual = inion.load(tmp_path / "model.inion").predict_proba(data[0])
    np.testing.assert_array_equal(actual, decoder.predict_proba(data[0]))
    assert not has_encoder(fit_decoder(data, settings={"shipped": False}))


def test_auto_omits_encoder_without_pytorch_or_budget(monkeypatch):
    data = make_rhythm_trials(0, 60, 0.3)
    with monkeypatch.context() as patch:
        patch.setattr(network_selection, "find_spec", lambda name: None)
        assert not has_encoder(fit_decoder(data))
    assert not has_encoder(fit_decoder(data, paradigm="mi"))
    monkeypatch.setattr(network_selection, "_DEFAULT_BUDGET_SECONDS", 1e-6)
    assert not has_encoder(fit_decoder(data))


def test_auto_does_not_import_pytorch_for_separable_data():
    code = """
import sys, numpy as np, inion
X, y = np.random.default_rng(0).normal(size=(40, 2, 256)), np.arange(40) % 2
X[1::2, 0] *= 4
for paradigm in "state", "erp":
    inion.Decoder(paradigm, tmin=0, window=0.5).fit(X, y, sfreq=128, ch_names=["C3", "C4"])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("source", ["builtin", "builtin:sjepa"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_load_encoder_matches_embed_and_is_differentiable(source, per_channel):
    names, X = sorted(NAMES), np.stack([make_samples(seed, 5, 200, 2) for seed in range(3)])
    module = inion.load_encoder(source, names, 200, per_channel=per_channel)
    rows = inion.embed(source, X, sfreq=200, ch_names=names, per_channel=per_channel).embeddings
    signal = torch.tensor(1e-6 * X + 1e-3, requires_grad=True)
    features = module(signal)
    assert type(features) is torch.Tensor and features.shape == (3, module.n_features)
    np.testing.assert_allclose(features.detach(), rows, atol=2e-3)
    features.square().sum().backward()
    assert signal.grad.isfinite().all() and signal.grad.any()
    assert any(weight.grad is not None and weight.grad.any() for weight in module.parameters())


@settings(max_examples=10)
@given(st.integers(1, 5), st.integers(2, 700), st.sampled_from([50, 128, 250, 1000]))
def test_load_encoder_accepts_any_montage_sfreq_and_length(n_channels, n_times, sfreq):
    module = inion.load_encoder("builtin", NAMES[:n_channels], sfreq)
    features = module(torch.randn(2, n_channels, max(n_times, sfreq // 20)))
    assert features.shape == (2, module.n_features) and features.isfinite().all()


def test_fit_command_accepts_builtin(tmp_path):
    X, y = make_rhythm_trials(0)
    np.savez(tmp_path / "trials.npz", X=X, y=y, **LAYOUT)
    options = "--paradigm state --window 2 --method sjepa --pretrained builtin -o"
    arguments = ["fit", str(tmp_path / "trials.npz"), *options.split(), str(tmp_path / "m.inion")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert inion.load(tmp_path / "m.inion").score(*make_rhythm_trials(1)) > 0.9


def test_embed_command_accepts_builtin(tmp_path):
    data, output = write_corpus(tmp_path / "data", 1), tmp_path / "out.npz"
    result = CliRunner().invoke(app, ["embed", "builtin", str(data), "-o", str(output)])
    assert "Wrote 3 windows of 512 features" in result.output


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: inion.embed("builtin:labram", make_recording(0)), "built-in encoder 'labram'"),
        (
            lambda: fit_decoder(make_rhythm_trials(0), "eegnet", pretrained="builtin"),
            "no built-in weights",
        ),
        (
            lambda: fit_decoder(make_rhythm_trials(0), "eegpt", pretrained="builtin:sjepa"),
            "holds sjepa",
        ),
        (lambda: inion.load_encoder("builtin", "Cz", 128), "a list such as"),
        (lambda: inion.load_encoder("builtin", NAMES, 0), "sfreq`? is 0"),
        (lambda: inion.load_encoder("builtin", NAMES, 128)(torch.ones(1, 2, 9)), "batch, 5"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(inion.InionError, match=message):
        call()
