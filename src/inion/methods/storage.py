"""Serialisation of fitted methods and registered records to plain data."""

import inspect
from typing import Any

from inion.core.errors import InionError, ParameterError
from inion.core.records import RECORD_NAMES, RECORD_TYPES
from inion.core.validation import check_settings
from inion.methods.base import Method
from inion.methods.registry import METHODS, get_method_name, resolve_method_class
from inion.methods.stored import get_stored_names
from inion.paradigms import PARADIGMS, Paradigm, paradigm_of
from inion.serialization.schema import check_keys, from_dict, get_keys, to_dict

_METHOD_KEYS = "$method", "task", "settings", "config", "state"


def serialize_value(value: Any) -> Any:
    """Return a tree of dicts, lists, scalars and arrays."""
    if isinstance(value, Method):
        return _serialize_method(value)
    if isinstance(value, Paradigm) and value in PARADIGMS.values():
        return {"$paradigm": value.name}
    if type(value) in RECORD_NAMES:
        return {"$record": RECORD_NAMES[type(value)]} | serialize_value(to_dict(value))
    if isinstance(value, dict):
        return {key: serialize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_value(item) for item in value]
    return value


def deserialize_value(node: Any) -> Any:
    """Invert `serialize_value`, except that every sequence becomes a tuple.

    Only registered records and imported methods can be constructed.
    """
    if type(node) in (list, tuple):
        return tuple(deserialize_value(item) for item in node)
    if not isinstance(node, dict):
        return node
    if "$method" in node:
        return _deserialize_method(node)
    if "$paradigm" in node:
        return paradigm_of(node["$paradigm"])
    content = {key: deserialize_value(item) for key, item in node.items()}
    if "$record" in content:
        name = content.pop("$record")
        return from_dict(RECORD_TYPES[name], content, f"the record {name}")
    return content


def get_setting_keys(method_type: type[Method]) -> dict[str, str]:
    """Return each setting's stored key: its `Key`, or else the public name that `--set` takes."""
    names = inspect.signature(method_type).parameters
    keys = get_keys(method_type)
    return {name: keys.get(name, name) for name in names if name not in ("task", "pretrained")}


def _serialize_method(method: Method) -> dict[str, Any]:
    name = get_method_name(method)
    if not method.is_storable:
        raise ParameterError(
            f"The method {name} cannot be saved: a model file holds only numbers, and this "
            "method contains code. Save the object that it was built from instead.",
            parameter="method",
        )
    keys = get_stored_names(type(method))
    if name not in METHODS:  # a user's method may rely on scikit-learn's trailing underscore
        keys = {attribute: attribute for attribute in vars(method) if _is_state(attribute)} | keys
    config, state = dict[str, Any](), dict[str, Any]()
    for attribute, key in keys.items():
        (state if _is_state(attribute) else config)[key] = getattr(method, attribute, None)
    arguments = method.get_params(deep=False)
    settings = {key: arguments[setting] for setting, key in get_setting_keys(type(method)).items()}
    return serialize_value(
        dict(zip(_METHOD_KEYS, (name, method.task, settings, config, state), strict=True))
    )


def _deserialize_method(node: dict[str, Any]) -> Method:
    """Require every declared key, so that no value falls back on the installed default.

    A user's method has no migrations, so it may have gained settings since its file was written.
    """
    name = node["$method"]
    method_type, is_builtin = resolve_method_class(name), name in METHODS
    title = f"the method {name}"
    check_keys(node, _METHOD_KEYS, title)
    setting_keys, stored = get_setting_keys(method_type), deserialize_value(node["settings"])
    check_keys(stored, setting_keys.values() if is_builtin else (), title, setting_keys.values())
    settings = {setting: stored[key] for setting, key in setting_keys.items() if key in stored}
    try:
        check_settings(method_type, settings)
    except InionError as error:
        raise ValueError(str(error).rstrip(".")) from None
    keys = get_stored_names(method_type)
    values = deserialize_value(node["config"]) | deserialize_value(node["state"])
    check_keys(values, keys.values(), title, [] if is_builtin else list(filter(_is_state, values)))
    attributes = {key: attribute for attribute, key in keys.items()}
    method = method_type(task=deserialize_value(node["task"]), **settings)
    vars(method).update({attributes.get(key, key): value for key, value in values.items()})
    return method


def _is_state(attribute: str) -> bool:
    return attribute.endswith("_") and not attribute.startswith("_")
