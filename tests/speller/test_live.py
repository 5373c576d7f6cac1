import shutil
from pathlib import Path

import pytest
from live.scenario_runner import run_scenario

SCENARIOS = Path(__file__).with_name("scenarios.py")


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="a real window needs: apt install xvfb")
def test_sentence_is_typed_in_window_over_lsl(tmp_path):
    run_scenario(SCENARIOS, tmp_path, "check_window", "--paradigm", "cvep")


def test_board_is_recorded_and_missing_amplifier_raises(opengl, tmp_path):
    run_scenario(SCENARIOS, tmp_path, "check_board")
