"""Loading of an exported graph as a model, which ONNX Runtime runs without PyTorch."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inion.core.errors import InionError, import_optional
from inion.core.recording import Array, Indices
from inion.estimators.decoder import Decoder, load
from inion.methods.base import Method
from inion.methods.storage import deserialize_value, serialize_value
from inion.paradigms.task import Task
from inion.pipeline.model import Model
from inion.preprocessing.filters import stack_reflected_shifts
from inion.serialization.migrations import migrate_graph
from inion.serialization.model_file import FORMAT, check_format, make_corrupt_model_error
from inion.serialization.schema import from_dict

Graph = Any  # onnx.ModelProto

INPUT_NAME, OUTPUT_NAME, METADATA_KEY = "eeg", "probabilities", "inion"
_BATCH_SIZE = 32  # windows; covers the shifts of one latency search


def get_stage_names(stop: int) -> tuple[str, str]:
    """Return the graph's names for the method's input and logits at one decision length."""
    return f"segment_{stop}", f"logits_{stop}"


def serialize_metadata(model: Model) -> str:
    """Return the metadata as JSON: public keys for other programs, and `model` for `from_graph`."""
    task = model.task
    start, stop = task.get_sample_range(model.sfreq)
    weights = model.method.scaler_.class_weights
    public = {
        "ch_names": task.ch_names,
        "sfreq": model.sfreq,
        "start": start / model.sfreq,
        "marker_delay": model.marker_delay,
        "n_times": stop - start,
        "classes": model.classes.tolist(),
        "class_weights": (np.ones(task.n_classes) if weights is None else weights)[
            model.sorted_codes
        ].tolist(),
        "idle": model.labels[-1] if task.idle else None,
    }
    sliding = model.method.phase_free() if task.paradigm.response.has_stimuli else None
    is_same_method = sliding is model.method
    content = {
        "format": FORMAT,
        # After a one-block calibration, the class means in `patterns` are single trials.
        **replace(model, method=None, fingerprints=None, patterns=None).to_content(),  # type: ignore[arg-type]
        "task": serialize_value(task),
        "confidence": serialize_value(model.method.scaler_),
        "is_phase_locked": model.method.is_phase_locked,
        "sliding": None if is_same_method else serialize_value(sliding),
    }
    return json.dumps(public | {"model": content}, default=_encode_json_array)


def _encode_json_array(value: np.ndarray | np.generic) -> Any:
    return {"$array": value.tolist(), "dtype": str(value.dtype)} if value.ndim else value.item()


def _decode_json_array(node: dict[str, Any]) -> Any:
    return np.array(node["$array"], node["dtype"]) if "$array" in node else node


def start_session(graph: Graph) -> Any:
    """Create an ONNX Runtime CPU session for `graph`."""
    runtime = import_optional("onnxruntime", extra="live")
    options = runtime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if graph.ByteSize() < 1 << 23:  # under 8 MB, threading costs more than it saves
        options.intra_op_num_threads = 1
    # Before 1.26 this fusion makes a node that has no kernel for doubles; Intel Macs end at 1.23.
    return runtime.InferenceSession(
        graph.SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["MatmulTransposeFusion"],
    )


class GraphMethod(Method):
    """The subgraphs after resampling, one per decision length, so input may have any rate."""

    is_storable = False

    def __init__(
        self, task: Task, graph: Graph, is_phase_locked: bool, sliding: Method | None
    ) -> None:
        self.task, self.graph, self.needs_onset, self.sliding_method = (
            task,
            graph,
            is_phase_locked,
            sliding,
        )
        extractor, self._stages = import_optional("onnx.utils", extra="live").Extractor(graph), {}
        self._has_logits = get_stage_names(task.n_window)[1] in {
            value.name for value in graph.graph.value_info
        }
        is_int8 = any("Quantize" in node.op_type for node in graph.graph.node)
        self._batch_size = 1 if is_int8 else _BATCH_SIZE  # int8 scales depend on the whole batch
        for stop in task.stops:
            segment, logits = get_stage_names(stop)
            output = logits if self._has_logits else f"probabilities_{stop}"  # as in format 1
            stage = extractor.extract_model([segment], [output])
            self._stages[task.n_lead + stop] = segment, start_session(stage)

    @property
    def is_phase_locked(self) -> bool:
        return self.needs_onset

    def phase_free(self) -> Method | None:
        return self.sliding_method or super().phase_free()

    def shifted_logits(self, X: Array, shifts: Indices) -> Array:
        return self.logits(stack_reflected_shifts(X, shifts))

    def logits(self, X: Array) -> Array:
        name, session = self._stages[X.shape[-1]]
        batches = np.array_split(X.astype(float), -(-len(X) // self._batch_size))
        outputs = np.concatenate([session.run(None, {name: batch})[0] for batch in batches])
        return outputs if self._has_logits else np.log(outputs + 1e-300)


def from_graph(graph: Graph) -> Model:
    """Rebuild the model from `graph`. It keeps its quality monitor, but cannot adapt."""
    text = {entry.key: entry.value for entry in graph.metadata_props}[METADATA_KEY]
    metadata = json.loads(text, object_hook=_decode_json_array)
    check_format("The graph", metadata["model"].get("format", 1))
    content = deserialize_value(migrate_graph(metadata))
    method = GraphMethod(
        content.pop("task"), graph, content.pop("is_phase_locked"), content.pop("sliding")
    )
    method.scaler_, _ = content.pop("confidence"), content.pop("format")
    fixed = {"method": method, "fingerprints": np.empty(0, np.uint64), "adapts_by_default": False}
    model = from_dict(Model, content | fixed, "the model")
    model.check_consistency()
    return model


def open_decoder(source: Decoder | str | Path) -> Decoder:
    """Return `source` if it is a `Decoder`, else load it from a `.inion` or `.onnx` file."""
    if isinstance(source, Decoder):
        return source
    if Path(source).suffix.lower() != ".onnx" or not Path(source).is_file():
        return load(source)
    onnx = import_optional("onnx", extra="live")
    try:
        model = from_graph(onnx.load(source, load_external_data=False))
    except (InionError, AttributeError, NameError, TypeError):  # the last three are bugs in Inion
        raise
    except Exception as error:  # protobuf and ONNX Runtime share no exception base class
        raise make_corrupt_model_error(source, error) from error
    decoder = Decoder(model.task.paradigm)
    decoder.model_ = model
    return decoder
