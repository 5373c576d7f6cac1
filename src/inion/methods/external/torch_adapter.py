"""A user's PyTorch module as a method, trained by Inion's loop."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from inion.core.errors import ParameterError
from inion.core.recording import Array
from inion.core.validation import PositiveFloat, PositiveInt
from inion.methods.deep.network_method import NetworkMethod
from inion.methods.external.inputs import extract_filtered_windows, parse_band
from inion.nn.objectives.supervised import (
    ClassificationObjective,
    LabelledBatch,
    compute_class_weights,
    make_shuffled_batches,
    split_into_batches,
)
from inion.nn.training_settings import TrainingSettings, ValidationConfig, make_mean_scorer
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, normalise_power, subtract_mean
from inion.training.loop import train_objective


class _TimeAveragedLogits(nn.Module):
    """Average the logits of a network that predicts at each time step."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.module(inputs)
        return outputs.flatten(2).mean(dim=2) if outputs.ndim > 2 else outputs


class _EagerClassification(ClassificationObjective):
    supports_cuda_graph = False  # a user's module may use operations that cannot be captured


@dataclass(eq=False, repr=False)
class TorchMethod(NetworkMethod):
    """Train with AdamW on class-balanced cross-entropy, and validate on a fifth of the trials.

    Parameters
    ----------
    task : Task
    model : callable or torch.nn.Module
        `model(n_chans=, n_outputs=, n_times=)` returns a module from `(batch, n_chans, n_times)`
        to logits. It also receives `sfreq` if it declares it. A module is copied for each fit.
    random_state : int
    band : pair of float, optional
        In Hz; by default the paradigm's. Each trial is then scaled to unit power.
    steps, batch : int
        The number of training steps, and the batch size.
    learning_rate : float
    """

    is_storable = False

    task: Task
    model: Any
    random_state: int = 0
    band: Any = None
    steps: PositiveInt = 300
    batch: PositiveInt = 60
    learning_rate: PositiveFloat = 3e-3

    def prepare(self, X: Tensor) -> Tensor:
        band = parse_band(self.band or self.task.paradigm.band, self.task.sfreq)
        return normalise_power(subtract_mean(extract_filtered_windows(X, self.task, band)))

    def build(self) -> nn.Module:
        task, module = self.task, copy.deepcopy(self.model)
        if not isinstance(module, nn.Module):
            sizes = {"n_chans": len(task.ch_names), "n_outputs": task.n_classes}
            optional_arguments = (
                {"sfreq": task.sfreq} if "sfreq" in inspect.signature(module).parameters else {}
            )
            try:
                module = module(**sizes, n_times=task.n_window, **optional_arguments)
            except TypeError as error:
                raise ParameterError(
                    f"A network's factory must take n_chans, n_outputs and n_times: {error}"
                ) from error
        if not isinstance(module, nn.Module):
            raise ParameterError(f"The factory gave a {type(module).__name__}, not a torch module.")
        network = _TimeAveragedLogits(module).eval()
        with torch.no_grad():  # this also initialises lazy layers
            shape = tuple(network(torch.ones(2, len(task.ch_names), task.n_window)).shape[1:])
        if shape != (task.n_classes,):
            raise ParameterError(
                f"Your network gives each trial an output of the shape {shape}, but must give a "
                f"logit for each of the {task.n_classes} classes."
            )
        return network.train()

    def train_network(
        self, network: nn.Module, training: LabelledBatch, validation: LabelledBatch
    ) -> None:
        seed = self.random_state
        settings = TrainingSettings(
            self.steps, self.learning_rate, warmup=0.1, weight_decay=0.01, seed=seed, compile=False
        )
        scorer = make_mean_scorer(split_into_batches(*validation, 256))
        train_objective(
            _EagerClassification(network, compute_class_weights(training[1], self.task.n_classes)),
            make_shuffled_batches(*training, self.batch, seed),
            settings,
            ValidationConfig(scorer, max(self.steps // 10, 1), keep_best=True),
        )

    def scores(self, X: Array) -> Array:
        """Run the module directly, since the optimised inference path assumes Inion's layers."""
        with torch.no_grad():
            return self.network(self._prepare_inputs(X)).double().numpy()
