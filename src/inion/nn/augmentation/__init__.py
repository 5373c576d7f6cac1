"""Data augmentation for labelled trials."""
