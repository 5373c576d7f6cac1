"""Speller flash metadata: the flashed symbols and the selection number."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import DataError
from inion.core.recording import TRIAL_DEFAULTS
from inion.io.events.labels import format_code
from inion.io.files.text import is_blank, parse_number

FlashDetails = Mapping[str, Any]

FLASH_LABEL = "flash"  # the label of a flash that has none, as in free spelling
DEFAULT_FLASH_DETAILS: FlashDetails = {"flashed": "", "selection": -1}  # of other events


def parse_flash_details(fields: FlashDetails) -> FlashDetails:
    """Return `flashed` as text and `selection` as an integer, from a table row or a marker."""
    flashed = fields.get("flashed", "")
    text = " ".join(map(str, flashed)) if isinstance(flashed, list) else str(flashed)
    selection = str(fields.get("selection", ""))
    details = _validate_flash_fields(text, selection)
    if not details and "flashed" in fields and parse_number(selection).is_integer():
        # Kept so that a selection without any flash is detected.
        return {"selection": int(parse_number(selection))}
    return details


@lru_cache(maxsize=4096)
def _validate_flash_fields(flashed: str, selection: str) -> FlashDetails:
    text = " ".join(format_code(flashed).split())
    if text.casefold() in ("", "n/a", "nan", "none"):
        return {}
    if is_blank(selection):
        return {"flashed": text}
    if not (parse_number(selection).is_integer() and 0 <= parse_number(selection) < 1e15):
        raise DataError(f"A flash has the selection {selection!r}; expected a whole number.")
    return {"flashed": text, "selection": int(parse_number(selection))}


def build_detail_columns(rows: Sequence[FlashDetails]) -> dict[str, NDArray]:
    """Return `Events.details`, with one column per field that occurs in `rows`."""
    names = {name for row in rows for name in row}
    defaults = {
        name: value
        for name, value in {**DEFAULT_FLASH_DETAILS, **TRIAL_DEFAULTS}.items()
        if name in names
    }
    return {
        name: np.array([row.get(name, value) for row in rows]) for name, value in defaults.items()
    }


def format_flash_marker(flashed: str, selection: int, label: object = FLASH_LABEL) -> str:
    """Return the JSON marker of a flash, which has a label only in calibration."""
    fields = {"flashed": flashed} | ({} if selection < 0 else {"selection": int(selection)})
    return json.dumps(fields if label == FLASH_LABEL else fields | {"label": str(label)})


def parse_marker(text: str) -> tuple[str, FlashDetails]:
    """Return a marker's label and its flash details, which are empty for other markers."""
    if text.startswith("{") and '"flashed"' in text:
        with suppress(ValueError, RecursionError):  # any other text is a plain label
            fields = json.loads(text)
            if details := parse_flash_details(fields):
                label = fields.get("label")
                return FLASH_LABEL if label in (None, "") else format_code(label), details
    return text, {}
