"""The rendering thread's CPU time per frame, while a simulated user types on 45 keys."""

import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness.context import Context
from benchmarks.harness.metrics import MEDIAN_TIME, P99_TIME, Metric, Rows, Values
from inion.display.presenter import Presenter
from inion.display.refresh import TimerClock
from inion.speller import application as speller
from inion.speller.settings import SpellerSettings
from inion.speller.simulated_user import SimulatedUser

TEXT = "the quick brown fox jumps over the lazy dog"


def time_frames(directory: Path, paradigm: str, refresh_rate: float, **options: object) -> Values:
    original_frame, original_look = Presenter.show_frame, SimulatedUser.sample_luminance
    durations, pixel_read_seconds = [], 0.0

    def time_pixel_read(*arguments: object) -> None:
        nonlocal pixel_read_seconds
        start = time.thread_time()
        original_look(*arguments)
        pixel_read_seconds = time.thread_time() - start

    def time_frame(presenter: Presenter) -> float:
        start, is_stimulating = time.thread_time(), presenter.playback is not None
        flip_time = original_frame(presenter)
        if is_stimulating:
            durations.append(time.thread_time() - start - pixel_read_seconds)
        return flip_time

    def create_timer(_: SpellerSettings, presenter: Presenter) -> TimerClock:
        return TimerClock(refresh_rate, time.perf_counter, presenter.window.flip)

    with (
        patch.object(Presenter, "show_frame", time_frame),
        patch.object(SimulatedUser, "sample_luminance", time_pixel_read),
        patch.object(speller, "_choose_frame_clock", create_timer),
    ):
        settings = SpellerSettings(
            directory, paradigm, simulate=TEXT, rest=0.3, offscreen=True, **options
        )
        result = speller.run_speller(settings)
    return {
        Metric("Frames"): len(durations),
        MEDIAN_TIME: np.median(durations),
        P99_TIME: np.percentile(durations, 99),
        Metric("Dropped"): result.dropped_frames,
        Metric("Keys typed"): len(result.keys),
    }


def measure_frame_time(
    context: Context, size: tuple[int, ...] = (640, 360), refresh_rate: float = 60.0
) -> Rows:
    """Run in real time, with a timer for vertical sync. The user's pixel reads are excluded."""
    options = {"size": tuple(size), "duration": 22}
    for paradigm in context.limit_items(["ssvep", "cvep"]):
        directory = context.temporary_directory / paradigm
        directory.mkdir()
        yield paradigm, time_frames(directory, paradigm, refresh_rate, **options)
