"""The pre-training runs whose checkpoints are stored. Their data is the same on any machine."""

import numpy as np

import inion
from inion.core.recording import Origin, build_continuous_recording

CHANNELS = ["C3", "Cz", "C4", "O1"]
SAMPLES = np.random.default_rng(0).integers(-50, 50, (3, 4, 1024)).astype(float)
RUNS = {"eegpt": {"size": "tiny1"}, "sjepa": {}}
# At this rate the weights stay those of the checkpoint, whatever masks PyTorch draws.
SETTINGS = {"steps": 2, "batch": 2, "seconds": 1, "rate": 1e-9, "momentum": 1, "precision": "fp32"}


def pretrain(method, folder):
    subjects = [
        build_continuous_recording(samples, 128, CHANNELS, origin=Origin(subject=str(number)))
        for number, samples in enumerate(SAMPLES)
    ]
    settings = SETTINGS | RUNS[method] | {"validate_every": 2, "patience": None}
    return inion.pretrain(subjects, folder / method, method, cache=folder, **settings)


def embeddings(encoder):
    return inion.embed(encoder, SAMPLES[:1, :, :300], sfreq=128, ch_names=CHANNELS).embeddings
