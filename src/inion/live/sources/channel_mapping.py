"""Mapping of a stream's channels and units to a model's, by the rules that apply to files."""

import logging
from collections.abc import Sequence

import numpy as np

from inion.core.channels import infer_reference, match_channels
from inion.core.errors import DataError, format_list
from inion.core.recording import Array, make_array_reader
from inion.io.channels.classification import (
    ClassifiedChannel,
    classify_channels,
    resolve_duplicates,
    select_eeg,
)
from inion.io.channels.units import calibrate_channels, get_declared_unit, parse_voltage_unit
from inion.io.contents import ChannelInfo, FileContents, ReadOptions, split_segments
from inion.live.sources.items import SampleChunk
from inion.paradigms.task import Task
from inion.pipeline.planning.task_builder import can_substitute_channel

log = logging.getLogger("inion")

_UNIT_PROBE_SECONDS = 0.5  # of signal from which the unit is inferred


class ChannelMapper:
    """Selects, scales and averages channels. Without a `task`, it keeps every EEG channel."""

    def __init__(
        self, channels: Sequence[ChannelInfo], options: ReadOptions, task: Task | None = None
    ) -> None:
        messages: list[str] = []
        classified = classify_channels(channels, options, messages)
        for message in messages:
            log.info(message)
        resolve_duplicates(classified)
        eeg = select_eeg(classified)
        available = list(dict.fromkeys(channel.name for channel in eeg))
        self.ch_names = task.ch_names if task else tuple(available)
        names = _match_stream_channels(task, available, len(channels)) if task else available
        self.reference = infer_reference(tuple(channel.info.label for channel in eeg))
        self._source_indices = [
            index
            for index, channel in enumerate(classified)
            if channel.channel_type == "EEG" and channel.name in names
        ]
        selected = [classified[index] for index in self._source_indices]
        membership = np.array([[c.name == name for c in selected] for name in names], ndmin=2)
        mixing = membership / membership.sum(axis=1, keepdims=True)
        self.bads = [self.ch_names[names.index(c.name)] for c in selected if c.bad_reason]
        units = [get_declared_unit(channel.info) for channel in selected]
        self._mixing = mixing * [parse_voltage_unit(unit) or 1.0 for unit in units]

    def __call__(self, samples: Array) -> Array:
        """Map `(n_stream_channels, n_times)` samples to `(n_channels, n_times)` microvolts."""
        selected = samples[self._source_indices]
        is_missing = ~np.isfinite(selected)
        if not is_missing.any():
            return self._mixing @ selected
        mixed = self._mixing @ np.where(is_missing, 0, selected)
        return np.where((self._mixing != 0) @ is_missing, np.nan, mixed)


def _match_stream_channels(task: Task, available: list[str], n_channels: int) -> list[str]:
    """Return the stream's channel name for each channel of the task."""
    if can_substitute_channel(task.paradigm, available, task.ch_names):
        log.info("The only channel, %s, is substituted for %s.", *available, *task.ch_names)
        return available
    if all(name.isdigit() for name in available) and not set(task.ch_names) <= set(available):
        raise DataError(
            f"The model needs {format_list(task.ch_names)}, but the stream does not name its EEG "
            f"channels. Name all {n_channels} in order with `ch_names`.",
            parameter="ch_names",
        )
    return [available[i] for i in match_channels(task.ch_names, available, "the stream")]


class UnitCorrector:
    """Buffers the first non-flat samples, and infers from their amplitude a missing or wrong unit.

    Electrodes that are not yet attached can suggest too large a unit, so a factor below 1 is
    estimated again until the signal no longer needs it.
    """

    def __init__(self, channels: Sequence[ChannelInfo], sfreq: float) -> None:
        self._channels, self._sfreq = list(channels), sfreq
        self._eeg_indices = [
            i
            for i, channel in enumerate(self._classify_channels())
            if channel.channel_type == "EEG"
        ]
        self._factor: float | None = None if self._eeg_indices else 1.0
        self._buffered_chunks: list[SampleChunk] = []

    def __call__(self, chunk: SampleChunk) -> list[SampleChunk]:
        """Return the chunks that are ready, in the channels' declared units."""
        if self._factor is not None and self._factor >= 1:
            return [self._scale_chunk(chunk)]
        self._buffered_chunks.append(chunk)
        ready = [] if self._factor is None else [chunk]
        n_buffered = sum(len(buffered.timestamps) for buffered in self._buffered_chunks)
        if n_buffered >= _UNIT_PROBE_SECONDS * self._sfreq:
            factor, ready = self._estimate_factor(), ready or self._buffered_chunks
            if factor and (self._factor is None or factor == 1):
                if factor != (self._factor or 1):
                    log.warning("Based on its amplitude, the signal is now scaled by %g.", factor)
                self._factor = factor
            self._buffered_chunks = []
        return [self._scale_chunk(item._replace(arrival=chunk.arrival)) for item in ready]

    def flush(self) -> list[SampleChunk]:
        """Return the buffered chunks that have not been emitted, unscaled."""
        buffered, self._buffered_chunks = self._buffered_chunks, []
        return buffered if self._factor is None else []

    def _classify_channels(self) -> list[ClassifiedChannel]:
        return classify_channels(self._channels, ReadOptions(), [])

    def _estimate_factor(self) -> float | None:
        """Return the median scale factor of the EEG channels, or None while all are flat."""
        samples = np.hstack([chunk.samples for chunk in self._buffered_chunks])
        classified, segments = self._classify_channels(), split_segments([], samples.shape[1])
        contents = FileContents(self._channels, make_array_reader(samples), self._sfreq, segments)
        calibrate_channels(contents, classified)
        active = [classified[i] for i in self._eeg_indices if classified[i].amplitude > 0]
        factors = sorted(
            channel.scale / (parse_voltage_unit(get_declared_unit(channel.info)) or 1)
            for channel in active
        )
        return factors[len(factors) // 2] if factors else None

    def _scale_chunk(self, chunk: SampleChunk) -> SampleChunk:
        if self._factor in (None, 1):
            return chunk
        samples = chunk.samples.copy()  # the recorder keeps the unscaled samples
        samples[self._eeg_indices] *= self._factor
        return chunk._replace(samples=samples)
