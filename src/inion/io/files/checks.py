"""Size limits of input files, and errors that name the file and the cause.

An input over a limit is rejected before memory is allocated for it.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from inion.core.errors import CorruptFileError, DataError, InionError, MissingDependencyError

MAX_CHANNELS = 4096
MAX_DAYS = 31
MAX_SFREQ = 200_000
MIN_EEG_RATE = 16  # Hz; a lower rate has no band above theta
MAX_PRELOAD_BYTES = 4 << 30  # for formats that cannot be read lazily
MAX_TABLE_BYTES = 64 << 20  # stimulus and event tables


def make_corrupt_file_error(cause: object) -> CorruptFileError:
    return CorruptFileError(
        f"It is damaged, cut short or not what its name says ({cause}). Copy or export it again."
    )


@contextmanager
def wrap_parser_errors() -> Iterator[None]:
    """Convert any exception of a third-party parser, which may fail in any way on corruption."""
    try:
        yield
    except (InionError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except ImportError as error:
        message = f"Its reader needs a package that is not installed: {error}"
        raise MissingDependencyError(message) from error
    except Exception as error:
        raise make_corrupt_file_error(
            " ".join(str(error).split())[:200] or type(error).__name__
        ) from error


@contextmanager
def add_file_context(name: object) -> Iterator[None]:
    """Prefix the file's name to an input error, keeping its class. Bugs are not caught."""
    try:
        yield
    except InionError as error:
        if error.file_name is not None:
            raise
        raise _add_file_name(error, name, f"Cannot use {name}. {error}") from error
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.filename else str(error)
        message = (
            f"Cannot read {name}. {cause.rstrip('.')}. Check that the file and those that belong "
            "to it are complete and readable."
        )
        raise _add_file_name(DataError(), name, message) from error
    except MemoryError as error:
        message = (
            f"Cannot read {name}: it needs more memory than is free. Its header may be damaged; "
            "if not, split it, or save it as EDF, BDF, BrainVision or FIF."
        )
        raise _add_file_name(DataError(), name, message) from error


def _add_file_name(error: InionError, name: object, message: str) -> InionError:
    named = copy.copy(error)
    named.args, named.file_name = (message,), str(name)
    return named


def check_channel_count(n_channels: int) -> None:
    if n_channels > MAX_CHANNELS:
        raise DataError(
            f"It claims {n_channels:,} channels, but the limit is {MAX_CHANNELS}. Its header is "
            "damaged, or its samples and channels are mixed up."
        )


def check_sfreq(sfreq: float) -> None:
    if not 0 < sfreq <= MAX_SFREQ:
        raise DataError(
            f"Its sampling rate is given as {sfreq:g} Hz, but a rate above 0 and up to "
            f"{MAX_SFREQ} Hz is needed. Correct the rate or export the recording again."
        )


def check_eeg_rate(sfreq: float) -> None:
    if sfreq < MIN_EEG_RATE:
        raise DataError(
            f"Its sampling rate is {sfreq:.3g} Hz, but EEG needs at least {MIN_EEG_RATE} Hz. Check "
            "the rate, or record every raw sample (in Mind Monitor, set the recording interval to "
            "Constant)."
        )


def check_shape(n_channels: int, sfreq: float, n_times: float) -> None:
    check_channel_count(n_channels)
    check_sfreq(sfreq)
    if (days := n_times / sfreq / 86400) > MAX_DAYS:
        raise DataError(
            f"It claims to last {days:,.0f} days, but the limit is {MAX_DAYS}. Split it if that "
            "is true; if not, its header is damaged."
        )


def check_epoch_start(seconds: float) -> None:
    if not abs(seconds) <= MAX_DAYS * 86400:
        raise DataError(
            f"Its trials start {seconds:g} s from their events. Correct the time axis, or give "
            "the start in seconds with `start`.",
            parameter="start",
        )


def check_byte_count(n_bytes: float, limit: int = MAX_PRELOAD_BYTES) -> None:
    if n_bytes > limit:
        raise DataError(
            f"It holds or claims {n_bytes / 2**20:,.0f} MiB, but a file of this kind is read whole "
            f"and may hold {limit >> 20:,} MiB. Split it, or save a long recording as EDF, BDF, "
            "BrainVision or FIF, which are read piece by piece."
        )
