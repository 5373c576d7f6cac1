"""Figures as functions. Each returns a Matplotlib `Figure`, and none opens a window."""

from inion.evaluation.figures.encoder_plots import (
    channel_similarity,
    fit_power_law,
    pretraining_curves,
    scaling_law,
)
from inion.evaluation.figures.model_plots import attention, bgmix_trials, features, spatial_patterns
from inion.evaluation.figures.score_plots import confusion, curves, people, reliability, use
from inion.evaluation.figures.signal_plots import hypnogram, patterns, responses
from inion.evaluation.figures.style import save

__all__ = [
    "attention",
    "bgmix_trials",
    "channel_similarity",
    "confusion",
    "curves",
    "features",
    "fit_power_law",
    "hypnogram",
    "patterns",
    "people",
    "pretraining_curves",
    "reliability",
    "responses",
    "save",
    "scaling_law",
    "spatial_patterns",
    "use",
]
