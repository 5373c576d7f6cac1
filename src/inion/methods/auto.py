"""`auto`: a stacked ensemble of the methods that support the task."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Annotated, Any, Self

import numpy as np
import scipy
from annotated_types import Ge

from inion.core.errors import ParameterError
from inion.core.parallel import limit_blas_threads
from inion.core.recording import Array, Indices
from inion.core.records import Key
from inion.methods.base import Method, OnlineTrial
from inion.methods.deep.network_selection import (
    ENCODER_WEIGHT,
    fit_encoder_member,
    select_network_member,
)
from inion.methods.registry import get_method_name, resolve_method_class
from inion.methods.stored import Stored
from inion.methods.validation.temperature import OutOfFoldScores, TemperatureScaler, softmax
from inion.methods.vep.member_selection import (
    contains_response_model,
    select_vep_members,
    select_zero_calibration_members,
)
from inion.paradigms.task import Task
from inion.preprocessing.filters import Tensor

_WEIGHT_PENALTY = 8.0  # ridge penalty toward each member's default weight
_MIN_RELATIVE_WEIGHT = 0.1  # of the largest weight; members below it are dropped
_NETWORK_WEIGHT = 0.3
_PRETRAINED_MODEL_WEIGHT = 0.4


class Auto(Method):
    """An ensemble whose members are weighted by their out-of-fold logits.

    Parameters
    ----------
    task : Task
    pretrained : Method or encoder, optional
        A network in it is fine-tuned as a member; another fitted model joins unchanged.
    random_state : int
    budget : float
        Seconds for training a network from scratch. With 0, none is trained.
    shipped : bool
        Whether to add built-in weights where they improve the validation loss.
    """

    needs_stimuli = True
    min_trials = 0
    learns_idle = False
    stops_early = True
    fits_variable_length = True
    uses_post_window = True
    temperature_penalty = 20.0  # the members are calibrated already

    members_ = Stored[tuple[Method, ...]]("members")
    weights_ = Stored[tuple[float, ...]]("member_weights")
    phase_locked_ = Stored[bool | None]("phase_locked")
    scores_idle_ = Stored[bool]("scores_idle")

    def __init__(
        self,
        task: Task,
        pretrained: Any = None,
        random_state: int = 0,
        budget: Annotated[float, Ge(0), Key("budget_seconds")] = 0.0,
        shipped: Annotated[bool, Key("use_builtin_weights")] = True,
    ) -> None:
        self.task = task
        self.pretrained = pretrained
        self.random_state = random_state
        self.budget = budget
        self.shipped = shipped

    def learn_and_validate(self, X: Array, y: Indices, people: Indices) -> OutOfFoldScores:
        task = self.task
        self.phase_locked_ = None
        counts = np.bincount(y, minlength=task.n_classes)
        if task.paradigm.response.has_stimuli:
            entries, self.phase_locked_ = select_vep_members(task, self.pretrained, X, y, people)
        else:
            entries = []
            for name, weight, settings in task.paradigm.members:
                member_type = resolve_method_class(name)
                is_allowed = self.shipped or not member_type.starts_from_builtin
                if is_allowed and member_type.supports_task(task):
                    entries.append((member_type(task, **settings), weight))
        network = select_network_member(
            task, self.pretrained, counts, self.budget, self.random_state
        )
        if network is not None:
            entries.append((network, _NETWORK_WEIGHT))
        elif self.pretrained is not None and not contains_response_model(self.pretrained):
            entries.append((self._wrap_pretrained_member(X, y), _PRETRAINED_MODEL_WEIGHT))
        for member, _ in entries:
            if not member.is_fitted:
                member.fit(X, y, people)
        self.scores_idle_ = bool(task.idle and counts[-1])
        out_of_fold = self._stack_members(*zip(*entries, strict=True))
        may_use_builtin = self.shipped and self.pretrained is None
        if may_use_builtin and (
            encoder := fit_encoder_member(task, out_of_fold, X, y, people, self.budget)
        ):
            return self._stack_members(*zip(*entries, (encoder, ENCODER_WEIGHT), strict=True))
        return out_of_fold

    def scores(self, X: Tensor) -> Tensor:
        length_index = self._get_length_index(X)
        pairs = zip(self.members_, self.weights_, strict=True)
        return sum(
            weight * self._compute_member_logits(member, member.scores(X), length_index)
            for member, weight in pairs
        )

    def shifted_scores(self, X: Array, shifts: Indices) -> Array:
        pairs = zip(self.members_, self.weights_, strict=True)
        n_scored = self.task.n_classes if self.scores_idle_ else self.task.n_commands
        return np.sum(
            [weight * member.shifted_logits(X, shifts)[:, :n_scored] for member, weight in pairs],
            axis=0,
        )

    def start(self) -> Self:
        task = self.task
        if not task.paradigm.cold_start:
            raise ParameterError(
                f"A decoder for {task.paradigm} cannot start without calibration. Fit it on "
                "labelled trials, or pass one fitted on other subjects as `pretrained`.",
                parameter="pretrained",
            )
        members = []
        specs = select_zero_calibration_members(task) if task.stimuli else task.paradigm.cold_start
        for name, _, settings in specs:
            member_type = resolve_method_class(name)
            if member_type.starts_from_builtin and not self.shipped:
                raise ParameterError(
                    f"Without the built-in model, a decoder for {task.paradigm} needs calibration.",
                    parameter="settings",
                )
            if self.pretrained is not None and member_type.accepts_pretrained():
                settings = {**settings, "pretrained": self.pretrained}
            members.append(member_type(task, **settings).start())
        self.members_ = tuple(members)
        self.weights_ = tuple(spec.weight for spec in specs)
        self.phase_locked_, self.scores_idle_ = None, task.idle
        self.scaler_ = self._make_identity_scaler(members[0])
        return self

    @property
    def context_seconds(self) -> float:  # type: ignore[override]
        return max(member.context_seconds for member in self.members_)

    @property
    def is_phase_locked(self) -> bool:
        return any(member.is_phase_locked for member in self.members_)

    def phase_free(self) -> Method | None:
        variants = (member.phase_free() for member in self.members_)
        pairs = zip(variants, self.members_, strict=True)
        return next((variant for variant, member in pairs if variant is not member), self)

    def adapted(self, trial: OnlineTrial) -> Self:
        return self._map_members(lambda member: member.adapted(trial))

    @property
    def is_stateful(self) -> bool:  # type: ignore[override]
        return any(member.is_stateful for member in self.members_)

    def followed(self, trial: OnlineTrial) -> Self:
        return self._map_members(lambda member: member.followed(trial))

    def add_labeled_trials(self, trials: list[Array], y: Indices) -> Self:
        return self._map_members(lambda member: member.add_labeled_trials(trials, y))

    def corrected(self, age: int) -> Self:
        return self._map_members(lambda member: member.corrected(age))

    def drop_trials(self) -> Self:
        updated = copy.copy(self)
        updated.members_ = tuple(member.drop_trials() for member in self.members_)
        return updated

    @property
    def uses_builtin_weights(self) -> bool:
        return any(member.uses_builtin_weights for member in self.members_)

    def refreshed(self, X: Array, y: Indices, people: Indices) -> Self:
        updated = copy.copy(self._map_members(lambda member: member.refreshed(X, y, people)))
        updated.scaler_ = updated.scaler_.drop_validation_estimates()
        return updated

    def _map_members(self, update: Callable[[Method], Method]) -> Self:
        members = tuple(map(update, self.members_))
        if all(new is old for new, old in zip(members, self.members_, strict=True)):
            return self
        updated = copy.copy(self)
        updated.members_ = members
        if self.task.paradigm.response.has_stimuli and not self.scaler_.is_fitted:
            updated.scaler_ = self._make_identity_scaler(members[0])
        return updated

    @staticmethod
    def _make_identity_scaler(member: Method) -> TemperatureScaler:
        """Return a scaler that leaves logits unchanged and keeps the idle logit of `member`."""
        scaler = member.scaler_
        return replace(
            scaler,
            inverse_temperature=np.ones_like(scaler.inverse_temperature),
            bias=0 * scaler.bias,
            is_fitted=False,
        )

    def get_members(self) -> tuple[Method, ...]:
        return self.members_

    def describe(self) -> str:
        fractions = np.divide(self.weights_, sum(self.weights_))
        parts = [
            f"{_format_member_name(member)} ({fraction:.0%})"
            for member, fraction in zip(self.members_, fractions, strict=True)
        ]
        phase_note = " The trials do not look phase-locked." * (self.phase_locked_ is False)
        descriptions = "".join(
            f" {member.describe()}"
            for member in self.members_
            if member.uses_builtin_weights and not isinstance(member, Auto)
        )
        return f"Chose {' + '.join(parts)}.{phase_note}{descriptions}".rstrip()

    def _wrap_pretrained_member(self, X: Array, y: Indices) -> Method:
        """Return the model of other subjects as a member. Every trial is out-of-fold for it."""
        member = copy.copy(self.pretrained)
        if not isinstance(member, Method) or member.task != self.task:
            raise ParameterError(
                "The `pretrained` model has other channels, classes, or another rate or window "
                "than this fit, or the trials are too few for it. Fit both with the same options.",
                parameter="pretrained",
            )
        member.out_of_fold = OutOfFoldScores(member.score_path(X), y, np.arange(len(y)))
        return member

    def _compute_member_logits(self, member: Method, scores: Tensor, length_index: int) -> Tensor:
        logits = member.scaler_.compute_logits(scores, length_index)
        return logits if self.scores_idle_ else logits[:, : self.task.n_commands]

    def _stack_members(
        self, members: tuple[Method, ...], default_weights: tuple[float, ...]
    ) -> OutOfFoldScores:
        """Fit the weights on the members' common validation trials; return the stacked scores."""
        results = [member.out_of_fold for member in members]
        trial_indices = reduce(np.intersect1d, [result.trial_indices for result in results])
        self.members_, self.weights_ = members[:1], (1.0,)
        if not len(trial_indices):
            return results[0]
        y = results[0].y[np.isin(results[0].trial_indices, trial_indices)]
        member_logits = []
        for member, result in zip(members, results, strict=True):
            scores = result.scores[:, np.isin(result.trial_indices, trial_indices)]
            member_logits.append(
                [self._compute_member_logits(member, scores[i], i) for i in range(len(scores))]
            )
        logits = np.array(member_logits)
        weights = (
            _fit_stacking_weights(logits, y, np.array(default_weights))
            if len(members) > 1
            else np.ones(1)
        )
        kept = np.flatnonzero(weights >= _MIN_RELATIVE_WEIGHT * weights.max())
        self.members_ = tuple(members[i] for i in kept)
        self.weights_ = tuple(weights[kept].tolist())
        return OutOfFoldScores(np.tensordot(weights[kept], logits[kept], axes=1), y, trial_indices)


def _fit_stacking_weights(logits: Array, y: Indices, default_weights: Array) -> Array:
    """Minimise the cross-entropy of `(n_members, n_lengths, n_trials, n_classes)` logits."""
    one_hot = np.eye(logits.shape[-1])[y]

    def compute_loss(weights: Array) -> tuple[float, Array]:
        probabilities, deviation = (
            softmax(np.tensordot(weights, logits, axes=1)),
            weights - default_weights,
        )
        cross_entropy = -(one_hot * np.log(probabilities + 1e-300)).sum() / logits.shape[1]
        gradient = np.tensordot(logits, probabilities - one_hot, axes=3) / logits.shape[1]
        return (
            cross_entropy + _WEIGHT_PENALTY * deviation @ deviation,
            gradient + 2 * _WEIGHT_PENALTY * deviation,
        )

    with limit_blas_threads():
        return scipy.optimize.minimize(
            compute_loss, default_weights, jac=True, bounds=[(1e-3, None)] * len(default_weights)
        ).x


def _format_member_name(method: Method) -> str:
    """Return the method's name, with the settings that differ from their defaults."""
    if isinstance(method, Auto):
        return "the pretrained model"
    defaults = type(method)(method.task).get_params(deep=False)
    settings = {
        name: value for name, value in method.get_params(deep=False).items() if name != "pretrained"
    }
    changed = ", ".join(
        f"{name}={value}" for name, value in settings.items() if value != defaults[name]
    )
    return get_method_name(method) + f" [{changed}]" * bool(changed)
