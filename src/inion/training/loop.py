"""The training loop, for any objective whose batches are a function of the step."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from torch import Tensor

from inion.core.errors import InionError
from inion.nn.devices import (
    as_arrays,
    choose_device,
    move_to_device,
    seed_generators,
    use_seed,
)
from inion.nn.objectives.objective import Objective, TrainingHistory
from inion.nn.training_settings import Batch, TrainingSettings, ValidationConfig
from inion.serialization.model_file import wrap_corruption_errors
from inion.serialization.schema import from_dict, to_dict
from inion.training.acceleration import (
    CudaGraphRunner,
    compile_blocks,
    has_apple_gpu,
    should_compile,
    should_train_on,
)
from inion.training.checkpoint import Checkpoint
from inion.training.gradients import GradientComputer
from inion.training.parallelism import ProcessGroup, open_thread_map
from inion.training.progress import track_progress

log = logging.getLogger("inion")

_STEPS_BETWEEN_SYNCS = 25  # reading a metric from a GPU blocks the host
_MIN_CUDA_GRAPH_STEPS = 20


def train_objective(
    objective: Objective,
    batches: Callable[[int], Batch],
    settings: TrainingSettings,
    validation: ValidationConfig | None = None,
    checkpoint: Checkpoint | None = None,
    group: ProcessGroup | None = None,
) -> TrainingHistory:
    """Train in place, and leave the objective on the CPU in evaluation mode.

    PyTorch is reseeded before each `batches(step)`, so that function and the objective may both use
    its generator; the caller's random state is preserved. In a process `group`, `batches` and the
    validation return each process's shard.
    """
    group = group or ProcessGroup()
    device = _choose_training_device(objective, batches, settings, group)
    try:
        with use_seed(settings.seed, device), torch.enable_grad():
            trainer = _Trainer(objective.to(device), batches, settings, device, group)
            return trainer.run_loop(validation, checkpoint)
    finally:
        objective.zero_grad()
        objective.cpu().eval()


def _choose_training_device(
    objective: Objective,
    batches: Callable[[int], Batch],
    settings: TrainingSettings,
    group: ProcessGroup,
) -> torch.device:
    if settings.device == "auto" and group.size == 1 and has_apple_gpu():
        with use_seed(settings.seed), torch.enable_grad():
            if should_train_on(gpu := choose_device("mps"), objective, batches(0)):
                return gpu
    return choose_device(settings.device)


def _build_optimiser(objective: Objective, settings: TrainingSettings) -> torch.optim.Adam:
    groups, factors = defaultdict(list), settings.rate_factors
    for name, weight in objective.named_parameters():
        factor = next((factors[prefix] for prefix in factors if name.startswith(prefix)), 1.0)
        groups[factor, settings.weight_decay * (settings.coupled or weight.ndim > 1)].append(weight)
    options = [{"params": w, "factor": f, "weight_decay": d} for (f, d), w in groups.items()]
    return torch.optim.Adam(options, fused=True, decoupled_weight_decay=not settings.coupled)


class _Trainer:
    def __init__(
        self,
        objective: Objective,
        batches: Callable[[int], Batch],
        settings: TrainingSettings,
        device: torch.device,
        group: ProcessGroup,
    ) -> None:
        self.objective, self.batches, self.settings = objective, batches, settings
        self.device, self.group = device, group
        self.optimiser, self.history = _build_optimiser(objective, settings), TrainingHistory()
        self.best_state: dict[str, Tensor] = {}
        self.pending_metrics: list[Tensor] = []
        self.gradients = GradientComputer(objective, batches(0), settings.precision, device, group)
        self.uses_compile = should_compile(settings, device)
        self.backward: Callable[[Batch], Tensor] = self.gradients.backward
        can_replay = objective.supports_cuda_graph and device.type == "cuda" and group.size == 1
        if can_replay and settings.steps >= _MIN_CUDA_GRAPH_STEPS:
            self.backward = CudaGraphRunner(self.backward, objective)

    def run_loop(
        self, validation: ValidationConfig | None, checkpoint: Checkpoint | None
    ) -> TrainingHistory:
        if checkpoint:
            state = self.group.broadcast_object(
                checkpoint.load_state() if self.group.is_main else None
            )
            with wrap_corruption_errors(checkpoint.path):
                self.restore_state(state)
        first_step, n_steps = self.history.steps, self.settings.steps
        with ExitStack() as stack:
            update_progress = stack.enter_context(
                track_progress(self.settings.label, first_step, n_steps, self.group.is_main)
            )
            if self.uses_compile:
                stack.enter_context(compile_blocks(self.objective, self.objective.fixed_shapes))
            else:
                self.gradients.map = stack.enter_context(
                    open_thread_map(self.gradients.n_micro_batches)
                )
            for n_completed in range(first_step + 1, n_steps + 1):
                self.train_step(n_completed - 1)
                should_validate = n_completed == n_steps or (
                    validation is not None and n_completed % validation.interval_steps == 0
                )
                if not (
                    should_validate
                    or self.device.type == "cpu"
                    or n_completed % _STEPS_BETWEEN_SYNCS == 0
                ):
                    continue
                update_progress(n_completed, self.flush_metrics())
                if should_validate and validation and not self.run_validation(validation):
                    break
                if checkpoint and checkpoint.is_due and self.group.is_main:
                    checkpoint.save_state(self.get_state())
        if self.best_state:
            self.objective.load_state_dict(self.best_state)
        return self.history

    def train_step(self, step: int) -> None:
        seed_generators(self.device, self.settings.seed, step + 1)
        batch = move_to_device(self.batches(step), self.device)
        if not self.group.is_main:  # all processes share the mask, but not the dropout
            seed_generators(self.device, self.settings.seed, step + 1, self.group.rank)
        self.pending_metrics.append(self.backward(batch))
        for param_group in self.optimiser.param_groups:
            param_group["lr"] = param_group["factor"] * self.settings.get_learning_rate(step)
            param_group["betas"] = self.settings.get_momentum(step), param_group["betas"][1]
        self.optimiser.step()
        with torch.no_grad():
            self.objective.on_step_end(step / self.settings.steps)

    def flush_metrics(self) -> float:
        """Move the pending metrics into the history, and return the latest loss."""
        rows = self.group.reduce_mean(torch.stack(self.pending_metrics)).tolist()
        self.pending_metrics = []
        for row in rows:
            self.record_metrics(
                self.history.training, dict(zip(self.gradients.metric_names, row, strict=True))
            )
        return self.history.training["loss"][-1]

    def record_metrics(self, columns: dict[str, list[float]], metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            columns.setdefault(name, []).append(value)
        if not math.isfinite(metrics["loss"]):
            raise InionError(
                f"The loss became {metrics['loss']} at step {self.history.steps}, so training "
                f"stopped. Try a learning rate below {self.settings.learning_rate:g}, and check "
                "the data for extreme values."
            )

    def run_validation(self, validation: ValidationConfig) -> bool:
        """Validate the current weights, and return whether to continue training."""
        history = self.history
        self.record_metrics(
            history.validation,
            {"step": history.steps, **self.compute_validation_metrics(validation)},
        )
        losses = history.validation["loss"]
        if len(losses) == 1 or losses[-1] < losses[history.best] - validation.min_delta:
            history.best = len(losses) - 1
            if validation.keep_best:
                self.best_state = {k: v.clone() for k, v in self.objective.state_dict().items()}
        self.objective.on_validation_end(history)
        # The loss may rise with the learning rate, so patience counts only after the warm-up.
        steps_since_best = history.validation["step"][history.best + 1 :]
        n_without_improvement = sum(
            step > self.settings.warmup * self.settings.steps for step in steps_since_best
        )
        return validation.patience is None or n_without_improvement < validation.patience

    def compute_validation_metrics(self, validation: ValidationConfig) -> dict[str, float]:
        seed_generators(self.device, self.settings.seed)
        self.objective.eval()
        uncompiled = (
            torch.compiler.set_stance("force_eager") if self.uses_compile else nullcontext()
        )
        with torch.no_grad(), uncompiled:
            metrics = validation.score(self.gradients.evaluate_batch)
        self.objective.train()
        values = torch.tensor([float(value) for value in metrics.values()], device=self.device)
        return dict(zip(metrics, self.group.reduce_mean(values).tolist(), strict=True))

    def get_state(self) -> dict[str, Any]:
        optimiser_state = self.optimiser.state
        weights = {name: w for name, w in self.objective.named_parameters() if w in optimiser_state}
        return {
            "weights": as_arrays(self.objective.state_dict()),
            "optimiser": {name: as_arrays(optimiser_state[w]) for name, w in weights.items()},
            "best_weights": as_arrays(self.best_state),
            "history": to_dict(self.history),
        }

    def restore_state(self, state: dict[str, Any] | None) -> None:
        if state is None:
            return
        self.objective.load_state_dict(move_to_device(state["weights"], self.device))
        for name, moments in move_to_device(state["optimiser"], self.device).items():
            self.optimiser.state[self.objective.get_parameter(name)] = moments
        self.best_state = move_to_device(state["best_weights"], self.device)
        self.history = from_dict(TrainingHistory, state["history"], "the history")
        if self.group.is_main:
            log.info("Resuming from step %d of %d.", self.history.steps, self.settings.steps)
