"""The response model's bounded trial history, and the weights and temperature derived from it."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from inion.core.recording import Array, Indices
from inion.core.records import Key, stored_record
from inion.methods.linalg import compute_class_means
from inion.methods.validation.temperature import TemperatureScaler
from inion.methods.vep.response.adaptation_config import AdaptationConfig
from inion.methods.vep.response.estimation import Scatter, compute_lagged_scatter
from inion.paradigms.task import Task
from inion.preprocessing.filters import Resampler

_MAX_SESSIONS = 3  # sessions whose class means are stored
_MAX_LATENCY_SECONDS = 0.06  # largest latency change between sessions, in either direction
_SAME_SESSION_GAIN = 0.8  # typical gain of held-out trials on templates of the same session
_MIN_SESSION_WEIGHT, _MAX_SESSION_WEIGHT = 0.01, 0.9


@stored_record("session_statistics")
class SessionStatistics(NamedTuple):
    """One session's labelled trials, normalised and reduced to class means."""

    class_means: Annotated[Array, Key("class_means")]  # (n_classes, n_channels, n_times)
    class_counts: Annotated[Array, Key("class_counts")]
    scatter: Annotated[Array, Key("scatter")]
    n_samples: Annotated[float, Key("n_samples")]
    # True if it replaces unlabelled trials that were dropped
    is_summary: Annotated[bool, Key("is_summary")] = False

    @classmethod
    def from_trials(cls, X: Array, y: Indices, n_classes: int, order: int) -> Self:
        counts = np.bincount(y, minlength=n_classes).astype(float)
        means = compute_class_means(X, y, n_classes).astype("f4")
        return cls(means, counts, *compute_lagged_scatter(list(X), np.ones(len(y)), order))

    def scale_weights(self, weight: float) -> Self:
        return self._replace(
            class_counts=weight * self.class_counts,
            scatter=weight * self.scatter,
            n_samples=weight * self.n_samples,
        )


@stored_record("unlabelled_trial")
class OnlineTrialRecord(NamedTuple):
    """A normalised online trial, with its prediction."""

    X: Annotated[Array, Key("samples")]  # (n_channels, n_times)
    trial_index: Annotated[int, Key("index")]
    predicted_class: Annotated[int, Key("predicted_class")]
    confidence: Annotated[float, Key("confidence")]
    # (n_classes,): the trial's weight for each class
    soft_label: Annotated[Array, Key("soft_label")]
    # False for a class that a correction or a label has excluded
    allowed_classes: Annotated[np.ndarray, Key("allowed_classes")]


@stored_record("trial_history")
class TrialHistory(NamedTuple):
    """Labelled sessions and buffered online trials. Every update returns a copy."""

    sessions: Annotated[tuple[SessionStatistics, ...], Key("sessions")] = ()
    unlabelled_trials: Annotated[tuple[OnlineTrialRecord, ...], Key("unlabelled_trials")] = ()
    # Includes evicted and idle trials
    n_unlabelled_trials: Annotated[int, Key("n_unlabelled_trials")] = 0
    session_weight: Annotated[float, Key("session_weight")] = 1.0  # of each labelled trial
    # The label search's beam over `unlabelled_trials`, used while `sessions` is empty
    labellings: Annotated[tuple[tuple[int, ...], ...], Key("labellings")] = ()

    def add_trial(
        self, X: Array, probabilities: Array, config: AdaptationConfig, is_labeled: bool = False
    ) -> Self:
        """Append a trial `(n_channels, n_times)` with its class probabilities.

        A full buffer evicts the oldest trial of the most frequent class, so repeats of one class
        do not displace the others.
        """
        soft_label = np.where(probabilities < config.min_soft_label, 0, probabilities)
        decision = int(probabilities.argmax()), float(probabilities.max())
        record = OnlineTrialRecord(
            X.astype("f4"),
            self.n_unlabelled_trials,
            *decision,
            soft_label,
            (soft_label > 0) | (not is_labeled),
        )
        kept_indices = list(range(len(self.unlabelled_trials)))
        if len(kept_indices) >= config.max_trials:
            labels = np.array([trial.soft_label.argmax() for trial in self.unlabelled_trials])
            kept_indices.pop(np.bincount(labels)[labels].argmax())
        return self._replace(
            unlabelled_trials=(*(self.unlabelled_trials[index] for index in kept_indices), record),
            n_unlabelled_trials=self.n_unlabelled_trials + 1,
            session_weight=max(
                self.session_weight * config.calibration_decay, config.min_calibration_weight
            ),
            labellings=tuple(
                tuple(labelling[index] for index in kept_indices) for labelling in self.labellings
            ),
        )

    def exclude_decision(self, age: int) -> Self:
        """Exclude the predicted class of the trial `age` trials before the last.

        That class's weight is not redistributed to the others.
        """

        def exclude_predicted_class(trial: OnlineTrialRecord) -> OnlineTrialRecord:
            allowed = np.arange(len(trial.soft_label)) != trial.predicted_class
            return trial._replace(soft_label=trial.soft_label * allowed, allowed_classes=allowed)

        trial_index = self.n_unlabelled_trials - 1 - age
        return self._replace(
            unlabelled_trials=tuple(
                exclude_predicted_class(record) if record.trial_index == trial_index else record
                for record in self.unlabelled_trials
            )
        )

    def apply_labellings(self, labellings: Sequence[tuple[int, ...]]) -> Self:
        """Store the beam `labellings`, and label the trials by its first entry."""
        one_hot = np.eye(len(self.unlabelled_trials[0].soft_label))[list(labellings[0])]
        trials = (
            trial._replace(soft_label=row)
            for trial, row in zip(self.unlabelled_trials, one_hot, strict=True)
        )
        return self._replace(unlabelled_trials=tuple(trials), labellings=tuple(labellings))

    def add_session(self, new_session: SessionStatistics, delay: float, weight: float) -> Self:
        """Append a session. Earlier data is delayed by `delay` samples and scaled by `weight`."""

        def apply_delay(X: Array) -> Array:
            return Resampler(1.0, X.shape[-1], -delay)(X).astype("f4")

        sessions = [
            session._replace(class_means=apply_delay(session.class_means)).scale_weights(
                weight * self.session_weight
            )
            for session in self.sessions
        ]
        trials = [
            trial._replace(X=apply_delay(trial.X), soft_label=weight * trial.soft_label)
            for trial in self.unlabelled_trials
        ]
        sessions = [*sessions, new_session][-_MAX_SESSIONS:]
        return type(self)(tuple(sessions), tuple(trials), self.n_unlabelled_trials)

    def summarize_trials(self, means: Array, order: int, config: AdaptationConfig) -> Self:
        """Replace the unlabelled trials by `means`, with the trials' class counts and scatter.

        An earlier summary is merged in, and together they count for at most `max_trials`.
        """
        # A trial that stopped early counts for the fraction of `means` that it covers.
        lengths = np.array([trial.X.shape[1] for trial in self.unlabelled_trials])
        counts = (
            (lengths - order) / (means.shape[-1] - order) @ self._compute_capped_weights(config)
        )
        scatter = self._replace(sessions=()).compute_scatter(order, config)
        summary = SessionStatistics(means.astype("f4"), counts, *scatter, True).scale_weights(
            1 / self.session_weight
        )
        for earlier in (session for session in self.sessions if session.is_summary):
            summary = summary._replace(
                class_counts=summary.class_counts + earlier.class_counts,
                scatter=summary.scatter + earlier.scatter,
                n_samples=summary.n_samples + earlier.n_samples,
            )
        n_trials = self.session_weight * summary.class_counts.sum()
        summary = summary.scale_weights(config.max_trials / max(n_trials, config.max_trials))
        labelled = (session for session in self.sessions if not session.is_summary)
        return self._replace(sessions=(*labelled, summary), unlabelled_trials=(), labellings=())

    def collect_weighted_trials(self, config: AdaptationConfig) -> tuple[list[Array], Array]:
        """Return the class means and online trials, and their weights `(n, n_classes)`."""
        trials = [mean for session in self.sessions for mean in session.class_means]
        weights = [self.session_weight * np.diag(session.class_counts) for session in self.sessions]
        trials += [trial.X for trial in self.unlabelled_trials]
        return trials, np.vstack([*weights, *self._compute_capped_weights(config)])

    def compute_scatter(self, order: int, config: AdaptationConfig) -> Scatter:
        """Compute the weighted lagged scatter of all sessions and online trials."""
        sessions = [session.scale_weights(self.session_weight) for session in self.sessions]
        parts = [Scatter(session.scatter, session.n_samples) for session in sessions]
        if self.unlabelled_trials:
            weights = np.maximum(self._compute_capped_weights(config).sum(axis=1), 0.01)
            parts.append(
                compute_lagged_scatter(
                    [trial.X for trial in self.unlabelled_trials], weights, order
                )
            )
        return Scatter(*(np.sum(column, axis=0) for column in zip(*parts, strict=True)))

    def _compute_capped_weights(self, config: AdaptationConfig) -> Array:
        """Return trial weights `(n_trials, n_classes)`, with each class's total capped.

        Otherwise one frequent class would dominate the features that all classes share.
        """
        weights = np.array([trial.soft_label for trial in self.unlabelled_trials])
        if not self.unlabelled_trials:
            return weights
        totals = weights.sum(axis=0)
        cap = config.min_class_weight_cap + 2 * (totals.sum() - totals.max()) / len(totals)
        return weights * cap / np.maximum(totals, cap)


def compute_labelling_weights(
    log_evidence: Sequence[float], n_trials: int, config: AdaptationConfig
) -> tuple[Array, float]:
    """Return the probabilities of the best labellings, and the probability that all are wrong."""
    weights = softmax(config.evidence_scale * np.array(log_evidence))
    fallback_probability, minimum = (n_trials + 1.0) ** -2, config.min_hypothesis_probability
    fallback_probability *= fallback_probability > minimum
    return weights[weights > minimum][: config.max_hypotheses] * (
        1 - fallback_probability
    ), fallback_probability


def build_scheduled_scaler(
    task: Task,
    config: AdaptationConfig,
    history: TrialHistory | None = None,
    variance_inflation: float = 1.0,
) -> TemperatureScaler:
    """Build the temperature scaler of a zero-calibration model.

    The inverse temperature is lower during warm-up and for short windows, and is divided by
    `variance_inflation`.
    """
    history, n_lengths, idle_logit = (
        history or TrialHistory(),
        len(task.stops),
        np.log(task.n_commands),
    )
    n_trials = len(history.unlabelled_trials) + 2 * sum(
        session.class_counts.sum() for session in history.sessions
    )
    remaining_warmup = np.exp(-n_trials / config.warmup_trials)
    scale = (1 - (1 - config.initial_inverse_temperature) * remaining_warmup) / variance_inflation
    # Templates that seldom give a confident prediction may be fitted to noise.
    recent_confidences = [
        trial.confidence for trial in history.unlabelled_trials[-config.confidence_window :]
    ]
    scale *= min(np.mean([*recent_confidences, 1, 1]) / config.reference_confidence, 1)
    return TemperatureScaler(
        scale * np.minimum(2 * np.array(task.stops) / task.sfreq, 4) ** config.length_exponent,
        np.tile(idle_logit * (np.arange(task.n_classes) >= task.n_commands), (n_lengths, 1)),
        task.accuracy or config.stopping_threshold,
        idle_logit=None if task.idle else np.full(n_lengths, idle_logit),
        is_fitted=False,
    )


def estimate_variance_inflation(
    whitened: Sequence[Array], labels: Sequence[int], templates: Array
) -> float:
    """Estimate the ratio (at least 1) of the score variance to that expected under white noise.

    This is the overdispersion of a quasi-likelihood, which alpha bursts raise, for example. It is
    measured by projecting each trial's residual on the other classes' templates.
    """
    observed = expected = 0.0
    energies = (templates**2).sum(axis=1).cumsum(axis=1)
    for trial, label in zip(whitened, labels, strict=True):
        cropped, is_other_class = (
            templates[..., : trial.shape[1]],
            np.arange(len(templates)) != label,
        )
        observed += (
            np.einsum("kct,ct->k", cropped, trial - cropped[label])[is_other_class] ** 2
        ).sum()
        expected += energies[is_other_class, trial.shape[1] - 1].sum()
    return max(observed / (expected + 1e-30), 1.0)


def estimate_session_shift(whitened: Array, templates: Array, sfreq: float) -> tuple[float, float]:
    """Return the delay of `whitened` behind `templates` in samples, and the earlier data's weight.

    Both are `(n_trials, n_components, n_times)`. The weight falls with the templates' gain.
    """
    templates = templates[..., : whitened.shape[-1]]
    n_fft = 2 * whitened.shape[-1]
    spectrum = (np.fft.rfft(whitened, n_fft) * np.fft.rfft(templates, n_fft).conj()).sum(
        axis=(0, 1)
    )
    max_lag = round(4 * _MAX_LATENCY_SECONDS * sfreq)  # in quarter samples
    lags = np.arange(-max_lag, max_lag + 1)
    products = 4 * np.fft.irfft(spectrum, 4 * n_fft)[lags]
    gain = products.max() / ((templates**2).sum() + 1e-30)
    gain += (_SAME_SESSION_GAIN - gain) * 3 / (len(whitened) + 3)  # prior worth 3 trials
    weight = np.clip((gain / _SAME_SESSION_GAIN) ** 3, _MIN_SESSION_WEIGHT, _MAX_SESSION_WEIGHT)
    return float(lags[products.argmax()] / 4), float(weight)
