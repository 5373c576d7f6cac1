"""Evaluations of random labels, fast enough to repeat many times."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from inion.evaluation.protocol.splits import SplitConfig, make_folds
from inion.evaluation.scores.aggregation import Setting
from inion.evaluation.scores.comparison import Comparison
from inion.evaluation.scores.metrics import Decisions, Scorer
from inion.paradigms import PARADIGMS

CHANCE_LEVELS = {"balanced_accuracy": 0.5, "auroc": 0.5, "kappa": 0.0}
# (split, n_units, trials_per_unit, has_unit_labels)
DESIGNS = {
    "One label a subject, 16 subjects": ("subject", 16, 4, True),
    "One label a run, 12 runs": ("block", 12, 5, True),
    "5 blocks": ("block", 5, 12, False),
    "3 sessions": ("session", 3, 20, False),
    "6 new subjects": ("subject", 6, 12, False),
    "The last 30 trials": ("time", 1, 60, False),
}


def simulate_evaluation(
    rng: np.random.Generator, split: str, n_units: int, trials_per_unit: int, has_unit_labels: bool
) -> Comparison:
    """Evaluate the nearest class mean, with the training prior, on features of the unit only."""
    unit = np.arange(n_units).repeat(trials_per_unit)
    unit_labels = rng.permutation(np.append([0, 1] * 3, rng.integers(2, size=n_units)[6:]))
    y = unit_labels[unit] if has_unit_labels else rng.integers(2, size=len(unit))
    X = rng.normal(size=(len(unit), 20)) + rng.normal(size=(n_units, 20))[unit] * has_unit_labels
    table = pd.DataFrame({"code": y, "episode": unit if has_unit_labels else np.arange(len(y))})
    table = table.assign(
        subject="1", session="1", block=(unit % 5).astype(str), is_test_data=False, name=""
    )
    table = table if split == "time" else table.assign(**{split: unit.astype(str)})
    folds, parts = make_folds(table, SplitConfig(split)), []
    for fold in folds:
        class_rows = [fold.train[y[fold.train] == code] for code in (0, 1)]
        distances = np.stack(
            [((X[fold.test] - X[rows].mean(0)) ** 2).mean(1) for rows in class_rows], 1
        )
        probabilities = softmax(np.log(list(map(len, class_rows))) - 5 * distances, axis=1)
        parts.append(
            Decisions(
                fold.test,
                y[fold.test],
                probabilities,
                np.ones(len(probabilities)),
                probabilities.argmax(1),
            )
        )
    runs = {Setting("means", 1.0, folds[0].calibration): {0: Decisions.from_parts(parts)}}
    scorer = Scorer(PARADIGMS["state"], 2)
    return Comparison({"split": split}, (0, 1), scorer, table, folds, runs, [], [], None, None)


def simulate_summaries(design: tuple[str, int, int, bool], n_draws: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return pd.concat([simulate_evaluation(rng, *design).summary for _ in range(n_draws)])


def contains_chance(summaries: pd.DataFrame, metric: str) -> pd.Series:
    chance = CHANCE_LEVELS[metric]
    return ~((summaries[f"{metric}_low"] > chance) | (summaries[f"{metric}_high"] < chance))
