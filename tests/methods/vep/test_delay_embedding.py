"""Products with the delay embedding match those with the explicit matrix."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from inion.methods.linalg import compute_gram
from inion.methods.vep.delay_embedding import (
    build_delayed_bases,
    compute_delay_embedding_gram,
    filter_delay_embedding,
    make_advanced_copies,
    project_delay_embedding,
)
from inion.preprocessing.filters import subtract_mean

sizes = st.tuples(st.integers(0, 4), st.integers(1, 3), st.integers(1, 3), st.integers(2, 12))


def test_advanced_copies_are_zero_padded():
    copies = make_advanced_copies(np.array([[[[1.0, 2.0]]]]), 3)
    assert np.squeeze(copies).tolist() == [[1, 2], [2, 0], [0, 0], [0, 0]]


@given(sizes, st.integers(0, 14))
def test_products_match_explicit_embedding(shape, n_delays):
    rng = np.random.default_rng(0)
    bands, weights = rng.normal(size=shape) + 1, rng.normal(size=(2, shape[0]))
    bases = rng.normal(size=(shape[0], shape[-1], 3))
    embedding = np.concatenate(make_advanced_copies(bands, n_delays), axis=2)
    filters = rng.normal(size=(shape[1], 2, embedding.shape[2]))
    assert np.allclose(filter_delay_embedding(filters, bands), filters @ embedding)
    assert np.allclose(
        project_delay_embedding(bands, build_delayed_bases(bases, n_delays)),
        embedding @ bases[:, None],
    )
    expected = np.tensordot(weights, compute_gram(subtract_mean(embedding)), axes=1)
    assert np.allclose(compute_delay_embedding_gram(bands, n_delays, weights), expected)
