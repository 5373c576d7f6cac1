"""The state of each covariance method of format 1."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

State = dict[str, Any]

# By paradigm: band edges, parts of the window, filter order, and seconds of a burst.
_PRESETS: dict[str, tuple[tuple[float, ...], int, int, float]] = {
    "mi": ((4, 8, 10, 12, 15, 19, 24, 32), 2, 2, 0.0),
    "state": ((1, 4, 8, 10, 13, 20, 30, 45), 1, 4, 0.0),
    "sleep": ((0.5, 2, 4, 6, 8, 11, 15, 20, 30), 1, 4, 2.0),
    "erp": ((1.0, 15.0), 1, 2, 0.0),
    "ssvep": ((4, 45), 1, 2, 0.0),
}


def _migrate_linear(old_state: State, task: State, bands: list[list[float]], order: int) -> State:
    bands = [band for band in bands if band[0] < 0.4 * task["sfreq"]]
    step = int(task["sfreq"] / (2.8 * max(high for _, high in bands)))
    return {
        "bands": bands,
        "filter_order": order,
        "decimation": max(min(step, task["stops"][-1] // 16), 1),
        "spatial_filters": old_state["mixing_"],
        "coefficients": old_state["weights_"],
        "intercepts": old_state["intercepts_"],
    }


def _migrate_riemann(old_state: State, settings: State) -> State:
    task = settings["task"]["fields"]
    paradigm = task["paradigm"]["$paradigm"]
    edges, n_parts, order, bursts = _PRESETS[paradigm]
    frequencies = sorted({stimulus["fields"]["frequency"] for stimulus in task["stimuli"]})
    bands = [[0.96 * f, 1.04 * f] for f in frequencies] + [list(band) for band in pairwise(edges)]
    bands = bands if paradigm == "erp" else settings["bands"] or bands
    return _migrate_linear(old_state, task, bands, order) | {
        "n_parts": settings["n_parts"] or n_parts,
        "burst_seconds": bursts,
        "reference_whiteners": old_state["whiteners_"],
        "prototypes": old_state.get("prototypes_"),
        "prototype_shrinkage": 0.05,
        "response_filters": None,
        "mean_tangent_vector": None,
        "n_calibration_trials": 0,
        "class_scores": None,
        "absorbed_scores": None,
        "reference_weight": 36.0,
        "restoring": 1.3,
        "fading": 0.03,
        "rest_weight": 0.0,
        "memory": 60,
    }


def _migrate_toeplitz(old_state: State, settings: State) -> State:
    unknown = dict.fromkeys(("class_means", "class_counts", "lagged_covariances", "response_prior"))
    constants: State = {
        "artefact_shrinkage": 3.0,
        "memory": 2400,
        "refit_every": 6,
        "n_trials_of_use": 0,
    }
    constants |= {"latency_prior": [1.0], "latency_sharpness": 1.0}
    return (
        _migrate_linear(old_state, settings["task"]["fields"], [[1.0, 15.0]], 2)
        | constants
        | unknown
    )


STATES: dict[str, Callable[[State, State], State]] = {
    "riemann": _migrate_riemann,
    "toeplitz": _migrate_toeplitz,
}
