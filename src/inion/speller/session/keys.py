"""The keyboard's labels, stimuli and language, from the model, a table or the options."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from inion.core.errors import ParameterError, format_list
from inion.display.scenes import DEFAULT_KEYS
from inion.estimators.decoder import Decoder, load
from inion.io.events.labels import find_colliding_keys
from inion.io.stimulus_table import check_empty_rows, read_stimuli
from inion.paradigms import PARADIGMS, Paradigm, paradigm_of
from inion.paradigms.stimuli import Stimulus
from inion.speller.language import Language, TextEntry
from inion.speller.settings import SpellerSettings

_MAX_KEYS = 200


@dataclass(frozen=True)
class KeyboardConfig:
    paradigm: Paradigm
    decoder: Decoder | None
    stimuli: dict[Any, Stimulus] | None  # None until they are generated, and for flashes
    labels: Sequence[Any]
    language: Language

    def create_text_entry(self) -> TextEntry:
        return TextEntry(self.labels, self.language)


def build_keyboard_config(settings: SpellerSettings) -> KeyboardConfig:
    """Build the configuration, with every check that needs neither a screen nor an amplifier."""
    decoder = load(settings.model) if settings.model else None
    paradigm = _resolve_speller_paradigm(settings, decoder)
    table = read_stimuli(settings.stimuli) if settings.stimuli else None
    check_empty_rows(table)
    stimuli = dict(table) if table else None
    if stimuli and not paradigm.response.has_stimuli:
        raise ParameterError(
            f"{paradigm} has no stimulus table. Name its keys with --keys.", parameter="stimuli"
        )
    if decoder and paradigm.response.has_stimuli:
        if stimuli or settings.keys:
            raise ParameterError("The model defines the keys. Omit --keys and --stimuli.")
        stimuli = dict(zip(decoder.model_.labels, decoder.model_.task.stimuli, strict=False))
        if not stimuli:
            raise ParameterError(
                f"{settings.model} stores no stimuli. Fit it with --stimuli.", parameter="model"
            )
    labels = list(stimuli or settings.keys or DEFAULT_KEYS)
    _check_labels(labels, paradigm)
    language = Language.read(settings.language) if settings.language else Language.english()
    config = KeyboardConfig(paradigm, decoder, stimuli, labels, language)
    if settings.target_text:
        config.create_text_entry().keys_for(settings.target_text)
    return config


def _check_labels(labels: Sequence[Any], paradigm: Paradigm) -> None:
    if not 2 <= len(labels) <= _MAX_KEYS:
        raise ParameterError(
            f"The number of keys is {len(labels)}; expected from 2 to {_MAX_KEYS}.",
            parameter="keys",
        )
    if len(set(labels)) < len(labels) or find_colliding_keys(labels):
        raise ParameterError(
            f"Two keys have one label, ignoring letter case: {format_list(labels, 50)}.",
            parameter="keys",
        )
    if paradigm.response.has_stimuli:
        return
    if invalid_labels := [label for label in labels if len(label.split()) != 1]:
        raise ParameterError(
            "A flash marker separates its keys by spaces, so these cannot be keys: "
            f"{format_list(map(repr, invalid_labels))}. Use - or _ within a label.",
            parameter="keys",
        )


def _resolve_speller_paradigm(settings: SpellerSettings, decoder: Decoder | None) -> Paradigm:
    paradigm = decoder.model_.task.paradigm if decoder else paradigm_of(settings.paradigm or "")
    if settings.paradigm and paradigm_of(settings.paradigm).name != paradigm.name:
        raise ParameterError(
            f"{settings.model} is for {paradigm}. Omit --paradigm.", parameter="paradigm"
        )
    if not paradigm.response.is_phase_locked:
        supported = (name for name, other in PARADIGMS.items() if other.response.is_phase_locked)
        raise ParameterError(
            f"The speller cannot show {paradigm}. Choose one of: {format_list(supported)}.",
            parameter="paradigm",
        )
    return paradigm
