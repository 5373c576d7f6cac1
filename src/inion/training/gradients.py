"""Compute a batch's metrics and gradients, in the precision and micro-batches for the device."""

import torch
from torch import Tensor, nn

from inion.nn.devices import estimate_step_flops, move_to_device, should_use_bf16
from inion.nn.layers.blocks import use_dropout_generator
from inion.nn.objectives.objective import Objective
from inion.nn.training_settings import Batch
from inion.training.parallelism import MapFunction, ProcessGroup


class GradientComputer:
    """`example` is a typical batch. Micro-batches run through `map`, which the loop may replace."""

    def __init__(
        self,
        objective: Objective,
        example: Batch,
        precision: str,
        device: torch.device,
        group: ProcessGroup,
    ) -> None:
        self.objective, self.device, self.group = objective, device, group
        self.weights = [weight for weight in objective.parameters() if weight.requires_grad]
        fraction, micro_batch = objective.split_batch(example)[0]
        with torch.no_grad():
            flops = estimate_step_flops(
                objective.eval(), lambda: objective(move_to_device(micro_batch, device))
            )
        self.uses_bf16 = should_use_bf16(precision, device, flops * group.size / fraction)
        self.n_micro_batches = len(self.split_batch(example))
        self.map: MapFunction = map
        self.distributed_objective = group.wrap_data_parallel(objective.train())

    def backward(self, batch: Batch) -> Tensor:
        """Set the weights' gradients, and return the metrics that `metric_names` lists."""
        for weight in self.weights:
            weight.grad = None
        micro_batches = self.split_batch(batch)
        # Processes exchange their gradients during a plain backward pass, which must come last.
        last = micro_batches.pop() if len(micro_batches) == 1 or self.group.size > 1 else None
        rows = self._accumulate_gradients(micro_batches) if micro_batches else []
        if last:
            loss, row = self._compute_loss(self.distributed_objective, *last)
            loss.backward()
            rows.append(row)
        return sum(rows[1:], rows[0])

    def evaluate_batch(self, batch: Batch) -> dict[str, Tensor]:
        metrics = torch.no_grad()(
            lambda micro_batch: self._compute_loss(self.objective, *micro_batch)[1]
        )
        rows = list(self.map(metrics, self.split_batch(move_to_device(batch, self.device))))
        return dict(zip(self.metric_names, sum(rows[1:], rows[0]), strict=True))

    def _accumulate_gradients(self, micro_batches: list[tuple[float, Batch]]) -> list[Tensor]:
        """Compute gradients in parallel, and sum them in a fixed order for reproducibility."""

        def compute_gradients(job: tuple[int, tuple[float, Batch]]) -> tuple[tuple, Tensor]:
            with use_dropout_generator(job[0]):
                loss, row = self._compute_loss(self.objective, *job[1])
            return torch.autograd.grad(loss, self.weights, materialize_grads=True), row

        seeds, rows = torch.randint(1 << 62, (len(micro_batches),)).tolist(), []
        for gradients, row in self.map(compute_gradients, zip(seeds, micro_batches, strict=True)):
            for weight, gradient in zip(self.weights, gradients, strict=True):
                weight.grad = (
                    gradient.contiguous() if weight.grad is None else weight.grad + gradient
                )
            rows.append(row)
        return rows

    def _compute_loss(
        self, objective: nn.Module, fraction: float, micro_batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """Return the micro-batch's loss and metrics, weighted by its `fraction` of the batch."""
        # The autocast cache is disabled, since threads would share it and race to clear it.
        with torch.autocast(self.device.type, torch.bfloat16, self.uses_bf16, cache_enabled=False):
            metrics = objective(micro_batch)
        self.metric_names = list(metrics)
        row = torch.stack([value.detach().float() for value in metrics.values()])
        return fraction * metrics["loss"], fraction * row

    def split_batch(self, batch: Batch) -> list[tuple[float, Batch]]:
        return self.objective.split_batch(batch) if self.device.type == "cpu" else [(1.0, batch)]
