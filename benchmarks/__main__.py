"""List, run, compare and render the benchmark cases."""

import argparse
import inspect
import os
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.harness.context import DATA_DIRECTORY, ROOT, BenchmarkError, disable_warnings
from benchmarks.harness.records import (
    RECORDS_DIRECTORY,
    find_regressions,
    read_records,
    write_record,
)
from benchmarks.harness.rendering import format_table, render_page
from benchmarks.harness.running import Case, run_case
from devtools import loopback


def select_cases(patterns: list[str]) -> list[Case]:
    for pattern in patterns:
        if not any(fnmatch(case.name, pattern) for case in CASES):
            raise BenchmarkError(f"No case matches {pattern!r}. See `python -m benchmarks list`.")
    return [case for case in CASES if any(fnmatch(case.name, pattern) for pattern in patterns)]


def list_cases(arguments: argparse.Namespace) -> int:
    records = read_records(arguments.records)
    for case in select_cases(arguments.cases or ["*"]):
        commit = records[case.name].commit if case.name in records else "-"
        print(f"{case.name:26}{commit:9} {case.summary}")
        if arguments.cases:
            function = case.load_function()
            print(inspect.getdoc(function) or "")
            for parameter in list(inspect.signature(function).parameters.values())[1:]:
                print(f"  --set {parameter.name}=VALUE, by default {parameter.default!r}")
    return 0


def run_in_process(case: Case, arguments: argparse.Namespace) -> int:
    if case.uses_lsl:
        loopback.require_isolation()
    disable_warnings()
    corpus = arguments.corpus and arguments.corpus.resolve()
    record = run_case(case, arguments.data.resolve(), corpus, arguments.quick, arguments.set)
    print(f"\n{case.name}\n\n{format_table([record])}\n", flush=True)
    output_directory = arguments.output or arguments.records
    is_stored = output_directory.resolve() == arguments.records.resolve()
    if not (is_stored and (record.quick or record.options)):
        write_record(record, output_directory)
    return 0


def run_cases(arguments: argparse.Namespace) -> int:
    """Run each case in its own process, so that none inherits caches or thread settings."""
    if arguments.worker:
        return run_in_process(*select_cases([arguments.worker]), arguments)
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    failed = []
    for case in select_cases(arguments.cases):
        command = [sys.executable, "-m", "benchmarks", *arguments.argv, "--worker", case.name]
        if case.uses_lsl:
            if reason := loopback.get_skip_reason():
                raise BenchmarkError(f"{case.name} cannot run: {reason}.")
            command = loopback.wrap_command(*command)
        if subprocess.call(command, env=os.environ | {"PYTHONPATH": search_path}):
            failed.append(case.name)
    if failed:
        raise BenchmarkError(f"Failed: {', '.join(failed)}.")
    return 0


def compare_records(arguments: argparse.Namespace) -> int:
    stored, new = read_records(arguments.records), read_records(arguments.directory)
    if not stored.keys() & new.keys():
        raise BenchmarkError(f"{arguments.directory} has no record of a case with a stored record.")
    regression_count = 0
    for name, record in new.items():
        if name not in stored:
            print(f"{name}: no stored record")
            continue
        regressions = list(find_regressions(stored[name], record))
        regression_count += len(regressions)
        note = "" if record.hardware == stored[name].hardware else " (other hardware: no timings)"
        print(f"{name}: {len(regressions)} regressions{note}", *regressions, sep="\n  ")
    return int(regression_count > 0)


def render_pages(arguments: argparse.Namespace) -> int:
    records = read_records(arguments.records)
    for path in sorted(arguments.docs.glob("*.md")):
        text = path.read_text(encoding="utf-8")
        if (rendered := render_page(text, records)) != text:
            path.write_text(rendered, encoding="utf-8")
            print(f"Updated {path}")
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    subparsers, commands = parser.add_subparsers(required=True), {}
    for name, handler, summary in (
        ("list", list_cases, "list the cases, or the protocol and options of those named"),
        ("run", run_cases, "run cases and write their records"),
        ("compare", compare_records, "check new records against the stored ones"),
        ("render", render_pages, "write the manual's tables from the stored records"),
    ):
        command = commands[name] = subparsers.add_parser(name, help=summary, description=summary)
        command.set_defaults(handler=handler)
        command.add_argument("--records", type=Path, default=RECORDS_DIRECTORY, help="stored ones")
    commands["list"].add_argument("cases", nargs="*")
    run = commands["run"]
    run.add_argument("cases", nargs="+", help="names or patterns, such as 'speed-*'")
    run.add_argument("--data", type=Path, default=DATA_DIRECTORY, help="the real recordings")
    run.add_argument("--corpus", type=Path, help="the directory with imagery/ and stress/")
    run.add_argument("--output", type=Path, help="write the records here, for `compare`")
    run.add_argument("--quick", action="store_true", help="run a subset; stores no record")
    run.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="stores no record"
    )
    run.add_argument("--worker", help=argparse.SUPPRESS)
    commands["compare"].add_argument("directory", type=Path, help="the --output of a run")
    commands["render"].add_argument("--docs", type=Path, default=ROOT / "docs")
    return parser


def main(argv: list[str]) -> int:
    arguments = build_parser().parse_args(argv, argparse.Namespace(argv=argv))
    try:
        return arguments.handler(arguments)
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
