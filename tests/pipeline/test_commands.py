"""The prior over commands, self-paced commands and continuous control."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import FOUR_KEYS, compute_decision_accuracy

import inion
from inion.pipeline.policies.self_paced import CusumDetector
from inion.pipeline.policy_config import SelfPacedConfig

LAMPS = {label: inion.Stimulus(hertz) for label, hertz in zip("abc", (13, 17, 21), strict=True)}


def simulate_gazes(seed, n_blocks=2, signal=2.5):
    return inion.simulate("ssvep", n_blocks, seed=seed, stimuli=LAMPS, idle="rest", signal=signal)


@cache
def fit_lamp_decoder():
    return inion.Decoder(stimuli=LAMPS, idle="rest", window=0.8).fit(simulate_gazes(0, 6))


def push_recording(live, recording, size):
    samples = recording.read(range(len(recording.ch_names)), 0, recording.n_times)
    chunks = np.split(samples, range(size, samples.shape[1], size), axis=1)
    return pd.DataFrame([prediction for chunk in chunks for prediction in live.push(chunk)])


def test_self_paced_gives_one_command_per_gaze_and_none_when_idle():
    recording = simulate_gazes(1)
    commands, gazes = fit_lamp_decoder().commands(recording), recording.events
    gazes = gazes[gazes.label != "rest"]
    assert commands["predicted"].tolist() == gazes.label.tolist()
    assert (commands["onset"] - gazes.onset).between(0.2, 1.8).all()
    assert fit_lamp_decoder().commands(simulate_gazes(2, 4, signal=0)).empty


@given(size=st.integers(1, 900))
@settings(max_examples=3)
def test_live_commands_equal_offline_for_any_chunking(size):
    live = push_recording(
        inion.LiveDecoder(fit_lamp_decoder(), self_paced=True), simulate_gazes(1, 1), size
    )
    offline = fit_lamp_decoder().commands(simulate_gazes(1, 1))
    pd.testing.assert_frame_equal(live[offline.columns], offline, check_dtype=False)
    assert live["command"].equals(live["predicted"])


def test_cusum_detects_long_gaze_once_and_later_at_lower_rate():
    def find_detections(rate):
        detector, evidence = (
            CusumDetector(2, 1.0, 0.25, rate, SelfPacedConfig()),
            np.array([2.0, -3.0]),
        )
        return [
            index
            for index in range(200)
            if detector.update_evidence(evidence, np.zeros(2)) is not None
        ]

    assert len(find_detections(1)) == len(find_detections(0.01)) == 1 and find_detections(
        1
    ) < find_detections(0.01)


def test_self_paced_imagery_requires_idle_trials():
    with pytest.raises(inion.InionError, match="model of the idle state"):
        inion.Decoder("mi", "riemann").fit(inion.simulate("mi", 2)).commands(
            inion.simulate("mi", 1)
        )


def test_control_value_tracks_imagined_hand():
    decoder = inion.Decoder("mi", "riemann", window=1.0).fit(inion.simulate("mi", 4, signal=2))
    recording = inion.simulate("mi", 1, seed=1, signal=2)
    live = push_recording(
        inion.LiveDecoder(decoder, 256, recording.ch_names, control=True), recording, 500
    )
    values = np.array(live["control"].tolist())[:, 0]
    assert np.allclose(np.diff(live["onset"]), 1 / 16) and np.abs(np.diff(values)).max() < 0.4
    during = values[np.searchsorted(live["onset"], recording.events.onset + 2)]
    assert np.mean((during > 0) == (recording.events.label == "right")) >= 0.8


class TestPrior:
    decoder = inion.Decoder(stimuli=FOUR_KEYS, dynamic=True)
    recording = inion.simulate("ssvep", 3, seed=1, stimuli=FOUR_KEYS, signal=0.8)

    @classmethod
    def setup_class(cls):
        cls.decoder.fit(inion.simulate(stimuli=FOUR_KEYS, signal=0.8))

    def test_accurate_prior_shortens_trials_and_receives_history(self):
        labels, histories = self.recording.events.label.tolist(), []

        def get_prior(history):
            histories.append(history)
            return {labels[len(histories) - 1]: 1.0}

        uniform, informed = (
            self.decoder.decide(self.recording, prior=p) for p in (None, get_prior)
        )
        assert informed["seconds"].mean() < uniform["seconds"].mean()
        assert histories[-1] == tuple(informed["predicted"][:-1])

    def test_zero_prior_does_not_exclude_command(self):
        table = self.decoder.decide(self.recording, prior=lambda history: {"key01": 1.0})
        assert compute_decision_accuracy(table) > 0.7

    def test_prior_does_not_affect_adaptation(self, monkeypatch):
        decoder = inion.Decoder(stimuli=FOUR_KEYS, method="etrca", window=0.2, adapt=True)
        decoder.model_ = replace(decoder.fit(self.recording).model_, latency_tracker=None)
        updates, method_class = [], type(decoder.model_.method)
        monkeypatch.setattr(
            method_class,
            "adapted",
            lambda method, trial: updates.append(trial.probabilities) or method,
        )
        for prior in None, lambda history: {"key01": 1.0}:
            decoder.decide(self.recording, prior=prior)
        np.testing.assert_array_equal(*np.split(np.array(updates), 2))

    @pytest.mark.parametrize("mapping", [[0.5, 0.5], {"key01": -1.0}, {"other": 1.0}])
    def test_invalid_prior_raises(self, mapping):
        with pytest.raises(inion.InionError, match="prior"):
            self.decoder.decide(self.recording, prior=lambda history: mapping)
