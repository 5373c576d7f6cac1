"""S-JEPA (Guetschel et al. 2024): example lengths, mask sizes, heads and strategies."""

from itertools import product

from inion.evaluation import figures
from inion.evaluation.recipes.study import RecipeResult, Study

_HEADS = {"pre-local": 15, "post-local": 5, "contextual": 1}  # epochs of a reduced run
# The paper's patience. It states neither a limit on the epochs nor a learning rate.
_FINE_TUNING = {"pooled": False, "patience": 50, "epochs": 500, "rate": 1e-3}
_GRID = list(product((1, 4, 16), (0.4, 0.6, 0.8)))
_REDUCED_GRID = [(1, 0.6), (4, 0.4), (4, 0.8), (16, 0.6)]


def run_grid(study: Study) -> RecipeResult:
    """Compare every encoder with every head and strategy, and each head without pre-training."""
    encoders = {}
    for seconds, diameter in _REDUCED_GRID if study.reduced else _GRID:
        name = f"{seconds} s, {diameter:.0%}"
        schedule = {"steps": 160 // seconds, "batch": 8} if study.reduced else {}
        mask = {"seconds": seconds, "diameter": diameter, "least_hidden": 0}
        encoders[name] = study.pretrain_encoder(name, "sjepa", **mask, **schedule)
    variants = {}
    for name, strategy in [*product(encoders, ("new", "full")), ("no pre-training", "full")]:
        for head, reduced_epochs in _HEADS.items():
            settings = {"head": head, "strategy": strategy} | _FINE_TUNING
            settings |= {"scratch": "authors"} if name not in encoders and not study.reduced else {}
            settings |= {"epochs": reduced_epochs} if study.reduced else {}
            variant = study.make_variant("sjepa", settings, pretrained=encoders.get(name))
            variants[f"{name}, {strategy} {head}"] = variant
    evaluation = study.compare_variants(variants | {"auto": {"settings": {"shipped": False}}})
    curves = figures.pretraining_curves(encoders)
    return RecipeResult(evaluation, {"Pre-training, on held-out subjects.": curves})
