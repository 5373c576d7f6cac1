from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
import pytest
from evaluation.factories import (
    CHANNELS,
    MEMORISER_OPTIONS,
    SFREQ,
    make_noise_recording,
    read_samples,
)
from scipy.signal import butter, resample_poly, sosfiltfilt

from inion import Decoder, InionError, evaluate, pretrain, read, simulate
from inion.core.fingerprints import compute_fingerprints, merge_fingerprints
from inion.core.landmarks import compute_landmark_hashes
from inion.core.recording import Origin, build_continuous_recording, make_array_reader
from inion.evaluation.protocol.candidates import list_candidates
from inion.serialization.model_file import read_model_file, write_model_file

pytestmark = pytest.mark.usefixtures("fits")


def write_encoder(path, fingerprints):
    content = read_model_file(Path(__file__).parents[2] / "stored" / "eegpt.encoder", "encoder")[1]
    write_model_file(path, "encoder", content | {"fingerprints": fingerprints})


def copy_recording(recording, transform=lambda samples: samples, sfreq=None, **origin):
    events = recording.events
    return build_continuous_recording(
        transform(read_samples(recording)),
        sfreq or recording.sfreq,
        recording.ch_names,
        events.label,
        events.onset,
        origin=Origin("copy", **origin),
    )


def test_shuffled_labels_score_at_chance():
    recordings = [simulate(person=k, n_blocks=4) for k in range(4)]
    rng = np.random.default_rng(0)
    shuffled = [
        replace(
            recording,
            events=replace(recording.events, label=rng.permutation(recording.events.label)),
        )
        for recording in recordings
    ]
    assert evaluate(recordings, method="etrca").summary["accuracy"].item() > 0.8
    evaluation = evaluate(shuffled, method="etrca")
    assert evaluation.summary["accuracy"].item() <= evaluation.summary["chance_accuracy_95"].item()
    assert evaluation.conclusion.startswith("No method is clearly better than chance")


@pytest.mark.parametrize("paradigm", ["state", "mi"])
def test_subject_identifying_labels_score_at_chance(paradigm):
    gains = np.exp(np.random.default_rng(1).normal(size=(24, 4)))
    recordings = [
        make_noise_recording(k, "ab"[k % 2] * 10, gains=gains[k], subject=str(k)) for k in range(24)
    ]
    options = MEMORISER_OPTIONS | {"paradigm": paradigm}
    within_subject = Decoder(**options).fit(
        [replace(recording, events=recording.events[:5]) for recording in recordings]
    )
    assert (
        within_subject.score(
            [replace(recording, events=recording.events[5:]) for recording in recordings]
        )
        > 0.9
    )
    evaluation = evaluate(recordings, **options)
    assert evaluation.summary["balanced_accuracy"].item() < 0.65
    assert evaluation.conclusion.startswith("No method")
    with pytest.raises(InionError, match="Record each class more than once"):
        evaluate(recordings, **options, split="block")


def test_recording_identifying_labels_raise():
    with pytest.raises(InionError, match="only one class"):
        evaluate(
            [make_noise_recording(0, "a" * 9), make_noise_recording(1, "b" * 9)],
            **MEMORISER_OPTIONS,
            groups="one",
        )


@pytest.mark.parametrize(
    "transform", [lambda x: x, lambda x: 3 * x + 7, lambda x: x[::-1], lambda x: x.round(2)]
)
def test_renamed_copy_raises(transform):
    original = make_noise_recording(subject="1")
    with pytest.raises(InionError, match="noise-0 and copy hold the same samples"):
        evaluate(
            [original, copy_recording(original, transform, subject="2")],
            **MEMORISER_OPTIONS,
            split="subject",
        )


def test_copied_trials_in_test_data_raise():
    train, test = make_noise_recording(0), make_noise_recording(1)
    mixed = read_samples(test)
    mixed[:, 640:768] = read_samples(train)[:, 1280:1408]
    with pytest.raises(InionError, match="hold the same samples"):
        evaluate(train, test_data=replace(test, read=make_array_reader(mixed)), **MEMORISER_OPTIONS)


@pytest.mark.parametrize(
    ("transform", "sfreq"),
    [
        (lambda x: sosfiltfilt(butter(4, (1, 40), "band", fs=256, output="sos"), x), 256),
        (lambda x: resample_poly(x, 1, 2, axis=1), 128),
        (lambda x: x - x.mean(axis=0), 256),
    ],
)
def test_filtered_resampled_or_rereferenced_copy_raises(transform, sfreq):
    original = simulate("mi", n_blocks=2)
    with pytest.raises(InionError, match="hold the same signal"):
        evaluate(
            [original, copy_recording(original, transform, sfreq)],
            paradigm="mi",
            method="memoriser",
        )


def test_subjects_with_same_stimulus_sequence_are_not_copies():
    first = simulate(n_blocks=3, signal=20)
    background = read_samples(simulate(n_blocks=3, signal=0))
    other = read_samples(simulate(n_blocks=3, signal=0, seed=1))
    second = copy_recording(first, lambda x: x - background + other, subject="b")
    assert evaluate([first, second], method="etrca").n_subjects == 2


def make_overlapping_trials(container):
    """Return windows of 0.5 s, 0.125 s apart, as a continuous recording or as epochs."""
    recording = make_noise_recording(labels="ab" * 40, spacing=0.125)
    if container == "continuous":
        return recording
    starts = recording.events.sample
    X = np.stack([read_samples(recording)[:, start : start + 32] for start in starts])
    events = np.c_[starts, 0 * starts, np.arange(80) % 2]
    info = mne.create_info(CHANNELS, SFREQ, "eeg")
    return mne.EpochsArray(X * 1e-6, info, events, verbose="error")


@pytest.mark.parametrize("container", ["continuous", "epochs"])
def test_overlapping_windows_get_exact_gap(container):
    for fold in evaluate(make_overlapping_trials(container), **MEMORISER_OPTIONS).folds:
        assert np.abs(fold.train[:, None] - fold.test).min() == 4


def test_repeated_array_trials_are_not_in_both_sets():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(40, 4, 128)), (2, 1, 1)), np.tile(rng.integers(2, size=40), 2)
    evaluation = evaluate(X, y, **MEMORISER_OPTIONS | {"window": 2}, sfreq=SFREQ, ch_names=CHANNELS)
    assert evaluation.summary["accuracy"].item() < 0.7
    assert all(not set(fold.train % 40) & set(fold.test % 40) for fold in evaluation.folds)


def test_post_window_samples_exclude_test_samples(fits):
    recording = make_noise_recording(duration=3.0, spacing=1.25)
    evaluation = evaluate(recording, **MEMORISER_OPTIONS)
    for fold, fit in zip(evaluation.folds, fits, strict=True):
        assert fit.X.shape[-1] > 1.25 * SFREQ
        for start, stop in evaluation.trials.loc[fold.test, ["start", "stop"]].to_numpy():
            slopes = np.diff(read_samples(recording)[0, start:stop]).round(8)
            assert not np.isin(slopes, np.diff(fit.X).round(8)).any()


def test_trial_end_truncates_calibration_trials(fits):
    evaluate(make_noise_recording(spacing=3), **MEMORISER_OPTIONS, trial_end=1.0)
    assert {fit.X.shape[-1] - fit.method.task.n_lead for fit in fits} == {64}


@pytest.mark.parametrize(
    ("population", "n_models", "n_trials"), [("all", 5, 96), ("others", 3, 80)]
)
def test_population_model_is_fitted_on_training_set(fits, population, n_models, n_trials):
    recordings = [make_noise_recording(k, spacing=3, subject=str(k)) for k in range(3)]
    evaluation = evaluate(recordings, **MEMORISER_OPTIONS, population=population)
    assert [len(fit.y) for fit in fits[:n_models]] == [n_trials] * n_models
    for fold, fit in zip(evaluation.folds, fits[n_models:], strict=True):
        recording = recordings[int(fold.subject)]
        tested = Decoder(**MEMORISER_OPTIONS).fit(
            replace(recording, events=recording.events[fold.test % 40])
        )
        assert not np.isin(tested.model_.method.powers_, fit.method.pretrained.powers_).any()


def test_model_pretrained_on_test_trials_raises(tmp_path):
    recordings = [make_noise_recording(k, subject=str(k)) for k in range(3)]
    Decoder(**MEMORISER_OPTIONS).fit(recordings[:2]).save(tmp_path / "m.inion")
    assert (
        evaluate(recordings[2], **MEMORISER_OPTIONS, pretrained=tmp_path / "m.inion").n_subjects
        == 1
    )
    with pytest.raises(InionError, match="trained on test trials of noise-1,"):
        evaluate(recordings[1:], **MEMORISER_OPTIONS, pretrained=tmp_path / "m.inion")


def test_subsampled_fingerprints_of_test_recording_raise(tmp_path):
    recordings = [make_noise_recording(k, subject=str(k)) for k in range(3)]
    subsampled = compute_fingerprints(read_samples(recordings[2]))[:20]
    write_encoder(tmp_path / "e.inion", subsampled)
    options = MEMORISER_OPTIONS | {"split": "subject", "pretrained": tmp_path / "e.inion"}
    assert evaluate(recordings, **options, test=0).n_subjects == 1
    with pytest.raises(InionError, match="trained on test trials of noise-2,"):
        evaluate(recordings, **options)


def apply_band_pass(samples, sfreq):
    return sosfiltfilt(butter(4, [8, 30], "band", fs=sfreq, output="sos"), samples)


@pytest.mark.parametrize(
    ("transform", "sfreq"),
    [
        (lambda x: apply_band_pass(x, SFREQ), SFREQ),
        (lambda x: resample_poly(x, 25, 8, axis=1)[:, 77:], 200),
        (lambda x: 1e-6 * apply_band_pass(x - x.mean(axis=0), SFREQ), SFREQ),
    ],
    ids=["filtered", "resampled and cropped", "re-referenced"],
)
def test_encoder_pretrained_on_processed_copy_raises(tmp_path, transform, sfreq):
    recordings = [make_noise_recording(k, subject=str(k)) for k in range(3)]
    copy = transform(read_samples(recordings[2]))[::-1]
    fingerprints = merge_fingerprints(
        [compute_fingerprints(copy), compute_landmark_hashes(copy, sfreq, CHANNELS[::-1])]
    )
    write_encoder(tmp_path / "e.inion", fingerprints)
    options = MEMORISER_OPTIONS | {"split": "subject", "pretrained": tmp_path / "e.inion"}
    assert evaluate(recordings, **options, test=[0, 1]).n_subjects == 2
    with pytest.raises(InionError, match="copy of test trials of noise-2,"):
        evaluate(recordings, **options)


def test_pretrain_stores_landmarks_that_match_filtered_copy(tmp_path):
    pytest.importorskip("torch")
    recordings = [simulate("state", 1, subject) for subject in range(3)]
    filtered = copy_recording(recordings[2], lambda x: apply_band_pass(x, recordings[2].sfreq))
    options = {"size": "tiny1", "steps": 1, "batch": 2, "seconds": 1, "cache": tmp_path}
    pretrain(filtered, tmp_path / "e.inion", "eegpt", **options)
    with pytest.raises(InionError, match="copy of test trials of simulated-2"):
        evaluate(recordings, paradigm="state", method="eegpt", pretrained=tmp_path / "e.inion")


def test_pretraining_may_use_samples_up_to_first_test_trial(tmp_path):
    recording = make_noise_recording()
    before = apply_band_pass(read_samples(recording), SFREQ)[:, : recording.events.sample[20] - 32]
    fingerprints = compute_landmark_hashes(before, SFREQ, CHANNELS)
    write_encoder(tmp_path / "e.inion", fingerprints)
    options = MEMORISER_OPTIONS | {"split": "time", "pretrained": tmp_path / "e.inion"}
    assert evaluate(recording, **options, test=20).n_subjects == 1
    with pytest.raises(InionError, match="copy of test trials"):
        evaluate(recording, **options, test=26)


def test_real_responses_to_same_stimulus_share_no_landmark(data):
    fingerprints = [
        compute_landmark_hashes(read_samples(recording), recording.sfreq, recording.ch_names)
        for recording in read(data / "ssvep-keypad")
    ]
    assert len(np.unique(np.concatenate(fingerprints))) == sum(map(len, fingerprints)) > 20_000


def test_weights_without_fingerprints_warn(tmp_path):
    write_encoder(tmp_path / "e.inion", merge_fingerprints([]))
    evaluation = evaluate(
        make_noise_recording(), **MEMORISER_OPTIONS, pretrained=tmp_path / "e.inion"
    )
    assert "too few fingerprints" in evaluation.notes[0]


def test_subject_in_training_and_test_data_raises():
    recordings = [make_noise_recording(k, subject=str(k % 3)) for k in range(4)]
    with pytest.raises(InionError, match="Subject 0 is in both"):
        evaluate(recordings[:2], test_data=recordings[2:], **MEMORISER_OPTIONS)


def test_line_noise_is_not_detected_as_copy(data):
    recordings = read([data / "unlabelled" / f"sub-{k:03d}.edf" for k in (13, 33, 92, 104)])
    events = make_noise_recording(labels="ab" * 10, spacing=2).events
    events = replace(events, sample=2 * events.sample)
    assert (
        evaluate(
            [replace(recording, events=events) for recording in recordings], **MEMORISER_OPTIONS
        ).n_subjects
        == 4
    )


def test_encoder_is_passed_only_to_compatible_methods(tmp_path):
    write_encoder(path := tmp_path / "e.inion", merge_fingerprints([]))
    candidates = list_candidates(
        "auto,eegpt,sjepa,transfer,eegnet,riemann", [], [0], {"pretrained": path}
    )
    assert [candidate.name for candidate in candidates if candidate.options.get("pretrained")] == [
        "auto",
        "eegpt",
        "transfer",
    ]


def test_builtin_weights_trained_on_test_trials_are_disabled(monkeypatch):
    recording = make_noise_recording(spacing=2)
    stored = merge_fingerprints([compute_fingerprints(read_samples(recording))])
    monkeypatch.setattr(
        "inion.evaluation.protocol.pretraining_overlap.load_builtin_fingerprints", lambda: stored
    )
    evaluation = evaluate(recording, paradigm="mi", window=1, split="time")
    assert evaluation.settings["candidates"][0]["settings"] == {"shipped": False}
    assert any("auto runs without them" in note for note in evaluation.notes)
