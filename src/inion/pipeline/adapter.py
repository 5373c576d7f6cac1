"""The `Adapter` stage: a pure function from a `PipelineState` and `Feedback` to the next state."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inion.core.recording import Array
from inion.methods.base import Method, OnlineTrial
from inion.pipeline.model import Model
from inion.pipeline.posterior import Posterior, normalise_with_idle
from inion.preprocessing.channel_faults import detect_signal_loss
from inion.preprocessing.filters import resample_signal, subtract_mean

MAX_HISTORY_LENGTH = 1000  # commands


class SelectionFeedback(NamedTuple):
    """The flashes of one P300 selection, up to its decision."""

    posteriors: tuple[Posterior | None, ...]  # None for a flash that must not train the model
    flash_matrix: NDArray[np.bool_]  # (n_flashes, n_symbols)
    log_evidence: Array  # (n_symbols,), without the command prior
    idle_log_odds: float
    target_code: int  # the class of an attended flash
    command_index: int | None  # the symbol that was issued, if any


class Feedback(NamedTuple):
    """What one step of the runner contributes to the state. It never holds a label."""

    posterior: Posterior | None = None  # of the trial, if it was scored
    commands: tuple[Any, ...] = ()  # that were issued
    defers_training: bool = False  # the method trains on `selections`, and not on this trial
    selections: tuple[SelectionFeedback, ...] = ()


class PipelineState(NamedTuple):
    """All that the runner carries from one trial to the next. It is immutable."""

    model: Model  # with the adapted method, the quality monitor and the latency tracker
    n_scored: int = 0  # trials
    n_updates: int = 0  # trials on which the method has trained
    commands: tuple[Any, ...] = ()
    update_numbers: tuple[int | None, ...] = ()  # per command: `n_updates` after its own update
    # The selections that can still be corrected, each with the method from before its update
    selections: tuple[tuple[SelectionFeedback, Method], ...] = ()


@dataclass(frozen=True)
class Adapter:
    """Updates the quality monitor, the latency tracker and the method, without labels."""

    adapts: bool  # whether the method trains on its own predictions
    uses_context: bool  # whether the method takes each window as the context of the next
    update_interval: int  # in trials; of overlapping sliding windows, only one is used

    def apply_feedback(self, state: PipelineState, feedback: Feedback) -> PipelineState:
        """Return the state after `feedback`."""
        model, n_scored, n_updates, commands, update_numbers, selections = state
        has_trained = False
        if posterior := feedback.posterior:
            n_scored += 1
            if n_scored % self.update_interval == 0:
                model, has_trained = self._update_model(model, posterior, feedback.defers_training)
                n_updates += has_trained
        if feedback.commands:
            numbers = (n_updates if has_trained else None,) * len(feedback.commands)
            commands = (commands + feedback.commands)[-MAX_HISTORY_LENGTH:]
            update_numbers = (update_numbers + numbers)[-MAX_HISTORY_LENGTH:]
        state = PipelineState(model, n_scored, n_updates, commands, update_numbers, selections)
        for selection in feedback.selections:
            state = self._train_on_selection(state, selection)
        return state

    def apply_correction(self, state: PipelineState, back: int) -> PipelineState:
        """Return the state given that the command `back` commands before the last was wrong."""
        if state.selections:
            return self._correct_selection(state, back)
        if 0 <= back < len(state.commands) and (number := state.update_numbers[-1 - back]):
            method = state.model.method.corrected(state.n_updates - number)
            return state._replace(model=replace(state.model, method=method))
        return state

    def _update_model(
        self, model: Model, posterior: Posterior, defers_training: bool
    ) -> tuple[Model, bool]:
        """Return the updated model, and whether its method has trained on the trial."""
        window, method = posterior.window, model.method
        monitor, tracker = model.quality_monitor, model.latency_tracker
        if monitor:
            monitor = monitor.update_statistics(window.diagnosis, window.X.shape[-1], self.adapts)
        if tracker and posterior.latency:
            tracker = tracker.update_priors(posterior.latency)
        is_trainable = self.adapts and posterior.is_trainable
        if is_trainable and not defers_training:
            method = _train_method(method, posterior, posterior.model_probabilities)
        elif self.uses_context and not is_trainable:
            method = method.followed(OnlineTrial(window.X, posterior.model_probabilities))
        model = replace(model, method=method, quality_monitor=monitor, latency_tracker=tracker)
        return model, is_trainable and not defers_training

    def _train_on_selection(
        self, state: PipelineState, selection: SelectionFeedback
    ) -> PipelineState:
        """Train on each flash as a target, weighted by the probability of its symbols."""
        model, method = state.model, state.model.method
        if self.adapts:
            by_symbol = normalise_with_idle(selection.log_evidence, selection.idle_log_odds)[0]
            weights = np.clip(selection.flash_matrix @ by_symbol, 0, 1)
            is_target = np.arange(2) == selection.target_code
            for posterior, weight in zip(selection.posteriors, weights, strict=True):
                if posterior:
                    probabilities = np.where(is_target, weight, 1 - weight)
                    method = _train_method(method, posterior, probabilities)
        selections = (*state.selections, (selection, model.method))
        return state._replace(
            model=replace(model, method=method),
            selections=selections[-model.policy.selection.n_correctable_selections :],
        )

    def _correct_selection(self, state: PipelineState, back: int) -> PipelineState:
        """Train again from before the wrong selection, with its symbol excluded."""
        selections = [selection for selection, _ in state.selections]
        indices = [i for i, item in enumerate(selections) if item.command_index is not None]
        if not 0 <= back < len(indices):
            return state
        index = indices[-1 - back]
        wrong, method = state.selections[index]
        log_evidence = wrong.log_evidence.copy()
        log_evidence[wrong.command_index] = -np.inf
        state = state._replace(
            model=replace(state.model, method=method), selections=state.selections[:index]
        )
        for selection in wrong._replace(log_evidence=log_evidence), *selections[index + 1 :]:
            state = self._train_on_selection(state, selection)
        return state


def _train_method(method: Method, posterior: Posterior, probabilities: Array) -> Method:
    """Return `method` trained on one window, and on its context signal if that has no fault."""
    context, resampled = posterior.window.context, None
    if context and not posterior.faults and (detect_signal_loss(context.samples) == "").all():
        resampled = subtract_mean(
            resample_signal(context.samples, context.sfreq, method.task.sfreq)
        )
    return method.adapted(OnlineTrial(posterior.window.X, probabilities, resampled))
