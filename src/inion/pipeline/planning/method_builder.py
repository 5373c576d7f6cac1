"""Validation of the `method` argument, and construction of the method with its settings."""

import inspect
from collections.abc import Mapping
from typing import Any

from inion.core.errors import ParameterError, check_choice, format_list
from inion.core.validation import PositiveFloat, check_setting, check_settings
from inion.methods.base import Method
from inion.methods.registry import get_method_name, resolve_method_class
from inion.methods.storage import deserialize_value
from inion.paradigms import PARADIGMS, Paradigm
from inion.paradigms.task import Task

_INJECTED_PARAMETERS = {"task", "model", "pretrained", "random_state"}


def validate_method(
    paradigm: Paradigm, method: str | type[Method], dynamic: bool, accuracy: float | None
) -> type[Method]:
    """Return the class of `method`, or raise if it does not support the paradigm or options."""
    name = get_method_name(method_type := resolve_method_class(method))
    if not method_type.supports_paradigm(paradigm):
        supported = (
            candidate
            for candidate in PARADIGMS.values()
            if method_type.supports_paradigm(candidate)
        )
        raise ParameterError(
            f"The method {name} supports {format_list(supported)}, not {paradigm}. Use "
            '`method="auto"`, which supports every paradigm.',
            parameter="method",
        )
    if dynamic and not (method_type.stops_early and paradigm.response.supports_dynamic_stopping):
        raise ParameterError(
            f"Dynamic stopping is not available for {name} on {paradigm}. "
            "It supports SSVEP, with auto, response, spectral, etrca, tdca or fbcca.",
            parameter="dynamic",
        )
    if accuracy is not None and not (dynamic and 0 < accuracy < 1):
        raise ParameterError(
            f"`accuracy` is {accuracy}, but it needs dynamic stopping and a value between 0 and 1, "
            "such as 0.95.",
            parameter="accuracy",
        )
    return method_type


def check_adaptable(paradigm: Paradigm, adapt: bool | None) -> None:
    if adapt and not paradigm.adapts:
        raise ParameterError(
            f"A model for {paradigm} cannot adapt without labels, as drift is what it measures. "
            "Remove `adapt=True`.",
            parameter="adapt",
        )


def check_self_paced(method: Method, false_per_minute: float) -> None:
    check_setting("false_per_minute", false_per_minute, PositiveFloat)
    if not method.task.idle and method.scaler_.idle_logit is None:
        raise ParameterError(
            "Self-paced commands need a model of the idle state. Record rest trials, and fit with "
            "their label as `idle`.",
            parameter="idle",
        )


def build_method(
    method: Any, task: Task, settings: Mapping[str, Any], pretrained: Any, random_state: int
) -> Method:
    """Construct the unfitted method with `settings` and whichever other arguments it takes."""
    method_type = resolve_method_class(method)
    parameters, name = inspect.signature(method_type).parameters, get_method_name(method_type)
    for setting in settings:
        check_choice(f"{name} setting", setting, sorted(set(parameters) - _INJECTED_PARAMETERS))
    check_settings(method_type, settings)
    if pretrained is not None and not method_type.accepts_pretrained():
        raise ParameterError(
            f"The method {name} cannot start from a pretrained file. Remove `pretrained`, or use "
            '`method="auto"`.',
            parameter="pretrained",
        )
    injected = {"task": task, "pretrained": pretrained, "random_state": random_state}
    injected |= {} if isinstance(method, str) or method is method_type else {"model": method}
    arguments = {key: value for key, value in injected.items() if key in parameters}
    instance = method_type(**arguments, **deserialize_value(dict(settings)))
    instance.explicit_settings = frozenset(settings)
    return instance
