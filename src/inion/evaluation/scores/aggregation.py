"""Aggregation of decisions into scores per subject, and of those into means with intervals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from inion.core.recording import Array, Indices
from inion.evaluation.scores.metrics import (
    Decisions,
    Scorer,
    compute_chance_levels,
    compute_effective_sample_size,
)
from inion.evaluation.statistics import (
    compute_auroc_p,
    compute_binomial_p,
    compute_jackknife_error,
    compute_permutation_p,
    compute_t_margin,
)

SETTING_COLUMNS = ["method", "window", "calibration"]
# In cross-validation each pair of trials affects the score twice, as each is in the training set
# of the other. Under the null hypothesis, that at most doubles the variance of the score.
CROSS_VALIDATION_VARIANCE_FACTOR = 2.0
_MAX_JACKKNIFE_GROUPS = 20  # with more units, several are left out at a time


class Setting(NamedTuple):
    method: str
    window: float
    calibration: int  # blocks, sessions, subjects or trials, depending on the split


DecisionsBySetting = dict[Setting, dict[int, Decisions]]  # by seed


class Dependence(NamedTuple):
    """The statistical dependence between test trials."""

    episodes: Indices  # a group index per trial; each group counts as one trial
    within_subject_factor: float  # multiplies the variance of one subject's score
    between_subject_factor: float  # multiplies the variance of a mean over subjects

    def count_episodes(self, decisions: Decisions) -> Array:
        """Return the number of episodes of each class."""
        first_indices = np.unique(self.episodes[decisions.rows], return_index=True)[1]
        return np.bincount(
            decisions.y_true[first_indices], minlength=decisions.probabilities.shape[1]
        ).astype(float)


def score_by_unit(
    units: pd.Series, runs: DecisionsBySetting, scorer: Scorer, dependence: Dependence
) -> pd.DataFrame:
    """Return one row per setting, seed and unit. `units` holds the unit of every trial."""
    rows, (codes, names) = [], pd.factorize(units)
    for setting, seeds in runs.items():
        for seed, decisions in seeds.items():
            for code, indices in (
                pd.Series(decisions.rows).groupby(codes[decisions.rows]).indices.items()
            ):
                subset = decisions[indices]
                row = setting._asdict() | {
                    "seed": seed,
                    "unit": names[code],
                    "n_trials": len(subset),
                }
                row |= {"n_undecoded": len(subset) - len(subset.decided)} | scorer(subset)
                row |= compute_chance_levels(subset.y_true, scorer.n_classes)
                n_effective = compute_effective_sample_size(dependence.count_episodes(subset))
                n_effective /= dependence.within_subject_factor
                row["p_chance"] = (
                    compute_auroc_p(row["auroc"], n_effective)
                    if scorer.is_detection
                    else compute_binomial_p(row["balanced_accuracy"], n_effective, row["chance"])
                )
                rows.append(row)
    return pd.DataFrame(rows)


def summarise_results(
    results: pd.DataFrame,
    runs: DecisionsBySetting,
    scorer: Scorer,
    dependence: Dependence,
    jackknife_units: pd.Series | None,
) -> pd.DataFrame:
    """Return one row per setting: the mean over subjects, or the score of the pooled trials.

    Trials are pooled if `jackknife_units`, the unit of every trial, is given.
    """
    rows = []
    for key, setting_results in results.groupby(SETTING_COLUMNS, sort=False):
        seeds = list(runs[Setting(*key)].values())
        row = _build_summary_row(setting_results, seeds, scorer, dependence, jackknife_units)
        rows.append(Setting(*key)._asdict() | row)
    return pd.DataFrame(rows)


def _build_summary_row(
    results: pd.DataFrame,
    seeds: list[Decisions],
    scorer: Scorer,
    dependence: Dependence,
    jackknife_units: pd.Series | None,
) -> dict[str, Any]:
    by_seed, first = pd.DataFrame([scorer(decisions) for decisions in seeds]), seeds[0]
    row = compute_chance_levels(first.y_true, scorer.n_classes)
    variance_factor = dependence.between_subject_factor
    if jackknife_units is None:
        row["chance"] = results["chance"].mean()  # higher if some subjects lack a class
        by_subject = results.groupby("subject")[by_seed.columns].mean()
        by_seed = results.groupby("seed")[by_seed.columns].mean()
        margin = compute_t_margin(by_subject.sem(), len(by_subject))
        counts = np.bincount(first.y_true, minlength=first.probabilities.shape[1]).astype(float)
    else:
        margin = _compute_jackknife_margin(Decisions.from_parts(seeds), jackknife_units, scorer)
        counts = dependence.count_episodes(first) / dependence.within_subject_factor
    if scorer.paradigm.windowing.is_per_subject:
        probabilities = np.nan_to_num(
            np.mean([decisions.probabilities for decisions in seeds], axis=0)
        )
        row["p_permutation"] = compute_permutation_p(first.y_true, probabilities, variance_factor)
    mean = by_seed.mean()
    low, high = scorer.compute_intervals(mean, margin * variance_factor**0.5, counts)
    return {
        "n_people": results["subject"].nunique(),
        "n_trials": len(first),
        **mean,
        **low.add_suffix("_low"),
        **high.add_suffix("_high"),
        "seed_sd": by_seed[scorer.primary_metric].std(),
        **row,
    }


def _compute_jackknife_margin(decisions: Decisions, units: pd.Series, scorer: Scorer) -> pd.Series:
    groups = pd.factorize(units.to_numpy()[decisions.rows])[0] % _MAX_JACKKNIFE_GROUPS
    if not groups.any():
        return pd.Series(np.nan, list(scorer(decisions)))
    replicates = [scorer(decisions[groups != group]) for group in range(groups.max() + 1)]
    return compute_t_margin(compute_jackknife_error(pd.DataFrame(replicates)), len(replicates))


def aggregate_command_metrics(parts: list[pd.DataFrame], subjects: pd.Series) -> pd.DataFrame:
    """Average the metrics of cues or selections per setting, seed and subject.

    Each of `parts` has the setting columns, `seed`, `row` (of the trial table) and the metrics.
    """
    if not parts:
        return pd.DataFrame()
    table = pd.concat(parts, ignore_index=True)
    table["subject"] = subjects.to_numpy()[table.pop("row").astype(int)]
    by_subject = table.groupby([*SETTING_COLUMNS, "seed", "subject"], sort=False)
    means = by_subject.mean().assign(n=by_subject.size())
    if "n_false" in means:
        means["false_per_minute"] = means.pop("n_false") / means.pop("rest_minutes")
    return means.reset_index()
