"""Publishes predictions on LSL outlets. The command is sent first, to minimise its latency."""

import json
import logging
import math
from collections.abc import Callable, Sequence

from inion.io.streams import DECISION_SOURCE_PREFIX
from inion.live.sources.lsl import (
    StreamOutlet,
    create_control_outlet,
    create_text_outlet,
    local_clock,
)
from inion.pipeline.prediction import Prediction, Status

log = logging.getLogger("inion")

_LOG_REPEAT_SECONDS = 10.0  # between repeated warnings with the same status
_HINTS_BY_STATUS = {
    Status.FLAT_SIGNAL: " Check the electrodes: too many are flat to interpolate them.",
    Status.SFREQ_MISMATCH: " If the stream misstates its rate, give --sfreq.",
    Status.OVERDUE: " If this recurs, decode less often, use a lighter model, or raise --max-lag.",
}


class Publisher:
    """Opens the streams `name` and `name`-json. `emit_json` also receives each JSON line."""

    def __init__(self, name: str, emit_json: Callable[[str], None] | None) -> None:
        self._label_outlet = create_text_outlet(name, "Markers", DECISION_SOURCE_PREFIX)
        self._json_outlet = create_text_outlet(f"{name}-json", "JSON", DECISION_SOURCE_PREFIX)
        self._name, self._emit = name, emit_json
        self._control_outlet: StreamOutlet = None
        self._last_status, self._last_log_time = Status.DECIDED, -math.inf

    def open_control(self, names: Sequence[str], sfreq: float) -> None:
        """Open the numeric stream `name`-control."""
        self._control_outlet = create_control_outlet(f"{self._name}-control", sfreq, names)

    def publish_decision(self, decision: Prediction, arrival: float) -> float:
        """Return the milliseconds from `arrival` until the command was sent."""
        if self._control_outlet and decision.control:
            self._control_outlet.push_sample(decision.control)
        self._label_outlet.push_sample(["" if decision.command is None else str(decision.command)])
        latency = 1000 * (local_clock() - arrival)
        line = json.dumps(decision.to_dict() | {"latency_ms": round(latency, 3)})
        self._json_outlet.push_sample([line])
        if self._emit:
            self._emit(line)
        if decision.status not in (Status.DECIDED, Status.IDLE, Status.PENDING):
            self._log_rejection(decision)
        return latency

    def _log_rejection(self, decision: Prediction) -> None:
        if (
            decision.status is not self._last_status
            or local_clock() - self._last_log_time > _LOG_REPEAT_SECONDS
        ):
            self._last_status, self._last_log_time = decision.status, local_clock()
            advice = _HINTS_BY_STATUS.get(decision.status, "")
            log.warning("No decision at %.1f s: %s.%s", decision.onset, decision.reason, advice)
