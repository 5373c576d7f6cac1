"""Selection of classes among labels, and assignment of trials to subjects."""

import mne
import numpy as np
import pandas as pd
import pytest
from file_factories import ONSETS, make_raw, read_one, write_edf

import inion
from inion.core.errors import InionError
from inion.estimators.subject_labels import read_labelled
from inion.paradigms import paradigm_of

TRIALS = np.random.default_rng(0).normal(size=(24, 2, 256)) * 10


def make_annotated_raw(labels):
    raw = make_raw(annotated=False)
    return raw.set_annotations(mne.Annotations(0.5 + np.arange(len(labels)), 0, labels))


def make_labelled_epochs(labels, **metadata):
    event_id = {label: code for code, label in enumerate(dict.fromkeys(labels), 1)}
    events = np.array([[300 * index, 0, event_id[label]] for index, label in enumerate(labels)])
    info, table = mne.create_info(["C3", "C4"], 128, "eeg"), pd.DataFrame(metadata)
    samples, table = TRIALS[: len(labels)] * 1e-6, table if metadata else None
    return mne.EpochsArray(samples, info, events, event_id=event_id, metadata=table, verbose=0)


def read_training_data(data, paradigm="mi", y=None, **options):
    return read_labelled(data, y, options, paradigm_of(paradigm), None)


@pytest.mark.parametrize(
    ("sequence", "expected"),
    [
        ("768 786 785 769 781 800 768 770 1072 276", "769 770"),
        ("768 1 768 2 768 2 768 1", "1 2"),
        ("32779 33025 33285 32780 32779 33026 33286", "33285 33286"),
        ("trial_start a TrialEnd b bgin epoc /muse/elements/blink nan n/a <NA>", "a b"),
        ("fixation a ITI fixation b ITI fixation a reject R128", "a b"),
        ("start a end start b end start a end", "a b"),
        ("a b fixation b a fixation", "a b fixation"),
        ("fixation a fixation a fixation a", "fixation a"),
        ("768 769 770 770 768 769", "768 769 770"),
        ("256 512 768 256 512 768", "256 512 768"),
        ("276 277 276 277", "276 277"),
        ("blink none na", "blink none na"),
        ("trial_start trial_start", "trial_start"),
    ],
)
def test_only_conditions_are_labels(sequence, expected):
    recording = read_one(make_annotated_raw(sequence.split()))
    assert set(recording.events.label) == set(expected.split())


def test_rejected_trial_is_bad_span_unless_its_code_is_requested():
    raw = make_annotated_raw(["768", "769", "768", "1023", "770", "768", "783"])
    recording = read_one(raw)
    assert recording.events.label.tolist() == ["769", "770", ""]
    is_bad = [np.isnan(recording.read([0], s, s + 64)).any() for s in recording.events.sample]
    assert is_bad == [False, True, False]
    assert read_one(raw, labels=[768, 1023]).events.label.tolist() == ["768", "768", "1023", "768"]


def test_epochs_without_condition_are_not_classes():
    epochs = make_labelled_epochs(["a", "b", "nan", "boundary"] * 6)
    assert inion.Decoder("mi").plan(epochs).labels == ("a", "b")


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA, "n/a"])
def test_missing_label_in_y_raises(missing):
    with pytest.raises(InionError, match="`y` holds"):
        inion.read(TRIALS, ["a", "b", missing] * 8, sfreq=128)


@pytest.mark.parametrize("make_data", [make_labelled_epochs, make_annotated_raw])
def test_tags_select_and_name_classes(make_data):
    data = make_data(["audio/left", "visual/left", "button", "visual/right"])
    assert read_one(data, labels="left,right").events.label.tolist() == ["left", "left", "right"]
    assert len(read_one(data, labels="left/visual").events) == 1


def write_runs(directory, names, labels):
    for name in names:
        write_edf(directory / name, marks=zip(ONSETS, [1] * 6, labels, strict=True))
    return [directory / name for name in names]


def test_physionet_runs_of_different_movements_do_not_merge(tmp_path):
    names = ["S001R04.edf", "S001R08.edf", "S001R06.edf"]
    paths = write_runs(tmp_path, names, ["T0", "T1", "T2"] * 2)
    assert len(read_training_data(paths[:2])) == 2
    for options in ({}, {"rename_labels": {"T1": "left", "T2": "right"}}):
        with pytest.raises(InionError, match=r"left fist in S001R04.*both fists in S001R06"):
            read_training_data(paths, **options)
    raw = mne.concatenate_raws([mne.io.read_raw(path, verbose=0) for path in paths[1:]])
    assert {"left fist", "both fists"} < set(read_one(raw).events.label)


def test_codes_shared_by_bids_tasks_must_be_named(tmp_path):
    names = [f"sub-01_task-{task}_eeg.edf" for task in ("mitrain", "mi2", "oddball")]
    paths = write_runs(tmp_path, names, ["1", "2"] * 3)
    assert len(read_training_data(paths[:2])) == 2
    with pytest.raises(InionError, match="task-mitrain and task-oddball"):
        read_training_data(paths)
    assert len(read_training_data(paths, rename_labels={1: "left", 2: "right"})) == 3


def test_quantities_are_not_classes_unless_listed(tmp_path):
    for rating in range(1, 8):
        write_edf(tmp_path / f"sub-01_run-{rating}.edf", marks=[(0, 16, str(rating))])
    with pytest.raises(InionError, match="regression"):
        read_training_data(tmp_path, "state")
    recordings = read_training_data(tmp_path, "state", labels=range(1, 8))
    assert len(read_training_data(recordings, "state")) == 7
    with pytest.raises(InionError, match="regression"):
        read_training_data(TRIALS, y=np.linspace(0, 1, 24), sfreq=128)
    assert read_training_data(TRIALS, "erp", np.arange(24) % 12, sfreq=128)


@pytest.mark.parametrize(
    "heading", ["subject_id", "Participant ID", "SUBJ", "patientNr", "ID", "ppn", "src_subject_id"]
)
def test_subject_column_is_recognised(tmp_path, heading):
    columns = {heading: np.repeat(["P1", "P2", "P3"], 8), "session_id": np.ones(24, int)}
    np.savez(tmp_path / "trials.npz", X=TRIALS, y=[1, 2] * 12, fs=128, **columns)
    for data in (make_labelled_epochs(["a", "b"] * 12, **columns), tmp_path / "trials.npz"):
        origins = [(r.origin.subject, r.origin.session) for r in inion.read(data)]
        assert origins == [("P1", "1"), ("P2", "1"), ("P3", "1")]


def test_trial_ids_and_diagnoses_are_not_subjects():
    epochs = make_labelled_epochs(["a", "b"] * 12, id=range(24), patient=[0, 1] * 12)
    assert read_one(epochs).origin.subject == ""


def test_stimulus_row_without_frequency_must_be_idle():
    epochs = make_labelled_epochs(["a", "b", "c"] * 8)
    stimuli = pd.DataFrame({"label": [*"abc"], "frequency": [8, 10, None]})
    with pytest.raises(InionError, match="row 'c' has no frequency"):
        inion.Decoder(stimuli=stimuli).plan(epochs)
    assert inion.Decoder(stimuli=stimuli, idle="c").plan(epochs).labels == ("a", "b", "c")


def test_empty_refresh_rate_is_filled_and_ambiguous_phase_raises():
    epochs = make_labelled_epochs(["a", "b"] * 8)
    table = {"label": [*"ab"], "frequency": [8, 10], "refresh_rate": [60, None], "phase": [0, None]}
    stimuli = inion.Decoder(stimuli=table).plan(epochs).task.stimuli
    assert [stimulus.refresh_rate for stimulus in stimuli] == [60, 60]
    with pytest.raises(InionError, match="row 'b' has no phase"):
        inion.Decoder(stimuli=table | {"frequency": [8, 8]}).plan(epochs)


@pytest.mark.parametrize("heading", ["id", "person"])
def test_stimulus_ids_are_not_subjects(heading):
    epochs = make_labelled_epochs(["a", "b"] * 12, **{heading: [1, 2, 3] * 8})
    assert read_one(epochs).origin.subject == ""


def test_markers_selects_metadata_column():
    epochs = make_labelled_epochs(["a", "b"] * 2, Hand=["left", "left", None, "right"])
    assert read_one(epochs, markers="hand").events.label.tolist() == ["left", "left", "", "right"]
    with pytest.raises(InionError, match="which has Hand"):
        read_one(epochs, markers="foot")


def test_named_ratings_raise_unless_merged(tmp_path):
    ratings = [1, 2, 3, 4] * 6
    epochs = make_labelled_epochs(["a"] * 24, valence=ratings)
    edf_path = write_edf(tmp_path / "sub-01_task-video_eeg.edf", marks=[])
    table = pd.DataFrame({"onset": ONSETS, "duration": 1, "rating": ratings[:6]})
    table.to_csv(tmp_path / "sub-01_task-video_events.tsv", sep="\t", index=False)
    samples = pd.DataFrame(np.hstack(TRIALS).T, columns=["C3", "C4"])
    text_path = tmp_path / "ratings.csv"
    samples.assign(valence=np.repeat(ratings, 256)).to_csv(text_path, index=False)
    for data, options in [
        (text_path, {"markers": "valence", "sfreq": 128}),
        (edf_path, {}),
        (edf_path, {"markers": "rating"}),
        (epochs, {"markers": "valence"}),
        (epochs, {"y": epochs.metadata["valence"]}),
        (make_labelled_epochs([f"rating/{rating}" for rating in ratings]), {}),
    ]:
        with pytest.raises(InionError, match=r"(rating|valence) is numeric.*regression"):
            read_training_data(data, **options)
    assert read_training_data(epochs, markers="valence", rename_labels={1: "2"})
    assert read_training_data(epochs, y=ratings)


def test_unnamed_ratings_differ_from_stages_and_designed_conditions():
    stages = np.repeat([0, 1, 2, 3, 4], [8, 1, 8, 5, 2])
    for y in (stages, np.arange(24) % 6):
        assert read_training_data(TRIALS, "state", y, sfreq=128)
    ratings = np.random.default_rng(0).permutation(stages)
    assert read_training_data(TRIALS, "erp", ratings, sfreq=128)
    with pytest.raises(InionError, match="regression"):
        read_training_data(TRIALS, "state", ratings, sfreq=128)


@pytest.mark.parametrize(
    "option", [{"sfreq": 100}, {"ch_names": "F3,F4,P3,P4"}, {"start": 0}, {"board": "cyton"}]
)
def test_unused_reading_option_is_reported(option, caplog):
    raw = make_raw()
    read_one(raw, sfreq=256, ch_names=raw.ch_names)
    read_one(raw, **option)
    (warning,) = caplog.messages
    assert warning.startswith(f"`{next(iter(option))}` is") and "not used" in warning


def test_subjects_under_unknown_heading_are_not_pooled(caplog):
    names = np.repeat([*"ABCDEF"], 4)
    epochs = make_labelled_epochs(["a"] * 12 + ["b"] * 12, eid=names)
    with pytest.raises(InionError, match="`groups`"):
        inion.evaluate(epochs, paradigm="erp", n_jobs=1)
    assert len(inion.read(epochs)) == 6 and "'eid'" in caplog.text
    assert read_one(make_labelled_epochs(["a"] * 12 + ["b"] * 12, trial=names))
    assert read_one(make_labelled_epochs(["a", "b"] * 12, eid=names))


def test_markers_selects_label_variable(tmp_path):
    np.savez(tmp_path / "trials.npz", X=TRIALS, y=[1, 2] * 12, hand=[3, 4, 5] * 8, fs=128)
    assert set(read_one(tmp_path / "trials.npz", markers="hand").events.label) == {"3", "4", "5"}
    with pytest.raises(InionError, match="among: y"):
        read_one(tmp_path / "trials.npz", markers="foot")
