"""Events from several sources, system markers and speller flashes."""

import json

import mne
import numpy as np
import pandas as pd
import pytest
from file_factories import (
    CODES,
    EEG,
    LABELS,
    NAMES,
    ONSETS,
    SAMPLES,
    SFREQ,
    TIMES,
    assert_clean,
    make_epochs,
    make_raw,
    make_trigger_channel,
    make_xdf_stream,
    read_one,
    write_edf,
    write_xdf,
)

from inion import InionError
from inion.io.events.flashes import format_flash_marker
from inion.io.events.markers import MarkerSourceResolver
from inion.io.files.atomic import write_csv

AMPLIFIER = make_xdf_stream("amp", "EEG", SFREQ, 900 + TIMES, EEG.T, NAMES)
PRESSED = [2, 2, 1, 1, 2, 1]


def make_code_stream(name, onsets=ONSETS, values=CODES, sfreq=0):
    return make_xdf_stream(name, "Markers", sfreq, 900 + onsets, np.array(values)[:, None])


def read_with_streams(directory, *streams, **options):
    return read_one(write_xdf(directory / "a.xdf", AMPLIFIER, *streams), **options)


def write_cue_and_button_streams(directory):
    return write_xdf(
        directory / "a.xdf",
        AMPLIFIER,
        make_code_stream("buttons", ONSETS + 1, PRESSED),
        make_code_stream("cue"),
    )


def write_type_and_value_table(directory):
    rows = [("stimulus", *row) for row in zip(ONSETS, CODES, strict=True)]
    rows += [("response", *row) for row in zip(ONSETS + 1, PRESSED, strict=True)]
    pd.DataFrame(rows, columns=["type", "onset", "value"]).to_csv(directory / "a_events.csv")
    return write_edf(directory / "a.edf", marks=[])


def make_raw_with_marker_types(directory):
    texts = [f"Stimulus/{code}" for code in CODES] + [f"Response/{code}" for code in PRESSED]
    return make_raw().set_annotations(mne.Annotations([*ONSETS, *ONSETS + 1], 0, texts))


@pytest.mark.parametrize(
    ("make_data", "cue_source"),
    [
        (write_cue_and_button_streams, "cue"),
        (write_type_and_value_table, "stimulus"),
        (make_raw_with_marker_types, "stimulus"),
    ],
)
def test_response_does_not_merge_with_cue_of_same_code(tmp_path, make_data, cue_source):
    data = make_data(tmp_path)
    assert_clean(read_one(data, labels=[1, 2]), CODES)
    assert len(set(read_one(data).events.label)) == 4
    assert_clean(read_one(data, markers=cue_source), CODES)
    with pytest.raises(InionError, match=r"no events from pedal\. Set `markers` to one of"):
        read_one(data, markers="pedal")


def test_colliding_cue_sources_are_both_prefixed(tmp_path):
    recording = read_with_streams(
        tmp_path, make_code_stream("a"), make_code_stream("b", ONSETS + 1, PRESSED)
    )
    assert set(recording.events.label) == {"a:1", "a:2", "b:1", "b:2"}


def test_event_from_two_sources_is_deduplicated(tmp_path):
    assert_clean(
        read_with_streams(
            tmp_path, make_code_stream("lsl"), make_code_stream("port", ONSETS + 0.02)
        ),
        CODES,
    )


def test_restarted_stream_is_one_source(tmp_path):
    halves = (
        make_code_stream("cue", ONSETS[:3], CODES[:3]),
        make_code_stream("cue", ONSETS[3:], CODES[3:]),
    )
    assert_clean(read_with_streams(tmp_path, *halves), CODES)


def test_markers_option_selects_label_column(tmp_path):
    table = pd.DataFrame({"onset": ONSETS, "trial_type": LABELS, "value": CODES})
    table.to_csv(tmp_path / "a_events.csv")
    assert_clean(read_one(write_edf(tmp_path / "a.edf"), markers="value"), CODES)


def test_live_resolver_deduplicates_and_prefixes_sources():
    resolver = MarkerSourceResolver()
    markers = [("1", "cues", 0), ("1", "port", 0.02), ("2", "buttons", 1), ("1", "other", 2)]
    assert [resolver.resolve_label(*marker) for marker in markers] == [
        "1",
        None,
        "buttons:2",
        "other:1",
    ]


def test_decision_stream_is_not_read_as_labels(tmp_path):
    header, rows = make_xdf_stream("inion", "Markers", 0, 901 + ONSETS, ["1"] * 6)
    decision_stream = header.replace("<desc>", "<source_id>inion-live-1a2b</source_id><desc>"), rows
    assert_clean(read_with_streams(tmp_path, decision_stream, make_code_stream("cues")), CODES)


@pytest.mark.parametrize(
    "stream",
    [
        make_code_stream("states a rate", sfreq=10000),
        make_xdf_stream(
            "obci_eeg2", "EEG", SFREQ, 900 + TIMES, make_trigger_channel(width=1)[:, None]
        ),
        make_xdf_stream(
            "second", "EEG", SFREQ, 900 + TIMES, make_trigger_channel(width=1)[:, None]
        ),
        make_xdf_stream("emotiv", "Markers", 0, 900 + ONSETS, np.c_[1.7e9 + ONSETS, CODES, ONSETS]),
    ],
)
def test_vendor_marker_streams_are_decoded(tmp_path, stream):
    assert_clean(read_with_streams(tmp_path, stream), CODES)


def test_joined_codes_in_one_cell_are_split(tmp_path):
    cells = np.full(len(TIMES), "", object)
    cells[SAMPLES] = ["769:33282", "770", "33282:770", "769:800", "770", "769"]
    table = pd.DataFrame({"Time:256Hz": TIMES, **dict(zip(NAMES, EEG, strict=True))})
    table.assign(**{"Event Id": cells}).to_csv(tmp_path / "a.csv", index=False)
    assert_clean(read_one(tmp_path, labels="769,770"), [768 + code for code in CODES])
    assert set(read_one(tmp_path).events.label) == {"769", "770"}  # 800 is the end of a trial
    (tmp_path / "a_events.csv").write_text("onset,label\n1,go\n")
    assert "Events come from a_events.csv" in " ".join(read_one(tmp_path).notes)


@pytest.mark.parametrize(
    "text", ["Impedance check", "0, Impedance", "Sync On", "Experiment start", "end_of_block 2"]
)
def test_system_marker_is_excluded_unless_requested(text):
    raw = make_raw()
    raw.annotations.append(1, 0, text)
    assert_clean(read_one(raw))
    assert read_one(raw, labels=[text]).events.label.tolist() == [text]


@pytest.mark.parametrize("text", ["-99", "32766", "break cnt", "Comment/Buffer Overflow"])
def test_vendor_boundary_marker_splits_segment(text):
    raw = make_raw()
    raw.annotations.append(10, 0, text)
    assert_clean(read_one(raw))
    assert read_one(raw).segments[:, 0].tolist() == [0, 2560]


def test_formula_like_labels_round_trip_through_csv(tmp_path):
    keys = ["+", "-", "=1+1", "'+", "@", "'a"]
    write_csv(pd.DataFrame({"onset": ONSETS, "label": keys}), tmp_path / "a_events.csv")
    assert ",'+\n" in (tmp_path / "a_events.csv").read_text()
    assert_clean(read_one(write_edf(tmp_path / "a.edf")), keys)


FLASHES = pd.DataFrame(
    {"flashed": ["A B", "- +", "1", "A", "B", "C D"], "selection": [1, 1, 1, 2, 2, 2]}
)


def test_flash_details_are_read_from_tables_epochs_and_markers(tmp_path):
    FLASHES.assign(onset=ONSETS, label=LABELS)[::-1].to_csv(tmp_path / "b_events.tsv", sep="\t")
    texts = [format_flash_marker(*row) for row in FLASHES.assign(label=LABELS).to_numpy()]
    xdf = write_xdf(
        tmp_path / "a.xdf", AMPLIFIER, make_xdf_stream("s", "Markers", 0, 900 + ONSETS, texts)
    )
    for data in write_edf(tmp_path / "b.edf"), make_epochs(metadata=FLASHES), xdf:
        assert_clean(read_one(data))
        details = read_one(data, labels=["left"]).events.details
        assert {name: column.tolist() for name, column in details.items()} == {
            "flashed": ["A B", "A", "C D"],
            "selection": [1, 2, 2],
        }


def test_unlabelled_flashes_get_default_label(tmp_path):
    FLASHES.assign(onset=ONSETS).to_csv(tmp_path / "a_events.csv")
    assert_clean(read_one(write_edf(tmp_path / "a.edf")), ["flash"] * 6)
    assert json.loads(format_flash_marker("A B", 3)) == {"flashed": "A B", "selection": 3}
