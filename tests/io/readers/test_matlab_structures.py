import numpy as np
import pytest
from file_factories import (
    CODES,
    EEG,
    LABELS,
    NAMES,
    SAMPLES,
    SFREQ,
    TIMES,
    assert_clean,
    make_trigger_channel,
    read_one,
)
from mat_factories import VERSIONS, make_cell, make_struct_array, write_mat
from scipy.io import savemat

import inion
from inion import InionError

CLASS_NAMES = make_cell(["left", "right"])


def make_fieldtrip(before=(64,) * 6, after=(192,) * 6, **fields):
    ranges = [np.arange(-a, b) for a, b in zip(before, after, strict=True)]
    return {
        "label": make_cell(NAMES),
        "fsample": float(SFREQ),
        "trial": make_cell([EEG[:, s + r] for s, r in zip(SAMPLES, ranges, strict=True)]),
        "time": make_cell([r / SFREQ for r in ranges]),
        "trialinfo": np.array(CODES, float)[:, None],
        "sampleinfo": np.column_stack([SAMPLES - before + 1, SAMPLES + after]),
    } | fields


def make_bnci_run(**fields):
    return {
        "X": EEG.T,
        "trial": SAMPLES + 1,
        "y": CODES,
        "fs": SFREQ,
        "classes": CLASS_NAMES,
        "artifacts": np.zeros(6),
    } | fields


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("before", [(64,) * 6, (64, 0, 32, 100, 64, 7)])
def test_fieldtrip_trials_keep_their_lengths_and_time_axes(tmp_path, version, before):
    after = (192, 128, 300, 192, 150, 200)
    path = write_mat(tmp_path / "a.mat", {"data": make_fieldtrip(before, after)}, version)
    recording = read_one(path)
    assert_clean(recording, CODES)
    assert recording.epoched and recording.n_times == sum(before + after)
    np.testing.assert_allclose(recording.events.onset, SAMPLES / SFREQ)


@pytest.mark.parametrize("omitted", ["fsample", "sampleinfo"])
def test_fieldtrip_optional_fields(tmp_path, omitted):
    data = make_fieldtrip()
    del data[omitted]
    assert_clean(read_one(write_mat(tmp_path / "a.mat", data)), CODES)


def test_fieldtrip_timelock_with_kept_trials(tmp_path):
    data = make_fieldtrip()
    data |= {"trial": np.stack(data["trial"]), "time": data["time"][0]}
    assert_clean(read_one(write_mat(tmp_path / "a.mat", {"timelock": data})), CODES)


def test_fieldtrip_segments_of_one_time_axis_start_at_their_events(tmp_path):
    times = make_cell([TIMES[sample : sample + 192] for sample in SAMPLES])
    path = write_mat(tmp_path / "a.mat", {"data": make_fieldtrip((0,) * 6, time=times)})
    assert_clean(read_one(path), CODES)


def test_fieldtrip_label_column_is_found_or_requested(tmp_path):
    path, columns = tmp_path / "a.mat", [np.arange(6), np.linspace(0.3, 0.9, 6), CODES]
    write_mat(path, {"data": make_fieldtrip(trialinfo=np.column_stack(columns))})
    assert_clean(read_one(path), CODES)
    write_mat(path, {"data": make_fieldtrip(trialinfo=np.column_stack([[7, 8] * 3, CODES]))})
    with pytest.raises(InionError, match=r"trialinfo1 \(7, 8\), trialinfo2 \(1, 2\).*`markers`"):
        inion.read(path)
    assert_clean(read_one(path, markers="trialinfo2"), CODES)


def test_several_fieldtrip_structures_need_a_variable(tmp_path):
    path = write_mat(tmp_path / "a.mat", {"raw": make_fieldtrip(), "clean": make_fieldtrip()})
    with pytest.raises(InionError, match=r"raw, clean.*`variable`"):
        inion.read(path)
    assert_clean(read_one(path, variable="clean"), CODES)


@pytest.mark.parametrize("version", VERSIONS)
def test_continuous_fieldtrip_data_with_events_and_channel_types(tmp_path, version):
    pairs = zip(SAMPLES, CODES, strict=True)
    events = [{"type": "STATUS", "sample": sample + 1, "value": code} for sample, code in pairs]
    names = make_cell([*NAMES, "Fp1"])
    data = {
        "label": names,
        "fsample": SFREQ,
        "trial": make_cell([np.vstack([EEG, EEG[0]])[:, 100:]]),
        "time": make_cell([TIMES[100:]]),
        "hdr": {"label": names, "chantype": make_cell(["eeg", "unknown", "eeg", "eeg", "eog"])},
        "cfg": {"event": make_struct_array(events)},
    }
    recording = read_one(write_mat(tmp_path / "a.mat", {"data": data}, version))
    assert_clean(recording, CODES)
    assert not recording.epoched


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("make_container", [make_cell, make_struct_array])
def test_bnci_runs_without_the_calibration_run(tmp_path, version, make_container):
    calibration = make_bnci_run(trial=[], y=[], artifacts=[])
    runs = [calibration, make_bnci_run(), make_bnci_run(X=EEG.T[:-9], y=CODES[::-1])]
    path = write_mat(tmp_path / "A01T.mat", {"data": make_container(runs)}, version)
    first, second = inion.read(path, ch_names=NAMES)
    assert_clean(first)
    assert_clean(second, LABELS[::-1])
    assert [(r.origin.subject, r.origin.run) for r in (first, second)] == [
        ("A01", "2"),
        ("A01", "3"),
    ]
    assert any("Runs without trials, left out: 1." in note for note in first.notes)
    for variable in "data.3", "data.3.X":
        assert_clean(read_one(path, ch_names=NAMES, variable=variable), LABELS[::-1])


def test_bnci_artefact_flags_invalidate_only_their_trials(tmp_path):
    flags = [0, 1, 0, 0, 0, 1]
    recording = read_one(write_mat(tmp_path / "a.mat", {"data": make_bnci_run(artifacts=flags)}))
    windows = [recording.read([0], sample - 128, sample + 256) for sample in SAMPLES]
    assert [np.isnan(window).any() for window in windows] == flags
    assert recording.events.label.tolist() == LABELS


def test_bnci_class_names_of_a_label_for_each_sample(tmp_path):
    path = write_mat(
        tmp_path / "a.mat", {"data": make_bnci_run(y=make_trigger_channel(), trial=[1])}
    )
    assert_clean(read_one(path, ch_names=NAMES))


@pytest.mark.parametrize(
    "markers",
    [
        {"pos": SAMPLES + 1, "y": 2 * np.array(CODES) - 3},
        {"pos": [*SAMPLES + 1, 5000], "y": [*CODES, np.nan], "className": CLASS_NAMES},
    ],
)
def test_bbci_competition_structure(tmp_path, markers):
    info = {"fs": SFREQ, "clab": make_cell(NAMES), "classes": CLASS_NAMES}
    variables = {"cnt": np.rint(10 * EEG.T).astype(np.int16), "mrk": markers, "nfo": info}
    assert_clean(read_one(write_mat(tmp_path / "a.mat", variables)), tolerance=0.06)


def test_bbci_toolbox_cells_of_runs(tmp_path):
    signal = {"x": EEG.T, "fs": SFREQ, "clab": make_cell(NAMES)}
    markers = [
        {
            "time": (SAMPLES + 1) * 1000 / SFREQ,
            "y": np.eye(2)[:, codes - 1],
            "className": CLASS_NAMES,
        }
        for codes in (np.array(CODES), np.array(CODES[::-1]))
    ]
    variables = {"cnt": make_cell([signal] * 2), "mrk": make_cell(markers)}
    first, second = inion.read(write_mat(tmp_path / "a.mat", variables))
    assert_clean(first)
    assert_clean(second, LABELS[::-1])


def test_non_finite_time_axis_raises(tmp_path):
    data = make_fieldtrip(time=make_cell([np.full(256, np.nan)] * 6))
    arrays = {"X": np.stack(data["trial"]), "y": CODES, "fs": SFREQ, "tmin": np.nan}
    for variables in data, arrays:
        path = write_mat(tmp_path / "a.mat", variables)
        with pytest.raises(InionError, match="start nan s from their events"):
            inion.read(path)
        assert_clean(read_one(path, start=-0.25, ch_names=NAMES), CODES)


@pytest.mark.parametrize(
    "fields",
    [
        {"SampleRate": 64, "TRIG": [101, 201], "EVENT": {"POS": [101, 201], "TYP": [1, 2]}},
        {"fs": 64, "t": [101, 201], "y_dec": [1, 2]},
    ],
    ids=["biosig", "openbmi"],
)
def test_event_vectors_give_labels_and_samples(tmp_path, fields):
    signal = np.random.default_rng(0).normal(0, 10, (400, 3))
    savemat(tmp_path / "run.mat", {"data": {"x": signal, **fields}})
    events = inion.read(tmp_path / "run.mat")[0].events
    assert (events.label.tolist(), events.sample.tolist()) == (["1", "2"], [100, 200])
