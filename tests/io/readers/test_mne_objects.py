import pickle

import mne
import numpy as np
import pandas as pd
import pybv
import pytest
from file_factories import (
    CODES,
    EEG,
    LABELS,
    N_TIMES,
    NAMES,
    ONSETS,
    SAMPLES,
    SFREQ,
    assert_clean,
    make_epochs,
    make_raw,
    read_all_samples,
    read_one,
    truncate_file,
    write_gdf,
)

import inion
from inion import InionError
from inion.io.readers import mne_files


def write_brainvision(directory, name="old"):
    events = np.column_stack([SAMPLES, CODES])
    pybv.write_brainvision(
        data=EEG * 1e-6,
        sfreq=SFREQ,
        ch_names=NAMES,
        fname_base=name,
        folder_out=directory,
        events=events,
    )
    return directory / f"{name}.vhdr"


@pytest.mark.parametrize("dated", [False, True])
def test_cropped_raw_keeps_event_onsets(tmp_path, dated):
    raw = make_raw(first_samp=1000).set_meas_date(1e9 if dated else None).crop(1.0)
    raw.save(tmp_path / "a_raw.fif.gz")
    raw.save(tmp_path / "a.fif", verbose="error")
    assert read_one(tmp_path / "a.fif").notes == ()
    (tmp_path / "a.fif").unlink()
    assert_clean(read_one(raw))
    assert_clean(pickle.loads(pickle.dumps(read_one(tmp_path))))


@pytest.mark.parametrize("name", ["a.set", "a.vhdr", "a.edf"])
def test_mne_exports_are_read(tmp_path, name):
    make_raw().export(tmp_path / name, verbose="error")
    assert_clean(read_one(tmp_path))
    assert_clean(read_one(mne.io.read_raw(tmp_path / name)))


def test_gdf_is_read(tmp_path):
    assert_clean(read_one(write_gdf(tmp_path / "a.gdf")), CODES)


def test_oversized_gdf_header_is_rejected(tmp_path):
    with pytest.raises(InionError, match=r"a\.gdf"):
        read_one(write_gdf(tmp_path / "a.gdf", n_records=10**10))


def test_renamed_brainvision_files_are_read_even_beside_old_ones(tmp_path):
    write_brainvision(tmp_path)
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_stem("new"))
    (tmp_path / "old.eeg").write_bytes(bytes(8000))
    assert_clean(read_one(sorted(tmp_path.glob("new.*"))), [f"S  {code}" for code in CODES])


def test_brainvision_marker_types_and_unit_case_are_read(tmp_path):
    markers = write_brainvision(tmp_path).with_suffix(".vmrk")
    text = (
        markers.read_text().replace("Stimulus,S  1", "Cue,left").replace("Stimulus,S  2", "right,")
    )
    header = markers.with_suffix(".vhdr")
    header.write_bytes(header.read_bytes().replace("O2,,0.1,µV".encode(), b"O2,,0.1,uv"))
    markers.write_text(text + "Mk7=Bad Interval,Userdefined,11,20,0\nMk8=New Segment,,101,1,0\n")
    recording = read_one(tmp_path)
    assert_clean(recording)
    assert (np.isnan(read_all_samples(recording)[0]).sum(), recording.segments[1, 0]) == (20, 100)


def test_brainvision_without_samples_raises(tmp_path):
    write_brainvision(tmp_path).with_suffix(".eeg").unlink()
    with pytest.raises(InionError, match=r"old\.eeg must lie beside it"):
        read_one(tmp_path)


@pytest.mark.parametrize("name", ["old.eeg", "a_raw.fif"])
def test_truncated_file_keeps_events_past_its_end(tmp_path, name):
    if name == "old.eeg":
        write_brainvision(tmp_path)
    else:
        make_raw(first_samp=300).save(tmp_path / name)
    truncate_file(tmp_path / name, 0.55)
    recording = read_one(tmp_path / name)
    assert recording.events.sample.tolist() == SAMPLES.tolist()
    assert recording.events.segment_index.tolist() == [0, 0, 0, -1, -1, -1]
    np.testing.assert_allclose(read_all_samples(recording), EEG[:, : recording.n_times], atol=0.01)


@pytest.mark.parametrize(
    "name", ["a.fif", "a.set", "a.vhdr", "a.gdf", "a.xdf", "a.mat", "a.npz", "a.csv", "a.bdf"]
)
@pytest.mark.parametrize("size", [0, 5000])
def test_empty_or_foreign_file_gets_message(tmp_path, name, size):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(size))
    with pytest.raises(InionError, match=name):
        read_one(tmp_path / name)


def test_concatenated_recordings_split_at_boundary():
    raw = make_raw()
    raw.append(make_raw())
    recording = read_one(raw)
    assert recording.segments.tolist() == [[0, N_TIMES], [N_TIMES, 2 * N_TIMES]]
    assert recording.events.label.tolist() == LABELS * 2
    assert np.isfinite(read_all_samples(recording)).all()


@pytest.mark.parametrize("on_disk", [False, True])
def test_epochs_in_memory_equal_epochs_in_files(tmp_path, monkeypatch, on_disk):
    monkeypatch.setattr(mne_files, "_MAX_PRELOADED_EPOCHS_BYTES", 0 if on_disk else 10**6)
    epochs = make_epochs(metadata=pd.DataFrame({"Block": [1, 1, 1, 2, 2, 2]}))
    recording = read_one(epochs)
    assert not epochs.preload
    assert_clean(recording)
    assert recording.epoched
    assert recording.events.block.tolist() == [1, 1, 1, 2, 2, 2]
    np.testing.assert_allclose(recording.events.onset, ONSETS)
    epochs.save(tmp_path / "a_epo.fif")
    epochs.export(tmp_path / "a.set", verbose="error")
    for recording in inion.read(tmp_path):
        assert_clean(pickle.loads(pickle.dumps(recording)))


def test_inactive_projection_is_not_applied(tmp_path):
    epochs = make_epochs(preload=True).set_eeg_reference(projection=True, verbose="error")
    epochs.save(tmp_path / "a_epo.fif")
    assert_clean(read_one(tmp_path))


def test_single_epochs_become_one_recording_in_their_given_order():
    epochs = make_epochs(preload=True)
    recording = read_one([epochs[i] for i in (4, 0, 2)], y=np.array([7, 8, 9], np.int8))
    assert recording.events.label.dtype == np.int8
    np.testing.assert_allclose(recording.events.onset, ONSETS[[4, 0, 2]])


def test_metadata_identifies_subjects():
    metadata = pd.DataFrame({"subject": [1, 1, 1, 1, 2, 2], "session": list("aabbaa")})
    result = inion.read(make_epochs(metadata=metadata))
    assert [(r.origin.subject, r.origin.session, len(r.events)) for r in result] == [
        ("1", "a", 2),
        ("1", "b", 2),
        ("2", "a", 2),
    ]
    np.testing.assert_allclose(result[2].read([0], 64, 70)[0], EEG[0, SAMPLES[4] :][:6])


def test_input_raw_is_not_modified():
    raw = make_raw(names=["EEG O1-REF", "OZ", "O2.", "POZ"])
    read_all_samples(read_one(raw, bad_channels=["Oz"]))[:] = 0
    assert (raw.ch_names[1], raw.info["bads"]) == ("OZ", [])
    np.testing.assert_allclose(raw.get_data(), EEG * 1e-6)
