"""Markdown tables from records.

A page declares a table by its cases and, optionally, its columns:

    <!-- benchmark keypad cvep: Bits/min | Accuracy -->
    <!-- end benchmark -->
"""

import re
from collections.abc import Mapping, Sequence

from benchmarks.harness.context import BenchmarkError
from benchmarks.harness.records import Record

TABLE_PATTERN = re.compile(
    r"(?P<start>^<!-- benchmark (?P<cases>[\w -]+?)(?:: (?P<columns>[^\n]+))? -->\n)"
    r"(?:(?!^<!-- benchmark ).)*?(?P<end>^<!-- end benchmark -->)",
    re.MULTILINE | re.DOTALL,
)


def format_table(records: Sequence[Record], columns: Sequence[str] = ()) -> str:
    """Format the rows that have a value in `columns`, which default to all metrics."""
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for record in records:
        for item in record.measurements:
            rows.setdefault((record.case, item.row), {})[item.metric.name] = item.format_value()
    available = list(dict.fromkeys(name for cells in rows.values() for name in cells))
    if unknown := [name for name in columns if name not in available]:
        raise BenchmarkError(f"Unknown column {unknown[0]!r}; expected one of {available}.")
    columns = columns or available
    lines = [["", *columns]] + [
        [label, *(cells.get(name, "") for name in columns)]
        for (_, label), cells in rows.items()
        if any(cells.get(name) for name in columns)
    ]
    header, *body = ("|" + "".join(f" {c} |" if c else " |" for c in line) for line in lines)
    return "\n".join([header, "|" + "---|" * len(lines[0]), *body])


def render_page(text: str, records: Mapping[str, Record]) -> str:
    """Replace each declared table whose cases all have a record."""

    def render_table(match: re.Match[str]) -> str:
        cases = match["cases"].split()
        if not all(name in records for name in cases):
            return match[0]
        columns = match["columns"].split(" | ") if match["columns"] else ()
        table = format_table([records[name] for name in cases], columns)
        return f"{match['start']}\n{table}\n\n{match['end']}"

    return TABLE_PATTERN.sub(render_table, text)
