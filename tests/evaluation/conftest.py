import sys
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest

from inion.methods.base import Method
from inion.methods.registry import METHODS
from inion.methods.validation.temperature import OutOfFoldScores


class Memoriser(Method):
    """A nearest-neighbour classifier on channel power, whose score any leakage increases."""

    min_trials = 1
    uses_post_window = True
    fits: ClassVar[list] = []

    def __init__(self, task, pretrained=None, random_state=0, shift=0):
        self.task, self.pretrained = task, pretrained
        self.random_state, self.shift = random_state, shift

    def learn_and_validate(self, X, y, people):
        self.fits.append(SimpleNamespace(X=X, y=y, method=self))
        self.powers_, self.y_ = self._compute_log_power(X[..., : self.task.n_times]), y
        return OutOfFoldScores.from_folds([], [], y)

    def scores(self, X):
        distance = np.abs(self._compute_log_power(X)[:, None] - self.powers_).sum(axis=-1)
        nearest = (self.y_[distance.argmin(axis=1)] + self.shift) % self.task.n_classes
        return np.eye(self.task.n_classes)[nearest]

    def _compute_log_power(self, X):
        return np.log(np.diff(X).var(axis=-1))


@pytest.fixture
def fits(monkeypatch):
    """Register the method "memoriser", and return the list of its fits' inputs."""
    monkeypatch.setitem(
        sys.modules, "inion.methods.memoriser", SimpleNamespace(Memoriser=Memoriser)
    )
    monkeypatch.setitem(METHODS, "memoriser", "memoriser:Memoriser")
    monkeypatch.setattr(Memoriser, "fits", [])
    monkeypatch.setattr("inion.evaluation.runner.scheduling._MIN_SERIAL_SECONDS", np.inf)
    return Memoriser.fits


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "inion.evaluation.runner.scheduling.user_cache_path", lambda _: tmp_path / "cache"
    )
    return tmp_path / "cache" / "evaluate"
