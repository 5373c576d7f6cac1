"""Validation of settings against the annotations of their constructor, with pydantic.

`n_bands: Annotated[int, Interval(ge=1, le=32)]` fully declares a setting. A bare `int` or
`float` is any finite, non-negative number.
"""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, get_type_hints

import numpy as np
from annotated_types import Ge, Gt, Interval

from inion.core.errors import ParameterError

PositiveInt = Annotated[int, Ge(1)]
# Bounded, so that no typo or file can exhaust memory.
SmallPositiveInt = Annotated[int, Interval(ge=1, le=32)]
DelayCount = Annotated[int, Interval(ge=0, le=128)]
PositiveFloat = Annotated[float, Gt(0)]
SignedFloat = Annotated[float, Interval()]
UnitInterval = Annotated[float, Interval(ge=0, le=1)]
Precision = Literal["auto", "fp32", "bf16"]


def check_settings(owner_class: type, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        check_setting(name, value, _get_constructor_annotations(owner_class).get(name, Any))


def check_setting(name: str, value: Any, annotation: Any) -> None:
    from pydantic import ValidationError  # slow to import, and many commands check nothing

    python_value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    try:
        _build_validator(annotation).validate_python([python_value], strict=True)
    except ValidationError as error:
        messages = dict.fromkeys(item["msg"].removeprefix("Input ") for item in error.errors())
        message = f"The setting {name} is {value!r}, but {' or '.join(messages)}."
        raise ParameterError(message, parameter=name) from None


@cache
def _get_constructor_annotations(owner_class: type) -> dict[str, Any]:
    return get_type_hints(owner_class.__init__, include_extras=True)  # type: ignore[misc]


@cache
def _build_validator(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    if annotation in (int, float, int | None, float | None):
        annotation = Annotated[annotation, Ge(0)]
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(list[annotation], config=config)  # a list, as a dataclass takes no config
