"""Preprocess and segment the input of an encoder, for pre-training, embedding and decoding."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from inion.core.channels import EAR_SITES, is_lettered_montage
from inion.core.recording import Array, Recording
from inion.core.records import Key
from inion.preprocessing.filters import (
    LineNoiseFilter,
    Tensor,
    get_namespace,
    normalise_power,
    subtract_mean,
)

SEGMENT_SECONDS = 120  # bounds the memory for a recording of any length
TYPICAL_RMS_MICROVOLTS = 20.0  # the scale for imported encoders, as a file's unit may be wrong
_LINE_FREQUENCIES = 50, 60


@dataclass(frozen=True)
class PreprocessingConfig:
    """Filter, resample to `sfreq`, re-reference, and scale to an RMS of `amplitude`."""

    sfreq: Annotated[float, Key("sfreq")]
    low: Annotated[float | None, Key("highpass_hz")] = 0.5  # Hz
    high: Annotated[float | None, Key("lowpass_hz")] = 40.0
    # Above this frequency, the gain rises to flatten EEG's 1/f
    whitening: Annotated[float | None, Key("preemphasis_hz")] = None
    average_reference: Annotated[bool, Key("average_reference")] = True
    amplitude: Annotated[float, Key("target_rms")] = 1.0
    # With fewer channels, the average reference would cancel the signal
    min_reference_channels: Annotated[int, Key("min_reference_channels")] = 8
    # In longer inputs, the edge transients of line noise are negligible
    max_notch_seconds: Annotated[float, Key("max_notch_seconds")] = 10.0
    # For a transition band of 8 Hz
    lowpass_half_width_seconds: Annotated[float, Key("lowpass_half_width_seconds")] = 0.25

    def __repr__(self) -> str:
        """Return the text that is hashed into cache and checkpoint names. It must never change."""
        return (
            f"Preparation(sfreq={self.sfreq!r}, low={self.low!r}, high={self.high!r}, "
            f"whitening={self.whitening!r}, average_reference={self.average_reference!r}, "
            f"amplitude={self.amplitude!r})"
        )

    def __call__(self, X: Tensor, sfreq: float) -> Tensor:
        """Preprocess `(batch, n_channels, n_times)` sampled at `sfreq`, each example separately."""
        xp = get_namespace(X)
        X = subtract_mean(X)
        if (
            self.high
            and self.high < _LINE_FREQUENCIES[0]
            and X.shape[-1] < self.max_notch_seconds * sfreq
        ):
            # The low-pass also removes line noise, except for a transient at each edge.
            X = LineNoiseFilter(
                sfreq, tuple(line for line in _LINE_FREQUENCIES if 2 * line < sfreq)
            )(X)
        X = self._filter_and_resample(X, sfreq)
        if self.average_reference and X.shape[1] >= self.min_reference_channels:
            X = X - xp.mean(X, axis=1, keepdims=True)
        return self.amplitude * normalise_power(X)

    def count_output_samples(self, n_times: int, sfreq: float) -> int:
        return round(n_times * self.sfreq / sfreq)

    def count_input_samples(self, n_times: int, sfreq: float) -> int:
        """Return the minimum number of samples at `sfreq` that yields `n_times` output samples."""
        return math.ceil((n_times - 0.49) * sfreq / self.sfreq)

    def _filter_and_resample(self, X: Tensor, sfreq: float) -> Tensor:
        """Multiply overlapping frames by one matrix, which is exportable for any input length."""
        xp, (n_channels, n_times) = get_namespace(X), X.shape[1:]
        kernel, hop = _build_frame_kernel(self, sfreq)
        (frame_length, block_length), n_out = (
            kernel.shape,
            self.count_output_samples(n_times, sfreq),
        )
        n_frames, padding = max(math.ceil(n_out / block_length), 1), (frame_length - hop) // 2
        padded_indices = np.pad(
            np.arange(n_times), (padding, frame_length + n_frames * hop - n_times), "reflect"
        )
        frame_indices = padded_indices[hop * np.arange(n_frames)[:, None] + np.arange(frame_length)]
        frames = xp.reshape(
            xp.take(X, xp.asarray(frame_indices.ravel()), axis=2), (-1, frame_length)
        )
        blocks = xp.reshape(frames @ xp.asarray(kernel), (-1, n_channels, n_frames * block_length))
        return blocks[..., :n_out]


@lru_cache(maxsize=8)
def _build_frame_kernel(preprocessing: PreprocessingConfig, sfreq: float) -> tuple[Array, int]:
    """Return the `(frame_length, block_length)` matrix, and the hop in input samples."""
    ratio = sfreq / preprocessing.sfreq
    block_length = min(
        range(128, 513), key=lambda n: round(abs(round(n * ratio) / (n * ratio) - 1), 7)
    )
    hop, low = round(block_length * ratio), preprocessing.low
    highpass_half_width = 0.5 / low if low else 0.0
    padding = (
        math.ceil(max(preprocessing.lowpass_half_width_seconds, highpass_half_width) * sfreq) + 1
    )
    lag = (
        np.arange(-padding, hop + padding)[:, None] - np.arange(block_length) * hop / block_length
    ) / sfreq
    high = min(preprocessing.high or math.inf, min(sfreq, preprocessing.sfreq) / 2 - 4)

    def compute_band_pass(lag: Array) -> Array:
        low_pass = _build_hann_weights(
            np.sinc(2 * high * lag), lag / preprocessing.lowpass_half_width_seconds
        )
        return low_pass - _build_hann_weights(1.0, lag / highpass_half_width) if low else low_pass

    if not preprocessing.whitening:
        return compute_band_pass(lag), hop
    half_period = 0.5 / preprocessing.sfreq
    preemphasis = math.exp(-4 * math.pi * preprocessing.whitening * half_period)
    return compute_band_pass(lag - half_period) - preemphasis * compute_band_pass(
        lag + half_period
    ), hop


def _build_hann_weights(kernel: Array | float, position: Array) -> Array:
    """Apply a Hann window over `position` in [-1, 1], and normalise each column to a sum of 1."""
    weights = kernel * np.cos(np.pi / 2 * np.clip(position, -1, 1)) ** 2
    return weights / weights.sum(axis=0)


class CleanSegment(NamedTuple):
    onset: float  # seconds
    segment_index: int
    samples: Array  # (n_channels, n_times), all finite


def select_good_channels(recording: Recording) -> list[str]:
    """Return the scalp channels that are not bad, sorted so that the file's order is irrelevant."""
    good = set(recording.ch_names) - set(recording.bads)
    return sorted(good if is_lettered_montage(recording.ch_names) else good - EAR_SITES or good)


def iter_clean_segments(
    recording: Recording, n_window: int, hop: float | None = None
) -> Iterator[CleanSegment]:
    """Yield the runs of finite, non-constant signal that hold at least `n_window` samples.

    Long runs are split. The parts overlap so that, at one window every `hop` samples, none is lost.
    """
    channels = [recording.ch_names.index(name) for name in select_good_channels(recording)]
    hop, sfreq = hop or n_window, recording.sfreq
    stride = round(hop * max(round(SEGMENT_SECONDS * sfreq / hop), 1))
    for segment_index, (first, last) in enumerate(recording.segments.tolist()):
        for start in range(first, last - n_window + 1, stride):
            samples = recording.read(channels, start, min(start + stride + n_window - 1, last))
            finite = np.isfinite(samples).all(axis=0)
            edges = np.flatnonzero(np.diff(finite, prepend=False, append=False))
            for begin, end in edges.reshape(-1, 2).tolist():
                run = samples[:, begin:end]
                if end - begin >= n_window and np.ptp(run, axis=1).any():
                    onset = (
                        recording.segment_onsets[segment_index] + (start + begin - first) / sfreq
                    )
                    yield CleanSegment(float(onset), segment_index, run)
