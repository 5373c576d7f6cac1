"""Classification metrics of a set of decisions, with their confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom
from sklearn import metrics

from inion.core.recording import Array, Indices
from inion.evaluation.statistics import compute_auroc_interval, compute_wilson_interval
from inion.methods.validation.stopping import compute_itr
from inion.paradigms import Paradigm

NO_DECISION = -1
_N_BINS = 10


@dataclass(frozen=True)
class Decisions:
    """Parallel arrays with one entry per test trial. Class codes index the sorted labels."""

    rows: Indices  # of the trial table
    y_true: Indices
    probabilities: Array  # (n, n_classes); NaN where the decoder gave no decision
    seconds: Array  # of signal used
    predicted: Indices  # the label that `decide` returns, or NO_DECISION; not always the argmax

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: NDArray) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def decided(self) -> Self:
        return self[self.predicted != NO_DECISION]

    @property
    def mean_probabilities(self) -> Array:
        """The mean per class over the decided trials, which the AUROC imputes for the others."""
        probabilities = self.decided.probabilities
        return probabilities.mean(axis=0) if len(probabilities) else np.ones(probabilities.shape[1])

    @property
    def confidence(self) -> Array:
        """The probability of the predicted class; NaN without a decision."""
        return self.probabilities[np.arange(len(self)), self.predicted]

    def compute_reliability_curve(self) -> tuple[Array, Array, Indices]:
        """Return the mean confidence, accuracy and count of each non-empty confidence bin."""
        decided = self.decided
        confidence = decided.confidence
        bins = np.minimum(confidence * _N_BINS, _N_BINS - 1).astype(int)
        _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
        n_correct = np.bincount(bins, decided.predicted == decided.y_true)
        return np.bincount(bins, confidence) / counts, n_correct / counts, counts


class Scorer(NamedTuple):
    """Computes the metrics that apply to a paradigm."""

    paradigm: Paradigm
    n_classes: int  # present in the data
    idle_code: int | None = None
    # of two subject groups, the one whose recall is the sensitivity
    positive_code: int | None = None
    primary_metric: str = "balanced_accuracy"  # by which methods are ranked and compared

    @property
    def is_detection(self) -> bool:
        """Whether one class is rare by design, so that the argmax is a poor decision rule."""
        return self.paradigm.has_rare_class

    def __call__(self, decisions: Decisions) -> dict[str, float]:
        """Return the metrics by name. An undecided trial is a miss; an undefined metric is NaN."""
        y_true, predicted, seconds = decisions.y_true, decisions.predicted, decisions.seconds.mean()
        confidence, bin_accuracy, counts = decisions.compute_reliability_curve()
        present = np.unique(y_true)
        options = {"labels": present, "zero_division": 0}
        recall = metrics.recall_score(y_true, predicted, average=None, **options)
        probabilities = decisions.probabilities
        probabilities = np.where(
            np.isnan(probabilities), decisions.mean_probabilities, probabilities
        )
        kappa = auroc = np.nan
        if len(present) > 1:
            kappa = metrics.cohen_kappa_score(y_true, predicted)
            auroc = metrics.roc_auc_score(y_true[:, None] == present, probabilities[:, present])
        scores = {
            "accuracy": np.mean(y_true == predicted),
            "balanced_accuracy": recall.mean(),
            "kappa": kappa,
            "weighted_f1": metrics.f1_score(y_true, predicted, average="weighted", **options),
            "auroc": auroc,
            "seconds": seconds,
            "coverage": np.mean(predicted != NO_DECISION),
            "calibration_error": abs(confidence - bin_accuracy) @ counts / (counts.sum() or np.nan),
        }
        if self.paradigm.commands:
            scores["itr"] = compute_itr(scores["accuracy"], self.n_classes, seconds)
        if self.idle_code is not None:
            is_command = ~np.isin(
                predicted[y_true == self.idle_code], [self.idle_code, NO_DECISION]
            )
            scores["false_commands"] = is_command.mean() if len(is_command) else np.nan
        if self.paradigm.windowing.is_per_subject:
            scores["own_probability"] = probabilities[np.arange(len(y_true)), y_true].mean()
        if self.positive_code is not None:
            recall_by_group = dict(zip(present == self.positive_code, recall, strict=True))
            scores["sensitivity"] = recall_by_group.get(True, np.nan)
            scores["specificity"] = recall_by_group.get(False, np.nan)
        return scores

    def compute_intervals(
        self, mean: pd.Series, margin: pd.Series, counts: Array
    ) -> list[pd.Series]:
        """Return the lower and upper bounds: `mean` ± `margin`, widened to Wilson's interval.

        A few subjects can agree by chance, which would make Student's interval too narrow.
        `counts` is the effective number of independent trials of each class.
        """
        margin = margin.where(margin > 1e-12)
        bounds = pd.DataFrame({"low": mean - margin, "high": mean + margin})
        sizes = {
            "accuracy": counts.sum(),
            "balanced_accuracy": compute_effective_sample_size(counts),
        }
        if self.positive_code is not None:
            n_positive = counts[self.positive_code]
            sizes |= {"sensitivity": n_positive, "specificity": counts.sum() - n_positive}
        min_intervals = {
            name: compute_wilson_interval(mean[name], size) for name, size in sizes.items() if size
        }
        min_intervals["auroc"] = compute_auroc_interval(
            mean["auroc"], compute_effective_sample_size(counts)
        )
        offsets = np.subtract(min_intervals["balanced_accuracy"], mean["balanced_accuracy"])
        min_intervals["kappa"] = tuple(mean["kappa"] + offsets / (1 - 1 / self.n_classes))
        if "itr" in mean:
            rates = [
                compute_itr(accuracy, self.n_classes, mean["seconds"])
                for accuracy in min_intervals["accuracy"]
            ]
            min_intervals["itr"] = min(rates[0], mean["itr"]), max(rates[1], mean["itr"])
        for metric, (low, high) in min_intervals.items():
            endpoints = pd.Series([*bounds.loc[metric], low, high])
            bounds.loc[metric] = endpoints.min(), endpoints.max()
        low = bounds["low"].clip(lower=np.where(mean.index == "kappa", -1, 0))
        max_itr = compute_itr(1, self.n_classes, np.fmin(low["seconds"], mean["seconds"]))
        upper_limits = pd.Series({"itr": max_itr, "seconds": np.inf}).reindex(
            mean.index, fill_value=1
        )
        return [low, bounds["high"].clip(upper=np.fmax(upper_limits, mean))]


def compute_effective_sample_size(counts: Array) -> float:
    """Return the effective sample size of a balanced accuracy, from the trial count per class."""
    return float(np.count_nonzero(counts) / np.mean(1 / counts[counts > 0]))


def compute_chance_levels(y_true: Indices, n_classes: int) -> dict[str, float]:
    """Return the chance balanced accuracy, and the majority-class accuracy and its 95% quantile."""
    counts = np.unique(y_true, return_counts=True)[1]
    majority_fraction = counts.max() / len(y_true)
    return {
        "chance": 1 / (len(counts) if len(counts) > 1 else n_classes),
        "chance_accuracy": float(majority_fraction),
        "chance_accuracy_95": float(binom.ppf(0.95, len(y_true), majority_fraction) / len(y_true)),
    }
