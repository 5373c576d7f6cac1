"""The interface through which embedding, transfer and the leak checks use any encoder."""

import logging
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from inion.core.encoder_usage import report_encoder_usage
from inion.core.errors import ParameterError
from inion.core.fingerprints import Fingerprints, merge_fingerprints
from inion.nn.architectures.heads import pool_moments
from inion.nn.encoders.channel_matching import describe_matches, match_nearest
from inion.nn.encoders.config import EncoderConfig

log = logging.getLogger("inion")


class ChannelPolicy(Enum):
    """How an encoder identifies the channels of a recording."""

    NEAREST = auto()  # by the embedding of the pre-training channel with that name, or the nearest
    AGNOSTIC = auto()  # not at all: the network has no channel embedding


class PatchLayout(NamedTuple):
    """The patches of an encoder whose tokens each depend on one patch only, in samples."""

    length: int
    stride: int


class CheckpointFormat(NamedTuple):
    """How the tensor names of a published checkpoint map to the network's parameter names."""

    marker: str  # a tensor name that identifies the architecture
    encoder_pattern: str  # matches the start of each name that belongs to the encoder
    ignored_pattern: str  # matches the start of every other permitted name
    substitutions: Mapping[str, str]  # regular expressions and their replacements, in order


class Encoder(nn.Module):
    """Map preprocessed `(batch, n_channels, n_times)` to tokens `(batch, n_tokens, n_features)`.

    An architecture sets `config_type`, implements `compute_tokens`, and is listed in the registry.
    The other class attributes and hooks are optional.

    Parameters
    ----------
    config : EncoderConfig
        An instance of `config_type`.
    network : torch.nn.Module
        From `config.build_network`.
    fingerprints : ndarray, optional
        Hashes of the pre-training data. `evaluate` rejects test data that matches them.

    Attributes
    ----------
    encoder : torch.nn.Module
        The network.
    channel_policy : ChannelPolicy
    checkpoint_format : CheckpointFormat or None
        Lets `import_weights` recognise published weights. Requires `convert_checkpoint`.
    """

    config_type: ClassVar[type[EncoderConfig]]
    channel_policy: ClassVar[ChannelPolicy] = ChannelPolicy.NEAREST
    checkpoint_format: ClassVar[CheckpointFormat | None] = None

    def __init__(self, config: Any, network: Any, fingerprints: Fingerprints | None = None) -> None:
        super().__init__()
        self._register_state_dict_hook(_store_fingerprints)
        self.config, self.encoder, self.fingerprints = config, network, fingerprints

    @property
    def sfreq(self) -> float:
        """The sampling rate of the input, in Hz."""
        return self.config.preprocessing.sfreq

    @property
    def target_rms(self) -> float:
        """The RMS amplitude to which the input is scaled."""
        return self.config.preprocessing.amplitude

    @property
    def patch_layout(self) -> PatchLayout | None:
        """If defined, `embed` encodes a patch once however many windows contain it."""
        return None

    def count_padded_samples(self, n_times: int) -> int:
        """Return the input length for `n_times` samples. `forward` left-pads to it with zeros."""
        return n_times

    def compute_tokens(self, signal: Tensor, channel_indices: Tensor) -> Tensor:
        """Return `(batch, n_tokens, n_features)`, where `n_features` is the same for any input."""
        raise NotImplementedError

    def compute_channel_tokens(self, signal: Tensor, channel_indices: Tensor) -> Tensor:
        """Return each channel's tokens, as `(batch, n_time_steps, n_channels * n_features)`."""
        raise ParameterError(
            f"The {self.config.method} encoder has no per-channel tokens. Omit `per_channel`.",
            parameter="per_channel",
        )

    @classmethod
    def convert_checkpoint(cls, weights: dict[str, Tensor]) -> EncoderConfig:
        """Reshape renamed published `weights` in place, and return their configuration.

        Raise `ValueError` if they match no supported configuration.
        """
        raise NotImplementedError

    def forward(self, signal: Tensor, channel_indices: Tensor, per_channel: bool = False) -> Tensor:
        self._report_usage()
        n_times = signal.shape[-1]
        signal = functional.pad(signal, (self.count_padded_samples(n_times) - n_times, 0))
        compute = self.compute_channel_tokens if per_channel else self.compute_tokens
        return compute(signal, channel_indices)

    def match_channels(self, ch_names: Sequence[str]) -> Tensor:
        """Return the `channel_indices` for these channels, according to `channel_policy`."""
        if self.channel_policy is ChannelPolicy.AGNOSTIC:
            return torch.arange(len(ch_names))
        indices = self.config.channel_indices
        matches = match_nearest(ch_names, list(indices))
        log.info(describe_matches(ch_names, matches))
        return torch.tensor([indices[matches[name]] for name in ch_names])

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._report_usage()

    def _report_usage(self) -> None:
        if self.fingerprints is not None:
            report_encoder_usage(self.fingerprints)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Load the weights, and add the fingerprints of the encoder that they came from."""
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)
        if self.fingerprints is not None and "fingerprints" in local_metadata:
            loaded = local_metadata["fingerprints"].cpu().numpy().view(np.uint64)
            self.fingerprints = merge_fingerprints([self.fingerprints, loaded])


def _store_fingerprints(
    encoder: Encoder, state_dict: Any, prefix: str, local_metadata: Any
) -> None:
    """Store them as metadata, so that a `state_dict` without them still loads strictly."""
    if encoder.fingerprints is not None:
        local_metadata["fingerprints"] = torch.tensor(encoder.fingerprints.view(np.int64))


def pool_tokens(tokens: Tensor, pool: bool, per_channel: bool) -> Tensor:
    """Reduce `(batch, n_tokens, n_features)` to one feature vector per example.

    Pooling returns the mean and log-variance over tokens, or only the mean if `per_channel`.
    Without pooling, the tokens are concatenated.
    """
    if not pool:
        return tokens.flatten(1)
    return tokens.mean(1) if per_channel else pool_moments(tokens)
