"""EEGPT's pre-training loss: align with a momentum encoder, and reconstruct masked patches."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from inion.nn.architectures import eegpt
from inion.nn.architectures.eegpt import CHANNELS, PATCH_SAMPLES, extract_patches, normalise_patches
from inion.nn.encoders.eegpt_encoder import EegptConfig
from inion.nn.objectives.pretraining_settings import EegptRecipe
from inion.nn.objectives.self_supervised import (
    LogSpectrum,
    SelfSupervisedObjective,
    compute_feature_std,
)

_VALUES_PER_MICRO_BATCH = 1 << 20


class EegptObjective(SelfSupervisedObjective):
    def __init__(self, recipe: EegptRecipe, config: EegptConfig) -> None:
        super().__init__(recipe)
        self.channel_indices, self.size = config.channel_indices, config.size
        self.encoder, self.predictor = config.build_untrained(), eegpt.Predictor(self.size)
        self.reconstructor = eegpt.Reconstructor(self.size)
        if recipe.scale_patches:
            eegpt.rescale_initial_weights(self, self.size.width)
        self.create_target_network(self.encoder)
        self.log_spectrum = LogSpectrum(recipe.encoder_sfreq)
        self.n_patches = recipe.n_times // PATCH_SAMPLES
        if recipe.spectrum:
            n_powers = len(CHANNELS) * self.log_spectrum.n_bins
            self.read_spectra = nn.Linear(self.size.n_summaries * self.size.width, n_powers)
            nn.init.zeros_(self.read_spectra.weight)
        if recipe.channel_spectrum:
            self.read_channel = nn.Linear(self.size.width, self.log_spectrum.n_bins)
            nn.init.zeros_(self.read_channel.weight)
        self.fixed_shapes = self.supports_cuda_graph = recipe.fixed_masks

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        channel_indices, visible = batch["channel_indices"], batch["visible"]
        visible_channels, targets = batch["shown"], batch["targets"]
        patches, n_channels = extract_patches(batch["signal"]).float(), len(channel_indices)
        patches = normalise_patches(patches) if self.recipe.scale_patches else patches
        with torch.no_grad():
            target_summaries = _standardise_features(self.target(patches, channel_indices))
            target_patches = patches[:, targets // n_channels, targets % n_channels]
            target_patches = (
                _standardise_features(target_patches)
                if self.recipe.normalise_targets
                else target_patches
            )
        summaries = self.encoder(
            patches[:, visible[:, None], visible_channels], channel_indices[visible_channels]
        )
        predicted = self.predictor(summaries, visible, self.n_patches)
        with_skip = predicted.index_copy(1, visible, summaries.type_as(predicted))
        context = with_skip if self.recipe.skip else predicted
        reconstructed = self.reconstructor(
            context, targets // n_channels, channel_indices[targets % n_channels]
        )
        alignment = functional.mse_loss(predicted.float(), target_summaries)
        reconstruction = functional.mse_loss(reconstructed.float(), target_patches)
        loss = reconstruction + alignment if self.recipe.alignment else reconstruction
        metrics = {"alignment": alignment, "reconstruction": reconstruction}
        if self.recipe.spectrum or self.recipe.channel_spectrum:
            metrics |= (spectra := self._compute_spectrum_losses(patches, channel_indices))
            loss = loss + sum(getattr(self.recipe, name) * spectra[name] for name in spectra)
        return {"loss": loss, **metrics, "spread": compute_feature_std(target_summaries)}

    def _compute_spectrum_losses(
        self, patches: Tensor, channel_indices: Tensor
    ) -> dict[str, Tensor]:
        """Predict each channel's spectrum from the summaries and from its token, without masking.

        Wider networks use fewer time steps, which bounds the cost.
        """
        patches = patches[:, : math.ceil(self.n_patches * (64 / self.size.width) ** 2)]
        n_summaries, predictions = self.size.n_summaries, {}
        n_output_tokens = None if self.recipe.channel_spectrum else n_summaries
        tokens = self.encoder.encode_tokens(patches, channel_indices, n_output_tokens)
        if self.recipe.spectrum:
            all_channels = self.read_spectra(tokens[:, :, -n_summaries:].flatten(2))
            predictions["spectrum"] = all_channels.unflatten(2, (len(CHANNELS), -1)).index_select(
                2, channel_indices
            )
        if self.recipe.channel_spectrum:
            predictions["channel_spectrum"] = self.read_channel(tokens[:, :, :-n_summaries])
        spectra = self.log_spectrum(normalise_patches(patches)[..., None, :])
        return {
            name: functional.mse_loss(predicted.float(), spectra)
            for name, predicted in predictions.items()
        }

    def sample_mask(self, ch_names: Sequence[str], device: torch.device) -> dict[str, Tensor]:
        """Sample the `visible` time steps, the channels `shown` at each, and the `targets` patches.

        Only counts are sampled on the host, so there is no synchronisation with the device.
        """
        n_channels = len(ch_names)
        n_visible = self._sample_count(self.n_patches, self.recipe.visible_times)
        n_visible_channels = max(round(self.recipe.shown_channels * n_channels), 1)
        times = _shuffle_tensor(torch.arange(self.n_patches, device=device))
        channels = torch.rand(self.n_patches, n_channels, device=device).argsort()
        patch_indices = times[:, None] * n_channels + channels
        masked = _shuffle_tensor(patch_indices[:n_visible, n_visible_channels:].flatten())
        extra = masked[: self._sample_count(len(masked), self.recipe.extra_targets)]
        targets = torch.cat([patch_indices[n_visible:].flatten(), extra])
        if not len(targets):  # nothing is masked, as with one channel, so mask the last time step
            n_visible, targets = max(n_visible - 1, 1), patch_indices[-1]
        return {
            "channel_indices": torch.tensor([self.channel_indices[name] for name in ch_names]),
            "visible": times[:n_visible],
            "shown": channels[:n_visible, :n_visible_channels],
            "targets": _shuffle_tensor(targets)[
                : max(round(self.recipe.target_share * len(targets)), 1)
            ],
        }

    def _sample_count(self, total: int, probability: float) -> int:
        """Return a binomial count of at least 1 or, with fixed shapes, its expectation."""
        if self.fixed_shapes or total == 0:
            return min(max(round(probability * total), 1), total)
        return int((torch.rand(total) < probability).sum()) or self._sample_count(
            total, probability
        )

    def compute_micro_batch_size(self, n_channels: int) -> float:
        n_tokens = self.n_patches * (n_channels + self.size.n_summaries)
        return _VALUES_PER_MICRO_BATCH / (n_tokens * max(self.size.width, PATCH_SAMPLES))

    def get_transfer_encoder(self) -> nn.Module:
        return self.target


def _standardise_features(values: Tensor) -> Tensor:
    return functional.layer_norm(values.float(), values.shape[-1:])


def _shuffle_tensor(values: Tensor) -> Tensor:
    return values[torch.rand(len(values), device=values.device).argsort()]
