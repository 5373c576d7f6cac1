"""BrainFlow's `BoardShim` and both system clocks, replaced by mocks that run in simulated time."""

import math
import threading
from types import SimpleNamespace

import numpy as np
from amplifier_mocks import START_TIME, UNIX_OFFSET

from inion.io.readers.board_layouts import load_board_layouts
from inion.live.sources import brainflow_board, clock_sync, receiver


class SimulatedTime:
    def __init__(self, monkeypatch, clock_step=(math.inf, 0.0)):
        self.time, self._clock_step = START_TIME - 1, clock_step
        monkeypatch.setattr(brainflow_board, "local_clock", self.get_monotonic_time)
        monkeypatch.setattr(receiver, "local_clock", self.get_monotonic_time)
        monkeypatch.setattr(clock_sync, "unix_time", self.get_unix_time)
        monkeypatch.setattr(brainflow_board, "time", SimpleNamespace(sleep=self.sleep))

    def get_monotonic_time(self):
        self.time += 1e-5
        return self.time

    def get_unix_time(self):
        step_time, step = self._clock_step
        return self.time + UNIX_OFFSET + step * (self.time > START_TIME + step_time)

    def sleep(self, seconds):
        self.time += 10 * seconds  # fewer polls, for speed


def patch_board_shim(monkeypatch, clock, rows=None, arrivals=(), **overrides):
    """Make every board deliver the columns of `rows` at the times `arrivals`."""
    library = brainflow_board.import_brainflow()

    class MockBoardShim(library.BoardShim):
        n_read = 0

        def get_board_data(self):
            start, self.n_read = self.n_read, np.searchsorted(arrivals, clock.time)
            return rows[:, start : self.n_read].copy()

    no_ops = dict.fromkeys(
        ["prepare_session", "config_board", "start_stream", "release_session"], lambda *_: None
    )
    for name, method in (no_ops | overrides).items():
        setattr(MockBoardShim, name, method)
    monkeypatch.setattr(library, "BoardShim", MockBoardShim)


def patch_synthetic_timestamps(monkeypatch):
    """Timestamp a real board's samples by their index, so that machine load leaves no gaps."""
    shim_class, n_samples, first_timestamp = brainflow_board.import_brainflow().BoardShim, 0, None
    get_board_data, layout = shim_class.get_board_data, load_board_layouts()["synthetic"]

    def get_regular_data(shim):
        nonlocal n_samples, first_timestamp
        rows = get_board_data(shim)
        if rows.size:
            first_timestamp = first_timestamp or rows[layout.timestamp_row, 0]
            indices = n_samples + np.arange(rows.shape[1])
            rows[layout.timestamp_row] = first_timestamp + indices / layout.sfreq
            n_samples = indices[-1] + 1
        return rows

    monkeypatch.setattr(shim_class, "get_board_data", get_regular_data)
    monkeypatch.setattr(brainflow_board, "_SILENCE_TIMEOUT_SECONDS", math.inf)


def receive_items(monkeypatch, clock, name, end_time, **options):
    """Run a `StreamReceiver` of the board `name` on this thread, and yield its items."""
    monkeypatch.setattr(receiver.StreamReceiver, "_start_thread", lambda *_: None)
    monkeypatch.setattr(receiver, "StreamResolver", lambda: None)
    source = receiver.open_source(board=name, stop_event=threading.Event()).start_receiving(
        **options
    )
    while clock.time < end_time:
        values, timestamps = source.amplifier.pull_chunk()
        if len(timestamps):
            source._handle_samples(values, timestamps, clock.time)
        while item := source.get_item(0):
            yield item
    source.close()
