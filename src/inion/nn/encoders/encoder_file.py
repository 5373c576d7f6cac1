"""Read and write encoder files: a configuration, weights, and a record of the pre-training."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from inion.core.fingerprints import Fingerprints, merge_fingerprints
from inion.core.recording import Array
from inion.nn.devices import as_arrays
from inion.nn.encoders.builtin_files import find_builtin_encoder
from inion.nn.encoders.config import EncoderConfig
from inion.nn.encoders.interface import Encoder
from inion.nn.encoders.registry import resolve_encoder_type
from inion.serialization.model_file import (
    make_corrupt_model_error,
    read_model_file,
    wrap_corruption_errors,
    write_model_file,
)

_NON_CONFIG_KEYS = "weights", "fingerprints", "history", "recipe", "published"


class PretrainedEncoder(NamedTuple):
    """An encoder file's validated content, which a method receives as `pretrained`."""

    config: EncoderConfig
    weights: Mapping[str, Array]
    fingerprints: Fingerprints

    @classmethod
    def from_content(cls, content: Mapping[str, Any]) -> "PretrainedEncoder":
        if not all(np.isfinite(weight).all() for weight in content["weights"].values()):
            raise ValueError("its weights are not finite")
        fields = {key: value for key, value in content.items() if key not in _NON_CONFIG_KEYS}
        fingerprints = merge_fingerprints([content["fingerprints"]])
        return cls(EncoderConfig.from_content(fields), content["weights"], fingerprints)

    @classmethod
    def from_file(cls, source: str | Path) -> "PretrainedEncoder":
        """Read a path, "builtin" or "builtin:ARCHITECTURE"."""
        with wrap_corruption_errors(source):
            content = read_model_file(find_builtin_encoder(source) or source, "encoder")[1]
            return cls.from_content(content)


def write_encoder(
    path: str | Path, config: EncoderConfig, network: nn.Module, **metadata: Any
) -> None:
    """Write an encoder file.

    Parameters
    ----------
    path : str or Path
    config : EncoderConfig
    network : torch.nn.Module
        The trained network, with the parameters of `config.build_untrained()`.
    **metadata
        Any of `fingerprints` (of the training data; none by default), `history`, `recipe` and
        `published`.
    """
    content = config.to_content() | {"fingerprints": merge_fingerprints([])} | metadata
    write_model_file(path, "encoder", content | {"weights": as_arrays(network.state_dict())})


def read_encoder(source: str | Path) -> Encoder:
    """Return the encoder in a file, "builtin" or "builtin:ARCHITECTURE", in evaluation mode."""
    config, weights, fingerprints = PretrainedEncoder.from_file(source)
    try:
        network = config.build_network(weights)
    except RuntimeError as error:  # PyTorch's error for a missing or misshapen tensor
        raise make_corrupt_model_error(source, error) from error
    return resolve_encoder_type(config.method)(config, network, fingerprints).eval()
