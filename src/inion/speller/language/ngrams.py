"""Interpolated word n-grams: counting, prediction and storage."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inion.core.recording import Array, Indices

SENTENCE_END = "."  # the token between sentences
ORDER = 3

_SENTENCE_ENDS = ".?!。？！؟।"
_MAX_WORDS = 65_535  # so that a word id fits 16 bits
_DISCOUNT = 0.75
_QUANTISATION_STEPS = 4  # per nat of a stored log probability


def fold_case(character: str) -> str:
    """Return the lower case as exactly one character, so that text offsets are preserved."""
    if character == "’":
        return "'"
    return next(c for c in (character.casefold(), character.lower()[0]) if len(c) == 1)


def tokenize_text(text: str) -> list[str]:
    """Split into words and `SENTENCE_END`. The last token is the current word, possibly empty."""

    def map_character(character: str) -> str:
        if unicodedata.category(character)[0] in "LMN" or fold_case(character) == "'":
            return fold_case(character)
        return f" {SENTENCE_END} " if character in _SENTENCE_ENDS else " "

    text = unicodedata.normalize("NFC", text)
    *completed, current = text.translate({ord(c): map_character(c) for c in set(text)}).split(" ")
    return [*filter(None, completed), current]


@dataclass(frozen=True)
class Ngrams:
    """P(word | context) = D(word, context) + (1 - sum of D(., context)) P(word | shorter context).

    D is `discounted_probabilities`.
    """

    words: Sequence[str]  # sorted
    word_ids: Sequence[Indices]  # for each order n, sorted (n_grams, n)
    discounted_probabilities: Sequence[Array]  # for each order, (n_grams,)
    unknown_probability: float  # of a word that is not in `words`

    def predict_next_word(self, context: Sequence[int]) -> Array:
        """Return `(n_words,)` probabilities. An id of -1 in `context` is an unknown word."""
        probabilities = np.full(len(self.words), 1 / len(self.words))
        for n in range(min(len(context) + 1, ORDER)):
            word_ids, discounted = self.word_ids[n], self.discounted_probabilities[n]
            for column, word in enumerate(context[len(context) - n :]):
                start, stop = np.searchsorted(word_ids[:, column], [word, word + 1])
                word_ids, discounted = word_ids[start:stop], discounted[start:stop]
            probabilities *= max(
                1 - discounted.sum(), 0.01
            )  # the stored probabilities are quantised
            probabilities[word_ids[:, -1]] += discounted
        return probabilities / probabilities.sum()


def count_ngrams(text: str) -> Ngrams:
    """Count n-grams with absolute discounting (Ney et al. 1994). A newline ends no sentence."""
    sequence = [SENTENCE_END, *tokenize_text(f"{text} ")[:-1], SENTENCE_END]
    counts = Counter(sequence)
    words = sorted({SENTENCE_END, *(word for word, _ in counts.most_common(_MAX_WORDS - 1))})
    id_by_word = {word: i for i, word in enumerate(words)}
    token_ids = np.array([id_by_word.get(word, -1) for word in [*sequence, ""]])
    word_ids, discounted = [], []
    for n in range(1, ORDER + 1):
        grams = np.lib.stride_tricks.sliding_window_view(token_ids, n)
        keys = np.ravel_multi_index(tuple(grams[(grams >= 0).all(axis=1)].T), [len(words)] * n)
        keys, n_occurrences = np.unique(keys, return_counts=True)
        context = np.unique(keys // len(words), return_inverse=True)[1]
        word_ids.append(np.array(np.unravel_index(keys, [len(words)] * n)).T)
        discounted.append(
            (n_occurrences - _DISCOUNT) / np.bincount(context, n_occurrences)[context]
        )
    n_singletons = sum(n_occurrences == 1 for n_occurrences in counts.values())  # Good-Turing
    return Ngrams(
        words, word_ids, discounted, float(np.clip(n_singletons / len(sequence), 0.02, 0.9))
    )


def write_ngrams(ngrams: Ngrams, path: Path) -> None:
    """Write delta-coded word ids and 8-bit log probabilities, which both compress well."""
    arrays = {"words": np.frombuffer(" ".join(ngrams.words).encode(), np.uint8)}
    for n, (word_ids, discounted) in enumerate(
        zip(ngrams.word_ids, ngrams.discounted_probabilities, strict=True), 1
    ):
        deltas = np.ascontiguousarray(np.diff(word_ids, axis=0, prepend=0).astype("<u2"))
        arrays[f"rows{n}"] = deltas.view(np.uint8).T.copy()
        arrays[f"shares{n}"] = np.rint(-_QUANTISATION_STEPS * np.log(discounted)).astype(np.uint8)
    np.savez_compressed(path, allow_pickle=False, unknown=ngrams.unknown_probability, **arrays)


def read_ngrams(path: Path) -> Ngrams:
    with np.load(path) as file:
        orders = range(1, ORDER + 1)
        deltas = (file[f"rows{n}"].T.copy().view("<u2") for n in orders)
        word_ids = [
            np.asfortranarray(delta.cumsum(axis=0, dtype=np.uint16), int) for delta in deltas
        ]
        discounted = [np.exp(file[f"shares{n}"] / -_QUANTISATION_STEPS) for n in orders]
        words = file["words"].tobytes().decode().split(" ")
        return Ngrams(words, word_ids, discounted, float(file["unknown"]))
