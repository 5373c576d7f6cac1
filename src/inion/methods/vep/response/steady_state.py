"""The steady-state part of the response: its duration, and its waveform at any phase."""

from collections.abc import Sequence

import numpy as np

from inion.core.recording import Array
from inion.paradigms.stimuli import Stimulus

_STEADY_STATE_ONSET_SECONDS = 0.35  # after stimulus onset
_N_HARMONICS, _N_PHASES, _N_COMPONENTS = 5, 20, 3


def find_response_end(agreement: Array, min_samples: int, sfreq: float) -> int:
    """Return the number of samples that contain a response, at least `min_samples`.

    `agreement` `(n_times,)` is each sample's product with the expected response.
    """
    ends = range(min_samples, len(agreement) - round(sfreq / 4), round(sfreq / 10))
    cumulative_gain = np.cumsum(agreement - agreement[:min_samples].mean() / 3)
    end = max(ends, key=lambda end: cumulative_gain[end], default=min_samples)
    before, after = np.split(agreement, [end])
    return end if ends and after.mean() < before.mean() / 4 else len(agreement)


def compute_harmonic_coherence(means: Array, stimuli: Sequence[Stimulus], t: Array) -> Array:
    """Compute each sample's agreement `(n_times,)` with the harmonics of all other samples."""
    frequencies = np.outer([stimulus.frequency for stimulus in stimuli], (1, 2, 3))
    demodulated = means[:, :, None] * np.exp(2j * np.pi * frequencies[:, None, :, None] * t)
    leave_one_out = demodulated.sum(axis=-1, keepdims=True) - demodulated
    return (demodulated * leave_one_out.conj()).real.sum(axis=(0, 1, 2))


def build_phase_shifted_templates(
    templates: Array, stimuli: Sequence[Stimulus], t: Array, n_times: int
) -> Array:
    """Return the templates' harmonics as `(n_phases, n_classes, n_components, n_times)`.

    `t` holds the templates' sample times in seconds after onset.
    """
    is_steady, shifted = t >= min(_STEADY_STATE_ONSET_SECONDS, float(np.median(t))), []
    phases = 2 * np.pi * np.arange(_N_PHASES)[:, None, None] / _N_PHASES
    for template, stimulus in zip(templates[:, :_N_COMPONENTS], stimuli, strict=True):
        harmonics = np.arange(1, _N_HARMONICS + 1)[:, None]
        angles = harmonics * (2 * np.pi * stimulus.frequency * t + phases)
        below_nyquist = np.tile(harmonics * stimulus.frequency < 0.5 / (t[1] - t[0]), (2, 1))
        waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=1) * below_nyquist
        weights = np.linalg.lstsq(waves[0][:, is_steady].T, template[:, is_steady].T)[0]
        shifted.append(weights.T @ waves[..., :n_times])
    return np.stack(shifted, axis=1)
