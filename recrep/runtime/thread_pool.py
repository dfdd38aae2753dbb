"""A thread pool for numerical work, whose results do not depend on the number of threads.

A library that splits one sum among its threads rounds differently for each thread count. So torch and BLAS get one
thread, and the pool gets whole tasks, which the data alone determines.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple, TypeVar

import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Pool(NamedTuple):
    executor: ThreadPoolExecutor
    thread_count: int


_current_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


def get_thread_count() -> int:
    """Return the size of the current pool; outside one, torch's own thread count."""
    pool = _current_pool.get()
    return pool.thread_count if pool else torch.get_num_threads()


@contextmanager
def use_thread_pool(thread_count: int) -> Iterator[None]:
    """Give `map_in_threads` this many threads within the block. The caller's thread settings are then restored."""
    previous_torch_threads = torch.get_num_threads()
    outer_pool = _current_pool.get()
    executor = ThreadPoolExecutor(thread_count, initializer=_initialize_thread)
    _initialize_thread()
    _current_pool.set(_Pool(executor, thread_count))
    try:
        with _get_library_controller(len(sys.modules)).limit(limits=1, user_api="blas"):
            yield
    finally:
        executor.shutdown(cancel_futures=True)
        _current_pool.set(outer_pool)
        torch.set_flush_denormal(outer_pool is not None)
        torch.set_num_threads(previous_torch_threads)


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, computing only a few items ahead. `function` must draw no random numbers."""
    pool = _current_pool.get()
    if pool is None or pool.thread_count == 1 or isinstance(items, Sized) and len(items) == 1:
        yield from map(function, items)
        return
    is_grad_enabled = torch.is_grad_enabled()

    def run_task(item: Item) -> Result:
        with torch.set_grad_enabled(is_grad_enabled):
            return function(item)

    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.executor.submit(run_task, item))
        if len(pending) > 2 * pool.thread_count:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@lru_cache(maxsize=1)
def _get_library_controller(module_count: int) -> ThreadpoolController:
    """Scanning the loaded libraries takes milliseconds, so it is repeated only when `module_count` has changed."""
    return ThreadpoolController()


def _initialize_thread() -> None:
    _current_pool.set(None)  # A task runs its subtasks itself.
    torch.set_num_threads(1)
    # Saturated LSTM gates produce denormal numbers, which slow a CPU several times over.
    torch.set_flush_denormal(True)
