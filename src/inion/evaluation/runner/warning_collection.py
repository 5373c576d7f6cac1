"""Collection and grouping of the warnings that every fold and recording would repeat."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

log = logging.getLogger("inion")

_MAX_MESSAGES_PER_SOURCE = 3


class LoggedWarning(NamedTuple):
    source: str  # the module and line that logged it
    message: str


@contextmanager
def collect_warnings() -> Iterator[list[LoggedWarning]]:
    """Collect the library's warnings instead of emitting them, and emit other records only once."""
    warnings: list[LoggedWarning] = []
    emitted: set[str] = set()

    def should_emit(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            warnings.append(LoggedWarning(f"{record.module}:{record.lineno}", message))
            return False
        is_new = message not in emitted
        emitted.add(message)
        return is_new and not hasattr(record, "on_quality")  # `Evaluation.quality` reports those

    log.filters.insert(0, should_emit)  # before an outer filter, so that a job keeps its warnings
    try:
        yield warnings
    finally:
        log.removeFilter(should_emit)


def summarise_warnings(warnings: Iterable[LoggedWarning]) -> list[str]:
    """Return the first distinct messages of each source, with a count of the omitted ones."""
    by_source = defaultdict(list)
    for warning in dict.fromkeys(warnings):
        by_source[warning.source].append(warning.message)
    summary = []
    for messages in by_source.values():
        summary += messages[:_MAX_MESSAGES_PER_SOURCE]
        if omitted := messages[_MAX_MESSAGES_PER_SOURCE:]:
            summary[-1] += f" Similar warnings omitted: {len(omitted)}."
    return summary
