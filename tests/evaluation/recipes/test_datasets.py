"""The data set readers, on small files in the original directory layouts."""

import edfio
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from inion import InionError
from inion.evaluation.recipes.dataset_readers import TEN_TWENTY_CHANNELS
from inion.evaluation.recipes.datasets import DATASETS, resolve_sources
from inion.io.events.labels import normalise_label

RNG = np.random.default_rng(0)
TUH_CHANNELS = [f"EEG {name.upper()}-REF" for name in TEN_TWENTY_CHANNELS.split(",")] + [
    "EEG EKG1-REF"
]


def write_edf(path, ch_names, seconds=20, annotations=(), sfreq=32):
    signals = [
        edfio.EdfSignal(
            RNG.normal(0, 20, seconds * sfreq), sfreq, label=name, physical_dimension="uV"
        )
        for name in ch_names
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(
        signals, annotations=[edfio.EdfAnnotation(*annotation) for annotation in annotations]
    ).write(path)


def test_tuab_labels_come_from_directories_and_subjects_from_names(tmp_path):
    for name in "abnormal/01_tcp_ar/aaaaabdo_s003_t000", "normal/01_tcp_ar/aaaaaayx_s002_t001":
        write_edf(tmp_path / "eval" / f"{name}.edf", TUH_CHANNELS)
    recordings = resolve_sources(f"tuab:{tmp_path}", part=1)
    assert [
        (recording.origin.subject, *recording.events.label, *recording.events.duration)
        for recording in recordings
    ] == [
        ("aaaaabdo", "abnormal", 20),
        ("aaaaaayx", "normal", 20),
    ]
    assert len(recordings[0].ch_names) == 19


def test_tuev_counts_each_annotated_second_once(tmp_path):
    path = tmp_path / "train" / "aaaaaaar" / "aaaaaaar_00000001.edf"
    write_edf(path, TUH_CHANNELS)
    path.with_suffix(".rec").write_text("0,5.2,6.2,6\n3,5.2,6.2,2\n1,9.0,10.0,4\n")
    (recording,) = resolve_sources(f"tuev:{tmp_path}")
    assert recording.events.label.tolist() == ["gped", "eyem"]
    assert recording.events.onset.tolist() == pytest.approx([3.2, 7])


def test_sleep_edf_keeps_30_minutes_of_wake(tmp_path):
    write_edf(tmp_path / "SC4011E0-PSG.edf", ["EEG Fpz-Cz", "EEG Pz-Oz"], seconds=4500, sfreq=16)
    stages = [
        (0, 2400, "Sleep stage W"),
        (2400, 60, "Sleep stage 4"),
        (2460, 2040, "Sleep stage W"),
    ]
    write_edf(tmp_path / "SC4011EH-Hypnogram.edf", [], annotations=stages)
    (recording,) = resolve_sources(f"sleep-edf:{tmp_path}")
    assert recording.events.label.tolist() == ["W", "N3", "W"]
    assert recording.events.duration.tolist() == [1800, 60, 1800]


def test_p300_flash_with_target_character_is_target(tmp_path):
    annotations = [
        (0, None, "#TgtB_RC01_SOA63"),
        (1, None, "#start"),
        (2, None, "ABCDEF"),
        (3, None, "AGMSY5"),
    ]
    for subject in "s01", "s08":
        write_edf(tmp_path / subject / "rc01.edf", ["Cz", "Pz"], annotations=annotations)
    (recording,) = resolve_sources(f"physio-p300:{tmp_path}")
    assert (recording.origin.subject, recording.events.label.tolist()) == (
        "01",
        ["target", "nontarget"],
    )


def test_kaggle_labels_follow_file_order(tmp_path):
    (tmp_path / "test").mkdir()
    for session in 1, 2:
        signal = pd.DataFrame(RNG.normal(size=(900, 19)), columns=TEN_TWENTY_CHANNELS.split(","))
        signal["FeedBackEvent"] = signal.index.isin([200, 500]).astype(int)
        signal.to_csv(tmp_path / "test" / f"Data_S03_Sess0{session}.csv")
    (tmp_path / "true_labels.csv").write_text("1\n0\n0\n0\n")
    first, second = resolve_sources(f"kaggle-ern:{tmp_path}", part=1)
    assert first.events.label.tolist() == ["correct", "error"]
    assert (second.origin.subject, second.origin.session) == ("03", "02")
    sample = second.events.sample[1]
    assert second.read([0], sample, sample + 1).item() == pytest.approx(signal["Fp1"][500])


def test_seed_clips_are_concatenated(tmp_path):
    clips = {f"djc_eeg{k}": RNG.normal(size=(62, 100 * k)) for k in (1, 2)}
    savemat(tmp_path / "1_20131027.mat", clips)
    savemat(tmp_path / "label.mat", {"label": [1, 0]})
    (recording,) = resolve_sources(f"seed:{tmp_path}")
    assert (recording.segments.tolist(), len(recording.ch_names)) == ([[0, 100], [100, 300]], 62)
    assert (
        recording.read([5, 2], 90, 120) == np.hstack(list(clips.values()))[[5, 2], 90:120]
    ).all()


def test_m3cv_epochs_are_grouped_by_subject(tmp_path):
    (tmp_path / "Enrollment").mkdir()
    rows = pd.DataFrame(
        {"EpochID": ["e1", "e2", "e3"], "SubjectID": ["sub002", "sub001", "sub002"]}
    )
    rows.to_csv(tmp_path / "Enrollment_Info.csv")
    for epoch in rows["EpochID"]:
        savemat(tmp_path / "Enrollment" / f"{epoch}.mat", {"epoch_data": np.ones((65, 10))})
    recordings = resolve_sources(f"m3cv:{tmp_path}")
    assert [
        (recording.origin.subject, recording.n_times, len(recording.ch_names))
        for recording in recordings
    ] == [
        ("sub001", 10, 64),
        ("sub002", 20, 64),
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [name for name, row in DATASETS.items() if isinstance(row.source, str)]
)
def test_moabb_dataset_exists_with_expected_labels(name):
    pytest.importorskip("moabb")
    labels = set(map(normalise_label, resolve_sources(name)[0].dataset.event_id))
    assert set(map(normalise_label, DATASETS[name].protocol.get("stimuli", labels))) == labels


@pytest.mark.parametrize(
    ("data", "message"),
    [("tuab", "Write tuab:DIRECTORY"), ("seed:nowhere", "holds no"), ("hgd:x", "no directory")],
)
def test_invalid_directory_raises(data, message):
    with pytest.raises(InionError, match=message):
        resolve_sources(data)


def write_night(directory, name, scorer, stages):
    write_edf(directory / f"{name}0-PSG.edf", ["EEG Fpz-Cz", "EEG Pz-Oz", "Marker"], 300, sfreq=16)
    write_edf(directory / f"{name}{scorer}-Hypnogram.edf", [], annotations=stages)


def test_sleep_edf_separates_telemetry_and_cassette_studies(tmp_path):
    stages = [(30, 60, "Sleep stage W"), (120, 90, "Sleep stage 2"), (210, 30, "Movement time")]
    write_night(tmp_path / "sleep-cassette", "SC4011E", "H", stages)
    write_night(tmp_path / "sleep-telemetry", "ST7011J", "P", stages)
    assert [night.origin.subject for night in resolve_sources(f"sleep-edf:{tmp_path}")] == ["SC401"]
    (night,) = resolve_sources(f"sleep-edf:{tmp_path / 'sleep-telemetry'}")
    assert (night.origin.subject, night.events.label.tolist()) == ("ST701", ["W", "N2"])


def test_sleep_edf_night_without_hypnogram_is_reported(tmp_path):
    write_edf(tmp_path / "SC4011E0-PSG.edf", ["EEG Fpz-Cz", "EEG Pz-Oz"])
    with pytest.raises(InionError, match="hypnogram"):
        resolve_sources(f"sleep-edf:{tmp_path}")


def write_kaggle_session(directory):
    directory.mkdir()
    signal = pd.DataFrame(RNG.normal(size=(900, 19)), columns=TEN_TWENTY_CHANNELS.split(","))
    signal["FeedBackEvent"] = signal.index.isin([200, 500]).astype(int)
    signal.to_csv(directory / "Data_S03_Sess01.csv")


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize(
    "text",
    [
        "1\n0\n",
        "label\n1\n0\n",
        "Prediction,IdFeedBack,Remarks\n1,S03_Sess01_FB001,late\n0,S03_Sess01_FB002,\n",
        "\ufeff1\r\n\r\n0\r\n",
        "IdFeedBack,Prediction\nS03_Sess01_FB001,1\nS03_Sess01_FB002,0\n",
        "Labels\nIdFeedBack;Prediction\nS03_Sess01_FB001;1\nS03_Sess01_FB002;0\n;\n",
    ],
)
def test_kaggle_labels_are_read_with_or_without_header(tmp_path, part, text):
    write_kaggle_session(tmp_path / ("train", "test")[part])
    (tmp_path / ("TrainLabels.csv", "true_labels.csv")[part]).write_bytes(text.encode())
    (session,) = resolve_sources(f"kaggle-ern:{tmp_path}", part)
    assert session.events.label.tolist() == ["correct", "error"]


def test_kaggle_label_other_than_0_or_1_is_reported(tmp_path):
    write_kaggle_session(tmp_path / "test")
    (tmp_path / "true_labels.csv").write_text("label\n1\n2\n")
    with pytest.raises(InionError, match="label '2'; expected 0"):
        resolve_sources(f"kaggle-ern:{tmp_path}", 1)


def test_macos_metadata_is_not_listed(tmp_path):
    write_edf(tmp_path / "eval" / "normal" / "aaaaaayx_s002_t001.edf", TUH_CHANNELS)
    (tmp_path / "eval" / "__MACOSX").mkdir()
    for name in "normal/._aaaaaayx_s002_t001.edf", "__MACOSX/aaaaaayx_s002_t001.edf":
        (tmp_path / "eval" / name).write_bytes(b"\x00\x05\x16\x07" + bytes(4092))
    assert [recording.origin.subject for recording in resolve_sources(f"tuab:{tmp_path}", 1)] == [
        "aaaaaayx"
    ]
