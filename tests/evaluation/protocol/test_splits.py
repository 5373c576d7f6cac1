import numpy as np
import pandas as pd
import pytest
from evaluation.factories import MEMORISER_OPTIONS, make_noise_recording
from hypothesis import given
from hypothesis import strategies as st

from inion import InionError, evaluate
from inion.evaluation.protocol.splits import SplitConfig, make_folds

pytestmark = pytest.mark.usefixtures("fits")


def make_trial_table(n_subjects=1, n_sessions=1, n_blocks=5):
    levels = [[str(i + 1) for i in range(n)] for n in (n_subjects, n_sessions, n_blocks)]
    rows = pd.MultiIndex.from_product([*levels, [0, 1]]).to_frame(index=False)
    return rows.set_axis(["subject", "session", "block", "code"], axis=1).assign(
        is_test_data=False, name=""
    )


def get_units(trials, rows, column):
    return sorted(set(trials[column].iloc[rows]))


@given(
    st.sampled_from(["block", "session", "subject"]),
    st.tuples(*[st.integers(2, 5)] * 3),
    st.none() | st.integers(2, 6),
)
def test_each_trial_is_tested_once_and_no_unit_is_in_both_sets(split, sizes, n_folds):
    trials = make_trial_table(*sizes)
    folds = make_folds(trials, SplitConfig(split, n_folds))
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(trials.index)
    for fold in folds:
        assert not set(get_units(trials, fold.train, split)) & set(
            get_units(trials, fold.test, split)
        )
        if split != "subject":
            assert get_units(trials, fold.train, "subject") == [fold.subject]


def test_calibration_takes_next_blocks_cyclically():
    trials = make_trial_table()
    folds = make_folds(trials, SplitConfig("block", calibration=[1, 2]))
    training_blocks = {
        (*get_units(trials, fold.test, "block"), fold.calibration): get_units(
            trials, fold.train, "block"
        )
        for fold in folds
    }
    assert training_blocks["1", 1] == ["2"]
    assert training_blocks["4", 2] == ["1", "5"]
    assert training_blocks["5", 2] == ["1", "2"]


def test_fixed_test_sessions_match_any_spelling():
    trials = make_trial_table(2, 5)
    folds = make_folds(trials, SplitConfig("session", test=[4, "ses-05"]))
    assert [get_units(trials, fold.test, "session") for fold in folds] == [["4", "5"]] * 2
    assert [get_units(trials, fold.train, "session") for fold in folds] == [["1", "2", "3"]] * 2


def test_time_split_trains_on_first_trials_and_tests_last():
    (fold,) = make_folds(make_trial_table(), SplitConfig("time", test=[3], calibration=[4]))
    assert (fold.train.tolist(), fold.test.tolist()) == ([0, 1, 2, 3], [7, 8, 9])


def test_single_class_subjects_are_stratified():
    trials = make_trial_table(8).assign(code=lambda rows: (rows["subject"] > "4").astype(int))
    for fold in make_folds(trials, SplitConfig("subject", 4, calibration=[2])):
        assert (
            get_units(trials, fold.test, "code") == get_units(trials, fold.train, "code") == [0, 1]
        )


@pytest.mark.parametrize(
    ("origins", "paradigm", "expected"),
    [
        ([{}], "mi", "block"),
        ([{"subject": "1"}, {"subject": "2"}], "mi", "block"),
        ([{"subject": "1", "session": "1"}, {"subject": "01", "session": "2"}], "mi", "session"),
        ([{"subject": "1"}, {"subject": "2"}], "state", "subject"),
    ],
)
def test_default_split_depends_on_origins(origins, paradigm, expected):
    data = [make_noise_recording(seed, **origin) for seed, origin in enumerate(origins)]
    assert (
        evaluate(data, **MEMORISER_OPTIONS | {"paradigm": paradigm}).settings["split"] == expected
    )


def test_trials_sorted_by_class_give_stratified_folds():
    evaluation = evaluate(
        make_noise_recording(labels="a" * 10 + "b" * 10 + "c" * 10), **MEMORISER_OPTIONS
    )
    assert [len(set(evaluation.trials["code"][fold.test])) for fold in evaluation.folds] == [3] * 5


def test_state_episode_is_not_split():
    evaluation = evaluate(
        make_noise_recording(labels="ababab", spacing=4, duration=4),
        **MEMORISER_OPTIONS | {"paradigm": "state"},
    )
    episode = (evaluation.trials["onset"] - 2) // 4
    assert not any(set(episode[fold.train]) & set(episode[fold.test]) for fold in evaluation.folds)


def test_test_data_of_new_subjects_gives_one_fold():
    recordings = [make_noise_recording(seed, subject=str(seed)) for seed in range(4)]
    evaluation = evaluate(recordings[:2], test_data=recordings[2:], **MEMORISER_OPTIONS)
    assert evaluation.results["subject"].tolist() == ["2", "3"]
    assert get_units(evaluation.trials, evaluation.folds[0].train, "subject") == ["0", "1"]


def test_test_data_of_known_subjects_gives_one_model_each():
    first, later = (
        [make_noise_recording(day + k, subject=str(k)) for k in range(2)] for day in (0, 10)
    )
    evaluation = evaluate(first, test_data=later, **MEMORISER_OPTIONS)
    assert [get_units(evaluation.trials, fold.train, "name") for fold in evaluation.folds] == [
        ["noise-0"],
        ["noise-1"],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "trial"}, "Unknown split"),
        ({"split": "subject"}, "needs the subject of every recording"),
        ({"split": "block", "test": 9}, "has 1, 2, 3, 4, 5"),
        ({"split": "time", "test": 40}, "leaves some for calibration"),
        ({"test": 1}, "Specify the unit with `split`"),
        ({"test_data": make_noise_recording(1, labels=[""] * 3)}, "each need labelled trials"),
        ({"window": "long"}, "numbers of seconds"),
        ({"folds": 1}, "2 or more"),
        ({"calibration": [2, 5]}, "no fold has that many blocks"),
        ({"calibration": 0.5}, "whole numbers"),
        ({"trial_end": 0.3}, "the window lasts until"),
        ({"population": "all"}, "needs several subjects"),
        ({"settings": {"depth": 1}}, "Unknown setting"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(InionError, match=message):
        evaluate(make_noise_recording(), **MEMORISER_OPTIONS | options)
