"""The base class that makes a PyTorch network a `Method`."""

from typing import Any

import numpy as np
import torch
from torch import nn

from inion.core.parallel import limit_blas_threads
from inion.core.recording import Array, Indices
from inion.methods.base import Method
from inion.methods.linalg import map_in_chunks
from inion.methods.stored import Stored
from inion.methods.validation.inner_folds import make_inner_folds
from inion.methods.validation.temperature import OutOfFoldScores
from inion.nn.devices import make_inference_function, use_seed
from inion.nn.objectives.supervised import LabelledBatch
from inion.preprocessing.filters import Tensor

VALIDATION_FOLDS = 5  # only the last fold is used


class NetworkMethod(Method):
    """A method that is a PyTorch network.

    A subclass implements `prepare`, `build` and `train_network`, and has a `random_state`. One fold
    of the training set is held out, for early stopping and for calibrating the probabilities.
    """

    is_network = True
    random_state: int

    weights_ = Stored[dict[str, Array]]("parameters")

    def prepare(self, X: Tensor) -> Tensor:
        """Convert padded windows to inputs invariant to scale and offset, using the array API."""
        raise NotImplementedError

    def build(self) -> nn.Module:
        """Return an untrained network that outputs logits, from the task, settings and state."""
        raise NotImplementedError

    def train_network(
        self, network: nn.Module, training: LabelledBatch, validation: LabelledBatch
    ) -> None:
        """Train the freshly built network in place, on prepared inputs."""
        raise NotImplementedError

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        validation_mask = make_inner_folds(y, people, VALIDATION_FOLDS)[-1]
        with use_seed(self.random_state):
            network = self.build()
            self.train_network(
                network,
                self.prepare_labelled(X[~validation_mask], y[~validation_mask]),
                self.prepare_labelled(X[validation_mask], y[validation_mask]),
            )
        self.store_network(network)
        return OutOfFoldScores.from_folds(
            [np.flatnonzero(validation_mask)], [self.score_path(X[validation_mask])], y
        )

    def prepare_labelled(self, X: Array, y: Indices) -> LabelledBatch:
        inputs = self._prepare_inputs(X[..., : self.task.n_times])
        return inputs, torch.as_tensor(y, dtype=torch.long)

    def store_network(self, network: nn.Module) -> None:
        self.weights_ = {name: value.numpy() for name, value in network.state_dict().items()}
        self._network = network.eval()
        self.__dict__.pop("_inference_function", None)

    @property
    def network(self) -> nn.Module:
        """The fitted network, in evaluation mode."""
        if not hasattr(self, "_network"):
            with use_seed(0):
                network = self.build()
            network.load_state_dict({k: torch.tensor(v) for k, v in self.weights_.items()})
            self._network = network.eval()
        return self._network

    def scores(self, X: Array) -> Array:
        if not hasattr(self, "_inference_function"):
            self._inference_function = make_inference_function(
                self.network, "cpu", getattr(self, "precision", "fp32")
            )
        with limit_blas_threads():
            return self._inference_function(self._prepare_inputs(X)).double().numpy()

    def _prepare_inputs(self, X: Array) -> torch.Tensor:
        return torch.from_numpy(*map_in_chunks(lambda part: [self.prepare(part).astype("f4")], X))

    def __getstate__(self) -> dict[str, Any]:
        """Omit the built network from pickles, as it is rebuilt from `weights_`."""
        return {k: v for k, v in vars(self).items() if k not in ("_network", "_inference_function")}
