"""Padded batches, and grouping by length to minimise the padding."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recrep.runtime.batch_shard import BatchShard
from recrep.runtime.device import copy_to_device
from recrep.types import FloatArray

NO_LABEL = -1
_LENGTH_JITTER = 0.1  # Range of the relative noise on lengths before sorting, so that batches differ between epochs.

Key = TypeVar("Key")


class Batch(NamedTuple):
    """Utterances that are padded to a common length T."""

    utterance_ids: list[str]
    features: Tensor  # (B, T, D)
    lengths: Tensor  # (B,), in frames.
    targets: list[list[int]]  # Token ids; empty without transcripts.
    view: Tensor | None = None  # (B, T, U): the second view, with NaN where it is missing.
    labels: Tensor | None = None  # (B, T): each frame's class, with NO_LABEL on padding and where none is known.
    host_lengths: Sequence[int] = ()  # A copy of `lengths` that stays on the host.
    shard: BatchShard | None = None  # If set, only `utterance_ids` and `host_lengths` cover the other ranks too.

    def to(self, device: torch.device) -> "Batch":
        """Return a copy whose tensors are on `device`."""
        return Batch._make(copy_to_device(field, device) if isinstance(field, Tensor) else field for field in self)

    def get_host_lengths(self) -> Tensor:
        """Return the frame counts of the whole batch, over all ranks, as a tensor on the CPU."""
        return torch.tensor(self.host_lengths or self.lengths.tolist())


def make_batch(utterance_ids: list[str], matrices: Sequence[FloatArray], min_length: int = 0) -> Batch:
    """Return a batch without targets of the feature `matrices` (T_i, D), padded to at least `min_length` frames."""
    lengths = [len(matrix) for matrix in matrices]
    return Batch(utterance_ids, pad_rows(matrices, min_length), torch.tensor(lengths), [], host_lengths=lengths)


def pad_rows(rows: Sequence[NDArray[Any]], min_length: int = 0, fill_value: float = 0) -> Tensor:
    """Stack the arrays `rows` (T_i, ...) into (B, T, ...), where T is the greatest T_i or `min_length`."""
    length = max(min_length, *map(len, rows))
    padded = np.full((len(rows), length, *rows[0].shape[1:]), fill_value, rows[0].dtype)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return torch.from_numpy(padded)


def bucket_by_length(
    lengths: Mapping[Key, int], batch_frames: int, rng: np.random.Generator | None = None
) -> list[list[Key]]:
    """Group the keys of `lengths` into batches of at most `batch_frames` padded frames, or of a single key.

    The batches are in order of length or, with `rng`, in random order and of varying composition.
    """
    keys = list(lengths)
    sort_values = np.fromiter(lengths.values(), float)
    if rng is not None:
        sort_values *= rng.uniform(1 - _LENGTH_JITTER / 2, 1 + _LENGTH_JITTER / 2, len(keys))
    batches: list[list[Key]] = []
    max_length = 0
    for index in sort_values.argsort(kind="stable"):
        key = keys[index]
        max_length = max(max_length, lengths[key])
        if not batches or max_length * (len(batches[-1]) + 1) > batch_frames:
            batches.append([])
            max_length = lengths[key]
        batches[-1].append(key)
    if rng is None:
        return batches
    return [batches[index] for index in rng.permutation(len(batches))]


def resample_rows(rows: NDArray[Any], num_frames: int) -> NDArray[Any]:
    """Resample `rows` (T, ...) to `num_frames` rows that cover the same time, by nearest neighbour."""
    centres = (np.arange(num_frames) + 0.5) * len(rows) / num_frames
    return rows[centres.astype(int)]
