"""Subject summaries that a response model stores, to serve as a prior for other subjects."""

import numpy as np

from inion.core.fingerprints import compute_fingerprints
from inion.core.recording import Array
from inion.methods.linalg import compute_gram, compute_principal_axes
from inion.methods.vep.response.estimation import concatenate_classes
from inion.paradigms.task import Task
from inion.preprocessing.filters import resample_signal

_MAX_SOURCES = 24  # principal time courses, independent of the subject count
_N_FINGERPRINTS = 256  # trial fingerprints stored per subject


def summarise_subject(templates: Array, X: Array) -> dict[str, np.ndarray]:
    """Return the two leading time courses `(2, n_classes·n_times)` and fingerprints of `X`."""
    sources = concatenate_classes(templates[:, :2]) / (templates[:, 0].std() + 1e-30)
    return {"sources": sources.astype("f4"), "marks": _hash_trials(X)[:_N_FINGERPRINTS]}


def collect_other_subject_sources(
    summaries: tuple[dict[str, np.ndarray], ...], X: Array, n_classes: int
) -> Array:
    """Return sources `(n_classes, n_times, n_sources)` of the subjects with no trials in `X`.

    A prior derived from the trials that it is then fitted to would treat their noise as signal.
    """
    fingerprints = _hash_trials(X)
    overlaps = [np.isin(subject["marks"], fingerprints).sum() > 1 for subject in summaries]
    rows = np.concatenate(
        [
            summary["sources"] * (not is_overlapping)
            for summary, is_overlapping in zip(summaries, overlaps, strict=True)
        ]
    )
    principal = compute_principal_axes(compute_gram(rows))[:_MAX_SOURCES] @ rows
    return principal.T.reshape(n_classes, -1, len(principal)).astype(float)


def _hash_trials(X: Array) -> np.ndarray:
    return compute_fingerprints(X[:, :8]) if len(X) else np.empty(0, np.uint64)


def map_sources_to_task(
    sources: Array, source_task: Task, order: int, task: Task, t: Array
) -> Array:
    """Map `sources` to the classes of `task` and the times `t`, with zeros where undefined.

    `order` is the VAR order of the model that was fitted on `source_task`.
    """
    sources = resample_signal(sources.mT, source_task.sfreq, task.sfreq).mT
    indices = np.rint((t - (source_task.first + order) / source_task.sfreq) * task.sfreq).astype(
        int
    )
    in_range = (indices >= 0) & (indices < sources.shape[1])
    mapped = np.zeros((task.n_commands, len(indices), sources.shape[-1]))
    for code, stimulus in enumerate(task.stimuli):
        if stimulus in source_task.stimuli:
            mapped[code, in_range] = sources[source_task.stimuli.index(stimulus), indices[in_range]]
    return mapped
