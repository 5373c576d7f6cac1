"""The session thread's access to the screen, the amplifier and the output files."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import Any

from inion.core.errors import InionError
from inion.display.presenter import Presenter
from inion.display.renderer import Renderer
from inion.display.scenes import ElectrodeStatus, Page, Scene
from inion.display.window import InputEvent
from inion.io.contents import ReadOptions
from inion.live.channel_monitor import ChannelMonitor
from inion.live.sources.channel_mapping import ChannelMapper
from inion.live.sources.items import SampleChunk
from inion.speller.session import pages
from inion.speller.session.session_files import SessionFiles
from inion.speller.settings import SpellerSettings

log = logging.getLogger("inion")

_POLL_INTERVAL_SECONDS = 0.02
_SILENCE_TIMEOUT_SECONDS = 1.0  # without a sample, after which the signal counts as lost
_STARTUP_GRACE_SECONDS = 8.0  # added to the timeout before the first sample
_UNATTENDED_PAGE_SECONDS = 2.5  # for which a page is shown in an unattended session
_PRE_TRIAL_SECONDS = 1.5  # of signal that the decoder needs before a trial


class DeviceFault(Enum):
    NO_SIGNAL = auto()
    WRITE_FAILED = auto()


_FAULT_PAGES = {DeviceFault.NO_SIGNAL: pages.NO_SIGNAL, DeviceFault.WRITE_FAILED: pages.DISK_FULL}


class SessionStopped(Exception):
    """Raised on Escape, a closed window, a signal, or the end of `duration`."""


class SessionDevices:
    """Waits on the devices, while it keeps feeding the signal to the live decoder."""

    def __init__(
        self,
        settings: SpellerSettings,
        source: Any,
        presenter: Presenter,
        renderer: Renderer,
        files: SessionFiles,
    ) -> None:
        self.settings, self.source, self.files = settings, source, files
        self.presenter, self.get_time, self._renderer = (
            presenter,
            presenter.frame_clock.get_time,
            renderer,
        )
        self.channel_mapper = ChannelMapper(
            source.channels, ReadOptions.from_keywords(settings.channel_options)
        )
        self.live_decoder: Any = None  # a LiveDecoder or LiveSelector, which receives every chunk
        self._channel_monitor = ChannelMonitor(
            self.channel_mapper.ch_names, source.sfreq, self.channel_mapper.bads
        )
        self._last_sample_time = self.get_time() + _STARTUP_GRACE_SECONDS
        self._deadline = self.get_time() + (settings.duration or math.inf)

    def pull_chunk(self) -> SampleChunk | None:
        """Poll the source once. The caller must pass a returned chunk to `feed_decoder`."""
        if self.presenter.stop_reason or self.get_time() > self._deadline:
            raise SessionStopped
        if not isinstance(chunk := self.source.get_item(_POLL_INTERVAL_SECONDS), SampleChunk):
            return None
        self._last_sample_time = self.get_time()
        self._channel_monitor.add_samples(self.channel_mapper(chunk.samples))
        return chunk

    def feed_decoder(self, chunk: SampleChunk | None) -> list[Any]:
        """Push a chunk to the live decoder, if there are both, and return its predictions."""
        if not (chunk and self.live_decoder):
            return []
        return self.live_decoder.push(chunk.samples, chunk.timestamps)

    def wait_and_decode(self, seconds: float, until: Callable[[], object] = bool) -> None:
        """Feed the decoder for `seconds`, or until `until()` is true."""
        deadline = self.get_time() + seconds
        while self.get_time() < deadline and not until():
            self.feed_decoder(self.pull_chunk())

    def attach_decoder(self, live_decoder: Any) -> None:
        self.live_decoder = live_decoder
        self.wait_and_decode(_PRE_TRIAL_SECONDS)

    def show_scene(self, scene: Scene) -> None:
        self.presenter.rendered_scene = self._renderer(scene)

    def get_electrode_status(self) -> tuple[ElectrodeStatus, ...]:
        monitor = self._channel_monitor
        return tuple(map(ElectrodeStatus, monitor.ch_names, monitor.amplitudes, monitor.states))

    def wait_for_key(
        self, page: Page, key: InputEvent = InputEvent.ENTER, is_required: bool = False
    ) -> None:
        """Show a page until `key` is pressed, ignoring earlier presses.

        An unattended session continues after a timeout, unless `is_required`.
        """
        pressed = self.presenter.pressed_keys
        pressed.clear()
        has_timeout = not (is_required or self.settings.is_attended)
        deadline = self.get_time() + (_UNATTENDED_PAGE_SECONDS if has_timeout else math.inf)
        while key not in pressed and self.get_time() < deadline:
            electrodes = self.get_electrode_status() if page is pages.ELECTRODES else ()
            self.show_scene(replace(page, electrodes=electrodes))
            self.wait_and_decode(min(1.0, deadline - self.get_time()), until=lambda: key in pressed)
            self._wait_for_recovery()
        pressed.clear()

    def show_seizure_warning(self) -> None:
        """Show the warning, with a delay so that a double press of Enter cannot skip it."""
        self.show_scene(pages.WARNING)
        if self.settings.needs_consent:
            log.info(
                "Flicker can cause seizures. Read the warning in the window, and answer there."
            )
            self.wait_and_decode(1.0)
        self.wait_for_key(pages.WARNING, is_required=self.settings.needs_consent)

    @property
    def active_fault(self) -> DeviceFault | None:
        if self.files.write_error or self.source.recorder.write_error:
            return DeviceFault.WRITE_FAILED
        is_silent = self.get_time() - self._last_sample_time > _SILENCE_TIMEOUT_SECONDS
        return DeviceFault.NO_SIGNAL if is_silent else None

    @property
    def is_interrupted(self) -> bool:
        return bool(self.active_fault) or InputEvent.SPACE in self.presenter.pressed_keys

    def wait_until_resumed(self) -> None:
        """Block while the session is paused or a device has a fault."""
        if InputEvent.SPACE in self.presenter.pressed_keys:
            self.wait_for_key(pages.PAUSED, InputEvent.SPACE, is_required=True)
        self._wait_for_recovery()

    def _wait_for_recovery(self) -> None:
        """Show the active fault until it clears. Raise after `settings.wait` seconds.

        An attended session waits for disk space without a timeout.
        """
        if not (fault := self.active_fault):
            return
        page = _FAULT_PAGES[fault]
        log.warning("%s. %s", page.title, page.paragraphs[0])
        self.show_scene(page)
        deadline = self.get_time() + self.settings.wait
        while fault := self.active_fault:
            if self.get_time() > deadline and fault is DeviceFault.NO_SIGNAL:
                raise InionError(
                    f"The amplifier has sent nothing for {self.settings.wait:g} s. Check its cable "
                    "and battery, and start again."
                )
            if self.get_time() > deadline and not self.settings.is_attended:
                raise InionError(f"Cannot save in {self.files.path}. Free some space.")
            self.wait_and_decode(0.5)
            self.files.retry_writes()
        self.wait_and_decode(_PRE_TRIAL_SECONDS)
