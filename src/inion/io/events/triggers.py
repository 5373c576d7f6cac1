"""Decoding of trigger channels, in files and in streams."""

import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from inion.core.recording import Array, Indices
from inion.io.contents import ChannelInfo
from inion.io.events.labels import format_code

Mask = NDArray[np.bool_]

MIN_STATE_SECONDS = 1.0  # a shorter code is a pulse, whose duration is 0
_STATUS_CHANNEL_PATTERN = re.compile(r"status|trig1", re.I)  # BioSemi's names in BDF and LSL
_PORT_MODULUS = 1 << 16  # higher bits hold the amplifier's status
_MIN_RESTING_FRACTION = 0.6  # of the time
_SETTLING_SAMPLES = 3  # within which the bits of a port settle
_MAX_BUFFERED_RUNS = 200  # in a stream


class TriggerDecoder:
    """A run-length encoding of a trigger channel, built chunk by chunk."""

    def __init__(self, channel: ChannelInfo, sfreq: float) -> None:
        self.channel, self.sfreq, self.n_times = channel, sfreq, 0
        self._run_starts: NDArray = np.empty(0, int)
        self._run_codes: NDArray = np.empty(0, np.int64)
        self._run_steps: NDArray = np.empty(0)  # the step into each run, before rounding
        self._last_value, self._n_changes, self._total_variation = 0.0, 0, 0.0
        self._recent_timestamps: Array = np.empty(0)

    def append_samples(self, values: Array) -> None:
        values = np.where(np.abs(values) < 1e15, values, 0).astype(float, copy=False)  # 0 for NaN
        if self.channel.unit == "V" and np.abs(values).max() < 0.1 and _is_mostly_constant(values):
            values = values * 1e6  # MNE scaled the codes as microvolts
        steps = np.abs(np.diff(values, prepend=self._last_value if self.n_times else values[0]))
        codes = np.rint(values).astype(np.int64)
        before = self._run_codes[-1] if self.n_times else codes[0] + 1
        changes = np.flatnonzero(np.diff(codes, prepend=before))
        self._run_starts = np.append(self._run_starts, self.n_times + changes)
        self._run_codes = np.append(self._run_codes, codes[changes])
        self._run_steps = np.append(self._run_steps, steps[changes])
        self._n_changes += int(np.count_nonzero(steps))
        self._total_variation += float(steps.sum())
        self._last_value, self.n_times = float(values[-1]), self.n_times + len(values)

    def push_chunk(self, values: Array, timestamps: Array) -> list[tuple[float, str]]:
        """Append a chunk, and return the (timestamp, label) of each event that has now settled."""
        first = self.n_times - len(self._recent_timestamps)
        self.append_samples(values)
        timestamps = np.append(self._recent_timestamps, timestamps)
        self._recent_timestamps = timestamps[-_SETTLING_SAMPLES:]
        if self._run_starts[-1] < first or self.is_noise():
            events = []
        else:
            events = [
                e for e in self.extract_events() if first <= e[0] < self.n_times - _SETTLING_SAMPLES
            ]
        self._run_starts, self._run_codes, self._run_steps = (
            runs[-_MAX_BUFFERED_RUNS:]
            for runs in (self._run_starts, self._run_codes, self._run_steps)
        )
        return [(float(timestamps[start - first]), label) for start, _, label in events]

    def is_noise(self) -> bool:
        """Return whether the channel is an analogue input, whose changes are not codes."""
        if len(self._run_codes) < 2:
            return False
        if len(np.unique(self._run_codes)) > max(256, self.n_times // 20):
            return True
        jumps = self._run_steps[1:]
        if self._n_changes > max(self.n_times / 2, 8):
            return bool(np.median(jumps) < max(10 * self._total_variation / self.n_times, 0.75))
        # A quantised analogue input dithers around its level.
        lengths = np.diff(self._run_starts, append=self.n_times)
        modal_code, _ = _find_modal_code(self._run_codes, lengths)
        is_dithering = (
            np.mean(jumps <= 2) > 0.9
            and np.mean(lengths[self._run_codes == modal_code] <= 2) > 0.15
        )
        is_active = modal_code != 0 or np.mean(lengths) < 0.2 * self.sfreq
        return bool(
            len(jumps) >= 30 and is_dithering and is_active and not self.channel.code_labels
        )

    def extract_events(self) -> list[tuple[int, int, str]]:
        """Return the first sample, the length in samples and the label of each event."""
        starts, codes, names = self._run_starts, self._run_codes, self.channel.code_labels
        if not names:
            codes = _extract_port_bits(
                codes, np.diff(starts, append=self.n_times), self.channel.label
            )
            starts, codes = _merge_equal_runs(starts, codes)
        resting_code = _find_resting_code(codes, np.diff(starts, append=self.n_times), self.sfreq)
        if not names and _has_resting_high_bits(resting_code, codes):
            (starts, codes), resting_code = _merge_equal_runs(starts, codes & ~resting_code), 0
        if not names:
            starts, codes = _remove_glitches(starts, codes, resting_code, self.n_times)
        lengths, active = (
            np.diff(starts, append=self.n_times),
            (codes != 0) & (codes != resting_code),
        )
        for first in () if names else _find_interrupted_runs(codes, active):
            active[first + 2], lengths[first] = False, lengths[first : first + 3].sum()
        labels = [names[code] if names else format_code(code) for code in codes[active].tolist()]
        return list(zip(starts[active].tolist(), lengths[active].tolist(), labels, strict=True))


def _is_mostly_constant(values: Array) -> bool:
    return bool(2 * np.count_nonzero(np.diff(values)) <= len(values))


def _merge_equal_runs(starts: Indices, codes: Indices) -> tuple[Indices, Indices]:
    changed = np.append(True, codes[1:] != codes[:-1])
    return starts[changed], codes[changed]


def _find_modal_code(codes: Indices, lengths: Indices) -> tuple[int, float]:
    """Return the code with the largest total length, and its fraction of the time."""
    values, inverse = np.unique(codes, return_inverse=True)
    totals = np.bincount(inverse, lengths)
    return int(values[totals.argmax()]), totals.max() / totals.sum()


def _extract_port_bits(codes: Indices, lengths: Indices, label: str) -> Indices:
    """Remove a status word's amplifier bits, and its upper inputs that rest high."""
    modal_code, fraction = _find_modal_code(codes, lengths)
    if not (
        _STATUS_CHANNEL_PATTERN.fullmatch(label)
        or (abs(modal_code) >= _PORT_MODULUS and 0 not in codes)
    ):
        return codes
    codes = codes % _PORT_MODULUS
    bits = 1 << np.arange(8, 16)
    is_high = np.array([lengths[codes & bit > 0].sum() for bit in bits]) > 0.8 * lengths.sum()
    is_resting_low = modal_code % _PORT_MODULUS == 0 and fraction > 0.05
    return codes if is_resting_low else codes & ~bits[is_high].sum()


def _find_resting_code(codes: Indices, lengths: Indices, sfreq: float) -> int:
    """Return the code that is held between short pulses, or 0."""
    modal_code, fraction = _find_modal_code(codes, lengths)
    is_pulse = (codes != modal_code) & (codes != 0)
    if fraction <= _MIN_RESTING_FRACTION:
        return 0
    if not is_pulse.any():
        return 0 if 0 in codes and modal_code > 0 else modal_code
    before = codes[:-1][is_pulse[1:]]
    is_short = np.median(lengths[is_pulse]) < MIN_STATE_SECONDS * sfreq
    starts_from_modal = 0 not in codes or (before == modal_code).sum() > (before == 0).sum()
    return modal_code if is_short and starts_from_modal else 0


def _has_resting_high_bits(resting_code: int, codes: Indices) -> bool:
    """Return whether codes add their bits to inputs that rest high, rather than replace them."""
    sets_bits, keeps_bits = codes & ~resting_code > 0, codes & resting_code == resting_code
    # A low code that has occurred only once may be a finished state, not the resting level.
    is_known = resting_code >= 8 or (resting_code > 0 and (codes == resting_code).sum() > 1)
    return is_known and (sets_bits & keeps_bits).sum() > 4 * (sets_bits & ~keeps_bits).sum()


def _remove_glitches(
    starts: Indices, codes: Indices, resting_code: int, n_times: int
) -> tuple[Indices, Indices]:
    """Merge each one-sample transitional code, as the 1 in 0, 1, 3, 3, into the next run."""
    lengths = np.diff(starts, append=n_times)
    for _ in range(_SETTLING_SAMPLES):
        is_held = (lengths > 1) & (codes != 0) & (codes != resting_code)
        before, current, after = codes[:-2], codes[1:-1], codes[2:]
        is_transitional = (
            ((current ^ before) & (current ^ after) == 0)
            & (current != 0)
            & (current != resting_code)
        )
        glitches = 1 + np.flatnonzero(
            is_transitional & (lengths[1:-1] == 1) & (is_held[:-2] | is_held[2:])
        )
        glitches = glitches[
            np.diff(glitches, prepend=-2) > 1
        ]  # never two adjacent runs in one pass
        if not len(glitches):
            break
        starts = np.delete(starts, glitches + 1)
        codes, lengths = np.delete(codes, glitches), np.delete(lengths, glitches)
    return starts, codes


def _find_interrupted_runs(codes: Indices, active: Mask) -> Indices:
    """Return the runs that a pulse on another bit interrupts, as the first 1 in 0, 1, 129, 1, 0."""
    if len(codes) < 4:
        return np.empty(0, int)
    is_isolated = (sliding_window_view(np.append(active, False), 5) == [0, 1, 1, 1, 0]).all(axis=1)
    _, held, combined, resumed = sliding_window_view(codes, 4).T
    return np.flatnonzero(is_isolated & (held == resumed) & (combined & held == held)) + 1
