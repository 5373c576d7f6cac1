"""Transfer learning from any encoder, through the `Encoder` interface only."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from inion.core.errors import ParameterError
from inion.core.recording import Array, Indices
from inion.methods.deep.transfer import TransferMethod
from inion.methods.features.spatial_filters import compute_euclidean_alignment
from inion.nn.architectures import heads
from inion.nn.encoders.config import EncoderConfig
from inion.nn.encoders.interface import Encoder, pool_tokens
from inion.nn.encoders.registry import resolve_encoder_type

_HEAD_DROPOUT = 0.5
_ENCODER_LEARNING_RATE_FACTOR = 0.1


class _TokenBackbone(nn.Module):
    """Apply an encoder to a fixed montage, and return `(batch, n_tokens, n_features)`."""

    channel_indices: Tensor

    def __init__(
        self, encoder: Encoder, channel_indices: Tensor, per_channel: bool, pool: bool
    ) -> None:
        super().__init__()
        self.tokens, self.per_channel, self.pool = encoder, per_channel, pool
        self.register_buffer("channel_indices", channel_indices, persistent=False)

    def forward(self, signal: Tensor) -> Tensor:
        tokens = self.tokens(signal, self.channel_indices, self.per_channel)
        return pool_tokens(tokens, True, self.per_channel)[:, None] if self.pool else tokens


@dataclass(eq=False, repr=False)
class GenericTransfer(TransferMethod):
    """A linear classifier on the tokens of any pre-trained encoder.

    Parameters
    ----------
    head : {"auto", "channels", "pooled", "linear"}
        The classifier's input: per-channel tokens, the mean and log-variance of the tokens, or all
        tokens. "auto" is "channels" if the encoder trained those tokens, and otherwise "linear"
        for phase-locked responses and "pooled" for band power.
    align : bool
        Whether Euclidean alignment precedes the encoder.

    Notes
    -----
    docs/pretraining.md describes the training settings.
    """

    encoder_prefix = "body.tokens.encoder."

    head: Literal["auto", "channels", "pooled", "linear"] = "auto"
    align: bool = True

    def build_scratch_config(self) -> EncoderConfig:
        raise ParameterError(
            '`method="transfer"` requires an encoder. Set `pretrained` to an encoder file or to '
            '"builtin".',
            parameter="pretrained",
        )

    def supports_encoder(self, config: EncoderConfig) -> bool:
        return True

    def configure_architecture(self) -> None:
        self.head_ = self.select_token_head() if self.head == "auto" else self.head
        encoder = self._build_encoder(self.config.build_network())
        self.channel_indices_ = encoder.match_channels(self.task.ch_names).numpy()

    @property
    def n_inputs(self) -> int:
        return self.n_window

    def build(self) -> nn.Module:
        per_channel, n_channels = self.head_ == "channels", len(self.task.ch_names)
        backbone = _TokenBackbone(
            self._build_encoder(self.config.build_untrained()),
            torch.tensor(self.channel_indices_),
            per_channel,
            pool=self.head_ == "pooled" or (per_channel and not self.phase_locked),
        )
        with torch.no_grad():
            n_features = backbone.eval()(torch.zeros(1, n_channels, self.n_inputs)).numel()
        head_arguments = self.task.n_classes, _HEAD_DROPOUT
        head = (
            heads.ChannelHead([(n_features, 1.0)], *head_arguments)
            if per_channel
            else heads.LinearHead(1, n_features, *head_arguments)
        )
        adapter = heads.ChannelGains(torch.eye(n_channels), learned=False)
        return heads.build_classifier(adapter, backbone, head)

    def initialise_adapter(self, adapter: Any, X: Array, y: Indices) -> None:
        if self.align:
            adapter.weight.copy_(torch.tensor(compute_euclidean_alignment(X)))

    def get_learning_rate_factors(self) -> dict[str, float]:
        return {"network.body.": _ENCODER_LEARNING_RATE_FACTOR}

    def _build_encoder(self, network: nn.Module) -> Encoder:
        return resolve_encoder_type(self.config.method)(self.config, network)
