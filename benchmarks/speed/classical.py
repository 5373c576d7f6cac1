"""The classical methods beside MOABB and pyRiemann, and at other problem sizes."""

import tracemalloc
from functools import partial
from timeit import timeit
from typing import Any, NamedTuple

import mne
import numpy as np
from moabb.pipelines.classification import SSVEP_TDCA, SSVEP_TRCA

import inion
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import (
    ACCURACY,
    AGREEMENT,
    CPU_TIME,
    NEITHER,
    PEAK_MEMORY,
    Metric,
    Rows,
    compare_times,
    make_cost,
    make_percentage,
)
from benchmarks.harness.timing import measure_cpu_time, time_interleaved
from benchmarks.peers.pyriemann import UNTUNED_BANDS, extract_windows, predict_untuned
from inion.io.stimulus_table import read_stimuli

PEER_ACCURACY = make_percentage("Peer's accuracy", NEITHER)
FIRST_FIT, DECODE_TIME = make_cost("First fit", "s"), make_cost("Decode one", "ms", ".1f")


class ProblemSize(NamedTuple):
    paradigm: str
    n_channels: int
    n_classes: int
    sfreq: int
    window: float
    n_trials: int
    methods: tuple[str, ...] = ("auto",)


SSVEP_METHODS = "auto", "response", "spectral", "fbcca", "etrca", "tdca"
PROBLEM_SIZES = [
    ProblemSize("ssvep", 3, 2, 128, 0.2, 8, SSVEP_METHODS),
    ProblemSize("ssvep", 9, 40, 250, 1.0, 40, ("auto", "response")),
    *(ProblemSize("ssvep", 8, n_keys, 256, 1.0, n_keys) for n_keys in (12, 120, 160)),
    ProblemSize("ssvep", 8, 12, 256, 1.0, 480, SSVEP_METHODS),
    ProblemSize("ssvep", 128, 40, 2048, 1.0, 160, SSVEP_METHODS),
    ProblemSize("ssvep", 8, 4, 256, 10.0, 32, SSVEP_METHODS),
    ProblemSize("mi", 3, 2, 128, 3.5, 3600),
    ProblemSize("mi", 128, 4, 2048, 3.5, 80),
    *(ProblemSize("erp", 32, 2, 256, window, 600) for window in (0.8, 8.0)),
    ProblemSize("erp", 64, 2, 512, 0.8, 2400),
    ProblemSize("state", 64, 3, 256, 4.0, 500),
    ProblemSize("sleep", 8, 5, 256, 30.0, 1000),
]


class CentredTRCA(SSVEP_TRCA):
    """MOABB's TRCA with trials centred across time; used for its accuracy only.

    MOABB 1.7 centres calibration trials across channels, in place. That leaves a singular
    covariance, and templates in another reference than the test trials.
    """

    def _Q_S_estim(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centred = data - data.mean(axis=-1, keepdims=True)
        total, covariance = centred.sum(axis=0), (centred @ centred.mT).sum(axis=0)
        return total @ total.T - covariance, covariance


def time_pair(functions: Any, repeats: int, n_calls: int = 1) -> dict[Metric, float]:
    """Time Inion's and the peer's function. With `n_calls=1`, the CPU caches are cold."""
    loops = [partial(timeit, function, number=n_calls) for function in functions]
    return compare_times(*(seconds / n_calls for seconds in time_interleaved(loops, repeats)))


def crop_epochs(epochs: mne.Epochs, stimuli: dict, window: float) -> tuple[mne.Epochs, np.ndarray]:
    """Return the window, and labels that are frequencies, as MOABB requires."""
    names = {code: str(stimuli[label].frequency) for label, code in epochs.event_id.items()}
    y = np.array([names[code] for code in epochs.events[:, 2]])
    return epochs.copy().crop(0.135, 0.135 + window), y


def compare_ssvep(context: Context, method: str, peer: Any, stimuli: dict, window: float) -> Rows:
    epochs = mne.read_epochs(context.data_directory / "ssvep-keypad" / "sub-07_epo.fif")
    epochs, y = crop_epochs(epochs, stimuli, window)
    train, test, trial = epochs[:48], epochs[48:], epochs[48]
    decoder = inion.Decoder(method=method, stimuli=stimuli, window=window)
    fits = partial(decoder.fit, train), partial(peer.fit, train, y[:48])
    title = f"`{method}`, {window:g} s"
    yield f"{title}: fit 48 trials", time_pair(fits, context.choose_size(3, 1))
    predicted = np.array([str(stimuli[label].frequency) for label in decoder.predict(test)])
    peer_predicted = np.array(peer.predict(test))
    scores = {
        AGREEMENT: np.mean(predicted == peer_predicted),
        ACCURACY: np.mean(predicted == y[48:]),
        PEER_ACCURACY: np.mean(peer_predicted == y[48:]),
    }
    decodes = partial(decoder.predict, trial), partial(peer.predict, trial)
    yield f"{title}: decode one", time_pair(decodes, context.choose_size(50, 1)) | scores
    yield (
        f"{title}: decode one, in a loop",
        time_pair(decodes, *context.choose_size((5, 50), (1, 2))),
    )


def compare_riemann(context: Context, paradigm: str, data: Any) -> Rows:
    settings = {} if paradigm == "erp" else {"bands": UNTUNED_BANDS[paradigm], "n_parts": 1}
    decoder = inion.Decoder(paradigm, "riemann", settings=settings)
    (*train, test), task, _ = decoder.plan(data)
    y = np.concatenate([recording.events.label for recording in train])

    def run_inion() -> np.ndarray:
        return decoder.fit(train).predict_proba(test)

    def run_peer() -> np.ndarray:
        train_windows, test_windows = extract_windows(train, task), extract_windows([test], task)
        return predict_untuned(train_windows, y, test_windows, paradigm == "erp")

    agreement = np.mean(run_inion().argmax(axis=1) == run_peer().argmax(axis=1))
    times = time_pair([run_inion, run_peer], context.choose_size(3, 1))
    yield f"`riemann`, {paradigm}: fit {len(y)} trials and decode", times | {AGREEMENT: agreement}


def compare_etrca_accuracy(context: Context, stimuli: dict) -> Rows:
    """Score eTRCA at 1 s on each subject's last block."""
    scores, directory = [], context.data_directory / "ssvep-keypad"
    for path in context.limit_items(sorted(directory.glob("*_epo.fif"))):
        epochs, y = crop_epochs(mne.read_epochs(path), stimuli, 1.0)
        score = inion.Decoder(method="etrca", stimuli=stimuli).fit(epochs[:48]).score(epochs[48:])
        peers = (peer.fit(epochs[:48], y[:48]) for peer in (SSVEP_TRCA(), CentredTRCA()))
        scores.append([score, *(np.mean(peer.predict(epochs[48:]) == y[48:]) for peer in peers)])
    accuracy, moabb, centred = np.transpose(scores)
    yield "`etrca`, 1 s, all subjects", {ACCURACY: accuracy, PEER_ACCURACY: moabb}
    yield "The same, with MOABB centred across time", {PEER_ACCURACY: centred}


def measure_classical(context: Context) -> Rows:
    data, stimuli = context.data_directory, read_stimuli(context.get_stimuli_path("ssvep-keypad"))
    for window in context.limit_items([0.3, 1.0]):
        yield from compare_ssvep(context, "etrca", SSVEP_TRCA(), stimuli, window)
        yield from compare_ssvep(context, "tdca", SSVEP_TDCA(n_components=8), stimuli, window)
    datasets = {
        "mi": inion.read(sorted((data / "mi-graz").glob("sub-04*"))),
        "state": inion.read(data / "state-arithmetic"),
        "erp": [inion.simulate("erp", 10, seed=seed) for seed in (0, 1)],
    }
    for paradigm, recordings in context.limit_items(datasets.items()):
        yield from compare_riemann(context, paradigm, recordings)
    yield from compare_etrca_accuracy(context, stimuli)


def measure_problem(size: ProblemSize, method: str) -> dict[Metric, float]:
    shape = size.n_trials, size.n_channels, round((size.window + 0.6) * size.sfreq)
    X = np.random.default_rng(0).standard_normal(shape, np.float32)
    y = np.arange(size.n_trials) % size.n_classes
    stimuli = {
        key: inion.Stimulus(8 + 8 * key / size.n_classes, key % 4 * np.pi / 2, 60)
        for key in y.tolist()
    }
    options = {"stimuli": stimuli} if size.paradigm == "ssvep" else {}
    decoder = inion.Decoder(size.paradigm, method, window=size.window, **options)
    fit = partial(decoder.fit, X, y, sfreq=size.sfreq)
    fit_seconds = timeit(fit, number=1)
    tracemalloc.start()  # tracing slows a fit, so memory is measured in a second one
    fit()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    (decode_seconds,) = time_interleaved([lambda: decoder.predict(X[:1])], repeats=10)
    return {FIRST_FIT: fit_seconds, DECODE_TIME: decode_seconds, PEAK_MEMORY: peak_bytes}


def measure_sizes(context: Context) -> Rows:
    inion.Decoder("mi").fit(inion.simulate("mi", 1))  # so that no row includes import time
    template = "{}, {} channels, {} classes, {} Hz, {:g} s, {} trials: `{}`"
    for size in context.limit_items(PROBLEM_SIZES):
        for method in size.methods:
            yield template.format(*size[:-1], method), measure_problem(size, method)


def measure_erp_window(context: Context) -> Rows:
    """Fit on 480 simulated flashes of 32 channels."""
    ch_names = [row + column for row in ("F", "FC", "C", "CP", "P") for column in "31z246"]
    recording = inion.simulate("erp", context.choose_size(10, 2), ch_names=[*ch_names, "O1", "O2"])
    inion.Decoder("erp", window=0.8).fit(recording)  # warm-up
    for window in context.limit_items([0.8, 8.0]):
        fit = partial(inion.Decoder("erp", window=window).fit, recording)
        yield f"Window of {window:g} s", {CPU_TIME: measure_cpu_time(fit)}
