"""Response types: how the classes of a paradigm differ in the signal, and what follows from it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from inion.core.recording import Indices


@dataclass(frozen=True)
class ResponseType:
    """The base class, with the behaviour of a response that no stimulus table describes.

    Attributes
    ----------
    is_phase_locked : bool
        Whether the waveform is time-locked to the event.
    stimulus_column : str
        The column of the stimulus table that defines a class; empty if there is no table.
    has_stimuli : bool
        Whether each class is a row of a stimulus table.
    has_rare_class : bool
        Whether one class is rare by design, as in an oddball task.
    has_fixed_class_frequencies : bool
        Whether the class frequencies of the training set predict those of later sessions.
    supports_dynamic_stopping : bool
        Whether evidence accumulates as the window grows.
    models_idle_state : bool
        Whether the absence of any response can be detected without idle training trials.
    is_lateralised : bool
        Whether exchanging two mirror-symmetric channels can change the class.
    default_network, default_augmentation : str
        The network of `auto`, and the augmentation of the two-stage networks.
    """

    is_phase_locked: bool = False

    stimulus_column: ClassVar[str] = ""
    has_stimuli: ClassVar[bool] = False
    has_rare_class: ClassVar[bool] = False
    has_fixed_class_frequencies: ClassVar[bool] = True
    supports_dynamic_stopping: ClassVar[bool] = False
    models_idle_state: ClassVar[bool] = False
    is_lateralised: ClassVar[bool] = True
    default_network: ClassVar[str] = "eegnet"
    default_augmentation: ClassVar[str] = "none"

    def get_validation_groups(
        self, y: Indices, subject_ids: Indices, n_classes: int
    ) -> tuple[Indices, Indices]:
        """Return the strata and the groups by which a network's validation fold is drawn."""
        return y, subject_ids


@dataclass(frozen=True)
class BandPowerResponse(ResponseType):
    """Classes differ in spectral power or connectivity: imagery, mental states and sleep."""


@dataclass(frozen=True)
class EvokedResponse(ResponseType):
    """Classes differ in the transient waveform that follows an event, such as the P300."""

    is_phase_locked: bool = True

    has_rare_class = True


@dataclass(frozen=True)
class VisualResponse(ResponseType):
    """Each class is the visual evoked potential (VEP) of one row of a stimulus table."""

    has_stimuli = True
    has_fixed_class_frequencies = False
    supports_dynamic_stopping = True
    models_idle_state = True
    is_lateralised = False
    default_network = "aetf"
    default_augmentation = "bgmix"

    def get_validation_groups(
        self, y: Indices, subject_ids: Indices, n_classes: int
    ) -> tuple[Indices, Indices]:
        """Stratify by subject and class, so that no subject is missing from the training set."""
        return y + subject_ids * n_classes, np.zeros_like(subject_ids)


@dataclass(frozen=True)
class SteadyStateResponse(VisualResponse):
    """Each stimulus is periodic (SSVEP)."""

    stimulus_column = "frequency"


@dataclass(frozen=True)
class CodeModulatedResponse(VisualResponse):
    """Each stimulus is a binary code (c-VEP)."""

    stimulus_column = "code"
