"""EEGPT (Wang et al. 2024): summary tokens for each 64 samples of any set of channels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from inion.nn.layers.blocks import RotaryEmbedding, TransformerBlock, build_rotary_embedding

SFREQ = 256.0  # as published
PATCH_SAMPLES = 64
CHANNELS = tuple(
    """Fp1 Fpz Fp2 AF7 AF3 AF4 AF8 F7 F5 F3 F1 Fz F2 F4 F6 F8 FT7 FC5 FC3 FC1 FCz FC2 FC4 FC6 FT8
    T7 C5 C3 C1 Cz C2 C4 C6 T8 TP7 CP5 CP3 CP1 CPz CP2 CP4 CP6 TP8 P7 P5 P3 P1 Pz P2 P4 P6 P8
    PO7 PO5 PO3 POz PO4 PO6 PO8 O1 Oz O2""".split()  # noqa: SIM905
)
PUBLISHED_CHANNELS = tuple(name for name in CHANNELS if name not in ("AF7", "AF8", "PO5", "PO6"))


class EegptSize(NamedTuple):
    width: int
    n_heads: int
    depth: int  # of both the encoder and the predictor
    reconstructor_depth: int
    n_summaries: int


SIZES = {
    "tiny1": EegptSize(64, 4, 2, 4, 1),
    "tiny2": EegptSize(64, 4, 2, 4, 4),
    "tiny3": EegptSize(64, 4, 8, 8, 4),
    "little": EegptSize(128, 4, 8, 8, 4),
    "base1": EegptSize(256, 4, 6, 6, 1),
    "base2": EegptSize(256, 4, 8, 8, 4),
    "base3": EegptSize(512, 8, 6, 6, 1),
    "large": EegptSize(512, 8, 8, 8, 4),
}


def extract_patches(signal: Tensor, stride: int = PATCH_SAMPLES) -> Tensor:
    """Unfold `(batch, n_channels, n_times)` to `(batch, n_patches, n_channels, 64)`."""
    return signal.unfold(-1, PATCH_SAMPLES, stride).transpose(1, 2)


def normalise_patches(patches: Tensor) -> Tensor:
    """Scale the last two axes, `(n_channels, n_samples)`, jointly to a mean square of 1."""
    patches = patches.float()
    return patches * (patches.square().mean((-2, -1), keepdim=True) + 1e-8).rsqrt()


@torch.no_grad()
def rescale_initial_weights(network: nn.Module, width: int) -> None:
    """Rescale initial weights for inputs of unit power. The published 0.02 suits a width of 512.

    A narrow network would otherwise attend uniformly to all channels for many steps.
    """
    for name, weight in network.named_parameters():
        if weight.ndim > 1:
            weight.mul_((160 if name.endswith("channels") else 24) / math.sqrt(width))


def _make_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.02 * torch.randn(shape))


def _make_linear(n_in: int, n_out: int) -> nn.Linear:
    return _initialise_linear(nn.Linear(n_in, n_out))


def _initialise_linear(layer: nn.Linear, divisor: float = 1.0) -> nn.Linear:
    nn.init.normal_(layer.weight, std=0.02 / divisor)
    nn.init.zeros_(layer.bias)
    return layer


class _TransformerStack(nn.Module):
    """Pre-norm blocks and a final norm. The last block computes only the output tokens."""

    def __init__(self, size: EegptSize, depth: int) -> None:
        super().__init__()
        self.head_size = size.width // size.n_heads
        self.blocks = nn.ModuleList(self._build_block(size, level + 1) for level in range(depth))
        self.norm = nn.LayerNorm(size.width, 1e-6)

    @staticmethod
    def _build_block(size: EegptSize, level: int) -> TransformerBlock:
        width = size.width
        block = TransformerBlock(
            width, size.n_heads, 4 * width, activation=nn.GELU, pre_norm=True, eps=1e-6
        )
        for layer in block.attn.qkv, block.fc1:
            _initialise_linear(layer)
        for layer in block.attn.proj, block.fc2:
            _initialise_linear(layer, math.sqrt(2 * level))
        return block

    def apply_blocks(
        self, tokens: Tensor, times: Tensor | None, n_output_tokens: int | None
    ) -> Tensor:
        rotary: RotaryEmbedding | None = (
            None if times is None else build_rotary_embedding(times / 2, self.head_size)
        )
        for level, block in enumerate(self.blocks, 1):
            tokens = block(
                tokens, None, rotary, n_output_tokens if level == len(self.blocks) else None
            )
        return self.norm(tokens)


class EegptNetwork(_TransformerStack):
    """Map `(batch, n_patches, n_channels, 64)` to `(batch, n_patches, n_summaries, width)`.

    `channel_indices` index `CHANNELS`, for all patches or per patch. Attention is within one patch.
    """

    def __init__(self, size: EegptSize) -> None:
        super().__init__(size, size.depth)
        self.embed = _make_linear(PATCH_SAMPLES, size.width)
        self.channels = _make_parameter(len(CHANNELS), size.width)
        self.summaries = _make_parameter(size.n_summaries, size.width)

    def forward(
        self, patches: Tensor, channel_indices: Tensor, per_channel: bool = False
    ) -> Tensor:
        """Return the summary tokens or, with `per_channel`, the channel tokens."""
        if per_channel:
            return self.encode_tokens(patches, channel_indices, None)[:, :, : patches.shape[2]]
        return self.encode_tokens(patches, channel_indices, len(self.summaries))

    def embed_patches(self, patches: Tensor, channel_indices: Tensor) -> Tensor:
        tokens = self.embed(patches)
        return tokens + functional.embedding(channel_indices, self.channels).to(tokens.dtype)

    def encode_tokens(
        self, patches: Tensor, channel_indices: Tensor, n_output_tokens: int | None
    ) -> Tensor:
        """Return the last `n_output_tokens` (or all) of the channel tokens, then the summaries."""
        tokens = self.embed_patches(patches, channel_indices)
        summaries = self.summaries.to(tokens.dtype).expand(*tokens.shape[:2], -1, -1)
        tokens = torch.cat([tokens, summaries], dim=2).flatten(0, 1)
        return self.apply_blocks(tokens, None, n_output_tokens).unflatten(0, patches.shape[:2])


class Predictor(_TransformerStack):
    """Predict the summaries of all `n_patches` time steps from those of the `visible` ones."""

    def __init__(self, size: EegptSize) -> None:
        super().__init__(size, size.depth)
        self.embed = _make_linear(size.width, size.width)
        self.project = _make_linear(size.width, size.width)
        self.query = _make_parameter(size.n_summaries, size.width)

    def forward(self, summaries: Tensor, visible: Tensor, n_patches: int) -> Tensor:
        visible_tokens = self.embed(summaries)
        tokens = self.query.to(visible_tokens.dtype).expand(len(visible_tokens), n_patches, -1, -1)
        tokens = tokens.index_copy(1, visible, visible_tokens)
        predicted = self.apply_blocks(tokens.flatten(1, 2), _compute_token_times(tokens), None)
        return self.project(predicted).view_as(tokens)


class Reconstructor(_TransformerStack):
    """Reconstruct `(batch, n_targets, 64)` at given time steps and channels from all summaries."""

    def __init__(self, size: EegptSize) -> None:
        super().__init__(size, size.reconstructor_depth)
        self.embed = _make_linear(size.width, size.width)
        self.project = _make_linear(size.width, PATCH_SAMPLES)
        self.channels = _make_parameter(len(CHANNELS), size.width)
        self.query = _make_parameter(size.width)

    def forward(self, summaries: Tensor, times: Tensor, channel_indices: Tensor) -> Tensor:
        context = self.embed(summaries).flatten(1, 2)
        queries = (self.query + functional.embedding(channel_indices, self.channels)).to(
            context.dtype
        )
        tokens = torch.cat([context, queries.expand(len(context), -1, -1)], dim=1)
        all_times = torch.cat([_compute_token_times(summaries), times])
        return self.project(self.apply_blocks(tokens, all_times, len(times)))


def _compute_token_times(summaries: Tensor) -> Tensor:
    _, n_patches, n_summaries, _ = summaries.shape
    return torch.arange(n_patches * n_summaries, device=summaries.device) // n_summaries
