"""Small simulated data sets, as arrays."""

from functools import cache

import numpy as np

import inion
from inion.io.simulation import KEYPAD
from inion.paradigms import PARADIGMS
from inion.paradigms.stimuli import Stimulus
from inion.paradigms.task import Task
from inion.preprocessing.windowing import iter_window_batches

FOUR_KEYS = {label: KEYPAD[label] for label in ("key01", "key05", "key09", "key10")}
CHANNELS = ("PO7", "PO3", "POz", "PO4", "PO8", "O1", "Oz", "O2")
LAYOUT = {"sfreq": 256, "ch_names": CHANNELS}


def as_arrays(recording, seconds):
    """Each trial from its event on, and the labels."""
    span = (0, round(seconds * recording.sfreq))
    batches = iter_window_batches(recording, recording.events, range(len(recording.ch_names)), span)
    return np.concatenate([segments for segments, _ in batches]), recording.events.label


@cache
def simulate_ssvep_arrays(n_blocks=4, seed=0, person=0, signal=1.0):
    recording = inion.simulate("ssvep", n_blocks, person, seed, stimuli=FOUR_KEYS, signal=signal)
    return as_arrays(recording, 1.2)


def make_ssvep_task(n_window=128, n_channels=8, frequencies=(9.25, 10.75, 11.75, 14.25)):
    names = tuple(str(number) for number in range(n_channels))
    stimuli = tuple(Stimulus(frequency) for frequency in frequencies)
    return Task(PARADIGMS["ssvep"], 256.0, names, 0, 35, (n_window,), len(stimuli), stimuli)


def compute_decision_accuracy(table):
    return (table["label"] == table["predicted"]).mean()
