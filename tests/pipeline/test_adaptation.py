"""Invariants of every decoder that adapts online."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import FOUR_KEYS, as_arrays, compute_decision_accuracy

import inion
from inion.core.recording import build_epoched_recording, make_array_reader
from inion.live.sinks.autosave import resume_decoder

CASES = [
    "ssvep, zero-calibration",
    "ssvep, calibrated",
    "mi, zero-calibration",
    "mi, calibrated",
    "erp, calibrated",
]
COLUMNS = ["predicted", "confidence", "seconds", "reason"]


@cache
def build_case(name):
    paradigm, calibration = name.split(", ")
    options = {"stimuli": FOUR_KEYS} if paradigm == "ssvep" else {}
    n_blocks = 3 if paradigm == "ssvep" else 1
    recording = inion.simulate(paradigm, n_blocks, seed=1, signal=1.5, **options)
    decoder = inion.Decoder(paradigm, dynamic=paradigm == "ssvep", **options)
    if calibration == "zero-calibration":
        return decoder.start(256, recording.ch_names), recording
    return decoder.fit(inion.simulate(paradigm, 2, signal=1.5, **options)), recording


def read_samples(recording):
    return recording.read(range(len(recording.ch_names)), 0, recording.n_times).copy()


def stream_recording(decoder, recording, size=100, rows=slice(None)):
    live, events = inion.LiveDecoder(decoder, 256, recording.ch_names), recording.events[rows]
    for label, onset in zip(events.label, events.onset, strict=True):
        live.mark(label, onset)
    chunks = np.split(read_samples(recording), range(size, recording.n_times, size), axis=1)
    return pd.DataFrame([prediction for chunk in chunks for prediction in live.push(chunk)]), live


def assert_predictions_equal(actual, expected):
    pair = (table[COLUMNS].reset_index(drop=True) for table in (actual, expected))
    pd.testing.assert_frame_equal(*pair, check_dtype=False, atol=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_predictions_are_independent_of_labels_and_later_signal(name):
    decoder, recording = build_case(name)
    expected, events, last = decoder.decide(recording), recording.events, 7
    assert not expected.equals(decoder.decide(recording, adapt=False))
    assert_predictions_equal(
        decoder.decide(replace(recording, events=replace(events, label=events.label[::-1]))),
        expected,
    )
    samples, ends = read_samples(recording), decoder.model_.task.tmin + expected["seconds"]
    after = events.sample + np.rint(256 * ends).astype(int)
    samples[:, after[last] :] = np.nan
    if decoder.stimuli:  # the stimulus ends at each decision
        for end, following in zip(after[:last], events.sample[1:], strict=False):
            samples[:, end:following] *= -3
    assert_predictions_equal(
        decoder.decide(replace(recording, read=make_array_reader(samples)))[: last + 1],
        expected[: last + 1],
    )


@pytest.mark.parametrize("name", CASES)
@given(size=st.integers(7, 3000))
@settings(max_examples=2)
def test_live_adaptation_equals_offline_for_any_chunking(name, size):
    decoder, recording = build_case(name)
    assert_predictions_equal(
        stream_recording(decoder, recording, size)[0], decoder.decide(recording)
    )


@pytest.mark.parametrize("name", CASES)
def test_restart_resumes_from_saved_model(name, tmp_path):
    (decoder, recording), path = build_case(name), tmp_path / "adapted.inion"
    stream_recording(decoder, recording, rows=slice(6))[1].save(path, keep_trials=True)
    later = stream_recording(resume_decoder(decoder, path), recording, rows=slice(6, None))[0]
    assert_predictions_equal(later, decoder.decide(recording)[6:])


def test_resume_rejects_different_model(tmp_path):
    build_case("mi, calibrated")[0].save(tmp_path / "other.inion")
    with pytest.raises(inion.InionError, match="another model"):
        resume_decoder(build_case("mi, zero-calibration")[0], tmp_path / "other.inion")


def test_epochs_and_arrays_adapt_only_on_request():
    decoder, recording = build_case("mi, calibrated")
    X, y = as_arrays(recording, 4.0)
    for data in X, build_epoched_recording(X, 256, recording.ch_names, y):
        default, frozen, adapted = (
            decoder.predict_proba(data, adapt=a) for a in (None, False, True)
        )
        assert np.array_equal(default, frozen) and not np.allclose(default, adapted)


def test_rejected_trial_does_not_update_model():
    decoder, recording = build_case("ssvep, calibrated")
    noise = np.random.default_rng(0).normal(size=read_samples(recording).shape)
    decisions, live = stream_recording(decoder, replace(recording, read=make_array_reader(noise)))
    assert decisions["command"].isna().all() and live.model.method is decoder.model_.method


@pytest.mark.parametrize("paradigm", ["state", "sleep"])
def test_sustained_paradigms_reject_adaptation(paradigm):
    with pytest.raises(inion.InionError, match="drift"):
        inion.Decoder(paradigm, adapt=True).fit(inion.simulate(paradigm, 1, sfreq=64))


def test_start_raises_if_method_requires_calibration():
    for decoder in inion.Decoder("erp"), inion.Decoder("ssvep", "etrca", stimuli=FOUR_KEYS):
        with pytest.raises(inion.InionError, match="cannot start without calibration"):
            decoder.start(256, ["O1", "Oz", "O2"])


@pytest.mark.parametrize("method", ["auto", "etrca"])
def test_partial_fit_absorbs_new_marker_delay(method):
    def simulate_delayed(seed, n_blocks):
        recording = inion.simulate("ssvep", n_blocks, seed=seed, stimuli=FOUR_KEYS, signal=1.5)
        return replace(
            recording, events=replace(recording.events, sample=recording.events.sample - 7)
        )

    decoder = inion.Decoder("ssvep", method, window=0.4, stimuli=FOUR_KEYS, adapt=False)
    decoder.fit(inion.simulate(stimuli=FOUR_KEYS, signal=1.5)).partial_fit(simulate_delayed(1, 1))
    assert compute_decision_accuracy(decoder.decide(simulate_delayed(2, 3))) == 1
