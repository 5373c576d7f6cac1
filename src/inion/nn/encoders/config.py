"""The stored description of an encoder: its architecture, channels and preprocessing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, get_type_hints

import torch
from torch import nn

from inion.core.records import Key
from inion.nn.encoders.input_signal import PreprocessingConfig
from inion.nn.encoders.registry import resolve_encoder_type
from inion.serialization.schema import from_dict, get_keys, to_dict

_MAX_SFREQ = 1000  # Hz
_MAX_DIMENSION = 4096  # bounds each layer size, so that a corrupt file cannot exhaust memory


@dataclass(frozen=True)
class EncoderConfig:
    """Everything needed to build an encoder's network and to preprocess its input.

    Each architecture has a frozen subclass, whose additional fields each declare a `Key`. Layer
    sizes belong in a `NamedTuple` of integers, which is bounds-checked when a file is read.

    Parameters
    ----------
    channel_indices : mapping of str to int
        For each pre-training channel, its index in the network's channel embedding.
    preprocessing : PreprocessingConfig
        The sampling rate, filters, reference and RMS amplitude that the network expects.

    Attributes
    ----------
    method : str
        The architecture's name in the registry and in files.
    transfer_method : str
        The method that `auto` uses for this encoder.
    """

    method: ClassVar[str]
    transfer_method: ClassVar[str] = "transfer"

    channel_indices: Annotated[Mapping[str, int], Key("channel_indices")]
    preprocessing: Annotated[PreprocessingConfig, Key("preprocessing")]

    @property
    def has_trained_channel_tokens(self) -> bool:
        """Whether pre-training made the per-channel tokens informative."""
        return False

    @property
    def n_channel_embeddings(self) -> int:
        return len(self.channel_indices)

    def build_untrained(self) -> nn.Module:
        """Return the network with random weights."""
        raise NotImplementedError

    def build_network(self, weights: Mapping[str, Any] | None = None) -> Any:
        """Return the network in evaluation mode, leaving PyTorch's random state unchanged.

        `weights` are loaded strictly. Without them, the weights are random.
        """
        with torch.random.fork_rng([]):
            network = self.build_untrained()
        if weights is not None:
            network.load_state_dict({name: torch.as_tensor(w) for name, w in weights.items()})
        return network.eval()

    def to_content(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        preprocessing = to_dict(self.preprocessing)
        return {"method": self.method} | to_dict(self) | {"preprocessing": preprocessing}

    @staticmethod
    def from_content(content: Mapping[str, Any]) -> "EncoderConfig":
        """Invert `to_content`, or raise `ValueError` if a value is out of range."""
        values = dict(content)
        config_type = resolve_encoder_type(values.pop("method")).config_type
        values["preprocessing"] = from_dict(
            PreprocessingConfig, values["preprocessing"], "the preprocessing"
        )
        field_types, layer_sizes = get_type_hints(config_type), []
        for name, key in get_keys(config_type).items():
            if isinstance(field_types[name], type) and issubclass(field_types[name], tuple):
                values[key] = field_types[name](*values[key])
                layer_sizes += values[key]
        config = from_dict(config_type, values, "the encoder")
        valid_indices = range(config.n_channel_embeddings)
        if not (
            all(isinstance(size, int) and 0 < size <= _MAX_DIMENSION for size in layer_sizes)
            and all(index in valid_indices for index in config.channel_indices.values())
            and all(0 <= (value or 0) < math.inf for value in vars(config.preprocessing).values())
            and 0 < config.preprocessing.sfreq <= _MAX_SFREQ
        ):
            raise ValueError("its layer sizes, channel indices or filters are out of range")
        return config
