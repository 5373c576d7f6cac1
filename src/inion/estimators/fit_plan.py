"""Planning a fit: the classes, the task and the trials that recordings give."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from inion.core.errors import (
    DataError,
    ParameterError,
)
from inion.core.recording import Recording
from inion.io.stimulus_table import read_stimuli
from inion.methods.base import Method
from inion.methods.registry import get_method_name
from inion.methods.targets import Target, make_target
from inion.paradigms import Paradigm
from inion.paradigms.stimuli import Stimulus
from inion.paradigms.task import Task
from inion.pipeline.model import Model
from inion.pipeline.planning.classes import (
    ClassSet,
    check_same_classes,
    choose_classes,
    drop_rare_classes,
    match_standard_classes,
)
from inion.pipeline.planning.task_builder import (
    apply_channel_substitution,
    plan_task,
    select_trials,
)

log = logging.getLogger("inion")

_MIN_WINDOW_SECONDS = 0.1
_MAX_SHORT_FRACTION = 0.1  # of the trials, which a fixed default window may exclude


@dataclass(frozen=True)
class PlanOptions:
    """The arguments of `Decoder` that determine the task. None selects the default."""

    stimuli: Any
    idle: Any
    tmin: float | None
    window: float | None
    dynamic: bool
    accuracy: float | None


class FitPlan(NamedTuple):
    """The inputs of a fit.

    Attributes
    ----------
    recordings : list of Recording
        Each event is one trial.
    task : Task
    labels : tuple
        The user's labels, in code order.
    """

    recordings: list[Recording]
    task: Task
    labels: tuple[Any, ...]

    @property
    def target(self) -> Target[Any]:
        """The label encoding, calibrator and metrics of the task."""
        return make_target(self.task, self.labels)

    @property
    def has_variable_length(self) -> bool:
        """Whether the stimulus of any trial ends before the window does."""
        return _has_variable_length(self.recordings, self.task)


def plan_fit(
    recordings: list[Recording],
    paradigm: Paradigm,
    method_type: type[Method],
    pretrained: Model | None,
    options: PlanOptions,
) -> FitPlan:
    """Choose the classes, then the task and trials. `pretrained` supplies omitted options."""
    stimuli = resolve_stimuli(options.stimuli, paradigm, method_type, pretrained)
    ch_names = Counter(recording.ch_names for recording in recordings).most_common(1)[0][0]
    recordings = [apply_channel_substitution(r, paradigm, ch_names) for r in recordings]
    classes = choose_classes(
        recordings,
        stimuli,
        options.idle,
        keep_unseen_stimuli=method_type.min_trials == 0,
        reference_order=pretrained.labels if pretrained else (),
    )
    task, trials = plan_trials(recordings, classes, paradigm, method_type, pretrained, options)
    if paradigm.windowing.is_sustained and not all(r.epoched for r in recordings):
        classes = drop_rare_classes(classes, trials, paradigm)
        task = replace(task, n_classes=len(classes.labels))
        target = make_target(task, classes.labels)
        trials = [select_labelled_trials(recording, target) for recording in recordings]
    if pretrained:
        check_same_classes(classes, pretrained.labels)
    task = replace(task, classes=match_standard_classes(classes.labels, paradigm))
    return FitPlan(trials, task, classes.labels)


def plan_trials(
    recordings: Sequence[Recording],
    classes: ClassSet,
    paradigm: Paradigm,
    method_type: type[Method],
    pretrained: Model | None,
    options: PlanOptions,
) -> tuple[Task, list[Recording]]:
    """Return the task, and the recordings with one event per trial of its target."""
    tmin, window, dynamic, reference_task = options.tmin, options.window, options.dynamic, None
    if pretrained:
        tmin = pretrained.task.tmin if tmin is None else tmin
        window = pretrained.task.window if window is None else window
        reference_task = pretrained.task if method_type.is_network or not classes.stimuli else None
    task = plan_task(recordings, classes, paradigm, tmin, window, dynamic, reference_task)
    target = make_target(task, classes.labels)
    trials = [select_labelled_trials(recording, target) for recording in recordings]
    if _has_variable_length(trials, task):
        has_phases = bool(classes.stimuli) and all(s.is_phase_locked for s in classes.stimuli)
        if is_variable := method_type.fits_variable_length and has_phases:
            window, dynamic = window or paradigm.longest_wait, True
        else:
            window = window or _choose_fixed_window(trials, task)
        task = plan_task(recordings, classes, paradigm, tmin, window, dynamic, reference_task)
        trials = drop_short_trials(trials, task, task.stops[0] if is_variable else task.n_window)
    if n_self_labeled := sum(recording.events.n_self_labeled for recording in trials):
        log.warning(
            "%d of %d labels are not cues, but the speller's own selections that the subject did "
            "not delete. Scores on them are optimistic.",
            n_self_labeled,
            sum(len(recording.events) for recording in trials),
        )
    return replace(task, accuracy=options.accuracy), trials


def _has_variable_length(trials: Sequence[Recording], task: Task) -> bool:
    return any((task.get_last_stops(r.events) < task.n_window).any() for r in trials)


def _choose_fixed_window(trials: Sequence[Recording], task: Task) -> float:
    """Return the longest window, in seconds, that the stimuli of nearly all trials cover."""
    durations = np.concatenate([recording.events.stimulus_duration for recording in trials])
    duration = np.quantile(durations, _MAX_SHORT_FRACTION, method="lower")
    return float(np.clip(duration - task.tmin, _MIN_WINDOW_SECONDS, task.window))


def drop_short_trials(trials: Sequence[Recording], task: Task, min_length: int) -> list[Recording]:
    """Drop the trials whose stimulus covers fewer than `min_length` samples of the window."""
    kept = [
        replace(r, events=r.events[task.get_last_stops(r.events) >= min_length]) for r in trials
    ]
    n_kept, n_trials = (sum(len(recording.events) for recording in part) for part in (kept, trials))
    cause = (
        f"stimulus ended within {task.tmin + min_length / task.sfreq:.2f} s, before the window did"
    )
    if n_trials and not n_kept:
        raise DataError(f"Every trial's {cause}. Shorten `window`.", parameter="window")
    if n_kept < n_trials:
        log.warning("Left out %d of %d trials whose %s.", n_trials - n_kept, n_trials, cause)
    return kept


def check_stimuli_apply(stimuli: Any, paradigm: Paradigm) -> None:
    """Raise if `stimuli` is given for a paradigm whose classes are not visual stimuli."""
    if stimuli is not None and not paradigm.response.has_stimuli:
        raise ParameterError(
            f"`stimuli` applies to ssvep and cvep, but the paradigm is {paradigm}. Remove it, or "
            "change `paradigm`.",
            parameter="stimuli",
        )


def resolve_stimuli(
    stimuli: Any, paradigm: Paradigm, method_type: type[Method], pretrained: Model | None
) -> Mapping[Any, Stimulus] | None:
    """Return the stimulus of each label, from `stimuli` or else from the `pretrained` model."""
    if not paradigm.response.has_stimuli:
        return None
    if stimuli is not None:
        return read_stimuli(stimuli, paradigm.response.stimulus_column == "code")
    if pretrained and pretrained.task.stimuli:
        return dict(zip(pretrained.labels, pretrained.task.stimuli, strict=False))
    if not method_type.needs_stimuli:
        return None
    column = paradigm.response.stimulus_column
    optional_column = "if known, phase and " if column == "frequency" else ""
    raise ParameterError(
        f"The method {get_method_name(method_type)} needs the {column} of each label. Give "
        f"`stimuli`: a table with the columns label and {column}, and {optional_column}"
        "refresh_rate.",
        parameter="stimuli",
    )


def select_labelled_trials(recording: Recording, target: Target[Any]) -> Recording:
    """Return the recording with one event per trial whose label is a value of `target`."""
    return select_trials(recording, target.is_known(recording.events.label), target.task)
