"""From format 1 to format 2.

Format 1 kept a method's attributes by name, and took its constants from the source. The values
here are the ones that its models were fitted with, so they never change.
"""

from typing import Any

import numpy as np

from inion.serialization.migrations.format_1 import covariance_states, network_states, vep_states

_STATES = vep_states.STATES | covariance_states.STATES | network_states.STATES


def from_format_1(node: Any) -> Any:
    """Convert the content of a model file, or any subtree of it."""
    if isinstance(node, list):
        return [from_format_1(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: from_format_1(item) for key, item in node.items()}
    if node.get("$record") == "task":
        task = node["fields"]
        task |= {"paradigm": {"$paradigm": task["paradigm"]}, "line_frequencies": [50.0, 60.0]}
    if "$method" in node:
        old_state = node["state"]
        convert = _migrate_auto if node["$method"] == "auto" else _STATES[node["$method"]]
        node["state"] = convert(old_state, node["settings"]) | {
            "confidence": old_state.get("confidence_")
        }
    return network_states.migrate_encoder_or_checkpoint(node)


def migrate_format_1_graph(content: dict[str, Any], sfreq: float) -> dict[str, Any]:
    """Convert the `model` entry of an ONNX graph's metadata."""
    content = from_format_1(content)
    confidence = {
        "scale": np.empty(0),
        "bias": np.empty((0, 0)),
        "threshold": content.pop("threshold"),
    }
    stimuli = content["task"]["fields"]["stimuli"]
    return content | {
        "format": 2,
        "sfreq": sfreq,
        "covariance": np.array(content["covariance"]),
        "confidence": {"$record": "confidence", "fields": confidence},
        "is_phase_locked": any(stimulus["fields"]["phase"] is not None for stimulus in stimuli),
        "sliding": None,
    }


def _migrate_auto(old_state: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "members": old_state["members_"],
        "member_weights": old_state["weights_"],
        "phase_locked": old_state["phase_locked_"],
        "scores_idle": old_state["scores_idle_"],
    }
