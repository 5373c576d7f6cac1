"""The channel adapters, backbones and heads that make an encoder a classifier."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from inion.nn.architectures import eegpt, sjepa
from inion.nn.layers.blocks import (
    ChannelMix,
    Dropout,
    MaxNormLinear,
    TransformerBlock,
    build_sinusoidal_positions,
)


def build_classifier(adapter: nn.Module, backbone: nn.Module, head: nn.Module) -> nn.Sequential:
    """Chain the three parts under the submodule names that model files store."""
    return nn.Sequential(OrderedDict(front=adapter, body=backbone, head=head))


class EegptBackbone(nn.Module):
    """Map a signal to the concatenated summaries, `(batch, n_patches, n_features)`."""

    channel_indices: Tensor

    def __init__(
        self, encoder: eegpt.EegptNetwork, channel_indices: Tensor, stride: int, scale: bool
    ) -> None:
        super().__init__()
        self.encoder, self.stride, self.scale_patches = encoder, stride, scale
        self.register_buffer("channel_indices", channel_indices, persistent=False)

    def forward(self, signal: Tensor) -> Tensor:
        patches = eegpt.extract_patches(signal, self.stride)
        return self.encode_patches(
            eegpt.normalise_patches(patches) if self.scale_patches else patches
        )

    def encode_patches(self, patches: Tensor) -> Tensor:
        return self.encoder(patches, self.channel_indices).flatten(2)


class EegptPowerBackbone(EegptBackbone):
    """Concatenate each channel's mean token and the summaries' mean and log-variance."""

    def encode_patches(self, patches: Tensor) -> Tensor:
        tokens, n_channels = (
            self.encoder.encode_tokens(patches, self.channel_indices, None),
            patches.shape[2],
        )
        channels = tokens[:, :, :n_channels].float().mean(1).flatten(1)
        return torch.cat([channels, pool_moments(tokens[:, :, n_channels:].flatten(2))], dim=1)


class EegptWaveformBackbone(EegptBackbone):
    """Concatenate all output channel tokens and the input tokens, which retain the phase."""

    def encode_patches(self, patches: Tensor) -> Tensor:
        inputs = self.encoder.embed_patches(patches, self.channel_indices).float()
        outputs = self.encoder(patches, self.channel_indices, per_channel=True).float()
        inputs = nn.functional.layer_norm(inputs, inputs.shape[-1:])
        return torch.cat([outputs.flatten(1), inputs.flatten(1)], dim=1)


class SjepaBackbone(nn.Module):
    """Map a signal to `(batch, n_channels, n_tokens, width)`.

    Tokens are contextual if `channel_indices` is given, and otherwise local. The published local
    encoder normalises each of its 8 bands, which removes the power that imagery and states depend
    on. `with_powers` appends the log band powers to each token.
    """

    channel_indices: Tensor | None

    def __init__(self, encoder: Any, channel_indices: Tensor | None, with_powers: bool) -> None:
        super().__init__()
        self.encoder: Any = (
            nn.ModuleDict({"local": encoder.local}) if channel_indices is None else encoder
        )
        self.register_buffer("channel_indices", channel_indices, persistent=False)
        self.with_powers = with_powers

    def forward(self, signal: Tensor) -> Tensor:
        local = self.encoder.local
        tokens = (
            local(signal)
            if self.channel_indices is None
            else self.encoder(signal, self.channel_indices)
        )
        if not self.with_powers:
            return tokens
        powers = (local.apply_band_filters(signal).float().square().mean(-1) + 1e-8).log()
        powers = powers.unflatten(0, signal.shape[:2])[:, :, None]
        return torch.cat([tokens.float(), powers.expand(-1, -1, tokens.shape[2], -1)], dim=-1)


class SjepaChannelBackbone(nn.Module):
    """Map a signal to `(batch, n_channels, n_features)` with the local encoder only.

    The features are the mean token if `pooled`. Otherwise they are the first convolution's output,
    which retains the phase.
    """

    def __init__(self, encoder: sjepa.SjepaNetwork, pooled: bool) -> None:
        super().__init__()
        self.encoder: Any = nn.ModuleDict({"local": encoder.local})
        self.pooled = pooled

    def forward(self, signal: Tensor) -> Tensor:
        if self.pooled:
            return self.encoder.local(signal).float().mean(2)
        maps = self.encoder.local.apply_band_filters(eegpt.normalise_patches(signal))
        return maps.unflatten(0, signal.shape[:2]).flatten(2)


class ChannelGains(nn.Module):
    """A fixed spatial filter `(n_out, n_in)` with a gain for each output."""

    weight: Tensor

    def __init__(self, matrix: Tensor, learned: bool) -> None:
        super().__init__()
        self.register_buffer("weight", matrix)
        self.gains = nn.Parameter(torch.ones(len(matrix), 1)) if learned else 1.0

    def forward(self, signal: Tensor) -> Tensor:
        return self.gains * self.weight @ signal


def build_adaptive_filter(initial_matrix: Tensor) -> ChannelMix:
    """Return EEGPT's trainable spatial filter, initialised to an `(n_out, n_in)` matrix."""
    mix = ChannelMix(initial_matrix.shape[1], len(initial_matrix), max_norm=1.0)
    mix.load_state_dict({"weight": initial_matrix, "bias": torch.zeros(len(initial_matrix))})
    return mix


def build_clinical_stem(initial_matrix: Tensor, kernel_size: int, dropout: float) -> nn.Sequential:
    """Return EEGPT's adapter for TUAB and TUEV: a spatial, then a depthwise temporal filter."""
    n_channels = len(initial_matrix)
    temporal = nn.Conv1d(
        n_channels, n_channels, kernel_size, padding=kernel_size // 2, groups=n_channels
    )
    return nn.Sequential(
        *(build_adaptive_filter(initial_matrix), nn.BatchNorm1d(n_channels), nn.GELU()),
        *(temporal, nn.BatchNorm1d(n_channels), nn.GELU(), Dropout(dropout)),
    )


def build_probe_head(
    n_patches: int, n_features: int, n_classes: int, dropout: float
) -> nn.Sequential:
    """Return EEGPT's linear probe."""
    return nn.Sequential(
        Dropout(dropout),
        MaxNormLinear(n_features, 16, 1.0),
        nn.Flatten(),
        MaxNormLinear(16 * n_patches, n_classes, 0.25),
    )


def build_clinical_head(
    n_patches: int, n_features: int, n_classes: int, dropout: float
) -> nn.Sequential:
    linear = MaxNormLinear(n_patches * n_features, n_classes, 1.0)
    return nn.Sequential(nn.Flatten(), Dropout(dropout), linear)


class ContextHead(nn.Module):
    """EEGPT's head for sleep: a small transformer over all the patches of a long window."""

    positions: Tensor

    def __init__(self, n_patches: int, n_features: int, n_classes: int, dropout: float) -> None:
        super().__init__()
        self.narrow = nn.Sequential(Dropout(dropout), MaxNormLinear(n_features, 64, 1.0))
        self.register_buffer(
            "positions", build_sinusoidal_positions(n_patches, 64), persistent=False
        )
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, 64))
        self.blocks = nn.ModuleList(
            TransformerBlock(64, 4, 256, 0.1, activation=nn.GELU) for _ in range(4)
        )
        self.logits = MaxNormLinear(64, n_classes, 0.25)

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.narrow(features) + self.positions
        tokens = torch.cat([tokens, self.token.expand(tokens.shape[0], -1, -1)], dim=1)
        for block in self.blocks:
            tokens = block(tokens, None, None, 1 if block is self.blocks[-1] else None)
        return self.logits(tokens[:, 0])


def pool_moments(tokens: Tensor) -> Tensor:
    """Reduce `(..., n_tokens, n)` to each feature's mean and log-variance, `(..., 2n)`."""
    mean = tokens.float().mean(-2, keepdim=True)
    variance = (tokens - mean).square().mean(-2, keepdim=True)
    return torch.cat([mean, (variance + 1e-6).log()], dim=-1).flatten(-2)


class LinearHead(nn.Module):
    """A zero-initialised linear classifier on standardised features, for small training sets.

    Its input is all tokens or, if `pooled`, their moments, for activity that is not phase-locked.
    """

    def __init__(
        self, n_tokens: int, n_features: int, n_classes: int, dropout: float, pooled: bool = False
    ) -> None:
        super().__init__()
        self.pooled, n_inputs = pooled, n_features * (2 if pooled else n_tokens)
        self.norm, self.drop = nn.BatchNorm1d(n_inputs, affine=False), Dropout(dropout)
        self.logits = nn.Linear(n_inputs, n_classes)
        nn.init.zeros_(self.logits.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        features = self.norm(self._extract_features(tokens))
        return self.logits(self.drop(features) * features.shape[1] ** -0.5)

    def _extract_features(self, tokens: Tensor) -> Tensor:
        return (pool_moments(tokens) if self.pooled else tokens.float()).flatten(1)

    def fit_standardisation(self, tokens: Tensor) -> Tensor:
        """Estimate the mean and variance from `tokens`, and return the standardised features."""
        features = self._extract_features(tokens)
        self.norm.running_var, self.norm.running_mean = torch.var_mean(features, 0, correction=0)
        return self.norm.eval()(features)

    def set_weights(self, weights: ArrayLike, intercepts: ArrayLike) -> None:
        """Set the parameters so that logits are `standardised features @ weights + intercepts`."""
        weight = torch.as_tensor(weights).T * self.logits.in_features**0.5
        self.logits.load_state_dict({"weight": weight, "bias": torch.as_tensor(intercepts)})


class ChannelHead(LinearHead):
    """A linear classifier on groups of features, each given as its size and weight.

    A group is scaled as a whole, to a total variance of its weight squared. Pre-training has
    weighted the features within it, which standardising each would undo.
    """

    def __init__(self, groups: Sequence[tuple[int, float]], n_classes: int, dropout: float) -> None:
        super().__init__(1, sum(size for size, _ in groups), n_classes, dropout)
        self.group_sizes, self.group_weights = zip(*groups, strict=True)

    def fit_standardisation(self, tokens: Tensor) -> Tensor:
        super().fit_standardisation(tokens)
        assert self.norm.running_var is not None
        for part, weight in zip(
            self.norm.running_var.split(self.group_sizes), self.group_weights, strict=True
        ):
            part.fill_(part.sum() / weight**2 / self.norm.num_features)
        return self.norm(self._extract_features(tokens))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.norm.eval()
        return self


class TokenMix(ChannelMix):
    """S-JEPA's linear map from channels to virtual channels, shared over time and features."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(2)).unflatten(2, input.shape[2:])
