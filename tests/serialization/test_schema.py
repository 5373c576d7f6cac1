"""The stored keys are a public format: changing one needs a new format and a migration."""

import inspect
import json
from pathlib import Path

import pytest

import inion
from inion.core.records import RECORD_TYPES
from inion.methods.registry import METHODS, resolve_method_class
from inion.methods.storage import get_setting_keys
from inion.methods.stored import get_stored_names
from inion.nn.encoders.eegpt_encoder import EegptConfig
from inion.nn.encoders.input_signal import PreprocessingConfig
from inion.nn.encoders.sjepa_encoder import SjepaConfig
from inion.nn.objectives.objective import TrainingHistory
from inion.pipeline.model import Model
from inion.serialization.model_file import read_model_file, write_model_file
from inion.serialization.schema import get_keys

SNAPSHOT = Path(__file__).with_name("schema_keys.json")
STORED = Path(__file__).parents[1] / "stored" / "format-2"
UNTAGGED_RECORDS = {
    "model": Model,
    "eegpt_encoder": EegptConfig,
    "sjepa_encoder": SjepaConfig,
    "preprocessing": PreprocessingConfig,
    "training_history": TrainingHistory,
}


def collect_keys():
    keys = {}
    for name in METHODS:
        method_type = resolve_method_class(name)
        keys[f"{name}.settings"] = get_setting_keys(method_type)
        keys[f"{name}.attributes"] = get_stored_names(method_type)
    keys |= {name: get_keys(record) for name, record in (RECORD_TYPES | UNTAGGED_RECORDS).items()}
    return {name: " ".join(sorted(keys[name].values())) for name in sorted(keys)}


def test_keys_match_snapshot():
    assert collect_keys() == json.loads(SNAPSHOT.read_text())


def test_every_field_declares_distinct_key():
    collect_keys()  # imports the methods, which register their records
    for record in (RECORD_TYPES | UNTAGGED_RECORDS).values():
        assert len(set(get_keys(record).values())) == len(inspect.signature(record).parameters)


@pytest.mark.parametrize("name", ["auto-dynamic-idle", "auto-erp", "auto-mi", "eegpt"])
def test_migrated_model_round_trips_with_same_content(name, tmp_path):
    paths = tmp_path / "first.inion", tmp_path / "second.inion"
    inion.load(STORED / f"{name}.inion").save(paths[0])
    inion.load(paths[0]).save(paths[1])
    first, second = (read_model_file(path, "decoder")[1] for path in paths)
    first, second = (json.dumps(c, default=lambda array: array.tolist()) for c in (first, second))
    assert first == second


@pytest.mark.parametrize("is_missing", [True, False])
@pytest.mark.parametrize(
    "location",
    [
        "options",
        "model",
        "model.policy.selection",
        "model.quality_monitor.config",
        "model.method.task",
        "model.method.settings",
        "model.method.state",
        "model.method.state.confidence",
    ],
)
def test_missing_or_unknown_key_raises(location, is_missing, tmp_path):
    content = node = read_model_file(STORED / "toeplitz.inion", "decoder")[1]
    for key in location.split("."):
        node = node[key]
    if is_missing:
        key = node.popitem()[0]
    else:
        node[key := "surplus"] = 1
    write_model_file(tmp_path / "model.inion", "decoder", content)
    with pytest.raises(inion.InionError, match=f"key {key}"):
        inion.load(tmp_path / "model.inion")
