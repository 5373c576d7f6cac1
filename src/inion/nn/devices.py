"""Select the device and precision, seed the generators, and run batched inference."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from inion.core.errors import ParameterError
from inion.nn.layers.blocks import TransformerBlock
from inion.nn.layers.kernels import has_cpu_bf16
from inion.nn.training_settings import Batch

_MIN_BF16_FLOPS = 3e9  # per step; below it, conversion costs more than bfloat16 saves
_MIN_BF16_WEIGHTS = 4_000_000
_VALUES_PER_CHUNK = {"cpu": 1 << 16, "cuda": 1 << 22}  # on a CPU, a chunk should fit the cache


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ParameterError(
            f"The device {name!r} is not available here. Use 'auto', 'cpu' or a GPU that "
            "PyTorch detects, such as 'cuda'.",
            parameter="device",
        ) from error


def has_bf16(device: torch.device) -> bool:
    """Return whether the hardware supports bfloat16 natively; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and has_cpu_bf16()


def should_use_bf16(precision: str, device: torch.device, step_flops: float) -> bool:
    return precision == "bf16" or (
        precision == "auto" and step_flops > _MIN_BF16_FLOPS and has_bf16(device)
    )


def estimate_step_flops(network: nn.Module, forward: Callable[[], object]) -> float:
    """Estimate a training step's operations from the linear layers that `forward` runs."""
    counts: list[int] = []

    def record_flops(layer: nn.Linear, _: object, output: Tensor) -> None:
        counts.append(6 * output.numel() * layer.in_features)

    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    hooks = [layer.register_forward_hook(record_flops) for layer in layers]
    try:
        forward()
    finally:
        for hook in hooks:
            hook.remove()
    return float(sum(counts))


def map_tensors(function: Callable[[Tensor], object], batch: Batch) -> Batch:
    if isinstance(batch, Mapping):
        return {name: map_tensors(function, part) for name, part in batch.items()}
    if isinstance(batch, tuple | list):
        return tuple(map_tensors(function, part) for part in batch)
    return function(torch.as_tensor(batch))


def move_to_device(batch: Batch, device: torch.device) -> Batch:
    # MPS may read a source tensor after it is freed, so only CUDA copies asynchronously.
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), batch)


def seed_generators(device: torch.device, *keys: int) -> None:
    seed = int(np.random.SeedSequence([key % 2**64 for key in keys]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def use_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch within the block, and restore its random state afterwards."""
    device = device or torch.device("cpu")
    gpus = [device] if device.type in ("cuda", "mps") else []
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        seed_generators(device, seed)
        yield


def as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def apply_inference_precision(
    network: nn.Module, device: torch.device, precision: str
) -> nn.Module:
    """Return the network, or a copy on `device` whose transformer blocks may use bfloat16."""
    blocks = [layer for layer in network.modules() if isinstance(layer, TransformerBlock)]
    n_weights = sum(weight.numel() for block in blocks for weight in block.parameters())
    is_faster = n_weights >= _MIN_BF16_WEIGHTS and has_bf16(device)
    uses_bf16 = precision == "bf16" or (precision == "auto" and is_faster)
    if uses_bf16 or device.type != "cpu":
        network = copy.deepcopy(network).to(device)
    for layer in network.modules():
        if uses_bf16 and isinstance(layer, TransformerBlock):
            layer.bfloat16().register_forward_pre_hook(_to_bf16)
            layer.register_forward_hook(lambda _, __, tokens: tokens.float())
    return network


def _to_bf16(_: nn.Module, arguments: tuple) -> tuple:
    return arguments[0].bfloat16(), *arguments[1:]


def make_inference_function(
    network: nn.Module, device: str = "auto", precision: str = "auto"
) -> Callable[..., Tensor]:
    """Return `run(batch, *shared, **options)`, which runs in chunks and returns CPU tensors."""
    resolved_device = choose_device(device)
    network = apply_inference_precision(network.eval(), resolved_device, precision)
    values_per_chunk = _VALUES_PER_CHUNK.get(resolved_device.type, _VALUES_PER_CHUNK["cpu"])

    @torch.no_grad()
    def run_inference(batch: Tensor, *shared: Tensor, **options: object) -> Tensor:
        shared = tuple(tensor.to(resolved_device) for tensor in shared)
        chunks = batch.split(max(values_per_chunk // batch[0].numel(), 1))
        return torch.cat(
            [network(chunk.to(resolved_device), *shared, **options).cpu() for chunk in chunks]
        )

    return run_inference
