"""Readers of the papers' data sets that MOABB lacks, in their distributed directory layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat, whosmat

from inion.core.channels import canonicalize_names
from inion.core.errors import CorruptFileError, DataError
from inion.core.recording import Array, Origin, Recording, build_epoched_recording, locate_events
from inion.io.discovery.sources import is_macos_metadata
from inion.io.files.checks import add_file_context, wrap_parser_errors
from inion.io.files.text import (
    extract_named_rows,
    find_columns,
    is_data_row,
    parse_number,
    read_grid,
)
from inion.io.readers.mat_files import validate_mat_file
from inion.io.reading import read

TEN_TWENTY_CHANNELS = "Fp1,Fp2,F7,F3,Fz,F4,F8,T7,C3,Cz,C4,T8,P7,P3,Pz,P4,P8,O1,O2"
_SEED_CHANNELS = """Fp1 Fpz Fp2 AF3 AF4 F7 F5 F3 F1 Fz F2 F4 F6 F8 FT7 FC5 FC3 FC1 FCz FC2 FC4 FC6
    FT8 T7 C5 C3 C1 Cz C2 C4 C6 T8 TP7 CP5 CP3 CP1 CPz CP2 CP4 CP6 TP8 P7 P5 P3 P1 Pz P2 P4 P6 P8
    PO7 PO5 PO3 POz PO4 PO6 PO8 I1 O1 Oz O2 I2"""  # I1 and I2 substitute for CB1 and CB2
_M3CV_CHANNELS = """Fp1 Fp2 F3 F4 C3 C4 P3 P4 O1 O2 F7 F8 T7 T8 P7 P8 Fz Cz Pz FC1 FC2 CP1 CP2 FC5
    FC6 CP5 CP6 FT9 FT10 TP9 TP10 F1 F2 C1 C2 P1 P2 AF3 AF4 FC3 FC4 CP3 CP4 PO3 PO4 F5 F6 C5 C6 P5
    P6 AF7 AF8 FT7 FT8 TP7 TP8 PO7 PO8 Fpz CPz POz Oz FCz"""
_TUEV_LABELS = np.array(["", "spsw", "gped", "pled", "eyem", "artf", "bckg"])
_WAKE_MARGIN_SECONDS = 30 * 60


def read_tuab(directory: Path) -> list[Recording]:
    """Read TUAB. Each recording gets the label of its directory."""

    def add_labels(path: Path, recording: Recording) -> Recording:
        label = "abnormal" if "abnormal" in path.relative_to(directory).parts else "normal"
        labelled_recording = _replace_events(
            recording, [label], [0.0], [recording.n_times / recording.sfreq]
        )
        return _assign_subject(labelled_recording, path.stem.split("_")[0])

    return _read_edf_files(directory, "*.edf", add_labels, TEN_TWENTY_CHANNELS)


def read_tuev(directory: Path) -> list[Recording]:
    """Read TUEV: five seconds around each annotated second, counted once across channels."""

    def add_labels(path: Path, recording: Recording) -> Recording:
        annotations = pd.read_csv(
            path.with_suffix(".rec"), names=["channel", "start", "stop", "code"]
        )
        codes = annotations.groupby("start")["code"].min()
        events = _TUEV_LABELS[codes], codes.index.to_numpy() - 2, np.full(len(codes), 5.0)
        return _assign_subject(_replace_events(recording, *events), path.parent.name)

    return _read_edf_files(directory, "*.edf", add_labels, TEN_TWENTY_CHANNELS)


def read_sleep_edf(directory: Path) -> list[Recording]:
    """Read Sleep-EDF, with half an hour of wake before and after each night.

    The benchmark is the cassette study. The telemetry study (ST7*, temazepam) is distributed beside
    it, and is read only from a directory that holds no cassette night.
    """

    def trim_wake(_: Path, recording: Recording) -> Recording:
        events = recording.events
        ends, is_sleep = events.onset + events.duration, events.label != "W"
        if not is_sleep.any():
            raise DataError(
                f"{recording.origin.name} has no scored sleep. Put its hypnogram beside it."
            )
        night = (
            events.onset[is_sleep].min() - _WAKE_MARGIN_SECONDS,
            ends[is_sleep].max() + _WAKE_MARGIN_SECONDS,
        )
        starts, ends = np.clip(events.onset, *night), np.clip(ends, *night)
        is_retained = ends > starts
        return _replace_events(
            recording, events.label[is_retained], starts[is_retained], (ends - starts)[is_retained]
        )

    has_cassette = any(path.name.startswith("SC") for path in _find_files(directory, "*-PSG.edf"))
    return _read_edf_files(
        directory, "SC*-PSG.edf" if has_cassette else "*-PSG.edf", trim_wake, "Fpz-Cz,Pz-Oz"
    )


def read_physio_p300(directory: Path) -> list[Recording]:
    """Read PhysioP300. A flash is a target if it includes the character of the #Tgt annotation."""

    def add_labels(path: Path, recording: Recording) -> Recording:
        texts = recording.events.label
        (target,) = {text[4] for text in texts if text.startswith("#Tgt")}
        flashes = recording.events[~np.char.startswith(texts, "#")]
        labels = np.where(np.char.find(flashes.label, target) >= 0, "target", "nontarget")
        labelled_recording = replace(recording, events=replace(flashes, label=labels))
        return _assign_subject(labelled_recording, path.parent.name.removeprefix("s"))

    recordings = _read_edf_files(directory, "rc*.edf", add_labels, None)
    return [run for run in recordings if run.origin.subject not in ("08", "10", "12")]


def read_kaggle_ern(directory: Path) -> list[Recording]:
    """Read train/ or test/. The label file lists the feedback events of all files in order."""
    is_test = directory.name == "test"
    table = directory.with_name("true_labels.csv" if is_test else "TrainLabels.csv")
    correct = _read_feedback_labels(table)
    names, recordings, n_events = TEN_TWENTY_CHANNELS.split(","), [], 0
    for path in _find_files(directory, "Data_S*_Sess*.csv"):
        with add_file_context(path):
            signal = pd.read_csv(path, usecols=[*names, "FeedBackEvent"])
            starts = np.flatnonzero(signal["FeedBackEvent"])
            epochs = signal[names].to_numpy()[starts[:, None] + np.arange(-140, 260)].swapaxes(1, 2)
        labels = np.where(correct[n_events : n_events + len(starts)] == 1, "correct", "error")
        origin, n_events = Origin(path.name, path.stem[6:8], path.stem[-2:]), n_events + len(starts)
        recordings.append(
            build_epoched_recording(epochs, 200, names, labels, -0.7, starts / 200, None, origin)
        )
    if n_events != len(correct):
        raise DataError(
            f"{table} has {len(correct)} labels for {n_events} feedback events. Download all files."
        )
    return recordings


def _read_feedback_labels(path: Path) -> Array:
    """Return the 0 and 1 values of the label column, or without such a header of the last."""
    with add_file_context(path):
        grid = [row for row in read_grid(path) if is_data_row(row)]
        columns = {"label": "predictions? | labels?"}
        if any(find_columns(row, columns) for row in grid[:20]):
            header = [row for row in grid[:20] if find_columns(row, columns)][-1]
            rows = extract_named_rows(grid[grid.index(header) :], columns, ["label"])[1]
            cells = [row["label"] for row in rows.values()]
        else:
            cells = [[*filter(None, row)][-1] for row in grid]
            if cells and np.isnan(parse_number(cells[0])):  # a heading of another name
                del cells[0]
    values = np.array(list(map(parse_number, cells)))
    is_label = np.isin(values, (0, 1))
    if not is_label.all():
        invalid = cells[int(is_label.argmin())]
        raise CorruptFileError(
            f"{path} has the label {invalid!r}; expected 0 (error) or 1 (correct)."
        )
    return values


def read_seed(directory: Path) -> list[Recording]:
    """Read Preprocessed_EEG, without labels. SUBJECT_DATE.mat holds one variable per film clip."""
    return [
        _concatenate_clips(
            _list_clips(path), 200, _SEED_CHANNELS, Origin(path.name, path.name.split("_")[0])
        )
        for path in _find_files(directory, "[0-9]*_*.mat")
    ]


def read_m3cv(directory: Path) -> list[Recording]:
    """Read the enrolment epochs, without labels: one file each, and a table of their subjects."""
    with add_file_context(table := _find_files(directory, "Enrollment_Info.csv")[0]):
        rows = pd.read_csv(table).rename(columns={"subject": "SubjectID"})
        epochs_by_subject = rows.groupby("SubjectID")["EpochID"].agg(list)
    recordings = []
    for subject, epochs in epochs_by_subject.items():
        files = [table.with_name("Enrollment") / f"{epoch}.mat" for epoch in epochs]
        clips = [clip for path in files for clip in _list_clips(path)]
        recordings.append(_concatenate_clips(clips, 250, _M3CV_CHANNELS, Origin(subject, subject)))
    return recordings


def _find_files(directory: Path, pattern: str) -> list[Path]:
    relative_paths = sorted(path.relative_to(directory) for path in directory.rglob(pattern))
    if paths := [
        directory / path
        for path in relative_paths
        if not any(map(is_macos_metadata, (path, *path.parents)))
    ]:
        return paths
    raise DataError(f"{directory} holds no {pattern}. Expected the data set's original directory.")


def _read_edf_files(
    directory: Path,
    pattern: str,
    process: Callable[[Path, Recording], Recording],
    channels: str | None,
) -> list[Recording]:
    recordings = []
    for path in _find_files(directory, pattern):
        (recording,) = read(path, channels=channels)
        origin = replace(recording.origin, name=path.relative_to(directory).as_posix())
        with add_file_context(f"the labels of {path}"):
            recordings.append(process(path, replace(recording, origin=origin)))
    return recordings


def _assign_subject(recording: Recording, subject: str) -> Recording:
    return replace(recording, origin=replace(recording.origin, subject=subject))


def _replace_events(recording: Recording, *columns: Sequence | np.ndarray) -> Recording:
    labels, onsets, durations = columns
    time_base = recording.sfreq, recording.segments, recording.segment_onsets
    return replace(recording, events=locate_events(labels, onsets, durations, *time_base))


@dataclass(frozen=True)
class _Clip:
    path: Path
    variable: str
    n_times: int


@dataclass(frozen=True)
class _ClipReader:
    """Reads concatenated MATLAB matrices lazily, as together they take gigabytes."""

    clips: list[_Clip]
    starts: np.ndarray

    def __call__(self, channels: Sequence[int], start: int, stop: int) -> Array:
        first, last = np.searchsorted(self.starts, [start, stop - 1], side="right") - 1
        samples = np.hstack([_load_clip(clip)[channels] for clip in self.clips[first : last + 1]])
        return samples[:, start - self.starts[first] : stop - self.starts[first]]


@lru_cache(maxsize=1)
def _load_clip(clip: _Clip) -> Array:
    with add_file_context(clip.path), wrap_parser_errors():
        return loadmat(clip.path, variable_names=[clip.variable])[clip.variable].astype(float)


def _list_clips(path: Path) -> list[_Clip]:
    with add_file_context(path), wrap_parser_errors():
        validate_mat_file(path)
        return [_Clip(path, name, shape[1]) for name, shape, _ in whosmat(path) if shape[0] > 60]


def _concatenate_clips(
    clips: list[_Clip], sfreq: float, channels: str, origin: Origin
) -> Recording:
    if not clips:
        raise CorruptFileError(
            f"{origin.name} holds no matrix of channels by samples. Download it again."
        )
    edges = np.cumsum([0, *(clip.n_times for clip in clips)])
    segments, onsets = np.stack([edges[:-1], edges[1:]], axis=1), edges[:-1] / sfreq
    no_events = locate_events([], [], [], sfreq, segments, onsets)
    names = tuple(canonicalize_names(channels.split()))
    return Recording(_ClipReader(clips, edges), sfreq, names, segments, onsets, no_events, origin)
