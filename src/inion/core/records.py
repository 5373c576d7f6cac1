"""Declare the keys under which a model file stores a class's fields.

Keys are independent of Python names, so renaming a field or a class changes no file. The
declarations are in the lowest layer because every layer has stored classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

RecordType = TypeVar("RecordType", bound=type)

RECORD_TYPES: dict[str, type] = {}  # by stored name; the only classes that a file can instantiate
RECORD_NAMES: dict[type, str] = {}


@dataclass(frozen=True)
class Key:
    """The stored key of a field or constructor argument: `size: Annotated[int, Key("size")]`."""

    name: str


def stored_record(name: str) -> Callable[[RecordType], RecordType]:
    """Register a dataclass or named tuple under `name`. Each of its fields must have a `Key`."""

    def register(record_type: RecordType) -> RecordType:
        RECORD_TYPES[name], RECORD_NAMES[record_type] = record_type, name
        return record_type

    return register
