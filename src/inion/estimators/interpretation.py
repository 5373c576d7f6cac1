"""Model interpretation: class patterns, and permutation importance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from inion.core.errors import DataError, TooFewTrialsError, check_choice, format_list
from inion.core.recording import Array, Indices, Recording
from inion.estimators.fit_plan import select_labelled_trials
from inion.estimators.training_set import build_training_set
from inion.methods.base import Method
from inion.methods.external.inputs import extract_filtered_windows
from inion.methods.targets import make_target
from inion.paradigms.task import Task
from inion.pipeline.model import Model
from inion.pipeline.planning.task_builder import apply_channel_substitution
from inion.preprocessing.filters import subtract_mean

# By pattern kind, arrays `(n_classes, n_channels, n_times or n_frequencies)`. Also "counts", and
# "frequencies" for spectra.
Patterns = dict[str, Any]

_MAX_SPECTRUM_VALUES = 1 << 22  # signal values that the spectra are estimated from
_MAX_FRAME_SECONDS = 2.0
_MAX_IMPORTANCE_TRIALS = 600
_N_TIME_SPANS = 8
_BAND_EDGES_HZ = 1, 4, 8, 13, 20, 30, 45, 90


def compute_welch_spectra(windows: Array, sfreq: float) -> tuple[Array, Array]:
    """Return the frequencies and Welch's power in µV²/Hz along the last axis, without 0 Hz."""
    from scipy.signal import welch

    frame_length = min(round(_MAX_FRAME_SECONDS * sfreq), windows.shape[-1])
    frequencies, power = welch(windows, sfreq, nperseg=frame_length)
    in_range = (frequencies > 0) & (frequencies < 0.45 * sfreq)
    return frequencies[in_range], power[..., in_range]


def measure_patterns(method: Method, X: Array, y: Indices) -> Patterns:
    """Compute the patterns of the training trials. Spectra use a random subset, to save time."""
    if not len(y):
        return {}
    task, out_of_fold = method.task, method.out_of_fold
    is_waveform = (
        method.is_phase_locked
        if task.paradigm.response.has_stimuli
        else task.paradigm.response.is_phase_locked
    )
    scores, rows = np.full((len(y), task.n_classes), np.nan), np.arange(len(y))
    if len(out_of_fold.trial_indices) > 1:
        scores[out_of_fold.trial_indices] = 0.0
        scores[out_of_fold.trial_indices, : out_of_fold.scores.shape[-1]] = subtract_mean(
            out_of_fold.scores[-1]
        )
    if not is_waveform:
        max_trials = max(_MAX_SPECTRUM_VALUES // X[0].size, 8 * task.n_classes)
        sample = np.random.default_rng(0).permutation(len(y))[:max_trials]
        rows = np.union1d(sample, np.unique(y, return_index=True)[1])
        X = X[rows]
    return compute_class_patterns(task, X, y[rows], is_waveform, scores[rows])


def compute_class_patterns(
    task: Task, X: Array, y: Indices, is_waveform: bool, scores: Array | None = None
) -> Patterns:
    """Compute class means of the waveform or log power, and its covariance with each class score.

    The latter is the activation pattern of Haufe et al. (2014), per standard deviation of a score.
    """
    one_hot = np.eye(task.n_classes)[y].T
    counts = one_hot.sum(axis=1)
    weights = {"mean": one_hot / np.maximum(counts, 1)[:, None]}
    if scores is not None and (has_score := np.isfinite(scores).all(axis=1)).sum() > 1:
        centred_scores, weights["haufe"] = (
            subtract_mean(scores[has_score].T),
            np.zeros_like(one_hot),
        )
        weights["haufe"][:, has_score] = centred_scores / (
            centred_scores.std(axis=1, keepdims=True) * has_score.sum() + 1e-30
        )
    if is_waveform:
        band = None if task.paradigm.response.has_stimuli else task.paradigm.band
        patterns = {
            pattern_kind: extract_filtered_windows(np.tensordot(trial_weights, X, 1), task, band)
            for pattern_kind, trial_weights in weights.items()
        }
    else:
        frequencies, power = compute_welch_spectra(
            extract_filtered_windows(X, task, None), task.sfreq
        )
        patterns = {
            kind: np.tensordot(trial_weights, np.log(power + 1e-30), 1)
            for kind, trial_weights in weights.items()
        }
        patterns["frequencies"] = frequencies
    return {name: values.astype("f4") for name, values in patterns.items()} | {"counts": counts}


def require_patterns(patterns: Patterns | None, kind: str) -> Patterns:
    """Return `patterns`, or raise if they lack `kind`."""
    check_choice("kind", kind, ["mean", "haufe"])
    if not patterns or kind not in patterns:
        raise DataError(
            "This model has no such patterns: it was not calibrated, is of an earlier release, or "
            "had no validation trials. Fit it again, or call `importance`."
        )
    return patterns


def to_mne_patterns(
    patterns: Patterns | None, kind: str, task: Task, labels: Sequence[Any]
) -> dict[Any, Any]:
    """Convert the patterns of one `kind` to an `mne.Evoked` or `Spectrum` per label."""
    import mne

    from inion.core.channels import get_channel_positions

    patterns = require_patterns(patterns, kind)
    info = mne.create_info(list(task.ch_names), task.sfreq, "eeg")
    positions = dict(zip(task.ch_names, get_channel_positions(task.ch_names), strict=True))
    if known_positions := {
        name: position for name, position in positions.items() if np.isfinite(position).all()
    }:
        montage = mne.channels.make_dig_montage(known_positions, coord_frame="head")
        info.set_montage(montage, on_missing="ignore")
    by_label = {}
    for label, values, count in zip(labels, patterns[kind], patterns["counts"], strict=True):
        if count and "frequencies" in patterns:
            power = np.exp(values.astype(float)) * (1e-12 if kind == "mean" else 1)
            by_label[label] = mne.time_frequency.SpectrumArray(power, info, patterns["frequencies"])
        elif count:
            volts = values.astype(float) * 1e-6
            by_label[label] = mne.EvokedArray(volts, info, task.tmin, str(label), int(count))
    return dict(sorted(by_label.items()))


def sample_trials(
    model: Model, recordings: Sequence[Recording], max_trials: int
) -> tuple[Array, Indices]:
    """Return `X` and `y` of a random subset of about `max_trials` labelled trials."""
    labels, task = model.labels, model.task
    target = make_target(task, labels)
    recordings = [apply_channel_substitution(r, task.paradigm, task.ch_names) for r in recordings]
    recordings = [select_labelled_trials(recording, target) for recording in recordings]
    fraction = max_trials / max(sum(len(recording.events) for recording in recordings), 1)
    rng = np.random.default_rng(0)
    subsets = [
        replace(r, events=r.events[rng.random(len(r.events)) < fraction]) for r in recordings
    ]
    X, y, *_ = build_training_set(
        [subset for subset in subsets if len(subset.events)],
        task,
        labels,
        include_post_window=False,
    )
    if len(y) < 4:
        raise TooFewTrialsError(
            f"This needs at least 4 trials labelled {format_list(labels)}; the data has {len(y)}."
        )
    return X, y


def compute_importance(model: Model, recordings: Sequence[Recording]) -> pd.DataFrame:
    """Compute the loss in performance when one part of each trial is taken from another trial."""
    X, y = sample_trials(model, recordings, _MAX_IMPORTANCE_TRIALS)
    weights = 1 / (np.bincount(y)[y] * len(np.unique(y)))

    def compute_metrics(windows: Array) -> Array:
        probabilities = model.method.predict_proba(windows)
        log_likelihoods = np.log(np.maximum(probabilities[np.arange(len(y)), y], 1e-6))
        return np.array([log_likelihoods, model.predict_codes(probabilities) == y]) @ weights

    baseline, permuted = compute_metrics(X), X[np.random.default_rng(0).permutation(len(X))]
    rows = [
        (kind, part, *(baseline - compute_metrics(X + perturbation)))
        for kind, part, perturbation in _iter_perturbations(permuted - X, model.task)
    ]
    return pd.DataFrame(rows, columns=["kind", "part", "importance", "accuracy_lost"])


def _iter_perturbations(difference: Array, task: Task) -> Iterator[tuple[str, str, Array]]:
    """Yield `(kind, name, part of difference)` for each channel, frequency band and time span."""
    for name, mask in zip(task.ch_names, np.eye(len(task.ch_names)), strict=True):
        yield "channel", name, difference * mask[:, None]
    spectrum, frequencies = np.fft.rfft(difference), np.fft.rfftfreq(task.n_times, 1 / task.sfreq)
    for low, high in pairwise(_BAND_EDGES_HZ):
        if (in_band := (low <= frequencies) & (frequencies < high)).any():
            yield "band", f"{low}-{high} Hz", np.fft.irfft(spectrum * in_band, task.n_times)
    samples = np.arange(task.n_times)
    for span in np.array_split(samples[task.n_lead :], min(_N_TIME_SPANS, task.n_window)):
        start, stop = (task.first + span[[0, -1]] + [0, 1]) / task.sfreq
        yield "time", f"{start:.3g}-{stop:.3g} s", difference * np.isin(samples, span)
