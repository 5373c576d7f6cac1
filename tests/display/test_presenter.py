import math
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inion.display.presenter import Playback, Presenter
from inion.display.refresh import VirtualClock, measure_refresh_rate
from inion.display.renderer import Renderer
from inion.display.scenes import DEFAULT_KEYS, Box, ElectrodeStatus, Keyboard, Page
from inion.display.stimulus_schedule import (
    build_flash_schedule,
    build_vep_schedule,
    generate_stimuli,
)
from inion.display.window import Window
from inion.paradigms import paradigm_of

SIZE = 320, 180
KEYBOARD = Keyboard(dict.fromkeys(DEFAULT_KEYS, ""))
SCHEDULE = build_vep_schedule(generate_stimuli(paradigm_of("ssvep"), DEFAULT_KEYS, 60), 60, 0.5)


@pytest.fixture
def window(opengl):
    with closing(Window(SIZE, offscreen=True)) as opened:
        yield opened


def create_presenter(window, schedule=SCHEDULE, **options):
    presenter = Presenter(window, VirtualClock(60), Renderer(SIZE, **options)(KEYBOARD))
    presenter.playback = Playback(schedule, 60)
    return presenter


def sample_next_frame(presenter):
    """Show a frame. Return the luminance of each key's centre, and of the photodiode patch."""
    presenter.show_frame()
    screen = presenter.window.read_pixels(Box(0, 0, *SIZE))[..., 0]
    boxes = presenter.rendered_scene.key_boxes
    centres = [screen[(b.top + b.bottom) // 2, (b.left + b.right) // 2] for b in boxes.values()]
    return np.array(centres), screen[2, 2]


def test_pixels_match_schedule_and_photodiode_marks_flashes(window):
    schedule = build_flash_schedule(DEFAULT_KEYS, 60, 1, np.random.default_rng(0))
    presenter = create_presenter(window, schedule, photodiode=True)
    keys, patch = map(
        np.array, zip(*(sample_next_frame(presenter) for _ in schedule.frames), strict=True)
    )
    np.testing.assert_array_equal(keys == 255, schedule.frames)
    rising_edges = 1 + np.flatnonzero(np.diff(patch.astype(int), prepend=0) == 255)
    assert [time for _, time in presenter.playback.onsets] == pytest.approx(rising_edges / 60)
    assert len(rising_edges) == len(schedule.groups)


def test_contrast_scales_luminance(window):
    full, low = (
        np.ptp(sample_next_frame(create_presenter(window, contrast=c))[0]) for c in (1, 0.25)
    )
    assert low == pytest.approx(full / 4, abs=1)


def test_escape_stops_stimulus_at_next_frame(window):
    from pyglet.window import key

    presenter = create_presenter(window)
    assert sample_next_frame(presenter)[0].max() == 255
    window.native.dispatch_event("on_key_press", key.ESCAPE, 0)
    assert sample_next_frame(presenter)[0].max() < 50


@given(st.lists(st.sampled_from([1, 1, 1, 2, 3]), min_size=1, max_size=8), st.floats(-0.2, 0.2))
def test_dropped_frames_are_counted_and_skipped(steps, jitter):
    playback = Playback(SCHEDULE, 60)
    playback.record_flip(100.0)
    for refresh in np.cumsum(steps):
        playback.record_flip(now := 100 + (refresh + jitter) / 60)
        np.testing.assert_array_equal(playback.next_frame[:-1], SCHEDULE.frames[refresh + 1])
    assert playback.n_dropped == sum(steps) - len(steps)
    assert playback.has_timing_fault(now) == (playback.n_dropped > 2)
    assert playback.has_timing_fault(now + 0.1)


class MockDisplay:
    def __init__(self, rate, draw_seconds):
        self.rate, self.draw_seconds = rate, draw_seconds
        self.time, self.rng = 0, np.random.default_rng(0)

    def sleep(self, seconds):
        self.time += seconds

    def show_frame(self):
        self.time += self.draw_seconds + 0.02 * (self.rng.random() < 0.02)
        if self.rate:
            self.time = math.ceil(self.time * self.rate) / self.rate
        return self.time + self.rng.uniform(0, 3e-4)


@pytest.mark.parametrize(
    ("rate", "draw_seconds"),
    [(59.94, 0.004), (144, 0.001), (240, 0.001), (None, 0.001), (None, 1 / 60)],
)
def test_refresh_rate_is_measured_only_with_vsync(rate, draw_seconds):
    display = MockDisplay(rate, draw_seconds)
    expected = rate and pytest.approx(rate, rel=2e-4)
    assert measure_refresh_rate(display.show_frame, display.sleep) == expected


@given(st.text(max_size=300), st.text(max_size=50), st.integers(0, 40))
def test_arbitrary_text_renders(text, target_text, n_electrodes):
    electrodes = (ElectrodeStatus(target_text, math.nan, ""),) * n_electrodes
    scenes = (
        Keyboard({1: target_text, 2: ""}, text=text, target_text=target_text),
        Page(target_text, (text,), "", True, electrodes),
    )
    for scene in scenes:
        assert len(Renderer(SIZE)(scene).pixels) == 2 * 4 * math.prod(SIZE)
