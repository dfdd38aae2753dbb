"""A faster dropout. On a CPU, torch's own spends most of its time drawing one random number for each value."""

from math import ceil, prod

import torch
from torch import Tensor, nn

from recrep.runtime.batch_shard import draw_noise_like

_NUM_LEVELS = 2**16  # Each value gets 16 random bits, so `p` is rounded down to a multiple of 2⁻¹⁶.


class Dropout(nn.Dropout):
    """`nn.Dropout` whose mask for a row does not depend on how the batch is sharded among ranks."""

    def forward(self, x: Tensor) -> Tensor:
        """In training, zero each value of `x` (B, ...) with probability `p`, and rescale the others."""
        if not (self.training and self.p):
            return x
        return x * draw_noise_like(x, self._draw_scaled_mask)

    def _draw_scaled_mask(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
        num_values = prod(shape)
        num_dropped_levels = int(self.p * _NUM_LEVELS)
        # Each 64-bit draw gives four 16-bit numbers.
        draws = torch.empty(ceil(num_values / 4), dtype=torch.int64, device=device).random_(-(2**63), None)
        levels = draws.view(torch.int16)[:num_values].view(shape)
        keep_mask = levels >= num_dropped_levels - _NUM_LEVELS // 2
        return keep_mask.to(dtype).mul_(_NUM_LEVELS / (_NUM_LEVELS - num_dropped_levels))
