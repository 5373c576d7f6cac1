"""Save and load the training loop's state, so that an interrupted run resumes."""

import glob
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from inion.core.errors import CorruptFileError, InionError
from inion.serialization.model_file import read_model_file, wrap_corruption_errors, write_model_file
from inion.serialization.schema import check_keys

_MAX_TIME_FRACTION = 0.02  # of the run, spent on saving
_MIN_INTERVAL_SECONDS = 2.0
_BYTES_PER_SECOND = 3e8  # an estimate, used until the first save is timed


class Checkpoint:
    """A file of about `n_bytes`, saved at an interval that grows with the duration of a save."""

    def __init__(self, path: Path, n_bytes: int = 0) -> None:
        self.path = path
        self._schedule_next_save(n_bytes / _BYTES_PER_SECOND)

    def _schedule_next_save(self, save_seconds: float) -> None:
        self.next_save = time.monotonic() + max(
            _MIN_INTERVAL_SECONDS, save_seconds / _MAX_TIME_FRACTION
        )

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.next_save

    def save_state(self, state: Mapping[str, Any]) -> None:
        started = time.monotonic()
        write_model_file(self.path, "checkpoint", state)
        self._schedule_next_save(time.monotonic() - started)

    def load_state(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            state = read_model_file(self.path, "checkpoint")[1]
            with wrap_corruption_errors(self.path):
                check_keys(
                    state, ("weights", "optimiser", "best_weights", "history"), "the checkpoint"
                )
            return state
        except InionError as error:
            raise CorruptFileError(f"{error} Or delete it, to train from the start.") from error

    def remove_files(self) -> None:
        """Delete the checkpoint, and any temporary file from an interrupted save."""
        for path in self.path, *self.path.parent.glob(f".*-{glob.escape(self.path.name)}"):
            path.unlink(missing_ok=True)
