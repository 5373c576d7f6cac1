"""Wrap an encoder and its preprocessing in a PyTorch module that takes raw signal."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from inion.core.channels import canonicalize_names
from inion.core.errors import ParameterError
from inion.core.validation import PositiveFloat, check_setting
from inion.nn.encoders.encoder_file import read_encoder
from inion.nn.encoders.interface import Encoder, pool_tokens


def load_encoder(
    source: str | Path,
    ch_names: Sequence[str],
    sfreq: float,
    *,
    pool: bool = True,
    per_channel: bool = False,
) -> nn.Module:
    """Load a pre-trained encoder with its preprocessing, for use in another network.

    Parameters
    ----------
    source : str or Path
        "builtin" (EEGPT), "builtin:sjepa", or a file from `pretrain` or `import_weights`.
    ch_names : sequence of str
        The channels of the input, whose unit is irrelevant.
    sfreq : float
        The sampling rate of the input, in Hz.
    pool, per_channel : bool
        As in `embed`, except that channels keep the order of `ch_names`.

    Returns
    -------
    torch.nn.Module
        Maps `(batch, n_channels, n_times)` to `(batch, n_features)`, in evaluation mode. With
        `pool`, its attribute `n_features` holds for any `n_times`. It carries the fingerprints of
        its pre-training data, so `evaluate` raises if a model that uses it is tested on that data.
    """
    check_setting("sfreq", sfreq, PositiveFloat)
    if isinstance(ch_names, str) or not len(ch_names):
        message = f"`ch_names` is {ch_names!r}; expected a list such as ['C3', 'C4']."
        raise ParameterError(message, parameter="ch_names")
    encoder, names = read_encoder(source), canonicalize_names(list(ch_names))
    return SignalEncoder(encoder, names, float(sfreq), pool, per_channel).eval()


class SignalEncoder(nn.Module):
    """Map raw `(batch, n_channels, n_times)` to `(batch, n_features)`."""

    rows: Tensor  # the channel indices; this name and `tokens` are keys in users' state dicts

    def __init__(
        self, encoder: Encoder, ch_names: Sequence[str], sfreq: float, pool: bool, per_channel: bool
    ) -> None:
        super().__init__()
        self.tokens, self.sfreq, self.pool, self.per_channel = encoder, sfreq, pool, per_channel
        self.register_buffer("rows", encoder.match_channels(ch_names))
        with torch.no_grad():
            features = self._compute_features(torch.zeros(1, len(ch_names), round(encoder.sfreq)))
        self.n_features = features.shape[1] if pool else None

    def forward(self, signal: Tensor) -> Tensor:
        signal = torch.as_tensor(signal)
        if signal.ndim != 3 or signal.shape[1] != len(self.rows) or signal.shape[2] < 2:
            raise ParameterError(
                f"The signal's shape is {tuple(signal.shape)}, but this encoder takes "
                f"(batch, {len(self.rows)}, n_times)."
            )
        # In float64, since a DC offset may be a million times the signal.
        signal = signal.double().as_subclass(_ArrayApiTensor)
        signal = self.tokens.config.preprocessing(signal, self.sfreq).as_subclass(Tensor)
        return self._compute_features(signal.to(next(self.parameters()).dtype))

    def _compute_features(self, signal: Tensor) -> Tensor:
        tokens = self.tokens(signal, self.rows, self.per_channel)
        return pool_tokens(tokens, self.pool, self.per_channel)


class _ArrayApiTensor(Tensor):
    """A tensor with the part of the array API that `PreprocessingConfig` uses, for autograd."""

    def __array_namespace__(self) -> Any:
        return SimpleNamespace(
            mean=torch.mean,
            sum=torch.sum,
            sqrt=torch.sqrt,
            reshape=torch.reshape,
            take=lambda values, indices, axis: values.index_select(axis, indices),
            asarray=lambda array: torch.as_tensor(array, device=self.device),
        )
