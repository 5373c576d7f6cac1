"""What disabling each heuristic costs, as paired differences per subject or session."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.accuracy import ablation_protocols as protocols
from benchmarks.accuracy.faults import REJECTED
from benchmarks.accuracy.trials import is_confident_error, is_correct
from benchmarks.harness.context import Context, select_entries
from benchmarks.harness.metrics import ACCURACY, CONFIDENT_ERRORS, Metric, Rows
from inion.methods.vep.response.history import compute_labelling_weights
from inion.preprocessing.interpolation import compute_interpolation_matrices

COMMAND_CONFIDENCE = 2 / 3
QUALITY = "inion.quality.monitor.QualityConfig"
LATENCY = "inion.pipeline.latency_tracking.LatencyConfig"
TRACKER = "inion.pipeline.latency_tracking.LatencyTracker"
ADAPTATION = "inion.methods.vep.response.adaptation_config.AdaptationConfig"
RESPONSE = "inion.methods.vep.response.response_model"
SEARCH = "inion.methods.vep.response.label_search.LabelSearch"
RECENTRING = "inion.methods.riemannian.recentring.RecentringMethod"
PREPROCESSOR = "inion.pipeline.preprocessor"


def is_error(table: pd.DataFrame) -> pd.Series:
    """A rejected trial is no error."""
    return ~is_correct(table) & (table["reason"] == "")


# By name: the unit, and the value of each trial.
MEASURES: dict[str, tuple[str, Callable[[pd.DataFrame], pd.Series]]] = {
    ACCURACY.name: ("%", is_correct),
    "Errors": ("%", is_error),
    "Wrong commands": ("%", lambda t: is_error(t) & (t["confidence"] >= COMMAND_CONFIDENCE)),
    CONFIDENT_ERRORS.name: ("%", is_confident_error),
    REJECTED.name: ("%", lambda t: t["reason"] != ""),
    "Mean window": ("ms", lambda t: t["seconds"]),
}


class Ablation(NamedTuple):
    protocol: str  # a key of `PROTOCOLS`
    # By the dotted name of a configuration field or, without one, of a function: the value or
    # function that disables the heuristic
    replacements: dict[str, Any]

    @contextmanager
    def disable_heuristic(self) -> Iterator[None]:
        """Make every model use the replacements, whatever it has stored."""
        with ExitStack() as stack:
            for target, value in self.replacements.items():
                replacement = value if callable(value) else mock.PropertyMock(return_value=value)
                stack.enter_context(mock.patch(target, replacement))
            yield


def interpolate_without_residual(*arguments: Any) -> tuple[np.ndarray, np.ndarray]:
    mean, residual = compute_interpolation_matrices(*arguments)
    return mean, np.zeros_like(residual)


ABLATIONS = {
    "robust-weight": Ablation("graz-muscle-bursts", {f"{QUALITY}.deviation_tolerance": 1e9}),
    "band-power": Ablation("graz-muscle-bursts", {f"{QUALITY}.band_power_z_scale": math.inf}),
    "covariate-shift": Ablation("graz-half-gain", {f"{QUALITY}.drift_tolerance": 1e9}),
    "prior-shrinkage": Ablation(
        "graz-half-gain",
        {"inion.pipeline.posterior._apply_quality_score": lambda _, logits, score: score * logits},
    ),
    "missing-data-discount": Ablation("graz-noisy", {f"{QUALITY}.valid_fraction_exponent": 0}),
    "stochastic-imputation": Ablation(
        "graz-noisy",
        {f"{PREPROCESSOR}.compute_interpolation_matrices": interpolate_without_residual},
    ),
    "line-noise": Ablation(
        "graz-line-noise", {f"{PREPROCESSOR}.remove_drifting_line_noise": lambda X, *_: X}
    ),
    "clipping": Ablation("graz-clipped", {f"{PREPROCESSOR}.is_clipped": lambda X: False}),
    "unrepaired-discount": Ablation(
        "keypad-half-noisy", {f"{QUALITY}.unrepaired_quality_scores": (1, 1)}
    ),
    "reject-option": Ablation("graz-muscle", {f"{QUALITY}.min_quality_score": 0}),
    "swap-repair": Ablation("physionet-swap", {f"{QUALITY}.min_swap_log_ratio": math.inf}),
    "swap-discount": Ablation("graz-swap", {f"{QUALITY}.swap_uncertainty_curve": ((0, 1), (0, 0))}),
    "swap-cap": Ablation("graz-swap", {f"{QUALITY}.swap_max_confidence": 1}),
    "latency-transition": Ablation("keypad-jump", {f"{LATENCY}.transition_probability": 1e-12}),
    "latency-wait": Ablation("keypad-first", {f"{TRACKER}.is_latency_ambiguous": lambda *_: False}),
    "first-trial-margin": Ablation("keypad-first", {f"{LATENCY}.first_trial_margin": 0}),
    "missing-sample-bonus": Ablation("keypad-first", {f"{LATENCY}.missing_sample_bonus": 0}),
    "latency-robustness": Ablation(
        "keypad-aetf",
        {
            f"{LATENCY}.evidence_weight": 1,
            f"{LATENCY}.max_log_evidence": 1e9,
            f"{LATENCY}.latency_switch_odds": 1,
        },
    ),
    "dead-band": Ablation(
        "keypad",
        {f"{TRACKER}.apply_posterior": lambda _, __, posterior: posterior.class_probabilities},
    ),
    "idle-smoothing": Ablation("keypad-idle", {f"{LATENCY}.idle_update_weights": (0.05, 0, 0)}),
    "idle-hysteresis": Ablation("keypad-idle", {f"{LATENCY}.idle_thresholds": (0.99999, 0.99999)}),
    "annealing": Ablation(
        "cvep-zero-calibration", {f"{ADAPTATION}.initial_inverse_temperature": 1}
    ),
    "length-temperature": Ablation("cvep-zero-calibration", {f"{ADAPTATION}.length_exponent": 0}),
    "confidence-temperature": Ablation(
        "keypad-idle-start", {f"{ADAPTATION}.reference_confidence": 1e-9}
    ),
    "overdispersion": Ablation(
        "keypad-zero-calibration", {f"{RESPONSE}.estimate_variance_inflation": lambda *_: 1.0}
    ),
    "forgetting": Ablation("keypad-other-subject", {f"{ADAPTATION}.calibration_decay": 1}),
    "restarts": Ablation(
        "keypad-after-idle-start", {f"{SEARCH}._make_restart_proposal": lambda *args: args[2]}
    ),
    "refinement": Ablation(
        "keypad-early-start", {f"{SEARCH}._refine_labelling": lambda _, labelling: labelling}
    ),
    "untrained-component": Ablation(
        "keypad-after-idle-start",
        {
            f"{RESPONSE}.compute_labelling_weights": lambda evidence, _, config: (
                compute_labelling_weights(evidence, math.inf, config)
            )
        },
    ),
    "class-cap": Ablation("keypad-repeated-key", {f"{ADAPTATION}.min_class_weight_cap": 1e6}),
    "pre-trial-signal": Ablation(
        "physionet-single-class",
        {"inion.methods.riemannian.smr.SensorimotorRhythm.context_seconds": 0},
    ),
    "class-bias": Ablation("graz-single-class", {f"{RECENTRING}.class_bias_correction": 0}),
    "class-bias-gain": Ablation("graz-single-class", {f"{RECENTRING}.class_bias_correction": 1}),
    "class-bias-decay": Ablation("graz-later-sessions", {f"{RECENTRING}.class_bias_decay": 0}),
}


def score_runs(runs: list[protocols.Run]) -> np.ndarray:
    """Return the mean of each of `MEASURES`, with the shape `(n_measures, n_runs)`."""
    tables = [run() for run in runs]
    return np.array([[score(table).mean() for table in tables] for _, score in MEASURES.values()])


def measure_ablations(context: Context, heuristics: tuple[str, ...] = tuple(ABLATIONS)) -> Rows:
    """Disable each heuristic alone, on a protocol that exercises it: ablated minus complete."""

    @cache
    def run_complete(protocol: str) -> tuple[list[protocols.Run], np.ndarray]:
        runs = protocols.PROTOCOLS[protocol](context)
        return runs, score_runs(runs)

    for name, ablation in select_entries(heuristics, ABLATIONS).items():
        runs, complete = run_complete(ablation.protocol)
        with ablation.disable_heuristic():
            differences = score_runs(runs) - complete
        values = {}
        for (measure, (unit, _)), samples in zip(MEASURES.items(), differences, strict=True):
            values[Metric(measure, unit, ".1f")] = samples
            values[Metric(f"{measure}, standard error", unit, ".1f")] = pd.Series(samples).sem()
        yield f"{name}, on {ablation.protocol}", values
