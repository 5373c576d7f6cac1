"""Event codes whose meaning depends on the run or task, and must not merge into one class."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from inion.core.errors import DataError, format_list
from inion.core.recording import Events, Origin, Recording
from inion.io.events.labels import normalise_label

log = logging.getLogger("inion")

_PHYSIONET_NAME = re.compile(r"(?<![a-z0-9])S\d{3}[\\/_ -]?R(\d\d)(?!\d)[^\\/]*$", re.I)
_PHYSIONET_SFREQ, _PHYSIONET_RUNS = 160, range(3, 15)
_ONE_FIST = {"T1": "left fist", "T2": "right fist"}
_BOTH_LIMBS = {"T1": "both fists", "T2": "both feet"}
_BIDS_TASK = re.compile(r"(?:^|_)task-([a-z0-9]+)", re.I)
# Parts of a task's name that denote a phase of one experiment.
_PHASE = re.compile(
    r"(?:calib(?:ration)?|train(?:ing)?|test(?:ing)?|eval(?:uation)?|valid(?:ation)?|practice"
    r"|o(?:n|ff)line|run|block|session|part|day)\d*"
    r"|^p(?:re|ost)|p(?:re|ost)$|(?<=[a-z]{2})(?<!task)(?<!exp)(?<!cond)(?<!ment)(?<!tion)\d$"
)
_BARE_CODE = re.compile(r"(?:[a-z]|stim\w*|trig\w*|cond\w*|class|code|event|marker)?[ _/]*\d+")


def parse_physionet_run(path: str) -> int | None:
    """Return 4 for a path that ends in S001R04.edf."""
    match = _PHYSIONET_NAME.search(path)
    return int(match[1]) if match else None


def get_physionet_movements(run: int | None) -> dict[str, str]:
    """Return the movements that T1 and T2 denote in a run of PhysioNet's motor data set."""
    if run is None or run not in _PHYSIONET_RUNS:
        return {}
    return _ONE_FIST if run % 4 in (3, 0) else _BOTH_LIMBS


def add_meanings(events: Events, origin: Origin, sfreq: float) -> Events:
    """Set `Events.meaning` in a PhysioNet run, identified by its name or its rate and codes."""
    run = parse_physionet_run(origin.path)
    is_numbered = run is None and sfreq == _PHYSIONET_SFREQ and origin.run.isdecimal()
    if is_numbered and set(events.label.tolist()) == {"T0", "T1", "T2"}:
        run = int(origin.run)
    if not run or not (movements := get_physionet_movements(run)):
        return events
    mode = "executed" if run % 2 else "imagined"
    meanings = {code: f"{mode} {movement}" for code, movement in movements.items()}
    column = [meanings.get(label, "") for label in events.label.tolist()]
    return replace(events, meaning=np.array(column, dtype=str))


def check_run_meanings(recordings: Sequence[Recording]) -> None:
    """Raise if one label denotes different movements in different recordings."""
    names_by_label: dict[str, dict[str, str]] = defaultdict(dict)
    for recording in recordings:
        events = recording.events
        if events.meaning is None or events.label.dtype.kind != "U":
            continue
        pairs = set(zip(events.label.tolist(), events.meaning.tolist(), strict=True))
        meaning_counts = Counter(label for label, _ in pairs)
        for label, meaning in sorted(pairs):
            if meaning and meaning_counts[label] == 1:  # else `rename_labels` merged the codes
                names_by_label[label].setdefault(meaning, recording.origin.name)
    for label, names in names_by_label.items():
        uses = " and ".join(f"{meaning} in {name}" for meaning, name in names.items())
        if len({meaning.partition(" ")[2] for meaning in names}) > 1:
            raise DataError(
                f"The label {label} denotes {uses}. Pass only runs of one task (4, 8 and 12 are "
                "imagined left or right fist; 6, 10 and 14 both fists or both feet), or read each "
                "task with a separate `rename_labels`.",
                parameter="rename_labels",
            )
        if len(names) > 1:
            log.warning("The class %s pools %s.", label, uses)


def check_task_codes(recordings: Sequence[Recording]) -> None:
    """Raise if recordings of different BIDS tasks share a code that does not name its condition."""
    tasks_by_code: dict[str, dict[str, str]] = defaultdict(dict)
    for recording in recordings:
        events, match = recording.events, _BIDS_TASK.search(Path(recording.origin.path).name)
        if not match or events.label.dtype.kind != "U":
            continue
        task = _PHASE.sub("", match[1].casefold())
        with_duration = set(events.label[events.duration > 0].tolist())
        for label, count in Counter(events.label.tolist()).items():
            if (count > 1 or label in with_duration) and _BARE_CODE.fullmatch(
                normalise_label(label)
            ):
                tasks_by_code[normalise_label(label)].setdefault(task, f"task-{match[1]}")
    shared = {code: tasks for code, tasks in tasks_by_code.items() if len(tasks) > 1}
    if shared:
        tasks = sorted({name for names in shared.values() for name in names.values()})
        raise DataError(
            f"The event codes {format_list(sorted(shared))} occur in {' and '.join(tasks)}, and "
            "may denote different conditions in each. Pass the recordings of one task or, if the "
            "codes mean the same in all, name the conditions with `rename_labels`.",
            parameter="rename_labels",
        )
