"""The runner, which drives the stages for every recording and stream.

WindowSource -> Preprocessor -> Scorer -> PosteriorEstimator -> DecisionPolicy -> Prediction
      ^                                                               |
      +------------- PipelineState <- Adapter <- Feedback <-----------+
"""

import logging
from collections.abc import Iterator
from functools import reduce
from typing import Any, Self

import numpy as np

from inion.core.recording import Array, Recording
from inion.pipeline.adapter import Adapter, Feedback, PipelineState
from inion.pipeline.command_prior import CommandPrior
from inion.pipeline.model import Model
from inion.pipeline.planning.method_builder import check_adaptable, check_self_paced
from inion.pipeline.policies.cued import DynamicStoppingPolicy, FixedLengthPolicy
from inion.pipeline.policies.decision_policy import DecisionPolicy
from inion.pipeline.policies.self_paced import SelfPacedPolicy
from inion.pipeline.posterior import Posterior, PosteriorEstimator
from inion.pipeline.prediction import Prediction, Rejection, Status, Trial
from inion.pipeline.preprocessor import PreprocessedWindow, Preprocessor
from inion.pipeline.scorer import Scorer
from inion.pipeline.window_source import RawWindow, WindowRequest, WindowSource

log = logging.getLogger("inion")

_MIN_REPORTED_LATENCY_CHANGE_SECONDS = 0.006


class Runner:
    """Decides trials in order of time, and is the only code that replaces the state.

    A trial's feedback is queued when its prediction is emitted. It is applied before the next
    trial is scored, or earlier by `apply_feedback`, so it never delays its own decision.

    Parameters
    ----------
    model : Model
        The initial model, which is never modified.
    adapt : bool
        Whether the method trains on its own predictions.
    prior : callable, optional
        From the commands so far to the probability of each.
    stateful : bool
        If False, every trial is decided from the initial state.
    every : float, optional
        The step in seconds, if the windows slide.
    false_per_minute : float, optional
        With `every`, selects the self-paced policy.
    use_context : bool
        Whether each window continues the previous one, so that a method may use it as context.
    policy : DecisionPolicy, optional
        Replaces the policy that the model and the other parameters imply.

    Attributes
    ----------
    state : PipelineState
        Without the queued feedback; see `preview_state`.
    policy : DecisionPolicy
    decision_lengths : tuple of int
        The window lengths that a trial goes through, in samples at the task's rate.
    """

    def __init__(
        self,
        model: Model,
        adapt: bool = False,
        *,
        prior: CommandPrior | None = None,
        stateful: bool = True,
        every: float | None = None,
        false_per_minute: float | None = None,
        use_context: bool = True,
        policy: DecisionPolicy | None = None,
    ) -> None:
        task, response = model.task, model.task.paradigm.response
        check_adaptable(task.paradigm, adapt)
        adapts = adapt and not (every and response.is_phase_locked)
        uses_context = use_context and stateful and model.method.is_stateful
        sliding_method = model.get_sliding_method() if every and response.has_stimuli else None
        if every and false_per_minute is not None:
            check_self_paced(sliding_method or model.method, false_per_minute)
        self.every, self._is_stateful = every, stateful
        self.policy = policy or _create_policy(model, every, false_per_minute)
        self.decision_lengths = self.policy.get_decision_lengths(task)
        is_sequential = self.policy.is_sequential
        self.scorer = Scorer(sliding_method, not is_sequential, not (adapts or uses_context))
        self.estimator = PosteriorEstimator(prior, adapts, stateful, is_sequential)
        self.adapter = Adapter(adapts, uses_context, max(round(task.window / (every or np.inf)), 1))
        self.state = self._initial_state = PipelineState(model)
        self._queued_feedback: list[Feedback] = []
        self._log_prior: Array | None = None  # of the current trial, for all of its lengths
        self._reported_latency_seconds = self._get_latency_seconds()

    @classmethod
    def from_recording(
        cls, model: Model, recording: Recording, adapt: bool | None = None, **options: Any
    ) -> Self:
        """Build a runner for `recording`. By default only continuous signal adapts."""
        is_continuous = not recording.epoched
        adapt = model.should_adapt(adapt, is_continuous)
        return cls(model, adapt, use_context=is_continuous, **options)

    def iter_predictions(self, source: WindowSource) -> Iterator[Prediction]:
        """Yield the predictions of all trials that the source's samples complete so far."""
        while trial := source.get_trial():
            request = self._build_request(trial)
            if not source.is_window_ready(request):
                return
            if self._queued_feedback:
                self.apply_feedback()
                continue  # the update may have moved the latency, and with it the window
            result = self._evaluate_window(source, trial, request)
            if result is None:
                trial.length_index += 1
                continue
            self._log_prior = None
            if isinstance(result, Rejection):
                source.finish_trial(())
                yield from self._queue_feedback(self.policy.reject_trial(trial, result))
            else:
                source.finish_trial(result.faults)
                predictions = self.policy.decide_trial(trial, result, self.state.model)
                yield from self._queue_feedback(predictions, result)

    def flush_policy(self) -> list[Prediction]:
        """Return the predictions that the policy holds back, such as an open P300 selection."""
        return self._queue_feedback(self.policy.flush_predictions())

    def apply_feedback(self) -> None:
        """Update the state with the queued feedback. Call it when no decision is waiting."""
        if not self._queued_feedback:
            return
        feedback, self._queued_feedback = self._queued_feedback, []
        self.state = reduce(self.adapter.apply_feedback, feedback, self.state)
        latency = self._get_latency_seconds()
        if abs(latency - self._reported_latency_seconds) > _MIN_REPORTED_LATENCY_CHANGE_SECONDS:
            self._reported_latency_seconds = latency
            log.warning(
                "The response latency is now %+.0f ms relative to the calibration. "
                "Decoding follows it.",
                1000 * latency,
            )

    def apply_correction(self, back: int = 0) -> None:
        """Update the state given that the command `back` commands before the last was wrong."""
        self.apply_feedback()
        self.state = self.adapter.apply_correction(self.state, back)

    def preview_state(self) -> PipelineState:
        """Return the state that `apply_feedback` would give, and leave the runner unchanged."""
        return reduce(self.adapter.apply_feedback, self._queued_feedback, self.state)

    def reset_state(self) -> None:
        """Return to the initial state."""
        self.state, self._queued_feedback, self._log_prior = self._initial_state, [], None

    def warm_up(self, sfreq: float) -> None:
        """Score noise at `sfreq`, so that lazily built filters delay no real trial."""
        model = self.state.model
        start, stop = model.task.get_sample_range(sfreq)
        noise = np.random.default_rng(0).normal(size=(1, len(model.task.ch_names), stop - start))
        preprocessor, n_present = Preprocessor.from_model(model), np.array([stop - start])
        for length in self.decision_lengths:
            (window,) = preprocessor.preprocess_windows(
                noise, n_present, sfreq, length, model.quality_monitor
            )
            self.scorer.warm_up(model, window.X)

    def _evaluate_window(
        self, source: WindowSource, trial: Trial, request: WindowRequest
    ) -> Posterior | Rejection | None:
        """Run the stages on one window. Return None if the trial needs a longer one."""
        model, length = self.state.model, request.length
        if length > trial.max_length:
            return Rejection(Status.STIMULUS_ENDED)
        raw_window = source.read_window(request)
        if isinstance(raw_window, Rejection):
            return raw_window
        windows = self._preprocess_batch(source.preprocessor, raw_window, length)
        if windows[0].rejection:
            return windows[0].rejection
        scores = self.scorer.score_window(model, raw_window, windows, length)
        if not np.isfinite(scores.logits).all():
            return Rejection(Status.OVERFLOW)
        if self._log_prior is None:
            self._log_prior = self.estimator.compute_log_prior(model, self.state.commands)
        longer = self.decision_lengths[trial.length_index + 1 :]
        should_stop = self.policy.should_stop if longer and longer[0] <= trial.max_length else None
        return self.estimator.estimate_posterior(model, scores, self._log_prior, should_stop)

    def _preprocess_batch(
        self, preprocessor: Preprocessor, raw_window: RawWindow, length: int
    ) -> list[PreprocessedWindow]:
        """Return the batch from this window on, preprocessed once per decision length.

        Feedback changes a diagnosis only when it gives the monitor its first baseline.
        """
        (batch, row, context), monitor = raw_window, self.state.model.quality_monitor
        key = length, bool(monitor and monitor.baseline)
        if key not in batch.preprocessed:
            windows = preprocessor.preprocess_windows(
                batch.samples[row:], batch.n_present[row:], batch.sfreq, length, monitor
            )
            batch.preprocessed[key] = row, windows
        first_row, windows = batch.preprocessed[key]
        windows = windows[row - first_row :]
        if context:
            windows[0] = windows[0]._replace(context=context)
        return windows

    def _queue_feedback(
        self, predictions: list[Prediction], posterior: Posterior | None = None
    ) -> list[Prediction]:
        commands = tuple(item.command for item in predictions if item.command is not None)
        feedback = self.policy.amend_feedback(Feedback(posterior, commands))
        if self._is_stateful:
            self._queued_feedback.append(feedback)
        return predictions

    def _build_request(self, trial: Trial) -> WindowRequest:
        context_seconds = self.state.model.method.context_seconds if self.adapter.adapts else 0.0
        length = self.decision_lengths[trial.length_index]
        return WindowRequest(length, self._get_latency_seconds(), context_seconds)

    def _get_latency_seconds(self) -> float:
        """Return by how much the response follows its marker later than at calibration."""
        model = self.state.model
        if model.latency_tracker and not self.scorer.sliding_method:
            return model.latency_tracker.latency / model.task.sfreq
        return 0.0


def _create_policy(
    model: Model, every: float | None, false_per_minute: float | None
) -> DecisionPolicy:
    if every and false_per_minute is not None:
        return SelfPacedPolicy(model, every, false_per_minute)
    return FixedLengthPolicy() if every or len(model.task.stops) == 1 else DynamicStoppingPolicy()
