"""The jobs that run every candidate on every fold, with their data and cache keys."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from inion import __version__
from inion.core.errors import DataError, ParameterError
from inion.core.recording import Indices
from inion.estimators.decoder import Decoder
from inion.evaluation.protocol.candidates import Candidate
from inion.evaluation.protocol.splits import UNNAMED_SUBJECT, Fold
from inion.evaluation.protocol.trial_set import TrialSet
from inion.evaluation.runner.jobs import Job, JobResult
from inion.evaluation.runner.scheduling import UNCACHED_PREFIX, ResultCache, run_jobs
from inion.io.files.paths import expand_home
from inion.paradigms.task import Task

RunIndex = tuple[int, int]  # the indices of a candidate and a fold
_NO_ROWS = np.empty(0, int)


@dataclass(frozen=True)
class Experiment:
    trials: TrialSet
    folds: list[Fold]
    candidates: Sequence[Candidate]
    tasks: Sequence[Task]  # of each candidate
    digests: Sequence[str]  # of each recording's trials
    false_per_minute: float | None = None

    def run_all(self, cache: ResultCache, n_jobs: int | None) -> dict[RunIndex, JobResult]:
        """Run the population jobs, and then the test jobs.

        Jobs are ordered by fold, so that an error in any candidate is raised early. Within a fold,
        networks come first, as they are the slowest.
        """
        is_classical = [not candidate.method_class.is_network for candidate in self.candidates]
        order = np.argsort(is_classical, kind="stable").tolist()
        runs = [(index, fold_index) for fold_index in range(len(self.folds)) for index in order]
        population_jobs = {
            run: self._plan_population_job(*run) for run in runs if self._needs_population(*run)
        }
        by_key = run_jobs(dict(population_jobs.values()), cache, n_jobs, "Population models")
        population_keys = {run: key for run, (key, _) in population_jobs.items()}
        results = {run: by_key[key] for run, key in population_keys.items()}
        test_jobs = {
            run: self._plan_test_job(*run, population_keys.get(run, ""), results.get(run))
            for run in runs
            if run not in results or results[run].decoder is not None
        }
        by_key = run_jobs(dict(test_jobs.values()), cache, n_jobs, "Evaluating")
        for run, (key, _) in test_jobs.items():
            population_warnings = results[run].warnings if run in results else ()
            results[run] = replace(by_key[key], warnings=population_warnings + by_key[key].warnings)
        return results

    def _needs_population(self, candidate_index: int, fold_index: int) -> bool:
        """Return False also for "all" without calibration, which would have no training set."""
        population = self.candidates[candidate_index].population
        return population == "others" or bool(population and self.folds[fold_index].n_units)

    def _plan_population_job(
        self, candidate_index: int, fold_index: int
    ) -> tuple[str, partial[Job]]:
        """Return the cache key and a factory of the job."""
        candidate, fold = self.candidates[candidate_index], self.folds[fold_index]
        if not fold.subject or self.trials.table["subject"].nunique() < 2:
            raise ParameterError(
                "`population` initialises each subject's model from the data of others, so it "
                "needs several subjects and a split by block, session or time.",
                parameter="population",
            )
        rows, masked_rows = self._select_population_rows(fold, str(candidate.population))
        key = _compute_job_key(
            self._candidate_digests[candidate_index][1], self._hash_split(rows, masked_rows)
        )
        title = f"{candidate.name}, population model"
        return key, partial(
            self._build_job,
            title,
            candidate.build_population_decoder(),
            rows,
            masked_rows,
            _NO_ROWS,
        )

    def _select_population_rows(self, fold: Fold, population: str) -> tuple[Indices, Indices]:
        """Return the training rows and the masked rows of a population model.

        "others" trains on all trials of the other subjects, and "all" on every subject's training
        set with the same fold index and calibration size.
        """
        if population == "others":
            table = self.trials.table
            return np.flatnonzero(
                (table["subject"] != fold.subject) & ~table["is_test_data"]
            ), _NO_ROWS
        peers = self._folds_by_index[fold.fold_index, fold.calibration]
        train, test = ([getattr(peer, name) for peer in peers] for name in ("train", "test"))
        return np.unique(np.concatenate(train)), np.unique(np.concatenate(test))

    def _plan_test_job(
        self,
        candidate_index: int,
        fold_index: int,
        population_key: str,
        population_result: JobResult | None,
    ) -> tuple[str, partial[Job]]:
        """Return the cache key and a factory of the job."""
        candidate, fold = self.candidates[candidate_index], self.folds[fold_index]
        decoder = candidate.build_decoder()
        if population_result:
            decoder.pretrained = population_result.decoder
        if self._has_stimulus_durations:  # a fold's trials alone could imply another window
            decoder.set_params(
                window=self.tasks[candidate_index].window,
                dynamic=len(self.tasks[candidate_index].stops) > 1,
            )
        if not fold.n_units:  # read the same window as the other calibration sizes
            decoder.set_params(
                tmin=self.tasks[candidate_index].tmin, window=self.tasks[candidate_index].window
            )
        elif not len(fold.train):
            raise DataError(
                "Every training trial shares samples with a test trial. Remove repeated trials, or "
                "use fewer folds."
            )
        key = _compute_job_key(
            self._candidate_digests[candidate_index][0],
            self._fold_digests[fold_index],
            population_key,
            str(self.false_per_minute),
        )
        is_named = fold.subject not in ("", UNNAMED_SUBJECT)
        title = f"{candidate.name} on subject {fold.subject}" if is_named else candidate.name
        return key, partial(self._build_job, title, decoder, fold.train, fold.test, fold.test)

    def _build_job(
        self, title: str, decoder: Decoder, rows: Indices, masked_rows: Indices, test_rows: Indices
    ) -> Job:
        trials = self.trials
        training = trials.build_training_recordings(rows, masked_rows)
        subsets = trials.split_by_recording(test_rows)
        return Job(title, decoder, training, subsets, trials.labels, self.false_per_minute)

    @cached_property
    def _has_stimulus_durations(self) -> bool:
        return any(
            np.isfinite(recording.events.stimulus_duration).any()
            for recording in self.trials.recordings
        )

    @cached_property
    def _folds_by_index(self) -> dict[tuple[int, int], list[Fold]]:
        groups = defaultdict(list)
        for fold in self.folds:
            groups[fold.fold_index, fold.calibration].append(fold)
        return groups

    @cached_property
    def _candidate_digests(self) -> list[list[str]]:
        """For each candidate, the digests of its decoder and of its population decoder."""
        return [
            [
                _hash_decoder(candidate.build_decoder()),
                _hash_decoder(candidate.build_population_decoder()),
            ]
            if candidate.is_builtin
            else [f"{UNCACHED_PREFIX}{index}", f"{UNCACHED_PREFIX}{index}'"]
            for index, candidate in enumerate(self.candidates)
        ]

    @cached_property
    def _fold_digests(self) -> list[str]:
        return [self._hash_split(fold.train, fold.test) for fold in self.folds]

    def _hash_split(self, train: Indices, test: Indices) -> str:
        trials = self.trials
        recording_indices = np.unique(trials.table["recording"].to_numpy()[np.append(train, test)])
        digests = [self.digests[index] for index in recording_indices]
        return joblib.hash([train, test, digests, trials.labels, trials.trial_end, __version__])


def _compute_job_key(decoder_digest: str, *input_digests: str) -> str:
    """Return a cache key. A user's model is never cached, as its code and files may change."""
    return UNCACHED_PREFIX * decoder_digest.startswith(UNCACHED_PREFIX) + joblib.hash(
        [decoder_digest, *input_digests]
    )


def _hash_decoder(decoder: Decoder) -> str:
    options = decoder.get_params(deep=False)
    files = {name: _read_content(options[name]) for name in ("stimuli", "pretrained")}
    return joblib.hash(options | files)


def _read_content(value: Any) -> Any:
    """Return the content of a file or fitted decoder for hashing, and other values unchanged."""
    if isinstance(value, Decoder):
        return value.model_.to_content()
    is_file = isinstance(value, str | Path) and expand_home(value).is_file()
    return expand_home(value).read_bytes() if is_file else value
