"""Expansion of paths, directories, lists and data set names into single sources."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from inion.core.errors import DataError, InionError, ParameterError, format_list
from inion.io.files.paths import expand_home
from inion.io.readers import vendors
from inion.io.readers.moabb_datasets import list_moabb_subjects, resolve_moabb_subjects
from inion.io.readers.text_layout import is_text_recording

log = logging.getLogger("inion")

ErrorCallback = Callable[[str, InionError], None]

# By file extension: the module of `inion.io.readers`, and its reader function.
READERS_BY_SUFFIX = {
    ".edf": ("edf", "open_edf"),
    ".bdf": ("edf", "open_edf"),
    ".rec": ("edf", "open_edf"),
    ".fif": ("mne_files", "open_fif"),
    ".fif.gz": ("mne_files", "open_fif"),
    ".vhdr": ("mne_files", "open_brainvision"),
    ".set": ("mne_files", "open_eeglab"),
    ".gdf": ("mne_files", "open_gdf"),
    ".nedf": ("nedf", "open_nedf"),
    ".xdf": ("xdf", "open_xdf"),
    ".csv": ("delimited", "open_delimited"),
    ".tsv": ("delimited", "open_delimited"),
    ".txt": ("delimited", "open_delimited"),
    ".easy": ("delimited", "open_delimited"),
    ".mat": ("array_files", "open_arrays"),
    ".npz": ("array_files", "open_arrays"),
    ".npy": ("array_files", "open_arrays"),
} | dict.fromkeys(vendors.READERS, ("vendors", "open_vendor"))
_TEXT_SUFFIXES, ARRAY_SUFFIXES = (".csv", ".tsv", ".txt"), (".mat", ".npz", ".npy")
_REPORTED_SUFFIXES = (*READERS_BY_SUFFIX, ".trc")  # may hold EEG
# The extension of a multi-file recording's header, and those of its other files.
_COMPANION_SUFFIXES = {
    ".vhdr": ".eeg .vmrk .dat",
    ".ahdr": ".eeg .amrk",
    ".set": ".fdt",
    ".easy": ".info",
    ".nedf": ".info",
    ".lay": ".dat",
    ".data": ".head",
    ".eeg": ".pnt .log .21e .evt",
    ".cnt": ".evt .seg .trg",
    ".dat": ".dap .rs3 .cef .ceo",
    "": ".dpa .dpo .cef .ceo",  # Curry's run.cdt.dpa
}
_SKIPPED_DIRECTORIES = ("derivatives", "sourcedata", "code", "stimuli", "phenotype", "__MACOSX")
_MOABB_NAME_PATTERN = re.compile(
    r"moabb:(.*)|((?:[A-Z][A-Za-z]+\d{4}\w*|FakeDataset)(?::[\d,-]+)?)"
)
_SIDECAR_PATTERN = re.compile(
    r".*[-_.](eve|annot|ave|cov|ica|fwd|inv|trans|proj|src|bem)\.fif(\.gz)?|.*\.(json|md|inion)"
    r"|.*_split-0*([2-9]|[1-9]\d+)_.*\.fif|(.*[-_. ])?(events?|eve|markers|annotations|channels"
    r"|electrodes|scans|sessions|participants|stimuli|expected|decisions|readme|licen[cs]e|changes"
    r"|physio|beh|hypno?(gram)?|sleepscoring)\.(csv|tsv|txt)",
    re.I,
)
# The other files of a set such as Mentalab Explore's rec_ExG.csv, rec_ORN.csv and rec_Marker.csv.
_AUXILIARY = re.compile(
    r"(.+[-_])(?:orn|meta(?:data)?|markers?|acc(?:el)?|gyro?|imu|motion|ppg|imp(?:edances?)?)\.\w+",
    re.I,
)
_EEG_SUFFIXES = [
    f"{tag}{suffix}"
    for tag in ("ExG", "EXG", "exg", "EEG", "eeg")
    for suffix in (*_TEXT_SUFFIXES, ".edf", ".bdf")
]
_HYPNOGRAM_PATTERN = re.compile(r".*(hypnogram|sleepscoring|[-_.]hypno?)\.edf", re.I)


def get_suffix(path: Path) -> str:
    name = path.name.lower()
    return ".fif.gz" if name.endswith(".fif.gz") else path.suffix.lower()


def is_macos_metadata(path: Path) -> bool:
    """Return whether `path` is an AppleDouble file, or their directory in a ZIP archive."""
    return path.name.startswith("._") or path.name in ("__MACOSX", ".DS_Store")


def is_edf(path: Path) -> bool:
    return READERS_BY_SUFFIX.get(get_suffix(path)) == READERS_BY_SUFFIX[".edf"]


def find_sources(data: Any) -> list[Any]:
    """Expand lists and directories into single sources for `read`, without loading any."""
    sources = expand_sources(data)
    return [source for source in sources if not _is_hypnogram(source)] or sources


def _is_hypnogram(source: Any) -> bool:
    return isinstance(source, Path) and bool(_HYPNOGRAM_PATTERN.fullmatch(source.name))


def _raise_error(name: str, error: InionError) -> None:
    raise error


def expand_sources(data: Any, on_error: ErrorCallback = _raise_error) -> list[Any]:
    """Return the sources, including EDF hypnograms. `on_error` receives each unresolved name."""
    if isinstance(data, str | os.PathLike):
        try:
            return _resolve_source_name(data, on_error)
        except InionError as error:
            on_error(os.fspath(data), error)
            return []
    if hasattr(data, "subject_list"):
        return list_moabb_subjects(data)
    if getattr(data, "dtype", None) == "object":  # a scikit-learn fold of paths or Epochs
        data = list(data)
    if not isinstance(data, list | tuple) or (data and _is_trial(data[0])):
        return [data]
    items = _drop_companion_files(data) or data
    return [source for item in items for source in expand_sources(item, on_error)]


def _drop_companion_files(items: Sequence[Any]) -> list[Any]:
    """Drop the sidecars and data files that a shell wildcard lists with a recording's header."""
    paths = [Path(item) if isinstance(item, str | os.PathLike) else None for item in items]
    files = {path for path in paths if path and path.is_file()}
    companions = {path for path in files if _is_companion_file(path, files)}
    companions |= {path for path in paths if path and is_macos_metadata(path)}
    return [item for item, path in zip(items, paths, strict=True) if path not in companions]


def _is_trial(item: Any) -> bool:
    """Return whether a list that starts with `item` is one array, with one item per trial."""
    if isinstance(item, list | tuple):
        return bool(item) and (isinstance(item[0], int | float) or _is_trial(item[0]))
    return getattr(item, "ndim", None) in (1, 2)


def _list_header_candidates(path: Path) -> list[Path]:
    """Return the possible header files of the multi-file recording that `path` belongs to."""
    suffixes = [
        header
        for header, others in _COMPANION_SUFFIXES.items()
        if get_suffix(path) in others.split()
    ]
    return [
        path.with_suffix(case(header)) for header in suffixes for case in (str.lower, str.upper)
    ]


def _is_companion_file(path: Path, others: set[Path]) -> bool:
    if others.intersection(_list_header_candidates(path)):
        return True
    auxiliary = _AUXILIARY.fullmatch(path.name)
    if auxiliary and any(path.with_name(auxiliary[1] + end) in others for end in _EEG_SUFFIXES):
        if get_suffix(path) in _TEXT_SUFFIXES:
            return not is_text_recording(path, by_electrodes=True)
        return path.stem.endswith("ORN")  # rest_motion.edf may be EEG of another condition
    if _SIDECAR_PATTERN.fullmatch(path.name):  # but eeg_with_markers.csv may be a recording
        return not (
            get_suffix(path) in _TEXT_SUFFIXES and is_text_recording(path, by_electrodes=True)
        )
    numbered = re.fullmatch(r"(.*)-\d+\.fif", path.name)
    first_part = path.with_name(f"{numbered[1]}.fif") if numbered else None
    return first_part in others and _is_split_fif(first_part)


def _is_split_fif(path: Path) -> bool:
    """Return whether `path` ends with the name of its next part, as MNE's split files do."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1024, 0))
        return f"{path.stem}-1.fif".encode("latin-1", "replace") in file.read()


def _resolve_source_name(name: str | os.PathLike[str], on_error: ErrorCallback) -> list[Any]:
    path = expand_home(name)
    if is_macos_metadata(path):
        raise ParameterError(
            f"{path} is macOS metadata, not a recording. Pass the recording itself."
        )
    if os.fspath(name) and path.is_dir():
        if get_suffix(path) in vendors.DIRECTORY_SUFFIXES:
            return [path]
        paths = list(_walk_directory(path, on_error))
        if not paths:
            raise DataError(
                f"The directory {path} holds no recordings. Pass files that end in "
                f"{format_list(READERS_BY_SUFFIX, 40)}, or a directory of them."
            )
        return paths
    if not path.exists() and (dataset := _MOABB_NAME_PATTERN.fullmatch(os.fspath(name))):
        return resolve_moabb_subjects(dataset[1] or dataset[2])
    if not path.is_file():
        raise ParameterError(f"There is no file or directory {os.fspath(name)!r}. Check the path.")
    return [next((header for header in _list_header_candidates(path) if header.is_file()), path)]


def _walk_directory(root: Path, on_error: ErrorCallback) -> Iterator[Path]:
    visited = set()
    for directory, subdirectories, names in os.walk(
        root, onerror=partial(_report_unreadable_directory, on_error), followlinks=True
    ):
        if (resolved := Path(directory).resolve()) in visited:  # a symbolic link cycle or alias
            subdirectories.clear()
            continue
        visited.add(resolved)
        skipped = _SKIPPED_DIRECTORIES if "dataset_description.json" in names else ("__MACOSX",)
        included = [name for name in subdirectories if name[0] not in ".$" and name not in skipped]
        recording_directories = [
            name for name in included if get_suffix(Path(name)) in vendors.DIRECTORY_SUFFIXES
        ]
        subdirectories[:] = sorted(
            set(included) - set(recording_directories), key=_make_natural_sort_key
        )
        paths = _list_candidate_files(Path(directory), names + recording_directories)
        recordings = _filter_recordings(paths)
        if unread := sorted(
            path for path in paths - set(recordings) if get_suffix(path) in _REPORTED_SUFFIXES
        ):
            log.info("Not read as recordings: %s.", format_list(unread, 4))
        yield from recordings


def _report_unreadable_directory(on_error: ErrorCallback, error: OSError) -> None:
    """Report `error`, as skipping the directory could drop a subject, unless it is a system one."""
    if Path(error.filename).name not in ("lost+found", "System Volume Information"):
        cause = f"Cannot read the directory {error.filename}: {error.strerror}."
        advice = "Check its permissions, or pass the other directories."
        on_error(error.filename, DataError(f"{cause} {advice}"))


def is_only_recording(path: Path) -> bool:
    """Return whether `path` is the only recording in its directory."""
    paths = _list_candidate_files(path.parent, [other.name for other in path.parent.iterdir()])
    recordings = [other for other in _filter_recordings(paths) if not _is_hypnogram(other)]
    return len(recordings) == 1 and path.samefile(recordings[0])


def _make_natural_sort_key(name: str) -> list[Any]:
    """Return a sort key that orders run2 before run10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _list_candidate_files(directory: Path, names: list[str]) -> set[Path]:
    paths = {directory / name for name in names if name[0] not in ".~"}
    return {path for path in paths if not _is_companion_file(path, paths)}


def _filter_recordings(candidates: set[Path]) -> list[Path]:
    paths = [
        p for p in candidates if get_suffix(p) in READERS_BY_SUFFIX and vendors.is_recording(p)
    ]
    paths = [
        path for path in paths if get_suffix(path) not in _TEXT_SUFFIXES or is_text_recording(path)
    ]
    # Neuroelectrics' software saves one recording in up to three formats.
    easy_stems = {path.stem for path in paths if get_suffix(path) == ".easy"}
    paths = [p for p in paths if p.stem not in easy_stems or get_suffix(p) not in (".nedf", ".edf")]
    # If there are other recordings, array files are results or stimulus logs.
    paths = [path for path in paths if get_suffix(path) not in ARRAY_SUFFIXES] or paths
    return sorted(paths, key=lambda path: _make_natural_sort_key(path.name))
