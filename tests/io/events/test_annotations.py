"""Events, bad spans and boundaries from annotations and triggers."""

import numpy as np
import pytest
from file_factories import (
    CODES,
    LABELS,
    N_TIMES,
    ONSETS,
    SAMPLES,
    TIMES,
    assert_clean,
    make_raw,
    make_trigger_channel,
    read_all_samples,
    read_one,
)
from hypothesis import given
from hypothesis import strategies as st


def read_with_annotations(*annotations, **settings):
    raw = make_raw(**settings)
    for annotation in annotations:
        raw.annotations.append(*annotation)
    return read_one(raw)


@given(st.integers(1, 100), st.sampled_from([0, 64, 255]))
def test_pulses_are_decoded_for_any_width_and_resting_code(width, idle):
    recording = read_with_annotations(
        annotated=False, trigger=make_trigger_channel(width=width, idle=idle)
    )
    assert_clean(recording, CODES)
    assert not recording.events.duration.any()


def test_bit_settling_gives_one_event():
    line = make_trigger_channel([3] * 6)
    line[SAMPLES] = 1
    assert_clean(read_with_annotations(annotated=False, trigger=line), [3] * 6)


def test_pulse_on_other_bit_does_not_repeat_held_code():
    line = make_trigger_channel([1] * 6, width=40)
    line[SAMPLES[2] + 10 : SAMPLES[2] + 20] += 128
    events = read_with_annotations(annotated=False, trigger=line).events
    assert np.array_equal(events.sample[events.label == "1"], SAMPLES)
    assert events.sample[events.label == "129"].tolist() == [SAMPLES[2] + 10]


def test_held_code_has_duration():
    events = read_with_annotations(annotated=False, trigger=np.where(TIMES < 15, 1, 2)).events
    assert (events.label.tolist(), events.duration.tolist()) == (["1", "2"], [15, 5])


def test_trigger_with_coincident_annotation_is_deduplicated():
    assert_clean(read_with_annotations(trigger=make_trigger_channel()))


def test_coincident_events_are_kept_once_per_label():
    recording = read_with_annotations((ONSETS[0], 0, "left"), (ONSETS[1], 0, "beep"))
    assert sorted(recording.events.label[:3]) == ["beep", "left", "right"]
    assert len(recording.events) == 7
    assert len(recording.notes) == 2


def test_bad_span_reads_as_nan_without_event():
    recording = read_with_annotations((3.0, 1.0, "BAD_blink"), (10.0, 0.5, "bad muscle", [["Oz"]]))
    assert_clean(recording)
    expected = np.zeros((4, N_TIMES), bool)
    expected[:, 768:1024] = expected[1, 2560:2688] = True
    assert (np.isnan(read_all_samples(recording)) == expected).all()


@pytest.mark.parametrize("text", ["boundary", "New Segment/", "EDGE boundary"])
def test_boundary_splits_segment_without_event(text):
    recording = read_with_annotations((10.0, 0, text))
    assert_clean(recording)
    assert recording.segments[:, 0].tolist() == [0, 2560]


def test_sleep_scores_map_to_five_stages():
    scores = ["W", "1", "2", "3", "4", "R", "?", "N3"]
    annotations = [(i, 1, f"Sleep stage {score}") for i, score in enumerate(scores)]
    recording = read_with_annotations(*annotations, (9, 1, "Movement time"), annotated=False)
    assert recording.events.label.tolist() == ["W", "N1", "N2", "N3", "N3", "REM", "N3"]


def test_labels_are_renamed_merged_and_selected():
    raw = make_raw(annotated=False, trigger=make_trigger_channel([1, 2, 3, 1, 2, 9]))
    recording = read_one(
        raw, rename_labels={1: "left", "2": "right", "S  3": "right"}, labels=["left", "RIGHT"]
    )
    assert recording.events.label.tolist() == LABELS[:5]
