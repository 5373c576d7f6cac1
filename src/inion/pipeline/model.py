"""`Model`: the immutable content of a fitted decoder, under the keys of its model file."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from inion.core.errors import ParameterError
from inion.core.fingerprints import Fingerprints
from inion.core.recording import Array, Indices
from inion.core.records import Key
from inion.methods.base import Method
from inion.methods.registry import get_method_name, resolve_method_class
from inion.methods.storage import deserialize_value, serialize_value
from inion.methods.targets import Target, make_target
from inion.paradigms.task import Task
from inion.pipeline.latency_tracking import LatencyTracker
from inion.pipeline.planning.task_builder import check_task
from inion.pipeline.policy_config import PolicyConfig
from inion.quality.monitor import QualityMonitor
from inion.serialization.schema import from_dict, to_dict


@dataclass(frozen=True)
class Model:
    """A method with its labels, monitors and thresholds. Adaptation returns a new one."""

    method: Annotated[Method, Key("method")]
    labels: Annotated[tuple[Any, ...], Key("labels")]  # the user's, in code order
    # The next three describe the calibration data, and are the defaults for arrays.
    sfreq: Annotated[float, Key("sfreq")]
    array_channels: Annotated[tuple[str, ...], Key("array_ch_names")]
    # Seconds from the event to an array's first sample
    array_start: Annotated[float, Key("array_start_seconds")]
    # Between channels, for interpolation
    covariance: Annotated[Array, Key("channel_covariance")]
    # Of all training and pre-training data
    fingerprints: Annotated[Fingerprints, Key("fingerprints")]
    # A format 1 file has none of the following fields.
    quality_monitor: Annotated[QualityMonitor | None, Key("quality_monitor")] = None
    latency_tracker: Annotated[LatencyTracker | None, Key("latency_tracker")] = None  # for VEP
    # For a paradigm in which one class is rare by design
    log_class_priors: Annotated[Array | None, Key("log_class_priors")] = None
    # Of the calibration data, if its channel names state it
    reference: Annotated[str, Key("reference")] = ""
    adapts_by_default: Annotated[bool, Key("adapts_by_default")] = False  # on continuous signal
    # Of the calibration, for `Decoder.patterns`
    patterns: Annotated[dict[str, Array] | None, Key("patterns")] = None
    policy: Annotated[PolicyConfig, Key("policy")] = field(default_factory=PolicyConfig)
    # Seconds that were added to the calibration's markers
    marker_delay: Annotated[float, Key("marker_delay_seconds")] = 0.0
    # Defaults for `inion.read`
    reading_options: Annotated[dict[str, Any], Key("reading_options")] = field(default_factory=dict)

    @property
    def task(self) -> Task:
        return self.method.task

    @cached_property
    def target(self) -> Target:
        return make_target(self.task, self.labels)

    @cached_property
    def sorted_codes(self) -> Indices:
        """The class codes in the order of the sorted labels, which is that of `classes_`."""
        return np.argsort(np.array(self.labels), kind="stable")

    @cached_property
    def classes(self) -> NDArray:
        return np.array(self.labels)[self.sorted_codes]

    def predict_codes(self, probabilities: Array) -> Indices:
        """Apply the decision rule to `(..., n_classes)` probabilities in code order.

        It is the argmax after class weighting. A tie goes to the first of the sorted labels.
        """
        weighted = self.method.scaler_.apply_class_weights(probabilities)
        return self.sorted_codes[weighted[..., self.sorted_codes].argmax(axis=-1)]

    def find_best_code(self, probabilities: Array) -> int:
        """Return the predicted code of one trial."""
        return int(self.predict_codes(probabilities))

    def should_adapt(self, adapt: bool | None, is_continuous: bool) -> bool:
        """Resolve the `adapt` parameter, whose default depends on the paradigm and the signal."""
        return self.adapts_by_default and is_continuous if adapt is None else adapt

    def get_sliding_method(self) -> Method:
        """Return a method for VEP windows that are not aligned to a stimulus onset."""
        if method := self.method.phase_free():
            return method
        if not self.task.stimuli or not all(stimulus.frequency for stimulus in self.task.stimuli):
            raise ParameterError(
                f"This {get_method_name(self.method)} model needs a marker at each onset, so its "
                "window cannot slide. Omit `every`, or fit it with a table of frequencies.",
                parameter="every",
            )
        return resolve_method_class("spectral")(self.task).start()

    def drop_monitors(self) -> Self:
        """Return the model as a pure function of one window, which is what an ONNX graph holds."""
        return replace(self, quality_monitor=None, latency_tracker=None, adapts_by_default=False)

    def to_content(self) -> dict[str, Any]:
        return serialize_value(to_dict(self))

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> "Model":
        """Deserialise a model, and reject one that could not decode a trial."""
        model = from_dict(cls, deserialize_value(content), "the model")
        model.check_consistency()
        return model

    def check_consistency(self) -> None:
        """Raise `ValueError` if the fields contradict each other, or a probe cannot be scored."""
        task, n_channels = self.task, len(self.task.ch_names)
        check_task(task)
        label_types = {type(label) for label in self.labels}
        if len(set(self.labels)) != task.n_classes or not label_types <= {str, int, float, bool}:
            raise ValueError("its labels do not fit its classes")
        if self.covariance.shape != (n_channels, n_channels):
            raise ValueError("its covariance does not fit its channels")
        probe = np.random.default_rng(0).normal(size=(1, n_channels, task.n_times))
        if self.quality_monitor:
            self.quality_monitor.diagnose_windows(probe, [{}], task)
        if not np.isclose(self.method.predict_proba(probe).sum(), 1):
            raise ValueError("its weights give no probabilities")
