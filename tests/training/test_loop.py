import copy
import logging

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from inion import InionError
from inion.nn.devices import estimate_step_flops, should_use_bf16, use_seed
from inion.nn.layers.blocks import Dropout
from inion.nn.objectives.objective import Objective
from inion.nn.training_settings import TrainingSettings, ValidationConfig, make_mean_scorer
from inion.training import acceleration, progress
from inion.training.checkpoint import Checkpoint
from inion.training.loop import train_objective


class Regression(Objective):
    def __init__(self, dropout=0.0):
        super().__init__()
        with use_seed(0):
            self.first, self.last, self.drop = nn.Linear(4, 8), nn.Linear(8, 1), Dropout(dropout)

    def forward(self, batch):
        error = self.last(self.drop(self.first(batch).tanh()))[:, 0] - batch.sum(1)
        return {"loss": error.square().mean(), "bias": error.mean()}


def make_noise_batch(_):
    return torch.randn(16, 4)


def flatten_weights(objective):
    return nn.utils.parameters_to_vector(objective.parameters()).detach()


def train_regression(*arguments, **keywords):
    objective = Regression(0.2)
    return train_objective(objective, *arguments, **keywords), flatten_weights(objective)


def test_loss_decreases_and_all_metrics_are_logged():
    history, _ = train_regression(make_noise_batch, TrainingSettings(150, 3e-2))
    assert len(history.training["bias"]) == history.steps == 150
    assert history.training["loss"][-1] < history.training["loss"][0] / 3


def test_training_is_seeded_and_preserves_random_state():
    state = torch.get_rng_state()
    first, again, other = (
        train_regression(make_noise_batch, TrainingSettings(5, seed=seed))[1] for seed in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("coupled", [False, True])
def test_updates_match_pytorch_adam(coupled):
    objective_under_test, batch = Regression(), make_noise_batch(0)
    reference = copy.deepcopy(objective_under_test)
    train_objective(
        objective_under_test,
        lambda _: batch,
        TrainingSettings(
            6, 0.01, "constant", weight_decay=0.3, coupled=coupled, rate_factors={"last": 0.1}
        ),
    )
    groups = [
        {
            "params": [w],
            "lr": 0.001 if "last" in name else 0.01,
            "weight_decay": 0.3 * (coupled or w.ndim > 1),
        }
        for name, w in reference.named_parameters()
    ]
    optimiser = (torch.optim.Adam if coupled else torch.optim.AdamW)(groups)
    for _ in range(6):
        optimiser.zero_grad()
        reference(batch)["loss"].backward()
        optimiser.step()
    torch.testing.assert_close(flatten_weights(objective_under_test), flatten_weights(reference))


def test_one_cycle_matches_published_eegpt_schedule():
    settings = TrainingSettings(1000, 5e-4, "one-cycle", warmup=0.2, start=0.5, end=1 / 16)
    assert [settings.get_learning_rate(s) for s in (0, 100, 200, 1000)] == pytest.approx(
        [2.5e-4, 3.75e-4, 5e-4, 3.125e-5]
    )
    assert [settings.get_momentum(s) for s in (0, 200, 1000)] == pytest.approx([0.95, 0.85, 0.95])


@given(st.sampled_from(["constant", "cosine", "one-cycle"]), st.integers(1, 60), st.floats(0, 1))
def test_learning_rate_is_positive_and_bounded_by_peak(schedule, steps, warmup):
    settings = TrainingSettings(steps, 1.0, schedule, warmup)
    assert all(0 < settings.get_learning_rate(step) <= 1 for step in range(steps))


@pytest.mark.parametrize("keep_best", [False, True])
def test_early_stopping_respects_patience(keep_best):
    objective, losses, snapshots = Regression(), iter([3, 1, 2, 0.99, 0]), []

    def score(_):
        snapshots.append(flatten_weights(objective))
        return {"loss": next(losses)}

    validation = ValidationConfig(
        score, interval_steps=2, patience=2, min_delta=0.1, keep_best=keep_best
    )
    history = train_objective(objective, make_noise_batch, TrainingSettings(100), validation)
    assert history.validation["step"] == [2, 4, 6, 8] and history.best == 1
    assert torch.equal(flatten_weights(objective), snapshots[1 if keep_best else 3])


def test_patience_starts_after_warmup():
    rising = iter(range(100))
    validation = ValidationConfig(lambda _: {"loss": next(rising)}, interval_steps=1, patience=2)
    assert (
        train_regression(make_noise_batch, TrainingSettings(20, warmup=0.5), validation)[0].steps
        == 12
    )


def test_non_finite_loss_raises():
    with pytest.raises(InionError, match="loss became nan at step 3"):
        train_regression(
            lambda step: make_noise_batch(step) * (torch.nan if step == 2 else 1),
            TrainingSettings(9),
        )


@pytest.mark.parametrize("stop", [1, 4, 7])
def test_resumed_run_matches_uninterrupted_run(tmp_path, monkeypatch, stop):
    monkeypatch.setattr(Checkpoint, "is_due", True)
    loop_arguments = (
        TrainingSettings(8, 0.1),
        ValidationConfig(make_mean_scorer([make_noise_batch(0)]), interval_steps=3),
    )
    checkpoint, requested_steps = Checkpoint(tmp_path / "state"), []

    def get_batch_or_raise(step):
        return make_noise_batch(step) if step < stop else 1 / 0

    with pytest.raises(ZeroDivisionError):
        train_regression(get_batch_or_raise, *loop_arguments, checkpoint)
    history, resumed = train_regression(
        lambda step: requested_steps.append(step) or make_noise_batch(step),
        *loop_arguments,
        checkpoint,
    )
    uninterrupted = train_regression(make_noise_batch, *loop_arguments)
    assert requested_steps[1:] == list(range(stop, 8))
    assert history == uninterrupted[0] and torch.equal(resumed, uninterrupted[1])


def test_corrupt_checkpoint_raises_and_is_not_deleted(tmp_path):
    (path := tmp_path / "state").write_bytes(b"cut short")
    with pytest.raises(InionError, match=r"(damaged|corrupt).*delete it"):
        train_regression(make_noise_batch, TrainingSettings(2), None, Checkpoint(path))
    assert path.exists()


def test_bf16_and_compilation_require_large_jobs():
    cpu, gpu, objective = torch.device("cpu"), torch.device("cuda"), Regression()
    assert estimate_step_flops(objective, lambda: objective(make_noise_batch(0))) == 6 * 16 * (
        32 + 8
    )
    assert not should_use_bf16("auto", cpu, 1e6) and not should_use_bf16("fp32", cpu, 1e12)
    assert not acceleration.should_compile(TrainingSettings(100), gpu)
    assert acceleration.should_compile(TrainingSettings(10**5), gpu)


@pytest.mark.parametrize(
    "invalid", [{"device": "abacus"}, {"precision": "fp8"}, {"learning_rate": 0}]
)
def test_invalid_setting_is_named_in_error(invalid):
    with pytest.raises(InionError, match=str(*invalid.values())):
        train_regression(make_noise_batch, TrainingSettings(1, **invalid))


def test_nested_progress_logs_only_outer_job(monkeypatch, caplog):
    clock = iter(range(0, 10_000, 100))
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": clock.__next__}))
    with caplog.at_level(logging.INFO, "inion"), progress.track_progress("Outer", 0, 4) as outer:
        with progress.track_progress("Inner", 0, 4) as inner:
            inner(1)
        outer(1, 0.5)
    assert caplog.messages == ["Outer: step 1 of 4, loss 0.5000, 15 min left"]


class MicroBatchedRegression(Regression):
    def split_batch(self, batch):
        return [(len(part) / len(batch), part) for part in batch.split([6, 2, 5, 3])]


@pytest.fixture
def set_num_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_micro_batches_match_full_batch(set_num_threads):
    set_num_threads(4)
    loop_arguments = (
        make_noise_batch,
        TrainingSettings(5, 0.1),
        ValidationConfig(make_mean_scorer([make_noise_batch(0)]), interval_steps=5),
    )
    full_batch, micro_batched = Regression(), MicroBatchedRegression()
    histories = (
        train_objective(full_batch, *loop_arguments),
        train_objective(micro_batched, *loop_arguments),
    )
    torch.testing.assert_close(flatten_weights(full_batch), flatten_weights(micro_batched))
    assert histories[0].validation["loss"] == pytest.approx(histories[1].validation["loss"], 1e-4)
    assert torch.get_num_threads() == 4


def test_micro_batch_dropout_is_independent_of_thread_count(set_num_threads):
    results = []
    for count in 1, 2, 4:
        set_num_threads(count)
        train_objective(
            objective := MicroBatchedRegression(0.3), make_noise_batch, TrainingSettings(10, 0.1)
        )
        results.append(flatten_weights(objective))
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


class WideObjective(Objective):
    def __init__(self, noise_std=0.0):
        super().__init__()
        self.layer, self.noise_std = nn.Linear(1024, 1024), noise_std

    def forward(self, batch):
        noisy_batch = batch + self.noise_std * torch.randn_like(batch)
        return {"loss": self.layer(noisy_batch).square().mean()}


@pytest.mark.parametrize(
    ("device", "n_rows", "noise_std", "expected"),
    [
        ("cpu", 512, 0, True),
        ("cpu", 8, 0, False),
        ("cpu", 512, 0.1, False),
        ("meta", 512, 0, False),
    ],
)
def test_device_requires_large_step_and_matching_gradients(device, n_rows, noise_std, expected):
    with use_seed(0):
        objective, batch = WideObjective(noise_std), torch.randn(n_rows, 1024)
        assert acceleration.should_train_on(torch.device(device), objective, batch) is expected
    assert objective.training and objective.layer.weight.is_cpu
