"""Hashes by which a model recognises its training samples without storing any."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inion.core.parallel import split_row_blocks
from inion.core.recording import Array, Indices

Fingerprints = NDArray[np.uint64]

_SLOPES_PER_HASH = 16  # consecutive slopes behind one hash
_HASH_SAMPLING_INTERVAL = 16  # one hash in this many is kept, selected by its value alone
_MAX_HASH = np.uint64(2**64 // _HASH_SAMPLING_INTERVAL)
_MIN_NONZERO_SLOPE_FRACTION = 0.6  # of the slopes; with fewer, samples are taken to be repeated
_MAX_STORED_HASHES = 1 << 18
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# (lag, use_energy), in the order tried. Stored hashes depend on the lags.
_STAGES = [(1 << power, use_energy) for use_energy in (False, True) for power in range(7)]
_MIN_RECURRENCE_ERROR = 0.25  # relative to the run's RMS; white noise has 1.4
_MIN_SPECIFIC_FRACTION = 0.6  # of a row's runs; with fewer, the next stage is hashed as well
_MIN_PROBED_LENGTH = 128  # samples; shorter rows are always hashed at lag 1
_ENERGY_EPSILON = 1e-5  # relative; smaller changes are floating-point error
_BLOCK_VALUES = 1 << 14  # fits the CPU cache
# In samples: whole cycles of both 50 Hz and 60 Hz at the usual sampling rates.
_COMB_PERIODS = 100, 128, 200, 256, 500, 512, 1024
_MAX_COMB_POWER = 0.1  # of a row's slopes after the comb filter, relative to before


class HashedRuns(NamedTuple):
    """Parallel arrays with one entry per hashed run of samples."""

    hash: Fingerprints
    row: Indices  # index into the flattened leading axes
    start: Indices  # index of the run's first sample
    stop: Indices
    lag: Indices  # samples between successive points of the run


_NO_RUNS = HashedRuns(np.empty(0, np.uint64), *[np.empty(0, int)] * 4)


def compute_fingerprints(samples: Array, max_hash: np.uint64 = _MAX_HASH) -> Fingerprints:
    """Return the sorted hashes of short runs along the last axis.

    They depend on the ratio of successive slopes only, so they are invariant to renaming,
    reordering, cropping, rescaling and an offset, but not to filtering or resampling.
    """
    return _sort_unique(hash_runs(samples, max_hash).hash)


def hash_runs(samples: Array, max_hash: np.uint64 = _MAX_HASH) -> HashedRuns:
    """Hash the runs with enough entropy to identify a signal, and return their positions.

    Oversampled or sinusoidal signal has few distinct slope ratios, which unrelated recordings
    share. Such rows are hashed at the first of `_STAGES` at which they are not predictable. Rows
    dominated by line noise and its harmonics are also hashed after a comb filter.
    """
    rows = samples.reshape(-1, samples.shape[-1])
    with np.errstate(invalid="ignore", over="ignore"):
        parts, pending = _hash_stages(rows, max_hash), np.arange(len(rows))
        for period in _COMB_PERIODS:
            if period + 2 * _SLOPES_PER_HASH > rows.shape[1]:
                break
            is_periodic = _has_period(rows, pending, period)
            selected, pending = pending[is_periodic], pending[~is_periodic]
            for part in _hash_stages(rows[selected, period:] - rows[selected, :-period], max_hash):
                parts.append(part._replace(row=selected[part.row], stop=part.stop + period))
    return HashedRuns(*map(np.concatenate, zip(_NO_RUNS, *parts, strict=True)))


def _has_period(rows: Array, indices: Indices, period: int) -> NDArray[np.bool_]:
    starts = np.linspace(0, rows.shape[1] - period - 2, 23).astype(int)
    slopes, delayed = (
        rows[indices[:, None], times + 1] - rows[indices[:, None], times]
        for times in (starts, starts + period)
    )
    change = delayed - slopes
    return _compute_row_products(change, change) < _MAX_COMB_POWER * _compute_row_products(
        slopes, slopes
    )


def _hash_stages(rows: Array, max_hash: np.uint64) -> list[HashedRuns]:
    pending, parts = np.arange(len(rows)), []
    for lag, use_energy in _STAGES:
        span = (_SLOPES_PER_HASH + 1 + 3 * use_energy) * lag
        if span >= rows.shape[1] or not len(pending):
            continue
        fraction = _estimate_specific_fraction(rows, pending, lag, use_energy)
        is_first = (lag, use_energy) == _STAGES[0]
        selected = pending[(fraction > 0) | (is_first and rows.shape[1] < _MIN_PROBED_LENGTH)]
        block_size = _BLOCK_VALUES // rows.shape[1] + 1
        for first in range(0, len(selected), block_size):
            block = selected[first : first + block_size]
            series = _compute_series(rows[block], lag, use_energy)
            hashes, row, start = _hash_specific_runs(series, lag, max_hash)
            lags = np.full(len(row), lag)
            parts.append(HashedRuns(hashes, block[row], start, start + span + 1, lags))
        if is_first:
            parts += _hash_held_rows(rows, pending[fraction == 0], max_hash)
        pending = pending[fraction < _MIN_SPECIFIC_FRACTION]
    return parts


def hash_all_runs(samples: Array) -> Fingerprints:
    """Return the sorted hashes of all runs at lag 1, as formats 1 and 2 store them."""
    if samples.shape[-1] <= _SLOPES_PER_HASH + 1:
        return np.empty(0, np.uint64)
    blocks = split_row_blocks(np.diff(samples))
    return _sort_unique(np.concatenate([_hash_series(block, 1, _MAX_HASH)[0] for block in blocks]))


def compute_recurrence_error(runs: Array) -> Array:
    """Return the RMS residual of `x[t-1] + x[t+1] = c * x[t]` per row; 0 for any sinusoid."""
    middle, outer = runs[..., 1:-1], runs[..., :-2] + runs[..., 2:]
    explained = _compute_row_products(middle, outer) ** 2 / np.maximum(
        _compute_row_products(middle, middle), 1e-300
    )
    return np.sqrt(
        np.maximum(_compute_row_products(outer, outer) - explained, 0) / middle.shape[-1]
    )


def _compute_row_products(first: Array, second: Array) -> Array:
    return np.einsum("...i,...i->...", first, second, dtype=float)


def _is_unpredictable(runs: Array) -> NDArray[np.bool_]:
    amplitude = np.sqrt(_compute_row_products(runs, runs) / runs.shape[-1])
    return compute_recurrence_error(runs) > _MIN_RECURRENCE_ERROR * amplitude


def _compute_series(samples: Array, lag: int, use_energy: bool) -> Array:
    """Return slopes over `lag` samples, or changes of their Teager energy (0 for a sinusoid)."""
    slope = samples[..., lag:] - samples[..., :-lag]
    if not use_energy:
        return slope
    energy = slope[..., lag:-lag] ** 2 - slope[..., : -2 * lag] * slope[..., 2 * lag :]
    change = energy[..., lag:] - energy[..., :-lag]
    return np.where(np.abs(change) > _ENERGY_EPSILON * np.abs(energy[..., lag:]), change, 0)


def _estimate_specific_fraction(rows: Array, indices: Indices, lag: int, use_energy: bool) -> Array:
    """Return the fraction of evenly spaced runs in `rows[indices]` that this stage would hash."""
    offsets = np.arange(_SLOPES_PER_HASH + 2 + 3 * use_energy) * lag
    probe_count = min(max(rows.shape[1] // 128, 3), 64)
    starts = np.linspace(0, rows.shape[1] - 1 - offsets[-1], probe_count).astype(int)
    runs = _compute_series(rows[indices[:, None, None], starts[:, None] + offsets], 1, use_energy)
    repeat_count = (runs[..., 1:] == runs[..., :-1]).sum(axis=-1)
    is_moving = (repeat_count <= 1) & ((runs == 0).sum(axis=-1) < _SLOPES_PER_HASH // 2)
    return (is_moving & _is_unpredictable(runs)).mean(axis=1)


def _hash_held_rows(rows: Array, indices: Indices, max_hash: np.uint64) -> list[HashedRuns]:
    """Hash rows that repeat each sample, without their zero slopes, which leave only signs."""
    parts = []
    for index in indices:
        slope = np.diff(rows[index])
        if _SLOPES_PER_HASH < np.count_nonzero(slope) < _MIN_NONZERO_SLOPE_FRACTION * len(slope):
            positions = np.flatnonzero(slope)
            hashes, row, start = _hash_specific_runs(slope[None, positions], 1, max_hash)
            stop = positions[start + _SLOPES_PER_HASH] + 2
            parts.append(HashedRuns(hashes, row + index, positions[start], stop, row + 1))
    return parts


def _hash_specific_runs(
    series: Array, lag: int, max_hash: np.uint64
) -> tuple[Fingerprints, Indices, Indices]:
    hashes, row, start = _hash_series(series, lag, max_hash)
    runs = series.take(
        (row * series.shape[1] + start)[:, None] + np.arange(_SLOPES_PER_HASH + 1) * lag
    )
    is_specific = _is_unpredictable(runs)
    return hashes[is_specific], row[is_specific], start[is_specific]


def _hash_series(
    series: Array, lag: int, max_hash: np.uint64
) -> tuple[Fingerprints, Indices, Indices]:
    """Return the hashes below `ceiling`, with the row and start index of each one's run."""
    # The odd offset keeps the ratios of small integers away from the edges of the bins.
    angle = np.arctan2(series[:, lag:], series[:, :-lag])
    angle[np.isnan(angle)] = 0
    hashes = (angle * 20 + 64.318).astype(np.uint64)
    moving = (series[:, lag:] != series[:, :-lag]) & np.isfinite(series[:, lag:])
    for shift in lag << np.arange(_SLOPES_PER_HASH.bit_length() - 1):
        hashes = _mix_hash_bits(hashes[:, :-shift] * _HASH_MULTIPLIER + hashes[:, shift:])
        moving = moving[:, :-shift] & moving[:, shift:]
    kept = np.flatnonzero(moving & (hashes < max_hash))
    return hashes.take(kept), *np.divmod(kept, hashes.shape[1])


def hash_codes(codes: NDArray[np.uint64]) -> Fingerprints:
    """Map integer codes uniformly to the range of the sample hashes, so both subsample equally."""
    return _sort_unique(
        _mix_hash_bits(codes * _HASH_MULTIPLIER) // np.uint64(_HASH_SAMPLING_INTERVAL)
    )


def compute_max_hash(n_hashes: int, n_samples: int) -> np.uint64:
    """Return the bound below which at most about `n_hashes` of `n_samples` hashes fall."""
    return np.uint64(min(2**64 * n_hashes // max(n_samples, 1), int(_MAX_HASH)))


def merge_fingerprints(parts: Iterable[Fingerprints]) -> Fingerprints:
    """Return the union, truncated to its smallest hashes to bound the size of a model file."""
    merged = np.empty(0, np.uint64)
    for part in parts:
        merged = _sort_unique(np.concatenate([merged, part[:_MAX_STORED_HASHES]]))
        merged = merged[:_MAX_STORED_HASHES]
    return merged


def _mix_hash_bits(hashes: Fingerprints) -> Fingerprints:
    return (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


def _sort_unique(hashes: Fingerprints) -> Fingerprints:
    """Return the sorted unique hashes, twenty times as fast as `np.unique`, which hashes first."""
    ordered = np.sort(hashes)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]
