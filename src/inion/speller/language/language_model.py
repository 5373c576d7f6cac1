"""A character-level language model: word n-grams, with character n-grams for unknown words."""

import re
from bisect import bisect_left
from collections import Counter
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from inion.core.errors import DataError
from inion.io.files.checks import MAX_TABLE_BYTES, add_file_context
from inion.io.files.paths import expand_home
from inion.io.files.text import decode_text
from inion.speller.language import ngrams
from inion.speller.language.ngrams import ORDER, SENTENCE_END, Ngrams, tokenize_text

ENGLISH_PATH = Path(__file__).with_name("english.npz")

_MAX_CODE_POINT = chr(0x10FFFF)  # sorts after every character
_MAX_CONTEXT_CHARACTERS = 200  # of preceding text
_SPELLING_CONTEXT = 4  # characters


class Forecast(NamedTuple):
    """The distribution of the continuation of a text.

    Attributes
    ----------
    characters : dict
        The probability of each next character, in lower case. "." is any sentence end.
    words : dict
        The most probable completions of the current word, best first, with their probabilities.
    begun : str
        The typed prefix of the current word.
    """

    characters: dict[str, float]
    words: dict[str, float]
    begun: str


class Language:
    """Predicts the next character and word. Create one with `english`, `fit` or `read`.

    Examples
    --------
    >>> list(Language.english().forecast("thank y", n_words=1).words)
    ['you']
    """

    def __init__(self, counts: Ngrams) -> None:
        self._ngrams, self._words = counts, counts.words
        self._word_ids = {word: i for i, word in enumerate(counts.words)}
        self._spellings = f" {' '.join(word for word in counts.words if word != SENTENCE_END)} "
        self._get_successors = lru_cache(4096)(self._count_successors)

    @staticmethod
    @cache
    def english() -> "Language":
        """Load the built-in model: word trigrams distilled from CMU PocketSphinx's US English.

        Returns
        -------
        Language
        """
        return Language(ngrams.read_ngrams(ENGLISH_PATH))

    @classmethod
    def fit(cls, text: str) -> "Language":
        """Fit a model of any language, or of one user's style.

        Parameters
        ----------
        text : str
            Running text. More is better, but one page already helps.

        Returns
        -------
        Language
        """
        if not any(map(str.isalpha, text)):
            raise DataError("The text contains no words. Expected running text.", parameter="text")
        return cls(ngrams.count_ngrams(text))

    @classmethod
    def read(cls, path: str | Path) -> "Language":
        """Fit a model on a text file.

        Parameters
        ----------
        path : path
            Plain text of up to 64 MiB.

        Returns
        -------
        Language
        """
        with add_file_context(f"the text {path}"):
            path = expand_home(path)
            if path.stat().st_size > MAX_TABLE_BYTES:
                raise DataError(f"It exceeds {MAX_TABLE_BYTES >> 20} MiB. Use an excerpt.")
            text = decode_text(path.read_bytes())
            if "\0" in text or text.startswith(("%PDF", "{\\rtf")):
                raise DataError("It is not plain text. Save it as .txt, in UTF-8.")
            return cls.fit(text)

    def forecast(self, text: str, n_words: int = 0) -> Forecast:
        """Predict the next character and the completions of the current word.

        Parameters
        ----------
        text : str
            The typed text.
        n_words : int
            The maximum number of completions.

        Returns
        -------
        Forecast
        """
        *previous_words, prefix = SENTENCE_END, *tokenize_text(text[-_MAX_CONTEXT_CHARACTERS:])
        context = [self._word_ids.get(word, -1) for word in previous_words[1 - ORDER :]]
        if previous_words[-1] == SENTENCE_END:  # a sentence is independent of the previous one
            context = context[-1:]
        word_masses = (1 - self._ngrams.unknown_probability) * self._ngrams.predict_next_word(
            context
        )
        sentence_end_mass, word_masses[self._word_ids[SENTENCE_END]] = (
            word_masses[self._word_ids[SENTENCE_END]],
            0,
        )
        masses = self._compute_unknown_word_masses(prefix)
        first, end = (bisect_left(self._words, prefix + suffix) for suffix in ("", _MAX_CODE_POINT))
        index = first
        while index < end:  # words that share their next character are adjacent
            character = self._words[index][len(prefix) : len(prefix) + 1]
            upper_bound = prefix + character + _MAX_CODE_POINT
            group_end = bisect_left(self._words, upper_bound) if character else index + 1
            masses[character or " "] = (
                masses.get(character or " ", 0) + word_masses[index:group_end].sum()
            )
            index = group_end
        if prefix:
            next_context = [*context, self._word_ids.get(prefix, -1)]
            p_sentence_end = self._ngrams.predict_next_word(next_context)[
                self._word_ids[SENTENCE_END]
            ]
            masses[SENTENCE_END], masses[" "] = (
                masses[" "] * p_sentence_end,
                masses[" "] * (1 - p_sentence_end),
            )
        else:
            masses[SENTENCE_END], masses[" "] = (
                sentence_end_mass * (previous_words[-1] != SENTENCE_END),
                0,
            )
        total = sum(masses.values())
        top_ids = first + np.argsort(-word_masses[first:end], kind="stable")[: n_words + 1]
        completion_ids = [i for i in top_ids if word_masses[i] and self._words[i] != prefix][
            :n_words
        ]
        return Forecast(
            {character: float(mass / total) for character, mass in masses.items()},
            {self._words[i]: float(word_masses[i] / total) for i in completion_ids},
            prefix,
        )

    def _compute_unknown_word_masses(self, prefix: str) -> dict[str, float]:
        """Return each character's probability of following `prefix` in an unknown word."""
        word, mass = f" {prefix}", self._ngrams.unknown_probability
        for index in range(1, len(word)):
            mass *= self._predict_next_character(word[:index]).get(word[index], 1e-4)
        return {c: max(mass, 1e-200) * p for c, p in self._predict_next_character(word).items()}

    def _predict_next_character(self, prefix: str) -> dict[str, float]:
        """Apply the vocabulary's character n-grams, with Witten-Bell interpolation."""
        probabilities: dict[str, float] = {}
        for n in range(min(len(prefix), _SPELLING_CONTEXT) + 1):
            if not (counts := self._get_successors(prefix[len(prefix) - n :])):
                break
            total, n_types = counts.total(), len(counts) * (n > 0)
            probabilities = {
                c: (counts[c] + n_types * probabilities.get(c, 0)) / (total + n_types)
                for c in probabilities or counts
            }
        return probabilities

    def _count_successors(self, context: str) -> Counter[str]:
        return Counter(re.findall(f"{re.escape(context)}(?=(.))", self._spellings))
