import numpy as np
import pandas as pd
import pytest
from evaluation.factories import make_decisions
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from inion.evaluation.scores.metrics import Scorer, compute_chance_levels
from inion.evaluation.statistics import (
    apply_holm_correction,
    compute_jackknife_error,
    compute_signed_rank_p,
    run_paired_tests,
)
from inion.paradigms import PARADIGMS


@given(st.integers(0, 1000), st.integers(2, 5))
def test_metrics_match_scikit_learn(seed, n_classes):
    rng = np.random.default_rng(seed)
    y_true = np.append(np.arange(n_classes), rng.integers(n_classes, size=30))
    weights = rng.integers(1, 5, (len(y_true), n_classes)) + np.eye(n_classes)[y_true]
    decisions = make_decisions(
        y_true, weights / weights.sum(axis=1, keepdims=True), np.ones(len(y_true))
    )
    areas = [
        metrics.roc_auc_score(y_true == k, decisions.probabilities[:, k]) for k in range(n_classes)
    ]
    expected = {
        "accuracy": metrics.accuracy_score(y_true, decisions.predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, decisions.predicted),
        "kappa": metrics.cohen_kappa_score(y_true, decisions.predicted),
        "weighted_f1": metrics.f1_score(y_true, decisions.predicted, average="weighted"),
        "auroc": np.mean(areas),
    }
    scores = Scorer(PARADIGMS["mi"], n_classes)(decisions)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_itr_and_false_commands():
    y_true = np.arange(4).repeat(2)
    perfect = make_decisions(y_true, np.eye(4)[y_true], np.full(8, 0.5))
    assert Scorer(PARADIGMS["ssvep"], 4)(perfect)["itr"] == pytest.approx(120)
    with_false_command = make_decisions(y_true, np.eye(4)[[0, 0, 1, 1, 2, 2, 0, 3]], np.ones(8))
    assert Scorer(PARADIGMS["ssvep"], 4, idle_code=3)(with_false_command)["false_commands"] == 0.5


@given(st.integers(2, 300), st.sampled_from([0, 1]), st.sampled_from([0, 0.1, np.nan]))
@example(96, 0, 0)
def test_intervals_contain_means_at_both_extremes(n_pairs, shift, margin):
    y_true, scorer = np.arange(2 * n_pairs) % 2, Scorer(PARADIGMS["ssvep"], 2)
    mean = pd.Series(scorer(make_decisions(y_true, np.eye(2)[y_true ^ shift], y_true * 0 + 0.5)))
    low, high = scorer.compute_intervals(
        mean, (mean * 0 + margin).mask(mean.index == "seconds"), np.bincount(y_true)
    )
    for metric in "accuracy", "balanced_accuracy", "itr":
        assert low[metric] - 1e-9 <= mean[metric] <= high[metric] + 1e-9
    assert high["itr"] <= 60 + 1e-9


def test_chance_levels_account_for_sample_size_and_imbalance():
    assert compute_chance_levels(np.arange(40) % 2, 2)["chance_accuracy_95"] == 0.625
    assert compute_chance_levels(np.array([0, 0, 0, 1]), 2)["chance_accuracy"] == 0.75


@given(st.lists(st.integers(-4, 4), min_size=2, max_size=7).filter(any))
def test_wilcoxon_with_ties_matches_scipy(difference):
    expected = stats.wilcoxon(difference, method=stats.PermutationMethod()).pvalue
    assert compute_signed_rank_p(np.array(difference, float)) == pytest.approx(expected)


def test_paired_tests_match_scipy_and_handle_equal_scores():
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["a", "b"])
    first, same, _ = run_paired_tests(scores.assign(c=scores["a"])).itertuples()
    assert first.p_t == pytest.approx(stats.ttest_rel(scores["a"], scores["b"]).pvalue)
    assert first.p_wilcoxon == pytest.approx(stats.wilcoxon(scores["a"], scores["b"]).pvalue)
    assert (same.p_t, same.p_wilcoxon_holm) == (1, 1)


def test_holm_correction():
    assert apply_holm_correction(np.array([0.01, 0.04, 0.03, 0.6])) == pytest.approx(
        [0.04, 0.09, 0.09, 0.6]
    )


def test_jackknife_equals_standard_error_of_mean():
    values = np.random.default_rng(0).normal(size=8)
    replicates = pd.DataFrame((values.sum() - values) / 7)
    assert compute_jackknife_error(replicates).item() == pytest.approx(stats.sem(values))
