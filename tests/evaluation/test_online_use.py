"""Scores of online use: zero calibration, adaptation, rare targets and self-paced commands."""

import pytest
from pipeline.test_selections import simulate_spelling

from inion import Decoder, evaluate, simulate
from inion.evaluation import figures
from inion.io.simulation import KEYPAD
from inion.paradigms.stimuli import Stimulus

STIMULI = dict(list(KEYPAD.items())[::3])


@pytest.mark.parametrize("adapt", [None, False])
def test_zero_calibration_equals_start_and_decide(adapt):
    recording = simulate(n_blocks=3, stimuli=STIMULI, signal=2, sfreq=128)
    options = {"stimuli": STIMULI, "window": 1.0, "adapt": adapt}
    evaluation = evaluate(recording, **options, method="auto,etrca", calibration=0)
    expected = Decoder(**options).start(128, recording.ch_names).decide(recording)
    assert evaluation.decisions["confidence"].tolist() == pytest.approx(
        expected["confidence"].tolist()
    )
    assert [row["method"] for row in evaluation.skipped] == ["etrca"]
    (curve,) = figures.use(evaluation).axes[0].lines[:1]
    assert curve.get_xdata().tolist() == [1.5, 3.5, 5.5, 7.5, 9.5, 11.5]


def test_erp_primary_metric_is_auroc():
    evaluation = evaluate(simulate("erp", signal=2, sfreq=64), paradigm="erp", split="time")
    assert f"expect {evaluation.summary['auroc'].item():.3f} AUROC" in evaluation.conclusion
    assert (
        evaluation.paired_test_metric == "auroc" and evaluation.results["p_chance"].item() < 0.001
    )


def test_self_paced_commands_are_counted():
    stimuli = {name: Stimulus(hz) for name, hz in {"a": 13, "b": 17}.items()}
    recording = simulate(n_blocks=8, stimuli=stimuli, idle="rest", signal=4, sfreq=128)
    evaluation = evaluate(recording, stimuli=stimuli, idle="rest", split="time", self_paced=True)
    row = evaluation.commands.iloc[0]
    assert row["n"] == evaluation.summary["n_trials"].item()
    assert row["hits"] > 0.5 and 0.4 < row["delay"] < 2.5
    assert row["false_per_minute"] < 20 and "Self-paced hits" in str(evaluation)


def test_selections_are_scored_and_not_split():
    evaluation = evaluate(
        simulate_spelling("HELLO5", signal=2), paradigm="erp", method="toeplitz", folds=2
    )
    assert [fold.test[0] % 48 for fold in evaluation.folds] == [0, 0]
    row = evaluation.commands.iloc[0]
    assert (row["n"], row["selected"]) == (6, 1) and 12 <= row["n_flashes"] < 48
