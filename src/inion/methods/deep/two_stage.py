"""The training that AETF and the convolutional networks share.

Stage one fits several subjects. Stage two fits one subject, with stage one as `pretrained`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from annotated_types import Interval
from torch import nn

from inion.core.errors import ParameterError, TooFewTrialsError, check_choice
from inion.core.recording import Array, Indices
from inion.methods.base import Method, MethodT
from inion.methods.deep.network_method import VALIDATION_FOLDS, NetworkMethod
from inion.methods.deep.stage_configs import DEFAULT_STAGES, PAPER_STAGES, StageConfig
from inion.methods.features.covariance import apply_band_pass, compute_decimation
from inion.methods.stored import Stored
from inion.methods.validation.inner_folds import make_inner_folds
from inion.methods.validation.temperature import OutOfFoldScores
from inion.methods.vep.response.response_model import ResponseModel
from inion.nn.augmentation.bgmix import BGMix, TemplateBGMix
from inion.nn.augmentation.transforms import AUGMENTATIONS, apply_mixup, augment_batch
from inion.nn.devices import use_seed
from inion.nn.objectives.supervised import (
    ClassificationObjective,
    LabelledBatch,
    compute_class_weights,
    count_steps_per_epoch,
    make_fixed_pool_batches,
    make_shuffled_batches,
    split_into_batches,
)
from inion.nn.training_settings import ValidationConfig, make_mean_scorer
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, normalise_power, subtract_mean
from inion.training.loop import train_objective

BatchSource = Callable[[int], LabelledBatch]

_PAPER_INPUT_RMS = 5.0  # the typical RMS of the authors' input, which is in microvolts
_MIN_LARGE_CONFIG_CLASSES = 20  # from this count, the authors' 40-class settings apply
_MAX_REFIT_TRIALS = 20  # per class; with fewer, a refit includes the validation trials
_SECONDS_PER_VALUE = 2e-6  # the approximate cost of a training step on two cores


@dataclass(eq=False, repr=False)
class TwoStageNetwork(NetworkMethod):
    """The settings and training of a two-stage network.

    `recipe` is "default" or "paper". For SSVEP the default whitens its input with the response
    model, whose templates are then BGMix's task component. `augmentation` is "bgmix" (the default
    for SSVEP), "none", "mixup" or a name from `AUGMENTATIONS`. `steps` overrides the recipe's.
    `copies` fixes the number of augmented trials per real trial; that pool is then repeated.
    """

    name: ClassVar[str]
    min_trials = 1
    uses_post_window = True

    task: Task
    pretrained: Any = None
    random_state: int = 0
    recipe: Literal["default", "paper"] = "default"
    augmentation: str | None = None
    steps: int | None = None
    copies: Annotated[int, Interval(ge=1, le=1000)] | None = None

    is_population_ = Stored[bool]("is_population")
    response_model_ = Stored[ResponseModel | None]("response_model")
    band_ = Stored[tuple[float, float]]("band")
    input_rms_ = Stored[float]("input_rms")
    layer_sizes_ = Stored[tuple]("layer_sizes")
    decimation_ = Stored[int]("decimation")
    filter_order_ = Stored[int]("filter_order", 4)

    @classmethod
    def estimate_steps(cls, seconds: float, task: Task) -> int:
        """Return the steps that fit in `seconds`, from the input size, which is deterministic."""
        seconds_per_step = (
            2
            * _SECONDS_PER_VALUE
            * DEFAULT_STAGES[cls.name].batch_size
            * len(task.ch_names)
            * task.n_window
        )
        return int(
            np.clip(seconds / seconds_per_step, 1, 5 * DEFAULT_STAGES[cls.name].settings.steps)
        )

    def get_default_size(self) -> tuple:
        raise NotImplementedError

    def build_architecture(self, n_channels: int, n_times: int, sfreq: float) -> nn.Module:
        raise NotImplementedError

    def initialise_weights(self, network: nn.Module, batches: BatchSource) -> None:
        """Optionally set weights in closed form, before the default recipe's first step."""

    @property
    def uses_paper_recipe(self) -> bool:
        return self.recipe == "paper"

    @property
    def uses_large_config(self) -> bool:
        return self.uses_paper_recipe and self.task.n_classes >= _MIN_LARGE_CONFIG_CLASSES

    @property
    def stage(self) -> StageConfig:
        published = PAPER_STAGES[self.name][self.uses_large_config][not self.is_population_]
        return published if self.uses_paper_recipe else DEFAULT_STAGES[self.name]

    def find(self, kind: type[MethodT]) -> MethodT | None:
        return super().find(kind) or (
            self.response_model_.find(kind) if self.response_model_ else None
        )

    def prepare(self, X: Tensor) -> Tensor:
        task = self.task
        if self.response_model_ is not None:
            return normalise_power(
                self.response_model_.whiten_components(X[..., self.response_model_.n_skipped :])
            )
        bands = apply_band_pass(X, task, (self.band_,), self.filter_order_, self.decimation_)
        band = bands[:, 0, :, :]
        return normalise_power(subtract_mean(band)) * self.input_rms_

    def build(self) -> nn.Module:
        task = self.task
        _, n_channels, n_times = self.prepare(np.ones((1, len(task.ch_names), task.n_times))).shape
        return self.build_architecture(
            n_channels, n_times, task.sfreq / round(task.n_window / n_times)
        )

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        self.is_population_ = len(np.unique(people)) > 1
        self.band_, self.layer_sizes_ = self.task.paradigm.band, self.get_default_size()
        self.decimation_ = compute_decimation(self.task, (self.band_,))
        self.input_rms_ = _PAPER_INPUT_RMS if self.uses_paper_recipe else 1.0
        self._check_fit_inputs(y)
        if self.uses_paper_recipe and not self.is_population_:
            # The authors stop early on the training loss.
            self._train_stage(X, y, people, validation=(X, y))
            return OutOfFoldScores.from_folds([], [], y)
        strata, groups = self.task.paradigm.response.get_validation_groups(
            y, people, self.task.n_classes
        )
        validation_mask = make_inner_folds(strata, groups, VALIDATION_FOLDS)[-1]
        should_refit = not self.is_population_ and np.bincount(y).min() < _MAX_REFIT_TRIALS
        steps = self._train_stage(
            X[~validation_mask],
            y[~validation_mask],
            people[~validation_mask],
            (X[validation_mask], y[validation_mask]),
            not should_refit,
        )
        out_of_fold = OutOfFoldScores.from_folds(
            [np.flatnonzero(validation_mask)], [self.score_path(X[validation_mask])], y
        )
        if should_refit:
            self._train_stage(X, y, people, steps=steps)
        return out_of_fold

    @property
    def _augmentation(self) -> str:
        default = self.task.paradigm.response.default_augmentation
        return self.augmentation or (
            "none" if self.uses_paper_recipe and self.is_population_ else default
        )

    @property
    def _uses_response_model(self) -> bool:
        return bool(self.task.stimuli) and not self.uses_paper_recipe

    def _check_fit_inputs(self, y: Indices) -> None:
        check_choice("augmentation", self._augmentation, ("bgmix", "none", "mixup", *AUGMENTATIONS))
        if np.bincount(y).min() < 2 and not (
            self._uses_response_model and self._augmentation == "bgmix"
        ):
            raise TooFewTrialsError(
                f"Too few trials: {self.name} needs at least 2 of each class, but one class has 1. "
                "Record more. For SSVEP, the default recipe with BGMix and a stimulus table, and "
                "the method auto, need only one."
            )
        source = self.pretrained
        has_response_model = (
            self._uses_response_model
            and isinstance(source, Method)
            and source.find(ResponseModel) is not None
        )
        if not (source is None or has_response_model or type(source) is type(self)):
            raise ParameterError(
                f"`pretrained` holds no {self.name} network. Fit {self.name} on several subjects, "
                "and pass that model.",
                parameter="pretrained",
            )

    def _train_stage(
        self,
        X: Array,
        y: Indices,
        subject_ids: Indices,
        validation: tuple[Array, Indices] | None = None,
        keep_best: bool = False,
        steps: int | None = None,
    ) -> int:
        """Fit the whitening and the network, and return the number of steps taken."""
        self.response_model_ = self._fit_response(X, y, subject_ids)
        stage, training = self.stage, self.prepare_labelled(X, y)
        steps_per_epoch = count_steps_per_epoch(len(y) * self._n_copies, stage.batch_size)
        multiplier = steps_per_epoch if self.uses_paper_recipe else 5 if self.is_population_ else 1
        n_steps = steps or (stage.settings.steps * multiplier if self.steps is None else self.steps)
        settings = replace(stage.settings, steps=n_steps, seed=self.random_state, label=self.name)
        validation_config = validation and ValidationConfig(
            make_mean_scorer(split_into_batches(*self.prepare_labelled(*validation), 256)),
            steps_per_epoch if self.uses_paper_recipe else max(n_steps // 10, 1),
            stage.patience,
            min_delta=5e-4 * self.uses_paper_recipe,
            keep_best=keep_best and not self.uses_paper_recipe,
        )
        batches = self._make_batch_source(X, training, subject_ids)
        if self.copies and self._augmentation != "none":
            with use_seed(self.random_state):
                batches = make_fixed_pool_batches(
                    batches, self.copies * len(y), stage.batch_size, self.random_state
                )
        class_weights = (
            None if self.task.stimuli else compute_class_weights(training[1], self.task.n_classes)
        )

        def train(network: nn.Module, teacher: nn.Module | None = None) -> int:
            if not self.uses_paper_recipe:
                self.initialise_weights(network, batches)
            double_softmax = self.uses_paper_recipe and self.name == "aetf"
            objective = ClassificationObjective(
                network, class_weights, double_softmax=double_softmax, teacher=teacher
            )
            return train_objective(objective, batches, settings, validation_config).steps

        with use_seed(self.random_state):
            return self.run_training(train)

    def run_training(self, train: Callable[..., int]) -> int:
        """Build a network, train it with `train(network)`, store it, and return the step count."""
        network = self.load_stage_one_weights(self.build())
        steps = train(network)
        self.store_network(network)
        return steps

    def load_stage_one_weights(self, network: nn.Module) -> nn.Module:
        """Initialise `network` from `pretrained`, if that is the same kind of network."""
        if type(self.pretrained) is not type(self):
            return network
        source = self.pretrained
        state = network.state_dict()
        shapes = {name: tuple(value.shape) for name, value in state.items()}
        compatible = {
            k: torch.tensor(v) for k, v in source.weights_.items() if shapes.get(k) == v.shape
        }
        incompatible = [
            name for name in state if name not in compatible and "classifier" not in name
        ]
        if (
            incompatible
            or source.recipe != self.recipe
            or source.task.ch_names != self.task.ch_names
        ):
            raise ParameterError(
                f"The pretrained {self.name} differs from this fit in its channels, sampling rate, "
                "recipe or size. Fit both stages with the same options.",
                parameter="pretrained",
            )
        network.load_state_dict(state | compatible)
        return network

    def _fit_response(self, X: Array, y: Indices, subject_ids: Indices) -> ResponseModel | None:
        if not self._uses_response_model:
            return None
        pretrained_response = self.pretrained and self.pretrained.find(ResponseModel)
        return ResponseModel(self.task, pretrained_response).fit_full_trials(X, y, subject_ids)

    @property
    def _n_copies(self) -> int:
        """The factor by which augmentation enlarges an epoch of the authors' recipe."""
        if self._augmentation == "none":
            return 1
        return self.copies or (120 if self.uses_large_config else 80)

    def _make_batch_source(
        self, X: Array, training: LabelledBatch, subject_ids: Indices
    ) -> BatchSource:
        task, batch_size, name = self.task, self.stage.batch_size, self._augmentation
        get_batch = make_shuffled_batches(*training, batch_size, self.random_state)
        if name == "none":
            return get_batch
        if name == "mixup":
            return lambda step: apply_mixup(get_batch(step), task.n_classes)
        if name != "bgmix":
            return lambda step: augment_batch(name, get_batch(step), task.sfreq)
        sample_batch: Callable[[int], LabelledBatch]
        if self.response_model_ is None or self.is_population_:
            group_sizes, beta = ((2, 3, 4), (9, 1)) if self.uses_large_config else ((2, 3), (8, 2))
            sample_batch = BGMix(
                *training, torch.from_numpy(subject_ids), task.n_classes, group_sizes, beta
            )
        else:
            templates, residuals = self.response_model_.decompose_trials(X, training[1].numpy())
            templates = templates[
                ..., self.response_model_.n_skipped : task.n_times - self.response_model_.ar_order
            ]
            sample_batch = TemplateBGMix(
                torch.tensor(templates).float(), torch.tensor(residuals).float()
            )
        return lambda step: sample_batch(batch_size)
