"""Files of every released format open, and decide as they did when they were written."""

import lzma
from pathlib import Path

import numpy as np
import pytest
from stored.resuming import RUNS, embeddings, pretrain

import inion
from inion.methods.registry import METHODS, resolve_method_class
from inion.methods.stored import Stored

HERE = Path(__file__).parent


DECODERS = sorted(str(path.relative_to(HERE).with_suffix("")) for path in HERE.rglob("*.inion"))


def test_every_method_has_file_of_last_released_format():
    released = set(METHODS) - {"transfer"}  # which format 2 did not have
    assert {f"format-2/{name}" for name in released} <= set(DECODERS)


@pytest.mark.parametrize("name", DECODERS)
def test_stored_decoder_gives_stored_output(name, monkeypatch):
    """It reads none of today's defaults, so they are all taken away."""
    resolve_method_class(inion.load(HERE / f"{name}.inion").method)
    for kind in inion.Method.subclasses.values():
        for declared in vars(kind).values():
            if isinstance(declared, Stored):
                monkeypatch.setattr(declared, "default", "retuned")
    case = np.load(HERE / f"{name}.npz")
    result = inion.load(HERE / f"{name}.inion").predict_proba(case["X"], start=float(case["start"]))
    np.testing.assert_allclose(np.log(result + 1e-30), np.log(case["expected"] + 1e-30), atol=2e-3)


@pytest.mark.parametrize("path", sorted(HERE.glob("*.encoder")), ids=lambda path: path.name)
def test_stored_encoder_gives_stored_output(path):
    case = np.load(f"{path}.npz")
    layout = {"sfreq": float(case["sfreq"]), "ch_names": case["ch_names"].tolist()}
    result = inion.embed(path, case["X"], **layout).embeddings
    np.testing.assert_allclose(result, case["expected"], atol=1e-3)


def decompress_file(path, directory):
    (directory / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    return directory / path.stem


@pytest.mark.parametrize("method", RUNS)
def test_stored_checkpoint_resumes_to_stored_encoder(method, tmp_path):
    case = np.load(HERE / f"{method}.run.npz")
    decompress_file(next(HERE.glob(f"{method}.*.checkpoint.xz")), tmp_path)
    result = pretrain(method, tmp_path)
    assert result.history.training["loss"][0] == case["loss"] and result.history.steps == 2
    for encoder in result.path, decompress_file(HERE / f"{method}.run.xz", tmp_path):
        np.testing.assert_allclose(embeddings(encoder), case["expected"], atol=5e-3)
