"""Running one case in the current process."""

import inspect
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from benchmarks.harness.context import BenchmarkError, Context, select_entries
from benchmarks.harness.metrics import Rows
from benchmarks.harness.records import Record, build_measurement, describe_hardware, get_commit


class Case(NamedTuple):
    """A benchmark. `function` is `module:name`, and is imported only when the case runs."""

    name: str
    function: str
    summary: str
    used_for_tuning: bool = False  # some default was chosen on its test data
    simulated: bool = False
    uses_lsl: bool = False  # it must run in a loopback-only network namespace

    def load_function(self) -> Callable[..., Rows]:
        return resolve_name(self.function)


def parse_options(function: Callable[..., Rows], assignments: Sequence[str]) -> dict[str, Any]:
    """Convert each `NAME=VALUE` to the type of the parameter's default. Commas separate items."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    defaults = {parameter.name: parameter.default for parameter in parameters}
    options: dict[str, Any] = {}
    for name, _, text in (assignment.partition("=") for assignment in assignments):
        default = select_entries([name], defaults)[name]
        try:
            if isinstance(default, bool):
                options[name] = {"true": True, "false": False}[text.lower()]
            elif isinstance(default, tuple):
                options[name] = list(map(type(default[0]) if default else str, text.split(",")))
            else:
                options[name] = type(default)(text)
        except (KeyError, ValueError):
            raise BenchmarkError(f"{name} is {text!r}; expected a value like {default}.") from None
    return options


def run_case(
    case: Case,
    data_directory: Path,
    corpus_directory: Path | None = None,
    quick: bool = False,
    assignments: Sequence[str] = (),
) -> Record:
    function, commit = case.load_function(), get_commit()
    options = parse_options(function, assignments)
    record = Record(case.name, commit, "", case.used_for_tuning, case.simulated, quick, options)
    with tempfile.TemporaryDirectory() as temporary_directory:
        context = Context(data_directory, corpus_directory, Path(temporary_directory), quick)
        for row, values in function(context, **options):
            items = [build_measurement(row, metric, value) for metric, value in values.items()]
            record.measurements.extend(items)
            cells = ", ".join(f"{item.metric.name} {item.format_value()}" for item in items)
            print(f"{case.name}: {row}: {cells}", file=sys.stderr, flush=True)
    keys = [(item.row, item.metric.name) for item in record.measurements]
    if not keys or len(set(keys)) < len(keys):
        raise BenchmarkError(f"{case.name} must yield rows, and each row's metrics only once.")
    return replace(record, hardware=describe_hardware())
