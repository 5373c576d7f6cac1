import numpy as np
import pytest
from encoders import NAMES, QUICK_SETTINGS, make_recording, make_samples, write_corpus
from typer.testing import CliRunner

import inion
from inion.cli import app
from inion.core.recording import build_continuous_recording, build_epoched_recording
from inion.nn.architectures.eegpt import SIZES
from inion.nn.encoders.eegpt_encoder import EegptConfig
from inion.nn.encoders.encoder_file import read_encoder, write_encoder
from inion.nn.encoders.input_signal import PreprocessingConfig


@pytest.fixture(scope="module", params=QUICK_SETTINGS)
def encoder(request, tmp_path_factory):
    directory, method = tmp_path_factory.mktemp("encoder"), request.param
    recordings = [make_recording(seed) for seed in range(3)]
    return inion.pretrain(
        recordings, directory / "e.inion", method, cache=directory, **QUICK_SETTINGS[method]
    ).path


def test_embed_command_writes_source_and_onset_per_window(encoder, tmp_path):
    data, output = write_corpus(tmp_path / "data", 2), tmp_path / "out.npz"
    CliRunner().invoke(app, ["embed", str(encoder), str(data), "-o", str(output)])
    with np.load(output) as saved:
        assert saved["source"].tolist() == 3 * ["sub-0.edf"] + 3 * ["sub-1.edf"]
        assert saved["onset"].tolist() == [0, 4, 8] * 2
        assert saved["embeddings"].shape == (6, 128) and np.isfinite(saved["embeddings"]).all()


def test_overlapping_windows_match_adjacent_windows(encoder):
    data = make_recording(0, sfreq=250, seconds=8)
    adjacent, sliding = (inion.embed(encoder, data, 2, step, pool=False) for step in (None, 0.25))
    np.testing.assert_allclose(sliding.onset, 0.25 * np.arange(25))
    np.testing.assert_allclose(sliding.embeddings[::8], adjacent.embeddings, atol=1e-4)


def test_embedding_is_invariant_to_scale_offset_and_channel_order(encoder):
    transformed = make_recording(0, NAMES[::-1], signal=1e-6 * make_samples(0)[::-1] + 3e-3)
    expected = inion.embed(encoder, make_recording(0)).embeddings
    np.testing.assert_allclose(inion.embed(encoder, transformed).embeddings, expected, atol=1e-3)


def test_epoch_embedding_is_independent_of_batch(encoder):
    epochs = np.stack([make_samples(seed, 2, 200, 0.8) for seed in range(4)])
    batched, single = (
        inion.embed(encoder, build_epoched_recording(some, 200, ("Oz", "POz"), ["a"] * len(some)))
        for some in (epochs, epochs[2:3])
    )
    assert len(batched.embeddings) == 4
    np.testing.assert_allclose(batched.embeddings[2:3], single.embeddings, atol=1e-3)


def test_windows_with_nan_are_skipped_and_counted(encoder, caplog):
    signal = make_samples(0)
    signal[2, 5 * 128 - 1] = np.nan
    result = inion.embed(encoder, make_recording(0, signal=signal))
    assert result.onset.tolist() == [0, 5] and np.isfinite(result.embeddings).all()
    assert "2 of 3 windows" in caplog.text


def test_bfloat16_error_is_below_two_percent(encoder):
    expected_features, bf16_features = (
        inion.embed(encoder, make_recording(0), pool=False, precision=p).embeddings
        for p in ("fp32", "bf16")
    )
    assert (
        0
        < np.linalg.norm(bf16_features - expected_features)
        < 0.02 * np.linalg.norm(expected_features)
    )


@pytest.mark.parametrize(
    ("times", "message"),
    [((20,), "No recording holds 20 s"), ((0,), "`window` is 0 s"), ((2, -1), "step")],
)
def test_invalid_window_or_step_raises(encoder, times, message):
    with pytest.raises(inion.InionError, match=message):
        inion.embed(encoder, make_recording(0), *times)


@pytest.mark.parametrize(
    "override", [{"size": [64, 4, 10**9, 4, 1]}, {"channel_indices": {"C3": -1}}]
)
def test_out_of_range_config_raises(tmp_path, override):
    config = EegptConfig({"C3": 0}, PreprocessingConfig(256), SIZES["tiny1"])
    write_encoder(tmp_path / "invalid", config, config.build_network(), **override)
    with pytest.raises(inion.CorruptFileError, match="out of range"):
        read_encoder(tmp_path / "invalid")


def test_labels_give_one_window_per_event(encoder):
    signal, onsets = make_samples(0), [1, 2.5, 3, 6.25]
    cued = build_continuous_recording(signal, 128, NAMES, ["a", "x", "b", "a"], onsets)
    result = inion.embed(encoder, cued, window=1, labels=["a", "b"])
    assert result.onset.tolist() == [1, 3, 6.25]
    expected = inion.embed(encoder, make_recording(0, signal=signal[:, 384:512]), window=1)
    np.testing.assert_allclose(result.embeddings[1:2], expected.embeddings, atol=1e-4)
    with pytest.raises(inion.ParameterError, match="step"):
        inion.embed(encoder, cued, window=1, step=0.5, labels=["a"])
