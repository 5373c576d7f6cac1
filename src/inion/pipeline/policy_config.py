"""Thresholds of the decision policies. A model stores them, so retuning changes no saved model."""

import math
from dataclasses import dataclass, field
from typing import Annotated

from inion.core.records import Key, stored_record


@stored_record("selection_config")
@dataclass(frozen=True)
class SelectionConfig:
    """P300 selection."""

    high_confidence: Annotated[float, Key("high_confidence")] = 0.9  # probability
    idle_prior_odds: Annotated[float, Key("idle_prior_odds")] = 0.05  # that no symbol is attended
    # Relative to one symbol's, so that noise cannot select among a few
    min_idle_odds: Annotated[float, Key("min_idle_odds")] = 1.8
    # Nats, for a command, regardless of the prior
    min_log_evidence: Annotated[float, Key("min_log_evidence")] = math.log(5)
    # Nats behind the best symbol, for an early stop
    max_evidence_deficit: Annotated[float, Key("max_evidence_deficit")] = 1.0
    max_flashes: Annotated[int, Key("max_flashes")] = 1000  # per selection
    n_correctable_selections: Annotated[int, Key("n_correctable_selections")] = 4
    # Time constant of the recovery after a flash
    refractory_seconds: Annotated[float, Key("refractory_seconds")] = 0.12
    # A target's mean score above the others', in standard deviations of all scores
    effect_sizes: Annotated[tuple[float, ...], Key("effect_sizes")] = (
        0.4,
        0.7,
        1.0,
        1.3,
        1.6,
        1.9,
        2.2,
        2.5,
        2.9,
        3.5,
    )
    # Their unnormalised prior
    effect_size_weights: Annotated[tuple[float, ...], Key("effect_size_weights")] = (
        3,
        4,
        4,
        4,
        3,
        2,
        2,
        1,
        0.5,
        0.5,
    )
    # Divides those weights
    effect_size_normaliser: Annotated[float, Key("effect_size_normaliser")] = 24.0


@stored_record("self_paced_config")
@dataclass(frozen=True)
class SelfPacedConfig:
    """The CUSUM test of self-paced commands."""

    # Nats per window, so that one artefact cannot issue a command
    max_log_evidence: Annotated[float, Key("max_log_evidence")] = 12.0
    # Ratio of the theoretical to the measured false-command rate
    false_alarm_correction: Annotated[float, Key("false_alarm_correction")] = 40.0
    # Nats against an issued command, before it can repeat
    release_log_evidence: Annotated[float, Key("release_log_evidence")] = 1.5


@stored_record("policy_config")
@dataclass(frozen=True)
class PolicyConfig:
    """When a prediction becomes a command."""

    min_command_confidence: Annotated[float, Key("min_command_confidence")] = 2 / 3
    # Cap on the stopping threshold that a command must reach
    max_dynamic_confidence: Annotated[float, Key("max_dynamic_confidence")] = 0.9
    # Mixed into a prior, so that every command stays possible
    prior_uniform_weight: Annotated[float, Key("prior_uniform_weight")] = 0.05
    # Of continuous feedback
    control_time_constant_seconds: Annotated[float, Key("control_time_constant_seconds")] = 0.3
    selection: Annotated[SelectionConfig, Key("selection")] = field(default_factory=SelectionConfig)
    self_paced: Annotated[SelfPacedConfig, Key("self_paced")] = field(
        default_factory=SelfPacedConfig
    )
