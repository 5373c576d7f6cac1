"""Selection of the `auto` members for VEP paradigms, by a validation test of phase locking."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from inion.core.recording import Array, Indices
from inion.methods.base import Method
from inion.methods.registry import resolve_method_class
from inion.methods.validation.temperature import softmax
from inion.methods.vep.response.response_model import ResponseModel
from inion.paradigms import Member
from inion.paradigms.responses import CodeModulatedResponse
from inion.paradigms.task import Task

_PHASE_LOCKED_ACCURACY = 0.97  # response model accuracy at which `spectral` need not be fitted
_DECLARED_PHASE_MARGIN = 0.25  # Brier score margin for the response model if phases are declared
_SMALL_SAMPLE_TRIALS = 5
_MIN_SPECTRAL_ACCURACY = 0.6
_MIN_SEPARATION_CYCLES = 0.3  # phase drift per window below which power cannot separate stimuli


def is_phase_locked(response: Method, fit_spectral: Callable[[], Method]) -> bool:
    """Return whether the fitted `response` model validates better than the spectral method."""
    task = response.task
    has_phases = any(stimulus.is_phase_locked for stimulus in task.stimuli)
    frequency_steps = np.diff(sorted(stimulus.frequency for stimulus in task.stimuli))
    if (
        has_phases
        and len(frequency_steps)
        and np.median(frequency_steps) * task.window < _MIN_SEPARATION_CYCLES
    ):
        return True
    # Some phases always fit a few single trials, whether or not those are phase-locked.
    is_small_sample = len(response.out_of_fold.y) <= min(task.n_commands, _SMALL_SAMPLE_TRIALS)
    may_be_overfitted = not has_phases and (is_small_sample or _has_negative_median_score(response))
    if _compute_accuracy(response) >= _PHASE_LOCKED_ACCURACY and not may_be_overfitted:
        return True
    spectral = fit_spectral()
    if may_be_overfitted and _compute_accuracy(spectral) >= _MIN_SPECTRAL_ACCURACY:
        return False
    # Holding out one of a class's few trials degrades its template far more than its power.
    repeats = max(len(response.out_of_fold.y) / task.n_commands, 1)
    return (
        _compute_brier_score(response)
        <= _compute_brier_score(spectral) + _DECLARED_PHASE_MARGIN * has_phases / repeats
    )


def _has_negative_median_score(response: Method) -> bool:
    """Return whether the median trial fits its class's template worse than no response.

    Accuracy misses this case: a class without training trials has a near-zero template, which wins
    whenever all other templates fit badly.
    """
    scores, y = _get_command_scores(response)
    return bool(np.median(scores[np.arange(len(y)), y]) < 0)


def _get_command_scores(method: Method) -> tuple[Array, Indices]:
    """Return the full-window out-of-fold scores and the labels of the non-idle trials."""
    scores, y, _ = method.out_of_fold
    if not len(y):
        return np.ones((1, 1)), np.zeros(1, int)
    is_command = y < method.task.n_commands
    return scores[-1, is_command], y[is_command]


def _compute_accuracy(method: Method) -> float:
    scores, y = _get_command_scores(method)
    return float(np.mean(scores.argmax(axis=1) == y))


def _compute_brier_score(method: Method) -> float:
    """Compute the out-of-fold Brier score, which one confident error cannot dominate."""
    scores, y = _get_command_scores(method)
    probabilities = softmax(scores * method.scaler_.inverse_temperature[-1])
    return float(((probabilities - np.eye(scores.shape[1])[y]) ** 2).sum() / len(y))


def select_vep_members(
    task: Task, pretrained: object, X: Array, y: Indices, subject_ids: Indices
) -> tuple[list[tuple[Method, float]], bool | None]:
    """Select template methods if they validate better than the spectral method, else that one.

    Return each member with its prior weight, and whether the trials are phase-locked (None if
    there are no command trials).
    """
    counts = np.bincount(y, minlength=task.n_classes)
    command_counts = counts[: task.n_commands]
    prior = pretrained if contains_response_model(pretrained) else None
    if isinstance(task.paradigm.response, CodeModulatedResponse):
        return [(ResponseModel(task, prior), 1.0)], True
    spectral = resolve_method_class("spectral")(task)
    if not command_counts.any():
        return [(spectral, 1.0)], None
    response = ResponseModel(task, prior).fit(X, y, subject_ids)
    full_window_spectral = resolve_method_class("spectral")(replace(task, stops=task.stops[-1:]))
    is_locked = is_phase_locked(response, lambda: full_window_spectral.fit(X, y, subject_ids))
    spectral = full_window_spectral if len(task.stops) == 1 else spectral
    members = [(response if is_locked else spectral, 0.9)]
    if is_locked and command_counts.min() >= 3:
        members.append((resolve_method_class("etrca")(task), 0.25))
    if task.idle and counts.min() >= 4 and len(task.stops) == 1:
        members.append((resolve_method_class("riemann")(task), 0.3 if is_locked else 0.6))
    return members, is_locked


def select_zero_calibration_members(task: Task) -> tuple[Member, ...]:
    """Return the paradigm's zero-calibration members, or `spectral` if any phase is unknown."""
    if all(stimulus.is_phase_locked for stimulus in task.stimuli):
        return task.paradigm.cold_start
    return (Member("spectral"),)


def contains_response_model(pretrained: object) -> bool:
    return isinstance(pretrained, Method) and bool(pretrained.find(ResponseModel))
