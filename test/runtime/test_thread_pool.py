"""Process and thread pools use no more than the available cores."""

import os
import threading
import time

import numpy as np
import threadpoolctl
import torch

from recrep.runtime.device import use_device
from recrep.runtime.process_pool import count_available_cores, map_in_processes
from recrep.runtime.thread_pool import map_in_threads


def count_blas_threads():
    np.ones((2, 2)) @ np.ones((2, 2))
    return max(library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas")


def describe_worker(_):
    time.sleep(0.02)
    return os.getpid(), threading.get_ident(), count_blas_threads()


def test_the_process_count_is_limited_by_the_cores_and_each_has_one_blas_thread():
    processes, _, threads = zip(
        *map_in_processes(describe_worker, range(4 * count_available_cores()), 999), strict=True
    )
    assert len({*processes}) <= count_available_cores() and {*threads} == {1}


def test_ranks_share_the_cores_and_torch_adds_no_threads(monkeypatch):
    monkeypatch.setattr("recrep.runtime.device.count_available_cores", lambda: 6)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    initial_thread_count = torch.get_num_threads()
    with use_device(0, 999):
        _, workers, *threads = zip(
            *map_in_threads(lambda n: (*describe_worker(n), torch.get_num_threads()), range(12)), strict=True
        )
    assert (
        len({*workers}) == 3 and {*threads[0], *threads[1]} == {1} and torch.get_num_threads() == initial_thread_count
    )
