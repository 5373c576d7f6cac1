"""Scenarios that produce decision tables through the public API."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np
import pandas as pd

import inion
from benchmarks.reference.sessions import (
    Session,
    read_session,
    simulate_session,
    stream_session,
    tabulate_decisions,
)
from inion.io.simulation import CODES, KEYPAD


class Directories(NamedTuple):
    data: Path
    temporary: Path


Tables = Iterator[tuple[str, pd.DataFrame]]
Scenario = Callable[[Directories], Tables]
SCENARIOS: dict[str, Scenario] = {}
KEYS = dict(list(KEYPAD.items())[:6])
SYMBOLS = list("ABCDEF")


def register_scenario(function: Scenario) -> Scenario:
    SCENARIOS[function.__name__.removeprefix("run_").replace("_", "-")] = function
    return function


def make_prior(labels: Sequence[str]) -> Callable[[Sequence[str]], dict[str, float]]:
    """Return a prior that depends on the length of the history and on its last command."""

    def compute_prior(history: Sequence[str]) -> dict[str, float]:
        likely = {labels[len(history) % len(labels)], *list(history)[-1:]}
        return {label: 5.0 if label in likely else 1.0 for label in labels}

    return compute_prior


def decode_live(decoder: Any, session: Session, **options: Any) -> pd.DataFrame:
    """Stream `session` with a dropout of 0.4 s at 45% of its length."""
    start = 0.45 * session.samples.shape[1] / session.sfreq
    live = inion.LiveDecoder(decoder, session.sfreq, session.ch_names, **options)
    return stream_session(live, session, dropout=(start, start + 0.4))


def decode_modes(
    decoder: Any,
    session: Session,
    prefix: str = "",
    modes: Sequence[bool | None] = (False, True),
    **options: Any,
) -> Tables:
    """Decode offline and live, for each value of `adapt` in `modes`."""
    for adapt in modes:
        name = prefix + {False: "frozen", True: "adapting", None: "default"}[adapt]
        yield f"{name}-offline", decoder.decide(session.to_raw(), adapt=adapt, **options)
        yield f"{name}-live", decode_live(decoder, session, adapt=adapt, **options)


def inject_faults(session: Session, channel: int, neighbour: int) -> Session:
    """Inject ten faults one after another, with clean signal before and after them."""
    rng, scale = np.random.default_rng(0), session.samples.std()
    rows = np.arange(len(session.ch_names))
    mask, swapped = (rows == channel)[:, None], rows.copy()
    swapped[[channel, neighbour]] = neighbour, channel
    faults = [
        lambda X: X + mask * 8 * scale * rng.normal(size=X.shape),
        lambda X: np.where(mask, 0.0, X),
        lambda X: np.where(mask, np.nan, X),
        lambda X: np.where(mask, np.minimum(X, 0), X),
        lambda X: X[swapped],
        lambda X: X - X.mean(axis=0),
        lambda X: X + 10 * scale * rng.normal(size=X.shape[1]),
        lambda X: X + 20 * scale * np.sin(2 * np.pi * 49.8 * np.arange(X.shape[1]) / session.sfreq),
        lambda X: X + 6 * scale * np.diff(rng.normal(size=X.shape), prepend=0),
        lambda X: X * np.nan,
    ]
    edges = np.linspace(0.1, 0.9, len(faults) + 1) * session.samples.shape[1] / session.sfreq
    for fault, start, stop in zip(faults, edges, edges[1:], strict=False):
        session = session.inject_fault(fault, start, stop)
    return session


@cache
def simulate_keys(n_blocks: int, seed: int, **options: Any) -> Session:
    return simulate_session("ssvep", n_blocks, seed, **{"stimuli": KEYS, "signal": 0.6} | options)


@cache
def fit_keys(method: str = "auto", dynamic: bool = False) -> Any:
    decoder = inion.Decoder("ssvep", method, stimuli=KEYS, window=0.8, dynamic=dynamic)
    return decoder.fit(simulate_keys(3, 0).to_raw())


@register_scenario
def run_ssvep_fixed(directories: Directories) -> Tables:
    decoder, session = fit_keys(), simulate_keys(2, 1)
    yield from decode_modes(decoder, session)
    yield from decode_modes(decoder, simulate_keys(1, 2, sfreq=500.0), "resampled-", [True])
    epochs = session.to_epochs(0, 1.2)
    yield "epochs", decoder.decide(epochs)
    yield "epochs-adapting", decoder.decide(epochs, adapt=True)
    yield "epochs-without-padding", decoder.decide(session.to_epochs(0.1, 1.0))
    yield "array", pd.DataFrame(decoder.predict_proba(epochs.get_data()))
    yield "predict", pd.DataFrame({"predicted": decoder.predict(epochs)})
    yield "two-recordings", decoder.decide([session.to_raw(), simulate_keys(1, 3).to_raw()])
    yield from decode_modes(decoder, session.crop_end(8.0), "truncated-", [True])
    yield from decode_modes(decoder, session.crop_end(9.0), "sliding-", [None], every=0.25)


@register_scenario
def run_ssvep_methods(directories: Directories) -> Tables:
    session = simulate_keys(1, 1)
    for method in "etrca", "tdca", "fbcca", "spectral", "riemann":
        decoder = fit_keys(method, dynamic=method in ("etrca", "spectral"))
        yield from decode_modes(decoder, session, f"{method}-", [None])
    yield "etrca-sliding", fit_keys("etrca", dynamic=True).decide(session.to_raw(), every=0.5)


@register_scenario
def run_ssvep_dynamic(directories: Directories) -> Tables:
    decoder, session = fit_keys(dynamic=True), simulate_keys(2, 1)
    yield from decode_modes(decoder, session)
    yield from decode_modes(decoder, session, "prior-", prior=make_prior(list(KEYS)))
    yield "array", pd.DataFrame(decoder.predict_proba(session.to_epochs(0, 1.2).get_data()))
    short = session.crop_end(8.0)
    overlapping = pd.concat([short.events, short.shift_events(0.25).events]).sort_values("onset")
    yield from decode_modes(decoder, replace(short, events=overlapping), "overlapping-", [True])


@register_scenario
def run_ssvep_live(directories: Directories) -> Tables:
    decoder, session = fit_keys(dynamic=True), simulate_keys(2, 1)
    live = inion.LiveDecoder(decoder)
    yield "corrections", stream_session(live, session, corrections={3: 0, 7: 2, 9: 50})
    live.save(directories.temporary / "adapted.inion")
    short = simulate_keys(1, 2)
    yield "saved", inion.load(directories.temporary / "adapted.inion").decide(short.to_raw())
    yield "adapted-decoder", live.decoder.decide(short.to_raw(), adapt=False)
    yield "late-markers", stream_session(inion.LiveDecoder(decoder), short, marker_lag=1.7)
    yield "no-timestamps", stream_session(inion.LiveDecoder(decoder), short, with_timestamps=False)
    yield "wrong-rate", stream_session(inion.LiveDecoder(decoder, 270.0, every=0.5), short)
    options = {"delay": 0.02, "events": list(KEYS)[:4], "bad_channels": ["Oz"]}
    yield "options", decode_live(decoder, short, **options)
    live, start = inion.LiveDecoder(decoder, events="go"), round(2 * short.sfreq)
    decisions = live.push(short.samples[:, :start]) + live.mark("go")
    decisions += live.mark("go", 2.5, "dropped frame") + live.push(short.samples[:, start:])
    decisions += live.mark("go", -5.0) + live.mark("go", 500.0) + live.flush()
    yield "marker-faults", tabulate_decisions(decisions)


@register_scenario
def run_ssvep_zero_calibration(directories: Directories) -> Tables:
    session = simulate_keys(4, 1, signal=1.0)
    layout = session.sfreq, session.ch_names
    decoder = inion.Decoder("ssvep", stimuli=KEYS).start(*layout)
    yield from decode_modes(decoder, session, modes=[True])
    yield "frozen", decoder.decide(session.crop_end(12).to_raw(), adapt=False)
    others = [inion.simulate("ssvep", 2, person, stimuli=KEYS) for person in (1, 2)]
    population = inion.Decoder("ssvep", "response", stimuli=KEYS).fit(others)
    decoder = inion.Decoder("ssvep", pretrained=population, window=0.8).start(*layout)
    yield "pretrained", decoder.decide(session.crop_end(16).to_raw())


@register_scenario
def run_ssvep_idle(directories: Directories) -> Tables:
    session = simulate_keys(2, 1, idle="rest")
    decoder = inion.Decoder("ssvep", stimuli=KEYS, idle="rest", window=0.8, dynamic=True)
    decoder.fit(simulate_keys(3, 0, idle="rest").to_raw())
    yield from decode_modes(decoder, session)
    prior, short = make_prior(list(KEYS)), session.crop_end(16)
    yield "prior", decoder.decide(session.to_raw(), prior=prior)
    yield from decode_modes(fit_keys(), session, "no-idle-class-", [True], events=[*KEYS, "rest"])
    yield "commands", decoder.commands(short.to_raw(), prior=prior)
    yield "commands-live", decode_live(decoder, short, self_paced=True, prior=prior)
    yield "commands-no-idle-class", fit_keys().commands(short.to_raw(), false_per_minute=2)


@register_scenario
def run_ssvep_faults(directories: Directories) -> Tables:
    session = inject_faults(simulate_keys(5, 1), channel=2, neighbour=7)
    yield from decode_modes(fit_keys(dynamic=True), session)
    yield "fixed", fit_keys().decide(session.to_raw(), adapt=False)
    raw = simulate_keys(1, 1).to_raw()
    raw.info["bads"] = ["Oz"]
    yield "marked-bad", fit_keys().decide(raw)
    yield "other-subject", fit_keys().decide(simulate_keys(2, 1, person=3).to_raw())
    calibration = simulate_keys(3, 0).inject_fault(lambda X: 30 * X, 5.8, 6.2)
    decoder = inion.Decoder("ssvep", stimuli=KEYS, window=0.8).fit(calibration.to_raw())
    yield "calibration-burst", decoder.decide(simulate_keys(1, 1).to_raw())


@register_scenario
def run_rejections(directories: Directories) -> Tables:
    """Decode signal far from the calibration, which ends in a `reason` for low quality."""
    rng = np.random.default_rng(0)

    def add_noise_to_all(X: np.ndarray) -> np.ndarray:
        return X + 30 * X.std(axis=1, keepdims=True) * rng.normal(size=X.shape)

    def add_noise_to_half(X: np.ndarray) -> np.ndarray:
        X[::2] += 30 * X.std() * rng.normal(size=X[::2].shape)
        return X

    imagery = inion.Decoder("mi", "smr").fit(simulate_session("mi", 2, sfreq=128.0).to_raw())
    variants = {
        "ssvep": (fit_keys(dynamic=True), simulate_keys(2, 1)),
        "mi": (imagery, simulate_session("mi", 1, 1, sfreq=128.0)),
    }
    for fault in add_noise_to_all, add_noise_to_half:
        for name, (decoder, session) in variants.items():
            faulty = session.inject_fault(fault, 5, 40)
            yield from decode_modes(decoder, faulty, f"{name}-{fault.__name__}-", [True])
        faulty = simulate_selections(2, 1).inject_fault(fault, 0, 12)
        path = faulty.write_files(directories.temporary / "flashes.edf")
        yield f"erp-{fault.__name__}-offline", fit_erp().select(path)
        yield f"erp-{fault.__name__}-live", stream_session(inion.LiveSelector(fit_erp()), faulty)


@register_scenario
def run_ssvep_marker_delay(directories: Directories) -> Tables:
    early, late = (simulate_keys(2, 1).shift_events(seconds) for seconds in (-0.035, 0.02))
    yield from decode_modes(fit_keys(dynamic=True), early, "early-")
    yield from decode_modes(fit_keys(), late, "late-", [False])
    yield "epochs", fit_keys().decide(late.to_epochs(0, 0.95))


@register_scenario
def run_cvep(directories: Directories) -> Tables:
    codes = dict(list(CODES.items())[:5])
    calibration, session = (
        simulate_session("cvep", 2, seed, stimuli=codes, signal=0.5) for seed in (0, 1)
    )
    decoder = inion.Decoder("cvep", stimuli=codes, dynamic=True).fit(calibration.to_raw())
    yield from decode_modes(decoder, session)
    decoder = inion.Decoder("cvep", stimuli=codes).start(session.sfreq, session.ch_names)
    yield from decode_modes(decoder, session.crop_end(17), "zero-calibration-", [True])


@cache
def fit_erp() -> Any:
    return inion.Decoder("erp").fit(simulate_session("erp", 4).to_raw())


def simulate_selections(n_blocks: int, seed: int, signal: float = 1.0) -> Session:
    """Label each block of 48 flashes as a selection among `SYMBOLS`, flashed one at a time."""
    session = simulate_session("erp", n_blocks, seed, signal=signal)
    numbers = np.arange(len(session.events)) // 48
    is_target = (session.events["trial_type"] == "target").to_numpy()
    offsets = np.where(is_target, 0, 1 + np.cumsum(~is_target) % 5)
    flashed = np.array(SYMBOLS)[(numbers + offsets) % len(SYMBOLS)]
    return replace(session, events=session.events.assign(flashed=flashed, selection=numbers + 1))


@register_scenario
def run_erp_flashes(directories: Directories) -> Tables:
    session = simulate_session("erp", 2, 1)
    yield from decode_modes(fit_erp(), session)
    yield from decode_modes(fit_erp(), inject_faults(session, 4, 0), "faults-", [True])
    epochs = session.to_epochs(0, 0.8)
    yield "epochs", fit_erp().decide(epochs)
    yield "array", pd.DataFrame(fit_erp().predict_proba(epochs.get_data(), start=0))


@register_scenario
def run_erp_selections(directories: Directories) -> Tables:
    decoder, clean = fit_erp(), simulate_selections(4, 1, signal=0.7)
    variants = {
        "frozen": (clean, {"adapt": False}),
        "adapting": (clean, {"adapt": True}),
        "prior": (clean, {"prior": make_prior(SYMBOLS), "symbols": SYMBOLS, "threshold": 0.9}),
        "all-flashes": (clean.crop_end(16), {"threshold": 1}),
        "faults": (inject_faults(clean, 4, 0), {}),
        "missing-signal": (clean.crop_end(24).inject_fault(lambda X: X * np.nan, 0, 13), {}),
        "idle": (simulate_selections(2, 2, signal=0.0), {}),
    }
    for name, (session, options) in variants.items():
        if np.isfinite(session.samples).all():  # EDF cannot store NaN
            path = session.write_files(directories.temporary / f"{name}.edf")
            yield f"{name}-offline", decoder.select(path, **options)
        live = inion.LiveSelector(decoder, session.sfreq, session.ch_names, **options)
        yield f"{name}-live", stream_session(live, session, dropout=(12.5, 12.9))
    live = inion.LiveSelector(decoder)
    yield "corrections", stream_session(live, clean, corrections={1: 0, 3: 1})
    yield "adapted-decoder", live.decoder.decide(clean.crop_end(6).to_raw(), adapt=False)
    markers = simulate_session("erp", 1, 1).crop_end(6)
    yield "plain-markers", stream_session(inion.LiveSelector(decoder), markers)


@register_scenario
def run_imagery(directories: Directories) -> Tables:
    session = simulate_session("mi", 2, 1, sfreq=128.0)
    calibration = simulate_session("mi", 3, sfreq=128.0).to_raw()
    decoder = inion.Decoder("mi").fit(calibration)
    yield from decode_modes(decoder, session)
    yield from decode_modes(decoder, inject_faults(session, 2, 4), "faults-", [True])
    yield "prior", decoder.decide(session.to_raw(), prior=make_prior(["left", "right"]))
    decoder = inion.Decoder("mi").start(session.sfreq, session.ch_names)
    yield from decode_modes(decoder, session, "zero-calibration-", [True])
    decoder = inion.Decoder("mi", "riemann").fit(calibration, channels=["C3", "Cz", "C4"])
    yield from decode_modes(decoder, inject_faults(session, 2, 4), "three-channels-", [True])


@register_scenario
def run_imagery_continuous(directories: Directories) -> Tables:
    calibration = simulate_session("mi", 3, sfreq=128.0, signal=2.0)
    session = simulate_session("mi", 1, 1, sfreq=128.0, signal=2.0).crop_end(32)
    decoder = inion.Decoder("mi", "smr", window=1.0).fit(calibration.to_raw())
    yield "control", decode_live(decoder, session.crop_end(12), control=True)
    yield from decode_modes(decoder, session, "sliding-", [True], every=0.5)
    # The simulator has no rest class for imagery: relabel trials in which no rhythm is attenuated.
    cues, sfreq = calibration.events, calibration.sfreq
    rest = cues[cues["trial_type"] == "left"].index[::2]
    samples, rng = calibration.samples.copy(), np.random.default_rng(0)
    right_starts = np.rint(cues[cues["trial_type"] == "right"]["onset"] * sfreq).astype(int)
    for start in np.rint(cues["onset"][rest] * sfreq).astype(int):
        source = rng.choice(right_starts)
        samples[[1, 4, 6], start : start + 640] = samples[[1, 4, 6], source : source + 640]
    cues = cues.assign(trial_type=cues["trial_type"].mask(cues.index.isin(rest), "rest"))
    decoder = inion.Decoder("mi", "riemann", window=2.0, idle="rest")
    decoder.fit(replace(calibration, samples=samples, events=cues).to_raw())
    yield "commands", decoder.commands(session.to_raw(), false_per_minute=2)
    options = {"self_paced": True, "false_per_minute": 2}
    yield "commands-live", decode_live(decoder, session, **options)
    yield "commands-control", decode_live(decoder, session.crop_end(8), control=True, **options)


@register_scenario
def run_state(directories: Directories) -> Tables:
    decoder = inion.Decoder("state").fit(simulate_session("state", 3, sfreq=128.0).to_raw())
    session = simulate_session("state", 2, 1, sfreq=128.0)
    yield from decode_modes(decoder, session, "labelled-", [None])
    yield from decode_modes(decoder, session.drop_events(), "unlabelled-", [None])
    yield from decode_modes(decoder, inject_faults(session, 2, 5), "faults-", [None], every=2.0)


@register_scenario
def run_sleep(directories: Directories) -> Tables:
    decoder = inion.Decoder("sleep").fit(simulate_session("sleep", 2, sfreq=100.0).to_raw())
    session = simulate_session("sleep", 1, 1, sfreq=100.0, signal=0.5)
    yield from decode_modes(decoder, session, "labelled-", [None])
    yield from decode_modes(decoder, session.drop_events(), "unlabelled-", [None])
    yield from decode_modes(decoder, session, "sliding-", [None], every=30.0)
    yield "epochs", decoder.decide(session.to_epochs(0, 30))


@register_scenario
def run_partial_fit(directories: Directories) -> Tables:
    options = {"ssvep": {"stimuli": KEYS}, "mi": {}, "erp": {}}
    for paradigm, method in ("ssvep", "auto"), ("ssvep", "etrca"), ("mi", "smr"), ("erp", "auto"):
        first, second, third = (
            simulate_session(paradigm, n_blocks, seed, sfreq=128.0, **options[paradigm])
            for seed, n_blocks in enumerate((3, 2, 1))
        )
        decoder = inion.Decoder(paradigm, method, **options[paradigm]).partial_fit(first.to_raw())
        decoder.partial_fit(second.shift_events(0.02).to_raw())
        yield f"{paradigm}-{method}", decoder.decide(third.shift_events(0.02).to_raw())


@register_scenario
def run_onnx(directories: Directories) -> Tables:
    variants = {
        "ssvep": (fit_keys("etrca"), inject_faults(simulate_keys(3, 1), 2, 7).shift_events(0.02)),
        "erp": (fit_erp(), simulate_session("erp", 1, 1)),
    }
    for name, (decoder, session) in variants.items():
        path = directories.temporary / f"{name}.onnx"
        inion.export(decoder, path)
        yield name, decode_live(path, session)


@register_scenario
def run_evaluate(directories: Directories) -> Tables:
    variants = {
        "ssvep": (3, 1, {"stimuli": KEYS, "signal": 0.6}, {"stimuli": KEYS, "dynamic": True}),
        "mi": (3, 1, {"sfreq": 128.0}, {"method": "smr", "adapt": True}),
        "erp": (4, 1, {"sfreq": 128.0}, {"split": "time", "test": 60}),
        "state": (1, 3, {"sfreq": 128.0}, {"method": "riemann"}),
    }
    for paradigm, (n_blocks, n_subjects, simulation, options) in variants.items():
        data = [inion.simulate(paradigm, n_blocks, i, **simulation) for i in range(n_subjects)]
        evaluation = inion.evaluate(data, paradigm=paradigm, n_jobs=1, **options)
        yield f"{paradigm}-decisions", evaluation.decisions
        yield f"{paradigm}-summary", evaluation.summary


@register_scenario
def run_real_keypad(directories: Directories) -> Tables:
    data = directories.data
    stimuli = data / "ssvep-keypad/stimuli.csv"
    decoder = inion.Decoder("ssvep", stimuli=stimuli, dynamic=True)
    decoder.fit(data / "awkward/calibration.edf")
    yield from decode_modes(decoder, read_session(data / "awkward/same/clean.edf"), modes=[True])
    for name in "paused.edf", "nan-span_raw.fif":
        yield name, decoder.decide(data / "awkward/same" / name, adapt=False)
    epochs = mne.read_epochs(data / "ssvep-keypad/sub-01_epo.fif")[:20]
    decoder = inion.Decoder("ssvep", stimuli=stimuli, adapt=True)
    yield "zero-calibration", decoder.start(epochs.info["sfreq"], epochs.ch_names).decide(epochs)


@register_scenario
def run_real_idle(directories: Directories) -> Tables:
    directory = directories.data / "ssvep-idle"
    first, second = sorted((directory / "subject03").glob("*_raw.fif"))
    options = {"stimuli": directory / "stimuli.csv", "idle": "1", "tmin": 2.0, "window": 2.0}
    decoder = inion.Decoder("ssvep", **options).fit(first)
    yield "cued", decoder.decide(second)
    session = read_session(second).crop_end(110)
    yield "commands", decoder.commands(session.to_raw())
    yield "commands-live", decode_live(decoder, session, self_paced=True)


@register_scenario
def run_real_letters(directories: Directories) -> Tables:
    first, second = (directories.data / f"erp-letters/sub-07_run-{run}.edf" for run in (1, 2))
    decoder, session = inion.Decoder("erp").fit(first), read_session(second).crop_end(60)
    yield "offline", decoder.select(second)
    live = inion.LiveSelector(decoder, session.sfreq, session.ch_names)
    yield "live", stream_session(live, session, dropout=(25.0, 25.3))


@register_scenario
def run_real_imagery(directories: Directories) -> Tables:
    pattern = str(directories.data / "mi-graz/sub-04_ses-{}_epo.fif")
    first, second = (mne.read_epochs(pattern.format(session))[:40] for session in (3, 4))
    decoder = inion.Decoder("mi").fit(first)
    yield "frozen", decoder.decide(second)
    yield "adapting", decoder.decide(second, adapt=True)


@register_scenario
def run_real_sleep(directories: Directories) -> Tables:
    *calibration, test = sorted((directories.data / "sleep-excerpts").glob("*.edf"))[:3]
    yield "offline", inion.Decoder("sleep").fit(calibration).decide(test)


@register_scenario
def run_real_person(directories: Directories) -> Tables:
    directory = directories.data / "person-epilepsy"
    groups = pd.read_csv(directory / "participants.tsv", sep="\t").groupby("group")
    paths = [
        directory / f"{name}.edf"
        for names in zip(*(rows["participant_id"][:6] for _, rows in groups), strict=True)
        for name in names
    ]
    decoder = inion.Decoder("person", target="group").fit(paths[:8])
    yield "offline", decoder.decide(paths[8:])
    yield "probabilities", pd.DataFrame(decoder.predict_proba(paths[8:]))
