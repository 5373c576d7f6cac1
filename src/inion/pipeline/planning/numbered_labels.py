"""Map an integer `y` (0 to n - 1) to the labels of a stimulus table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inion.core.recording import Array, Recording
from inion.io.events.labels import normalise_label
from inion.io.files.text import parse_number
from inion.paradigms.stimuli import Stimulus
from inion.preprocessing.windowing import get_available_range

_MAX_TRIALS_PER_CLASS = 20
_MAX_SECONDS = 4.0
_MIN_Z_SCORE = 2.0  # of the spectral evidence that overrides the default order


def infer_label_order(
    stimuli: Mapping[Any, Stimulus], idle: Any, recordings: Sequence[Recording]
) -> list[Any]:
    """Return the label that each integer encodes.

    scikit-learn and MOABB encode labels in sorted order, which is the default. Numeric labels may
    have been sorted as numbers or as text, and a user may number the table's rows instead. Such an
    order is used if the trials' power at the stimulus frequencies clearly supports it.
    """
    labels = list(dict.fromkeys([*stimuli, *([] if idle is None else [idle])]))
    candidates = [sorted(labels, key=str), labels]
    if not np.isnan([parse_number(normalise_label(label)) for label in labels]).any():
        is_integer = all(normalise_label(label).isdecimal() for label in labels)
        numeric = sorted(labels, key=lambda label: parse_number(normalise_label(label)))
        candidates.insert(0 if is_integer else 1, numeric)
    frequencies = np.array([stimuli[key].frequency if key in stimuli else 0 for key in labels])
    if all(order == labels for order in candidates) or not frequencies.any():
        return candidates[0]
    contrast = _compute_power_contrast(recordings, frequencies)
    columns = np.array([[labels.index(label) for label in order] for order in candidates])
    matched = contrast[np.arange(len(labels)), columns]
    best = int(matched.sum(axis=1).argmax())
    residual = contrast.copy()
    residual[np.arange(len(labels)), columns[best]] = np.nan
    n_changed = np.count_nonzero(columns[best] != columns[0])
    standard_error = np.nanstd(residual) * np.sqrt(2 * n_changed)
    is_clear = (matched[best] - matched[0]).sum() > _MIN_Z_SCORE * standard_error
    return candidates[best if is_clear else 0]


def _compute_power_contrast(recordings: Sequence[Recording], frequencies: Array) -> Array:
    """Return `(n_classes, n_frequencies)` log power at two harmonics, centred on both axes."""
    totals, counts = np.zeros((len(frequencies),) * 2), np.zeros(len(frequencies))
    for recording in recordings:
        events, sfreq = recording.events, recording.sfreq
        channels = [i for i, name in enumerate(recording.ch_names) if name not in recording.bads]
        starts, stops = get_available_range(recording, events)
        for code, sample, start, stop in zip(
            events.label, events.sample, starts, stops, strict=True
        ):
            start = max(start, 0)
            stop = min(stop, start + round(_MAX_SECONDS * sfreq))
            if counts[code] == _MAX_TRIALS_PER_CLASS or stop - start < 2:
                continue
            differences = np.nan_to_num(
                np.diff(recording.read(channels, sample + start, sample + stop))
            )
            cycles = np.multiply.outer(np.arange(differences.shape[1]) / sfreq, [frequencies] * 2)
            basis = np.exp(2j * np.pi * cycles * [[1], [2]])
            power = np.abs(np.tensordot(differences, basis, axes=1)) ** 2
            power /= differences.var(axis=1)[:, None, None] + 1e-30
            totals[code] += np.log(power.sum(axis=(0, 1)) + 1e-30)
            counts[code] += 1
    means = totals / np.maximum(counts, 1)[:, None] * (frequencies > 0)
    means -= means.mean(axis=0)
    return means - means.mean(axis=1, keepdims=True)
