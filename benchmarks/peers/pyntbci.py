"""c-VEP with pyntbci's reconvolution CCA: its information transfer rate, and its speed."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import mne
import numpy as np
from pyntbci import stopping
from pyntbci.classifiers import rCCA

import inion
from benchmarks.accuracy.trials import format_blocks
from benchmarks.accuracy.visual import CVEP_TRIAL_SECONDS
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import ACCURACY, ITR, WINDOW, Rows, compare_times
from benchmarks.harness.timing import time_interleaved
from inion.io.stimulus_table import read_stimuli
from inion.methods.validation.stopping import compute_itr
from inion.methods.vep.response.prior import build_shared_prior

SFREQ, MAX_SECONDS, STEP_SECONDS = 240, 2.1, 0.1
WINDOW_LENGTHS = np.arange(1, 22) * round(STEP_SECONDS * SFREQ)
STOPPING_RULES = {  # (rule, the score metric that it expects)
    "margin rule": (stopping.MarginStopping, "correlation"),
    "beta rule": (partial(stopping.DistributionStopping, target_p=0.999), "correlation"),
    "Bayes rule": (stopping.BayesStopping, "inner"),
    "Bayes rule with targets": (partial(stopping.BayesStopping, method="bds1"), "inner"),
}


def read_subjects(context: Context) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield microvolts, class indices and block indices."""
    for path in context.limit_items(sorted((context.data_directory / "cvep").glob("*_epo.fif"))):
        epochs = mne.read_epochs(path)
        yield 1e6 * epochs.get_data(), epochs.events[:, 2] - 1, epochs.metadata["block"].values - 1


def build_classifier(stimuli_path: Path, metric: str = "correlation") -> rCCA:
    codes = [stimulus.frames(126).repeat(4) for stimulus in read_stimuli(stimuli_path).values()]
    options = {"onset_event": True, "encoding_length": 0.3, "score_metric": metric}
    return rCCA(np.array(codes, float), SFREQ, "duration", **options)


def score_subject(
    context: Context, n_blocks: int, X: np.ndarray, y: np.ndarray, blocks: np.ndarray
) -> dict[str, tuple[float, float, float]]:
    """Return (bits/min, accuracy, seconds) for each fixed window and each stopping rule."""
    path, outcomes = context.get_stimuli_path("cvep"), defaultdict(list)
    for test_block in context.limit_items(range(5)):
        train_mask = np.isin(blocks, (test_block + 1 + np.arange(n_blocks)) % 5)
        train = X[train_mask, :, : round(CVEP_TRIAL_SECONDS[n_blocks] * SFREQ)], y[train_mask]
        X_test, y_test = X[blocks == test_block], y[blocks == test_block]
        fixed = build_classifier(path).fit(*train)
        for length in WINDOW_LENGTHS:
            correct = fixed.predict(X_test[..., :length]) == y_test
            outcomes[f"{length / SFREQ:.1f} s"] += [(hit, length / SFREQ) for hit in correct]
        for name, (rule, metric) in STOPPING_RULES.items():
            model = rule(build_classifier(path, metric), STEP_SECONDS, SFREQ, max_time=MAX_SECONDS)
            model.fit(*train)
            predictions = np.array([model.predict(X_test[..., :n]) for n in WINDOW_LENGTHS])
            first = (predictions >= 0).argmax(axis=0)
            correct = predictions[first, np.arange(len(y_test))] == y_test
            outcomes[name] += zip(correct, WINDOW_LENGTHS[first] / SFREQ, strict=True)
    means = {name: np.mean(pairs, axis=0) for name, pairs in outcomes.items()}
    return {name: (compute_itr(p, 20, seconds), p, seconds) for name, (p, seconds) in means.items()}


def measure_accuracy(context: Context) -> Rows:
    """Report every stopping rule, and the fixed window that is best on the test trials."""
    for n_blocks in context.limit_items(CVEP_TRIAL_SECONDS):
        scores = [score_subject(context, n_blocks, *arrays) for arrays in read_subjects(context)]
        table = {name: np.transpose([subject[name] for subject in scores]) for name in scores[0]}
        best = max(table.keys() - STOPPING_RULES, key=lambda name: table[name][0].mean())
        for name in (best, *STOPPING_RULES):
            label = f"pyntbci, {'best window' if name == best else name}, {format_blocks(n_blocks)}"
            yield label, dict(zip((ITR, ACCURACY, WINDOW), table[name], strict=True))


def fit_uncached(decoder: inion.Decoder, X: np.ndarray, y: np.ndarray) -> None:
    build_shared_prior.cache_clear()
    decoder.fit(X, y, sfreq=SFREQ)


def measure_speed(context: Context) -> Rows:
    """Time both on arrays. Inion's fit includes its cross-validation, and rebuilds its prior."""
    (X, y, blocks), path = next(read_subjects(context)), context.get_stimuli_path("cvep")
    stimuli = dict(enumerate(read_stimuli(path).values()))
    for n_blocks, seconds in context.limit_items(CVEP_TRIAL_SECONDS.items()):
        train = X[blocks < n_blocks, :, : round(seconds * SFREQ)], y[blocks < n_blocks]
        margin = stopping.MarginStopping(
            build_classifier(path), STEP_SECONDS, SFREQ, max_time=MAX_SECONDS
        )
        for mode, peer in ("dynamic", margin), ("fixed", build_classifier(path)):
            decoder = inion.Decoder("cvep", stimuli=stimuli, dynamic=mode == "dynamic")
            fits = partial(fit_uncached, decoder, *train), partial(peer.fit, *train)
            times = time_interleaved(fits, context.choose_size(3, 1))
            yield f"c-VEP, {mode}: fit {len(train[1])} trials", compare_times(*times)
    trial = X[-1:, :, : WINDOW_LENGTHS[-1]]
    predictors = {"": decoder.predict, ", by the method alone": decoder.model_.method.predict_proba}
    for suffix, predict in predictors.items():
        times = time_interleaved([partial(predict, trial), partial(peer.predict, trial)], 50)
        yield f"c-VEP: decode one{suffix}", compare_times(*times)
