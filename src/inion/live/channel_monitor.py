"""Per-second amplitude and fault state of each channel, independent of decoding."""

import logging
from collections.abc import Sequence

import numpy as np

from inion.core.errors import format_list
from inion.core.recording import Array
from inion.preprocessing.channel_faults import CLIPPED, FLAT, MISSING, detect_channel_faults
from inion.preprocessing.filters import subtract_mean

log = logging.getLogger("inion")

MARKED_BAD = "bad"
_REPORTED_FAULTS = MISSING, FLAT, CLIPPED
_MAX_AMPLITUDE_IN_VOLTS = 0.01  # a lower median amplitude implies volts, not microvolts


class ChannelMonitor:
    """Updates `amplitudes` and `states`, each `(n_channels,)`, once per second of signal."""

    def __init__(self, ch_names: Sequence[str], sfreq: float, bads: Sequence[str] = ()) -> None:
        self.ch_names, self._is_marked_bad = np.array(ch_names), np.isin(ch_names, bads)
        # microvolts, standard deviation after detrending
        self.amplitudes = np.full(len(ch_names), np.nan)
        self.states = np.full(len(ch_names), "")
        self._buffer = np.empty((len(ch_names), max(round(sfreq), 4)))
        self._n_buffered, self._sfreq = 0, sfreq

    def add_samples(self, samples: Array) -> None:
        """Buffer `(n_channels, n_times)` samples, and log each change of a channel's state."""
        capacity = self._buffer.shape[1]
        while samples.shape[1]:
            n_copied = min(capacity - self._n_buffered, samples.shape[1])
            self._buffer[:, self._n_buffered : self._n_buffered + n_copied] = samples[:, :n_copied]
            self._n_buffered, samples = (
                (self._n_buffered + n_copied) % capacity,
                samples[:, n_copied:],
            )
            if not self._n_buffered:
                self._update_states()

    def _update_states(self) -> None:
        signal = subtract_mean(self._buffer - self._buffer[:, :1])
        ramp = np.linspace(-1, 1, signal.shape[1])
        amplitudes = (signal - np.outer(signal @ ramp / (ramp @ ramp), ramp)).std(axis=1)
        median_amplitude = np.median(amplitudes[amplitudes > 0]) if (amplitudes > 0).any() else 1.0
        self.amplitudes = amplitudes * (1e6 if median_amplitude < _MAX_AMPLITUDE_IN_VOLTS else 1)
        faults = detect_channel_faults(self._buffer, self._sfreq)
        previous, self.states = self.states, np.where(self._is_marked_bad, MARKED_BAD, faults)
        for state in _REPORTED_FAULTS:
            if (is_new := (self.states == state) & (previous != state)).any():
                log.warning("The signal is %s on %s.", state, format_list(self.ch_names[is_new], 8))
        recovered = np.isin(previous, _REPORTED_FAULTS) & ~np.isin(self.states, _REPORTED_FAULTS)
        if recovered.any():
            log.info("The signal has recovered on %s.", format_list(self.ch_names[recovered], 8))
