import io
import zipfile
from itertools import permutations

import h5py
import numpy as np
import pytest
from file_factories import (
    CODES,
    EEG,
    LABELS,
    NAMES,
    ONSETS,
    SAMPLES,
    SFREQ,
    assert_clean,
    make_trigger_channel,
    read_one,
)
from scipy.io import savemat

import inion
from inion import InionError

X = np.stack([EEG[:, sample : sample + 128] for sample in SAMPLES])
AXES = ("trials", "channels", "samples")


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_axes_are_read_in_any_order(tmp_path, order):
    savemat(tmp_path / "a.mat", {"X": X.transpose(order), "y": np.array(CODES, float)})
    arguments = {"sfreq": SFREQ, "ch_names": NAMES}
    assert_clean(read_one(tmp_path, axes=",".join(AXES[i] for i in order), **arguments), CODES)
    assert_clean(read_one(tmp_path, **arguments), CODES)


def test_options_are_read_from_variables(tmp_path):
    variables = {"data": X, "labels": LABELS, "srate": SFREQ, "ch_names": NAMES}
    np.savez(tmp_path / "a.npz", **variables)
    savemat(tmp_path / "a.mat", {"session": variables})
    assert_clean(read_one(tmp_path / "a.npz"))
    assert_clean(read_one(tmp_path / "a.mat"))


def test_trigger_vector_gives_events(tmp_path):
    savemat(tmp_path / "a.mat", {"y": EEG.T, "trig": make_trigger_channel(), "fs": SFREQ})
    assert_clean(read_one(tmp_path, ch_names=NAMES), CODES)


def test_per_sample_strings_give_events(tmp_path):
    words = np.repeat(["rest", "task", "rest"], [512, 1024, EEG.shape[1] - 1536])
    np.savez(tmp_path / "a.npz", X=EEG, y=words, fs=SFREQ)
    events = read_one(tmp_path).events
    assert events.label.tolist() == ["rest", "task", "rest"]
    assert (events.sample.tolist(), events.duration[1]) == ([0, 512, 1536], 1024 / SFREQ)


@pytest.mark.parametrize(
    "name, codes, held, expected",
    [
        ("y", [0, 1, 0, 1], 512, "0101"),
        ("y", [False, True, False], 512, "010"),
        ("labels", [0, 1, 2, 0], 512, "0120"),
        ("y", [0, 1, 0, 2, 0], 512, "12"),
        ("trig", [0, 1, 0, 1], 512, "11"),
        ("y", [0, 1, 2, 0, 1, 0], 32, "121"),
    ],
)
def test_zero_is_label_only_among_states(tmp_path, name, codes, held, expected):
    line = np.repeat(codes, held)
    np.savez(tmp_path / "a.npz", X=EEG[:, : len(line)], fs=SFREQ, **{name: line})
    assert read_one(tmp_path).events.label.tolist() == list(expected)


def test_events_without_leading_times_are_reported(tmp_path):
    np.savez(tmp_path / "a.npz", X=EEG, events=[["left", "1.5"], ["right", "3"]], fs=SFREQ)
    assert "No labels were found among: events (2 × 2)." in read_one(tmp_path).notes


@pytest.mark.parametrize("part", ["testing", "validation", "val"])
def test_split_is_selected_by_qualified_name(tmp_path, part):
    variables = {"training_X": X, "training_y": CODES, f"{part}_X": X, f"{part}_y": LABELS}
    np.savez(tmp_path / "a.npz", **variables, fs=SFREQ, ch_names=NAMES)
    assert_clean(read_one(tmp_path, variable=f"{part}_X"))


def test_each_split_has_separate_labels(tmp_path):
    other, arguments = np.arange(6), {"sfreq": SFREQ, "ch_names": NAMES}
    savemat(tmp_path / "a.mat", {"train": {"X": X, "y": other}, "test": {"X": X, "y": CODES}})
    assert_clean(read_one(tmp_path / "a.mat", variable="test.X", **arguments), CODES)
    np.savez(tmp_path / "a.npz", X_train=X, y_train=other, X_test=X, y_test=np.array(LABELS, "S"))
    assert_clean(read_one(tmp_path / "a.npz", variable="X_test", **arguments))
    np.savez(tmp_path / "a.npz", X=X, y=other, X_test=X, y_test=LABELS)
    assert_clean(read_one(tmp_path / "a.npz", variable="X_test", **arguments))
    np.savez(tmp_path / "a.npz", X=X, y=other, X_test=X)
    result = read_one(
        tmp_path / "a.npz", variable="X_test", axes="trials,channels,samples", **arguments
    )
    assert set(result.events.label) == {""}


@pytest.mark.parametrize("stated", [{"tmin": -0.25}, {"times": np.arange(-64, 128) / 0.256}])
def test_negative_epoch_start_is_read(tmp_path, stated):
    early = np.stack([EEG[:, sample - 64 : sample + 128] for sample in SAMPLES])
    np.savez(tmp_path / "a.npz", X=early, y=LABELS, sfreq=SFREQ, ch_names=NAMES, **stated)
    assert_clean(read_one(tmp_path))
    assert read_one(tmp_path, start=0).events.sample[0] == 0


def test_vectors_identify_subjects_and_blocks(tmp_path):
    vectors = {"y": LABELS, "subject": [1, 1, 1, 1, 2, 2], "blocks": [1, 1, 2, 2, 1, 1]}
    np.savez(tmp_path / "a.npz", X=X, sfreq=SFREQ, ch_names=NAMES, **vectors)
    result = {r.origin.subject: r.events.block.tolist() for r in inion.read(tmp_path)}
    assert result == {"1": [1, 1, 2, 2], "2": [1, 1]}


@pytest.mark.parametrize(
    "events",
    [
        {"trial": SAMPLES + 1, "y": CODES},
        {"event": {"latency": SAMPLES + 1, "type": CODES}},
        {"events": np.column_stack([SAMPLES, CODES])},
        {"events": np.column_stack([ONSETS, CODES])},
    ],
)
def test_continuous_array_events_are_read(tmp_path, events):
    savemat(tmp_path / "a.mat", {"data": {"X": EEG.T, "fs": SFREQ}, **events})
    assert_clean(read_one(tmp_path, ch_names=NAMES), CODES)


def test_target_and_block_axes_are_read(tmp_path):
    np.save(tmp_path / "a.npy", X.reshape(2, 3, 4, -1).transpose(2, 3, 1, 0))
    recording = read_one(
        tmp_path, sfreq=SFREQ, ch_names=NAMES, axes="channels,samples,targets,blocks"
    )
    assert_clean(recording, [1, 2, 3, 1, 2, 3])
    assert recording.events.block.tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(
    ("variables", "options", "cause"),
    [
        ({"X": X}, {}, r"X \(6 × 4 × 128\), but no sampling rate"),
        ({"X": X}, {"sfreq": 256}, "order of the axes is not clear"),
        ({"X": X}, {"sfreq": 256, "axes": "channels,samples"}, "Name each axis once"),
        ({"train": X, "test": X}, {"sfreq": 256}, "`variable`"),
        ({"X": X, "y": np.array([{}])}, {"sfreq": 256}, "y holds Python objects"),
    ],
)
def test_ambiguous_array_raises(tmp_path, variables, options, cause):
    np.savez(tmp_path / "a.npz", **variables)
    with pytest.raises(InionError, match=cause):
        read_one(tmp_path, **options)


def test_headers_that_claim_terabytes_are_rejected(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (64, 10**11)}
    )
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    with h5py.File(tmp_path / "a.mat", "w") as file:
        file.create_dataset("X", (64, 10**11), "f8", chunks=True)
    for path in tmp_path.iterdir():
        with pytest.raises(InionError, match=r"claims 48,828,125 MiB|damaged"):
            read_one(path, sfreq=SFREQ)


def test_openvibe_stimulations_are_read(tmp_path):
    stims = np.column_stack([ONSETS, CODES, np.zeros(6)])
    savemat(tmp_path / "a.mat", {"samples": EEG.T, "samplingFreq": SFREQ, "stims": stims})
    assert_clean(read_one(tmp_path, ch_names=NAMES), CODES)
