"""Reading speed beside MNE, and time and memory for a day of 64-channel EEG."""

import resource
from functools import partial
from pathlib import Path

import edfio
import mne
import numpy as np
import pandas as pd

import inion
from benchmarks.harness.context import INION_COMMAND, Context
from benchmarks.harness.metrics import (
    ACCURACY,
    CPU_TIME,
    PEAK_MEMORY,
    Metric,
    Rows,
    compare_times,
)
from benchmarks.harness.timing import MAXRSS_BYTES, measure_cpu_time, run_command

SFREQ, TRIAL_SECONDS = 256, 4
CH_NAMES = mne.channels.make_standard_montage("biosemi64").ch_names
FREQUENCIES = (9.0, 11.0, 13.0)
REAL_DATASETS = {"unlabelled": "*.edf", "mi-physionet": "*.edf", "mi-graz": "*.fif"}


def simulate_signal(seconds: int) -> np.ndarray:
    """Return microvolts of noise, with an SSVEP whose frequency changes every trial."""
    rng, times = np.random.default_rng(0), np.arange(seconds * SFREQ) / SFREQ
    frequency = np.array(FREQUENCIES)[(times // TRIAL_SECONDS).astype(int) % len(FREQUENCIES)]
    wave = np.sin(2 * np.pi * frequency * (times % TRIAL_SECONDS))
    response = rng.normal(0, 1, (len(CH_NAMES), 1)) * wave
    return response + rng.normal(0, 10, response.shape)


def write_long_edf(path: Path, seconds: int) -> Path:
    """Write an EDF+ of any length in constant memory, by repeating one minute's data records."""
    signals = [
        edfio.EdfSignal(row, SFREQ, label=name, physical_dimension="uV")
        for row, name in zip(simulate_signal(60), CH_NAMES, strict=True)
    ]
    content = edfio.Edf(signals, annotations=[edfio.EdfAnnotation(0, None, "x" * 40)]).to_bytes()
    header_size, signal_size = 256 * (len(CH_NAMES) + 2), 2 * SFREQ * len(CH_NAMES)
    record_size = (len(content) - header_size) // 60
    with path.open("wb") as file:
        file.write(content[:236] + f"{seconds:<8}".encode() + content[244:header_size])
        for second in range(seconds):
            label = FREQUENCIES[second // TRIAL_SECONDS % len(FREQUENCIES)]
            event = f"+{second}\x14{label:g}\x14\0" * (second % TRIAL_SECONDS == 0)
            annotations = f"+{second}\x14\x14\0{event}".encode()
            file.write(content[header_size + second % 60 * record_size :][:signal_size])
            file.write(annotations.ljust(record_size - signal_size, b"\0"))
    return path


def read_with_inion(paths: list[Path]) -> None:
    for recording in inion.read(paths):
        recording.read(range(len(recording.ch_names)), 0, recording.n_times)


def read_with_mne(paths: list[Path]) -> None:
    for path in paths:
        if path.name.endswith("epo.fif"):
            mne.read_epochs(path).get_data(units="uV")
        else:
            raw = mne.io.read_raw(path)
            raw.get_data() * 1e6
            mne.events_from_annotations(raw)


def measure_reading(context: Context) -> Rows:
    """Report the lowest CPU time of five alternating runs."""
    directory = context.temporary_directory
    edf = write_long_edf(directory / "long.edf", context.choose_size(600, 20))
    raw = mne.io.read_raw(edf, preload=True)
    raw.save(directory / "long_raw.fif")
    raw.export(directory / "long.vhdr")
    raw.export(directory / "long.bdf")
    files = {"EDF": edf.name, "BDF": "long.bdf", "BrainVision": "long.vhdr", "FIF": "long_raw.fif"}
    groups = {f"{k}, 10 min of 64 simulated channels": [directory / v] for k, v in files.items()}
    for name, pattern in REAL_DATASETS.items():
        if paths := context.limit_items(sorted((context.data_directory / name).glob(pattern))):
            groups[f"`{name}`, {len(paths)} real files"] = paths
    for label, paths in groups.items():
        readers = partial(read_with_inion, paths), partial(read_with_mne, paths)
        times = [[measure_cpu_time(reader) for reader in readers] for _ in range(5)]
        yield label, compare_times(*np.min(times, axis=0))


def measure_long_recordings(context: Context) -> Rows:
    directory = context.temporary_directory
    model, output = directory / "model.inion", directory / "decisions.csv"
    stimuli = {f"{frequency:g}": frequency for frequency in FREQUENCIES}
    calibration = write_long_edf(directory / "calibration.edf", 60)
    inion.Decoder("ssvep", "etrca", window=1.0, stimuli=stimuli).fit(calibration).save(model)
    for hours in context.choose_size([6, 12, 24], [0.05]):
        path = write_long_edf(directory / "day.edf", round(hours * 3600))
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        run_command([*INION_COMMAND, "predict", model, path, "-o", output])
        after, table = resource.getrusage(resource.RUSAGE_CHILDREN), pd.read_csv(output)
        values = {
            Metric("File", "MB"): path.stat().st_size,
            Metric("Trials"): len(table),
            ACCURACY: (table["label"] == table["predicted"]).mean(),
            CPU_TIME: after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
            PEAK_MEMORY: after.ru_maxrss * MAXRSS_BYTES,
        }
        yield f"{hours} h", values
