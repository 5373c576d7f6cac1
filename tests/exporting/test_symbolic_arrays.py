"""Symbolic arrays produce ONNX graphs that match NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inion.methods import linalg
from inion.preprocessing.filters import FilterBank, resample_signal, split_bands

helper = pytest.importorskip("onnx.helper")
from inion.exporting.runtime import start_session  # noqa: E402
from inion.exporting.symbolic_arrays import GraphBuilder, SymbolicArray  # noqa: E402


def run_as_onnx(function, X):
    """Trace `function` on two rows of `X`, and run the graph on all rows."""
    builder = GraphBuilder()
    result = function(SymbolicArray(builder, "x", X[:2]))
    value_infos = ([helper.make_tensor_value_info(name, 11, None)] for name in ("x", result.name))
    graph = helper.make_graph(builder.nodes, "test", *value_infos, list(builder.constants.values()))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    (output,) = start_session(model).run(None, {"x": X})
    assert output.shape[1:] == result.shape[1:]
    return output


def assert_graph_matches_numpy(function, X, tolerance):
    expected = function(X)
    error = np.abs(run_as_onnx(function, X) - expected).max() / np.abs(expected).max()
    assert error <= tolerance


PARTS = st.sampled_from(
    [0, -1, None, slice(None), slice(1, 3), slice(None, None, -2), slice(-2, 9)]
)


@given(before=st.lists(PARTS, max_size=2), after=st.lists(PARTS, max_size=1))
def test_indexing_matches_numpy(before, after):
    X = np.random.default_rng(0).normal(size=(3, 4, 5, 6))
    assert_graph_matches_numpy(lambda x: x[:, *before, ..., *after] + 1, X, 0)


@pytest.mark.parametrize(
    "function", [linalg.invert_psd, linalg.compute_matrix_log, linalg.compute_log_determinant]
)
@given(size=st.integers(2, 24), decades=st.floats(0.5, 8), scale=st.sampled_from([1e-12, 1, 1e6]))
def test_linear_algebra_is_lowered_to_matrix_products(function, size, decades, scale):
    vectors = np.linalg.qr(np.random.default_rng(size).normal(size=(3, size, size)))[0]
    assert_graph_matches_numpy(
        function, scale * vectors * np.logspace(0, -decades, size) @ vectors.mT, 1e-5
    )


@pytest.mark.parametrize(
    "operation",
    [
        lambda X: split_bands(FilterBank(128, ((0.5, 2), (20, 30)), n_padding=5, decimation=2), X),
        lambda X: resample_signal(X, 200, 128),
        lambda X: resample_signal(X, 100, 128),
    ],
)
def test_filters_and_resampling_export_for_long_windows(operation):
    assert_graph_matches_numpy(
        operation, np.random.default_rng(0).normal(size=(3, 2, 1500)).cumsum(-1), 1e-5
    )
