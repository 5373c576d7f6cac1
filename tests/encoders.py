"""Small corpora and quick settings for the tests of pre-training."""

import numpy as np

from inion.core.recording import Origin, build_continuous_recording
from inion.serialization.model_file import read_model_file

NAMES = ("Fz", "C3", "Cz", "C4", "Pz")
QUICK_SETTINGS = {
    "eegpt": {"size": "tiny1", "seconds": 1, "batch": 4, "steps": 4},
    "sjepa": {"seconds": 1, "batch": 4, "steps": 2},
}


def make_samples(seed, n_channels=5, sfreq=128, seconds=12):
    """Return noise plus a sine whose frequency and amplitude depend on `seed`."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * sfreq)) / sfreq
    rhythm = np.sin(2 * np.pi * rng.uniform(6, 24) * time)
    return rng.normal(size=(n_channels, len(time))) + rng.uniform(0, 4, (n_channels, 1)) * rhythm


def make_recording(seed, names=NAMES, sfreq=128, seconds=12, signal=None):
    signal = make_samples(seed, len(names), sfreq, seconds) if signal is None else signal
    return build_continuous_recording(signal, sfreq, names, origin=Origin(f"file{seed}", str(seed)))


def write_corpus(directory, n_subjects=4, names=NAMES):
    import edfio

    directory.mkdir()
    for seed in range(n_subjects):
        signals = [
            edfio.EdfSignal(row, 128, label=name, physical_dimension="uV")
            for name, row in zip(names, 10 * make_samples(seed, len(names)), strict=True)
        ]
        edfio.Edf(signals).write(directory / f"sub-{seed}.edf")
    return directory


def read_content(path):
    return read_model_file(path, "encoder")[1]


def read_flat_weights(path):
    return np.concatenate([weight.ravel() for weight in read_content(path)["weights"].values()])
