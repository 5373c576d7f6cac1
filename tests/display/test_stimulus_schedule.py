from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inion.core.errors import InionError
from inion.display.scenes import DEFAULT_KEYS, compute_key_layout
from inion.display.stimulus_schedule import (
    build_flash_schedule,
    build_vep_schedule,
    generate_stimuli,
)
from inion.paradigms import paradigm_of
from inion.paradigms.stimuli import Stimulus

RATES = st.sampled_from([59.94, 60, 75, 100, 120, 143.98, 165, 240])


@given(st.sampled_from(["ssvep", "cvep"]), st.integers(2, 63), RATES)
def test_key_frames_are_distinct_and_match_decoder_edges(paradigm, n_keys, rate):
    stimuli = generate_stimuli(paradigm_of(paradigm), range(n_keys), rate)
    frames = build_vep_schedule(stimuli, rate, 2.0).frames
    assert len({column.tobytes() for column in frames.T}) == n_keys
    for column, stimulus in zip(frames.T, stimuli.values(), strict=True):
        edges = np.flatnonzero(np.diff(column, prepend=False)) / rate
        expected = stimulus.edges(1.9)
        np.testing.assert_allclose(edges[: len(expected)], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("rate", "is_valid"), [(59.94, True), (120, True), (75, False), (50, False)]
)
def test_incompatible_refresh_rate_raises(rate, is_valid):
    stimuli = {"a": Stimulus(10, 0, 60), "b": Stimulus(12, 0, 60)}
    if is_valid:
        assert build_vep_schedule(stimuli, rate, 1.0).frames[:, 0].mean() == pytest.approx(0.5)
    else:
        with pytest.raises(InionError, match=f"made for 60 Hz.*refreshes at {rate} Hz"):
            build_vep_schedule(stimuli, rate, 1.0)


@given(st.integers(2, 100), RATES, st.integers(0, 9))
def test_flash_groups_identify_keys_without_consecutive_repeats(n_keys, rate, seed):
    frames, events, groups, _ = build_flash_schedule(
        range(n_keys), rate, 2, np.random.default_rng(seed)
    )
    membership = np.array([[key in group for key in range(n_keys)] for group in groups])
    assert (membership.sum(axis=0) == 4).all()
    assert len({column.tobytes() for column in membership[: len(groups) // 2].T}) == n_keys
    assert not any(set(a) & set(b) for a, b in pairwise(groups))
    np.testing.assert_array_equal(frames, membership[events] & (events >= 0)[:, None])


@given(st.integers(2, 200).map(range) | st.permutations(DEFAULT_KEYS))
def test_key_cells_are_in_bounds_and_disjoint(labels):
    cells = np.array(list(compute_key_layout(labels).values()))
    assert cells.min() >= 0 and cells.max() <= 1 + 1e-9
    overlap = np.minimum(cells[:, None, 2:], cells[:, 2:]) - np.maximum(
        cells[:, None, :2], cells[:, :2]
    )
    np.testing.assert_array_equal((overlap > 1e-9).all(axis=-1), np.eye(len(labels), dtype=bool))
