"""`inspect` reports recordings that share samples, and none that only share hashes."""

import mne
import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

from inion.io.recording_inspection import find_duplicate_recordings, inspect_recordings


def simulate_eeg(seed, sfreq, line_amplitude=0, step=0):
    """Return low-passed noise plus odd harmonics of 49.93 Hz, quantised to `step` microvolts."""
    rng = np.random.default_rng(seed)
    times = np.arange(15_000) / sfreq + rng.uniform()
    eeg = sosfiltfilt(butter(4, 30, fs=sfreq, output="sos"), rng.normal(0, 20, (2, len(times))))
    eeg += sum(line_amplitude / k * np.sin(2 * np.pi * 49.93 * k * times) for k in (1, 3, 5, 7))
    return np.round(eeg / step) * step if step else eeg


def make_raw(eeg, sfreq):
    return mne.io.RawArray(eeg * 1e-6, mne.create_info(["O1", "Oz"], sfreq, "eeg"), verbose="error")


@pytest.mark.parametrize(
    ("sfreq", "line_amplitude", "step"),
    [(256, 5000, 0), (256, 5000, 0.5), (1000, 300, 0), (1000, 5000, 0.5), (1000, 300, 8)],
)
def test_shared_line_noise_is_not_duplicate_but_rescaled_crop_is(sfreq, line_amplitude, step):
    first, second = (simulate_eeg(seed, sfreq, line_amplitude, step) for seed in (0, 1))
    raws = [make_raw(eeg, sfreq) for eeg in (first, second, first[:, 3001:] * 3 + 7)]
    inspections = list(inspect_recordings(raws))
    hashes = [inspection.hashed_runs["hash"] for inspection in inspections]
    assert len(np.intersect1d(hashes[0], hashes[1])) >= 16
    assert find_duplicate_recordings(inspections) == {"RawArray 3": "RawArray 1"}


def test_shuffled_epochs_are_duplicate_of_source_recording(tmp_path):
    eeg = simulate_eeg(0, 256)
    trials = eeg.reshape(2, -1, 150).swapaxes(0, 1)[np.random.default_rng(0).permutation(100)]
    raw = make_raw(eeg, 256)
    epochs = mne.EpochsArray(trials * 1e-6, raw.info, verbose="error")
    (tmp_path / "empty.edf").touch()
    inspections = list(inspect_recordings([tmp_path / "empty.edf", raw, epochs]))
    assert find_duplicate_recordings(inspections) == {"Epochs 3": "RawArray 2"}
