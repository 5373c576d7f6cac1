"""pyRiemann pipelines: a tuned one for accuracy, and an untuned one for speed."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from pyriemann.estimation import Covariances, XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from scipy import signal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from inion.core.recording import Recording
from inion.paradigms.task import Task

RESTING_BANDS = tuple(pairwise((1, 4, 8, 10, 13, 20, 30, 45)))
C_GRID = [0.001, 0.01, 0.1, 1, 10]
UNTUNED_BANDS = {
    "mi": [(8, 13), (13, 26)],
    "erp": [(1, 20)],
    "state": [(1, 4), (4, 8), (8, 13), (13, 30)],
}


def apply_bandpass(X: np.ndarray, band: Sequence[float], sfreq: float) -> np.ndarray:
    edges = band[0], min(band[1], 0.45 * sfreq)
    sos = signal.butter(4, edges, "bandpass", fs=sfreq, output="sos")
    # Narrow bands have long impulse responses, so the default padding is too short.
    return signal.sosfiltfilt(sos, X, padlen=min(X.shape[-1] - 1, 512))


def build_band_pipeline(band: Sequence[float], sfreq: float) -> Pipeline:
    bandpass = FunctionTransformer(apply_bandpass, kw_args={"band": band, "sfreq": sfreq})
    return make_pipeline(bandpass, Covariances("oas"), TangentSpace())


def build_tuned_method(task: Task) -> dict[str, object]:
    """Return a method for `evaluate` that tunes C, and xDAWN's size, on each training set."""
    classifier = LogisticRegression(class_weight="balanced", max_iter=1000)
    if task.paradigm.phase_locked and not task.stimuli:
        pipeline = make_pipeline(XdawnCovariances(estimator="oas"), TangentSpace(), classifier)
        grid = {"xdawncovariances__nfilter": [2, 4], "logisticregression__C": C_GRID[1:]}
        search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=4)
        return {"method": search, "band": task.paradigm.band}
    bands = task.paradigm.presets.get("riemann", {}).get("bands", RESTING_BANDS)
    # For SSVEP, narrow bands at the harmonics score higher than the bands of `riemann`.
    harmonics = [order * stimulus.frequency for stimulus in task.stimuli for order in (1, 2)]
    bands = [(frequency - 1, frequency + 1) for frequency in harmonics] or bands
    pipelines = [build_band_pipeline(b, task.sfreq) for b in bands if b[0] < 0.4 * task.sfreq]
    search = GridSearchCV(classifier, {"C": C_GRID}, scoring="neg_log_loss", cv=4)
    return {"method": make_pipeline(make_union(*pipelines), search)}


def extract_windows(recordings: list[Recording], task: Task) -> np.ndarray:
    """Filter each contiguous segment, and return `(n_bands, n_trials, n_channels, n_window)`."""
    start, stop = task.first + task.n_lead, task.first + task.n_times
    trials = []
    for recording in recordings:
        channels = [recording.ch_names.index(name) for name in task.ch_names]
        filters = [
            signal.butter(4, band, "bandpass", fs=recording.sfreq, output="sos")
            for band in UNTUNED_BANDS[task.paradigm.name]
        ]
        for index in np.unique(recording.events.segment_index):
            first, last = recording.segments[index]
            samples = recording.read(channels, first, last)
            bands = np.stack([signal.sosfiltfilt(sos, samples) for sos in filters])
            events = recording.events.sample[recording.events.segment_index == index] - first
            trials += [bands[..., event + start : event + stop] for event in events]
    return np.stack(trials, axis=1)


def predict_untuned(train: np.ndarray, y: np.ndarray, test: np.ndarray, is_erp: bool) -> np.ndarray:
    """Return the probabilities of a logistic regression on all bands' tangent vectors."""
    train_features, test_features = [], []
    for train_band, test_band in zip(train, test, strict=True):
        estimator = XdawnCovariances(4, estimator="oas") if is_erp else Covariances("oas")
        space = TangentSpace()
        train_features.append(space.fit_transform(estimator.fit_transform(train_band, y)))
        test_features.append(space.transform(estimator.transform(test_band)))
    classifier = LogisticRegression(max_iter=1000).fit(np.hstack(train_features), y)
    return classifier.predict_proba(np.hstack(test_features))
