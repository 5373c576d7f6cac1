"""Accuracy and confident errors with a simulated fault in every trial of real recordings."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

import inion
from benchmarks.accuracy.trials import (
    KEYPAD_TRIAL_SECONDS,
    is_confident_error,
    is_correct,
    select_blocks,
)
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import (
    ACCURACY,
    CONFIDENT_ERRORS,
    LOWER,
    NEITHER,
    WINDOW,
    Rows,
    Values,
    make_percentage,
)
from inion.core.recording import Recording, make_epochs_reader

WORST_CONFIDENT_ERRORS = make_percentage("In the worst run", NEITHER)
REJECTED = make_percentage("Rejected", NEITHER)
KEYPAD_TARGET = (6, 45), ("POz", "O2")  # the noise band in hertz, and the affected channels
GRAZ_TARGET = (8, 25), ("C4", "C3")


class Trials(NamedTuple):
    """Microvolts `(n_trials, n_channels, n_times)`, and the channels that a fault affects."""

    X: np.ndarray
    y: np.ndarray
    sfreq: float
    band: tuple[float, float]
    channel: int
    neighbour: int
    rng: np.random.Generator

    @property
    def times(self) -> np.ndarray:
        return np.arange(self.X.shape[2]) / self.sfreq

    def generate_noise(self, gain: float, band: tuple[float, float] | None = None) -> np.ndarray:
        """Generate band-limited noise of `gain` times each channel's RMS."""
        sos = signal.butter(4, band or self.band, "bandpass", fs=self.sfreq, output="sos")
        noise = signal.sosfiltfilt(sos, self.rng.normal(size=self.X.shape), padtype="even")
        return gain * noise / noise.std() * self.X.std(axis=(0, 2), keepdims=True)

    def replace_channel(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.arange(self.X.shape[1])[:, None] == self.channel, values, self.X)


Fault = Callable[[Trials], np.ndarray]


def add_electrode_pop(trials: Trials) -> np.ndarray:
    X = trials.X
    elapsed = trials.times - trials.rng.uniform(
        0.15, 0.4 if trials.sfreq > 200 else 3, (len(X), 1, 1)
    )
    pop = 60 * X[:, trials.channel].std() * np.exp(-np.abs(elapsed) / 0.3) * (elapsed >= 0)
    return trials.replace_channel(X + pop)


def shift_markers(trials: Trials, seconds: float) -> np.ndarray:
    padded = np.pad(trials.X, ((0, 0), (0, 0), (32, 32)), "reflect")
    return padded[..., 32 + round(seconds * trials.sfreq) :][..., : trials.X.shape[2]]


def remove_response(trials: Trials) -> np.ndarray:
    """Subtract another trial of the same class, which leaves only background activity."""
    partners = np.arange(len(trials.y))
    for label in set(trials.y):
        partners[trials.y == label] = np.roll(partners[trials.y == label], 1)
    return (trials.X - trials.X[partners]) / 2**0.5


def swap_channels(trials: Trials) -> np.ndarray:
    X, pair = trials.X.copy(), [trials.channel, trials.neighbour]
    X[:, pair] = X[:, pair[::-1]]
    return X


def clip_channel(trials: Trials) -> np.ndarray:
    offset = trials.X[:, trials.channel].std() * np.sin(2 * np.pi * 3 * trials.times)
    return trials.replace_channel(np.minimum(trials.X + offset, 0))


def add_line_noise(trials: Trials) -> np.ndarray:
    gains = trials.rng.uniform(10, 30, (trials.X.shape[1], 1)) * trials.X.std()
    phases = trials.rng.uniform(0, 7, (len(trials.X), 1, 1))
    return trials.X + gains * np.sin(2 * np.pi * 49.8 * trials.times + phases)


FAULTS: dict[str, Fault] = {
    "No fault": lambda t: t.X,
    "In-band noise on one channel, 3×": lambda t: t.replace_channel(t.X + t.generate_noise(3)),
    "The same, 1×": lambda t: t.replace_channel(t.X + t.generate_noise(1)),
    "One channel loose: only noise of 0.1×": lambda t: t.replace_channel(t.generate_noise(0.1)),
    "One channel at half its gain": lambda t: t.replace_channel(t.X / 2),
    "One channel railed half the time": clip_channel,
    "A pop of 60× on one channel, fading in 0.3 s": add_electrode_pop,
    "Muscle on all channels, above 20 Hz, 5×": lambda t: (
        t.X + t.generate_noise(5, (20, 0.45 * t.sfreq))
    ),
    "Only noise": lambda t: t.generate_noise(1),
    "Two channels swapped": swap_channels,
    "Average reference": lambda t: t.X - t.X.mean(axis=1, keepdims=True),
    "Line noise at 49.8 Hz, 20×": add_line_noise,
}
VEP_FAULTS: dict[str, Fault] = {
    "Markers 16 ms late": lambda t: shift_markers(t, 0.016),
    "Markers 16 ms early": lambda t: shift_markers(t, -0.016),
    "Markers 35 ms late": lambda t: shift_markers(t, 0.035),
    "Markers 35 ms early": lambda t: shift_markers(t, -0.035),
    "Looking away (two trials of a key, subtracted)": remove_response,
}


def read_epoch_array(epochs: Recording) -> np.ndarray:
    samples = epochs.read(range(len(epochs.ch_names)), 0, epochs.n_times)
    return samples.reshape(len(samples), len(epochs.segments), -1).swapaxes(0, 1)


def replace_samples(epochs: Recording, X: np.ndarray) -> Recording:
    return replace(epochs, read=make_epochs_reader(X))


def apply_fault(
    epochs: Recording,
    fault: Fault,
    band: tuple[float, float],
    channel_pair: tuple[str, str],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the samples `(n_epochs, n_channels, n_times)` with `fault` in every epoch."""
    X, y = read_epoch_array(epochs), np.full(len(epochs.segments), "", object)
    y[epochs.events.segment_index] = epochs.events.label
    return fault(Trials(X, y, epochs.sfreq, band, *map(epochs.ch_names.index, channel_pair), rng))


def score_runs(tables: list[pd.DataFrame]) -> Values:
    errors = [is_confident_error(table).mean() for table in tables]
    return {
        ACCURACY: [is_correct(table).mean() for table in tables],
        CONFIDENT_ERRORS: errors,
        WORST_CONFIDENT_ERRORS: max(errors),
        REJECTED: [(table["reason"] != "").mean() for table in tables],
        WINDOW: [table["seconds"].mean() for table in tables],
    }


def score_faults(
    runs: list[tuple[inion.Decoder, Recording]],
    faults: dict[str, Fault],
    band: tuple[float, float],
    channel_pair: tuple[str, str],
) -> Rows:
    for name, fault in faults.items():
        tables, rng = [], np.random.default_rng(0)
        for decoder, test in runs:
            X = apply_fault(test, fault, band, channel_pair, rng)
            table = decoder.decide(replace_samples(test, X))
            # Without a response, every decision is an error.
            tables.append(table.assign(label=None) if fault is remove_response else table)
        yield name, score_runs(tables)
    pairs = zip(runs, runs[2:] + runs[:2], strict=True)
    yield "Another subject", score_runs([decoder.decide(test) for (decoder, _), (_, test) in pairs])


def fit_keypad(context: Context, **options: Any) -> Iterator[tuple[inion.Decoder, Recording]]:
    """Yield each subject's decoder, fitted on two blocks, and the other three blocks."""
    stimuli = context.get_stimuli_path("ssvep-keypad")
    for (epochs,) in context.read_subjects("ssvep-keypad"):
        decoder = inion.Decoder(stimuli=stimuli, window=1.0, **options)
        decoder.fit(select_blocks(epochs, [0, 1], KEYPAD_TRIAL_SECONDS))
        yield decoder, select_blocks(epochs, context.limit_items([2, 3, 4]))


def measure_keypad(context: Context, method: str = "auto") -> Rows:
    runs = list(fit_keypad(context, method=method, dynamic=method not in ("aetf", "eegnet")))
    yield from score_faults(runs, FAULTS | VEP_FAULTS, *KEYPAD_TARGET)


def fit_imagery(context: Context) -> Iterator[tuple[inion.Decoder, Recording]]:
    """Yield each subject's decoder, fitted on sessions 1-3, with session 4 and with session 5."""
    for sessions in context.read_subjects("mi-graz"):
        decoder = inion.Decoder("mi").fit(sessions[:3])
        yield from ((decoder, session) for session in context.limit_items(sessions[3:5]))


def measure_imagery(context: Context) -> Rows:
    yield from score_faults(list(fit_imagery(context)), FAULTS, *GRAZ_TARGET)


def measure_sliding(context: Context, method: str = "auto") -> Rows:
    """Decode a window every 0.23 s through each 4 s trial, from 0.5 s after its onset."""
    tables = []
    for decoder, test in fit_keypad(context, method=method):
        X = read_epoch_array(test)[test.events.segment_index, :, 128:]
        windows = [
            decoder.decide(trial[None], every=0.23, ch_names=test.ch_names).assign(label=label)
            for trial, label in zip(X, test.events.label, strict=True)
        ]
        tables.append(pd.concat(windows))
    yield "Sliding windows in a steady gaze, fixed 1 s model", score_runs(tables)


def measure_calibration_burst(context: Context, method: str = "auto") -> Rows:
    """Add 0.5 s of muscle activity, at 10 times the RMS, to one trial of a single block."""
    stimuli, rng, losses = context.get_stimuli_path("ssvep-keypad"), np.random.default_rng(0), []
    for (epochs,) in context.read_subjects("ssvep-keypad"):
        decoder = inion.Decoder(method=method, stimuli=stimuli, window=1.0, dynamic=True)
        train = select_blocks(epochs, [0], KEYPAD_TRIAL_SECONDS)
        test = select_blocks(epochs, [1, 2, 3, 4])
        clean_accuracy, X = decoder.fit(train).score(test), read_epoch_array(epochs)
        muscle = Trials(X, np.empty(0), epochs.sfreq, (20, 100), 0, 0, rng).generate_noise(10)
        for trial in context.limit_items(rng.choice(train.events.segment_index, 3, replace=False)):
            corrupted, span = X.copy(), np.s_[trial, :, 80:208]
            corrupted[span] += muscle[span]
            decoder.fit(replace_samples(train, corrupted))
            losses.append(clean_accuracy - decoder.score(test))
    loss, worst = make_percentage("Accuracy lost", LOWER), make_percentage("At worst", NEITHER)
    yield "A burst in one calibration trial", {loss: losses, worst: max(losses)}
