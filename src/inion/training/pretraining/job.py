"""Pre-train an encoder on unlabelled recordings, and write its file."""

import glob
import hashlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path
from torch import Tensor

from inion.core.errors import DataError, ParameterError
from inion.io.contents import ReadOptions
from inion.io.files.atomic import check_writable
from inion.nn.devices import choose_device, use_seed
from inion.nn.encoders.config import EncoderConfig
from inion.nn.encoders.encoder_file import write_encoder
from inion.nn.objectives.eegpt_objective import EegptObjective
from inion.nn.objectives.objective import TrainingHistory
from inion.nn.objectives.pretraining_settings import (
    EegptRecipe,
    PretrainingRecipe,
    SjepaRecipe,
    build_recipe,
)
from inion.nn.objectives.self_supervised import SelfSupervisedObjective
from inion.nn.objectives.sjepa_objective import SjepaObjective
from inion.nn.training_settings import Batch, BatchEvaluator, ValidationConfig, make_mean_scorer
from inion.serialization.migrations.format_1 import network_states
from inion.serialization.schema import to_dict
from inion.training.checkpoint import Checkpoint
from inion.training.loop import train_objective
from inion.training.parallelism import ProcessGroup, join_process_group
from inion.training.pretraining.collection import CorpusBuilder, group_by_subject
from inion.training.pretraining.window_store import CacheEntry, CropSampler, split_subjects
from inion.training.progress import format_duration

log = logging.getLogger("inion")

_MAX_VALIDATIONS, _MIN_VALIDATIONS = 50, 5
_MAX_VALIDATION_BATCHES = 32
_OBJECTIVES: dict[type, Callable[..., SelfSupervisedObjective]] = {
    EegptRecipe: EegptObjective,
    SjepaRecipe: SjepaObjective,
}


@dataclass(frozen=True)
class PretrainingResult:
    """The result of `pretrain`.

    Attributes
    ----------
    path : Path
        The encoder file.
    history : TrainingHistory
        The training and validation metrics, which the file also stores.
    n_recordings, n_people : int
        The size of the corpus, in recordings and subjects.
    left_out : tuple of str
        The reason for each skipped recording.
    wrote : bool
        Whether this process wrote the file. Under `torchrun`, only the first does.
    """

    path: Path
    history: TrainingHistory
    n_recordings: int
    n_people: int
    left_out: tuple[str, ...]
    wrote: bool

    def __str__(self) -> str:
        losses, spreads = self.history.validation["loss"], self.history.validation["spread"]
        return (
            f"Wrote {self.path} after {self.history.steps} steps on {self.n_recordings} recordings "
            f"of {self.n_people} subjects; {len(self.left_out)} skipped. The validation loss went "
            f"from {losses[0]:.4f} to {losses[-1]:.4f}, with a feature spread of {spreads[-1]:.3f}."
        )


def pretrain(
    data: Any,
    output: str | Path,
    method: str = "eegpt",
    *,
    cache: str | Path | None = None,
    **settings: Any,
) -> PretrainingResult:
    """Pre-train an encoder. The same call resumes a stopped run, also under `torchrun`.

    Parameters
    ----------
    data
        Anything that `inion.read` accepts.
    output : str or Path
        The encoder file to write.
    method : {"eegpt", "sjepa"}
    cache : str or Path, optional
        The directory for converted recordings. By default, it is in the user's cache directory.
    **settings
        Those of docs/pretraining.md, such as `steps`, and the options of `inion.read`.

    Returns
    -------
    PretrainingResult
        The file's path, the history of the losses, and the skipped recordings.
    """
    options = {f.name: settings.pop(f.name) for f in fields(ReadOptions) if f.name in settings}
    recipe = build_recipe(method, settings)
    output, cache_directory = Path(output), Path(cache or user_cache_path("inion") / "corpus")
    check_writable(output, "encoder")
    with join_process_group(recipe.device) as group:
        _check_batch_size(recipe, group)
        make_job = partial(
            _PretrainingJob, data, options, output, cache_directory, group, set(settings)
        )
        job = _find_format_1_job(make_job, output, method, settings) or make_job(recipe)
        recipe, (steps, steps_per_epoch) = job.recipe, _count_steps(job.collection, job.recipe)
        entries = job.train_entries + job.validation_entries
        config = recipe.build_encoder_config(_collect_channel_names(e.ch_names for e in entries))
        objective = build_objective(recipe, config)
        objective.logs_progress = group.is_main
        checkpoint = Checkpoint(job.checkpoint_path, _estimate_checkpoint_bytes(objective))
        make_batches = partial(_make_batch_source, objective, recipe, group)
        validation = _build_validation_config(
            make_batches(job.validation_entries), recipe, steps, steps_per_epoch
        )
        training_settings = recipe.build_training_settings(steps)
        history = train_objective(
            objective,
            make_batches(job.train_entries),
            training_settings,
            validation,
            checkpoint,
            group,
        )
    if group.is_main:
        metadata = {
            "history": to_dict(history),
            "recipe": asdict(recipe),
            "fingerprints": job.fingerprints,
        }
        write_encoder(output, config, objective.get_transfer_encoder(), **metadata)
        checkpoint.remove_files()
    counts = sum(map(len, job.entries_by_subject.values())), len(job.entries_by_subject)
    return PretrainingResult(
        output, history, *counts, tuple(job.collection.skip_reasons), group.is_main
    )


class _PretrainingJob:
    """The cached corpus and its split, which with the settings determine the checkpoint's name."""

    def __init__(
        self,
        data: Any,
        options: dict[str, Any],
        output: Path,
        cache_directory: Path,
        group: ProcessGroup,
        user_settings: set[str],
        recipe: PretrainingRecipe,
        format_1: bool = False,
    ) -> None:
        self.recipe, logs_progress = recipe, group.is_main and not format_1
        self.collection = CorpusBuilder(data, options, recipe, logs_progress)
        self.collection.scan_sources()
        if logs_progress and log.isEnabledFor(logging.INFO):
            _log_run_estimate(
                self.collection, _count_steps(self.collection, recipe)[0], cache_directory, group
            )
        cached_recordings, self.fingerprints = self.collection.build_cache(
            cache_directory, group.rank / group.size
        )
        self.entries_by_subject = group_by_subject(cached_recordings, ignore_dataset=format_1)
        split = recipe.n_times, recipe.validation_share, recipe.data_fraction, recipe.seed
        self.train_entries, self.validation_entries = parts = split_subjects(
            self.entries_by_subject, *split
        )
        settings = asdict(recipe) | {"device": "auto", "compile": None}
        names = [[entry.path.name for entry in part] for part in parts]
        get_key = network_states.compute_checkpoint_key if format_1 else _compute_checkpoint_key
        paths = [
            output.with_name(f"{output.name}.{get_key(variant, names)}.checkpoint")
            for variant in _list_numeric_variants(settings, user_settings)
        ]
        self.checkpoint_path = next(filter(Path.exists, paths), paths[0])


def _list_numeric_variants(settings: dict[str, Any], names: set[str]) -> list[dict[str, Any]]:
    """Return `settings` first, then with the whole numbers among `names` as int or as float.

    A checkpoint's name hashes the settings' repr, in which 1 and 1.0 differ.
    """
    choices = {
        name: (value, int(value) if isinstance(value, float) else float(value))
        for name, value in settings.items()
        if name in names and type(value) in (int, float) and value == int(value)
    }
    return [
        settings | dict(zip(choices, values, strict=True)) for values in product(*choices.values())
    ]


def _compute_checkpoint_key(settings: dict[str, Any], names: list[list[str]]) -> str:
    return hashlib.sha256(repr((settings, names)).encode()).hexdigest()[:12]


def _find_format_1_job(
    make_job: Callable[..., _PretrainingJob], output: Path, method: str, settings: dict[str, Any]
) -> _PretrainingJob | None:
    """Return the job of a format-1 checkpoint beside `output`, with that release's defaults."""
    checkpoint_paths = list(output.parent.glob(f"{glob.escape(output.name)}.{'?' * 8}.checkpoint"))
    added_settings = network_states.ADDED_SETTINGS[method]
    if not checkpoint_paths or set(settings) & set(added_settings):
        return None
    job = make_job(build_recipe(method, settings | added_settings), format_1=True)
    return job if job.checkpoint_path in checkpoint_paths else None


def build_objective(recipe: PretrainingRecipe, config: EncoderConfig) -> SelfSupervisedObjective:
    with use_seed(recipe.seed):
        return _OBJECTIVES[type(recipe)](recipe, config)


def _check_batch_size(recipe: PretrainingRecipe, group: ProcessGroup) -> None:
    if recipe.batch % group.size or recipe.batch < 2 * group.size:
        raise ParameterError(
            f"A batch of {recipe.batch} cannot be shared by {group.size} processes. Set `batch` to "
            f"a multiple of {group.size}, at least {2 * group.size}.",
            parameter="batch",
        )


def _count_steps(collection: CorpusBuilder, recipe: PretrainingRecipe) -> tuple[int, int]:
    """Return the total number of steps, and the steps per epoch."""
    n_training_samples = (
        collection.samples_by_montage.total() * (1 - recipe.validation_share) * recipe.data_fraction
    )
    steps_per_epoch = math.ceil(n_training_samples / recipe.n_times / recipe.batch)
    return recipe.steps or math.ceil(recipe.epochs * steps_per_epoch), steps_per_epoch


def _collect_channel_names(montages: Iterable[Sequence[str]]) -> list[str]:
    return sorted({name for names in montages for name in names})


def _log_run_estimate(
    collection: CorpusBuilder, steps: int, cache_directory: Path, group: ProcessGroup
) -> None:
    recipe, montages = collection.recipe, collection.samples_by_montage
    config = recipe.build_encoder_config(_collect_channel_names(montages))
    objective = build_objective(recipe, config)
    seconds = _measure_step_seconds(objective, montages.most_common(1)[0][0], recipe) / group.size
    log.info(
        f"Pre-training {config.method} for {steps} steps on "
        f"{format_duration(montages.total() / recipe.encoder_sfreq)} of signal from "
        f"{len(collection.sources)} files: about {format_duration(steps * seconds)} on the "
        f"{'CPU' if choose_device(recipe.device).type == 'cpu' else 'GPU'}. It needs "
        f"{math.ceil(collection.n_bytes / 1e6)} MB in {cache_directory}, and up to "
        f"{math.ceil(_estimate_checkpoint_bytes(objective) / 1e6)} MB for a checkpoint."
    )
    if description := recipe.describe_channel_matches(_collect_channel_names(montages)):
        log.info(description)


def _measure_step_seconds(
    objective: SelfSupervisedObjective, ch_names: Sequence[str], recipe: PretrainingRecipe
) -> float:
    """Time a few uncompiled steps on noise. On a CPU, extrapolate from a smaller batch."""
    device, start_times = choose_device(recipe.device), []
    n_steps, batch_size = (3, min(recipe.batch, 16)) if device.type == "cpu" else (24, recipe.batch)
    with use_seed(recipe.seed):
        noise = torch.randn(batch_size, len(ch_names), recipe.n_times).to(device)
        batch = {"signal": noise, **objective.sample_mask(ch_names, device)}

    def get_batch(_: int) -> Batch:
        start_times.append(time.perf_counter())
        return batch

    train_objective(
        objective,
        get_batch,
        replace(recipe.build_training_settings(n_steps), compile=False, device=str(device)),
    )
    return (time.perf_counter() - start_times[2]) / (n_steps - 1) * recipe.batch / batch_size


def _make_batch_source(
    objective: SelfSupervisedObjective,
    recipe: PretrainingRecipe,
    group: ProcessGroup,
    entries: Sequence[CacheEntry],
) -> Callable[[int], Batch]:
    sampler = CropSampler(entries, recipe.n_times, recipe.random_montages)
    device = choose_device(recipe.device)
    if not sampler.montages:
        raise DataError(
            "The data holds one example, but training and validation each need at least one. Add "
            "recordings, or lower `seconds`.",
            parameter="seconds",
        )

    def get_batch(step: int) -> dict[str, Tensor]:
        shard, pinned = slice(group.rank, None, group.size), device.type == "cuda"
        names, signal = sampler.sample_batch((recipe.seed, step), recipe.batch, shard, pinned)
        return {"signal": signal, **objective.sample_mask(names, device)}

    return get_batch


def _build_validation_config(
    batches: Callable[[int], Batch], recipe: PretrainingRecipe, steps: int, steps_per_epoch: int
) -> ValidationConfig:
    """Validate about once per epoch, on a tenth as many batches as the interval has steps."""
    interval_steps = max(steps_per_epoch, steps // _MAX_VALIDATIONS)
    interval_steps = recipe.validate_every or max(min(interval_steps, steps // _MIN_VALIDATIONS), 1)
    n_batches = min(math.ceil(interval_steps / 10) + 1, _MAX_VALIDATION_BATCHES)

    def compute_metrics(evaluate: BatchEvaluator) -> dict[str, float]:
        return make_mean_scorer(map(batches, range(n_batches)))(evaluate)

    return ValidationConfig(
        compute_metrics, interval_steps, recipe.patience, keep_best=recipe.patience is not None
    )


def _estimate_checkpoint_bytes(objective: SelfSupervisedObjective) -> int:
    """Return an upper bound: the current weights, the best weights and Adam's two moments."""
    return 4 * sum(weight.nbytes for weight in objective.parameters())
