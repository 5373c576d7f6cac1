import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from simulated import FOUR_KEYS, LAYOUT, simulate_ssvep_arrays

import inion
from inion.io.files.atomic import atomic_write
from inion.serialization.model_file import FORMAT, read_model_file, write_model_file


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.inion"
    inion.Decoder(method="etrca", stimuli=FOUR_KEYS, window=0.2).fit(
        *simulate_ssvep_arrays(), **LAYOUT
    ).save(path)
    return path


@given(st.data())
def test_any_changed_or_missing_byte_is_rejected(model, data):
    content = bytearray(model.read_bytes())
    index = data.draw(st.integers(0, 2500) | st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[index:]
    else:
        content[index] ^= 0x41
    damaged = model.with_name("damaged.inion")
    damaged.write_bytes(content)
    with pytest.raises(inion.InionError, match="damaged"):
        inion.load(damaged)


def test_newer_format_asks_for_upgrade(tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "new", {"inion": json.dumps({"format": FORMAT + 1})})
    with pytest.raises(inion.InionError, match="Upgrade Inion"):
        inion.load(tmp_path / "new")


@pytest.mark.parametrize(
    "tamper",
    [
        lambda method: method.update({"$method": "os.system"}),
        lambda method: method["state"].pop("filters"),
        lambda method: method["state"].update(class_means=np.zeros(3)),
        lambda method: method.update(task={"$record": "eval"}),
        lambda method: method["state"].update(filters=method["state"]["filters"] * np.nan),
        lambda method: method["settings"].update(n_bands=10**9),
        lambda method: method["task"].update(n_padding_samples=10**9),
        lambda method: method["task"].update(n_classes=10**9),
        lambda method: method["task"].update(start_sample="x"),
    ],
)
def test_content_that_makes_no_model_is_rejected(model, tmp_path, tamper):
    kind, content = read_model_file(model, "decoder")
    tamper(content["model"]["method"])
    write_model_file(tmp_path / "odd", kind, content)
    with pytest.raises(inion.InionError):
        inion.load(tmp_path / "odd")


def test_model_names_no_subject_and_no_path(tmp_path):
    table = tmp_path / "ada-lovelace.csv"
    table.write_text(
        "label,frequency\n" + "".join(f"{k},{s.frequency}\n" for k, s in FOUR_KEYS.items())
    )
    recording = inion.simulate(stimuli=FOUR_KEYS, person=987654)
    first, second = tmp_path / "first.inion", tmp_path / "second.inion"
    inion.Decoder(stimuli=table, window=0.3).fit(recording).save(first)
    inion.Decoder(stimuli=table, pretrained=first).fit(recording).save(second)
    for word in (b"lovelace", b"-987654", b"first.inion", str(tmp_path).encode()):
        assert word not in second.read_bytes()


def test_failed_write_leaves_old_file(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises(inion.InionError, match="No space"), atomic_write(path) as scratch:
        scratch.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept", "old")]
