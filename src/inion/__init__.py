"""Inion: from a lab's own EEG recordings to a decoder running live."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from inion.core.errors import import_optional

__version__ = "0.2.0"

# Loaded on use, so that `import inion` and `inion --help` are fast.
_LAZY_IMPORTS = {
    "Decoder": "inion.estimators.decoder",
    "InionError": "inion.core.errors",
    "CorruptFileError": "inion.core.errors",
    "DataError": "inion.core.errors",
    "MissingDependencyError": "inion.core.errors",
    "ParameterError": "inion.core.errors",
    "evaluate": "inion.evaluation",
    "export": "inion.exporting.writing",
    "LiveDecoder": "inion.live.decoding",
    "LiveSelector": "inion.live.selections",
    "Method": "inion.methods.base",
    "Paradigm": "inion.paradigms",
    "Splitter": "inion.evaluation.protocol.splitter",
    "Stimulus": "inion.paradigms.stimuli",
    "annotations": "inion.estimators.mne_annotations",
    "embed": "inion.nn.encoders.embedding",
    "import_weights": "inion.nn.encoders.importing",
    "load": "inion.estimators.decoder",
    "load_encoder": "inion.nn.encoders.signal_encoder",
    "pretrain": "inion.training.pretraining.job",
    "read": "inion.io.reading",
    "simulate": "inion.io.simulation",
    "trials": "inion.evaluation.protocol.splitter",
}
_TORCH_PACKAGES = "inion.nn.", "inion.training."
# Without the names that need PyTorch, so that `import *` works on any installation.
__all__ = [name for name, module in _LAZY_IMPORTS.items() if not module.startswith(_TORCH_PACKAGES)]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'inion' has no attribute {name!r}")
    if _LAZY_IMPORTS[name].startswith(_TORCH_PACKAGES):
        import_optional("torch", extra="train")
    return getattr(import_module(_LAZY_IMPORTS[name]), name)


def __dir__() -> list[str]:
    return list(_LAZY_IMPORTS) if find_spec("torch") else __all__
