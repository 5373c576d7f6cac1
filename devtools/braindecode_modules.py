"""braindecode's modules, for parity tests and speed baselines."""

import sys
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from torch import Tensor, nn

from inion.nn.architectures.eegpt import EegptSize


@cache
def import_braindecode_model(name: str) -> ModuleType:
    """Import one model's module, without the package's other models and their many dependencies."""
    root = Path(find_spec("braindecode").origin).parent
    stubs = {"torchaudio.functional": mock.MagicMock(), "torchaudio": mock.MagicMock()}
    for package in "braindecode", "braindecode.models":
        stubs[package] = ModuleType(package)
        stubs[package].__path__ = [str(root.joinpath(*package.split(".")[1:]))]
    saved_modules = {key: sys.modules.pop(key) for key in list(sys.modules) if _is_stubbed(key)}
    sys.modules.update(stubs)
    try:
        with warnings.catch_warnings(action="ignore"):
            return import_module(f"braindecode.models.{name}")
    finally:
        for key in list(filter(_is_stubbed, sys.modules)):
            del sys.modules[key]
        sys.modules.update(saved_modules)


def _is_stubbed(module: str) -> bool:
    return module.split(".")[0] in ("braindecode", "torchaudio")


class RotaryTransformer(nn.Module):
    def __init__(self, size: EegptSize, depth: int, n_out: int) -> None:
        super().__init__()
        block, width = import_braindecode_model("eegpt")._Block, size.width
        self.embed, self.query = nn.Linear(width, width), nn.Parameter(torch.zeros(width))
        self.blocks = nn.ModuleList(
            block(width, size.n_heads, qkv_bias=True, use_rope=True) for _ in range(depth)
        )
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, n_out))
        n_rotated = width // size.n_heads // 2
        speeds = 10_000 ** -(torch.arange(0, n_rotated, 2) / n_rotated)
        self.register_buffer("speeds", speeds.repeat_interleave(2))

    def forward(self, tokens: Tensor, times: Tensor) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens, times[:, None] / 2 * self.speeds)
        return self.out(tokens)
