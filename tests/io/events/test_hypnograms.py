"""Hypnogram formats, stage spellings and times of day."""

import datetime
from itertools import groupby

import edfio
import mne
import numpy as np
import pandas as pd
import pytest
from file_factories import (
    LABELS,
    ONSETS,
    assert_clean,
    make_edf_signal,
    make_raw,
    read_one,
    write_edf,
)

from inion import InionError

STAGES = ["W"] * 3 + ["N1", "N2", "N2", "N3", "N3", "N3", "N2", "REM", "REM"]
START = datetime.datetime(2024, 3, 31, 23, 57, 30)
EPOCHS = [(30 * i, 30, stage) for i, stage in enumerate(STAGES)]
RUNS = [
    (rows[0][0], 30 * len(rows), stage)
    for stage, rows in ((s, list(r)) for s, r in groupby(EPOCHS, lambda row: row[2]))
]


def format_table(header, template, rows=EPOCHS):
    def format_line(onset, duration, stage):
        start, end = (START + datetime.timedelta(seconds=s) for s in (onset, onset + duration))
        return template.format(
            onset=onset,
            duration=duration,
            stage=stage,
            start=start,
            end=end,
            stop=onset + duration,
            epoch=onset // 30 + 1,
            sample=16 * onset,
            elapsed=datetime.timedelta(seconds=onset),
        )

    return "\n".join([*filter(None, [header]), *(format_line(*values) for values in rows)])


TABLES = {
    "times of day": format_table("No.,Start Time,Label", "{epoch},{start:%H:%M:%S},{stage}"),
    "AM and PM": format_table("Time\tStage", "{start:%I:%M:%S %p}\t{stage}"),
    "dots": format_table(
        "Sleep Stage\tTime [hh:mm:ss]\tDuration[s]", "{stage}\t{start:%H.%M.%S}\t30"
    ),
    "dates": format_table("onset,duration,description", "{start},{duration},{stage}", RUNS),
    "a date apart": format_table(
        "Start Date;Start Time;Stage", "{start:%d.%m.%Y;%H:%M:%S};{stage}"
    ),
    "end times": format_table(
        "Start,End,Stage", "{start:%d/%m/%Y %X},{end:%d/%m/%Y %X},{stage}", RUNS
    ),
    "end times of day": format_table("Start,End,Event", "{start:%X},{end:%X},{stage}", RUNS),
    "elapsed": format_table("Time,Stage", "{elapsed},{stage}"),
    "only changes": format_table("onset,label", "{onset},{stage}", RUNS),
    "samples": format_table("sample,stage", "{sample},{stage}"),
    "epoch numbers": format_table("Epoch,Stage", "{epoch},{stage}"),
    "pandas' index": format_table(",Stage", "{epoch},{stage}"),
    "no header": format_table("", "{epoch} {stage}"),
    "a preamble": format_table("Signal ID: profile\nRate: 30 s\n", "{start:%H:%M:%S},000; {stage}"),
    "Visbrain": format_table(
        "*Duration_sec\t360\n*Datafile\ta.edf\nStage\tDuration", "{stage}\t{stop}", RUNS
    ),
    "old Visbrain": format_table(
        "*Duration_sec\t360\n*Datafile\tUnspecified", "{stage}\t{stop}", RUNS
    ),
    "durations": format_table("Stage,Duration", "{stage},{duration}", RUNS),
    "YASA's events": format_table(
        "epoch,onset,duration,value,description", "{epoch},{onset},30,2,{stage}"
    ),
}


def write_sleep_edf(path, annotations=(), start=START):
    samples = np.random.default_rng(0).normal(0, 20, 16 * 30 * len(STAGES))
    header = {"starttime": start.time(), "recording": edfio.Recording(startdate=start.date())}
    return write_edf(path, [make_edf_signal(samples, "C4", sfreq=16)], annotations, **header)


def get_epoch_stages(recording):
    events = recording.events
    assert events.onset[0] == 0 and (np.diff(events.onset) == events.duration[:-1]).all()
    return np.repeat(events.label, (events.duration / 30).astype(int)).tolist()


@pytest.mark.parametrize("style", TABLES)
def test_hypnogram_formats_give_same_stages(tmp_path, style):
    (tmp_path / "a_hypnogram.txt").write_text(TABLES[style])
    assert get_epoch_stages(read_one(write_sleep_edf(tmp_path / "a.edf"))) == STAGES


@pytest.mark.parametrize(
    "spellings",
    [
        "WK,N1,N2,N3,R",
        "Awake,NREM1,NREM 2,Non-REM 3,REM sleep",
        "Wake,S1,S2,S4,REM",
        "WAKE,Stage I,Stage II,SWS,REM",
        "Stage - W,Stage - N1,Stage - N2,Stage - N3,Stage - R",
        "Wake|0,Stage 1 sleep|1,Stage 2 sleep|2,Stage 3 sleep|3,REM sleep|5",
    ],
)
def test_stage_spellings_are_normalised(tmp_path, spellings):
    spelling = dict(zip(["W", "N1", "N2", "N3", "REM"], spellings.split(","), strict=True))
    annotations = [(onset, duration, spelling[stage]) for onset, duration, stage in RUNS]
    assert get_epoch_stages(read_one(write_sleep_edf(tmp_path / "b.edf", annotations))) == STAGES
    lines = (spelling[stage].partition("|")[0] for stage in STAGES)
    (tmp_path / "a_hypnogram.txt").write_text("\n".join(lines))
    assert get_epoch_stages(read_one(write_sleep_edf(tmp_path / "a.edf"))) == STAGES


def test_keypad_labels_are_not_parsed_as_stages(tmp_path):
    keys = ["W", "R", "2", "S1", "A", "M"]
    annotations = zip(ONSETS, [None] * 6, keys, strict=True)
    assert_clean(read_one(write_edf(tmp_path / "a.edf", marks=annotations)), keys)


def test_ambiguous_clock_or_elapsed_times_raise(tmp_path):
    path = write_sleep_edf(tmp_path / "a.edf", start=datetime.datetime(2024, 1, 1, 0, 1))
    (tmp_path / "a_events.csv").write_text("time,label\n00:02:00,a\n00:03:00,b")
    with pytest.raises(InionError, match="'clock time' or 'elapsed time'"):
        read_one(path)
    for heading, expected_onset in ("clock time", 60), ("elapsed time", 120):
        (tmp_path / "a_events.csv").write_text(f"{heading},label\n00:02:00,a\n00:03:00,b")
        assert read_one(path).events.onset[0] == expected_onset


def test_times_of_day_require_start_time(tmp_path):
    (tmp_path / "a.csv").write_text("time,label\n23:59:58,a\n00:00:03,b")
    with pytest.raises(InionError, match="does not say when it started"):
        read_one(make_raw(), events_file=tmp_path / "a.csv")


@pytest.mark.parametrize("date", [None, 1.7e9])
def test_mne_annotation_csv_is_read(tmp_path, date):
    raw = make_raw(annotated=False, first_samp=500).set_meas_date(date)
    raw.set_annotations(mne.Annotations(ONSETS, 0, LABELS)).annotations.save(tmp_path / "a.csv")
    assert_clean(read_one(raw, events_file=tmp_path / "a.csv"))


@pytest.mark.parametrize("latencies", [ONSETS, ONSETS * 256 + 1, ONSETS * 256 + 1.25])
def test_eeglab_latency_unit_is_inferred(tmp_path, latencies):
    pd.DataFrame({"Latency": latencies, "Type": LABELS}).to_csv(tmp_path / "a_events.txt", sep="\t")
    assert_clean(read_one(write_edf(tmp_path / "a.edf")))
