"""EEGPT's and S-JEPA's pre-training steps as one would write them on braindecode's modules.

braindecode has EEGPT's encoder and block, and all of S-JEPA's networks, but no pre-training.
The EEGPT authors' own code cannot be installed.
"""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from devtools.braindecode_modules import RotaryTransformer, import_braindecode_model
from inion.core.channels import get_channel_positions
from inion.nn.architectures.eegpt import EegptSize


def build_eegpt_encoder(size: EegptSize, n_channels: int) -> nn.Module:
    return import_braindecode_model("eegpt")._EEGTransformer(
        *(n_channels, 1024, 64, 64),
        *(size.width, size.n_summaries, size.depth, size.n_heads),
    )


class PlainEegpt(nn.Module):
    """With the paper's masks at their mean size: of 58 channels, 12 visible and 9 more targets."""

    def __init__(self, size: EegptSize, n_channels: int = 58) -> None:
        super().__init__()
        self.online = build_eegpt_encoder(size, n_channels)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.predictor = RotaryTransformer(size, size.depth, size.width)
        self.reconstructor = RotaryTransformer(size, size.reconstructor_depth, 64)
        self.channels = nn.Embedding(n_channels, size.width)

    def forward(self, signal: Tensor) -> Tensor:
        n, order = signal.shape[1], torch.randperm(16).to(signal.device)
        indices = n * order[:, None] + torch.rand(16, n).argsort().to(signal.device)
        visible, n_visible, n_extra = order[:8], round(0.2 * n), round(0.16 * n)
        targets = torch.cat(
            [indices[8:].flatten(), indices[:8, n_visible : n_visible + n_extra].flatten()]
        )
        with torch.no_grad():
            target_tokens = self.target(signal)
            patches = signal.unfold(2, 64, 64).transpose(1, 2).flatten(1, 2)[:, targets]
        encoded = self.online(signal, mask_x=indices[:8, :n_visible])
        times = torch.arange(16, device=signal.device).repeat_interleave(target_tokens.shape[2])
        tokens = self.predictor.query.expand_as(target_tokens).clone()
        tokens[:, visible] = self.predictor.embed(encoded).float()
        predicted = self.predictor(tokens.flatten(1, 2), times).float().view_as(target_tokens)
        context = self.reconstructor.embed(predicted.index_copy(1, visible, encoded.float()))
        queries = self.reconstructor.query + self.channels(targets % n)
        tokens = torch.cat([context.flatten(1, 2), queries.expand(len(signal), -1, -1)], dim=1)
        reconstructed = self.reconstructor(tokens, torch.cat([times, targets // n]))[
            :, len(times) :
        ]
        return _compute_loss(predicted, target_tokens) + _compute_loss(reconstructed, patches)


def _compute_loss(output: Tensor, target_tokens: Tensor) -> Tensor:
    return functional.mse_loss(
        output.float(), functional.layer_norm(target_tokens.float(), target_tokens.shape[-1:])
    )


class PlainSjepa(nn.Module):
    def __init__(self, ch_names: list[str], n_times: int) -> None:
        super().__init__()
        self.positions = torch.tensor(get_channel_positions(ch_names))
        info = [
            {"ch_name": n, "loc": np.array(p)}
            for n, p in zip(ch_names, self.positions.tolist(), strict=True)
        ]
        self.model = import_braindecode_model("signal_jepa").SignalJEPA(
            chs_info=info, n_times=n_times, sfreq=128
        )
        self.online = self.model.transformer.encoder
        self.target = copy.deepcopy(self.online).requires_grad_(False).eval()

    def forward(self, signal: Tensor) -> Tensor:
        tokens = self.model.feature_encoder(signal)
        codes = self.model.pos_encoder(tokens)
        tokens, centre = tokens + codes, self.positions[torch.randint(len(self.positions), ())]
        channel_mask = (self.positions - centre).norm(dim=1) <= 0.6 * 0.207 / 2
        token_mask = channel_mask.repeat_interleave(tokens.shape[1] // len(channel_mask)).to(
            signal.device
        )
        with torch.no_grad():
            target_tokens = self.target(tokens)[:, token_mask]
        context = self.online(tokens[:, ~token_mask])
        return functional.l1_loss(
            self.model.transformer.decoder(codes[:, token_mask], context), target_tokens
        )


def build_train_step(network: nn.Module, signal: Tensor, use_bf16: bool) -> Callable[[], None]:
    network.to(signal.device)
    optimiser = torch.optim.AdamW([w for w in network.parameters() if w.requires_grad], 1e-4)

    def run_step() -> None:
        optimiser.zero_grad()
        with torch.autocast(signal.device.type, torch.bfloat16, enabled=use_bf16):
            loss = network(signal)
        loss.backward()
        optimiser.step()
        with torch.no_grad():
            for target_weight, online_weight in zip(
                network.target.parameters(), network.online.parameters(), strict=True
            ):
                target_weight.lerp_(online_weight, 0.004)
        loss.item()

    return run_step
