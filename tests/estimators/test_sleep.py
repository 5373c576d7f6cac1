"""Sleep staging: the epoch grid, temporal context and hypnograms."""

from dataclasses import replace

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import inion
from inion.core.recording import Origin, build_continuous_recording, make_array_reader
from inion.evaluation import figures
from inion.preprocessing.windowing import align_to_epoch_grid

SFREQ, RHYTHMS = 50, {"W": 10.0, "N2": 13.5, "N3": 1.5}


def simulate_night(seed, amplitude=0.13, n_epochs=45):
    """Return runs of five epochs per stage, each stage with a weak rhythm at its frequency."""
    rng, times = np.random.default_rng(seed), np.arange(30 * SFREQ) / SFREQ
    stages = np.resize(np.repeat(rng.permutation(list(RHYTHMS)), 5), n_epochs)
    rhythms = np.concatenate([np.sin(2 * np.pi * RHYTHMS[stage] * times) for stage in stages])
    samples = 20 * (rng.normal(size=(1, len(rhythms))) + amplitude * rhythms)
    timing = 30.0 * np.arange(n_epochs), np.full(n_epochs, 30.0)
    return build_continuous_recording(
        samples, SFREQ, ["Cz"], stages, *timing, Origin(subject=str(seed))
    )


@pytest.fixture(scope="module")
def decoder():
    return inion.Decoder("sleep", settings={"shipped": False}).fit(
        [simulate_night(seed, 0.2) for seed in range(4)]
    )


@given(st.lists(st.sampled_from(["W", "N2", "N3"]), min_size=3, max_size=30))
def test_epoch_gets_majority_stage(stages):
    timing = 20.0 * np.arange(len(stages)), np.full(len(stages), 20.0)
    recording = build_continuous_recording(
        np.zeros((1, 20 * len(stages))), 1, ["Cz"], stages, *timing
    )
    expected = np.repeat(stages, 2)[1::3][: (2 * len(stages) + 1) // 3]
    epochs = align_to_epoch_grid(recording, recording.events, 30.0)
    assert epochs.label.tolist() == expected.tolist()
    assert epochs.onset.tolist() == list(range(0, 30 * len(expected), 30))


def test_context_improves_probabilities_and_is_causal(decoder):
    recording = simulate_night(9, 0.2, 120)
    samples = recording.read([0], 0, recording.n_times)
    table = decoder.decide(recording)
    without_context = decoder.predict_proba(samples.reshape(120, 1, -1))
    true_class_index = np.arange(120), np.searchsorted(decoder.classes_, recording.events.label)
    assert (
        decoder.predict_proba(recording)[true_class_index].mean()
        > without_context[true_class_index].mean()
    )
    samples = np.hstack([samples[:, : 1500 * 10], samples[:, : 1500 * 110]])
    altered_table = decoder.decide(replace(recording, read=make_array_reader(samples)))
    assert altered_table["p_W"][:10].tolist() == table["p_W"][:10].tolist()


def test_live_staging_equals_offline(decoder):
    recording = simulate_night(8, n_epochs=6)
    live = inion.LiveDecoder(decoder, SFREQ, ["Cz"], every=30)
    chunks = np.array_split(recording.read([0], 0, recording.n_times), 7, axis=1)
    confidences = [prediction.confidence for chunk in chunks for prediction in live.push(chunk)]
    assert confidences == pytest.approx(decoder.decide(recording)["confidence"].tolist())


def test_hypnogram_converts_to_plot_and_annotations(decoder, tmp_path):
    table = decoder.decide(simulate_night(7, 1.0, 15))
    returned = inion.annotations(table, tmp_path / "stages.txt")
    for annotations in returned, mne.read_annotations(tmp_path / "stages.txt"):
        assert list(annotations.description) == table["predicted"].tolist()
        assert annotations.onset.tolist() == list(range(0, 450, 30)) and set(
            annotations.duration
        ) == {30}
    stages = figures.hypnogram(table).axes[0].get_yticklabels()
    assert [label.get_text() for label in stages] == ["W", "N2", "N3"]
