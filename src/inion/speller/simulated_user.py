"""A simulated user, whose EEG depends on the stimuli only through the rendered pixels."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from inion.display.scenes import Box, Keyboard, RenderedScene
from inion.display.window import Window
from inion.io.contents import ChannelInfo
from inion.io.simulation import Observer
from inion.io.xdf_writer import XdfRecorder
from inion.live.sources.items import SampleChunk
from inion.speller.language import TextEntry

_CHUNK_SECONDS = 0.02  # between the simulated amplifier's chunks


class SimulatedUser:
    """Reads the typed text, fixates the next key of `target_text`, and generates EEG."""

    def __init__(self, simulator: Observer, entry: TextEntry, target_text: str) -> None:
        self.simulator, self.entry, self.target_text = simulator, entry, target_text
        self._rendered_scene: RenderedScene | None = None
        self._gaze: Box | None = None
        self._luminance, self._start_time, self._n_times = 0.0, math.nan, 0
        self._frames: deque[tuple[float, float]] = deque()

    def sample_luminance(self, window: Window, rendered_scene: RenderedScene) -> None:
        """Read the luminance of the fixated key from the back buffer."""
        if rendered_scene is not self._rendered_scene:
            self._rendered_scene, box = rendered_scene, None
            if isinstance(rendered_scene.scene, Keyboard):
                box = rendered_scene.key_boxes.get(self.choose_key(rendered_scene.scene))
            self._gaze = box and _get_gaze_pixel(box)
        if self._gaze:
            self._luminance = float(window.read_pixels(self._gaze).mean()) / 255

    def choose_key(self, scene: Keyboard) -> Any:
        if scene.instruction:
            return scene.cued_key
        return self.entry.next_key(scene.text, self.target_text)

    def record_flip(self, time: float) -> None:
        """Record the onset time of the frame that was sampled last."""
        self._frames.append((time, self._luminance))

    def generate_chunk(self) -> SampleChunk | None:
        """Generate the EEG up to the latest frame, or None if there is no new sample."""
        if not (frames := [self._frames.popleft() for _ in range(len(self._frames))]):
            return None
        times, luminance = np.transpose(frames)
        if math.isnan(self._start_time):
            self._start_time = times[0]
        samples = self.simulator.see(
            times - self._start_time, luminance, times[-1] - self._start_time
        )
        first, self._n_times = self._n_times, self._n_times + samples.shape[1]
        timestamps = self._start_time + np.arange(first, self._n_times) / self.simulator.sfreq
        return SampleChunk(times[-1], samples, timestamps, times[-1]) if len(timestamps) else None


def _get_gaze_pixel(box: Box) -> Box:
    x, y = (box.left + box.right) // 2, round(0.8 * box.top + 0.2 * box.bottom)
    return Box(x, y, x + 1, y + 1)


class SimulatedAmplifier:
    """A source of the simulated user's EEG. On a virtual clock, `show_frame` advances time."""

    def __init__(
        self,
        user: SimulatedUser,
        create_recorder: Callable[..., XdfRecorder],
        show_frame: Callable[[], float] | None,
    ) -> None:
        self._user, self._show_frame = user, show_frame
        self.sfreq = user.simulator.sfreq
        self.channels = [ChannelInfo(name, "microvolts") for name in user.simulator.ch_names]
        self.recorder = create_recorder(self.channels, self.sfreq, use_float64=False)

    def get_item(self, timeout: float) -> SampleChunk | None:
        if self._show_frame:
            end_time = self._show_frame() + _CHUNK_SECONDS
            while self._show_frame() < end_time:
                pass
        else:
            time.sleep(_CHUNK_SECONDS)
        if chunk := self._user.generate_chunk():
            self.recorder.add_samples(chunk.samples, chunk.timestamps)
        return chunk

    def close(self) -> None:
        self.recorder.close()


@contextmanager
def publish_simulated_stream(user: SimulatedUser, name: str) -> Iterator[None]:
    """Publish the simulated user's EEG as an LSL stream while the context is open."""
    from inion.live.sources.lsl import create_signal_outlet

    simulator, stop_event = user.simulator, threading.Event()
    outlet = create_signal_outlet(name, simulator.sfreq, simulator.ch_names, "inion-viewer")

    def send_chunks() -> None:
        while not stop_event.wait(_CHUNK_SECONDS):
            if chunk := user.generate_chunk():
                outlet.push_chunk(chunk.samples.T, chunk.timestamps[-1])

    sender = threading.Thread(target=send_chunks, daemon=True)
    sender.start()
    try:
        yield
    finally:
        stop_event.set()
        sender.join()
