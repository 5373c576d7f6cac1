"""The optimiser, schedule and early-stopping settings of the training loop."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Interval
from torch import Tensor

from inion.core.validation import PositiveFloat, Precision, check_settings

Batch = Any  # a tensor or array, or a tuple or dict of them
BatchEvaluator = Callable[[Batch], Mapping[str, Tensor]]


@dataclass(frozen=True)
class TrainingSettings:
    """The learning rate rises from `start` times its peak over the first `warmup` of the steps.

    It then stays (constant) or falls along a cosine to `end` times. One-cycle also rises along a
    cosine, and moves Adam's β₁ the other way, from 0.95 to 0.85 and back.
    """

    steps: int
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine", "one-cycle"] = "cosine"
    warmup: float = 0.0
    start: float = 0.04
    end: float = 0.0
    weight_decay: float = 0.0  # AdamW's, which excludes biases and norms
    coupled: bool = False  # apply it as Adam's L2 penalty on every parameter instead
    rate_factors: Mapping[str, float] = field(default_factory=dict)  # by parameter-name prefix
    seed: Annotated[int, Interval()] = 0
    device: str = "auto"
    precision: Precision = "auto"
    compile: bool | None = None  # by default, only for long runs on a GPU
    label: str = "Training"

    def __post_init__(self) -> None:
        check_settings(TrainingSettings, vars(self))

    def get_learning_rate(self, step: int) -> float:
        is_warmup, level = self._compute_schedule_position(step)
        floor = self.start if is_warmup else self.end
        return self.learning_rate * (floor + (1 - floor) * level)

    def get_momentum(self, step: int) -> float:
        if self.schedule != "one-cycle":
            return 0.9
        return 0.95 - 0.1 * self._compute_schedule_position(step)[1]

    def _compute_schedule_position(self, step: int) -> tuple[bool, float]:
        """Return whether this is the warm-up, and the rate between floor (0) and peak (1)."""
        peak = self.warmup * self.steps
        if step < peak:
            fraction = step / peak
            return True, _interpolate_cosine(fraction) if self.schedule == "one-cycle" else fraction
        if self.schedule == "constant":
            return False, 1.0
        return False, 1 - _interpolate_cosine((step - peak) / (self.steps - peak))


def _interpolate_cosine(fraction: float) -> float:
    return (1 - math.cos(math.pi * fraction)) / 2


@dataclass(frozen=True)
class ValidationConfig:
    """`score(evaluate)` returns "loss" and other metrics; `evaluate(batch)` runs the objective.

    Validation runs every `interval_steps` and after the last step, without gradients or dropout,
    and with the same seed each time.
    """

    score: Callable[[BatchEvaluator], Mapping[str, Tensor | float]]
    interval_steps: int
    patience: int | None = None  # stop after this many consecutive validations without improvement
    min_delta: float = 0.0  # the minimum decrease of the loss that is an improvement
    keep_best: bool = True  # False keeps the last weights


def make_mean_scorer(batches: Iterable[Batch]) -> Callable[[BatchEvaluator], dict[str, float]]:
    """Return a scorer that averages the objective's metrics over batches of similar size."""

    def compute_mean_metrics(evaluate: BatchEvaluator) -> dict[str, float]:
        rows = [evaluate(batch) for batch in batches]
        return {name: float(sum(row[name] for row in rows)) / len(rows) for name in rows[0]}

    return compute_mean_metrics
