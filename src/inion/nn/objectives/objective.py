"""The interface between an objective and the training loop."""

from dataclasses import dataclass, field
from typing import Annotated

from torch import nn

from inion.core.records import Key
from inion.nn.training_settings import Batch


class Objective(nn.Module):
    """A module whose `forward(batch)` returns "loss" and any other scalar metrics by name."""

    # True if `forward` depends only on the batch's tensors, never synchronises with the device, and
    # sees few distinct shapes. A GPU then replays the step as one CUDA graph.
    supports_cuda_graph = False
    fixed_shapes = True

    def split_batch(self, batch: Batch) -> list[tuple[float, Batch]]:
        """Return micro-batches, each with its fraction of the batch, for parallel CPU threads."""
        return [(1.0, batch)]

    def on_step_end(self, progress: float) -> None:
        """Handle an optimiser step, without gradients. `progress` runs from 0 to 1."""

    def on_validation_end(self, history: "TrainingHistory") -> None:
        """Handle a validation, by logging or raising."""


@dataclass
class TrainingHistory:
    """Metrics by name: one value per training step, and one per validation with its "step"."""

    training: Annotated[dict[str, list[float]], Key("training")] = field(default_factory=dict)
    validation: Annotated[dict[str, list[float]], Key("validation")] = field(default_factory=dict)
    best: Annotated[int, Key("best_validation_index")] = -1

    @property
    def steps(self) -> int:
        return len(self.training.get("loss", ()))
