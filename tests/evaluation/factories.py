"""Factories of noise recordings, whose labels only leakage could reveal, and of decisions."""

import numpy as np

from inion.core.recording import Origin, build_continuous_recording
from inion.evaluation.scores.metrics import Decisions

SFREQ, CHANNELS = 64.0, ["C3", "Cz", "C4", "Pz"]
MEMORISER_OPTIONS = {"paradigm": "mi", "method": "memoriser", "tmin": 0.0, "window": 0.5}


def make_noise_recording(seed=0, labels="ab" * 20, spacing=1.0, duration=0.0, gains=1.0, **origin):
    onsets = 2 + spacing * np.arange(len(labels))
    samples = np.random.default_rng(seed).normal(size=(4, int((onsets[-1] + duration + 4) * SFREQ)))
    return build_continuous_recording(
        10 * samples * np.reshape(gains, (-1, 1)),
        SFREQ,
        CHANNELS,
        list(labels),
        onsets,
        np.full(len(labels), duration),
        Origin(**{"name": f"noise-{seed}"} | origin),
    )


def make_decisions(y_true, probabilities, seconds):
    return Decisions(y_true, y_true, probabilities, seconds, probabilities.argmax(axis=1))


def read_samples(recording):
    return recording.read(list(range(len(recording.ch_names))), 0, recording.n_times)
