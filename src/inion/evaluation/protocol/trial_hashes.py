"""An index of the trials' hashes that can check a shared hash against the samples."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from inion.core.fingerprints import (
    Fingerprints,
    compute_max_hash,
    compute_recurrence_error,
    hash_runs,
)
from inion.core.recording import Array, Indices, Recording
from inion.core.sample_matching import estimate_quantization_step, match_slopes
from inion.evaluation.protocol.trial_set import TrialSet
from inion.preprocessing.windowing import iter_window_batches

_MAX_HASHES = 1 << 23
_MAX_TRIALS_PER_HASH = 200  # a more frequent hash is an amplifier's pattern, not a copy
_COMPARED_POINTS = np.arange(-24, 42)  # in lags from the start of a hashed run
_MAX_ANCHORS = 3  # shared hashes tried per pair, as one may lie at the edge of the copied range
_MIN_NOISE_STEPS = 2  # a sinusoid without more noise than rounding is the same in any recording
_BATCH_VALUES = 1 << 22
_RUN_DTYPE = np.dtype(
    [("trial", "i4"), ("channel", "i2"), ("start", "i4"), ("lag", "i1"), ("is_tested", "?")]
)


@dataclass(frozen=True)
class TrialHashes:
    """The matrices have shape `(n_trials, n_hashes)` and hold 1 + an index into `runs`."""

    trials: TrialSet
    hashes: Fingerprints  # sorted
    runs: NDArray  # of `_RUN_DTYPE`
    tested: sparse.csr_array  # the samples that a test trial reads
    trained: sparse.csr_array  # the samples that a training trial reads
    digests: list[str]  # of each recording's trials

    @classmethod
    def from_trials(cls, trials: TrialSet) -> Self:
        trial_count = len(trials.table)
        value_count = trial_count * len(trials.task.ch_names) * trials.task.n_times
        max_hash = compute_max_hash(_MAX_HASHES, value_count)
        recording_indices = trials.table["recording"].to_numpy()
        scans = [
            _scan_recording(
                recording, trials, max_hash, int(np.searchsorted(recording_indices, index))
            )
            for index, recording in enumerate(trials.recordings)
        ]
        values, runs = (np.concatenate([scan[part] for scan in scans]) for part in (0, 1))
        hashes, columns = np.unique(values, return_inverse=True)
        keys = runs["trial"].astype(np.int64) * len(hashes) + columns
        retained = np.unique(keys, return_index=True)[1]  # one run per trial and hash
        retained = retained[
            np.bincount(columns[retained])[columns[retained]] <= _MAX_TRIALS_PER_HASH
        ]
        tested, trained = (
            sparse.csr_array(
                (indices + 1, (runs["trial"][indices], columns[indices])),
                shape=(trial_count, len(hashes)),
            )
            for indices in (retained[runs["is_tested"][retained]], retained)
        )
        return cls(trials, hashes, runs, tested, trained, [scan[2] for scan in scans])

    def count_shared(self) -> sparse.coo_array:
        """Count the hashes that each training trial (row) shares with each test trial (column)."""
        trained, tested = (
            matrix.astype(bool).astype(np.int32) for matrix in (self.trained, self.tested)
        )
        return (trained @ tested.T).tocoo()

    def confirm_pairs(self, pairs: Indices) -> NDArray[np.bool_]:
        """Return a mask of the `pairs`, `(2, n_pairs)`, with equal samples at a shared hash."""
        confirmed = np.zeros(pairs.shape[1], bool)
        if not pairs.size:
            return confirmed
        row_size = max(np.diff(self.trained.indptr).max(), self.trials.task.n_times)
        batch_size = _BATCH_VALUES // row_size + 1
        for start in range(0, pairs.shape[1], batch_size):
            rows, columns = pairs[:, start : start + batch_size]
            trained, tested = self.trained[rows], self.tested[columns]
            first = trained.multiply(tested.astype(bool)).tocsr().sorted_indices()
            second = tested.multiply(trained.astype(bool)).tocsr().sorted_indices()
            for anchor in range(_MAX_ANCHORS):
                is_pending = ~confirmed[start : start + batch_size]
                pending = np.flatnonzero(is_pending & (np.diff(first.indptr) > anchor))
                if len(pending):
                    entries = first.indptr[pending] + anchor
                    indices = np.concatenate([first.data[entries], second.data[entries]]) - 1
                    confirmed[start + pending] = self._compare_runs(self.runs[indices])
        return confirmed

    def _compare_runs(self, runs: NDArray) -> NDArray[np.bool_]:
        """Compare the samples around each run in the first half of `runs` and in the second."""
        points, steps = self._read_points(runs)
        first, second = np.split(np.diff(points), 2)
        first_step, second_step = np.split(steps, 2)
        run_start = int(-_COMPARED_POINTS[0])
        noise = compute_recurrence_error(first[:, run_start : run_start + 17])
        is_noisy = noise > _MIN_NOISE_STEPS * first_step
        return match_slopes(first, second, first_step, second_step) & is_noisy

    def _read_points(self, runs: NDArray) -> tuple[Array, Array]:
        """Return the samples around each run (NaN outside its trial), and the quantization step."""
        points, steps = np.empty((len(runs), len(_COMPARED_POINTS))), np.empty(len(runs))
        for recording, rows in self.trials.split_by_recording(np.unique(runs["trial"])):
            selected = np.flatnonzero(np.isin(runs["trial"], rows))
            channels, channel_index = np.unique(runs["channel"][selected], return_inverse=True)
            row_index, offset = np.searchsorted(rows, runs["trial"][selected]), 0
            recording_index = self.trials.table["recording"].iat[rows[0]]
            sample_range = self.trials.get_training_range(self.trials.recordings[recording_index])
            for windows, _ in iter_window_batches(
                recording, recording.events, channels.tolist(), sample_range
            ):
                in_batch = (offset <= row_index) & (row_index < offset + len(windows))
                indices, n_times = selected[in_batch], windows.shape[-1]
                samples = windows[row_index[in_batch] - offset, channel_index[in_batch]]
                times = runs["start"][indices, None] + runs["lag"][indices, None] * _COMPARED_POINTS
                values = np.take_along_axis(samples, times.clip(0, n_times - 1), axis=1)
                points[indices] = np.where((times >= 0) & (times < n_times), values, np.nan)
                steps[indices] = estimate_quantization_step(samples)
                offset += len(windows)
        return points, steps


def _scan_recording(
    recording: Recording, trials: TrialSet, max_hash: np.uint64, first_trial: int
) -> tuple[Fingerprints, NDArray, str]:
    """Return the hashes, their runs and a digest of the recording's trials.

    Samples after the window are hashed only in epochs: in a continuous recording, the test
    samples among them are masked during training.
    """
    events, (start, stop) = recording.events, trials.task.get_sample_range(recording.sfreq)
    metadata = recording.ch_names, recording.bads, recording.sfreq, events.label.tolist()
    digest = hashlib.sha256(repr((metadata, recording.origin.subject)).encode())
    digest.update(np.concatenate([events.sample, events.duration]).data)
    hashes, runs = [np.empty(0, np.uint64)], [np.empty(0, _RUN_DTYPE)]
    channels = list(range(len(recording.ch_names)))
    lengths = trials.task.get_segment_ends(events, recording.sfreq) - start
    for windows, _ in iter_window_batches(
        recording, events, channels, trials.get_training_range(recording)
    ):
        digest.update(windows.data)
        ends, lengths = np.split(lengths, [len(windows)])
        for row in np.flatnonzero(ends < stop - start):  # the stimulus ended early
            windows[row, :, max(ends[row], 0) :] = np.nan
        hashed = hash_runs(windows if recording.epoched else windows[..., : stop - start], max_hash)
        trial, channel = np.divmod(hashed.row, len(channels))
        fields = first_trial + trial, channel, hashed.start, hashed.lag, hashed.stop <= stop - start
        hashes.append(hashed.hash)
        runs.append(np.rec.fromarrays(fields, dtype=_RUN_DTYPE))
        first_trial += len(windows)
    return np.concatenate(hashes), np.concatenate(runs), digest.hexdigest()
