"""`evaluate`: run all candidates on the same folds, and collect an `Evaluation`."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from inion.core.errors import DataError, ParameterError, format_list
from inion.core.recording import Recording
from inion.core.validation import PositiveFloat, check_setting
from inion.estimators.decoder import Decoder
from inion.estimators.fit_plan import FitPlan
from inion.estimators.subject_labels import read_labelled
from inion.evaluation.overview import build_overview
from inion.evaluation.permutations import run_permutation_test
from inion.evaluation.protocol.candidates import Candidate, as_list, list_candidates
from inion.evaluation.protocol.groups import apply_groups, check_subjects_known
from inion.evaluation.protocol.leakage import build_leak_index
from inion.evaluation.protocol.pretraining_overlap import (
    check_used_encoders,
    exclude_leaked_weights,
)
from inion.evaluation.protocol.splits import UNNAMED_SUBJECT, SplitConfig, choose_split, make_folds
from inion.evaluation.protocol.trial_set import DEFAULT_TIME_BLOCKS, TrialSet, build_trial_set
from inion.evaluation.results import Evaluation
from inion.evaluation.runner.experiment import Experiment, RunIndex
from inion.evaluation.runner.jobs import JobResult
from inion.evaluation.runner.scheduling import ResultCache
from inion.evaluation.runner.warning_collection import (
    collect_warnings,
    summarise_warnings,
)
from inion.evaluation.scores.aggregation import (
    DecisionsBySetting,
    Setting,
    aggregate_command_metrics,
)
from inion.evaluation.scores.metrics import Decisions, Scorer
from inion.methods.targets import make_target
from inion.paradigms import Paradigm, paradigm_of
from inion.pipeline.policies.self_paced import FALSE_PER_MINUTE, check_false_command_rate

log = logging.getLogger("inion")

_CONTROL_GROUP_PATTERN = (
    r"(healthy|control|normal|typical|neg|non[ _-]).*|hc|cn|ctr?l|nc|td|no|none|false|0"
)


def evaluate(
    data: Any,
    y: Any = None,
    *,
    paradigm: str | Paradigm = "ssvep",
    method: Any = "auto",
    window: float | Sequence[float] | None = None,
    calibration: int | Sequence[int] | None = None,
    random_state: int | Sequence[int] = 0,
    split: str | None = None,
    folds: int | None = None,
    first_folds: int | None = None,
    test: Any = None,
    test_data: Any = None,
    trial_end: float | None = None,
    population: str | None = None,
    tmin: float | None = None,
    stimuli: Any = None,
    pretrained: str | Path | Decoder | None = None,
    dynamic: bool = False,
    accuracy: float | None = None,
    idle: Any = None,
    settings: Mapping[str, Any] | None = None,
    adapt: bool | None = None,
    target: str | None = None,
    groups: Any = None,
    band: Any = None,
    permutations: int = 0,
    self_paced: bool = False,
    false_per_minute: float = FALSE_PER_MINUTE,
    n_jobs: int | None = None,
    cache: str | Path | None = None,
    **reading: Any,
) -> Evaluation:
    """Score every method, window, calibration size and seed on the same folds.

    Parameters
    ----------
    data, y, **reading
        As for `Decoder.fit`.
    method : method, sequence of methods, or mapping of str to method
        A method is a built-in name, a scikit-learn classifier of `(n_trials, n_channels, n_times)`
        in microvolts, a factory `f(n_chans=, n_outputs=, n_times=)` of a torch module, a `Method`
        subclass, or "module:name" for any of these. A mapping can set options per method:
        `{"mine": {"method": pipeline, "band": (8, 30)}}`.
    window : float or sequence of float, optional
        Window lengths in seconds.
    random_state : int or sequence of int
        Seeds. Scores are averaged over them.
    calibration : int or sequence of int, optional
        The number of blocks, sessions, subjects or trials to train on: those that follow the test
        set, cyclically. By default, all that are not tested. 0 evaluates without calibration.
    split : {"block", "session", "subject", "time"}, optional
        By default, chosen from the trials' origins.
    groups : sequence, mapping or str, optional
        The subject of each recording or trial; a mapping from file names to subjects; a regular
        expression that matches the subject in a file name; or "one" for a single subject.
    folds : int, optional
        The number of folds. By default, one unit is left out per fold.
    first_folds : int, optional
        Run only this many of the folds.
    test : optional
        The blocks, sessions or subjects of a fixed test set; with "time", a count of last trials.
    test_data : optional
        A fixed test set of separate recordings.
    trial_end : float, optional
        Seconds after the event at which calibration trials end.
    population : {"others", "all"}, optional
        Initialise each fold's model from a population model, fitted on the other subjects or on
        the training sets of all subjects.
    band : pair of float, optional
        The pass band of user-supplied models, in Hz.
    permutations : int
        With one label per subject, the number of repetitions with permuted labels.
    self_paced : bool
        Also decode the test signal with a sliding window, ignoring its markers, and score the
        resulting commands.
    false_per_minute : float
        As for `Decoder.commands`.
    n_jobs : int, optional
        The number of processes. By default, all cores if the first fits predict a long run.
    cache : str or Path, optional
        A directory that retains completed fits. An interrupted run also resumes without one.
    paradigm, tmin, stimuli, pretrained, dynamic, accuracy, idle, settings, adapt, target
        As for `Decoder`.

    Returns
    -------
    Evaluation
    """
    resolved_paradigm = paradigm_of(paradigm)
    protocol = SplitConfig(split, folds, as_list(test), as_list(calibration), first_folds)
    can_stop_dynamically = resolved_paradigm.response.supports_dynamic_stopping
    if not protocol.has_calibration and can_stop_dynamically and window is None:
        window, dynamic = resolved_paradigm.longest_wait, True  # the defaults of `Decoder.start`
    shared_options = {
        "paradigm": paradigm,
        "tmin": tmin,
        "stimuli": stimuli,
        "idle": idle,
        "pretrained": pretrained,
        "population": population,
        "settings": settings if band is None else {**(settings or {}), "band": band},
        "dynamic": dynamic,
        "accuracy": accuracy,
        "adapt": adapt,
    }
    candidates = list_candidates(method, as_list(window), as_list(random_state), shared_options)
    check_setting("false_per_minute", false_per_minute, PositiveFloat)
    check_false_command_rate(false_per_minute, self_paced)
    false_command_rate = false_per_minute if self_paced else None
    n_jobs, result_cache = _resolve_n_jobs(n_jobs, candidates), ResultCache(cache)
    with collect_warnings() as warnings:
        training_recordings = read_labelled(data, y, reading, resolved_paradigm, target)
        test_reading = reading | {"events_file": None}  # it labels only the training data
        test_recordings = (
            []
            if test_data is None
            else read_labelled(test_data, None, test_reading, resolved_paradigm, target)
        )
        recordings, n_training = _merge_train_and_test(training_recordings, test_recordings, groups)
        run_study = partial(
            _run_study,
            n_training,
            candidates,
            protocol,
            trial_end,
            false_command_rate,
            result_cache,
            n_jobs,
        )
        evaluation = run_study(recordings)
        if permutations:
            p_values = run_permutation_test(evaluation, recordings, run_study, permutations)
            evaluation = replace(evaluation, permutation_p_values=p_values)
    result_cache.close()
    notes = list(dict.fromkeys(summarise_warnings(warnings) + evaluation.notes))
    for note in notes:
        log.warning("%s", note)
    requested_options = {
        "test_data": bool(test_recordings),
        "target": target,
        "permutations": permutations,
        "adapt": adapt,
        "false_per_minute": false_command_rate,
        "reading": reading,
    }
    return replace(evaluation, settings=evaluation.settings | requested_options, notes=notes)


def _run_study(
    n_training: int,
    candidates: Sequence[Candidate],
    protocol: SplitConfig,
    trial_end: float | None,
    false_per_minute: float | None,
    result_cache: ResultCache,
    n_jobs: int | None,
    recordings: list[Recording],
) -> Evaluation:
    """Evaluate the candidates. Recordings after the first `n_training` are the fixed test set."""
    plans = _plan_candidates(candidates, recordings)
    paradigm = plans[0].task.paradigm
    include_post_window = any(candidate.method_class.uses_post_window for candidate in candidates)
    trials = build_trial_set(
        plans, n_training, protocol.folds or DEFAULT_TIME_BLOCKS, trial_end, include_post_window
    )
    protocol = replace(protocol, split=protocol.split or choose_split(trials.table, paradigm))
    experiment = _build_leak_free_experiment(trials, protocol, candidates, plans)
    results = replace(experiment, false_per_minute=false_per_minute).run_all(result_cache, n_jobs)
    encoder_fingerprints = (result.encoder_fingerprints for result in results.values())
    check_used_encoders(trials, experiment.folds, encoder_fingerprints)
    windows = [
        candidate.options["window"] or round(plan.task.window, 2)
        for candidate, plan in zip(candidates, plans, strict=True)
    ]
    runs, skipped, commands = _collect_results(experiment, results, windows)
    settings = {"paradigm": str(paradigm), **asdict(protocol), "trial_end": trial_end}
    settings["n_self_labeled"] = sum(
        recording.events.n_self_labeled for recording in trials.recordings
    )
    settings["candidates"] = list(
        map(Candidate.get_effective_options, experiment.candidates, plans)
    )
    notes = _collect_protocol_warnings(experiment)
    notes += summarise_warnings(warning for job in results.values() for warning in job.warnings)
    return Evaluation(
        settings=settings,
        labels=trials.labels,
        scorer=_build_scorer(trials, plans[0]),
        trials=trials.table,
        folds=experiment.folds,
        runs=runs,
        skipped=skipped,
        notes=notes,
        overview=build_overview(trials),
        commands=commands,
    )


def _resolve_n_jobs(n_jobs: int | None, candidates: Sequence[Candidate]) -> int | None:
    """Fix the process count for networks, whose rounding depends on the thread count."""
    if n_jobs == 0:
        raise ParameterError(
            "`n_jobs` is 0; expected 1 or more processes, or -1 for all cores.", parameter="n_jobs"
        )
    if n_jobs is None and any(candidate.method_class.is_network for candidate in candidates):
        return 1 if import_module("torch").cuda.is_available() else -1
    return n_jobs


def _merge_train_and_test(
    training_recordings: list[Recording], test_recordings: list[Recording], groups: Any
) -> tuple[list[Recording], int]:
    """Apply `groups`, and return all recordings and the number that precede the test set."""
    recordings = apply_groups(training_recordings + test_recordings, groups)
    n_training_trials = sum(len(recording.events) for recording in training_recordings)
    trial_offsets = np.cumsum([0, *(len(recording.events) for recording in recordings[:-1])])
    n_training = (
        int(np.searchsorted(trial_offsets, n_training_trials))
        if test_recordings
        else len(recordings)
    )
    renamed = [
        replace(
            recording, origin=replace(recording.origin, name=f"{recording.origin.name} (test data)")
        )
        for recording in recordings[n_training:]
    ]
    return recordings[:n_training] + renamed, n_training


def _plan_candidates(candidates: Sequence[Candidate], recordings: list[Recording]) -> list[FitPlan]:
    """Return each candidate's fit plan. This validates its options before any fit starts."""
    distinct = {
        (candidate.name, candidate.options["window"]): candidate for candidate in candidates
    }
    plans = {key: candidate.build_decoder().plan(recordings) for key, candidate in distinct.items()}
    return [plans[candidate.name, candidate.options["window"]] for candidate in candidates]


def _build_leak_free_experiment(
    trials: TrialSet,
    protocol: SplitConfig,
    candidates: Sequence[Candidate],
    plans: Sequence[FitPlan],
) -> Experiment:
    paradigm = trials.task.paradigm
    if protocol.has_calibration:
        check_subjects_known(trials.table, paradigm)
    leaks = build_leak_index(trials)
    folds = [
        leaks.drop_overlapping_trials(fold) for fold in make_folds(trials.table, protocol, paradigm)
    ]
    test_rows = np.unique(np.concatenate([fold.test for fold in folds]))
    candidates = exclude_leaked_weights(candidates, trials, leaks, test_rows)
    return Experiment(trials, folds, candidates, [plan.task for plan in plans], leaks.digests)


def _build_scorer(trials: TrialSet, plan: FitPlan) -> Scorer:
    """Return the scorer for the classes that have trials."""
    task, present_codes = plan.task, set(trials.table["code"])
    idle_code = trials.labels.index(plan.labels[-1]) if task.idle else None
    if idle_code not in present_codes:
        task, idle_code = replace(task, idle=False), None
    positive_code = None
    if task.paradigm.windowing.is_per_subject and len(trials.labels) == 2:
        positive_code = int(not re.fullmatch(_CONTROL_GROUP_PATTERN, str(trials.labels[1]), re.I))
    primary_metric = make_target(task).primary_metric
    return Scorer(task.paradigm, len(present_codes), idle_code, positive_code, primary_metric)


def _collect_results(
    experiment: Experiment, results: dict[RunIndex, JobResult], windows: Sequence[float]
) -> tuple[DecisionsBySetting, list[dict[str, Any]], pd.DataFrame]:
    """Return the decisions, the skipped settings and the command metrics.

    A subject is scored in a setting only if all of the subject's folds could be fitted.
    """
    parts, skip_reasons, commands = defaultdict(list), {}, []
    for (candidate_index, fold_index), result in sorted(results.items()):
        candidate, fold = experiment.candidates[candidate_index], experiment.folds[fold_index]
        setting = Setting(candidate.name, float(windows[candidate_index]), fold.calibration)
        if result.decisions is None:
            skip_reasons[setting, fold.subject] = result.skip_reason
        else:
            parts[setting, candidate.seed].append((fold.subject, result.decisions))
        if result.commands:
            key_columns = setting._asdict() | {"seed": candidate.seed}
            commands.append(pd.DataFrame(result.commands).assign(**key_columns))
    runs: DecisionsBySetting = defaultdict(dict)
    for (setting, seed), fold_decisions in parts.items():
        complete = [
            decisions
            for subject, decisions in fold_decisions
            if (setting, subject) not in skip_reasons
        ]
        if complete:
            runs[setting][seed] = Decisions.from_parts(complete)
    if not runs:
        cause = next(iter(skip_reasons.values()), "There is no test trial.")
        raise DataError(f"Nothing could be scored. {cause}")
    skipped = [
        setting._asdict() | {"subject": subject or None, "reason": reason}
        for (setting, subject), reason in skip_reasons.items()
    ]
    command_metrics = aggregate_command_metrics(commands, experiment.trials.table["subject"])
    return dict(runs), skipped, command_metrics


def _collect_protocol_warnings(experiment: Experiment) -> list[str]:
    table, warnings = experiment.trials.table, []
    n_unnamed = table.loc[table["subject"] == UNNAMED_SUBJECT, "recording"].nunique()
    if n_unnamed > 1:
        warnings.append(
            f"{n_unnamed} recordings name no subject, so they count as one subject. If they are "
            "from several, name the files as in sub-01."
        )
    codes = table["code"].to_numpy()
    untrained_codes = {
        code
        for fold in experiment.folds
        if fold.n_units
        for code in np.setdiff1d(codes[fold.test], codes[fold.train])
    }
    if untrained_codes:
        names = format_list(experiment.trials.labels[code] for code in sorted(untrained_codes))
        warnings.append(f"Some folds test {names}, but have no training trial of that class.")
    return warnings
