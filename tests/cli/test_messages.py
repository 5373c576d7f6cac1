import pickle

import pytest

import inion
from inion.cli.messages import format_message


@pytest.mark.parametrize(
    ("keyword", "expected"),
    [
        ("`window`", "--window"),
        ("`ch_names`", "--ch-names"),
        ("`random_state`", "--seed"),
        ('`method="riemann"`', "--method riemann"),
        ("`stimuli=FILE`", "--stimuli FILE"),
        ("`dynamic=True`", "--dynamic"),
        ("`adapt=False`", "--no-adapt"),
        ('`channels=["C3", "C4"]`', "--channels C3,C4"),
        ('`rename_channels={"D19": "C3"}`', "--rename-channels D19=C3"),
        ('`settings={"shipped": False}`', "--set shipped=false"),
        ("`decide`", "`decide`"),
        ("`inion inspect`", "`inion inspect`"),
    ],
)
def test_keyword_is_rendered_as_option(keyword, expected):
    assert format_message(f"Pass {keyword}.") == f"Pass {expected}."


def test_error_keeps_parameter_across_processes():
    with pytest.raises(inion.ParameterError) as raised:
        inion.Decoder("unknown").start(256, ["Cz"])
    assert pickle.loads(pickle.dumps(raised.value)).parameter == "paradigm"
