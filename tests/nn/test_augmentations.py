import itertools

import pytest
import torch

from inion.nn.augmentation import transforms as augmentations
from inion.nn.augmentation.bgmix import BGMix, TemplateBGMix
from inion.nn.devices import use_seed
from inion.nn.objectives.supervised import make_fixed_pool_batches


@pytest.fixture(autouse=True)
def seed_torch():
    with use_seed(0):
        yield


def test_bgmix_adds_same_subject_residual_to_template():
    X, y, subject_ids = torch.randn(12, 2, 5), torch.arange(12) % 3, torch.arange(12) // 6
    mixed, targets = BGMix(X, y, subject_ids, 3, group_sizes=(2,))(50)
    for trial, target in zip(mixed, targets, strict=True):
        a, b = target.argsort(descending=True)[:2]
        candidates = []
        for subject_id, i in itertools.product((0, 1), (0, 1)):
            A, B = (X[(y == label) & (subject_ids == subject_id)] for label in (a, b))
            candidates.append(A.mean(dim=0) + B[i] - B.mean(dim=0))
        assert any(torch.allclose(trial, candidate, atol=1e-5) for candidate in candidates)
    torch.testing.assert_close(targets.sum(dim=1), torch.ones(50))


def test_bgmix_preserves_noise_variance():
    X, y = torch.randn(40, 4, 200), torch.arange(40) % 4
    assert BGMix(X, y, torch.zeros(40, dtype=int), 4)(200)[0].std() == pytest.approx(1, abs=0.03)


def test_template_bgmix_mean_matches_templates():
    templates = torch.randn(3, 2, 20)
    X, y = TemplateBGMix(templates, torch.randn(4, 2, 60))(900)
    for label, template in enumerate(templates):
        assert torch.cosine_similarity(X[y == label].mean(0).ravel(), template.ravel(), 0) > 0.97


@pytest.mark.parametrize("name", augmentations.AUGMENTATIONS)
def test_augmentation_modifies_half_of_batch(name):
    X = torch.randn(200, 8, 50)
    changed = (
        (augmentations.augment_batch(name, (X, X[:, 0, 0]), 250)[0] != X).any(dim=2).any(dim=1)
    )
    assert 70 < changed.sum() < 130


@pytest.mark.parametrize("n_times", [50, 51])
def test_surrogate_preserves_amplitude_spectrum(n_times):
    X = torch.randn(3, 2, n_times)
    actual = torch.fft.rfft(augmentations.make_fourier_surrogate(X, 250)).abs()
    torch.testing.assert_close(actual, torch.fft.rfft(X).abs(), atol=1e-4, rtol=0)


def test_frequency_shift_is_bounded_by_2_hz():
    tone = torch.sin(2 * torch.pi * 20 * torch.arange(1000) / 250).expand(40, 1, -1)
    peaks = torch.fft.rfft(augmentations.shift_frequency(tone, 250)).abs().argmax(dim=-1) / 4
    assert 18 <= peaks.min() < 19 < 21 < peaks.max() <= 22


def test_shuffle_permutes_channels_and_mask_zeroes_half():
    X = torch.arange(8.0)[:, None].expand(30, 8, 100)
    assert torch.equal(augmentations.shuffle_channels(X, 250).sort(dim=1).values, X)
    assert augmentations.mask_time(torch.ones_like(X), 250).mean() == pytest.approx(0.5, abs=0.01)


def test_mixup_interpolates_between_classes():
    y = torch.arange(9) % 3
    X, targets = augmentations.apply_mixup((y.float()[:, None, None], y), 3)
    torch.testing.assert_close(targets.amax(dim=1), torch.full((9,), 0.9))
    torch.testing.assert_close(X.ravel(), targets @ torch.arange(3.0))


def test_fixed_pool_has_n_trials_distinct_examples():
    pool = make_fixed_pool_batches(lambda _: (torch.randn(4, 1, 1), torch.zeros(4)), 10, 4, seed=0)
    assert len(torch.cat([pool(step)[0] for step in range(12)]).unique()) == 10
