"""The evidence of a sequence of flash scores for each symbol.

The scores are regressed on each symbol's flashes, weighted for the refractory period. The effect
size is marginalised, so the result is invariant to the scores' temperature and offset.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from inion.core.recording import Array
from inion.pipeline.policy_config import SelectionConfig


def compute_log_bayes_factors(
    scores: Array, onsets: Array, flash_matrix: NDArray[np.bool_], config: SelectionConfig
) -> Array:
    """Return each symbol's log Bayes factor that it is attended, against the idle state.

    `flash_matrix` is `(n_flashes, n_symbols)`, and `onsets` are seconds. A rejected score is NaN.
    """
    is_scored = np.isfinite(scores)
    n_scored = np.count_nonzero(is_scored)
    if n_scored < 3 or np.ptp(scores[is_scored]) < 1e-9:
        return np.zeros(flash_matrix.shape[1])
    z, expected = (
        scores[is_scored],
        _compute_refractory_gains(onsets, flash_matrix, config.refractory_seconds)[is_scored],
    )
    z, expected = (z - z.mean()) / z.std(), expected - expected.mean(axis=0)
    effect_sizes = np.array(config.effect_sizes)
    weights = np.divide(config.effect_size_weights, config.effect_size_normaliser)
    energy = (expected**2).sum(axis=0)
    # The fraction of the scores' variance that each effect size explains.
    explained = (
        2 * np.outer(effect_sizes, z @ expected) - np.outer(effect_sizes**2, energy)
    ) / n_scored
    log_ratios = -(n_scored - 2) / 2 * np.log(np.maximum(1 - explained, 0.1))
    return scipy.special.logsumexp(log_ratios, axis=0, b=weights[:, None])


def _compute_refractory_gains(
    onsets: Array, flash_matrix: NDArray[np.bool_], refractory_seconds: float
) -> Array:
    """Return `(n_flashes, n_symbols)` response gains, from 0 to 1, were each symbol attended."""
    last_onsets = np.maximum.accumulate(np.where(flash_matrix, onsets[:, None], -np.inf), axis=0)
    intervals = onsets[1:, None] - last_onsets[:-1]
    return flash_matrix * np.vstack(
        [np.ones(flash_matrix.shape[1]), -np.expm1(-((intervals / refractory_seconds) ** 2))]
    )
