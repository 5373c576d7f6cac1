"""Data parallelism across CPU threads, and across the processes that `torchrun` starts."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, distributed, nn

from inion.nn.devices import choose_device

MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_MAX_THREADS = 8  # more threads contend for the GIL


@contextmanager
def open_thread_map(n_parts: int) -> Iterator[MapFunction]:
    """Yield a `map` with a thread per micro-batch. Its threads inherit no grad mode or autocast.

    PyTorch's intra-op parallelism synchronises all cores after each operation. The operations here
    are short, so a micro-batch per core is faster, and one busy core does not stall the others.
    """
    n_cores = torch.get_num_threads()
    n_threads = min(n_parts, n_cores, _MAX_THREADS)
    if n_threads < 2:
        yield map
        return
    try:
        with ThreadPoolExecutor(
            n_threads, "inion", _set_worker_threads, (n_cores // n_threads,)
        ) as pool:
            yield pool.map
    finally:
        torch.set_num_threads(n_cores)  # threads that start later inherit the last count set


def _set_worker_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call would otherwise overwrite its count later
    torch.set_num_threads(count)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the only process that logs and writes files."""
        return self.rank == 0

    def wrap_data_parallel(self, objective: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(objective) if self.size > 1 else objective

    def reduce_mean(self, metrics: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(metrics)
        return metrics / self.size

    def broadcast_object(self, value: Any) -> Any:
        objects = [value]
        if self.size > 1:
            distributed.broadcast_object_list(objects)
        return objects[0]


@contextmanager
def join_process_group(device: str = "auto") -> Iterator[ProcessGroup]:
    """Join the process group that `torchrun` started, or yield a group of one."""
    size = int(os.environ.get("WORLD_SIZE", "1"))
    if size == 1:
        yield ProcessGroup()
        return
    on_gpu = choose_device(device).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    # If imported later, this module binds the group as a default argument. The group's threads
    # would then outlive the interpreter, and occasionally abort the process at exit.
    import_module("torch.distributed.nn.functional")
    # The timeout covers the wait for another process that is still converting recordings.
    distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(hours=6))
    try:
        yield ProcessGroup(distributed.get_rank(), size)
    finally:
        distributed.destroy_process_group()
