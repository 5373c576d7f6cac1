import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inion import InionError
from inion.nn.architectures import eegpt, sjepa
from inion.nn.devices import use_seed
from inion.nn.objectives.objective import TrainingHistory
from inion.nn.objectives.pretraining_settings import EegptRecipe, SjepaRecipe
from inion.nn.objectives.self_supervised import LogSpectrum
from inion.nn.training_settings import TrainingSettings
from inion.training.loop import train_objective
from inion.training.pretraining.job import build_objective

CPU = torch.device("cpu")
# Parameter counts of the encoder, and of all four modules.
COUNTS = {
    "tiny1": (108_288, 537_472),
    "tiny2": (108_480, 538_048),
    "tiny3": (408_384, 1_637_696),
    "little": (1_603_200, 6_445_632),
    "base1": (4_771_840, 19_252_032),
    "base2": (6_352_128, 25_572_416),
    "base3": (18_980_864, 76_645_952),
    "large": (25_287_168, 101_869_632),
}


def count_parameters(network):
    return sum(weight.numel() for weight in network.parameters())


def build_objective_and_batch(recipe, names):
    with use_seed(0):
        objective = build_objective(recipe, recipe.build_encoder_config(names))
        signal = torch.randn(4, len(names), recipe.n_times)
        return objective, {"signal": signal, **objective.sample_mask(names, CPU)}


def build_small_eegpt(**settings):
    return build_objective_and_batch(
        EegptRecipe(size="tiny1", seconds=1, **settings), eegpt.CHANNELS[:10]
    )


@pytest.mark.parametrize("size", COUNTS)
def test_eegpt_parameter_counts_match_paper(size):
    recipe = EegptRecipe(size=size, **EegptRecipe.published_settings)
    with torch.device("meta"):
        objective = build_objective(recipe, recipe.build_encoder_config(["Cz"]))
    assert (count_parameters(objective.encoder), count_parameters(objective)) == COUNTS[size]


@pytest.fixture(scope="module")
def published_sjepa():
    return build_objective_and_batch(
        SjepaRecipe(seconds=1, **SjepaRecipe.published_settings), sjepa.PUBLISHED_CHANNELS
    )[0]


def test_sjepa_parameter_counts_match_paper(published_sjepa):
    encoder = published_sjepa.encoder
    parts = encoder.local, encoder.contextual, published_sjepa.predictor
    assert list(map(count_parameters, parts)) == [13_840, 2_249_344, 1_191_808]
    for seconds, n_times in (1, 152), (4, 536), (16, 2072):
        assert SjepaRecipe(seconds=seconds).n_times == n_times
        assert encoder.local(torch.randn(1, 2, n_times)).shape == (1, 2, seconds, 64)


@pytest.mark.parametrize(("diameter", "mean"), [(0.4, 4.0), (0.6, 8.4), (0.8, 14.1)])
def test_sjepa_mean_mask_size_matches_paper(published_sjepa, diameter, mean):
    published_sjepa.mask_radius = diameter * 0.207 / 2
    with use_seed(0):
        masks = [published_sjepa.sample_mask(sjepa.PUBLISHED_CHANNELS, CPU) for _ in range(500)]
    assert np.mean([len(mask["hidden"]) for mask in masks]) == pytest.approx(mean, abs=0.4)
    assert sorted(torch.cat([masks[0]["hidden"], masks[0]["shown"]]).tolist()) == list(range(62))


@pytest.mark.parametrize("names", [("C3", "C1"), ("left", "right")])
def test_sjepa_has_masked_and_visible_channel(names):
    _, batch = build_objective_and_batch(SjepaRecipe(seconds=1, diameter=2), names)
    assert len(batch["hidden"]) == len(batch["shown"]) == 1


@given(st.integers(1, 62), st.booleans(), st.integers(0, 99))
def test_eegpt_targets_cover_masked_steps_and_no_visible_patch(n_channels, fixed, seed):
    names, objective = eegpt.CHANNELS[:n_channels], MASKER
    objective.fixed_shapes = fixed
    with use_seed(seed):
        mask = objective.sample_mask(names, CPU)
    visible_patches = set(
        (mask["visible"][:, None] * n_channels + mask["shown"]).flatten().tolist()
    )
    targets = set(mask["targets"].tolist())
    masked_patches = {
        p for p in range(16 * n_channels) if p // n_channels not in mask["visible"].tolist()
    }
    assert visible_patches and masked_patches <= targets and not visible_patches & targets
    assert len(targets) == len(mask["targets"]) > 0


PUBLISHED = EegptRecipe(size="tiny1", **EegptRecipe.published_settings | {"fixed_masks": True})
MASKER = build_objective_and_batch(PUBLISHED, eegpt.CHANNELS)[0]


def test_eegpt_fixed_mask_has_published_mean_size():
    mask = build_objective_and_batch(PUBLISHED, eegpt.PUBLISHED_CHANNELS)[1]
    assert mask["shown"].shape == (8, 12) and len(mask["targets"]) == 538


def test_each_ablation_changes_its_loss_term():
    def compute_metrics(**settings):
        objective, batch = build_small_eegpt(**EegptRecipe.published_settings | settings)
        return {
            name: value.item()
            for name, value in objective(batch | {"signal": batch["signal"] / 50}).items()
        }

    baseline, a, b, c = (
        compute_metrics(),
        compute_metrics(alignment=False),
        compute_metrics(normalise_targets=False),
        compute_metrics(skip=False),
    )
    assert baseline["loss"] == pytest.approx(baseline["alignment"] + baseline["reconstruction"])
    assert a["loss"] == baseline["reconstruction"]
    assert b["reconstruction"] < baseline["reconstruction"] / 10
    assert (
        c["alignment"] == baseline["alignment"]
        and c["reconstruction"] != baseline["reconstruction"]
    )


def test_eegpt_learns_to_reconstruct_predictable_patches():
    """Each example repeats one patch in every channel and time."""
    objective, _ = build_small_eegpt(spectrum=0, channel_spectrum=0)

    def get_batch(_):
        wave = torch.randn(16, 1, 3) @ torch.eye(3).repeat_interleave(22, dim=1)[:, :64]
        return {"signal": wave.repeat(1, 2, 2), **objective.sample_mask(eegpt.CHANNELS[:2], CPU)}

    history = train_objective(objective, get_batch, TrainingSettings(60, 3e-3))
    errors = history.training["reconstruction"]
    assert errors[0] > 0.9 and errors[-1] < 0.3


def test_target_encoder_is_moving_average():
    objective, batch = build_small_eegpt(momentum=0.9)
    before = objective.target.embed.weight.clone()
    train_objective(objective, lambda _: batch, TrainingSettings(1))
    torch.testing.assert_close(
        objective.target.embed.weight, 0.9 * before + 0.1 * objective.encoder.embed.weight
    )
    assert (
        objective.get_transfer_encoder() is objective.target
        and not objective.train().target.training
    )


@pytest.mark.parametrize(
    "recipe", [EegptRecipe(size="tiny1", seconds=1), SjepaRecipe(seconds=1, dropout=0)]
)
def test_micro_batches_and_bfloat16_match_float32_losses(recipe):
    def compute_losses(micro_batch_size, precision):
        objective, batch = build_objective_and_batch(recipe, eegpt.CHANNELS[:6])
        objective.compute_micro_batch_size = lambda _: micro_batch_size
        return train_objective(
            objective, lambda _: batch, TrainingSettings(2, 1e-4, precision=precision)
        ).training["loss"]

    expected = compute_losses(4, "fp32")
    assert compute_losses(2, "fp32") == pytest.approx(expected, rel=1e-4)
    assert compute_losses(4, "bf16") == pytest.approx(expected, rel=0.01)


def test_constant_encoder_raises_collapse_error():
    objective, batch = build_small_eegpt()
    objective.on_validation_end(
        TrainingHistory(validation={"step": [1], "spread": [objective(batch)["spread"]]})
    )
    objective.target.embed.weight.zero_()
    with pytest.raises(InionError, match="collapsed"):
        objective.on_validation_end(
            TrainingHistory(validation={"step": [1], "spread": [objective(batch)["spread"]]})
        )


def test_collapse_warns_once_without_stop_on_collapse(caplog):
    objective, _ = build_small_eegpt(stop_on_collapse=False)
    for _ in range(2):
        objective.on_validation_end(
            TrainingHistory(validation={"step": [1, 2], "spread": [0.5, 0.0]})
        )
    assert caplog.text.count("collapsed") == 1


@given(st.integers(1, 9), st.integers(0, 99))
def test_default_mask_masks_channels_and_has_target(n_channels, seed):
    with use_seed(seed):
        mask = CHANNEL_MASKER.sample_mask(eegpt.CHANNELS[:n_channels], CPU)
    visible_patches = set(
        (mask["visible"][:, None] * n_channels + mask["shown"]).flatten().tolist()
    )
    assert len(mask["visible"]) == (8 if n_channels > 1 else 7)
    assert len(mask["targets"]) and not visible_patches & set(mask["targets"].tolist())


CHANNEL_MASKER = build_objective_and_batch(EegptRecipe(size="tiny1"), eegpt.CHANNELS)[0]


def test_sjepa_masks_quarter_of_small_montage():
    _, batch = build_objective_and_batch(
        SjepaRecipe(seconds=1, diameter=0, depth=2), eegpt.CHANNELS[::4]
    )
    assert len(batch["hidden"]) == 4


def test_log_spectrum_peaks_at_input_frequency():
    wave = torch.sin(2 * torch.pi * 12 * torch.arange(64) / 256)
    assert 4 * (1 + LogSpectrum(256)(wave[None]).argmax()) == 12
