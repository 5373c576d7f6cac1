"""Per-frame key states of SSVEP, c-VEP and flash trials, for a given refresh rate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import ParameterError
from inion.core.recording import Indices
from inion.paradigms import Paradigm
from inion.paradigms.responses import CodeModulatedResponse
from inion.paradigms.stimuli import Stimulus, generate_gold_codes

MAX_DESIGNED_KEYS = 63  # the number of Gold codes

_FREQUENCY_RANGE_HZ = 8.0, 16.0  # under an octave, so that no frequency is another's harmonic
_CODE_RATE_HZ = 60.0  # approximate; a faster display holds each bit for several frames
_REFRESH_RATE_TOLERANCE = 0.002  # accepts 59.94 Hz for 60 Hz, which lags by 2 ms after 2 s
_MAX_DROPPED_SECONDS = 0.035  # of dropped frames in a valid VEP trial
_FLASH_SECONDS, _INTER_FLASH_SECONDS = 0.085, 0.05
_MIN_GROUPED_KEYS = 12  # fewer keys flash one at a time


class FrameSchedule(NamedTuple):
    """The frames of one trial. An event is one flash, or an entire VEP stimulus."""

    frames: NDArray[np.bool_]  # (n_frames, n_keys)
    events: Indices  # (n_frames,): each frame's event index, or -1
    groups: Sequence[Sequence[Any]] = ()  # the keys of each flash
    max_dropped_seconds: float = math.inf  # of dropped frames in a valid trial


def generate_stimuli(
    paradigm: Paradigm, labels: Sequence[Any], refresh_rate: float
) -> dict[Any, Stimulus]:
    """Generate Gold codes, or a joint frequency and phase code (Chen et al. 2015)."""
    n_keys = len(labels)
    if n_keys > MAX_DESIGNED_KEYS:
        raise ParameterError(
            f"There are {n_keys} keys, but stimuli are generated for at most {MAX_DESIGNED_KEYS}. "
            "Use fewer keys, or pass a table with --stimuli.",
            parameter="stimuli",
        )
    if isinstance(paradigm.response, CodeModulatedResponse):
        bit_rate = refresh_rate / round(refresh_rate / _CODE_RATE_HZ)
        codes = zip(labels, generate_gold_codes(n_keys), strict=True)
        return {label: Stimulus(code=code, refresh_rate=bit_rate) for label, code in codes}
    # The stride separates adjacent keys in frequency.
    stride = next(k for k in count(round(0.38 * n_keys)) if math.gcd(k, n_keys) == 1)
    frequencies = np.linspace(*_FREQUENCY_RANGE_HZ, n_keys, endpoint=False).round(3).tolist()
    ranks = (k * stride % n_keys for k in range(n_keys))
    return {
        label: Stimulus(frequencies[rank], round(rank % 4 * math.pi / 2, 6), refresh_rate)
        for label, rank in zip(labels, ranks, strict=True)
    }


def validate_for_screen(
    stimuli: Mapping[Any, Stimulus], refresh_rate: float
) -> dict[Any, Stimulus]:
    """Raise unless the screen can show the stimuli. Return them with a missing rate filled in."""
    stimuli = {
        k: replace(s, refresh_rate=s.refresh_rate or refresh_rate) for k, s in stimuli.items()
    }
    for label, stimulus in stimuli.items():
        required_rate = _count_refreshes_per_frame(stimulus, refresh_rate) * stimulus.frame_rate
        if abs(required_rate / refresh_rate - 1) > _REFRESH_RATE_TOLERANCE:
            raise ParameterError(
                f"The stimuli are made for {stimulus.frame_rate:g} Hz, but the screen refreshes at "
                f"{refresh_rate:g} Hz. Set it to that rate or a multiple, or start without the "
                "model or table.",
                parameter="stimuli",
            )
        if stimulus.frequency > stimulus.frame_rate / 2:
            raise ParameterError(
                f"The frequency of {label!r} is {stimulus.frequency:g} Hz, but this screen shows "
                f"at most {refresh_rate / 2:g} Hz. Use a faster screen or lower frequencies.",
                parameter="stimuli",
            )
    return stimuli


def _count_refreshes_per_frame(stimulus: Stimulus, refresh_rate: float) -> int:

    return max(round(refresh_rate / stimulus.frame_rate), 1)


def build_vep_schedule(
    stimuli: Mapping[Any, Stimulus], refresh_rate: float, seconds: float
) -> FrameSchedule:
    """Build `seconds` of frames from `Stimulus.frames`, which the decoder also uses."""
    n_frames, validated = (
        math.ceil(seconds * refresh_rate),
        validate_for_screen(stimuli, refresh_rate).values(),
    )
    columns = [
        stimulus.frames(n_frames).repeat(_count_refreshes_per_frame(stimulus, refresh_rate))[
            :n_frames
        ]
        for stimulus in validated
    ]
    return FrameSchedule(
        np.column_stack(columns), np.zeros(n_frames, int), max_dropped_seconds=_MAX_DROPPED_SECONDS
    )


def build_flash_schedule(
    labels: Sequence[Any], refresh_rate: float, n_rounds: int, rng: np.random.Generator
) -> FrameSchedule:
    """Build flashes in which every key is lit twice per round, and never twice in succession.

    Each flash has a marker, so dropped frames do not invalidate the trial.
    """
    groups = [group for _ in range(n_rounds) for group in _sample_flash_groups(len(labels), rng)]
    n_lit, n_dark = round(_FLASH_SECONDS * refresh_rate), round(_INTER_FLASH_SECONDS * refresh_rate)
    if len(labels) < _MIN_GROUPED_KEYS:  # otherwise a key's flashes are too close for a P300
        n_dark *= 3
    frames = np.zeros((len(groups), n_lit + n_dark, len(labels)), bool)
    events = np.full(frames.shape[:2], -1)
    for index, group in enumerate(groups):
        frames[index, :n_lit, group], events[index, :n_lit] = True, index
    group_labels = [[labels[key] for key in group] for group in groups]
    return FrameSchedule(frames.reshape(-1, len(labels)), events.ravel(), group_labels)


def _sample_flash_groups(n_keys: int, rng: np.random.Generator) -> list[Indices]:
    """Return the rows, then the columns, of two shuffled grids (after Townsend et al. 2010)."""
    halves = [np.arange(first, n_keys, 2) for first in (0, 1)]
    if n_keys < _MIN_GROUPED_KEYS:
        return [key for half in halves * 2 for key in rng.permutation(half)[:, None]]
    rows, columns = [], []
    for keys in map(rng.permutation, halves):
        width = math.ceil(math.sqrt(len(keys)))
        rows += [keys[start:stop] for start, stop in pairwise(range(0, len(keys) + width, width))]
        columns += [keys[first::width] for first in range(width)]
    return rows + columns
