"""Output files: overwrite protection, atomic writes, and CSV without formula injection."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from inion.core.errors import InionError, ParameterError
from inion.io.files.paths import expand_home
from inion.io.files.text import FORMULA_PATTERN

if TYPE_CHECKING:
    import pandas as pd

# Characters kept of the name, each up to 4 bytes. Writers choose a format by the suffix.
_TEMPORARY_SUFFIX_LENGTH = 48
# The leading bytes of each kind of output. A file is replaced only by one of its own kind.
_SIGNATURES = {
    "decoder": rb'.{8}\{"__metadata__".{,150}"kind\\": \\"decoder',
    "encoder": rb'.{8}\{"__metadata__".{,150}"kind\\": \\"encoder',
    "ONNX graph": rb"\x08.\x12.(inion|onnx\.quantize)",
    "table of decisions": rb"[^\n]*predicted\W+confidence",
    "table of scores": rb"[^\n]*method\W+window\W+calibration",
    "file of embeddings": rb"PK\x03\x04.{26}embeddings\.npy",
    "record of an evaluation": rb'\{\s*"conclusion"',
    "report": rb"<!doctype html>.{,500}<title>Inion",
    "plot": rb"\x89PNG|%PDF|<\?xml.{,500}<svg",
    "file of decoded annotations": rb"# MNE-Annotations\n# Decoded by Inion",
    "speller result": rb'\{\s*"typed"',
    "new recording": rb"(?!)",
}


def check_writable(path: str | Path, kind: str, inputs: Iterable[str | Path | None] = ()) -> None:
    """Raise unless `path` is writable, is no input, and is new or an earlier output of `kind`.

    Files are compared by identity, since Windows and macOS match names in any letter case.
    """
    target = _resolve_path(path)
    sources = [_resolve_path(source) for source in inputs if source]
    existing = [source for source in sources if source.exists()]
    if target in sources or (target.is_file() and any(map(target.samefile, existing))):
        raise ParameterError(f"Writing {path} would destroy an input. Choose a new name.")
    if target.is_file() and not _is_empty_or_same_kind(kind, target):
        raise ParameterError(
            f"{path} exists and is no {kind}, so writing there would destroy it. Choose a new "
            "name, or delete that file first."
        )
    _check_replaceable(expand_home(path))
    try:  # on Windows, os.access reports every directory as writable
        (temporary_path := _make_temporary_path(target)).touch()
        temporary_path.unlink()
    except OSError as error:
        raise ParameterError(
            f"Cannot write {path}: its directory is missing or read-only ({error.strerror}). "
            "Choose another path."
        ) from error


def _resolve_path(path: str | Path) -> Path:
    target = Path(os.path.realpath(expand_home(path)))
    if target.is_symlink():
        raise ParameterError(f"{path} is a link that leads back to itself. Choose another name.")
    return target


def _make_temporary_path(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex[:12]}-{target.name[-_TEMPORARY_SUFFIX_LENGTH:]}")


def _is_empty_or_same_kind(kind: str, path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(1024)
    return not header or bool(re.match(_SIGNATURES[kind], header, re.DOTALL))


def _check_replaceable(path: Path) -> None:
    """Raise for a device or a read-only file, which a rename would replace regardless."""
    if path.exists() and not path.is_file():
        kind = "a directory" if path.is_dir() else "a device or pipe"
        raise ParameterError(f"{path} is {kind}, but a file name is needed.")
    if path.exists() and not os.access(path, os.W_OK):
        raise ParameterError(f"{path} is read-only. Choose a new name.")


def _suggest_write_remedy(error: OSError) -> str:
    is_locked = isinstance(error, PermissionError)  # Windows does not replace an open file
    return "Close any program that has it open" if is_locked else "Free some space"


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    _check_replaceable(expand_home(path))
    target = _resolve_path(path)  # preserves a symbolic link
    temporary_path = _make_temporary_path(target)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # there may be no old file, and FAT and some shares have no modes
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        raise InionError(
            f"Cannot write {path}: {error.strerror or error}. {_suggest_write_remedy(error)} or "
            "choose another path; no existing file was changed."
        ) from error
    finally:
        with suppress(OSError):  # a read-only file system raises even if the file does not exist
            temporary_path.unlink()


def format_csv(table: "pd.DataFrame") -> str:
    escaped = table.map(_escape_formula).rename(columns=_escape_formula)
    return escaped.to_csv(index=False, lineterminator="\n", float_format="%.10g")


def write_csv(table: "pd.DataFrame", path: str | Path) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(format_csv(table), encoding="utf-8", newline="")


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA_PATTERN.match(value) else value
