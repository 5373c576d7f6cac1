"""Adaptive runs of `inion live` over LSL, inside a loopback-only namespace."""

import json
import sys
from pathlib import Path

import pylsl
from scenarios import LONG_TIMEOUTS, collect_output, start_inion

import inion
from devtools.loopback import require_isolation


def replay_into_live(recording, n_decisions, *options, on_start=lambda: None):
    live = start_inion("live", "--until-closed", *LONG_TIMEOUTS, *options)
    replay = start_inion("replay", recording, "--speed", "25")
    result = on_start()
    lines, log_text = collect_output(live, replay, n_decisions)
    return [json.loads(line) for line in lines.splitlines()], log_text, result


def check_zero_calibration_and_restart(recording, stimuli):
    options = "--paradigm", "ssvep", "--stimuli", stimuli, "--save", "adapted.inion"
    n_decisions = len(inion.read(recording)[0].events)
    first = replay_into_live(recording, n_decisions, *options)[0]
    second, log_text, _ = replay_into_live(recording, n_decisions, *options)
    assert "Resuming from adapted.inion" in log_text
    Path("decisions.json").write_text(json.dumps([first, second]))


def check_continuous_control(recording, model):
    def read_first_sample():
        # `replay` waits for a consumer of its markers, which `live --control` does not read.
        markers = pylsl.StreamInlet(pylsl.resolve_byprop("name", "replay-markers")[0])
        markers.open_stream()
        (info,) = pylsl.resolve_byprop("name", "inion-control")
        return info.nominal_srate(), info.channel_format(), pylsl.StreamInlet(info).pull_sample()[0]

    lines, _, (sfreq, channel_format, value) = replay_into_live(
        recording, 1, model, "--control", on_start=read_first_sample
    )
    assert (sfreq, channel_format) == (16, pylsl.cf_float32)
    assert any(abs(line["control"][0] - value[0]) < 1e-6 for line in lines)


if __name__ == "__main__":
    require_isolation()
    globals()[sys.argv[1]](*sys.argv[2:])
