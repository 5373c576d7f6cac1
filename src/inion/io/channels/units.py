"""Conversion of stored values to microvolts at one sampling rate, checked against the header."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from inion.core.channels import parse_electrodes, split_unit
from inion.core.errors import format_list
from inion.core.recording import Array, Indices, SampleReader
from inion.io.channels.classification import ClassifiedChannel
from inion.io.contents import ChannelInfo, FileContents, split_chunk_ranges
from inion.io.files.checks import add_file_context
from inion.preprocessing.filters import subtract_mean


def compute_periodogram(samples: Array, sfreq: float) -> tuple[Array, Array]:
    """Return frequencies and the power density along the last axis, with a Hann window.

    Importing SciPy's would take `inion inspect` from 0.4 s to 1.1 s.
    """
    frequencies, taper = _build_hann_taper(samples.shape[-1], sfreq)
    return frequencies, np.abs(np.fft.rfft(subtract_mean(samples) * taper)) ** 2


@lru_cache(maxsize=16)
def _build_hann_taper(size: int, sfreq: float) -> tuple[Array, Array]:
    """Return the frequencies, and a window scaled to give a one-sided density."""
    taper = np.hanning(size + 2)[1:-1]
    return np.fft.rfftfreq(size, 1 / sfreq), taper * np.sqrt(2 / (sfreq * taper @ taper))


BadSpans = dict[int, Indices]  # by channel
ALL_CHANNELS = -1  # in place of a channel

_MICROVOLTS_PER_UNIT = {"v": 1e6, "mv": 1e3, "uv": 1.0, "nv": 1e-3}
_ABBREVIATIONS = {"micro": "u", "milli": "m", "nano": "n", "volts": "v", "volt": "v"}
_MIN_AMPLITUDE_MICROVOLTS, _MAX_AMPLITUDE_MICROVOLTS = 0.05, 500.0  # of the median channel
_EEG_BAND_HZ = (4.0, 35.0)
_N_PROBES = 5
_MIN_CHANGE_FRACTION = 0.1  # of the sample-to-sample changes of the most active channel
_RESAMPLING_MARGIN_SAMPLES = 16  # at the lower rate; exceeds the interpolator's half width


def parse_voltage_unit(unit: str) -> float | None:
    """Return the microvolts per `unit`, or None if it is no unit of voltage."""
    abbreviated = unit.strip().casefold().replace("μ", "u").replace(" ", "")
    for word, letter in _ABBREVIATIONS.items():
        abbreviated = abbreviated.replace(word, letter)
    return _MICROVOLTS_PER_UNIT.get(abbreviated)


def get_declared_unit(info: ChannelInfo) -> str:
    return info.unit or split_unit(info.label)[1]


def calibrate_channels(contents: FileContents, classified: list[ClassifiedChannel]) -> list[str]:
    """Set each EEG channel's scale and amplitude from short probes, and return warnings."""
    eeg = [i for i, channel in enumerate(classified) if channel.channel_type == "EEG"]
    band_stds: dict[int, float] = {}
    for relative_sfreq in {contents.channels[i].relative_sfreq for i in eeg}:
        indices = [i for i in eeg if contents.channels[i].relative_sfreq == relative_sfreq]
        n_times = round(contents.n_times * relative_sfreq)
        probes = _read_probes(contents.read, indices, n_times, contents.sfreq * relative_sfreq)
        amplitudes = list(map(_compute_positive_median, probes.std(axis=-1).T.tolist()))
        in_band = map(
            _compute_positive_median,
            _compute_band_std(probes, contents.sfreq * relative_sfreq).T.tolist(),
        )
        band_stds.update(zip(indices, in_band, strict=True))
        piecewise_constant = set(compress(indices, _is_piecewise_constant(probes)))
        constant = [i for i, amplitude in zip(indices, amplitudes, strict=True) if not amplitude]
        flat = _find_flat_channels(contents.read, constant, n_times) if constant else []
        for i, amplitude in zip(indices, amplitudes, strict=True):
            classified[i].amplitude = amplitude
            if i in flat:
                classified[i].bad_reason = "flat"
            elif i in piecewise_constant and not parse_electrodes(classified[i].name):
                classified[i].bad_reason = "in steps, like a trigger"
    warnings = []
    for unit, indices in _group_by_unit(classified, eeg, band_stds):
        warnings += _set_scale(
            [classified[i] for i in indices],
            unit,
            _compute_positive_median(band_stds[i] for i in indices),
        )
    return warnings


def _group_by_unit(
    classified: list[ClassifiedChannel], eeg: list[int], band_stds: dict[int, float]
) -> Iterator[tuple[str, list[int]]]:
    """Yield channel groups by declared unit, split where amplitudes imply another SI prefix."""
    by_declared_unit = defaultdict(list)
    for i in eeg:
        by_declared_unit[get_declared_unit(classified[i].info)].append(i)
    for unit, indices in by_declared_unit.items():
        median_std, by_prefix_offset = (
            _compute_positive_median(band_stds[i] for i in indices),
            defaultdict(list),
        )
        for i in indices:
            by_prefix_offset[_estimate_prefix_offset(band_stds[i], median_std)].append(i)
        yield from ((unit, group) for group in by_prefix_offset.values())


def _estimate_prefix_offset(band_std: float, median_std: float) -> int:
    """Return the power of 1000 by which a channel's unit appears to differ from the median."""
    steps = math.log(band_std / median_std, 1000) if band_std else 0.0
    is_prefix_error = abs(steps - round(steps)) < 0.2 and round(steps) in (-2, -1, 2)
    return round(steps) if is_prefix_error else 0  # a loose electrode can be one step larger


def _read_probes(read: SampleReader, indices: list[int], n_times: int, sfreq: float) -> Array:
    """Return `(n_probes, n_channels, n_times)` of about a second each; 0 where it holds NaN."""
    size = min(max(round(sfreq), 16), n_times, 2048)
    n_gaps = min(_N_PROBES + 1, 2 * n_times // size)  # probes overlap by half at most
    starts = [(n_times - size) * gap // n_gaps for gap in range(1, n_gaps)]
    probes = np.stack([read(indices, start, start + size) for start in starts], dtype=float)
    probes[~(np.abs(probes) < 1e100).all(axis=-1)] = 0  # also prevents overflow of its square
    # makes a constant exactly 0, which subtracting the mean may not
    probes -= probes[..., :1].copy()
    return probes


def _is_piecewise_constant(probes: Array) -> NDArray[np.bool_]:
    """Return which channels rarely change while others do. Such a channel may leak the labels."""
    change_fraction = (probes[..., 1:] != probes[..., :-1]).mean(axis=(0, 2))
    return change_fraction < _MIN_CHANGE_FRACTION * change_fraction.max()


def _compute_band_std(probes: Array, sfreq: float) -> Array:
    """Return the standard deviation within `_EEG_BAND_HZ`, which excludes drift and line noise."""
    frequencies, density = compute_periodogram(probes, sfreq)
    in_band = (frequencies >= _EEG_BAND_HZ[0]) & (frequencies <= _EEG_BAND_HZ[1])
    return np.sqrt(density[..., in_band].sum(axis=-1) * sfreq / probes.shape[-1])


def _compute_positive_median(values: Iterable[float]) -> float:
    """Return the median of the positive values, or 0 if there is none."""
    ranked = sorted(value for value in values if value > 0)
    return ranked[(len(ranked) - 1) // 2] if ranked else 0.0


def _find_flat_channels(read: SampleReader, candidates: list[int], n_times: int) -> list[int]:
    """Return the candidates that are constant or entirely NaN."""
    low, high = np.full((2, len(candidates)), np.nan)
    for start, stop in split_chunk_ranges(n_times, len(candidates)):
        samples = read(candidates, start, stop)
        low = np.fmin(low, np.fmin.reduce(samples, axis=1))
        high = np.fmax(high, np.fmax.reduce(samples, axis=1))
        if (high > low).all():
            break
    return [index for index, varies in zip(candidates, high > low, strict=True) if not varies]


def _set_scale(classified: list[ClassifiedChannel], unit: str, band_std: float) -> list[str]:
    """Apply the declared unit, corrected by a power of 1000 if the amplitude is implausible."""
    declared_scale = parse_voltage_unit(unit)
    scale = declared_scale or 1.0
    amplitude = scale * _compute_positive_median(channel.amplitude for channel in classified)
    factor = 1.0
    if scale * band_std > _MAX_AMPLITUDE_MICROVOLTS:
        factor = 1000.0 ** -math.ceil(math.log(scale * band_std / _MAX_AMPLITUDE_MICROVOLTS, 1000))
    elif (
        0
        < amplitude
        < (_MIN_AMPLITUDE_MICROVOLTS if declared_scale else _MAX_AMPLITUDE_MICROVOLTS / 1000)
    ):
        factor = 1000.0 ** math.floor(math.log(_MAX_AMPLITUDE_MICROVOLTS / amplitude, 1000))
    for channel in classified:
        channel.scale = scale * factor
        channel.amplitude *= channel.scale
    if factor == 1:
        return []
    names = format_list((channel.name for channel in classified), 4)
    cause = "In the stated unit" if declared_scale else "With no known unit, and taken as µV"
    return [f"{cause}, {names} would measure {amplitude:.3g} µV. They are scaled by {factor:g}."]


def find_modal_rate(classified: Sequence[ClassifiedChannel]) -> float:
    """Return the most common relative sampling rate; the higher one of a tie."""
    counts = Counter(channel.info.relative_sfreq for channel in classified)
    return max(counts, key=lambda rate: (counts[rate], rate))


@dataclass(frozen=True)
class MicrovoltReader:
    """A `SampleReader` of selected channels in microvolts, at one rate, with NaN in bad spans."""

    name: str
    read_raw: SampleReader
    source_indices: list[list[int]]  # for each channel; several are averaged
    scales: Array  # per channel of the file
    sfreq_ratios: Array  # per channel of the file: its samples per sample of the recording
    n_times: int
    bad_spans: BadSpans

    def __call__(self, channels: Sequence[int], start: int, stop: int) -> Array:
        start, stop = int(start), min(int(stop), self.n_times)
        indices = [index for channel in channels for index in self.source_indices[channel]]
        with add_file_context(self.name):
            samples = self._read_at_common_sfreq(indices, start, stop).astype(float, copy=False)
        if (self.scales[indices] != 1).any():
            samples *= self.scales[indices, None]
        if len(indices) > len(channels):
            counts = np.array([len(self.source_indices[channel]) for channel in channels])
            samples = np.add.reduceat(samples, np.cumsum(counts) - counts) / counts[:, None]
        for channel, spans in self.bad_spans.items():
            rows = slice(None) if channel == ALL_CHANNELS else np.equal(channels, channel)
            for low, high in spans[(spans[:, 0] < stop) & (spans[:, 1] > start)] - start:
                samples[rows, max(low, 0) : high] = np.nan
        return samples

    def _read_at_common_sfreq(self, indices: list[int], start: int, stop: int) -> Array:
        if (self.sfreq_ratios[indices] == 1).all():
            return self.read_raw(indices, start, stop)
        return np.concatenate([self._read_resampled(index, start, stop) for index in indices])

    def _read_resampled(self, index: int, start: int, stop: int) -> Array:
        from inion.preprocessing.filters import Resampler

        step = float(self.sfreq_ratios[index])
        if step == 1:
            return self.read_raw([index], start, stop)
        margin = _RESAMPLING_MARGIN_SAMPLES * max(step, 1)
        low = max(int(start * step - margin), 0)
        high = min(int(stop * step + margin), round(self.n_times * step))
        return Resampler(step, stop - start, start * step - low)(self.read_raw([index], low, high))
