"""Stored parameters of the response model's unsupervised adaptation."""

from dataclasses import dataclass
from typing import Annotated

from inion.core.records import Key, stored_record


@stored_record("response_adaptation_config")
@dataclass(frozen=True)
class AdaptationConfig:
    """The trial buffer, and the temperature schedule of a zero-calibration model."""

    max_trials: Annotated[int, Key("max_trials")] = 120  # unlabelled trials in the buffer
    # Buffered trials needed before a model without calibration statistics is refitted
    min_refit_trials: Annotated[int, Key("min_refit_trials")] = 24
    # Forgetting factor on the labelled trials' weight, per unlabelled trial
    calibration_decay: Annotated[float, Key("calibration_decay")] = 0.99
    min_calibration_weight: Annotated[float, Key("min_calibration_weight")] = 0.25
    # Class balancing: lower bound on the cap of one class's total weight, in trials
    min_class_weight_cap: Annotated[float, Key("min_class_weight_cap")] = 3.0
    # Sparse soft labels: probabilities below this are set to 0, so that a trial is added to few
    # classes' sums. This saves time, and has no measurable effect on accuracy.
    min_soft_label: Annotated[float, Key("min_soft_label")] = 0.05
    # A trial whose total command probability is below this is treated as idle
    min_command_probability: Annotated[float, Key("min_command_probability")] = 0.5
    # Annealing: the inverse temperature (no unit) before the first trial
    initial_inverse_temperature: Annotated[float, Key("initial_inverse_temperature")] = 0.6
    # Time constant, in trials, over which the inverse temperature approaches 1
    warmup_trials: Annotated[float, Key("warmup_trials")] = 10.0
    # Against confirmation bias in self-training: the number of recent trials whose mean confidence
    # scales the inverse temperature
    confidence_window: Annotated[int, Key("confidence_window")] = 12
    # Mean confidence, a probability, at and above which that scale is 1
    reference_confidence: Annotated[float, Key("reference_confidence")] = 0.9
    # The exponent (no unit) of the window length in the inverse temperature
    length_exponent: Annotated[float, Key("length_exponent")] = 0.2
    stopping_threshold: Annotated[float, Key("stopping_threshold")] = 0.95
    # Factor on a labelling's log marginal likelihood
    evidence_scale: Annotated[float, Key("evidence_scale")] = 0.5
    max_hypotheses: Annotated[int, Key("max_hypotheses")] = 4  # labellings that get templates
    min_hypothesis_probability: Annotated[float, Key("min_hypothesis_probability")] = 2e-3


@stored_record("label_search_config")
@dataclass(frozen=True)
class LabelSearchConfig:
    """The beam search over labellings."""

    n_features: Annotated[int, Key("n_features")] = 80  # leading features of the prior
    response_variance: Annotated[float, Key("response_variance")] = 0.04  # relative to white noise
    n_components: Annotated[int, Key("n_components")] = 2
    beam_width: Annotated[int, Key("beam_width")] = 12
    # Largest fraction of the samples on which two labellings in the beam may agree
    max_agreement: Annotated[float, Key("max_agreement")] = 0.6
    n_refined: Annotated[int, Key("n_refined")] = 3  # labellings whose earlier labels are revised
    # Labels tried for a new trial, by each of two rankings
    n_branches: Annotated[int, Key("n_branches")] = 2
    n_folds: Annotated[int, Key("n_folds")] = 6
    # Largest log-evidence deficit to the best labelling, in nats
    pruning_threshold: Annotated[float, Key("pruning_threshold")] = 40.0
    # Latency shifts of the restart proposals, used cyclically
    restart_shifts_seconds: Annotated[tuple[float, ...], Key("restart_shifts_seconds")] = (
        0.02,
        -0.02,
        0.04,
        -0.04,
        0.01,
        -0.01,
        0.03,
        -0.03,
        0.06,
        -0.06,
    )
