"""The terminal view of a live session, redrawn between chunks to avoid delaying predictions."""

import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console, RenderableType
from rich.constrain import Constrain
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from inion.core.errors import escape_control_characters
from inion.live.channel_monitor import ChannelMonitor
from inion.live.sinks.status import SessionStatus
from inion.pipeline.prediction import Prediction
from inion.preprocessing.channel_faults import LINE_NOISE, NOISY

_REDRAW_INTERVAL_SECONDS = 0.25
_BAR_WIDTH = 20  # characters


@contextmanager
def open_terminal_view(title: str) -> Iterator[Callable[[SessionStatus], None]]:
    """Yield a function that draws a status. Log messages scroll above the view."""
    last_draw_time = -math.inf

    def show_status(status: SessionStatus) -> None:
        nonlocal last_draw_time
        if time.monotonic() - last_draw_time > _REDRAW_INTERVAL_SECONDS:
            width = console.width - 3  # a margin for the echo of Ctrl-C
            live.update(Constrain(render_status(status, title), width), refresh=True)
            last_draw_time = time.monotonic()

    with _use_exclusive_console() as console:
        live = Live(console=console, auto_refresh=False, redirect_stdout=False, transient=True)
        with live:
            yield show_status


@contextmanager
def _use_exclusive_console() -> Iterator[Console]:
    """Redirect file descriptor 2, because liblsl's direct writes to it would corrupt the view."""
    log = logging.getLogger("inion")
    with os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace") as terminal:
        console = Console(file=terminal)
        handlers, log.handlers = log.handlers, [_ConsoleLogHandler(console)]
        with Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), 2)
        try:
            yield console
        finally:
            os.dup2(terminal.fileno(), 2)
            log.handlers = handlers


class _ConsoleLogHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        self._console.print(_make_safe_text(record.getMessage(), style))


def render_status(status: SessionStatus, title: str) -> RenderableType:
    rows: dict[str, RenderableType] = {}
    if status.decisions:
        *earlier, latest = status.decisions
        rows["Decision"] = _render_decision(latest)
        if latest.faults:
            rows["Faults"] = _make_safe_text(", ".join(latest.faults), "yellow")
        rows["Before"] = _make_safe_text(
            " ".join(str(d.predicted) or "-" for d in earlier[::-1]), "dim"
        )
    if status.is_silent or not status.seconds:
        rows["Signal"] = Text("none is coming", "bold red")
    else:
        rows["Signal, µV"] = _render_channel_states(status.channel_monitor)
    rows["So far"] = Text(status.format_summary())
    grid = Table.grid(padding=(0, 2))
    for name, text in rows.items():
        grid.add_row(Text(name, "dim"), text)
    return Panel(grid, title=_make_safe_text(f"{title}: {status.source}"), title_align="left")


def _render_decision(decision: Prediction) -> RenderableType:
    if not decision.is_decided:
        return _make_safe_text(f"none: {decision.reason}", "red")
    marker = f", marker {decision.label}" if decision.label != "" else ""
    row = Table.grid(padding=(0, 1))
    row.add_row(
        _make_safe_text(
            f"{decision.predicted!s:8}", "bold" if decision.command is None else "bold green"
        ),
        ProgressBar(
            1, decision.confidence, _BAR_WIDTH, complete_style="green", finished_style="green"
        ),
        _make_safe_text(f"{decision.confidence:.0%} after {decision.seconds:.2f} s{marker}"),
    )
    return row


def _render_channel_states(monitor: ChannelMonitor) -> Text:
    cells = [
        _make_safe_text(
            f"{name}:{state or f'{amplitude:.0f}'}",
            {"": "green", NOISY: "yellow", LINE_NOISE: "yellow"}.get(state, "bold red"),
        )
        for name, amplitude, state in zip(
            monitor.ch_names, monitor.amplitudes, monitor.states, strict=True
        )
    ]
    return Text("  ").join(cells)


def _make_safe_text(text: str, style: str = "") -> Text:
    """Escape control characters, because names and markers are untrusted network input."""
    return Text(escape_control_characters(text), style)
