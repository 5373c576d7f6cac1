"""Metrics beyond single trials: self-paced commands, and a speller's selections."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from inion.core.errors import DataError
from inion.core.recording import Array
from inion.estimators.decoder import Decoder
from inion.evaluation.protocol.trial_set import RecordingSubset
from inion.methods.targets import encode_labels
from inion.pipeline.policies.self_paced import SELF_PACED_STEP_SECONDS
from inion.pipeline.recording_decoding import decode_recording
from inion.pipeline.runner import Runner
from inion.pipeline.selection_table import has_selections
from inion.preprocessing.windowing import make_sliding_events

# A command responds to a cue if it comes within this range after the cue.
_MIN_RESPONSE_SECONDS = 1.0
_MAX_RESPONSE_SECONDS = 7.0


def score_commands(
    decoder: Decoder, subjects: Sequence[Sequence[RecordingSubset]], false_per_minute: float | None
) -> dict[str, Array]:
    """Return metric columns for the test recordings of `subjects`; empty if none apply.

    A row is a cue if `false_per_minute` is set, and otherwise a speller selection.
    """
    recordings = [subset.recording for subsets in subjects for subset in subsets]
    if false_per_minute:
        tables = [_score_self_paced(decoder, subsets, false_per_minute) for subsets in subjects]
    elif has_selections(decoder.model_, recordings):
        tables = [_score_selections(decoder, subsets) for subsets in subjects]
    else:
        return {}
    return {name: column.to_numpy(float) for name, column in pd.concat(tables).items()}


def _score_selections(decoder: Decoder, subsets: Sequence[RecordingSubset]) -> pd.DataFrame:
    """Return one row per selection of one subject whose target symbol the labels identify."""
    table = decoder.select([subset.recording for subset in subsets])
    table = table[table["label"] != ""]
    columns = {
        "row": subsets[0].rows[0],
        "selected": table["label"] == table["predicted"],
        "n_flashes": table["n_flashes"],
        "selection_seconds": table["seconds"],
    }
    return pd.DataFrame(columns)


def _score_self_paced(
    decoder: Decoder, subsets: Sequence[RecordingSubset], false_per_minute: float
) -> pd.DataFrame:
    """Return one row per cue of one subject. The decoder receives the signal without the cues."""
    if any(subset.recording.epoched for subset in subsets):
        raise DataError(
            "`self_paced=True` needs continuous recordings, but the data is epoched.",
            parameter="self_paced",
        )
    options = {"every": SELF_PACED_STEP_SECONDS, "false_per_minute": false_per_minute}
    runner = Runner.from_recording(decoder.model_, subsets[0].recording, decoder.adapt, **options)
    return pd.DataFrame([cue for subset in subsets for cue in _score_cues(runner, subset)])


def _score_cues(runner: Runner, subset: RecordingSubset) -> list[dict[str, float]]:
    model, recording, cues = runner.state.model, subset.recording, subset.recording.events
    intervals = np.append(np.diff(cues.onset), cues.duration[-1] or np.inf)
    starts = cues.onset + min(_MIN_RESPONSE_SECONDS, np.median(intervals) / 4)
    end_time = recording.segment_onsets[-1] + np.ptp(recording.segments[-1]) / recording.sfreq
    ends = np.append(starts[1:], min(cues.onset[-1] + intervals[-1], end_time))
    ends = np.minimum(ends, cues.onset + _MAX_RESPONSE_SECONDS)
    sample_range = model.task.get_sample_range(recording.sfreq)
    windows = make_sliding_events(recording, sample_range, SELF_PACED_STEP_SECONDS)
    window_starts, window_stops = windows.onset + np.divide(sample_range, recording.sfreq)[:, None]
    windows = windows[
        (window_starts >= cues.onset[0]) & (window_stops <= ends[-1])
    ]  # excludes training trials
    commands = decode_recording(runner, recording, windows).to_command_frame()
    times = commands["onset"].to_numpy()
    predicted = encode_labels(commands["predicted"].to_numpy(), model.labels)
    rows, y_true = [], encode_labels(cues.label, model.labels)
    for row, onset, start, end, code in zip(
        subset.rows, cues.onset, starts, ends, y_true, strict=True
    ):
        responses = np.flatnonzero((start <= times) & (times < end))
        if code >= model.task.n_commands:
            rows.append({"row": row, "n_false": len(responses), "rest_minutes": (end - start) / 60})
        elif len(responses) and predicted[responses[0]] == code:
            delay, repeats = times[responses[0]] - onset, float(len(responses) > 1)
            rows.append({"row": row, "hits": 1, "wrong": 0, "delay": delay, "repeats": repeats})
        else:
            rows.append({"row": row, "hits": 0, "wrong": float(len(responses) > 0)})
    return rows
