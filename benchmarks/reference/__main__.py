"""Record the decision tables of every paradigm, or compare the current code with a recording."""

import argparse
import json
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.harness.context import DATA_DIRECTORY, disable_warnings
from benchmarks.reference.comparison import Columns, compare_tables, serialize_table
from benchmarks.reference.scenarios import SCENARIOS, Directories


def compute_tables(name: str, data_directory: Path) -> dict[str, Columns]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        tables = SCENARIOS[name](Directories(data_directory, Path(temporary_directory)))
        return {key: serialize_table(table) for key, table in tables}


def report_differences(name: str, expected: dict[str, Columns], actual: dict[str, Columns]) -> bool:
    """Print the differences, and return whether all values match."""
    failures = [f"{key}: recorded or computed, not both" for key in expected.keys() ^ actual.keys()]
    wording: set[tuple[str, str]] = set()
    for key in [key for key in expected if key in actual]:
        differences = compare_tables(expected[key], actual[key])
        failures += [f"{key}: {line}" for line in differences.values[:3]]
        wording |= differences.wording
    for line in failures:
        print(f"  MISMATCH {name}/{line}")
    for old, new in sorted(wording):
        print(f"  wording: {old!r} -> {new!r}")
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.reference", description=__doc__)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("directory", type=Path, help="for the tables; outside the repository")
    parser.add_argument("prefixes", nargs="*", help=f"of scenario names: {', '.join(SCENARIOS)}")
    parser.add_argument("--data", type=Path, default=DATA_DIRECTORY, help="the real recordings")
    arguments = parser.parse_intermixed_args()
    for prefix in arguments.prefixes:
        if not any(name.startswith(prefix) for name in SCENARIOS):
            parser.error(f"no scenario name starts with {prefix!r}")
    disable_warnings()
    failed = []
    for name in [name for name in SCENARIOS if name.startswith(tuple(arguments.prefixes) or "")]:
        path, start = arguments.directory / f"{name}.json", time.process_time()
        try:
            tables = compute_tables(name, arguments.data)
            print(f"{name}: {len(tables)} tables, {time.process_time() - start:.1f} s", flush=True)
            if arguments.action == "record":
                arguments.directory.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(tables), encoding="utf-8")
            elif not report_differences(name, json.loads(path.read_text("utf-8")), tables):
                failed.append(name)
        except Exception:  # report the remaining scenarios too
            traceback.print_exc()
            failed.append(name)
    print(f"Failed: {' '.join(failed)}" if failed else "All scenarios passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
