"""The decisions of all candidates, and the scores and tests that are derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from inion.core.recording import Array
from inion.evaluation.overview import Overview
from inion.evaluation.protocol.splits import SPLITS, Fold
from inion.evaluation.scores.aggregation import (
    CROSS_VALIDATION_VARIANCE_FACTOR,
    SETTING_COLUMNS,
    DecisionsBySetting,
    Dependence,
    Setting,
    score_by_unit,
    summarise_results,
)
from inion.evaluation.scores.metrics import NO_DECISION, Decisions, Scorer
from inion.evaluation.statistics import run_paired_tests

_N_ONLINE_BINS = 8


@dataclass(frozen=True, repr=False)
class Comparison:
    """The data of an evaluation, with lazily computed score tables."""

    settings: dict[str, Any]
    labels: tuple[Any, ...]
    scorer: Scorer
    trials: pd.DataFrame
    folds: list[Fold]
    runs: DecisionsBySetting
    skipped: list[dict[str, Any]]  # settings and subjects with too few trials to fit
    notes: list[str]
    overview: Overview
    commands: pd.DataFrame  # one row per setting, seed and subject; may be empty
    permutation_p_values: Mapping[Setting, float] = field(default_factory=dict)  # by `permutations`

    @property
    def unit(self) -> str:
        """The unit that calibration sizes count."""
        return SPLITS[self.settings["split"]].unit

    @cached_property
    def n_subjects(self) -> int:
        tested = np.concatenate([fold.test for fold in self.folds])
        return int(self.trials["subject"].iloc[tested].nunique())

    @cached_property
    def is_pooled(self) -> bool:
        """Whether trials are pooled for scoring: with one subject, or if any has one class."""
        class_counts = self.trials.groupby("subject")["code"].nunique()
        return self.n_subjects == 1 or bool((class_counts < 2).any())

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row per method, window, calibration size, seed and subject."""
        scores = score_by_unit(self.trials["subject"], self.runs, self.scorer, self._dependence)
        return scores.rename(columns={"unit": "subject"})

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per method, window and calibration size: means, with `_low` and `_high` at 95%.

        Intervals are over subjects, or over the test blocks of a single subject.
        """
        jackknife_units = self._units if self.is_pooled else None
        summary = summarise_results(
            self.results, self.runs, self.scorer, self._dependence, jackknife_units
        )
        if self.permutation_p_values:
            settings = summary[SETTING_COLUMNS].itertuples(index=False, name=None)
            summary["p_permutation"] = [
                self.permutation_p_values[Setting(*setting)] for setting in settings
            ]
        return summary

    @property
    def quality(self) -> pd.DataFrame:
        """One row per subject: the fraction of trials without a fault, and the main faults."""
        return self.overview.quality

    def get_calibration_range(self, calibration: int) -> tuple[int, int]:
        """Return the minimum and maximum number of training units of a calibration size."""
        unit_counts = [fold.n_units for fold in self.folds if fold.calibration == calibration]
        return min(unit_counts), max(unit_counts)

    def get_unit_scores(self, metric: str) -> pd.DataFrame:
        """Return a row per subject (or per block of a single subject) and a column per setting."""
        table = self._unit_scores.groupby([*SETTING_COLUMNS, "unit"], sort=False)[metric].mean()
        scores = table.unstack(SETTING_COLUMNS).sort_index(axis=1)
        return scores.reindex(self._unit_scores["unit"].unique())

    @property
    def paired_test_metric(self) -> str:
        """The primary metric, or balanced accuracy if most units leave it undefined."""
        metric = self.scorer.primary_metric
        return metric if self._unit_scores[metric].notna().mean() > 0.5 else "balanced_accuracy"

    @property
    def per_subject_metric(self) -> str:
        """The metric that is reported per subject. It must be defined for a single decision."""
        is_per_subject = self.scorer.paradigm.windowing.is_per_subject
        return "own_probability" if is_per_subject else self.paired_test_metric

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Paired tests between methods. Holm's family is one window and calibration size."""
        unit_scores = self.get_unit_scores(self.paired_test_metric)
        families = unit_scores.T.groupby(level=SETTING_COLUMNS[1:])
        tests = [
            run_paired_tests(scores.droplevel(SETTING_COLUMNS[1:]).T).assign(
                window=window, calibration=size, metric=self.paired_test_metric
            )
            for (window, size), scores in families
        ]
        return pd.concat([part for part in tests if len(part)] or tests, ignore_index=True)

    @property
    def decisions(self) -> pd.DataFrame:
        """One row per setting, seed and test trial. `predicted` is empty without a decision."""
        labels, tables = np.array(self.labels, dtype=object), []
        columns = ["subject", "session", "block", "name", "onset"]
        for setting, seeds in self.runs.items():
            for seed, decisions in seeds.items():
                origins = self.trials.loc[decisions.rows, columns].rename(
                    columns={"name": "recording"}
                )
                predictions = {
                    "label": labels[decisions.y_true],
                    "predicted": np.where(
                        decisions.predicted == NO_DECISION, "", labels[decisions.predicted]
                    ),
                    "confidence": decisions.confidence,
                    "seconds": decisions.seconds,
                }
                predictions |= {
                    f"p_{name}": p
                    for name, p in zip(labels, decisions.probabilities.T, strict=True)
                }
                tables.append(origins.assign(**setting._asdict(), seed=seed, **predictions))
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def by_use(self) -> pd.DataFrame:
        """Scores by the number of test trials decoded so far: one row per setting and bin.

        As in `summary`, each subject is scored first, unless trials are pooled.
        """
        rows = []
        for setting, seeds in self.runs.items():
            decisions, trial_numbers = (
                Decisions.from_parts(list(seeds.values())),
                pd.Series(0, self.trials.index),
            )
            for fold in self.folds:
                if fold.calibration == setting.calibration:
                    subjects = self.trials["subject"].iloc[fold.test]
                    trial_numbers[fold.test] = subjects.groupby(subjects).cumcount() + 1
            positions = trial_numbers.to_numpy()[decisions.rows]
            bin_width = -(-positions.max() // _N_ONLINE_BINS)
            for bin_index in np.unique((positions - 1) // bin_width):
                in_bin = (positions - 1) // bin_width == bin_index
                bin_columns = {"trials_used": positions[in_bin].mean(), "n_trials": in_bin.sum()}
                scores = pd.DataFrame(
                    [self.scorer(part) for part in self._split_by_subject(decisions[in_bin])]
                )
                rows.append(setting._asdict() | bin_columns | scores.mean().to_dict())
        return pd.DataFrame(rows)

    def compute_confusion(self, row: pd.Series) -> Array:
        """Return the fraction of each true class by prediction, for a row of the summary.

        The shape is `(n_classes, n_classes + 1)`; the last column is "no decision". Subjects are
        weighted as in `summary`, so the diagonal averages to the balanced accuracy.
        """
        decisions = Decisions.from_parts(list(self.runs[get_setting(row)].values()))
        n_classes = len(self.labels)
        fractions = np.zeros((n_classes, n_classes + 1))
        for part in self._split_by_subject(decisions):
            counts = np.zeros_like(fractions)
            np.add.at(counts, (part.y_true, part.predicted), 1)  # NO_DECISION is -1
            fractions += counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return fractions / np.maximum(fractions.sum(axis=1, keepdims=True), 1)

    def _split_by_subject(self, decisions: Decisions) -> list[Decisions]:
        """Return the parts that are scored separately: one per subject, or one if `is_pooled`."""
        if self.is_pooled:
            return [decisions]
        subjects = self.trials["subject"].iloc[decisions.rows]
        return [decisions[indices] for indices in subjects.groupby(subjects).indices.values()]

    def select_results(self, row: pd.Series) -> pd.DataFrame:
        """Return the rows of `results` that belong to a row of `summary`."""
        return self.results[(self.results[SETTING_COLUMNS] == row[SETTING_COLUMNS]).all(axis=1)]

    def pool_decisions(self, row: pd.Series) -> Decisions:
        """Return the decided trials of all subjects and seeds, for a row of `summary`."""
        return Decisions.from_parts(list(self.runs[get_setting(row)].values())).decided

    def format_title(self, row: pd.Series) -> str:
        has_several_windows = self.summary["window"].nunique() > 1
        return f"{row['method']}, {row['window']:g} s" if has_several_windows else row["method"]

    @cached_property
    def _units(self) -> pd.Series:
        """The statistical unit of each trial: its subject, or else its session or block."""
        trials = self.trials
        if self.n_subjects > 1:
            return trials["subject"]
        is_by_session = self.unit == "session" and len({fold.fold_index for fold in self.folds}) > 1
        sessions, blocks = "session " + trials["session"], "block " + trials["block"]
        return (
            sessions
            if is_by_session
            else blocks.mask(trials["session"] != "", sessions + ", " + blocks)
        )

    @cached_property
    def _unit_scores(self) -> pd.DataFrame:
        if self.n_subjects > 1:
            return self.results.rename(columns={"subject": "unit"})
        return score_by_unit(self._units, self.runs, self.scorer, self._dependence)

    @cached_property
    def _dependence(self) -> Dependence:
        is_cross_validated = any(fold.fold_index for fold in self.folds)
        factor = CROSS_VALIDATION_VARIANCE_FACTOR if is_cross_validated else 1.0
        within, between = (1.0, factor) if self.unit == "subject" else (factor, 1.0)
        return Dependence(self.trials["episode"].to_numpy(), within, between)


def rank_methods(evaluation: Comparison) -> pd.DataFrame:
    """Return each method's best row of `summary`, best first.

    Only the largest calibration size that could be fitted for all subjects is considered.
    """
    summary = evaluation.summary
    complete = summary[summary["n_people"] == summary["n_people"].max()]
    largest_calibration = complete[complete["calibration"] == complete["calibration"].max()]
    order = [evaluation.scorer.primary_metric, "balanced_accuracy", "auroc"]
    return largest_calibration.sort_values(order, ascending=False, kind="stable").drop_duplicates(
        "method"
    )


def get_setting(row: pd.Series) -> Setting:
    return Setting(*row[SETTING_COLUMNS])
