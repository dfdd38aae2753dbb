"""Measurement of run time and peak memory."""

import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from recrep import RecrepError

Workload = Callable[[], object]


class Row(NamedTuple):
    """One result: the seconds of recrep and of one peer, and recrep's peak memory in megabytes."""

    case: str
    size: str  # small or large
    peer: str | None
    recrep_s: float
    peer_s: float | None
    recrep_mb: float | None = None  # Only for whole processes.


def compare_times(
    case: str, size: str, recrep_workload: Workload, peers: Mapping[str, Workload], rounds: int = 3
) -> Iterator[Row]:
    """Yield the median seconds of `recrep_workload` and each peer over `rounds` interleaved runs, after a warm-up."""
    memory = measure_peak_memory(recrep_workload) if isinstance(recrep_workload, Commands) else None
    workloads = [recrep_workload, *peers.values()]
    if rounds > 1:
        # Measuring the memory was the warm-up of recrep's commands.
        for workload in peers.values() if isinstance(recrep_workload, Commands) else workloads:
            workload()
    times = zip(*([measure_seconds(workload) for workload in workloads] for _ in range(rounds)), strict=True)
    recrep_s, *peer_times = map(statistics.median, times)
    for peer, peer_s in zip(peers or [None], peer_times or [None], strict=True):
        yield Row(case, size, peer, recrep_s, peer_s, memory)


def time_once(case: str, size: str, recrep_workload: "Commands") -> Row:
    """Time a single run of `recrep_workload`, for commands that are slow or do nothing when repeated."""
    start = time.perf_counter()
    memory = measure_peak_memory(recrep_workload, interval_seconds=0.1)
    return Row(case, size, None, time.perf_counter() - start, None, memory)


def measure_seconds(workload: Workload) -> float:
    """Return the wall time of one call of `workload`."""
    start = time.perf_counter()
    workload()
    return time.perf_counter() - start


class Commands:
    """A workload that runs `commands` as concurrent processes, and keeps their standard output."""

    def __init__(self, *commands: list[object], cwd: Path | None = None) -> None:
        self.commands = [list(map(str, command)) for command in commands]
        self.cwd = cwd
        self.stdout = ""

    def __call__(self) -> None:
        with tempfile.TemporaryFile("w+") as stdout_file, tempfile.TemporaryFile("w+") as stderr_file:
            jobs = [
                subprocess.Popen(command, stdout=stdout_file, stderr=stderr_file, cwd=self.cwd)
                for command in self.commands
            ]
            statuses = [job.wait() for job in jobs]
            stdout_file.seek(0)
            stderr_file.seek(0)
            self.stdout = stdout_file.read()
            if any(statuses):
                raise RecrepError(f"{' '.join(self.commands[0])} failed:\n{(self.stdout + stderr_file.read())[-1000:]}")


def make_recrep_command(*arguments: object) -> Commands:
    """Return the workload `recrep ARGUMENTS`."""
    return Commands([sys.executable, "-m", "recrep", *arguments])


def measure_peak_memory(workload: Workload, interval_seconds: float = 0.01) -> float | None:
    """Run `workload`, and return the peak anonymous memory of its child processes in megabytes; Linux only."""
    peak_kb = 0
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(workload)
        while not wait([future], interval_seconds).done:
            peak_kb = max(peak_kb, sum(map(_read_anonymous_kb, _iterate_descendants(os.getpid()))))
        future.result()
    return round(peak_kb / 1024) or None


def _iterate_descendants(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                yield child
                yield from _iterate_descendants(child)


def _read_anonymous_kb(pid: int) -> int:
    """Return the proportional set size of anonymous pages, which divides shared pages among processes."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0])
    return 0


def measure_cpu_seconds(command: list[object], environment: Mapping[str, str], limit: float = math.inf) -> float:
    """Run `command`, and return the CPU seconds of all its processes. It is stopped at `limit` seconds; Linux only."""
    with tempfile.TemporaryFile("w+") as log_file:
        arguments = list(map(str, command))
        process = subprocess.Popen(arguments, stdout=log_file, stderr=log_file, env=environment, start_new_session=True)
        try:
            while not (result := os.wait4(process.pid, os.WNOHANG))[0]:
                seconds = sum(map(_read_cpu_seconds, [process.pid, *_iterate_descendants(process.pid)]))
                if seconds >= limit:
                    return seconds
                time.sleep(0.5)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        _, status, usage = result
        if status:
            log_file.seek(0)
            raise RecrepError(f"{' '.join(arguments)} failed:\n{log_file.read()[-1000:]}")
        return usage.ru_utime + usage.ru_stime


def _read_cpu_seconds(pid: int) -> float:
    """Return the user and system time of a process and of its finished children."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return 0.0
