"""BGMix (Yue et al. 2025): add one class's evoked response to another trial's background.

Batches are sampled on demand with PyTorch's generator, and suit any network.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from inion.nn.objectives.supervised import LabelledBatch


class BGMix:
    """The published BGMix: Xᵢ = Ā + (Bᵢ − B̄), for trial groups of two classes of one subject.

    The soft label is λ for A's class and 1 − λ for B's, with one λ ~ Beta(*beta) per batch.
    """

    def __init__(
        self,
        X: Tensor,
        y: Tensor,
        subject_ids: Tensor,
        n_classes: int,
        group_sizes: tuple[int, ...] = (2, 3),
        beta: tuple[float, float] = (8, 2),
    ) -> None:
        self.X, self.n_classes, self.group_sizes = X, n_classes, group_sizes
        self.weight = torch.distributions.Beta(float(beta[0]), float(beta[1]))
        self.subject_class_pairs, pair_index = torch.stack([subject_ids, y], dim=1).unique(
            dim=0, return_inverse=True
        )
        rows = [
            torch.nonzero(pair_index == index)[:, 0]
            for index in range(len(self.subject_class_pairs))
        ]
        self.trial_indices = torch.nn.utils.rnn.pad_sequence(
            rows, batch_first=True, padding_value=-1
        )
        pair_subjects, pair_labels = self.subject_class_pairs.T
        has_several_trials = torch.bincount(pair_index) > 1
        # A subject-class pair without a partner mixes with itself, which keeps the noise level.
        partners = (
            (pair_subjects[:, None] == pair_subjects)
            & (pair_labels[:, None] != pair_labels)
            & has_several_trials
        )
        self.partner_weights = partners + 1e-9 * torch.eye(len(pair_subjects))

    def __call__(self, batch_size: int) -> LabelledBatch:
        template_pairs = torch.randint(len(self.subject_class_pairs), (batch_size,))
        background_pairs = torch.multinomial(self.partner_weights[template_pairs], 1)[:, 0]
        group_size = torch.tensor(self.group_sizes)[
            torch.randint(len(self.group_sizes), (batch_size,))
        ]
        (template, _), (mean, trial) = (
            self._sample_group(template_pairs, group_size),
            self._sample_group(background_pairs, group_size),
        )
        template_weight = self.weight.sample()
        template_label, background_label = (
            F.one_hot(self.subject_class_pairs[pair_index, 1], self.n_classes)
            for pair_index in (template_pairs, background_pairs)
        )
        return template + trial - mean, template_weight * template_label + (
            1 - template_weight
        ) * background_label

    def _sample_group(self, pair_indices: Tensor, group_size: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean of up to `group_size` distinct trials per pair, and one of them."""
        members = self.trial_indices[pair_indices]
        order = (torch.rand(members.shape) + (members < 0)).argsort(dim=1)
        rows = members.gather(1, order[:, : max(self.group_sizes)])
        is_sampled = ((rows >= 0) & (torch.arange(rows.shape[1]) < group_size[:, None])).float()
        mean = torch.einsum(
            "bn,bnct->bct", is_sampled / is_sampled.sum(dim=1, keepdim=True), self.X[rows]
        )
        return mean, self.X[rows[:, 0]]


@dataclass(frozen=True)
class TemplateBGMix:
    """BGMix whose task component is a model's template, so that one trial per class suffices.

    Each background is a random combination of two random crops of the residuals, so few trials
    still give varied noise. The response's gain and latency are jittered. Each perturbation is
    used with both signs (antithetic sampling), so that it cancels in the class mean.
    """

    templates: Tensor  # (n_classes, n_channels, n_times)
    residuals: Tensor  # (n_trials, n_channels, n_times or more)

    def __call__(self, batch_size: int) -> LabelledBatch:
        half = batch_size // 2
        y = (torch.arange(half) + torch.randint(len(self.templates), ())) % len(self.templates)
        gain, shift = 0.25 * torch.randn(half, 1, 1), 0.5 * torch.randn(half, 1, 1)
        angle = 2 * torch.pi * torch.rand(half, 1, 1)
        first, second = self._sample_background(half), self._sample_background(half)
        noise = angle.cos() * first + angle.sin() * second
        noise += gain * self.templates[y] + shift * torch.gradient(self.templates, dim=2)[0][y]
        X = torch.cat([self.templates[y] + noise, self.templates[y] - noise])
        return X / X.square().mean(dim=(1, 2), keepdim=True).sqrt(), y.repeat(2)

    def _sample_background(self, batch_size: int) -> Tensor:
        windows = self.residuals.unfold(2, self.templates.shape[-1], 1)
        return windows[
            torch.randint(len(windows), (batch_size,)),
            :,
            torch.randint(windows.shape[2], (batch_size,)),
        ]
