"""Run the pipeline on the trials of a recording, and tabulate the predictions."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from inion.core.errors import DataError, format_list
from inion.core.recording import Array, Events, Recording
from inion.methods.targets import encode_labels
from inion.pipeline.model import Model
from inion.pipeline.planning.task_builder import (
    apply_channel_substitution,
    check_signal_sfreq,
    expand_to_windows,
)
from inion.pipeline.posterior import pool_probabilities
from inion.pipeline.prediction import Prediction, Status
from inion.pipeline.runner import Runner
from inion.pipeline.window_source import RecordingSource
from inion.preprocessing.windowing import make_sliding_events
from inion.quality.faults import Fault

log = logging.getLogger("inion")


@dataclass(frozen=True)
class DecodedRecording:
    """A recording, the events that were decoded, and one prediction per event."""

    recording: Recording
    events: Events
    predictions: Sequence[Prediction]
    model: Model

    @property
    def probabilities(self) -> Array:
        """`(n_events, n_classes)` in code order; NaN where a window could not be scored."""
        return stack_probabilities(self.predictions, self.model)

    def to_frame(self) -> pd.DataFrame:
        """Return the table of `decide`. A known label is spelt as in the model."""
        model, labels, probabilities = self.model, self.events.label, self.probabilities
        pairs = zip(model.target.encode(labels), labels.tolist(), strict=True)
        columns: dict[str, Any] = {
            "onset": self.events.onset,
            "label": [model.labels[code] if code >= 0 else label for code, label in pairs],
        }
        for name in "predicted", "confidence", "seconds", "reason":
            columns[name] = [getattr(prediction, name) for prediction in self.predictions]
        for code in model.sorted_codes:
            columns[f"p_{model.labels[code]}"] = probabilities[:, code]
        return pd.DataFrame(columns)

    def to_command_frame(self) -> pd.DataFrame:
        """Return the table of `commands`, whose onset is the last sample of the deciding window."""
        table, sfreq = self.to_frame(), self.recording.sfreq
        table["onset"] += (self.model.task.get_sample_range(sfreq)[1] - 1) / sfreq
        is_command = [prediction.is_decided for prediction in self.predictions]
        commands = table.loc[is_command, ["onset", "predicted", "confidence"]]
        return commands.reset_index(drop=True).infer_objects()


def decode_recording(
    runner: Runner, recording: Recording, events: list[Any] | Events | None = None
) -> DecodedRecording:
    """Decide `events`, or those with these labels (by default the model's), or sliding windows."""
    model, name = runner.state.model, recording.origin.name or "the data"
    task = model.task
    check_signal_sfreq(recording.sfreq, task)
    recording = apply_channel_substitution(recording, task.paradigm, task.ch_names)
    for warning in recording.notes:
        log.info("%s: %s", name, warning)
    if not isinstance(events, Events):
        events = _find_trial_events(model, recording, events, runner.every)
    source = RecordingSource(model, recording, events)
    predictions = list(runner.iter_predictions(source))
    if all(prediction.status is Status.OUT_OF_RANGE for prediction in predictions):
        start, stop = np.divide(task.get_sample_range(recording.sfreq), recording.sfreq)
        start = task.tmin if recording.epoched else start
        raise DataError(
            f"The model reads from {start:.3f} to {stop:.3f} s after each event, but no trial "
            f"of {name} holds that span. Cut epochs that cover it, pass the continuous "
            "recording, or fit on epochs cut like these."
        )
    _log_fault_counts(name, source.fault_counts, len(predictions))
    return DecodedRecording(recording, events, predictions, model)


def stack_probabilities(predictions: Iterable[Prediction], model: Model) -> Array:
    """Return `(n_predictions, n_classes)` in code order; NaN where a window was not scored."""
    missing = [np.nan] * model.task.n_classes
    return np.array([[*item.probabilities.values()] or missing for item in predictions])


def pool_predictions(predictions: Sequence[Prediction], model: Model) -> Prediction:
    """Return one prediction from the decided windows, or else from all that were scored."""
    used = [prediction for prediction in predictions if prediction.is_decided]
    used = used or [prediction for prediction in predictions if prediction.probabilities]
    if not used:
        return predictions[0]
    probabilities = pool_probabilities(stack_probabilities(used, model))
    code = model.find_best_code(probabilities)
    return replace(
        used[0],
        predicted=model.labels[code] if used[0].is_decided else "",
        command=None,
        confidence=float(probabilities[code]),
        seconds=sum(prediction.seconds for prediction in used),
        probabilities=dict(zip(model.labels, probabilities.tolist(), strict=True)),
    )


def _find_trial_events(
    model: Model, recording: Recording, labels: list[Any] | None, every: float | None
) -> Events:
    task, events, name = model.task, recording.events, recording.origin.name
    windowing = task.paradigm.windowing
    if labels is None and every is None:
        has_known_label = bool(model.target.is_known(events.label).any())
        if windowing.should_ignore_events(recording, has_known_label):
            every = windowing.get_default_step(task.window)
            if not windowing.is_per_subject:
                log.info(
                    "%s has none of the model's labels, so all of it is decoded.",
                    name or "the data",
                )
    if every:
        return make_sliding_events(recording, task.get_sample_range(recording.sfreq), every)
    if recording.epoched and labels is None:
        return events
    is_trial = encode_labels(events.label, labels or (*task.paradigm.stages, *model.labels)) >= 0
    if not is_trial.any():
        raise DataError(
            f"{name or 'The data'} has no event labelled {format_list(labels or model.classes)}; "
            f"its labels are: {format_list(sorted(set(events.label.tolist())))}. Name other events "
            "with `events`, or slide a window with `every`; `inion inspect` shows what the file "
            "holds.",
            parameter="events",
        )
    return expand_to_windows(recording, events[is_trial], task)


def _log_fault_counts(name: str, counts: Counter[Fault], n_trials: int) -> None:
    if counts:
        is_frequent = max(counts.values()) > max(n_trials / 5, 4)
        log.log(
            logging.WARNING if is_frequent else logging.INFO,
            "%s: of %d trials, %s. What could not be repaired lowered the confidence.",
            name,
            n_trials,
            format_list((f"{fault} in {count}" for fault, count in counts.most_common()), 4),
            extra={"on_quality": True},
        )
