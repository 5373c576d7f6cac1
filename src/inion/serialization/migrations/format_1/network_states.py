"""The networks, encoders and checkpoints of format 1."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

State = dict[str, Any]

_BANDS = {"ssvep": (8, 90), "mi": (4, 38), "erp": (1, 30), "state": (1, 45), "sleep": (0.5, 30)}
_SIZES = {  # for other paradigms, and for SSVEP; AETF's second is the paper's for many classes
    "aetf": ((8, 12, 24, 2), (18, 8, 144, 2)),
    "eegnet": ((8, 16, 0.5, (4, 8), 0.25), (96, 96, None, (4, 8), 1)),
    "shallow": ((40, 25, 75, 15), (40, 15, 5, 5)),
    "deep": (((25, 50, 100, 200), (10,) * 4, 3, 3), ((40, 50, 100, 200), (15, 5, 10, 5), 5, 1)),
}
_PREPARATION = {"fewest_to_rereference": 8, "notch_below": 10.0, "low_pass_reach": 0.25}
_MOMENTS = {"mean": "exp_avg", "square": "exp_avg_sq", "count": "step"}

# Settings of pre-training that format 1 lacked, with the values that its runs had in effect.
_SHARED = {"average_reference": True, "random_montages": 0, "stop_on_collapse": True}
_MASKS = {"visible_times": 0.5, "shown_channels": 0.2, "extra_targets": 0.2}
_LAYERS = {"depth": 8, "n_hidden": 2048, "normalise_bands": True, "position_weight": 1.0}
ADDED_SETTINGS: dict[str, State] = {
    "eegpt": _SHARED | _MASKS | {"encoder_sfreq": 256.0, "channel_spectrum": 0},
    "sjepa": _SHARED | _LAYERS | {"encoder_sfreq": 128.0, "least_hidden": 0},
}


def compute_checkpoint_key(settings: State, names: list[list[str]]) -> str:
    """Return the hash of the settings and cache entries in a format 1 checkpoint's name."""
    method = "eegpt" if "size" in settings else "sjepa"
    old = ", ".join(f"{k}={v!r}" for k, v in settings.items() if k not in ADDED_SETTINGS[method])
    return hashlib.sha256(f"({method.title()}Recipe({old}), {names})".encode()).hexdigest()[:8]


def migrate_encoder_or_checkpoint(node: State) -> State:
    """Convert an encoder or a checkpoint, and return any other node unchanged."""
    if {"preparation", "scale_patches"} <= set(node):
        node |= {"preparation": node["preparation"] | _PREPARATION}
        node |= {"size": node["size"] or (8, 8, 2048), "channel_tokens": False}
        node |= {"normalise_bands": True, "position_weight": 1.0}
    if "optimiser" in node:
        flat, node["optimiser"] = node["optimiser"], {}
        for key, values in flat.items():
            name, _, moment = key.rpartition(".")
            node["optimiser"].setdefault(name, {})[_MOMENTS[moment]] = values
    return node


def _migrate_two_stage(name: str, old: State, settings: State) -> State:
    task, paper = settings["task"]["fields"], settings["recipe"] == "paper"
    band = _BANDS[paradigm := task["paradigm"]["$paradigm"]]
    size_index = paper and task["n_classes"] >= 20 if name == "aetf" else paradigm == "ssvep"
    return {
        "parameters": old["weights_"],
        "is_population": old["population_"],
        "response_model": old["response_"],
        "band": band,
        "input_rms": 5.0 if paper else 1.0,
        "layer_sizes": _SIZES[name][size_index],
        "decimation": max(min(int(task["sfreq"] / (2.8 * band[1])), task["stops"][-1] // 16), 1),
        "filter_order": 4,
    }


def _migrate_transfer(old: State) -> State:
    return {
        "parameters": old["weights_"],
        "encoder": old["design_"],
        "is_builtin": False,
        "head": old["head_"],
        "trained_part": old["trained_"],
        "channel_rows": old["rows_"],
    }


def _migrate_eegpt(old: State, settings: State) -> State:
    patches = {"stride": old["stride_"], "mean_over_patches": False}
    return _migrate_transfer(old) | patches | {"channel_sources": old["start_"]}


def _migrate_sjepa(old: State, settings: State) -> State:
    return _migrate_transfer(old) | {"pooled": old["pooled_"]}


STATES: dict[str, Callable[[State, State], State]] = {
    **{name: partial(_migrate_two_stage, name) for name in _SIZES},
    "eegpt": _migrate_eegpt,
    "sjepa": _migrate_sjepa,
}
