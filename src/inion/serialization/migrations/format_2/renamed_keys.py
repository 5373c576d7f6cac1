"""The format 3 key of each format 2 key that was renamed."""

RECORD_NAMES = {
    "attention": "latency_tracker",
    "baseline": "quality_baseline",
    "confidence": "temperature_scaler",
    "watch": "quality_monitor",
}
RECORD_KEYS: dict[str, dict[str, str]] = {
    "paradigm": {
        "window": "window_seconds",
        "lead": "padding_seconds",
        "tail": "post_window_seconds",
        "band": "passband_hz",
        "flickers": "is_vep",
        "coded": "is_code_modulated",
        "phase_locked": "is_phase_locked",
        "tiled": "has_fixed_length_epochs",
        "by_person": "is_subject_level",
        "precut_epochs": "has_precropped_epochs",
        "any_lead": "accepts_any_single_channel",
        "stages": "sleep_stages",
        "commands": "issues_commands",
        "adapts": "supports_adaptation",
        "classes": "default_classes",
        "longest_wait": "max_window_seconds",
        "metric": "primary_metric",
        "members": "ensemble_members",
        "cold_start": "zero_calibration_members",
        "presets": "method_presets",
    },
    "stimulus": {},
    "task": {
        "first": "start_sample",
        "n_lead": "n_padding_samples",
        "stops": "decision_lengths",
        "idle": "has_idle_class",
        "accuracy": "target_accuracy",
        "classes": "standard_classes",
    },
    "baseline": {
        "lengths": "window_lengths",
        "centre": "feature_median",
        "spread": "feature_std",
        "floor": "power_floor",
        "least_spread": "min_std",
    },
    "confidence": {
        "scale": "inverse_temperature",
        "threshold": "stopping_threshold",
        "expected_accuracy": "validation_accuracy",
        "expected_seconds": "validation_seconds",
        "rest_level": "idle_logit",
        "expected_auroc": "validation_auroc",
    },
    "watch": {
        "edges": "band_edges_hz",
        "drift": "mean_deviation",
        "recent": "mean_covariance",
        "swap_share": "swap_misfit_fraction",
        "n_seen": "n_trials",
        "gathered": "baseline_covariances",
    },
    "attention": {
        "delays": "candidate_latencies",
        "belief": "log_posterior",
        "delay": "latency",
        "resting": "idle_probability",
        "may_overrule": "can_override_class",
        "is_new": "is_first_trial",
    },
}
MODEL_KEYS = {
    "array_channels": "array_ch_names",
    "array_start": "array_start_seconds",
    "covariance": "channel_covariance",
    "watch": "quality_monitor",
    "attention": "latency_tracker",
    "log_base_rates": "log_class_priors",
}

_RECENTRING_KEYS = {
    "memory": "ema_window",
    "restoring": "class_bias_correction",
    "fading": "class_bias_decay",
    "absorbed_scores": "absorbed_class_bias",
    "rest_weight": "pre_trial_weight",
}
STATE_KEYS = {
    "riemann": _RECENTRING_KEYS,
    "smr": _RECENTRING_KEYS
    | {"leads": "channel_indices", "labelled_trials": "labelled_statistics"},
    "toeplitz": {
        "memory": "ema_window",
        "n_trials_of_use": "n_unlabelled_trials",
        "refit_every": "refit_interval",
    },
    "staging": {
        "epochs_remembered": "ema_window",
        "least_probability": "min_probability",
        "log_stage_shares": "log_class_priors",
    },
    "spectral": {
        "unforeseen_response": "unmodelled_response_fraction",
        "sums": "sufficient_statistics",
        "calibrated": "is_calibrated",
    },
}
_TRANSFER_KEYS = {
    "rate": "learning_rate",
    "batch": "batch_size",
    "decay": "weight_decay",
    "smoothing": "label_smoothing",
    "high": "lowpass_hz",
}
SETTING_KEYS = {
    "auto": {"budget": "budget_seconds", "shipped": "use_builtin_weights"},
    "eegpt": _TRANSFER_KEYS,
    "sjepa": _TRANSFER_KEYS,
}

SESSION_KEYS = {"means": "class_means", "counts": "class_counts"}
TRIAL_KEYS = {
    "X": "samples",
    "number": "index",
    "decision": "predicted_class",
    "shares": "soft_label",
    "allowed": "allowed_classes",
}
TRIAL_HISTORY_KEYS = {
    "cued": "sessions",
    "used": "unlabelled_trials",
    "n_used": "n_unlabelled_trials",
    "weight": "session_weight",
}

ENCODER_KEYS = {"rows": "channel_indices", "preparation": "preprocessing"}
PREPROCESSING_KEYS = {
    "low": "highpass_hz",
    "high": "lowpass_hz",
    "whitening": "preemphasis_hz",
    "amplitude": "target_rms",
    "fewest_to_rereference": "min_reference_channels",
    "notch_below": "max_notch_seconds",
    "low_pass_reach": "lowpass_half_width_seconds",
}
TRAINING_HISTORY_KEYS = {"best": "best_validation_index"}
CHECKPOINT_KEYS = {"best": "best_weights", "objective": "weights"}
