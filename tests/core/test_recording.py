import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from inion.core.recording import make_epochs_reader


@given(st.integers(0, 19), st.integers(1, 25), st.lists(st.integers(0, 2), min_size=1, max_size=4))
def test_epochs_reader_matches_concatenation(start, length, channels):
    trials = np.arange(60, dtype=np.int16).reshape(4, 3, 5)
    result = make_epochs_reader(trials, 1e6)(channels, start, start + length)
    assert np.array_equal(result, 1e6 * np.hstack(trials)[channels, start : start + length])
