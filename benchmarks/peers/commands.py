"""Each command as a lab would script it with MNE, MOABB and braindecode.

Every script imports only what it needs, since start-up counts.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import mne
import numpy as np

TMIN, WINDOW = 0.135, 1.0


def run_inspect(path: str) -> None:
    raw = mne.io.read_raw(path)
    print(raw.info, raw.annotations, raw.describe())


def _read_frequencies(stimuli_path: str) -> dict[str, str]:
    return dict(line.split(",")[:2] for line in Path(stimuli_path).read_text().splitlines()[1:])


def _crop_trials(epochs: mne.Epochs, stimuli_path: str) -> tuple[mne.Epochs, np.ndarray]:
    """MOABB reads the stimulus frequencies from the labels."""
    frequencies = _read_frequencies(stimuli_path)
    labels = {code: frequencies[name] for name, code in epochs.event_id.items()}
    return epochs.crop(TMIN, TMIN + WINDOW), np.array([labels[c] for c in epochs.events[:, 2]])


def _read_epochs(path: str) -> mne.Epochs:
    return mne.Epochs(mne.io.read_raw(path), tmin=0, tmax=1.2, baseline=None, preload=True)


def run_fit(path: str, stimuli_path: str) -> None:
    import joblib
    from moabb.pipelines.classification import SSVEP_TRCA

    joblib.dump(SSVEP_TRCA().fit(*_crop_trials(_read_epochs(path), stimuli_path)), "peer.model")


def run_predict(path: str, stimuli_path: str) -> None:
    import joblib

    keys = {frequency: label for label, frequency in _read_frequencies(stimuli_path).items()}
    predicted = joblib.load("peer.model").predict(_crop_trials(_read_epochs(path), stimuli_path)[0])
    Path("peer.json").write_text(json.dumps([keys[str(frequency)] for frequency in predicted]))


def run_evaluate(directory: str, stimuli_path: str) -> None:
    from moabb.pipelines.classification import SSVEP_TRCA

    scores = []
    for path in sorted(Path(directory).glob("*.fif")):
        epochs, y = _crop_trials(mne.read_epochs(path), stimuli_path)
        blocks = epochs.metadata["block"].to_numpy()
        for test_mask in (blocks == block for block in np.unique(blocks)):
            predicted = (
                SSVEP_TRCA().fit(epochs[~test_mask], y[~test_mask]).predict(epochs[test_mask])
            )
            scores.append(np.mean(np.array(predicted, str) == y[test_mask]))
    Path("peer.json").write_text(json.dumps(np.mean(scores)))


def _preprocess_files(
    directory: str, sfreq: float, cache: str = ""
) -> tuple[list[str], list[np.ndarray]]:
    """Filter, resample, re-reference and scale. With a `cache` prefix, convert only once."""
    paths, signals = sorted(Path(directory).glob("*.edf")), []
    for path in paths:
        cache_path = Path(f"{cache}-{path.stem}.npy")
        if cache and cache_path.exists():
            signals.append(np.load(cache_path, mmap_mode="r"))
            continue
        raw = mne.io.read_raw(path, preload=True).filter(0.5, 45).resample(sfreq)
        samples = raw.set_eeg_reference().get_data()
        signals.append((samples / samples.std()).astype(np.float16))
        if cache:
            np.save(cache_path, signals[-1])
    return mne.io.read_raw(paths[0]).ch_names, signals


def run_convert(directory: str) -> None:
    import torch  # noqa: F401  # as the script that goes on to train would

    with tempfile.TemporaryDirectory(dir=".") as cache:
        _preprocess_files(directory, 256, f"{cache}/")


def run_pretrain(directory: str, method: str, steps: str, batch: str) -> None:
    """Without validation or checkpoints, and in bfloat16 where the processor has it."""
    import torch

    from benchmarks.peers.encoders import PlainEegpt, PlainSjepa, build_train_step
    from inion.nn.architectures.eegpt import SIZES

    sfreq, n_times = (256, 1024) if method == "eegpt" else (128, 2072)
    names, signals = _preprocess_files(directory, sfreq, method)
    network = PlainEegpt(SIZES["tiny2"], 19) if method == "eegpt" else PlainSjepa(names, n_times)
    examples, rng = torch.empty(int(batch), 19, n_times), np.random.default_rng(0)
    step = build_train_step(network, examples, torch.cpu._is_avx512_bf16_supported())
    for _ in range(int(steps)):
        for example in examples.numpy():
            signal = signals[rng.integers(len(signals))]
            start = rng.integers(signal.shape[1] - n_times)
            example[:] = signal[:, start : start + n_times]
        step()
    torch.save(network.target.state_dict(), "peer.encoder")


def run_embed(directory: str) -> None:
    import torch

    from benchmarks.peers.encoders import build_eegpt_encoder
    from inion.nn.architectures.eegpt import SIZES

    encoder, rows = build_eegpt_encoder(SIZES["tiny2"], 19).eval(), []
    with torch.no_grad():
        for signal in _preprocess_files(directory, 256)[1]:
            windows = torch.from_numpy(signal).float().unfold(1, 1024, 1024).transpose(0, 1)
            rows.append(encoder(windows).flatten(2).mean(1))
    np.savez("peer.npz", embeddings=torch.cat(rows).numpy())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    mne.set_log_level("error")
    globals()[f"run_{sys.argv[1]}"](*sys.argv[2:])
