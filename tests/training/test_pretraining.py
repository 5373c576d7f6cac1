import logging
import os
import subprocess
import sys

import numpy as np
import pytest
from encoders import (
    NAMES,
    QUICK_SETTINGS,
    make_recording,
    make_samples,
    read_content,
    read_flat_weights,
    write_corpus,
)
from typer.testing import CliRunner

import inion
from inion.cli import app
from inion.core.fingerprints import compute_fingerprints
from inion.nn.architectures.eegpt import CHANNELS
from inion.training.checkpoint import Checkpoint
from inion.training.loop import _Trainer

RECORDINGS = [make_recording(seed) for seed in range(4)]
# The command as torchrun starts it, with a file rendezvous: a TCP store binds all interfaces.
WORKER_SCRIPT = """
import functools, os, torch.distributed as distributed
distributed.init_process_group = functools.partial(
    distributed.init_process_group,
    init_method=os.environ["STORE"], rank=int(os.environ["RANK"]), world_size=2,
)
from inion.nn.objectives import eegpt_objective
eegpt_objective._VALUES_PER_MICRO_BATCH = 1  # gives each process several micro-batches
try:
    import inion.__main__
finally:  # a remaining thread may abort the process at exit
    threads = [open(f"/proc/self/task/{n}/comm").read() for n in os.listdir("/proc/self/task")]
    assert not any("gloo" in name for name in threads)
"""


@pytest.fixture
def pretrain(tmp_path):
    def run_pretraining(data=RECORDINGS, method="eegpt", name="encoder.inion", **settings):
        settings = QUICK_SETTINGS[method] | settings
        return inion.pretrain(data, tmp_path / name, method, cache=tmp_path / "cache", **settings)

    return run_pretraining


@pytest.mark.parametrize("method", QUICK_SETTINGS)
def test_corpus_may_mix_montages_sfreqs_and_scales(pretrain, method):
    without_positions = make_recording(
        5, ("lead 1", "lead 2"), 200, signal=1e-6 * make_samples(5, 2, 200)
    )
    result = pretrain(
        [*RECORDINGS, make_recording(4, ("O1", "PO9", "O2"), 500), without_positions], method
    )
    stored = read_content(result.path)
    assert set(stored["channel_indices"]) == {*NAMES, "O1", "PO9", "O2", "lead 1", "lead 2"}
    assert stored["history"]["validation"] == result.history.validation
    assert np.isin(compute_fingerprints(make_samples(2)[:, 300:900]), stored["fingerprints"]).all()
    assert b"file4" not in result.path.read_bytes()


def test_encoder_sfreq_is_independent_of_data(pretrain):
    assert read_content(pretrain(encoder_sfreq=200).path)["preprocessing"]["sfreq"] == 200


def test_lettered_montage_gets_distinct_channel_indices(pretrain):
    result = pretrain([*RECORDINGS, make_recording(4, ("A1", "A3", "B1", "C3"))])
    channel_indices = read_content(result.path)["channel_indices"]
    assert [CHANNELS[channel_indices[name]] for name in NAMES] == list(NAMES)
    assert len(set(channel_indices.values())) == len(NAMES) + 4


def test_validation_loss_decreases_without_collapse(pretrain):
    metrics = pretrain(
        [make_recording(seed) for seed in range(12)], steps=60, batch=8
    ).history.validation
    assert metrics["loss"][-1] < 0.9 * metrics["loss"][0] and min(metrics["spread"]) > 0.05


@pytest.mark.parametrize("method", QUICK_SETTINGS)
def test_authors_recipe_has_only_published_losses(pretrain, method):
    result = pretrain(method=method, recipe="authors")
    assert "spectrum" not in result.history.training
    assert read_content(result.path)["preprocessing"]["preemphasis_hz"] is None


def test_weights_are_invariant_to_channel_order_and_scale(pretrain):
    transformed = [
        make_recording(s, NAMES[::-1], signal=1024 * make_samples(s)[::-1]) for s in range(4)
    ]
    first, second = pretrain(), pretrain(transformed, name="other.inion")
    np.testing.assert_array_equal(read_flat_weights(first.path), read_flat_weights(second.path))


def test_only_identical_call_resumes(pretrain, tmp_path, monkeypatch, caplog):
    uninterrupted, step = pretrain(name="unbroken.inion"), _Trainer.train_step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "is_due", True)
        patch.setattr(_Trainer, "train_step", lambda self, i: step(self, i) if i < 3 else 1 / 0)
        pretrain()
    with caplog.at_level(logging.INFO, "inion"):
        pretrain(seed=1)
        assert "Resuming" not in caplog.text
        resumed = pretrain(seconds=1.0)  # as the command line parses it
    assert "Resuming from step 3 of 4" in caplog.text and resumed.history == uninterrupted.history
    np.testing.assert_array_equal(
        read_flat_weights(resumed.path), read_flat_weights(uninterrupted.path)
    )
    assert not list(tmp_path.glob("*.checkpoint"))


def build_arguments(tmp_path, output):
    options = [f"--{name}={value}" for name, value in QUICK_SETTINGS["eegpt"].items()]
    path_arguments = [str(tmp_path / "data"), "--cache", str(tmp_path / "cache"), "-o", str(output)]
    return ["pretrain", "--method=eegpt", *options, *path_arguments]


def test_command_reports_estimate_and_skipped_recordings(tmp_path, caplog):
    (write_corpus(tmp_path / "data") / "sub-9.edf").write_bytes(b"no EDF")
    with caplog.at_level(logging.INFO, "inion"):
        result = CliRunner().invoke(app, build_arguments(tmp_path, tmp_path / "encoder.inion"))
    assert "on 4 recordings of 4 subjects; 1 skipped" in result.output
    assert "sub-9.edf" in caplog.messages[0]
    assert "for 4 steps on 48 s of signal" in caplog.messages[1] and "1 MB in" in caplog.messages[1]


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface of Linux")
def test_two_processes_match_single_process(tmp_path, pretrain):
    single_process = pretrain(write_corpus(tmp_path / "data"), batch=8)
    environment = {
        "WORLD_SIZE": "2",
        "STORE": (tmp_path / "store").as_uri(),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    environment |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [
        sys.executable,
        "-c",
        WORKER_SCRIPT,
        *build_arguments(tmp_path, tmp_path / "shared.inion"),
    ]
    command += ["--batch", "8"]
    processes = [
        subprocess.Popen(command, env=os.environ | environment | {"RANK": r}) for r in "01"
    ]
    assert [process.wait(300) for process in processes] == [0, 0]
    distributed_history = read_content(tmp_path / "shared.inion")["history"]
    assert distributed_history["training"]["loss"] == pytest.approx(
        single_process.history.training["loss"], rel=1e-4
    )
    assert distributed_history["validation"]["loss"] == pytest.approx(
        single_process.history.validation["loss"], rel=1e-4
    )
    np.testing.assert_allclose(
        read_flat_weights(tmp_path / "shared.inion"),
        read_flat_weights(single_process.path),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": "huge"}, "Unknown size 'huge'"),
        ({"method": "sjepa", "size": "large"}, "S-JEPA has no named sizes"),
        ({"steps": 0}, "steps`? is 0"),
        ({"batch": 2.5}, "integer"),
        ({"rate": "fast"}, "rate`? is 'fast'"),
        ({"skip": "no"}, "boolean"),
        ({"diameter": 0.4}, "setting of eegpt 'diameter'"),
        ({"seconds": 30}, "file0 has no 30 s"),
        (
            {"data": [make_recording(0, signal=np.full((5, 999), np.nan))]},
            "No recording can be used",
        ),
        ({"data": [make_recording(0, seconds=1.2)]}, "holds one example"),
        ({"data": [make_recording(0, ("Cz",))], "method": "sjepa"}, "needs 2"),
        ({"name": "missing/encoder.inion"}, "Cannot write"),
    ],
)
def test_invalid_input_raises_and_writes_no_file(pretrain, tmp_path, settings, message):
    with pytest.raises(inion.InionError, match=message):
        pretrain(**settings)
    assert not list(tmp_path.glob("*.inion"))
