"""Pre-trained encoders: with few labels, in ablations, and on other montages."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import spectrogram

import inion
from benchmarks.accuracy.few_label_tasks import TASKS, load_task
from benchmarks.harness.context import Context, select_entries
from benchmarks.harness.metrics import (
    CPU_TIME,
    NEITHER,
    Metric,
    Rows,
    extract_estimates,
    make_percentage,
)
from inion.evaluation.figures.encoder_plots import read_validation_history
from inion.methods.features.linear_model import fit_logistic
from inion.methods.features.spatial_filters import compute_euclidean_alignment
from inion.nn.encoders.encoder_file import read_encoder
from inion.nn.encoders.input_signal import PreprocessingConfig


class LogSpectrum(inion.Method):
    """The encoders' spectral target, computed directly. For ERP, the waveform."""

    def learn(self, X: np.ndarray, y: np.ndarray, people: np.ndarray) -> None:
        self.alignment_ = compute_euclidean_alignment(self._preprocess_windows(X))
        features = self._compute_features(X)
        self.weights_, self.intercepts_ = fit_logistic(features, y, y.max() + 1, 3.0)

    def scores(self, X: np.ndarray) -> np.ndarray:
        return self._compute_features(X) @ self.weights_ + self.intercepts_

    def _preprocess_windows(self, X: np.ndarray) -> np.ndarray:
        band = (1, 12, None) if self.task.paradigm.phase_locked else (0.5, 45, 2)
        filtered = PreprocessingConfig(128, *band, average_reference=False)(X, self.task.sfreq)
        return filtered[..., -round(128 * self.task.window) :]

    def _compute_features(self, X: np.ndarray) -> np.ndarray:
        X = self.alignment_ @ self._preprocess_windows(X)
        if self.task.paradigm.phase_locked:
            return X.reshape(len(X), -1) / X.std(axis=(1, 2))[:, None]
        power = spectrogram(X, window="hann", nperseg=64, noverlap=32)[2][:, :, 1:23]
        power /= power.mean(axis=(1, 2), keepdims=True)
        return np.log(power + 0.2).mean(axis=-1).reshape(len(X), -1)


def build_network_arms(method: str) -> dict[str, dict[str, Any]]:
    scratch, builtin = {"method": method}, {"method": method, "pretrained": "builtin"}
    return {
        method: builtin,
        f"{method}-tuned": builtin | {"settings": {"strategy": "full"}},
        f"{method}-scratch": scratch,
        f"{method}-random": scratch | {"settings": {"epochs": 0}},
    }


HEADS = {"eegpt": ["pooled", "channels"], "sjepa": ["pre-local", "post-local", "contextual"]}
ARMS = build_network_arms("eegpt") | build_network_arms("sjepa")
ARMS |= {
    "auto": {},
    "classical": {"settings": {"shipped": False}},
    "spectrum": {"method": LogSpectrum},
    "summaries": ARMS["eegpt"] | {"settings": {"head": "pooled", "epochs": 0}},
} | {head: ARMS["sjepa"] | {"settings": {"head": head, "epochs": 0}} for head in HEADS["sjepa"]}

COMMON_SETTINGS = {"seconds": 1, "batch": 16, "stop_on_collapse": False}
PRETRAINING_SETTINGS = {
    "eegpt": {"steps": 4000, "rate": 4e-3, "momentum": 0.99},
    "sjepa": {"steps": 500, "rate": 1e-3, "depth": 2, "n_hidden": 256}
    | {"least_hidden": 0, "random_montages": 1},
}
ABLATIONS = {
    "eegpt": {
        "complete": {},
        "no-alignment": {"alignment": False},
        "raw-targets": {"normalise_targets": False},
        "no-skip": {"skip": False},
        "tiny1": {"size": "tiny1"},
        "tiny3": {"size": "tiny3"},
        "sixteenth": {"data_fraction": 1 / 16},
    },
    "sjepa": {
        f"{seconds}s-{diameter:.0%}": {"seconds": seconds, "batch": batch, "diameter": diameter}
        for seconds, batch in ((1, 16), (4, 4), (16, 2))
        for diameter in (0.4, 0.6, 0.8)
    },
}
LOSSES = {"eegpt": ["reconstruction", "alignment", "spread"], "sjepa": ["prediction", "spread"]}
TRANSFER_PROTOCOLS = {  # (protocol, metric)
    "mi-graz": ({"paradigm": "mi", "split": "session", "test": [4, 5]}, "balanced_accuracy"),
    "erp-speller": ({"paradigm": "erp", "split": "time", "test": 600, "calibration": 240}, "auroc"),
    "mi-physionet": ({"paradigm": "mi", "split": "block", "labels": "T1,T2"}, "balanced_accuracy"),
    "sleep-excerpts": ({"paradigm": "sleep", "folds": 4, "window": 20.0}, "kappa"),
}


def measure_few_labels(
    context: Context,
    arms: tuple[str, ...] = ("eegpt", "sjepa", "classical", "auto"),
    seeds: int = 1,
    development: bool = False,
    tasks: str = "12345",
) -> Rows:
    """Score each arm on the tasks whose numbers are in `tasks`.

    `ARM=FILE` replaces the built-in encoder, and `{seed}` in FILE is replaced by the seed.
    `development` scores on the training side, where the defaults were chosen; its imagery subjects
    are 46-60, whom the built-in encoders have seen.
    """
    names = select_entries(tasks, {str(number): name for number, name in enumerate(TASKS, 1)})
    loaded = {name: load_task(context, name, development) for name in names.values()}
    for arm in context.choose_size(arms, ["spectrum"]):
        (name, _, path), scores, start = arm.partition("="), [], time.process_time()
        for seed in context.limit_items(range(seeds)):
            options = select_entries([name], ARMS)[name] | {"random_state": seed}
            options |= {"pretrained": path.format(seed=seed)} if path else {}
            scores.append([task.compute_score(options) for task in loaded.values()])
        values = dict(zip(map(make_percentage, loaded), np.transpose(scores), strict=True))
        values[make_percentage("Mean")] = np.mean(scores, axis=1)
        yield (
            f"`{arm}`",
            values | {CPU_TIME._replace(direction=NEITHER): time.process_time() - start},
        )


def measure_ablations(
    context: Context,
    method: str = "eegpt",
    variants: tuple[str, ...] = (),
    heads: tuple[str, ...] = (),
    seeds: int = 3,
    directory: str = "",
) -> Rows:
    """Pre-train each variant once per seed, and score it frozen on three band-power tasks.

    Encoders are kept in `directory`, if given, and are not trained again.
    """
    ablations = select_entries([method], ABLATIONS)[method]
    heads = heads or tuple(HEADS[method])
    encoder_directory = (
        Path(directory) if directory and not context.quick else context.temporary_directory
    )
    encoder_directory.mkdir(parents=True, exist_ok=True)
    corpus = [context.get_corpus_path(f"imagery/S{subject:03}") for subject in range(1, 61)]
    corpus += [context.get_corpus_path("stress"), context.data_directory / "unlabelled"]
    corpus = context.limit_items(corpus, 3)
    task_names = context.limit_items(["Imagery 3", "Arithmetic", "Epilepsy"])
    tasks = [load_task(context, name) for name in task_names]
    metrics = [*map(make_percentage, heads), *(Metric(n, "", ".3g") for n in LOSSES[method])]
    for name, changes in context.limit_items(
        select_entries(variants or ablations, ablations).items()
    ):
        results = []
        for seed in context.limit_items(range(seeds)):
            path = encoder_directory / f"{method}-{name}-{seed}.inion"
            if not path.exists():
                settings = COMMON_SETTINGS | PRETRAINING_SETTINGS[method] | changes | {"seed": seed}
                settings |= context.choose_size({}, {"steps": 4})
                inion.pretrain(corpus, path, method, cache=encoder_directory / "cache", **settings)
            options = {"method": method, "pretrained": path, "random_state": seed}
            arms = [options | {"settings": {"head": head, "epochs": 0}} for head in heads]
            scores = [np.mean([task.compute_score(arm) for task in tasks]) for arm in arms]
            history = read_validation_history(path)
            results.append(scores + [history[loss][-1] for loss in LOSSES[method]])
        yield name, dict(zip(metrics, np.transpose(results), strict=True))


def measure_transfer(context: Context, encoders: tuple[str, ...] = ()) -> Rows:
    """Compare the `encoders` files, by default the built-in EEGPT, with `riemann`."""
    methods = {
        path.name: {"method": read_encoder(path).config.transfer_method, "pretrained": path}
        for path in map(Path, encoders)
    } or {"eegpt": ARMS["eegpt"]}
    methods["riemann"] = {"method": "riemann"}
    for name, (protocol, column) in context.limit_items(TRANSFER_PROTOCOLS.items()):
        summary = inion.evaluate(context.get_dataset(name), method=methods, **protocol).summary
        for row in summary.to_dict("records"):
            yield f"{name}: `{row['method']}`", extract_estimates(row, column)
