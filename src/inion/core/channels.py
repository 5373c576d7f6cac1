"""Canonical channel names, matching between montages, and template electrode positions."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from inion.core.errors import DataError, format_list
from inion.core.recording import Array

EAR_SITES = frozenset({"A1", "A2", "M1", "M2"})

_SITE_ROWS = "Fp AFp AF AFF F FFT FFC FT FC FTT FCC T C TTP CCP TP CP TPP CPP P PPO PO POO O OI I"
_SITE_COLUMNS = ["z", *(f"{number}{half}" for number in range(1, 11) for half in ("", "h"))]
_SITES = [row + column for row in _SITE_ROWS.split() for column in _SITE_COLUMNS] + [
    "Nz",
    *EAR_SITES,
]
_CANONICAL_SPELLING = {site.upper(): site for site in _SITES}
_CANONICAL_SPELLING |= {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}
_CANONICAL_SPELLING |= {"0Z": "Oz"} | {f"P0{n.upper()}": f"PO{n}" for n in "z3478"}  # 0 typed for O

_UNIT_PATTERN = re.compile(
    r"[\s_]*[(\[]\s*([munµμ]?V|(?:micro|milli)?volts?)\s*[)\]]$|[\s_]([muµμ]V)$", re.I
)
_PREFIX_PATTERN = re.compile(r"^(?:(?:EEG|POL|RAW)[\s._:-]*)+(?=\(?[a-z])", re.I)
_REFERENCE_PATTERN = re.compile(
    r"REF\d?|LE|RE|AVG?|AVE|AR|CAR|CMS|COM|GND|G[12]|ORG|EEG|A1\+?A2|M1\+?M2|A12|\d+"
)


_REFERENCE_TYPE_PATTERNS = {
    "average": r"AVG?|AVE|C?AR",
    "linked ears": r"LE|[AM]1\+?[AM]2|[AM]2\+?[AM]1|A12",
    "A1": r"[AM]1",
    "A2": r"[AM]2",
}
# Names that only a lettered montage has; the 10-05 system has no C7 and no column 11.
_LETTERED_MONTAGE_SIGNATURES = [{"A3", "B1"}, {"A3", "A4", "A5"}, {"C6", "C7", "C8"}]
_LETTERED_MONTAGE_SIGNATURES += [{f"{row}10", f"{row}11", f"{row}12"} for row in "ACFOPT"]
LETTERED_MONTAGE_SUFFIX = " (cap)"  # distinguishes a lettered name from the 10-20 site
_LETTERED_NAME_PATTERN = re.compile(r"[A-Z]\d+")


def split_unit(label: str) -> tuple[str, str]:
    """Split a label into its name and unit: 'Oz (uV)' gives ('Oz', 'uV')."""
    match = _UNIT_PATTERN.search(label)
    return (label[: match.start()], match[1] or match[2]) if match else (label, "")


@lru_cache(maxsize=4096)
def _tokenize_label(label: str) -> tuple[str, ...]:
    stripped = _PREFIX_PATTERN.sub("", split_unit(label.strip(" \0'\""))[0]).upper()
    return tuple(re.findall(r"[^\s._:/()\[\]#–-]+", stripped)) or ("",)


@lru_cache(maxsize=4096)
def parse_electrodes(label: str) -> tuple[str, ...]:
    """Return the 10-05 sites of a label: one, two for a bipolar channel, or none."""
    first, *suffixes = _tokenize_label(label)
    if first not in _CANONICAL_SPELLING:
        return ()
    suffixes = [part for part in suffixes if not _REFERENCE_PATTERN.fullmatch(part)]
    if len(suffixes) > 1 and EAR_SITES.issuperset(suffixes):  # linked ears
        suffixes = []
    if len(suffixes) > 1 or (suffixes and suffixes[0] not in _CANONICAL_SPELLING):
        return ()
    return tuple(_CANONICAL_SPELLING[site] for site in (first, *suffixes))


def canonicalize_name(label: str) -> str:
    """Map 'EEG POZ-REF' to 'POz', 'T3' to 'T7', and 'FPZ-CZ' to 'Fpz-Cz'; strip other labels."""
    return "-".join(parse_electrodes(label)) or " ".join(split_unit(label.strip(" \0"))[0].split())


def canonicalize_names(labels: Sequence[str]) -> list[str]:
    """Canonicalize a montage. A suffix that all scalp channels share is their reference."""
    labels = _strip_shared_affixes(labels)
    if "03" not in labels and any(map(parse_electrodes, labels)):
        labels = [{"01": "O1", "02": "O2"}.get(label, label) for label in labels]
    scalp = [
        sites for sites in map(parse_electrodes, labels) if sites and sites[0] not in EAR_SITES
    ]
    suffixes = {sites[1:] for sites in scalp}
    reference = suffixes.pop() if len(suffixes) == 1 else ()
    names = [canonicalize_name(label) for label in labels]
    if reference and (len(set(scalp)) > 1 or reference[0] in EAR_SITES):
        return [name.removesuffix(f"-{reference[0]}") for name in names]
    return names


@lru_cache(maxsize=64)
def infer_reference(labels: tuple[str, ...]) -> str:
    """Return the canonical reference that the labels of all scalp channels state, or ''."""
    scalp = [label for label in labels if not EAR_SITES.issuperset(parse_electrodes(label)[:1])]
    suffixes = {
        "".join(part for part in _tokenize_label(label)[1:] if not part.isdigit())
        for label in scalp
    }
    suffix = suffixes.pop() if len(suffixes) == 1 else ""
    reference_types = (
        reference_type
        for reference_type, pattern in _REFERENCE_TYPE_PATTERNS.items()
        if re.fullmatch(pattern, suffix)
    )
    return next(reference_types, _CANONICAL_SPELLING.get(suffix, "") if len(scalp) > 1 else "")


def _strip_shared_affixes(labels: Sequence[str]) -> list[str]:
    """Remove a vendor's affix, such as 'Amp1_' or '-Vref', if no label parses with it."""
    if len(labels) > 1 and not any(map(parse_electrodes, labels)):
        for pattern in (r"^[^\s._:-]+[\s._:-]+", r"[\s._:-]+[^\s._:-]+$"):
            stripped = [re.sub(pattern, "", label.strip()) for label in labels]
            electrodes = {sites for sites in map(parse_electrodes, stripped) if sites}
            if 2 * len(electrodes) > len(labels):
                pairs = zip(stripped, labels, strict=True)
                return [new if parse_electrodes(new) else old for new, old in pairs]
    return list(labels)


def is_lettered_montage(names: Sequence[str]) -> bool:
    """Return whether channels are numbered A1, A2, ..., B1, ..., so that C3 is no 10-20 site."""
    first_tokens = {
        _tokenize_label(name)[0] for name in names if not name.endswith(LETTERED_MONTAGE_SUFFIX)
    }
    return any(map(first_tokens.issuperset, _LETTERED_MONTAGE_SIGNATURES))


def is_lettered_name(name: str) -> bool:
    return bool(_LETTERED_NAME_PATTERN.fullmatch(name))


def get_active_site(name: str) -> str:
    """Map 'C3-A2' to 'C3': an ear or mastoid is a reference, not half of a bipolar pair."""
    sites = parse_electrodes(name)
    return sites[0] if len(sites) == 2 and sites[1] in EAR_SITES else canonicalize_name(name)


def find_channel(target: str, available: Sequence[str]) -> int | None:
    """Return the index of a channel by its exact name, or else by an equivalent spelling."""
    for normalise in (str, canonicalize_name, get_active_site):
        key = normalise(target).casefold()
        matches = [i for i, name in enumerate(available) if normalise(name).casefold() == key]
        if matches:
            return matches[0]
    return None


def _reject_ambiguous_sites(sites: Sequence[str], available: Sequence[str], name: str) -> None:
    if ambiguous := [site for site in sites if site in available]:
        raise DataError(
            f"The model needs the 10-20 sites {format_list(ambiguous)}, but "
            f"{name or 'this recording'} counts its electrodes by letter and number, so those "
            "names are at other positions. Rename and select the channels at the model's sites, "
            'as in `rename_channels={"D19": "C3"}` `channels=["C3"]`. If the model was fitted on '
            "this montage, `channels` alone is enough.",
            parameter="rename_channels",
        )


def match_channels(required: Sequence[str], available: Sequence[str], name: str = "") -> list[int]:
    """Return the index in `available` of each required channel. `name` is the recording's."""
    if is_lettered_montage(available) and all(map(parse_electrodes, required)):
        _reject_ambiguous_sites(
            [channel for channel in required if is_lettered_name(channel)], available, name
        )
    index_by_name = {channel: i for i, channel in enumerate(available)}
    indices = [
        index_by_name[c] if c in index_by_name else find_channel(c, available) for c in required
    ]
    missing = [c for k, c in enumerate(required) if indices[k] is None or indices[k] in indices[:k]]
    if missing:
        raise DataError(
            f"The model needs the channels {format_list(required)}, but {name or 'this recording'} "
            f"lacks {format_list(missing)}; it has {format_list(available)}. Run `inion inspect` "
            "to see how its channel names were parsed, then rename them (`rename_channels`) or fit "
            "a model on the channels that it has (`channels`).",
            parameter="rename_channels",
        )
    return [i for i in indices if i is not None]


def get_channel_positions(names: Sequence[str]) -> Array:
    """Return `(n, 3)` metres on the 10-05 template (right, front, up); NaN for an unknown name.

    A bipolar channel lies on the scalp midway between its two electrodes.
    """
    positions = np.full((len(names), 3), np.nan)
    if is_lettered_montage(names):
        return positions
    for row, name in enumerate(names):
        sites = parse_electrodes(get_active_site(name))
        if sites and all(site in _load_template_positions() for site in sites):
            electrodes = np.array([_load_template_positions()[site] for site in sites])
            midpoint = electrodes.mean(axis=0)
            positions[row] = (
                midpoint * np.linalg.norm(electrodes, axis=1).mean() / np.linalg.norm(midpoint)
            )
    return positions


@cache
def _load_template_positions() -> dict[str, Array]:
    from mne.channels import get_builtin_montages, make_standard_montage

    montage_name = "colin27_1005" if "colin27_1005" in get_builtin_montages() else "standard_1005"
    positions = make_standard_montage(montage_name).get_positions()
    return {**positions["ch_pos"], "Nz": positions["nasion"]}
