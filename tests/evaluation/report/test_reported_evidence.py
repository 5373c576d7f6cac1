"""Scores, conclusions and figures agree with the decisions and with the signal."""

from dataclasses import replace

import numpy as np
import pytest
from evaluation.factories import CHANNELS, SFREQ, make_noise_recording, read_samples
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from inion import Decoder, evaluate
from inion.core.recording import make_array_reader
from inion.evaluation import figures
from inion.evaluation.scores.metrics import NO_DECISION

PEAK_SECONDS = 0.3


def flatten_epochs(X):
    return X[..., ::4].reshape(len(X), -1)


LDA = make_pipeline(
    FunctionTransformer(flatten_epochs), LinearDiscriminantAnalysis("lsqr", shrinkage=0.5)
)


def make_oddball(seed, amplitude=8.0, n_trials=180, n_artefacts=0, **origin):
    """One trial in six is a target, with a peak on Pz. Artefacts hit targets, on C3 at 0.65 s."""
    labels = np.random.default_rng(seed).permutation(["target", *["other"] * 5] * (n_trials // 6))
    recording = make_noise_recording(seed, labels, **origin)
    samples, times = read_samples(recording), np.arange(int(SFREQ)) / SFREQ
    for index, start in enumerate(recording.events.sample[labels == "target"]):
        epoch = samples[:, start : start + len(times)]
        epoch[CHANNELS.index("Pz")] += amplitude * np.exp(-(((times - PEAK_SECONDS) / 0.06) ** 2))
        epoch[0] += 1000 * (index < n_artefacts) * np.exp(-(((times - 0.65) / 0.03) ** 2))
    return replace(recording, read=make_array_reader(samples))


@pytest.mark.parametrize("method", ["auto", LDA], ids=["auto", "scikit-learn"])
def test_reported_scores_equal_those_of_decide(method):
    training, test = make_oddball(0, subject="1"), make_oddball(1, subject="2")
    evaluation = evaluate(training, paradigm="erp", method=method, test_data=test)
    table = Decoder("erp", method).fit(training).decide(test)
    y_true, predicted = table["label"], table["predicted"]
    assert evaluation.decisions["predicted"].tolist() == predicted.tolist()
    assert evaluation.decisions["confidence"].tolist() == pytest.approx(
        table["confidence"].tolist()
    )
    row = evaluation.summary.iloc[0]
    assert row["accuracy"] == pytest.approx(metrics.accuracy_score(y_true, predicted))
    assert row["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y_true, predicted)
    )
    assert row["kappa"] == pytest.approx(metrics.cohen_kappa_score(y_true, predicted))


@pytest.fixture(scope="module")
def chance_evaluation():
    sizes = enumerate([80, 40, 40, 40, 40])
    recordings = [make_noise_recording(seed, "ab" * n, subject=f"s{seed}") for seed, n in sizes]
    return evaluate(recordings, paradigm="mi", method=LDA, tmin=0, window=0.5, split="time")


def replace_predictions(evaluation, predict):
    """Return the evaluation with `predict(subjects, y_true)` as its predictions."""
    ((setting, seeds),) = evaluation.runs.items()
    decisions = seeds[0]
    predicted = predict(evaluation.trials["subject"].to_numpy()[decisions.rows], decisions.y_true)
    return replace(evaluation, runs={setting: {0: replace(decisions, predicted=predicted)}})


def test_conclusion_names_subjects_above_chance(chance_evaluation):
    evaluation = replace_predictions(
        chance_evaluation, lambda subjects, y_true: y_true * np.isin(subjects, ["s0", "s1", "s3"])
    )
    assert evaluation.summary["balanced_accuracy_low"].item() < 0.5
    assert "beats chance for 3 of 5 subjects: s0, s1, s3" in evaluation.conclusion
    assert "labels" not in evaluation.conclusion
    assert "Check the labels" in chance_evaluation.conclusion


def test_conclusion_attributes_undecided_trials_to_signal_quality(chance_evaluation):
    evaluation = replace_predictions(
        chance_evaluation,
        lambda _, y_true: np.where(np.arange(len(y_true)) % 4 < 2, y_true, NO_DECISION),
    )
    assert "no decision on 50.0%" in evaluation.conclusion
    assert "labels" not in evaluation.conclusion


def test_confusion_matrix_agrees_with_balanced_accuracy(chance_evaluation):
    evaluation = replace_predictions(
        chance_evaluation, lambda subjects, y_true: np.where(subjects == "s0", NO_DECISION, y_true)
    )
    assert evaluation.summary["balanced_accuracy"].item() == pytest.approx(0.8)
    matrix = figures.confusion(evaluation).axes[0].images[0].get_array()
    np.testing.assert_allclose(matrix, [[80, 0, 20], [0, 80, 20]])


def test_erp_figure_rejects_artefacts_and_weights_subjects_equally():
    recordings = [
        make_oddball(0, 10, n_trials=360, n_artefacts=3, subject="1"),
        make_oddball(1, 30, n_trials=90, n_artefacts=2, subject="2"),
    ]
    evaluation = evaluate(recordings, paradigm="erp", method=LDA, split="time")
    figure = figures.responses(evaluation)
    ax = figure.axes[0]
    assert ax.get_title().startswith("Pz")
    assert "2 subjects; 5 of 450 trials rejected" in ax.get_title()
    legend = [text.get_text().strip() for text in figure.legends[0].get_texts()]
    assert legend == ["other (n = 375)", "target (n = 70)"]
    times, target = ax.lines[1].get_data()
    assert times[0] == pytest.approx(-0.2, abs=1 / SFREQ)
    assert target[times < 0].mean() == pytest.approx(0, abs=1e-9)
    assert times[target.argmax()] == pytest.approx(PEAK_SECONDS, abs=0.05)
    assert len(ax.collections) == 2  # the intervals
    singles = [
        evaluate(recording, paradigm="erp", method=LDA, split="time") for recording in recordings
    ]
    expected = np.mean([single.overview.averages.mean for single in singles], axis=0)
    np.testing.assert_allclose(evaluation.overview.averages.mean, expected)
