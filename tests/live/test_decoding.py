import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import inion
from inion.core.recording import locate_events, make_array_reader
from inion.io.contents import ChannelInfo
from inion.live import lag_limiter
from inion.pipeline.prediction import Status

SIZES = st.lists(st.sampled_from([0, 1, 7, 32, 33, 250, 3000]), min_size=1, max_size=6).filter(
    lambda sizes: np.mean(sizes) > 5
)
T0 = 5000.0


def read_samples(recording):
    return recording.read(list(range(len(recording.ch_names))), 0, recording.n_times).copy()


def make_timestamps(recording):
    pieces = zip(recording.segments, recording.segment_onsets, strict=True)
    return T0 + np.concatenate([t + np.arange(b - a) / recording.sfreq for (a, b), t in pieces])


def stream_recording(
    model, recording, sizes=(16,), marker_lag=0.0, stamps=None, times=None, **options
):
    """Stream a recording; each marker arrives `marker_lag` seconds after its sample."""
    live = inion.LiveDecoder(model, recording.sfreq, recording.ch_names, **options)
    samples, true_timestamps, events = (
        read_samples(recording),
        make_timestamps(recording),
        recording.events,
    )
    stamps = true_timestamps if stamps is None else stamps
    times = T0 + events.onset if times is None else times
    arrival_indices = np.searchsorted(true_timestamps, T0 + events.onset + marker_lag)
    markers = list(zip(arrival_indices, events.label.tolist(), times, strict=True))
    decisions, index, chunk_index = [], 0, 0
    while index < len(stamps):
        while markers and markers[0][0] <= index:
            decisions += live.mark(*markers.pop(0)[1:])
        stop, chunk_index = index + sizes[chunk_index % len(sizes)], chunk_index + 1
        decisions += live.push(samples[:, index:stop], stamps[index:stop])
        index = stop
    for _, label, time in markers:
        decisions += live.mark(label, time)
    return pd.DataFrame(decisions + live.flush())


def assert_predictions_equal(live, offline):
    offline = offline.loc[:, ~offline.columns.str.startswith("p_")]
    live = live.sort_values("onset", ignore_index=True)
    pd.testing.assert_frame_equal(
        live[offline.columns], offline, check_dtype=False, atol=1e-9, rtol=0
    )


def insert_dropout(recording, start, stop):
    """Return the recording with a dropout from sample `start` to `stop`."""
    samples = np.delete(read_samples(recording), np.s_[start:stop], axis=1)
    segments = np.array([[0, start], [start, samples.shape[1]]])
    onsets, events = np.array([0, stop / recording.sfreq]), recording.events
    events = locate_events(events.label, events.onset, events.duration, 256, segments, onsets)
    return replace(
        recording,
        read=make_array_reader(samples),
        segments=segments,
        segment_onsets=onsets,
        events=events,
    )


@pytest.mark.parametrize("options", [{}, {"dynamic": True, "idle": "rest"}])
@given(sizes=SIZES, marker_lag=st.sampled_from([-100, -0.1, 0, 0.3, 5]))
@settings(max_examples=12)
def test_predictions_equal_offline_for_any_chunking(fitted, session, options, sizes, marker_lag):
    decoder = fitted(**options)
    assert_predictions_equal(
        stream_recording(decoder, session, sizes, marker_lag), decoder.decide(session)
    )


@given(sizes=SIZES, start=st.integers(300, 7000), length=st.sampled_from([1, 2, 30, 200, 700]))
def test_dropout_rejects_same_trials_as_offline(fitted, session, sizes, start, length):
    faulty = insert_dropout(session, start, start + length)
    assert_predictions_equal(stream_recording(fitted(), faulty, sizes), fitted().decide(faulty))


@given(sizes=SIZES, every=st.sampled_from([0.3, 1.0, 2.5]))
@settings(max_examples=8)
def test_sliding_windows_equal_offline(fitted, session, sizes, every):
    decoder, faulty = fitted(method="spectral", idle="rest"), insert_dropout(session, 3000, 3100)
    live = stream_recording(decoder, faulty, sizes, every=every)
    assert_predictions_equal(live, decoder.decide(faulty, every=every))
    is_idle = live["predicted"] == "rest"
    assert is_idle.any() and live["command"].isna().equals(is_idle | (live["confidence"] < 2 / 3))


def test_dynamic_decision_is_emitted_at_first_sufficient_sample(fitted, session):
    decoder, samples = fitted(dynamic=True, idle="rest"), read_samples(session)
    first = decoder.decide(session).query("seconds < 0.45").iloc[0]
    start, task = round(first.onset * 256), decoder.model_.task
    stop = start + task.get_sample_range(256, round(first.seconds * 256))[1]
    live = inion.LiveDecoder(decoder)
    for label, onset in decoder.decide(session)[["label", "onset"]][: first.name].to_numpy():
        live.mark(label, onset)
    assert len(live.push(samples[:, :start])) == first.name and live.mark(first.label) == []
    assert live.push(samples[:, start : stop - 1]) == []
    (decision,) = live.push(samples[:, stop - 1 : stop])
    assert (decision.onset, decision.command) == (first.onset, first.predicted)


def test_overlapping_trials_with_negative_tmin_equal_offline():
    decoder = inion.Decoder("ssvep", "etrca", tmin=-0.2, window=2.5).fit(inion.simulate("ssvep", 3))
    recording = inion.simulate("ssvep", 1, seed=2)
    assert_predictions_equal(stream_recording(decoder, recording, [50]), decoder.decide(recording))


def test_stream_may_differ_in_sfreq_channel_order_spelling_and_unit(fitted):
    recording = inion.simulate("ssvep", 1, seed=1, sfreq=500)
    units = ["volts", "mV", *["microvolts"] * 6]
    channels = [
        ChannelInfo(f"EEG {n.upper()}-REF", u)
        for n, u in zip(recording.ch_names, units, strict=True)
    ]
    samples = read_samples(recording) * np.array([1e-6, 1e-3, *[1] * 6])[:, None]
    samples = np.vstack([samples[::-1], np.full(recording.n_times, np.nan)])
    sent = replace(recording, read=make_array_reader(samples), ch_names=(*channels[::-1], "ECG"))
    assert_predictions_equal(stream_recording(fitted(), sent), fitted().decide(recording))


@pytest.mark.parametrize("value, reason", [(np.nan, "NaN"), (np.inf, "NaN"), (3.0, "flat")])
def test_invalid_samples_reject_only_their_trial(fitted, session, value, reason):
    samples, index = read_samples(session), session.events.sample[2]
    samples[-3:, index : index + 200] = value
    live = stream_recording(fitted(idle="rest"), replace(session, read=make_array_reader(samples)))
    assert live["reason"][2].startswith(reason) and live["reason"][2].endswith("on O1, O2, Oz")
    assert live["command"].isna()[2] and live["predicted"][2] == ""
    expected = fitted(idle="rest").decide(session)
    assert (
        live["predicted"]
        .drop(2)
        .equals(expected["predicted"].drop(2).astype(live["predicted"].dtype))
    )


def test_bad_channel_is_interpolated_as_offline(fitted, session):
    samples = read_samples(session)
    samples[session.ch_names.index("O1")] = np.nan
    faulty = replace(session, read=make_array_reader(samples), bads=("O1",))
    assert_predictions_equal(
        stream_recording(fitted(), faulty, bad_channels=["O1"]), fitted().decide(faulty)
    )


@pytest.mark.parametrize("value", [0.0, 187500.0, np.nan])
@pytest.mark.parametrize("marked", [[], ["PO7"]])
def test_undeclared_flat_channel_is_interpolated_as_offline(fitted, session, value, marked, caplog):
    samples, decoder = read_samples(session), fitted(dynamic=True, idle="rest")
    samples[session.ch_names.index("O1")] = value
    faulty = replace(session, read=make_array_reader(samples), bads=("O1", *marked))
    assert_predictions_equal(
        stream_recording(decoder, faulty, [1, 50], bad_channels=marked), decoder.decide(faulty)
    )
    assert caplog.text.count("O1 is flat" if value == value else "O1 is missing") == 1


@given(sizes=SIZES)
@settings(max_examples=6)
def test_flat_channel_is_used_once_it_recovers(fitted, session, sizes):
    samples, decoder = read_samples(session), fitted(idle="rest")
    samples[session.ch_names.index("O1"), : session.events.sample[5]] = 0
    live = stream_recording(decoder, replace(session, read=make_array_reader(samples)), sizes)
    interpolated = decoder.decide(replace(session, bads=("O1",)))
    assert_predictions_equal(live, pd.concat([interpolated[:5], decoder.decide(session)[5:]]))


def test_too_many_flat_channels_reject_trials(fitted, session):
    samples = read_samples(session)
    samples[:3] = 0
    live = stream_recording(fitted(), replace(session, read=make_array_reader(samples)))
    assert live["reason"].str.startswith("flat signal").all()


def test_sleep_channel_is_substituted_as_offline():
    decoder = inion.Decoder("sleep").fit(inion.simulate("sleep", ch_names=["Cz"]))
    night = replace(inion.simulate("sleep", 1, seed=1, ch_names=["Cz"]), ch_names=("Fpz",))
    assert_predictions_equal(
        stream_recording(decoder, night, [500], every=30), decoder.decide(night, every=30)
    )


@pytest.mark.parametrize("jump", [-1000, -3, 500])
def test_clock_jump_rejects_one_trial(fitted, session, jump, caplog):
    decoder, index = fitted(idle="rest"), session.events.sample[5] + 60
    stamps = make_timestamps(session) + jump * (np.arange(session.n_times) >= index)
    times = T0 + session.events.onset + jump * (session.events.sample >= index)
    live = stream_recording(decoder, session, stamps=stamps, times=times)
    expected = decoder.predict(session)
    expected[5] = ""
    assert live["predicted"].tolist() == expected.tolist()
    assert f"{abs(jump):.3f} s" in caplog.text


@pytest.mark.parametrize("chunk, jitter", [(1, 0.003), (8, 0.004), (12, 0.02)])
def test_dropout_is_distinguished_from_jitter_drift_and_stall(
    fitted, session, chunk, jitter, caplog
):
    faulty = insert_dropout(session, 6200, 6250)
    true_timestamps, rng = make_timestamps(faulty), np.random.default_rng(0)
    late = np.repeat(rng.uniform(-jitter, jitter, len(true_timestamps)), chunk)[
        : len(true_timestamps)
    ]
    late[2000:2030] += np.linspace(0.12, 0, 30)
    drift = lambda times: times + 8e-4 * (times - T0)  # noqa: E731
    options = {"stamps": drift(true_timestamps) + late, "times": drift(T0 + faulty.events.onset)}
    decoder = fitted(idle="rest")
    live = stream_recording(decoder, faulty, **options)
    assert live["predicted"].tolist() == decoder.decide(faulty)["predicted"].tolist()
    assert caplog.text.count("dropout") == 1 and "jumped" not in caplog.text
    assert_predictions_equal(
        stream_recording(decoder, faulty, [1000, 3], **options), live.iloc[:, :-1]
    )


@pytest.mark.parametrize("every", [None, 1.0])
def test_sfreq_mismatch_rejects_trials(fitted, session, every):
    scale_times = lambda times: T0 + (times - T0) * 256 / 250  # noqa: E731
    stamps, times = scale_times(make_timestamps(session)), scale_times(T0 + session.events.onset)
    live = stream_recording(fitted(), session, stamps=stamps, times=times, every=every)
    assert live["reason"][2:].str.contains("contradict the rate").all()


def test_late_marker_is_logged_and_rejected_beyond_history(fitted, session, caplog):
    live, events = inion.LiveDecoder(fitted()), session.events
    row = np.flatnonzero(events.label != "rest")[0]
    label, onset = events.label[row], events.onset[row]
    live.push(read_samples(session))
    assert live.mark(label, onset)[0].command == label and "after its window" in caplog.text
    live.push(np.tile(read_samples(session), 3))
    assert "late" in live.mark(label, onset)[0].reason
    assert live.mark(label, onset + 3 * session.n_times / 256)[0].command == label


def test_markers_expire_only_once_their_windows_should_have_ended(fitted, session):
    live = inion.LiveDecoder(fitted())
    live.push(read_samples(session)[:, :300])
    assert live.mark("key01", 1) + live.mark("key02", 2) + live.mark("key03", 3) == []
    assert [prediction.label for prediction in live.expire(3.5) if prediction.reason] == [
        "key01",
        "key02",
    ]
    assert [prediction.label for prediction in live.push(read_samples(session)[:, 300:])] == [
        "key03"
    ]


def test_delay_shifts_every_marker(fitted, session):
    early = T0 + session.events.onset - 0.04
    assert_predictions_equal(
        stream_recording(fitted(), session, times=early, delay=0.04), fitted().decide(session)
    )


def test_unknown_markers_are_logged_once_and_selectable(fitted, session, caplog):
    events = replace(session.events, label=np.full(15, "go"))
    cued = replace(session, events=events)
    assert stream_recording(fitted(), cued).empty and caplog.text.count("'go' starts no trial") == 1
    assert_predictions_equal(
        stream_recording(fitted(), cued, events="GO"), fitted().decide(cued, events="go")
    )


def test_slow_decoder_skips_overdue_windows_and_recovers(fitted, session, monkeypatch):
    live, samples = inion.LiveDecoder(fitted(), every=0.125, max_lag=1.0), read_samples(session)
    clock, ages, skipped = [0.0], [], []
    monkeypatch.setattr(lag_limiter, "perf_counter", lambda: clock[0])
    for stop in range(32, session.n_times + 32, 32):
        arrival, cost = stop / 256, 0.4 if stop < 3840 else 0.01
        clock[0] = max(clock[0], arrival)
        for decision in live.feed(samples[:, stop - 32 : stop], age=clock[0] - arrival):
            clock[0] += 0 if decision.reason else cost
            (skipped if decision.status is Status.OVERDUE else ages).append((arrival, clock[0]))
    assert len(ages) + len(skipped) == len(fitted().decide(session, every=0.125))
    assert (
        max(
            decision_time - arrival_time for arrival_time, decision_time in ages if arrival_time > 3
        )
        < 0.7
    )
    assert len(skipped) > 60 and skipped[-1][0] < 15.5


def test_memory_is_bounded_over_many_dropouts(fitted, caplog):
    caplog.set_level(logging.ERROR, "inion")
    live, rng = inion.LiveDecoder(fitted()), np.random.default_rng(0)
    chunk, n_scored = rng.normal(size=(8, 512)), 0
    for start in np.arange(0, 1200, 2.5):
        decisions = live.mark("key01", start + 0.5) + live.push(chunk, start + np.arange(512) / 256)
        n_scored += sum(prediction.seconds > 0 for prediction in decisions)
    assert n_scored == 480 and len(live.source.buffer._segment_starts) < 45


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda d: inion.LiveDecoder(d).push(np.zeros((20, 8))), "Transpose"),
        (lambda d: inion.LiveDecoder(d).push(np.zeros((8, 20)), np.zeros(3)), "stamps"),
        (lambda d: inion.LiveDecoder(d).mark("key01", np.nan), "time"),
        (lambda d: inion.LiveDecoder(d, ch_names=["Oz", "Cz"]), "the stream lacks"),
        (lambda d: inion.LiveDecoder(d, ch_names=range(1, 9)), "does not name"),
        (lambda d: inion.LiveDecoder(d, every=0), "positive"),
        (lambda d: inion.LiveDecoder(d, delay=30), "seconds"),
        (lambda d: inion.LiveDecoder(d, chanels=["Oz"]), "Unknown option"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(fitted, misuse, message):
    with pytest.raises(inion.InionError, match=message):
        misuse(fitted())


@pytest.mark.parametrize("has_exact_markers", [False, True])
def test_tagged_markers_match_as_in_files(fitted, has_exact_markers):
    recording = inion.simulate("ssvep", 1, seed=1)
    labels = [f"cue/{label}" for label in recording.events.label]
    if has_exact_markers:
        labels[:3] = recording.events.label[:3]
    recording = replace(recording, events=replace(recording.events, label=np.array(labels)))
    live = stream_recording(fitted(), recording, sizes=(250,))
    assert len(live) == (3 if has_exact_markers else 12)
    assert_predictions_equal(live, fitted().decide(recording))
