"""The steps of `inion demo`, on simulated subjects at a 12-key SSVEP keypad."""

from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import edfio
import pandas as pd

from inion.core.errors import ParameterError
from inion.core.recording import Recording
from inion.estimators.decoder import Decoder
from inion.evaluation.engine import evaluate
from inion.evaluation.results import Evaluation
from inion.evaluation.scores.comparison import rank_methods
from inion.io.files.atomic import atomic_write, write_csv
from inion.io.reading import read
from inion.io.simulation import KEYPAD, simulate

N_SUBJECTS = 4
CALIBRATION_DIRECTORY = "simulated"
TEST_FILE = "simulated-new.edf"
STIMULI_FILE = "simulated-stimuli.csv"
_N_BLOCKS = 8
_N_TEST_TRIALS = 48
_SIGNAL_GAIN = 0.8  # gives about the accuracy of real recordings


def has_torch() -> bool:
    return find_spec("torch") is not None


def write_recordings(directory: Path) -> None:
    """Write the simulated recordings as EDF files, which the other commands can read."""
    existing_files = (path for path in directory.rglob("[!.]*") if path.is_file())
    if directory.is_file() or (not (directory / STIMULI_FILE).exists() and any(existing_files)):
        raise ParameterError(
            f"{directory} exists and was not created by the demo. Set `output` to a new directory.",
            parameter="output",
        )
    try:
        (directory / CALIBRATION_DIRECTORY).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ParameterError(
            f"Cannot create {directory}: {error.strerror}. Set `output` to another directory.",
            parameter="output",
        ) from error
    rows = [{"label": label} | asdict(stimulus) for label, stimulus in KEYPAD.items()]
    write_csv(pd.DataFrame(rows), directory / STIMULI_FILE)
    for subject in range(1, N_SUBJECTS + 1):
        _write_edf(
            simulate(person=subject, n_blocks=_N_BLOCKS, signal=_SIGNAL_GAIN),
            get_recording_path(subject, directory),
        )
    _write_edf(
        simulate(person=1, seed=1, n_blocks=_N_BLOCKS, signal=_SIGNAL_GAIN), directory / TEST_FILE
    )


def get_recording_path(subject: int, directory: Path) -> Path:
    return directory / CALIBRATION_DIRECTORY / f"sub-{subject:02d}.edf"


def compare_methods(directory: Path) -> Evaluation:
    methods: dict[str, dict] = {"auto": {}, "etrca": {}}
    if has_torch():
        methods["aetf"] = {"window": 0.3}
    evaluation = evaluate(
        [get_recording_path(subject, directory) for subject in range(1, N_SUBJECTS + 1)],
        method=methods,
        window=[0.2, 0.3, 0.5],
        calibration=[12, 24, 48],
        split="time",
        test=_N_TEST_TRIALS,
        adapt=False,  # adaptation would mask the effect of the calibration size
        stimuli=directory / STIMULI_FILE,
    )
    note = "These recordings are simulated. The scores do not apply to real subjects."
    return replace(evaluation, notes=[note, *evaluation.notes])


def calibrate_best(evaluation: Evaluation, directory: Path) -> Decoder:
    best = rank_methods(evaluation).iloc[0]
    decoder = Decoder(
        method=best["method"], window=float(best["window"]), stimuli=directory / STIMULI_FILE
    )
    return decoder.fit(get_recording_path(1, directory))


def decode_without_calibration(directory: Path) -> pd.DataFrame:
    """Return the predictions of a zero-calibration decoder for the test recording."""
    (recording,) = read(directory / TEST_FILE)
    decoder = Decoder(stimuli=directory / STIMULI_FILE).start(recording.sfreq, recording.ch_names)
    return decoder.decide(recording)


def _write_edf(recording: Recording, path: Path) -> None:
    """Write `recording`, truncated to whole seconds, as EDF records last one second."""
    sfreq, events = round(recording.sfreq), recording.events
    n_times = recording.n_times // sfreq * sfreq
    samples = recording.read(range(len(recording.ch_names)), 0, n_times)
    signals = [
        edfio.EdfSignal(row, sfreq, label=name, physical_dimension="uV")
        for name, row in zip(recording.ch_names, samples, strict=True)
    ]
    annotations = map(edfio.EdfAnnotation, events.onset, events.duration, events.label)
    with atomic_write(path) as temporary_path:
        edfio.Edf(signals, annotations=list(annotations)).write(temporary_path)
