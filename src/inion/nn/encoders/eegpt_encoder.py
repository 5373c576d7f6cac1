"""EEGPT as an `Encoder`: its configuration, tokens and published checkpoints."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from inion.core.records import Key
from inion.nn.architectures import eegpt
from inion.nn.encoders.config import EncoderConfig
from inion.nn.encoders.input_signal import TYPICAL_RMS_MICROVOLTS, PreprocessingConfig
from inion.nn.encoders.interface import CheckpointFormat, Encoder, PatchLayout


@dataclass(frozen=True)
class EegptConfig(EncoderConfig):
    method = transfer_method = "eegpt"

    size: Annotated[eegpt.EegptSize, Key("size")]
    scale_patches: Annotated[bool, Key("scale_patches")] = False
    channel_tokens: Annotated[bool, Key("channel_tokens")] = False

    @property
    def has_trained_channel_tokens(self) -> bool:
        return self.channel_tokens

    @property
    def n_channel_embeddings(self) -> int:
        return len(eegpt.CHANNELS)

    def build_untrained(self) -> eegpt.EegptNetwork:
        return eegpt.EegptNetwork(self.size)


class EegptEncoder(Encoder):
    """One token per patch: its concatenated summaries. Patches start every 250 ms."""

    config_type = EegptConfig
    checkpoint_format = CheckpointFormat(
        marker="target_encoder.summary_token",
        encoder_pattern=r"target_encoder\.",
        ignored_pattern=r"(encoder|predictor|reconstructor|final_layer|chan_proj)\.|chans_id$",
        substitutions={
            r"^target_encoder\.": "",
            r"^summary_token$": "summaries",
            r"^patch_embed\.proj": "embed",
            r"^chan_embed\.weight$": "channels",
            r"\.norm1\.": ".attn_norm.",
            r"\.norm2\.": ".mlp_norm.",
            r"\.mlp\.": ".",
        },
    )

    @property
    def patch_layout(self) -> PatchLayout:
        return PatchLayout(eegpt.PATCH_SAMPLES, min(round(self.sfreq / 4), eegpt.PATCH_SAMPLES))

    def count_padded_samples(self, n_times: int) -> int:
        return max(n_times, eegpt.PATCH_SAMPLES)

    def compute_tokens(self, signal: Tensor, channel_indices: Tensor) -> Tensor:
        return self.encoder(self._extract_patches(signal), channel_indices).flatten(2)

    def compute_channel_tokens(self, signal: Tensor, channel_indices: Tensor) -> Tensor:
        patches = self._extract_patches(signal)
        return self.encoder(patches, channel_indices, per_channel=True).flatten(2)

    def _extract_patches(self, signal: Tensor) -> Tensor:
        patches = eegpt.extract_patches(signal, self.patch_layout.stride)
        return eegpt.normalise_patches(patches) if self.config.scale_patches else patches

    @classmethod
    def convert_checkpoint(cls, weights: dict[str, Tensor]) -> EegptConfig:
        for name in {"summaries", "embed.weight"} & set(weights):
            weights[name] = weights[name].squeeze((1, 2) if name == "embed.weight" else 0)
        depth = len({name.split(".")[1] for name in weights if name.startswith("blocks.")})
        shape = (*weights["summaries"].shape, depth)
        sizes = {(size.n_summaries, size.width, size.depth): size for size in eegpt.SIZES.values()}
        if shape not in sizes:
            raise ValueError(f"its summary tokens, width and depth, {shape}, fit no known size")
        indices = {name: eegpt.CHANNELS.index(name) for name in eegpt.PUBLISHED_CHANNELS}
        rms_millivolts = TYPICAL_RMS_MICROVOLTS / 1000
        preprocessing = PreprocessingConfig(eegpt.SFREQ, None, None, amplitude=rms_millivolts)
        return EegptConfig(indices, preprocessing, sizes[shape])
