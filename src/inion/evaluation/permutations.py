"""The permutation test that refits every fold on labels permuted between subjects."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from inion.core.errors import ParameterError
from inion.core.recording import Recording
from inion.evaluation.scores.aggregation import Setting
from inion.evaluation.scores.comparison import Comparison


def run_permutation_test(
    evaluation: Comparison,
    recordings: list[Recording],
    run_study: Callable[[list[Recording]], Comparison],
    n_permutations: int,
) -> dict[Setting, float]:
    """Return each setting's p-value: the fraction of permutations that score at least as high."""
    labels = {
        recording.origin.subject: recording.events.label[0]
        for recording in recordings
        if len(recording.events)
    }
    if evaluation.trials.groupby("subject")["code"].nunique().max() > 1 or n_permutations < 0:
        raise ParameterError(
            f"`permutations` is {n_permutations}. It must be 0 or more, and requires one label per "
            "subject. Otherwise, the column p_chance holds each subject's test against chance.",
            parameter="permutations",
        )
    observed, rng = _compute_primary_scores(evaluation), np.random.default_rng(0)
    exceedance_counts = dict.fromkeys(observed, 1)
    for _ in range(n_permutations):
        permuted_labels = dict(zip(labels, rng.permutation(list(labels.values())), strict=True))
        shuffled = [
            _replace_labels(recording, permuted_labels.get(recording.origin.subject))
            for recording in recordings
        ]
        scores = _compute_primary_scores(run_study(shuffled))
        for setting, score in observed.items():
            exceedance_counts[setting] += scores.get(setting, score) >= score
    return {setting: count / (n_permutations + 1) for setting, count in exceedance_counts.items()}


def _replace_labels(recording: Recording, label: object) -> Recording:
    labels = np.full(len(recording.events), label)
    return replace(recording, events=replace(recording.events, label=labels))


def _compute_primary_scores(evaluation: Comparison) -> dict[Setting, float]:
    scorer = evaluation.scorer
    return {
        setting: float(
            np.mean([scorer(decisions)[scorer.primary_metric] for decisions in seeds.values()])
        )
        for setting, seeds in evaluation.runs.items()
    }
