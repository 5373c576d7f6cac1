"""Labels, arrays and recordings in the formats that users and their tools provide."""

import subprocess
import sys
from dataclasses import replace

import mne
import numpy as np
import pandas as pd
import pytest
from simulated import (
    CHANNELS,
    FOUR_KEYS,
    LAYOUT,
    as_arrays,
    compute_decision_accuracy,
    simulate_ssvep_arrays,
)
from sklearn.model_selection import cross_val_predict

import inion
from inion.core.recording import build_continuous_recording
from inion.io.stimulus_table import read_stimuli


def make_decoder(**options):
    return inion.Decoder(**{"method": "etrca", "window": 0.5} | options)


def make_annotated_recording(recording, labels, durations):
    samples = recording.read(range(len(recording.ch_names)), 0, recording.n_times)
    onsets = np.cumsum([0, *durations])[:-1]
    layout = (recording.sfreq, recording.ch_names)
    return build_continuous_recording(samples, *layout, labels, onsets, durations)


@pytest.fixture(scope="module")
def noise_recording():
    samples = np.random.default_rng(0).normal(size=(1, 60_000))
    return build_continuous_recording(samples, 100, ["C3"])


@pytest.mark.parametrize("with_table", [False, True])
@pytest.mark.parametrize("names", [("a", "A", "b", "B"), ("1", "01", "1.0", "2")])
def test_labels_differing_only_in_spelling_stay_distinct(names, with_table):
    X, y = simulate_ssvep_arrays(signal=3)
    renamed = dict(zip(FOUR_KEYS, names, strict=True))
    stimuli = {renamed[key]: FOUR_KEYS[key] for key in FOUR_KEYS} if with_table else None
    y = [renamed[label] for label in y]
    decoder = make_decoder(stimuli=stimuli).fit(X, y, **LAYOUT)
    assert decoder.predict(X).tolist() == y
    subset_decoder = make_decoder().fit(X, y, labels=[names[0], names[3]], **LAYOUT)
    assert set(subset_decoder.classes_) == {names[0], names[3]}


def test_array_inherits_start_time_of_training_epochs():
    X, y = simulate_ssvep_arrays()
    info = mne.create_info(list(CHANNELS), 256, "eeg")
    padded = np.concatenate([X[..., -51:], X], axis=-1)
    epochs = mne.EpochsArray(padded * 1e-6, info, tmin=-51 / 256, verbose="error")
    decoder = make_decoder().fit(epochs, y)
    assert np.allclose(decoder.predict_proba(padded), decoder.predict_proba(epochs))
    assert np.allclose(decoder.predict_proba(padded.tolist()), decoder.predict_proba(epochs))


def test_array_may_include_non_eeg_channels():
    X, y = simulate_ssvep_arrays(signal=3)
    decoder = make_decoder().fit(X, y, sfreq=256, ch_names=["EOG", *CHANNELS[1:]])
    assert len(decoder.model_.task.ch_names) == 7
    assert decoder.score(X, y) == 1


def test_sklearn_encoded_labels_match_stimuli():
    X, y = simulate_ssvep_arrays(signal=3)
    decoder = make_decoder(method="response", stimuli=FOUR_KEYS, **LAYOUT)
    probabilities = cross_val_predict(decoder, X, y, cv=2, method="predict_proba")
    assert (np.unique(y)[probabilities.argmax(axis=1)] == y).all()
    unsorted = make_decoder(stimuli=dict(reversed(FOUR_KEYS.items())), **LAYOUT)
    probabilities = cross_val_predict(unsorted, X, y, cv=2, method="predict_proba")
    assert (np.unique(y)[probabilities.argmax(axis=1)] == y).all()


@pytest.mark.parametrize(
    "order", [["13", "17", "7", "9"], ["7", "9", "13", "17"], ["9", "17", "7", "13"]]
)
def test_numbered_labels_match_stimuli_in_text_numeric_or_row_order(order):
    table = {label: inion.Stimulus(float(label)) for label in ("9", "17", "7", "13")}
    X, y = as_arrays(inion.simulate(stimuli=table, n_blocks=3, ch_names=LAYOUT["ch_names"]), 1.0)
    codes = [order.index(label) for label in y]
    plan = inion.Decoder(stimuli=table, **LAYOUT).plan(X, codes)
    assert [order[code] for code in plan.labels] == ["7", "9", "13", "17"]


@pytest.mark.parametrize(("paradigm", "window"), [("mi", None), ("mi", 3.0), ("ssvep", 3.0)])
def test_trials_cut_to_task_interval_need_no_tmin(paradigm, window):
    X = np.random.default_rng(0).normal(size=(8, 3, 3 * 128 + 1))
    decoder = inion.Decoder(paradigm, "riemann", window=window, sfreq=128)
    task = decoder.plan(X, [0, 1] * 4).task
    assert (task.tmin, task.window) == pytest.approx((0, 3), abs=0.01)


@pytest.mark.parametrize("invalid_label", [None, np.nan, b"a"])
def test_missing_label_raises(invalid_label):
    X, y = simulate_ssvep_arrays()
    with pytest.raises(inion.InionError, match="text or a number"):
        make_decoder().fit(X, np.array([invalid_label, *y[1:]], dtype=object), **LAYOUT)


@pytest.mark.parametrize(
    "option",
    [{"window": "1"}, {"idle": ["a"]}, {"settings": 3}, {"random_state": np.random.default_rng(0)}],
)
def test_option_of_wrong_type_raises(option):
    with pytest.raises(inion.InionError, match=f"{next(iter(option))}`? is"):
        make_decoder(**option).fit(*simulate_ssvep_arrays(), **LAYOUT)


def test_score_requires_one_label_per_trial():
    X, y = simulate_ssvep_arrays()
    decoder = make_decoder().fit(X, y, **LAYOUT)
    for labels in (None, y[:3]):
        with pytest.raises(inion.InionError, match="one label per trial"):
            decoder.score(X, labels)


def test_stimuli_accept_columns_records_and_series():
    table = pd.DataFrame({"label": ["a", "b"], "frequency": [9, 11]})
    for form in (table.to_dict("list"), table.to_dict("records"), pd.Series({"a": 9, "b": 11})):
        assert read_stimuli(form) == read_stimuli(table)


def test_insufficient_sampling_rate_raises():
    X, y = simulate_ssvep_arrays()
    decoder = make_decoder().fit(X, y, **LAYOUT)
    with pytest.raises(inion.InionError, match="too slow"):
        decoder.predict(X[..., ::8], sfreq=32)
    with pytest.raises(inion.InionError, match="too slow"):
        inion.LiveDecoder(decoder, sfreq=32, ch_names=CHANNELS)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_overflowing_trial_is_rejected():
    X, y = simulate_ssvep_arrays()
    decoder = make_decoder(method="response", stimuli=FOUR_KEYS).fit(X, y, **LAYOUT)
    table = decoder.decide(np.stack([X[0], X[1] * 1e300]))
    assert (table["predicted"] == "").tolist() == [False, True]
    assert "too large" in table["reason"][1]


def test_error_names_flat_recording():
    X, y = simulate_ssvep_arrays()
    with pytest.raises(inion.InionError, match="Every channel of the array is flat"):
        make_decoder().fit(X * 0, y, **LAYOUT)


def test_unreadable_directory_raises(tmp_path, monkeypatch):
    def raise_permission_error(path):
        raise PermissionError(13, "Permission denied", str(path))

    with monkeypatch.context() as patch, pytest.raises(inion.InionError, match="permissions"):
        patch.setattr("os.scandir", raise_permission_error)
        inion.read(tmp_path)


def test_rare_stages_and_non_stage_annotations_are_dropped(noise_recording):
    labels = ["W", "N1", "N2", "REM", "Apnea", "W"]
    decoder = inion.Decoder("sleep").fit(
        make_annotated_recording(noise_recording, labels, [120, 20, 180, 40, 90, 120])
    )
    assert decoder.classes_.tolist() == ["N2", "W"]
    unscored = decoder.decide(make_annotated_recording(noise_recording, ["Lights off"], [0]))
    assert unscored["onset"].tolist() == list(range(0, 600, 30))


def test_error_names_class_without_trials(noise_recording):
    with pytest.raises(inion.InionError, match=r"task has 0.*shorten `window`"):
        inion.Decoder("state").fit(
            make_annotated_recording(noise_recording, ["rest", "task"], [60, 2])
        )


def test_population_model_transfers_to_other_sampling_rate():
    population = inion.Decoder("mi").fit([inion.simulate("mi", 2, subject) for subject in (1, 2)])
    recording = inion.simulate("mi", 4, signal=3)
    recording = replace(recording, sfreq=recording.sfreq * 0.98)
    decoder = inion.Decoder("mi", pretrained=population).fit(recording)
    assert decoder.model_.task == population.model_.task
    assert compute_decision_accuracy(decoder.decide(recording)) > 0.7


def test_save_accepts_long_name_and_does_not_overwrite_recording(tmp_path):
    decoder = make_decoder().fit(*simulate_ssvep_arrays(), **LAYOUT)
    decoder.save(tmp_path / f"{'a' * 245}.inion")
    (tmp_path / "night.edf").write_text("precious")
    with pytest.raises(inion.InionError, match="destroy"):
        decoder.save(tmp_path / "night.edf")


def test_missing_pytorch_error_names_extra():
    code = "import sys; sys.modules['torch'] = None; import inion; inion.embed"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stderr.strip().endswith('pip install ".[train]"')


@pytest.mark.parametrize("start", [-0.2, 0.0])
def test_epochs_may_have_less_filter_padding_than_training_data(start):
    decoder, recording = (
        inion.Decoder("erp").fit(inion.simulate("erp", 4)),
        inion.simulate("erp", seed=1),
    )
    samples, events = recording.read(range(8), 0, recording.n_times), recording.events.sample
    X = np.stack([samples[:, sample + round(256 * start) : sample + 205] for sample in events])
    actual, expected = decoder.predict_proba(X, start=start), decoder.predict_proba(recording)
    assert np.corrcoef(actual[:, 1], expected[:, 1])[0, 1] > 0.95
    with pytest.raises(inion.InionError, match="Give `start`"):
        decoder.predict(X)
    with pytest.raises(inion.InionError, match=r"reads from 0\.000 to 0\.801 s"):
        decoder.predict(X, start=0.1)


@pytest.mark.parametrize("bands", [[(12, 8)], [(0, 4)], [(200, 300)], "alpha", [8, 12], 8])
def test_invalid_bands_error_shows_example(bands):
    with pytest.raises(inion.InionError, match=r"such as \[\[8, 12\]"):
        inion.Decoder("mi", "riemann", settings={"bands": bands}).fit(inion.simulate("mi", 1))
