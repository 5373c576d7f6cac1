"""The shared `reports` inputs give their expected values.

tests/io/formats and tests/evaluation check those that are not listed here.
"""

from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

import inion
from inion.cli import app
from inion.core.errors import InionError


@pytest.fixture
def reports(data):
    return data / "reports"


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("gdf_trial_codes", {}, {"769": 12, "770": 12}),
        ("mind_monitor_blinks", {}, {"/Marker/1": 10, "/Marker/2": 10}),
        ("epochs_tagged_labels", {"labels": ["left", "right"]}, {"left": 12, "right": 12}),
    ],
)
def test_label_counts(reports, name, options, expected):
    (recording,) = inion.read(reports / name, **options)
    assert Counter(recording.events.label.tolist()) == expected


def test_bci2000_targets(reports):
    (recording,) = inion.read(reports / "bci2000_p300/speller.dat")
    assert sorted(Counter(recording.events.label.tolist()).values()) == [20, 100]


@pytest.mark.parametrize("name", ["studyA-epo.fif", "studyB-epo.fif"])
def test_subject_ids(reports, name):
    recordings = inion.read(reports / "epochs_subject_id" / name)
    counts = Counter(r.origin.subject for r in recordings for _ in r.events.label)
    assert list(counts.values()) == [4] * 10


@pytest.mark.parametrize(
    ("name", "channel_count", "n_times", "event_count"),
    [("explore_directory", 4, None, 4), ("nedf_blocks", 8, 8000, 6), ("enobio_easy", 8, 3000, 6)],
)
def test_vendor_shapes(reports, name, channel_count, n_times, event_count):
    (recording,) = inion.read(reports / name)
    assert (len(recording.ch_names), len(recording.events)) == (channel_count, event_count)
    assert n_times in (None, recording.n_times)


@pytest.mark.parametrize(
    ("name", "paradigm", "message"),
    [
        ("physionet_mixed_runs", "mi", "left fist in S001R04.edf.*both fists in S001R06.edf"),
        ("ratings_as_classes", "state", "regression"),
        ("mind_monitor_one_hertz", "state", "Hz"),
        ("damaged_eeglab", "mi", "damaged.set"),
    ],
)
def test_fit_raises_with_cause(reports, name, paradigm, message):
    with pytest.raises(InionError, match=message):
        inion.Decoder(paradigm).fit(reports / name)


def test_bids_channel_table_applies_or_is_named(reports):
    try:
        (recording,) = inion.read(reports / "bids_channel_names_differ")
    except InionError as error:
        assert "channels.tsv" in str(error)
    else:
        assert set(recording.ch_names) - set(recording.bads) == {"C3", "C4"}


def test_embed_uses_labels(reports, tmp_path):
    pytest.importorskip("torch")
    source, output = reports / "embed_labels/cued.edf", tmp_path / "embeddings.npz"
    command = ["embed", "builtin", str(source), "--labels", "1,2", "-o", str(output)]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert {len(array) for array in np.load(output).values() if array.ndim == 2} == {6}
