"""One rank's rows of a batch. Noise is drawn for the whole batch, so that a row gets the same on any rank."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor


class BatchShard(NamedTuple):
    """The rows of a batch that one rank computes."""

    rows: slice
    total: int  # The number of rows in the whole batch.
    weight: int  # 0 if the rows only keep this rank in step with the others; otherwise 1.


_current_shard: ContextVar[BatchShard | None] = ContextVar("shard", default=None)


@contextmanager
def use_batch_shard(shard: BatchShard | None) -> Iterator[None]:
    """Make `select_shard_rows` and `draw_noise_like` refer to `shard` within the block."""
    token = _current_shard.set(shard)
    try:
        yield
    finally:
        _current_shard.reset(token)


def select_shard_rows(values: Tensor) -> Tensor:
    """Return the current shard's rows of `values`, which has a row for each of the whole batch."""
    shard = _current_shard.get()
    return values[shard.rows] if shard else values


def draw_noise_like(x: Tensor, draw: Callable[..., Tensor]) -> Tensor:
    """Return noise of the shape of `x`, a shard's rows. `draw` has the signature of `torch.rand`."""
    shard = _current_shard.get()
    row_count = shard.total if shard else len(x)
    return select_shard_rows(draw((row_count, *x.shape[1:]), dtype=x.dtype, device=x.device))
