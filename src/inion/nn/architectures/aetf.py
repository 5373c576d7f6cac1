"""AETF (Yue et al. 2025): spatial and frequency filters, then a transformer over the samples."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from inion.nn.layers.blocks import ChannelMix, Dropout, TransformerBlock, build_sinusoidal_positions


class AETFSize(NamedTuple):
    """Layer sizes. The defaults are the paper's for its 12-class data set."""

    n_spatial: int = 8
    n_kernels: int = 12  # also the number of attention heads
    n_hidden: int = 24
    n_layers: int = 2


class SharedKernels(nn.Module):
    """Convolve every signal with every kernel, with zero padding.

    Maps `(batch, n_signals, n_times)` to `(batch, n_times, n_kernels, n_signals)`. Kernels are
    about as long as the window, so a banded matrix product is faster than a convolution.
    """

    def __init__(self, n_kernels: int, length: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(n_kernels, length).uniform_(-1, 1) * length**-0.5)

    def forward(self, signals: Tensor) -> Tensor:
        n_times, half = signals.shape[-1], self.weight.shape[1] // 2
        padded = F.pad(self.weight, (n_times - 1 - half,) * 2)
        banded = padded.unfold(1, n_times, 1).flip(1).transpose(0, 1)
        return (banded.flatten(0, 1) @ signals.mT).unflatten(1, (n_times, -1))


class AETFModule(nn.Module):
    """Map `(batch, n_channels, n_times)` to logits. `n_layers=0` is the paper's ablation."""

    def __init__(
        self,
        n_channels: int,
        n_times: int,
        n_classes: int,
        sfreq: float,
        size: AETFSize,
        dropout: float,
        logit_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        width = size.n_kernels * size.n_spatial
        self.spatial = ChannelMix(n_channels, size.n_spatial)
        self.frequency = SharedKernels(size.n_kernels, int(sfreq / 2) | 1)
        self.norm = nn.BatchNorm1d(size.n_kernels)
        self.layers = nn.Sequential(
            *(
                TransformerBlock(width, size.n_kernels, size.n_hidden, dropout)
                for _ in range(size.n_layers)
            )
        )
        self.classifier = nn.Linear(width * n_times, n_classes)
        self.drop, self.logit_drop = Dropout(dropout), Dropout(logit_dropout)
        self.positions: Tensor
        self.register_buffer(
            "positions", build_sinusoidal_positions(n_times, width), persistent=False
        )

    def extract_features(self, eeg: Tensor) -> Tensor:
        """Return one token per sample, `(batch, n_times, width)`."""
        maps = self.drop(F.elu(self.frequency(self.drop(self.spatial(eeg).tanh()))))
        tokens = self.norm(maps.flatten(0, 1)).view(*maps.shape[:2], -1)
        if len(self.layers):
            tokens = self.layers(self.drop(tokens + self.positions.to(tokens.dtype)))
        return F.leaky_relu(tokens)

    def forward(self, eeg: Tensor) -> Tensor:
        return self.logit_drop(self.classifier(self.extract_features(eeg).flatten(1)))
