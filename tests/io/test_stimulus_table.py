"""Stimulus tables from files, DataFrames and mappings."""

import math

import numpy as np
import pandas as pd
import pytest

from inion import InionError
from inion.io.events.labels import normalise_label
from inion.io.stimulus_table import read_stimuli
from inion.paradigms.stimuli import Stimulus

EXPECTED = {"clé": Stimulus(9.25, 0.0, 60.0), "2": Stimulus(11.5, math.pi / 2, 60.0)}
CLEAN = f"label,frequency,phase,refresh_rate\nclé,9.25,0,60\n2,11.5,{math.pi / 2},60\n"
TABLES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", "   "),
    "title": "Keypad, second screen\n\n"
    + CLEAN.replace("\n", "\n,,,\n")
    + "Total,20.75\n# checked in May\n",
    "degrees": "Refresh Rate (Hz), Phase (°), Freq (Hz), Key\n60,0,9.25,clé\n60,90,11.5,2.0\n",
    "units": "Label;Frequency;Phase;Refresh\nclé;9,25 Hz;0;60Hz\n2;11.5 Hz;π/2;60 Hz\nrest;;;\n",
    "cycles": "label,frequency,phase (cycles),fps\nclé,9.25,0,60\n2,11.5,0.25,60\n",
    "indices": "label,freq_idx,phase_idx,frequency,phase_deg,fps\n"
    "clé,1,1,9.25,0,60\n2,2,2,11.5,90,60\n",
    "multiples of pi": 'label,frequency,phase (pi),fps,x\n"clé","9,25",0,60,"a,"\n2,11.5,.5,60\n',
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("style", TABLES)
def test_table_variants_give_same_stimuli(tmp_path, style, encoding):
    (tmp_path / "stimuli.csv").write_bytes(TABLES[style].encode(encoding))
    assert read_stimuli(tmp_path / "stimuli.csv") == EXPECTED


@pytest.mark.parametrize("heading", ["screen_x", "display text", "sampling_freq", "phase_locked"])
def test_unrelated_column_is_ignored(tmp_path, heading):
    (tmp_path / "stimuli.csv").write_text(f"label,{heading},stim_freq\na,250,9\nb,250,10\n")
    assert read_stimuli(tmp_path / "stimuli.csv") == {"a": Stimulus(9), "b": Stimulus(10)}


def test_cp1252_table_is_read(tmp_path):
    (tmp_path / "stimuli.csv").write_bytes(TABLES["semicolons"].encode("cp1252"))
    assert read_stimuli(tmp_path / "stimuli.csv") == EXPECTED


def test_xlsx_table_is_read(tmp_path):
    rows = [["Keypad"], [], ["Label", "Frequency", "Phase", "Refresh rate"], ["clé", 9.25, 0, 60]]
    rows += [[2, 11.5, "90°", 60]]
    pd.DataFrame([row + [None] * (4 - len(row)) for row in rows]).to_excel(
        tmp_path / "stimuli.xlsx", header=False, index=False
    )
    assert read_stimuli(tmp_path / "stimuli.xlsx") == EXPECTED


def test_mappings_and_dataframes_are_read():
    mapping = {
        1: 8,
        2: (9, 1.5),
        3: {"Frequency": 10, "refresh_rate": 60},
        4: Stimulus(11),
        5: None,
    }
    assert read_stimuli(mapping) == {
        1: Stimulus(8),
        2: Stimulus(9, 1.5),
        3: Stimulus(10, None, 60),
        4: Stimulus(11),
    }
    assert read_stimuli({"a": np.array(8.0), "rest": ()}) == {"a": Stimulus(8)}
    frame = pd.DataFrame({"label": ["a", "b"], "frequency": [8, 9.5]})
    assert (
        read_stimuli(frame)
        == read_stimuli(frame.set_index("label"))
        == {"a": Stimulus(8), "b": Stimulus(9.5)}
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,9\nb,10\n", "header with the columns label and frequency"),
        ("label,frequency\na,fast\n", "frequency of 'a' is 'fast'"),
        ("label,frequency\na,9\na,10\n", "two different rows"),
        ("label,frequency\na,9,25\n", "Line 2 has 3 cells"),
        ("label,frequency,phase\na,9,90\n", r"phase \(deg\)"),
        ("label,frequency,phase (ms)\na,9,25\n", "radians are needed"),
        ("label,frequency,refresh_rate\na,40,60\n", "half the refresh rate"),
        ("label,frequency\n", "No label has a frequency"),
    ],
)
def test_ambiguous_table_raises_with_cause(tmp_path, text, cause):
    (tmp_path / "stimuli.csv").write_text(text)
    with pytest.raises(InionError, match=f"stimuli.csv.*{cause}"):
        read_stimuli(tmp_path / "stimuli.csv")


CODES = {"a": Stimulus(refresh_rate=60, code="0110"), "b": Stimulus(refresh_rate=60, code="1001")}


@pytest.mark.parametrize(
    "text",
    [
        "label,code,refresh_rate\na,0110,60\nb,1001,60\nrest,,\n",
        "label,code,sampling_rate,presentation_rate\na,0110,256,60\nb,1001,256,60\n",
        "Refresh rate (Hz);Sequence;Key\n60;0 1 1 0;a\n60;[1 0 0 1];b\n",
        'label,code,fps\na,\'0110,60\nb,"=""1001""",60\n',
        'label,code,refresh_rate\na,"0,1,1,0",60\nb,"[1, 0, 0, 1]",60\n',
    ],
)
@pytest.mark.parametrize("coded", [True, None])
def test_code_table_variants_give_same_stimuli(tmp_path, text, coded):
    (tmp_path / "codes.csv").write_text(text)
    assert read_stimuli(tmp_path / "codes.csv", coded) == CODES


def test_codes_are_read_from_python_objects():
    mapping = {"a": ("0110", 60), "b": {"code": [True, False, False, True], "refresh_rate": 60}}
    columns = {"label": ["a", "b"], "code": ["0110", [1, 0, 0, 1]], "refresh_rate": 60}
    assert read_stimuli(mapping, True) == read_stimuli(columns) == read_stimuli(CODES) == CODES
    bits = {"a": (np.array([0, 1, 1, 0]), 60), "b": ([1, 0, 0, 1], 60), "rest": ()}
    assert read_stimuli(bits, True) == CODES


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("1.0011E+125", "1001", "'a' is '1.0011E.125'.*spreadsheet"),
        ("110", "1001", "unequal lengths: 'a' has 3 frames.*Leading zeros"),
        ("1" * 15 + "0" * 9, "10" * 7 + "0" * 10, "15th digit.*spreadsheet"),
        ("1" * 15 + "0" * 9, "10" * 7 + "0" * 9, "spreadsheet"),
        ("0110", "01101", "unequal lengths.*Correct"),
        ("0110", "0110", "'a' and 'b' have the same code"),
        ("0110", "1111", "'b' never changes"),
        ("0120", "1001", "'a' is '0120'.*0 or 1"),
    ],
)
def test_invalid_codes_raise_with_cause(first, second, cause):
    with pytest.raises(InionError, match=cause):
        read_stimuli({"a": (first, 60), "b": (second, 60)}, coded=True)


def test_codes_require_refresh_rate():
    with pytest.raises(InionError, match="no refresh_rate"):
        read_stimuli({"a": "0110", "b": "1001"}, coded=True)


def test_normalise_label_equates_spellings_of_one_code():
    assert {
        normalise_label(label) for label in (2, 2.0, "2", " 2.0 ", "02", "S  2", "Stimulus/S  2")
    } == {"2"}
    assert normalise_label(" Left ") == normalise_label("left")
    assert len({normalise_label(label) for label in ("2", "R  2", "2.5", "key2", "-2", "20")}) == 6
