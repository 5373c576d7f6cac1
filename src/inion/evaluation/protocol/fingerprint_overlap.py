"""Detection of test trials in the stored fingerprints of a model or an encoder."""

import logging
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import DataError, format_list
from inion.core.fingerprints import Fingerprints, hash_all_runs, merge_fingerprints
from inion.core.landmarks import LANDMARK_MARGIN_SECONDS, compute_landmark_hashes
from inion.core.recording import Array, Indices
from inion.evaluation.protocol.leakage import MIN_MATCHES, LeakIndex, exceeds_chance
from inion.evaluation.protocol.trial_set import RecordingSubset, TrialSet
from inion.preprocessing.windowing import get_available_range, iter_window_batches

log = logging.getLogger("inion")

_MIN_LANDMARK_FRACTION = 0.005  # a narrow filter retains a few per cent, and none match by chance
_MIN_PERIODIC_FRACTION, _MIN_PERIODIC_MATCHES = 0.95, 100  # up to 0.8 match by chance
_MIN_EXPECTED_MISSES, _MAX_MISS_RATIO = 25, 0.2  # a chance probability below 1e-6
_MAX_CONTROL_TRIALS, _MAX_CONTROL_CHANNELS = 100, 16


class PretrainingOverlap(NamedTuple):
    """The recordings whose test trials occur in stored fingerprints."""

    recording_names: tuple[str, ...]
    is_processed_copy: bool  # only landmarks match, not the samples

    def __str__(self) -> str:
        prefix = "a filtered, resampled or re-referenced copy of " if self.is_processed_copy else ""
        return f"{prefix}test trials of {format_list(self.recording_names, 4)}"


def reject_pretraining_overlap(
    trials: TrialSet, leaks: LeakIndex, test_rows: Indices, stored: Fingerprints
) -> None:
    """Raise `DataError` if any of `test_rows` occurs in the `stored` fingerprints."""
    hashed = leaks.incidence[test_rows] + leaks.periodic[test_rows].astype(bool)
    if (hashed @ (leaks.hashes <= stored.max(initial=0))).sum() < MIN_MATCHES:
        log.warning("The pretrained file stores too few fingerprints to rule out test trials.")
    if overlap := find_pretraining_overlap(trials, leaks, test_rows, stored):
        raise DataError(
            f"The pretrained model was trained on {overlap}, so their score would not apply to new "
            "data. Pre-train without them, exclude them here, or use `population`, which fits a "
            "model on the training set of each fold.",
            parameter="pretrained",
        )


def find_pretraining_overlap(
    trials: TrialSet, leaks: LeakIndex, test_rows: Indices, stored: Fingerprints
) -> PretrainingOverlap | None:
    """Match `test_rows` against the `stored` fingerprints: by samples, and then by landmarks."""
    leaked_rows = list(test_rows[_find_exact_overlap(trials, leaks, test_rows, stored)])
    subsets = trials.split_by_recording(test_rows) if len(stored) and not leaked_rows else []
    leaked_rows += [
        subset.rows[0]
        for subset in subsets
        if not leaks.periodic[subset.rows].nnz and _matches_predictable_runs(subset, trials, stored)
    ]
    if is_processed_copy := not leaked_rows:
        leaked_rows = [
            subset.rows[0] for subset in subsets if _has_landmark_overlap(subset, trials, stored)
        ]
    names = tuple(trials.table["name"].iloc[leaked_rows].unique())
    return PretrainingOverlap(names, is_processed_copy) if names else None


def _find_exact_overlap(
    trials: TrialSet, leaks: LeakIndex, test_rows: Indices, stored: Fingerprints
) -> NDArray[np.bool_]:
    """Return a mask over `test_rows` of the trials whose hashes are stored.

    A subsampled file may match too few hashes of any one trial, so the counts are also tested per
    recording and in total.
    """
    incidence, recording_indices = (
        leaks.incidence[test_rows],
        trials.table["recording"].to_numpy()[test_rows],
    )
    is_stored = np.isin(leaks.hashes, stored)
    is_comparable = leaks.hashes <= stored.max(initial=0)  # a file retains its smallest hashes
    matches, comparable = incidence @ is_stored, incidence @ is_comparable
    leaked = exceeds_chance(matches, comparable)
    periodic = leaks.periodic[test_rows].tocoo()
    for groups in periodic.row, periodic.data, recording_indices[periodic.row]:
        matched, total = (
            np.bincount(groups, mask[periodic.col]) for mask in (is_stored, is_comparable)
        )
        is_complete = matched >= np.maximum(_MIN_PERIODIC_FRACTION * total, _MIN_PERIODIC_MATCHES)
        leaked[periodic.row[is_complete[groups]]] = True
    for groups in recording_indices, np.zeros(len(test_rows), int):
        totals = np.bincount(groups, matches), np.bincount(groups, comparable)
        leaked |= exceeds_chance(*totals, min_matches=2)[groups] & (matches > 0)
    return leaked


def _matches_predictable_runs(
    subset: RecordingSubset, trials: TrialSet, stored: Fingerprints
) -> bool:
    """Test against older files, whose hashes of oversampled signal also match unrelated data.

    The negated signal has the same statistics and was not trained on, so it gives the chance
    miss rate. A model may have hashed only some channels, so each is also tested separately.
    """
    recording = subset.recording
    channels = list(range(len(recording.ch_names)))[:_MAX_CONTROL_CHANNELS]
    events = recording.events[:: len(recording.events) // _MAX_CONTROL_TRIALS + 1]
    batches = iter_window_batches(
        recording, events, channels, trials.task.get_sample_range(recording.sfreq)
    )
    windows = np.concatenate([batch for batch, _ in batches]).swapaxes(0, 1)

    def count_misses(samples: Array) -> tuple[int, int]:
        hashes = hash_all_runs(samples)
        hashes = hashes[hashes <= stored[-1]]
        return int((stored[np.searchsorted(stored, hashes)] != hashes).sum()), len(hashes)

    counts = np.array([count_misses(samples) for samples in windows])
    if not (counts[:, 0] < _MAX_MISS_RATIO * counts[:, 1]).any():
        return False
    counts = np.hstack([counts, [count_misses(-samples) for samples in windows]])
    misses, total, control_misses, control_total = np.vstack([counts, counts.sum(axis=0)]).T
    expected = total * control_misses / np.maximum(control_total, 1)
    return bool(((expected >= _MIN_EXPECTED_MISSES) & (misses < _MAX_MISS_RATIO * expected)).any())


def _has_landmark_overlap(subset: RecordingSubset, trials: TrialSet, stored: Fingerprints) -> bool:
    """Match the landmarks inside the test windows, or anywhere in the trials of epoched data."""
    recording, sfreq, names = subset.recording, subset.recording.sfreq, subset.recording.ch_names
    start, stop = trials.task.get_sample_range(sfreq)
    margin = round(LANDMARK_MARGIN_SECONDS * sfreq)
    sample_range = start - margin, stop + margin
    if recording.epoched:
        before, after = get_available_range(recording, recording.events)
        sample_range = before.max(), after.min()
    batches = iter_window_batches(
        recording, recording.events, list(range(len(names))), sample_range
    )
    hashes = merge_fingerprints(
        compute_landmark_hashes(windows, sfreq, names) for windows, _ in batches
    )
    n_matches, n_comparable = np.isin(hashes, stored).sum(), (hashes <= stored.max(initial=0)).sum()
    return bool(n_matches >= max(MIN_MATCHES, _MIN_LANDMARK_FRACTION * n_comparable))
