"""The pre-training settings of each architecture. Each field is a keyword of `inion.pretrain`.

The names and order of the fields are hashed into checkpoint names, so they must not change.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar

from annotated_types import Interval

from inion.core.errors import ParameterError, check_choice
from inion.core.validation import (
    PositiveFloat,
    PositiveInt,
    Precision,
    UnitInterval,
    check_settings,
)
from inion.nn.architectures import eegpt, sjepa
from inion.nn.encoders.channel_matching import describe_matches, match_nearest
from inion.nn.encoders.eegpt_encoder import EegptConfig
from inion.nn.encoders.input_signal import PreprocessingConfig
from inion.nn.encoders.sjepa_encoder import SjepaConfig
from inion.nn.training_settings import TrainingSettings

_BatchSize = Annotated[int, Interval(ge=2)]
_ExampleSeconds = Annotated[float, Interval(ge=0.5, le=600)]
_LowPassHz = Annotated[float, Interval(ge=15)]
_PositiveFraction = Annotated[float, Interval(ge=0.001, le=1)]


@dataclass(frozen=True, kw_only=True)
class _BaseRecipe:
    min_channels: ClassVar[int] = 1
    published_settings: ClassVar[dict[str, Any]]  # those that differ from the defaults below

    steps: PositiveInt | None = None  # by default, derived from `epochs`
    epochs: PositiveFloat
    batch: _BatchSize
    rate: PositiveFloat | None = None  # peak learning rate; the default depends on the network
    seconds: _ExampleSeconds  # per example
    momentum: UnitInterval = 0.996
    spectrum: float = 5.0  # the weight of the power-spectrum loss
    validate_every: PositiveInt | None = None  # in steps; by default about one epoch
    patience: PositiveInt | None = None  # in validations; if set, the best weights are kept
    validation_share: Annotated[float, Interval(ge=0.001, le=0.9)] = 0.1  # of the subjects
    data_fraction: _PositiveFraction = 1.0  # of the training subjects
    low: Annotated[float, Interval(ge=0.05, le=10)] | None = 0.5  # the pass band in Hz
    high: _LowPassHz | None = 40.0
    whitening: Annotated[float, Interval(ge=0.01, le=100)] | None = 2.0  # Hz
    amplitude: Annotated[float, Interval(ge=1e-3, le=1e3)] = 1.0  # the signal's RMS
    encoder_sfreq: Annotated[float, Interval(ge=100, le=512)] = 128.0  # `sfreq` is the data's
    average_reference: bool = False  # applies to 8 or more channels
    random_montages: UnitInterval = 0.5  # the fraction of batches with a random channel subset
    stop_on_collapse: bool = True  # False only warns
    seed: int = 0
    device: str = "auto"
    precision: Precision = "auto"
    compile: bool | None = None

    def __post_init__(self) -> None:
        check_settings(type(self), vars(self))

    @property
    def preprocessing(self) -> PreprocessingConfig:
        filters = self.low, self.high, self.whitening
        return PreprocessingConfig(
            float(self.encoder_sfreq), *filters, self.average_reference, self.amplitude
        )

    def describe_channel_matches(self, ch_names: Sequence[str]) -> str | None:
        """Describe how channels map to a fixed channel table, if the architecture has one."""
        return None

    def _build_common_settings(
        self, steps: int, learning_rate: float, **overrides: Any
    ) -> TrainingSettings:
        shared = {name: getattr(self, name) for name in ("seed", "device", "precision", "compile")}
        return TrainingSettings(
            steps, self.rate or learning_rate, label="Pre-training", **shared, **overrides
        )


@dataclass(frozen=True, kw_only=True)
class EegptRecipe(_BaseRecipe):
    published_settings: ClassVar[dict[str, Any]] = {
        "rate": 5e-4,
        "spectrum": 0,
        "fixed_masks": False,
        "scale_patches": False,
        "low": None,
        "high": None,
        "whitening": None,
        "amplitude": 0.02,
        "encoder_sfreq": eegpt.SFREQ,
        "average_reference": True,
        "random_montages": 0,
        "channel_spectrum": 0,
        "visible_times": 0.5,
        "shown_channels": 0.2,
        "extra_targets": 0.2,
    }

    size: str = "tiny2"
    epochs: PositiveFloat = 200
    batch: _BatchSize = 64
    seconds: _ExampleSeconds = 4.0
    high: _LowPassHz | None = 45.0
    alignment: bool = True  # False: ablation A
    normalise_targets: bool = True  # False: ablation B
    skip: bool = True  # False: ablation C
    fixed_masks: bool = True  # False: the numbers of visible steps and targets vary, as published
    target_share: _PositiveFraction = 1.0  # the random fraction of targets that is reconstructed
    scale_patches: bool = True  # equalise power over time, so that no artefact dominates
    channel_spectrum: float = 5.0  # the weight of the spectrum loss on the channel tokens
    visible_times: _PositiveFraction = 1.0  # the fraction of time steps that is not masked
    shown_channels: _PositiveFraction = 0.5  # the unmasked fraction of channels at those steps
    extra_targets: _PositiveFraction = 0.5  # the reconstructed fraction of their masked channels

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("size", self.size, eegpt.SIZES)

    @property
    def n_times(self) -> int:
        return round(self.seconds * self.encoder_sfreq / eegpt.PATCH_SAMPLES) * eegpt.PATCH_SAMPLES

    def build_encoder_config(self, ch_names: Sequence[str]) -> EegptConfig:
        matches = match_nearest(ch_names, eegpt.CHANNELS)
        channel_indices = {name: eegpt.CHANNELS.index(match) for name, match in matches.items()}
        size, channel_tokens = eegpt.SIZES[self.size], self.channel_spectrum > 0
        return EegptConfig(
            channel_indices, self.preprocessing, size, self.scale_patches, channel_tokens
        )

    def describe_channel_matches(self, ch_names: Sequence[str]) -> str:
        matches = match_nearest(ch_names, eegpt.CHANNELS)
        return describe_matches(list(matches), matches)

    def build_training_settings(self, steps: int) -> TrainingSettings:
        learning_rate = max(0.128 / eegpt.SIZES[self.size].width, 5e-4)
        cycle = {"schedule": "one-cycle", "warmup": 0.2, "start": 0.5, "end": 1 / 16}
        return self._build_common_settings(steps, learning_rate, weight_decay=1e-6, **cycle)


@dataclass(frozen=True, kw_only=True)
class SjepaRecipe(_BaseRecipe):
    min_channels: ClassVar[int] = 2  # one masked and one visible
    published_settings: ClassVar[dict[str, Any]] = {
        "rate": 1e-4,
        "spectrum": 0,
        "whitening": None,
        "amplitude": 20,
        "random_montages": 0,
        "normalise_bands": True,
        "position_weight": 1.0,
        "least_hidden": 0,
    }

    epochs: PositiveFloat = 100
    batch: _BatchSize = 32
    seconds: _ExampleSeconds = 16.0  # nominal: one token a second, 1, 4 or 16 in the paper
    patience: PositiveInt | None = 10
    # The mask's diameter relative to the head's: 0.4, 0.6 or 0.8 in the paper.
    diameter: Annotated[float, Interval(ge=0, le=2)] = 0.6
    dropout: Annotated[float, Interval(ge=0, le=0.9)] = 0.1
    # The minimum masked fraction of channels; in a small montage the sphere contains too few.
    least_hidden: UnitInterval = 0.25
    position_weight: PositiveFloat = 0.3  # scales the position codes, which would dominate
    normalise_bands: bool = False  # True, as published, removes each channel's band power
    depth: Annotated[int, Interval(ge=2, le=64)] = sjepa.PUBLISHED_SIZE.depth
    n_hidden: Annotated[int, Interval(ge=1, le=4096)] = sjepa.PUBLISHED_SIZE.n_hidden

    @property
    def n_times(self) -> int:
        return sjepa.count_samples_for_tokens(
            max(round(self.seconds * self.encoder_sfreq / sjepa.TOKEN_HOP_SAMPLES), 1)
        )

    def build_encoder_config(self, ch_names: Sequence[str]) -> SjepaConfig:
        channel_indices = {name: index for index, name in enumerate(sorted(ch_names))}
        size = sjepa.PUBLISHED_SIZE._replace(depth=self.depth, n_hidden=self.n_hidden)
        return SjepaConfig(
            channel_indices, self.preprocessing, size, self.normalise_bands, self.position_weight
        )

    def build_training_settings(self, steps: int) -> TrainingSettings:
        factors = {"encoder.local": 10, "readers": 10} if self.spectrum else {}
        schedule = {"schedule": "constant", "warmup": min(0.05, 500 / steps)}
        return self._build_common_settings(
            steps, 3e-4, weight_decay=0.01, rate_factors=factors, **schedule
        )


PretrainingRecipe = EegptRecipe | SjepaRecipe
RECIPES: dict[str, type[PretrainingRecipe]] = {"eegpt": EegptRecipe, "sjepa": SjepaRecipe}


def build_recipe(method: str, settings: dict[str, Any]) -> PretrainingRecipe:
    """Validate a user's settings. "recipe" selects Inion's or the authors' defaults."""
    check_choice("pre-training method", method, RECIPES)
    recipe_type, settings = RECIPES[method], dict(settings)
    if "size" in settings and recipe_type is SjepaRecipe:
        message = "S-JEPA has no named sizes. Omit `size`, and use the settings depth and n_hidden."
        raise ParameterError(message, parameter="size")
    check_choice("recipe", preset := settings.pop("recipe", "inion"), ("inion", "authors"))
    for name in settings:
        check_choice(f"setting of {method}", name, [field.name for field in fields(recipe_type)])
    return recipe_type(**(recipe_type.published_settings if preset == "authors" else {}) | settings)
