"""The sequence of a session: electrode check, seizure warning, calibration and spelling."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from inion.core.errors import InionError
from inion.display.scenes import Keyboard
from inion.estimators.decoder import Decoder
from inion.io.reading import read
from inion.pipeline.prediction import Prediction, Status
from inion.speller.session import pages
from inion.speller.session.keys import KeyboardConfig
from inion.speller.session.session_devices import SessionDevices
from inion.speller.session.trial_runners import (
    FlashTrialRunner,
    TrialResult,
    TrialRunner,
    VepTrialRunner,
)

log = logging.getLogger("inion")

_MAX_CONSECUTIVE_REJECTIONS = 20  # trials
_FEEDBACK_FRACTION = 0.5  # of the inter-trial interval, during which the selection is highlighted
_MAX_CORRECTION_AGE = 3  # selections; deleting an older one is editing, not a decoder error
_SIMULATION_BASE_TRIALS, _SIMULATION_TRIALS_PER_CHARACTER = 25, 4  # limit a simulated session


class KeySelection(NamedTuple):
    key: Any
    confidence: float
    seconds: float  # since the first spelling stimulus

    def to_dict(self) -> dict[str, Any]:
        return {"key": self.key, "confidence": self.confidence, "at": self.seconds}


@dataclass
class SessionResult:
    """The outcome of a session. It is updated after each trial, so it survives an error."""

    typed: str = ""
    seconds: float = 0.0  # from the first spelling stimulus to the last selection
    keys: list[KeySelection] = field(default_factory=list)
    trials: int = 0  # spelling trials, with or without a selection
    repeated: int = 0  # trials rejected for dropped frames
    dropped_frames: int = 0
    stop_message: str = ""
    error: InionError | None = None

    def to_dict(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("trials", "repeated", "dropped_frames")}
        totals = {"typed": self.typed, "seconds": self.seconds, "selections": len(self.keys)}
        keys = [selection.to_dict() for selection in self.keys]
        return totals | counts | {"keys": keys, "error": self.error and str(self.error)}

    def summary(self) -> str:
        lines = [self.stop_message, f"Typed: {self.typed}" if self.typed else "Nothing was typed."]
        if self.typed:
            lines.append(
                f"{len(self.keys)} selections in {self.seconds:.1f} s: "
                f"{60 * len(self.typed) / self.seconds:.0f} characters a minute."
            )
        if self.dropped_frames:
            lines.append(
                f"Frames dropped: {self.dropped_frames}; trials repeated: {self.repeated}."
            )
        return "\n".join(filter(None, lines))


class SpellerSession:
    """Runs a session on `devices`, updating `result` and passing each key to `publish_key`."""

    def __init__(
        self,
        devices: SessionDevices,
        keys: KeyboardConfig,
        result: SessionResult,
        publish_key: Callable[[str], None],
    ) -> None:
        self.devices, self.keys, self.result, self.publish_key = devices, keys, result, publish_key
        self.settings, self.entry = devices.settings, keys.create_text_entry()
        self.trial_runner: TrialRunner = (
            VepTrialRunner(devices, keys.paradigm, keys.stimuli)
            if keys.stimuli
            else FlashTrialRunner(devices, keys.paradigm, keys.labels)
        )
        self._history: list[Any] = []
        self._deletable: list[int] = []  # history indices of the selections that are in the text
        self._typed_onsets: list[float] = []  # of the uncued trials whose keys are in the text
        self._n_resume_selections = 0  # pause-key selections still needed to resume

    def run(self) -> None:
        devices, decoder, paradigm = self.devices, self.keys.decoder, self.keys.paradigm
        if paradigm.response.has_stimuli and not decoder:
            decoder = Decoder(paradigm, stimuli=self.keys.stimuli)
            decoder.start(devices.source.sfreq, devices.channel_mapper.ch_names)
        if decoder:
            self._create_live_decoder(decoder)  # fails early on an incompatible montage
        devices.wait_for_key(pages.ELECTRODES)
        devices.show_seizure_warning()
        if self.keys.stimuli:
            devices.files.save_stimuli(self.keys.stimuli)
        if self.settings.calibrate or self.settings.cues or not decoder:
            decoder = self._run_calibration(self.keys.decoder)
        devices.attach_decoder(self._create_live_decoder(decoder))
        self._save_progress()
        devices.wait_for_key(pages.build_instructions_page(paradigm.response.has_stimuli))
        self._run_spelling()
        devices.wait_for_key(pages.build_finished_page(self.result.typed))

    def _create_live_decoder(self, decoder: Decoder) -> Any:
        source, settings = self.devices.source, self.settings
        return self.trial_runner.create_live_decoder(
            decoder,
            sfreq=source.sfreq,
            ch_names=source.channels,
            delay=0.0,  # the trial runner adds it
            adapt=settings.adapt,
            prior=self._compute_key_prior if settings.prior else None,
            **settings.channel_options,
        )

    def _compute_key_prior(self, decoder_history: object) -> dict[Any, float]:
        """Compute the prior from the session's history, which omits keys ignored in a pause.

        After a deletion it is uniform; otherwise it could repeat the same error indefinitely.
        """
        if self._n_resume_selections or self._history[-1:] == [self.entry.delete]:
            return dict.fromkeys(self.keys.labels, 1.0)
        return self.entry.prior(self._history)

    def _run_calibration(self, decoder: Decoder | None) -> Decoder:
        """Run cued trials, and return a decoder that is fitted or updated on their recording."""
        devices, runner, rest_seconds = self.devices, self.trial_runner, 1.5 * self.settings.rest
        n_cues = self.settings.cues or runner.n_cues
        order = np.random.default_rng(self.settings.seed).permutation(len(runner.labels))
        seconds = n_cues * (
            len(runner.build_schedule().frames) / runner.refresh_rate + rest_seconds
        )
        devices.wait_for_key(
            pages.build_calibration_page(self.keys.paradigm.response.has_stimuli, seconds)
        )
        for cue_number, index in enumerate(islice(cycle(order), n_cues), 1):
            scene = Keyboard(
                self._build_captions(self.entry.suggestions("")),
                status=f"Calibrating: {cue_number} of {n_cues}",
                instruction="Look at the key in the blue frame",
                cued_key=runner.labels[index],
            )
            self._run_trial_with_retries(scene, rest_seconds)
        devices.show_scene(pages.FITTING)
        devices.wait_and_decode(self.keys.paradigm.window + 0.5)
        devices.source.recorder.flush()
        devices.wait_until_resumed()
        recording = read(devices.files.recording_path, **self.settings.channel_options)
        if decoder:
            return decoder.partial_fit(recording)
        decoder = Decoder(self.keys.paradigm, **runner.decoder_options).fit(recording)
        log.info("%s", decoder.summary())
        return decoder

    def _run_spelling(self) -> None:
        devices, result = self.devices, self.result
        target_text, rest_seconds = self.settings.target_text, self.settings.rest
        scene = self._build_scene()
        devices.show_scene(scene)
        devices.wait_and_decode(rest_seconds)
        start_time = devices.get_time() + (1 - _FEEDBACK_FRACTION) * rest_seconds
        while (
            not target_text
            or self.entry.next_key(self.entry.text(self._history), target_text) is not None
        ):
            self._check_trial_limit()
            prediction, _, onset = self._run_trial_with_retries(
                scene, (1 - _FEEDBACK_FRACTION) * rest_seconds
            )
            key = prediction.command if prediction else None
            result.trials += 1
            is_selected, previous_scene = self._apply_selection(key), scene
            scene = self._build_scene()
            if is_selected and not target_text:
                self._log_selection(key, onset, scene.text != previous_scene.text)
            if prediction and is_selected:
                result.seconds = round(devices.get_time() - start_time, 3)
                result.keys.append(KeySelection(key, prediction.confidence, result.seconds))
                captions = {**scene.captions, key: previous_scene.captions[key]}
                devices.show_scene(replace(scene, captions=captions, selected_key=key))
            elif not self._n_resume_selections:
                scene = replace(scene, status=_describe_missing_command(prediction))
            self._save_progress()
            devices.wait_and_decode(_FEEDBACK_FRACTION * rest_seconds)

    def _run_trial_with_retries(self, scene: Keyboard, rest_seconds: float) -> TrialResult:
        """Show the keys for `rest_seconds` and run a trial. Repeat it while it is rejected."""
        devices, n_rejected = self.devices, 0
        while n_rejected < _MAX_CONSECUTIVE_REJECTIONS:
            devices.wait_until_resumed()
            devices.show_scene(replace(scene, electrodes=devices.get_electrode_status()))
            devices.wait_and_decode(rest_seconds)
            trial_result = self.trial_runner.run_trial(
                scene.cued_key, self.entry.pause if self._n_resume_selections else None
            )
            self.result.dropped_frames = self.trial_runner.n_dropped
            if not trial_result.is_rejected:
                return trial_result
            self._deletable = []  # the decoder's history may now include a discarded command
            if not devices.is_interrupted:
                n_rejected, self.result.repeated = n_rejected + 1, self.result.repeated + 1
                scene = replace(scene, status="The screen fell behind. Once more, please")
        raise InionError(
            f"The screen dropped frames in {_MAX_CONSECUTIVE_REJECTIONS} consecutive trials. Close "
            "other programs, plug in the charger, or lower the screen's resolution or refresh rate."
        )

    def _apply_selection(self, key: Any) -> bool:
        """Apply a decided key to the text and the pause state. Return whether it was accepted."""
        if self._n_resume_selections:
            if key != self.entry.pause:
                self._n_resume_selections = 2
                if key is not None:  # that key was dark, so the decoder must not adapt to it
                    self.devices.live_decoder.correct()
                return False
            self._n_resume_selections -= 1
        elif key is None:
            return False
        elif key == self.entry.pause:
            self._n_resume_selections, self._deletable = 2, []
        self.publish_key(str(key))
        previous_text, index = self.entry.text(self._history), len(self._history)
        self._history.append(key)
        if key != self.entry.delete:
            self._deletable += [index] * (self.entry.text(self._history) != previous_text)
        elif self._deletable and (age := index - self._deletable.pop()) <= _MAX_CORRECTION_AGE:
            self.devices.live_decoder.correct(age)
        return True

    def _log_selection(self, key: Any, onset: float, changes_text: bool) -> None:
        """Label an uncued trial with the key that it typed, and retract that label on `delete`."""
        if key == self.entry.delete:
            if self._typed_onsets:
                self.trial_runner.log_trial(self._typed_onsets.pop(), selected=None)
        elif changes_text:
            self._typed_onsets.append(onset)
            self.trial_runner.log_trial(onset, selected=str(key))

    def _build_scene(self) -> Keyboard:
        text, target_text = self.entry.text(self._history), self.settings.target_text
        captions = self._build_captions(self.entry.suggestions(text))
        scene = Keyboard(
            captions,
            status="Copying" if target_text else "Writing" if self.entry.spells else "Choosing",
            text=_match_letter_case(target_text or "", text),
            target_text=target_text or "",
            cued_key=self.entry.next_key(text, target_text) if target_text else None,
            electrodes=self.devices.get_electrode_status(),
        )
        if not self._n_resume_selections:
            return scene
        repetitions = "twice" if self._n_resume_selections > 1 else "once more"
        return replace(
            scene,
            captions={**captions, self.entry.pause: "go on"},
            status=f"Paused. Select “go on” {repetitions}",
            cued_key=None,
            disabled_keys=frozenset(captions) - {self.entry.pause},
        )

    def _build_captions(self, suggestions: dict[Any, str]) -> dict[Any, str]:
        captions = {label: str(label) for label in self.keys.labels}
        for label, output in self.entry.outputs.items():
            if len(output) == 1 and not output.isalnum():
                captions[label] = output.strip() or "space"
        return captions | dict.fromkeys(self.entry.slots, "") | suggestions

    def _save_progress(self) -> None:
        text = _match_letter_case(self.settings.target_text or "", self.entry.text(self._history))
        self.result.typed = text.strip()
        self.devices.files.save_text(self.result.typed)
        self.devices.files.save_model(self.devices.live_decoder.save)

    def _check_trial_limit(self) -> None:
        text, n_trials = self.settings.simulate, self.result.trials
        if not text:
            return
        if n_trials >= _SIMULATION_BASE_TRIALS + _SIMULATION_TRIALS_PER_CHARACTER * len(text):
            raise InionError(
                f"The simulated user did not finish within {n_trials} trials. Try --calibrate, "
                "a higher --contrast, or a model fitted on this simulated user."
            )


def _match_letter_case(target_text: str, text: str) -> str:
    """Give each correctly copied letter the target's case, as there is no shift key."""
    pairs = zip(text, target_text.ljust(len(text)), strict=False)
    return "".join(expected if expected.lower() == typed else typed for typed, expected in pairs)


def _describe_missing_command(prediction: Prediction | None) -> str:
    if prediction is None or prediction.is_decided:
        return "Not sure. Once more, please"
    if prediction.status is Status.IDLE:
        return "Look at a key when you are ready"
    return f"Poor signal: {prediction.reason}"
