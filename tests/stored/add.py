"""Store a small model, fitted on simulated data, for each method that has none yet.

Existing files are what released versions wrote, so they are never replaced.
"""

import lzma
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from resuming import RUNS, embeddings, pretrain

import inion
from inion.io.simulation import CODES, KEYPAD
from inion.methods.registry import METHODS, resolve_method_class
from inion.paradigms import PARADIGMS
from inion.serialization.model_file import FORMAT
from inion.training.checkpoint import Checkpoint

HERE = Path(__file__).parent
FOLDER = HERE / f"format-{FORMAT}"  # format 1 lies beside this file
KEYS = {label: KEYPAD[label] for label in ("key01", "key09")}
STIMULI = {"ssvep": KEYS, "cvep": dict(list(CODES.items())[:2])}
CHANNELS = ["O1", "Oz", "O2"]
BRIEF = {name: {"steps": 10} for name in ("aetf", "eegnet", "shallow", "deep")}
BRIEF |= {name: {"epochs": 1} for name in ("eegpt", "sjepa")} | {"auto": {"shipped": False}}
ENCODERS = {"eegpt": {"size": "tiny1"}}

# Name: paradigm, method and options, for what the plain case of each method leaves out.
EXTRA = {
    "auto-dynamic-idle": ("ssvep", "auto", {"dynamic": True, "idle": "rest"}),
    **{f"auto-{paradigm}": (paradigm, "auto", {"window": 4.0}) for paradigm in ("state", "sleep")},
    "auto-mi": ("mi", "auto", {"window": 1.0}),
    "auto-cvep": ("cvep", "auto", {}),
    "smr": ("mi", "smr", {"window": 1.0}),
    "staging": ("sleep", "staging", {"window": 4.0}),
    "connectivity": ("state", "connectivity", {"window": 4.0}),
    "transfer": ("erp", "transfer", {"pretrained": HERE / "eegpt.encoder"}),
    "auto-erp": ("erp", "auto", {}),
}


def simulate_recording(paradigm, seed, idle=None):
    ch_names = ["C3", "Cz", "C4"] if paradigm == "mi" else CHANNELS
    options = {"stimuli": STIMULI.get(paradigm), "idle": idle, "ch_names": ch_names, "signal": 0.5}
    return inion.simulate(paradigm, 4 if paradigm in STIMULI else 1, 0, seed, 128, **options)


def store_decoder(name, paradigm, method, options):
    options = {
        "window": 0.25,
        "stimuli": STIMULI.get(paradigm),
        "settings": BRIEF.get(method),
    } | options
    decoder = inion.Decoder(paradigm, method, **options)
    decoder.fit(simulate_recording(paradigm, 0, options.get("idle"))).save(FOLDER / f"{name}.inion")
    start, stop = decoder.model_.task.get_sample_range(128)
    new = simulate_recording(paradigm, 1)
    samples = new.read(range(3), 0, new.n_times).astype(np.float32)
    X = np.stack([samples[:, event + start : event + stop] for event in new.events.sample[:2]])
    expected = decoder.predict_proba(X, start=start / 128)
    np.savez(FOLDER / f"{name}.npz", X=X, start=start / 128, expected=expected)


def store_encoder(method, settings):
    path, subjects = HERE / f"{method}.encoder", [inion.simulate("state", 1, p) for p in range(3)]
    with tempfile.TemporaryDirectory() as cache:
        inion.pretrain(subjects, path, method, cache=cache, steps=2, batch=2, seconds=1, **settings)
    X = subjects[0].read(range(7), 0, 512).astype(np.float32)[None]
    layout = {"sfreq": 256, "ch_names": subjects[0].ch_names}
    expected = inion.embed(path, X, **layout).embeddings
    np.savez(HERE / f"{method}.encoder.npz", X=X, expected=expected, **layout)


def make_cyclic_values(arrays):
    """Values in a short cycle, so that millions of them compress to a few kilobytes."""
    cycle = np.random.default_rng(0).normal(size=251).astype(np.float32) / 8
    return {
        name: np.resize(np.roll(cycle, index), values.shape) + np.float32("norm.weight" in name)
        for index, (name, values) in enumerate(arrays.items())
    }


def store_run(method):
    """A checkpoint from the middle of a run, and the encoder in which that run ends."""
    save = Checkpoint.save_state

    def save_and_stop(checkpoint, state):
        moments = {name: np.ones_like(values) for name, values in state["optimiser"].items()}
        save(
            checkpoint,
            state | {"weights": make_cyclic_values(state["weights"]), "optimiser": moments},
        )
        raise KeyboardInterrupt

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        patches = {"due": True, "save": save_and_stop}
        with suppress(KeyboardInterrupt), mock.patch.multiple(Checkpoint, **patches):
            pretrain(method, directory)
        [checkpoint] = directory.glob("*.checkpoint")
        (HERE / f"{checkpoint.name}.xz").write_bytes(lzma.compress(checkpoint.read_bytes()))
        result = pretrain(method, directory)
        first_loss = result.history.training["loss"][0]
        np.savez(HERE / f"{method}.run.npz", expected=embeddings(result.path), loss=first_loss)
        (HERE / f"{method}.run.xz").write_bytes(lzma.compress(result.path.read_bytes()))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    plain = {
        m: (
            "ssvep" if resolve_method_class(m).supports_paradigm(PARADIGMS["ssvep"]) else "erp",
            m,
            {},
        )
        for m in METHODS
    }
    for name, case in (plain | EXTRA).items():
        if not (FOLDER / f"{name}.inion").exists():
            store_decoder(name, *case)
    for method, settings in ENCODERS.items():
        if not (HERE / f"{method}.encoder").exists():
            store_encoder(method, settings)
    for method in RUNS:
        if not (HERE / f"{method}.run.npz").exists():
            store_run(method)
