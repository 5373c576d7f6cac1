"""The state of each SSVEP method of format 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

State = dict[str, Any]


def _migrate_fbcca(old: State, settings: State) -> State:
    bank = {"subband_step": 6.0, "subband_top": 90.0, "subband_decibels": [0.5, 3, 40]}
    return bank | {"subband_weights": [1.25, 0.25]}


def _migrate_templates(old: State, settings: State) -> State:
    return _migrate_fbcca(old, settings) | {
        "class_means": old["means_"],
        "filters": old["filters_"],
    }


def _migrate_spectral(old: State, settings: State) -> State:
    return {
        "spatial_filters": old["mixing_"],
        "noise_covariance": old["usual_noise_"],
        "response_covariance": old["response_"],
        "sums": None,
        "calibrated": old["calibrated_"],
        "neighbourhood": [5.0, 3, 16],
        "unforeseen_response": 0.05 if old["calibrated_"] else 0.5,
        "noise_prior_weight": 3,
    }


def _migrate_response(old: State, settings: State) -> State:
    return {
        "spatial_filters": old["mixing_"],
        "whitening_filter": old["whitening_"],
        "templates": old["templates_"],
        "whitened_rms": old["rms_"],
        "stimuli": old["stimuli_"],
        "population": old["people_"],
        "log_weights": np.zeros(1),
        "class_bases": None,
        "loose_prior": False,
        "population_sources": None,
        "history": {"cued": [], "used": [], "n_used": 0, "weight": 1.0, "labellings": []},
        "noise_prior_seconds": None,
        "canonical_settings": None,
        "latency_jitter": 0.004,
        "gain_spread": 0.35,
        "nuisance_damping": 3.0,
        "line_noise_threshold": 6.0,
        "autoregression_seconds": 0.05,
    }


STATES: dict[str, Callable[[State, State], State]] = {
    "fbcca": _migrate_fbcca,
    "etrca": _migrate_templates,
    "tdca": _migrate_templates,
    "spectral": _migrate_spectral,
    "response": _migrate_response,
}
