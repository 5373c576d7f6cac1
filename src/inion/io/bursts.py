"""Timestamps assigned on arrival to samples that a driver delivers in bursts.

`lags` is each timestamp, in sample periods, minus its sample index. Within a burst it falls by one
per sample. A sample cannot arrive before it was acquired, so the lower envelope of `lags` is the
acquisition time, whereas the mean is late by half a burst. Files and streams share these functions.
"""

import numpy as np

from inion.core.recording import Array, Indices

ENVELOPE_BLOCK_SECONDS = 1.0  # the lowest burst end of each block is a point of the envelope
_MIN_RISE = 0.25  # sample periods by which the lag rises at the start of a burst


def is_bursty(lags: Array) -> bool:
    """Return whether `lags` is a sawtooth. Symmetric jitter is not, and must be averaged."""
    steps = np.diff(lags)
    n_backward = np.count_nonzero(steps < -1.01)
    n_stalled = np.count_nonzero(steps < -0.5) - n_backward
    if n_stalled > len(steps) / 4 and n_backward <= len(steps) / 50:
        return True
    # An LSL sender may push one burst as several chunks, which LSL backdates separately.
    n_falls, n_rises = np.count_nonzero(steps < -1.5), np.count_nonzero(steps > 1.5)
    return bool(n_falls > 2 * n_rises and n_falls - n_rises > max(len(steps) / 100, 4))


def find_burst_ends(lags: Array) -> Indices:
    """Return the index of the last sample of each burst that another burst follows."""
    rises = np.diff(lags) > _MIN_RISE
    return np.flatnonzero(rises & ~np.append(False, rises[:-1]))


def flatten_bursts(lags: Array) -> Array:
    """Give each sample the lag of the end of its burst, which leaves only the latency jitter."""
    ends = np.append(find_burst_ends(lags), len(lags) - 1)
    return np.repeat(lags[ends], np.diff(ends, prepend=-1))


def find_envelope_indices(lags: Array, sfreq: float) -> Indices:
    """Return, for each sample, the index of a nearby sample on the lower envelope of `lags`."""
    ends = find_burst_ends(lags)
    if not len(ends):
        return np.full(len(lags), lags.argmin())
    blocks = ends // max(round(ENVELOPE_BLOCK_SECONDS * sfreq), 1)
    block_starts = np.flatnonzero(np.diff(blocks, prepend=-1))
    lowest = ends[np.lexsort((lags[ends], blocks))[block_starts]]
    return lowest[np.searchsorted((lowest[:-1] + lowest[1:]) / 2, np.arange(len(lags)))]


def compute_lags(timestamps: Array, period: float) -> Array:
    return (timestamps - timestamps[0]) / period - np.arange(len(timestamps))


def backdate_bursts(timestamps: Array, period: float) -> Array:
    """Move the timestamps of one contiguous segment onto their lower envelope."""
    indices = find_envelope_indices(compute_lags(timestamps, period), 1 / period)
    return timestamps[indices] + (np.arange(len(timestamps)) - indices) * period
