"""`inion speller` with LSL. Start it by devtools/loopback.py, with a function name.

The frame clock is tied to the samples that the session has read, so machine load only slows it.
"""

import json
import math
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from devtools import loopback

loopback.require_isolation()

import pylsl  # noqa: E402
import pytest  # noqa: E402
from live.board_mocks import patch_synthetic_timestamps  # noqa: E402

import inion  # noqa: E402
from inion.cli import app  # noqa: E402
from inion.core.errors import InionError  # noqa: E402
from inion.display.refresh import LockstepClock  # noqa: E402
from inion.live.sources import clock_sync, lsl  # noqa: E402
from inion.live.sources.items import SampleChunk  # noqa: E402
from inion.speller import application  # noqa: E402
from inion.speller.session.session_devices import SessionDevices  # noqa: E402
from inion.speller.session.spelling import SpellerSession  # noqa: E402

MAX_FRAME_LEAD = 0.2  # seconds by which frames may be ahead of the samples that were read
monkeypatch = pytest.MonkeyPatch()
# Under load, simulated time lags the LSL clock.
monkeypatch.setattr(clock_sync, "_FOREIGN_CLOCK_SECONDS", math.inf)


def run_speller(*options):
    app(["speller", "--size", "256x144", "--json", "result.json", *options], standalone_mode=False)
    return json.loads(Path("result.json").read_text())


@contextmanager
def start_virtual_display():
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-nolisten", "unix", "-screen", "0"]
    with subprocess.Popen([*command, "320x240x24"], stdout=subprocess.PIPE, text=True) as server:
        os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
        try:
            yield
        finally:
            server.terminate()


def receive_keys(received):
    (info,) = pylsl.resolve_byprop("name", "inion-speller", timeout=600)
    inlet = pylsl.StreamInlet(info)
    while True:
        received += inlet.pull_sample()[0]


def throttle_drawing_thread():
    """Block the drawing thread whenever the session thread has fallen behind it."""
    flip, pull, run_session = LockstepClock.flip, SessionDevices.pull_chunk, SpellerSession.run
    time_limit = math.inf

    def flip_within_limit(frame_clock):
        while frame_clock.get_time() > time_limit:
            time.sleep(0.001)
        return flip(frame_clock)

    def pull_and_extend_limit(devices):
        nonlocal time_limit
        if chunk := pull(devices):
            time_limit = chunk.timestamps[-1] + MAX_FRAME_LEAD
        return chunk

    def run_and_remove_limit(session):
        nonlocal time_limit
        try:
            run_session(session)
        finally:
            time_limit = math.inf

    monkeypatch.setattr(LockstepClock, "flip", flip_within_limit)
    monkeypatch.setattr(SessionDevices, "pull_chunk", pull_and_extend_limit)
    monkeypatch.setattr(SpellerSession, "run", run_and_remove_limit)


def hold_outlets_for_consumer():
    """Make a marker outlet wait for its consumer, and stay open until this process ends."""
    create_outlet, outlets = lsl.create_text_outlet, []

    def create_connected_outlet(*arguments):
        outlets.append(create_outlet(*arguments))
        assert outlets[-1].wait_for_consumers(600)
        return outlets[-1]

    monkeypatch.setattr(lsl, "create_text_outlet", create_connected_outlet)


def drive_frames_by_samples():
    """Run the session on one thread, which draws the frames up to the end of each chunk."""
    open_amplifier, presenters = application._open_amplifier, []

    def use_frame_counter(settings, presenter):
        presenters.append(presenter)
        return presenter.frame_clock

    def open_synchronised_amplifier(*arguments):
        source, presenter = open_amplifier(*arguments), presenters[-1]
        get_item, frame_clock = source.get_item, presenter.frame_clock
        frame_clock.n_frames = math.ceil(get_item(600).timestamps[-1] * frame_clock.rate)
        pending = []

        def get_short_chunk(timeout):
            while not pending:
                arrival, samples, timestamps, expected_arrival = get_item(600)
                slices = (slice(start, start + 5) for start in range(0, len(timestamps), 5))
                pending.extend(
                    SampleChunk(arrival, samples[:, part], timestamps[part], expected_arrival)
                    for part in slices
                )
            while frame_clock.get_time() < pending[0].timestamps[-1]:
                presenter.show_frame()
            return pending.pop(0)

        source.get_item = get_short_chunk
        return source

    monkeypatch.setattr(application, "_choose_frame_clock", use_frame_counter)
    monkeypatch.setattr(application, "_open_amplifier", open_synchronised_amplifier)


def check_window(*options):
    with start_virtual_display():
        with pytest.raises(InionError, match="vertical sync"):
            run_speller(*options)
        throttle_drawing_thread()
        hold_outlets_for_consumer()
        threading.Thread(target=receive_keys, args=(received := [],), daemon=True).start()
        extra_options = [
            "--simulate",
            "Thank you.",
            "--stream",
            "simulated",
            "--accept-flicker",
            "-o",
            "run",
        ]
        result = run_speller(*options, *extra_options, "--rest", "0.5", "--wait", "600")
    assert result["typed"] == "Thank you."
    while len(received) < len(result["keys"]):
        time.sleep(0.01)
    assert received == [selection["key"] for selection in result["keys"]]
    assert len(inion.read("run/session.xdf")[0].events) >= result["selections"]


def check_board():
    options = "--paradigm", "cvep", "--offscreen", "--keys", "A,B,C", "--rest", "0.3"
    with pytest.raises(InionError, match="stream"):
        run_speller(*options, "--wait", "0.1", "-o", "none")
    assert not Path("none").exists()
    patch_synthetic_timestamps(monkeypatch)
    drive_frames_by_samples()
    run_speller(*options, "--board", "synthetic", "--duration", "11", "-o", "run")
    (recording,) = inion.read("run/session.xdf")
    assert recording.n_times > 9 * recording.sfreq and len(recording.events)
    assert len(inion.load("run/model.inion").model_.task.ch_names) == 16


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
