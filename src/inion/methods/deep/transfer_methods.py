"""The transfer methods that are specific to EEGPT and S-JEPA, with their published heads."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Interval
from torch import nn

from inion.core.channels import canonicalize_name
from inion.core.errors import check_choice
from inion.core.recording import Array, Indices
from inion.core.records import Key
from inion.core.validation import PositiveFloat, PositiveInt
from inion.methods.deep.transfer import TrainingStage, TransferMethod
from inion.methods.features.spatial_filters import (
    compute_euclidean_alignment,
    fit_discriminant_filters,
)
from inion.methods.stored import Stored
from inion.nn.architectures import eegpt, heads, sjepa
from inion.nn.encoders.channel_matching import assign_one_to_one, describe_matches, match_nearest
from inion.nn.encoders.config import EncoderConfig
from inion.nn.layers.blocks import ChannelMix
from inion.nn.objectives.pretraining_settings import EegptRecipe, build_recipe

log = logging.getLogger("inion")

_FROZEN_WARM_UP_EPOCHS = 10
_DropoutRate = Annotated[float, Interval(ge=0, le=0.95)]
_EEGPT_HEADS: dict[str, Callable[..., nn.Module]] = {
    "probe": heads.build_probe_head,
    "linear": heads.LinearHead,
    "pooled": partial(heads.LinearHead, pooled=True),
    "context": heads.ContextHead,
    "stem": heads.build_clinical_head,
}


@dataclass(eq=False, repr=False)
class EEGPT(TransferMethod):
    """A spatial filter, the EEGPT encoder and a head. docs/pretraining.md lists the settings."""

    head: Literal["auto", "channels", "probe", "linear", "pooled", "context", "stem"] = "auto"
    size: str = EegptRecipe.size  # from scratch only
    spatial_filter: Literal["adaptive", "gains", "fixed"] = "adaptive"
    filter_channels: Sequence[str] | str | None = None
    align: bool = True
    stride: Annotated[int, Interval(ge=1, le=eegpt.PATCH_SAMPLES)] | None = None
    dropout: _DropoutRate = 0.5
    stem_kernel: Annotated[int, Interval(ge=1, le=1024)] = 15
    stem_dropout: _DropoutRate = 0.25

    pooled_ = Stored[bool]("mean_over_patches")
    stride_ = Stored[int]("stride")
    channel_sources_ = Stored[Array]("channel_sources")

    def build_scratch_config(self) -> EncoderConfig:
        recipe = build_recipe("eegpt", {"recipe": self.scratch, "size": self.size})
        return recipe.build_encoder_config(eegpt.CHANNELS)

    def configure_architecture(self) -> None:
        self.head_ = self.select_token_head() if self.head == "auto" else self.head
        unused = ("spatial_filter",) if self.head_ == "stem" else ("stem_kernel", "stem_dropout")
        self.reject_settings(unused, f"with the {self.head_} head")
        if eegpt.SIZES.get(self.size) != self.config.size:
            self.reject_settings(("size",), "with `pretrained`")
        self.pooled_ = self.head_ == "channels" and not self.phase_locked
        stride = 16 if self.head_ == "channels" and self.phase_locked else 32
        preset = self.task.paradigm.presets.get("eegpt", {})
        self.stride_ = self.stride or preset.get("stride", stride)
        names, channel_indices = self.task.ch_names, self.config.channel_indices
        sources = self._map_source_channels()
        self.channel_indices_ = np.array([channel_indices[target] for target in sources])
        self.channel_sources_ = np.eye(len(names), dtype="f4")[
            [names.index(n) for n in sources.values()]
        ]
        if self.pretrained is not None:
            matches = {name: target for target, name in sources.items()}
            log.info(describe_matches(names, matches | {n: n for n in matches if n in sources}))

    def _map_source_channels(self) -> dict[str, str]:
        """Map each of the encoder's input channels to the recorded channel that initialises it."""
        encoder_names, requested_names = list(self.config.channel_indices), self.filter_channels
        if requested_names is None:
            return {
                target: name
                for name, target in assign_one_to_one(self.task.ch_names, encoder_names).items()
            }
        requested_names = (
            requested_names.split(",") if isinstance(requested_names, str) else requested_names
        )
        targets = [canonicalize_name(name) for name in requested_names]
        for target in targets or [""]:
            check_choice("channel of this encoder", target, encoder_names)
        return match_nearest(targets, sorted(self.task.ch_names))

    @property
    def n_patches(self) -> int:
        return max(math.ceil((self.n_window - eegpt.PATCH_SAMPLES) / self.stride_), 0) + 1

    @property
    def n_inputs(self) -> int:
        return eegpt.PATCH_SAMPLES + self.stride_ * (self.n_patches - 1)

    def build(self) -> nn.Module:
        config, per_channel = self.config, self.head_ == "channels"
        backbone_type = heads.EegptPowerBackbone if self.pooled_ else heads.EegptWaveformBackbone
        layout = torch.tensor(self.channel_indices_), self.stride_, config.scale_patches
        backbone = (backbone_type if per_channel else heads.EegptBackbone)(
            config.build_untrained(), *layout
        )
        if config.scale_patches:
            eegpt.rescale_initial_weights(backbone, config.size.width)
        return heads.build_classifier(
            self._build_adapter(torch.tensor(self.channel_sources_)), backbone, self._build_head()
        )

    def _build_head(self) -> nn.Module:
        size, head_arguments = self.config.size, (self.task.n_classes, self.dropout)
        n_channel_features, n_summary_features = (
            len(self.channel_indices_) * size.width,
            size.n_summaries * size.width,
        )
        if self.head_ != "channels":
            return _EEGPT_HEADS[self.head_](self.n_patches, n_summary_features, *head_arguments)
        if not self.pooled_:
            return heads.ChannelHead(
                [(self.n_patches * n_channel_features, 1.0)] * 2, *head_arguments
            )
        # A sustained state is spatially diffuse, whereas imagery is focal.
        weight = 0.6 if self.task.paradigm.windowing.is_sustained else 0.1
        return heads.ChannelHead(
            [(n_channel_features, 1.0), (n_summary_features, weight), (n_summary_features, weight)],
            *head_arguments,
        )

    def initialise_adapter(self, adapter: Any, X: Array, y: Indices) -> None:
        if self.align:
            mix = adapter[0] if self.head_ == "stem" else adapter
            mix.weight.copy_(torch.tensor(self.channel_sources_ @ compute_euclidean_alignment(X)))

    def get_learning_rate_factors(self) -> dict[str, float]:
        return {"network.body.encoder.": 128 / (self.config.size.width * self.config.size.depth)}

    def _build_adapter(self, initial_matrix: torch.Tensor) -> nn.Module:
        if self.head_ == "stem":
            return heads.build_clinical_stem(initial_matrix, self.stem_kernel, self.stem_dropout)
        if self.spatial_filter == "adaptive":
            return heads.build_adaptive_filter(initial_matrix)
        return heads.ChannelGains(initial_matrix, learned=self.spatial_filter == "gains")


@dataclass(eq=False, repr=False)
class SJEPA(TransferMethod):
    """S-JEPA, with channels mixed before or after the local encoder, or after the transformer.

    docs/pretraining.md lists the settings.
    """

    head: Literal["auto", "channels", "pre-local", "post-local", "contextual"] = "auto"
    epochs: int = 50
    patience: PositiveInt | None = 15
    rate: Annotated[PositiveFloat, Key("learning_rate")] = 3e-3
    n_filters: Annotated[int, Interval(ge=1, le=1024)] = 4
    pooled: bool | None = None

    pooled_ = Stored[bool]("pooled")

    def build_scratch_config(self) -> EncoderConfig:
        recipe = build_recipe("sjepa", {"recipe": self.scratch})
        return recipe.build_encoder_config(self.task.ch_names)

    def configure_architecture(self) -> None:
        self.pooled_ = not self.phase_locked if self.pooled is None else self.pooled
        as_published = self.pooled is False or not self.config.has_trained_channel_tokens
        default_head = (
            "pre-local" if as_published or self.task.paradigm.response.has_stimuli else "channels"
        )
        self.head_ = default_head if self.head == "auto" else self.head
        if self.head_ == "channels":
            self.reject_settings(("n_filters",), "with the channels head")
        names, channel_indices = self.task.ch_names, self.config.channel_indices
        matches = match_nearest(names, list(channel_indices))
        self.channel_indices_ = np.array([channel_indices[matches[name]] for name in names])
        if self.pretrained is not None:
            no_match_message = (
                f"The {self.head_} head uses no channel embedding, so no channel is matched."
            )
            log.info(
                describe_matches(names, matches) if self.head_ == "contextual" else no_match_message
            )

    @property
    def n_inputs(self) -> int:
        return sjepa.count_samples_for_tokens(sjepa.count_covering_tokens(self.n_window))

    def build(self) -> nn.Module:
        shape = len(self.task.ch_names), self.n_filters
        channel_indices = (
            torch.tensor(self.channel_indices_) if self.head_ == "contextual" else None
        )
        if self.head_ == "channels":
            channels = heads.SjepaChannelBackbone(self.config.build_untrained(), bool(self.pooled_))
            n_features = channels(torch.zeros(1, 1, self.n_inputs)).shape[2]
            linear = heads.ChannelHead([(shape[0] * n_features, 1.0)], self.task.n_classes, 0.5)
            return heads.build_classifier(
                heads.ChannelGains(torch.eye(shape[0]), False), channels, linear
            )
        backbone = heads.SjepaBackbone(self.config.build_untrained(), channel_indices, self.pooled_)
        if self.head_ == "pre-local":
            return heads.build_classifier(ChannelMix(*shape), backbone, self._build_head())
        head = nn.Sequential(heads.TokenMix(*shape), self._build_head())
        return heads.build_classifier(nn.Identity(), backbone, head)

    def _build_head(self) -> nn.Module:
        n_tokens, pooled = sjepa.count_covering_tokens(self.n_window), bool(self.pooled_)
        n_features = self.n_filters * (sjepa.WIDTH + pooled * sjepa.N_BANDS)
        if self.pooled is False:  # as published
            return nn.Sequential(
                nn.Flatten(), nn.Linear(n_tokens * n_features, self.task.n_classes)
            )
        return heads.LinearHead(n_tokens, n_features, self.task.n_classes, 0.5, pooled)

    def initialise_adapter(self, adapter: Any, X: Array, y: Indices) -> None:
        if self.head_ == "pre-local":
            filters = fit_discriminant_filters(X, y, self.n_filters, self.phase_locked)
            adapter.weight[: len(filters)] = torch.tensor(filters * X.std())
            adapter.bias.zero_()
        elif self.head_ == "channels":
            adapter.weight.copy_(torch.tensor(compute_euclidean_alignment(X)))

    def get_learning_rate_factors(self) -> dict[str, float]:
        return {"network.body.encoder.contextual": 0.1}

    def plan_stages(self, has_trainable_adapter: bool, closed_form: bool) -> list[TrainingStage]:
        stages = super().plan_stages(has_trainable_adapter, closed_form)
        tunes_encoder = any(not stage.is_encoder_frozen for stage in stages)
        if has_trainable_adapter and self.head_ != "channels" and tunes_encoder:
            return [TrainingStage(True, min(_FROZEN_WARM_UP_EPOCHS, self.epochs)), *stages]
        return stages
