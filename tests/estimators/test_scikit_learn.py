"""scikit-learn's estimator checks, except those that fit on a feature matrix."""

import os
from unittest import mock

import pytest

import inion

# With scikit-learn 1.6 and SciPy 1.14, this import raises unless the variable is set.
with mock.patch.dict(os.environ, SCIPY_ARRAY_API="1"):
    from sklearn.utils import estimator_checks

CHECKS = """
check_do_not_raise_errors_in_init_or_set_params check_estimator_cloneable check_estimator_repr
check_estimator_tags_renamed check_get_params_invariance check_mixin_order
check_no_attributes_set_in_init check_parameters_default_constructible check_set_params
check_valid_tag_types
"""


@pytest.mark.parametrize("check", CHECKS.split())
def test_estimator_check_passes(check):
    getattr(estimator_checks, check)("Decoder", inion.Decoder())
