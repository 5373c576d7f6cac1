"""Metrics, with their units, display formats and regression tolerances."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

HIGHER, LOWER, NEITHER = 1, -1, 0  # which direction is an improvement


class Metric(NamedTuple):
    name: str
    unit: str = ""
    format_spec: str = ".0f"
    direction: int = NEITHER
    absolute_tolerance: float = 0.0  # in `unit`
    relative_tolerance: float = 0.0
    depends_on_hardware: bool = False


class Estimate(NamedTuple):
    """A value with a 95% interval that the case has computed itself."""

    value: float
    low: float
    high: float


# A case yields a row label and each metric's value: a number, an `Estimate`, or one number per
# subject or seed. Values are fractions, seconds and bytes; `UNIT_SCALES` converts them.
Values = Mapping[Metric, Any]
Rows = Iterator[tuple[str, Values]]
UNIT_SCALES = {"%": 100.0, "ms": 1e3, "MB": 1e-6}


def make_percentage(name: str, direction: int = HIGHER) -> Metric:
    return Metric(name, "%", ".1f", direction, absolute_tolerance=1.0)


def make_score(name: str, direction: int = HIGHER) -> Metric:
    """Define a metric on a scale of 0 to 1, where a point is 0.01."""
    return Metric(name, "", ".3f", direction, absolute_tolerance=0.01)


def make_rate(
    name: str, unit: str = "", format_spec: str = ".2f", direction: int = LOWER
) -> Metric:
    return Metric(name, unit, format_spec, direction, relative_tolerance=0.04)


def make_cost(name: str, unit: str, format_spec: str = ".2f", direction: int = LOWER) -> Metric:
    """Define a time, a memory size or a speedup. Timings vary by up to 20% between runs."""
    return Metric(name, unit, format_spec, direction, 0.0, 0.2, depends_on_hardware=True)


ACCURACY = make_percentage("Accuracy")
BALANCED_ACCURACY = make_percentage("Balanced accuracy")
CONFIDENT_ERRORS = make_percentage("Confident errors", LOWER)
AGREEMENT = make_percentage("Same decisions")
AUROC = make_score("AUROC")
KAPPA = make_score("Kappa")
CALIBRATION_ERROR = make_score("Calibration error", LOWER)
CONFIDENCE = Metric("Mean confidence", "", ".2f")
ITR = make_rate("Bits/min", "", ".0f", HIGHER)
WINDOW = Metric("Mean window", "s", ".2f")
INION_TIME = make_cost("Inion", "ms")
PEER_TIME = make_cost("Peer", "ms", direction=NEITHER)
SPEEDUP = make_cost("Ratio", "×", ".1f", HIGHER)
CPU_TIME = make_cost("CPU time", "s")
PEAK_MEMORY = make_cost("Peak memory", "MB", ".0f")
MEDIAN_TIME = make_cost("Median", "ms")
P99_TIME = make_cost("99th percentile", "ms")
OUTPUT_ERROR = Metric("Output difference", "", ".0e")

# By the columns of `Evaluation.summary`.
SUMMARY_METRICS = {
    "itr": ITR,
    "accuracy": ACCURACY,
    "seconds": WINDOW,
    "balanced_accuracy": BALANCED_ACCURACY,
    "auroc": AUROC,
    "kappa": KAPPA,
    "sensitivity": make_percentage("Sensitivity"),
    "specificity": make_percentage("Specificity"),
    "false_commands": make_percentage("False commands", LOWER),
    "coverage": make_percentage("Coverage"),
    "calibration_error": CALIBRATION_ERROR,
    "p_permutation": Metric("Permutation p", "", ".3f"),
}


def extract_estimates(summary_row: Mapping[str, Any], *columns: str) -> Values:
    """Return those `columns` that a row of `Evaluation.summary` has, with their intervals."""
    nan = float("nan")
    return {
        SUMMARY_METRICS[name]: Estimate(
            summary_row[name], *(summary_row.get(f"{name}_{end}", nan) for end in ("low", "high"))
        )
        for name in columns
        if name in summary_row
    }


def compare_times(inion_seconds: float, peer_seconds: float) -> dict[Metric, float]:
    speedup = peer_seconds / inion_seconds
    return {INION_TIME: inion_seconds, PEER_TIME: peer_seconds, SPEEDUP: speedup}
