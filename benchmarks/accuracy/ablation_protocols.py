"""The protocols on which heuristics are ablated: real recordings with simulated faults."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

import inion
from benchmarks.accuracy import faults, imagery, visual
from benchmarks.accuracy.trials import KEYPAD_TRIAL_SECONDS, select_blocks, select_trials
from benchmarks.harness.context import Context
from inion.core.recording import Recording

Run = Callable[[], pd.DataFrame]  # decodes one subject or session
Protocol = Callable[[Context], list[Run]]

MOTOR_CHANNELS = ["FC3", "FCz", "FC4", "C3", "Cz", "C4", "CP3", "CP4"]


@cache
def fit_keypad(context: Context) -> list[tuple[inion.Decoder, Recording]]:
    return list(faults.fit_keypad(context, dynamic=True))


@cache
def fit_graz(context: Context) -> list[tuple[inion.Decoder, Recording]]:
    return list(faults.fit_imagery(context))


def remove_labels(recording: Recording) -> Recording:
    """Make every decision an error, for trials without a response."""
    labels = np.full(len(recording.events), "none")
    return replace(recording, events=replace(recording.events, label=labels))


def simulate_fault(
    context: Context, paradigm: str, fault: faults.Fault, faulty_range: tuple[float, float] = (0, 1)
) -> Iterator[tuple[inion.Decoder, Recording]]:
    """Yield decoders and test data with `fault` in `faulty_range`, in fractions of the trials."""
    fit_decoders, (band, pair) = {
        "ssvep": (fit_keypad, faults.KEYPAD_TARGET),
        "mi": (fit_graz, faults.GRAZ_TARGET),
    }[paradigm]
    rng = np.random.default_rng(0)
    for decoder, test in fit_decoders(context):
        X = faults.apply_fault(test, fault, band, pair, rng).copy()
        progress = np.arange(len(test.events)) / len(test.events)
        clean = test.events.segment_index[
            (progress < faulty_range[0]) | (progress >= faulty_range[1])
        ]
        X[clean] = faults.read_epoch_array(test)[clean]
        test = faults.replace_samples(test, X)
        yield decoder, remove_labels(test) if fault is faults.remove_response else test


def build_fault_runs(
    context: Context,
    paradigm: str,
    fault: faults.Fault,
    faulty_range: tuple[float, float] = (0, 1),
    adapt: bool = False,
) -> list[Run]:
    pairs = simulate_fault(context, paradigm, fault, faulty_range)
    return [partial(decoder.decide, test, adapt=adapt) for decoder, test in pairs]


def build_mirror_swap_runs(context: Context) -> list[Run]:
    """Fit on PhysioNet's runs 4 and 8, on 8 channels, and decode run 12 with C3 and C4 swapped."""
    runs = []
    for *train, test in imagery.read_physionet(context, channels=MOTOR_CHANNELS):
        names = tuple({"C3": "C4", "C4": "C3"}.get(name, name) for name in test.ch_names)
        decoder = imagery.fit_decoder(train)
        runs.append(partial(decoder.decide, replace(test, ch_names=names), adapt=False))
    return runs


def build_zero_calibration_runs(context: Context, paradigm: str = "ssvep") -> list[Run]:
    """Decode each subject's first 60 trials without labels."""
    name, n_trials = {"ssvep": visual.KEYPAD, "cvep": "cvep"}[paradigm], context.choose_size(60, 4)
    return [
        partial(
            visual.decode_without_calibration,
            select_trials(epochs, slice(n_trials)),
            paradigm,
            context.get_stimuli_path(name),
        )
        for (epochs,) in context.read_subjects(name)
    ]


def build_first_trial_runs(context: Context, fault: faults.Fault) -> list[Run]:
    """Decode each of 12 faulty keypad trials as the first one after calibration."""

    def decode_separately(decoder: inion.Decoder, test: Recording) -> pd.DataFrame:
        rows = np.array(context.limit_items(range(12)))
        return pd.concat(decoder.decide(select_trials(test, row)) for row in rows[:, None])

    return [partial(decode_separately, *pair) for pair in simulate_fault(context, "ssvep", fault)]


def build_faulty_start_runs(
    context: Context, fault: faults.Fault, n_faulty: int, n_clean: int = 0
) -> list[Run]:
    """Start without calibration on `n_faulty` keypad trials with `fault`, then `n_clean` without.

    If `n_clean` is positive, only the clean trials are scored.
    """
    stimuli, rng = context.get_stimuli_path(visual.KEYPAD), np.random.default_rng(0)
    n_faulty, n_clean = (context.choose_size(n, min(n, 2)) for n in (n_faulty, n_clean))

    def decode_trials(test: Recording) -> pd.DataFrame:
        table = visual.decode_without_calibration(test, "ssvep", stimuli)
        return table[-n_clean:] if n_clean else table

    runs = []
    for (epochs,) in context.read_subjects(visual.KEYPAD):
        X, rows = faults.read_epoch_array(epochs).copy(), epochs.events.segment_index[:n_faulty]
        X[rows] = faults.apply_fault(epochs, fault, *faults.KEYPAD_TARGET, rng)[rows]
        test = select_trials(faults.replace_samples(epochs, X), slice(n_faulty + n_clean))
        has_no_response = fault is faults.remove_response and not n_clean
        runs.append(partial(decode_trials, remove_labels(test) if has_no_response else test))
    return runs


def build_repeated_key_runs(context: Context) -> list[Run]:
    """Adapt on one key's 3 test trials, repeated 33 times, then score 22 trials of other keys."""

    def decode_trials(decoder: inion.Decoder, test: Recording) -> pd.DataFrame:
        events = test.events
        is_repeated = events.label == events.label[0]
        repeated = np.tile(np.flatnonzero(is_repeated), context.choose_size(33, 1))
        rows = np.r_[repeated, np.flatnonzero(~is_repeated)[: context.choose_size(22, 2)]]
        X = faults.read_epoch_array(test)[events.segment_index[rows]]
        table = decoder.decide(X, ch_names=test.ch_names, adapt=True)
        return table.assign(label=events.label[rows])[len(repeated) :]

    return [partial(decode_trials, *pair) for pair in fit_keypad(context)]


def build_single_class_start_runs(context: Context) -> list[Run]:
    """Start without calibration on one class's trials of PhysioNet, on 8 channels."""
    return [
        partial(
            imagery.start_decoder(runs).decide,
            [replace(run, events=run.events[run.events.label == label]) for run in runs],
            adapt=True,
        )
        for runs in imagery.read_physionet(context, channels=MOTOR_CHANNELS)
        for label in ("left", "right")
    ]


def build_other_subject_runs(context: Context) -> list[Run]:
    """Adapt each keypad decoder on another subject, which stands for an outdated calibration."""
    pairs = fit_keypad(context)
    tests = [test for _, test in pairs[2:] + pairs[:2]]
    return [
        partial(decoder.decide, test, adapt=True)
        for (decoder, _), test in zip(pairs, tests, strict=True)
    ]


def build_single_class_runs(context: Context) -> list[Run]:
    """Fit on the first half of Graz session 4 or 5, and adapt on one class of its second half."""
    return [
        partial(decoder.decide, imagery.concatenate_class_trials(test, label), adapt=True)
        for decoder, test in imagery.fit_first_halves(context)
        for label in ("left", "right")
    ]


def build_later_session_runs(context: Context) -> list[Run]:
    """Fit on Graz session 1, and adapt on sessions 2-5."""
    return [
        partial(
            imagery.fit_decoder(sessions[0]).decide, context.limit_items(sessions[1:]), adapt=True
        )
        for sessions in context.read_subjects("mi-graz")
    ]


def build_network_runs(context: Context) -> list[Run]:
    """Fit AETF at 0.3 s on one keypad block, and decode the other four."""
    options = {"stimuli": context.get_stimuli_path(visual.KEYPAD), "window": 0.3}
    settings, runs = context.choose_size(None, {"steps": 10}), []
    for (epochs,) in context.read_subjects(visual.KEYPAD):
        decoder = inion.Decoder(method="aetf", settings=settings, **options)
        decoder.fit(select_blocks(epochs, [0], KEYPAD_TRIAL_SECONDS))
        runs.append(partial(decoder.decide, select_blocks(epochs, [1, 2, 3, 4])))
    return runs


def add_muscle_bursts(trials: faults.Trials) -> np.ndarray:
    """Add muscle activity of 5 times the RMS to every fifth trial."""
    is_faulty = np.arange(len(trials.X))[:, None, None] % 5 == 0
    return trials.X + is_faulty * trials.generate_noise(5, (20, 0.45 * trials.sfreq))


def add_noise_to_half_of_channels(trials: faults.Trials) -> np.ndarray:
    return trials.X + (np.arange(trials.X.shape[1])[:, None] % 2 == 0) * trials.generate_noise(3)


def define_protocol(paradigm: str, fault: faults.Fault, **options: Any) -> Protocol:
    return partial(build_fault_runs, paradigm=paradigm, fault=fault, **options)


LATE_MARKERS = partial(faults.shift_markers, seconds=0.035)

PROTOCOLS: dict[str, Protocol] = {
    "graz-muscle-bursts": define_protocol("mi", add_muscle_bursts),
    "graz-muscle": define_protocol("mi", faults.FAULTS["Muscle on all channels, above 20 Hz, 5×"]),
    "graz-half-gain": define_protocol("mi", faults.FAULTS["One channel at half its gain"]),
    "graz-noisy": define_protocol("mi", faults.FAULTS["In-band noise on one channel, 3×"]),
    "graz-line-noise": define_protocol("mi", faults.add_line_noise),
    "graz-clipped": define_protocol("mi", faults.clip_channel),
    "graz-swap": define_protocol("mi", faults.swap_channels),
    "physionet-swap": build_mirror_swap_runs,
    "keypad": define_protocol("ssvep", faults.FAULTS["No fault"]),
    "keypad-half-noisy": define_protocol("ssvep", add_noise_to_half_of_channels),
    "keypad-idle": define_protocol("ssvep", faults.remove_response),
    "keypad-jump": define_protocol("ssvep", LATE_MARKERS, faulty_range=(0.4, 1)),
    "keypad-first": partial(build_first_trial_runs, fault=LATE_MARKERS),
    "keypad-aetf": build_network_runs,
    "graz-single-class": build_single_class_runs,
    "graz-later-sessions": build_later_session_runs,
    "physionet-single-class": build_single_class_start_runs,
    "keypad-idle-start": partial(
        build_faulty_start_runs, fault=faults.remove_response, n_faulty=20
    ),
    "keypad-after-idle-start": partial(
        build_faulty_start_runs, fault=faults.remove_response, n_faulty=20, n_clean=30
    ),
    "keypad-early-start": partial(
        build_faulty_start_runs, fault=partial(faults.shift_markers, seconds=-0.06), n_faulty=30
    ),
    "keypad-repeated-key": build_repeated_key_runs,
    "keypad-other-subject": build_other_subject_runs,
    "cvep-zero-calibration": partial(build_zero_calibration_runs, paradigm="cvep"),
    "keypad-zero-calibration": build_zero_calibration_runs,
}
