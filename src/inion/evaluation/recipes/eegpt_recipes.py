"""EEGPT (Wang et al. 2024): the probe protocols, the ablations and the scaling laws."""

from pathlib import Path
from typing import Any

from inion.evaluation import figures
from inion.evaluation.figures.encoder_plots import read_encoder_content, read_validation_history
from inion.evaluation.recipes.study import RecipeResult, Study
from inion.evaluation.scores.comparison import rank_methods

_SIZES = ("tiny1", "tiny2", "tiny3", "little", "base1", "base2", "base3", "large")
_CLASSICAL = {"method": "auto", "settings": {"shipped": False}}
_ABLATIONS: dict[str, dict[str, Any]] = {
    "A: no alignment loss": {"alignment": False},
    "B: raw targets": {"normalise_targets": False},
    "C: no skip": {"skip": False},
    "D: complete": {},
}


def run_probe(study: Study) -> RecipeResult:
    """Compare frozen, fine-tuned and untrained encoders, with and without the spatial filter."""
    encoder = study.pretrained or _pretrain_encoder(study, "EEGPT", reduced_steps=1000)
    without_filter = {"spatial_filter": "fixed"}
    matching_config = {"size": _get_size_name(encoder), "scratch": _get_recipe_name(encoder)}
    variants = {
        "probe": _make_variant(study, encoder),
        "probe, no filter": _make_variant(study, encoder, **without_filter),
        "fine-tuned": _make_variant(study, encoder, strategy="full"),
        "fine-tuned, no filter": _make_variant(study, encoder, strategy="full", **without_filter),
        "from scratch": _make_variant(study, None, strategy="full", **matching_config),
        "random and frozen": _make_variant(study, None, **matching_config),
        "auto": _CLASSICAL,
    }
    if study.probe_settings.get("head") == "stem":  # its spatial filter cannot be removed
        del variants["probe, no filter"], variants["fine-tuned, no filter"]
    evaluation = study.compare_variants(variants)
    decoder = study.fit_for_figures(variants["probe"], evaluation.summary["window"][0])
    data = study.recordings
    figures_by_caption = {
        "Similarity of the channel embeddings.": figures.channel_similarity(encoder),
        "Attention of a probe fitted on all trials.": figures.attention(decoder, data),
        "Its features of those trials, by t-SNE.": figures.features(decoder, data),
        "Channel sensitivity for each class.": figures.spatial_patterns(decoder, data),
    }
    return RecipeResult(evaluation, figures_by_caption)


def run_ablation(study: Study) -> RecipeResult:
    """Ablate the alignment loss, the target normalisation and the skip connection."""
    encoders = {
        name: _pretrain_encoder(study, name, **overrides) for name, overrides in _ABLATIONS.items()
    }
    variants = {name: _make_fixed_filter_variant(study, path) for name, path in encoders.items()}
    matching_config = {
        "size": _get_default_size(study),
        "scratch": _get_recipe_name(encoders["D: complete"]),
    }
    variants["no pre-training"] = _make_fixed_filter_variant(study, None, **matching_config)
    evaluation, curves = study.compare_variants(variants), figures.pretraining_curves(encoders)
    return RecipeResult(evaluation, {"Pre-training, on held-out subjects.": curves})


def run_scaling(study: Study) -> RecipeResult:
    """Measure scores against the model size, and against the fraction of the corpus."""
    sizes, fractions = (_SIZES[:3], [0.25, 1]) if study.reduced else (_SIZES, [0.125, 0.25, 0.5, 1])
    by_size = {size: _pretrain_encoder(study, size, 300, size=size) for size in sizes}
    default_size = _get_default_size(study)
    names = {
        f"{default_size}, {100 * fraction:g}% of the data": fraction for fraction in fractions[:-1]
    }
    by_fraction = {
        name: _pretrain_encoder(study, name, 300, data_fraction=data_fraction)
        for name, data_fraction in names.items()
    }
    by_fraction[default_size] = by_size[default_size]
    encoders = by_size | by_fraction
    evaluation = study.compare_variants(
        {name: _make_fixed_filter_variant(study, encoder) for name, encoder in encoders.items()}
    )
    accuracy = rank_methods(evaluation).set_index("method")["balanced_accuracy"]

    def collect_scores(paths: dict[str, Path]) -> dict[str, list[float]]:
        histories = [read_validation_history(path) for path in paths.values()]
        loss = "spectrum" if "spectrum" in histories[0] else "reconstruction"
        losses = {f"{loss.title()} loss": [history[loss][-1] for history in histories]}
        return {"Balanced accuracy": list(accuracy[list(paths)])} | losses

    weights = [read_encoder_content(path)["weights"].values() for path in by_size.values()]
    parameter_counts = [sum(weight.size for weight in arrays) for arrays in weights]
    figures_by_caption = {
        "By model size.": figures.scaling_law(
            parameter_counts, collect_scores(by_size), "Encoder parameters"
        ),
        "By corpus size.": figures.scaling_law(
            fractions, collect_scores(by_fraction), "Fraction of the corpus"
        ),
        "Pre-training, on held-out subjects.": figures.pretraining_curves(encoders),
    }
    return RecipeResult(evaluation, figures_by_caption)


def _get_default_size(study: Study) -> str:
    return "tiny1" if study.reduced else "large"


def _get_size_name(encoder: str | Path) -> str:
    from inion.nn.architectures.eegpt import SIZES

    size = read_encoder_content(encoder)["size"]
    return next((name for name, dimensions in SIZES.items() if list(dimensions) == size), "large")


def _get_recipe_name(encoder: str | Path) -> str:
    """Return the encoder's recipe, so that an untrained baseline gets the same preprocessing."""
    return "inion" if read_encoder_content(encoder)["scale_patches"] else "authors"


def _pretrain_encoder(study: Study, name: str, reduced_steps: int = 500, **settings: Any) -> Path:
    schedule = (
        {"steps": reduced_steps, "batch": 16, "seconds": 1, "rate": 4e-3} if study.reduced else {}
    )
    return study.pretrain_encoder(
        name, "eegpt", **{"size": _get_default_size(study)} | schedule | settings
    )


def _make_variant(study: Study, encoder: str | Path | None, **settings: Any) -> dict[str, Any]:
    defaults = {"strategy": "new", **study.probe_settings} | (
        {"epochs": 3} if study.reduced else {}
    )
    return study.make_variant("eegpt", defaults | settings, pretrained=encoder)


def _make_fixed_filter_variant(
    study: Study, encoder: Path | None, **settings: Any
) -> dict[str, Any]:
    """Return a variant that, in reduced runs, has a fixed filter and a pooled head.

    With a fixed filter, features are computed once. The paper's claims concern the summary tokens.
    """
    if not study.reduced:
        return _make_variant(study, encoder, **settings)
    variant = _make_variant(study, encoder, spatial_filter="fixed", head="pooled", **settings)
    for name in "stem_kernel", "stem_dropout":  # the pooled head has no stem
        variant["settings"].pop(name, None)
    return variant
