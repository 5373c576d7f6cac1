"""The base of the transfer methods: an encoder between a channel adapter and a head."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from annotated_types import Interval
from torch import nn
from torch.nn.functional import cross_entropy

from inion.core.errors import ParameterError
from inion.core.recording import Array, Indices
from inion.core.records import Key
from inion.core.validation import PositiveFloat, PositiveInt, Precision, UnitInterval
from inion.methods.deep.network_method import NetworkMethod
from inion.methods.features.linear_model import fit_logistic
from inion.methods.registry import get_method_name
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores
from inion.nn.architectures.heads import LinearHead
from inion.nn.devices import make_inference_function, use_seed
from inion.nn.encoders.config import EncoderConfig
from inion.nn.encoders.encoder_file import PretrainedEncoder
from inion.nn.objectives.supervised import (
    ClassificationObjective,
    LabelledBatch,
    compute_class_weights,
    count_steps_per_epoch,
    make_shuffled_batches,
)
from inion.nn.training_settings import TrainingSettings, ValidationConfig
from inion.paradigms.responses import EvokedResponse
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, get_namespace
from inion.training.loop import train_objective

_ERP_BAND = {"low": 1.0, "high": 12.0, "whitening": None}  # Hz
_REQUIRED_LOSS_RATIO = 0.9  # relative to the head-only validation loss; smaller gains are noise
_TRAINING_SETTINGS = "epochs", "patience", "rate", "batch", "decay", "smoothing"
_HEAD_LEARNING_RATE, _HEAD_STEPS = 1e-2, 300


class TrainingStage(NamedTuple):
    is_encoder_frozen: bool
    max_epochs: int


@dataclass(eq=False, repr=False)
class TransferMethod(NetworkMethod):
    """A method whose network comes from `heads.build_classifier`.

    `strategy="new"` trains only the adapter and the head, and `"full"` the encoder too.
    """

    encoder_prefix: ClassVar[str] = "body.encoder."  # of the encoder's names in the state dict

    task: Task
    pretrained: Any = None
    random_state: int = 0
    head: str = "auto"
    scratch: Literal["inion", "authors"] = "inion"  # the preprocessing without `pretrained`
    strategy: Literal["auto", "new", "full"] = "auto"
    epochs: int = 30
    patience: PositiveInt | None = 10
    rate: Annotated[PositiveFloat, Key("learning_rate")] = 1e-3  # the peak learning rate
    batch: Annotated[Annotated[int, Interval(ge=2)], Key("batch_size")] = 32
    decay: Annotated[float, Interval(ge=0), Key("weight_decay")] = 0.01
    smoothing: Annotated[UnitInterval, Key("label_smoothing")] = 0.0
    C: PositiveFloat | None = None  # a linear head's inverse penalty; the default depends on it
    # Overrides the encoder's low-pass frequency
    high: Annotated[Annotated[float, Interval(ge=8)] | None, Key("lowpass_hz")] = None
    device: str = "auto"
    precision: Precision = "auto"

    encoder_content_ = Stored[dict[str, Any]]("encoder")
    head_ = Stored[str]("head")
    trained_part_ = Stored[str]("trained_part")
    is_builtin_ = Stored[bool]("is_builtin", False)  # `auto` added the built-in encoder
    channel_indices_ = Stored[Indices]("channel_rows")

    @property
    def uses_builtin_weights(self) -> bool:
        return self.is_builtin_

    def build_scratch_config(self) -> EncoderConfig:
        """Return the configuration of the encoder that is trained without `pretrained`."""
        raise NotImplementedError

    def supports_encoder(self, config: EncoderConfig) -> bool:
        return config.transfer_method == get_method_name(self)

    def select_token_head(self) -> str:
        """Return the default linear head for this encoder and paradigm."""
        if self.config.has_trained_channel_tokens:
            return "channels"
        return "linear" if self.phase_locked else "pooled"

    def is_customised(self, setting: str) -> bool:
        return getattr(self, setting) != getattr(type(self), setting)

    def reject_settings(self, settings: tuple[str, ...], condition: str) -> None:
        """Raise if any of `settings`, which have no effect under `condition`, is customised."""
        for name in filter(self.is_customised, settings):
            raise ParameterError(
                f"The setting {name} is {getattr(self, name)!r}, but it has no effect "
                f"{condition}. Remove it from `settings`.",
                parameter="settings",
            )

    def get_encoder_weights(self) -> dict[str, Array]:
        """Return the fitted encoder's weights, under their names in an encoder file."""
        return {
            name.removeprefix(self.encoder_prefix): weight
            for name, weight in self.weights_.items()
            if name.startswith(self.encoder_prefix)
        }

    def configure_architecture(self) -> None:
        """Set `head_` and the other state that `build` needs, once `config` is set."""
        raise NotImplementedError

    def initialise_adapter(self, adapter: nn.Module, X: Array, y: Indices) -> None:
        """Initialise the channel adapter from preprocessed training trials."""
        raise NotImplementedError

    @property
    def phase_locked(self) -> bool:
        return self.task.paradigm.response.is_phase_locked

    @property
    def n_inputs(self) -> int:
        """The network's input length in samples: the window, padded to whole patches or tokens."""
        raise NotImplementedError

    @cached_property
    def config(self) -> Any:
        return EncoderConfig.from_content(self.encoder_content_)

    @property
    def n_window(self) -> int:
        return self.config.preprocessing.count_output_samples(self.task.n_window, self.task.sfreq)

    def prepare(self, X: Tensor) -> Tensor:
        """Preprocess, and keep the last `n_inputs` samples, left-padding with zeros if needed."""
        xp, X = get_namespace(X), self.config.preprocessing(X, self.task.sfreq)
        n_missing = self.n_inputs - X.shape[-1]
        if n_missing <= 0:
            return X[..., -n_missing:]
        zeros = xp.take(0 * X[..., :1], xp.asarray(np.zeros(n_missing, np.int64)), axis=2)
        return xp.concat([zeros, X], axis=2)

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        config = self._resolve_encoder_config()
        is_erp = isinstance(self.task.paradigm.response, EvokedResponse)
        band: dict[str, Any] = _ERP_BAND if is_erp and config.preprocessing.whitening else {}
        band = band | ({"high": self.high} if self.high else {})
        config = replace(config, preprocessing=replace(config.preprocessing, **band))
        self.encoder_content_, self.config = config.to_content(), config
        self.configure_architecture()
        stages = self.plan_stages(has_trainable_adapter=True, closed_form=True)
        if self.head_ == "channels" and not any(stage.max_epochs for stage in stages):
            return self._fit_head_with_cross_validation(X, y, people)
        out_of_fold = super().learn_and_validate(X, y, people)
        features, head = self._cached_features, self.network.get_submodule("head")
        del self._cached_features
        if self.trained_part_ == "head" and isinstance(head, LinearHead):
            # Validation is complete, so refit the head on the validation trials too.
            self._solve_linear_head(head, *map(torch.cat, zip(*features, strict=True)))
            self.store_network(self.network)
        return out_of_fold

    def _fit_head_with_cross_validation(
        self, X: Array, y: Indices, subject_ids: Indices
    ) -> OutOfFoldScores:
        """Encode each trial once, which is leak-free as no layer before the head uses labels."""
        inputs, labels = self.prepare_labelled(X, y)
        with use_seed(self.random_state):
            network = self.build()
        tokens, head = self._initialise_backbone(network, (inputs, labels))(inputs), network.head
        assert isinstance(head, LinearHead)
        fold_indices, fold_scores = [], []
        for validation_mask in self.folds(y, subject_ids):
            self._solve_linear_head(head, tokens[~validation_mask], labels[~validation_mask])
            fold_indices.append(np.flatnonzero(validation_mask))
            fold_scores.append(head.eval()(tokens[validation_mask]).detach().double().numpy()[None])
        self._solve_linear_head(head, tokens, labels)
        self.trained_part_ = "head"
        self.store_network(network)
        return OutOfFoldScores.from_folds(fold_indices, fold_scores, y)

    @torch.no_grad()
    def _initialise_backbone(
        self, network: nn.Module, training: LabelledBatch
    ) -> Callable[..., torch.Tensor]:
        """Initialise the adapter and the encoder, and return their composition for inference."""
        adapter, backbone, _ = network.children()
        self.initialise_adapter(adapter, training[0].numpy(), training[1].numpy())
        if self.pretrained is not None:
            self._load_pretrained(network)
        return make_inference_function(
            nn.Sequential(adapter, backbone), self.device, self.precision
        )

    def _resolve_encoder_config(self) -> EncoderConfig:
        source = self.pretrained
        if source is None:
            return self.build_scratch_config()
        config = get_encoder_config(source)
        if config is None or not self.supports_encoder(config):
            source_method = config.transfer_method if config else get_method_name(source)
            raise ParameterError(
                f"`pretrained` holds {config.method if config else source_method}, but the method "
                f'is {get_method_name(self)}. Use `method="{source_method}"`, or a matching '
                "encoder file.",
                parameter="method",
            )
        if not (isinstance(source, TransferMethod) and source.scratch == self.scratch):
            self.reject_settings(("scratch",), "with `pretrained`")
        return config

    def _load_pretrained(self, network: nn.Module) -> None:
        """Load the encoder's weights, or all weights from a model of this task and architecture."""
        source, state = self.pretrained, network.state_dict()
        is_method = isinstance(source, TransferMethod)
        if is_method and source.task == self.task and not _find_missing(state, source.weights_):
            weights = source.weights_
        else:
            encoder_weights = source.get_encoder_weights() if is_method else source.weights
            weights = {self.encoder_prefix + name: w for name, w in encoder_weights.items()}
        for name in _find_missing(state, weights):
            if name.startswith(self.encoder_prefix):
                raise ParameterError(
                    f"`pretrained` lacks {name.removeprefix(self.encoder_prefix)}, which this head "
                    "needs. Use the head that it was fitted with, or a file from `inion pretrain`.",
                    parameter="pretrained",
                )
        loaded = {name: torch.tensor(weights[name]) for name in state if name in weights}
        network.load_state_dict(state | loaded)

    def train_network(
        self, network: nn.Module, training: LabelledBatch, validation: LabelledBatch
    ) -> None:
        """Fit the head on cached features, then keep each stage that lowers the validation loss."""
        adapter, backbone, head = network.children()
        if not isinstance(head, LinearHead):
            self.reject_settings(("C",), f"with this {self.head_} head, which has no closed form")
        encode = self._initialise_backbone(network, training)
        self._cached_features: list[LabelledBatch] = [
            (encode(X), y) for X, y in (training, validation)
        ]
        loss, self.trained_part_ = self._fit_head(head, *self._cached_features), "head"
        loss *= _REQUIRED_LOSS_RATIO if self.strategy == "auto" else 1
        has_trainable_adapter = any(True for _ in adapter.parameters())
        for is_encoder_frozen, epochs in self.plan_stages(
            has_trainable_adapter, isinstance(head, LinearHead)
        ):
            backbone.requires_grad_(not is_encoder_frozen)
            previous_state = copy.deepcopy(network.state_dict())
            stage_loss = self._train_stage(network, training, validation, epochs, self.rate)
            if stage_loss < loss:
                loss, self.trained_part_ = (
                    stage_loss,
                    "new layers" if is_encoder_frozen else "whole network",
                )
            else:
                network.load_state_dict(previous_state)
        backbone.requires_grad_(
            True
        )  # as in a loaded model, since it affects PyTorch's kernel choice

    def plan_stages(self, has_trainable_adapter: bool, closed_form: bool) -> list[TrainingStage]:
        """Return the stages of gradient descent that follow the fit of the head.

        By default, a pre-trained encoder is fine-tuned only if its summaries must encode waveforms.
        Otherwise no stage improves on a closed-form head, so one runs only if a setting of
        gradient descent is given, even at its default value.
        """
        is_auto = self.strategy == "auto"
        discards_phase = self.phase_locked and self.head_ != "channels"
        needs_tuning = self.pretrained is None or discards_phase or self.head == "stem"
        if self.strategy == "full" or (is_auto and needs_tuning):
            return [TrainingStage(False, self.epochs)]
        if is_auto and closed_form:
            is_requested = any(
                name in self.explicit_settings or self.is_customised(name)
                for name in _TRAINING_SETTINGS
            )
            return [TrainingStage(False, self.epochs)] if is_requested else []
        return [TrainingStage(True, self.epochs)] if has_trainable_adapter else []

    def describe(self) -> str:
        if self.is_builtin_:
            return (
                f"The built-in {self.config.method.upper()} encoder helped on the calibration "
                'data, so this model needs PyTorch; `settings={"shipped": False}` leaves it out.'
            )
        return f"It has the {self.head_} head, and the labels trained the {self.trained_part_}."

    def _fit_head(
        self, head: nn.Module, training: LabelledBatch, validation: LabelledBatch
    ) -> float:
        if isinstance(head, LinearHead):
            self._solve_linear_head(head, *training)
            return _compute_tempered_loss(head.eval(), validation)
        epochs = -(-_HEAD_STEPS // count_steps_per_epoch(len(training[1]), self.batch))
        return self._train_stage(
            head, training, validation, max(epochs, self.epochs), _HEAD_LEARNING_RATE
        )

    def _solve_linear_head(self, head: LinearHead, tokens: torch.Tensor, y: torch.Tensor) -> None:
        features = head.fit_standardisation(tokens).numpy()
        C = self.C or (3.0 if self.head_ == "channels" else 10.0)
        head.set_weights(*fit_logistic(features, y.numpy(), self.task.n_classes, C))

    def _train_stage(
        self,
        network: nn.Module,
        training: LabelledBatch,
        validation: LabelledBatch,
        epochs: int,
        learning_rate: float,
    ) -> float:
        """Train, keep the weights of the best validation loss, and return that loss."""
        if not epochs:
            return math.inf
        class_weights = compute_class_weights(training[1], self.task.n_classes)
        objective = ClassificationObjective(network, class_weights, self.smoothing)
        steps_per_epoch = count_steps_per_epoch(len(training[1]), self.batch)
        settings = TrainingSettings(
            epochs * steps_per_epoch,
            learning_rate,
            schedule="one-cycle",
            warmup=0.2,
            weight_decay=self.decay,
            rate_factors=self.get_learning_rate_factors(),
            seed=self.random_state,
            device=self.device,
            precision=self.precision,
            label="Fitting",
        )
        batches = make_shuffled_batches(*training, self.batch, self.random_state)
        validation_config = ValidationConfig(
            lambda _: {"loss": _compute_tempered_loss(network, validation)},
            steps_per_epoch,
            self.patience,
        )
        return min(
            train_objective(objective, batches, settings, validation_config).validation["loss"]
        )

    def get_learning_rate_factors(self) -> dict[str, float]:
        """Return learning-rate multipliers by parameter prefix. Transformers need lower rates."""
        raise NotImplementedError


def get_encoder_config(source: object) -> EncoderConfig | None:
    """Return the encoder configuration of a `pretrained` value, or None if it has no encoder."""
    return source.config if isinstance(source, PretrainedEncoder | TransferMethod) else None


def _find_missing(state: Mapping[str, torch.Tensor], weights: Mapping[str, Array]) -> list[str]:
    """Return the names in `state` for which `weights` has no array of the same shape."""
    return [n for n in state if n not in weights or weights[n].shape != state[n].shape]


@torch.no_grad()
def _compute_tempered_loss(network: nn.Module, trials: LabelledBatch) -> float:
    """Return the balanced cross-entropy at the best temperature, since calibration follows.

    On unseen subjects, the untempered loss would favour a network with uniform predictions.
    """
    (X, y), device = trials, next(network.parameters()).device
    logits = torch.cat([network(part.to(device)).cpu() for part in X.split(32)])
    weights = compute_class_weights(y, logits.shape[1])
    return min(float(cross_entropy(2.0**k * logits, y, weights)) for k in range(-6, 3))
