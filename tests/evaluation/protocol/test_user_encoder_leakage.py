"""A user's model that holds `load_encoder` is not scored on the encoder's pre-training data."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from evaluation.factories import CHANNELS, SFREQ, make_noise_recording, read_samples
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import inion
from inion.core.fingerprints import compute_fingerprints
from inion.serialization.model_file import read_model_file, write_model_file

torch = pytest.importorskip("torch")

STORED_ENCODER = Path(__file__).parents[2] / "stored" / "eegpt.encoder"
SEEN, UNSEEN = make_noise_recording(0), make_noise_recording(1)
OPTIONS = {"paradigm": "mi", "window": 0.5, "tmin": 0, "split": "time", "n_jobs": 1}


@pytest.fixture(scope="module")
def encoder_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("encoder") / "encoder.inion"
    content = read_model_file(STORED_ENCODER, "encoder")[1]
    write_model_file(
        path, "encoder", content | {"fingerprints": compute_fingerprints(read_samples(SEEN))}
    )
    return path


def load_encoder(path):
    return inion.load_encoder(path, sorted(CHANNELS), SFREQ)


def build_module(path):
    encoder = load_encoder(path)
    return torch.nn.Sequential(encoder, torch.nn.Linear(encoder.n_features, 2))


def build_factory(path):
    return lambda n_chans, n_outputs, n_times: build_module(path)


def build_pickled_module(path):
    return pickle.loads(pickle.dumps(build_module(path)))


def build_module_from_state_dict(path):
    torch.save(build_module(path).state_dict(), checkpoint := path.with_suffix(".pt"))
    module = build_module(STORED_ENCODER)
    module.load_state_dict(torch.load(checkpoint, weights_only=True))
    return module


def extract_features(X, encoder):
    with torch.no_grad():
        return encoder(X).numpy()


def build_pipeline(path):
    step = FunctionTransformer(extract_features, kw_args={"encoder": load_encoder(path)})
    return make_pipeline(step, LogisticRegression())


def build_lazy_pipeline(path):
    step = FunctionTransformer(lambda X: extract_features(X, load_encoder(path)))
    return make_pipeline(step, LogisticRegression())


@pytest.mark.parametrize(
    "build_model",
    [
        build_module,
        build_factory,
        build_pickled_module,
        build_module_from_state_dict,
        build_pipeline,
        build_lazy_pipeline,
    ],
)
def test_pretraining_data_raises(encoder_path, build_model):
    with pytest.raises(inion.InionError, match="trained on test trials of noise-0"):
        inion.evaluate(SEEN, method={"mine": build_model(encoder_path)}, **OPTIONS)


def test_other_data_is_scored(encoder_path):
    evaluation = inion.evaluate(UNSEEN, method={"mine": build_pipeline(encoder_path)}, **OPTIONS)
    assert evaluation.n_subjects == 1


def test_fitted_decoder_keeps_encoder_fingerprints(encoder_path):
    decoder = inion.Decoder("mi", build_pipeline(encoder_path), tmin=0, window=0.5).fit(UNSEEN)
    stored = pickle.loads(pickle.dumps(decoder)).model_.fingerprints
    assert np.isin(compute_fingerprints(read_samples(SEEN)), stored).all()
