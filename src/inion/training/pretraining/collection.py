"""Scan and cache the recordings of a pre-training corpus, one at a time."""

import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inion.core.errors import DataError, InionError, ParameterError
from inion.core.fingerprints import Fingerprints, merge_fingerprints
from inion.core.recording import Origin, Recording
from inion.io.discovery.sources import find_sources
from inion.io.discovery.subjects import assign_subject_ids
from inion.io.reading import read
from inion.nn.encoders.channel_matching import mark_lettered_names
from inion.nn.encoders.input_signal import select_good_channels
from inion.nn.objectives.pretraining_settings import PretrainingRecipe
from inion.training.pretraining.window_store import (
    SAMPLE_DTYPE,
    CacheEntry,
    compute_cache_key,
    get_or_create_entry,
)
from inion.training.progress import track_progress

log = logging.getLogger("inion")

CachedRecording = tuple[Origin, CacheEntry]


@dataclass
class CorpusBuilder:
    """`scan_sources` checks the recordings, and `build_cache` then converts them."""

    data: Any
    options: dict[str, Any]  # of `read`
    recipe: PretrainingRecipe
    logs_progress: bool = True
    sources: list[Any] = field(default_factory=list)  # only those with a usable recording
    samples_by_montage: Counter[tuple[str, ...]] = field(default_factory=Counter)
    skip_reasons: list[str] = field(default_factory=list)  # one per skipped recording

    def scan_sources(self) -> None:
        for source in find_sources(self.data):
            recordings = list(self._iter_usable_recordings(source))
            self.sources += [source] * bool(recordings)
            for recording in recordings:
                n_samples = self.recipe.preprocessing.count_output_samples(
                    recording.n_times, recording.sfreq
                )
                montage = mark_lettered_names(select_good_channels(recording))
                self.samples_by_montage[montage] += n_samples
        self._check_not_empty(self.sources)

    @property
    def n_bytes(self) -> int:
        return SAMPLE_DTYPE.itemsize * sum(
            len(names) * n for names, n in self.samples_by_montage.items()
        )

    def build_cache(
        self, cache_directory: Path, start_fraction: float = 0
    ) -> tuple[list[CachedRecording], Fingerprints]:
        """Return each recording's origin and cache entry, and the fingerprints of all of them.

        Parallel processes start at different fractions of the sources, to divide the work.
        """
        self._check_disk_space(cache_directory)
        first, total = int(start_fraction * len(self.sources)), len(self.sources)
        cached_recordings, fingerprints = {}, merge_fingerprints([])
        with track_progress("Converting", 0, total, self.logs_progress, "file") as update_progress:
            for n_completed in range(total):
                index = (first + n_completed) % total
                for part, recording in enumerate(self._iter_usable_recordings(self.sources[index])):
                    if converted := self._convert_recording(recording, cache_directory):
                        cached_recordings[index, part] = recording.origin, converted[0]
                        fingerprints = merge_fingerprints([fingerprints, converted[1]])
                update_progress(n_completed + 1)
        self._check_not_empty(cached_recordings)
        return [cached_recordings[key] for key in sorted(cached_recordings)], fingerprints

    def _iter_usable_recordings(self, source: Any) -> Iterator[Recording]:
        try:
            recordings = read(source, **self.options)
        except InionError as error:
            recordings = []
            self._skip_recording(str(error))
        min_channels, preprocessing = self.recipe.min_channels, self.recipe.preprocessing
        for recording in recordings:
            min_samples = preprocessing.count_input_samples(self.recipe.n_times, recording.sfreq)
            if (n_good := len(select_good_channels(recording))) < min_channels:
                name = recording.origin.name
                self._skip_recording(
                    f"{name} has {n_good} good channels, but this method needs {min_channels}."
                )
            elif (recording.segments[:, 1] - recording.segments[:, 0]).max() < min_samples:
                self._skip_recording(self._format_too_short_message(recording))
            else:
                yield recording

    def _convert_recording(
        self, recording: Recording, cache_directory: Path
    ) -> tuple[CacheEntry, Fingerprints] | None:
        input_format = self.recipe.preprocessing, self.recipe.n_times
        try:
            key = compute_cache_key(recording, *input_format)
        except InionError as error:  # samples are read lazily, so corruption is detected only here
            return self._skip_recording(str(error))
        entry, fingerprints = get_or_create_entry(recording, *input_format, cache_directory / key)
        return (
            (entry, fingerprints)
            if len(entry.spans)
            else self._skip_recording(self._format_too_short_message(recording))
        )

    def _format_too_short_message(self, recording: Recording) -> str:
        seconds = self.recipe.n_times / self.recipe.preprocessing.sfreq
        return (
            f"{recording.origin.name} has no {seconds:.3g} s of contiguous, valid signal, which "
            "one example needs. Set `seconds` for shorter examples."
        )

    def _skip_recording(self, reason: str) -> Any:
        self.skip_reasons.append(reason)
        if self.logs_progress:
            log.warning("Left out: %s", reason)

    def _check_not_empty(self, usable: Any) -> None:
        if not usable:
            reason = self.skip_reasons[0] if self.skip_reasons else "Give at least one."
            raise DataError(f"No recording can be used for pre-training. {reason}")

    def _check_disk_space(self, cache_directory: Path) -> None:
        try:
            cache_directory.mkdir(parents=True, exist_ok=True)
            cached_bytes = sum(
                path.stat().st_size for path in cache_directory.glob("[!.]*.samples")
            )
        except OSError as error:
            raise ParameterError(
                f"Cannot keep a cache in {cache_directory}: {error.strerror}. "
                "Set `cache` to a writable directory.",
                parameter="cache",
            ) from error
        if self.n_bytes > cached_bytes + (free_bytes := shutil.disk_usage(cache_directory).free):
            raise ParameterError(
                f"The cache needs {self.n_bytes / 1e6:.0f} MB, but {cache_directory} has "
                f"{free_bytes / 1e6:.0f} MB free. Free some space, or change `cache`.",
                parameter="cache",
            )


def group_by_subject(
    cached_recordings: list[CachedRecording], ignore_dataset: bool = False
) -> dict[str, list[CacheEntry]]:
    """Group cache entries by subject, dropping duplicates. Each anonymous recording is a group.

    Subjects of different data sets are distinct, unless `ignore_dataset`.
    """
    origins = [origin for origin, _ in cached_recordings]
    subjects = assign_subject_ids(origins, [entry.ch_names for _, entry in cached_recordings])
    subjects = [origin.subject for origin in origins] if ignore_dataset else subjects
    entries_by_subject, seen_paths = defaultdict(list), set()
    for index, (subject, (_, entry)) in enumerate(zip(subjects, cached_recordings, strict=True)):
        if entry.path not in seen_paths:
            entries_by_subject[subject or f"recording {index}"].append(entry)
        seen_paths.add(entry.path)
    return entries_by_subject
