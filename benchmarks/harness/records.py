"""The JSON record of one run of a case, and the comparison of two records."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from benchmarks.harness.context import ROOT
from benchmarks.harness.metrics import UNIT_SCALES, Estimate, Metric

RECORDS_DIRECTORY = ROOT / "benchmarks" / "records"


@dataclass(frozen=True)
class Measurement:
    row: str
    metric: Metric
    value: float | None  # in the metric's unit; None where undefined
    interval: list[float] | None = None  # 95%
    samples: list[float] | None = None  # per subject or seed

    def format_value(self) -> str:
        if self.value is None:
            return ""
        separator = "" if self.metric.unit in ("", "%", "×") else " "
        return f"{self.value:,{self.metric.format_spec}}{separator}{self.metric.unit}"


@dataclass(frozen=True)
class Record:
    case: str
    commit: str
    hardware: str
    used_for_tuning: bool  # whether any default was chosen on the case's test data
    simulated: bool
    quick: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # overrides of the case's defaults
    measurements: list[Measurement] = field(default_factory=list)


def build_measurement(row: str, metric: Metric, values: Any) -> Measurement:
    """Convert to the metric's unit. Several values give their mean and a Student's t interval."""
    scaled = UNIT_SCALES.get(metric.unit, 1.0) * np.atleast_1d(np.asarray(values, float))
    bounds, samples = np.array([np.nan]), None
    if isinstance(values, Estimate):
        value, bounds = scaled[0], scaled[1:]
    else:
        value = scaled.mean()
    if not np.isfinite(value):
        return Measurement(row, metric, None)
    if not isinstance(values, Estimate) and (count := len(scaled)) > 1:
        margin = stdtrit(count - 1, 0.975) * scaled.std(ddof=1) / np.sqrt(count)
        bounds, samples = value + np.array([-margin, margin]), scaled.tolist()
    interval = bounds.tolist() if np.isfinite(bounds).all() else None
    return Measurement(row, metric, float(value), interval, samples)


def get_commit() -> str:
    """Return the commit, with `-dirty` if code is modified; outside a clone, `BENCHMARK_COMMIT`."""
    if not (ROOT / ".git").exists():
        return os.environ.get("BENCHMARK_COMMIT", "unknown")
    code_paths = "src", "devtools", "benchmarks", ":!benchmarks/records"
    commit, changes = (
        subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()
        for arguments in (("rev-parse", "--short", "HEAD"), ("status", "--porcelain", *code_paths))
    )
    return commit + "-dirty" * bool(changes)


def describe_hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    description = f"{names[0] if names else platform.machine()}, {count} cores"
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        description += f", {torch.cuda.get_device_name()}"
    return description


def write_record(record: Record, directory: Path) -> None:
    """Write `CASE.json`, with one measurement per line so that diffs are readable."""
    lines = [
        json.dumps(vars(item) | {"metric": item.metric._asdict()}, ensure_ascii=False)
        for item in record.measurements
    ]
    header = json.dumps(asdict(record) | {"measurements": []}, indent=1).removesuffix("]\n}")
    directory.mkdir(parents=True, exist_ok=True)
    text = header + "\n  " + ",\n  ".join(lines) + "\n ]\n}\n"
    (directory / f"{record.case}.json").write_text(text, encoding="utf-8")


def read_records(directory: Path) -> dict[str, Record]:
    records = {}
    for path in sorted(directory.glob("*.json")):
        fields = json.loads(path.read_text(encoding="utf-8"))
        fields["measurements"] = [
            Measurement(**item | {"metric": Metric(**item["metric"])})
            for item in fields["measurements"]
        ]
        records[fields["case"]] = Record(**fields)
    return records


def find_regressions(stored: Record, new: Record) -> Iterator[str]:
    """Describe each stored value that `new` lacks, or misses by more than its tolerance.

    Times and memory sizes are compared only between records of the same hardware.
    """
    if (new.quick, new.options) != (stored.quick, stored.options):
        yield f"not comparable: quick={new.quick}, options={new.options}"
        return
    current = {(item.row, item.metric.name): item for item in new.measurements}
    for old in stored.measurements:
        metric, item = old.metric, current.get((old.row, old.metric.name))
        is_other_hardware = metric.depends_on_hardware and new.hardware != stored.hardware
        if old.value is None or not metric.direction or is_other_hardware:
            continue
        tolerance = metric.absolute_tolerance + metric.relative_tolerance * abs(old.value)
        if item is None or item.value is None:
            yield f"{old.row}: {metric.name} is missing"
        elif metric.direction * (old.value - item.value) > tolerance + 1e-9:
            yield f"{old.row}: {metric.name} is {item.format_value()}, was {old.format_value()}"
