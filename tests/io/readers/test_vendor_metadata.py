"""What BCI2000, Neuroelectrics, Mentalab, Mind Monitor and BIDS files state is used."""

import numpy as np
import pandas as pd
import pytest
from file_factories import (
    CODES,
    EEG,
    N_TIMES,
    NAMES,
    ONSETS,
    SAMPLES,
    SFREQ,
    TIMES,
    assert_clean,
    make_edf_signal,
    make_raw,
    make_trigger_channel,
    read_all_samples,
    read_one,
    truncate_file,
    write_edf,
)
from hypothesis import given
from hypothesis import strategies as st

import inion
from inion import InionError
from inion.io.files.text import decode_text

MONTAGE = [*NAMES, "C3", "Cz", "C4", "Pz"]
EIGHT_CHANNELS = np.vstack([EEG, EEG[:, ::-1]])


def write_bci2000(path, codes, types, parameters="", data_format="int16"):
    offsets = np.array([2048, -1500, 8192, 0])
    header = (
        f"BCI2000V= 1.1 HeaderLen= {{:4}} SourceCh= 4 StatevectorLen= 2 "
        f"DataFormat= {data_format}\r\n"
        "[ State Vector Definition ]\r\nStimulusCode 8 0 0 3\r\nStimulusType 1 0 1 3\r\n"
        "[ Parameter Definition ]\r\nSource int SamplingRate= 256Hz\r\n"
        f"Source list ChannelNames= 4 {' '.join(NAMES)}\r\n"
        f"Source floatlist SourceChOffset= 4 {' '.join(map(str, offsets))} 0 % %\r\n"
        f"Source floatlist SourceChGain= 4 0.01 0.01 0.01 0.01\r\n{parameters}\r\n"
    )
    frames = np.zeros(N_TIMES, [("eeg", data_format, 4), ("states", "<u2")])
    frames["eeg"] = np.rint(100 * EEG.T) + offsets
    frames["states"] = 8 * make_trigger_channel(codes) + 2048 * make_trigger_channel(types)
    path.write_bytes(header.format(len(header)).encode() + frames.tobytes())
    return path


@pytest.mark.parametrize("data_format", ["int16", "int32", "float32"])
def test_bci2000_offset_is_subtracted_before_the_gain(tmp_path, data_format):
    path = write_bci2000(tmp_path / "a.dat", CODES, [0] * 6, data_format=data_format)
    assert_clean(read_one(path), CODES)


def test_bci2000_flashes_are_labelled_by_stimulus_type(tmp_path):
    codes, types = [3, 12, 7, 1, 9, 3], [1, 0, 0, 0, 0, 1]
    path = write_bci2000(tmp_path / "a.dat", codes, types)
    assert_clean(read_one(path), ["target", *["nontarget"] * 4, "target"])
    assert_clean(read_one(path, markers="StimulusCode"), codes)
    write_bci2000(path, codes, [0] * 6, "Application intlist NumMatrixRows= 1 6\r\n")
    assert_clean(read_one(path), ["flash"] * 6)


@pytest.mark.parametrize(("n_times", "axis_count"), [(5000, 3), (5003, 3), (5003, 0)])
def test_nedf_reads_may_start_inside_a_block(tmp_path, n_times, axis_count):
    pytest.importorskip("defusedxml")
    header = (
        "<nedf><NEDFversion>1.4</NEDFversion>"
        f"<NumberOfChannelsOfAccelerometer>{axis_count}</NumberOfChannelsOfAccelerometer>"
        "<EEGSettings>"
        "<TotalNumberOfChannels>4</TotalNumberOfChannels><EEGSamplingRate>256</EEGSamplingRate>"
        f"<NumberOfRecordsOfEEG>{n_times}</NumberOfRecordsOfEEG><EEGMontage>"
        f"{''.join(f'<Channel>{name}</Channel>' for name in NAMES)}"
        "</EEGMontage></EEGSettings></nedf>"
    )
    counts = np.rint(EEG.T * 1e-6 * 6 * 8388607 / 2.4).astype(">i4", order="C")
    frames = np.zeros(N_TIMES, [("eeg", "u1", (4, 3)), ("trigger", ">i4")])
    frames["eeg"], frames["trigger"] = (
        counts.view("u1").reshape(-1, 4, 4)[..., 1:],
        make_trigger_channel(),
    )
    blocks = (
        bytes(2 * axis_count) + frames[:n_times][i : i + 5].tobytes() for i in range(0, n_times, 5)
    )
    (tmp_path / "a.nedf").write_bytes(header.encode().ljust(10240, b"\0") + b"".join(blocks))
    recording = read_one(tmp_path)
    assert_clean(recording, CODES, tolerance=0.03)
    for start in range(n_times - 12, n_times):
        np.testing.assert_allclose(
            recording.read([1], start, n_times)[0], EEG[1, start:n_times], atol=0.03
        )
    truncate_file(tmp_path / "a.nedf", 0.5)
    truncated = read_one(tmp_path)
    assert 2000 < truncated.n_times < 2500 and "cut short" in truncated.notes[0]
    np.testing.assert_allclose(read_all_samples(truncated), EEG[:, : truncated.n_times], atol=0.03)


def write_easy(path, auxiliary_count):
    auxiliary = np.full((auxiliary_count, N_TIMES), 9816)
    columns = [
        1000 * EIGHT_CHANNELS,
        auxiliary,
        make_trigger_channel(width=1),
        1.7e12 + 2 * np.arange(N_TIMES),
    ]
    np.savetxt(path, np.vstack(columns).T, "%.0f", "\t")
    return path


@pytest.mark.parametrize("auxiliary_count", [0, 1, 3, 4])
def test_easy_file_without_info(tmp_path, auxiliary_count):
    recording = read_one(write_easy(tmp_path / "a.easy", auxiliary_count), ch_names=MONTAGE)
    assert (recording.sfreq, list(recording.ch_names)) == (500, MONTAGE)
    assert recording.events.sample.tolist() == SAMPLES.tolist()
    assert recording.events.label.tolist() == list(map(str, CODES))
    np.testing.assert_allclose(read_all_samples(recording), EIGHT_CHANNELS, atol=1e-3)


@pytest.mark.parametrize("prefix", ["", "\n Position: "])
def test_easy_file_set_is_one_recording_with_the_montage_of_its_info(tmp_path, prefix):
    write_easy(tmp_path / "a.easy", 3)
    montage = "".join(f"\tChannel {n}: {prefix}{name}\n" for n, name in enumerate(MONTAGE, 1))
    (tmp_path / "a.info").write_text(
        f"Number of EEG channels: 8\nEEG sampling rate: 500\n{montage}"
    )
    assert list(read_one(sorted(tmp_path.iterdir())).ch_names) == MONTAGE
    write_edf(tmp_path / "a.edf")
    assert list(read_one(tmp_path).ch_names) == MONTAGE


def test_explore_file_set_is_one_recording_with_its_markers(tmp_path):
    labels = [f"sw_{code}" for code in CODES]
    tables = {
        "ExG": {"TimeStamp": 5230 + TIMES} | {f"ch{n}": row for n, row in enumerate(EEG, 1)},
        "ORN": {"TimeStamp": 5230 + TIMES[::12]} | dict.fromkeys(["ax", "gy", "mz"], EEG[0, ::12]),
        "Marker": {"TimeStamp": 5230 + ONSETS, "Code": labels},
        "Meta": {"TimeOffset": [1.7e9], "Device": "Explore_1", "sr": SFREQ, "ExGUnits": "uV"},
    }
    for tag, columns in tables.items():
        pd.DataFrame(columns).to_csv(tmp_path / f"rec_{tag}.csv", index=False)
    for data in tmp_path, sorted(tmp_path.iterdir()), tmp_path / "rec_ExG.csv":
        assert_clean(read_one(data, ch_names=NAMES), labels)
    with pytest.raises(InionError, match="holds no EEG"):
        inion.read(tmp_path / "rec_ORN.csv")
    (tmp_path / "rec_ORN.csv").rename(tmp_path / "head_movement.csv")
    assert_clean(read_one(tmp_path, ch_names=NAMES), labels)


def write_mind_monitor(path, sfreq, elements):
    samples = pd.DataFrame(
        800 + EEG.T[:1000], columns=["RAW_TP9", "RAW_AF7", "RAW_AF8", "RAW_TP10"]
    )
    events = pd.DataFrame({"Elements": elements}, index=100.5 + 50 * np.arange(len(elements)))
    table = pd.concat([samples, events]).sort_index()
    table.index = pd.Timestamp("2024-05-06 10:00") + pd.to_timedelta(table.index / sfreq, "s")
    table.to_csv(path, index_label="TimeStamp")
    return path


def test_mind_monitor_detections_are_not_classes(tmp_path):
    detections = [
        "/muse/elements/blink",
        "/muse/elements/jaw_clench",
        "/muse/event/connected Muse-1",
    ]
    path = write_mind_monitor(tmp_path / "a.csv", 256, ["/Marker/1", *detections, "/Marker/2"])
    assert read_one(path).events.label.tolist() == ["/Marker/1", "/Marker/2"]
    assert read_one(path, labels=detections[0]).events.label.tolist() == detections[:1]


@pytest.mark.parametrize("sfreq", [0.2, 1, 2, 10])
def test_rate_too_low_for_eeg_is_named(tmp_path, sfreq):
    path = write_mind_monitor(tmp_path / "a.csv", sfreq, ["/Marker/1", "/Marker/2"])
    raw = make_raw(annotated=False).resample(sfreq, npad=0, verbose="error")
    for data, options in (path, {}), (raw, {}), (EEG[None], {"sfreq": sfreq}):
        with pytest.raises(InionError, match=f"sampling rate is {sfreq} Hz"):
            inion.read(data, **options)


def write_bids_recording(directory, file_names, table_names):
    rows = zip(table_names, ["EEG\tgood", "EEG\tbad", "EEG\tgood", "VEOG\tgood"], strict=False)
    table = "".join(f"{name}\t{description}\n" for name, description in rows)
    (directory / "sub-01_channels.tsv").write_text(f"name\ttype\tstatus\n{table}")
    return write_edf(directory / "sub-01_eeg.edf", list(map(make_edf_signal, EEG, file_names)))


@pytest.mark.parametrize(
    "file_names",
    [
        ["EEG 001", "EEG 002", "EEG 003", "EEG 004"],
        ["C3", "2", "C4", "4"],
        ["C3-A1", "Cz-A1", "C4-A1", "4"],
        ["VEOG", "C4..", "Cz..", "C3.."],
    ],
)
def test_channel_table_applies_when_the_names_differ(tmp_path, file_names):
    recording = read_one(write_bids_recording(tmp_path, file_names, ["C3", "Cz", "C4", "VEOG"]))
    assert (sorted(recording.ch_names), recording.bads) == (["C3", "C4", "Cz"], ("Cz",))


@pytest.mark.parametrize("file_names", [["1", "2", "3", "4"], ["O1", "Oz", "O2"]])
def test_channel_table_that_cannot_be_matched_is_named(tmp_path, file_names):
    with pytest.raises(InionError, match=r"sub-01_channels\.tsv.*C3, Cz, C4"):
        inion.read(write_bids_recording(tmp_path, file_names, ["C3", "Cz", "C4"]))


def test_macos_metadata_is_neither_data_nor_a_sidecar(tmp_path):
    write_edf(tmp_path / "sub-01_eeg.edf")
    (tmp_path / "__MACOSX").mkdir()
    names = "._sub-01_eeg.edf", "._sub-01_events.tsv", "._events.csv", "__MACOSX/._sub-01_eeg.edf"
    for name in names:
        (tmp_path / name).write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096))
    for data in tmp_path, sorted(tmp_path.iterdir()), sorted(tmp_path.rglob("*.edf")):
        assert_clean(read_one(data))
    with pytest.raises(InionError, match="macOS metadata"):
        inion.read(tmp_path / names[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@given(words=st.lists(st.sampled_from(["µV", "90°", "café", "Fuß", "€", "left", "1,5"])))
def test_usual_encodings_are_decoded(encoding, words):
    text = ";".join(["label", *words]) + "\r\n"
    assert decode_text(text.encode(encoding)) == text
