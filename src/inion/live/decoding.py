"""`LiveDecoder`: feed chunks and markers from any driver to the runner."""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from inion.core.errors import InionError, ParameterError, check_choice, format_list
from inion.core.recording import Array
from inion.estimators.acquisition import apply_stored_names
from inion.estimators.decoder import Decoder
from inion.exporting.runtime import open_decoder
from inion.io.contents import ChannelInfo, ReadOptions
from inion.io.events.labels import match_tags, normalise_label
from inion.live.ring_buffer import MAX_CHUNK_SECONDS
from inion.live.sources.channel_mapping import ChannelMapper
from inion.live.stream_source import StreamSource
from inion.methods.targets import encode_labels
from inion.pipeline.command_prior import CommandPrior
from inion.pipeline.model import Model
from inion.pipeline.planning.task_builder import check_signal_sfreq
from inion.pipeline.policies.continuous_control import CONTROL_STEP_SECONDS, ControlSmoother
from inion.pipeline.policies.self_paced import (
    FALSE_PER_MINUTE,
    SELF_PACED_STEP_SECONDS,
    check_false_command_rate,
)
from inion.pipeline.prediction import Flash, Prediction, Rejection, Status
from inion.pipeline.preprocessor import Preprocessor
from inion.pipeline.runner import Runner

log = logging.getLogger("inion")

_CHANNEL_OPTIONS = ("channels", "rename_channels", "bad_channels")
_MAX_LOGGED_IGNORED_MARKERS = 3


class LiveDecoder:
    """Decodes a stream as it arrives. For any chunking, the predictions are those of `decide`.

    Without `events` and `every`, a `state`, `sleep` or `person` model decodes consecutive windows,
    as `decide` does on an unlabelled recording, until a marker carries one of its labels. From
    then on it decodes only markers.

    Parameters
    ----------
    model : Decoder or path
        Fitted or started, or a `.inion` or `.onnx` file.
    sfreq, ch_names : optional
        Of the stream; by default those of the calibration data.
    events : label or list of labels, optional
        The markers to decode, instead of the model's labels.
    every : float, optional
        The sliding-window step in seconds. Markers are ignored.
    delay : float, optional
        Seconds by which a stimulus follows its marker; by default as at calibration.
    max_lag : float, optional
        Skip a window that has waited this many seconds; by default none is skipped.
    adapt : bool, optional
        Whether to adapt online; by default as the decoder would on a recording.
    prior : callable, optional
        From the commands so far to a mapping from each label to its probability.
    self_paced : bool
        Return only the commands of `Decoder.commands`, whose onset is their last sample.
    false_per_minute : float
        The target rate of false self-paced commands.
    control : bool
        Slide 16 windows a second, and give each prediction a smoothed `control` value.
    **channel_options
        `channels`, `rename_channels` and `bad_channels`, as for `inion.read`.

    Attributes
    ----------
    decoder : Decoder
        A snapshot that includes every trial decided so far.

    Examples
    --------
    >>> live = inion.LiveDecoder("model.inion", 250, ["O1", "Oz", "O2"], events="go")
    >>> decisions = live.mark("go") + live.push(chunk)
    """

    def __init__(
        self,
        model: Decoder | str | Path,
        sfreq: float | None = None,
        ch_names: Sequence[str | ChannelInfo] | None = None,
        *,
        events: Any = None,
        every: float | None = None,
        delay: float | None = None,
        max_lag: float | None = None,
        adapt: bool | None = None,
        prior: CommandPrior | None = None,
        self_paced: bool = False,
        false_per_minute: float = FALSE_PER_MINUTE,
        control: bool = False,
        **channel_options: Any,
    ) -> None:
        check_timing(sfreq=sfreq, every=every, max_lag=max_lag, delay=delay)
        check_false_command_rate(false_per_minute, self_paced)
        for name in channel_options:
            check_choice("option", name, _CHANNEL_OPTIONS)
        self._decoder = open_decoder(model)
        fitted = self._decoder._model
        task, self._labels = fitted.task, fitted.labels
        if every is None and (control or self_paced):
            every = CONTROL_STEP_SECONDS if control else SELF_PACED_STEP_SECONDS
        self.runner = Runner(
            fitted,
            fitted.should_adapt(self._decoder.adapt if adapt is None else adapt, True),
            prior=prior,
            every=every,
            false_per_minute=false_per_minute if self_paced else None,
        )
        self.control = ControlSmoother(fitted, every) if every and control else None
        self._emits_commands_only = self_paced and not control
        self.sfreq = fitted.sfreq if sfreq is None else float(sfreq)
        self.delay = fitted.marker_delay if delay is None else delay
        names = fitted.array_channels if ch_names is None else ch_names
        self._n_channels = len(names)
        self.channel_mapper = mapper = _build_channel_mapper(fitted, names, channel_options)
        preprocessor = Preprocessor.from_model(fitted, mapper.bads, mapper.reference, "the stream")
        check_signal_sfreq(self.sfreq, task)
        if every is None and events is None:
            every = task.paradigm.windowing.get_default_step(task.window)
        self.source = StreamSource(task, self.sfreq, preprocessor, every, max_lag)
        self._event_labels = self._labels if events is None else np.atleast_1d(events).tolist()
        self._event_keys = set(map(normalise_label, self._event_labels))
        self._has_exact_marker = False
        self._ignored_markers: set[str] = set()
        self.runner.warm_up(self.sfreq)

    @property
    def model(self) -> Model:
        """The model after every trial decided so far. Reading it does not change the runner."""
        return self.runner.preview_state().model

    @property
    def decoder(self) -> Decoder:
        decoder = copy.copy(self._decoder)
        decoder.model_ = self.model
        return decoder

    def save(self, path: str | Path, keep_trials: bool = False) -> None:
        """Write the adapted model, from which a restart continues.

        Parameters
        ----------
        path : path
        keep_trials : bool
            As for `Decoder.save`.
        """
        self.runner.apply_feedback()
        self.decoder.save(path, keep_trials)

    def correct(self, back: int = 0) -> None:
        """Report that a command was wrong, so that adaptation does not treat it as right.

        Parameters
        ----------
        back : int
            How many commands have been issued since; 0 is the last one.
        """
        self.runner.apply_correction(back)

    def mark(self, label: Any, time: float | None = None, fault: str = "") -> list[Prediction]:
        """Add a marker, by default at the next sample. Only a late one is decided at once.

        Parameters
        ----------
        label : label
        time : float, optional
            On the clock of the timestamps; without timestamps, the first sample is at 0 s.
        fault : str
            Why the marker is invalid, if it is. This becomes its `reason`.

        Returns
        -------
        list of Prediction
        """
        if self.runner.every or not self._is_trial_marker(label):
            return []
        time = self._resolve_marker_time(label, time)
        if self.source.step_seconds:  # the default windows end, and leave no trace in the state
            self.source.set_step(None)
            self.runner.reset_state()
        code = encode_labels(np.array([label]), self._labels)[0]
        return self._add_marker(self._labels[code] if code >= 0 else label, time, fault)

    def push(self, chunk: ArrayLike, stamps: ArrayLike | None = None) -> list[Prediction]:
        """Add the next samples.

        Parameters
        ----------
        chunk : array of shape (n_channels, n_times)
        stamps : array of shape (n_times,), optional
            Each sample's timestamp in seconds. Without them, dropouts cannot be detected.

        Returns
        -------
        list of Prediction
            Those that the samples complete.
        """
        return list(self.feed(chunk, stamps))

    def feed(
        self, chunk: ArrayLike, stamps: ArrayLike | None = None, age: float = 0.0
    ) -> Iterator[Prediction]:
        """Add the next samples, and yield each prediction as soon as it is made.

        Parameters
        ----------
        chunk, stamps
            As for `push`.
        age : float
            Seconds since the chunk arrived, which count toward `max_lag`.

        Yields
        ------
        Prediction
        """
        samples, timestamps = self._validate_chunk(chunk, stamps)
        if not samples.size:
            return
        self.runner.apply_feedback()
        n_samples = self.source.buffer.n_samples + samples.shape[1]
        self.source.lag_limiter.record_arrival(n_samples / self.sfreq, age)
        size = math.ceil(MAX_CHUNK_SECONDS * self.sfreq)
        for start in range(0, samples.shape[1], size):
            part = slice(start, start + size)
            self.source.append_chunk(
                samples[:, part], None if timestamps is None else timestamps[part]
            )
            yield from self._iter_predictions()

    def flush(self) -> list[Prediction]:
        """Resolve every waiting marker, because the stream has ended or is interrupted.

        Returns
        -------
        list of Prediction
        """
        self.source.close_segment()
        return [*self._iter_predictions(), *self.expire(math.inf)]

    def expire(self, time: float) -> list[Prediction]:
        """Reject the waiting markers whose windows should have ended by `time`.

        Parameters
        ----------
        time : float
            On the clock of the timestamps. Infinity also ends an open P300 selection.

        Returns
        -------
        list of Prediction
        """
        self.source.expire_trials(time)
        predictions = list(self._iter_predictions())
        return predictions + (self.runner.flush_policy() if time == math.inf else [])

    def _iter_predictions(self) -> Iterator[Prediction]:
        for prediction in self.runner.iter_predictions(self.source):
            if self.control:
                yield replace(prediction, control=self.control.update_values(prediction))
            elif not self._emits_commands_only:
                yield prediction
            elif prediction.is_decided:
                last_sample = self.runner.state.model.task.get_sample_range(self.sfreq)[1] - 1
                shift = last_sample / self.sfreq
                yield replace(
                    prediction, onset=prediction.onset + shift, time=prediction.time + shift
                )

    def _resolve_marker_time(self, label: Any, time: float | None) -> float:
        """Return the stimulus onset of a marker, on the clock of the timestamps."""
        time = self.source.get_next_sample_time() if time is None else time
        if not math.isfinite(time):
            raise ParameterError(
                f"The marker {label!r} has the time {time}; expected finite seconds.",
                parameter="time",
            )
        return float(time) + self.delay

    def _add_marker(
        self, label: Any, time: float, fault: str, flash: Flash | None = None
    ) -> list[Prediction]:
        rejection = Rejection(Status.INVALID_MARKER, fault) if fault else None
        self.source.add_marker(label, time, flash, rejection)
        return list(self._iter_predictions())

    def _is_trial_marker(self, label: Any) -> bool:
        """Return whether `label` starts a trial, and log the first few labels that do not.

        As in a file, tags such as `visual/left` match only while no marker has matched exactly.
        """
        key, ignored = normalise_label(label), self._ignored_markers
        if key in self._event_keys:
            self._has_exact_marker = True
            return True
        if not self._has_exact_marker and len(match_tags(label, self._event_labels)) == 1:
            return True
        if key not in ignored and len(ignored) < _MAX_LOGGED_IGNORED_MARKERS:
            ignored.add(key)
            log.warning(
                "The marker %r starts no trial. Those that do: %s. Name others with `events`.",
                label,
                format_list(self._event_labels, 4),
            )
        return False

    def _validate_chunk(
        self, chunk: ArrayLike, stamps: ArrayLike | None
    ) -> tuple[Array, Array | None]:
        """Return the model's channels of `chunk`, and the timestamps."""
        samples = np.asarray(chunk, dtype=float)
        if not samples.size:
            return np.empty((0, 0)), None
        if samples.ndim != 2 or len(samples) != self._n_channels:
            raise ParameterError(
                f"The chunk has the shape {samples.shape}; expected ({self._n_channels}, n_times), "
                "a row for each of `ch_names`. Transpose it, or name every row.",
                parameter="chunk",
            )
        timestamps = None if stamps is None else np.asarray(stamps, dtype=float)
        if timestamps is not None and not (
            timestamps.shape == samples.shape[1:] and math.isfinite(timestamps.sum())
        ):
            raise ParameterError(
                f"`stamps` has the shape {timestamps.shape} or is not finite; expected a timestamp "
                f"in seconds for each of the {samples.shape[1]} samples.",
                parameter="stamps",
            )
        return self.channel_mapper(samples), timestamps


def check_timing(delay: float | None = None, **positive_values: float | None) -> None:
    """Raise `ParameterError` unless `delay` is within ±10 s and each other value is positive."""
    if delay is not None and not abs(delay) < 10:
        raise ParameterError(
            f"`delay` is {delay}, but must be within ±10. Give seconds, such as 0.03.",
            parameter="delay",
        )
    for name, value in positive_values.items():
        if value is not None and not 0 < value < math.inf:
            raise ParameterError(
                f"`{name}` is {value}, but must be a positive number.", parameter=name
            )


def _build_channel_mapper(
    model: Model, names: Sequence[str | ChannelInfo], channel_options: dict[str, Any]
) -> ChannelMapper:
    """Map the stream's channels to the model's, with its stored renames if they are needed."""
    channels = [name if isinstance(name, ChannelInfo) else ChannelInfo(str(name)) for name in names]
    options = ReadOptions.from_keywords(channel_options)
    channels = apply_stored_names(model, channels)
    try:
        return ChannelMapper(channels, options, model.task)
    except InionError:
        renames = model.reading_options.get("rename_channels")
        if options.rename_channels or not renames:
            raise
        return ChannelMapper(channels, replace(options, rename_channels=renames), model.task)
