"""The BrainFlow adapter: an amplifier that this process drives directly."""

import atexit
import logging
import math
import re
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from inion.core.errors import (
    DataError,
    InionError,
    MissingDependencyError,
    ParameterError,
    check_choice,
    import_optional,
)
from inion.core.recording import Array
from inion.io.files.checks import add_file_context, wrap_parser_errors
from inion.io.packets import PacketLossFiller
from inion.io.readers.board_layouts import BoardLayout, normalise_board_name
from inion.live.sources.clock_sync import SystemClock
from inion.live.sources.lsl import local_clock

log = logging.getLogger("inion")

_POLL_INTERVAL_SECONDS = 0.002
_SILENCE_TIMEOUT_SECONDS = 5.0  # without a sample, after which the board is reconnected
_RETRY_INTERVAL_SECONDS = 1.0
_LOSS_WARNING_INTERVAL_SECONDS = 10.0
_MAX_LOG_MESSAGES = 3  # BrainFlow log lines quoted in one error
_PLAYBACK, _STREAMING = "playback-file", "streaming"


def import_brainflow() -> Any:
    """Import `brainflow.board_shim` and load its native library."""
    library = import_optional("brainflow.board_shim", extra="boards")
    # BrainFlow passes a module, not its package, to `files`, which fails before Python 3.12.
    library.files = lambda _: files("brainflow")  # type: ignore[attr-defined]
    try:
        library.BoardShim.disable_board_logger()
    except OSError as error:
        raise MissingDependencyError(
            f"BrainFlow cannot load its native library ({error}). Build it for this system."
        ) from error
    return library


@cache
def _create_log_file() -> Path:
    """Create the file for BrainFlow's single per-process logger, which defaults to stderr."""
    directory = tempfile.TemporaryDirectory(prefix="inion-", ignore_cleanup_errors=True)
    atexit.register(directory.cleanup)
    path = Path(directory.name, "brainflow.log")
    path.touch()
    return path


@dataclass(frozen=True)
class _BoardFault:
    """A failure to connect or stream. Faults with the same exit code are equal."""

    exit_code: int | None  # BrainFlow's, or None for a timeout without samples
    message: str = field(compare=False)

    def __str__(self) -> str:
        return self.message


class BrainFlowBoard:
    """An `Amplifier`. `options` are BrainFlow's input parameters, and `config` for the board."""

    needs_float64 = True

    def __init__(self, name: str, options: Mapping[str, object]) -> None:
        self._library = library = import_brainflow()
        self._ids = {
            normalise_board_name(board_id.name): board_id.value
            for board_id in library.BoardIds
            if board_id.name != "NO_BOARD"
        }
        self.name = self._resolve_board_name(name)
        self._params, self._config = self._build_input_parameters(options), options.get("config")
        self._layout = self._resolve_layout(self.name, options)
        self.channels, self.sfreq = self._layout.build_channel_infos(), float(self._layout.sfreq)
        self._playback_markers = self._read_playback_markers() if self.name == _PLAYBACK else None
        self._shim: Any = None
        self._clock = SystemClock(local_clock)
        self._last_sample_time, self._last_attempt_time = math.inf, -math.inf
        self._last_fault: _BoardFault | None = None
        self._has_played = self._has_streamed = False
        self._filler = PacketLossFiller(1 / self.sfreq)
        self._last_row: Array = np.zeros(self._layout.n_rows)
        self._n_lost, self._last_loss_warning = 0, -math.inf
        self._log_path = _create_log_file()
        self._log_position = self._log_path.stat().st_size
        library.BoardShim.set_log_file(str(self._log_path))
        library.BoardShim.set_log_level(library.LogLevels.LEVEL_ERROR.value)

    @property
    def is_open(self) -> bool:
        return self._shim is not None

    def wait_for_connection(self, timeout: float, stop_event: threading.Event) -> bool:
        """Prepare the session without starting the stream. Return False if stopped first."""
        deadline = local_clock() + timeout
        invalid_arguments = self._library.BrainFlowExitCodes.INVALID_ARGUMENTS_ERROR.value
        while not self._prepare_session():
            is_permanent = self._last_fault and self._last_fault.exit_code == invalid_arguments
            if is_permanent or local_clock() > deadline:
                raise InionError(
                    f"The board {self.name} could not be opened ({self._last_fault}). "
                    "Switch it on, close other programs that use it, and specify its address, as "
                    "with --board-option serial_port=COM3 or mac_address=..."
                )
            if stop_event.wait(_RETRY_INTERVAL_SECONDS):
                return False
        return True

    def try_connect(self) -> bool:
        if self._has_played or local_clock() < self._last_attempt_time + _RETRY_INTERVAL_SECONDS:
            return False
        self._last_attempt_time, previous_fault = local_clock(), self._last_fault
        if not self._prepare_session() and self._last_fault != previous_fault:
            log.warning("The board %s could not be opened (%s).", self.name, self._last_fault)
        return self.is_open

    def pull_chunk(self) -> tuple[Array, Array]:
        """Return the available `(n_times, n_rows)` values and their timestamps. May disconnect."""
        try:
            if math.isinf(self._last_sample_time):
                self._shim.start_stream()
                self._last_sample_time = local_clock()
            rows = self._shim.get_board_data()
        except self._library.BrainFlowError as error:
            self._disconnect(error.exit_code, str(error))
            return np.empty((0, self._layout.n_rows)), np.empty(0)
        timestamps = self._clock.remove_steps(rows[self._layout.timestamp_row])
        if rows.size:
            if self._playback_markers is not None:
                markers, self._playback_markers = np.split(self._playback_markers, [rows.shape[1]])
                rows[self._layout.marker_row] = markers
            self._last_sample_time, self._has_streamed = local_clock(), True
            rows, timestamps = self._fill_lost_samples(rows, timestamps)
        elif local_clock() - self._last_sample_time <= _SILENCE_TIMEOUT_SECONDS:
            time.sleep(_POLL_INTERVAL_SECONDS)
        elif self.name == _PLAYBACK:
            self._has_played = True
            self.close()
        else:
            self._disconnect(None, f"no sample for {_SILENCE_TIMEOUT_SECONDS:g} s")
        return rows.T, timestamps + self._clock.initial_offset

    def close(self) -> None:
        shim, self._shim = self._shim, None
        if shim is not None:
            with suppress(self._library.BrainFlowError):
                shim.release_session()

    def _disconnect(self, exit_code: int | None, message: str) -> None:
        """Release the board. Raise if it never delivered a sample, and otherwise warn."""
        previous_fault, self._last_fault = self._last_fault, self._create_fault(exit_code, message)
        self.close()
        if not self._has_streamed:
            raise InionError(
                f"The board {self.name} was opened, but did not start streaming "
                f"({self._last_fault}). Check that it is switched on, charged and in range."
            )
        if self._last_fault != previous_fault:
            log.warning("The board %s is not streaming (%s).", self.name, self._last_fault)

    def _create_fault(self, exit_code: int | None, message: str) -> _BoardFault:
        """Append the new log lines, as BrainFlow exceptions hold only an exit code."""
        with self._log_path.open("rb") as file:
            file.seek(self._log_position)
            text, self._log_position = file.read().decode(errors="replace"), file.tell()
        lines = (re.sub(r"^(\[.*?\] *)+", "", line).strip() for line in text.splitlines())
        log_messages = list(dict.fromkeys(filter(None, lines)))[-_MAX_LOG_MESSAGES:]
        return _BoardFault(exit_code, "; ".join([message, *log_messages]))

    def _prepare_session(self) -> bool:
        self._shim = self._library.BoardShim(self._ids[self.name], self._params)
        self._last_sample_time = math.inf
        try:
            self._shim.prepare_session()
            if self.name == _PLAYBACK:  # otherwise the timestamps would reflect the CPU load
                self._shim.config_board("old_timestamps")
            if self._config:
                self._shim.config_board(str(self._config))
                self.sfreq = float(self._shim.get_board_sampling_rate())
        except self._library.BrainFlowError as error:
            self._last_fault = self._create_fault(error.exit_code, str(error))
            self.close()
        self._filler = PacketLossFiller(1 / self.sfreq)
        return self.is_open

    def _read_playback_markers(self) -> Array:
        """Read the marker row of the playback file, which BrainFlow's playback omits."""
        with add_file_context(self._params.file), wrap_parser_errors():
            rows = np.loadtxt(self._params.file, ndmin=2).T
            if len(rows) != self._layout.n_rows:
                raise DataError(
                    f"It has {len(rows)} columns; expected {self._layout.n_rows} for this board. "
                    "Correct master_board."
                )
        return rows[self._layout.marker_row].copy()

    def _fill_lost_samples(self, rows: Array, timestamps: Array) -> tuple[Array, Array]:
        """Insert the samples that the packet counter shows to be lost, with NaN as their EEG."""
        layout = self._layout
        timestamps, received = self._filler.push(rows[layout.counter_row], timestamps)
        previous_row, self._last_row = self._last_row, rows[:, -1].copy()
        if len(timestamps) == len(received):
            return rows, timestamps
        # Other rows hold their value, so that a loss does not create an edge in a trigger row.
        indices = np.arange(len(timestamps))
        rows = np.column_stack([previous_row, rows])[:, np.searchsorted(received, indices, "right")]
        eeg_rows = slice(layout.first_eeg_row, layout.first_eeg_row + layout.n_eeg)
        rows[eeg_rows, np.delete(indices, received)] = np.nan
        self._n_lost += len(timestamps) - len(received)
        if local_clock() - self._last_loss_warning > _LOSS_WARNING_INTERVAL_SECONDS:
            self._last_loss_warning = local_clock()
            log.warning(
                "The board's counter shows %d lost samples so far; no window spans them.",
                self._n_lost,
            )
        return rows, timestamps

    def _resolve_board_name(self, name: object) -> str:
        """Return the canonical name for a board's name in any spelling, or its numeric id."""
        aliases = {str(number): key for key, number in self._ids.items()} | {"playback": _PLAYBACK}
        key = aliases.get(normalise_board_name(str(name)), normalise_board_name(str(name)))
        if key not in self._ids:
            raise ParameterError(
                f"Unknown board {name!r}. Choose one of: {', '.join(self._ids)}.", parameter="board"
            )
        return key

    def _build_input_parameters(self, options: Mapping[str, object]) -> Any:
        params = self._library.BrainFlowInputParams()
        for name, value in options.items():
            check_choice("board option", name, [*vars(params), "config"])
            if name == "master_board":
                params.master_board = self._ids[self._resolve_board_name(value)]
            elif isinstance(getattr(params, name, ""), int):
                if not str(value).isdecimal():
                    raise ParameterError(
                        f"The board option {name} is {value!r}; expected an integer.",
                        parameter="board_options",
                    )
                setattr(params, name, int(str(value)))
            elif name != "config":
                setattr(params, name, str(value))
        return params

    def _resolve_layout(self, name: str, options: Mapping[str, object]) -> BoardLayout:
        if name == _PLAYBACK and not Path(self._params.file).is_file():
            raise ParameterError(
                f"There is no file {self._params.file!r} to play. Specify a BrainFlow file, as "
                "--board-option file=run.csv",
                parameter="board_options",
            )
        if name in (_PLAYBACK, _STREAMING):
            if "master_board" not in options:
                raise ParameterError(
                    "Specify the board that produced the signal, as "
                    "--board-option master_board=cyton",
                    parameter="board_options",
                )
            name = self._resolve_board_name(options["master_board"])
        description = self._library.BoardShim.get_board_descr(self._ids[name])
        if not description.get("eeg_channels"):
            raise ParameterError(
                f"The board {name} has no EEG channels. Choose another.", parameter="board"
            )
        return BoardLayout.from_description(description)
