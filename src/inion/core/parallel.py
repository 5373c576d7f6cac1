"""Thread-level parallelism, and limits on the thread pools of BLAS libraries."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from inion.core.recording import Array

_VALUES_PER_CACHE_BLOCK = 1 << 13

_active_limits: list[Any] = []
_lock = Lock()


def _get_blas_controller() -> ThreadpoolController:
    return _find_blas_libraries("scipy.linalg" in sys.modules)


@cache
def _find_blas_libraries(has_scipy: bool) -> ThreadpoolController:
    """Find the loaded BLAS libraries. SciPy bundles one, so its import invalidates the cache."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads(include_scipy: bool = True) -> Iterator[None]:
    """Limit BLAS to one thread, since the pools of NumPy, SciPy and PyTorch busy-wait when idle.

    A library that shares OpenMP's pool with PyTorch is not limited. `include_scipy` loads SciPy's
    library first, so that the limit applies to it too.
    """
    if include_scipy:
        import_module("scipy.linalg")
    with _lock:
        _active_limits.append(
            _get_blas_controller().select(threading_layer="pthreads").limit(limits=1)
        )
    try:
        yield
    finally:
        with _lock:  # last in, first out across threads, which restores the original limits
            _active_limits.pop().restore_original_limits()


def split_row_blocks(X: Array) -> list[Array]:
    """Flatten `X` to rows along the last axis, in blocks that fit the CPU cache."""
    rows, block_size = X.reshape(-1, X.shape[-1]), _VALUES_PER_CACHE_BLOCK // X.shape[-1] + 1
    return [rows[first : first + block_size] for first in range(0, len(rows) or 1, block_size)]


def parallel_map(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Map `function` over `items` on as many threads as BLAS may use, with BLAS single-threaded."""
    thread_count = min(
        (library["num_threads"] for library in _get_blas_controller().info()), default=1
    )
    if min(thread_count, len(items)) < 2:
        return list(map(function, items))
    with limit_blas_threads(include_scipy=False), ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, items))
