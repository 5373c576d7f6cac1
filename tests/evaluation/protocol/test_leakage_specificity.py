"""Smooth, periodic, clipped or quantised signal matches only its true copies."""

import mne
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.signal import butter, resample_poly, sosfiltfilt

import inion
from inion import Decoder, InionError
from inion.core.fingerprints import compute_fingerprints, hash_all_runs, merge_fingerprints
from inion.core.landmarks import compute_landmark_hashes
from inion.core.recording import Origin, build_continuous_recording
from inion.estimators.training_set import build_training_set
from inion.estimators.trial_screening import drop_duplicate_trials
from inion.evaluation.protocol.fingerprint_overlap import find_pretraining_overlap
from inion.evaluation.protocol.leakage import build_leak_index
from inion.evaluation.protocol.trial_set import build_trial_set

CHANNELS = ["Cz", "Oz", "Pz"]
SECONDS = 40


def apply_band_pass(samples, sfreq, high=30):
    return sosfiltfilt(butter(4, (0.1, high), "band", fs=sfreq, output="sos"), samples)


def add_line_noise(samples, times, amplitudes):
    return samples + sum(
        a * np.sin(2 * np.pi * 50 * k * times) for k, a in enumerate(amplitudes, 1)
    )


DISTORTIONS = {
    "filtered": lambda x, t: x,
    "narrowband": lambda x, t: apply_band_pass(x, 1 / t[1], 12),
    "clipped": lambda x, t: x.clip(-12, 12),
    "quantised": lambda x, t: np.round(x * 2) / 2,
    "flat": lambda x, t: x * (t % 4 > 2) * [[1], [1], [0]],
    "line noise": lambda x, t: add_line_noise(x, t, [500]),
    "harmonics": lambda x, t: add_line_noise(x, t, [200, 40, 60]),
    "sine channel": lambda x, t: add_line_noise(x * [[1], [1], [0]], t, [20]).round(2),
}
SFREQS = st.sampled_from([250, 500, 1000, 2048])
SEEDS = st.integers(0, 10_000)
each_distortion = pytest.mark.parametrize("distortion", DISTORTIONS)
few_examples = settings(max_examples=2, deadline=None, derandomize=True, phases=[Phase.generate])


def make_samples(seed, sfreq, distortion):
    white = np.random.default_rng(seed).normal(size=(len(CHANNELS), SECONDS * sfreq))
    smooth = apply_band_pass(white + white.cumsum(axis=1) * 20 / sfreq, sfreq)
    return DISTORTIONS[distortion](10 * smooth / smooth.std(), np.arange(white.shape[1]) / sfreq)


def make_recording(samples, sfreq, name, first_onset=1.0):
    onsets = np.arange(first_onset, samples.shape[1] / sfreq - 1.5, 2)
    labels = np.random.default_rng(list(name.encode())).permutation(np.arange(len(onsets)) % 2)
    origin = Origin(name, name)
    return build_continuous_recording(
        samples, sfreq, CHANNELS, labels.astype(str), onsets, origin=origin
    )


def index_recordings(*recordings):
    plan = Decoder("erp", inion.Method).plan(list(recordings))
    trials = build_trial_set([plan], len(recordings), 5, None, include_post_window=False)
    return trials, build_leak_index(trials)


def find_overlap(recording, stored):
    trials, leaks = index_recordings(recording)
    return find_pretraining_overlap(trials, leaks, np.arange(len(trials.table)), stored)


@each_distortion
@few_examples
@given(seed=SEEDS, sfreq=SFREQS)
def test_unrelated_trials_do_not_match(distortion, seed, sfreq):
    first, second = (
        make_recording(make_samples(seed + k, sfreq, distortion), sfreq, str(k)) for k in (0, 1)
    )
    trials, leaks = index_recordings(first, second)
    assert np.array_equal(leaks.overlaps.toarray(), np.eye(len(trials.table)))
    training_set = build_training_set(
        [first, second], trials.task, trials.labels, include_post_window=False
    )
    assert len(drop_duplicate_trials(training_set, trials.task).y) == len(training_set.y)


@each_distortion
@few_examples
@given(seed=SEEDS, sfreq=SFREQS, crop=st.integers(1, 2000))
def test_cropped_rescaled_float32_copy_raises(distortion, seed, sfreq, crop):
    samples = make_samples(seed, sfreq, distortion)
    copy = (1e-6 * samples[::-1, crop:]).astype("f4").astype(float) * 3e6 + 7
    with pytest.raises(InionError, match="hold the same samples"):
        index_recordings(make_recording(samples, sfreq, "a"), make_recording(copy, sfreq, "b", 1.3))


@each_distortion
@few_examples
@given(seed=SEEDS, sfreq=SFREQS)
def test_stored_fingerprints_match_only_source_samples(distortion, seed, sfreq):
    corpus = np.stack([make_samples(seed + k, sfreq, distortion) for k in range(3)])
    stored = merge_fingerprints(
        [compute_fingerprints(corpus), compute_landmark_hashes(corpus, sfreq, CHANNELS)]
    )
    assert not find_overlap(
        make_recording(make_samples(seed + 3, sfreq, distortion), sfreq, "a"), stored
    )
    assert find_overlap(make_recording(corpus[0, :, 37:], sfreq, "b"), compute_fingerprints(corpus))


@pytest.mark.parametrize("sfreq", [250, 500, 1000, 2048])
def test_older_fingerprints_of_smooth_signal_match_only_source_samples(sfreq):
    corpus = np.stack([make_samples(seed, sfreq, "filtered") for seed in range(4)])
    stored = hash_all_runs(corpus[:3])
    assert str(find_overlap(make_recording(corpus[0], sfreq, "a"), stored)) == "test trials of a"
    assert not find_overlap(make_recording(corpus[3], sfreq, "b"), stored)


@pytest.mark.parametrize("sfreq", [500, 2048])
def test_smooth_copy_saved_with_16_bits_raises(sfreq):
    samples = make_samples(0, sfreq, "filtered")
    copy = np.round(samples / 0.01) * 0.01
    with pytest.raises(InionError, match="hold the same samples"):
        index_recordings(make_recording(samples, sfreq, "a"), make_recording(copy, sfreq, "b"))


@pytest.mark.parametrize("has_onsets", [True, False])
@pytest.mark.parametrize("sfreq", [500, 2048])
def test_overlapping_smooth_epochs_match_only_their_neighbours(sfreq, has_onsets):
    samples, starts = make_samples(0, sfreq, "filtered"), np.arange(40) * sfreq // 2
    X = np.stack([samples[:, start : start + sfreq] for start in starts])
    events = np.c_[starts if has_onsets else np.arange(40), 0 * starts, np.arange(40) % 2]
    info = mne.create_info(CHANNELS, sfreq, "eeg")
    epochs = mne.EpochsArray((X - X.mean(-1, keepdims=True)) * 1e-6, info, events, verbose="error")
    table = inion.trials(epochs, paradigm="mi", tmin=0, window=1)[2]
    assert [sorted(row) for row in table["overlaps"]] == [
        [other for other in (row - 1, row + 1) if 0 <= other < 40] for row in range(40)
    ]


@pytest.mark.parametrize("distortion", ["filtered", "line noise"])
def test_fit_drops_only_duplicate_trials(distortion):
    recording = make_recording(make_samples(0, 1000, distortion), 1000, "a")
    trials, _ = index_recordings(recording)
    training_set = build_training_set(
        [recording, recording], trials.task, trials.labels, include_post_window=False
    )
    assert len(drop_duplicate_trials(training_set, trials.task).y) == len(trials.table)


def test_erp_auroc_does_not_depend_on_sampling_rate():
    rng = np.random.default_rng(0)
    onsets, is_target = 2 + 2 * np.arange(120), rng.permutation(120) < 30
    samples = 10 * rng.normal(size=(len(CHANNELS), 244 * 125))
    for onset in onsets[is_target]:
        samples += 5 * np.exp(-(((np.arange(244 * 125) / 125 - onset - 0.3) / 0.06) ** 2))
    samples, labels = apply_band_pass(samples, 125), np.where(is_target, "target", "nontarget")
    scores = []
    for factor in 1, 4, 8:
        upsampled = apply_band_pass(resample_poly(samples, factor, 1, axis=1), 125 * factor)
        recording = build_continuous_recording(upsampled, 125 * factor, CHANNELS, labels, onsets)
        result = inion.evaluate(recording, paradigm="erp", method="toeplitz", n_jobs=1)
        assert [fold.n_gap for fold in result.folds] == [0] * len(result.folds)
        scores.append(result.summary["auroc"].item())
    assert scores[0] > 0.85
    assert scores[1:] == pytest.approx([scores[0]] * 2, abs=0.02)


def test_reported_filtered_recordings_are_evaluated(data):
    result = inion.evaluate(data / "reports/filtered_trials_overlap", paradigm="erp", n_jobs=1)
    assert {fold.n_gap for fold in result.folds} == {0}
    table = inion.trials(data / "reports/filtered_subjects_duplicates", paradigm="erp")[2]
    assert table["subject"].nunique() == 2
