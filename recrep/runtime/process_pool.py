"""Runs independent jobs in worker processes."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import pairwise
from multiprocessing.connection import wait
from typing import TypeVar

from threadpoolctl import threadpool_limits

from recrep.errors import RecrepError

Job = TypeVar("Job")
Result = TypeVar("Result")

_CHUNKS_PER_WORKER = 32


def count_available_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def split_evenly(items: Sequence[Job], max_count: int) -> list[Sequence[Job]]:
    """Split `items` into at most `max_count` consecutive, non-empty parts of nearly equal length."""
    part_count = min(len(items), max_count)
    offsets = [len(items) * index // part_count for index in range(part_count)]
    return [items[start:end] for start, end in pairwise([*offsets, len(items)])]


def map_in_processes(
    function: Callable[[Job], Result], jobs: Sequence[Job], nj: int | None, chunked: bool = False
) -> Iterator[Result]:
    """Yield `function(job)` in order, computed on `nj` cores (default: all). `chunked` suits many small jobs."""
    worker_count = min(nj or count_available_cores(), count_available_cores(), len(jobs))
    if worker_count <= 1:
        with threadpool_limits(1, user_api="blas"):
            yield from map(function, jobs)
        return
    # Forking saves each worker the imports, but only Linux's system libraries are safe after it.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(worker_count, context, initializer=_initialize_worker)
    chunk_size = 1 + len(jobs) // (_CHUNKS_PER_WORKER * worker_count) if chunked else 1
    try:
        gc.freeze()  # Otherwise each worker's collector would touch, and so copy, every page that it inherits.
        yield from pool.map(function, jobs, chunksize=chunk_size)
    except BrokenProcessPool:
        raise RecrepError("a parallel job was killed, perhaps for lack of memory. Try a lower --nj.") from None
    finally:
        gc.unfreeze()
        pool.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    threadpool_limits(1, user_api="blas")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """End this worker when its parent ends, since an orphan would hold the lock of the output directory."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
