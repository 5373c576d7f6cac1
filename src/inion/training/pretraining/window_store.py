"""The disk cache of preprocessed recordings, and the sampling of random crops from it.

An entry is named by a hash of its content. It consists of float16 samples `(n_times, n_channels)`
and an index, which is written last.
"""

import hashlib
import logging
import mmap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from inion.core.errors import InionError
from inion.core.fingerprints import Fingerprints, compute_fingerprints, merge_fingerprints
from inion.core.landmarks import compute_landmark_hashes
from inion.core.parallel import parallel_map
from inion.core.recording import Indices, Recording
from inion.io.files.atomic import atomic_write
from inion.nn.encoders.channel_matching import mark_lettered_names
from inion.nn.encoders.input_signal import (
    PreprocessingConfig,
    iter_clean_segments,
    select_good_channels,
)
from inion.serialization.model_file import read_model_file, write_model_file

log = logging.getLogger("inion")

SAMPLE_DTYPE = np.dtype("<f2")
_SAMPLES_VERSION = 2  # hashed into entry names and so into checkpoint names; a change orphans both
_INDEX_VERSION = 3  # a change rebuilds every entry under its existing name
_RANDOM_MONTAGE_SIZES = 3, 8, 16  # few sizes, since a GPU captures one graph per shape


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    ch_names: tuple[str, ...]
    spans: Indices  # (n, 2): the start and stop of each contiguous segment


def compute_cache_key(
    recording: Recording, preprocessing: PreprocessingConfig, n_times: int
) -> str:
    """Hash everything that determines a recording's entry for examples of `n_times` samples."""
    settings = _SAMPLES_VERSION, preprocessing, recording.sfreq, select_good_channels(recording)
    digest = hashlib.sha256(repr(settings).encode())
    for segment in iter_clean_segments(
        recording, preprocessing.count_input_samples(n_times, recording.sfreq)
    ):
        digest.update(str(segment.samples.shape).encode())
        digest.update(np.ascontiguousarray(segment.samples).data)
    return digest.hexdigest()[:32]


def get_or_create_entry(
    recording: Recording, preprocessing: PreprocessingConfig, n_times: int, path_stem: Path
) -> tuple[CacheEntry, Fingerprints]:
    """Return the entry at `path_stem`, and the fingerprints of the recording's raw samples."""
    path = path_stem.with_suffix(".samples")
    min_samples = preprocessing.count_input_samples(n_times, recording.sfreq)
    try:
        index = _read_valid_index(path) or _write_entry(recording, preprocessing, min_samples, path)
    except InionError:  # Windows cannot replace a file that another process has open
        if not (index := _read_valid_index(path)):
            raise
    ch_names = mark_lettered_names(select_good_channels(recording))
    return CacheEntry(path, ch_names, index["spans"]), index["fingerprints"]


def _read_valid_index(path: Path) -> dict:
    try:
        index = read_model_file(path.with_suffix(".index"), "cache")[1]
        is_complete = path.stat().st_size == index["bytes"]
    except (InionError, OSError):
        return {}
    return index if is_complete and index.get("version") == _INDEX_VERSION else {}


def _write_entry(
    recording: Recording, preprocessing: PreprocessingConfig, min_samples: int, path: Path
) -> dict:
    stops, fingerprints = [0], merge_fingerprints([])
    sfreq, names = recording.sfreq, select_good_channels(recording)
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        for segment in iter_clean_segments(recording, min_samples):
            jobs = (
                partial(compute_landmark_hashes, segment.samples, sfreq, names),
                partial(compute_fingerprints, segment.samples),
                partial(preprocessing, segment.samples[None], sfreq),
            )
            *segment_hashes, (prepared,) = parallel_map(call, jobs)
            file.write(prepared.T.astype(SAMPLE_DTYPE, order="C").data)
            stops.append(stops[-1] + prepared.shape[1])
            fingerprints = merge_fingerprints([fingerprints, *segment_hashes])
    spans = np.array([stops[:-1], stops[1:]], dtype=np.int64).T
    index = {"spans": spans, "fingerprints": fingerprints, "bytes": path.stat().st_size}
    write_model_file(path.with_suffix(".index"), "cache", index | {"version": _INDEX_VERSION})
    return index


class CropSampler:
    """Sample crops of `n_times` samples. A batch has one montage, drawn in proportion to duration.

    A fraction `random_montage_fraction` of the batches keeps only a random subset of its channels.
    """

    def __init__(
        self, entries: Sequence[CacheEntry], n_times: int, random_montage_fraction: float = 0
    ) -> None:
        self.entries, self.n_times, self.random_montage_fraction = (
            entries,
            n_times,
            random_montage_fraction,
        )
        runs = defaultdict(list)
        for entry_index, entry in enumerate(entries):
            for start, stop in entry.spans.tolist():
                if stop - start >= n_times:
                    runs[entry.ch_names].append((entry_index, start, stop - start))
        self.montages = list(runs)
        self.runs = [np.array(rows).T for rows in runs.values()]
        self.cumulative_lengths = [np.cumsum(lengths) for _, _, lengths in self.runs]
        self.montage_lengths = np.array([ends[-1] for ends in self.cumulative_lengths])

    def sample_batch(
        self, keys: Sequence[int], batch_size: int, shard: slice = slice(None), pinned: bool = False
    ) -> tuple[tuple[str, ...], Tensor]:
        """Return the channels and `(batch_size, n_channels, n_times)[shard]`, seeded by `keys`."""
        rng = np.random.default_rng(keys)
        montage = rng.choice(
            len(self.montages), p=self.montage_lengths / self.montage_lengths.sum()
        )
        offsets = rng.integers(self.montage_lengths[montage], size=batch_size)
        entry_indices, starts, lengths = self.runs[montage][
            :, self.cumulative_lengths[montage].searchsorted(offsets, "right")
        ]
        starts = starts + rng.integers(lengths - self.n_times + 1)
        crops = list(zip(entry_indices.tolist(), starts.tolist(), strict=True))[shard]
        shape = len(crops), self.n_times, len(self.montages[montage])
        signal = torch.empty(shape, dtype=torch.float16, pin_memory=pinned)
        for example, (entry_index, start) in zip(signal.numpy(), crops, strict=True):
            _read_crop_into(example, self.entries[entry_index], start)
        names = self.montages[montage]
        subset_sizes = [count for count in _RANDOM_MONTAGE_SIZES if count < len(names)]
        if subset_sizes and rng.random() < self.random_montage_fraction:
            kept = np.sort(rng.permutation(len(names))[: rng.choice(subset_sizes)]).tolist()
            return tuple(names[channel_index] for channel_index in kept), signal[..., kept].mT
        return names, signal.mT


def _read_crop_into(example: np.ndarray, entry: CacheEntry, start: int) -> None:
    """Map only the crop's pages, so that memory use is independent of the corpus size."""
    page, page_offset = divmod(start * example[0].nbytes, mmap.ALLOCATIONGRANULARITY)
    offset, length = page * mmap.ALLOCATIONGRANULARITY, page_offset + example.nbytes
    try:
        with (
            entry.path.open("rb", buffering=0) as file,
            mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset) as mapped,
        ):
            example[:] = np.frombuffer(mapped, SAMPLE_DTYPE, offset=page_offset).reshape(
                example.shape
            )
    except (OSError, ValueError) as error:
        raise InionError(
            f"The cache file {entry.path} is missing or truncated. Run the same command again: it "
            "rebuilds the entry and resumes."
        ) from error


def split_subjects(
    entries_by_subject: Mapping[str, Sequence[CacheEntry]],
    n_times: int,
    validation_fraction: float,
    train_fraction: float,
    seed: int,
) -> tuple[list[CacheEntry], list[CacheEntry]]:
    """Return the training and the validation entries, split by subject.

    `train_fraction` subsamples the training subjects, and leaves the validation subjects unchanged.
    """
    groups = list(entries_by_subject.values())
    if len(groups) == 1:
        log.warning("There is only one subject, so validation uses the end of the last recording.")
        return _split_in_time(groups[0], n_times, validation_fraction)
    order = np.random.default_rng(seed).permutation(len(groups))
    validation_groups, train_groups = np.split(
        order, [np.clip(round(validation_fraction * len(groups)), 1, len(groups) - 1)]
    )
    train_groups = train_groups[: max(round(train_fraction * len(train_groups)), 1)]
    return [e for i in train_groups for e in groups[i]], [
        e for i in validation_groups for e in groups[i]
    ]


def _split_in_time(
    entries: Sequence[CacheEntry], n_times: int, validation_fraction: float
) -> tuple[list[CacheEntry], list[CacheEntry]]:
    *earlier, last = entries
    start, stop = last.spans[
        last.spans[:, 1].searchsorted((1 - validation_fraction) * last.spans[-1, 1])
    ]
    cut = max(min(round((1 - validation_fraction) * last.spans[-1, 1]), stop - n_times), start)
    before, after = np.minimum(last.spans, cut), np.maximum(last.spans, cut)
    return [*earlier, replace(last, spans=before)], [replace(last, spans=after)]
