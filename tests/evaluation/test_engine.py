import json
import subprocess
import sys
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from evaluation.factories import MEMORISER_OPTIONS, make_noise_recording, read_samples
from scipy import stats

from inion import Decoder, InionError, evaluate, simulate
from inion.core.errors import DataError
from inion.core.recording import make_array_reader
from inion.evaluation.runner.jobs import Job
from inion.io.simulation import KEYPAD
from inion.methods.base import Method

STIMULI = dict(list(KEYPAD.items())[:4])


@pytest.fixture(scope="module")
def recordings():
    return [simulate(person=k, n_blocks=4, stimuli=STIMULI, signal=0.6) for k in range(3)]


@pytest.mark.parametrize("dynamic", [False, True])
def test_fold_decisions_equal_fit_and_decide(recordings, dynamic):
    options = {"method": "etrca", "window": 0.4, "dynamic": dynamic}
    decisions = evaluate(recordings[0], **options, split="block", test=4).decisions
    (planned,) = Decoder(**options).plan(recordings[0]).recordings
    train, test = (replace(planned, events=planned.events[rows]) for rows in np.s_[:12, 12:])
    expected = Decoder(**options).fit(train).decide(test)
    columns = ["onset", "label", "predicted", "confidence", "seconds"]
    pd.testing.assert_frame_equal(decisions[columns], expected[columns], check_dtype=False)


def test_every_setting_is_scored_on_same_trials_or_skipped(recordings, tmp_path):
    options = {"method": "fbcca,etrca", "window": [0.3, 0.6], "calibration": [1, 3]}
    evaluation = evaluate(recordings, stimuli=STIMULI, **options)
    evaluation.save_json(tmp_path / "e.json")
    saved = json.loads((tmp_path / "e.json").read_text())
    assert len(saved["results"]) == 3 * 2 * (2 + 1)
    assert {row["n_trials"] for row in saved["results"]} == {16}
    assert {(row["method"], row["calibration"]) for row in saved["skipped"]} == {("etrca", 1)}
    assert saved["folds"][0]["train"][0]["blocks"] == ["2"]
    assert saved["folds"][0]["test"][0]["onsets"] == [pytest.approx([2, 7.4], abs=0.01)]
    assert {"inion", "numpy"} <= set(saved["versions"])
    assert "etrca cannot fit on 1 block" in str(evaluation)
    assert evaluation.conclusion.startswith("Use etrca")


def test_options_accept_tables_and_arrays(recordings):
    table = pd.DataFrame(
        [{"label": label, **vars(stimulus)} for label, stimulus in STIMULI.items()]
    )
    evaluation = evaluate(recordings[0], stimuli=table, method=np.array(["fbcca"]))
    expected = evaluate(recordings[0], stimuli=STIMULI, method="fbcca")
    pd.testing.assert_frame_equal(evaluation.decisions, expected.decisions)


def test_intervals_are_over_subjects_after_averaging_seeds(fits):
    evaluation = evaluate(
        [make_noise_recording(k, subject=str(k)) for k in range(5)],
        **MEMORISER_OPTIONS,
        random_state=[0, 1],
    )
    scores = evaluation.results.groupby("subject")["accuracy"].mean()
    low, high = stats.t.interval(0.95, 4, scores.mean(), scores.sem())
    assert evaluation.summary[["accuracy_low", "accuracy_high"]].iloc[0].tolist() == pytest.approx(
        [low, high]
    )
    assert {fit.method.random_state for fit in fits} == {0, 1}


def test_perfect_accuracy_on_few_trials_has_wilson_interval():
    row = evaluate(simulate(n_blocks=3, stimuli=STIMULI, signal=5), method="etrca").summary.iloc[0]
    expected = stats.binomtest(6, 6).proportion_ci(method="wilson").low  # folds share trials
    assert (row["accuracy"], row["accuracy_low"]) == (1, pytest.approx(expected))
    assert row["itr_low"] < row["itr"]


def test_variants_have_separate_settings(fits):
    variants = {"memoriser": {}, "contrary": {"method": "memoriser", "settings": {"shift": 1}}}
    evaluation = evaluate(make_noise_recording(), **MEMORISER_OPTIONS | {"method": variants})
    assert evaluation.summary["accuracy"].sum() == pytest.approx(1)


def test_shorter_state_windows_cover_same_signal(fits):
    recording = make_noise_recording(labels="abab", spacing=4, duration=4)
    evaluation = evaluate(recording, **MEMORISER_OPTIONS | {"paradigm": "state", "window": [1, 2]})
    assert evaluation.summary["n_trials"].tolist() == [16, 8]


def test_undecided_trial_counts_as_miss(fits):
    recording = make_noise_recording(spacing=3)
    samples = read_samples(recording)
    samples[:, recording.events.sample[7] + 5] = np.nan
    evaluation = evaluate(replace(recording, read=make_array_reader(samples)), **MEMORISER_OPTIONS)
    assert evaluation.results[["n_trials", "n_undecoded"]].iloc[0].tolist() == [40, 1]
    is_correct = evaluation.decisions["label"] == evaluation.decisions["predicted"]
    assert evaluation.summary[["accuracy", "coverage"]].iloc[0].tolist() == [
        is_correct.mean(),
        39 / 40,
    ]
    assert evaluation.decisions["predicted"][7] == ""


def test_subjects_with_other_channels_or_no_trials_are_tolerated(fits):
    recordings = [make_noise_recording(k, subject=str(k)) for k in range(4)]
    recordings[1] = replace(recordings[1], ch_names=("C3", "Cz", "C4", "Oz"))
    recordings[2] = replace(recordings[2], events=recordings[2].events[:0])
    evaluation = evaluate(recordings, **MEMORISER_OPTIONS, split="subject")
    assert evaluation.results["subject"].tolist() == ["0", "1", "3"]


def test_too_few_trials_in_every_fold_raises():
    with pytest.raises(InionError, match="Too few trials"):
        evaluate(simulate(n_blocks=2, stimuli=STIMULI), method="etrca")


def test_interrupted_run_resumes_and_clears_cache(fits, monkeypatch, cache_directory):
    def run_or_interrupt(job, run=Job.run_fit):
        if len(fits) == 3:
            raise KeyboardInterrupt
        return run(job)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Job, "run_fit", run_or_interrupt)
        evaluate(make_noise_recording(), **MEMORISER_OPTIONS)
    next(cache_directory.iterdir()).write_bytes(b"corrupt")
    resumed = evaluate(make_noise_recording(), **MEMORISER_OPTIONS)
    assert len(fits) == 3 + 3
    assert not list(cache_directory.iterdir())
    pd.testing.assert_frame_equal(
        resumed.results, evaluate(make_noise_recording(), **MEMORISER_OPTIONS).results
    )


@pytest.mark.parametrize(
    ("recording", "options", "n_fits"),
    [
        (make_noise_recording(name="renamed"), {}, 0),
        (make_noise_recording(), {"random_state": [0, 1]}, 5),
        (make_noise_recording(), {"settings": {"shift": 1}}, 5),
        (make_noise_recording(1, name="noise-0"), {}, 5),
        (make_noise_recording(labels="ba" * 20), {}, 5),
    ],
)
def test_cache_is_reused_only_for_identical_jobs(fits, tmp_path, recording, options, n_fits):
    evaluate(make_noise_recording(), **MEMORISER_OPTIONS, cache=tmp_path)
    evaluate(recording, **MEMORISER_OPTIONS | options, cache=tmp_path)
    assert len(fits) == 5 + n_fits


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_parallel_results_equal_serial_results(recordings, backend):
    serial = evaluate(recordings, method="etrca", n_jobs=1)
    with joblib.parallel_config(backend):
        parallel = evaluate(recordings, method="etrca", n_jobs=2)
    pd.testing.assert_frame_equal(serial.results, parallel.results)


def test_classical_methods_do_not_import_torch(tmp_path):
    script = (
        "import sys, inion; "
        "inion.evaluate(inion.simulate(), method='etrca', cache='c').save_report('r.html'); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_etrca_accuracy_on_real_keypad(data):
    evaluation = evaluate(data / "ssvep-keypad", method="etrca", window=0.3, trial_end=1.135)
    assert (evaluation.n_subjects, len(evaluation.folds)) == (7, 35)
    assert evaluation.summary["accuracy"].item() >= 0.8


def test_user_method_runs_in_worker_processes():
    class AmplitudeMethod(Method):
        def learn(self, X, y, people):
            self.levels_ = np.array([X[y == code].std() for code in np.unique(y)])

        def scores(self, X):
            return -abs(X.std(axis=(1, 2))[:, None] - self.levels_)

    X = np.random.default_rng(0).normal(size=(40, 2, 64)) * np.tile([10, 30], 20)[:, None, None]
    layout = {"sfreq": 64, "ch_names": ["C3", "C4"], "paradigm": "mi"}
    evaluation = evaluate(X, ["a", "b"] * 20, method=AmplitudeMethod, n_jobs=2, folds=2, **layout)
    assert evaluation.summary.set_index("method")["accuracy"].to_dict() == {"AmplitudeMethod": 1}


def test_error_of_worker_keeps_type_and_parameter():
    X = np.random.default_rng(0).normal(size=(20, 2, 128))
    options = {"sfreq": 64, "ch_names": ["C3", "C4"], "paradigm": "mi", "tmin": 0, "window": 1}
    with pytest.raises(DataError, match=r"^riemann: .* continuous recordings") as caught:
        evaluate(
            X, ["a", "b"] * 10, method="riemann", self_paced=True, folds=2, n_jobs=2, **options
        )
    assert caught.value.parameter == "self_paced"
