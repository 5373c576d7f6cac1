"""The `auto` ensemble: accuracy, calibration, the idle state and dynamic stopping."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from simulated import FOUR_KEYS, LAYOUT, compute_decision_accuracy, simulate_ssvep_arrays

import inion
from inion.io.simulation import KEYPAD
from inion.methods.validation.stopping import compute_itr
from inion.paradigms.stimuli import Stimulus


@pytest.mark.parametrize(
    ("paradigm", "n_blocks"), [("mi", 4), ("erp", 4), ("state", 3), ("sleep", 2)]
)
def test_every_paradigm_is_decoded_above_chance(paradigm, n_blocks):
    training, test = (inion.simulate(paradigm, n_blocks, seed=seed, sfreq=128) for seed in (0, 1))
    decoder = inion.Decoder(paradigm).fit(training)
    table = decoder.decide(test)
    assert (table["label"] == table["predicted"]).groupby(table["label"]).mean().mean() > 0.75
    assert "Chose" in decoder.summary()


def test_shuffled_labels_give_chance_accuracy_and_low_confidence():
    X, y = simulate_ssvep_arrays(n_blocks=8)
    decoder = inion.Decoder(stimuli=FOUR_KEYS, window=0.5, method="etrca")
    decoder.fit(X, np.random.default_rng(0).permutation(y), **LAYOUT)
    X_test, y_test = simulate_ssvep_arrays(n_blocks=20, seed=1)
    assert decoder.score(X_test, y_test) < 0.42
    assert decoder.predict_proba(X_test).max(axis=1).mean() < 0.5


def test_missing_phase_locking_is_detected():
    stimuli = {"a": Stimulus(13), "b": Stimulus(17), "c": Stimulus(21)}
    training, test = (inion.simulate(n_blocks=6, seed=s, stimuli=stimuli, signal=2) for s in (0, 1))
    decoder = inion.Decoder(stimuli=stimuli).fit(training)
    assert "not look phase-locked" in decoder.summary()
    assert decoder.score(test) > 0.85


@pytest.mark.parametrize("calibrated_rest", ["rest", None])
def test_idle_trials_give_no_command(calibrated_rest):
    decoder = inion.Decoder(stimuli=KEYPAD, idle="rest")
    decoder.fit(inion.simulate(n_blocks=3, idle=calibrated_rest))
    table = decoder.decide(inion.simulate(n_blocks=6, seed=1, idle="rest"))
    is_idle = table["label"] == "rest"
    assert compute_decision_accuracy(table[is_idle]) > 0.8
    assert compute_decision_accuracy(table[~is_idle]) > 0.9


def test_mean_confidence_matches_accuracy():
    decoder = inion.Decoder(stimuli=KEYPAD, window=0.25).fit(inion.simulate(signal=0.45))
    table = decoder.decide(inion.simulate(n_blocks=30, seed=1, signal=0.45))
    assert 0.4 < compute_decision_accuracy(table) < 0.95
    assert abs(table["confidence"].mean() - compute_decision_accuracy(table)) < 0.08


class TestDynamicStopping:
    def fit_decoder(self, method="auto", **options):
        decoder = inion.Decoder(method=method, stimuli=FOUR_KEYS, dynamic=True, **options)
        return decoder.fit(*simulate_ssvep_arrays(), **LAYOUT)

    @pytest.mark.parametrize("method", ["auto", "response", "etrca", "tdca", "fbcca", "spectral"])
    @pytest.mark.parametrize("upsampling", [1, 2])
    def test_samples_after_decision_are_ignored(self, method, upsampling):
        decoder, sfreq = self.fit_decoder(method), 256 * upsampling
        X = simulate_ssvep_arrays(seed=1, signal=2)[0].repeat(upsampling, axis=-1)
        table = decoder.decide(X, sfreq=sfreq)
        assert table["seconds"].min() < 1
        is_after_decision = (
            np.arange(X.shape[-1]) / sfreq >= 0.135 + table["seconds"].to_numpy()[:, None, None]
        )
        pd.testing.assert_frame_equal(
            decoder.decide(np.where(is_after_decision, np.nan, X), sfreq=sfreq), table
        )

    def test_higher_target_accuracy_lengthens_trials(self):
        X, _ = simulate_ssvep_arrays(n_blocks=10, seed=1)
        mean_seconds = [
            self.fit_decoder(accuracy=accuracy).decide(X)["seconds"].mean()
            for accuracy in (0.7, 0.995)
        ]
        assert mean_seconds[0] < mean_seconds[1]


def test_itr_matches_wolpaw_formula():
    assert compute_itr(1.0, 12, 0.5) == pytest.approx(60 * np.log2(12))
    assert compute_itr(0.801, 12, 0.2) == pytest.approx(186.6, abs=0.1)
    assert compute_itr(0.05, 12, 0.5) == 0


def test_pretrained_model_joins_ensemble():
    population = inion.Decoder("erp").fit(
        [inion.simulate("erp", person=subject) for subject in (1, 2)]
    )
    training, test = (
        inion.simulate("erp", 1, signal=0.7),
        inion.simulate("erp", 8, seed=1, signal=0.7),
    )
    baseline, transferred = (
        inion.Decoder("erp", pretrained=p).fit(training) for p in (None, population)
    )
    assert "the pretrained model" in transferred.summary()
    assert transferred.score(test) > baseline.score(test)
    with pytest.raises(inion.InionError, match="but the data has"):
        inion.Decoder("mi", pretrained=population).fit(inion.simulate("mi", 1))


@pytest.mark.parametrize("step", [0, 0.35, 0.5])
def test_regular_phases_are_inferred_from_one_block(step):
    stimuli = {f"k{i}": Stimulus(9 + i / 2, i * step * np.pi, 60) for i in range(12)}
    frequencies = {label: stimulus.frequency for label, stimulus in stimuli.items()}
    decoder = inion.Decoder(stimuli=frequencies, window=0.5).fit(
        inion.simulate(n_blocks=1, stimuli=stimuli)
    )
    assert decoder.model_.method.phase_locked_
    assert decoder.score(inion.simulate(seed=1, stimuli=stimuli)) > 0.9


@pytest.mark.parametrize("subject", ["subject01", "subject04"])
def test_free_running_stimuli_are_not_phase_locked_with_one_trial_each(data, subject):
    directory = data / "ssvep-idle"
    recording = inion.read(directory / subject)[0]
    rows = np.sort([np.flatnonzero(recording.events.label == label)[0] for label in "234"])
    decoder = inion.Decoder(stimuli=directory / "stimuli.csv", tmin=2, window=3)
    decoder.fit(replace(recording, events=recording.events[rows]))
    assert "not look phase-locked" in decoder.summary()


def test_summary_omits_members_of_pretrained_ensemble():
    layout = {"sfreq": 100, "ch_names": ["C3", "Cz", "C4"]}
    recordings = [inion.simulate("mi", 1, person, **layout) for person in range(3)]
    population = inion.Decoder("mi", window=1).fit(recordings[1:])
    summary = inion.Decoder("mi", pretrained=population).fit(recordings[0]).summary()
    assert "smr" in population.summary() and "the pretrained model" in summary
    assert summary.count("Chose") == 1
