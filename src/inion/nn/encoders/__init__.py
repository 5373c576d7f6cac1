"""Pre-trained encoders: their interface, registry, files, input and import.

The names that a new architecture needs are importable from here. They load PyTorch on first use.
"""

from importlib import import_module
from typing import Any

_LAZY_IMPORTS = {
    "ChannelPolicy": "interface",
    "CheckpointFormat": "interface",
    "Encoder": "interface",
    "EncoderConfig": "config",
    "PatchLayout": "interface",
    "PreprocessingConfig": "input_signal",
    "register_encoder": "registry",
    "write_encoder": "encoder_file",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_IMPORTS[name]}"), name)
