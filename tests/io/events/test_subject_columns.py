"""Subject columns of event tables and of text recordings."""

import numpy as np
import pandas as pd
import pytest
from file_factories import EEG, LABELS, NAMES, ONSETS, TIMES, assert_clean, read_one, write_edf

from inion.core.errors import DataError, InionError

HEADINGS = ["subject", "Subject_ID", "participant", "Participant ID", "subj", "sub", "patient_id"]


def write_with_event_table(path, **columns):
    table = pd.DataFrame({"onset": ONSETS, "label": LABELS, **columns})
    table.to_csv(path.with_name(f"{path.stem}_events.csv"), index=False)
    return write_edf(path, marks=[])


def write_text_recording(path, **columns):
    samples = dict(zip(NAMES, EEG.round(3), strict=True))
    pd.DataFrame({"time": TIMES, **samples, **columns}).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("heading", HEADINGS)
def test_event_table_completes_origin(tmp_path, heading):
    recording = read_one(
        write_with_event_table(tmp_path / "a.edf", **{heading: "P7"}, Visit="pre", run=2.0)
    )
    assert_clean(recording)
    origin = recording.origin
    assert (origin.subject, origin.session, origin.run) == ("P7", "pre", "2")


def test_file_name_takes_precedence_over_event_table(tmp_path):
    origin = read_one(write_with_event_table(tmp_path / "sub-03.edf", subject=7, session=2)).origin
    assert (origin.subject, origin.session) == ("03", "2")


@pytest.mark.parametrize("heading", HEADINGS)
def test_event_table_of_several_subjects_raises(tmp_path, heading):
    path = write_with_event_table(tmp_path / "a.edf", **{heading: [1, 1, 1, 2, 2, 2]})
    with pytest.raises(DataError, match=r"a_events\.csv.*several subjects \(1, 2\)"):
        read_one(path)


@pytest.mark.parametrize(
    "columns",
    [{"id": 5}, {"person": list("ababab")}, {"person": list("abcdef")}],
    ids=["event ID", "alternating stimuli", "unique stimuli"],
)
def test_event_or_stimulus_id_is_not_subject(tmp_path, columns):
    recording = read_one(write_with_event_table(tmp_path / "a.edf", **columns))
    assert_clean(recording)
    assert recording.origin.subject == ""


@pytest.mark.parametrize(("value", "expected"), [("P7", "P7"), (7, "7")])
@pytest.mark.parametrize("heading", HEADINGS)
def test_text_recording_completes_origin(tmp_path, heading, value, expected):
    recording = read_one(write_text_recording(tmp_path / "a.csv", **{heading: value}))
    assert (recording.origin.subject, list(recording.ch_names)) == (expected, NAMES)


@pytest.mark.parametrize("heading", HEADINGS)
def test_text_recording_of_several_subjects_raises(tmp_path, heading):
    path = write_text_recording(tmp_path / "a.csv", **{heading: np.where(TIMES < 10, 1, 2)})
    with pytest.raises(InionError, match=f"(?i){heading}"):
        read_one(path)
