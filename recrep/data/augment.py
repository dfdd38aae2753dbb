"""SpecAugment's frequency and time masks (Park et al., 2019)."""

import torch
from torch import Tensor

from recrep.config.schema import AugmentConfig
from recrep.runtime.batch_shard import select_shard_rows
from recrep.runtime.device import copy_to_device

_FRAMES_PER_SECOND = 100
_MIN_LENGTH_TO_MASK_RATIO = 5  # A time mask covers at most a fifth of its utterance.


def spec_augment(features: Tensor, lengths: Tensor, config: AugmentConfig) -> Tensor:
    """Return standardised `features` (B, T, D) with random frequency bands and time spans set to their mean, zero.

    `lengths` are on the CPU and cover the whole batch, of which `features` may be one rank's shard.
    """
    batch_size = len(lengths)
    _, num_frames, dim = features.shape
    dims = torch.full((batch_size,), dim)
    band_counts = torch.full((batch_size,), config.freq_masks)
    max_band_widths = (config.freq_mask_width * dims).long()
    frequency_mask = _draw_mask(dim, dims, band_counts, max_band_widths)

    # Stochastic rounding gives short utterances the same expected number of masks per second.
    span_counts = (config.time_masks_per_second * lengths / _FRAMES_PER_SECOND + torch.rand(batch_size)).long()
    max_span_widths = (lengths // _MIN_LENGTH_TO_MASK_RATIO).clamp(max=config.time_mask_width)
    time_mask = _draw_mask(num_frames, lengths, span_counts, max_span_widths)

    frequency_mask = copy_to_device(select_shard_rows(frequency_mask), features.device)  # (B, D)
    time_mask = copy_to_device(select_shard_rows(time_mask), features.device)  # (B, T)
    return features.masked_fill(frequency_mask[:, None, :] | time_mask[:, :, None], 0)


def _draw_mask(size: int, lengths: Tensor, counts: Tensor, max_widths: Tensor) -> Tensor:
    """Return a mask (B, size) that is true in `counts` runs, each within `lengths` and 0 to `max_widths` wide."""
    shape = len(lengths), int(counts.max())  # (B, runs)
    is_used = torch.arange(shape[1]) < counts[:, None]
    widths = (torch.rand(shape) * (max_widths[:, None] + 1)).long() * is_used
    starts = (torch.rand(shape) * (lengths[:, None] - widths + 1)).long()
    offsets = torch.arange(size) - starts[..., None]  # (B, runs, size)
    return ((offsets >= 0) & (offsets < widths[..., None])).any(dim=1)
