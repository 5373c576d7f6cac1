"""Encoder architectures by name. A built-in's module, and PyTorch, are imported on first use."""

from importlib import import_module
from typing import Any

from inion.core.errors import ParameterError, format_list

DEFAULT_ARCHITECTURE = "eegpt"

# Name: `module:Class` within this package, or a class from `register_encoder`.
ARCHITECTURES: dict[str, Any] = {
    "eegpt": "eegpt_encoder:EegptEncoder",
    "sjepa": "sjepa_encoder:SjepaEncoder",
}


def register_encoder(encoder_type: type[Any]) -> type[Any]:
    """Register an architecture that is defined outside Inion. Usable as a class decorator.

    Parameters
    ----------
    encoder_type : type
        A subclass of `Encoder`. It is registered under its `config_type.method`.

    Returns
    -------
    type
        `encoder_type`, unchanged.
    """
    name = encoder_type.config_type.method
    if isinstance(ARCHITECTURES.get(name), str):
        raise ParameterError(f"{name!r} is a built-in architecture. Choose another `method` name.")
    ARCHITECTURES[name] = encoder_type
    return encoder_type


def resolve_encoder_type(architecture: str) -> Any:
    """Return the `Encoder` subclass of that name. A name never imports a user's module."""
    if architecture not in ARCHITECTURES:
        raise ParameterError(
            f"Unknown encoder architecture {architecture!r}. Choose one of: "
            f"{format_list(ARCHITECTURES)}, or first import the module that registers it.",
            parameter="architecture",
        )
    entry = ARCHITECTURES[architecture]
    if not isinstance(entry, str):
        return entry
    module_name, class_name = entry.split(":")
    return getattr(import_module(f"{__package__}.{module_name}"), class_name)
