"""Convert published weights to encoder files. Only tensors are read; no code in a file is run."""

import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from inion.core.errors import (
    CorruptFileError,
    InionError,
    ParameterError,
    format_list,
    import_optional,
)
from inion.io.files.atomic import check_writable
from inion.io.files.paths import expand_home
from inion.nn.encoders.config import EncoderConfig
from inion.nn.encoders.encoder_file import write_encoder
from inion.nn.encoders.interface import CheckpointFormat, Encoder
from inion.nn.encoders.registry import ARCHITECTURES, resolve_encoder_type

_HUB_FILE = "model.safetensors"
_CORRUPTION_ERRORS = OSError, RuntimeError, ValueError, LookupError, EOFError


def import_weights(
    source: str | Path, output: str | Path, architecture: str | None = None
) -> EncoderConfig:
    """Convert the EEGPT authors' checkpoint, or braindecode's EEGPT or S-JEPA weights.

    Parameters
    ----------
    source : str or Path
        A file, a directory that contains model.safetensors, or a Hugging Face name.
    output : str or Path
        The encoder file to write.
    architecture : str, optional
        A registered architecture, such as "eegpt". By default, the tensor names determine it.

    Returns
    -------
    EncoderConfig
        The encoder's architecture (`method`), channels, preprocessing and size.
    """
    check_writable(output, "encoder", [source])
    if architecture is not None:
        resolve_encoder_type(architecture)  # rejects an unknown name before any download
    tensors = _read_tensors(_locate_checkpoint(source), source)
    encoder = convert_weights(tensors, source, architecture)
    write_encoder(output, encoder.config, encoder.encoder, published=True)
    return encoder.config


def convert_weights(
    tensors: Mapping[str, Tensor], source: object, architecture: str | None = None
) -> Encoder:
    """Return the encoder with these published tensors. `source` appears only in messages."""
    names = [architecture] if architecture else list(ARCHITECTURES)
    for encoder_type in map(resolve_encoder_type, names):
        checkpoint_format = encoder_type.checkpoint_format
        if checkpoint_format is not None and checkpoint_format.marker in tensors:
            break
    else:
        raise ParameterError(
            f"{source} holds no published weights of {' or '.join(names)}: its tensors are "
            f"{format_list(tensors, 4)}. Use the EEGPT authors' checkpoint, or braindecode's "
            "eegpt-pretrained or signal-jepa.",
            parameter="source",
        )
    try:
        weights = _rename_tensors(tensors, checkpoint_format)
        config = encoder_type.convert_checkpoint(weights)
        _check_weights(config, weights)
    except ValueError as error:
        raise CorruptFileError(
            f"{source} does not match the published network: {error}. Exactly the encoder's "
            "tensors are required. Download the file again."
        ) from error
    return encoder_type(config, config.build_network(weights)).eval()


def _locate_checkpoint(source: str | Path) -> Path:
    path = expand_home(source)
    path = path / _HUB_FILE if path.is_dir() else path
    if path.is_file():
        return path
    is_file_name = path.suffix in (".ckpt", ".safetensors", ".pt", ".pth", ".bin")
    if is_file_name or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source)):
        raise ParameterError(
            f"There is no file {path}. Give a checkpoint's path, or a Hugging Face name such as "
            "braindecode/signal-jepa.",
            parameter="source",
        )
    hub = import_optional("huggingface_hub", extra="train")
    try:
        return Path(hub.hf_hub_download(str(source), _HUB_FILE))
    except Exception as error:  # the client's errors share no base class
        raise InionError(
            f"{source} is not a local file, and fetching its {_HUB_FILE} from Hugging Face failed "
            f"({type(error).__name__}). Check the name and the network, or give a file's path."
        ) from error


class _PickleStub(dict):
    """An inert substitute for every class and function that a pickle references."""

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def _read_tensors(path: Path, source: str | Path) -> dict[str, Tensor]:
    try:
        if zipfile.is_zipfile(path):
            global_names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            with torch.serialization.safe_globals([(_PickleStub, name) for name in global_names]):
                loaded = torch.load(path, map_location="cpu", weights_only=True)
        else:
            loaded = safetensors.torch.load_file(path)
    except (pickle.UnpicklingError, safetensors.SafetensorError, *_CORRUPTION_ERRORS) as error:
        raise CorruptFileError(
            f"Cannot read {source} as plain tensors ({type(error).__name__}): it is corrupt, or "
            "would have to run code. A safetensors file or a PyTorch checkpoint is needed; "
            "download it again."
        ) from error
    state = loaded.get("state_dict", loaded) if isinstance(loaded, dict) else {}
    return {str(name): value for name, value in state.items() if isinstance(value, Tensor)}


def _rename_tensors(
    tensors: Mapping[str, Tensor], checkpoint_format: CheckpointFormat
) -> dict[str, Tensor]:
    """Return the encoder's tensors under the network's parameter names."""
    permitted = f"{checkpoint_format.encoder_pattern}|{checkpoint_format.ignored_pattern}"
    if unknown := [name for name in tensors if not re.match(permitted, name)]:
        raise ValueError(f"it also holds {format_list(unknown, 4)}")
    renamed = {}
    for name, tensor in tensors.items():
        if re.match(checkpoint_format.encoder_pattern, name):
            for pattern, replacement in checkpoint_format.substitutions.items():
                name = re.sub(pattern, replacement, name)
            renamed[name] = tensor.float()
    return renamed


def _check_weights(config: EncoderConfig, weights: Mapping[str, Tensor]) -> None:
    """Raise `ValueError` for missing, extra, misshapen or non-finite tensors."""
    shapes = {name: weight.shape for name, weight in config.build_network().state_dict().items()}
    faults = {
        "it lacks": [name for name in shapes if name not in weights],
        "it also holds": [name for name in weights if name not in shapes],
        "the shape is wrong in": [
            f"{name} ({list(weight.shape)}, not {list(shapes[name])})"
            for name, weight in weights.items()
            if weight.shape != shapes.get(name, weight.shape)
        ],
        "there is NaN or infinity in": [n for n, w in weights.items() if not w.isfinite().all()],
    }
    if messages := [f"{text} {format_list(names, 4)}" for text, names in faults.items() if names]:
        raise ValueError("; ".join(messages))
