"""Layers that the architectures share. Tokens are `(batch, n_tokens, width)`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from inion.nn.layers.kernels import Linear, apply_linear, apply_rotary_embedding, compute_attention

RotaryEmbedding = tuple[Tensor, Tensor]  # cosines and signed sines, `(n_tokens, head_size)`

_RELU = partial(nn.ReLU, inplace=True)
_N_MASK_OFFSETS = 1 << 18
_dropout_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


class Dropout(nn.Dropout):
    """On a CPU, masks are slices of one long random mask, at random offsets.

    Drawing a number for every element would take longer than the layers around it.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and input.is_cpu) or torch.compiler.is_compiling():
            return super().forward(input)
        offset = int(torch.randint(_N_MASK_OFFSETS, (), generator=_dropout_generator.get()))
        size = input.numel()
        long_mask = _generate_dropout_mask(self.p, input.dtype, size.bit_length())
        mask = long_mask[offset : offset + size]
        return input * mask.as_strided(input.shape, torch.empty_like(input, device="meta").stride())


@contextmanager
def use_dropout_generator(seed: int) -> Iterator[None]:
    """Give this thread's dropout a private generator, since threads would race for PyTorch's."""
    token = _dropout_generator.set(torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        _dropout_generator.reset(token)


@lru_cache(maxsize=16)
def _generate_dropout_mask(p: float, dtype: torch.dtype, bits: int) -> Tensor:
    kept = np.random.default_rng(bits).random((1 << bits) + _N_MASK_OFFSETS, np.float32) >= p
    return torch.from_numpy(kept).to(dtype) / (1 - p)


def _clip_weight_norm(weight: Tensor, max_norm: float) -> Tensor:
    """Scale down each output unit's weights whose L2 norm is above `max_norm`."""
    squares = weight.square().sum(tuple(range(1, weight.ndim)), keepdim=True)
    return weight * (max_norm * squares.clamp(min=max_norm**2).rsqrt())


class MaxNormLinear(nn.Linear):
    def __init__(self, n_in: int, n_out: int, max_norm: float, bias: bool = True) -> None:
        super().__init__(n_in, n_out, bias)
        self.max_norm = max_norm

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, _clip_weight_norm(self.weight, self.max_norm), self.bias)


class ChannelMix(nn.Linear):
    """A spatial filter: `(batch, n_in, n_times)` to `(batch, n_out, n_times)`."""

    def __init__(
        self, n_in: int, n_out: int, max_norm: float | None = None, bias: bool = True
    ) -> None:
        super().__init__(n_in, n_out, bias)
        self.max_norm = max_norm

    def forward(self, input: Tensor) -> Tensor:
        weight = _clip_weight_norm(self.weight, self.max_norm) if self.max_norm else self.weight
        mixed = weight @ input
        return mixed if self.bias is None else mixed + self.bias[:, None].to(mixed.dtype)


class MaxNormConv2d(nn.Conv2d):
    def __init__(self, *args: object, max_norm: float, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)  # type: ignore[arg-type]
        self.max_norm = max_norm

    def get_clipped_weight(self) -> Tensor:
        return _clip_weight_norm(self.weight, self.max_norm)

    def forward(self, input: Tensor) -> Tensor:
        return functional.conv2d(input, self.get_clipped_weight(), self.bias, groups=self.groups)


def interleave_sin_cos(angles: Tensor) -> Tensor:
    """Map `(..., n)` angles to `(..., 2n)`, with sines at even and cosines at odd indices."""
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def _compute_position_angles(positions: Tensor, width: int, base: float) -> Tensor:
    pairs = torch.arange(0, width, 2, device=positions.device)
    return positions[..., None] * torch.exp(-math.log(base) / width * pairs)


def build_sinusoidal_positions(
    n_tokens: int, width: int, base: float = 10_000, device: torch.device | None = None
) -> Tensor:
    """Return the fixed `(n_tokens, width)` positional encoding."""
    return interleave_sin_cos(
        _compute_position_angles(torch.arange(n_tokens, device=device), width, base)
    )[:, :width]


def build_rotary_embedding(positions: Tensor, head_size: int) -> RotaryEmbedding:
    """Return the rotary embedding (RoPE), which rotates the first half of each head."""
    angles = functional.pad(
        _compute_position_angles(positions, head_size // 2, 10_000), (0, head_size // 4)
    )
    signed = torch.stack([-angles, angles], dim=-1).view(-1, head_size)
    return signed.cos(), signed.sin()


class Attention(nn.Module):
    """Multi-head attention of `tokens` to `memory`, or self-attention without it.

    Dropout applies to each head's values. For one query that equals dropping attention weights,
    but all queries share the mask, so the fused kernel remains usable.
    """

    def __init__(self, width: int, n_heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.qkv = Linear(width, 3 * width)
        self.proj = Linear(width, width)
        self.drop = Dropout(dropout)
        self.weights_callback: Callable[[Tensor], None] | None = None
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.proj.bias)

    def forward(
        self, tokens: Tensor, memory: Tensor | None = None, rotation: RotaryEmbedding | None = None
    ) -> Tensor:
        q, k, v = self._project_qkv(tokens, memory)
        if rotation is not None:
            q, k = apply_rotary_embedding(q, *rotation), apply_rotary_embedding(k, *rotation)
        if self.training and self.drop.p:
            v = v * self.drop(torch.ones_like(v[..., :1]))
        if self.weights_callback:
            self.weights_callback((q @ k.mT * q.shape[-1] ** -0.5).softmax(-1).detach())
        return self.proj(compute_attention(q, k, v).transpose(1, 2).flatten(2))

    def _project_qkv(self, tokens: Tensor, memory: Tensor | None) -> list[Tensor]:
        """Return queries, keys and values, each `(batch, n_heads, n_tokens, head_size)`."""
        width, weight, bias = tokens.shape[-1], self.qkv.weight, self.qkv.bias
        if memory is None:
            return self._split_heads(self.qkv(tokens))
        queries = apply_linear(tokens, weight[:width], bias[:width])
        keys_and_values = apply_linear(memory, weight[width:], bias[width:])
        return self._split_heads(queries) + self._split_heads(keys_and_values)

    def _split_heads(self, projected: Tensor) -> list[Tensor]:
        size = self.proj.in_features // self.n_heads
        parts = projected.unflatten(-1, (-1, self.n_heads, size)).unbind(2)
        return [part.transpose(1, 2) for part in parts]


@contextmanager
def record_attention_weights(network: nn.Module) -> Iterator[list[Tensor]]:
    """Collect `(batch, n_heads, n_queries, n_keys)` from each attention that runs in the block."""
    collected: list[Tensor] = []
    layers = [layer for layer in network.modules() if isinstance(layer, Attention)]
    for layer in layers:
        layer.weights_callback = collected.append
    try:
        yield collected
    finally:
        for layer in layers:
            layer.weights_callback = None


class TransformerBlock(nn.Module):
    """A transformer layer. The defaults are those of PyTorch's post-norm encoder layer."""

    def __init__(
        self,
        width: int,
        n_heads: int,
        n_hidden: int,
        dropout: float = 0.0,
        *,
        activation: Callable[[], nn.Module] = _RELU,
        pre_norm: bool = False,
        cross: bool = False,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.pre_norm = pre_norm
        self.attn, self.attn_norm = Attention(width, n_heads, dropout), nn.LayerNorm(width, eps)
        if cross:
            self.cross = Attention(width, n_heads, dropout)
            self.cross_norm = nn.LayerNorm(width, eps)
        self.fc1, self.fc2 = Linear(width, n_hidden), Linear(n_hidden, width)
        self.mlp_norm = nn.LayerNorm(width, eps)
        self.activation, self.drop = activation(), Dropout(dropout)

    def forward(
        self,
        tokens: Tensor,
        memory: Tensor | None = None,
        rotation: RotaryEmbedding | None = None,
        n_output_tokens: int | None = None,
    ) -> Tensor:
        """Cross-attend to `memory` if given. Compute only the last `n_output_tokens`, if set."""
        inputs = self.attn_norm(tokens) if self.pre_norm else tokens
        if n_output_tokens is None:
            tokens = tokens + self.drop(self.attn(inputs, None, rotation))
        else:
            tokens = tokens[:, -n_output_tokens:] + self.drop(
                self.attn(inputs[:, -n_output_tokens:], inputs, rotation)
            )
        if not self.pre_norm:
            tokens = self.attn_norm(tokens)
        if memory is not None:
            tokens = self._apply_residual(
                partial(self.cross, memory=memory), self.cross_norm, tokens
            )
        return self._apply_residual(self._apply_mlp, self.mlp_norm, tokens)

    def _apply_residual(
        self, branch: Callable[[Tensor], Tensor], norm: nn.Module, tokens: Tensor
    ) -> Tensor:
        if self.pre_norm:
            return tokens + self.drop(branch(norm(tokens)))
        return norm(tokens + self.drop(branch(tokens)))

    def _apply_mlp(self, tokens: Tensor) -> Tensor:
        hidden = self.fc1(tokens.flatten(0, 1), self.activation)
        return self.fc2(self.drop(hidden)).view_as(tokens)
