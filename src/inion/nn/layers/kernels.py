"""Device-specific kernels for attention, rotary embeddings and linear layers.

This is the only module that calls PyTorch's private functions, which have no public equivalent.
"""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_ATTENTION_WEIGHTS = 1 << 26  # that one layer may hold in memory
_CACHE_BLOCK_WEIGHTS = 1 << 20  # per thread
_MIN_ONEDNN_MULTIPLICATIONS = 1 << 21
_FUSED_ACTIVATIONS: dict[type, str] = {type(None): "none", nn.GELU: "gelu", nn.ReLU: "relu"}


def compute_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Compute scaled dot-product attention on `(batch, n_heads, n_tokens, head_size)`.

    This is PyTorch's fused kernel, except for bfloat16 on a CPU, where that is up to 6× slower.
    """
    if not q.is_cpu or q.dtype != torch.bfloat16:
        return functional.scaled_dot_product_attention(q, k, v)
    if q[..., 0].numel() * k.shape[-2] <= _MAX_ATTENTION_WEIGHTS and _is_fast_bf16(q):
        return _ChunkedAttention.apply(*(x.flatten(0, 1).contiguous() for x in (q, k, v))).view(
            q.shape
        )
    with torch.autocast("cpu", enabled=False):
        return functional.scaled_dot_product_attention(q.float(), k.float(), v.float()).bfloat16()


def apply_rotary_embedding(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotate adjacent pairs of `(batch, n_heads, n_tokens, head_size)`, by the last positions."""
    cos, sin = (part[-heads.shape[2] :].to(heads.dtype) for part in (cos, sin))
    if _is_fast_bf16(heads):  # a matrix product then swaps the pairs faster than a copy
        heads, size = heads.contiguous(), heads.shape[-1]
        swapped = heads @ torch.eye(size, dtype=heads.dtype)[torch.arange(size) ^ 1]
    else:
        swapped = heads.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
    return heads * cos + swapped * sin


def apply_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor, activation: nn.Module | None = None
) -> Tensor:
    """Apply a linear layer and its activation, fused by oneDNN on a CPU without gradients.

    Even in float32, oneDNN is faster than the default BLAS, by up to 2× on AMD processors.
    """
    is_large = (
        inputs.is_cpu
        and _has_onednn()
        and inputs.numel() * len(weight) >= _MIN_ONEDNN_MULTIPLICATIONS
    )
    in_float32 = inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    fused = _FUSED_ACTIVATIONS.get(type(activation))
    if is_large and fused and not torch.is_grad_enabled() and (in_float32 or _is_fast_bf16(inputs)):
        weight, bias = weight.to(inputs.dtype), bias.to(inputs.dtype)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, fused, [], "none")
    output = functional.linear(inputs, weight, bias)
    return output if activation is None else activation(output)


class Linear(nn.Linear):
    def forward(self, input: Tensor, activation: nn.Module | None = None) -> Tensor:
        return apply_linear(input, self.weight, self.bias, activation)


def has_cpu_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def ignore_compiler_errors() -> Any:
    """Return a context in which code that fails to compile runs eagerly."""
    return import_module("torch._dynamo").config.patch(suppress_errors=True, recompile_limit=32)


def _has_onednn() -> bool:
    # Neither the compiler nor the exporter can trace oneDNN calls.
    return not torch.compiler.is_compiling() and torch.backends.mkldnn.is_available()


def _is_fast_bf16(values: Tensor) -> bool:
    in_bf16 = values.is_cpu and values.dtype == torch.bfloat16
    return in_bf16 and _has_onednn() and has_cpu_bf16()


class _ChunkedAttention(torch.autograd.Function):
    """Attention in chunks of heads whose weights fit the cache, with oneDNN's softmax."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        ctx.size = torch.get_num_threads() * max(
            _CACHE_BLOCK_WEIGHTS // (q.shape[1] * k.shape[1]), 2
        )
        ctx.scale, output, saved_weights = q.shape[-1] ** -0.5, torch.empty_like(q), []
        for queries, keys, values, out in _split_tensors(ctx.size, q, k, v, output):
            scores = q.new_empty(*queries.shape[:2], k.shape[1])
            scores.baddbmm_(queries, keys.mT, beta=0, alpha=ctx.scale)
            weights = scores.to_mkldnn().softmax(-1).to_dense()
            torch.bmm(weights, values, out=out)
            saved_weights += [weights] * any(ctx.needs_input_grad)
        ctx.save_for_backward(q, k, v, *saved_weights)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        q, k, v, *saved_weights = ctx.saved_tensors
        results = tuple(map(torch.empty_like, (q, k, v)))
        chunks = _split_tensors(ctx.size, gradient.contiguous(), q, k, v, *results)
        for weights, (output_gradient, queries, keys, values, dq, dk, dv) in zip(
            saved_weights, chunks, strict=True
        ):
            scores = torch._softmax_backward_data(
                output_gradient @ values.mT, weights, -1, weights.dtype
            )
            dq.baddbmm_(scores, keys, beta=0, alpha=ctx.scale)
            dk.baddbmm_(scores.mT, queries, beta=0, alpha=ctx.scale)
            torch.bmm(weights.mT, output_gradient, out=dv)
        return results


def _split_tensors(chunk_size: int, *tensors: Tensor) -> zip:
    return zip(*(tensor.split(chunk_size) for tensor in tensors), strict=True)
