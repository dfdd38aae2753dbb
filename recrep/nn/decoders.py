"""Stochastic generation (Section 2.2): each z reconstructs a step near its own."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from recrep.nn.latents import compute_isotropic_log_density
from recrep.nn.linear import apply_linear
from recrep.nn.sequences import gather_steps
from recrep.runtime.batch_shard import draw_noise_like


def draw_target_indices(lengths: Tensor, num_steps: int, delta: float) -> Tensor:
    """Draw, for each step t, a step k with the probability of Eq. 5: (B, num_steps).

    A draw from N(t, delta), rounded and clamped to `lengths` (B,), has that distribution,
    so the T × T table of probabilities is never built.
    """
    steps = torch.arange(num_steps, dtype=torch.float32, device=lengths.device).expand(len(lengths), -1)
    positions = steps + math.sqrt(delta) * draw_noise_like(steps, torch.randn)
    return positions.round().long().clamp(min=0).minimum(lengths[:, None] - 1)


class _StochasticDecoder(nn.Module):
    """A feed-forward network from z to a reconstruction. With `hidden_dim` 0, it is linear."""

    def __init__(self, z_dim: int, hidden_dim: int, output_dim: int, delta: float) -> None:
        super().__init__()
        self.delta = delta
        hidden_layers = [nn.Linear(z_dim, hidden_dim), nn.ReLU()] if hidden_dim else []
        self.network = nn.Sequential(*hidden_layers, nn.Linear(hidden_dim or z_dim, output_dim))

    def _select_targets(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return x_k for each step t. Outside training, k is t."""
        if not (self.training and self.delta):
            return x
        return gather_steps(x, draw_target_indices(lengths, x.size(1), self.delta))


class GaussianDecoder(_StochasticDecoder):
    """The likelihood p(x_k | z_t) of Eq. 4: a Gaussian with standard deviation `sigma` around the network's output."""

    def __init__(self, z_dim: int, hidden_dim: int, output_dim: int, sigma: float, delta: float) -> None:
        super().__init__(z_dim, hidden_dim, output_dim, delta)
        self.sigma = sigma

    def forward(self, z: Tensor, x: Tensor, lengths: Tensor, allow_missing: bool = False) -> Tensor:
        """Return log p(x_k | z_t) as (B, T), for `z` (B, T, Z) and `x` (B, T, D).

        With `allow_missing`, NaN values in `x` are marginalised out.
        """
        targets = self._select_targets(x, lengths)
        mean = self.network(z)
        if not allow_missing:
            return compute_isotropic_log_density(targets - mean, self.sigma)
        observed = ~targets.isnan()
        residual = (targets.nan_to_num(0) - mean) * observed
        return compute_isotropic_log_density(residual, self.sigma, observed.sum(-1))


class SoftmaxDecoder(_StochasticDecoder):
    """The likelihood p(x_k | z_t) for text: a softmax over the network's dot products with fixed word vectors."""

    vectors: Tensor  # (num_words, vector_dim), filled before training.

    def __init__(self, z_dim: int, hidden_dim: int, num_words: int, vector_dim: int, delta: float) -> None:
        super().__init__(z_dim, hidden_dim, vector_dim, delta)
        self.register_buffer("vectors", torch.zeros(num_words, vector_dim))
        self.bias = nn.Parameter(torch.zeros(num_words))

    def forward(self, z: Tensor, word_ids: Tensor, lengths: Tensor) -> Tensor:
        """Return log p(x_k | z_t) as (B, T), for `z` (B, T, Z) and `word_ids` (B, T)."""
        queries = self.network(z) / math.sqrt(self.vectors.size(1))  # (B, T, vector_dim)
        logits = apply_linear(queries, self.vectors, self.bias)  # (B, T, num_words)
        targets = self._select_targets(word_ids, lengths)
        losses = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        return -losses.view_as(word_ids)
