"""The device that torch computes on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from recrep.errors import RecrepError
from recrep.runtime.process_pool import count_available_cores
from recrep.runtime.thread_pool import get_thread_count, use_thread_pool


@contextmanager
def use_device(ngpu: int | None = None, nj: int | None = None) -> Iterator[torch.device]:
    """Yield the device, with a pool of at most `nj` threads. It is a GPU if there is one, unless `ngpu` is 0.

    The caller's thread settings and random state are restored afterwards.
    """
    check_gpus(ngpu)
    device = torch.device("cpu")
    if ngpu != 0 and torch.cuda.is_available():
        # torchrun's ranks, and a launcher's jobs, are numbered so that they take the GPUs in turn.
        index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device())) % torch.cuda.device_count()
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    cores_per_rank = max(count_available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    try:
        with (
            torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
            use_thread_pool(min(nj or get_thread_count(), cores_per_rank)),
        ):
            yield device
    except torch.OutOfMemoryError:
        raise RecrepError(
            "the GPU is out of memory. Lower batch_frames, or cut long recordings into segments."
        ) from None


def check_gpus(ngpu: int | None) -> None:
    """Raise RecrepError if `ngpu` asks for more CUDA devices than there are."""
    if not ngpu:
        return
    gpu_count = torch.cuda.device_count()
    if not 0 < ngpu <= gpu_count:
        raise RecrepError(
            f"--ngpu is {ngpu}, but torch finds {gpu_count or 'no'} CUDA devices. Use --ngpu {gpu_count}."
        )


def copy_to_device(values: Tensor, device: torch.device) -> Tensor:
    """Return `values` on `device`. A GPU gets them from pinned memory, so that the host does not wait for it."""
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
