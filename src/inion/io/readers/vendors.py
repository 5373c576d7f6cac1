"""Vendors' native formats, most of which MNE reads."""

import re
from pathlib import Path

from inion.core.errors import DataError, import_optional
from inion.io.contents import FileContents, ReadOptions

# File suffix: the name of MNE's reader, and the package that it needs.
READERS = {
    ".cnt": ("cnt", ""),
    ".mff": ("egi", "mffpy"),
    ".raw": ("egi", ""),
    ".egi": ("egi", ""),
    ".cdt": ("curry", "curryreader"),
    ".dat": ("curry", "curryreader"),
    ".eeg": ("nihon", ""),
    ".data": ("nicolet", ""),
    ".lay": ("persyst", ""),
    ".nxe": ("eximia", ""),
    ".mefd": ("mef", ""),
    ".ahdr": ("brainvision", ""),
    ".ds": ("ctf", ""),
    ".con": ("kit", ""),
    ".sqd": ("kit", ""),
} | {f".ns{number}": ("nsx", "") for number in range(1, 7)}
DIRECTORY_SUFFIXES = (".mff", ".mefd", ".ds")
_READER_OPTIONS: dict[str, dict[str, object]] = {"nicolet": {"ch_type": "eeg"}}
_BCI2000_SIGNATURE = re.compile(rb"BCI2000V=|HeaderLen=")
# Suffixes that many programs use, and what identifies such a file as a recording.
_SUFFIX_REQUIREMENTS = {
    ".dat": "a BCI2000 header, or a Curry .dap, BrainVision .vhdr or Persyst .lay file beside it",
    ".data": "Nicolet's .head file beside it",
    ".eeg": "a Nihon Kohden header, or BrainVision's .vhdr file beside it",
    ".raw": "the header of EGI's simple binary format",
}


def is_recording(path: Path) -> bool:
    """Return False for another program's file with one of the ambiguous suffixes."""
    if (suffix := path.suffix.lower()) not in _SUFFIX_REQUIREMENTS or not path.is_file():
        return True
    try:
        signature = _read_signature(path)
    except OSError:
        return True  # opening it will give the cause
    return bool(
        {
            ".dat": _BCI2000_SIGNATURE.match(signature) or path.with_suffix(".dap").exists(),
            ".data": path.with_suffix(".head").exists(),
            ".eeg": re.match(rb"(EEG|QI|DAE)-\d", signature),
            ".raw": re.match(rb"\0\0\0[\2-\7]", signature),
        }[suffix]
    )


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def open_vendor(path: Path, options: ReadOptions) -> list[FileContents]:
    import mne

    from inion.io.readers.bci2000 import read_bci2000
    from inion.io.readers.mne_files import call_reader, trim_to_readable

    suffix = path.suffix.lower()
    if not is_recording(path):
        raise DataError(
            f"A {suffix} file needs {_SUFFIX_REQUIREMENTS[suffix]}. Copy all its files."
        )
    name, package = READERS[suffix]
    if suffix == ".cnt" and _read_signature(path)[:4] in (b"RIFF", b"RF64"):
        name, package = "ant", "antio"
    elif suffix == ".dat" and _BCI2000_SIGNATURE.match(_read_signature(path)):
        return [read_bci2000(path, options)]
    if package:
        import_optional(package, extra="formats")
    raw = call_reader(getattr(mne.io, f"read_raw_{name}"), path, **_READER_OPTIONS.get(name, {}))
    contents = trim_to_readable(raw)
    if name == "egi":  # each event type has a binary channel as well as annotations
        contents.uses_triggers = not contents.annotations
    return [contents]
