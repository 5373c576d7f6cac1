"""BGMix and AETF (Yue et al. 2025): augmentations on four networks, the ablation, the student."""

from itertools import product
from typing import Any

from inion.evaluation import figures
from inion.evaluation.recipes.study import RecipeResult, Study

_NETWORKS = {"aetf": 15, "eegnet": 60, "shallow": 120, "deep": 80}  # steps of a reduced run
_BASELINE_AUGMENTATIONS = ("mixup", "noise", "reverse", "mask", "shift", "surrogate", "shuffle")
_COPIES = (1, 5, 10, 20, 80)
_CLASSICAL: dict[str, dict[str, Any]] = {"etrca": {}, "tdca": {}}


def run_augmentation_comparison(study: Study) -> RecipeResult:
    """Compare BGMix, no augmentation and the baselines (reduced: those on one network only).

    `stimuli` is withheld, so that networks use the published BGMix, not the model-based variant.
    """
    pairs = product(_NETWORKS, ("bgmix", "none", *_BASELINE_AUGMENTATIONS))
    variants = {
        f"{network}, {name}": _make_variant(study, network, augmentation=name) | {"stimuli": None}
        for network, name in pairs
        if not (study.reduced and network != "shallow" and name in _BASELINE_AUGMENTATIONS)
    }
    return RecipeResult(study.compare_variants(variants | _CLASSICAL), {})


def run_augmentation_amount(study: Study) -> RecipeResult:
    """Measure accuracy against the number of BGMix trials per real trial."""
    network, amounts = ("shallow", _COPIES[::2]) if study.reduced else ("aetf", _COPIES)
    settings: dict[str, Any] = {"none": {"augmentation": "none"}} | {
        f"{n_copies}×": {"copies": n_copies} for n_copies in amounts
    }
    variants = {
        name: _make_variant(study, network, None, **overrides) | {"stimuli": None}
        for name, overrides in settings.items()
    }
    return RecipeResult(study.compare_variants(variants | _CLASSICAL), {})


def run_ablation(study: Study) -> RecipeResult:
    """Compare AETF without its transformer, and its one-layer student with and without BGMix."""
    variants = {
        "aetf": _make_variant(study, "aetf"),
        "no transformer": _make_variant(study, "aetf", {"n_layers": 0}),
        "student": _make_variant(study, "aetf", student=True),
        "student, no BGMix": _make_variant(study, "aetf", student=True, augmentation="none"),
    }
    evaluation = study.compare_variants(variants | _CLASSICAL)
    subject = study.recordings[0].origin.subject
    recordings = [
        recording for recording in study.recordings if recording.origin.subject == subject
    ]
    decoder = study.fit_for_figures(
        {"method": "aetf", "settings": {"steps": study.settings.get("steps")}},
        evaluation.summary["window"].max(),
        recordings,
    )
    figures_by_caption = {
        "Attention of AETF, fitted by Inion's recipe on one subject.": figures.attention(
            decoder, recordings
        ),
        "Those trials (large) and BGMix trials (small).": figures.bgmix_trials(decoder, recordings),
        "Channel sensitivity for each class.": figures.spatial_patterns(decoder, recordings),
    }
    return RecipeResult(evaluation, figures_by_caption)


def _make_variant(
    study: Study, network: str, both_stages: dict[str, Any] | None = None, **stage_two: Any
) -> dict[str, Any]:
    """Return a variant with the authors' two stages, which take hours on a CPU.

    Reduced runs use Inion's single-stage recipe instead.
    """
    shared = both_stages or {}
    if study.reduced:
        return study.make_variant(network, shared | stage_two | {"steps": _NETWORKS[network]})
    stage_one = study.make_variant(network, shared | {"recipe": "paper"})["settings"]
    return study.make_variant(
        network, stage_one | stage_two, population="all", population_settings=stage_one
    )
