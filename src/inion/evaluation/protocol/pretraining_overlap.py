"""Exclusion of pretrained weights whose training data includes test trials."""

import copy
import logging
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

import numpy as np

from inion.core.encoder_usage import track_encoder_usage
from inion.core.fingerprints import Fingerprints
from inion.core.recording import Indices
from inion.estimators.pretrained_source import open_pretrained
from inion.evaluation.protocol.candidates import Candidate
from inion.evaluation.protocol.fingerprint_overlap import (
    find_pretraining_overlap,
    reject_pretraining_overlap,
)
from inion.evaluation.protocol.leakage import LeakIndex, build_leak_index
from inion.evaluation.protocol.splits import Fold
from inion.evaluation.protocol.trial_set import TrialSet
from inion.methods.deep.network_selection import should_try_encoder
from inion.nn.encoders.builtin_files import load_builtin_fingerprints
from inion.paradigms.task import Task

log = logging.getLogger("inion")


def exclude_leaked_weights(
    candidates: Sequence[Candidate], trials: TrialSet, leaks: LeakIndex, test_rows: Indices
) -> Sequence[Candidate]:
    """Raise for requested weights that overlap `test_rows`, and disable default ones that do."""
    requested = {candidate.options.get("pretrained") for candidate in candidates} - {None}
    requested |= {
        "builtin" for candidate in candidates if candidate.method_class.starts_from_builtin
    }
    for pretrained in requested:
        reject_pretraining_overlap(
            trials, leaks, test_rows, open_pretrained(pretrained).fingerprints
        )
    for candidate in {
        candidate.name: candidate for candidate in candidates if not candidate.is_builtin
    }.values():
        if (stored := _find_encoder_fingerprints(candidate, trials.task)) is not None:
            reject_pretraining_overlap(trials, leaks, test_rows, stored)
    may_use_builtin = any(candidate.may_use_builtin_weights for candidate in candidates)
    if not (should_try_encoder(trials.task.paradigm) and may_use_builtin):
        return candidates
    if not (
        overlap := find_pretraining_overlap(trials, leaks, test_rows, load_builtin_fingerprints())
    ):
        return candidates
    log.warning("The built-in weights were trained on %s, so auto runs without them.", overlap)
    return [
        _disable_builtin_weights(candidate) if candidate.may_use_builtin_weights else candidate
        for candidate in candidates
    ]


def check_used_encoders(
    trials: TrialSet, folds: Sequence[Fold], used_fingerprints: Iterable[Fingerprints | None]
) -> None:
    """Check the encoders that were detected only during the fits, such as one loaded in `fit`."""
    if distinct := {
        int(stored.sum()): stored for stored in used_fingerprints if stored is not None
    }:
        leaks = build_leak_index(trials)
        test_rows = np.unique(np.concatenate([fold.test for fold in folds]))
        for stored in distinct.values():
            reject_pretraining_overlap(trials, leaks, test_rows, stored)


def _find_encoder_fingerprints(candidate: Candidate, task: Task) -> Fingerprints | None:
    """Return the fingerprints of the encoders in a user's model or factory, without fitting it."""
    if "inion.nn.encoders.signal_encoder" not in sys.modules:
        return None
    model, method_class = candidate.options["method"], candidate.method_class
    # A model that cannot be copied or built is reported by its first fit, which has the context.
    with track_encoder_usage() as usage, suppress(Exception):
        if method_class.is_network and method_class is not model:
            with import_module("torch").random.fork_rng([]):
                method_class(task, model).build()  # type: ignore[call-arg, attr-defined]
        else:
            copy.deepcopy(model)
    return usage.fingerprints


def _disable_builtin_weights(candidate: Candidate) -> Candidate:
    override, population_settings = {"shipped": False}, candidate.population_settings
    options = candidate.options | {"settings": (candidate.options["settings"] or {}) | override}
    return replace(
        candidate,
        options=options,
        population_settings=population_settings and {**population_settings, **override},
    )
