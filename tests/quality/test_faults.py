"""Signal faults in simulation are repaired, or else cause no high-confidence errors."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from simulated import CHANNELS, LAYOUT, as_arrays, compute_decision_accuracy

import inion
from inion.core.recording import make_array_reader
from inion.io.simulation import KEYPAD
from inion.preprocessing.channel_faults import detect_channel_faults

LAMPS = {label: inion.Stimulus(hertz) for label, hertz in zip("abc", (13, 17, 21), strict=True)}


@cache
def fit_decoder(paradigm, method="auto"):
    options = {"stimuli": KEYPAD, "dynamic": method == "auto"} if paradigm == "ssvep" else {}
    window = 0.5 if paradigm == "ssvep" else 2.0
    decoder = inion.Decoder(paradigm, method, window=window, adapt=False, **options)
    return decoder.fit(inion.simulate(paradigm, 4, signal=1.5))


@cache
def simulate_session(paradigm, subject=0, strength=1.5):
    return inion.simulate(paradigm, 2, subject, seed=1, signal=strength)


def read_samples(recording):
    return recording.read(range(len(recording.ch_names)), 0, recording.n_times).copy()


def generate_noise(shape, band=(6, 40)):
    sos = signal.butter(4, band, "bandpass", fs=256, output="sos")
    values = signal.sosfilt(sos, np.random.default_rng(0).normal(size=shape))
    return values / values.std()


def make_channel_fault(transform):
    def apply_fault(samples, index):
        samples[index] = transform(
            samples[index], samples[index].std(), np.arange(samples.shape[1]) / 256
        )
        return samples

    return apply_fault


CHANNEL_FAULTS = {
    "noisy": make_channel_fault(lambda x, rms, t: x + 4 * rms * generate_noise(x.shape)),
    "loose": make_channel_fault(lambda x, rms, t: 0.1 * rms * generate_noise(x.shape)),
    "flat": make_channel_fault(lambda x, rms, t: 0 * x),
    "missing": make_channel_fault(lambda x, rms, t: np.nan * x),
    "clipped": make_channel_fault(lambda x, rms, t: np.clip(x, -rms / 2, rms / 2)),
    "pops": make_channel_fault(lambda x, rms, t: x + 60 * rms * np.exp(-(t % 0.2) / 0.1)),
}
GLOBAL_FAULTS = {
    "muscle": lambda x, index: x + 5 * x.std() * generate_noise(x.shape, (20, 100)),
    "only noise": lambda x, index: 10 * generate_noise(x.shape),
    "average reference": lambda x, index: x - x.mean(axis=0),
    "noisy reference": lambda x, index: x + 4 * x.std() * generate_noise(x.shape[1]),
    "swapped": lambda x, index: x[[index, *range(1, index), 0, *range(index + 1, len(x))]],
    "line noise": lambda x, index: x + 30 * x.std() * np.sin(0.389 * np.pi * np.arange(x.shape[1])),
}


def inject_fault(paradigm, fault):
    clean = simulate_session(paradigm)
    index = clean.ch_names.index("Oz" if paradigm == "ssvep" else "C4")
    return replace(clean, read=make_array_reader(fault(read_samples(clean), index)))


def compute_confident_error_rate(table):
    is_error = (table["predicted"] != table["label"]) & (table["reason"] == "")
    return (is_error & (table["confidence"] > 0.9)).mean()


@pytest.mark.parametrize("paradigm", ["ssvep", "mi"])
def test_clean_signal_has_no_rejection_or_warning(paradigm, caplog):
    table = fit_decoder(paradigm).decide(simulate_session(paradigm))
    assert (
        compute_decision_accuracy(table) > 0.9 and (table["reason"] == "").all() and not caplog.text
    )


@pytest.mark.parametrize("paradigm", ["ssvep", "mi"])
@pytest.mark.parametrize("fault", CHANNEL_FAULTS)
def test_faulty_channel_is_reported_and_interpolated(paradigm, fault, caplog):
    table = fit_decoder(paradigm).decide(inject_fault(paradigm, CHANNEL_FAULTS[fault]))
    assert compute_decision_accuracy(table) >= 0.8 and compute_confident_error_rate(table) <= 0.05
    assert f"{'Oz' if paradigm == 'ssvep' else 'C4'} is " in caplog.text


@pytest.mark.parametrize("paradigm", ["ssvep", "mi"])
@pytest.mark.parametrize("fault", GLOBAL_FAULTS)
def test_global_fault_causes_few_confident_errors(paradigm, fault):
    table = fit_decoder(paradigm).decide(inject_fault(paradigm, GLOBAL_FAULTS[fault]))
    assert compute_confident_error_rate(table) <= 0.05
    assert compute_decision_accuracy(table) >= 0.8 or fault in ("muscle", "only noise")


def test_interpolation_ends_when_channel_recovers():
    clean, decoder = simulate_session("mi"), fit_decoder("mi")
    samples, half = read_samples(clean), clean.events.sample[10]
    samples[3, :half] += 50 * generate_noise(half)
    live = inion.LiveDecoder(decoder, 256, clean.ch_names)
    for label, onset in zip(clean.events.label, clean.events.onset, strict=True):
        live.mark(label, onset)
    faults = [decision.faults for decision in live.push(samples)]
    assert faults == [(f"{clean.ch_names[3]} is noisy",)] * 10 + [()] * 10


@pytest.mark.parametrize("method", ["auto", "etrca"])
@pytest.mark.parametrize("shift", [-8, 4])
def test_latency_shift_is_tracked_and_reported(method, shift, caplog):
    clean = simulate_session("ssvep")
    late = replace(clean, events=replace(clean.events, sample=clean.events.sample + shift))
    table = fit_decoder("ssvep", method).decide(late)
    assert compute_decision_accuracy(table) >= 0.85 and compute_confident_error_rate(table) <= 0.05
    reported = int(re.findall(r"([+-]\d+) ms", caplog.text)[-1])
    assert reported == pytest.approx(-1000 * shift / 256, abs=5)


def test_idle_state_is_detected_without_idle_training_trials():
    table = fit_decoder("ssvep").decide(simulate_session("ssvep", strength=0))
    assert (table["reason"] == "nobody is looking").mean() > 0.8
    assert (table["confidence"] > 0.9).mean() <= 0.05


def test_predict_returns_labels_where_decide_abstains(caplog):
    X, _ = as_arrays(simulate_session("ssvep", strength=0), 1.0)
    assert set(fit_decoder("ssvep").predict(X, **LAYOUT)) <= set(KEYPAD)
    assert "guesses" in caplog.text


def test_decide_does_not_modify_decoder():
    decoder, before = fit_decoder("ssvep"), fit_decoder("ssvep").decide(simulate_session("ssvep"))
    decoder.decide(inject_fault("ssvep", GLOBAL_FAULTS["muscle"]), adapt=True)
    assert decoder.decide(simulate_session("ssvep")).equals(before)


def test_sliding_windows_decode_without_stimulus_phase():
    recording = inion.simulate("ssvep", 1, seed=2, signal=4)
    table = (
        inion.Decoder(stimuli=KEYPAD).fit(inion.simulate(signal=4)).decide(recording, every=0.03)
    )
    for label, onset in zip(recording.events.label, recording.events.onset, strict=True):
        table.loc[table["onset"].between(onset + 0.02, onset + 0.25), "label"] = label
    assert compute_decision_accuracy(table[table["label"] != ""]) > 0.8


def test_dynamic_model_slides_full_length_windows():
    decoder = inion.Decoder(stimuli=LAMPS, idle="rest", dynamic=True)
    decoder.fit(inion.simulate(stimuli=LAMPS, idle="rest", signal=2))
    table = decoder.decide(inion.simulate("ssvep", 1, stimuli=LAMPS, signal=0), every=0.25)
    assert (table["seconds"] == 1).all() and (table["predicted"] == "rest").mean() > 0.8


class TestCalibration:
    def test_trial_with_burst_is_dropped(self, caplog):
        (X, y), options = (
            as_arrays(inion.simulate("ssvep", 1, signal=1.5), 1.2),
            {"stimuli": KEYPAD},
        )
        X[3, :, 80:200] += 200 * generate_noise((8, 120), (20, 100))
        decoder = inion.Decoder(window=0.5, **options).fit(X, y, **LAYOUT)
        assert (
            "Left out 1 calibration" in caplog.text
            and decoder.score(simulate_session("ssvep")) > 0.85
        )

    def test_high_amplitude_channel_is_dropped(self):
        X, y = as_arrays(inion.simulate("ssvep", 2), 1.2)
        X[:, 0] += 300 * generate_noise(X[:, 0].shape)
        decoder = inion.Decoder(stimuli=KEYPAD).fit(X, y, **LAYOUT)
        assert set(CHANNELS) - set(decoder.model_.task.ch_names) == {CHANNELS[0]}

    def test_duplicate_recording_does_not_change_validation_estimate(self):
        weak = inion.simulate("mi", 3, signal=0.4)
        once, twice = (inion.Decoder("mi").fit([weak] * n).summary() for n in (1, 2))
        assert once == twice

    def test_one_recording_per_class_gives_no_validation_estimate(self, caplog):
        def simulate_single_class(label, seed):
            recording = inion.simulate("mi", 1, seed=seed, signal=0)
            return replace(recording, events=replace(recording.events, label=np.full(10, label)))

        decoder = inion.Decoder("mi").fit(
            [simulate_single_class("a", 0), simulate_single_class("b", 1)]
        )
        assert "Expect" not in decoder.summary() and "cannot be estimated" in caplog.text

    def test_summary_reports_chance_level(self):
        summary = inion.Decoder("mi").fit(inion.simulate("mi", 4, signal=0)).summary()
        assert "no better than chance (50%)" in summary and "Expect" not in summary


@given(scale=st.floats(1e-6, 1e3), offset=st.floats(-1e4, 1e4), index=st.integers(0, 7))
@settings(max_examples=10)
def test_channel_fault_detection_is_invariant_to_scale_and_offset(scale, offset, index):
    second = read_samples(simulate_session("ssvep"))[:, :256]
    for fault_type in "noisy", "flat", "missing", "clipped":
        fault = make_channel_fault(lambda x, rms, t: x + 30 * rms * generate_noise(x.shape))
        detected = detect_channel_faults(
            scale
            * (
                (fault if fault_type == "noisy" else CHANNEL_FAULTS[fault_type])(
                    second.copy(), index
                )
                + offset
            ),
            256,
        )
        assert detected[index] == fault_type and (np.delete(detected, index) == "").all()
