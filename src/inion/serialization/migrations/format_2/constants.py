"""The values that format 2 took from the source code. They must never change."""

import math
from typing import Any

# Defaults of keys that a file may omit, under their format 2 names.
RECORD_DEFAULTS: dict[str, dict[str, Any]] = {
    "task": {
        "stimuli": [],
        "idle": False,
        "accuracy": None,
        "line_frequencies": [50.0, 60.0],
        "classes": [],
    },
    "confidence": {
        "threshold": 1.0,
        "expected_accuracy": None,
        "expected_seconds": None,
        "rest_level": None,
        "is_fitted": True,
        "is_at_chance": False,
        "expected_auroc": None,
        "class_weights": None,
    },
    "baseline": {"floor": 0.003, "least_spread": 0.2},
    "watch": {
        "baseline": None,
        "drift": 0.0,
        "recent": 0.0,
        "suspected_swap": [0, 0],
        "swap_share": 0.0,
        "n_seen": 0,
        "gathered": [],
    },
    "attention": {"delay": 0, "resting": 0.05, "may_overrule": True, "is_new": True},
}
MODEL_DEFAULTS = {
    "watch": None,
    "attention": None,
    "log_base_rates": None,
    "reference": "",
    "adapts_by_default": False,
    "patterns": None,
}
OPTION_DEFAULTS = dict.fromkeys(("accuracy", "settings", "sfreq", "ch_names", "adapt", "target"))
_TWO_STAGE_SETTINGS = {
    "random_state": 0,
    "recipe": "default",
    "augmentation": None,
    "steps": None,
    "copies": None,
}
_TRANSFER_SETTINGS = {
    "random_state": 0,
    "head": "auto",
    "scratch": "inion",
    "strategy": "auto",
    "epochs": 30,
    "patience": 10,
    "rate": 0.001,
    "batch": 32,
    "decay": 0.01,
    "smoothing": 0.0,
    "C": None,
    "high": None,
    "device": "auto",
    "precision": "auto",
}
SETTING_DEFAULTS: dict[str, dict[str, Any]] = {
    "auto": {"random_state": 0, "budget": 0.0, "shipped": True},
    "fbcca": {"n_bands": 5, "n_harmonics": 5},
    "etrca": {"n_bands": 5},
    "response": {},
    "riemann": {"bands": None, "n_parts": None, "n_delays": 0, "shrinkage": 0.001, "C": None},
    "smr": {},
    "spectral": {"n_harmonics": 3},
    "toeplitz": {"shrinkage": 0.3},
    "tdca": {"n_bands": 5, "n_harmonics": 5, "n_delays": 5, "n_components": 8},
    "staging": {},
    "connectivity": {"C": 30.0},
    "aetf": _TWO_STAGE_SETTINGS | {"n_layers": 2, "student": False},
    "eegnet": _TWO_STAGE_SETTINGS,
    "shallow": _TWO_STAGE_SETTINGS,
    "deep": _TWO_STAGE_SETTINGS,
    "eegpt": _TRANSFER_SETTINGS
    | {
        "size": "tiny2",
        "spatial_filter": "adaptive",
        "filter_channels": None,
        "align": True,
        "stride": None,
        "dropout": 0.5,
        "stem_kernel": 15,
        "stem_dropout": 0.25,
    },
    "sjepa": _TRANSFER_SETTINGS | {"n_filters": 4, "pooled": None},
}

# Thresholds that move into a configuration record: format 2 key, then format 3 key and default.
CONFIG_KEYS: dict[str, dict[str, tuple[str, Any]]] = {
    "watch": {
        "memory": ("ema_window", 12),
        "least_fault": ("min_fault_log_ratio", 1.6),
        "fault_spreads": ("fault_z_threshold", 5.0),
        "swap_gain": ("min_swap_log_ratio", 0.35),
        "swap_doubts": ("swap_uncertainty_curve", [[0, 0.05, 0.5, 0.7], [0, 0.22, 0.3, 0.7]]),
        "swap_ruled_out": ("swap_exclusion_fraction", 1.0),
        "usual_deviation": ("deviation_tolerance", 2.5),
        "usual_drift": ("drift_tolerance", 0.6),
        "unrepaired_trust": ("unrepaired_quality_scores", [0.1, 0.3]),
        "least_trust": ("min_quality_score", 0.12),
        "sure": ("high_confidence", 0.9),
        "swap_ceiling": ("swap_max_confidence", 0.89),
    },
    "attention": {
        "hazard": ("transition_probability", 0.01),
        "sure": ("high_confidence", 0.9),
        "tolerance": ("high_confidence_tolerance", 0.1),
        "unsure_tolerance": ("low_confidence_tolerance", 0.8),
        "credit": ("missing_sample_bonus", 3.0),
        "most_evidence": ("max_log_evidence", 9.0),
        "surely_resting": ("idle_thresholds", [0.99999, 0.999]),
        "first_margin": ("first_trial_margin", 2.0),
        "evidence_weight": ("evidence_weight", 0.7),
        "moving_odds": ("latency_switch_odds", 20.0),
        "rest_memory": ("idle_update_weights", [0.02, 0.5, 0.45]),
    },
}

# Format 2 keys of heuristics that no longer exist.
REMOVED_KEYS = {
    "watch": ("learning_trust",),
}

# Thresholds that format 2 did not store, under their format 3 keys.
ADDED_CONFIG: dict[str, dict[str, Any]] = {
    "watch": {
        "$record": "quality_config",
        "band_power_z_scale": 3.0,
        "valid_fraction_exponent": 2.0,
        "swap_max_channels": 4,
        "n_baseline_trials": 16,
        "min_reported_quality_score": 0.4,
    },
    "attention": {"$record": "latency_config", "idle_state_threshold": 0.3},
}
POLICY = {
    "$record": "policy_config",
    "min_command_confidence": 2 / 3,
    "max_dynamic_confidence": 0.9,
    "prior_uniform_weight": 0.05,
    "control_time_constant_seconds": 0.3,
    "selection": {
        "$record": "selection_config",
        "high_confidence": 0.9,
        "idle_prior_odds": 0.05,
        "min_idle_odds": 1.8,
        "min_log_evidence": math.log(5),
        "max_evidence_deficit": 1.0,
        "max_flashes": 1000,
        "n_correctable_selections": 4,
        "refractory_seconds": 0.12,
        "effect_sizes": (0.4, 0.7, 1.0, 1.3, 1.6, 1.9, 2.2, 2.5, 2.9, 3.5),
        "effect_size_weights": (3, 4, 4, 4, 3, 2, 2, 1, 0.5, 0.5),
        "effect_size_normaliser": 24.0,
    },
    "self_paced": {
        "$record": "self_paced_config",
        "max_log_evidence": 12.0,
        "false_alarm_correction": 40.0,
        "release_log_evidence": 1.5,
    },
}
ADDED_STATE: dict[str, dict[str, Any]] = {
    "spectral": {"min_update_confidence": 0.9, "update_decay": 0.99, "min_update_trials": 8},
    "response": {
        "adaptation": {
            "$record": "response_adaptation_config",
            "max_trials": 120,
            "min_refit_trials": 24,
            "calibration_decay": 0.99,
            "min_calibration_weight": 0.25,
            "min_class_weight_cap": 3.0,
            "min_soft_label": 0.05,
            "min_command_probability": 0.5,
            "initial_inverse_temperature": 0.6,
            "warmup_trials": 10.0,
            "confidence_window": 12,
            "reference_confidence": 0.9,
            "length_exponent": 0.2,
            "stopping_threshold": 0.95,
            "evidence_scale": 0.5,
            "max_hypotheses": 4,
            "min_hypothesis_probability": 0.002,
        },
        "label_search": {
            "$record": "label_search_config",
            "n_features": 80,
            "response_variance": 0.04,
            "n_components": 2,
            "beam_width": 12,
            "max_agreement": 0.6,
            "n_refined": 3,
            "n_branches": 2,
            "n_folds": 6,
            "pruning_threshold": 40.0,
            "restart_shifts_seconds": (
                0.02,
                -0.02,
                0.04,
                -0.04,
                0.01,
                -0.01,
                0.03,
                -0.03,
                0.06,
                -0.06,
            ),
        },
    },
}
