import math
from typing import Annotated, Literal

import numpy as np
import pytest
from annotated_types import Interval
from hypothesis import given
from hypothesis import strategies as st

from inion import InionError
from inion.core.validation import PositiveFloat, PositiveInt, check_setting


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (np.int64(3), PositiveInt),
        (None, PositiveInt | None),
        (2, PositiveFloat),
        (np.True_, bool),
        ([1], list),
    ],
)
def test_values_as_programs_pass_them_are_accepted(value, annotation):
    assert check_setting("x", value, annotation) is None


@pytest.mark.parametrize(
    ("value", "annotation", "needed"),
    [
        (0, PositiveInt | None, "greater than or equal to 1"),
        (2.5, int, "a valid integer"),
        (-1, int | None, "greater than or equal to 0"),
        (None, PositiveFloat, "a valid number"),
        (math.nan, float, "a finite number"),
        (math.inf, float, "a finite number"),
        ("no", bool | None, "a valid boolean"),
        ("c", Literal["a", "b"], "'a' or 'b'"),
    ],
)
def test_invalid_value_error_states_constraint(value, annotation, needed):
    with pytest.raises(InionError) as caught:
        check_setting("x", value, annotation)
    assert str(caught.value) == f"The setting x is {value!r}, but should be {needed}."


@given(st.floats().filter(lambda value: not 1 <= value <= 2))
def test_out_of_bounds_values_are_rejected(value):
    with pytest.raises(InionError, match=r"equal to [12]|finite"):
        check_setting("x", value, Annotated[float, Interval(ge=1, le=2)])
