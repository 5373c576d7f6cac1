"""The classification objective and its batch sources."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from inion.nn.objectives.objective import Objective

LabelledBatch = tuple[Tensor, Tensor]  # inputs, and class codes (n,) or soft labels (n, n_classes)


class ClassificationObjective(Objective):
    """Cross-entropy, optionally with class weights, smoothing, or a teacher to distil.

    `double_softmax` treats probabilities as logits, as the AETF authors' code does.
    """

    supports_cuda_graph = True

    def __init__(
        self,
        network: nn.Module,
        class_weights: Tensor | None = None,
        label_smoothing: float = 0.0,
        double_softmax: bool = False,
        teacher: nn.Module | None = None,
        temperature: float = 4.0,
    ) -> None:
        super().__init__()
        self.network, self.label_smoothing = network, label_smoothing
        self.double_softmax = double_softmax
        self.teacher, self.temperature = teacher and teacher.requires_grad_(False), temperature
        self.class_weights: Tensor | None
        self.register_buffer("class_weights", class_weights)

    def forward(self, batch: LabelledBatch) -> dict[str, Tensor]:
        inputs, targets = batch
        logits = self.network(inputs).float()
        loss = F.cross_entropy(
            logits.softmax(dim=1) if self.double_softmax else logits,
            targets,
            self.class_weights,
            label_smoothing=self.label_smoothing,
        )
        if self.teacher is not None:
            teacher_logits = self.teacher.eval()(inputs).float() / self.temperature
            log_probabilities = F.log_softmax(logits / self.temperature, dim=1)
            divergence = F.kl_div(
                log_probabilities, teacher_logits.softmax(dim=1), reduction="batchmean"
            )
            loss = (loss + self.temperature**2 * divergence) / 2
        return {"loss": loss}


def compute_class_weights(y: Tensor, n_classes: int) -> Tensor:
    """Return weights that are inversely proportional to the class frequencies."""
    return len(y) / (n_classes * torch.bincount(y, minlength=n_classes).clamp(min=1))


def count_steps_per_epoch(n_trials: int, batch_size: int) -> int:
    return -(-n_trials // batch_size)


def make_shuffled_batches(
    X: Tensor, y: Tensor, batch_size: int, seed: int
) -> Callable[[int], LabelledBatch]:
    """Reshuffle every epoch. The last batch wraps around, so that all have the same shape."""
    batch_size = min(batch_size, len(y))

    def get_batch(step: int) -> LabelledBatch:
        epoch, index = divmod(step, count_steps_per_epoch(len(y), batch_size))
        order = np.random.default_rng([seed, epoch]).permutation(len(y))
        rows = torch.from_numpy(order.take(index * batch_size + np.arange(batch_size), mode="wrap"))
        return X[rows], y[rows]

    return get_batch


def make_fixed_pool_batches(
    batches: Callable[[int], LabelledBatch], n_trials: int, batch_size: int, seed: int
) -> Callable[[int], LabelledBatch]:
    """Return shuffled epochs of the first `n_trials` examples of `batches`."""
    first_batch = batches(0)
    pool = (
        first_batch,
        *map(batches, range(1, count_steps_per_epoch(n_trials, len(first_batch[1])))),
    )
    X, y = (torch.cat(parts)[:n_trials] for parts in zip(*pool, strict=True))
    return make_shuffled_batches(X, y, batch_size, seed)


def split_into_batches(X: Tensor, y: Tensor, batch_size: int) -> list[LabelledBatch]:
    return list(zip(X.split(batch_size), y.split(batch_size), strict=True))
