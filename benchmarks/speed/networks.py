"""Training steps of AETF and the convolutional networks."""

import itertools
import time
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import inion
from benchmarks.harness.context import BenchmarkError, Context
from benchmarks.harness.metrics import OUTPUT_ERROR, Metric, Rows, compare_times, make_cost
from benchmarks.harness.timing import measure_cpu_time, time_interleaved
from devtools.braindecode_modules import import_braindecode_model
from inion.nn.architectures import convnets
from inion.nn.architectures.aetf import AETFModule, AETFSize
from inion.nn.augmentation.bgmix import BGMix
from inion.nn.layers.blocks import build_sinusoidal_positions
from inion.nn.objectives.supervised import ClassificationObjective
from inion.nn.training_settings import TrainingSettings
from inion.training.loop import train_objective

KEYPAD_SHAPE = 8, 77, 12, 256.0  # n_channels, n_times (0.3 s), n_classes, sfreq
AETF_DROPOUT = 0.6
BRAINDECODE_CLASSES = {
    "eegnet": ("eegnet", "EEGNet"),
    "shallow": ("shallow_fbcsp", "ShallowFBCSPNet"),
    "deep": ("deep4", "Deep4Net"),
}


def require_device(device_type: str) -> None:
    """Training selects its own device, and a record must be of the device that its case names."""
    if torch.cuda.is_available() != (device_type == "cuda"):
        advice = "No GPU is visible" if device_type == "cuda" else "Set CUDA_VISIBLE_DEVICES=''"
        raise BenchmarkError(f"This case runs on the device {device_type!r}. {advice}.")


class StockAETF(nn.Module):
    """AETF built from stock PyTorch layers."""

    def __init__(self) -> None:
        super().__init__()
        self.spatial, self.dropout = nn.Linear(8, 8), nn.Dropout(AETF_DROPOUT)
        self.frequency = nn.Conv2d(1, 12, (1, 129), padding="same", bias=False)
        self.norm = nn.BatchNorm2d(12)
        layer = nn.TransformerEncoderLayer(96, 12, 24, AETF_DROPOUT, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)
        self.classifier = nn.Linear(96 * 77, 12)
        self.register_buffer("positions", build_sinusoidal_positions(77, 96))

    def forward(self, eeg: Tensor) -> Tensor:
        signals = self.dropout(self.spatial(eeg.mT).tanh()).mT[:, None]
        tokens = self.norm(self.dropout(functional.elu(self.frequency(signals)))).flatten(1, 2).mT
        tokens = self.layers(self.dropout(tokens + self.positions))
        return self.classifier(functional.leaky_relu(tokens).flatten(1))


def compare_aetf_steps(context: Context, device: str, n_steps: int) -> Rows:
    require_device(device)
    n_steps, batch_size, repeats = context.choose_size((n_steps, 256, 3), (2, 16, 1))
    mix = BGMix(torch.randn(48, 8, 77), torch.arange(48) % 12, torch.zeros(48).long(), 12)
    stock = StockAETF().to(device)
    optimizer = torch.optim.Adam(stock.parameters(), 5e-4, weight_decay=0.01)
    # The authors generate all BGMix trials beforehand, so the peer's time excludes them.
    batches = itertools.cycle([[part.to(device) for part in mix(batch_size)] for _ in range(15)])

    def train_stock() -> None:
        for X, targets in itertools.islice(batches, n_steps):
            optimizer.zero_grad()
            loss = functional.cross_entropy(stock(X), targets)
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the GPU

    def train_inion() -> None:
        objective = ClassificationObjective(AETFModule(*KEYPAD_SHAPE, AETFSize(), AETF_DROPOUT))
        settings = TrainingSettings(n_steps, 5e-4, weight_decay=0.01, coupled=True)
        train_objective(objective, lambda step: mix(batch_size), settings)

    peer_seconds, seconds = time_interleaved([train_stock, train_inion], repeats)
    yield f"AETF step, batch {batch_size}", compare_times(seconds / n_steps, peer_seconds / n_steps)


def measure_aetf_step(context: Context) -> Rows:
    return compare_aetf_steps(context, "cpu", n_steps=4)


def measure_aetf_gpu_step(context: Context) -> Rows:
    return compare_aetf_steps(context, "cuda", n_steps=300)


def measure_aetf_fit(context: Context) -> Rows:
    """Time one simulated subject, and each fold of `evaluate` including its processes' start."""
    import joblib

    from inion.io.simulation import KEYPAD

    metric = make_cost("Time", "s")
    options = {"method": "aetf", "window": 0.3} | context.choose_size(
        {}, {"settings": {"steps": 2}}
    )
    fit = partial(inion.Decoder(stimuli=KEYPAD, **options).fit, inion.simulate())
    (seconds,) = time_interleaved([fit], context.choose_size(3, 1))
    yield "AETF, one subject, default recipe", {metric: seconds}
    data = context.get_dataset("ssvep-keypad")
    options["stimuli"] = context.get_stimuli_path("ssvep-keypad")
    options["first_folds"] = 5 if torch.cuda.is_available() else 1
    for n_jobs in context.limit_items(sorted({1, min(joblib.cpu_count(), 8)})):
        start = time.perf_counter()
        n_folds = len(inion.evaluate(data, n_jobs=n_jobs, **options).folds)
        seconds = (time.perf_counter() - start) / n_folds
        yield f"AETF, each subject and fold, {n_jobs} at once", {metric: seconds}


def find_batch_norms(network: nn.Module) -> list[nn.BatchNorm2d]:
    return [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]


@torch.no_grad()
def compute_output_error(network: nn.Module, peer: nn.Module, eeg: Tensor) -> float:
    """Return the logits' relative error with equal weights, scaled below every max-norm limit."""
    for weight, peer_weight in zip(network.parameters(), peer.parameters(), strict=True):
        weight.mul_(min(0.2 / float(weight.norm() + 1e-9), 1) if weight.ndim > 1 else 1)
        peer_weight.copy_(weight.reshape(peer_weight.shape))
    for norm, peer_norm in zip(find_batch_norms(network), find_batch_norms(peer), strict=True):
        norm.eps = peer_norm.eps
        norm.load_state_dict(peer_norm.state_dict())
    actual, expected = network.eval()(eeg), peer.eval()(eeg)
    return float((actual - expected).norm() / expected.norm())


def measure_convnets(context: Context) -> Rows:
    batch_size, n_times, sfreq = 60, 448, 128
    for name, (module, class_name) in BRAINDECODE_CLASSES.items():
        for n_channels in context.limit_items([3, 22, 64]):
            size = convnets.SIZES[name][0]
            network = getattr(convnets, f"build_{name}")(n_channels, n_times, 4, sfreq, 0.25, size)
            peer_class = getattr(import_braindecode_model(module), class_name)
            peer = peer_class(n_chans=n_channels, n_times=n_times, n_outputs=4)
            eeg = torch.randn(batch_size, n_channels, n_times)
            steps = [lambda m=m, x=eeg: m(x).square().sum().backward() for m in (network, peer)]
            values = compare_times(*time_interleaved(steps, context.choose_size(7, 1)))
            values[OUTPUT_ERROR] = compute_output_error(network, peer, eeg)
            yield f"`{name}` step, batch {batch_size}, {n_channels} channels", values


def profile_network(network: nn.Module) -> dict[Metric, float]:
    batch, saved_bytes = torch.randn(64, *KEYPAD_SHAPE[:2]), {}

    def record_tensor(tensor: Tensor) -> Tensor:
        saved_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        network.train()(batch)
    network(batch).sum().backward()  # warm-up
    step_seconds = measure_cpu_time(lambda: network(batch).sum().backward(), 5)
    with torch.no_grad():
        network.eval()(batch[:1])  # warm-up
        decision_seconds = measure_cpu_time(lambda: network(batch[:1]), 100)
    return {
        Metric("Weights"): sum(weight.numel() for weight in network.parameters()),
        make_cost("Memory, batch 64", "MB", ".0f"): sum(saved_bytes.values()),
        make_cost("Training step, batch 64", "ms", ".0f"): step_seconds,
        make_cost("One decision", "ms"): decision_seconds,
    }


def measure_network_cost(context: Context) -> Rows:
    """Memory is that of the tensors which a training step saves for its backward pass."""
    torch.set_num_threads(1)
    sizes = {
        "AETF": AETFSize(),
        "Its student": AETFSize(n_hidden=12, n_layers=1),
        "Without the transformer": AETFSize(n_layers=0),
    }
    for name, size in context.limit_items(sizes.items()):
        yield name, profile_network(AETFModule(*KEYPAD_SHAPE, size, AETF_DROPOUT))
    for name, size in context.limit_items(convnets.SIZES.items()):
        yield (
            f"`{name}`",
            profile_network(getattr(convnets, f"build_{name}")(*KEYPAD_SHAPE, 0.5, size[1])),
        )
