"""Locate the built-in encoder files, each of which has a model card. PyTorch is not imported."""

from pathlib import Path

from inion.core.errors import check_choice
from inion.core.fingerprints import Fingerprints
from inion.nn.encoders.registry import DEFAULT_ARCHITECTURE
from inion.serialization.model_file import read_model_file

BUILTIN_DIRECTORY = Path(__file__).parent / "builtin"
BUILTIN_ENCODER_METHODS = "eegpt", "sjepa"


def find_builtin_encoder(source: object, method: str = DEFAULT_ARCHITECTURE) -> Path | None:
    """Return the file of "builtin:ARCHITECTURE", or of `method` for "builtin"; otherwise None."""
    if not isinstance(source, str) or source.partition(":")[0] != "builtin":
        return None
    architecture = source.partition(":")[2] or method
    check_choice("built-in encoder", architecture, BUILTIN_ENCODER_METHODS)
    return BUILTIN_DIRECTORY / f"{architecture}.inion"


def load_builtin_fingerprints() -> Fingerprints:
    """Return the fingerprints of the corpus on which all built-in weights were trained."""
    path = BUILTIN_DIRECTORY / f"{DEFAULT_ARCHITECTURE}.inion"
    return read_model_file(path, "encoder")[1]["fingerprints"]
