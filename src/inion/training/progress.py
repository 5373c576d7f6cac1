"""Show progress as a bar on a terminal, or else a log line per minute. Short jobs show nothing."""

import logging
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

log = logging.getLogger("inion")

_INITIAL_DELAY_SECONDS = 2.0
_LOG_INTERVAL_SECONDS = 60.0
_is_nested = ContextVar("is_nested", default=False)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def track_progress(
    label: str, first: int, total: int, is_enabled: bool = True, unit: str = "step"
) -> Iterator[Callable[..., None]]:
    """Yield `update(n_completed, loss=None)`. Only the outermost of nested jobs is displayed."""
    started = last_log_time = time.monotonic()
    on_terminal = sys.stderr.isatty() and multiprocessing.parent_process() is None
    is_enabled, bar = is_enabled and not _is_nested.get(), None

    def update_progress(n_completed: int, loss: float | None = None) -> None:
        nonlocal bar, last_log_time
        now = time.monotonic()
        if now - started < _INITIAL_DELAY_SECONDS or not is_enabled or n_completed <= first:
            return
        remaining = format_duration((now - started) / (n_completed - first) * (total - n_completed))
        loss_text = "" if loss is None else f"loss {loss:.4f}, "
        status = f"{unit} {n_completed} of {total}, {loss_text}{remaining} left"
        if on_terminal:
            bar = bar or stack.enter_context(_make_progress_bar(label, total))
            bar.update(bar.task_ids[0], completed=n_completed, status=status)
        elif now - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = now
            log.info("%s: %s", label, status)

    with ExitStack() as stack:
        stack.callback(_is_nested.reset, _is_nested.set(True))
        yield update_progress


def _make_progress_bar(label: str, total: int) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(label, markup=False), BarColumn(), TextColumn("{task.fields[status]}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2)
    bar.add_task(label, total=total, status="")
    return bar
