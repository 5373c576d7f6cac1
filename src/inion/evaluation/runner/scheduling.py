"""Parallel execution of jobs, with a result cache from which an interrupted run resumes."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from platformdirs import user_cache_path

from inion.core.errors import InionError, ParameterError
from inion.estimators.decoder import load
from inion.evaluation.runner.jobs import Job, JobResult
from inion.evaluation.runner.warning_collection import (
    LoggedWarning,
)
from inion.evaluation.scores.metrics import Decisions
from inion.serialization.model_file import read_model_file, write_model_file
from inion.training.progress import track_progress

log = logging.getLogger("inion")

JobFactories = Mapping[str, Callable[[], Job]]  # by cache key

UNCACHED_PREFIX = "uncached-"  # of the keys whose results are never stored
# Workers take a few seconds to start, so they are used only if both durations are exceeded.
_MIN_SERIAL_SECONDS = 2.0  # elapsed
_MIN_PARALLEL_SECONDS = 12.0  # estimated to remain


class ResultCache:
    """Job results on disk. Without a `directory`, `close` deletes them."""

    def __init__(self, directory: str | Path | None) -> None:
        self.is_persistent = directory is not None
        self.directory = Path(directory or user_cache_path("inion") / "evaluate")
        self.used_paths: set[Path] = set()
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            self._handle_write_failure(
                f"Cannot create the directory {self.directory}: {error.strerror}."
            )

    def load_result(self, key: str) -> JobResult | None:
        """Return a cached result; None if its file is missing or corrupt."""
        with suppress(InionError, KeyError, TypeError):
            if (path := self._get_path(key, "decoder")).exists():
                return JobResult(decoder=load(path))
            if (path := self._get_path(key, "decisions")).exists():
                content = read_model_file(path, "decisions")[1]
                return JobResult(
                    decisions=Decisions(**content["decisions"]),
                    commands=content["commands"],
                    warnings=tuple(LoggedWarning(**fields) for fields in content["warnings"]),
                )
        return None

    def save_result(self, key: str, result: JobResult) -> None:
        if key.startswith(UNCACHED_PREFIX):
            return
        try:
            if result.decoder is not None:
                result.decoder.save(self._get_path(key, "decoder"))
            elif result.decisions is not None:
                content = {
                    "decisions": vars(result.decisions),
                    "commands": result.commands,
                    "warnings": [warning._asdict() for warning in result.warnings],
                }
                write_model_file(self._get_path(key, "decisions"), "decisions", content)
        except InionError:
            self._handle_write_failure(f"Cannot write in {self.directory}.")

    def close(self) -> None:
        for path in () if self.is_persistent else self.used_paths:
            with suppress(OSError):
                path.unlink()

    def _get_path(self, key: str, suffix: str) -> Path:
        path = self.directory / f"{key}.{suffix}"
        self.used_paths.add(path)
        return path

    def _handle_write_failure(self, cause: str) -> None:
        if self.is_persistent:
            raise ParameterError(f"{cause} Set `cache` to another directory.", parameter="cache")
        log.warning("%s This run cannot resume if it is interrupted.", cause)


def run_jobs(
    factories: JobFactories, cache: ResultCache, n_jobs: int | None, label: str
) -> dict[str, JobResult]:
    """Return the results by key, and run the jobs that are not cached.

    If `n_jobs` is None, workers start only once the first jobs predict a long run.
    """
    results = {key: result for key in factories if (result := cache.load_result(key))}
    if results:
        log.info("%s: %d of %d were done in an earlier run.", label, len(results), len(factories))
    pending = {key: make_job for key, make_job in factories.items() if key not in results}
    progress = track_progress(label, len(results), len(factories), unit="fit")
    # A single job shows its training progress instead.
    with progress if len(pending) > 1 else nullcontext(lambda _: None) as update:
        for key, result in _iter_results(pending, n_jobs):
            cache.save_result(key, result)
            results[key] = result
            update(len(results))
    return results


def _iter_results(factories: JobFactories, n_jobs: int | None) -> Iterator[tuple[str, JobResult]]:
    pending, start_time = dict(factories), time.monotonic()
    for n_done, key in enumerate(factories):
        if n_jobs is not None or _should_start_workers(start_time, n_done, len(pending)):
            yield from _run_in_workers(pending, n_jobs or -1)
            return
        yield _run_keyed_job(key, pending.pop(key)())


def _should_start_workers(start_time: float, n_done: int, n_pending: int) -> bool:
    elapsed = time.monotonic() - start_time
    return (
        n_done > 0
        and elapsed > _MIN_SERIAL_SECONDS
        and elapsed / n_done * n_pending > _MIN_PARALLEL_SECONDS
    )


def _run_in_workers(factories: JobFactories, n_jobs: int) -> Iterator[tuple[str, JobResult]]:
    supports_generator = get_active_backend()[0].supports_return_generator
    n_workers = min(effective_n_jobs(n_jobs), len(factories))
    parallel = Parallel(
        n_workers, return_as="generator_unordered" if supports_generator else "list"
    )
    with warnings.catch_warnings():
        # joblib interprets PyTorch's import as a memory leak, and restarts the worker.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        yield from parallel(
            delayed(_run_keyed_job)(key, make_job()) for key, make_job in factories.items()
        )


def _run_keyed_job(key: str, job: Job) -> tuple[str, JobResult]:
    return key, job.run_fit()
