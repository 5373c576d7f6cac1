import mne
import numpy as np
import pytest
from file_factories import (
    EEG,
    N_TIMES,
    NAMES,
    assert_clean,
    make_edf_signal,
    make_raw,
    read_all_samples,
    read_one,
    write_edf,
)
from hypothesis import given
from hypothesis import strategies as st

from inion import InionError
from inion.core.channels import match_channels
from inion.io.channels.units import compute_periodogram

OTHERS = [
    "EEG EKG1-REF",
    "ECG",
    "EOG left",
    "HEOG",
    "Chin1-Chin2",
    "Resp oro-nasal",
    "SpO2",
    "-",
    "",
    "EXG1",
    "EEG A2-A1",
    "M1",
    "Photic",
    "ACC_X",
    "EEG LOC-REF",
]
NOISE = np.random.default_rng(1).normal(0, 300, N_TIMES)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("leads") / "recording.edf"


@given(st.lists(st.sampled_from(OTHERS), min_size=1, max_size=9), st.randoms(use_true_random=False))
def test_other_channels_are_left_out_and_named(path, others, random):
    signals = [
        make_edf_signal(row, f"EEG {name.upper()}-REF")
        for row, name in zip(EEG, NAMES, strict=True)
    ]
    signals += [make_edf_signal(NOISE, label) for label in others]
    random.shuffle(signals)
    recording = read_one(write_edf(path, signals))
    assert_clean(recording)
    assert recording.notes[0].startswith("Channels left out")


def test_valid_duplicate_channel_is_kept(path):
    write_edf(
        path,
        [
            make_edf_signal(0 * NOISE, "Oz"),
            *map(make_edf_signal, EEG, NAMES),
            make_edf_signal(NOISE, "O1"),
        ],
    )
    assert_clean(read_one(path))
    assert_clean(read_one(mne.io.read_raw(path, verbose="error")))


def test_numbered_and_nameless_channels_are_all_eeg(path):
    assert read_one(make_raw(names=["E1", "E2", "E3", "Cz"])).ch_names == ("E1", "E2", "E3", "Cz")
    assert read_one(write_edf(path, [make_edf_signal(row, "EEG") for row in EEG[:2]])).ch_names == (
        "EEG",
        "EEG #2",
    )
    assert read_one(write_edf(path, [make_edf_signal(row, "") for row in EEG[:2]])).ch_names == (
        "1",
        "2",
    )


def test_flat_and_marked_channels_are_bad_but_initially_flat_is_not():
    eeg = EEG.copy()
    eeg[0], eeg[1], eeg[2, :-100] = 3, np.nan, 0
    raw = make_raw(eeg)
    raw.info["bads"] = ["POz"]
    assert read_one(raw).bads == ("O1", "Oz", "POz")


def test_channels_are_chosen_renamed_and_merged():
    raw = make_raw(names=["EXG1", "T3", "O1", "O2"])
    recording = read_one(
        raw, rename_channels={"exg1": "CZ", "O1": "Oz", "O2": "Oz"}, channels=["Oz", "cz"]
    )
    assert recording.ch_names == ("Cz", "Oz")
    np.testing.assert_allclose(
        read_all_samples(recording), [EEG[0], EEG[2:].mean(axis=0)], atol=1e-9
    )
    with pytest.raises(InionError, match="Pz were asked for, but it has EXG1, T7"):
        read_one(raw, channels=["T3", "Pz"])


def test_recording_without_eeg_lists_its_channels(path):
    write_edf(path, [make_edf_signal(NOISE, "ECG")])
    with pytest.raises(InionError, match=r"no EEG, only ECG"):
        read_one(path)
    assert read_one(path, channels=["ECG"]).ch_names == ("ECG",)


def make_montage(*names):
    return make_raw(np.random.default_rng(0).normal(0, 9, (len(names), N_TIMES)), names)


LETTERED = [f"{row}{i}" for row in "ABCD" for i in range(1, 33)]


@pytest.mark.parametrize("style", ["{}[{}]", "{}-{}", "EEG {}-Ref ({})", "{} #{}"])
def test_numeric_suffixes_are_stripped(style):
    names = [style.format(name, number) for number, name in enumerate(NAMES, 8)]
    assert_clean(read_one(make_raw(names=names)))


@pytest.mark.parametrize("n_channels", [32, 128])
def test_external_channels_of_lettered_montage_are_left_out(n_channels):
    external = ["EXG1", "EXG8", "EX2", "GSR1", "Erg1", "Resp", "Plet", "Temp"]
    assert read_one(make_montage(*LETTERED[:n_channels], *external)).ch_names == (
        *LETTERED[:n_channels],
    )


def test_lettered_montage_c3_is_not_10_20_site():
    raw = make_montage(*LETTERED)
    with pytest.raises(InionError, match="by letter and number"):
        match_channels(["C3", "C4"], read_one(raw).ch_names)
    with pytest.raises(InionError, match="by letter and number"):
        match_channels(
            ["C3"], read_one(make_montage(*(f"EEG {name}" for name in LETTERED))).ch_names
        )
    assert match_channels(["B1", "C3"], LETTERED) == [32, 66]
    renamed = read_one(raw, rename_channels={"D19": "C3"}, channels=["C3"])
    np.testing.assert_allclose(read_all_samples(renamed), raw.get_data("D19") * 1e6)


@pytest.mark.parametrize(
    ("suffix", "reference"),
    [
        ("-A1", "A1"),
        ("-AVG", "average"),
        ("-LE", "linked ears"),
        ("-Cz", "Cz"),
        ("-REF", ""),
        ("", ""),
    ],
)
def test_reference_is_inferred_from_labels(suffix, reference):
    assert read_one(make_raw(names=[name + suffix for name in NAMES])).reference == reference


def test_periodogram_matches_scipy():
    from scipy import signal

    frequencies, density = compute_periodogram(EEG, 256)
    expected = signal.periodogram(EEG, 256, signal.windows.hann(N_TIMES + 2)[1:-1])
    np.testing.assert_allclose(frequencies, expected[0])
    np.testing.assert_allclose(density[:, 1:-1], expected[1][:, 1:-1], atol=1e-12)
