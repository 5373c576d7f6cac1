"""Training objectives, supervised and self-supervised."""
