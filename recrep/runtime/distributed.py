"""Training of one model by the processes that torchrun starts. With a single process, these functions do nothing.

Every rank plans the same batches and takes its shard of each. Only rank 0, the main process, writes files.
"""

import atexit
import gc
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed.nn  # If loaded after the ranks have joined, its default arguments would keep the group alive.
from torch import Tensor, distributed, nn

from recrep.errors import RecrepError
from recrep.runtime.batch_shard import BatchShard

Value = TypeVar("Value")

# The main process may compute features for hours. A rank that dies is noticed at once, through its closed socket.
_TIMEOUT = timedelta(days=7)


def get_rank() -> int:
    """Return the index of this process among the ranks."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of ranks."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_main_process() -> bool:
    """Return whether this process is rank 0."""
    return get_rank() == 0


@contextmanager
def init_distributed(device: torch.device) -> Iterator[None]:
    """Join the process group if torchrun has started this process. Within the block, only rank 0 logs progress."""
    is_launched = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ
    if is_launched and not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=_TIMEOUT)
        atexit.register(_destroy_process_group)
    log = logging.getLogger("recrep")
    previous_level = log.level
    log.setLevel(previous_level if is_main_process() else logging.ERROR)
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, distributed.DistError) or "gloo" in str(error).lower():
            raise RecrepError(
                f"rank {get_rank()} has lost another rank; see that one's messages. "
                "Run the same command again to resume."
            ) from None
        raise
    finally:
        log.setLevel(previous_level)


def _destroy_process_group() -> None:
    # The group's threads end only with its last reference, and one that outlives Python aborts the process.
    gc.collect()
    distributed.destroy_process_group()


def get_batch_shard(batch_size: int) -> BatchShard:
    """Return this rank's rows of a batch. All ranks take each step, so one without rows repeats row 0 at weight 0."""
    start = batch_size * get_rank() // get_world_size()
    end = batch_size * (get_rank() + 1) // get_world_size()
    if start < end:
        return BatchShard(slice(start, end), batch_size, weight=1)
    return BatchShard(slice(0, 1), batch_size, weight=0)


def all_reduce_sum(values: Tensor) -> Tensor:
    """Sum `values` over the ranks in place, and return them."""
    if get_world_size() > 1:
        distributed.all_reduce(values)
    return values


def all_gather_objects(value: Value) -> list[Value]:
    """Return the `value` of every rank, in rank order."""
    values = [value] * get_world_size()
    if get_world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


def wait_for_ranks() -> None:
    """Return once every rank has called this function."""
    all_gather_objects(None)


def run_on_main(function: Callable[[], Value]) -> Value:
    """Call `function` on rank 0 only, and return its result on every rank."""
    results = [function()] if is_main_process() else []
    return all_gather_objects(results)[0][0]


def broadcast_parameters(model: nn.Module) -> None:
    """Broadcast the parameters and buffers of `model` from rank 0."""
    if get_world_size() > 1:
        for values in model.state_dict().values():
            distributed.broadcast(values, 0)
