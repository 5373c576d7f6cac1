"""The experiments of the three papers, built on `pretrain` and `evaluate`."""

from inion.evaluation.recipes.catalogue import RECIPES, run_recipe

__all__ = ["RECIPES", "run_recipe"]
