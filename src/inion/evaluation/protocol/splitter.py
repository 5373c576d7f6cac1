"""The trials and folds of `evaluate`, for use in an external training loop."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator

from inion.core.channels import match_channels
from inion.core.errors import ParameterError
from inion.core.recording import Array, Indices
from inion.estimators.decoder import Decoder
from inion.estimators.subject_labels import read_labelled
from inion.evaluation.protocol.candidates import as_list
from inion.evaluation.protocol.groups import apply_groups, check_subjects_known
from inion.evaluation.protocol.leakage import build_leak_index
from inion.evaluation.protocol.splits import SplitConfig, choose_split, make_folds
from inion.evaluation.protocol.trial_set import DEFAULT_TIME_BLOCKS, build_trial_set
from inion.methods.base import Method
from inion.methods.external.inputs import extract_filtered_windows, parse_band
from inion.paradigms import Paradigm, paradigm_of
from inion.paradigms.task import resample_to_task
from inion.preprocessing.windowing import iter_window_batches

log = logging.getLogger("inion")

_COLUMNS = ["label", "subject", "session", "block", "name", "onset", "overlaps"]


def trials(
    data: Any,
    y: Any = None,
    *,
    paradigm: str | Paradigm = "ssvep",
    tmin: float | None = None,
    window: float | None = None,
    band: Sequence[float] | None = None,
    stimuli: Any = None,
    idle: Any = None,
    target: str | None = None,
    groups: Any = None,
    **reading: Any,
) -> tuple[Array, NDArray, pd.DataFrame]:
    """Return the trials that `evaluate` passes to a model, with their labels and origins.

    Trials with missing samples are dropped.

    Parameters
    ----------
    data, y, paradigm, tmin, window, stimuli, idle, target, groups, **reading
        As for `evaluate`.
    band : pair of float, optional
        A pass band in Hz. Each trial is filtered separately, as in live decoding.

    Returns
    -------
    X : array of shape (n_trials, n_channels, n_times)
        In microvolts.
    y : array of shape (n_trials,)
    table : DataFrame
        One row per trial: label, subject, session, block, recording, onset, and `overlaps`, the
        rows with which it shares samples. `table.attrs` has sfreq, ch_names and tmin.

    Raises
    ------
    InionError
        If two recordings hold the same signal.

    Examples
    --------
    >>> X, y, table = inion.trials("recordings/", paradigm="mi", band=(8, 30))
    >>> cross_val_score(pipeline, X, y, cv=inion.Splitter(table))
    """
    recordings = apply_groups(
        read_labelled(data, y, reading, paradigm_of(paradigm), target), groups
    )
    plan = Decoder(paradigm, Method, tmin, window, stimuli, idle=idle).plan(recordings)
    trial_set = build_trial_set(
        [plan], len(recordings), DEFAULT_TIME_BLOCKS, None, include_post_window=False
    )
    task, overlaps, parts = trial_set.task, build_leak_index(trial_set).overlaps, []
    band = parse_band(band, task.sfreq)
    for recording in trial_set.recordings:
        channels = match_channels(task.ch_names, recording.ch_names)
        sample_range = task.get_sample_range(recording.sfreq)
        for windows, _ in iter_window_batches(recording, recording.events, channels, sample_range):
            resampled = resample_to_task(windows, recording.sfreq, task)
            parts.append(extract_filtered_windows(resampled, task, band))
    X = np.concatenate(parts)
    if not (is_valid := np.isfinite(X).all(axis=(1, 2))).all():
        log.warning("Left out %d trials with missing or marked-bad samples.", (~is_valid).sum())
    overlapping_rows = overlaps[is_valid][:, is_valid].tolil().rows
    table = trial_set.table[is_valid].reset_index(drop=True)
    labels = np.array(trial_set.labels)[table["code"]]
    table["overlaps"] = [tuple(set(others) - {row}) for row, others in enumerate(overlapping_rows)]
    table = table.assign(label=labels)[_COLUMNS].rename(columns={"name": "recording"})
    table.attrs = {"sfreq": task.sfreq, "ch_names": task.ch_names, "tmin": task.tmin}
    table.attrs["paradigm"] = paradigm
    return X[is_valid], labels, table


class Splitter(BaseCrossValidator):
    """The folds of `evaluate`, as a scikit-learn splitter.

    Training trials that share samples with a test trial are excluded. Unless the split is by
    subject, each fold holds the trials of one subject.

    Parameters
    ----------
    table : DataFrame
        From `inion.trials`, or a subset of its rows. It must match `X` row for row.
    split, folds, test
        As for `evaluate`.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        split: str | None = None,
        folds: int | None = None,
        test: Any = None,
    ) -> None:
        self.table = table
        self.protocol = SplitConfig(split, folds, as_list(test))

    def split(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield the row indices of each fold.

        Parameters
        ----------
        X : array-like of shape (n_trials, ...), optional
            Only its length is checked.
        y, groups
            Ignored; the table holds the labels and origins.

        Yields
        ------
        train, test : ndarray of int
        """
        if X is not None and len(X) != len(self.table):
            raise ParameterError(
                f"`X` has {len(X)} trials, but the splitter's table has {len(self.table)}.",
                parameter="X",
            )
        paradigm = paradigm_of(self.table.attrs.get("paradigm", "mi"))
        table = self.table.reset_index(drop=True).assign(is_test_data=False)
        table = table.assign(name=table["recording"], code=pd.factorize(table["label"])[0])
        table.attrs = {}
        check_subjects_known(table, paradigm)
        protocol = replace(
            self.protocol, split=self.protocol.split or choose_split(table, paradigm)
        )
        for fold in make_folds(table, protocol, paradigm):
            test_index = set(self.table.index[fold.test])
            is_disjoint = [
                test_index.isdisjoint(overlaps) for overlaps in table["overlaps"].iloc[fold.train]
            ]
            yield fold.train[is_disjoint], fold.test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups
            Ignored.

        Returns
        -------
        int
        """
        return sum(1 for _ in self.split())

    def __repr__(self) -> str:
        return f"Splitter({len(self.table)} trials, split={self.protocol.split!r})"
