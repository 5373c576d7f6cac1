"""Tracking which pre-trained encoders a user's code runs, wherever it holds them."""

from collections.abc import Iterator
from contextlib import contextmanager

from inion.core.fingerprints import Fingerprints, merge_fingerprints

_active_usages: list["EncoderUsage"] = []  # process-wide, as a network may run on other threads


class EncoderUsage:
    """The encoders that were loaded, copied or called inside `track_encoder_usage`."""

    def __init__(self) -> None:
        self.by_digest: dict[int, Fingerprints] = {}

    @property
    def fingerprints(self) -> Fingerprints | None:
        """The fingerprints of their pre-training data, or None if no encoder was used."""
        return merge_fingerprints(self.by_digest.values()) if self.by_digest else None


@contextmanager
def track_encoder_usage() -> Iterator[EncoderUsage]:
    _active_usages.append(usage := EncoderUsage())
    try:
        yield usage
    finally:
        _active_usages.remove(usage)


def report_encoder_usage(fingerprints: Fingerprints) -> None:
    for usage in tuple(_active_usages):
        usage.by_digest[int(fingerprints.sum())] = fingerprints
