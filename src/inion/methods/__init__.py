"""Estimators on arrays `(n_trials, n_channels, n_times)`; `registry` maps names to them."""
