"""Removes the wall-time limits from an `inion` process that scenarios.py starts.

Those scenarios send their signal faster than real time, so only machine load could reach a limit.
"""

import sys
import time
from types import SimpleNamespace

from inion.live.sources import brainflow_board, clock_sync, lsl, replayer

_TIMEOUT = 1e6  # seconds


def remove_timeouts():
    brainflow_board._SILENCE_TIMEOUT_SECONDS = clock_sync._FOREIGN_CLOCK_SECONDS = _TIMEOUT
    replayer._MARKER_CONSUMER_TIMEOUT_SECONDS = replayer._DRAIN_SECONDS = _TIMEOUT
    clock_sync.ClockCorrection.is_real_time = property(lambda _: False, lambda *_: None)
    replayer.time = SimpleNamespace(sleep=_sleep_or_read_line)
    create_control_outlet = lsl.create_control_outlet

    def create_connected_outlet(*arguments):
        outlet = create_control_outlet(*arguments)
        outlet.wait_for_consumers(_TIMEOUT)
        return outlet

    lsl.create_control_outlet = create_connected_outlet


def _sleep_or_read_line(seconds):
    """`replay` keeps its streams open until the scenario writes a line to its standard input."""
    if seconds == _TIMEOUT:
        sys.stdin.readline()
    else:
        time.sleep(seconds)
