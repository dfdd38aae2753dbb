"""A corpus as one matrix of frames, for models that learn from frames rather than from utterances."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, prod
from mmap import mmap
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from recrep.runtime.thread_pool import map_in_threads
from recrep.types import IntArray

_BLOCK_FRAMES = 4096
_MAX_CANDIDATES = 2_000_000


@dataclass(frozen=True)
class Frames:
    """The T frames of N concatenated utterances. A frame index, `t`, counts from the start of the first."""

    values: Tensor  # (T, D)
    offsets: Tensor  # (N + 1,): the first frame of each utterance, and then T.
    speakers: Tensor  # (N,): speaker indices.
    speech_mask: Tensor  # (T,): false in pauses.
    staging_directory: Path | None = None  # For memory-mapped arrays with a row for each frame.

    def __len__(self) -> int:
        return len(self.values)

    def get_utterance_index(self, t: Tensor) -> Tensor:
        """Return the index of the utterance that contains each frame of `t`."""
        return torch.searchsorted(self.offsets, t.contiguous(), right=True) - 1

    def get_neighbors(self, t: Tensor, offsets: Tensor) -> Tensor:
        """Return `t` (B,) plus `offsets` (W,) or (B, W), clamped to each frame's utterance, as (B, W)."""
        utterance_index = self.get_utterance_index(t)[:, None]
        first_frame = self.offsets[utterance_index]
        last_frame = self.offsets[utterance_index + 1] - 1
        return (t[:, None] + offsets).clamp(first_frame, last_frame)

    def sample_frames(self, is_speech: bool | None, max_count: int) -> Tensor:
        """Return up to `max_count` random frame indices whose `speech_mask` equals `is_speech`; any, for None."""
        stride = 1 + len(self) // _MAX_CANDIDATES
        mask = self.speech_mask[::stride]
        candidates = torch.arange(len(mask)) if is_speech is None else (mask == is_speech).nonzero()[:, 0]
        return sample_rows(stride * candidates, max_count)

    def split_into_chunks(self, max_frames: int) -> IntArray:
        """Return the start and end (M, 2) of each utterance, splitting those over `max_frames` into equal chunks."""
        starts = []
        for start, end in pairwise(self.offsets.tolist()):
            num_chunks = ceil((end - start) / max_frames)
            starts.append(np.linspace(start, end, num_chunks + 1).round()[:-1])
        boundaries = np.concatenate([*starts, [len(self)]]).astype(np.int64)
        return np.column_stack([boundaries[:-1], boundaries[1:]])


def sample_rows(rows: Tensor, max_count: int) -> Tensor:
    """Return up to `max_count` of `rows` in random order, drawn with torch's global generator."""
    return rows[torch.randperm(len(rows))[:max_count]]


def allocate_tensor(shape: tuple[int, ...], dtype: torch.dtype, staging_directory: Path | None) -> Tensor:
    """Return an uninitialised tensor.

    With `staging_directory` it maps an anonymous file there, so that the operating system can reclaim its pages.
    """
    size = prod(shape) * dtype.itemsize
    if staging_directory is None or not size:
        return torch.empty(shape, dtype=dtype)
    with TemporaryFile(dir=staging_directory) as file:
        # With a sparse file, a full disk would raise SIGBUS at a later access.
        file.writelines(bytes(min(size - start, 1 << 22)) for start in range(0, size, 1 << 22))
        file.flush()
        return torch.frombuffer(mmap(file.fileno(), size), dtype=dtype).view(shape)


@torch.no_grad()
def map_blocks(function: Callable[[Tensor], Tensor], rows: Tensor, staging_directory: Path | None = None) -> Tensor:
    """Return `function(rows)` on the CPU, computed in blocks of rows by the thread pool.

    With `staging_directory`, the result is memory-mapped as by `allocate_tensor`.
    """
    result = None
    outputs = map_in_threads(lambda block: function(block).cpu(), rows.split(_BLOCK_FRAMES))
    for index, output in enumerate(outputs):
        if result is None:
            result = allocate_tensor((len(rows), *output.shape[1:]), output.dtype, staging_directory)
        result[index * _BLOCK_FRAMES : (index + 1) * _BLOCK_FRAMES] = output
    assert result is not None
    return result


def iterate_windows(num_frames: int, size: int = 6000, margin: int = 300) -> Iterator[tuple[slice, slice]]:
    """Cover `num_frames` with windows of `size` frames, each extended by `margin` frames on both sides.

    Yield the extended window, and the slice of it that excludes the margins.
    """
    for start in range(0, num_frames, size):
        window = slice(max(start - margin, 0), min(start + size + margin, num_frames))
        left_margin = start - window.start
        yield window, slice(left_margin, left_margin + size)
