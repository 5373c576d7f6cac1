"""EEGNet, ShallowConvNet and DeepConvNet, from `(batch, n_channels, n_times)` to logits.

Kernels and pooling windows shrink to fit a shorter input. The first temporal and spatial
convolutions are both linear, so they are fused or reordered, which avoids a feature map per filter
and channel. Feature maps are `(batch, n_maps, 1, n_times)`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from inion.nn.layers.blocks import Dropout, MaxNormConv2d, MaxNormLinear

# The original sizes, and those that the AETF authors use for SSVEP windows of under a second.
SIZES: dict[str, tuple[tuple, tuple]] = {
    "eegnet": ((8, 16, 0.5, (4, 8), 0.25), (96, 96, None, (4, 8), 1)),
    "shallow": ((40, 25, 75, 15), (40, 15, 5, 5)),
    "deep": (
        ((25, 50, 100, 200), (10, 10, 10, 10), 3, 3),
        ((40, 50, 100, 200), (15, 5, 10, 5), 5, 1),
    ),
}


def to_channels_last(signals: Tensor) -> Tensor:
    """Return feature maps in channels-last layout, in which convolution and pooling are fastest."""
    return signals.mT.contiguous()[:, None].permute(0, 3, 1, 2)


def apply_fused_convolutions(eeg: Tensor, temporal: nn.Conv2d, spatial: nn.Conv2d) -> Tensor:
    """Compute `spatial(temporal(eeg))` as one convolution."""
    assert temporal.bias is not None
    mixing = spatial.weight[..., 0].mT
    kernels = mixing @ temporal.weight[:, 0, 0]
    return functional.conv2d(
        to_channels_last(eeg), kernels[:, :, None], (mixing @ temporal.bias).sum(1)
    )


def apply_spatial_filter_first(
    padded: Tensor, temporal: nn.Conv2d, norm: nn.BatchNorm2d, spatial: MaxNormConv2d
) -> Tensor:
    """Compute `spatial(norm(temporal(padded)))` for a depthwise `spatial`, in reverse order."""
    kernels, mixing = temporal.weight[:, 0, 0], spatial.get_clipped_weight()[:, 0, :, 0]
    mean, variance = _compute_batch_norm_statistics(padded, kernels, norm)
    gain, depth_multiplier = (
        norm.weight * (variance + norm.eps).rsqrt(),
        len(mixing) // len(kernels),
    )
    kernels = (kernels * gain[:, None]).repeat_interleave(depth_multiplier, dim=0)
    bias = (norm.bias - mean * gain).repeat_interleave(depth_multiplier, dim=0) * mixing.sum(1)
    signals = to_channels_last(mixing @ padded)
    return functional.conv2d(signals, kernels[:, None, None], bias, groups=len(kernels))


def _compute_batch_norm_statistics(
    padded: Tensor, kernels: Tensor, norm: nn.BatchNorm2d
) -> tuple[Tensor, Tensor]:
    """Return the mean and variance of each kernel's output, and update `norm`'s running ones."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.momentum
    if not norm.training:
        return norm.running_mean, norm.running_var
    with torch.autocast(padded.device.type, enabled=False):
        count, sums, products = _compute_window_sums(padded.flatten(0, 1), kernels.shape[1])
        mean = kernels @ sums / count
        variance = (((kernels @ products) * kernels).sum(1) / count - mean.square()).clamp(min=0)
    norm.running_mean.lerp_(mean.detach(), norm.momentum)
    norm.running_var.lerp_(variance.detach() * count / (count - 1), norm.momentum)
    return mean, variance


def _compute_window_sums(rows: Tensor, length: int) -> tuple[int, Tensor, Tensor]:
    """Return the count, sum and summed outer product of all sliding windows of `length` samples.

    A frame holds `length` consecutive windows, whose outer products are its diagonal blocks.
    """
    n_windows = rows.shape[1] - length + 1
    tail_start = (n_windows - 1) // length * length
    groups = [rows[:, tail_start:]]
    if tail_start:
        groups.append(
            rows[:, : tail_start + length - 1].unfold(1, 2 * length - 1, length).flatten(0, 1)
        )
    sums = [frames.sum(0).unfold(0, length, 1).sum(0) for frames in groups]
    blocks = [(frames.T @ frames).unfold(0, length, 1).unfold(1, length, 1) for frames in groups]
    products = [block.diagonal().sum(-1) for block in blocks]
    return len(rows) * n_windows, torch.stack(sums).sum(0), torch.stack(products).sum(0)


class ConvNet(nn.Module):
    def __init__(
        self, layers: list[nn.Module], n_features: int, n_classes: int, max_norm: float = 0
    ) -> None:
        super().__init__()
        self.layers: Any = nn.Sequential(*layers)
        self.classifier = (
            MaxNormLinear(n_features, n_classes, max_norm)
            if max_norm
            else nn.Linear(n_features, n_classes)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.xavier_uniform_(layer.weight)

    def extract_features(self, eeg: Tensor) -> Tensor:
        temporal, spatial = self.layers[:2]
        return self.layers[2:](apply_fused_convolutions(eeg, temporal, spatial))

    def forward(self, eeg: Tensor) -> Tensor:
        return self.classifier(self.extract_features(eeg).flatten(1))


class _EEGNet(ConvNet):
    def extract_features(self, eeg: Tensor) -> Tensor:
        (pad, temporal), norm, drop, spatial = self.layers[:4]
        if self.training and drop.p:  # dropout is not linear, so the layers cannot be reordered
            return self.layers(eeg[..., None].permute(0, 3, 1, 2))
        return self.layers[4:](apply_spatial_filter_first(pad(eeg), temporal, norm, spatial))


class _LogPower(nn.Module):
    def __init__(self, length: int, stride: int) -> None:
        super().__init__()
        self.pool = nn.AvgPool2d((1, length), (1, stride))

    def forward(self, maps: Tensor) -> Tensor:
        return torch.log(self.pool(maps.square()).clamp(min=1e-6))


def _build_same_padded_conv(n_in: int, n_out: int, length: int, groups: int = 1) -> nn.Module:
    padding = nn.ZeroPad2d(((length - 1) // 2, length // 2, 0, 0))
    return nn.Sequential(padding, nn.Conv2d(n_in, n_out, (1, length), groups=groups, bias=False))


def build_eegnet(
    n_channels: int, n_times: int, n_classes: int, sfreq: float, dropout: float, size: tuple
) -> ConvNet:
    """Return EEGNet (Lawhern et al. 2018)."""
    n_temporal, n_maps, seconds, pools, max_norm = size
    length, first_pool = int(sfreq * seconds) if seconds else n_times, min(pools[0], n_times)
    second_pool = min(pools[1], n_times // first_pool)
    layers = [
        _build_same_padded_conv(1, n_temporal, length),
        nn.BatchNorm2d(n_temporal),
        Dropout(0 if seconds else dropout),
        MaxNormConv2d(
            n_temporal, n_maps, (n_channels, 1), groups=n_temporal, bias=False, max_norm=1
        ),
        *(nn.BatchNorm2d(n_maps), nn.ELU(), nn.AvgPool2d((1, first_pool)), Dropout(dropout)),
        _build_same_padded_conv(n_maps, n_maps, 16, groups=n_maps),
        nn.Conv2d(n_maps, n_maps, 1, bias=False),
        *(nn.BatchNorm2d(n_maps), nn.ELU(), nn.AvgPool2d((1, second_pool)), Dropout(dropout)),
    ]
    return _EEGNet(layers, n_maps * (n_times // first_pool // second_pool), n_classes, max_norm)


def build_shallow(
    n_channels: int, n_times: int, n_classes: int, sfreq: float, dropout: float, size: tuple
) -> ConvNet:
    """Return ShallowConvNet (Schirrmeister et al. 2017)."""
    width, length, pool, stride = size
    length = min(length, n_times)
    pool = min(pool, n_times - length + 1)
    layers = [
        nn.Conv2d(1, width, (1, length)),
        nn.Conv2d(width, width, (n_channels, 1), bias=False),
        *(nn.BatchNorm2d(width), _LogPower(pool, stride), Dropout(dropout)),
    ]
    return ConvNet(layers, width * ((n_times - length + 1 - pool) // stride + 1), n_classes)


def build_deep(
    n_channels: int, n_times: int, n_classes: int, sfreq: float, dropout: float, size: tuple
) -> ConvNet:
    """Return DeepConvNet (Schirrmeister et al. 2017)."""
    widths, lengths, pool, stride = size
    layers: list[nn.Module] = []
    for n_in, n_out, length in zip((1, *widths), widths, lengths, strict=False):
        length = min(length, n_times)
        temporal = nn.Conv2d(n_in, n_out, (1, length), bias=n_in == 1)
        if n_in == 1:
            layers += [temporal, nn.Conv2d(n_out, n_out, (n_channels, 1), bias=False)]
        else:
            layers += [Dropout(dropout), temporal]
        span = min(pool, n_times - length + 1)
        layers += [nn.BatchNorm2d(n_out), nn.ELU(), nn.MaxPool2d((1, span), (1, stride))]
        n_times = (n_times - length + 1 - span) // stride + 1
    return ConvNet(layers, widths[-1] * n_times, n_classes)
