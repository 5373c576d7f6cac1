"""The subset of the array API that methods use, which records ONNX operators as it computes.

Each array carries example values, so shapes are known and NumPy evaluates the constants. Only the
batch size may differ at run time, so traced code writes -1 for it.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from scipy import sparse

Axes = int | tuple[int, ...]

_MIN_FLOAT32_CONSTANT_SIZE = 1 << 12  # elements; larger constants are stored as float32


def _make_operator(
    op_type: str, compute: Callable, reflected: bool = False
) -> Callable[..., "SymbolicArray"]:
    def apply(self: "SymbolicArray", *others: Any) -> "SymbolicArray":
        return self.builder.apply_operator(
            op_type, compute, *((*others, self) if reflected else (self, *others))
        )

    return apply


def _make_function(op_type: str, compute: Callable) -> Callable[..., "SymbolicArray"]:
    return lambda self, *operands: self.apply_operator(op_type, compute, *operands)


def _make_reduction(op_type: str, compute: Callable) -> Callable[..., "SymbolicArray"]:
    def reduce(
        self: "GraphBuilder", x: "SymbolicArray", axis: Axes, keepdims: bool = False
    ) -> "SymbolicArray":
        example = compute(x.example, axis=axis, keepdims=keepdims)
        axes = np.atleast_1d(axis) % x.ndim
        return self.add_node(op_type, [x, axes], example, keepdims=int(keepdims))

    return reduce


def _stack_real_imaginary(values: NDArray) -> NDArray:
    return np.concatenate([values.real, values.imag], axis=-1)


@dataclass(eq=False)
class SymbolicArray:
    """A named value of the graph, with example values."""

    builder: "GraphBuilder"
    name: str
    example: NDArray

    __array_ufunc__ = None  # makes NumPy defer `constant @ symbolic` to this class

    __add__ = __radd__ = _make_operator("Add", np.add)
    __mul__ = __rmul__ = _make_operator("Mul", np.multiply)
    __sub__, __rsub__ = _make_operator("Sub", np.subtract), _make_operator("Sub", np.subtract, True)
    __truediv__, __rtruediv__ = (
        _make_operator("Div", np.divide),
        _make_operator("Div", np.divide, True),
    )
    __matmul__, __rmatmul__ = (
        _make_operator("MatMul", np.matmul),
        _make_operator("MatMul", np.matmul, True),
    )
    __pow__, __neg__ = _make_operator("Pow", np.power), _make_operator("Neg", np.negative)
    __gt__, __ge__ = (
        _make_operator("Greater", np.greater),
        _make_operator("GreaterOrEqual", np.greater_equal),
    )

    def __array_namespace__(self) -> "GraphBuilder":
        return self.builder

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def ndim(self) -> int:
        return self.example.ndim

    @property
    def mT(self) -> "SymbolicArray":
        return self.builder.permute_dims(
            self, (*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)
        )

    def max(self, axis: Axes) -> "SymbolicArray":
        return self.builder.max(self, axis)

    def __getitem__(self, key: Any) -> "SymbolicArray":
        parts = list(key) if isinstance(key, tuple) else [key]
        n_skipped = self.ndim - sum(part is not None and part is not ... for part in parts)
        result, axis = self, 0
        for part in parts:
            previous_ndim = result.ndim
            if part is None:
                result = self.builder.expand_dims(result, axis)
            elif not isinstance(part, slice) and part is not ...:
                result = self.builder.take(result, part, axis)
            elif isinstance(part, slice) and part != slice(None):
                result = result._slice_axis(part, axis)
            axis += n_skipped if part is ... else (part is not None) + result.ndim - previous_ndim
        return result

    def _slice_axis(self, part: slice, axis: int) -> "SymbolicArray":
        start, stop, step = part.indices(self.shape[axis])
        bounds = np.array([[start], [stop if stop >= 0 else -1 << 62], [axis], [step]])
        return self.builder.add_node(
            "Slice", [self, *bounds], self.example[(slice(None),) * axis + (part,)]
        )


@dataclass(eq=False)
class GraphBuilder:
    """The array namespace of `SymbolicArray`, and the graph that its operations have recorded."""

    nodes: list[NodeProto] = field(default_factory=list)
    constants: dict[str, TensorProto] = field(default_factory=dict)

    asarray, zeros, int64 = staticmethod(np.asarray), staticmethod(np.zeros), np.int64
    abs, sqrt = _make_function("Abs", np.abs), _make_function("Sqrt", np.sqrt)
    exp, log = _make_function("Exp", np.exp), _make_function("Log", np.log)
    tanh, where = _make_function("Tanh", np.tanh), _make_function("Where", np.where)
    maximum, minimum = _make_function("Max", np.maximum), _make_function("Min", np.minimum)
    sum, mean = _make_reduction("ReduceSum", np.sum), _make_reduction("ReduceMean", np.mean)
    max, min = _make_reduction("ReduceMax", np.max), _make_reduction("ReduceMin", np.min)

    def reshape(self, x: SymbolicArray, shape: Sequence[int]) -> SymbolicArray:
        return self.add_node("Reshape", [x, np.array(shape)], x.example.reshape(shape))

    def permute_dims(self, x: SymbolicArray, axes: Sequence[int]) -> SymbolicArray:
        return self.add_node("Transpose", [x], x.example.transpose(axes), perm=list(axes))

    def expand_dims(self, x: SymbolicArray, axis: int) -> SymbolicArray:
        return self.add_node("Unsqueeze", [x, np.array([axis])], np.expand_dims(x.example, axis))

    def take(self, x: SymbolicArray, indices: Any, axis: int) -> SymbolicArray:
        example = x.example.take(indices, axis)
        return self.add_node("Gather", [x, np.asarray(indices, np.int64)], example, axis=axis)

    def concat(self, parts: Sequence[SymbolicArray], axis: int) -> SymbolicArray:
        example = np.concatenate([part.example for part in parts], axis)
        return self.add_node("Concat", parts, example, axis=axis)

    def stack(self, parts: Sequence[SymbolicArray], axis: int = 0) -> SymbolicArray:
        return self.concat([self.expand_dims(part, axis) for part in parts], axis)

    def clip(self, x: SymbolicArray, min: Any = -np.inf, max: Any = np.inf) -> SymbolicArray:
        return self.minimum(self.maximum(x, min), max)

    def zeros_like(self, x: SymbolicArray) -> SymbolicArray:
        return x * 0

    def astype(self, x: SymbolicArray, dtype: DTypeLike) -> SymbolicArray:
        op_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.add_node("Cast", [x], x.example.astype(dtype), to=op_type)

    def apply_convolution(self, x: SymbolicArray, response: NDArray) -> SymbolicArray:
        """Convolve the last axis of `x` with `response` by FFT, keeping its length.

        ONNX holds real and imaginary parts on a last axis, and its DFT is fast for powers of two.
        """
        n_times = x.shape[-1]
        n_fft = 1 << (n_times + len(response) - 2).bit_length()
        rows, gain = self.reshape(x, (-1, n_times, 1)), np.fft.fft(response, n_fft)[:, None]
        spectrum = self.add_node(
            "DFT",
            [rows, np.array(n_fft)],
            _stack_real_imaginary(np.fft.fft(rows.example, n_fft, 1)),
        )
        product = spectrum * gain.real + spectrum[..., ::-1] * gain.imag * [-1, 1]
        example = _stack_real_imaginary(np.fft.ifft(product.example @ [[1], [1j]], axis=1))
        rows = self.add_node("DFT", [product], example, inverse=1)[:, :n_times, 0]
        return self.reshape(rows, (-1, *x.shape[1:]))

    def apply_sparse_matrix(self, matrix: sparse.csr_array, x: SymbolicArray) -> SymbolicArray:
        """Apply a banded `matrix` to the last axis of `x`."""
        width, first_columns = np.diff(matrix.indptr).max(), matrix.indices[matrix.indptr[:-1]]
        columns = np.minimum(first_columns, matrix.shape[1] - width)[:, None] + np.arange(width)
        weights = matrix[np.arange(len(columns))[:, None], columns].toarray()
        return self.sum(self.take(x, columns, axis=-1) * weights, axis=-1)

    def apply_operator(self, op_type: str, compute: Callable, *operands: Any) -> SymbolicArray:
        """Record an operator, with its constant operands as float64 like all other arithmetic."""
        inputs = [
            operand if isinstance(operand, SymbolicArray) else np.asarray(operand, float)
            for operand in operands
        ]
        example = compute(
            *(
                operand.example if isinstance(operand, SymbolicArray) else operand
                for operand in inputs
            )
        )
        return self.add_node(op_type, inputs, example)

    def add_node(
        self,
        op_type: str,
        inputs: Sequence[Any],
        example: NDArray,
        name: str = "",
        **attributes: Any,
    ) -> SymbolicArray:
        names = [
            operand.name if isinstance(operand, SymbolicArray) else self._add_constant(operand)
            for operand in inputs
        ]
        name = name or f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return SymbolicArray(self, name, example)

    def _add_constant(self, value: NDArray) -> str:
        """Store `value` once and return its name. Large float64 arrays are stored as float32."""
        is_narrowed = value.dtype == np.float64 and value.size >= _MIN_FLOAT32_CONSTANT_SIZE
        tensor = numpy_helper.from_array(value.astype(np.float32) if is_narrowed else value)
        digest = hashlib.sha256(tensor.SerializeToString()).hexdigest()
        tensor.name = name = f"constant_{digest[:12]}"
        if name not in self.constants:
            self.constants[name] = tensor
            if is_narrowed:
                self.nodes.append(
                    helper.make_node("Cast", [name], [f"{name}_wide"], to=TensorProto.DOUBLE)
                )
        return f"{name}_wide" if is_narrowed else name
