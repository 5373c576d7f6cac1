"""The quality monitor: compare windows with the calibration, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Array, Indices
from inion.core.records import Key, stored_record
from inion.paradigms.task import Task
from inion.quality.baseline import (
    INNOVATION,
    OVERALL,
    POWER,
    REFERENCE,
    Baseline,
    compute_spectral_covariances,
)
from inion.quality.faults import Fault, FaultType

_MIN_BASELINE_TRIALS, _MAX_BASELINE_TRIALS = 8, 160


class Diagnosis(NamedTuple):
    """The monitor's result for one window. Directions are the channels, then the reference."""

    faults: dict[int, FaultType]  # by direction
    swapped_pair: tuple[int, int] | None = None  # channel indices
    deviation: Array | None = None  # robust z-scores of the valid directions' features
    covariances: Array | None = None  # (n_bands, n_channels, n_channels)
    is_unrepairable: bool = False


@stored_record("quality_config")
@dataclass(frozen=True)
class QualityConfig:
    """Parameters of the quality monitor. docs/accuracy.md has their ablation.

    Quality scores range from 0 to 1.
    """

    ema_window: Annotated[int, Key("ema_window")] = 12  # trials
    # Bad-channel criterion: a fault exceeds both this natural log power ratio and this robust
    # z-score, as in the PREP pipeline (Bigdely-Shamlo et al. 2015)
    min_fault_log_ratio: Annotated[float, Key("min_fault_log_ratio")] = 1.6
    fault_z_threshold: Annotated[float, Key("fault_z_threshold")] = 5.0
    # Channel swap repair: the natural log ratio by which it must lower the whitened power
    min_swap_log_ratio: Annotated[float, Key("min_swap_log_ratio")] = 0.35
    # Goodness of fit under a swap: interpolation points, from `swap_misfit_fraction` to the loss of
    # quality score
    swap_uncertainty_curve: Annotated[tuple[Any, Any], Key("swap_uncertainty_curve")] = (
        (0, 0.05, 0.5, 0.7),
        (0, 0.22, 0.3, 0.7),
    )
    # A swap is excluded once it would add this fraction to the misfit (Stein's loss)
    swap_exclusion_fraction: Annotated[float, Key("swap_exclusion_fraction")] = 1.0
    # The probability that caps the confidence until then, on up to this many channels
    swap_max_confidence: Annotated[float, Key("swap_max_confidence")] = 0.89
    swap_max_channels: Annotated[int, Key("swap_max_channels")] = 4
    # Robust (M-estimator) weight: a window's mean squared z-score up to which its score is 1
    deviation_tolerance: Annotated[float, Key("deviation_tolerance")] = 2.5
    # The z-score of overall band power that counts as 1 there, since muscle raises all channels
    band_power_z_scale: Annotated[float, Key("band_power_z_scale")] = 3.0
    # Covariate shift detection by an EWMA chart: the mean squared z-score of the moving average up
    # to which the score is 1
    drift_tolerance: Annotated[float, Key("drift_tolerance")] = 0.6
    # Missing-data discount: the exponent (no unit) of the fraction of valid channels in the score
    valid_fraction_exponent: Annotated[float, Key("valid_fraction_exponent")] = 2.0
    # Of an unrepairable window: its score without a baseline, and a factor on it with one
    unrepaired_quality_scores: Annotated[tuple[float, float], Key("unrepaired_quality_scores")] = (
        0.1,
        0.3,
    )
    # Reject option (Chow 1970): below this score, a decision is withheld unless its probability
    # reaches `high_confidence`
    min_quality_score: Annotated[float, Key("min_quality_score")] = 0.12
    high_confidence: Annotated[float, Key("high_confidence")] = 0.9
    # Unlabelled trials, for a baseline without calibration
    n_baseline_trials: Annotated[int, Key("n_baseline_trials")] = 16
    # Below this score, the cause is reported as a fault
    min_reported_quality_score: Annotated[float, Key("min_reported_quality_score")] = 0.4


@stored_record("quality_monitor")
@dataclass(frozen=True)
class QualityMonitor:
    """The calibration's baseline, and running statistics of the trials since."""

    band_edges_hz: Annotated[tuple[float, ...], Key("band_edges_hz")]
    # Without a baseline, only signal loss and clipping are detected
    baseline: Annotated[Baseline | None, Key("baseline")] = None
    # The running mean of the deviation
    mean_deviation: Annotated[Array | float, Key("mean_deviation")] = 0.0
    # The running mean of the covariances
    mean_covariance: Annotated[Array | float, Key("mean_covariance")] = 0.0
    suspected_swap: Annotated[tuple[int, int], Key("suspected_swap")] = (0, 0)
    # The fraction of `mean_covariance`'s misfit that this swap would explain
    swap_misfit_fraction: Annotated[float, Key("swap_misfit_fraction")] = 0.0
    n_trials: Annotated[int, Key("n_trials")] = 0
    # Of online trials, until there are enough for a baseline
    baseline_covariances: Annotated[tuple[Array, ...], Key("baseline_covariances")] = ()
    config: Annotated[QualityConfig, Key("config")] = field(default_factory=QualityConfig)

    @classmethod
    def from_calibration(
        cls,
        task: Task,
        X: Array | None = None,
        y: Indices | None = None,
        lengths: Sequence[int] = (),
    ) -> Self:
        """Build a monitor, with a baseline if there are enough calibration windows `X`.

        It is measured at each of `lengths`, in samples; by default at three decision lengths.
        """
        low, high = task.paradigm.band
        max_frequency = max((stimulus.frequency for stimulus in task.stimuli), default=0)
        high = min(max(min(high, 45), 1.1 * max_frequency), 0.45 * task.sfreq)
        low = min(low, high / 4)
        monitor = cls(tuple((low + (high - low) * np.array([0, 0.2, 0.5, 1])).tolist()))
        if X is None or len(X) < _MIN_BASELINE_TRIALS:
            return monitor
        rows = np.linspace(0, len(X) - 1, min(len(X), _MAX_BASELINE_TRIALS)).astype(int)
        X, y = X[rows], None if y is None else y[rows]
        stops = {task.stops[0], task.stops[len(task.stops) // 4], task.n_window}
        lengths = lengths or [task.n_lead + stop for stop in stops]
        covariances = {n: monitor.compute_covariances(X[..., :n], task) for n in lengths}
        return replace(monitor, baseline=Baseline.from_covariances(covariances, y))

    def compute_covariances(self, X: Array, task: Task) -> Array:
        """Return the band covariances `(n_windows, n_bands, n_channels, n_channels)`."""
        return compute_spectral_covariances(X, task.sfreq, self.band_edges_hz, task.mains)

    def diagnose_windows(
        self, X: Array, known_faults: list[dict[int, FaultType]], task: Task
    ) -> list[Diagnosis]:
        """Diagnose `(n_windows, n_channels, n_times)` at the task's rate, given known faults."""
        covariances, config = self.compute_covariances(X, task), self.config
        if self.baseline is None:
            return [
                Diagnosis(faults, covariances=matrices)
                for faults, matrices in zip(known_faults, covariances, strict=True)
            ]
        median, std = self.baseline.interpolate_statistics(X.shape[-1])
        excess = self.baseline.compute_features(covariances) - median
        limits = np.maximum(config.fault_z_threshold * std, config.min_fault_log_ratio)
        is_suspect = (_compute_severity(excess / limits) > 1).any(axis=(1, 2))
        is_suspect |= excess[:, :, INNOVATION, OVERALL].mean(axis=1) > config.min_swap_log_ratio
        return [
            self._identify_faults(covariances[row], known_faults[row], median, std, limits)
            if is_suspect[row] or known_faults[row]
            else Diagnosis({}, None, excess[row] / std, covariances[row])
            for row in range(len(X))
        ]

    def compute_quality_score(
        self, diagnosis: Diagnosis, task: Task, adapts: bool = False
    ) -> tuple[float, Fault]:
        """Return a window's quality score, from 0 to 1, and the likeliest cause of a low one.

        Like the weight of a Student's t model, the score falls with the inverse of the squared
        deviation. A model that `adapts` follows drift, so drift does not lower its score.
        """
        deviation, config = diagnosis.deviation, self.config
        cause = Fault(FaultType.CALIBRATION_MISMATCH)
        if deviation is None:
            return config.unrepaired_quality_scores[0] if diagnosis.is_unrepairable else 1.0, cause
        spectral = deviation[:, POWER, OVERALL]
        spatial = np.vdot(deviation, deviation) / deviation.size
        tilt = spectral @ spectral / config.band_power_z_scale**2
        score = config.deviation_tolerance / max(spatial, tilt, config.deviation_tolerance)
        if spectral[-1] > 3 and tilt > spatial / 2:
            cause = Fault(FaultType.MUSCLE)
        # In a sustained state, drift is the signal.
        if self.n_trials and not (adapts or task.paradigm.windowing.is_sustained):
            chance_drift = 1 / min(self.n_trials, 2 * config.ema_window)
            drift = (
                np.vdot(self.mean_deviation, self.mean_deviation) / deviation.size - chance_drift
            )
            score = min(score, config.drift_tolerance / max(drift, config.drift_tolerance))
        if (uncertainty := self._compute_swap_uncertainty(task)) > 1 - score:
            ch_names = tuple(task.ch_names[index] for index in self.suspected_swap)
            score, cause = 1 - uncertainty, Fault(FaultType.SUSPECTED_SWAP, ch_names)
        score *= (1 - len(diagnosis.faults) / len(task.ch_names)) ** config.valid_fraction_exponent
        if diagnosis.is_unrepairable:
            score *= config.unrepaired_quality_scores[1]
        return float(score), cause

    def should_abstain(self, quality_score: float, confidence: float) -> bool:
        config = self.config
        return quality_score < config.min_quality_score and confidence < config.high_confidence

    def _compute_swap_uncertainty(self, task: Task) -> float:
        """Return the loss of quality score; mirror-symmetric channels leave a swap uncertain."""
        if self.n_trials < 2 or not task.paradigm.response.is_lateralised or len(task.ch_names) < 2:
            return 0.0
        return float(np.interp(self.swap_misfit_fraction, *self.config.swap_uncertainty_curve))

    def get_max_confidence(self, task: Task) -> float:
        """Return the cap on the confidence, which is below 1 until a channel swap is excluded.

        With few channels a swap may be undetectable, or even fit another day's signal better.
        """
        config = self.config
        may_be_swapped = (
            self.n_trials
            and 1 < len(task.ch_names) <= config.swap_max_channels
            and task.paradigm.commands
            and self.swap_misfit_fraction > -config.swap_exclusion_fraction
        )
        return config.swap_max_confidence if may_be_swapped else 1.0

    def update_statistics(self, diagnosis: Diagnosis, n_times: int, adapts: bool) -> Self:
        """Return the monitor after one more scored window of `n_times` samples."""
        if self.baseline and diagnosis.deviation is not None and diagnosis.covariances is not None:
            rate = 1 / min(self.n_trials + 1, self.config.ema_window)
            drift = self.mean_deviation + rate * (
                np.clip(diagnosis.deviation, -8, 8) - self.mean_deviation
            )
            monitor = replace(self, mean_deviation=drift, n_trials=self.n_trials + 1)
            return (
                monitor
                if diagnosis.faults
                else monitor._update_swap_evidence(diagnosis.covariances)
            )
        if not adapts or diagnosis.faults or diagnosis.covariances is None:
            return self
        covariances = (*self.baseline_covariances, diagnosis.covariances)
        if len(covariances) < self.config.n_baseline_trials:
            return replace(self, baseline_covariances=covariances)
        return replace(
            self,
            baseline=Baseline.from_covariances({n_times: np.array(covariances)}),
            baseline_covariances=(),
        )

    def _update_swap_evidence(self, covariances: Array) -> Self:
        assert self.baseline
        ema_window = min(self.n_trials, 2 * self.config.ema_window)
        rate = 1 / ema_window if np.ndim(self.mean_covariance) else 1
        normalised = covariances / (np.trace(covariances, axis1=1, axis2=2).sum() + 1e-60)
        mean_covariance = self.mean_covariance + rate * (normalised - self.mean_covariance)
        gains = self.baseline.compute_swap_gains(mean_covariance[None])[0]
        np.fill_diagonal(gains, -9.0)
        fraction = gains.max() / (self.baseline.compute_stein_loss(mean_covariance[None])[0] + 1e-3)
        pair = divmod(int(gains.argmax()), len(gains))
        return replace(
            self,
            mean_covariance=mean_covariance,
            suspected_swap=pair,
            swap_misfit_fraction=float(fraction),
        )

    def _identify_faults(
        self,
        covariances: Array,
        known_faults: dict[int, FaultType],
        median: Array,
        std: Array,
        limits: Array,
    ) -> Diagnosis:
        """Exclude the worst direction until the others are within `limits`, or too few remain."""
        assert self.baseline
        n_channels, faults, swap = covariances.shape[-1], dict(known_faults), None
        if len(known_faults) >= n_channels:  # no channel is left to compare with
            return Diagnosis(faults, None, None, covariances)
        if not known_faults:
            gains = self.baseline.compute_swap_gains(covariances[None])[0]
            pair = np.unravel_index(gains.argmax(), gains.shape)
            order = build_swap_permutation(n_channels, pair)
            swapped = covariances[:, order][:, :, order]
            residual = self.baseline.compute_features(swapped[None])[0] - median
            min_gain = max(self.config.min_swap_log_ratio, std[:, INNOVATION, OVERALL].mean())
            if gains.max() > min_gain and _compute_severity(residual / limits).max() < 1:
                covariances, swap = swapped, (int(pair[0]), int(pair[1]))
        while True:
            excluded = np.isin(np.arange(n_channels + 1), list(faults))
            excess = self.baseline.compute_features(covariances[None], excluded)[0] - median
            excess[..., :OVERALL][..., excluded] = 0
            if faults:
                excess[..., REFERENCE] = 0  # the channel mean includes the faulty channels
            if n_channels in faults:  # every channel's power includes the reference
                excess[:, POWER, :OVERALL] = excess[:, INNOVATION, OVERALL] = 0
            severity = _compute_severity(excess / limits)
            if (
                severity.max() <= 1
                or len(faults) >= n_channels - 1
                or len(faults) > n_channels / 4 + 1
            ):
                return Diagnosis(faults, swap, excess / std, covariances)
            worst = int(((severity**2).sum(axis=0) * (severity.max(axis=0) > 1)).argmax())
            if worst == n_channels:
                faults[worst] = FaultType.CHANGED
            elif excess[:, POWER, worst].max() > self.config.min_fault_log_ratio / 2:
                faults[worst] = FaultType.NOISY
            else:
                faults[worst] = FaultType.LOOSE


def build_swap_permutation(n_channels: int, pair: tuple[int, ...]) -> NDArray[np.integer]:
    order = np.arange(n_channels)
    order[list(pair)] = pair[::-1]
    return order


def _compute_severity(excess: Array) -> Array:
    """Return the severity per band and direction. An unusually low innovation is no fault."""
    innovation, power = excess[..., INNOVATION, :OVERALL], np.abs(excess[..., POWER, :OVERALL])
    return np.hypot(np.maximum(innovation, 0), power) / 2**0.25
