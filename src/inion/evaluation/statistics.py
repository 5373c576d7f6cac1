"""Confidence intervals, tests against chance, and paired tests."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from inion.core.recording import Array, Indices

CONFIDENCE_LEVEL = 0.95
_N_PERMUTATIONS = 9999


def compute_t_margin(standard_error: pd.Series, n: int) -> pd.Series:
    """Return the half-width of Student's interval for `n` units; NaN if `n` is 1."""
    return standard_error * stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, n - 1)


def compute_wilson_interval(
    proportion: float, n: float, level: float = CONFIDENCE_LEVEL
) -> tuple[float, float]:
    """Return Wilson's interval of a proportion. Unlike SciPy's, it accepts a fractional `n`."""
    shrinkage = stats.norm.ppf((1 + level) / 2) ** 2 / n
    half_width = np.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    low, high = np.clip(
        (proportion + shrinkage / 2 + np.array([-half_width, half_width])) / (1 + shrinkage), 0, 1
    )
    return low, high


def compute_auroc_interval(auroc: float, n: float) -> tuple[float, float]:
    """Return the interval for `n` trials in two equal classes.

    Near chance, the AUROC has the variance of a proportion of 3n/4 trials.
    """
    return compute_wilson_interval(auroc, 0.75 * n)


def compute_binomial_p(proportion: float, n: float, chance: float) -> float:
    """Return the one-sided p-value of a proportion of `n` trials; `n` may be fractional."""
    n_correct = proportion * n
    return float(stats.beta.cdf(chance, n_correct, n - n_correct + 1)) if n_correct else 1.0


def compute_auroc_p(auroc: float, n: float) -> float:
    """Return the one-sided Mann-Whitney p-value for `n` effective trials in two equal classes."""
    return float(stats.norm.sf((auroc - 0.5) / np.sqrt((n + 1) / (3 * n**2))))


def compute_permutation_p(y_true: Indices, probabilities: Array, variance_factor: float) -> float:
    """Return the p-value of the true classes' mean ranks under label permutation.

    `probabilities` has shape `(n_trials, n_classes)`. The variance of the null distribution is
    multiplied by `variance_factor`.
    """
    ranks = stats.rankdata(probabilities, axis=0)
    ranks = (ranks - ranks.mean(axis=0)) / np.maximum(
        np.bincount(y_true, minlength=ranks.shape[1]), 1
    )
    rng, rows = np.random.default_rng(0), np.arange(len(y_true))
    null_statistics = np.array(
        [ranks[rows, rng.permutation(y_true)].sum() for _ in range(_N_PERMUTATIONS)]
    )
    n_exceeding = np.count_nonzero(
        null_statistics * variance_factor**0.5 >= ranks[rows, y_true].sum() - 1e-9
    )
    return (n_exceeding + 1) / (_N_PERMUTATIONS + 1)


def compute_jackknife_error(replicates: pd.DataFrame) -> pd.Series:
    """Return the standard error of each column, from its leave-one-out replicates (rows)."""
    return replicates.std(ddof=0) * np.sqrt(len(replicates) - 1)


def apply_holm_correction(p_values: Array) -> Array:
    """Return the p-values after Holm's step-down correction."""
    order = np.argsort(p_values)
    corrected = np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(corrected, 1)


def run_paired_tests(scores: pd.DataFrame) -> pd.DataFrame:
    """Test every pair of columns on the rows that both have, corrected as one family."""
    rows = []
    for first, second in combinations(scores.columns, 2):
        difference = (scores[first] - scores[second]).dropna().to_numpy().round(12)
        if len(difference) > 1:
            pair = {"method": first, "against": second, "n": len(difference)}
            rows.append(pair | _run_two_sided_tests(difference))
    tests = pd.DataFrame(rows)
    for test in ("p_wilcoxon", "p_t") if rows else ():
        tests[f"{test}_holm"] = apply_holm_correction(tests[test].to_numpy())
    return tests


def _run_two_sided_tests(difference: Array) -> dict[str, float]:
    is_constant = not np.ptp(difference)  # SciPy's t-test is undefined then
    return {
        "difference": float(difference.mean()),
        "n_better": int((difference > 0).sum()),
        "n_worse": int((difference < 0).sum()),
        "p_wilcoxon": compute_signed_rank_p(difference),
        "p_t": float(not difference[0]) if is_constant else stats.ttest_1samp(difference, 0).pvalue,
    }


def compute_signed_rank_p(difference: Array) -> float:
    """Return the two-sided p-value of Wilcoxon's test, exact with ties for up to 50 values.

    For 12 tied scores this takes 0.1 ms, and SciPy's permutation method 240 ms.
    """
    difference = difference[difference != 0]
    if len(difference) > 50:
        return float(stats.wilcoxon(difference).pvalue)
    doubled_ranks = np.rint(2 * stats.rankdata(abs(difference))).astype(int)
    distribution = np.zeros(doubled_ranks.sum() + 1)  # of the rank sum under the null
    distribution[0] = 1.0
    for rank in doubled_ranks:
        distribution = (distribution + np.roll(distribution, rank)) / 2
    statistic = min(doubled_ranks[difference > 0].sum(), doubled_ranks[difference < 0].sum())
    return float(min(2 * distribution[: statistic + 1].sum(), 1))
