"""`inion.export`: trace a model, verify the graph against it, and then write it."""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from inion.core.errors import DataError, InionError, ParameterError, import_optional
from inion.core.recording import Array, Recording
from inion.estimators.decoder import Decoder, load
from inion.exporting.runtime import INPUT_NAME, Graph, from_graph, start_session
from inion.io.files.atomic import atomic_write, check_writable
from inion.io.reading import read
from inion.methods.targets import encode_labels
from inion.pipeline.model import Model
from inion.pipeline.recording_decoding import decode_recording, stack_probabilities
from inion.pipeline.runner import Runner
from inion.pipeline.window_source import ArraySource

PROBABILITY_TOLERANCE = 1e-3  # absolute, on every probability
_N_PROBES = 24
_MIN_QUANTIZED_WEIGHTS = 1 << 14  # int8 saves nothing on a smaller layer


@dataclass(frozen=True)
class ExportReport:
    """A comparison of an exported graph with its model.

    Attributes
    ----------
    n_bytes : int
        The size of the graph.
    n_checked : int
        The number of trials of `data` that were compared or, without `data`, of synthetic windows.
    difference : float
        The largest absolute difference in any probability.
    agreement : float
        The fraction of equal predictions.
    accuracies : tuple of float, or None
        The accuracy of the model and of the graph, if `data` has labels.
    """

    n_bytes: int
    n_checked: int
    difference: float
    agreement: float
    accuracies: tuple[float, float] | None

    def __str__(self) -> str:
        text = (
            f"On {self.n_checked} {'trials' if self.accuracies else 'segments'}, probabilities "
            f"differ by at most {self.difference:.1e}, and {self.agreement:.1%} of decisions agree."
        )
        if self.accuracies:
            text += " Accuracy is {:.1%} for the model and {:.1%} for the graph.".format(
                *self.accuracies
            )
        return text


def export(
    decoder: Decoder | str | Path, path: str | Path, int8: bool = False, data: Any = None
) -> ExportReport:
    """Write a decoder as one ONNX graph from microvolts to probabilities (see docs/export.md).

    Parameters
    ----------
    decoder : Decoder or path
        A fitted decoder, or its model file.
    path : path
        The output file, which must end in `.onnx`.
    int8 : bool
        Quantise a network's large layers to 8-bit integers.
    data : optional
        Recordings on which to compare the graph with the model, which measures the cost of `int8`.

    Returns
    -------
    ExportReport
        The comparison of the written graph with the model.

    Raises
    ------
    InionError
        If the model cannot be traced, or a probability of the unquantised graph differs from the
        model's by more than 0.001. No file is written.
    """
    if Path(path).suffix.lower() != ".onnx":
        raise ParameterError(
            f"The graph's file must end in .onnx, but is {path}. Choose another name.",
            parameter="path",
        )
    check_writable(path, "ONNX graph")
    model = (decoder if isinstance(decoder, Decoder) else load(decoder))._model
    recordings = None if data is None else read(data)
    tracing = import_optional("inion.exporting.tracing", extra="live")
    fp32_method = tracing.map_networks(model.method, _use_fp32)
    model = replace(model, method=fp32_method)  # bfloat16 rounding would exceed the tolerance
    try:
        graph = tracing.trace_model(model)
    except (AttributeError, TypeError) as error:  # an operation that symbolic arrays lack
        raise InionError(
            f"This model computes something that ONNX cannot ({error}). Use the .inion file, or "
            "fit another method."
        ) from error
    report = _compare_on_probes(model, graph)
    _check_tolerance(report)
    if int8:
        graph = _quantize_graph(graph)
        report = _compare_on_probes(model, graph)
    if recordings:
        report = _compare_on_recordings(model, graph, recordings)
        if not int8:
            _check_tolerance(report)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(graph.SerializeToString())
    return report


def _use_fp32(network: Any) -> None:
    network.precision = "fp32"


def _check_tolerance(report: ExportReport) -> None:
    if not report.difference <= PROBABILITY_TOLERANCE:
        raise InionError(
            f"The graph's probabilities differ from the model's by {report.difference:.2g}, and "
            f"{PROBABILITY_TOLERANCE:g} is allowed, so nothing was written. Use the .inion file, "
            "or fit another method."
        )


def _compare_on_probes(model: Model, graph: Graph) -> ExportReport:
    segments = _generate_probes(model)
    source = ArraySource(model, segments.astype(float), model.sfreq)
    predictions = Runner(model.drop_monitors(), stateful=False).iter_predictions(source)
    expected = stack_probabilities(predictions, model)
    session = start_session(graph)
    actual = np.concatenate([session.run(None, {INPUT_NAME: row[None]})[0] for row in segments])
    return _build_report(model, graph, expected, actual[:, np.argsort(model.sorted_codes)])


def _generate_probes(model: Model) -> Array:
    """Generate white to brown noise in µV, with the calibration's covariance and an offset."""
    task, rng = model.task, np.random.default_rng(0)
    start, stop = task.get_sample_range(model.sfreq)
    white = rng.normal(size=(_N_PROBES, len(task.ch_names), stop - start))
    slopes = np.linspace(0, 1, _N_PROBES)[:, None, None]
    gain = (1 + np.fft.rfftfreq(stop - start, 1 / model.sfreq)) ** -slopes
    noise = np.fft.irfft(np.fft.rfft(white) * gain, stop - start)
    variances, patterns = np.linalg.eigh(model.covariance)
    mixed = patterns * np.sqrt(np.maximum(variances, 1e-6)) @ noise
    return (20 * mixed / mixed.std(axis=(1, 2), keepdims=True) + 100).astype(np.float32)


def _compare_on_recordings(model: Model, graph: Graph, recordings: list[Recording]) -> ExportReport:
    models = model.drop_monitors(), from_graph(graph).drop_monitors()
    decoded = [
        [
            decode_recording(Runner(candidate, use_context=False), recording)
            for recording in recordings
        ]
        for candidate in models
    ]
    expected, actual = (
        np.concatenate([result.probabilities for result in parts]) for parts in decoded
    )
    true_codes = np.concatenate(
        [encode_labels(part.events.label, model.labels) for part in decoded[0]]
    )
    is_valid = np.isfinite(expected[:, 0])
    if not is_valid.any():
        raise DataError(
            "No trial of `data` can be decoded. `inion predict` shows why.", parameter="data"
        )
    return _build_report(model, graph, expected[is_valid], actual[is_valid], true_codes[is_valid])


def _build_report(
    model: Model, graph: Graph, expected: Array, actual: Array, true_codes: Any = ()
) -> ExportReport:
    model_codes, graph_codes = model.predict_codes(expected), model.predict_codes(actual)
    labelled, accuracies = np.flatnonzero(np.greater_equal(true_codes, 0)), None
    if len(labelled):
        accuracies = (
            float((model_codes == true_codes)[labelled].mean()),
            float((graph_codes == true_codes)[labelled].mean()),
        )
    difference, agreement = (
        float(np.abs(expected - actual).max()),
        float((model_codes == graph_codes).mean()),
    )
    return ExportReport(graph.ByteSize(), len(model_codes), difference, agreement, accuracies)


def _quantize_graph(graph: Graph) -> Graph:
    """Quantise the large layers. Weights use 7 bits, as 8 overflow on processors without VNNI."""
    import onnx
    from onnxruntime.quantization import quant_utils, quantize_dynamic

    large = {
        tensor.name
        for tensor in graph.graph.initializer
        if math.prod(tensor.dims) >= _MIN_QUANTIZED_WEIGHTS
    }
    layers = [
        node.name
        for node in graph.graph.node
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in large
    ]
    if not layers:
        raise ParameterError(
            "int8 is for networks with large layers, such as eegpt, and this model has none. "
            "Export it without `int8`.",
            parameter="int8",
        )
    quant_utils.add_pre_process_metadata(graph)  # the exporter has optimised it already
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "int8.onnx")
        nodes = layers + [f"{name}_MatMul" for name in layers]  # a Gemm is split first
        quantize_dynamic(graph, path, ["MatMul"], True, True, nodes_to_quantize=nodes)
        return onnx.load(path)
