"""Immutable descriptions of the screen's content, and the key layout."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_QWERTY_ROWS: tuple[Sequence[str], ...] = (
    ("pause", "word1", "word2", "word3", "delete"),
    "1234567890",
    "QWERTYUIOP",
    (*"ASDFGHJKL", "apostrophe"),
    (*"ZXCVBNM", "space", "period", "question"),
)
DEFAULT_KEYS = tuple(label for row in _QWERTY_ROWS for label in row)

_KEY_WIDTHS = dict.fromkeys(_QWERTY_ROWS[0][1:4], 8 / 3)
_GRID_ASPECT_RATIO = 2.2  # columns per row


class Box(NamedTuple):
    """A rectangle, with the origin at the top left."""

    left: float
    top: float
    right: float
    bottom: float


def compute_key_layout(labels: Sequence[Any]) -> dict[Any, Box]:
    """Return each key's cell in the unit square: QWERTY for `DEFAULT_KEYS`, otherwise a grid."""
    rows: Sequence[Sequence[Any]] = _QWERTY_ROWS
    widths, n_columns = _KEY_WIDTHS, len(_QWERTY_ROWS[1])
    if set(labels) != set(DEFAULT_KEYS):
        n_rows = max(round(math.sqrt(len(labels) / _GRID_ASPECT_RATIO)), 1)
        n_columns = math.ceil(len(labels) / n_rows)
        rows, widths = [labels[i : i + n_columns] for i in range(0, len(labels), n_columns)], {}
    cells = {}
    for y, row in enumerate(rows):
        x = (n_columns - sum(widths.get(label, 1) for label in row)) / 2
        for label in row:
            left, x = x, x + widths.get(label, 1)
            cells[label] = Box(left / n_columns, y / len(rows), x / n_columns, (y + 1) / len(rows))
    return {label: cells[label] for label in labels}


class ElectrodeStatus(NamedTuple):
    name: str
    microvolts: float  # NaN until it is measured
    fault: str  # empty without a fault


@dataclass(frozen=True)
class Page:
    """A full-screen message."""

    title: str
    paragraphs: tuple[str, ...] = ()
    hint: str = ""
    alert: bool = False
    electrodes: tuple[ElectrodeStatus, ...] = ()


@dataclass(frozen=True)
class Keyboard:
    """The keys, below the typed text."""

    captions: Mapping[Any, str]  # of every key, in the order of a frame's columns
    status: str = ""
    text: str = ""
    target_text: str = ""  # the copy-spelling target
    instruction: str = ""  # replaces the text
    cued_key: Any = None
    selected_key: Any = None  # highlighted as feedback
    disabled_keys: frozenset[Any] = field(default_factory=frozenset)
    electrodes: tuple[ElectrodeStatus, ...] = ()


Scene = Page | Keyboard


class RenderedScene(NamedTuple):
    """A scene with its pixels."""

    scene: Scene
    pixels: bytes  # RGBA rows from the top: the screen with all keys dark, then with all keys lit
    key_boxes: dict[Any, Box]  # in pixels
    photodiode_box: Box  # empty without a photodiode
