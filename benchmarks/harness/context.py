"""The inputs of a benchmark case."""

import logging
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import inion

ROOT = Path(__file__).resolve().parents[2]
DATA_DIRECTORY = ROOT.parent / "shared" / "data"
INION_COMMAND = sys.executable, "-m", "inion"
Item = TypeVar("Item")


class BenchmarkError(Exception):
    """A usage error, reported without a traceback."""


@dataclass(frozen=True)
class Context:
    data_directory: Path
    corpus_directory: Path | None
    temporary_directory: Path
    quick: bool = False  # run a subset, only to check that the case works

    def choose_size(self, full: Item, quick: Item) -> Item:
        return quick if self.quick else full

    def limit_items(self, items: Iterable[Item], quick_count: int = 1) -> list[Item]:
        return list(islice(items, quick_count if self.quick else None))

    def get_corpus_path(self, relative_path: str) -> Path:
        if self.corpus_directory is None:
            raise BenchmarkError(f"This case needs --corpus, a directory with {relative_path}.")
        return self.corpus_directory / relative_path

    def read_subjects(self, name: str, quick_count: int = 1) -> list[list[Any]]:
        """Return the recordings of a data set, grouped by subject."""
        subjects: dict[str, list[Any]] = {}
        for recording in inion.read(self.data_directory / name):
            subjects.setdefault(recording.origin.subject, []).append(recording)
        return self.limit_items(subjects.values(), quick_count)

    def get_dataset(self, name: str, quick_count: int = 1) -> Any:
        """Return a data set's directory or, in quick mode, its first subjects' recordings."""
        if not self.quick:
            return self.data_directory / name
        return [recording for runs in self.read_subjects(name, quick_count) for recording in runs]

    def get_stimuli_path(self, name: str) -> Path:
        return self.data_directory / name / "stimuli.csv"


def select_entries(names: Iterable[str], available: dict[str, Item]) -> dict[str, Item]:
    if unknown := [name for name in names if name not in available]:
        raise BenchmarkError(
            f"Unknown name {unknown[0]!r}; expected one of {', '.join(available)}."
        )
    return {name: available[name] for name in names}


def disable_warnings() -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("inion").setLevel(logging.ERROR)
    if find_spec("mne"):  # the GPU cases run without it
        import mne

        mne.set_log_level("error")
