import struct

import mne
import numpy as np
import pytest
from file_factories import (
    CODES,
    EEG,
    LABELS,
    N_TIMES,
    NAMES,
    ONSETS,
    SFREQ,
    assert_clean,
    make_raw,
    make_trigger_channel,
    read_all_samples,
    read_one,
    write_edf,
)

import inion
from inion import InionError


@pytest.mark.parametrize("state", ["StimulusCode", "TargetCode"])
def test_bci2000_names_gains_and_cues_are_read(tmp_path, state):
    gains = np.array([0.01, 0.02, 0.01, 0.005])
    header = (
        "BCI2000V= 1.1 HeaderLen= {:4} SourceCh= 4 StatevectorLen= 3 DataFormat= int16\r\n"
        f"[ State Vector Definition ]\r\nRunning 1 1 0 0\r\n{state} 8 0 1 0\r\n"
        "[ Parameter Definition ]\r\nSource int SamplingRate= 256Hz 256 1 % // rate\r\n"
        f"Source list ChannelNames= 4 {' '.join(NAMES)} // names\r\n"
        "Source floatlist SourceChGain= 4 0.01 0.02muV 0.01 5e-3 0.003 % % // gain\r\n\r\n"
    )
    frames = np.zeros(N_TIMES, [("eeg", "<i2", 4), ("states", "u1", 3)])
    frames["eeg"], frames["states"][:, 1] = np.rint(EEG.T / gains), make_trigger_channel(width=100)
    (tmp_path / "a.dat").write_bytes(header.format(len(header)).encode() + frames.tobytes())
    assert_clean(read_one(tmp_path), CODES)


def test_egi_simple_binary_is_read(tmp_path):
    head = struct.pack(">i6hi5hih", 4, 2024, 1, 2, 3, 4, 5, 0, SFREQ, 4, 1, 0, 0, N_TIMES, 2)
    lines = [make_trigger_channel(width=1) == code for code in (1, 2)]
    samples = np.vstack([EEG, *lines]).T.astype(">f4").tobytes()
    (tmp_path / "a.raw").write_bytes(head + b"cue1cue2" + samples)
    assert_clean(read_one(tmp_path, ch_names=NAMES), [f"cue{code}" for code in CODES])


def test_egis_mff_is_one_recording_and_not_directory(tmp_path):
    pytest.importorskip("mffpy")
    raw = mne.io.RawArray(np.tile(EEG, (9, 1))[:33] * 1e-6, mne.create_info(33, SFREQ, "eeg"))
    from mffpy import Writer
    from mffpy.bin_writer import BinWriter

    writer, block = Writer(str(tmp_path / "a.mff")), BinWriter(SFREQ)
    block.add_block((raw.get_data() * 1e6).astype("f4"))
    writer.addxml("fileInfo", recordTime=make_raw().set_meas_date(1.7e9).info["meas_date"])
    writer.add_coordinates_and_sensor_layout("HydroCel GSN 32 1.0")
    writer.addbin(block)
    writer.write()
    for data in tmp_path, tmp_path / "a.mff":
        np.testing.assert_allclose(read_all_samples(read_one(data))[:4], EEG, atol=1e-3)


def test_nicolet_is_read(tmp_path):
    (tmp_path / "a.head").write_text(
        f"elec_names=[{','.join(NAMES)}]\nsample_freq=256\nconversion_factor=0.01\nnum_channels=4\n"
        f"num_samples={N_TIMES}\nstart_ts=2024-01-02 10:00:00.000\nrec_id=1\nadm_id=1\npat_id=1\n"
    )
    np.rint(100 * EEG.T).astype("<i2", order="C").tofile(tmp_path / "a.data")
    np.testing.assert_allclose(read_all_samples(read_one(tmp_path)), EEG, atol=0.01)


def test_persyst_opens_from_either_file(tmp_path):
    channels = "".join(f"{name}-Ref={i}\n" for i, name in enumerate(NAMES, 1))
    comments = "".join(
        f"{index},0,0,65536,{text}\n" for index, text in zip(ONSETS, LABELS, strict=True)
    )
    (tmp_path / "a.lay").write_text(
        "[FileInfo]\nFile=a.dat\nFileType=Interleaved\nSamplingRate=256\nHeaderLength=0\n"
        f"Calibration=0.01\nWaveformCount=4\nDataType=0\n[ChannelMap]\n{channels}"
        "[Patient]\nSex=\nHand=\nBirthDate=01/02/80\nTestDate=01/02/2024\nTestTime=10:00:00\n"
        f"[Comments]\n{comments}"
    )
    np.rint(100 * EEG.T).astype("<i2", order="C").tofile(tmp_path / "a.dat")
    for data in tmp_path, tmp_path / "a.dat", sorted(tmp_path.iterdir()):
        assert_clean(read_one(data))


@pytest.mark.parametrize(
    ("files", "reader", "package"),
    [
        ({"a.cnt": b"Version 3.0"}, "cnt", "mne"),
        ({"a.cnt": b"RIFF", "a.evt": b"1"}, "ant", "antio"),
        ({"a.cdt": b"1", "a.cdt.dpa": b"1", "a.cdt.cef": b"1"}, "curry", "curryreader"),
        ({"a.dat": b"1", "a.dap": b"1", "a.rs3": b"1"}, "curry", "curryreader"),
        ({"A.EEG": b"EEG-1100A V01.00", "A.PNT": b"1", "A.21E": b"1"}, "nihon", "mne"),
    ],
)
def test_each_format_reaches_its_reader_once(tmp_path, monkeypatch, files, reader, package):
    pytest.importorskip(package)
    opened = []
    monkeypatch.setattr(
        mne.io, f"read_raw_{reader}", lambda path, **_: opened.append(path.name) or make_raw()
    )
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for data in tmp_path, sorted(tmp_path.iterdir()), tmp_path / list(files)[-1]:
        assert_clean(read_one(data))
    assert opened == [next(iter(files))] * 3


@pytest.mark.parametrize("name", ["b.dat", "b.raw", "b.eeg", "b.data"])
def test_foreign_file_is_skipped_in_directory_and_raises_alone(tmp_path, name):
    write_edf(tmp_path / "a.edf")
    (tmp_path / name).write_text("some settings")
    assert_clean(read_one(tmp_path))
    with pytest.raises(InionError, match="file needs"):
        inion.read(tmp_path / name)
