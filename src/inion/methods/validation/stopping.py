"""The dynamic stopping criterion, and its threshold that maximises the information rate."""

import numpy as np
import scipy
from numpy.typing import NDArray

from inion.core.recording import Array, Indices
from inion.paradigms.task import Task

GAZE_SHIFT_SECONDS = 0.5  # between two selections
_CANDIDATE_THRESHOLDS = 1 - np.geomspace(0.5, 1e-4, 60)
_DEFAULT_TARGET_ACCURACY = 0.95
_MIN_THRESHOLD = 0.96


def compute_itr(
    accuracy: float, n_classes: int, seconds: float, gaze_shift: float = GAZE_SHIFT_SECONDS
) -> float:
    """Compute Wolpaw's information transfer rate, in bits per minute."""
    if accuracy <= 1 / n_classes:
        return 0.0
    error_rate = 1 - accuracy
    terms = scipy.special.xlogy([accuracy, error_rate], [accuracy, error_rate / (n_classes - 1)])
    nats = np.log(n_classes) + terms.sum()
    return float(60 * nats / np.log(2) / (seconds + gaze_shift))


def meets_stopping_criterion(
    probabilities: Array, threshold: float, task: Task
) -> NDArray[np.bool_]:
    """Return whether a command reaches `threshold`. Idle never does: a gaze may still begin."""
    return probabilities[..., : task.n_commands].max(axis=-1) >= threshold


def find_stop_indices(probabilities: Array, threshold: float, task: Task) -> Indices:
    """Return the length index at which each trial of `(n_lengths, n_trials, n_classes)` ends."""
    is_stopped = meets_stopping_criterion(probabilities, threshold, task)
    is_stopped[-1] = True
    return is_stopped.argmax(axis=0)


def choose_threshold(probabilities: Array, y: Indices, task: Task) -> float:
    """Return the threshold with the highest ITR among those that reach the target accuracy.

    Accuracy is estimated from the calibrated probabilities `(n_lengths, n_trials, n_classes)`,
    which has a far lower variance than counting the errors in a dozen trials.
    """
    if len(task.stops) == 1:
        return 1.0
    probabilities = probabilities[:, y < task.n_commands]
    # Only the most probable command can meet the criterion, so drop the others before the search.
    confidences, command_confidences = (
        probabilities.max(axis=-1),
        probabilities[..., : task.n_commands].max(axis=-1, keepdims=True),
    )
    accuracies, rates = [], []
    for threshold in _CANDIDATE_THRESHOLDS:
        length_indices = find_stop_indices(command_confidences, threshold, task)
        accuracies.append(confidences[length_indices, np.arange(len(length_indices))].mean())
        seconds = np.take(task.stops, length_indices).mean() / task.sfreq
        rates.append(compute_itr(accuracies[-1], task.n_classes, seconds))
    is_feasible = np.array(accuracies) >= (task.accuracy or _DEFAULT_TARGET_ACCURACY)
    if task.accuracy is None:  # sampling noise in a few trials must not lower the threshold
        is_feasible &= _CANDIDATE_THRESHOLDS >= _MIN_THRESHOLD
    if not is_feasible.any():  # trials that stop early then still have the target accuracy
        return task.accuracy or _MIN_THRESHOLD
    return float(_CANDIDATE_THRESHOLDS[np.argmax(np.where(is_feasible, rates, -1))])
