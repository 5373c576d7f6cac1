import re

import numpy as np
import pandas as pd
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
    TIMES,
    assert_clean,
    make_epochs,
    make_trigger_channel,
    read_one,
)

from inion import InionError


def table(time=TIMES, heading="time"):
    marker = np.full(N_TIMES, "", dtype=object)
    marker[SAMPLES] = LABELS
    return pd.DataFrame(
        {heading: time, **dict(zip(NAMES, EEG.round(3), strict=True)), "marker": marker}
    )


def save_table(directory, text, encoding="utf-8"):
    (directory / "a.csv").write_bytes(text.encode(encoding))
    return directory


def add_units(text):
    return text.replace("\n", "\ns,µV,µV,µV,µV,\n", 1)


CLEAN = table().to_csv(index=False, lineterminator="\n")
STYLES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "quoted decimal commas": table().to_csv(index=False, decimal=",", quoting=1),
    "title": "Séance 2, salle B\n\n" + CLEAN + ",,,,,\n\n",
    "own words": CLEAN.replace("marker", "Taste").replace("time", "Zeit"),
    "index": table().to_csv(),
    "units": add_units(CLEAN),
    "a stamp lost": CLEAN.replace("\n10.0,", "\n#N/A,"),
    "accounting": re.sub(r"-([\d.]+)", r"(\1)", CLEAN) + "Total,1,2,3,4,\n",
    "header repeated": CLEAN.replace("\n10.0,", "\n" + CLEAN.split("\n")[0] + "\n10.0,"),
    "milliseconds": table(TIMES * 1000, "Time (ms)").to_csv(index=False),
    "unix milliseconds": table(1.7e12 + np.rint(TIMES * 1000), "Timestamp").to_csv(index=False),
    "past midnight": table(
        pd.Timestamp("2024-01-02 23:59:50") + pd.to_timedelta(TIMES, "s")
    ).to_csv(index=False),
    "cut within its last stamp": table(1.7e9 + TIMES).iloc[:, ::-1].to_csv(index=False)[:-14],
    "rate in a comment": "# Sampling rate: 256 Hz\n"
    + table().drop(columns="time").to_csv(index=False),
}


@pytest.mark.parametrize("style", STYLES)
def test_common_export_variants_are_read(tmp_path, style):
    assert_clean(read_one(save_table(tmp_path, STYLES[style])))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_common_encodings_are_read(tmp_path, encoding):
    text = add_units(CLEAN).replace("left", "clé")
    assert_clean(
        read_one(save_table(tmp_path, text, encoding)),
        [label.replace("left", "clé") for label in LABELS],
    )


@pytest.mark.parametrize("separator", [",", " "])
def test_bare_numbers_need_rate(tmp_path, separator):
    np.savetxt(tmp_path / "a.txt", np.vstack([EEG, make_trigger_channel()]).T, "%.3f", separator)
    with pytest.raises(InionError, match="`sfreq`"):
        read_one(tmp_path)
    assert_clean(read_one(tmp_path, sfreq=SFREQ, ch_names=[*NAMES, "trigger"]), CODES)


def test_lost_rows_are_gap(tmp_path):
    recording = read_one(save_table(tmp_path, table().drop(range(1000, 1003)).to_csv(index=False)))
    assert_clean(recording)
    assert recording.segments[:, 0].tolist() == [0, 1000]


@pytest.mark.parametrize("timed", [True, False])
def test_event_among_missing_samples_keeps_its_time(tmp_path, timed):
    frame = table() if timed else table().drop(columns="time")
    frame.loc[SAMPLES[1] - 5 : SAMPLES[1] + 5, NAMES] = np.nan
    recording = read_one(save_table(tmp_path, frame.to_csv(index=False)), sfreq=SFREQ)
    np.testing.assert_allclose(recording.events.onset, ONSETS, atol=1e-6)


def test_zero_is_label_among_empty_cells_and_in_column_of_two_states(tmp_path):
    assert_clean(
        read_one(save_table(tmp_path, CLEAN.replace("left", "0"))),
        [label.replace("left", "0") for label in LABELS],
    )
    frame = table().drop(columns="marker").assign(label=(TIMES >= 12).astype(int))
    events = read_one(save_table(tmp_path, frame.to_csv(index=False))).events
    assert (events.label.tolist(), events.duration.tolist()) == (["0", "1"], [12, 8])


@pytest.mark.parametrize("export", ["gui", "brainflow"])
def test_openbci_counter_detects_loss_in_bursts(tmp_path, export):
    columns = np.zeros((15, N_TIMES))
    columns[0], columns[1:5], columns[14] = (
        np.arange(N_TIMES) % 256,
        EEG,
        make_trigger_channel(width=1),
    )
    columns[13] = 1.7e9 + np.ceil(TIMES * 4) / 4
    headings = [
        "Sample Index",
        *(f"EXG Channel {i}" for i in range(4)),
        *["Other"] * 8,
        "Timestamp",
        "Marker Channel",
    ]
    header = "%OpenBCI Raw EXG Data\n%Sample Rate = 256 Hz\n" + ", ".join(headings)
    settings = {"delimiter": ", ", "header": header} if export == "gui" else {"delimiter": "\t"}
    np.savetxt(
        tmp_path / "a.txt", np.delete(columns, 1000, axis=1).T, "%.6f", comments="", **settings
    )
    recording = read_one(tmp_path, ch_names=NAMES)
    assert_clean(recording, CODES)
    assert recording.segments[:, 0].tolist() == [0, 1000]


def test_zero_is_state_unless_it_separates_states(tmp_path):
    for states, labels in {(0, 1, 2, 0): ["0", "1", "2", "0"], (0, 1, 0, 2): ["1", "2"]}.items():
        frame = table().drop(columns="marker").assign(label=np.repeat(states, N_TIMES // 4))
        assert read_one(save_table(tmp_path, frame.to_csv())).events.label.tolist() == labels


def test_label_held_through_two_trials_is_two_events(tmp_path):
    trial = np.searchsorted(SAMPLES, np.arange(N_TIMES), side="right")
    frame = table().assign(trial=trial, marker=np.array(["", *LABELS])[trial])
    assert_clean(read_one(save_table(tmp_path, frame.to_csv(index=False))))


def test_pulse_across_start_of_trial_is_one_event(tmp_path):
    trial = np.searchsorted(SAMPLES + 2, np.arange(N_TIMES), side="right")
    frame = table().assign(trial=trial, marker=make_trigger_channel(width=20))
    assert_clean(read_one(save_table(tmp_path, frame.to_csv(index=False))), CODES)


def test_unnamed_trigger_column_is_never_decoded_as_eeg(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.vstack([EEG, make_trigger_channel(width=300)]).T, "%.3f")
    assert read_one(tmp_path, sfreq=SFREQ).bads == ("5",)
    named = read_one(tmp_path, sfreq=SFREQ, rename_channels={"5": "trigger"})
    assert named.events.sample.tolist() == SAMPLES.tolist()


def test_emotiv_exports_are_read(tmp_path):
    frame = pd.DataFrame({"Timestamp": 1.7e9 + TIMES, "OriginalTimestamp": 1.7e9 + TIMES})
    frame[[f"EEG.{name}" for name in NAMES]] = EEG.T
    frame[["EEG.RawCq", "EEG.MarkerHardware", "CQ.O1"]] = 500, 0, 4
    frame.loc[SAMPLES, ["MarkerIndex", "MarkerValueInt"]] = list(enumerate(CODES, 1))
    frame.loc[::32, ["POW.O1.Theta", "MOT.Q0"]] = EEG[:2, ::32].T
    title = "title:a, headset type:EPOCX, sampling rate:eeg_256;mot_64, version:2.1\n"
    assert_clean(read_one(save_table(tmp_path, title + frame.to_csv(index=False))), CODES)

    title = f"title:a, sampling:256, labels:{' '.join(NAMES)} MARKER, chan:5\n"
    rows = pd.DataFrame([*EEG, make_trigger_channel()]).T.to_csv(index=False, header=False)
    assert_clean(read_one(save_table(tmp_path, title + rows)), CODES)


def test_marker_only_rows_are_read(tmp_path):
    cues = pd.DataFrame({"time": ONSETS, "marker": LABELS})
    frame = pd.concat([table().assign(marker=""), cues]).sort_values("time", kind="stable")
    assert_clean(read_one(save_table(tmp_path, frame.to_csv(index=False))))


def test_counter_may_increment_by_two(tmp_path):
    frame = table().drop(columns="time").assign(counter=2 * np.arange(N_TIMES) % 256)
    recording = read_one(save_table(tmp_path, frame.drop(1000).to_csv(index=False)), sfreq=SFREQ)
    assert recording.segments[:, 0].tolist() == [0, 1000]


def test_several_subjects_or_row_for_each_channel_are_rejected(tmp_path):
    with pytest.raises(InionError, match="names 2 subjects"):
        read_one(save_table(tmp_path, table().assign(subject=TIMES // 10).to_csv()))
    np.savetxt(tmp_path / "a.csv", EEG[:, :2000], "%.2f", ",")
    with pytest.raises(InionError, match="4 rows of 2000 columns"):
        read_one(tmp_path, sfreq=SFREQ)


def test_epochs_as_text_are_rejected(tmp_path):
    make_epochs().to_data_frame(verbose="error").to_csv(tmp_path / "a.csv")
    with pytest.raises(InionError, match="holds epochs"):
        read_one(tmp_path)


def test_recording_named_like_event_table_is_read(tmp_path):
    (tmp_path / "eeg_with_markers.csv").write_text(CLEAN)
    (tmp_path / "cues.csv").write_text("time,label\n" + "1.5,left\n" * 999)
    assert_clean(read_one(tmp_path))


def test_table_is_not_recording(tmp_path):
    with pytest.raises(InionError, match="no rows of numbers"):
        read_one(save_table(tmp_path, "label\nleft\nright\n") / "a.csv")
    with pytest.raises(InionError, match="table of label, frequency, with no EEG"):
        read_one(save_table(tmp_path, "label,frequency\n1,9\n2,11\n") / "a.csv")


@pytest.mark.parametrize("first", [0, 12, SAMPLES[0] - 3])
@pytest.mark.parametrize("n_added", [1, 2])
def test_late_marker_column_is_read(tmp_path, first, n_added):
    lines = table().drop(columns="marker").to_csv(index=False).splitlines()
    for row, code in list(enumerate(make_trigger_channel(width=1)))[first:]:
        lines[row + 1] += f",{code:.0f}" + ",0" * (n_added - 1)
    assert_clean(read_one(save_table(tmp_path, "\n".join(lines))), CODES)
