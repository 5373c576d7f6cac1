"""Mixup and the six augmentations that the AETF paper compares BGMix with.

Each takes trials `(batch, n_channels, n_times)` and draws from PyTorch's generator.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from inion.nn.objectives.supervised import LabelledBatch

_MIXUP_WEIGHT = 0.9


def add_gaussian_noise(X: Tensor, sfreq: float) -> Tensor:
    """Add the paper's 0.1 µV of noise, as 2% of the signal's standard deviation."""
    return X + 0.02 * X.std(dim=(1, 2), keepdim=True) * torch.randn_like(X)


def flip_time(X: Tensor, sfreq: float) -> Tensor:
    return X.flip(-1)


def mask_time(X: Tensor, sfreq: float) -> Tensor:
    """Zero half of the window, with smooth edges."""
    n_times = X.shape[-1]
    length, steepness = n_times // 2, 1000 / n_times
    t = torch.arange(n_times) - torch.rand(len(X), 1, 1) * (n_times - length)
    return X * (torch.sigmoid(-steepness * t) + torch.sigmoid(steepness * (t - length)))


def shift_frequency(X: Tensor, sfreq: float) -> Tensor:
    """Shift the spectrum by up to 2 Hz."""
    frequencies = torch.fft.fftfreq(X.shape[-1])
    one_sided = torch.where(frequencies == -0.5, 1, 1 + frequencies.sign())
    analytic = torch.fft.ifft(torch.fft.fft(X) * one_sided)
    shift = 4 * torch.rand(len(X), 1, 1) - 2
    return (analytic * torch.exp(2j * torch.pi * shift * torch.arange(X.shape[-1]) / sfreq)).real


def make_fourier_surrogate(X: Tensor, sfreq: float) -> Tensor:
    """Randomise each frequency's phase, equally in all channels, and keep its magnitude."""
    phases = 2 * torch.pi * torch.rand(len(X), 1, X.shape[-1] // 2 + 1)
    phases[..., 0], phases[..., (X.shape[-1] + 1) // 2 :] = 0, 0  # these bins must stay real
    return torch.fft.irfft(torch.fft.rfft(X) * torch.exp(1j * phases), X.shape[-1])


def shuffle_channels(X: Tensor, sfreq: float) -> Tensor:
    """Permute a random subset of the channels, each selected with probability 0.8."""
    is_fixed = torch.rand(X.shape[:2]) >= 0.8
    fixed_keys = is_fixed * (2 + torch.arange(X.shape[1]))
    destinations = (fixed_keys + ~is_fixed * torch.arange(X.shape[1]) / X.shape[1]).argsort(dim=1)
    sources = (fixed_keys + ~is_fixed * torch.rand(X.shape[:2])).argsort(dim=1)
    order = torch.empty_like(destinations).scatter(1, destinations, sources)
    return X.gather(1, order[..., None].expand_as(X))


AUGMENTATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "noise": add_gaussian_noise,
    "reverse": flip_time,
    "mask": mask_time,
    "shift": shift_frequency,
    "surrogate": make_fourier_surrogate,
    "shuffle": shuffle_channels,
}


def augment_batch(name: str, batch: LabelledBatch, sfreq: float) -> LabelledBatch:
    """Transform each trial with probability 0.5, and keep its label."""
    X, y = batch
    return torch.where(torch.rand(len(X), 1, 1) < 0.5, AUGMENTATIONS[name](X, sfreq), X), y


def apply_mixup(batch: LabelledBatch, n_classes: int) -> LabelledBatch:
    """Interpolate each trial and its label with a trial of another class."""
    X, y = batch
    partner = torch.multinomial((y[:, None] != y) + 1e-9, 1)[:, 0]
    targets = F.one_hot(y, n_classes).float()
    return X[partner].lerp(X, _MIXUP_WEIGHT), targets[partner].lerp(targets, _MIXUP_WEIGHT)
