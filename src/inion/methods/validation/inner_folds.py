"""Validation folds within the training set."""

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Indices

N_FOLDS = 4


def make_inner_folds(
    y: Indices, subject_ids: Indices, n_folds: int = N_FOLDS
) -> list[NDArray[np.bool_]]:
    """Return validation masks: by subject if every class has several, else by blocks of time.

    Each class is split chronologically, so overlapping windows mostly share a fold. Classes with
    fewer trials than folds start at different folds, so that all folds are used.
    """
    if len(y) < 2:
        return []
    subject_indices = np.unique(subject_ids, return_inverse=True)[1]
    if subject_indices.max() > 0 and all(
        len(set(subject_indices[y == label])) > 1 for label in np.unique(y)
    ):
        fold_indices = subject_indices % n_folds
    else:
        fold_indices = np.zeros(len(y), int)
        for class_index, label in enumerate(np.unique(y)):
            count = np.count_nonzero(y == label)
            shift = class_index if count < n_folds else 0
            fold_indices[y == label] = (np.arange(count) * n_folds // count + shift) % n_folds
    return [fold_indices == index for index in np.unique(fold_indices)]
