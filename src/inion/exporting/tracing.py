"""Tracing of a model into an ONNX graph, by running its code on symbolic arrays."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from onnx import ValueInfoProto, compose, helper

from inion import __version__
from inion.core.errors import import_optional
from inion.exporting.runtime import (
    INPUT_NAME,
    METADATA_KEY,
    OUTPUT_NAME,
    Graph,
    get_stage_names,
    serialize_metadata,
)
from inion.exporting.symbolic_arrays import GraphBuilder, SymbolicArray
from inion.methods.base import Method
from inion.methods.validation.stopping import meets_stopping_criterion
from inion.methods.validation.temperature import softmax
from inion.paradigms.task import resample_to_task
from inion.pipeline.model import Model
from inion.preprocessing.channel_faults import compute_block_starts

_OPSET, _IR_VERSION = 18, 8
_EXAMPLE_BATCH = 2  # PyTorch would treat a batch size of 1 as static


def trace_model(model: Model) -> Graph:
    """Trace `model` into a graph from `(batch, n_channels, n_times)` in µV to probabilities."""
    task, builder = model.task, GraphBuilder()
    start, end = task.get_sample_range(model.sfreq)
    example = np.random.default_rng(0).normal(
        size=(_EXAMPLE_BATCH, len(task.ch_names), end - start)
    )
    eeg = SymbolicArray(builder, INPUT_NAME, example.astype(np.float32))
    final_probabilities, stages = _trace_dynamic_stopping(model, builder.astype(eeg, float))
    output = _name_value(
        builder.astype(final_probabilities[:, model.sorted_codes], np.float32), OUTPUT_NAME
    )
    graph = helper.make_graph(
        builder.nodes,
        "inion",
        [_make_value_info(eeg)],
        [_make_value_info(output)],
        list(builder.constants.values()),
        value_info=list(map(_make_value_info, stages)),
    )
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="inion",
        producer_version=__version__,
    )
    helper.set_model_props(proto, {METADATA_KEY: serialize_metadata(model)})
    return proto


def _trace_dynamic_stopping(
    model: Model, signal: SymbolicArray
) -> tuple[SymbolicArray, list[SymbolicArray]]:
    """Trace branch-free dynamic stopping: the shortest length that meets the criterion is used.

    Return the probabilities, and the method's input and logits at each decision length.
    """
    task, builder, method = model.task, signal.builder, map_networks(model.method, _make_traceable)
    stages: list[SymbolicArray] = []
    for stop in reversed(task.stops):
        segment = _name_value(
            resample_to_task(signal, model.sfreq, task, stop), get_stage_names(stop)[0]
        )
        logits = _name_value(method.logits(segment), get_stage_names(stop)[1])
        probabilities = softmax(logits)
        stages += [segment, logits]
        if stop == task.n_window:
            final_probabilities = probabilities
        else:
            is_met = meets_stopping_criterion(
                probabilities, method.scaler_.stopping_threshold, task
            )
            final_probabilities = builder.where(is_met[:, None], probabilities, final_probabilities)
        start, end = task.get_sample_range(model.sfreq, stop)
        final_probabilities = builder.where(
            _is_valid_signal(signal[..., : end - start]), final_probabilities, np.nan
        )
    return final_probabilities, stages


def _is_valid_signal(signal: SymbolicArray) -> SymbolicArray:
    """Return `(batch, 1)`: whether every channel is finite and is flat in no block."""
    builder, starts = signal.builder, compute_block_starts(signal.shape[-1])
    block = np.searchsorted(starts, np.arange(signal.shape[-1]), side="right") - 1
    deviation = builder.abs(signal - builder.take(signal, starts[block], axis=2))
    block_deviation = deviation @ np.eye(len(starts))[block]
    return (
        builder.sum(block_deviation / block_deviation, axis=(1, 2))[:, None] > 0
    )  # 0/0 and ∞/∞ are NaN


def _name_value(value: SymbolicArray, name: str) -> SymbolicArray:
    return value.builder.add_node("Identity", [value], value.example, name)


def _make_value_info(value: SymbolicArray) -> ValueInfoProto:
    tensor_type = helper.np_dtype_to_tensor_dtype(value.example.dtype)
    return helper.make_tensor_value_info(value.name, tensor_type, ["batch", *value.shape[1:]])


def map_networks(method: Method, modify: Callable[[Any], object]) -> Method:
    """Return a deep copy of `method`, with `modify` applied to every network that it contains."""
    copies: dict[int, Any] = {}
    method = copy.deepcopy(method, copies)
    for component in copies.values():
        if isinstance(component, Method) and component.is_network:
            modify(component)
    return method


def _make_traceable(method: Any) -> None:
    method.scores = partial(_trace_network_scores, method)


def _trace_network_scores(method: Any, segment: SymbolicArray) -> SymbolicArray:
    builder, torch = segment.builder, import_optional("torch", extra="train")
    import_optional("onnxscript", extra="live")
    inputs = builder.astype(method.prepare(segment), np.float32)
    example = torch.from_numpy(np.ascontiguousarray(inputs.example))
    with _hide_exporter_logs("torch.onnx", "onnxscript", "onnx_ir"), torch.no_grad():
        logits = method.network(example).numpy()
        program = torch.onnx.export(
            method.network,
            (example,),
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    graph = compose.add_prefix_graph(program.model_proto.graph, f"network_{len(builder.nodes)}/")
    for part in (*graph.node, *graph.initializer):  # their metadata holds source file paths
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    _name_value(inputs, graph.input[0].name)
    builder.nodes += graph.node
    builder.constants |= {tensor.name: tensor for tensor in graph.initializer}
    return builder.astype(SymbolicArray(builder, graph.output[0].name, logits), float)


@contextmanager
def _hide_exporter_logs(*names: str) -> Iterator[None]:
    """Suppress the exporter's logs about its internals. The graph is verified afterwards."""
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
