"""Seeded synthetic EEG: mixed sources, a 1/f background and between-subject variability."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from inion.core.channels import get_channel_positions
from inion.core.errors import check_choice
from inion.core.recording import Array, Origin, Recording, build_continuous_recording
from inion.paradigms.stimuli import Stimulus, generate_gold_codes

KEYPAD = {
    f"key{k + 1:02d}": Stimulus(9.25 + 2 * (k % 3) + 0.5 * (k // 3), k // 3 * np.pi / 2, 60.0)
    for k in range(12)
}
CODES = {
    f"key{k + 1:02d}": Stimulus(refresh_rate=60.0, code=code)
    for k, code in enumerate(generate_gold_codes(12))
}
_PADDING_SECONDS = 2.0  # of background activity at either end
_N_BACKGROUND_SOURCES = 24


@dataclass(frozen=True)
class _SimulatedSubject:
    """The parameters that are constant across a subject's recordings."""

    sfreq: float
    electrode_positions: Array
    displacement: Array  # of the subject's sources, in metres
    latency: float
    alpha_frequency: float
    gain: float
    source_positions: Array  # of the background activity

    @classmethod
    def from_seed(cls, seed: int, sfreq: float, ch_names: Sequence[str]) -> "_SimulatedSubject":
        rng, electrodes = np.random.default_rng([seed, 0]), get_channel_positions(ch_names)
        displacement, latency = rng.normal(0, 0.008, 3), rng.uniform(0.09, 0.125)
        alpha, gain = rng.uniform(9, 11.5), rng.uniform(0.75, 1.3)
        sources = electrodes[rng.integers(len(electrodes), size=_N_BACKGROUND_SOURCES)]
        sources += rng.normal(0, 0.02, sources.shape)
        return cls(sfreq, electrodes, displacement, latency, alpha, gain, sources)

    def project_source(self, electrode: str, source: Array) -> Array:
        """Project `source`, `(n_times,)`, located under `electrode`, to `(n_channels, n_times)`."""
        return np.outer(
            self.compute_lead_field(_get_electrode_position(electrode) + self.displacement), source
        )

    def compute_lead_field(self, positions: Array, width: float = 0.05) -> Array:
        """Return Gaussian gains `(n_channels, n_sources)`; `positions` and `width` in metres."""
        distance = np.linalg.norm(self.electrode_positions[:, None] - positions, axis=-1)
        return np.exp(-0.5 * (distance / width) ** 2)


@cache
def _get_electrode_position(electrode: str) -> Array:
    return get_channel_positions([electrode])


def _generate_coloured_noise(
    rng: np.random.Generator, shape: tuple[int, ...], gain: Array
) -> Array:
    """Return unit-variance noise whose amplitude spectrum is proportional to `gain`."""
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=shape)) * gain, shape[-1])
    return noise / noise.std(axis=-1, keepdims=True)


def _generate_rhythm(
    rng: np.random.Generator, t: Array, centre: float, width: float = 1.0
) -> Array:
    """Return unit-variance narrow-band noise at the times `t`; `centre` and `width` in hertz."""
    frequencies = np.fft.rfftfreq(len(t), t[1])
    return _generate_coloured_noise(
        rng, t.shape, np.exp(-0.5 * ((frequencies - centre) / width) ** 2) + 1e-9
    )


def _evaluate_gaussian(t: Array, centre: float, width: float) -> Array:
    return np.exp(-0.5 * ((t - centre) / width) ** 2)


def _simulate_luminance_response(
    subject: _SimulatedSubject, t: Array, edges: Array, steps: Array
) -> Array:
    """Return `(n_channels, n_times)` microvolts for luminance `steps` at the times `edges`.

    Each step evokes a Gabor wavelet in two cortical areas, 20 ms apart.
    """
    strength, areas = np.where(steps > 0, steps, 0.4 * steps), []
    for electrode, delay, frequency in (("Oz", 0.0, 22.0), ("PO4", 0.02, 13.0)):
        lag = t[:, None] - edges - subject.latency - delay
        waves = _evaluate_gaussian(lag, 0, 0.022) * np.cos(2 * np.pi * frequency * lag)
        areas.append(subject.project_source(electrode, waves @ strength))
    return 8 * np.sum(areas, axis=0)


def _simulate_vep(
    subject: _SimulatedSubject, stimulus: Stimulus | None, t: Array, rng: np.random.Generator
) -> Array:
    if stimulus is None:
        return np.zeros((len(subject.electrode_positions), len(t)))
    if not stimulus.is_phase_locked:
        stimulus = replace(stimulus, phase=rng.uniform(0, 2 * np.pi))
    edges = stimulus.edges(t[-1] - 0.3)
    return _simulate_luminance_response(subject, t, edges, np.resize([1.0, -1.0], len(edges)))


def _simulate_imagery(
    subject: _SimulatedSubject, label: str, t: Array, rng: np.random.Generator
) -> Array:
    """Return a mu rhythm that desynchronizes contralaterally to the imagined hand."""
    desynchronization = 1 - 0.5 * np.clip(2 * t, 0, 1) * (t < 4.2)
    gains = {
        "C3": desynchronization if label == "right" else 1,
        "C4": desynchronization if label == "left" else 1,
    }
    waves = (
        subject.project_source(
            electrode, _generate_rhythm(rng, t, subject.alpha_frequency + 1) * gain
        )
        for electrode, gain in gains.items()
    )
    return 4 * np.sum(list(waves), axis=0)


def _simulate_flash_response(
    subject: _SimulatedSubject, label: str, t: Array, rng: np.random.Generator
) -> Array:
    visual = subject.project_source("Oz", -3 * _evaluate_gaussian(t, subject.latency + 0.06, 0.03))
    p300 = _evaluate_gaussian(t, subject.latency + 0.22 + rng.normal(0, 0.02), 0.06)
    return visual + subject.project_source("Pz", 10 * p300 * (label == "target"))


# Each rhythm's electrode, centre in hertz (None: the subject's alpha) and amplitude in microvolts.
_RHYTHMS: dict[str, list[tuple[str, float | None, float]]] = {
    "rest": [("Oz", None, 5.0)],
    "task": [("Oz", None, 2.0), ("Fz", 6.0, 3.0)],
    "W": [("Oz", None, 12.0), ("Cz", 24.0, 4.0)],
    "N1": [("Cz", 6.0, 7.0)],
    "N2": [("Cz", 5.0, 8.0), ("Cz", 13.0, 7.0)],
    "N3": [("Fz", 1.5, 40.0)],
    "REM": [("Cz", 4.0, 6.0), ("Fz", 19.0, 4.0)],
}


def _simulate_state(
    subject: _SimulatedSubject, label: str, t: Array, rng: np.random.Generator
) -> Array:
    waves = [
        subject.project_source(
            electrode, amplitude * _generate_rhythm(rng, t, centre or subject.alpha_frequency)
        )
        for electrode, centre, amplitude in _RHYTHMS[label]
    ]
    return np.sum(waves, axis=0)


@dataclass(frozen=True)
class _Protocol:
    channels: str
    labels: tuple[str, ...]  # the trials of one block
    event_interval_seconds: float
    response_seconds: float
    annotation_seconds: float  # the duration of each event
    simulate_response: Callable[..., Array]
    stimuli: Mapping[str, Stimulus] = field(default_factory=dict)


_PROTOCOLS = {
    "ssvep": _Protocol("PO7 PO3 POz PO4 PO8 O1 Oz O2", (), 1.8, 1.6, 1.3, _simulate_vep, KEYPAD),
    "cvep": _Protocol("PO7 PO3 POz PO4 PO8 O1 Oz O2", (), 3.0, 2.5, 2.2, _simulate_vep, CODES),
    "mi": _Protocol("FC3 FC4 C3 Cz C4 CP3 CP4", ("left", "right") * 5, 5, 5, 4, _simulate_imagery),
    "erp": _Protocol(
        "Fz C3 Cz C4 Pz PO7 Oz PO8",
        ("target", *["nontarget"] * 5) * 8,
        0.2,
        0.8,
        0,
        _simulate_flash_response,
    ),
    "sleep": _Protocol("Fz Cz Oz", ("W", "N1", "N2", "N3", "REM"), 60, 60, 60, _simulate_state),
    "state": _Protocol("Fz C3 Cz C4 Pz O1 O2", ("rest", "task"), 20, 20, 20, _simulate_state),
}
_VISUAL_PARADIGMS = ("ssvep", "cvep", "erp")


def simulate(
    paradigm: str = "ssvep",
    n_blocks: int = 4,
    person: int = 0,
    seed: int = 0,
    sfreq: float = 256.0,
    stimuli: Mapping[str, Stimulus] | None = None,
    idle: str | None = None,
    ch_names: Sequence[str] | None = None,
    signal: float = 1.0,
) -> Recording:
    """Simulate a continuous recording in which each block has every class in random order.

    Parameters
    ----------
    paradigm : {"ssvep", "cvep", "mi", "erp", "sleep", "state"}
    n_blocks : int
        The number of blocks of trials.
    person : int
        The seed of the subject's source positions, latency, alpha frequency and gain.
    seed : int
        The seed of the session's trial order and noise.
    sfreq : float
        The sampling rate in hertz.
    stimuli : mapping of label to Stimulus, optional
        By default 12 keys: `KEYPAD` or `CODES` of this module. A stimulus without a phase is not
        phase-locked.
    idle : str, optional
        The label of idle trials to add to each block of stimuli.
    ch_names : sequence of str, optional
        10-05 electrode names. The default depends on the paradigm.
    signal : float
        The amplitude of the response, relative to the default.

    Returns
    -------
    Recording
        EEG in microvolts, with one event per trial.
    """
    check_choice("paradigm", paradigm, _PROTOCOLS)
    protocol = _PROTOCOLS[paradigm]
    stimuli, ch_names = stimuli or protocol.stimuli, list(ch_names or protocol.channels.split())
    subject = _SimulatedSubject.from_seed(person, sfreq, ch_names)
    rng = np.random.default_rng([person, 1, seed])
    block = protocol.labels or (*stimuli, *([] if idle is None else [idle] * 3))
    labels = np.concatenate([rng.permutation(block) for _ in range(n_blocks)])
    starts = np.rint(
        (_PADDING_SECONDS + protocol.event_interval_seconds * np.arange(len(labels))) * sfreq
    ).astype(int)
    t = np.arange(round(protocol.response_seconds * sfreq)) / sfreq
    n_times = starts[-1] + len(t) + round(_PADDING_SECONDS * sfreq)
    samples = _simulate_background(subject, n_times, rng)
    for label, start in zip(labels, starts, strict=True):
        cue = label if protocol.labels else stimuli.get(label)
        response = protocol.simulate_response(subject, cue, t, rng)
        samples[:, start : start + len(t)] += signal * subject.gain * response
    origin = Origin(f"simulated-{person}-{seed}", subject=f"{person:02d}", session=str(seed))
    durations = np.full(len(labels), protocol.annotation_seconds)
    return build_continuous_recording(
        samples, sfreq, ch_names, labels, starts / sfreq, durations, origin
    )


class Observer:
    """A simulated subject whose EEG responds to the luminance of the attended stimulus.

    The parameters are those of `simulate`, whose recordings with the same `person` are valid
    training data. In the `erp` paradigm, each luminance increase is a target flash.
    """

    def __init__(
        self,
        paradigm: str = "ssvep",
        person: int = 0,
        seed: int = 0,
        sfreq: float = 256.0,
        ch_names: Sequence[str] | None = None,
        signal: float = 1.0,
    ) -> None:
        check_choice("paradigm", paradigm, _VISUAL_PARADIGMS)
        self._protocol, self.sfreq, self.signal = _PROTOCOLS[paradigm], sfreq, signal
        self.ch_names = list(ch_names or self._protocol.channels.split())
        self._subject = _SimulatedSubject.from_seed(person, sfreq, self.ch_names)
        self._rng, self._jitter_rng = (np.random.default_rng([person, k, seed]) for k in (2, 3))
        self._sample_buffer = np.zeros((len(self.ch_names), 0))  # from sample `_n_emitted` on
        self._n_emitted, self._luminance = 0, 0.0
        self._background_overlap = self._generate_background_block()[1]

    def see(self, times: ArrayLike, luminance: ArrayLike, until: float) -> Array:
        """Present frames, and return `(n_channels, n_times)` microvolts since the last call.

        `times` and `until`, the end of the returned signal, are in seconds since the first sample.
        `luminance` ranges from 0 to 1, and is initially 0.
        """
        levels = np.append(self._luminance, luminance)
        self._luminance = levels[-1]
        for time, step in zip(np.atleast_1d(times), np.diff(levels), strict=True):
            if step:
                self._add_step_response(time, step)
        n_samples = max(self._count_samples_before(until) - self._n_emitted, 0)
        self._extend_buffer(n_samples)
        samples, self._sample_buffer = (
            self._sample_buffer[:, :n_samples],
            self._sample_buffer[:, n_samples:],
        )
        self._n_emitted += n_samples
        return samples

    def _count_samples_before(self, time: float) -> int:
        return int(np.ceil(time * self.sfreq - 1e-6))

    def _add_step_response(self, time: float, step: float) -> None:
        is_vep = bool(self._protocol.stimuli)
        seconds = 0.3 if is_vep else self._protocol.response_seconds
        start = max(self._count_samples_before(time) - self._n_emitted, 0)
        stop = start + round(seconds * self.sfreq)
        t = (self._n_emitted + np.arange(start, stop)) / self.sfreq - time
        if is_vep:
            response = _simulate_luminance_response(self._subject, t, np.zeros(1), np.array([step]))
        else:
            response = self._protocol.simulate_response(
                self._subject, "target", t, self._jitter_rng
            ) * (step > 0)
        self._extend_buffer(stop)
        self._sample_buffer[:, start:stop] += self.signal * self._subject.gain * response

    def _extend_buffer(self, n_times: int) -> None:
        while self._sample_buffer.shape[1] < n_times:
            rising, falling = self._generate_background_block()
            block = self._background_overlap + rising
            self._sample_buffer = np.hstack([self._sample_buffer, block])
            self._background_overlap = falling

    def _generate_background_block(self) -> list[Array]:
        """Return both halves of a sine-windowed block, whose overlap-add has constant power."""
        n_times = 2 * round(8 * self.sfreq)
        window = np.sin(np.pi * (np.arange(n_times) + 0.5) / n_times)
        return np.split(_simulate_background(self._subject, n_times, self._rng) * window, 2, axis=1)


def _simulate_background(
    subject: _SimulatedSubject, n_times: int, rng: np.random.Generator
) -> Array:
    """Return the sum of broad 1/f sources, occipital alpha and sensor noise, in microvolts."""
    pink = 1 / np.sqrt(np.fft.rfftfreq(n_times, 1 / subject.sfreq) + 0.5)
    sources = _generate_coloured_noise(rng, (_N_BACKGROUND_SOURCES, n_times), pink)
    alpha = subject.project_source(
        "POz", _generate_rhythm(rng, np.arange(n_times) / subject.sfreq, subject.alpha_frequency)
    )
    return (
        2.5 * subject.compute_lead_field(subject.source_positions) @ sources
        + 3 * alpha
        + 1.5 * _generate_coloured_noise(rng, alpha.shape, pink)
    )
