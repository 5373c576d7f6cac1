"""The runner's rules: when the state changes, what it emits, and how a policy extends it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pipeline.test_selections import simulate_spelling
from simulated import FOUR_KEYS

import inion
from inion.pipeline.policies.cued import DynamicStoppingPolicy
from inion.pipeline.prediction import Prediction, Status
from inion.pipeline.recording_decoding import decode_recording
from inion.pipeline.runner import Runner

COLUMNS = ["onset", "predicted", "confidence", "seconds", "reason"]
JSON_KEYS = [
    *("onset", "time", "label", "predicted", "command", "confidence", "seconds", "reason"),
    *("probabilities", "faults", "control"),
]


@cache
def build_case(paradigm):
    """Return a fitted decoder, a second recording, and its samples."""
    options = {"stimuli": FOUR_KEYS} if paradigm == "ssvep" else {}
    decoder = inion.Decoder(paradigm, dynamic=paradigm == "ssvep", **options)
    decoder.fit(inion.simulate(paradigm, 2, sfreq=128, **options))
    recording = inion.simulate(paradigm, 1, seed=1, sfreq=128, **options)
    return decoder, recording, recording.read(range(len(recording.ch_names)), 0, recording.n_times)


def assert_predictions_equal(predictions, table):
    actual = pd.DataFrame(predictions)[COLUMNS]
    pd.testing.assert_frame_equal(actual, table[COLUMNS], check_dtype=False, atol=1e-9)


@pytest.mark.parametrize("paradigm", ["state", "sleep"])
def test_unlabelled_stream_gives_consecutive_windows_as_offline(paradigm):
    decoder, recording, samples = build_case(paradigm)
    expected = decoder.decide(replace(recording, events=recording.events[:0]))
    live, chunks = inion.LiveDecoder(decoder), np.array_split(samples, 37, axis=1)
    assert len(expected) > 1
    assert_predictions_equal([item for chunk in chunks for item in live.push(chunk)], expected)


@pytest.mark.parametrize("paradigm", ["state", "sleep"])
def test_first_marker_ends_default_windows_without_affecting_marker_predictions(paradigm):
    decoder, _, samples = build_case(paradigm)
    label, window = decoder.classes_[0], decoder.model_.task.window
    split, results = round(2.5 * window * 128), []
    for events, n_default_windows in (None, 2), (label, 0):
        live = inion.LiveDecoder(decoder, events=events)
        assert len(live.push(samples[:, :split])) == n_default_windows
        results.append(live.mark(label) + live.push(samples[:, split:]) + live.flush())
    assert results[0] == results[1]
    assert [(item.label, item.onset) for item in results[0]] == [(label, split / 128)]


def test_update_follows_emission_and_reading_does_not_apply_it():
    decoder, recording, samples = build_case("mi")
    live, initial = inion.LiveDecoder(decoder), decoder.model_
    stop = recording.events.sample[0] + initial.task.get_sample_range(128)[1]
    live.mark(recording.events.label[0], recording.events.onset[0])
    live.mark(recording.events.label[0], recording.events.onset[0] + 0.5)  # overlaps the first
    assert len(live.push(samples[:, :stop])) == 1
    snapshot = live.decoder
    assert live.runner.state.model is initial and snapshot.model_.method is not initial.method
    live.runner.apply_feedback()
    assert live.runner.state.n_updates == 1
    np.testing.assert_array_equal(
        *(item.predict_proba(recording, adapt=False) for item in (snapshot, live.decoder))
    )


def test_custom_policy_sets_stopping_rule():
    class ImmediatePolicy(DynamicStoppingPolicy):
        def should_stop(self, probabilities, model):
            return True

    class FullLengthPolicy(DynamicStoppingPolicy):
        def should_stop(self, probabilities, model):
            return False

    decoder, recording, _ = build_case("ssvep")
    model = decoder.model_.drop_monitors()
    for policy, length in (
        (ImmediatePolicy(), model.task.stops[0]),
        (FullLengthPolicy(), model.task.n_window),
    ):
        table = decode_recording(Runner(model, policy=policy), recording).to_frame()
        assert set(table["seconds"]) == {length / model.task.sfreq}


def test_frozen_model_scores_recording_in_one_batch(monkeypatch):
    decoder, recording, _ = build_case("mi")
    method_class, batch_sizes = type(decoder.model_.method), []
    compute_logits = method_class.logits
    monkeypatch.setattr(
        method_class,
        "logits",
        lambda method, X: batch_sizes.append(len(X)) or compute_logits(method, X),
    )
    decoder.decide(recording, adapt=False)
    assert batch_sizes == [len(recording.events)]


def test_rejected_flash_waits_for_earlier_flashes():
    decoder = inion.Decoder("erp", "toeplitz").fit(simulate_spelling("CAL1", seed=0))
    recording, live = simulate_spelling("OK", signal=2.0), inion.LiveSelector(decoder, threshold=1)
    events = recording.events
    for row, onset in enumerate(events.onset):
        flash = (events.details[name][row] for name in ("flashed", "selection"))
        assert live.flash(*flash, onset, fault="invalid" if row in (47, 48) else "") == []
    samples = recording.read(range(len(recording.ch_names)), 0, recording.n_times)
    selections = live.push(samples) + live.flush()
    assert [(item.predicted, item.n_flashes) for item in selections] == [("O", 48), ("K", 48)]
    assert list(selections[0].to_dict()) == [*JSON_KEYS, "selection", "n_flashes"]


def test_rejection_has_status_and_plain_json_fields():
    decoder = build_case("mi")[0]
    (prediction,) = inion.LiveDecoder(decoder).mark("left", 1.0, fault="no photodiode edge")
    assert type(prediction) is Prediction and prediction.status is Status.INVALID_MARKER
    assert type(prediction.reason) is str and prediction.reason == "no photodiode edge"
    assert list(prediction.to_dict()) == JSON_KEYS and prediction.to_dict()["confidence"] is None
