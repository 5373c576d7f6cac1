"""The entry point of `inion speller`: a render loop and a session thread.

Rendering runs on the main thread, as macOS requires.
"""

import gc
import logging
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from inion.core.errors import InionError
from inion.display.presenter import Presenter, StopReason
from inion.display.refresh import (
    NO_VSYNC_MESSAGE,
    FrameClock,
    LockstepClock,
    TimerClock,
    VirtualClock,
    VsyncClock,
    measure_refresh_rate,
)
from inion.display.renderer import Renderer
from inion.display.stimulus_schedule import generate_stimuli, validate_for_screen
from inion.display.window import Window
from inion.io.simulation import Observer
from inion.io.xdf_writer import XdfRecorder
from inion.speller.session import pages
from inion.speller.session.keys import KeyboardConfig, build_keyboard_config
from inion.speller.session.session_devices import SessionDevices, SessionStopped
from inion.speller.session.session_files import SessionFiles, check_new_directory
from inion.speller.session.spelling import SessionResult, SpellerSession
from inion.speller.settings import SpellerSettings
from inion.speller.simulated_user import SimulatedAmplifier, SimulatedUser, publish_simulated_stream

log = logging.getLogger("inion")

_OFFSCREEN_SIZE, _DEMO_SIZE = (480, 270), (1280, 720)
_GIL_SWITCH_SECONDS = 1e-4  # bounds how long decoding blocks the render thread
_STOP_MESSAGES = {
    None: "",
    StopReason.ESCAPE_PRESSED: "Escape was pressed.",
    StopReason.WINDOW_CLOSED: "The window was closed.",
    StopReason.SIGNAL_RECEIVED: "Stopped.",
}


def run_speller(settings: SpellerSettings) -> SessionResult:
    """Run a session. An error after its start is returned in the result, with the typed text."""
    check_new_directory(settings.output_directory)
    keyboard, result = build_keyboard_config(settings), SessionResult()
    if settings.delay is None and keyboard.decoder and not settings.simulate:
        settings = replace(settings, delay=keyboard.decoder.model_.marker_delay)
    size = settings.size or (
        _OFFSCREEN_SIZE if settings.offscreen else settings.simulate and _DEMO_SIZE
    )
    with closing(Window(size or None, settings.offscreen, settings.screen)) as window:
        renderer = Renderer(window.size, settings.contrast, settings.photodiode, settings.font)
        presenter = Presenter(window, VirtualClock(settings.refresh_rate), renderer(pages.STARTING))
        presenter.frame_clock = _choose_frame_clock(settings, presenter)
        if keyboard.paradigm.response.has_stimuli:
            rate = presenter.frame_clock.rate
            stimuli = keyboard.stimuli or generate_stimuli(keyboard.paradigm, keyboard.labels, rate)
            keyboard = replace(keyboard, stimuli=validate_for_screen(stimuli, rate))
        stop_event = threading.Event()
        run_session = partial(
            _run_session, settings, keyboard, presenter, renderer, stop_event, result
        )
        try:
            with threadpool_limits(1, "blas"):
                if isinstance(presenter.frame_clock, VirtualClock):
                    run_session()
                else:
                    _run_render_loop(run_session, presenter, stop_event)
        except InionError as error:
            result.error = error
        except (KeyboardInterrupt, SystemExit):
            presenter.stop_reason = StopReason.SIGNAL_RECEIVED
    result.stop_message = _STOP_MESSAGES[presenter.stop_reason]
    return result


def _choose_frame_clock(settings: SpellerSettings, presenter: Presenter) -> FrameClock:
    """Return a clock for the display, on the amplifier's time base if there is one."""
    get_time: Callable[[], float] = time.perf_counter
    if settings.has_amplifier:
        from inion.live.sources.lsl import local_clock

        get_time = local_clock
    elif settings.offscreen:
        return presenter.frame_clock
    arguments = settings.refresh_rate, get_time, presenter.window.flip
    if not settings.offscreen:
        presenter.frame_clock = vsync_clock = VsyncClock(*arguments)
        if rate := measure_refresh_rate(presenter.show_frame):
            log.info("The screen refreshes at %g Hz.", rate)
            return replace(vsync_clock, rate=rate)
        if not settings.simulate:
            raise InionError(NO_VSYNC_MESSAGE)
        log.info("There is no vertical sync, so a screen of %g Hz is simulated.", vsync_clock.rate)
    return LockstepClock(*arguments) if settings.simulate else TimerClock(*arguments)


def _run_render_loop(
    run_session: Callable[[], None], presenter: Presenter, stop_event: threading.Event
) -> None:
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    gc.freeze()  # otherwise a full garbage collection could drop frames during a stimulus
    with ThreadPoolExecutor(1, "session") as pool:
        future = pool.submit(run_session)
        try:
            while not future.done():
                presenter.show_frame()
                if presenter.stop_reason:
                    stop_event.set()
        except BaseException:
            presenter.stop_reason = StopReason.SIGNAL_RECEIVED
            stop_event.set()
            raise
        finally:
            sys.setswitchinterval(switch_interval)
            gc.unfreeze()
    future.result()


def _run_session(
    settings: SpellerSettings,
    keyboard: KeyboardConfig,
    presenter: Presenter,
    renderer: Renderer,
    stop_event: threading.Event,
    result: SessionResult,
) -> None:
    with ExitStack() as stack, suppress(SessionStopped):
        presenter.rendered_scene = renderer(pages.CONNECTING)
        files = SessionFiles(settings.output_directory)
        stack.callback(files.remove_if_empty)
        user = _create_simulated_user(settings, keyboard, presenter) if settings.simulate else None
        source: Any
        if user and not settings.stream:
            show_frame = (
                presenter.show_frame if isinstance(presenter.frame_clock, VirtualClock) else None
            )
            source = SimulatedAmplifier(
                user,
                partial(XdfRecorder, files.recording_path, marker_delay=settings.delay or 0.0),
                show_frame,
            )
            publish_key: Callable[[str], None] = lambda label: None  # noqa: E731
        else:
            if user and settings.stream:
                stack.enter_context(publish_simulated_stream(user, settings.stream))
            publish_key = _create_publisher(settings.name)
            source = _open_amplifier(settings, keyboard, files, stop_event)
        stack.callback(source.close)
        try:
            devices = SessionDevices(settings, source, presenter, renderer, files)
            SpellerSession(devices, keyboard, result, publish_key).run()
        finally:
            files.retry_writes()
            if files.write_error:
                log.warning("%s", files.write_error)


def _create_simulated_user(
    settings: SpellerSettings, keyboard: KeyboardConfig, presenter: Presenter
) -> SimulatedUser:
    ch_names = keyboard.decoder.model_.task.ch_names if keyboard.decoder else None
    simulator = Observer(keyboard.paradigm.name, seed=settings.seed, ch_names=ch_names)
    user = SimulatedUser(simulator, keyboard.create_text_entry(), settings.target_text or "")
    presenter.on_draw, presenter.on_flip = user.sample_luminance, user.record_flip
    return user


def _create_publisher(name: str) -> Callable[[str], None]:
    from inion.io.streams import DECISION_SOURCE_PREFIX
    from inion.live.sources.lsl import create_text_outlet

    outlet = create_text_outlet(name, "Markers", DECISION_SOURCE_PREFIX)
    return lambda label: outlet.push_sample([label])


def _open_amplifier(
    settings: SpellerSettings,
    keyboard: KeyboardConfig,
    files: SessionFiles,
    stop_event: threading.Event,
) -> Any:
    from inion.live.sources.receiver import open_source

    source = open_source(
        settings.stream,
        settings.board,
        settings.board_options,
        sfreq=settings.sfreq,
        ch_names=settings.ch_names,
        model=keyboard.decoder.model_ if keyboard.decoder else None,
        wait=settings.wait,
        stop_event=stop_event,
    )
    if not source:
        raise SessionStopped
    return source.start_receiving(
        files.recording_path, follow_markers=False, delay=settings.delay or 0.0
    )
