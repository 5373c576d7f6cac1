"""Cross-validation within the training set: folds, temperature scaling and stopping thresholds."""
