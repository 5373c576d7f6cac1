"""AETF, EEGNet, ShallowConvNet and DeepConvNet as methods."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from annotated_types import Interval
from torch import nn
from torch.nn import functional as F

from inion.core.errors import ParameterError
from inion.methods.deep.two_stage import BatchSource, TwoStageNetwork
from inion.nn.architectures import aetf, convnets
from inion.nn.devices import choose_device, move_to_device
from inion.paradigms import Paradigm
from inion.paradigms.responses import VisualResponse

_LARGE_AETF_SIZE = aetf.AETFSize(n_spatial=18, n_kernels=8, n_hidden=144)
_MAX_AETF_SAMPLES = 1024  # attention's time and memory are quadratic in the samples
_N_INITIALISATION_BATCHES = 10


@dataclass(eq=False, repr=False)
class AETF(TwoStageNetwork):
    """`n_layers=0` is the ablation without a transformer.

    With `student`, the network is distilled into one of a single layer and half the hidden size.
    """

    name = "aetf"

    n_layers: Annotated[int, Interval(ge=0, le=64)] = 2
    student: bool = False

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        return isinstance(paradigm.response, VisualResponse)

    def get_default_size(self) -> tuple:
        return _LARGE_AETF_SIZE if self.uses_large_config else aetf.AETFSize()

    def build_architecture(self, n_channels: int, n_times: int, sfreq: float) -> nn.Module:
        if n_times > _MAX_AETF_SAMPLES:
            raise ParameterError(
                f"The window has {n_times} samples, but aetf takes {_MAX_AETF_SAMPLES} at most. "
                'Shorten `window`, or use `method="auto"`.',
                parameter="window",
            )
        size = aetf.AETFSize(*self.layer_sizes_)._replace(n_layers=self.n_layers)
        if self.student:
            size = size._replace(n_layers=1, n_hidden=size.n_hidden // 2)
        dropouts = self.stage.dropout, self.stage.logit_dropout
        return aetf.AETFModule(n_channels, n_times, self.task.n_classes, sfreq, size, *dropouts)

    def run_training(self, train: Callable[..., int]) -> int:
        if not self.student:
            return super().run_training(train)
        teacher = copy.copy(self)
        teacher.student = False
        steps, student = teacher.run_training(train), self.build()
        train(student, teacher=teacher.network)
        self.store_network(student)
        return steps

    @torch.no_grad()
    def initialise_weights(self, network: nn.Module, batches: BatchSource) -> None:
        """Initialise as a matched filter: identity layers, then a nearest-class-mean classifier."""
        assert isinstance(network, aetf.AETFModule)
        network.spatial.weight.copy_(0.5 * torch.eye(*network.spatial.weight.shape))
        network.spatial.bias.zero_()
        for name, values in network.layers.named_parameters():
            if ".proj." in name or ".fc2." in name:  # also stage one's, whose whitening differed
                values.zero_()
        device = choose_device()
        network.to(device)
        examples = [
            move_to_device(batches(step), device) for step in range(_N_INITIALISATION_BATCHES)
        ]
        y = torch.cat([labels for _, labels in examples])
        network.eval().norm.train().reset_running_stats()
        momentum, network.norm.momentum = network.norm.momentum, None
        network.extract_features(examples[0][0])
        network.norm.eval().momentum = momentum
        features = torch.cat(
            [network.extract_features(inputs).flatten(1) for inputs, _ in examples]
        )
        targets = y if y.ndim == 2 else F.one_hot(y, self.task.n_classes).float()
        weight, bias = _fit_nearest_mean_layer(features, targets)
        network.classifier.weight.copy_(weight)
        network.classifier.bias.copy_(bias)


def _fit_nearest_mean_layer(
    features: torch.Tensor, targets: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weight and bias that give log-likelihoods under a shared isotropic covariance."""
    means = targets.T @ features / targets.sum(dim=0).clamp(min=1e-6)[:, None]
    centre = means.mean(dim=0)
    patterns = means - centre
    scatter = ((features - targets @ means) @ patterns.T).square().mean()
    squared_norm = patterns.square().sum(dim=1).mean()
    weight = patterns * squared_norm / scatter.clamp(min=squared_norm**2 / 100)
    return weight, -(weight * (centre + patterns / 2)).sum(dim=1)


class _ConvNet(TwoStageNetwork):
    def get_default_size(self) -> tuple:
        return convnets.SIZES[self.name][self.task.paradigm.response.has_stimuli]

    def build_architecture(self, n_channels: int, n_times: int, sfreq: float) -> nn.Module:
        build = getattr(convnets, f"build_{self.name}")
        return build(
            n_channels, n_times, self.task.n_classes, sfreq, self.stage.dropout, self.layer_sizes_
        )


class EEGNet(_ConvNet):
    name = "eegnet"


class ShallowConvNet(_ConvNet):
    name = "shallow"


class DeepConvNet(_ConvNet):
    name = "deep"
