from dataclasses import replace
from pathlib import Path

import edfio
import numpy as np
import pytest
from evaluation.factories import CHANNELS, MEMORISER_OPTIONS, SFREQ, make_noise_recording
from typer.testing import CliRunner

import inion
from inion import Decoder, InionError, evaluate
from inion.cli import app
from inion.io.discovery.subjects import assign_subject_ids, infer_origin

SUBJECT_OPTIONS = {"paradigm": "person", "target": "group", "window": 4, "method": "connectivity"}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Write 12 subjects with two visits each. In patients, two channels share a source."""
    directory, rows = tmp_path_factory.mktemp("clinic"), ["participant_id\tage\tgroup"]
    for k in range(12):
        rows.append(f"X{k}\t{20 + 3 * k}\t{'control' if k % 2 else 'affected'}")
        for visit in "ab":
            samples = np.random.default_rng([k, ord(visit)]).normal(0, 10, (4, int(12 * SFREQ)))
            samples[0] += samples[1] * (1 - k % 2)
            signals = [
                edfio.EdfSignal(row, SFREQ, label=name, physical_dimension="uV")
                for name, row in zip(CHANNELS, samples, strict=True)
            ]
            edfio.Edf(signals).write(directory / f"X{k}_{visit}.edf")
    (directory / "participants.tsv").write_text("\n".join(rows))
    return directory


def test_subject_gets_one_decision_from_all_recordings(clinic, tmp_path):
    files = sorted(clinic.glob("*.edf"))
    Decoder(**SUBJECT_OPTIONS).fit(files[4:]).save(tmp_path / "m.inion")
    decoder = inion.load(tmp_path / "m.inion")
    table = decoder.decide(files[:4])
    assert table["subject"].tolist() == ["x0", "x10"]
    assert table["label"].tolist() == table["predicted"].tolist() == ["affected"] * 2
    assert table["seconds"].tolist() == [24, 24]
    assert decoder.predict_proba(files[:4])[:, 0].tolist() == table["p_affected"].tolist()


def test_groups_are_scored_by_subject(clinic, tmp_path):
    evaluation = evaluate(clinic, **SUBJECT_OPTIONS, folds=3, n_jobs=1)
    row = evaluation.summary.iloc[0]
    assert (row["n_trials"], row["auroc"], row["sensitivity"], row["specificity"]) == (12, 1, 1, 1)
    assert row["p_permutation"] < 0.05
    assert "sensitivity to affected" in evaluation.conclusion
    evaluation.save_report(tmp_path / "r.html")
    assert "Probability of the true group by subject" in (tmp_path / "r.html").read_text("utf-8")


def test_permutations_give_exact_p_value(clinic):
    evaluation = evaluate(clinic, **SUBJECT_OPTIONS, folds=2, permutations=3, n_jobs=1)
    assert evaluation.summary["p_permutation"].item() == 1 / 4


@pytest.mark.parametrize(
    ("target", "message"), [("age", "no regression"), ("sex", "participant_id, age, group")]
)
def test_invalid_target_column_raises(clinic, target, message):
    command = ["evaluate", str(clinic), "--paradigm", "person", "--target", target]
    assert message in str(CliRunner().invoke(app, command).exception)


def test_array_with_subject_labels_requires_groups():
    X, subject_ids = np.random.default_rng(0).normal(size=(24, 3, 256)), np.arange(24) // 3
    X[subject_ids % 2 == 1, 0] += X[subject_ids % 2 == 1, 1]
    options = {"paradigm": "person", "method": "connectivity", "sfreq": 64, "folds": 2}
    with pytest.raises(InionError, match=r"the subject of .* is unknown"):
        evaluate(X, subject_ids % 2, **options)
    row = evaluate(X, subject_ids % 2, groups=subject_ids, **options).summary.iloc[0]
    assert (row["n_trials"], row["auroc"]) == (8, 1)


def test_continuous_labels_raise():
    X = np.random.default_rng(0).normal(size=(60, 2, 64))
    with pytest.raises(InionError, match="no regression"):
        Decoder("state", sfreq=64).fit(X, np.arange(20, 50).repeat(2))


@pytest.mark.parametrize(
    ("name", "subject", "session"),
    [
        ("HC01_visit1", "HC01", "1"),
        ("PD01_visit2", "PD01", "2"),
        ("xyz7-Visit_3", "XYZ7", "3"),
        ("control_12_rest", "CONTROL12", ""),
        ("test1_run2", "", ""),
        ("PD10hz", "", ""),
        ("MDD2020_rest", "", ""),
    ],
)
def test_subject_is_inferred_from_clinical_file_name(name, subject, session):
    origin = infer_origin(Path(f"/study/{name}.edf"), name)
    assert (origin.subject, origin.session) == (subject, session)


def test_same_id_in_other_dataset_is_other_subject():
    paths = ["/a/S001/S001R04.edf", "/b/sub-01.edf", "/a/S001/S001R08.edf", "/c/sub-1.edf"]
    origins = [infer_origin(Path(path), path) for path in paths]
    names = assign_subject_ids(origins, [["C3", "C4"], ["O1"], ["C3", "C4"], ["C3", "C4"]])
    assert names == ["001", "b/01", "001", "001"]


def test_subject_identity_does_not_predict_diagnosis(fits):
    gains = np.exp(np.random.default_rng(1).normal(size=(12, 4)))
    visits = [
        make_noise_recording(10 * k + visit, "ab"[k % 2] * 3, gains=gains[k], name=f"q{k}q_{visit}")
        for k in range(12)
        for visit in range(2)
    ]
    with pytest.raises(InionError, match=r"the subject of .* is unknown"):
        evaluate(visits, **MEMORISER_OPTIONS)
    by_name = {recording.origin.name: index // 2 for index, recording in enumerate(visits)}
    for groups in r"q(\d+)", by_name, list(by_name.values()), np.arange(12).repeat(6):
        evaluation = evaluate(visits, **MEMORISER_OPTIONS, groups=groups, folds=2)
        assert (evaluation.n_subjects, evaluation.settings["split"]) == (12, "subject")
        assert evaluation.conclusion.startswith("No method")


def test_reported_calibration_range_matches_folds(fits):
    recordings = [make_noise_recording(k, subject=str(k)) for k in range(2)]
    blocks = [np.arange(40) // 20, np.arange(40) // 10]
    pairs = zip(recordings, blocks, strict=True)
    recordings = [
        replace(recording, events=replace(recording.events, block=block))
        for recording, block in pairs
    ]
    evaluation = evaluate(recordings, **MEMORISER_OPTIONS)
    assert " 1-3 " in str(evaluation)
    assert {fold["calibration"] for fold in evaluation.to_dict()["folds"]} == {1, 3}
