import importlib.util
from argparse import Namespace

import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

import inion
from inion.cli import app
from inion.nn.architectures import eegpt
from inion.nn.devices import use_seed
from inion.nn.encoders.encoder_file import read_encoder

SIZE = eegpt.SIZES["tiny2"]


@pytest.fixture
def peers():
    for package in "braindecode", "docstring_inheritance", "einops", "pydantic", "torchinfo":
        if not importlib.util.find_spec(package):
            pytest.skip(f"the comparison needs {package}")
    return importlib.import_module("devtools.braindecode_modules")


def perturb_weights(network):
    """Randomise biases and norms too, so that swapping any two tensors changes the output."""
    with use_seed(0), torch.no_grad():
        for weight in network.parameters():
            weight += 0.05 * torch.randn_like(weight)
    return network.eval()


def import_tensors(tensors, directory):
    save_file(
        {name: tensor.contiguous() for name, tensor in tensors.items()},
        directory / "model.safetensors",
    )
    inion.import_weights(directory, directory / "encoder.inion")
    encoder = read_encoder(directory / "encoder.inion")
    return encoder.config, encoder.encoder


def test_eegpt_matches_braindecode(peers, tmp_path):
    module = peers.import_braindecode_model("eegpt")
    peer = perturb_weights(
        module.EEGPT(2, 19, n_times=256, patch_stride=64, embed_dim=64, depth=2, num_heads=4)
    )
    config, encoder = import_tensors(peer.state_dict(), tmp_path)
    channel_indices = {name.upper(): index for name, index in config.channel_indices.items()}
    channel_indices, signal = (
        torch.tensor([channel_indices[name] for name in peer.channel_names]),
        torch.randn(2, 19, 256),
    )
    expected = peer.target_encoder(signal, peer.chans_id)
    torch.testing.assert_close(
        encoder(eegpt.extract_patches(signal), channel_indices), expected, atol=1e-4, rtol=0
    )


def test_rotary_blocks_match_braindecode(peers):
    peer, predictor = (
        perturb_weights(peers.RotaryTransformer(SIZE, 1, 64)),
        eegpt.Predictor(SIZE._replace(depth=1)),
    )
    (peer_block,), (block,) = peer.blocks, predictor.blocks
    block.attn.qkv, block.attn.proj = peer_block.attn.qkv, peer_block.attn.proj
    block.attn_norm, block.mlp_norm = peer_block.norm1, peer_block.norm2
    block.fc1.load_state_dict(peer_block.mlp.fc1.state_dict())
    block.fc2, predictor.norm = peer_block.mlp.fc2, peer.out
    tokens, times = torch.randn(2, 9, 64), torch.arange(9) // 2
    torch.testing.assert_close(
        predictor.apply_blocks(tokens, times, None), peer(tokens, times), atol=1e-4, rtol=0
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("with_channels", [True, False])
def test_sjepa_matches_braindecode(peers, tmp_path, with_channels):
    peer = peers.import_braindecode_model("signal_jepa").SignalJEPA(
        n_times=536, sfreq=128, channel_embedding="pretrain_aligned"
    )
    perturb_weights(peer if with_channels else peer.feature_encoder)
    tensors = {
        k: v for k, v in peer.state_dict().items() if with_channels or "pos_encoder" not in k
    }
    config, encoder = import_tensors(tensors, tmp_path)
    assert list(config.channel_indices) == [channel["ch_name"] for channel in peer.chs_info]
    signal = 20 * torch.randn(1, 62, 536)
    actual = encoder(signal, torch.arange(62)).flatten(1, 2)
    torch.testing.assert_close(actual, peer.eval()(signal), atol=1e-4, rtol=0)


def make_authors_tensors():
    """Return tensors with the names and shapes of the authors' checkpoint, at size tiny2."""
    layers = {"patch_embed.proj": (64, 1, 1, 64), "norm": (64,)}
    block = {"norm1": (64,), "norm2": (64,), "attn.qkv": (192, 64), "attn.proj": (64, 64)}
    block |= {"mlp.fc1": (256, 64), "mlp.fc2": (64, 256)}
    layers |= {f"blocks.{i}.{name}": shape for i in range(2) for name, shape in block.items()}
    shapes = {"summary_token": (1, 4, 64), "chan_embed.weight": (62, 64)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    tensors = {
        f"{part}.{name}": torch.randn(shape)
        for part in ("encoder", "target_encoder")
        for name, shape in shapes.items()
    }
    return tensors | {"predictor.time_embed.freqs": torch.ones(4)}


def test_lightning_import_takes_target_encoder_and_executes_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    tensors = make_authors_tensors()
    schedule = torch.optim.lr_scheduler.OneCycleLR(torch.optim.AdamW([torch.ones(1)]), 1, 9)
    extras = {
        "lr_schedulers": [{"anneal_func": schedule.step}],
        "hyper_parameters": Namespace(size=1),
        "callbacks": [Touch()],
        "epoch": 199,
    }
    torch.save({"state_dict": tensors, **extras}, tmp_path / "eegpt.ckpt")
    result = CliRunner().invoke(
        app, ["import", str(tmp_path / "eegpt.ckpt"), "-o", str(tmp_path / "e.inion")]
    )
    encoder = read_encoder(tmp_path / "e.inion")
    assert "58 channels" in result.output and encoder.config.size == SIZE
    assert torch.equal(encoder.encoder.channels, tensors["target_encoder.chan_embed.weight"])
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target_encoder.norm.bias": None}, "lacks norm.bias"),
        ({"target_encoder.norm.bias": torch.zeros(3)}, r"norm.bias \(\[3\], not \[64\]\)"),
        ({"target_encoder.norm.bias": torch.full((64,), torch.nan)}, "NaN"),
        ({"target_encoder.extra": torch.zeros(1)}, "also holds extra"),
        ({"stray": torch.zeros(1)}, "also holds stray"),
        ({"target_encoder.summary_token": torch.zeros(1, 3, 64)}, "no known size"),
        ({"target_encoder.summary_token": None}, "no published weights of eegpt or sjepa"),
    ],
)
def test_mismatched_tensors_raise(tmp_path, change, message):
    tensors = {
        name: value
        for name, value in (make_authors_tensors() | change).items()
        if value is not None
    }
    with pytest.raises(inion.InionError, match=message):
        import_tensors(tensors, tmp_path)
    assert not (tmp_path / "encoder.inion").exists()


def test_missing_or_corrupt_file_raises(tmp_path):
    (tmp_path / "cut.ckpt").write_bytes(b"PK\x03\x04 and no more")
    for name, message in ("cut.ckpt", "corrupt"), ("absent.ckpt", "no file"):
        with pytest.raises(inion.InionError, match=message):
            inion.import_weights(tmp_path / name, tmp_path / "encoder.inion")


@pytest.mark.parametrize(
    ("architecture", "message"), [("sjepa", "no published weights of sjepa"), ("vit", "Unknown")]
)
def test_mismatched_architecture_raises(tmp_path, architecture, message):
    save_file(make_authors_tensors(), tmp_path / "model.safetensors")
    with pytest.raises(inion.ParameterError, match=message):
        inion.import_weights(tmp_path, tmp_path / "encoder.inion", architecture=architecture)


def test_hub_name_downloads_safetensors(tmp_path, monkeypatch):
    save_file(make_authors_tensors(), tmp_path / "file")
    files = {("lab/eegpt", "model.safetensors"): tmp_path / "file"}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *key: files[key])
    assert inion.import_weights("lab/eegpt", tmp_path / "encoder.inion").method == "eegpt"
    with pytest.raises(inion.InionError, match="Hugging Face failed"):
        inion.import_weights("lab/absent", tmp_path / "encoder.inion")
