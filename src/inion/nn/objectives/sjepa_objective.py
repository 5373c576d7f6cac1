"""S-JEPA's pre-training loss: predict the tokens of masked channels from all the others."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from inion.nn.architectures.sjepa import (
    TOKEN_HOP_SAMPLES,
    TOKEN_SPAN_SAMPLES,
    WIDTH,
    SjepaNetwork,
    Transformer,
    count_covering_tokens,
)
from inion.nn.encoders.sjepa_encoder import SjepaConfig
from inion.nn.objectives.pretraining_settings import SjepaRecipe
from inion.nn.objectives.self_supervised import (
    FRAME_SAMPLES,
    LogSpectrum,
    SelfSupervisedObjective,
    compute_feature_std,
)

HEAD_DIAMETER_METRES = 0.207  # the largest electrode distance in the paper's montage
_TOKENS_PER_MICRO_BATCH = 1 << 11


class SjepaObjective(SelfSupervisedObjective):
    fixed_shapes = False  # the number of masked channels depends on the sphere's centre

    def __init__(self, recipe: SjepaRecipe, config: SjepaConfig) -> None:
        super().__init__(recipe)
        self.channel_indices, self.positions = config.channel_indices, config.get_positions()
        self.encoder = config.build_untrained(recipe.dropout)
        self.predictor = Transformer(config.size, recipe.dropout, cross=True)
        self.create_target_network(self.encoder.contextual)
        self.spectrum_weight = recipe.spectrum
        self.log_spectrum = LogSpectrum(recipe.encoder_sfreq, 40.0)
        if self.spectrum_weight:
            n_bins = self.log_spectrum.n_bins
            self.readers = nn.ModuleList(nn.Linear(WIDTH, n_bins) for _ in range(2))
        self.n_tokens = count_covering_tokens(recipe.n_times)
        self.mask_radius = recipe.diameter * HEAD_DIAMETER_METRES / 2

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        signal, visible_channels, masked_channels = (
            batch["signal"].float(),
            batch["shown"],
            batch["hidden"],
        )
        tokens, codes = self.encoder.embed_with_positions(signal, batch["channel_indices"])
        visible, queries = (
            tokens.index_select(1, visible_channels).flatten(1, 2),
            codes[masked_channels].flatten(0, 1),
        )
        with torch.no_grad():
            reordered = torch.cat([visible, tokens[:, masked_channels].flatten(1, 2)], dim=1)
            target_tokens = self.target(reordered, n_output_tokens=len(queries)).float()
        context = self.encoder.contextual(visible)
        predicted = self.predictor(queries.repeat(len(context), 1, 1), context)
        loss, metrics = functional.l1_loss(predicted.float(), target_tokens), {}
        if self.spectrum_weight:
            levels = (tokens - codes).index_select(1, visible_channels).flatten(1, 2), context
            spectrum = self._compute_spectrum_loss(signal, visible_channels, levels)
            metrics = {"prediction": loss, "spectrum": spectrum}
            loss = loss + self.spectrum_weight * metrics["spectrum"]
        return {"loss": loss, **metrics, "spread": compute_feature_std(target_tokens)}

    def _compute_spectrum_loss(
        self, signal: Tensor, visible_channels: Tensor, levels: Sequence[Tensor]
    ) -> Tensor:
        """Predict each second's spectrum from its local token and from its contextual token.

        The contextual term prevents collapse to an output that depends on position only.
        """
        normalised_shape = signal.shape[-1 if self.recipe.normalise_bands else -2 :]
        signal = functional.layer_norm(signal, normalised_shape).index_select(1, visible_channels)
        frames = signal.unfold(-1, TOKEN_SPAN_SAMPLES, TOKEN_HOP_SAMPLES).unfold(
            -1, FRAME_SAMPLES, (TOKEN_SPAN_SAMPLES - FRAME_SAMPLES) // 2
        )
        predictions = [reader(tokens) for reader, tokens in zip(self.readers, levels, strict=True)]
        return (
            (torch.stack(predictions).float() - self.log_spectrum(frames).flatten(1, 2))
            .square()
            .mean()
        )

    def sample_mask(self, ch_names: Sequence[str], device: torch.device) -> dict[str, Tensor]:
        """Mask the channels within a sphere around a random channel, leaving at least one."""
        channel_indices = torch.tensor([self.channel_indices[name] for name in ch_names])
        centre, positions = (
            int(torch.randint(len(channel_indices), ())),
            self.positions[channel_indices],
        )
        distances = (positions - positions[centre]).norm(dim=1).nan_to_num(torch.inf)
        distances[centre] = -1
        min_masked = round(self.recipe.least_hidden * len(channel_indices))
        n_masked = min(
            max(int((distances <= self.mask_radius).sum()), min_masked), len(channel_indices) - 1
        )
        nearest = distances.argsort(stable=True)
        return {
            "channel_indices": channel_indices,
            "hidden": nearest[:n_masked],
            "shown": nearest[n_masked:],
        }

    def compute_micro_batch_size(self, n_channels: int) -> float:
        return _TOKENS_PER_MICRO_BATCH / (n_channels * self.n_tokens)

    def get_transfer_encoder(self) -> SjepaNetwork:
        return self.encoder
