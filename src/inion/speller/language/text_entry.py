"""Conversion of selected keys to text, and of text to a prior over the keys."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from inion.core.errors import ParameterError, format_list
from inion.speller.language.language_model import Forecast, Language
from inion.speller.language.ngrams import SENTENCE_END, fold_case

_NAMED_KEYS = {"space": " ", "_": " ", " ": " ", "␣": " "}
_NAMED_KEYS |= {"period": ".", "comma": ",", "question": "?", "apostrophe": "'"}
_DELETE_LABELS = ("delete", "backspace", "⌫")
_PUNCTUATION = ".?!,"  # each removes the space before it, and adds one after it

_DELETE_PRIOR = 0.04  # prior probability of the delete key
_SUGGESTION_ACCEPTANCE_RATE = 0.85  # probability that a correct suggestion is selected
_UNIFORM_FRACTION = 0.01  # weight of the uniform prior, which keeps every key selectable


class TextEntry:
    """Interprets a keyboard's labels as text-editing actions.

    One character types itself, in lower case. `space` or `_`, `period`, `comma`, `question` and
    `apostrophe` type that character. `word1`, `word2` and so on accept a suggestion, `delete`
    undoes the last key, and `pause` types nothing. Any other label types itself as a word.

    Parameters
    ----------
    labels : sequence
        The decoder's labels.
    language : Language, optional
        By default English.

    Attributes
    ----------
    delete, pause : label or None
        The keys with those actions.
    slots : list
        The suggestion keys, best first.
    outputs : dict
        The text that each other key types.

    Examples
    --------
    >>> entry = TextEntry(decoder.classes_)
    >>> table = decoder.decide("session.edf", prior=entry.prior)
    >>> entry.text(table["predicted"])
    """

    def __init__(self, labels: Sequence[Any], language: Language | None = None) -> None:
        self.labels = list(labels)
        names = {label: "".join(map(fold_case, str(label))) for label in self.labels}
        self.delete = next((label for label in names if names[label] in _DELETE_LABELS), None)
        self.pause = next((label for label in names if names[label] == "pause"), None)
        self.slots = [label for label in names if re.fullmatch(r"word\d", names[label])]
        self.slots.sort(key=names.__getitem__)
        self.outputs = {
            label: _NAMED_KEYS.get(name, name if len(name) == 1 else f"{label} ")
            for label, name in names.items()
            if label not in (self.delete, self.pause, *self.slots)
        }
        self._language = language or Language.english()
        self._get_forecast = lru_cache(8)(self._compute_forecast)
        self._replay_cache: tuple[tuple[Any, ...], list[str]] = (), []

    @property
    def spells(self) -> bool:
        """Whether most keys are characters. If not, the keyboard is a command panel."""
        return 2 * sum(len(output) == 1 for output in self.outputs.values()) > len(self.labels)

    def text(self, history: Iterable[Any]) -> str:
        """Return the text that a sequence of keys produces.

        Parameters
        ----------
        history : iterable
            The labels selected, oldest first.

        Returns
        -------
        str
        """
        history, (cached_history, fragments) = tuple(history), self._replay_cache
        if history[: len(cached_history)] != cached_history:
            cached_history, fragments = (), []
        fragments = list(fragments)
        for label in history[len(cached_history) :]:
            if label == self.delete:
                del fragments[-1:]
            elif fragment := self._get_key_output(label, fragments):
                fragments.append(fragment)
        self._replay_cache = history, fragments
        return _join_fragments(fragments)

    def suggestions(self, text: str) -> dict[Any, str]:
        """Return the suggested words.

        Parameters
        ----------
        text : str
            The typed text.

        Returns
        -------
        dict
            From a suggestion key to its word. A key without a word is omitted.
        """
        return dict(zip(self.slots, self._get_forecast(text).words, strict=False))

    def prior(self, history: Sequence[Any]) -> dict[Any, float]:
        """Compute the prior of the next key, as `prior` of `decide`, `select` and `LiveDecoder`.

        Parameters
        ----------
        history : sequence
            The labels selected, oldest first.

        Returns
        -------
        dict
            Each label's probability, which is at least 0.01 / n_labels.
        """
        text, uniform = self.text(history), 1 / len(self.labels)
        if not self.spells:
            return dict.fromkeys(self.labels, uniform)
        characters, words, prefix = self._get_forecast(text)
        characters, masses = dict(characters), dict.fromkeys(self.labels, 0.0)
        for slot, (word, probability) in zip(self.slots, words.items(), strict=False):
            masses[slot] = _SUGGESTION_ACCEPTANCE_RATE * probability
            characters[word[len(prefix)]] -= masses[slot]
        characters |= {
            symbol: characters[SENTENCE_END] / 4
            for symbol in _PUNCTUATION
            if symbol != SENTENCE_END
        }
        for label, output in self.outputs.items():
            masses[label] = characters.get(output, 0.0)
        if text and self.delete is not None:
            masses[self.delete] = _DELETE_PRIOR * sum(masses.values())
        if not (total := sum(masses.values())):
            return dict.fromkeys(self.labels, uniform)
        return {
            label: (1 - _UNIFORM_FRACTION) * mass / total + _UNIFORM_FRACTION * uniform
            for label, mass in masses.items()
        }

    def next_key(self, text: str, goal: str) -> Any:
        """Return the key that makes the most progress towards a target text.

        Parameters
        ----------
        text, goal : str
            The typed text and the target text. Letter case is ignored.

        Returns
        -------
        label or None
            None once `goal` is typed. Without a delete key, an error is left uncorrected.
        """
        goal, typed = _normalise_text(goal).strip(), _normalise_text(text)
        if typed.strip() == goal:
            return None
        if not _is_prefix_of_target(typed, goal):
            if self.delete is not None:
                return self.delete
            split_units = list if self.spells else str.split
            n_typed, goal_units = len(split_units(typed)), split_units(goal)
            goal_prefix = (
                "".join(goal_units[:n_typed])
                if self.spells
                else " ".join([*goal_units[:n_typed], ""])
            )
            return self.next_key(goal_prefix, goal)
        text_by_key = {
            key: _normalise_text(typed + self._get_key_output(key, [typed])) for key in self.labels
        }
        candidates = [
            key
            for key, new_text in text_by_key.items()
            if new_text != typed and _is_prefix_of_target(new_text, goal)
        ]
        if not candidates:
            remainder = goal[len(typed.rstrip()) :].removeprefix(typed[len(typed.rstrip()) :])
            missing = remainder[0] if self.spells else remainder.split()[0]
            raise ParameterError(
                f"No key types {missing!r} of {goal!r}. "
                f"The keys are: {format_list(self.labels, 50)}.",
                parameter="goal",
            )
        return max(
            candidates, key=lambda key: len(text_by_key[key].rstrip()) + (key in self.slots) / 2
        )

    def keys_for(self, goal: str) -> list[Any]:
        """Return the error-free key sequence for a target text.

        Parameters
        ----------
        goal : str
            The target text.

        Returns
        -------
        list
            The labels, in order.
        """
        keys: list[Any] = []
        while (key := self.next_key(self.text(keys), goal)) is not None:
            keys.append(key)
        return keys

    def _get_key_output(self, label: Any, fragments: list[str]) -> str:
        if label not in self.slots:
            return self.outputs.get(label, "")
        text = _join_fragments(fragments)
        word = self.suggestions(text).get(label)
        return f"{word[len(self._get_forecast(text).begun) :]} " if word else ""

    def _compute_forecast(self, text: str) -> Forecast:
        return self._language.forecast(text, len(self.slots))


def _join_fragments(fragments: Iterable[str]) -> str:
    return re.sub(rf" ?([{_PUNCTUATION}]) ?", r"\1 ", "".join(fragments))


def _normalise_text(text: str) -> str:
    return _join_fragments(map(fold_case, text))


def _is_prefix_of_target(typed: str, goal: str) -> bool:
    """Test for a prefix, allowing a trailing space that following punctuation would remove."""
    punctuated = (
        _join_fragments([typed, symbol]) for symbol in _PUNCTUATION if typed.endswith(" ")
    )
    return any(f"{goal} ".startswith(prefix) for prefix in (typed, *punctuated))
