"""Event tables, MNE event files, hypnograms and BIDS sidecars."""

import datetime

import mne
import mne_bids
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
    TIMES,
    assert_clean,
    make_raw,
    read_one,
    write_edf,
)

from inion import InionError


def format_rows(pattern, header, values=ONSETS):
    return "\n".join(
        [
            header,
            *(pattern.format(value, label) for value, label in zip(values, LABELS, strict=True)),
        ]
    )


TABLES = {
    "bids": format_rows("{}\tn/a\t{}", "onset\tduration\ttrial_type"),
    "values": format_rows("{}\t0\tstimulus\t{}", "onset\tduration\ttrial_type\tvalue"),
    "spreadsheet": format_rows("{1};{0}", "Session 2;\n;\nLabel;Onset (s)").replace(".", ",")
    + "\n;\n",
    "milliseconds": format_rows("{},{}", "Time (ms),Event", ONSETS * 1000),
    "samples": format_rows("{} {}", "sample marker", SAMPLES),
    "rate first": format_rows("256,{},{}", "sample_rate,sample,label", SAMPLES),
    "zone first": format_rows("1,{},{}", "time_zone,time,label"),
    "longer heading first": format_rows("0.5,{},{}", "onset of response,onset,label"),
    "eeglab": format_rows("{1}\t{0}", "type\tlatency", SAMPLES + 1),
    "clock": format_rows("0:00:{},{}", "start,condition"),
    "minutes and seconds": format_rows("0:{},{}", "Time (min:sec),label"),
    "thousands": format_rows('"{:,}",{}', "sample,label", SAMPLES),
}


@pytest.mark.parametrize("style", TABLES)
@pytest.mark.parametrize("name", ["a_events.tsv", "events.csv"])
def test_event_table_replaces_embedded_events(tmp_path, style, name):
    write_edf(tmp_path / "a.edf", marks=[(1, None, "stale")])
    (tmp_path / name).write_text(TABLES[style])
    assert_clean(read_one(tmp_path))


def test_ambiguous_event_table_requires_events_file(tmp_path):
    paths = [write_edf(tmp_path / name, marks=[]) for name in ("a.edf", "b.edf")]
    (tmp_path / "events.csv").write_text(TABLES["bids"])
    assert not len(read_one(paths[0]).events)
    assert_clean(read_one(paths[0], events_file=tmp_path / "events.csv"))
    with pytest.raises(InionError, match="`events_file` names one file for 2 recordings"):
        read_one(paths, events_file=tmp_path / "events.csv")


@pytest.mark.parametrize(
    "to_timestamp",
    [
        lambda seconds: 1.5 + seconds,
        lambda seconds: 1.7e9 + seconds,
        lambda seconds: 1.7e12 + 1000 * seconds,
        lambda seconds: pd.Timestamp("2024-01-02 23:59:50") + pd.to_timedelta(seconds, "s"),
    ],
)
def test_marker_timestamps_align_with_sample_timestamps(tmp_path, to_timestamp):
    samples = pd.DataFrame({"timestamp": to_timestamp(TIMES), **dict(zip(NAMES, EEG, strict=True))})
    samples.to_csv(tmp_path / "a.csv", index=False)
    markers = pd.DataFrame({"timestamp": to_timestamp(ONSETS), "marker": LABELS})
    markers.to_csv(tmp_path / "a_markers.csv", index=False)
    assert_clean(read_one(tmp_path))
    (tmp_path / "a_markers.csv").write_text(TABLES["bids"])  # onsets count from the start
    assert_clean(read_one(tmp_path))


@pytest.mark.parametrize("onsets", [SAMPLES - SAMPLES[0], 1.7e9 + ONSETS, 60 + ONSETS])
def test_out_of_range_onsets_raise(tmp_path, onsets):
    (tmp_path / "a_events.csv").write_text(format_rows("{},{}", "onset,label", onsets))
    with pytest.raises(InionError, match="the recording lasts 20 s"):
        read_one(write_edf(tmp_path / "a.edf"))


def test_sidecar_name_ignores_case_and_unicode_form(tmp_path):
    (tmp_path / "Se\u0301ance_Events.CSV").write_text(TABLES["bids"])
    assert_clean(read_one(write_edf(tmp_path / "s\xe9ance.edf", marks=[])))


def test_unclosed_quote_raises(tmp_path):
    (tmp_path / "a_events.csv").write_text('onset,label\n1,"\n2,a\n3,b\n')
    with pytest.raises(InionError, match="quotation mark in line 2"):
        read_one(write_edf(tmp_path / "a.edf"))


@pytest.mark.parametrize("text", ["", "onset\tduration\tresponse_time\n1\t0\t0.4\n"])
def test_bids_events_without_labels_keep_embedded_events(tmp_path, text):
    (tmp_path / "sub-1_events.tsv").write_text(text)
    assert_clean(read_one(write_edf(tmp_path / "sub-1_eeg.edf")))


def test_invalid_onset_error_names_line(tmp_path):
    (tmp_path / "a_events.csv").write_text("onset,label\n1,left\nsoon,right\n")
    with pytest.raises(
        InionError, match=r"a_events\.csv, the events of a\.edf\. Line 3 has 'soon'"
    ):
        read_one(write_edf(tmp_path / "a.edf"))


def test_mne_text_annotations_include_first_sample(tmp_path):
    raw = make_raw(first_samp=500)
    raw.annotations.save(tmp_path / "cues.txt")
    assert_clean(read_one(raw, events_file=tmp_path / "cues.txt"))


@pytest.mark.parametrize("name", ["a[1]-eve.fif", "a[1]-eve.txt"])
def test_eve_files_include_first_sample(tmp_path, name):
    make_raw(annotated=False, first_samp=500).save(tmp_path / "a[1]_raw.fif")
    mne.write_events(tmp_path / name, np.column_stack([SAMPLES + 500, [0] * 6, CODES]))
    assert_clean(read_one(tmp_path), CODES)


def test_bids_sidecars_and_entities_are_applied(tmp_path):
    raw = make_raw(np.vstack([EEG, EEG[0]]), [*NAMES, "Fp1"]).set_channel_types({"Fp1": "eog"})
    raw.info["bads"] = ["O2"]
    path = mne_bids.BIDSPath("07", "pre", "keys", run=2, root=tmp_path)
    mne_bids.write_raw_bids(raw, path, allow_preload=True, format="EDF", verbose="error")
    (tmp_path / "derivatives").mkdir()
    write_edf(tmp_path / "derivatives" / "sub-07_eeg.edf")
    recording = read_one(tmp_path)
    assert_clean(recording)
    origin = recording.origin
    assert (origin.subject, origin.session, origin.run, recording.bads) == (
        "07",
        "pre",
        "2",
        ("O2",),
    )
    next(tmp_path.rglob("*_events.tsv")).unlink()
    (tmp_path / "task-keys_events.tsv").write_text(TABLES["bids"].replace("left", "up"))
    assert read_one(tmp_path).events.label[0] == "up"


def test_edf_hypnogram_is_aligned_by_start_time(tmp_path):
    write_edf(tmp_path / "SC4001E0-PSG.edf", marks=[], starttime=datetime.time(23, 59, 58))
    annotations = [(0, 5, "Sleep stage W"), (5, 5, "Sleep stage 4"), (10, 90, "Sleep stage ?")]
    write_edf(
        tmp_path / "SC4001EC-Hypnogram.edf", [], annotations, starttime=datetime.time(0, 0, 1)
    )
    events = read_one(tmp_path).events
    assert (events.label.tolist(), events.onset.tolist()) == (["W", "N3"], [3, 8])


@pytest.mark.parametrize(
    ("text", "labels"),
    [("Stage\nW\n4\n4\nR\n", ["W", "N3", "REM"]), ("0\n4\n4\n5", ["0", "4", "5"])],
)
def test_single_column_hypnogram_is_read(tmp_path, text, labels):
    (tmp_path / "a_hypnogram.txt").write_text(text)
    events = read_one(write_edf(tmp_path / "a.edf")).events
    assert (events.label.tolist(), events.duration.tolist()) == (labels, [5, 10, 5])


def test_full_width_channel_table_is_normalised(tmp_path):
    make_raw().save(path := tmp_path / "sub-01_eeg.fif", verbose="error")
    row = "".join(chr(ord(letter) + 0xFEE0) for letter in "Oz|EEG|bad").replace("\uff5c", "\t")
    (tmp_path / "sub-01_channels.tsv").write_text(f"name\ttype\tstatus\n{row}\n", "utf-8")
    assert read_one(path).bads == ("Oz",)
