import numpy as np
import pytest

import inion
from inion.core.recording import build_epoched_recording

pytest.importorskip("pylsl")
from inion.live.sources.replayer import build_schedule, iter_chunks


def decode_live(decoder, recordings):
    segments, markers = build_schedule(recordings)
    live = inion.LiveDecoder(decoder, recordings[0].sfreq, recordings[0].ch_names)
    decisions = [decision for time, label in markers for decision in live.mark(label, time)]
    for samples, times in iter_chunks(segments, 0.2):
        decisions += live.push(samples, times)
    return decisions + live.flush()


def assert_replay_matches_offline(decoder, recordings):
    decisions, offline = decode_live(decoder, recordings), decoder.decide(recordings)
    assert [decision.predicted for decision in decisions] == offline["predicted"].tolist()
    np.testing.assert_allclose(
        [decision.confidence for decision in decisions], offline["confidence"]
    )


def test_epochs_and_recordings_are_replayed_as_separate_segments(fitted, session):
    epochs = np.stack(
        [session.read(range(8), onset - 20, onset + 170) for onset in session.events.sample]
    )
    labels = np.full(15, "key01")
    epoched = build_epoched_recording(
        epochs, 256, session.ch_names, labels, start=-20 / 256, origin=session.origin
    )
    assert_replay_matches_offline(fitted(), [session, epoched, session])


def test_replayed_edge_case_files_match_offline_decisions(data):
    stimuli = data / "ssvep-keypad" / "stimuli.csv"
    decoder = inion.Decoder("ssvep", "etrca", stimuli=stimuli).fit(data / "awkward/calibration.edf")
    for recording in inion.read(data / "awkward" / "same"):
        assert_replay_matches_offline(decoder, [recording])
