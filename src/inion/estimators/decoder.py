"""`Decoder`, the scikit-learn classifier of EEG recordings, and `load`."""

from __future__ import annotations  # keeps the signatures short in `help(Decoder)`

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from inion.core.channels import match_channels
from inion.core.errors import DataError, format_list
from inion.core.fingerprints import merge_fingerprints
from inion.core.validation import SignedFloat, check_settings
from inion.estimators.acquisition import apply_marker_delay, read_for_model, store_acquisition
from inion.estimators.array_layout import (
    is_array,
    make_placeholder_recording,
    resolve_array_channels,
)
from inion.estimators.fit_plan import (
    FitPlan,
    PlanOptions,
    check_stimuli_apply,
    drop_short_trials,
    plan_fit,
    resolve_stimuli,
    select_labelled_trials,
)
from inion.estimators.fitted import FittedDecoder, read_decoder_file
from inion.estimators.fitting import (
    build_initial_model,
    fit_model,
    fit_variable_length,
    refit_model,
)
from inion.estimators.pretrained_source import PretrainedSource, open_pretrained
from inion.estimators.subject_labels import read_labelled
from inion.io.files.atomic import check_writable
from inion.io.files.paths import expand_home
from inion.methods.base import Method
from inion.methods.registry import get_method_name
from inion.methods.storage import deserialize_value, serialize_value
from inion.methods.targets import make_target
from inion.paradigms import Paradigm, paradigm_of
from inion.paradigms.task import Task
from inion.pipeline.planning.classes import choose_zero_calibration_classes
from inion.pipeline.planning.method_builder import build_method, check_adaptable, validate_method
from inion.pipeline.planning.task_builder import check_signal_sfreq, plan_task
from inion.serialization.model_file import wrap_corruption_errors, write_model_file

log = logging.getLogger("inion")

_VALIDATED_PARAMETERS = "tmin", "window", "accuracy", "random_state", "idle", "settings", "adapt"


class Decoder(FittedDecoder, ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that decodes EEG recordings, epochs or arrays.

    Fit it with `fit`, or without calibration data with `start`. Then `decide` returns a table
    of predictions, and `predict` only the labels. The fitted decoder stores its channels,
    sampling rate, window and labels, and converts later data to match them.

    Parameters
    ----------
    paradigm : str or Paradigm
        "ssvep", "cvep", "mi", "erp", "sleep", "state" or "person".
    method : str, Method subclass, scikit-learn classifier or callable
        "auto", or a name from docs/methods.md. A callable is a factory of a torch module; see
        docs/evaluation.md.
    tmin, window : float, optional
        The window's start relative to the event, and its length, in seconds. The defaults come
        from the paradigm.
    stimuli : path, DataFrame or mapping, optional
        SSVEP and c-VEP only: each label's frequency and phase, or its code, and the refresh rate.
    pretrained : path, Decoder or "builtin", optional
        An encoder from `inion.pretrain`, or a decoder fitted on other subjects.
    dynamic : bool
        Stop each trial once the confidence reaches a threshold. `window` is then the maximum.
    idle : label, optional
        The label of the idle (no-control) state.
    random_state : int, optional
        The seed. The same seed and data give the same model.
    accuracy : float, optional
        With `dynamic`, the target accuracy. By default, the information rate is maximised.
    settings : mapping, optional
        Constructor arguments of the method, such as `{"n_bands": 4}`.
    sfreq : float, optional
        The sampling rate of arrays in Hz, for scikit-learn tools that cannot pass it to `fit`.
    ch_names : sequence of str, optional
        The channel names of arrays, likewise.
    adapt : bool, optional
        Whether to update the model on unlabelled trials while decoding. By default, continuous
        recordings adapt, and Epochs and arrays do not. Decoding never changes the decoder.
    target : str, optional
        The column of participants.tsv that holds each subject's label.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, sorted.

    See Also
    --------
    inion.load : Open a saved decoder.
    inion.evaluate : Cross-validate decoders.
    inion.LiveDecoder : Decode a stream.

    Examples
    --------
    >>> decoder = inion.Decoder("mi").fit("monday.edf")
    >>> decoder.decide("tuesday.edf")
    """

    def __init__(
        self,
        paradigm: str | Paradigm = "ssvep",
        method: Any = "auto",
        tmin: SignedFloat | None = None,
        window: SignedFloat | None = None,
        stimuli: Any = None,
        pretrained: str | Path | Decoder | None = None,
        dynamic: bool = False,
        idle: str | float | bool | None = None,
        random_state: int | None = 0,
        accuracy: float | None = None,
        settings: Mapping[str, Any] | None = None,
        sfreq: float | None = None,
        ch_names: Sequence[str] | None = None,
        adapt: bool | None = None,
        target: str | None = None,
    ) -> None:
        self.paradigm = paradigm
        self.method = method
        self.tmin = tmin
        self.window = window
        self.stimuli = stimuli
        self.pretrained = pretrained
        self.dynamic = dynamic
        self.idle = idle
        self.random_state = random_state
        self.accuracy = accuracy
        self.settings = settings
        self.sfreq = sfreq
        self.ch_names = ch_names
        self.adapt = adapt
        self.target = target

    def fit(self, data: Any, y: Any = None, **reading: Any) -> Self:
        """Fit the decoder on labelled trials.

        Parameters
        ----------
        data : path, directory, mne Raw or Epochs, a list of them, or an array
            An array has the shape `(n_trials, n_channels, n_times)`.
        y : array of shape (n_trials,), optional
            Labels that replace those in `data`.
        **reading
            Options of `inion.read`, such as `sfreq` and `ch_names` for arrays, and `delay`: the
            seconds by which a stimulus follows its marker. The model stores those that describe
            the acquisition, as defaults for decoding.

        Returns
        -------
        Decoder
            This decoder, fitted.
        """
        pretrained = open_pretrained(self.pretrained, self.method)
        recordings, task, labels = plan = self._plan_fit(data, y, reading, pretrained)
        for recording in recordings:
            for warning in recording.notes:
                log.info("%s: %s", recording.origin.name or "the data", warning)
        build = partial(self._build_method, pretrained=pretrained)
        if plan.has_variable_length:
            model = fit_variable_length(build(task), recordings, labels)
        else:
            model = fit_model(build, recordings, task, labels, is_array(data), not pretrained.model)
        reading.pop("delay", None)
        model = store_acquisition(model, recordings, {} if is_array(data) else reading)
        self.model_ = replace(
            model,
            array_channels=resolve_array_channels(
                recordings[0], self._merge_array_options(data, reading), data
            ),
            fingerprints=merge_fingerprints([model.fingerprints, pretrained.fingerprints]),
        )
        return self

    def start(self, sfreq: float, ch_names: Sequence[str]) -> Self:
        """Initialise the decoder without calibration data, in place of `fit`.

        SSVEP and c-VEP start from `stimuli`, and motor imagery from the built-in model; either may
        start from `pretrained`. Without `window`, a VEP decoder stops dynamically.

        Parameters
        ----------
        sfreq : float
            The sampling rate of the signal to decode, in Hz.
        ch_names : sequence of str
            Its channel names.

        Returns
        -------
        Decoder
            This decoder, ready to decode.
        """
        pretrained = open_pretrained(self.pretrained, self.method)
        paradigm = paradigm_of(self.paradigm)
        method_type = self._validate_parameters(paradigm)
        layout = make_placeholder_recording(sfreq, ch_names)
        if pretrained.model and not paradigm.response.has_stimuli:
            model = build_initial_model(pretrained.model.method, pretrained.model.labels, layout)
            model = replace(model, reference="", log_class_priors=pretrained.model.log_class_priors)
            match_channels(model.task.ch_names, layout.ch_names)
        else:
            stimuli = resolve_stimuli(self.stimuli, paradigm, method_type, pretrained.model)
            classes = choose_zero_calibration_classes(paradigm, stimuli, self.idle)
            dynamic = self.dynamic or (
                paradigm.response.supports_dynamic_stopping and self.window is None
            )
            window = self.window or (paradigm.longest_wait if dynamic else None)
            task = plan_task([layout], classes, paradigm, self.tmin, window, dynamic)
            method = self._build_method(replace(task, accuracy=self.accuracy), pretrained).start()
            model = build_initial_model(method, classes.labels, layout)
        array_ch_names = tuple(map(str, ch_names))
        self.model_ = replace(
            model, array_channels=array_ch_names, fingerprints=pretrained.fingerprints
        )
        return self

    def partial_fit(self, data: Any, y: Any = None, classes: Any = None, **reading: Any) -> Self:
        """Update the model with more labelled trials, such as a few at the start of a session.

        An unfitted decoder calls `fit`.

        Parameters
        ----------
        data, y, **reading
            As for `fit`.
        classes : ignored
            Accepted for compatibility with scikit-learn.

        Returns
        -------
        Decoder
            This decoder, updated.
        """
        if not hasattr(self, "model_"):
            return self.fit(data, y, **reading)
        model = self.model_
        target = make_target(model.task, model.labels)
        recordings = read_for_model(model, data, reading, y)
        for recording in recordings:
            check_signal_sfreq(recording.sfreq, model.task)
            unknown = recording.events.label[~target.is_known(recording.events.label)]
            if recording.epoched and len(unknown):
                raise DataError(
                    f"The model knows {format_list(model.classes)}, but the data also has "
                    f"{format_list(np.unique(unknown))}. Exclude those with `labels`, or fit a "
                    "new model.",
                    parameter="labels",
                )
        trials = [select_labelled_trials(recording, target) for recording in recordings]
        trials = drop_short_trials(trials, model.task, model.task.n_window)
        reading.pop("delay", None)
        options = {} if is_array(data) else reading
        self.model_ = store_acquisition(refit_model(model, trials), recordings, options)
        return self

    def plan(self, data: Any, y: Any = None, **reading: Any) -> FitPlan:
        """Determine the classes, the window and the trials that `fit` would use.

        Parameters
        ----------
        data, y, **reading
            As for `fit`.

        Returns
        -------
        FitPlan
            A named tuple of `recordings` (with one event per trial), `task` and `labels`.
        """
        return self._plan_fit(data, y, reading, open_pretrained(self.pretrained, self.method))

    def score(self, data: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy. A trial without a prediction counts as an error.

        Parameters
        ----------
        data : as for `decide`
        y : array of shape (n_trials,), optional
            By default, the labels in `data`.
        sample_weight : array of shape (n_trials,), optional

        Returns
        -------
        float
        """
        table = self.decide(data)
        labels = np.ravel(table["label"] if y is None else y)
        if len(labels) != len(table) or (labels == "").all():
            raise DataError(
                f"The data holds {len(table)} trials, but {np.count_nonzero(labels != '')} labels. "
                "Give `y`, with one label per trial.",
                parameter="y",
            )
        target = make_target(self._model.task, self._model.labels)
        is_correct = target.encode(labels) == target.encode(table["predicted"].to_numpy())
        return float(np.average(is_correct & target.is_known(labels), weights=sample_weight))

    def save(self, path: str | Path, keep_trials: bool = False) -> None:
        """Write the fitted model to a `.inion` file, which holds no path or subject name.

        Parameters
        ----------
        path : path
            An existing file is overwritten only if it is a decoder.
        keep_trials : bool
            Also store the EEG trials that adaptation has buffered, so that it resumes exactly.
            Without them, the next prediction is the same and adaptation resumes from statistics.
        """
        model, path = self._model, expand_home(path)
        check_writable(path, "decoder")
        model = model if keep_trials else replace(model, method=model.method.drop_trials())
        options = self.get_params(deep=False) | {"pretrained": None}
        options |= {
            "paradigm": serialize_value(self.paradigm),
            "method": get_method_name(model.method),
        }
        if model.task.stimuli:
            rows = zip(model.labels, model.task.stimuli, strict=False)
            options["stimuli"] = [[label, serialize_value(stimulus)] for label, stimulus in rows]
        else:
            options["stimuli"] = None
        options["ch_names"] = None if self.ch_names is None else [str(n) for n in self.ch_names]
        write_model_file(path, "decoder", {"options": options, "model": model.to_content()})

    def __sklearn_clone__(self) -> Self:
        """Clone the decoder, but keep `pretrained` fitted: it is an input."""
        clone = super().__sklearn_clone__()
        clone.pretrained = self.pretrained
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _validate_parameters(self, paradigm: Paradigm) -> type[Method]:
        check_settings(Decoder, {name: getattr(self, name) for name in _VALIDATED_PARAMETERS})
        check_adaptable(paradigm, self.adapt)
        method_type = validate_method(paradigm, self.method, self.dynamic, self.accuracy)
        check_stimuli_apply(self.stimuli, paradigm)
        return method_type

    def _build_method(self, task: Task, pretrained: PretrainedSource) -> Method:
        seed = self.random_state or 0
        return build_method(self.method, task, self.settings or {}, pretrained.source, seed)

    def _plan_fit(
        self, data: Any, y: Any, reading: dict[str, Any], pretrained: PretrainedSource
    ) -> FitPlan:
        paradigm = paradigm_of(self.paradigm)
        method_type = self._validate_parameters(paradigm)
        reading = self._merge_array_options(data, reading)
        delay = reading.pop("delay", None)
        recordings = read_labelled(data, y, reading, paradigm, self.target)
        recordings = apply_marker_delay(recordings, delay)
        options = PlanOptions(
            self.stimuli, self.idle, self.tmin, self.window, self.dynamic, self.accuracy
        )
        return plan_fit(recordings, paradigm, method_type, pretrained.model, options)

    def _merge_array_options(self, data: Any, reading: dict[str, Any]) -> dict[str, Any]:
        """Return `reading`, with `self.sfreq` and `self.ch_names` as defaults for arrays."""
        layout = {"sfreq": self.sfreq, "ch_names": self.ch_names}
        return {
            name: value for name, value in layout.items() if value is not None and is_array(data)
        } | reading


def load(path: str | Path) -> Decoder:
    """Open a decoder that `Decoder.save` or `inion fit` wrote.

    Parameters
    ----------
    path : path

    Returns
    -------
    Decoder
    """
    options, model = read_decoder_file(path)
    with wrap_corruption_errors(path):
        decoder = Decoder(**options)
        decoder.paradigm = deserialize_value(decoder.paradigm)
        if decoder.stimuli is not None:
            decoder.stimuli = dict(deserialize_value(decoder.stimuli))
    decoder.model_ = model
    return decoder
