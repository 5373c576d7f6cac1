"""The `Paradigm`: the declaration of one kind of experiment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from inion.core.records import Key, stored_record
from inion.paradigms.responses import (
    BandPowerResponse,
    CodeModulatedResponse,
    EvokedResponse,
    ResponseType,
    SteadyStateResponse,
)
from inion.paradigms.windowings import (
    EventLockedWindows,
    FixedLengthWindows,
    SleepEpochs,
    Windowing,
)


@stored_record("ensemble_member")
class Member(NamedTuple):
    """A member of `auto`'s ensemble.

    Parameters
    ----------
    method : str
    weight : float
        Its prior weight, which validation on the calibration data adjusts.
    settings : mapping
    """

    method: Annotated[str, Key("method")]
    weight: Annotated[float, Key("weight")] = 1.0
    settings: Annotated[Mapping[str, Any], Key("settings")] = {}


@stored_record("paradigm")
@dataclass(frozen=True)
class Paradigm:
    """A kind of experiment: a windowing, a response type and defaults.

    The boolean arguments select the two parts, `windowing` and `response`, which supply the
    behaviour.

    Attributes
    ----------
    name : str
    tmin, window : float
        The default window: its start after the event and its length, in seconds.
    lead : float
        Seconds of filter padding before the window, as far as the calibration data has them.
    tail : float
        Seconds of a calibration trial that a method may train on, if the window is shorter.
    max_sfreq : float
        Recordings are downsampled to at most this rate, in Hz.
    band : tuple of float
        The pass band of a network's input, in Hz.
    flickers : bool
        Each class is a visual stimulus of a table. This allows dynamic stopping, and the class
        frequencies of the calibration are not used as a prior.
    coded : bool
        The stimuli are binary codes rather than frequencies.
    phase_locked : bool
        Classes differ in the waveform that follows the event, rather than in band power.
    tiled : bool
        An annotation with a duration is split into fixed-length windows.
    by_person : bool
        A subject has one label and gets one decision, pooled over all windows.
    precut_epochs : bool
        Epochs too short for the default window are assumed to begin at its start.
    any_lead : bool
        A single-channel model accepts any single-channel recording.
    stages : tuple of str
        The standard classes, if any. Other annotations are then ignored.
    commands : bool
        One decision is one command, so the information transfer rate is defined.
    adapts : bool
        Drift is a nuisance, so a model may adapt to it without labels.
    classes : tuple of str
        The labels of a zero-calibration decoder without a stimulus table.
    longest_wait : float
        The maximum window of a zero-calibration decoder with dynamic stopping, in seconds.
    metric : str
        The primary metric of `evaluate`. It has no effect on a model.
    members : tuple of Member
        The methods that `auto` fits.
    cold_start : tuple of Member
        The methods that `auto` starts with zero calibration.
    presets : mapping
        Default settings by method name.

    Examples
    --------
    >>> workload = Paradigm("workload", tmin=0.0, window=2.0, tiled=True)
    >>> decoder = inion.Decoder(workload)
    """

    name: Annotated[str, Key("name")]
    tmin: Annotated[float, Key("tmin")]
    window: Annotated[float, Key("window_seconds")]
    lead: Annotated[float, Key("padding_seconds")] = 0.0
    tail: Annotated[float, Key("post_window_seconds")] = 2.0
    max_sfreq: Annotated[float, Key("max_sfreq")] = 256.0
    band: Annotated[tuple[float, float], Key("passband_hz")] = (1, 45)
    flickers: Annotated[bool, Key("is_vep")] = False
    coded: Annotated[bool, Key("is_code_modulated")] = False
    phase_locked: Annotated[bool, Key("is_phase_locked")] = False
    tiled: Annotated[bool, Key("has_fixed_length_epochs")] = False
    by_person: Annotated[bool, Key("is_subject_level")] = False
    precut_epochs: Annotated[bool, Key("has_precropped_epochs")] = False
    any_lead: Annotated[bool, Key("accepts_any_single_channel")] = False
    stages: Annotated[tuple[str, ...], Key("sleep_stages")] = ()
    commands: Annotated[bool, Key("issues_commands")] = False
    adapts: Annotated[bool, Key("supports_adaptation")] = False
    classes: Annotated[tuple[str, ...], Key("default_classes")] = ()
    longest_wait: Annotated[float, Key("max_window_seconds")] = 2.0
    metric: Annotated[str, Key("primary_metric")] = "balanced_accuracy"
    members: Annotated[tuple[Member, ...], Key("ensemble_members")] = field(
        default=(Member("riemann"),), compare=False
    )
    cold_start: Annotated[tuple[Member, ...], Key("zero_calibration_members")] = field(
        default=(), compare=False
    )
    presets: Annotated[Mapping[str, Mapping[str, Any]], Key("method_presets")] = field(
        default_factory=dict, compare=False
    )

    @cached_property
    def response(self) -> ResponseType:
        """The response type that `flickers`, `coded` and `phase_locked` select."""
        if self.flickers:
            response_class = CodeModulatedResponse if self.coded else SteadyStateResponse
            return response_class(self.phase_locked)
        return EvokedResponse() if self.phase_locked else BandPowerResponse()

    @cached_property
    def windowing(self) -> Windowing:
        """The windowing that `tiled`, `stages` and `by_person` select."""
        if not self.tiled:
            return EventLockedWindows(self.by_person)
        return (SleepEpochs if self.stages else FixedLengthWindows)(self.by_person)

    @property
    def has_rare_class(self) -> bool:
        """Whether one class of trials is rare by design, so that decisions weight the classes."""
        return self.response.has_rare_class and not self.windowing.is_per_subject

    def __str__(self) -> str:
        return self.name
