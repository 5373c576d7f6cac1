"""Discovery of sidecar files, which hold a recording's events or channel metadata."""

import re
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from string import ascii_lowercase
from unicodedata import normalize

from inion.core.errors import DataError, ParameterError, format_list
from inion.io.contents import FileContents, ReadOptions
from inion.io.discovery.channel_tables import apply_channel_table
from inion.io.discovery.event_files import read_event_file
from inion.io.discovery.sources import is_macos_metadata, is_only_recording
from inion.io.discovery.subjects import normalise_path
from inion.io.events.markers import format_replaced_events_warning, is_event
from inion.io.files.checks import add_file_context
from inion.io.files.paths import expand_home, sanitize_file_name

_SIDECAR_PATTERN = re.compile(
    r"(.*?)(?:[-_. ]?(?:eve\.fif(?:\.gz)?|(?<=[-_])eve\.txt|annot\.fif"
    r"|(?:events?|markers?|annotations)\.(?:[tc]sv|txt|xlsx)"
    r"|(?:hypno?(?:gram)?|sleepscoring)\.(?:edf|[tc]sv|txt)|channels\.tsv)|\.eve)",
    re.I,
)
_MTIME_RESOLUTION_SECONDS = 3.0  # within which a directory may change without a new mtime


def add_sidecars(contents: FileContents, path: Path | None, options: ReadOptions) -> None:
    """Apply the channel table and the event file. `path` is None unless the source is a file."""
    if path and (channels_path := _find_bids_sidecar(path, "channels.tsv")):
        with add_file_context(channels_path):
            apply_channel_table(contents, channels_path)
    if contents.epoch_events is not None:
        if options.events_file:
            contents.warnings.append(
                "Epochs keep their embedded labels; `events_file` is not used."
            )
        return
    explicit_path = expand_home(options.events_file) if options.events_file else None
    if events_path := explicit_path or (path and _find_event_file(path)):
        with add_file_context(f"{events_path.name}, the events of {contents.origin.name}"):
            annotations = read_event_file(events_path, contents, options)
            if explicit_path and not annotations:
                raise DataError(
                    "It holds no events. Add one row per event, with an onset and a label.",
                    parameter="events_file",
                )
        if any(map(is_event, annotations)) and not options.markers:
            _drop_embedded_events(contents, sanitize_file_name(events_path.name))
        contents.annotations += annotations


def _drop_embedded_events(contents: FileContents, name: str) -> None:
    """Drop the events that the file `name` replaces, keeping boundaries and bad spans."""
    if any(map(is_event, contents.annotations)):
        contents.warnings.append(format_replaced_events_warning(name))
    contents.events_file = name
    contents.annotations = [
        annotation for annotation in contents.annotations if not is_event(annotation)
    ]


def _find_event_file(path: Path) -> Path | None:
    stem = _normalise_file_name(path.name).removesuffix(".gz").rpartition(".")[0]
    stems = {stem, re.sub(r"[-_](raw|eeg|exg|psg)$", "", stem)}
    if re.fullmatch(r"s[ct]\d{4}\w\w-psg", stem):  # Sleep-EDF adds the scorer's initial
        stems |= {stem[:7] + initial for initial in ascii_lowercase}
    names = _list_event_files(path.parent, stems)
    if not names and (bids_path := _find_bids_sidecar(path, "events.tsv")):
        return bids_path
    if (
        not names
        and (generic_names := _list_event_files(path.parent, {""}))
        and is_only_recording(path)
    ):
        names = generic_names
    if len(names) > 1:
        raise ParameterError(
            f"Its events may be in any of {format_list(names)}. Choose one with `events_file`.",
            parameter="events_file",
        )
    return path.with_name(names[0]) if names else None


def _list_event_files(directory: Path, stems: set[str]) -> list[str]:
    sidecars = _list_sidecars(directory)
    names = [name for stem in stems for name in sidecars.get(stem, ())]
    return sorted(name for name in names if not name.lower().endswith("channels.tsv"))


def _find_bids_sidecar(path: Path, suffix: str) -> Path | None:
    """Return the nearest file with a subset of the recording's entities (BIDS inheritance)."""
    if not path.name.startswith("sub-") or "_" not in path.name:
        return None
    entities = set(_normalise_file_name(path.name).split("_")[:-1])
    for directory in _list_bids_ancestors(path):
        sidecars = _list_sidecars(directory)
        stems = [stem for stem in sidecars if set(stem.split("_")) <= entities]
        if names := [name for stem in stems for name in sidecars[stem] if name.endswith(suffix)]:
            return directory / max(names, key=len)
    return None


def _list_bids_ancestors(path: Path) -> Sequence[Path]:
    """Return the directories up to the BIDS root, or outside a BIDS tree only the parent."""
    directories = normalise_path(path).parents[:4]
    for depth, directory in enumerate(directories, 1):
        if (directory / "dataset_description.json").is_file():
            return directories[:depth]
    return directories[:1]


def _normalise_file_name(name: str) -> str:
    """Return `name` in lower case and NFC, as macOS may store an accent decomposed."""
    return normalize("NFC", name).lower()


def _list_sidecars(directory: Path) -> dict[str, list[str]]:
    """Return the sidecar names in `directory` by recording stem.

    The listing is cached only while the mtime is unchanged, and then briefly, as FAT and network
    file systems do not always update it.
    """
    mtime, now = directory.stat().st_mtime, time.time()
    is_stable = now - mtime > _MTIME_RESOLUTION_SECONDS
    return _index_sidecars(
        directory.absolute(), (mtime, now // _MTIME_RESOLUTION_SECONDS if is_stable else object())
    )


@lru_cache(maxsize=16)
def _index_sidecars(directory: Path, version: object) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    names = (path.name for path in directory.iterdir() if not is_macos_metadata(path))
    for match in filter(None, map(_SIDECAR_PATTERN.fullmatch, names)):
        index.setdefault(_normalise_file_name(match[1]), []).append(match[0])
    return index
