"""The parts that pre-training objectives share: momentum target, spectrum loss, collapse check."""

import copy
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from inion.core.errors import InionError
from inion.nn.objectives.objective import Objective, TrainingHistory

log = logging.getLogger("inion")

FRAME_SAMPLES = 64
_POWER_FLOOR = 0.2  # about a fifth of a bin's mean power; below it the logarithm is mostly noise
_COLLAPSE_THRESHOLD = 0.01  # the standard deviation across examples, of features with unit scale


class LogSpectrum(nn.Module):
    """Map unit-power frames `(..., n_frames, 64)` to their log mean power `(..., n_bins)`.

    This is a pre-training target that neither paper has. The published targets need a large corpus
    and long training; this one yields band-power features, for states and imagery, within minutes.
    """

    basis: Tensor

    def __init__(self, sfreq: float, max_frequency: float = 44.0) -> None:
        super().__init__()
        self.n_bins = int(max_frequency * FRAME_SAMPLES / sfreq)
        samples, bins = torch.arange(FRAME_SAMPLES)[:, None], torch.arange(1, self.n_bins + 1)
        angles = 2 * math.pi / FRAME_SAMPLES * samples * bins
        window = torch.hann_window(FRAME_SAMPLES)[:, None]
        basis = torch.cat([angles.cos(), angles.sin()], dim=1) * window
        scale = math.sqrt(self.n_bins / 12 / FRAME_SAMPLES)
        self.register_buffer("basis", basis * scale, persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        coefficients = (
            frames.contiguous() @ self.basis
        )  # contiguous input needs only one matrix product
        power = coefficients.float().square().mean(-2).unflatten(-1, (2, -1)).sum(-2)
        return (power + _POWER_FLOOR).log()


class SelfSupervisedObjective(Objective):
    """Batches hold "signal" `(batch, n_channels, n_times)` and the result of `sample_mask`."""

    supports_cuda_graph = True
    logs_progress = True

    def __init__(self, recipe: Any) -> None:
        super().__init__()
        self.recipe, self.has_collapsed = recipe, False

    def create_target_network(self, online: nn.Module) -> None:
        """Create `target`, an exponential moving average of `online` whose momentum rises to 1."""
        self.target = copy.deepcopy(online).requires_grad_(False)
        self._ema_parameter_pairs: tuple[list, list] = (
            list(self.target.parameters()),
            list(online.parameters()),
        )

    def sample_mask(self, ch_names: Sequence[str], device: torch.device) -> dict[str, Tensor]:
        """Sample one mask for a whole batch of these channels."""
        raise NotImplementedError

    def compute_micro_batch_size(self, n_channels: int) -> float:
        raise NotImplementedError

    def get_transfer_encoder(self) -> nn.Module:
        """Return the network whose weights the encoder file stores."""
        raise NotImplementedError

    def split_batch(self, batch: Mapping[str, Tensor]) -> list[tuple[float, Mapping[str, Tensor]]]:
        signal = batch["signal"]
        n_parts = max(len(signal) / self.compute_micro_batch_size(signal.shape[1]), 1)
        n_parts = 2 ** math.ceil(math.log2(n_parts))  # a power of 2 balances the load on the cores
        parts = signal.tensor_split(max(min(n_parts, len(signal) // 2), 1))
        return [(len(part) / len(signal), {**batch, "signal": part}) for part in parts]

    def train(self, mode: bool = True) -> "SelfSupervisedObjective":
        super().train(mode)
        self.target.eval()
        return self

    def on_step_end(self, progress: float) -> None:
        momentum = 1 - (1 - self.recipe.momentum) * (1 - progress)
        get_ema_multi_avg_fn(momentum)(*self._ema_parameter_pairs, None)

    def on_validation_end(self, history: TrainingHistory) -> None:
        latest = {name: values[-1] for name, values in history.validation.items()}
        step = latest.pop("step")
        if self.logs_progress:
            metrics = ", ".join(f"{name} {value:.4f}" for name, value in latest.items())
            log.info("Step %d, validation: %s", step, metrics)
        # The published EEGPT, on millivolts, starts near the threshold without having collapsed.
        initial_std = history.validation["spread"][0]
        min_std = min(_COLLAPSE_THRESHOLD, max(initial_std / 4, _COLLAPSE_THRESHOLD / 10))
        if latest["spread"] < min_std and not self.has_collapsed:
            self.has_collapsed = True
            message = (
                f"The encoder collapsed: at step {step:.0f} its features have a spread of "
                f"{latest['spread']:.4f} across examples; expected at least {min_std:.4f}. "
                "Lower the learning rate or raise the momentum, and check that the recordings "
                "hold varying EEG."
            )
            if self.recipe.stop_on_collapse:
                raise InionError(message)
            log.warning(message)


def compute_feature_std(features: Tensor) -> Tensor:
    """Return the standard deviation across examples, which excludes the position codes."""
    return features.float().var(0).mean().sqrt()
