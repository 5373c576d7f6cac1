"""S-JEPA as an `Encoder`: its configuration, tokens and published checkpoints."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from inion.core.channels import get_channel_positions
from inion.core.records import Key
from inion.nn.architectures import sjepa
from inion.nn.encoders.config import EncoderConfig
from inion.nn.encoders.input_signal import TYPICAL_RMS_MICROVOLTS, PreprocessingConfig
from inion.nn.encoders.interface import CheckpointFormat, Encoder


@dataclass(frozen=True)
class SjepaConfig(EncoderConfig):
    method = transfer_method = "sjepa"

    size: Annotated[sjepa.SjepaSize, Key("size")] = sjepa.PUBLISHED_SIZE
    normalise_bands: Annotated[bool, Key("normalise_bands")] = True
    position_weight: Annotated[float, Key("position_weight")] = 1.0

    @property
    def has_trained_channel_tokens(self) -> bool:
        """Band normalisation removes each channel's power from its local tokens."""
        return not self.normalise_bands

    def get_positions(self) -> Tensor:
        """Return the `(n_channels, 3)` positions of the pre-training channels, in metres."""
        return torch.tensor(get_channel_positions(list(self.channel_indices)), dtype=torch.float32)

    def build_untrained(self, dropout: float = 0.1) -> sjepa.SjepaNetwork:
        return sjepa.SjepaNetwork(
            self.get_positions(), self.size, dropout, self.normalise_bands, self.position_weight
        )


class SjepaEncoder(Encoder):
    """One contextual token per channel and second. The per-channel tokens are the local ones."""

    config_type = SjepaConfig
    checkpoint_format = CheckpointFormat(
        marker="feature_encoder.1.0.weight",
        encoder_pattern=r"feature_encoder\.|pos_encoder\.|transformer\.encoder\.",
        ignored_pattern=r"(transformer\.decoder|final_layer)\.",
        substitutions={
            r"^feature_encoder\.1\.0": "local.first",
            r"^feature_encoder\.1\.2": "local.norm",
            **{rf"^feature_encoder\.{k + 2}\.0": f"local.halvings.{k}" for k in range(4)},
            r"^pos_encoder\.pos_encoder_spat\.weight$": "channels",
            r"^transformer\.encoder": "contextual",
            r"\.layers\.": ".blocks.",
            r"\.self_attn\.in_proj_": ".attn.qkv.",
            r"\.self_attn\.out_proj": ".attn.proj",
            r"\.linear(\d)": r".fc\1",
            r"\.norm1\.": ".attn_norm.",
            r"\.norm2\.": ".mlp_norm.",
        },
    )

    def count_padded_samples(self, n_times: int) -> int:
        return sjepa.count_samples_for_tokens(sjepa.count_covering_tokens(n_times))

    def compute_tokens(self, signal: Tensor, channel_indices: Tensor) -> Tensor:
        return self.encoder(signal, channel_indices).flatten(1, 2)

    def compute_channel_tokens(self, signal: Tensor, channel_indices: Tensor) -> Tensor:
        return self.encoder.local(signal).transpose(1, 2).flatten(2)

    @classmethod
    def convert_checkpoint(cls, weights: dict[str, Tensor]) -> SjepaConfig:
        for name, weight in weights.items():
            if name.startswith("local.halvings") and weight.ndim == 3:
                weights[name] = weight.mT.flatten(1)
        indices = {name: index for index, name in enumerate(sjepa.PUBLISHED_CHANNELS)}
        preprocessing = PreprocessingConfig(
            sjepa.SFREQ, average_reference=False, amplitude=TYPICAL_RMS_MICROVOLTS
        )
        config = SjepaConfig(indices, preprocessing)
        # braindecode's "without-chans" checkpoint omits the channel embedding.
        weights.setdefault("channels", sjepa.build_spatial_code(config.get_positions()))
        return config
