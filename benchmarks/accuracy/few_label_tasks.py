"""Five tasks with few labels, on subjects whom no built-in encoder has seen."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import inion
from benchmarks.accuracy.trials import is_correct, select_trials
from benchmarks.harness.context import Context
from inion.core.recording import Recording, locate_events

Split = tuple[list[Recording], list[Recording]]  # train, test


def split_imagery_64(context: Context, development: bool) -> Iterator[Split]:
    for subject in range(46, 61) if development else range(61, 81):
        runs = inion.read(context.get_corpus_path(f"imagery/S{subject:03}"))
        runs = [select_trials(run, run.events.label != "T0") for run in runs]
        yield runs[:2], runs[2:]


def split_imagery_3(context: Context, development: bool) -> Iterator[Split]:
    for _, _, third, *later in context.read_subjects("mi-graz"):
        test = [select_trials(third, slice(40, None))] if development else later
        yield [select_trials(third, slice(40))], test


def split_groups(groups: list[list[Recording]], size: int, development: bool) -> Iterator[Split]:
    """Yield three training sets of `size` groups each, and test on the groups after them."""
    for start in range(0, 3 * size, size):
        stop = start + size
        test = groups[:start] + groups[stop : 3 * size] if development else groups[3 * size :]
        yield list(chain(*groups[start:stop])), list(chain(*test))


def split_arithmetic(context: Context, development: bool) -> Iterator[Split]:
    return split_groups(context.read_subjects("state-arithmetic", 16), 5, development)


def split_epilepsy(context: Context, development: bool) -> Iterator[Split]:
    directory, pairs = context.data_directory / "person-epilepsy", {}
    table = pd.read_csv(directory / "participants.tsv", sep="\t")
    for row in table.assign(rank=table.groupby("group").cumcount()).itertuples():
        (recording,) = inion.read(directory / f"{row.participant_id}.edf")
        layout = recording.sfreq, recording.segments, recording.segment_onsets
        first_minute = locate_events([row.group], [0], [60], *layout)
        pairs.setdefault(row.rank, []).append(replace(recording, events=first_minute))
    return split_groups(list(pairs.values()), 6, development)


def split_speller(context: Context, development: bool) -> Iterator[Split]:
    for (run,) in context.read_subjects("erp-speller"):
        test_rows = slice(245, 600) if development else slice(-600, None)
        yield [select_trials(run, slice(240))], [select_trials(run, test_rows)]


TASKS: dict[str, tuple[str, Callable[[Context, bool], Iterator[Split]]]] = {
    "Imagery 64": ("mi", split_imagery_64),
    "Imagery 3": ("mi", split_imagery_3),
    "Arithmetic": ("state", split_arithmetic),
    "Epilepsy": ("state", split_epilepsy),
    "Speller": ("erp", split_speller),
}


class FewLabelTask(NamedTuple):
    paradigm: str
    splits: list[Split]

    def compute_score(self, options: dict[str, Any]) -> float:
        """Return the mean over splits of the balanced accuracy or, for ERP, the AUROC."""
        return np.mean([self._score_split(*split, options) for split in self.splits])

    def _score_split(self, train: Any, test: Any, options: dict[str, Any]) -> float:
        table = inion.Decoder(self.paradigm, **options).fit(train).decide(test)
        if self.paradigm == "erp":
            scores = table.confidence.where(table.predicted == "target", 1 - table.confidence)
            return roc_auc_score(table.label == "target", scores.fillna(0))
        return is_correct(table).groupby(table.label).mean().mean()


def load_task(context: Context, name: str, development: bool = False) -> FewLabelTask:
    paradigm, generate_splits = TASKS[name]
    return FewLabelTask(paradigm, context.limit_items(generate_splits(context, development)))
