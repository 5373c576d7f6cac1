"""Whole commands, including start-up, and exported graphs."""

import json
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd

import inion
from benchmarks.harness.context import INION_COMMAND, Context
from benchmarks.harness.metrics import (
    ACCURACY,
    AGREEMENT,
    NEITHER,
    OUTPUT_ERROR,
    PEAK_MEMORY,
    SPEEDUP,
    Metric,
    Rows,
    make_cost,
    make_percentage,
)
from benchmarks.harness.timing import time_commands, time_interleaved
from inion.exporting.runtime import open_decoder
from inion.io.discovery.sources import find_sources
from inion.methods.registry import METHODS, resolve_method_class
from inion.paradigms import PARADIGMS
from inion.serialization.migrations.format_1.network_states import ADDED_SETTINGS

PEER_COMMAND = sys.executable, "-m", "benchmarks.peers.commands"
PRETRAINING_RUNS = {"eegpt": (100, 64), "sjepa": (40, 16)}  # (steps, batch size)
FILL_CACHE_SCRIPT = """
import sys, tempfile, pathlib
from inion.training.pretraining.collection import CorpusBuilder
from inion.nn.objectives.pretraining_settings import EegptRecipe
builder = CorpusBuilder(sys.argv[1], {}, EegptRecipe())
builder.scan_sources()
builder.build_cache(pathlib.Path(tempfile.mkdtemp(dir=".")))
"""
COMMAND_TIME = make_cost("Inion", "s")


def compare_commands(
    context: Context, command: Sequence[object], peer_arguments: Sequence[object], repeats: int
) -> dict[Metric, float]:
    commands = {"inion": command, "peer": (*PEER_COMMAND, *peer_arguments)}
    results = time_commands(commands, context.temporary_directory, context.choose_size(repeats, 1))
    (seconds, peak), (peer_seconds, peer_peak) = results.values()
    return {
        COMMAND_TIME: seconds,
        PEAK_MEMORY: peak,
        make_cost("Peer", "s", direction=NEITHER): peer_seconds,
        make_cost("Peer's memory", "MB", ".0f", NEITHER): peer_peak,
        SPEEDUP: peer_seconds / seconds,
    }


def read_json(context: Context, name: str) -> Any:
    return json.loads((context.temporary_directory / name).read_text(encoding="utf-8"))


def link_subset(context: Context, name: str, pattern: str, quick_count: int) -> Path:
    """Return a data set's directory or, in quick mode, one with links to its first files."""
    source, subset = context.data_directory / name, context.temporary_directory / name
    if not context.quick:
        return source
    subset.mkdir()
    for path in sorted(source.glob(pattern))[:quick_count]:
        (subset / path.name).symlink_to(path)
    return subset


def measure_decoding(context: Context) -> Rows:
    stimuli, awkward = context.get_stimuli_path("ssvep-keypad"), context.data_directory / "awkward"
    train, test = awkward / "calibration.edf", awkward / "same" / "clean.edf"
    etrca = "--paradigm", "ssvep", "--stimuli", stimuli, "--method", "etrca"
    compare = partial(compare_commands, context)
    command = *INION_COMMAND, "inspect", train
    yield "`inspect`, 76 s of 8 channels", compare(command, ("inspect", train), 3)
    command = *INION_COMMAND, "fit", train, *etrca, "-o", "m"
    yield "`fit`, eTRCA, 36 trials", compare(command, ("fit", train, stimuli), 3)
    command = *INION_COMMAND, "predict", "m", test, "-o", "inion.csv"
    values = compare(command, ("predict", test, stimuli), 3)
    predicted = pd.read_csv(context.temporary_directory / "inion.csv")["predicted"]
    values[AGREEMENT] = np.mean(predicted == read_json(context, "peer.json"))
    yield "`predict`, eTRCA, 24 trials", values
    keypad = link_subset(context, "ssvep-keypad", "*.fif", 1)
    command = *INION_COMMAND, "evaluate", keypad, *etrca, "--json", "inion.json"
    values = compare(command, ("evaluate", keypad, stimuli), 1)
    values[ACCURACY] = np.mean([r["accuracy"] for r in read_json(context, "inion.json")["results"]])
    values[make_percentage("Peer's accuracy", NEITHER)] = read_json(context, "peer.json")
    yield "`evaluate`, eTRCA, 35 folds", values


def measure_pretraining(context: Context) -> Rows:
    corpus = link_subset(context, "unlabelled", "*.edf", 4)
    compare = partial(compare_commands, context, repeats=1)
    command = sys.executable, "-c", FILL_CACHE_SCRIPT, corpus
    yield "Filling `pretrain`'s cache: 3 h in 121 files", compare(command, ("convert", corpus))
    for method, (steps, batch) in context.choose_size(PRETRAINING_RUNS, {"eegpt": (2, 4)}).items():
        options = "--method", method, "--steps", steps, "--batch", batch, "--cache", "cache"
        # The peers implement only the published losses, sampling rate and masks.
        for name, value in (ADDED_SETTINGS[method] | {"spectrum": 0}).items():
            options += "--set", f"{name}={value}"
        command = *INION_COMMAND, "pretrain", corpus, *options, "-o", method
        values = compare(command, ("pretrain", corpus, method, steps, batch))
        yield f"`pretrain`, `{method}`, {steps} steps of {batch}", values
    values = compare(
        (*INION_COMMAND, "embed", "eegpt", corpus, "-o", "inion.npz"), ("embed", corpus)
    )
    for name, file in ("Windows", "inion.npz"), ("Peer's windows", "peer.npz"):
        values[Metric(name)] = len(np.load(context.temporary_directory / file)["embeddings"])
    yield "`embed`, EEGPT tiny2, 3 h", values


def measure_builtin_encoder(context: Context) -> Rows:
    """Use one subject's 45 trials of 64 channels. No peer has a built-in encoder."""
    data, repeats = context.data_directory / "mi-physionet", context.choose_size(3, 1)
    options = (
        "--paradigm",
        "mi",
        "--labels",
        "T1,T2",
        "--method",
        "eegpt",
        "--pretrained",
        "builtin",
    )
    commands = {
        "fit": (*INION_COMMAND, "fit", data, *options, "-o", "m"),
        "embed": (*INION_COMMAND, "embed", "builtin", data, "-o", "inion.npz"),
    }
    decoder = inion.Decoder("mi", "eegpt", pretrained="builtin")
    calls = partial(decoder.fit, data, labels=["T1", "T2"]), partial(inion.embed, "builtin", data)
    call_seconds = dict(zip(commands, time_interleaved(calls, repeats), strict=True))
    results = time_commands(commands, context.temporary_directory, repeats)
    for name, (seconds, peak) in results.items():
        values = {COMMAND_TIME: seconds, PEAK_MEMORY: peak}
        values[make_cost("In Python", "s")] = call_seconds[name]
        yield f"`{name}` with the built-in EEGPT, 45 trials of 64 channels", values


def build_segment_predictors(decoders: Sequence[Any]) -> list[partial]:
    """Return, for each decoder, a call of its method on the same segment of noise."""
    task = decoders[0].model_.task
    segment = np.random.default_rng(0).normal(size=(1, len(task.ch_names), task.n_times))
    return [partial(decoder.model_.method.predict_proba, segment) for decoder in decoders]


def prepare_method_tasks(context: Context) -> list[tuple[Path, Path, dict[str, Any]]]:
    """Return (training file, test file, options) for each paradigm."""
    epochs = mne.read_epochs(context.data_directory / "ssvep-keypad" / "sub-07_epo.fif")
    train, test = (context.temporary_directory / f"{name}_epo.fif" for name in ("train", "test"))
    epochs["block != 5"].save(train)
    epochs["block == 5"].save(test)
    stimuli = context.get_stimuli_path("ssvep-keypad")
    datasets = {"erp": "erp-speller", "mi": "mi-graz", "sleep": "sleep-excerpts"}
    return [(train, test, {"paradigm": "ssvep", "stimuli": stimuli, "window": 0.3})] + [
        (*find_sources(context.data_directory / name)[:2], {"paradigm": paradigm})
        for paradigm, name in datasets.items()
    ]


def measure_method(
    directory: Path, method: str, train: Path, test: Path, options: dict[str, Any]
) -> dict[Metric, float]:
    options = options | ({"pretrained": "builtin"} if method == "transfer" else {})
    decoder = inion.Decoder(method=method, **options)
    repeats = 1 if resolve_method_class(method).is_network else 3
    (fit_seconds,) = time_interleaved([partial(decoder.fit, train)], repeats)
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    commands = {
        "fit": (*INION_COMMAND, "fit", train, "--method", method, *flags, "-o", "m"),
        "predict": (*INION_COMMAND, "predict", "m", test, "-o", "decisions.csv"),
        "export": (*INION_COMMAND, "export", "m", "-o", "m.onnx"),
    }
    results = time_commands(commands, directory, repeats=1)
    predict, predict_onnx = build_segment_predictors([decoder, open_decoder(directory / "m.onnx")])
    python_seconds, onnx_seconds = time_interleaved([predict, predict_onnx], repeats=50)
    decisions = pd.read_csv(directory / "decisions.csv", dtype=str, keep_default_na=False)
    return {
        make_cost("Fit in Python", "s"): fit_seconds,
        make_cost("Decide", "ms"): python_seconds,
        make_cost("By ONNX", "ms"): onnx_seconds,
        **{make_cost(f"`{name}`", "s", ".1f"): seconds for name, (seconds, _) in results.items()},
        PEAK_MEMORY: results["fit"][1],
        AGREEMENT: np.mean(decisions["predicted"] == decoder.predict(test)),
        OUTPUT_ERROR: np.abs(predict() - predict_onnx()).max(),
    }


def measure_methods(context: Context) -> Rows:
    tasks = prepare_method_tasks(context)
    for method in context.choose_size(list(METHODS), ["etrca"]):
        supports_paradigm = resolve_method_class(method).supports_paradigm
        task = next(task for task in tasks if supports_paradigm(PARADIGMS[task[2]["paradigm"]]))
        yield f"`{method}`", measure_method(context.temporary_directory, method, *task)


def measure_quantization(context: Context, pretrained: str = "") -> Rows:
    """Fit a head on four subjects and check on three. Weights are random unless `pretrained`."""
    paths = sorted((context.data_directory / "ssvep-keypad").glob("*.fif"))
    settings = {"size": context.choose_size("large", "tiny2"), "epochs": 0}
    decoder = inion.Decoder("ssvep", "eegpt", pretrained=pretrained or None, settings=settings)
    decoders = {"PyTorch": decoder.fit(context.limit_items(paths[:4]))}
    sizes, test = {"PyTorch": np.nan}, context.limit_items(paths[4:])
    for name in "float32", "int8":
        path = context.temporary_directory / f"{name}.onnx"
        print(f"{name}: {inion.export(decoder, path, int8=name == 'int8', data=test)}", flush=True)
        decoders[name], sizes[name] = open_decoder(path), path.stat().st_size
    times = time_interleaved(build_segment_predictors(list(decoders.values())), repeats=20)
    for name, seconds in zip(decoders, times, strict=True):
        yield name, {Metric("File", "MB"): sizes[name], make_cost("One window", "ms"): seconds}
