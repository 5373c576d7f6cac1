"""Subject, session and run IDs from paths, their matching across files, and `participants.tsv`."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

from inion.core.errors import DataError, format_list
from inion.core.recording import Origin
from inion.io.events.labels import normalise_label
from inion.io.files.checks import add_file_context
from inion.io.files.origin_columns import COLUMN_PATTERNS
from inion.io.files.text import extract_named_rows, is_blank, normalise_heading, read_grid

_WORD_START = r"(?<![a-z0-9])"
_ORIGIN_PATTERNS = {
    "subject": rf"{_WORD_START}(?:sub-([a-z0-9]+)"
    r"|(?:subject|subj|sub|participant|patient)[ _-]?(\d+))",
    "session": r"(?<![a-z])(?:ses-([a-z0-9]+)|(?:session|sess|ses|visit|day|night)[ _-]?(\d+))",
    "run": r"(?<![a-z])(?:run-([a-z0-9]+)|run[ _]?(\d+))",
}
# The start of file names in public data sets.
_PUBLIC_DATASET_PATTERNS = (
    r"S(?P<subject>\d{3})R(?P<run>\d\d)",  # PhysioNet's S001R04
    r"(?P<subject>S[CT][47]\d\d)(?P<session>\d)[A-Z]",  # Sleep-EDF's SC4001E0
    r"(?P<subject>A0\d)(?P<session>[TE])$",  # BCI Competition IV: A01T
    r"(?P<subject>B0\d)(?P<session>0\d)[TE]$",  # and B0101T
)
# A group and a number, as in HC01 or control_7; before "visit", any letters are a group.
_CLINICAL_GROUPS = (
    "hc|ctr?l|controls?|healthy|pd|ad|mci|ftd|scz|sz|mdd|adhd|asd|ocd|ptsd|als|ms|tbi|pat"
)
_CLINICAL_ID_PATTERN = (
    rf"((?:{_CLINICAL_GROUPS})|[a-z]{{1,12}}(?=[ _-]?\d+[ _-]*visit))[ _-]?"
    r"(?!20\d\d)(\d{1,4})(?![\d.]|ms|hz)"  # no year, time or frequency
)
_ORIGIN_SEARCH_DEPTH = 3  # sub-01/ses-01/eeg/
_PARTICIPANTS_FILE_NAMES = tuple(f"participants.{end}" for end in ("tsv", "csv", "xlsx", "txt"))
_PARTICIPANTS_SEARCH_DEPTH = 4  # root/sub-01/ses-01/eeg/
_PARTICIPANT_ID_PATTERNS = f"participant id | {COLUMN_PATTERNS['subject']}"


def normalise_path(path: Path) -> Path:
    """Return `path` absolute and without "..". Links are not resolved, as their names hold IDs."""
    path = path.absolute()
    return Path(os.path.normpath(path)) if ".." in path.parts else path


@lru_cache(maxsize=64)  # Epochs that are decoded one by one share their file
def infer_origin(path: Path, name: str) -> Origin:
    """Parse the subject, session and run from the file's name and its parent directories."""
    directories = [directory.name for directory in normalise_path(path).parents][
        :_ORIGIN_SEARCH_DEPTH
    ]
    ids = _parse_short_ids(path.stem, directories[:2])
    for part in (*reversed(directories[:2]), path.stem):
        if "subject" not in ids and (match := re.match(_CLINICAL_ID_PATTERN, part, re.I)):
            ids["subject"] = match[1].upper() + match[2]
    for pattern in _PUBLIC_DATASET_PATTERNS:
        if match := re.match(pattern, path.stem):
            ids = match.groupdict()
    for field, pattern in _ORIGIN_PATTERNS.items():
        matches = (re.search(pattern, part, re.I) for part in (path.stem, *directories))
        if match := next(filter(None, matches), None):
            ids[field] = match[1] or match[2]
    subject, session, run = (ids.get(key, "") for key in ("subject", "session", "run"))
    return Origin(name, subject, session, run, path=str(normalise_path(path)))


def _parse_short_ids(stem: str, directories: list[str]) -> dict[str, str]:
    """Parse S07 or P07 (not P300) as the subject, and a second such ID as the session."""
    pattern = r"(?:S(\d{1,3})|P(0\d\d|\d\d?))(?!\d)"
    matches = [re.match(pattern, part) for part in (*reversed(directories), stem.upper())]
    numbers = dict.fromkeys(match[1] or match[2] for match in matches if match)
    return dict(zip(("subject", "session"), numbers, strict=False))


def find_participants_file(origin: Origin) -> Path | None:
    """Return the nearest participants table in the recording's parent directories."""
    directories = Path(origin.path).parents[:_PARTICIPANTS_SEARCH_DEPTH] if origin.path else ()
    paths = (directory / name for directory in directories for name in _PARTICIPANTS_FILE_NAMES)
    return next(filter(Path.is_file, paths), None)


def read_participants(path: Path, column: str) -> dict[str, str]:
    """Return each subject key's value in `column`, or "" where it is missing."""
    with add_file_context(path):
        grid = read_grid(path)
        patterns = {
            "participant_id": _PARTICIPANT_ID_PATTERNS,
            "value": re.escape(normalise_heading(column)),
        }
        headings, rows = extract_named_rows(grid, patterns, ["participant_id"])
        if "value" not in headings:
            header = next(
                row for row in grid if headings["participant_id"] in map(normalise_heading, row)
            )
            raise DataError(
                f"It has no column {column!r}. Choose one of: {format_list(header, 30)}."
            )
        values: dict[str, str] = {}
        for row in rows.values():
            name, value = row["participant_id"], row["value"].rstrip(".")
            value = "" if is_blank(value) and value.casefold() != "none" else value
            if name and normalise_label(
                values.setdefault(get_subject_key(name), value)
            ) != normalise_label(value):
                raise DataError(f"It lists {name} twice, with different values. Keep one row.")
    return values


def match_participant(origin: Origin, subject_keys: Collection[str]) -> str:
    """Return the key that matches the recording's subject or a file name prefix, or ""."""
    stem = Path(origin.path).stem
    prefixes = [stem[: match.start()] for match in re.finditer(r"[-_ .]|$", stem)]
    names = [*reversed(prefixes), origin.subject, Path(origin.path).parent.name]
    return next((key for key in map(get_subject_key, names) if key and key in subject_keys), "")


def assign_subject_ids(origins: Sequence[Origin], montages: Sequence[Collection[str]]) -> list[str]:
    """Return each recording's subject ID, or "" where it has none.

    sub-1 and sub-01 are one subject unless they belong to different data sets: directories that
    either have different channels or each have a participants table.
    """
    seen: dict[str, list[tuple[Path, set[str], str]]] = defaultdict(list)
    names = []
    for origin, channels in zip(origins, map(set, montages), strict=True):
        directory, entries = _find_dataset_root(origin), seen[get_subject_key(origin.subject)]
        matches = (
            other_name
            for other, other_channels, other_name in entries
            if not _are_different_datasets(directory, other, channels, other_channels)
        )
        name = next(matches, None) if origin.subject else ""
        if name is None:
            name = f"{directory.name}/{origin.subject}" if entries else origin.subject
            name += "'" * sum(used_name.rstrip("'") == name for *_, used_name in entries)
            entries.append((directory, channels, name))
        names.append(name)
    return names


def get_subject_key(name: str) -> str:
    """Return the key by which subject IDs match: `sub-01`, `01` and `1` are equal."""
    return normalise_label(re.sub(r"(?i)^sub-", "", name))


def _find_dataset_root(origin: Origin) -> Path:
    """Return the nearest directory that is not named after a subject, a session or the modality."""
    for directory in Path(origin.path).parents[:_PARTICIPANTS_SEARCH_DEPTH] if origin.path else ():
        parsed = infer_origin(Path("/", f"{directory.name}.edf"), "")
        if not (parsed.subject or parsed.session or directory.name.lower() == "eeg"):
            return directory
    return Path()


def _are_different_datasets(
    first: Path, second: Path, channels: set[str], other_channels: set[str]
) -> bool:
    if first == second or Path() in (first, second):
        return False
    has_table = (
        any((directory / name).is_file() for name in _PARTICIPANTS_FILE_NAMES)
        for directory in (first, second)
    )
    return len(channels & other_channels) < 0.8 * len(channels | other_channels) or all(has_table)
