"""The errors that bad input raises, and helpers that format their messages.

A message names a parameter as Python code in backticks: `window`, or `method="riemann"`. The
command line renders that as its option. No code branches on the text of a message.
"""

import re
from collections.abc import Collection, Iterable
from importlib import import_module
from types import ModuleType


class InionError(ValueError):
    """Bad input. The message states what was received, what was expected, and the remedy.

    Parameters
    ----------
    message : str
    parameter : str, optional
        The keyword whose value is invalid, or that would resolve the error.

    Attributes
    ----------
    parameter : str or None
    file_name : str or None
        The input that was being read, if any.
    """

    file_name: str | None = None

    def __init__(self, message: str = "", *, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class ParameterError(InionError):
    """An argument is invalid, missing, or incompatible with another."""


class DataError(InionError):
    """The recordings, events or labels are readable, but do not support the request."""


class CorruptFileError(InionError):
    """A file is truncated, or violates its format."""


class MissingDependencyError(InionError):
    """An optional package is not installed."""


class TooFewTrialsError(DataError):
    """The training data is valid, but too small for the method."""


def format_list(items: Iterable[object], limit: int = 12) -> str:
    """Join items for a message, abridging a long list."""
    texts = [str(item) for item in items]
    if len(texts) > limit:
        return f"{', '.join(texts[:limit])} and {len(texts) - limit} more"
    return ", ".join(texts) or "none"


def check_choice(name: str, value: object, allowed: Collection[object]) -> None:
    if value not in list(allowed):
        message = f"Unknown {name} {value!r}. Choose one of: {format_list(allowed, 30)}."
        raise ParameterError(message, parameter=name)


def import_optional(module: str, extra: str) -> ModuleType:
    """Import a module that needs an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"This needs the package {error.name}, which is not installed. "
            f'In Inion\'s source directory, run: pip install ".[{extra}]"'
        ) from error


def make_not_fitted_error(message: str) -> Exception:
    """Return scikit-learn's `NotFittedError`, which is imported late because that is slow."""
    return import_module("sklearn.exceptions").NotFittedError(message)


_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and newline


def escape_control_characters(text: object) -> str:
    """Replace control characters, which a terminal would execute, by '?'."""
    return _CONTROL_CHARACTERS.sub("?", str(text))
