"""Accelerate training without changing its result: Apple's GPU, compilation and CUDA graphs."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from inion.nn.devices import estimate_step_flops, map_tensors, move_to_device
from inion.nn.layers.blocks import TransformerBlock
from inion.nn.layers.kernels import ignore_compiler_errors
from inion.nn.training_settings import Batch, TrainingSettings

_MIN_GPU_FLOPS = 3e9  # per step; below it, kernel launches dominate
_GRADIENT_TOLERANCE = 1e-3  # relative to the gradient's norm
_MIN_COMPILE_STEPS = 10_000  # compilation takes a minute or more, and saves milliseconds per step
_MAX_GRAPHS = 32


def has_apple_gpu() -> bool:
    """Before macOS 15, in-place operations on strided tensors could be lost."""
    return torch.backends.mps.is_available() and torch.backends.mps.is_macos_or_newer(15, 0)


def should_train_on(device: torch.device, objective: nn.Module, batch: Batch) -> bool:
    """Return whether the step is large enough for `device`, and reproduces the CPU's gradients.

    PyTorch's MPS backend lacks some operations, and has silently computed others incorrectly.
    """
    objective_copy, cpu = copy.deepcopy(objective).eval(), torch.device("cpu")
    with torch.no_grad():
        if (
            estimate_step_flops(objective_copy, lambda: objective_copy(move_to_device(batch, cpu)))
            < _MIN_GPU_FLOPS
        ):
            return False
    expected = _compute_flat_gradient(objective_copy, batch, cpu)
    try:
        actual = _compute_flat_gradient(objective_copy, batch, device)
    except (RuntimeError, TypeError):  # a missing operation or type, or too little memory
        return False
    return bool((actual - expected).norm() <= _GRADIENT_TOLERANCE * expected.norm())


def _compute_flat_gradient(objective: nn.Module, batch: Batch, device: torch.device) -> Tensor:
    loss = objective.to(device)(move_to_device(batch, device))["loss"]
    weights = [weight for weight in objective.parameters() if weight.requires_grad]
    parts = torch.autograd.grad(loss, weights, materialize_grads=True)
    return torch.cat([part.flatten().cpu() for part in parts])


def should_compile(settings: TrainingSettings, device: torch.device) -> bool:
    """Return whether to compile. The default excludes CPUs, where compiled blocks are no faster."""
    if settings.compile is not None:
        return settings.compile
    return device.type == "cuda" and settings.steps >= _MIN_COMPILE_STEPS


@contextmanager
def compile_blocks(network: nn.Module, fixed_shapes: bool) -> Iterator[None]:
    """Compile each transformer block. Equal shapes share code, so depth adds no compile time."""
    blocks: list[Any] = [
        block for block in network.modules() if isinstance(block, TransformerBlock)
    ]
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=not fixed_shapes)
    try:
        with ignore_compiler_errors():
            yield
    finally:
        for block in blocks:
            del block.forward


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    metrics: Tensor
    gradients: list[Tensor | None]


class CudaGraphRunner:
    """Replay `backward(batch)`, which sets gradients and returns metrics, as one CUDA graph.

    One graph is captured per batch shape.
    """

    def __init__(self, backward: Callable[[Batch], Tensor], network: nn.Module) -> None:
        self.backward, self.network = backward, network
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.captured: dict[tuple, _CapturedGraph] = {}
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, batch: Batch) -> Tensor:
        tensors: list[Tensor] = []
        map_tensors(tensors.append, batch)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self.captured:
            if len(self.captured) == _MAX_GRAPHS:
                return self.backward(batch)
            self.captured[shapes] = self._record_graph(map_tensors(Tensor.clone, batch))
        recorded = self.captured[shapes]
        for static_input, tensor in zip(recorded.inputs, tensors, strict=True):
            static_input.copy_(tensor)
        recorded.graph.replay()
        for weight, gradient in zip(self.weights, recorded.gradients, strict=True):
            weight.grad = gradient
        return recorded.metrics.clone()

    def _record_graph(self, batch: Batch) -> _CapturedGraph:
        buffers = [buffer.clone() for buffer in self.network.buffers()]
        graph = torch.cuda.CUDAGraph()
        with torch.random.fork_rng([torch.cuda.current_device()]):
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.backward(batch)  # compilation and planning cannot be captured
            with torch.cuda.graph(graph, self.pool, self.stream):
                metrics = self.backward(batch)
        for buffer, saved_buffer in zip(self.network.buffers(), buffers, strict=True):
            buffer.copy_(saved_buffer)
        inputs: list[Tensor] = []
        map_tensors(inputs.append, batch)
        return _CapturedGraph(graph, inputs, metrics, [w.grad for w in self.weights])
