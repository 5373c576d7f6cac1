"""A job for any process: fit one decoder, and decode the test trials as `decide` does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from inion.core.encoder_usage import track_encoder_usage
from inion.core.errors import DataError, InionError, TooFewTrialsError, format_list
from inion.core.fingerprints import Fingerprints
from inion.core.recording import Array, Indices, Recording
from inion.estimators.decoder import Decoder
from inion.estimators.subject_labels import pool_by_subject
from inion.evaluation.protocol.trial_set import RecordingSubset
from inion.evaluation.runner.command_metrics import score_commands
from inion.evaluation.runner.warning_collection import LoggedWarning, collect_warnings
from inion.evaluation.scores.metrics import NO_DECISION, Decisions
from inion.methods.targets import encode_labels
from inion.pipeline.model import Model
from inion.pipeline.recording_decoding import DecodedRecording, decode_recording
from inion.pipeline.runner import Runner


@dataclass(frozen=True)
class JobResult:
    """A population job's decoder, or a test job's decisions; neither with too few trials."""

    decoder: Decoder | None = None
    decisions: Decisions | None = None
    # columns; one row per cue or selection
    commands: dict[str, Array] = field(default_factory=dict)
    skip_reason: str = ""
    warnings: tuple[LoggedWarning, ...] = ()
    encoder_fingerprints: Fingerprints | None = None  # of any `load_encoder` module that ran


@dataclass(frozen=True)
class Job:
    title: str
    decoder: Decoder  # unfitted
    training: list[Recording]  # empty for zero calibration
    test: list[RecordingSubset]  # empty for a population model
    labels: tuple[Any, ...]
    false_per_minute: float | None = None  # if set, self-paced commands are scored too

    def run_fit(self) -> JobResult:
        """Run the job. An `InionError` keeps its type, and gets `title` as a prefix."""
        with collect_warnings() as warnings, track_encoder_usage() as usage:
            try:
                decoder = self._fit_decoder()
                result = self._test_decoder(decoder) if self.test else JobResult(decoder=decoder)
            except TooFewTrialsError as error:
                return JobResult(skip_reason=str(error))
            except InionError as error:
                raise type(error)(f"{self.title}: {error}", parameter=error.parameter) from error
        fingerprints = usage.fingerprints if self.test else None
        return replace(result, warnings=tuple(warnings), encoder_fingerprints=fingerprints)

    def _fit_decoder(self) -> Decoder:
        decoder = clone(self.decoder)
        if self.training:
            return decoder.fit(self.training)
        return self._start_without_calibration(decoder)

    def _test_decoder(self, decoder: Decoder) -> JobResult:
        by_subject = defaultdict(list)
        for subset in self.test:
            by_subject[subset.recording.origin.subject].append(subset)
        subjects = list(by_subject.values())
        parts = [_decode_test_trials(decoder, subsets, self.labels) for subsets in subjects]
        commands = score_commands(decoder, subjects, self.false_per_minute)
        return JobResult(decisions=Decisions.from_parts(parts), commands=commands)

    def _start_without_calibration(self, decoder: Decoder) -> Decoder:
        """Start `decoder`. A method that needs calibration is skipped, so the others still run."""
        recording = self.test[0].recording
        ch_names = [name for name in recording.ch_names if name not in recording.bads]
        try:
            decoder.start(recording.sfreq, ch_names)
        except InionError as error:
            raise TooFewTrialsError(str(error)) from error
        if (encode_labels(decoder.classes_, self.labels) < 0).any():
            raise DataError(
                f"Without calibration the labels are {format_list(decoder.classes_)}, but the data "
                f"has {format_list(self.labels)}. Match them with `rename_labels`.",
                parameter="rename_labels",
            )
        return decoder


def _decode_test_trials(
    decoder: Decoder, subsets: Sequence[RecordingSubset], labels: Sequence[Any]
) -> Decisions:
    """Decode one subject's test trials in order, with one runner."""
    model = decoder.model_
    runner = Runner.from_recording(model, subsets[0].recording, decoder.adapt)
    decoded = [decode_recording(runner, subset.recording, list(labels)) for subset in subsets]
    if model.task.paradigm.windowing.is_per_subject:
        return _build_decisions(pool_by_subject(decoded)[0], subsets[0].rows[:1], model, labels)
    parts = [
        _build_decisions(part, _map_windows_to_rows(part, subset), model, labels)
        for part, subset in zip(decoded, subsets, strict=True)
    ]
    return Decisions.from_parts(parts)


def _map_windows_to_rows(decoded: DecodedRecording, subset: RecordingSubset) -> Indices:
    """Return each window's row. A window shorter than the longest subdivides the trials."""
    trials, windows = subset.recording.events, decoded.events
    if len(windows) == len(trials):
        return subset.rows
    return subset.rows[np.searchsorted(trials.onset, windows.onset + 1e-6) - 1]


def _build_decisions(
    decoded: DecodedRecording, rows: Indices, model: Model, labels: Sequence[Any]
) -> Decisions:
    """Take the labels from the table of `decide`. A class absent from training has p = 0."""
    is_undecided = np.array([not prediction.is_decided for prediction in decoded.predictions])
    table = decoded.to_frame()
    probabilities = np.zeros((len(rows), len(labels)))
    probabilities[:, encode_labels(np.array(model.labels), labels)] = decoded.probabilities
    probabilities[is_undecided] = np.nan
    seconds = np.nan_to_num(table["seconds"].to_numpy(), nan=model.task.window)
    predicted = encode_labels(table["predicted"].to_numpy(), labels)
    predicted[is_undecided] = NO_DECISION
    return Decisions(
        rows, encode_labels(decoded.events.label, labels), probabilities, seconds, predicted
    )
