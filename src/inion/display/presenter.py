"""The render thread's step: draw the scheduled frame, flip, and record the flip time."""

import math
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from inion.display.refresh import FrameClock
from inion.display.scenes import RenderedScene
from inion.display.stimulus_schedule import FrameSchedule
from inion.display.window import InputEvent, Window

_NO_LIT_KEYS = np.zeros(0, bool)
_STALL_TIMEOUT_SECONDS = 0.03  # without a flip


class StopReason(Enum):
    ESCAPE_PRESSED = auto()
    WINDOW_CLOSED = auto()
    SIGNAL_RECEIVED = auto()


_STOP_REASONS = {
    InputEvent.ESCAPE: StopReason.ESCAPE_PRESSED,
    InputEvent.CLOSE: StopReason.WINDOW_CLOSED,
}


class Playback:
    """The progress of one trial's frame schedule.

    After a dropped frame it skips ahead, so that the following frames are on schedule.
    """

    def __init__(self, schedule: FrameSchedule, rate: float) -> None:
        self.schedule, self._rate = schedule, rate
        self.onsets: deque[tuple[int, float]] = deque()  # (event index, time of its first flip)
        self.start_time = self._last_flip_time = math.nan
        self.n_dropped = 0
        self._frames = np.column_stack([schedule.frames, schedule.events >= 0])
        self._next_index, self._last_event = 0, -1

    @property
    def is_finished(self) -> bool:
        return self._next_index >= len(self._frames)

    def has_timing_fault(self, now: float) -> bool:
        """Return whether too many frames were dropped, or the display has stalled."""
        max_dropped_seconds = self.schedule.max_dropped_seconds
        is_overdue = now - self._last_flip_time > _STALL_TIMEOUT_SECONDS + max_dropped_seconds
        is_stalled = is_overdue and not self.is_finished
        return is_stalled or self.n_dropped / self._rate > max_dropped_seconds

    @property
    def next_frame(self) -> NDArray[np.bool_]:
        return self._frames[self._next_index]

    def record_flip(self, time: float) -> None:
        if math.isnan(self.start_time):
            self.start_time = time
        if (event := int(self.schedule.events[self._next_index])) > self._last_event:
            self._last_event = event
            self.onsets.append((event, time))
        refresh_index = round((time - self.start_time) * self._rate)
        self.n_dropped += max(refresh_index - self._next_index, 0)
        self._next_index, self._last_flip_time = refresh_index + 1, time


class Presenter:
    """Shows frames on the render thread.

    The session thread sets `rendered_scene` and `playback`, and reads `pressed_keys` and
    `stop_reason`.
    """

    def __init__(
        self, window: Window, frame_clock: FrameClock, rendered_scene: RenderedScene
    ) -> None:
        self.window, self.frame_clock, self.rendered_scene = window, frame_clock, rendered_scene
        self.playback: Playback | None = None
        self.pressed_keys: deque[InputEvent] = deque(maxlen=16)
        self.stop_reason: StopReason | None = None
        self.on_draw: Callable[[Window, RenderedScene], None] = lambda window, rendered_scene: None
        self.on_flip: Callable[[float], None] = lambda time: None
        self._loaded_scene: RenderedScene | None = None

    def show_frame(self) -> float:
        """Show one frame, and return its flip time in seconds."""
        for event in self.window.poll_events():
            if event in _STOP_REASONS:
                self.stop_reason = _STOP_REASONS[event]
            else:
                self.pressed_keys.append(event)
        rendered_scene, playback = self.rendered_scene, self.playback
        if self.stop_reason or (playback and playback.is_finished):
            playback = None
        if rendered_scene is not self._loaded_scene:
            self.window.load_scene(rendered_scene)
            self._loaded_scene = rendered_scene
        self.window.draw_frame(playback.next_frame if playback else _NO_LIT_KEYS)
        self.on_draw(self.window, rendered_scene)
        flip_time = self.frame_clock.flip()
        if playback:
            playback.record_flip(flip_time)
        self.on_flip(flip_time)
        return flip_time
