"""Time and peak memory of functions and commands."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1000  # per unit of ru_maxrss
# A child inherits its parent's peak memory, so a small process starts the measured command.
_MEMORY_PROBE = """
import pathlib, resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


def time_interleaved(
    functions: Sequence[Callable[[], object]], repeats: int, warm_up: bool = True
) -> list[float]:
    """Return each function's median seconds. Calls alternate, so load affects all alike."""
    durations: list[list[float]] = [[] for _ in functions]
    for _ in range(repeats + warm_up):
        for function, samples in zip(functions, durations, strict=True):
            start = time.perf_counter()
            function()
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples[warm_up:]) for samples in durations]


def measure_cpu_time(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the mean CPU seconds per call."""
    start = time.process_time()
    for _ in range(repeats):
        function()
    return (time.process_time() - start) / repeats


def run_command(command: Sequence[object], directory: Path | None = None) -> None:
    result = subprocess.run(list(map(str, command)), cwd=directory, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{command} exited with status {result.returncode}:\n{result.stderr}")


def measure_peak_memory(command: Sequence[object], directory: Path) -> int:
    """Run `command` and return its peak resident size in bytes."""
    with tempfile.NamedTemporaryFile("r") as report:
        run_command([sys.executable, "-c", _MEMORY_PROBE, report.name, *command], directory)
        return int(report.read()) * MAXRSS_BYTES


def time_commands(
    commands: Mapping[str, Sequence[object]], directory: Path, repeats: int
) -> dict[str, tuple[float, int]]:
    """Return each command's median seconds, including start-up, and its peak bytes."""
    peaks = [measure_peak_memory(command, directory) for command in commands.values()]
    functions = [partial(run_command, command, directory) for command in commands.values()]
    seconds = time_interleaved(functions, repeats, warm_up=False)
    return dict(zip(commands, zip(seconds, peaks, strict=True), strict=True))
