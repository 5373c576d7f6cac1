"""The methods of a fitted decoder.

They are separate from `Decoder`, as importing scikit-learn takes longer than `inion predict`.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from inion.core.errors import DataError, ParameterError, make_not_fitted_error
from inion.core.recording import Array, Recording
from inion.core.validation import check_setting
from inion.estimators.acquisition import read_for_model
from inion.estimators.array_layout import is_array
from inion.estimators.interpretation import compute_importance, to_mne_patterns
from inion.estimators.subject_labels import pool_by_subject, read_labelled
from inion.methods.registry import get_method_name
from inion.pipeline.command_prior import CommandPrior
from inion.pipeline.model import Model
from inion.pipeline.policies.selection import DEFAULT_SELECTION_THRESHOLD
from inion.pipeline.policies.self_paced import FALSE_PER_MINUTE, SELF_PACED_STEP_SECONDS
from inion.pipeline.recording_decoding import DecodedRecording, decode_recording
from inion.pipeline.runner import Runner
from inion.pipeline.selection_table import build_selection_table
from inion.preprocessing.windowing import describe_rejected_trials
from inion.serialization.model_file import read_model_file, wrap_corruption_errors
from inion.serialization.schema import check_keys

log = logging.getLogger("inion")

# The public arguments of `Decoder`, which a model file stores under these keys.
_OPTION_KEYS = (
    *("paradigm", "method", "tmin", "window", "stimuli", "pretrained", "dynamic", "idle"),
    *("random_state", "accuracy", "settings", "sfreq", "ch_names", "adapt", "target"),
)
_AT_CHANCE_MESSAGE = (
    "Held-out calibration trials were decoded no better than chance ({chance:.0%}), so do not rely "
    "on this model. Check the labels, the markers' timing{stimuli} and the channels with `inion "
    "inspect`; or record more trials, or lengthen --window."
)


def summarise_model(model: Model) -> str:
    task, method = model.task, model.method
    scaler, is_dynamic = method.scaler_, len(task.stops) > 1
    lines = [
        f"{get_method_name(method)} for {task.paradigm}: {task.n_classes} classes, "
        f"{len(task.ch_names)} channels, {'up to ' * is_dynamic}{task.window:.2f} s "
        f"from {task.tmin:.3f} s after the event.",
        method.describe(),
    ]
    if scaler.is_at_chance:
        stimuli = ", the stimulus table" * bool(task.stimuli)
        lines.append(_AT_CHANCE_MESSAGE.format(chance=1 / task.n_classes, stimuli=stimuli))
    elif scaler.validation_accuracy is not None:
        metric = f"a balanced accuracy near {scaler.validation_accuracy:.0%}"
        if scaler.validation_auroc is not None:
            auroc = f"an AUROC near {scaler.validation_auroc:.2f}"
            metric = auroc if scaler.class_weights is None else f"{auroc} and {metric}"
        duration = f" after {scaler.validation_seconds:.2f} s" * is_dynamic
        lines.append(f"Expect {metric}{duration}, judging by held-out calibration trials.")
    return "\n".join(filter(None, lines))


class FittedDecoder:
    """Applies a fitted `Model` to data. No call changes it."""

    model_: Model
    adapt: bool | None
    target: str | None

    @property
    def classes_(self) -> NDArray:
        return self._model.classes

    def predict_proba(self, data: Any, **options: Any) -> Array:
        """Return each class's probability.

        Parameters
        ----------
        data, **options
            As for `decide`.

        Returns
        -------
        array of shape (n_trials, n_classes)
            Columns follow `classes_`. A trial whose signal is missing has a row of NaN.
        """
        return self._stack_probabilities(self._decode_data(data, **options))

    def predict(self, data: Any, **options: Any) -> NDArray:
        """Return the predicted labels, even those that `decide` would withhold.

        It is the most probable class. For ERP, each probability is first divided by its class's
        training frequency, which maximises the balanced accuracy.

        Parameters
        ----------
        data, **options
            As for `decide`.

        Returns
        -------
        array of shape (n_trials,)
            The user's own labels. A trial whose signal is missing gets an empty string.
        """
        decoded = self._decode_data(data, **options)
        probabilities = np.concatenate([part.probabilities for part in decoded])
        predicted = np.array(self.model_.labels)[self.model_.predict_codes(probabilities)]
        is_missing = np.isnan(probabilities[:, 0])
        reasons = np.array([item.reason for part in decoded for item in part.predictions], object)
        is_withheld = np.array(
            [not item.is_decided for part in decoded for item in part.predictions]
        )
        if counts := Counter(reasons[is_withheld & ~is_missing]):
            log.warning("%s Their labels are guesses.", describe_rejected_trials(counts))
        if is_missing.any():
            message = describe_rejected_trials(Counter(reasons[is_missing]))
            if is_missing.all() or predicted.dtype.kind != "U":
                raise DataError(f"{message} Remove them, or call `decide`, which keeps their rows.")
            log.warning(message)
            predicted[is_missing] = ""
        return predicted

    def decide(self, data: Any, **options: Any) -> pd.DataFrame:
        """Decide each trial, in order.

        Parameters
        ----------
        data : path, directory, mne Raw or Epochs, a list of them, or an array
        events : label or list of labels, optional
            The events to decode, instead of those that carry the model's labels.
        every : float, optional
            The sliding-window step in seconds. Events are ignored.
        prior : callable, optional
            From the commands so far to a mapping from each label to its probability.
        adapt : bool, optional
            Overrides the decoder's `adapt`.
        delay : float, optional
            Seconds by which a stimulus follows its marker; by default as at calibration. A delay
            that a recording already includes is not added twice.
        **options
            Those of `inion.read`. `ch_names`, `sfreq`, `axes`, `start`, `board`, `rename_channels`
            and `rename_labels` default to the calibration's, where the data needs them.

        Returns
        -------
        DataFrame
            A row per trial: onset, label, predicted, confidence, seconds, reason, and each
            class's probability.
        """
        decoded = self._decode_data(data, **options)
        tables = [part.to_frame() for part in decoded]
        if self.model_.task.paradigm.windowing.is_per_subject:
            for table, part in zip(tables, decoded, strict=True):
                table.insert(0, "subject", part.recording.origin.subject)
        return _concatenate_tables(tables, decoded)

    def select(
        self,
        data: Any,
        threshold: float = DEFAULT_SELECTION_THRESHOLD,
        symbols: Sequence[Any] | None = None,
        prior: CommandPrior | None = None,
        adapt: bool | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Find the attended symbol of each P300 selection.

        Parameters
        ----------
        data : as for `decide`
            Each flash's event has `flashed` (its symbols) and `selection` (a number).
        threshold : float
            A selection ends once a symbol is this probable. With 1, every flash is used.
        symbols : sequence, optional
            All that can be chosen; by default, those that flash.
        prior, adapt, **reading
            As for `decide`. The prior is over the symbols.

        Returns
        -------
        DataFrame
            A row per selection: selection, label, predicted, confidence, seconds, n_flashes and
            reason.
        """
        return build_selection_table(
            self._iter_runners(data, adapt, reading), threshold, symbols, prior
        )

    def commands(
        self,
        data: Any,
        false_per_minute: float = FALSE_PER_MINUTE,
        every: float = SELF_PACED_STEP_SECONDS,
        **options: Any,
    ) -> pd.DataFrame:
        """Detect self-paced commands: one per gaze, and none at rest. Events are ignored.

        Parameters
        ----------
        data : continuous recordings, as for `decide`
        false_per_minute : float
            The target rate of false commands at rest. A lower rate lengthens the response time.
        every : float
            Seconds between windows.
        **options
            As for `decide`.

        Returns
        -------
        DataFrame
            A row per command: onset (of its last sample), predicted and confidence.
        """
        decoded = self._decode_data(data, None, every, false_per_minute=false_per_minute, **options)
        return _concatenate_tables([part.to_command_frame() for part in decoded], decoded)

    def patterns(self, kind: str = "mean") -> dict[Any, Any]:
        """Return each class's spatial and temporal or spectral pattern in the calibration.

        Parameters
        ----------
        kind : {"mean", "haufe"}
            The class's mean, or the activation pattern of its score (Haufe et al. 2014): how the
            signal changes when that rises by a standard deviation. For power, this is a ratio.

        Returns
        -------
        dict
            By label, an `mne.Evoked` if the response is phase-locked, else a `Spectrum`.
        """
        return to_mne_patterns(self._model.patterns, kind, self._model.task, self._model.labels)

    def importance(self, data: Any, y: Any = None, **reading: Any) -> pd.DataFrame:
        """Measure the permutation importance of each channel, frequency band and time range.

        Parameters
        ----------
        data, y, **reading
            As for `fit`; preferably trials that it was not fitted on.

        Returns
        -------
        DataFrame
            `kind` ("channel", "band" or "time"), `part`, and what is lost when that part comes
            from another trial: `importance`, in log likelihood, and `accuracy_lost`.
        """
        model = self._model
        names = "labels", "rename_labels"  # these also apply to `y` and `target`
        selection = {name: reading.pop(name) for name in names if name in reading}
        recordings = read_for_model(model, data, reading, rename_labels=not selection)
        paradigm = model.task.paradigm
        return compute_importance(
            model, read_labelled(recordings, y, selection, paradigm, self.target)
        )

    def summary(self) -> str:
        """Describe the fitted model and its validation estimate.

        Returns
        -------
        str
        """
        return summarise_model(self._model)

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise make_not_fitted_error(
                "This Decoder is not fitted yet. Call fit, or use inion.load."
            )
        return self.model_

    def _decode_data(
        self,
        data: Any,
        events: Any = None,
        every: float | None = None,
        prior: Any = None,
        adapt: bool | None = None,
        false_per_minute: float | None = None,
        **reading: Any,
    ) -> list[DecodedRecording]:
        if every is not None and not 0 < every < np.inf:
            raise ParameterError(
                f"`every` is {every}, but must be a positive number of seconds.", parameter="every"
            )
        if every is not None and events is not None:
            raise ParameterError(
                "`every` slides a window over the signal, so `events` has no effect. Remove one.",
                parameter="events",
            )
        event_labels = None if events is None else np.atleast_1d(events).tolist()
        options = {"prior": prior, "every": every, "false_per_minute": false_per_minute}
        pairs = self._iter_runners(data, adapt, reading, rename_labels=events is None, **options)
        decoded = [decode_recording(runner, recording, event_labels) for runner, recording in pairs]
        should_pool = (
            self._model.task.paradigm.windowing.is_per_subject
            and every is None
            and not is_array(data)
        )
        return pool_by_subject(decoded, self.target) if should_pool else decoded

    def _iter_runners(
        self,
        data: Any,
        adapt: bool | None,
        reading: dict[str, Any],
        rename_labels: bool = True,
        **options: Any,
    ) -> Iterator[tuple[Runner, Recording]]:
        """Yield each recording with its runner, which is reused while the subject is the same.

        Recordings without a subject name count as one subject's only if `adapt` is True.
        """
        model, adapt = self._model, self.adapt if adapt is None else adapt
        check_setting("adapt", adapt, bool | None)
        recordings = read_for_model(model, data, reading, rename_labels=rename_labels)
        options["stateful"] = bool(adapt) or not is_array(data)
        runner, subject = None, None
        for recording in recordings:
            if runner is None or recording.origin.subject != subject or not (subject or adapt):
                runner = Runner.from_recording(model, recording, adapt, **options)
            subject = recording.origin.subject
            yield runner, recording

    def _stack_probabilities(self, decoded: Sequence[DecodedRecording]) -> Array:
        rows = np.concatenate([part.probabilities for part in decoded])
        return rows[:, self.model_.sorted_codes]


def open_fitted(path: str | Path) -> FittedDecoder:
    """Open a model file without importing scikit-learn."""
    decoder = FittedDecoder()
    options, decoder.model_ = read_decoder_file(path)
    decoder.adapt, decoder.target = options["adapt"], options["target"]
    return decoder


def read_decoder_file(path: str | Path) -> tuple[dict[str, Any], Model]:
    """Return the stored options of `Decoder`, and the model."""
    content = read_model_file(path, "decoder")[1]
    with wrap_corruption_errors(path):
        check_keys(content, ("options", "model"), "the decoder")
        check_keys(content["options"], _OPTION_KEYS, "the options")
        model = Model.from_content(content["model"])
        summarise_model(model)  # reads the remaining stored fields
        return content["options"], model


def _concatenate_tables(
    tables: list[pd.DataFrame], decoded: Sequence[DecodedRecording]
) -> pd.DataFrame:
    if len(tables) > 1:
        for table, part in zip(tables, decoded, strict=True):
            index = table.columns.get_loc("reason") + 1 if "reason" in table else table.shape[1]
            table.insert(index, "recording", part.recording.origin.name)
    return pd.concat(tables, ignore_index=True)
