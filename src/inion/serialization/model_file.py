"""The `.inion` file: safetensors with a versioned JSON header. It holds data and never code."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from inion.core.errors import CorruptFileError, InionError, ParameterError
from inion.io.files.atomic import atomic_write
from inion.io.files.paths import expand_home
from inion.serialization.migrations import migrate_file

FORMAT = 3
_TENSOR_KEY = "$tensor"
# Raised by a missing key or by inconsistent values. Any other exception is a bug.
_CORRUPTION_ERRORS = LookupError, OSError, ValueError, safetensors.SafetensorError


def write_model_file(path: str | Path, kind: str, content: Mapping[str, Any]) -> None:
    """Store a tree of dicts, lists, JSON scalars and numeric arrays, atomically."""
    tensors: dict[str, np.ndarray] = {}

    def extract_tensor(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a model file cannot hold a {type(value).__name__}")
        name = f"{len(tensors):05d}"
        tensors[name] = np.asarray(value, order="C")
        return {_TENSOR_KEY: name}

    header = json.dumps(
        {"format": FORMAT, "kind": kind, "content": content}, default=extract_tensor
    )
    metadata = {"inion": header, "sha256": _compute_checksum(header, tensors)}
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, metadata))


def read_model_file(path: str | Path, *kinds: str) -> tuple[str, dict[str, Any]]:
    """Return the file's kind, one of `kinds`, and its migrated content. Tuples become lists."""
    path = expand_home(path)
    if not path.is_file():
        raise ParameterError(f"There is no model file at {path}. Check the path.")
    if path.suffix.lower() == ".onnx":
        raise ParameterError(
            f"{path} is an exported graph. Give the .inion file that it came from."
        )
    with wrap_corruption_errors(path):
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            header = json.loads(metadata["inion"])
            check_format(path, header["format"])
            tensors = {name: file.get_tensor(name) for name in sorted(file.keys())}
        if metadata["sha256"] != _compute_checksum(metadata["inion"], tensors):
            raise ValueError("its checksum does not match")
        kind = header["kind"]
        content = json.loads(
            metadata["inion"],
            object_hook=lambda node: tensors[node[_TENSOR_KEY]] if _TENSOR_KEY in node else node,
        )["content"]
        content = migrate_file(header["format"], kind, content)
    if kind not in kinds:
        raise ParameterError(
            f"{path} is of the kind '{kind}', but '{' or '.join(kinds)}' is needed here. "
            "`inion fit` writes a decoder, and `inion pretrain` an encoder."
        )
    return kind, content


@contextmanager
def wrap_corruption_errors(path: str | Path) -> Iterator[None]:
    """Raise `CorruptFileError`, naming `path`, if the block finds incomplete or invalid content."""
    try:
        yield
    except InionError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise make_corrupt_model_error(path, error) from error


def make_corrupt_model_error(path: str | Path, cause: Exception) -> InionError:
    detail = f"it lacks {cause}" if isinstance(cause, KeyError) else cause
    return CorruptFileError(
        f"{path} is damaged or is not an Inion model file ({detail}). "
        "Restore it from a copy, or make it again."
    )


def check_format(path: str | Path, version: int) -> None:
    if version > FORMAT:
        raise InionError(
            f"{path} has format {version}, but this version of Inion reads formats up to {FORMAT}. "
            "Upgrade Inion to open this newer file."
        )


def _compute_checksum(header: str, tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in tensors.items():
        digest.update(f"{name} {tensor.dtype.name} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
