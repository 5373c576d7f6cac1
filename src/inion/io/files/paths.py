"""Path expansion, and file names in legacy encodings."""

import os
from pathlib import Path

from inion.io.files.text import decode_text


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand ~. An unknown ~name is kept, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def sanitize_file_name(name: str) -> str:
    """Return a file name as printable text, even if its bytes are not UTF-8."""
    return name if name.isprintable() else decode_text(os.fsencode(name))
