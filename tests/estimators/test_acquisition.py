"""The acquisition settings that a model file stores, and the EEG trials that it omits."""

import numpy as np
import pandas as pd
import pytest
from simulated import FOUR_KEYS, LAYOUT, simulate_ssvep_arrays

import inion
from inion.estimators.acquisition import apply_stored_names, set_marker_delay
from inion.io.contents import ChannelInfo
from inion.io.xdf_writer import XdfRecorder
from inion.methods.vep.response.response_model import ResponseModel

DELAY = 16 / 256


def simulate_keypad(seed, n_blocks=2):
    return inion.simulate(stimuli=FOUR_KEYS, n_blocks=n_blocks, seed=seed)


def save_and_load(decoder, directory, **options):
    decoder.save(directory / "model.inion", **options)
    return inion.load(directory / "model.inion")


def test_stored_delay_is_applied_once(tmp_path):
    decoder = inion.Decoder(method="etrca", stimuli=FOUR_KEYS, window=0.5)
    decoder = save_and_load(decoder.fit(simulate_keypad(0), delay=DELAY), tmp_path)
    recording = simulate_keypad(1)
    expected = decoder.decide(recording)
    np.testing.assert_allclose(expected["onset"], recording.events.onset + DELAY)
    shifted = set_marker_delay(recording, DELAY)
    for data, delay in (recording, DELAY), (shifted, None), (shifted, DELAY):
        pd.testing.assert_frame_equal(decoder.decide(data, delay=delay), expected)
    np.testing.assert_allclose(decoder.decide(shifted, delay=0)["onset"], recording.events.onset)


def test_recorded_delay_and_names_reach_live_decoder(tmp_path):
    recording = simulate_keypad(0)
    names, events = recording.ch_names, recording.events
    samples = recording.read(range(len(names)), 0, recording.n_times)
    recorder = XdfRecorder(
        tmp_path / "run.xdf", list(map(ChannelInfo, names)), 256, True, DELAY, names
    )
    recorder.add_samples(samples, np.arange(recording.n_times) / 256)
    for label, onset in zip(events.label, events.onset, strict=True):
        recorder.add_marker(label, onset + DELAY)
    recorder.close()
    decoder = inion.Decoder(method="etrca", stimuli=FOUR_KEYS, window=0.5).fit(tmp_path / "run.xdf")
    expected = decoder.decide(tmp_path / "run.xdf")
    for delay in None, DELAY:
        numbers = [str(index + 1) for index in range(len(names))]
        live = inion.LiveDecoder(save_and_load(decoder, tmp_path), 256, numbers, delay=delay)
        for label, onset in zip(events.label, events.onset, strict=True):
            live.mark(label, onset)
        decisions = live.push(samples)
        np.testing.assert_allclose([item.onset for item in decisions], expected["onset"])
        assert [item.predicted for item in decisions] == expected["predicted"].tolist()


def test_stored_names_apply_only_to_unnamed_data(tmp_path):
    (X, y), names = simulate_ssvep_arrays(), list(LAYOUT["ch_names"])
    np.savez(tmp_path / "unnamed.npz", X=X, y=y)
    np.savez(tmp_path / "named.npz", X=X[:, ::-1], y=y, ch_names=names[::-1])
    decoder = inion.Decoder(method="etrca", stimuli=FOUR_KEYS, window=0.5)
    decoder = save_and_load(decoder.fit(tmp_path / "unnamed.npz", **LAYOUT), tmp_path)
    expected = decoder.predict_proba(tmp_path / "unnamed.npz", **LAYOUT)
    for filename in "unnamed.npz", "named.npz":
        np.testing.assert_allclose(decoder.predict_proba(tmp_path / filename), expected)
    numbered = [ChannelInfo(str(index + 1)) for index in range(len(names))]
    assert [channel.label for channel in apply_stored_names(decoder.model_, numbered)] == names
    for channels in numbered[1:], [ChannelInfo(name) for name in names[::-1]]:
        assert apply_stored_names(decoder.model_, channels) == channels


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_adapted_model_is_saved_without_trials(is_calibrated, tmp_path):
    recording, decoder = simulate_keypad(1, 4), inion.Decoder(stimuli=FOUR_KEYS, window=1.0)
    if is_calibrated:
        decoder.fit(simulate_keypad(0))
    else:
        decoder.start(recording.sfreq, recording.ch_names)
    live = inion.LiveDecoder(decoder)
    for label, onset in zip(recording.events.label, recording.events.onset, strict=True):
        live.mark(label, onset)
    live.push(recording.read(range(len(recording.ch_names)), 0, recording.n_times))

    complete = save_and_load(live.decoder, tmp_path, keep_trials=True)
    assert len(complete.model_.method.find(ResponseModel).history_.unlabelled_trials) >= 12
    saved, later = save_and_load(live.decoder, tmp_path), simulate_keypad(2)
    history = saved.model_.method.find(ResponseModel).history_
    assert not history.unlabelled_trials and history.sessions[-1].is_summary
    np.testing.assert_allclose(
        saved.predict_proba(later, adapt=False), complete.predict_proba(later, adapt=False)
    )
    assert saved.score(later) >= complete.score(later)  # adaptation resumes
    assert not any(live.model.method.find(ResponseModel).phase_free().history_[:2])
