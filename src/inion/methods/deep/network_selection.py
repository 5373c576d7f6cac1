"""Select the network member of `auto`, if any. PyTorch is imported only if there is one."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy

from inion.core.errors import ParameterError
from inion.core.recording import Array, Indices
from inion.methods.base import Method
from inion.methods.registry import get_method_name, resolve_method_class
from inion.methods.validation.temperature import OutOfFoldScores
from inion.nn.encoders.builtin_files import BUILTIN_ENCODER_METHODS
from inion.paradigms import Paradigm
from inion.paradigms.responses import BandPowerResponse
from inion.paradigms.task import Task

ENCODER_WEIGHT = 0.5  # the weights of the classical members sum to about 1
# The methods for which `pretrained="builtin"` selects a built-in encoder file
ENCODER_METHODS = (*BUILTIN_ENCODER_METHODS, "transfer")
_MAX_CLASSICAL_ACCURACY = 0.92  # above this out-of-fold accuracy, the encoder gains too little
_DEFAULT_BUDGET_SECONDS = 10.0
_SECONDS_PER_TOKEN = 5e-6  # the built-in encoder on one core; a token is 250 ms of one channel


def accepts_pretrained(method_name: str, source: Any) -> bool:
    """Return whether an opened `pretrained` value applies to a method.

    An encoder applies to `auto`, `transfer` and the method specific to its architecture.
    """
    if source is None or (isinstance(source, Method) and not source.is_network):
        return True
    from inion.methods.deep.transfer import get_encoder_config

    config = get_encoder_config(source)
    return config is None or method_name in ("auto", "transfer", config.transfer_method)


def select_network_member(
    task: Task, source: Any, counts: Indices, budget: float, random_state: int
) -> Method | None:
    """Return an unfitted network that starts from `source`, or trains for `budget` seconds.

    `source` is None, a fitted method or a `PretrainedEncoder`. `counts` holds trials per class.
    """
    settings = {}
    if isinstance(source, Method):
        source = next((member for member in source.get_members() if member.is_network), None)
    if source is not None and not isinstance(source, Method):
        name = source.config.transfer_method
    elif source is not None:
        name = get_method_name(source)
    elif budget > 0:
        name, source = task.paradigm.response.default_network, None
    else:
        return None
    if len(task.stops) > 1:
        raise ParameterError(
            f"A network ({name}) cannot stop dynamically. Omit `dynamic`, or use a pretrained "
            "model of the method response or auto, and no time budget.",
            parameter="dynamic",
        )
    method_type: Any = resolve_method_class(name)
    if budget > 0 and source is None:
        settings["steps"] = method_type.estimate_steps(budget, task)
    if counts.min() < method_type.min_trials:
        return None
    return method_type(task, pretrained=source, random_state=random_state, **settings)


def should_try_encoder(paradigm: Paradigm) -> bool:
    """Return whether the built-in encoder may help: it encodes awake band power only."""
    return isinstance(paradigm.response, BandPowerResponse) and not paradigm.stages


def fit_encoder_member(
    task: Task,
    classical: OutOfFoldScores,
    X: Array,
    y: Indices,
    subject_ids: Indices,
    budget: float,
) -> Method | None:
    """Return the fitted built-in encoder if it lowers the `classical` out-of-fold loss."""
    n_tokens = len(y) * (len(task.ch_names) + 4) * task.window * 4
    if not (
        should_try_encoder(task.paradigm)
        and not _has_builtin_member(task)
        and len(classical.y)
        and np.bincount(y, minlength=task.n_classes).min() >= Method.min_trials
        and _compute_balanced_mean(classical.scores[0].argmax(axis=1) == classical.y, classical.y)
        < _MAX_CLASSICAL_ACCURACY
        and n_tokens * _SECONDS_PER_TOKEN <= (budget or _DEFAULT_BUDGET_SECONDS)
        and find_spec("torch")
    ):
        return None
    from inion.nn.encoders.encoder_file import PretrainedEncoder

    encoder = PretrainedEncoder.from_file("builtin")
    method_type: Any = resolve_method_class(encoder.config.transfer_method)
    member = method_type(task, encoder).fit(X, y, subject_ids)
    member.is_builtin_ = True
    _, classical_rows, encoder_rows = np.intersect1d(
        classical.trial_indices, member.out_of_fold.trial_indices, return_indices=True
    )
    logits, labels = classical.scores[0, classical_rows], classical.y[classical_rows]
    encoder_logits = member.scaler_.compute_logits(member.out_of_fold.scores[0, encoder_rows], 0)
    ensemble_loss = _compute_balanced_loss((logits + encoder_logits) / 2, labels)
    return member if ensemble_loss < _compute_balanced_loss(logits, labels) else None


def _has_builtin_member(task: Task) -> bool:
    """Return whether a classical member has built-in weights. Unlike the encoder, it adapts."""
    method_types = (resolve_method_class(name) for name, *_ in task.paradigm.members)
    return any(
        method_type.starts_from_builtin and method_type.supports_task(task)
        for method_type in method_types
    )


def _compute_balanced_loss(logits: Array, y: Indices) -> float:
    return _compute_balanced_mean(
        -scipy.special.log_softmax(logits, axis=1)[np.arange(len(y)), y], y
    )


def _compute_balanced_mean(values: Array, y: Indices) -> float:
    return float(np.average(values, weights=1 / np.bincount(y)[y]))
