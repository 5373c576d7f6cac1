"""A third architecture works everywhere through the `Encoder` interface and one registry entry."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
import torch
from encoders import NAMES, make_recording, make_samples
from safetensors.torch import save_file

import inion
from inion.core.fingerprints import compute_fingerprints, merge_fingerprints
from inion.core.recording import Origin, build_epoched_recording
from inion.core.records import Key
from inion.nn.devices import use_seed
from inion.nn.encoders import (
    ChannelPolicy,
    CheckpointFormat,
    Encoder,
    EncoderConfig,
    PreprocessingConfig,
    register_encoder,
    write_encoder,
)
from inion.nn.encoders.registry import ARCHITECTURES

LAYOUT = {"sfreq": 160, "ch_names": ["C3", "C4"]}


@dataclass(frozen=True)
class ToyConfig(EncoderConfig):
    method = "toy"

    width: Annotated[int, Key("width")] = 8

    def build_untrained(self):
        return torch.nn.Conv1d(1, self.width, 25, stride=3)


class ToyEncoder(Encoder):
    config_type = ToyConfig
    channel_policy = ChannelPolicy.AGNOSTIC
    checkpoint_format = CheckpointFormat("toy.weight", r"toy\.", r"head\.", {r"^toy\.": ""})

    def count_padded_samples(self, n_times):
        return max(n_times, 25)

    def compute_tokens(self, signal, channel_indices):
        maps = self.encoder(signal.flatten(0, 1)[:, None]).unflatten(0, signal.shape[:2])
        return maps.mT.flatten(1, 2)

    @classmethod
    def convert_checkpoint(cls, weights):
        return ToyConfig({}, PreprocessingConfig(100.0), len(weights["weight"]))


def make_trials(seed, n_trials=40):
    """Return trials whose second class has 12 Hz on the first channel, with random phase."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_trials, 2, 160))
    phases = rng.uniform(0, 2 * np.pi, (n_trials // 2, 1))
    X[1::2, 0] += 3 * np.sin(2 * np.pi * 12 * np.arange(160) / 160 + phases)
    return X, np.arange(n_trials) % 2


@pytest.fixture
def encoder_file(tmp_path):
    """A toy encoder whose pre-training data is `make_trials(9)`."""
    register_encoder(ToyEncoder)
    config = ToyConfig({}, PreprocessingConfig(100.0))
    fingerprints = merge_fingerprints([compute_fingerprints(x) for x in make_trials(9)[0]])
    with use_seed(0):
        network = config.build_untrained()
    write_encoder(tmp_path / "toy.inion", config, network, fingerprints=fingerprints)
    yield tmp_path / "toy.inion"
    ARCHITECTURES.pop("toy", None)


def test_embed_matches_load_encoder(encoder_file):
    names, X = sorted(NAMES), np.stack([make_samples(seed, 5, 200, 2) for seed in range(3)])
    embeddings = inion.embed(encoder_file, X, sfreq=200, ch_names=names).embeddings
    module = inion.load_encoder(encoder_file, names, 200)
    assert embeddings.shape == (3, 16) and (module.tokens.sfreq, module.n_features) == (100, 16)
    np.testing.assert_allclose(module(torch.tensor(X)).detach(), embeddings, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "settings"), [("transfer", None), ("transfer", {"strategy": "full"}), ("auto", None)]
)
def test_decoder_fits_and_round_trips(encoder_file, tmp_path, method, settings):
    options = {"tmin": 0, "window": 1, "pretrained": encoder_file, "settings": settings}
    decoder = inion.Decoder("state", method, **options).fit(*make_trials(0), **LAYOUT)
    decoder.save(tmp_path / "model.inion")
    X, y = make_trials(1)
    assert decoder.score(X, y) > 0.9 and "transfer" in decoder.summary()
    loaded = inion.load(tmp_path / "model.inion")
    np.testing.assert_array_equal(loaded.predict_proba(X), decoder.predict_proba(X))


@pytest.mark.parametrize("source", ["builtin", "builtin:sjepa"])
@pytest.mark.parametrize("paradigm", ["state", "erp"])
def test_transfer_accepts_builtin_encoders(source, paradigm):
    def make_data(seed):
        X, y = make_trials(seed)
        X[1::2, 1, 40:80] += 3 * np.hanning(40)
        return X, y

    decoder = inion.Decoder(paradigm, "transfer", tmin=0, window=1, pretrained=source)
    assert decoder.fit(*make_data(0), **LAYOUT).score(*make_data(1)) > 0.9


def test_evaluate_rejects_pretraining_data(encoder_file):
    def evaluate(seeds):
        recordings = [
            build_epoched_recording(X, 160, ("C3", "C4"), y, origin=Origin(f"s{seed}", str(seed)))
            for seed, (X, y) in zip(seeds, map(make_trials, seeds), strict=True)
        ]
        options = {"method": "transfer", "pretrained": encoder_file, "window": 1, "n_jobs": 1}
        return inion.evaluate(recordings, paradigm="state", **options)

    assert evaluate([0, 1]).summary["accuracy"].min() > 0.9
    with pytest.raises(inion.InionError, match="trained on test trials"):
        evaluate([0, 9])


def test_import_weights_recognises_checkpoint(encoder_file, tmp_path):
    tensors = {"toy.weight": torch.randn(4, 1, 25), "toy.bias": torch.zeros(4)}
    save_file(tensors | {"head.bias": torch.zeros(2)}, tmp_path / "model.safetensors")
    assert inion.import_weights(tmp_path, tmp_path / "imported.inion").width == 4
    assert inion.embed(tmp_path / "imported.inion", make_recording(0)).embeddings.shape == (3, 8)


def test_unsupported_requests_raise(encoder_file):
    with pytest.raises(inion.ParameterError, match="no per-channel tokens"):
        inion.embed(encoder_file, make_recording(0), per_channel=True)
    for method, pretrained, message in [
        ("eegpt", encoder_file, 'holds toy.*method="transfer"'),
        ("transfer", None, "requires an encoder"),
    ]:
        decoder = inion.Decoder("state", method, tmin=0, window=1, pretrained=pretrained)
        with pytest.raises(inion.ParameterError, match=message):
            decoder.fit(*make_trials(0), **LAYOUT)
    del ARCHITECTURES["toy"]
    with pytest.raises(inion.ParameterError, match="import the module that registers it"):
        inion.embed(encoder_file, make_recording(0))
