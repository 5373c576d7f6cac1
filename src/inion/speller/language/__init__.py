"""The language prior: the probability of each key, given the typed text."""

from inion.speller.language.language_model import Language
from inion.speller.language.text_entry import TextEntry

__all__ = ["Language", "TextEntry"]
