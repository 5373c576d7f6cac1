"""`Target`: label encoding, the calibrator and the metrics."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import make_ssvep_task

from inion.methods.targets import ClassificationTarget, make_target
from inion.methods.validation.temperature import OutOfFoldScores
from inion.paradigms import PARADIGMS


def make_task(paradigm, n_classes, idle=False):
    task = replace(make_ssvep_task(), paradigm=PARADIGMS[paradigm], stimuli=())
    return replace(task, n_classes=n_classes, idle=idle)


@given(st.lists(st.sampled_from(["left", "Right", "LEFT", "feet", ""]), min_size=1))
def test_encoding_maps_known_labels_to_codes(labels):
    target = make_target(make_task("mi", 2), ("right", "left"))
    expected = [{"right": 0, "left": 1}.get(label.lower(), -1) for label in labels]
    assert isinstance(target, ClassificationTarget)
    assert target.encode(np.array(labels)).tolist() == expected
    assert target.is_known(np.array(labels)).tolist() == [code >= 0 for code in expected]


def test_small_strata_include_idle_only_on_request():
    target = make_target(make_task("ssvep", 3, idle=True), ("a", "b", "rest"))
    y = np.array([0, 0, 1, 2])
    assert target.is_idle(y).tolist() == [False, False, False, True]
    assert target.find_small_strata(y, 2, include_idle=False) == {"b": 1}
    assert target.find_small_strata(y, 2, include_idle=True) == {"b": 1, "rest": 1}


def test_log_priors_exist_only_with_rare_class():
    y = np.repeat([0, 1], [7, 1])
    assert make_target(make_task("mi", 2)).compute_log_priors(y) is None
    assert np.exp(make_target(make_task("erp", 2)).compute_log_priors(y)) == pytest.approx(
        [0.8, 0.2]
    )


def test_calibrator_recovers_scale_of_log_likelihoods():
    rng, target = np.random.default_rng(0), make_target(make_task("mi", 2))
    y = np.arange(4000) % 2
    log_likelihoods = np.eye(2)[y] + rng.normal(size=(len(y), 2))
    out_of_fold = OutOfFoldScores(5 * log_likelihoods[None], y, np.arange(len(y)))
    calibrator = target.fit_calibrator(out_of_fold, 1.0, 0.5)
    assert calibrator.inverse_temperature == pytest.approx([0.2], rel=0.1)
    assert target.predict(calibrator, np.array([[3.0, 0], [0, 3.0]]), 0).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("paradigm", "idle", "expected"),
    [("ssvep", False, "itr"), ("ssvep", True, "balanced_accuracy"), ("erp", False, "auroc")],
)
def test_primary_metric_depends_on_paradigm_and_idle_class(paradigm, idle, expected):
    assert make_target(make_task(paradigm, 2, idle)).primary_metric == expected
