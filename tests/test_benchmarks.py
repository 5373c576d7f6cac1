"""The benchmark harness: records, tolerances, rendering and the registry."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.__main__ import main
from benchmarks.cases import CASES
from benchmarks.harness.context import BenchmarkError
from benchmarks.harness.metrics import ACCURACY, AUROC, CONFIDENT_ERRORS, INION_TIME, ITR
from benchmarks.harness.records import (
    Record,
    build_measurement,
    find_regressions,
    read_records,
    write_record,
)
from benchmarks.harness.rendering import TABLE_PATTERN, render_page
from benchmarks.harness.running import parse_options
from benchmarks.reference.comparison import compare_tables


def make_record(metric, values):
    measurements = [build_measurement("row", metric, values)]
    return Record("case", "commit", "cpu", False, True, measurements=measurements)


def test_samples_give_mean_and_t_interval():
    measurement = build_measurement("row", ACCURACY, [0.7, 0.8, 0.9])
    assert measurement.value == pytest.approx(80)
    assert measurement.interval == pytest.approx([55.16, 104.84], abs=0.01)


@pytest.mark.parametrize(
    ("metric", "stored", "within", "beyond"),
    [
        (ACCURACY, 0.8, 0.79, 0.789),
        (AUROC, 0.9, 0.89, 0.889),
        (CONFIDENT_ERRORS, 0.02, 0.03, 0.031),
        (ITR, 200, 192, 191),
        (INION_TIME, 1.0, 1.2, 1.21),
        (ACCURACY, 0.8, 0.99, float("nan")),
    ],
)
def test_compare_applies_tolerance(metric, stored, within, beyond, tmp_path):
    write_record(make_record(metric, stored), tmp_path / "stored")
    for value, status in (within, 0), (beyond, 1):
        write_record(make_record(metric, value), tmp_path / "new")
        assert (
            main(["compare", str(tmp_path / "new"), "--records", str(tmp_path / "stored")])
            == status
        )


def test_compare_skips_other_hardware_and_rejects_quick_records():
    stored, slower = make_record(INION_TIME, 1.0), make_record(INION_TIME, 9.0)
    assert not list(find_regressions(stored, replace(slower, hardware="other")))
    assert list(find_regressions(stored, replace(stored, quick=True)))


def test_render_replaces_only_tables_with_records():
    template = "<!-- benchmark {} -->\n{}\n<!-- end benchmark -->\n"
    unchanged = template.format("case other", "old")
    page, records = template.format("case: Accuracy", "old"), {"case": make_record(ACCURACY, 0.5)}
    expected = template.format("case: Accuracy", "\n| | Accuracy |\n|---|---|\n| row | 50.0% |\n")
    assert render_page(unchanged + page, records) == unchanged + expected
    assert render_page(expected, records) == expected


def test_options_take_the_type_of_their_default():
    def measure_example(context, seeds=3, blocks=(4,), tuning=False): ...

    options = parse_options(measure_example, ["seeds=1", "blocks=1,2", "tuning=false"])
    assert options == {"seeds": 1, "blocks": [1, 2], "tuning": False}
    for assignment in "seeds=many", "unknown=1":
        with pytest.raises(BenchmarkError, match=assignment.partition("=")[0]):
            parse_options(measure_example, [assignment])


def test_quick_run_stores_no_record(tmp_path):
    arguments = [
        "run",
        "null",
        "--worker",
        "null",
        "--quick",
        "--records",
        str(tmp_path / "stored"),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmarks.__main__.disable_warnings", lambda: None)
        assert main(arguments) == main([*arguments, "--output", str(tmp_path / "new")]) == 0
    assert not read_records(tmp_path / "stored")
    assert len(read_records(tmp_path / "new")["null"].measurements) == 36


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_function_imports(case):
    try:
        assert callable(case.load_function())
    except ModuleNotFoundError as error:
        if error.name.startswith(("inion", "benchmarks", "devtools")):
            raise
        pytest.skip(f"needs {error.name}")


def test_documented_tables_name_registered_cases():
    pages = (Path(__file__).parents[1] / "docs").glob("*.md")
    text = "".join(path.read_text(encoding="utf-8") for path in pages)
    names = {name for match in TABLE_PATTERN.finditer(text) for name in match["cases"].split()}
    assert names and names <= {case.name for case in CASES}
    assert not re.search(r"python benchmarks/", text)


def test_reference_comparison_separates_values_from_wording():
    expected = {"confidence": [0.5, float("nan")], "reason": ["", "old"]}
    reworded = {"confidence": [0.5 + 5e-8, float("nan")], "reason": ["", "new"]}
    assert compare_tables(expected, reworded) == ([], {("old", "new")})
    for change in (
        {"confidence": [0.5 + 2e-7, float("nan")]},
        {"reason": ["", ""]},
        {"reason": [""]},
    ):
        assert compare_tables(expected, expected | change).values
