"""Fitting and decoding with `Decoder`, and its errors."""

import subprocess
import sys
from dataclasses import replace

import mne
import numpy as np
import pytest
from simulated import CHANNELS, FOUR_KEYS, LAYOUT, compute_decision_accuracy, simulate_ssvep_arrays
from sklearn.model_selection import GridSearchCV, cross_val_score

import inion
from inion.core.recording import make_array_reader


def make_decoder(**options):
    return inion.Decoder(**{"method": "etrca", "window": 0.5, "stimuli": FOUR_KEYS} | options)


def simulate_session(seed=0, **options):
    return inion.simulate(seed=seed, stimuli=FOUR_KEYS, signal=2, **options)


def make_epochs(X, y):
    ids = {str(label): code for code, label in enumerate(sorted(set(y)), 1)}
    events = np.array([[500 * row, 0, ids[label]] for row, label in enumerate(y)])
    info = mne.create_info(list(CHANNELS), 256, "eeg")
    return mne.EpochsArray(X * 1e-6, info, events, event_id=ids, verbose="error")


def edit_samples(recording, edit):
    samples = recording.read(range(8), 0, recording.n_times).copy()
    edit(samples)
    return replace(recording, read=make_array_reader(samples))


@pytest.fixture(scope="module")
def decoder():
    return make_decoder().fit(simulate_session())


def test_epochs_arrays_and_recordings_give_same_model(decoder):
    X, y = simulate_ssvep_arrays(signal=2)
    expected = decoder.predict_proba(simulate_session())
    for other in (make_decoder().fit(make_epochs(X, y)), make_decoder().fit(X, y, **LAYOUT)):
        np.testing.assert_allclose(other.predict_proba(make_epochs(X, y)), expected, atol=1e-6)


@pytest.mark.parametrize("sfreq", [128, 250, 1000])
def test_other_sampling_rate_keeps_accuracy(decoder, sfreq):
    assert compute_decision_accuracy(decoder.decide(simulate_session(1, sfreq=sfreq))) > 0.9


def test_cross_validation_and_grid_search_accept_decoder():
    X, y = simulate_ssvep_arrays(signal=2)
    assert cross_val_score(make_decoder(**LAYOUT), X, y, cv=4).mean() > 0.9
    assert cross_val_score(make_decoder(), make_epochs(X, y), y, cv=4).mean() > 0.9
    search = GridSearchCV(make_decoder(**LAYOUT), {"window": [0.05, 0.8]}, cv=4).fit(X, y)
    assert search.best_params_ == {"window": 0.8}


def test_numeric_labels_are_predicted_as_numbers():
    X, y = simulate_ssvep_arrays(signal=2)
    numbers = np.array([int(label[3:]) for label in y])
    stimuli = {str(int(label[3:])): stimulus for label, stimulus in FOUR_KEYS.items()}
    decoder = make_decoder(stimuli=stimuli).fit(X, numbers, **LAYOUT)
    assert decoder.predict(X).tolist() == numbers.tolist()


def test_rejected_trial_keeps_row_and_does_not_affect_others(decoder):
    clean = simulate_session(1)
    first, second = clean.events.sample[[2, 5]]

    def corrupt_samples(samples):
        samples[1:4, first + 60] = np.nan
        samples[:, second + 80 : second + 140] = 0

    table, expected = decoder.decide(edit_samples(clean, corrupt_samples)), decoder.decide(clean)
    assert list(table["predicted"][[2, 5]]) == ["", ""]
    assert "NaN" in table["reason"][2]
    assert "flat" in table["reason"][5]
    assert table.drop([2, 5])["predicted"].tolist() == expected.drop([2, 5])["predicted"].tolist()


def test_bad_channel_is_interpolated(decoder):
    recording = replace(
        edit_samples(simulate_session(1), lambda samples: samples[1].fill(0)), bads=("PO3",)
    )
    assert compute_decision_accuracy(decoder.decide(recording)) > 0.9


def test_events_and_every_select_windows(decoder):
    assert set(decoder.decide(simulate_session(), events="key05")["label"]) == {"key05"}
    np.testing.assert_allclose(
        np.diff(decoder.decide(simulate_session(), every=0.25)["onset"]), 0.25
    )


def test_annotations_with_duration_are_split_into_windows():
    recording = inion.simulate("state", 2)
    table = inion.Decoder("state").fit(recording).decide(recording)
    np.testing.assert_allclose(table["onset"], 2 + 4 * np.arange(20))


def test_singleton_markers_are_not_classes():
    recording = inion.simulate("mi", 2)
    labels = recording.events.label.copy()
    labels[0] = "start"
    events = replace(recording.events, label=labels, duration=np.zeros(len(labels)))
    decoder = inion.Decoder("mi", "riemann").fit(replace(recording, events=events))
    assert list(decoder.classes_) == ["left", "right"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 3}, "epochs hold 0.000 to 1.199"),
        ({"window": -1}, "Give seconds"),
        ({"method": "trca"}, "Unknown method 'trca'"),
        ({"paradigm": "mi"}, "supports cvep, ssvep"),
        ({"stimuli": dict(list(FOUR_KEYS.items())[:3])}, "labelled key10"),
        ({"method": "tdca", "stimuli": None}, "needs the frequency"),
        ({"method": "riemann", "dynamic": True}, "Dynamic stopping is not available"),
        ({"settings": {"bands": 3}}, "n_bands"),
        ({"settings": {"n_bands": "many"}}, "n_bands is 'many'"),
        ({"settings": {"n_bands": 0}}, "n_bands is 0"),
        ({"accuracy": 0.9}, "needs dynamic"),
    ],
)
def test_invalid_option_error_names_cause(options, message):
    with pytest.raises(inion.InionError, match=message):
        make_decoder(**options).fit(*simulate_ssvep_arrays(), **LAYOUT)


@pytest.mark.parametrize("paradigm", ["mi", "erp", "sleep", "state", "person"])
def test_stimuli_for_paradigm_without_stimuli_raise(paradigm):
    decoder = inion.Decoder(paradigm, stimuli=FOUR_KEYS)
    with pytest.raises(inion.ParameterError, match=f"paradigm is {paradigm}") as error:
        decoder.fit(*simulate_ssvep_arrays(), **LAYOUT)
    assert error.value.parameter == "stimuli"
    with pytest.raises(inion.ParameterError, match="`stimuli`"):
        decoder.start(**LAYOUT)


def test_evaluate_raises_for_stimuli_of_paradigm_without_stimuli():
    with pytest.raises(inion.ParameterError, match="`stimuli`"):
        inion.evaluate(inion.simulate("mi", 2), paradigm="mi", stimuli=FOUR_KEYS)


def test_invalid_data_error_names_cause(decoder):
    X, y = simulate_ssvep_arrays()
    with pytest.raises(inion.InionError, match="at least 2 of each class"):
        make_decoder().fit(X[:4], y[:4], **LAYOUT)
    with pytest.raises(inion.InionError, match="NaN"):
        make_decoder().fit(np.where(np.arange(307) == 50, np.nan, X), y, **LAYOUT)
    with pytest.raises(inion.InionError, match="lacks O2"):
        decoder.predict(X[:, :7], ch_names=CHANNELS[:7])
    with pytest.raises(inion.InionError, match="holds that span"):
        decoder.predict(X[..., :100])


def test_classical_methods_never_import_torch():
    script = """
import sys, inion, inion.cli
from inion.io.simulation import KEYPAD
for method in "auto fbcca etrca tdca response spectral riemann".split():
    inion.Decoder(method=method, stimuli=KEYPAD, window=0.3).fit(inion.simulate(n_blocks=2))
inion.Decoder("erp").fit(inion.simulate("erp", 1))
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_fit_ignores_samples_after_trial_duration():
    clean = simulate_session()
    durations = np.where(np.arange(len(clean.events)) == 3, 0.7, clean.events.duration)
    clean = replace(clean, events=replace(clean.events, duration=durations))
    trial_end = clean.events.sample[3] + 180

    def overwrite_samples(samples):
        samples[:, trial_end : trial_end + 150] = np.random.default_rng(0).normal(0, 50, (8, 150))

    a, b = (
        make_decoder(method="response").fit(recording)
        for recording in (clean, edit_samples(clean, overwrite_samples))
    )
    np.testing.assert_array_equal(a.model_.method.templates_, b.model_.method.templates_)
