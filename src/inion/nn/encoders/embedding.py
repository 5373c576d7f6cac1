"""Compute an encoder's features for the windows of any recording."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from inion.core.errors import DataError, ParameterError
from inion.core.parallel import limit_blas_threads
from inion.core.recording import Array, Indices, Recording
from inion.core.validation import Precision, check_setting
from inion.io.files.atomic import atomic_write, check_writable
from inion.io.reading import read
from inion.nn.devices import make_inference_function
from inion.nn.encoders.encoder_file import read_encoder
from inion.nn.encoders.input_signal import CleanSegment, iter_clean_segments, select_good_channels
from inion.nn.encoders.interface import Encoder, PatchLayout, pool_tokens
from inion.preprocessing.windowing import get_available_range

log = logging.getLogger("inion")

_MIN_WINDOW_SECONDS, _DEFAULT_WINDOW_SECONDS, _MAX_WINDOW_SECONDS = 0.25, 4.0, 60.0
_SAMPLES_PER_GROUP = 1 << 20
_WINDOWS_PER_BATCH = 64
_EVENT_OPTIONS = "labels", "rename_labels", "markers", "events_file"


class Embeddings(NamedTuple):
    """The result of `embed`.

    Attributes
    ----------
    embeddings : ndarray of shape (n_windows, n_features)
    source : ndarray of shape (n_windows,)
        The name of each window's recording.
    onset : ndarray of shape (n_windows,)
        Each window's start, in seconds on its recording's clock.
    """

    embeddings: Array
    source: NDArray[np.str_]
    onset: Array

    def save(self, path: str | Path) -> None:
        """Write the three arrays to an .npz file."""
        check_writable(path, "file of embeddings")
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **self._asdict())


def embed(
    encoder: str | Path,
    data: Any,
    window: float | None = None,
    step: float | None = None,
    *,
    pool: bool = True,
    per_channel: bool = False,
    device: str = "auto",
    precision: str = "auto",
    **reading: Any,
) -> Embeddings:
    """Compute an encoder's features for each window that has no bad samples.

    Parameters
    ----------
    encoder : str or Path
        "builtin" (EEGPT), "builtin:sjepa", or a file from `pretrain` or `import_weights`.
    data
        Anything that `inion.read` accepts.
    window, step : float, optional
        In seconds. By default, windows are 4 s or whole epochs, and do not overlap.
    pool : bool
        Return each feature's mean and log-variance over the window, instead of all tokens.
    per_channel : bool
        Use the per-channel tokens, sorted by channel name. Pooling then returns only their mean.
    device : str
        A PyTorch device, such as "cuda".
    precision : {"auto", "fp32", "bf16"}
    **reading
        Options of `inion.read`. With one that selects events, such as `labels`, one window starts
        at each event's onset.

    Returns
    -------
    Embeddings
        `embeddings`, `source` and `onset`, with one row per window.
    """
    check_setting("precision", precision, Precision)
    embedder = Embedder(read_encoder(encoder), pool, per_channel, device, precision)
    _check_window_and_step(window, step)
    rows, sources, onsets = [], [], []
    with limit_blas_threads():
        for recording in read(data, **reading):
            if any(reading.get(name) is not None for name in _EVENT_OPTIONS):
                recording = _restrict_to_events(recording, window, step)
            for features, starts in embedder.embed_recording(recording, window, step):
                rows.append(features)
                onsets.append(starts)
                sources += [recording.origin.name] * len(starts)
    if not rows:
        raise DataError(
            f"No recording holds {window or _DEFAULT_WINDOW_SECONDS:g} s of contiguous, valid "
            "signal. Shorten `window`.",
            parameter="window",
        )
    if len({features.shape[1] for features in rows}) > 1:
        raise DataError(
            "The recordings yield different numbers of tokens, so their rows cannot be "
            "concatenated. Pool the tokens, or use recordings of one montage and set `window`."
        )
    return Embeddings(np.concatenate(rows), np.array(sources), np.concatenate(onsets))


def _restrict_to_events(
    recording: Recording, window: float | None, step: float | None
) -> Recording:
    """Return the recording with one contiguous segment per event, of `window` seconds."""
    if recording.epoched:  # reading has selected the epochs
        return recording
    if step is not None:
        message = "`step` cannot be combined with a selection of events. Omit one of them."
        raise ParameterError(message, parameter="step")
    events = recording.events
    n_window = round((window or _DEFAULT_WINDOW_SECONDS) * recording.sfreq)
    stops = events.sample + np.minimum(get_available_range(recording, events)[1], n_window)
    segments = np.column_stack([events.sample, stops])
    return replace(recording, segments=segments, segment_onsets=events.onset)


def _check_window_and_step(window: float | None, step: float | None) -> None:
    if window is not None and not _MIN_WINDOW_SECONDS <= window <= _MAX_WINDOW_SECONDS:
        raise ParameterError(
            f"`window` is {window:g} s; expected {_MIN_WINDOW_SECONDS} to "
            f"{_MAX_WINDOW_SECONDS:g} s.",
            parameter="window",
        )
    if step is not None and not 0.01 <= step < np.inf:
        raise ParameterError(f"`step` is {step:g} s; expected at least 0.01 s.", parameter="step")


class Embedder:
    """Batched inference with one encoder. The parameters are those of `embed`."""

    def __init__(
        self,
        encoder: Encoder,
        pool: bool,
        per_channel: bool = False,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.encoder, self.pool, self.per_channel = encoder, pool, per_channel
        run_encoder = make_inference_function(encoder, device, precision)
        self.encode = partial(run_encoder, per_channel=per_channel)
        self.channel_index_cache: dict[tuple[str, ...], Tensor] = {}

    def embed_recording(
        self, recording: Recording, window: float | None, step: float | None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield features and onsets in seconds, for one group of windows at a time."""
        sfreq, preprocessing = recording.sfreq, self.encoder.config.preprocessing
        names, uses_whole_epochs = (
            select_good_channels(recording),
            window is None and recording.epoched,
        )
        n_window = round((window or _DEFAULT_WINDOW_SECONDS) * sfreq)
        n_window = int(np.ptp(recording.segments[0])) if uses_whole_epochs else n_window
        _check_window_and_step(n_window / sfreq if uses_whole_epochs else None, None)
        hop, n_embedded = max(step * sfreq, 1) if step else n_window, 0
        n_times = preprocessing.count_output_samples(n_window, sfreq)
        for segments in (
            _group_equal_segments(iter_clean_segments(recording, n_window, hop)) if names else ()
        ):
            samples = np.stack([segment.samples for segment in segments])
            signal = torch.from_numpy(preprocessing(samples, sfreq)).float()
            starts = np.arange(0, segments[0].samples.shape[1] - n_window + 1e-6, hop)
            resampled_starts = np.rint(starts * preprocessing.sfreq / sfreq).clip(
                0, signal.shape[2] - n_times
            )
            features = self.embed_windows(signal, names, resampled_starts.astype(int), n_times)
            n_embedded += len(features)
            yield (
                features,
                np.add.outer([segment.onset for segment in segments], starts / sfreq).ravel(),
            )
        n_expected = np.maximum((np.ptp(recording.segments, axis=1) - n_window) // hop + 1, 0).sum()
        if n_embedded < n_expected - len(recording.segments) * (hop % 1 > 0) or not n_embedded:
            name = recording.origin.name or "The data"
            log.warning("%s: %d of %d windows are valid.", name, n_embedded, max(n_expected, 1))

    def embed_windows(
        self, signal: Tensor, ch_names: Sequence[str], starts: Indices, n_times: int
    ) -> Array:
        """Return one row for each start in each segment of the preprocessed `signal`.

        `signal` is `(n_segments, n_channels, n_samples)`. `starts` and `n_times` are in samples.
        """
        if (names := tuple(ch_names)) not in self.channel_index_cache:
            self.channel_index_cache[names] = self.encoder.match_channels(names)
        arguments = signal, self.channel_index_cache[names], starts, n_times
        layout = self.encoder.patch_layout
        if layout is not None and n_times >= layout.length:
            batches = self._encode_shared_patches(*arguments, layout)
        else:
            batches = self._encode_whole_windows(*arguments)
        features = [pool_tokens(tokens, self.pool, self.per_channel) for tokens in batches]
        return torch.cat(features).numpy()

    def _encode_shared_patches(
        self,
        signal: Tensor,
        channel_indices: Tensor,
        starts: Indices,
        n_times: int,
        layout: PatchLayout,
    ) -> Iterable[Tensor]:
        """Encode each distinct patch once, and gather the tokens of each window."""
        patch_starts = starts[:, None] + np.arange(0, n_times - layout.length + 1, layout.stride)
        unique_starts, inverse = np.unique(patch_starts, return_inverse=True)
        patches = _extract_windows(signal, unique_starts, layout.length)
        tokens = self.encode(patches, channel_indices).view(len(signal), len(unique_starts), -1)
        if len(starts) == 1:
            return [tokens]
        batches = torch.from_numpy(inverse.reshape(patch_starts.shape)).split(_WINDOWS_PER_BATCH)
        return (segment[patch_indices] for segment in tokens for patch_indices in batches)

    def _encode_whole_windows(
        self, signal: Tensor, channel_indices: Tensor, starts: Indices, n_times: int
    ) -> Iterable[Tensor]:
        n_batches = 1 if len(signal) > 1 else -(-len(starts) // _WINDOWS_PER_BATCH)
        for batch_starts in np.array_split(starts, n_batches):
            yield self.encode(_extract_windows(signal, batch_starts, n_times), channel_indices)


def _extract_windows(signal: Tensor, starts: Indices, n_times: int) -> Tensor:
    """Return `(n_segments * n_starts, n_channels, n_times)`."""
    return signal.unfold(-1, n_times, 1).transpose(1, 2)[:, starts].flatten(0, 1)


def _group_equal_segments(segments: Iterable[CleanSegment]) -> Iterator[list[CleanSegment]]:
    """Batch consecutive segments of equal shape, such as epochs."""
    for _, equal_segments in groupby(segments, lambda segment: segment.samples.shape):
        group: list[CleanSegment] = []
        for segment in equal_segments:
            if (len(group) + 1) * segment.samples.size > _SAMPLES_PER_GROUP and group:
                yield group
                group = []
            group.append(segment)
        yield group
