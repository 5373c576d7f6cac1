"""Match recorded channels to an encoder's channels, by name and then by position."""

from collections.abc import Mapping, Sequence

import numpy as np

from inion.core.channels import get_active_site, get_channel_positions, is_lettered_montage
from inion.core.errors import format_list
from inion.core.recording import Array

_UNKNOWN_DISTANCE_METRES = 1.0  # exceeds the distance between any two electrodes


def compute_channel_distances(names: Sequence[str], encoder_names: Sequence[str]) -> Array:
    """Return `(n_names, n_encoder_names)` distances in metres, negative where the names match."""
    distances = np.linalg.norm(
        get_channel_positions(names)[:, None] - get_channel_positions(encoder_names), axis=-1
    )
    is_same_name = _make_match_keys(names)[:, None] == _make_match_keys(encoder_names)
    return np.where(
        is_same_name,
        -_UNKNOWN_DISTANCE_METRES,
        np.nan_to_num(distances, nan=_UNKNOWN_DISTANCE_METRES),
    )


def _make_match_keys(names: Sequence[str]) -> np.ndarray:
    return np.array([get_active_site(name).casefold() for name in mark_lettered_names(names)])


def mark_lettered_names(names: Sequence[str]) -> tuple[str, ...]:
    """Add a suffix to the names of a lettered montage (A1, A2, ...), whose C3 is no 10-20 site."""
    return tuple(f"{name} (cap)" for name in names) if is_lettered_montage(names) else tuple(names)


def assign_one_to_one(names: Sequence[str], encoder_names: Sequence[str]) -> dict[str, str]:
    """Assign each name a distinct encoder channel, while any remain, minimising total distance."""
    from scipy.optimize import linear_sum_assignment

    names = sorted(names)
    pairs = zip(
        *linear_sum_assignment(compute_channel_distances(names, encoder_names)), strict=True
    )
    return {names[i]: encoder_names[k] for i, k in pairs}


def match_nearest(names: Sequence[str], encoder_names: Sequence[str]) -> dict[str, str]:
    """Return the nearest encoder channel for each name, or an unused one if it has no position."""
    names = sorted(names)
    distances = compute_channel_distances(names, encoder_names)
    matches = {
        n: encoder_names[row.argmin()]
        for n, row in zip(names, distances, strict=True)
        if row.min() < _UNKNOWN_DISTANCE_METRES
    }
    unused_names = [name for name in encoder_names if name not in matches.values()] or encoder_names
    unmatched_names = [name for name in names if name not in matches]
    return matches | {
        name: unused_names[i % len(unused_names)] for i, name in enumerate(unmatched_names)
    }


def describe_matches(names: Sequence[str], matches: Mapping[str, str]) -> str:
    names_by_match_type: dict[str, list[str]] = {}
    distances = compute_channel_distances(
        names, encoder_names := list(dict.fromkeys(matches.values()))
    )
    for name, row in zip(names, distances, strict=True):
        if name not in matches:
            names_by_match_type.setdefault("only through the spatial filter", []).append(name)
        elif (distance := row[encoder_names.index(matches[name])]) < 0:
            names_by_match_type.setdefault("by name", []).append(name)
        else:
            match_type = (
                "by position"
                if distance < _UNKNOWN_DISTANCE_METRES
                else "to an unused channel, as the position is unknown"
            )
            names_by_match_type.setdefault(match_type, []).append(f"{name} as {matches[name]}")
    parts = (
        f"{len(members)} {match_type} ({format_list(members, 8)})"
        for match_type, members in names_by_match_type.items()
    )
    return f"Channels matched to the encoder's: {'; '.join(parts)}."
