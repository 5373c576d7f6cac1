"""With random labels, scores must centre on chance and their intervals must hold it."""

import numpy as np
import pytest
from evaluation.factories import MEMORISER_OPTIONS, make_noise_recording
from sklearn.dummy import DummyClassifier

from devtools.null_simulation import CHANCE_LEVELS, DESIGNS, contains_chance, simulate_summaries
from inion import evaluate
from inion.evaluation.statistics import compute_permutation_p


@pytest.mark.parametrize("design", DESIGNS)
def test_scores_centre_on_chance_and_intervals_contain_it(design):
    summaries = simulate_summaries(DESIGNS[design], n_draws=12, seed=0)
    for metric, chance in CHANCE_LEVELS.items():
        assert abs(summaries[metric].mean() - chance) < 2.5 * summaries[metric].sem()
        assert (~contains_chance(summaries, metric)).sum() <= 2


@pytest.mark.parametrize("seed", range(2))
def test_majority_class_model_scores_exactly_chance(seed):
    """Without undersampling, it is wrong on the class that a fold tests most."""
    labels = np.random.default_rng(seed).permutation(list("aabbb" * 8))
    recordings = [
        make_noise_recording(k, label * 3, subject=str(k)) for k, label in enumerate(labels[:17])
    ]
    for data in recordings, make_noise_recording(seed, labels):
        evaluation = evaluate(
            data, **MEMORISER_OPTIONS | {"method": DummyClassifier(strategy="most_frequent")}
        )
        assert evaluation.summary["balanced_accuracy"].item() == 0.5
        assert evaluation.conclusion.startswith("No method")


def test_permutation_p_counts_rankings():
    y_true, scores = np.array([0, 0, 1, 1, 1]), np.arange(5) / 5
    assert compute_permutation_p(y_true, np.c_[1 - scores, scores], 1) == pytest.approx(
        1 / 10, abs=0.01
    )
    assert compute_permutation_p(y_true, np.c_[scores, 1 - scores], 1) == 1
