"""Detection of samples that would be in both the training set and the test set."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from inion.core.channels import match_channels
from inion.core.errors import DataError
from inion.core.fingerprints import Fingerprints
from inion.core.recording import Array, Indices, Recording
from inion.evaluation.protocol.splits import Fold
from inion.evaluation.protocol.trial_hashes import TrialHashes
from inion.evaluation.protocol.trial_set import TrialSet
from inion.preprocessing.windowing import iter_window_batches

MIN_MATCHES = 4
_MIN_MATCH_FRACTION = 0.1
_MAX_COLLISION_RATE = 0.01  # of a channel's hashes; above it, the channel counts as periodic
_COPY_BATCH_SIZE = 4096  # pairs; one confirmed pair ends the search
_SKETCHED_TRIALS = 24
_SKETCH_BAND = np.arange(8.0, 24.0)  # Hz
_DUPLICATE_CORRELATION = 0.7


@dataclass(frozen=True)
class LeakIndex:
    """Hashes of the trials' samples, to detect leakage and to key cached results."""

    hashes: Fingerprints  # sorted
    incidence: sparse.csr_array  # (n_trials, n_hashes): the hashes in each trial's window
    periodic: sparse.csr_array  # the same for periodic channels; holds 1 + a channel's global index
    overlaps: sparse.csr_array  # (n_trials, n_trials): training on the row would read the column
    digests: list[str]  # of each recording's trials

    def drop_overlapping_trials(self, fold: Fold) -> Fold:
        is_overlapping = self.overlaps[fold.train][:, fold.test].sum(axis=1) > 0
        return replace(fold, train=fold.train[~is_overlapping], n_gap=int(is_overlapping.sum()))


def build_leak_index(trials: TrialSet) -> LeakIndex:
    """Hash every trial in one pass. Raise `DataError` if two recordings hold the same signal.

    Shared hashes only select candidate pairs, which sample ranges or the samples then confirm.
    """
    index = TrialHashes.from_trials(trials)
    shared, recording_indices = index.count_shared(), trials.table["recording"].to_numpy()
    pairs = np.stack([shared.row, shared.col])
    is_copy = recording_indices[shared.row] < recording_indices[shared.col]
    is_copy &= exceeds_chance(shared.data, np.diff(index.tested.indptr)[shared.col])
    _reject_duplicate_recordings(trials, index, pairs[:, is_copy])
    _reject_processed_duplicates(trials)
    is_internal = (recording_indices[shared.row] == recording_indices[shared.col]) & (
        shared.row != shared.col
    )
    overlaps = _find_overlaps(trials, index, pairs[:, is_internal & (shared.data > 1)])
    collisions = pairs[:, is_internal & ~_contains_pairs(overlaps + overlaps.T, pairs)]
    incidence, periodic = _split_periodic_channels(
        index, _to_matrix(collisions, len(recording_indices))
    )
    return LeakIndex(index.hashes, incidence, periodic, overlaps, index.digests)


def _split_periodic_channels(
    index: TrialHashes, collisions: sparse.csr_array
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return `incidence` and `periodic` of `LeakIndex`.

    `collisions` are pairs of trials that share hashes but no samples. A channel with many such
    hashes will also match other recordings by chance.
    """
    entries = index.tested.tocoo()
    runs, positions = index.runs[entries.data - 1], np.stack([entries.row, entries.col])
    collided = _contains_pairs((collisions.T @ index.tested.astype(bool)).tocsr(), positions)
    recording_indices = index.trials.table["recording"].to_numpy()[entries.row]
    groups = recording_indices * (int(runs["channel"].max(initial=0)) + 1) + runs["channel"]
    is_periodic_group = np.bincount(groups, collided) > _MAX_COLLISION_RATE * np.bincount(groups)
    is_periodic = is_periodic_group[groups]

    def select_entries(values: NDArray, mask: NDArray[np.bool_]) -> sparse.csr_array:
        return sparse.csr_array((values[mask], tuple(positions[:, mask])), shape=entries.shape)

    incidence = select_entries(np.ones(len(groups), np.int32), ~is_periodic & ~collided)
    return incidence, select_entries(groups + 1, is_periodic & ~collided)


def exceeds_chance(
    match_count: NDArray, hash_count: NDArray, min_matches: int = MIN_MATCHES
) -> NDArray[np.bool_]:
    return (match_count >= min_matches) & (match_count >= _MIN_MATCH_FRACTION * hash_count)


def _reject_duplicate_recordings(trials: TrialSet, index: TrialHashes, pairs: Indices) -> None:
    for first in range(0, pairs.shape[1], _COPY_BATCH_SIZE):
        batch = pairs[:, first : first + _COPY_BATCH_SIZE]
        if (confirmed := batch[:, index.confirm_pairs(batch)]).size:
            first_index, second_index = trials.table["recording"].to_numpy()[confirmed[:, 0]]
            raise _make_duplicate_error(trials, first_index, second_index, "the same samples")


def _find_overlaps(trials: TrialSet, index: TrialHashes, candidates: Indices) -> sparse.csr_array:
    """Return the pairs within a recording whose sample ranges intersect or whose samples repeat."""
    recording_indices, pairs = trials.table["recording"].to_numpy(), [np.empty((2, 0), int)]
    for recording_index, recording in enumerate(trials.recordings):
        intersecting = np.searchsorted(
            recording_indices, recording_index
        ) + _find_overlapping_pairs(recording, trials)
        if recording.epoched:  # onsets may be synthetic, so the samples must confirm them
            recording_candidates = candidates[
                :, recording_indices[candidates[0]] == recording_index
            ]
            recording_candidates = recording_candidates[
                :,
                _contains_pairs(
                    _to_matrix(intersecting, len(recording_indices)), recording_candidates
                ),
            ]
            if not index.confirm_pairs(
                recording_candidates[:, :: recording_candidates.shape[1] // 32 + 1]
            ).any():
                continue
        pairs.append(intersecting)
    by_range = _to_matrix(np.hstack(pairs), len(recording_indices))
    remaining = candidates[:, ~_contains_pairs(by_range, candidates)]
    return by_range + _to_matrix(
        remaining[:, index.confirm_pairs(remaining)], len(recording_indices)
    )


def _to_matrix(pairs: Indices, trial_count: int) -> sparse.csr_array:
    entries = np.ones(pairs.shape[1], bool), tuple(pairs)
    return sparse.csr_array(entries, shape=(trial_count, trial_count))


def _contains_pairs(matrix: sparse.csr_array, pairs: Indices) -> NDArray[np.bool_]:
    matrix.sort_indices()  # for binary search
    return np.ravel(matrix[pairs[0], pairs[1]]) if pairs.size else np.empty(0, bool)


def _reject_processed_duplicates(trials: TrialSet) -> None:
    """Raise on filtered, resampled or re-referenced copies, which keep their label sequence."""
    by_label_sequence = defaultdict(list)
    for index, codes in trials.table.groupby("recording")["code"]:
        by_label_sequence[tuple(codes.iloc[:_SKETCHED_TRIALS])].append(index)
    for codes, indices in by_label_sequence.items():
        if len(indices) > 1 and len(codes) - len(set(codes)) >= 8:
            sketches = np.stack(
                [_compute_phase_sketch(trials.recordings[i], trials, codes) for i in indices]
            )
            for first_index, second_index in np.argwhere(
                np.triu(sketches @ sketches.T, 1) > _DUPLICATE_CORRELATION
            ):
                raise _make_duplicate_error(
                    trials, indices[first_index], indices[second_index], "the same signal"
                )


def _compute_phase_sketch(recording: Recording, trials: TrialSet, codes: tuple[int, ...]) -> Array:
    """Return the phases of the first trials' background activity, as a unit vector."""
    sample_range = trials.task.get_sample_range(recording.sfreq)
    channels = match_channels(trials.task.ch_names[:8], recording.ch_names)
    batches = iter_window_batches(recording, recording.events[: len(codes)], channels, sample_range)
    cropped = [batch[..., : 2 * int(recording.sfreq)] for batch, _ in batches]
    windows = np.nan_to_num(np.concatenate(cropped))
    windows = np.diff(windows, axis=1) if len(channels) > 2 else windows
    windows -= windows.mean(axis=-1, keepdims=True)
    times = (sample_range[0] + np.arange(windows.shape[-1])) / recording.sfreq
    fourier_basis = (
        np.exp(2j * np.pi * np.outer(times, _SKETCH_BAND)) * np.hanning(len(times))[:, None]
    )
    phases = np.exp(1j * np.angle(windows @ fourier_basis))
    for code in set(codes):  # the evoked response is similar across recordings
        phases[np.equal(codes, code)] -= phases[np.equal(codes, code)].mean(axis=0)
    return phases.ravel().view(float) / max(np.linalg.norm(phases), 1.0)


def _make_duplicate_error(
    trials: TrialSet, first_index: int, second_index: int, shared_content: str
) -> DataError:
    first, second = (
        trials.recordings[index].origin.name or "the data" for index in (first_index, second_index)
    )
    return DataError(
        f"{first} and {second} hold {shared_content}, so a model could be tested on its "
        "training data. Keep only one of them."
    )


def _find_overlapping_pairs(recording: Recording, trials: TrialSet) -> Indices:
    """Return `(2, n_pairs)`: a training trial, and a trial whose window its range intersects."""
    start, stop = trials.task.get_sample_range(recording.sfreq)
    onsets, training_stop = recording.events.sample, stop
    if recording.epoched:
        onsets = np.rint(recording.events.onset * recording.sfreq)
        training_stop = trials.get_training_range(recording)[1]
        if np.ptp(onsets) < 2 * len(onsets):  # MNE numbers epochs 0, 1, 2 if it has no onsets
            return np.empty((2, 0), int)
    order = np.argsort(onsets, kind="stable")
    low = np.searchsorted(onsets[order], onsets + start - stop, side="right")
    counts = np.searchsorted(onsets[order], onsets + training_stop - start) - low
    sorted_indices = np.arange(counts.sum()) + np.repeat(low - counts.cumsum() + counts, counts)
    pairs = np.stack([np.repeat(np.arange(len(onsets)), counts), order[sorted_indices]])
    if recording.epoched:
        return pairs
    ends = onsets + trials.task.get_segment_ends(recording.events, recording.sfreq)
    return pairs[:, (onsets + start)[pairs].max(axis=0) < ends[pairs].min(axis=0)]
