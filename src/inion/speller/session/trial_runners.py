"""Runs one trial: plays its frames, and sends their onsets to the decoder and the recorder."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from inion.display.presenter import Playback
from inion.display.stimulus_schedule import FrameSchedule, build_flash_schedule, build_vep_schedule
from inion.estimators.decoder import Decoder
from inion.io.events.flashes import FLASH_LABEL, format_flash_marker
from inion.io.events.speller_log import TRIAL_LOG_STREAM
from inion.live.decoding import LiveDecoder
from inion.live.selections import LiveSelector
from inion.paradigms import Paradigm
from inion.paradigms.stimuli import Stimulus
from inion.pipeline.prediction import Prediction
from inion.speller.session.session_devices import SessionDevices

UNCUED_MARKER, REJECTED_MARKER = "uncued", "spoilt"  # for trials without a ground-truth label

_DECISION_TIMEOUT_SECONDS = 1.0  # after the end of a trial's last window


class TrialResult(NamedTuple):
    prediction: Prediction | None = None  # None if the decoder gave none
    is_rejected: bool = False  # by dropped frames or an interruption
    onset: float = math.nan  # the timestamp of its first frame, which identifies it in the log


class TrialRunner(ABC):
    """Without a live decoder, trials are only recorded, for calibration."""

    n_cues: int  # the default number of calibration trials
    decoder_options: dict[str, Any]  # keywords of the `Decoder` that is fitted on them
    min_trial_seconds = 0.0  # the stimulus continues this long, even after a decision

    def __init__(self, devices: SessionDevices, paradigm: Paradigm, labels: Sequence[Any]) -> None:
        self.devices, self.paradigm, self.labels = devices, paradigm, labels
        self.refresh_rate = devices.presenter.frame_clock.rate
        self.n_dropped = 0
        self._is_paused = False

    @abstractmethod
    def build_schedule(self) -> FrameSchedule: ...

    @abstractmethod
    def create_live_decoder(self, decoder: Decoder, **options: Any) -> LiveDecoder: ...

    @abstractmethod
    def _send_marker(
        self, schedule: FrameSchedule, event: int, time: float, cue: Any
    ) -> list[Prediction]: ...

    @abstractmethod
    def _finalize_trial(self, onset: float, duration: float, cue: Any, is_rejected: bool) -> None:
        """Record the end of a trial, with or without a decision."""

    def log_trial(self, onset: float, **fields: Any) -> None:
        """Append a record to the recording's trial log; see `inion.io.events.speller_log`."""
        if not math.isnan(onset):
            self.devices.source.recorder.add_marker(json.dumps(fields), onset, TRIAL_LOG_STREAM)

    def _finish_frames(self) -> list[Prediction]:
        """Notify the decoder that all frames were shown, and return its predictions."""
        return []

    def run_trial(self, cue: Any = None, only_key: Any = None) -> TrialResult:
        """Run one trial. `cue` is the target key, if any. With `only_key`, other keys stay dark."""
        devices, schedule = self.devices, self.build_schedule()
        delay = devices.settings.delay or 0.0
        self._is_paused = only_key is not None
        if self._is_paused:
            schedule = schedule._replace(
                frames=schedule.frames & [k == only_key for k in self.labels]
            )
        stimulus_seconds = len(schedule.frames) / self.refresh_rate
        timeout = stimulus_seconds + self.paradigm.window + _DECISION_TIMEOUT_SECONDS
        predictions: list[Prediction] = []
        chunk, is_rejected, is_decoder_notified = None, True, False
        devices.presenter.playback = playback = Playback(schedule, self.refresh_rate)
        try:
            while not (playback.has_timing_fault(devices.get_time()) or devices.is_interrupted):
                is_playback_finished = playback.is_finished
                while playback.onsets:
                    event, time = playback.onsets.popleft()
                    predictions += self._send_marker(schedule, event, time + delay, cue)
                if is_playback_finished and not is_decoder_notified:
                    predictions, is_decoder_notified = predictions + self._finish_frames(), True
                predictions, chunk = predictions + devices.feed_decoder(chunk), None
                elapsed = devices.get_time() - playback.start_time
                is_decided = bool(predictions) and elapsed >= self.min_trial_seconds
                if (
                    is_decided if devices.live_decoder else is_playback_finished
                ) or elapsed > timeout:
                    is_rejected = False
                    break
                chunk = devices.pull_chunk()
        finally:
            devices.presenter.playback = None
            duration = min(devices.get_time() - playback.start_time, stimulus_seconds)
            self.n_dropped += playback.n_dropped
            if devices.live_decoder:
                devices.live_decoder.expire(math.inf)
            self._finalize_trial(playback.start_time + delay, duration, cue, is_rejected)
        # after the expiry, so that a rejected trial is neither decided nor used for adaptation
        devices.feed_decoder(chunk)
        if not predictions:
            return TrialResult(is_rejected=is_rejected)
        return TrialResult(predictions[0], onset=playback.start_time + delay)


class VepTrialRunner(TrialRunner):
    def __init__(
        self, devices: SessionDevices, paradigm: Paradigm, stimuli: Mapping[Any, Stimulus]
    ) -> None:
        super().__init__(devices, paradigm, list(stimuli))
        self.stimuli, self.n_cues = stimuli, 18
        self.decoder_options = {
            "stimuli": stimuli,
            "dynamic": True,
            "window": 1.5 * paradigm.window,
        }
        if (
            devices.settings.copy
        ):  # the stimulus must cover the default window of `fit` and `evaluate`
            self.min_trial_seconds = paradigm.tmin + paradigm.window
        self._set_trial_seconds(paradigm.tmin + self.decoder_options["window"])

    def build_schedule(self) -> FrameSchedule:
        return self._schedule

    def create_live_decoder(self, decoder: Decoder, **options: Any) -> LiveDecoder:
        self._set_trial_seconds(decoder.model_.task.tmin + decoder.model_.task.window)
        return LiveDecoder(decoder, events=UNCUED_MARKER, **options)

    def _set_trial_seconds(self, seconds: float) -> None:
        self._schedule = build_vep_schedule(
            self.stimuli, self.refresh_rate, max(seconds, self.min_trial_seconds)
        )

    def _send_marker(
        self, schedule: FrameSchedule, event: int, time: float, cue: Any
    ) -> list[Prediction]:
        live_decoder = self.devices.live_decoder
        return live_decoder.mark(UNCUED_MARKER, time) if live_decoder else []

    def _finalize_trial(self, onset: float, duration: float, cue: Any, is_rejected: bool) -> None:
        if not math.isnan(onset):
            label = REJECTED_MARKER if is_rejected else UNCUED_MARKER if cue is None else str(cue)
            self.devices.source.recorder.add_marker(label, onset)
        self.log_trial(onset, duration=round(duration, 4))


class FlashTrialRunner(TrialRunner):
    _CALIBRATION_ROUNDS, _MAX_ROUNDS = 5, 8
    # At the selector's default idle odds, a probable key would need almost no evidence.
    _IDLE_ODDS_AFTER_KEY, _IDLE_ODDS_AFTER_IDLE = 0.5, 20.0

    def __init__(self, devices: SessionDevices, paradigm: Paradigm, labels: Sequence[Any]) -> None:
        super().__init__(devices, paradigm, labels)
        self.n_cues, self.decoder_options = 8, {}
        self._rng, self._selection = np.random.default_rng(devices.settings.seed), 1

    def build_schedule(self) -> FrameSchedule:
        n_rounds = self._MAX_ROUNDS if self.devices.live_decoder else self._CALIBRATION_ROUNDS
        return build_flash_schedule(self.labels, self.refresh_rate, n_rounds, self._rng)

    def create_live_decoder(self, decoder: Decoder, **options: Any) -> LiveSelector:
        selector = LiveSelector(decoder, symbols=self.labels, **options)
        selector.nobody_odds = self._IDLE_ODDS_AFTER_IDLE
        return selector

    def run_trial(self, cue: Any = None, only_key: Any = None) -> TrialResult:
        result = super().run_trial(cue, only_key)
        if selector := self.devices.live_decoder:
            is_idle = result.prediction is None or result.prediction.command is None
            odds = self._IDLE_ODDS_AFTER_IDLE if is_idle else self._IDLE_ODDS_AFTER_KEY
            selector.nobody_odds = odds
        return result

    def _send_marker(
        self, schedule: FrameSchedule, event: int, time: float, cue: Any
    ) -> list[Prediction]:
        keys = schedule.groups[event]
        label = FLASH_LABEL if cue is None else "target" if cue in keys else "nontarget"
        marker = format_flash_marker(" ".join(map(str, keys)), self._selection, label)
        if not self._is_paused:  # in a pause, the marker would name keys that stayed dark
            self.devices.source.recorder.add_marker(marker, time)
        selector = self.devices.live_decoder
        return selector.flash(keys, self._selection, time) if selector else []

    def _finish_frames(self) -> list[Prediction]:
        return self.devices.live_decoder.finish() if self.devices.live_decoder else []

    def _finalize_trial(self, onset: float, duration: float, cue: Any, is_rejected: bool) -> None:
        self.log_trial(onset, selection=self._selection)
        self._selection += 1
