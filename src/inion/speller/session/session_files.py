"""The session's output directory. Each file is written atomically."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from inion.core.errors import InionError, ParameterError
from inion.io.files.atomic import atomic_write, write_csv
from inion.paradigms.stimuli import Stimulus


def check_new_directory(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ParameterError(
            f"{path} exists, and a session is never overwritten. Choose a new --out.",
            parameter="output_directory",
        )


class SessionFiles:
    """Keeps a failed write for `retry_writes`, so that nothing is lost if space is freed."""

    def __init__(self, path: Path) -> None:
        check_new_directory(path)
        path.mkdir(parents=True, exist_ok=True)
        self.path, self.recording_path = path, path / "session.xdf"
        self.write_error = ""
        self._pending_writes: dict[str, Callable[[Path], object]] = {}

    def save_text(self, text: str) -> None:
        self._enqueue_write("text.txt", lambda path: _write_text(path, f"{text}\n"))

    def save_model(self, save: Callable[[Path], None]) -> None:
        self._enqueue_write("model.inion", save)

    def save_stimuli(self, stimuli: Mapping[Any, Stimulus]) -> None:
        table = pd.DataFrame(
            [{"label": label, **vars(stimulus)} for label, stimulus in stimuli.items()]
        )
        table = table.replace({"frequency": {0: None}}).dropna(axis=1, how="all")
        self._enqueue_write("stimuli.csv", lambda path: write_csv(table, path))

    def retry_writes(self) -> None:
        self.write_error = ""
        for name, write in list(self._pending_writes.items()):
            try:
                write(self.path / name)
                del self._pending_writes[name]
            except InionError as error:
                self.write_error = str(error)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def _enqueue_write(self, name: str, write: Callable[[Path], object]) -> None:
        self._pending_writes[name] = write
        self.retry_writes()


def _write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
