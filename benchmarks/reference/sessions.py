"""Continuous signal with events, for the offline and the live API."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import mne
import numpy as np
import pandas as pd

import inion

CHUNK_SIZES = (7, 32, 1, 100, 19)  # samples, repeated
CLOCK_ORIGIN = 1000.0  # timestamp of the first sample, in seconds
DECISION_FIELDS = (
    *("onset", "time", "label", "predicted", "command", "confidence", "seconds", "reason"),
    *("selection", "n_flashes"),
)


@dataclass(frozen=True)
class Session:
    """Microvolts `(n_channels, n_times)` and a BIDS event table."""

    samples: np.ndarray
    sfreq: float
    ch_names: list[str]
    events: pd.DataFrame

    @classmethod
    def from_recording(cls, recording: Any) -> Self:
        events, ch_names = recording.events, list(recording.ch_names)
        columns = {"onset": events.onset, "duration": events.duration, "trial_type": events.label}
        samples = np.array(recording.read(range(len(ch_names)), 0, recording.n_times), float)
        return cls(samples, recording.sfreq, ch_names, pd.DataFrame(columns | events.details))

    def to_raw(self) -> mne.io.RawArray:
        info = mne.create_info(self.ch_names, self.sfreq, "eeg")
        columns = (self.events[name].tolist() for name in ("onset", "duration", "trial_type"))
        raw = mne.io.RawArray(1e-6 * self.samples, info, verbose="error")
        return raw.set_annotations(mne.Annotations(*columns), verbose="error")

    def to_epochs(self, tmin: float, tmax: float) -> mne.Epochs:
        options = {"baseline": None, "preload": True, "verbose": "error"}
        return mne.Epochs(self.to_raw(), tmin=tmin, tmax=tmax, **options)

    def write_files(self, path: Path) -> Path:
        """Write an EDF and its event table, which holds the columns that annotations cannot."""
        whole_seconds = int(self.samples.shape[1] // self.sfreq * self.sfreq)
        raw = replace(self, samples=self.samples[:, :whole_seconds]).to_raw().set_annotations(None)
        raw.export(path, overwrite=True, verbose="error")
        self.events.to_csv(path.with_name(f"{path.stem}_events.tsv"), sep="\t", index=False)
        return path

    def crop_end(self, seconds: float) -> Self:
        samples = self.samples[:, : round(seconds * self.sfreq)]
        return replace(self, samples=samples, events=self.events[self.events["onset"] < seconds])

    def drop_events(self) -> Self:
        return replace(self, events=self.events[:0])

    def shift_events(self, seconds: float) -> Self:
        return replace(self, events=self.events.assign(onset=self.events["onset"] + seconds))

    def inject_fault(
        self, fault: Callable[[np.ndarray], np.ndarray], start: float, stop: float
    ) -> Self:
        """Apply `fault` to the samples from `start` to `stop` seconds."""
        samples, span = self.samples.copy(), slice(*(round(t * self.sfreq) for t in (start, stop)))
        samples[:, span] = fault(samples[:, span].copy())
        return replace(self, samples=samples)


def simulate_session(paradigm: str, n_blocks: int, seed: int = 0, **options: Any) -> Session:
    return Session.from_recording(inion.simulate(paradigm, n_blocks, seed=seed, **options))


def read_session(path: Path, **options: Any) -> Session:
    (recording,) = inion.read(path, **options)
    return Session.from_recording(recording)


def stream_session(
    live: Any,
    session: Session,
    dropout: tuple[float, float] = (0.0, 0.0),
    marker_lag: float = 0.0,
    corrections: Mapping[int, int] | None = None,
    with_timestamps: bool = True,
) -> pd.DataFrame:
    """Feed `session` to a `LiveDecoder` or `LiveSelector` in chunks, and tabulate its decisions.

    Samples between the `dropout` times are omitted. Each marker arrives `marker_lag` seconds after
    its onset. `corrections` maps a decision count to the argument of `live.correct`.
    """
    times = np.arange(session.samples.shape[1]) / session.sfreq
    indices = np.flatnonzero((times < dropout[0]) | (times >= dropout[1]))
    boundaries = np.cumsum(np.resize(CHUNK_SIZES, len(indices)))
    origin = CLOCK_ORIGIN if with_timestamps else 0.0
    events, pending, decisions = session.events.to_dict("records"), dict(corrections or {}), []
    for chunk in np.split(indices, boundaries[boundaries < len(indices)]):
        while events and events[0]["onset"] + marker_lag <= times[chunk[-1]]:
            event = events.pop(0)
            time = origin + event["onset"]
            if "flashed" in event and isinstance(live, inion.LiveSelector):
                decisions += live.flash(event["flashed"], event["selection"], time)
            else:
                decisions += live.mark(event["trial_type"], time)
        timestamps = origin + times[chunk] if with_timestamps else None
        decisions += live.push(session.samples[:, chunk], timestamps)
        for count in [count for count in pending if count <= len(decisions)]:
            live.correct(pending.pop(count))
    return tabulate_decisions([*decisions, *live.flush()])


def tabulate_decisions(decisions: Iterable[Any]) -> pd.DataFrame:
    rows = [
        {
            name: getattr(decision, name)
            for name in DECISION_FIELDS
            if name == "command" or getattr(decision, name, None) is not None
        }
        | {"faults": "; ".join(map(str, decision.faults)), "fault_count": len(decision.faults)}
        | {f"p_{label}": value for label, value in decision.probabilities.items()}
        | {f"control_{index}": value for index, value in enumerate(decision.control)}
        for decision in decisions
    ]
    return pd.DataFrame(rows)
