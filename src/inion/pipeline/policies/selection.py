"""P300 selection: accumulate the scores of flashes until one symbol is probable enough."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Array
from inion.io.events.labels import normalise_label
from inion.paradigms.responses import EvokedResponse
from inion.pipeline.adapter import MAX_HISTORY_LENGTH, Feedback, SelectionFeedback
from inion.pipeline.command_prior import CommandPrior, compute_log_prior
from inion.pipeline.model import Model
from inion.pipeline.policies.cued import FixedLengthPolicy
from inion.pipeline.policies.flash_evidence import compute_log_bayes_factors
from inion.pipeline.posterior import Posterior, normalise_with_idle
from inion.pipeline.prediction import Flash, Prediction, Rejection, Status, Trial

DEFAULT_SELECTION_THRESHOLD = 0.98


@dataclass
class _QueuedFlash:
    result: tuple[Trial, Posterior | Rejection] | None = None  # None until the runner delivers it
    is_last: bool = False  # of its selection


@dataclass
class _Selection:
    """The flashes of one selection, up to its decision."""

    number: int
    first_trial: Trial
    columns: dict[str, int]  # by symbol
    flash_matrix: NDArray[np.bool_]  # (n_flashes, n_symbols)
    idle_odds: float  # per symbol
    times: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)  # log odds of a target; NaN if rejected
    posteriors: list[Posterior | None] = field(default_factory=list)  # None if not trainable
    rejections: Counter[Rejection] = field(default_factory=Counter)
    log_prior: Array = field(default_factory=lambda: np.empty(0))  # by column
    log_evidence: Array = field(default_factory=lambda: np.empty(0))
    is_decided: bool = False


class SelectionPolicy(FixedLengthPolicy):
    """Gives one prediction per selection. A trial without a flash gets its own prediction.

    Announce each flash with `register_flash` before the runner reaches it. Flashes are
    accumulated in that order, although a stream delivers a rejected one early. The method trains
    on a selection once that is decided, and not on single trials.

    Parameters
    ----------
    model : Model
    threshold, symbols, prior
        As for `Decoder.select`.

    Attributes
    ----------
    idle_odds : float
        The prior odds that no symbol is attended, for the selections that have not begun.
    target_code : int
        The class of an attended flash.
    """

    def __init__(
        self,
        model: Model,
        threshold: float = DEFAULT_SELECTION_THRESHOLD,
        symbols: Sequence[Any] | None = None,
        prior: CommandPrior | None = None,
    ) -> None:
        if not can_select(model):
            raise ParameterError(
                "Selections need an ERP model of target and non-target flashes, but this one is "
                f"for {model.task.paradigm}, with the classes {format_list(model.classes)}."
            )
        if not (isinstance(threshold, int | float) and 0 < threshold <= 1):
            raise ParameterError(
                f"`threshold` is {threshold!r}, but must be over 0 and at most 1.",
                parameter="threshold",
            )
        self._task, self._threshold, self._prior = model.task, threshold, prior
        self._symbols = {str(symbol): symbol for symbol in (() if symbols is None else symbols)}
        self._policy_config, self._config = model.policy, model.policy.selection
        self.idle_odds, self.target_code = self._config.idle_prior_odds, _find_target_code(model)
        self._selected_symbols: deque[Any] = deque(maxlen=MAX_HISTORY_LENGTH)
        self._queue: dict[Flash, _QueuedFlash] = {}
        self._selection: _Selection | None = None
        self._feedback: list[SelectionFeedback] = []

    def check_flash(self, flash: Flash) -> None:
        """Raise `DataError` if `flash` has no symbol, or one outside `symbols`."""
        if not flash.symbols:
            raise DataError(f"A flash of selection {flash.selection} has no symbol.")
        if self._symbols and (unknown := set(flash.symbols) - self._symbols.keys()):
            raise DataError(
                f"Selection {flash.selection} flashes {format_list(sorted(unknown))}, but the "
                f"symbols are {format_list(self._symbols)}.",
                parameter="symbols",
            )

    def is_new_selection(self, flash: Flash) -> bool:
        """Return whether `flash` ends the open selection, which the caller must then flush."""
        if self._queue:
            return flash.selection != next(reversed(self._queue)).selection
        return not self._selection or flash.selection != self._selection.number

    def register_flash(self, flash: Flash) -> None:
        """Append `flash` to the open selection."""
        self._queue[flash] = _QueuedFlash()

    def decide_trial(self, trial: Trial, posterior: Posterior, model: Model) -> list[Prediction]:
        if not trial.flash:
            return super().decide_trial(trial, posterior, model)
        self._queue[trial.flash].result = trial, posterior
        return self._process_queue()

    def reject_trial(self, trial: Trial, rejection: Rejection) -> list[Prediction]:
        if not trial.flash:
            return super().reject_trial(trial, rejection)
        self._queue[trial.flash].result = trial, rejection
        return self._process_queue()

    def flush_predictions(self) -> list[Prediction]:
        """End the open selection: now, or when its last registered flash has been scored."""
        if not self._queue:
            return self._end_selection()
        next(reversed(self._queue.values())).is_last = True
        return []

    def amend_feedback(self, feedback: Feedback) -> Feedback:
        selections, self._feedback = tuple(self._feedback), []
        return feedback._replace(defers_training=True, selections=selections)

    def _process_queue(self) -> list[Prediction]:
        predictions = []
        while self._queue:
            flash, queued = next(iter(self._queue.items()))
            if not queued.result:
                break
            del self._queue[flash]
            trial, result = queued.result
            selection = self._selection = self._selection or self._start_selection(flash, trial)
            if not selection.is_decided:  # flashes after the decision are ignored
                self._add_flash(selection, flash, trial.time, result)
                if self._should_end_early(selection):
                    predictions.append(self._decide_selection(selection))
            if queued.is_last:
                predictions += self._end_selection()
        return predictions

    def _start_selection(self, flash: Flash, trial: Trial) -> _Selection:
        columns = {name: column for column, name in enumerate(self._symbols)}
        flash_matrix = np.empty((0, len(columns)), bool)
        return _Selection(flash.selection, trial, columns, flash_matrix, self.idle_odds)

    def _end_selection(self) -> list[Prediction]:
        selection, self._selection = self._selection, None
        return [self._decide_selection(selection)] if selection and not selection.is_decided else []

    def _add_flash(
        self, selection: _Selection, flash: Flash, time: float, result: Posterior | Rejection
    ) -> None:
        columns = selection.columns
        indices = [columns.setdefault(name, len(columns)) for name in flash.symbols]
        n_new_columns = len(columns) - selection.flash_matrix.shape[1]
        selection.flash_matrix = np.pad(selection.flash_matrix, ((0, 1), (0, n_new_columns)))
        selection.flash_matrix[-1, indices] = True
        selection.times.append(time)
        if len(selection.log_prior) < len(columns):
            selection.log_prior = self._compute_symbol_prior(selection)
        score, trainable = np.nan, None
        if isinstance(result, Rejection):
            selection.rejections[result] += 1
        elif result.rejection:
            selection.rejections[result.rejection] += 1
        else:
            logs = np.log(result.probabilities + 1e-300)
            score = logs[self.target_code] - logs[1 - self.target_code]
            trainable = result if result.is_trainable else None
        selection.scores.append(score)
        selection.posteriors.append(trainable)
        selection.log_evidence = compute_log_bayes_factors(
            np.array(selection.scores),
            np.array(selection.times),
            selection.flash_matrix,
            self._config,
        )

    def _should_end_early(self, selection: _Selection) -> bool:
        config, log_evidence = self._config, selection.log_evidence
        if len(selection.times) == config.max_flashes:
            return True
        # Until every symbol has flashed, the attended one may be among those that have not.
        min_flashes = 1 if self._symbols else 2
        if self._threshold == 1 or selection.flash_matrix.sum(axis=0).min() < min_flashes:
            return False
        probabilities = self._compute_symbol_posterior(selection)[0]
        # The prior alone cannot end a selection: the flashes must support the same symbol.
        min_evidence = max(
            log_evidence.max() - config.max_evidence_deficit, config.min_log_evidence
        )
        best = probabilities.argmax()
        return bool(probabilities[best] >= self._threshold and log_evidence[best] >= min_evidence)

    def _decide_selection(self, selection: _Selection) -> Prediction:
        probabilities, idle_probability = self._compute_symbol_posterior(selection)
        probabilities += idle_probability / len(probabilities)
        symbols, best = self._get_symbols(selection), int(probabilities.argmax())
        rejection = self._find_rejection(selection, probabilities[best], idle_probability)
        is_command = (
            not rejection
            and probabilities[best]
            >= min(self._policy_config.min_command_confidence, self._threshold)
            and selection.log_evidence[best] >= self._config.min_log_evidence
        )
        if is_command:
            self._selected_symbols.append(symbols[best])
        selection.is_decided = True
        self._feedback.append(
            SelectionFeedback(
                tuple(None if rejection else posterior for posterior in selection.posteriors),
                selection.flash_matrix,
                selection.log_evidence,
                self._compute_idle_log_odds(selection),
                self.target_code,
                best if is_command else None,
            )
        )
        return Prediction(
            selection.first_trial.onset,
            selection.first_trial.time,
            label="",
            predicted="" if rejection else symbols[best],
            command=symbols[best] if is_command else None,
            confidence=float(probabilities[best]),
            seconds=selection.times[-1] - selection.times[0] + self._task.tmin + self._task.window,
            reason=str(rejection or ""),
            probabilities=dict(zip(symbols, probabilities.tolist(), strict=True)),
            selection=selection.number,
            n_flashes=len(selection.times),
            status=rejection.status if rejection else Status.DECIDED,
        )

    def _find_rejection(
        self, selection: _Selection, confidence: float, idle_probability: float
    ) -> Rejection | None:
        is_mostly_rejected = selection.rejections.total() > len(selection.times) / 2
        if is_mostly_rejected and confidence < self._config.high_confidence:
            return selection.rejections.most_common(1)[0][0]
        if idle_probability > self._config.high_confidence:
            return Rejection(Status.IDLE)
        return None if selection.log_evidence.any() else Rejection(Status.TOO_FEW_FLASHES)

    def _compute_symbol_prior(self, selection: _Selection) -> Array:
        """Return the log prior ratios; a single 0 while further symbols may still appear."""
        if self._prior and not self._symbols and selection.flash_matrix.sum(axis=0).min() < 2:
            return np.zeros(1)
        symbols, uniform_weight = (
            self._get_symbols(selection),
            self._policy_config.prior_uniform_weight,
        )
        return compute_log_prior(self._prior, self._selected_symbols, symbols, uniform_weight)

    def _compute_symbol_posterior(self, selection: _Selection) -> tuple[Array, float]:
        log_odds = selection.log_evidence + selection.log_prior
        return normalise_with_idle(log_odds, self._compute_idle_log_odds(selection))

    def _compute_idle_log_odds(self, selection: _Selection) -> float:
        odds = selection.idle_odds * len(selection.columns)
        return math.log(max(odds, self._config.min_idle_odds))

    def _get_symbols(self, selection: _Selection) -> list[Any]:
        return [self._symbols.get(name, name) for name in selection.columns]


def can_select(model: Model) -> bool:
    """Return whether `model` scores flashes as target or non-target."""
    return isinstance(model.task.paradigm.response, EvokedResponse) and model.task.n_classes == 2


def _find_target_code(model: Model) -> int:
    """Return the class named "target", or else the one that was rarer at calibration."""
    names = [normalise_label(label) for label in model.labels]
    if names.count("target") == 1:
        return names.index("target")
    log_priors = model.log_class_priors
    log_priors = model.method.scaler_.bias[0] if log_priors is None else log_priors
    if np.ptp(log_priors) < math.log(1.2):
        raise DataError(
            f"The classes {format_list(model.classes)} were about equally common at calibration, "
            "so it is unclear which labels an attended flash. Call it target, with "
            "`rename_labels`.",
            parameter="rename_labels",
        )
    return int(np.argmin(log_priors))
