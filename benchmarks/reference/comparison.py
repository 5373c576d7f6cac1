"""Serialization and comparison of decision tables."""

import math
from typing import Any, NamedTuple

import pandas as pd

TOLERANCE = 1e-7
MESSAGE_COLUMNS = ("reason", "faults")  # only the presence of a message must match

Columns = dict[str, list[Any]]


class Differences(NamedTuple):
    values: list[str]
    wording: set[tuple[str, str]]  # (expected, actual) messages


def serialize_table(table: pd.DataFrame) -> Columns:
    """Return the columns as JSON values, without those that hold computation times."""
    return {
        str(name): [value.item() if hasattr(value, "item") else value for value in column]
        for name, column in table.items()
        if not str(name).endswith(("_seconds", "_ms"))
    }


def is_equal(expected: Any, actual: Any) -> bool:
    if isinstance(expected, int | float) and isinstance(actual, int | float):
        both_nan = math.isnan(expected) and math.isnan(actual)
        return both_nan or math.isclose(expected, actual, rel_tol=0, abs_tol=TOLERANCE)
    return bool(expected == actual)


def compare_tables(expected: Columns, actual: Columns) -> Differences:
    differences = Differences([], set())
    if list(expected) != list(actual):
        differences.values.append(f"columns are {list(actual)}; expected {list(expected)}")
    for name in [name for name in expected if name in actual]:
        old, new = expected[name], actual[name]
        if len(old) != len(new):
            differences.values.append(f"{len(new)} rows; expected {len(old)}")
            break
        pairs = enumerate(zip(old, new, strict=True))
        rows = [row for row, pair in pairs if not is_equal(*pair)]
        if name in MESSAGE_COLUMNS:
            differences.wording.update(
                (old[row], new[row]) for row in rows if old[row] and new[row]
            )
            rows = [row for row in rows if not (old[row] and new[row])]
        if rows:
            differences.values.append(
                f"{name} differs in {len(rows)} of {len(old)} rows; "
                f"row {rows[0]} is {new[rows[0]]!r}, expected {old[rows[0]]!r}"
            )
    return differences
