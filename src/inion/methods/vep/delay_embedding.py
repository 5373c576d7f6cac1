"""Delay embedding: channels stacked on zero-padded copies that are advanced in time.

Trials are `(n_trials, n_bands, n_channels, n_times)`. The embedding is `n_delays + 1` times their
size, so its products are computed without building it.
"""

from functools import reduce
from operator import add

import numpy as np

from inion.core.recording import Array, Indices
from inion.methods.linalg import compute_weighted_gram
from inion.preprocessing.filters import Tensor, get_namespace


def stack_zero_padded_shifts(X: Array, shifts: Indices, axis: int = -1) -> Array:
    """Return `(len(shifts), *X.shape)` copies that start `shifts` samples later along `axis`."""
    n_times, copies = X.shape[axis], np.zeros((len(shifts), *X.shape))
    source = X.swapaxes(0, axis)
    for copy, shift in zip(copies, shifts.clip(-n_times, n_times).tolist(), strict=True):
        start, stop = max(shift, 0), n_times + min(shift, 0)
        copy.swapaxes(0, axis)[start - shift : stop - shift] = source[start:stop]
    return copies


def make_advanced_copies(bands: Tensor, n_delays: int) -> list[Tensor]:
    """Return the embedding's blocks: `bands` advanced by 0 to `n_delays` samples."""
    xp, n_times = get_namespace(bands), bands.shape[-1]
    padded = xp.concat([bands, bands[..., :1] * xp.asarray(np.zeros(n_delays))], axis=-1)
    return [padded[..., lag : lag + n_times] for lag in range(n_delays + 1)]


def filter_delay_embedding(filters: Array, bands: Tensor) -> Tensor:
    """Compute `filters @ embedding`."""
    xp, n_channels = get_namespace(bands), bands.shape[-2]
    copies = enumerate(make_advanced_copies(bands, filters.shape[-1] // n_channels - 1))
    parts = (
        xp.asarray(filters[..., lag * n_channels : (lag + 1) * n_channels]) @ copy
        for lag, copy in copies
    )
    return reduce(add, parts)


def build_delayed_bases(bases: Array, n_delays: int) -> Array:
    """Stack delayed copies of `bases` `(n, n_times, rank)` as `(n, n_times, n_delays + 1, rank)`.

    A delayed basis has the same inner products with a signal as the basis with its advanced copy.
    """
    copies = make_advanced_copies(bases.mT[..., ::-1], n_delays)
    return np.ascontiguousarray(np.stack([copy[..., ::-1].mT for copy in copies], axis=2))


def project_delay_embedding(bands: Array, bases: Array) -> Array:
    """Compute `embedding @ basis`, given `build_delayed_bases` for each trial or for all."""
    (n_trials, n_bands, n_channels, n_times), (n_copies, rank) = bands.shape, bases.shape[2:]
    rows = bands.reshape(n_trials, n_bands * n_channels, n_times)
    products = rows @ bases.reshape(len(bases), n_times, n_copies * rank)
    by_lag = products.reshape(n_trials, n_bands, n_channels, n_copies, rank).swapaxes(2, 3)
    return by_lag.reshape(n_trials, n_bands, n_copies * n_channels, rank)


def compute_delay_embedding_gram(bands: Array, n_delays: int, weights: Array) -> Array:
    """Compute the weighted Gram matrix of the centred embedding, as `compute_weighted_gram` would.

    If the embedding began `n_delays` samples earlier, its Gram matrix would be block-Toeplitz.
    The contributions of those extra columns and of the mean are subtracted from that matrix.
    """
    n_times, lags = bands.shape[-1], np.arange(n_delays + 1)
    by_lag = [bands[..., : max(n_times - lag, 0)] @ bands[..., lag:].mT for lag in lags]
    positive_lags = np.tensordot(weights, np.stack(by_lag, axis=2), axes=1)
    all_lags = np.concatenate([positive_lags[..., :0:-1, :, :].mT, positive_lags], axis=-3)
    blocks = all_lags[..., n_delays + lags - lags[:, None], :, :].swapaxes(-3, -2)
    start = np.zeros((*bands.shape[:-1], 2 * n_delays))
    start[..., n_delays : n_delays + n_times] = bands[..., :n_delays]
    early = np.concatenate(make_advanced_copies(start, n_delays), axis=-2)[..., :n_delays]
    mean = project_delay_embedding(
        bands, build_delayed_bases(np.full((1, n_times, 1), n_times**-0.5), n_delays)
    )
    correction = compute_weighted_gram(np.concatenate([early, mean], axis=-1), weights)
    return blocks.reshape(correction.shape) - correction
