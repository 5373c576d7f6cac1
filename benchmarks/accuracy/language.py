"""Time saved by the language prior, typing English sentences with held-out real trials.

Each key of a sentence is decoded from the next held-out trial, whose true class represents that
key; the other keys are assigned to the other classes at random. The prior sees the correct text so
far. No error is corrected, so time and accuracy are separate metrics.
"""

from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np

import inion
from benchmarks.accuracy.erp import SELECTION_FLASHES, read_letter_runs
from benchmarks.accuracy.trials import select_trials
from benchmarks.harness.context import Context
from benchmarks.harness.metrics import Rows, make_percentage, make_rate
from inion.core.recording import Recording
from inion.methods.validation.stopping import GAZE_SHIFT_SECONDS
from inion.pipeline.policies.cued import FixedLengthPolicy
from inion.pipeline.policies.selection import DEFAULT_SELECTION_THRESHOLD, SelectionPolicy
from inion.pipeline.posterior import Posterior
from inion.pipeline.prediction import Flash, Rejection, Trial
from inion.pipeline.runner import Runner
from inion.pipeline.window_source import RecordingSource
from inion.speller.language import TextEntry

LETTERS = [*ascii_lowercase, "space", "period", "delete"]
SUGGESTIONS = ["word1", "word2", "word3"]
CONDITIONS = {  # (use_prior, use_suggestions)
    "no prior": (False, False),
    "prior": (True, False),
    "prior and three suggested words": (True, True),
}
METRICS = (
    make_percentage("Keys right"),
    make_rate("Time a character", "s"),
    make_rate("With gaze shifts", "s"),
)


class Subject(NamedTuple):
    classes: Sequence[Any]
    labels: Sequence[Any]  # of the held-out trials
    decode_trial: Callable[[int, Any], tuple[Any, float]]  # (index, prior) -> class, seconds


def prepare_ssvep_subject(context: Context, train: Any, test: list[Recording]) -> Subject:
    stimuli = context.get_stimuli_path("ssvep-speller")
    decoder = inion.Decoder("ssvep", stimuli=stimuli, window=1.0, dynamic=True).fit(train)
    task = decoder.model_.task
    sfreq, ch_names = test[0].sfreq, test[0].ch_names
    start, stop = task.get_sample_range(sfreq)
    # As rows of an array, trials are decoded independently of each other.
    layout = {"sfreq": sfreq, "ch_names": ch_names, "start": start / sfreq}
    trials = [
        run.read(range(len(ch_names)), sample + start, sample + stop)
        for run in test
        for sample in run.events.sample
    ]

    def decode_trial(index: int, prior: Any) -> tuple[Any, float]:
        (row,) = decoder.decide(trials[index][None], prior=prior, **layout).itertuples()
        if row.reason:
            return None, task.tmin + task.window
        return row.predicted, task.tmin + row.seconds

    labels = np.concatenate([run.events.label for run in test])
    return Subject(decoder.model_.labels, labels, decode_trial)


class PosteriorCollector(FixedLengthPolicy):
    """Keeps each trial's posterior, even a withheld one, so that a policy can replay it."""

    def __init__(self) -> None:
        self.results: list[Posterior | Rejection] = []

    def decide_trial(self, trial: Trial, posterior: Posterior, model: Any) -> list[Any]:
        self.results.append(posterior._replace(rejection=None))
        return []

    def reject_trial(self, trial: Trial, rejection: Rejection) -> list[Any]:
        self.results.append(rejection)
        return []


def prepare_erp_subject(train: Recording, test: Recording, threshold: float) -> Subject:
    """`threshold` applies only with a prior. Flashes are scored once, in the order recorded."""
    decoder = inion.Decoder("erp").fit(train)
    model, events = decoder.model_, test.events
    runner = Runner(model, policy=(collector := PosteriorCollector()))
    list(runner.iter_predictions(RecordingSource(model, test, events)))
    groups = [tuple(text.split()) for text in events.details["flashed"]]
    symbols = sorted({symbol for group in groups for symbol in group})
    selections = np.arange(len(events)).reshape(-1, SELECTION_FLASHES)

    def decode_trial(index: int, prior: Any) -> tuple[Any, float]:
        policy = SelectionPolicy(
            model, threshold if prior else DEFAULT_SELECTION_THRESHOLD, symbols, prior
        )
        for row in selections[index]:
            flash, onset, result = Flash(0, groups[row]), events.onset[row], collector.results[row]
            trial = Trial(onset, onset, flash=flash)
            policy.register_flash(flash)
            if isinstance(result, Rejection):
                predictions = policy.reject_trial(trial, result)
            else:
                predictions = policy.decide_trial(trial, result, model)
            if predictions:
                break
        (prediction,) = predictions or policy.flush_predictions()
        return prediction.predicted, prediction.seconds

    labels = np.repeat(decoder.select(test, adapt=False)["label"].to_numpy(), 3)
    return Subject(symbols, labels, decode_trial)


def simulate_typing(
    subject: Subject, sentences: list[str], use_prior: bool, use_suggestions: bool
) -> list[float]:
    """Return the values of `METRICS`."""
    keyboard = LETTERS + SUGGESTIONS * use_suggestions
    keyboard += map(str, range(len(subject.classes) - len(keyboard)))
    entry, rng = TextEntry(keyboard), np.random.default_rng(0)
    trial_indices, outcomes = cycle(rng.permutation(len(subject.labels))), []
    for sentence in sentences:
        keys = entry.keys_for(sentence)
        for position, key in enumerate(keys):
            label = subject.labels[index := next(trial_indices)]
            other_keys = iter(rng.permutation([other for other in keyboard if other != key]))
            key_prior = entry.prior(keys[:position])
            prior = {c: key_prior[key if c == label else next(other_keys)] for c in subject.classes}
            get_prior = (lambda _, prior=prior: prior) if use_prior else None
            predicted, seconds = subject.decode_trial(index, get_prior)
            outcomes.append((predicted == label, seconds))
    correct, seconds = np.transpose(outcomes)
    n_characters = sum(map(len, sentences))
    return [
        correct.mean(),
        seconds.sum() / n_characters,
        (seconds + GAZE_SHIFT_SECONDS).sum() / n_characters,
    ]


def score_conditions(context: Context, title: str, subjects: list[Subject], path: str) -> Rows:
    source = Path(path) if path else Path(__file__).with_name("sentences.txt")
    sentences = context.limit_items(source.read_text(encoding="utf-8").splitlines())
    for name, condition in CONDITIONS.items():
        results = [simulate_typing(subject, sentences, *condition) for subject in subjects]
        yield f"{title}: {name}", dict(zip(METRICS, np.transpose(results), strict=True))


def measure_erp(context: Context, sentences: str = "") -> Rows:
    """Calibrate on run 1. `sentences` is a file with one a line, in letters and spaces."""
    for title, threshold in context.limit_items(
        [("P300", DEFAULT_SELECTION_THRESHOLD), ("P300, stopping at 0.8", 0.8)]
    ):
        subjects = [prepare_erp_subject(*runs, threshold) for runs in read_letter_runs(context)]
        yield from score_conditions(context, title, subjects, sentences)


def measure_ssvep(context: Context, sentences: str = "") -> Rows:
    """Calibrate on four blocks, and replay the other six."""
    directory = context.data_directory / "ssvep-speller"
    (epochs,) = inion.read(directory / "dry-cap_epo.fif")
    train_mask = np.isin(epochs.events.block, np.unique(epochs.events.block)[:4])
    runs = inion.read(directory / "cyton-blue-yellow")
    splits = {
        "SSVEP, dry cap": [[select_trials(epochs, mask)] for mask in (train_mask, ~train_mask)],
        "SSVEP, Cyton with a weak response": [runs[:2], runs[2:]],
    }
    for title, split in context.limit_items(splits.items()):
        yield from score_conditions(
            context, title, [prepare_ssvep_subject(context, *split)], sentences
        )
