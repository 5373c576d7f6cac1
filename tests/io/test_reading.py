"""`inion.read` on arrays, directories and recordings, and the origins inferred from paths."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from file_factories import (
    CODES,
    EEG,
    LABELS,
    NAMES,
    SAMPLES,
    SFREQ,
    assert_clean,
    make_raw,
    read_one,
    write_edf,
)

import inion
from inion.core.errors import CorruptFileError, DataError, InionError, ParameterError
from inion.io.discovery.sources import find_sources
from inion.io.discovery.subjects import infer_origin

X = np.stack([EEG[:, sample - 64 : sample + 128] for sample in SAMPLES])


@pytest.mark.parametrize("data", [X, list(X), X.tolist(), X.astype(np.float32), X * 1e-6])
def test_trial_array_is_read(data):
    assert_clean(
        read_one(data, y=LABELS, sfreq=SFREQ, ch_names=["o1", "OZ", "O2.", "poz"], start=-0.25)
    )


@pytest.mark.parametrize("artefact", [np.s_[:, 3], np.s_[0]], ids=["channel", "first trial"])
def test_volts_are_detected_despite_artefact(artefact):
    volts = X * 1e-6
    volts[artefact] += np.linspace(0, 0.02, X.shape[2])
    samples = read_one(volts, sfreq=SFREQ).read(range(4), 0, X[:, 0].size)
    np.testing.assert_allclose(samples, np.hstack(volts) * 1e6)


def test_array_gets_default_labels_and_channel_names():
    recording = read_one(X, sfreq=SFREQ)
    assert (recording.ch_names, recording.events.label.tolist()) == (("1", "2", "3", "4"), [""] * 6)
    assert read_one(recording) is recording


def test_array_channels_are_classified():
    extended = np.concatenate([X, X[:, :1], 0 * X[:, :1]], axis=1)
    recording = read_one(extended, sfreq=SFREQ, ch_names=[*NAMES, "ECG", "Pz"])
    assert (recording.ch_names, recording.bads) == ((*NAMES, "Pz"), ("Pz",))


def test_y_spans_list_and_keeps_dtype():
    first, second = inion.read([X[:2], X[2:]], np.array(CODES), sfreq=SFREQ)
    assert (first.events.label.tolist(), second.events.label.tolist()) == (CODES[:2], CODES[2:])


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (X, {}, "sampling rate"),
        (X, {"sfreq": -1}, "rate above 0"),
        (X, {"sfreq": "fast"}, "sfreq"),
        (X, {"sfreq": 256, "start": np.nan}, "start"),
        (X[0], {"sfreq": 256}, r"X\[None\]"),
        ([X[0], X[1, :, :9]], {"sfreq": 256}, "one shape"),
        (X, {"sfreq": 256, "y": [1]}, "6 trials"),
        (X, {"sfreq": 256, "ch_names": ["Oz"]}, "4 channels, but `ch_names` has 1"),
        (X, {"sfreq": 256, "labels": ["up"], "y": LABELS}, "any of the labels up"),
        (X, {"sfreq": 256, "rename_labels": "a=b"}, "a mapping"),
        (X, {"srate": 256}, "Unknown reading option 'srate'"),
        ([], {}, "No data"),
        (3, {}, "a file, a directory"),
        ("nowhere.edf", {}, "no file or directory 'nowhere.edf'"),
        (__file__, {}, "extension is not one of"),
    ],
)
def test_invalid_input_raises_with_cause(data, options, cause):
    with pytest.raises(InionError, match=cause):
        inion.read(data, **options)


def test_unmatched_option_adds_warning():
    channels, labels = read_one(make_raw(), bad_channels=["Pz"], rename_labels={"up": "down"}).notes
    assert channels.endswith("not in the recording: Pz.")
    assert labels.endswith("absent: up. It has left, right.")


def test_array_and_edf_reading_imports_neither_mne_nor_pandas(tmp_path):
    code = (
        "import sys, inion, numpy; inion.read(numpy.ones((1, 2, 9)), sfreq=90);"
        "inion.read(sys.argv[1]); print({'mne', 'pandas', 'torch'} & set(sys.modules))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code, write_edf(tmp_path / "a.edf")], text=True
    )
    assert output.strip() == "set()"


def test_directory_lists_recordings_in_natural_order(tmp_path):
    recordings = ["run2.EDF", "run10.edf", "x.vhdr", "x_raw.fif", "more/run1.bdf"]
    others = [
        "x.eeg",
        "x.vmrk",
        "x-eve.fif",
        "._run2.edf",
        "stimuli.csv",
        "LICENSE.txt",
        "out.npz",
        "run2-Hypnogram.edf",
        "notes.txt",
    ]
    (tmp_path / "more").mkdir()
    for name in recordings + others:
        (tmp_path / name).touch()
    (tmp_path / "mine.csv").write_text(
        "onset,label,predicted,confidence,seconds\n" + "1.0,1,2,0.9,1\n" * 999
    )
    assert find_sources(tmp_path) == [tmp_path / name for name in recordings]
    assert find_sources([tmp_path / "stimuli.csv", tmp_path / "run2.EDF"]) == [
        tmp_path / "run2.EDF"
    ]


def test_only_split_fif_parts_are_merged(tmp_path):
    make_raw(np.tile(EEG, 20)).save(tmp_path / "a.fif", split_size="2MB", verbose="error")
    for name in ("b_eeg.fif", "b_eeg-1.fif"):
        make_raw().save(tmp_path / name, verbose="error")
    assert [path.name for path in find_sources(tmp_path)] == ["a.fif", "b_eeg-1.fif", "b_eeg.fif"]
    (tmp_path / "a-1.fif").unlink()
    assert "follows a.fif is missing" in read_one(tmp_path / "a.fif").notes[0]


def test_macos_metadata_is_skipped(tmp_path):
    write_edf(tmp_path / "a.edf")
    for name in ("._a.edf", "._a_events.csv", ".DS_Store"):
        (tmp_path / name).write_bytes(b"\0\5\x16\7")
    assert_clean(read_one(tmp_path))
    assert_clean(read_one(list(tmp_path.glob("*.edf"))))


def test_options_apply_to_existing_recording():
    selected = read_one(read_one(make_raw()), labels="left", channels="Oz, O2", bad_channels=["O2"])
    assert (selected.ch_names, selected.bads) == (("Oz", "O2"), ("O2",))
    assert selected.events.sample.tolist() == SAMPLES[[0, 3, 5]].tolist()
    np.testing.assert_allclose(selected.read([0], 0, 9)[0], EEG[1, :9])


def test_equal_file_names_are_qualified_by_directory(tmp_path):
    for directory in ("subject01", "subject02"):
        (tmp_path / directory).mkdir()
        write_edf(tmp_path / directory / "a.edf")
    assert [r.origin.name for r in inion.read(tmp_path)] == ["subject01/a.edf", "subject02/a.edf"]


@pytest.mark.parametrize(
    ("path", "parts"),
    [
        ("sub-07/ses-pre/eeg/sub-07_ses-pre_task-x_run-2_eeg.edf", ("07", "pre", "2")),
        ("Subject 3/Session_2/run4.bdf", ("3", "2", "4")),
        ("S001R04.edf", ("001", "", "04")),
        ("SC4012E0-PSG.edf", ("SC401", "2", "")),
        ("sub-09/../a.edf", ("", "", "")),
        ("A03T.gdf", ("A03", "T", "")),
        ("P05/S2.edf", ("05", "2", "")),
        ("S07testEEG.mat", ("07", "", "")),
        ("P300/subtraction_running.edf", ("", "", "")),
    ],
)
def test_origin_is_inferred_from_path(path, parts):
    origin = infer_origin(Path("/lab/eeg/data") / path, "")
    assert (origin.subject, origin.session, origin.run) == parts


def test_internal_error_is_not_reported_as_corrupt_file(tmp_path, monkeypatch):
    monkeypatch.setattr("inion.io.assembly.classify_channels", None)
    with pytest.raises(TypeError):
        inion.read(write_edf(tmp_path / "a.edf"))


def test_file_context_preserves_error_class_and_parameter(tmp_path):
    with pytest.raises(ParameterError, match="the array") as raised:
        inion.read(X)
    assert raised.value.parameter == "sfreq"
    with pytest.raises(DataError, match=r"a\.edf") as raised:
        inion.read(write_edf(tmp_path / "a.edf"), markers="pedal")
    assert raised.value.parameter == "markers"
    (tmp_path / "b.edf").touch()
    with pytest.raises(CorruptFileError, match=r"b\.edf"):
        inion.read(tmp_path / "b.edf")
