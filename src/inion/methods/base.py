"""`Method`, the base class of every decoding method."""

from __future__ import annotations  # keeps the array aliases short in `help(Method)`

import copy
import inspect
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from inion.core.errors import ParameterError, make_not_fitted_error
from inion.core.parallel import parallel_map
from inion.core.recording import Array, Indices
from inion.methods.stored import Stored
from inion.methods.targets import make_target
from inion.methods.validation.inner_folds import make_inner_folds
from inion.methods.validation.temperature import OutOfFoldScores, TemperatureScaler, softmax
from inion.paradigms import Paradigm
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor, stack_reflected_shifts

MethodT = TypeVar("MethodT")


class OnlineTrial(NamedTuple):
    """An unlabelled trial that was decoded online and passed the quality monitor.

    Attributes
    ----------
    X : array of shape (n_channels, n_times)
        Repaired and latency-aligned. It starts with the filter padding and ends at the decision.
    probabilities : array of shape (n_classes,)
        The model's output, without any command prior.
    before : array of shape (n_channels, n_samples), optional
        The `Method.context_seconds` of signal that precede `X`, if available.
    """

    X: Array
    probabilities: Array
    before: Array | None = None


class Method:
    """Base class of decoding methods, which map EEG windows to one score per class.

    A subclass implements `learn` and `scores`. This class cross-validates them and calibrates the
    scores into probabilities. Pass the subclass as the `method` of `Decoder` or `evaluate`.
    Helper functions are in `inion.methods.toolkit`.

    Parameters
    ----------
    task : Task
        The sampling rate, channels, window and classes. A subclass's constructor may also take
        `pretrained` (a fitted method or an encoder), `random_state` and its settings. It keeps
        each argument as the attribute of the same name.

    Attributes
    ----------
    min_trials : int
        Trials required per class; 0 if the method scores classes that it has no trials of.
    learns_idle : bool
        If False, `learn` gets no idle trials, `scores` has no idle column, and the idle logit is
        a fitted constant.
    stops_early : bool
        `scores` accepts windows of any length in `task.stops`, which enables dynamic stopping.
    fits_variable_length : bool
        Trials of unequal length can be fitted by `start` followed by `add_labeled_trials`.
    uses_post_window : bool
        The trials passed to `learn` may extend past the end of the window.
    needs_stimuli : bool
        A VEP task must have a stimulus table.
    needs_phase : bool or None
        The method depends on the stimulus onset. With None, it does if the table has phases.
    context_seconds : float
        Seconds of preceding signal that `adapted` gets as `OnlineTrial.before`.
    is_stateful : bool
        `followed` carries state from one window of continuous signal to the next.
    default_inverse_temperature : float
        The factor from scores to logits in the absence of validation trials.
    temperature_penalty : float
        The weight that shrinks the fitted temperature toward that default.
    is_thread_safe : bool
        Validation folds may run in parallel threads.
    is_storable : bool
        The fitted method can be saved in a model file.
    is_network : bool
        The fitted method has a PyTorch module, `network`.
    starts_from_builtin : bool
        The method always starts from built-in weights.

    Notes
    -----
    A model file keeps the attributes that are declared `Stored` or end in `_`: arrays, JSON values,
    other methods, and containers of those.

    A fitted method is immutable. The optional update hooks (`adapted`, `followed`, `corrected`,
    `refreshed`) return a modified copy. `start` fits without any trials.

    Examples
    --------
    >>> from inion.methods.toolkit import compute_class_means, get_namespace, normalise_power
    >>> class TemplateMatching(inion.Method):
    ...     def learn(self, X, y, people):
    ...         self.means_ = normalise_power(compute_class_means(X, y, self.task.n_classes))
    ...
    ...     def scores(self, X):
    ...         xp = get_namespace(X)
    ...         return xp.mean(normalise_power(X)[:, None] * xp.asarray(self.means_), axis=(2, 3))
    >>> decoder = inion.Decoder("erp", TemplateMatching)
    """

    subclasses: ClassVar[dict[str, type[Method]]] = {}  # by qualified name
    min_trials: ClassVar[int] = 2
    learns_idle: ClassVar[bool] = True
    stops_early: ClassVar[bool] = False
    fits_variable_length: ClassVar[bool] = False
    uses_post_window: ClassVar[bool] = False
    needs_stimuli: ClassVar[bool] = False
    needs_phase: ClassVar[bool | None] = None
    context_seconds: ClassVar[float] = 0.0
    is_stateful: ClassVar[bool] = False
    default_inverse_temperature: ClassVar[float] = 1.0
    temperature_penalty: ClassVar[float] = 0.5
    is_thread_safe: ClassVar[bool] = False
    is_storable: ClassVar[bool] = True
    is_network: ClassVar[bool] = False
    starts_from_builtin: ClassVar[bool] = False

    # The names of the settings that the user passed, whatever their values. Not stored.
    explicit_settings: frozenset[str] = frozenset()

    scaler_ = Stored[TemperatureScaler]("confidence")

    def __init__(self, task: Task) -> None:
        self.task = task

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        Method.subclasses[cls.path()] = cls

    @classmethod
    def path(cls) -> str:
        """Return `module:Class`, under which a model file stores a user-defined method."""
        return f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def supports_paradigm(cls, paradigm: Paradigm) -> bool:
        """Return whether the method can decode `paradigm`. By default it decodes all."""
        return True

    @classmethod
    def supports_task(cls, task: Task) -> bool:
        """Return whether `auto` can use the method for the channels and classes of `task`."""
        return True

    @classmethod
    def accepts_pretrained(cls) -> bool:
        """Return whether the constructor takes `pretrained`."""
        return "pretrained" in inspect.signature(cls).parameters

    @property
    def classes_(self) -> Indices:
        """The class codes, from 0 to `n_classes` - 1."""
        return np.arange(self.scaler_.bias.shape[1])

    @property
    def is_fitted(self) -> bool:
        """Whether `fit` or `start` has been called."""
        return Method.scaler_.is_set(self)

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """Return the constructor's arguments by name. `deep` is ignored."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __sklearn_clone__(self) -> Self:
        """Share the settings, which are immutable, so that `pretrained` stays fitted."""
        method = type(self)(**self.get_params(deep=False))
        method.explicit_settings = self.explicit_settings
        return method

    def learn(self, X: Array, y: Indices, people: Indices) -> None:
        """Set the fitted attributes. A subclass must implement this.

        It is called once with all trials, and once per validation fold on a shallow copy.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_times)
            Trials in chronological order: `task.n_lead` samples of filter padding, then the window.
        y : array of shape (n_trials,)
            Class codes, from 0 to `task.n_classes` - 1.
        people : array of shape (n_trials,)
            The integer ID of each trial's subject.
        """
        raise NotImplementedError

    def scores(self, X: Tensor) -> Tensor:
        """Compute the evidence for each class. A subclass must implement this.

        Each row must depend only on its trial, and not on that trial's scale. Use the array API
        (`toolkit.get_namespace`) so that the method can be exported.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_times)

        Returns
        -------
        array of shape (n_trials, n_classes)
            Higher is more likely. `fit` calibrates the scale.
        """
        raise NotImplementedError

    def fit(self, X: Array, y: Indices, people: Indices | None = None) -> Self:
        """Fit the method, and calibrate it on its out-of-fold scores.

        Parameters
        ----------
        X, y, people
            As for `learn`. Without `people`, all trials are from one subject.

        Returns
        -------
        Method
        """
        people = np.zeros(len(y), int) if people is None else people
        self.out_of_fold = self.learn_and_validate(X, y, people)  # not stored
        self.scaler_ = make_target(self.task).fit_calibrator(
            self.out_of_fold, self.default_inverse_temperature, self.temperature_penalty
        )
        return self

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        """Fit on all trials and return out-of-fold scores. Override to share work across folds."""
        self._fit_subset(X, y, people)
        return self.validate(X, y, people)

    def validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        """Score each trial with a copy that was fitted without it."""

        def score_fold(validation_mask: np.ndarray) -> Array:
            fold_method, train_mask = copy.copy(self), ~validation_mask
            fold_method._fit_subset(X[train_mask], y[train_mask], people[train_mask])
            return fold_method.score_path(X[validation_mask])

        masks = self.folds(y, people)
        map_folds = parallel_map if self.is_thread_safe else map
        return OutOfFoldScores.from_folds(
            list(map(np.flatnonzero, masks)), list(map_folds(score_fold, masks)), y
        )

    def folds(self, y: Indices, people: Indices) -> list[np.ndarray]:
        """Return the validation masks. Each leaves a non-idle trial to train on."""
        target = make_target(self.task)
        masks = make_inner_folds(target.get_strata(y), people)
        return [mask for mask in masks if not target.is_idle(y[~mask]).all()]

    def _fit_subset(self, X: Array, y: Indices, people: Indices) -> None:
        is_used = self.learns_idle | ~make_target(self.task).is_idle(y)
        n_times = None if self.uses_post_window else self.task.n_times
        self.learn(X[is_used, :, :n_times], y[is_used], people[is_used])

    def score_path(self, X: Array) -> Array:
        """Return the scores `(n_lengths, n_trials, n_classes)` at each length in `task.stops`."""
        n_padding = self.task.n_lead
        return np.stack([self.scores(X[..., : n_padding + length]) for length in self.task.stops])

    def logits(self, X: Tensor) -> Tensor:
        """Return the temperature-scaled scores `(n_trials, n_classes)`."""
        self._check_fitted()
        return self.scaler_.compute_logits(self.scores(X), self._get_length_index(X))

    def shifted_scores(self, X: Array, shifts: Indices) -> Array:
        """Return the scores `(n_shifts, n_classes)` of one trial, cut `shifts` samples later.

        An override can save most of the work by shifting after filtering.
        """
        return self.scores(stack_reflected_shifts(X, shifts))

    def shifted_logits(self, X: Array, shifts: Indices) -> Array:
        """Return the temperature-scaled result of `shifted_scores`."""
        scores = self.shifted_scores(X, shifts)
        return self.scaler_.compute_logits(scores, self._get_length_index(X))

    def predict_proba(self, X: Tensor) -> Tensor:
        """Return the calibrated class probabilities.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_times)

        Returns
        -------
        array of shape (n_trials, n_classes)
        """
        return softmax(self.logits(X))

    def predict(self, X: Array) -> Indices:
        """Return the predicted class codes.

        Parameters
        ----------
        X : array of shape (n_trials, n_channels, n_times)

        Returns
        -------
        array of shape (n_trials,)
        """
        self._check_fitted()
        return make_target(self.task).predict(
            self.scaler_, self.scores(X), self._get_length_index(X)
        )

    def start(self) -> Self:
        """Fit without any trials, for zero-calibration decoding. Requires `min_trials = 0`.

        Returns
        -------
        Method
        """
        if self.min_trials:
            raise ParameterError(
                f"The method {type(self).__name__} cannot start without calibration. Use "
                '`method="auto"`, or fit it on labelled trials.',
                parameter="method",
            )
        return self.fit(np.empty((0, len(self.task.ch_names), self.task.n_times)), np.empty(0, int))

    def adapted(self, trial: OnlineTrial) -> Self:
        """Update the model with one unlabelled trial. By default, nothing changes.

        Parameters
        ----------
        trial : OnlineTrial

        Returns
        -------
        Method
            An updated copy, or `self` if nothing changed. Never modify `self`.
        """
        return self

    def add_labeled_trials(self, trials: list[Array], y: Indices) -> Self:
        """Return a copy updated with trials `(n_channels, n_times)` of unequal length."""
        raise NotImplementedError

    def followed(self, trial: OnlineTrial) -> Self:
        """Return a copy with `trial` as the context of the next window, regardless of `adapt`."""
        return self

    def corrected(self, age: int) -> Self:
        """Return a copy informed that the trial adapted to `age` trials ago was misclassified."""
        return self

    def drop_trials(self) -> Self:
        """Return a copy with the same scores and without the trials that `adapted` buffered."""
        return self

    def refreshed(self, X: Array, y: Indices, people: Indices) -> Self:
        """Update the model with a few labelled trials, for `Decoder.partial_fit`.

        By default, only the temperature is refitted.

        Parameters
        ----------
        X, y, people
            As for `learn`.

        Returns
        -------
        Method
            An updated copy.
        """
        return self.rescaled(X, y)

    def rescaled(self, X: Array, y: Indices) -> Self:
        """Return a copy whose calibrator is refitted on trials that it was not trained on."""
        updated = copy.copy(self)
        out_of_fold = OutOfFoldScores(self.score_path(X), y, np.arange(len(y)))
        updated.scaler_ = make_target(self.task).refit_calibrator(self.scaler_, out_of_fold)
        return updated

    @property
    def is_phase_locked(self) -> bool:
        """Whether the scores depend on the time of the stimulus onset."""
        has_phases = any(stimulus.is_phase_locked for stimulus in self.task.stimuli)
        return has_phases if self.needs_phase is None else self.needs_phase

    def phase_free(self) -> Method | None:
        """Return a method that decodes windows at any offset from the onset, if there is one."""
        return None if self.is_phase_locked else self

    def get_members(self) -> tuple[Method, ...]:
        """Return the members of an ensemble. Any other method is its only member."""
        return (self,)

    def find(self, method_type: type[MethodT]) -> MethodT | None:
        """Return this method or a part of it that is an instance of `method_type`, if any."""
        return next((m for m in self.get_members() if isinstance(m, method_type)), None)

    @property
    def uses_builtin_weights(self) -> bool:
        """Whether the fit started from built-in weights that the user did not request."""
        return self.starts_from_builtin

    def describe(self) -> str:
        """Return what the fit selected, as sentences for `Decoder.summary`; empty by default."""
        return ""

    def _check_fitted(self) -> None:
        if not self.is_fitted:
            raise make_not_fitted_error(
                f"This {type(self).__name__} is not fitted yet. Call fit first."
            )

    def _get_length_index(self, X: Tensor) -> int:
        """Return the index in `task.stops` of the window length of `X`."""
        return self.task.stops.index(X.shape[-1] - self.task.n_lead)
