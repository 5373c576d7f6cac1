"""S-JEPA (Guetschel et al. 2024): one token for each channel and second, then a transformer."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from inion.nn.architectures.eegpt import normalise_patches
from inion.nn.layers.blocks import TransformerBlock, build_sinusoidal_positions, interleave_sin_cos

SFREQ = 128.0
WIDTH = 64
N_BANDS = 8
TOKEN_SPAN_SAMPLES, TOKEN_HOP_SAMPLES = 152, 128  # a token's receptive field and stride
PUBLISHED_CHANNELS = tuple(
    """Fp1 Fp2 F7 F3 Fz F4 F8 FC5 FC1 FC2 FC6 T7 C3 Cz C4 T8 TP9 CP5 CP1 CP2 CP6 TP10 P7 P3 Pz P4
    P8 PO9 O1 Oz O2 PO10 FC3 FC4 C5 C1 C2 C6 CP3 CPz CP4 P1 P2 POz FT9 FTT9h TTP7h TP7 TPP9h FT10
    FTT10h TPP8h TP8 TPP10h F9 F10 AF7 AF3 AF4 AF8 PO3 PO4""".split()  # noqa: SIM905
)

_SPATIAL_CODE_WIDTH = 30  # the remaining dimensions of the position code encode time


class SjepaSize(NamedTuple):
    """The size of the transformer. The predictor has half the depth."""

    depth: int
    n_heads: int
    n_hidden: int


PUBLISHED_SIZE = SjepaSize(8, 8, 2048)


def count_samples_for_tokens(n_tokens: int) -> int:
    return TOKEN_SPAN_SAMPLES + TOKEN_HOP_SAMPLES * (n_tokens - 1)


def count_covering_tokens(n_times: int) -> int:
    return max(math.ceil((n_times - TOKEN_SPAN_SAMPLES) / TOKEN_HOP_SAMPLES), 0) + 1


class LocalEncoder(nn.Module):
    """Map `(batch, n_channels, n_times)` to `(batch, n_channels, n_tokens, 64)`, per channel.

    The last four convolutions have kernel size and stride 2, so they are linear maps on step pairs.
    """

    def __init__(self, normalise_bands: bool = True) -> None:
        super().__init__()
        self.first = nn.Conv1d(1, N_BANDS, 32, 8, bias=False)
        self.norm = nn.GroupNorm(N_BANDS, N_BANDS) if normalise_bands else None
        shapes = (8, 16), (16, 32), (32, 64), (64, WIDTH)
        self.halvings = nn.ModuleList(nn.Linear(2 * n_in, n, bias=False) for n_in, n in shapes)
        for weight in self.first.weight, *self.halvings.parameters():
            nn.init.kaiming_normal_(weight)

    def apply_band_filters(self, signal: Tensor) -> Tensor:
        return self.first(signal.flatten(0, 1)[:, None])

    def forward(self, signal: Tensor) -> Tensor:
        maps = (
            self.norm(self.apply_band_filters(signal))
            if self.norm
            else self.apply_band_filters(normalise_patches(signal))
        )
        steps = functional.gelu(maps[..., : maps.shape[-1] // 16 * 16]).mT
        for layer in self.halvings:
            steps = functional.gelu(layer(steps.unflatten(1, (-1, 2)).flatten(2)))
        return steps.unflatten(0, signal.shape[:2])


def build_spatial_code(positions: Tensor) -> Tensor:
    """Return the initial channel embedding `(n_channels, 30)` for `(n_channels, 3)` metres."""
    finite_positions = positions.nan_to_num()
    scaled = finite_positions / (10 * finite_positions.abs().max().clamp(min=1e-9))
    code = interleave_sin_cos(
        scaled[..., None] * torch.exp(2 * math.pi * (1 - torch.arange(5) / 5))
    )
    is_unknown = positions.isnan().any(-1, keepdim=True)
    return torch.where(
        is_unknown, torch.randn(len(positions), _SPATIAL_CODE_WIDTH) / 2, code.flatten(1)
    )


class Transformer(nn.Module):
    """The contextual encoder or, with `cross`, the predictor, which also attends to a memory."""

    def __init__(self, size: SjepaSize, dropout: float = 0.1, cross: bool = False) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            TransformerBlock(WIDTH, size.n_heads, size.n_hidden, dropout, cross=cross)
            for _ in range(size.depth // 2 if cross else size.depth)
        )
        self.norm = nn.LayerNorm(WIDTH)
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)

    def forward(
        self, tokens: Tensor, memory: Tensor | None = None, n_output_tokens: int | None = None
    ) -> Tensor:
        for level, block in enumerate(self.blocks, 1):
            tokens = block(
                tokens, memory, None, n_output_tokens if level == len(self.blocks) else None
            )
        return self.norm(tokens)


class SjepaNetwork(nn.Module):
    """Map a signal to contextual tokens `(batch, n_channels, n_tokens, 64)`.

    `positions` has one row per channel embedding, and `channel_indices` selects among them.
    """

    def __init__(
        self,
        positions: Tensor,
        size: SjepaSize,
        dropout: float,
        normalise_bands: bool,
        position_weight: float,
    ) -> None:
        super().__init__()
        self.local, self.contextual = LocalEncoder(normalise_bands), Transformer(size, dropout)
        self.position_weight = position_weight
        self.channels = nn.Parameter(build_spatial_code(positions))

    def forward(self, signal: Tensor, channel_indices: Tensor) -> Tensor:
        tokens, _ = self.embed_with_positions(signal, channel_indices)
        return self.contextual(tokens.flatten(1, 2)).view_as(tokens)

    def embed_with_positions(
        self, signal: Tensor, channel_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return local tokens plus position codes, and the codes `(n_channels, n_tokens, 64)`."""
        tokens = self.local(signal)
        n_channels, n_tokens = tokens.shape[1:3]
        spatial_code = functional.embedding(channel_indices, self.channels)[:, None].expand(
            -1, n_tokens, -1
        )
        temporal_code = build_sinusoidal_positions(
            n_tokens, WIDTH - _SPATIAL_CODE_WIDTH, 600, signal.device
        )
        codes = torch.cat([spatial_code, temporal_code.expand(n_channels, -1, -1)], dim=-1)
        codes = (self.position_weight * codes).to(tokens.dtype)
        return tokens + codes, codes
