"""Convert records to plain data under their declared keys, and back, strictly."""

import inspect
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, TypeVar, get_type_hints

from inion.core.errors import format_list
from inion.core.records import Key

Record = TypeVar("Record")


def get_keys(owner: type) -> dict[str, str]:
    """Return the declared key of each constructor argument that has one, by Python name."""
    return _find_keys(owner)


@cache
def _find_keys(owner: Any) -> dict[str, str]:
    annotated = owner if issubclass(owner, tuple) else owner.__init__
    hints = get_type_hints(annotated, include_extras=True)
    return {
        name: marker.name
        for name in inspect.signature(owner).parameters
        for marker in getattr(hints.get(name), "__metadata__", ())
        if isinstance(marker, Key)
    }


def check_keys(
    content: Mapping[str, Any], expected: Collection[str], name: str, optional: Collection[str] = ()
) -> None:
    """Raise `ValueError` if `content` lacks an expected key or has an unknown one."""
    if not isinstance(content, Mapping):
        raise ValueError(f"{name} is {type(content).__name__}; expected a mapping")
    if missing := [key for key in expected if key not in content]:
        raise ValueError(f"{name} lacks the key {format_list(missing)}")
    if unknown := [key for key in content if key not in expected and key not in optional]:
        raise ValueError(f"{name} has the unknown key {format_list(unknown)}")


def to_dict(record: Any) -> dict[str, Any]:
    """Return a record's fields by key. Values are not converted."""
    return {key: getattr(record, name) for name, key in get_keys(type(record)).items()}


def from_dict(record_type: type[Record], content: Mapping[str, Any], name: str) -> Record:
    """Invert `to_dict`. No field falls back on its default."""
    keys = get_keys(record_type)
    check_keys(content, keys.values(), name)
    return record_type(**{field: content[key] for field, key in keys.items()})
