"""Packet loss from an amplifier's counter, which may repeat within a packet and wrap around.

Lost samples are given placeholder timestamps, so that one clock fit spans the loss.
"""

from typing import NamedTuple, Self

import numpy as np

from inion.core.recording import Array, Indices

_MAX_FILLED_SAMPLES = 512  # a larger jump is a counter reset, or is evident from the timestamps
_MIN_REGULAR_FRACTION = 0.75  # of the counter's increments, for it to count packets
_WARM_UP_INCREMENTS = 16  # from which a stream's counter format is inferred
_MAX_WARM_UP_SAMPLES = 4096
_GANGLION_MODULUS = 100  # its packet ids are 0 to 200; the hundreds encode the compression
_ATHENA_DIVISOR = 256  # a Muse Athena's counter is (packet index << 8) | subpacket index


class CounterFormat(NamedTuple):
    increment: float  # 2 on a Cyton with Daisy
    packet_size: float  # samples per counter value: 2 on a Ganglion, 12 on a Muse
    divisor: int = 1
    modulus: float | None = None  # None: the next power of two, at least 256

    @classmethod
    def from_counter(cls, counter: Array) -> Self | None:
        """Return the format of `counter`, or None if it does not increase regularly."""
        for divisor in (1, _ATHENA_DIVISOR):
            values = counter if divisor == 1 else counter // divisor
            steps = np.nan_to_num(np.diff(values))
            changes = np.flatnonzero(steps)
            if len(changes) < 2 or (increment := np.median(steps[changes])) <= 0:
                continue
            is_regular = steps[changes] == increment
            if is_regular.mean() >= _MIN_REGULAR_FRACTION and increment % 1 == 0:
                wraps = np.count_nonzero(steps < 0)
                value_range = float(np.nanmax(values) - np.nanmin(values) + increment)
                modulus = value_range if wraps > 1 else None
                return cls(float(increment), float(np.diff(changes).mean()), divisor, modulus)
        return None

    def count_lost_samples(self, counter: Array, max_value: float = 0.0) -> Indices:
        """Return how many samples are missing before each element of `counter`.

        `max_value` is the largest earlier value of a stream's counter.
        """
        values = counter // self.divisor
        steps = np.diff(values, prepend=values[:1])
        maxima = np.fmax(np.fmax.accumulate(values), max_value // self.divisor)
        modulus = self.modulus or 2 ** np.ceil(np.log2(np.maximum(maxima, 256)))
        steps = np.where(steps < 0, steps + modulus, steps)
        if round(self.packet_size) == 2 and self.divisor == 1:
            is_ganglion = maxima <= 2 * _GANGLION_MODULUS
            steps[1:] = np.where(is_ganglion[1:], np.diff(values) % _GANGLION_MODULUS, steps[1:])
        n_packets = np.maximum(np.nan_to_num(steps) / self.increment - 1, 0)
        n_samples = np.rint(n_packets * self.packet_size)
        return np.where(n_samples > _MAX_FILLED_SAMPLES, 1, n_samples).astype(int)


class FilledTimestamps(NamedTuple):
    timestamps: Array  # of the received samples and the placeholders between them
    received: Indices  # the index in `timestamps` of each received sample


class PacketLossFiller:
    """Inserts a timestamp for each lost sample. Causal, and independent of the chunking.

    Without `counter_format`, it is inferred from the first packets, whose losses go undetected.
    """

    def __init__(self, period: float, counter_format: CounterFormat | None = None) -> None:
        self._period, self._format = period, counter_format
        self._warm_up: Array = np.empty(0)
        self._last: tuple[float, float] | None = None  # counter value and timestamp
        self._max_value = 0.0
        self._is_after_loss = False  # whether the last sample is in the first packet after a loss

    def push(self, counter: Array, timestamps: Array) -> FilledTimestamps:
        """Return the filled timestamps of the next chunk, which must not be empty."""
        n_warm_up = self._infer_format(counter)
        last_value, last_timestamp = self._last or (counter[0], timestamps[0])
        counter, timestamps = np.append(last_value, counter), np.append(last_timestamp, timestamps)
        indices = np.arange(len(counter))
        if self._format:
            n_lost = self._format.count_lost_samples(counter, self._max_value)
            n_lost[: n_warm_up + 1] = 0
            indices += n_lost.cumsum()
            if self._format.packet_size > 1.5 and (self._is_after_loss or n_lost.any()):
                timestamps = self._extrapolate_after_loss(counter, timestamps, indices)
        self._last = counter[-1], timestamps[-1]
        self._max_value = float(np.fmax.reduce(counter, initial=self._max_value))
        filled = np.interp(np.arange(1, indices[-1] + 1), indices, timestamps)
        return FilledTimestamps(filled, indices[1:] - 1)

    def _infer_format(self, counter: Array) -> int:
        """Return how many samples of the chunk belong to the warm-up."""
        n_used = 0
        while not self._format and n_used < len(counter):
            n_buffered = len(self._warm_up)
            values = np.append(self._warm_up, counter[n_used:])[:_MAX_WARM_UP_SAMPLES]
            changes = np.flatnonzero(np.diff(values))
            is_complete = len(changes) >= _WARM_UP_INCREMENTS
            if is_complete:
                values = values[: changes[_WARM_UP_INCREMENTS - 1] + 2]
                inferred = CounterFormat.from_counter(values)
                self._format = inferred and inferred._replace(modulus=None)
            n_used += len(values) - n_buffered
            is_full = len(values) == _MAX_WARM_UP_SAMPLES
            self._warm_up = np.empty(0) if is_complete or is_full else values
        return n_used

    def _extrapolate_after_loss(self, counter: Array, timestamps: Array, indices: Indices) -> Array:
        """Replace the timestamps of the first packet after each loss.

        BrainFlow derives them from the arrival of the packet before the loss on a Muse, an
        Explore and an Athena, so they are earlier than the samples.
        """
        assert self._format
        positions = np.arange(len(counter))
        is_packet_start = np.diff(counter // self._format.divisor, prepend=np.nan) != 0
        follows_loss = np.append(self._is_after_loss, np.diff(indices) > 1)
        is_invalid = follows_loss[np.maximum.accumulate(positions * is_packet_start)]
        self._is_after_loss = bool(is_invalid[-1])
        last_valid = np.maximum.accumulate(positions * ~is_invalid)
        return timestamps[last_valid] + (indices - indices[last_valid]) * self._period
