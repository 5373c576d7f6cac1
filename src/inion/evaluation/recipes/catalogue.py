"""The registry of recipes, and `run_recipe`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from inion.core.errors import (
    ParameterError,
    check_choice,
    import_optional,
)
from inion.core.recording import Recording
from inion.evaluation.protocol.trial_set import log_and_clear_warnings
from inion.evaluation.recipes import aetf_recipes as aetf
from inion.evaluation.recipes import eegpt_recipes as eegpt
from inion.evaluation.recipes import sjepa_recipes as sjepa
from inion.evaluation.recipes.datasets import Dataset, find_dataset, resolve_sources
from inion.evaluation.recipes.study import REPORT_FILE, RESULTS_FILE, RecipeResult, Study
from inion.io.files.atomic import check_writable
from inion.io.reading import read

Item = TypeVar("Item")

_REDUCED_FOLDS = 3


class PaperRecipe(NamedTuple):
    run: Callable[[Study], RecipeResult]
    datasets: str  # the data sets of the paper
    split: str
    reduced_size: tuple[int, int]  # the numbers of subjects and of folds that are run
    paradigm: str | None = None
    window: float | None = None


_EEGPT_DATA = "bcic-2a, bcic-2b, kaggle-ern, physio-p300, sleep-edf, tuab or tuev"
RECIPES = {
    "eegpt-probe": PaperRecipe(eegpt.run_probe, _EEGPT_DATA, "subject", (12, 3)),
    "eegpt-ablation": PaperRecipe(eegpt.run_ablation, _EEGPT_DATA, "subject", (24, 3)),
    "eegpt-scaling": PaperRecipe(eegpt.run_scaling, _EEGPT_DATA, "subject", (24, 3)),
    "sjepa-grid": PaperRecipe(sjepa.run_grid, "lee-mi, lee-erp or lee-ssvep", "block", (3, 1)),
    "bgmix": PaperRecipe(
        aetf.run_augmentation_comparison, "nakanishi or benchmark", "block", (4, 1), "ssvep", 0.3
    ),
    "bgmix-amount": PaperRecipe(
        aetf.run_augmentation_amount, "nakanishi or benchmark", "block", (4, 1), "ssvep", 0.3
    ),
    "aetf-ablation": PaperRecipe(
        aetf.run_ablation, "nakanishi or benchmark", "block", (7, 1), "ssvep", 0.3
    ),
}


def run_recipe(
    name: str,
    data: Any,
    output: str | Path,
    *,
    reduced: bool = False,
    people: int | None = None,
    unlabelled: Sequence[Any] = (),
    pretrained: str | Path | None = None,
    pretraining: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    reading: Mapping[str, Any] | None = None,
    **protocol: Any,
) -> RecipeResult:
    """Run a paper's experiment, and write results.json and report.html.

    Parameters
    ----------
    name : str
        A key of `RECIPES`.
    data
        The name of a paper's data set, or any input of `inion.read`.
    output : str or Path
        The output directory.
    reduced : bool
        Run with few subjects, folds and training steps.
    people : int, optional
        The maximum number of subjects.
    unlabelled : sequence
        The pre-training data; each item is like `data`.
    pretrained : str or Path, optional
        For "eegpt-probe", an encoder to use in place of pre-training one.
    pretraining : mapping, optional
        Settings of `inion.pretrain`.
    settings : mapping, optional
        Settings of every network.
    reading : mapping, optional
        Keyword arguments of `inion.read`.
    **protocol
        Keyword arguments of `inion.evaluate`.

    Returns
    -------
    RecipeResult
        The evaluation, and the figures by caption.
    """
    check_choice("recipe", name, RECIPES)
    import_optional("torch", "train")
    recipe, dataset = RECIPES[name], find_dataset(data)
    protocol = _resolve_protocol(recipe, dataset, reduced, protocol)
    _check_recipe_options(name, protocol["paradigm"], pretrained, people)
    if (unlabelled or pretraining) and (pretrained or not name.startswith(("eegpt", "sjepa"))):
        raise ParameterError(
            f"{name} does not pre-train{' with `pretrained`' if pretrained else ''}, so "
            "`unlabelled` and `pretraining` have no effect. Remove them.",
            parameter="unlabelled",
        )
    reading = {"channels": protocol.pop("channels", None)} | dict(reading or {})
    people = people or (recipe.reduced_size[0] if reduced else None)
    recordings = _load_recordings(data, 0, people, reading)
    if dataset and dataset.has_test_set:
        protocol["test_data"] = _load_recordings(data, 1, people, reading)
    directory = _prepare_output_directory(Path(output))
    study = Study(
        recordings,
        protocol,
        directory,
        reduced,
        unlabelled,
        pretrained,
        probe_settings=dataset.probe_settings if dataset else {},
        settings=settings or {},
        pretraining=pretraining or {},
    )
    result = recipe.run(study)
    if result.figures:
        result.evaluation.save_report(directory / REPORT_FILE, result.figures)
    return result


def _resolve_protocol(
    recipe: PaperRecipe, dataset: Dataset | None, reduced: bool, overrides: dict[str, Any]
) -> dict[str, Any]:
    """Merge the options, in increasing priority: recipe, data set, reduced size, `overrides`."""
    protocol: dict[str, Any] = {"paradigm": recipe.paradigm, "split": recipe.split}
    protocol |= dataset.protocol if dataset else {}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if recipe.window and (reduced or not dataset):
        protocol["window"] = recipe.window
    if reduced:
        protocol["first_folds"] = recipe.reduced_size[1]
        if (protocol | overrides)["split"] != "time" and not (dataset and dataset.has_test_set):
            protocol["folds"] = _REDUCED_FOLDS
    return protocol | overrides


def _check_recipe_options(
    name: str, paradigm: str | None, pretrained: object, n_subjects: int | None
) -> None:
    if paradigm is None:
        raise ParameterError(
            f"{name} needs `paradigm`, unless the data is one of the paper's data sets: "
            f"{RECIPES[name].datasets}.",
            parameter="paradigm",
        )
    if pretrained and name != "eegpt-probe":
        raise ParameterError(
            f"{name} trains all of its models, so it takes no `pretrained` file.",
            parameter="pretrained",
        )
    if n_subjects is not None and n_subjects < 1:
        raise ParameterError(f"`people` is {n_subjects}; expected 1 or more.", parameter="people")


def _load_recordings(
    data: Any, part: int, n_subjects: int | None, reading: dict
) -> list[Recording]:
    """Read evenly spaced subjects, as directories are often sorted by class.

    Sources that name their subject are selected before any download.
    """
    sources = resolve_sources(data, part)
    if all(hasattr(source, "subject") for source in sources):
        sources = _sample_evenly(sources, n_subjects)
    recordings = read(sources, **reading)
    subjects = _sample_evenly(
        list(dict.fromkeys(recording.origin.subject for recording in recordings)), n_subjects
    )
    return log_and_clear_warnings(
        [recording for recording in recordings if recording.origin.subject in subjects]
    )


def _sample_evenly(items: list[Item], count: int | None) -> list[Item]:
    indices = np.linspace(0, len(items) - 1, min(count or len(items), len(items)))
    return [items[round(index)] for index in indices]


def _prepare_output_directory(directory: Path) -> Path:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ParameterError(
            f"Cannot create the directory {directory}: {error.strerror}. Set `output` to another.",
            parameter="output",
        ) from error
    check_writable(directory / RESULTS_FILE, "record of an evaluation")
    check_writable(directory / REPORT_FILE, "report")
    return directory
