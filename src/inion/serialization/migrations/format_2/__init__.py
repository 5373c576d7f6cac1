"""From format 2 to format 3, on plain dicts of stored keys."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from inion.serialization.migrations.format_2 import constants
from inion.serialization.migrations.format_2 import renamed_keys as keys

Node = dict[str, Any]


def migrate_file(kind: str, content: Node) -> Node:
    """Convert a file's content. Kinds without records, such as caches, are unchanged."""
    if kind == "decoder":
        options = constants.OPTION_DEFAULTS | _migrate_tree(content["options"])
        if options["stimuli"] is not None:
            options["stimuli"] = [
                [label, _build_stimulus(row)] for label, *row in options["stimuli"]
            ]
        return {"options": options, "model": migrate_model(content["model"])}
    if kind == "encoder":
        return _migrate_history(_migrate_encoder(content))
    if kind == "checkpoint":
        return _migrate_history(_rename_keys(content, keys.CHECKPOINT_KEYS))
    return content


def migrate_model(model: Node) -> Node:
    """Convert a decoder's model, or the equivalent part of a graph's metadata."""
    model = _rename_keys(constants.MODEL_DEFAULTS | _migrate_tree(model), keys.MODEL_KEYS)
    policy = deepcopy(constants.POLICY)
    if "least_confidence" in model:
        policy["min_command_confidence"] = model.pop("least_confidence")
    return model | {"policy": policy, "marker_delay_seconds": 0.0, "reading_options": {}}


def _rename_keys(node: Mapping[str, Any], new_keys: Mapping[str, str]) -> Node:
    return {new_keys.get(key, key): value for key, value in node.items()}


def _build_stimulus(values: list[Any]) -> Node:
    names = "frequency", "phase", "refresh_rate", "code"
    return {"$record": "stimulus", "code": None} | dict(zip(names, values, strict=False))


def _migrate_tree(node: Any) -> Any:
    if isinstance(node, list):
        return [_migrate_tree(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _migrate_tree(item) for key, item in node.items()}
    if "$record" in node:
        return _migrate_record(node["$record"], node["fields"])
    return _migrate_method(node) if "$method" in node else node


def _migrate_record(name: str, fields: Node) -> Node:
    fields = constants.RECORD_DEFAULTS.get(name, {}) | fields
    for key in constants.REMOVED_KEYS.get(name, ()):
        fields.pop(key, None)
    if name in constants.CONFIG_KEYS:
        moved = constants.CONFIG_KEYS[name].items()
        config = {key: fields.pop(old_key, default) for old_key, (key, default) in moved}
        fields["config"] = constants.ADDED_CONFIG[name] | config
    if name == "stimulus":
        fields.setdefault("code", None)
    if name == "paradigm":
        for key in "members", "cold_start":
            fields[key] = [
                {
                    "$record": "ensemble_member",
                    "method": method,
                    "weight": weight,
                    "settings": values,
                }
                for method, weight, values in fields[key]
            ]
    new_name = keys.RECORD_NAMES.get(name, name)
    return {"$record": new_name} | _rename_keys(fields, keys.RECORD_KEYS[name])


def _migrate_method(node: Node) -> Node:
    name = node["$method"]
    settings = constants.SETTING_DEFAULTS.get(name, {}) | node["settings"]
    state = _rename_keys(node["state"], keys.STATE_KEYS.get(name, {}))
    if name == "response":
        state["history"] = _migrate_trial_history(state["history"])
    if name in ("eegpt", "sjepa"):
        state["encoder"] = _migrate_encoder(state["encoder"])
    return {
        "$method": name,
        "task": settings.pop("task"),
        "settings": _rename_keys(settings, keys.SETTING_KEYS.get(name, {})),
        "config": deepcopy(constants.ADDED_STATE.get(name, {})),
        "state": state,
    }


def _migrate_trial_history(history: Node) -> Node:
    history = {"$record": "trial_history"} | _rename_keys(history, keys.TRIAL_HISTORY_KEYS)
    session_base = {"$record": "session_statistics", "is_summary": False}
    history["sessions"] = [
        session_base | _rename_keys(session, keys.SESSION_KEYS) for session in history["sessions"]
    ]
    history["unlabelled_trials"] = [
        {"$record": "unlabelled_trial"} | _rename_keys(trial, keys.TRIAL_KEYS)
        for trial in history["unlabelled_trials"]
    ]
    return history


def _migrate_encoder(encoder: Node) -> Node:
    encoder = _rename_keys(encoder, keys.ENCODER_KEYS)
    encoder["preprocessing"] = _rename_keys(encoder["preprocessing"], keys.PREPROCESSING_KEYS)
    # Format 1's migration adds the keys of both architectures to each.
    unused = {
        "eegpt": ("normalise_bands", "position_weight"),
        "sjepa": ("scale_patches", "channel_tokens"),
    }
    return {key: value for key, value in encoder.items() if key not in unused[encoder["method"]]}


def _migrate_history(content: Node) -> Node:
    if "history" not in content:
        return content
    return content | {"history": _rename_keys(content["history"], keys.TRAINING_HISTORY_KEYS)}
