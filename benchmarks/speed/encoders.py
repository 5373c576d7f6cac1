"""Pre-training steps of EEGPT and S-JEPA through `inion.pretrain`, and EEGPT's inference.

The signals are noise, since the times do not depend on the values. The peers need braindecode
(without its dependencies), einops, torchinfo and docstring_inheritance.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import inion
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import NEITHER, OUTPUT_ERROR, Rows, compare_times, make_cost
from benchmarks.harness.timing import time_interleaved
from benchmarks.peers.encoders import PlainEegpt, PlainSjepa, build_eegpt_encoder, build_train_step
from benchmarks.speed.networks import require_device
from inion.core.recording import Origin, build_continuous_recording
from inion.nn.architectures import eegpt, sjepa
from inion.nn.devices import choose_device
from inion.nn.encoders.embedding import Embedder
from inion.nn.objectives.self_supervised import SelfSupervisedObjective
from inion.serialization.migrations.format_1.network_states import ADDED_SETTINGS
from inion.training.loop import _Trainer

DEVICE = choose_device()
ON_GPU = DEVICE.type == "cuda"
STEP_TFLOP = {"little": 0.96, "large": 11.7}  # of the paper's step at batch 64, 58 x 1024
CHANNELS_19 = "Fp1 Fp2 F7 F3 Fz F4 F8 T7 C3 Cz C4 T8 P7 P3 Pz P4 P8 O1 O2".split()  # noqa: SIM905
THROUGHPUT = make_cost("TFLOP/s", "", direction=NEITHER)


def get_synchronized_time() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def time_on_device(functions: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Return each function's median seconds, including queued GPU work."""
    return time_interleaved(
        [lambda f=f: (f(), get_synchronized_time()) for f in functions], repeats
    )


def measure_matrix_products(context: Context) -> Rows:
    size = context.choose_size(8192 if ON_GPU else 2048, 256)
    for name, dtype in ("float32", torch.float32), ("bfloat16", torch.bfloat16):
        matrix = torch.randn(size, size, device=DEVICE).to(dtype)
        (seconds,) = time_on_device([lambda m=matrix: m @ m], repeats=5)
        yield f"Matrix product, {name}", {THROUGHPUT: 2e-12 * size**3 / seconds}


def time_inion_step(context: Context, method: str, ch_names: list[str], **settings: Any) -> float:
    """Return the seconds per step, including data loading, over the last steps of a short run."""
    rng, sfreq = np.random.default_rng(0), settings["encoder_sfreq"]
    shape = len(ch_names), int(60 * sfreq)
    recordings = [
        build_continuous_recording(
            rng.normal(size=shape), sfreq, ch_names, origin=Origin(subject=str(i))
        )
        for i in range(4)
    ]
    n_steps, n_timed = context.choose_size((125, 100) if ON_GPU else (12, 8), (3, 1))
    n_steps += 200 * (ON_GPU and method == "sjepa")  # until each mask size has its CUDA graph
    timestamps, original_step = [], _Trainer.train_step

    def run_timed_step(trainer: _Trainer, step: int) -> None:
        original_step(trainer, step)
        if step in (n_steps - n_timed - 1, n_steps - 1):
            timestamps.append(get_synchronized_time())

    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(_Trainer, "train_step", run_timed_step),
        mock.patch.object(
            SelfSupervisedObjective, "on_validation_end"
        ),  # on noise, an encoder may collapse
    ):
        settings |= {"steps": n_steps, "validate_every": n_steps, "cache": directory}
        inion.pretrain(recordings, Path(directory, "encoder.inion"), method, **settings)
    return (timestamps[-1] - timestamps[-2]) / n_timed


def time_peer_step(build_network: Callable[[], torch.nn.Module], shape: tuple[int, ...]) -> float:
    """Return the seconds per step at the faster precision, or NaN without braindecode."""
    if not find_spec("braindecode"):
        return np.nan
    network, signal = build_network(), torch.randn(shape, device=DEVICE)
    steps = [build_train_step(network, signal, use_bf16) for use_bf16 in (False, True)]
    return min(time_on_device(steps, repeats=5 if ON_GPU else 3))


def compare_eegpt_steps(context: Context, sizes: Sequence[str], batch: int, compile: bool) -> Rows:
    yield from measure_matrix_products(context)
    sizes, batch, compile = context.choose_size((sizes, batch, compile), (["tiny1"], 2, False))
    ch_names = list(eegpt.PUBLISHED_CHANNELS)
    variants = {"published losses": {"spectrum": 0, "precision": "auto"}}
    if not ON_GPU:
        variants["published losses, float32"] = {"spectrum": 0, "precision": "fp32"}
    variants["with the spectrum loss"] = {}
    for size in sizes:
        # ADDED_SETTINGS restores the published sampling rate and masks, which the peer has.
        settings = {"size": size, "batch": batch, "compile": compile} | ADDED_SETTINGS["eegpt"]
        peer_seconds = time_peer_step(lambda s=size: PlainEegpt(eegpt.SIZES[s]), (batch, 58, 1024))
        for name, changes in variants.items():
            seconds = time_inion_step(context, "eegpt", ch_names, **settings, **changes)
            values = compare_times(seconds, peer_seconds)
            if changes and size in STEP_TFLOP:
                values[THROUGHPUT] = STEP_TFLOP[size] * batch / 64 / seconds
            yield f"EEGPT {size} step, batch {batch}, {name}", values


def measure_eegpt_step(
    context: Context, sizes: tuple[str, ...] = ("little",), batch: int = 16, compile: bool = False
) -> Rows:
    require_device("cpu")
    return compare_eegpt_steps(context, sizes, batch, compile)


def measure_eegpt_gpu_step(
    context: Context,
    sizes: tuple[str, ...] = ("little", "base2", "large"),
    batch: int = 64,
    compile: bool = True,
) -> Rows:
    require_device("cuda")
    return compare_eegpt_steps(context, sizes, batch, compile)


def measure_sjepa_step(context: Context, batch: int = 32 if ON_GPU else 8) -> Rows:
    ch_names = list(sjepa.PUBLISHED_CHANNELS) if ON_GPU else CHANNELS_19
    batch, window = context.choose_size((batch, 16), (2, 4))
    shape = batch, len(ch_names), sjepa.count_samples_for_tokens(window)
    peer_seconds = time_peer_step(lambda: PlainSjepa(ch_names, shape[-1]), shape)
    settings = {"batch": batch, "seconds": window, "compile": False} | ADDED_SETTINGS["sjepa"]
    seconds = time_inion_step(context, "sjepa", ch_names, **settings)
    label = f"S-JEPA step, {len(ch_names)} channels, {window} s, batch {batch}"
    yield label, compare_times(seconds, peer_seconds)


@torch.no_grad()
def measure_inference(context: Context) -> Rows:
    from inion.nn.encoders.importing import convert_weights

    size = context.choose_size("large", "tiny2")
    peer = build_eegpt_encoder(eegpt.SIZES[size], 19).eval()
    tensors = {f"target_encoder.{name}": value for name, value in peer.state_dict().items()}
    embedder = Embedder(convert_weights(tensors, "the peer"), pool=False, device="cpu")
    channel_indices = torch.tensor([eegpt.CHANNELS.index(name) for name in CHANNELS_19])
    starts = eegpt.PATCH_SAMPLES * np.arange(64)
    signal = 0.02 * torch.randn(1, 19, 1024 + starts[-1])
    window = signal[..., :1024]
    functions = (
        lambda: peer(window, channel_indices),
        lambda: embedder.embed_windows(window, CHANNELS_19, starts[:1], 1024),
        lambda: embedder.embed_windows(signal, CHANNELS_19, starts, 1024),
    )
    peer_seconds, single_seconds, sliding_seconds = time_on_device(functions, repeats=9)
    expected, actual = functions[0]().flatten().numpy(), functions[1]()
    values = compare_times(single_seconds, peer_seconds)
    values[OUTPUT_ERROR] = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    yield f"EEGPT {size} encoder, one window of 19 × 1024", values
    values = compare_times(sliding_seconds / len(starts), peer_seconds)
    yield "The same, each of 64 windows 250 ms apart", values
