"""Run P300 selection on recordings whose events state which symbols flashed."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from inion.core.errors import DataError, format_list
from inion.core.recording import Events, Indices, Recording
from inion.methods.targets import encode_labels
from inion.pipeline.command_prior import CommandPrior
from inion.pipeline.model import Model
from inion.pipeline.planning.task_builder import check_signal_sfreq
from inion.pipeline.policies.selection import SelectionPolicy, can_select
from inion.pipeline.prediction import Flash
from inion.pipeline.runner import Runner
from inion.pipeline.window_source import RecordingSource

log = logging.getLogger("inion")

_COLUMNS = "selection", "label", "predicted", "confidence", "seconds", "n_flashes", "reason"
_EVENT_FIELDS = "flashed", "selection"


def has_selections(model: Model, recordings: Sequence[Recording]) -> bool:
    """Return whether all `recordings` hold selections, and `model` can decode them."""
    return can_select(model) and all(
        recording.events.details.keys() >= set(_EVENT_FIELDS) for recording in recordings
    )


def build_selection_table(
    runs: Iterable[tuple[Runner, Recording]],
    threshold: float,
    symbols: Sequence[Any] | None,
    prior: CommandPrior | None,
) -> pd.DataFrame:
    """Return a row per selection, and a `recording` column if there are several recordings."""
    tables = []
    for runner, recording in runs:
        if not isinstance(runner.policy, SelectionPolicy):
            runner.policy = SelectionPolicy(runner.state.model, threshold, symbols, prior)
        events = _extract_flash_events(recording, symbols, prior)
        rows = _iter_selection_rows(runner, runner.policy, recording, events)
        tables.append(pd.DataFrame(rows, columns=_COLUMNS).assign(recording=recording.origin.name))
    table = pd.concat(tables, ignore_index=True)
    return table if len(tables) > 1 else table.drop(columns="recording")


def _iter_selection_rows(
    runner: Runner, policy: SelectionPolicy, recording: Recording, events: Events
) -> Iterator[dict[str, Any]]:
    model, numbers = runner.state.model, events.details["selection"]
    check_signal_sfreq(recording.sfreq, model.task)
    for warning in recording.notes:
        log.info("%s: %s", recording.origin.name or "the data", warning)
    pairs = zip(numbers.tolist(), events.details["flashed"].tolist(), strict=True)
    flashes = [Flash(number, tuple(text.split())) for number, text in pairs]
    groups = np.split(np.arange(len(events)), np.flatnonzero(np.diff(numbers)) + 1)
    for rows in groups:
        for row in rows:
            policy.check_flash(flashes[row])
            policy.register_flash(flashes[row])
        runner.flush_policy()
    codes = model.target.encode(events.label)
    predictions = runner.iter_predictions(RecordingSource(model, recording, events, flashes))
    for rows, prediction in zip(groups, predictions, strict=True):
        group = [flashes[row] for row in rows]
        name = _infer_attended_symbol(group, codes[rows], policy.target_code)
        label = next((symbol for symbol in prediction.probabilities if str(symbol) == name), name)
        yield vars(prediction) | {"label": label}


def _infer_attended_symbol(flashes: Sequence[Flash], codes: Indices, target_code: int) -> str:
    """Return the only symbol that is in every target flash and in no non-target flash, or ""."""
    labelled = [(set(flash.symbols), code) for flash, code in zip(flashes, codes, strict=True)]
    targets = [symbols for symbols, code in labelled if code == target_code]
    nontargets = [symbols for symbols, code in labelled if code == 1 - target_code]
    candidates = set.intersection(*targets).difference(*nontargets) if targets else set()
    if nontargets and not targets:
        log.warning("No flash of selection %d is labelled a target.", flashes[0].selection)
    return candidates.pop() if len(candidates) == 1 else ""


def _extract_flash_events(
    recording: Recording, symbols: Sequence[Any] | None, prior: CommandPrior | None
) -> Events:
    """Return the events that are flashes, after checking them against `symbols` and `prior`."""
    name, events = recording.origin.name or "The data", recording.events
    if missing := [field for field in _EVENT_FIELDS if field not in events.details]:
        raise DataError(
            f"{name} has no {' and no '.join(missing)} with its events. A flash needs both: "
            "flashed lists its symbols, separated by spaces, and selection is a number."
        )
    is_flash, numbers = events.details["flashed"] != "", events.details["selection"]
    if (is_flash & (numbers < 0)).any():
        onset = events.onset[is_flash & (numbers < 0)][0]
        raise DataError(f"{name} has a flash at {onset:.3f} s that names no selection.")
    if len(empty := np.setdiff1d(numbers[numbers >= 0], numbers[is_flash])):
        raise DataError(
            f"{name} has no flash in selection {format_list(empty)}. List each flash's symbols "
            "under flashed, or remove that selection."
        )
    flashed = {
        symbol for text in set(events.details["flashed"].tolist()) for symbol in text.split()
    }
    if absent := [
        item for item in (() if symbols is None else symbols) if str(item) not in flashed
    ]:
        raise DataError(
            f"{name} never flashes {format_list(absent)}, so that cannot be selected.",
            parameter="symbols",
        )
    if callable(prior) and hasattr(initial_prior := prior(()), "keys"):
        keys = initial_prior.keys()
        if absent := [key for key in keys if encode_labels(np.array([key]), list(flashed))[0] < 0]:
            log.warning("%s never flashes %s, which the prior names.", name, format_list(absent))
    return events[is_flash]
