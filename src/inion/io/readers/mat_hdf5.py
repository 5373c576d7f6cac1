"""Read version 7.3 MAT files in a worker process, because corrupt ones crash or hang libhdf5.

The worker runs this module and serves every file until one fails. Unlike `multiprocessing`, it
never imports the caller's main module, so notebooks and scripts without a main guard work.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from inion.core.errors import InionError, MissingDependencyError
from inion.io.files.checks import check_byte_count, make_corrupt_file_error, wrap_parser_errors

_BASE_TIMEOUT_SECONDS = 20.0
_MIN_BYTES_PER_SECOND = 50_000  # a file of many small objects reads at about 1 MB/s
_READY = b"ready\n"


def read_hdf5_variables(path: Path, variable_names: Sequence[str] | None) -> dict[str, Any]:
    """Read the whole file in the worker, and return `variable_names` (default: all)."""
    timeout = _BASE_TIMEOUT_SECONDS + path.stat().st_size / _MIN_BYTES_PER_SECOND
    return _get_worker(os.getpid()).read_variables(path.absolute(), variable_names, timeout)


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self.stop_process)

    def read_variables(self, *request: object) -> dict[str, Any]:
        with self._lock:
            try:
                return self._send_request(request)
            except BaseException:  # the worker's memory may be corrupt, or its response half read
                self.stop_process()
                raise

    def _send_request(self, request: object) -> dict[str, Any]:
        if self._process is None or self._process.poll() is not None:
            self.stop_process()
            self._process = _start_process()
            assert self._process.stdout
            if not any(line.endswith(_READY) for line in self._process.stdout):
                raise MissingDependencyError(
                    f"MATLAB 7.3 files are read in a subprocess, but {sys.executable} did not "
                    "start one. Check that it imports inion and h5py, or save the file with -v7."
                )
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            response: dict[str, Any] | Exception = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise make_corrupt_file_error("the HDF5 reader crashed or timed out") from error
        if isinstance(response, Exception):
            raise response
        return response

    def stop_process(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:  # closes the pipes and waits
                process.kill()


@cache
def _get_worker(process_id: int) -> _Worker:
    """Return the worker of `process_id`. A forked process must not share its parent's pipes."""
    return _Worker()


def _start_process() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _serve_requests() -> None:
    import h5py
    from pymatreader import read_mat

    @wrap_parser_errors()
    def read_variables(path: Path, names: Sequence[str] | None) -> dict[str, Any]:
        sizes: list[int] = []
        with h5py.File(path) as file:
            file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
        check_byte_count(sum(sizes))
        return {name: value for name, value in read_mat(path).items() if not names or name in names}

    sys.stdout.buffer.write(_READY)
    while True:  # ends with EOFError when the parent exits
        sys.stdout.buffer.flush()
        path, names, timeout = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(timeout, exit=True)  # fires even inside compiled code
        try:
            pickle.dump(read_variables(path, names), sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        except (InionError, OSError, MemoryError) as error:
            pickle.dump(error, sys.stdout.buffer)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    _serve_requests()
