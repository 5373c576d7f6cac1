"""Detection of recordings that share samples: candidates by hash, confirmed on the samples."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from inion.core.fingerprints import hash_runs
from inion.core.recording import Array, Indices, Recording
from inion.core.sample_matching import estimate_quantization_step, match_slopes

_RUN_DTYPE = np.dtype([("hash", "u8"), ("start", "i8"), ("channel", "i2"), ("lag", "i2")])
_MAX_RUNS = 1 << 17  # per recording; the smallest hashes are kept
_MIN_SHARED_HASHES = 16
_MIN_SHARED_FRACTION = 0.05  # of the hashes of the recording that has fewer
_MAX_COMPARED_RUNS = 32  # per pair of recordings
_COMPARED_POINTS = np.arange(-24, 42)  # in strides from the start of a hashed run
_COMPARISON_SFREQ = 125  # Hz; at higher rates, the slopes of EEG can be below the rounding error
_MIN_COMPARED_SLOPES = 16  # fewer match by chance, as the gain and offset are fitted


def select_hashed_channels(recording: Recording) -> list[int]:
    """Return the first good channel by position and by name.

    One of the two is also selected in a copy whose channels were renamed or reordered.
    """
    names = recording.ch_names
    good = [index for index, name in enumerate(names) if name not in recording.bads]
    return sorted({*good[:1], *sorted(good, key=names.__getitem__)[:1]})


def hash_chunk(samples: Array, channels: list[int], start: int) -> NDArray:
    """Return the hashed runs of `samples[channels]`, whose first column is sample `start`."""
    hashed = hash_runs(samples[channels])
    runs = np.empty(len(hashed.hash), _RUN_DTYPE)
    runs["hash"], runs["start"], runs["lag"] = hashed.hash, start + hashed.start, hashed.lag
    runs["channel"] = np.array(channels, int)[hashed.row]
    return runs


def merge_runs(parts: Sequence[NDArray]) -> NDArray:
    """Return one run per hash, sorted by hash and truncated to `_MAX_RUNS`."""
    runs = np.concatenate([np.empty(0, _RUN_DTYPE), *parts])
    return runs[np.unique(runs["hash"], return_index=True)[1][:_MAX_RUNS]]


def find_copies(recordings: Sequence[Recording], runs: Sequence[NDArray]) -> dict[int, int]:
    """Map the index of each recording that repeats samples of an earlier one to that one's index.

    `runs` holds the result of `merge_runs` for each recording.
    """
    if len(recordings) < 2:
        return {}
    sizes = list(map(len, runs))
    owners = np.repeat(np.arange(len(runs)), sizes)
    hashes = np.concatenate([part["hash"] for part in runs])
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    first_owners = owners[first][inverse]
    is_repeat = first_owners != owners
    pairs = zip(owners[is_repeat].tolist(), first_owners[is_repeat].tolist(), strict=True)
    originals: dict[int, int] = {}
    for (later, earlier), n_shared in Counter(pairs).most_common():
        min_shared = max(
            _MIN_SHARED_HASHES, _MIN_SHARED_FRACTION * min(sizes[later], sizes[earlier])
        )
        if later in originals or n_shared < min_shared:
            continue
        confirmed_fraction = _estimate_confirmed_fraction(
            recordings[earlier], runs[earlier], recordings[later], runs[later]
        )
        if n_shared * confirmed_fraction >= min_shared:
            originals[later] = earlier
    return dict(sorted(originals.items()))


def _estimate_confirmed_fraction(
    first: Recording, first_runs: NDArray, second: Recording, second_runs: NDArray
) -> float:
    """Return the fraction of the shared hashes around which the samples are equal.

    Unrelated recordings share hashes where a periodic signal, such as line noise, dominates.
    """
    _, first_indices, second_indices = np.intersect1d(
        first_runs["hash"], second_runs["hash"], assume_unique=True, return_indices=True
    )
    first_runs = first_runs[first_indices[:_MAX_COMPARED_RUNS]]
    second_runs = second_runs[second_indices[:_MAX_COMPARED_RUNS]]
    strides = np.maximum(round(first.sfreq / _COMPARISON_SFREQ) // first_runs["lag"].astype(int), 1)
    first_slopes, first_steps = _read_slopes(first, first_runs, strides)
    second_slopes, second_steps = _read_slopes(second, second_runs, strides)
    is_equal = match_slopes(first_slopes, second_slopes, first_steps, second_steps)
    n_compared = np.isfinite(first_slopes + second_slopes).sum(axis=1)
    return float(np.mean(is_equal & (n_compared >= _MIN_COMPARED_SLOPES)))


def _read_slopes(recording: Recording, runs: NDArray, strides: Indices) -> tuple[Array, Array]:
    """Return the slopes around each run (NaN outside its segment), and the quantization steps.

    `strides` is the distance between the compared points of each run, in multiples of its lag.
    """
    points, steps = np.full((len(runs), len(_COMPARED_POINTS)), np.nan), np.empty(len(runs))
    for row, (_, start, channel, lag) in enumerate(runs.tolist()):
        segment = recording.segments[recording.segments[:, 0].searchsorted(start, "right") - 1]
        indices = start + lag * strides[row] * _COMPARED_POINTS
        is_inside = (segment[0] <= indices) & (indices < segment[1])
        indices = indices[is_inside]
        samples = recording.read([channel], int(indices[0]), int(indices[-1]) + 1)
        points[row, is_inside] = samples[0, indices - indices[0]]
        steps[row] = estimate_quantization_step(samples)[0]
    return np.diff(points), steps
