"""The shared real recordings give their expected channels, events and predictions."""

import pytest

import inion
from inion.io.recording_inspection import inspect_recordings

# By file: the EEG channel count, the sampling rate in hertz and the event count.
FORMATS = {
    "bdf/test.bdf": (64, 2048, 1),
    "bdf/test_bdf_stim_channel.bdf": (3, 500, 9),
    "bids": (64, 5000, 1),
    "brainflow": (4, 200, 0),
    "brainvision/test.vhdr": (26, 1000, 12),
    "edf/SC4001EC-Hypnogram.edf": (0, 1, 153),
    "eeglab": (3, 128, 6),
    "fif": (32, 1000, 10),
    "gdf": (0, 150, 0),
    "muse": (4, 256, 95),
    "openbci": (8, 250, 0),
    "xdf/minimal.xdf": (3, 10, 9),
}


@pytest.fixture(scope="module")
def decoder(data):
    stimuli = data / "ssvep-keypad" / "stimuli.csv"
    return inion.Decoder("ssvep", "etrca", window=1.0, stimuli=stimuli).fit(
        data / "awkward" / "calibration.edf"
    )


def test_file_variants_give_expected_predictions(data, decoder):
    expected = (data / "awkward" / "expected.csv").read_text().split()[1:]
    decoded = {
        r.origin.name: decoder.predict(r).tolist() for r in inion.read(data / "awkward" / "same")
    }
    assert len(decoded) == 13
    assert decoded == dict.fromkeys(decoded, expected)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("clocks-never-overlap.xdf", "never overlap"),
        ("empty.edf", "is empty"),
        ("other-channels.edf", "it has Fz, Cz"),
    ],
)
def test_unusable_file_raises_with_cause(data, decoder, name, cause):
    with pytest.raises(inion.InionError, match=cause):
        decoder.predict(data / "awkward" / "refuse" / name)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_expected_shape(data, name):
    (inspection,) = inspect_recordings(data / "formats" / name)
    recording = inspection.recording
    assert (len(recording.ch_names), recording.sfreq, len(recording.events)) == FORMATS[name]


def test_directory_inspection_includes_hypnogram(data):
    assert (
        len(list(inspect_recordings(data / "formats" / "edf")))
        == len(inion.read(data / "formats" / "edf")) + 1
    )


def test_real_matlab_file_has_expected_shape(data):
    (recording,) = inion.read(data / "formats" / "mat", sfreq=256)
    assert (len(recording.ch_names), len(recording.events), len(set(recording.events.label))) == (
        8,
        60,
        12,
    )
