"""The evaluation protocol: candidates, trials, folds and leakage checks."""
