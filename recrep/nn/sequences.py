"""Operations on padded batches (B, T, D) that respect the length of each row."""

from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

Length = TypeVar("Length", int, Tensor)


def count_steps(num_frames: Length, stride: int) -> Length:
    """Return the number of steps of `stride` frames that cover `num_frames`, rounding up."""
    return (num_frames + stride - 1) // stride


def make_length_mask(lengths: Tensor, num_steps: int) -> Tensor:
    """Return a mask (B, num_steps) that is true within `lengths` (B,) and false on padding."""
    return torch.arange(num_steps, device=lengths.device) < lengths[:, None]


def stack_steps(x: Tensor, lengths: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Concatenate each `stride` steps of `x` (B, T, D), giving (B, ceil(T / stride), stride × D) and new lengths.

    A row's last, partial step is filled with zeros.
    """
    if stride == 1:
        return x, lengths
    x = x.where(make_length_mask(lengths, x.size(1))[..., None], 0)
    x = functional.pad(x, (0, 0, 0, -x.size(1) % stride))
    return x.reshape(x.size(0), -1, stride * x.size(2)), count_steps(lengths, stride)


def gather_steps(x: Tensor, indices: Tensor) -> Tensor:
    """Return a tensor whose row b is `x[b, indices[b]]`. Selecting whole vectors is faster than `torch.gather`."""
    row_offsets = torch.arange(len(x), device=x.device)[:, None] * x.size(1)
    flat_indices = (row_offsets + indices).flatten()
    return x.flatten(0, 1).index_select(0, flat_indices).unflatten(0, indices.shape)


def reverse_steps(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each row of `x` (B, T, D) within its length. Its padding stays at the end."""
    steps = torch.arange(x.size(1), device=x.device)
    valid = make_length_mask(lengths, x.size(1))
    return gather_steps(x, torch.where(valid, lengths[:, None] - 1 - steps, steps))


def extract_windows(x: Tensor, lengths: Tensor, width: int) -> Tensor:
    """Return the `width` steps around each step of `x` (B, T, D), as (B, T, width, D).

    A row's first and last steps are repeated beyond its ends.
    """
    steps = torch.arange(x.size(1), device=x.device)
    offsets = torch.arange(width, device=x.device) - width // 2
    indices = (steps[:, None] + offsets).flatten()  # (T × width,)
    indices = indices.clamp(min=0).minimum(lengths[:, None] - 1)  # (B, T × width)
    return gather_steps(x, indices).unflatten(1, (-1, width))


def upsample_steps(x: Tensor, stride: int, num_frames: int) -> Tensor:
    """Interpolate one unpadded sequence `x` (K, D) linearly between its step centres, giving (num_frames, D)."""
    if stride == 1:
        return x
    upsampled = functional.interpolate(x.T[None], scale_factor=stride, mode="linear")  # (1, D, K × stride)
    return upsampled[0].T[:num_frames]
