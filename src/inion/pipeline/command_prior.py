"""A prior over commands, such as a language model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from inion.core.errors import ParameterError, format_list
from inion.core.recording import Array
from inion.methods.targets import encode_labels

CommandPrior = Callable[[tuple[Any, ...]], Mapping[Any, float]]


def compute_log_prior(
    prior: CommandPrior | None, history: Sequence[Any], labels: Sequence[Any], uniform_weight: float
) -> Array:
    """Return each label's log prior ratio to uniform, with `uniform_weight` of that mixed in."""
    if prior is None:
        return np.zeros(len(labels))
    mapping = prior(tuple(history)) if callable(prior) else None
    if mapping is None or not hasattr(mapping, "keys"):
        raise ParameterError(
            "`prior` must be a function from the commands so far to a mapping from each label to "
            "its probability.",
            parameter="prior",
        )
    keys, weights = list(mapping.keys()), np.zeros(len(labels))
    values = np.array([mapping[key] for key in keys], float)
    codes = encode_labels(np.array(keys), labels)
    if not ((values >= 0) & (values < np.inf)).all() or not values[codes >= 0].any():
        raise ParameterError(
            f"`prior` returned {format_list(mapping.items(), 4)}; expected probabilities of "
            f"{format_list(labels)}, not all of them zero.",
            parameter="prior",
        )
    np.add.at(weights, codes[codes >= 0], values[codes >= 0])
    return np.log((1 - uniform_weight) * len(labels) * weights / weights.sum() + uniform_weight)
