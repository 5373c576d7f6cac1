"""The speller's trial log: an XDF stream of JSON records that qualify the session's markers.

Each record has the timestamp of its trial's onset, and updates that trial's earlier records:

- `duration`: seconds for which the stimulus ran.
- `selected`: the key that an uncued trial typed, or null once the subject has deleted it.
- `selection`: the number that the trial's flash markers carry.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from inion.core.errors import CorruptFileError
from inion.core.recording import SELF_LABELED, STIMULUS_DURATION
from inion.io.contents import Annotation
from inion.io.events.flashes import format_flash_marker, parse_marker

TRIAL_LOG_STREAM = "inion-speller-trials"


def apply_trial_log(
    annotations: list[Annotation], records: Iterable[tuple[float, str]]
) -> list[Annotation]:
    """Add stimulus durations to `annotations`, and label each uncued trial that was not deleted.

    `records` holds each record's onset, on the clock of `annotations`, and its JSON text.
    """
    trials: dict[float, dict[str, Any]] = defaultdict(dict)
    try:
        for onset, text in records:
            trials[onset] |= json.loads(text)
        by_selection = {
            trial["selection"]: trial for trial in trials.values() if "selection" in trial
        }
        return [
            _update_annotation(annotation, trials.get(annotation.onset, {}), by_selection)
            for annotation in annotations
        ]
    except (TypeError, ValueError) as error:
        message = f"The stream {TRIAL_LOG_STREAM} has an invalid record: {error}."
        raise CorruptFileError(message) from error


def _update_annotation(
    annotation: Annotation, trial: dict[str, Any], by_selection: dict[int, dict[str, Any]]
) -> Annotation:
    details = {}
    if flash := parse_marker(annotation.text)[1]:
        if (key := by_selection.get(flash.get("selection", -1), {}).get("selected")) is None:
            return annotation
        label = "target" if key in flash["flashed"].split() else "nontarget"
        text = format_flash_marker(flash["flashed"], flash["selection"], label)
        return annotation._replace(text=text, details={SELF_LABELED: True})
    if "duration" in trial:
        details[STIMULUS_DURATION] = float(trial["duration"])
        annotation = annotation._replace(duration=details[STIMULUS_DURATION], details=details)
    if trial.get("selected") is not None:
        annotation = annotation._replace(
            text=str(trial["selected"]), details=details | {SELF_LABELED: True}
        )
    return annotation
