"""The Gaussians of a model's states, learned from sufficient statistics.

A covariance is made of B blocks of size d: one of size D if it is full, D of size 1 if it is diagonal.
Each block has a Normal-Wishart prior, which for d = 1 is the Normal-Gamma.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

# The prior, for standardised values: a mean near 0 and a variance near 1, each worth about one frame.
PRIOR_MEAN_COUNT = 1.0
PRIOR_EXTRA_DOF = 1.0  # Degrees of freedom beyond d.
VARIANCE_FLOOR = 1e-3  # Added to maximum-likelihood estimates.
_PSEUDO_COUNT = 1e-6  # A state without frames is estimated as N(0, I).


class NormalWishart(NamedTuple):
    """Λ ~ Wishart(dof, scatter⁻¹) and μ ~ N(mean, (mean_count × Λ)⁻¹), for each state and block."""

    mean_count: Tensor  # (S, 1)
    mean: Tensor  # (S, B, d)
    dof: Tensor  # (S, 1)
    scatter: Tensor  # (S, B, d, d)


class GaussianEmissions(nn.Module):
    """One Gaussian of `dim` dimensions for each of `num_states` states.

    The covariances are full with `full`, and otherwise diagonal. With `bayesian` the parameters have a Normal-Wishart
    posterior, and otherwise maximum-likelihood estimates.
    """

    statistics: Tensor  # (S, P): sums over frames of `compute_sufficient_statistics`, with P = 1 + D + D d.

    def __init__(self, num_states: int, dim: int, full: bool, bayesian: bool) -> None:
        super().__init__()
        self.dim = dim
        self.block_size = dim if full else 1
        self.bayesian = bayesian
        self.register_buffer(
            "statistics", torch.zeros(num_states, 1 + dim + dim * self.block_size, dtype=torch.float64)
        )

    def compute_sufficient_statistics(self, mean: Tensor, variance: Tensor | None = None) -> Tensor:
        """Return (1, x, xxᵀ) for each frame x of `mean` (T, D), as (T, P).

        With `variance` (T, D), return its expectation under N(mean, diag(variance)).
        """
        if self.block_size == 1:
            second_moment = mean.square() if variance is None else mean.square() + variance
        else:
            outer = mean[:, :, None] * mean[:, None, :]
            second_moment = (outer if variance is None else outer + variance.diag_embed()).flatten(1)
        return torch.cat([mean.new_ones(len(mean), 1), mean, second_moment], dim=1)

    def compute_posterior(self) -> NormalWishart:
        """Return the posterior that the accumulated statistics give."""
        dof = self.block_size + PRIOR_EXTRA_DOF
        count, mean, scatter = self._compute_moments(PRIOR_MEAN_COUNT, dof)
        return NormalWishart(count + PRIOR_MEAN_COUNT, mean, count + dof, scatter)

    def compute_natural_parameters(self) -> Tensor:
        """Return the parameters (S, P) whose dot product with a frame's sufficient statistics is log N(x).

        If Bayesian, the product is the expectation of log N(x) under the posterior.
        """
        if self.bayesian:
            mean_count, mean, dof, scatter = self.compute_posterior()
            inverse, log_det = _invert_blocks(scatter)
            precision = dof[..., None, None] * inverse
            expected_log_det = self._sum_digammas(dof) + self.block_size * math.log(2) - log_det
            constant = expected_log_det - self.block_size / mean_count
        else:
            count, mean, scatter = self._compute_moments(_PSEUDO_COUNT, _PSEUDO_COUNT)
            covariance = scatter / (count + _PSEUDO_COUNT)[..., None, None]
            precision, log_det = _invert_blocks(covariance + VARIANCE_FLOOR * self._make_identity())
            constant = -log_det
        linear = (precision * mean[..., None, :]).sum(-1)
        constant = 0.5 * (constant - (linear * mean).sum(-1) - self.block_size * math.log(2 * math.pi))
        return torch.cat([constant.sum(1, keepdim=True), linear.flatten(1), -0.5 * precision.flatten(1)], dim=1)

    def compute_kl(self) -> Tensor:
        """Return KL(posterior ‖ prior) in nats, summed over the states."""
        d = self.block_size
        prior_dof = d + PRIOR_EXTRA_DOF
        mean_count, mean, dof, scatter = self.compute_posterior()
        inverse, log_det = _invert_blocks(scatter)
        count_ratio = PRIOR_MEAN_COUNT / mean_count
        distance = dof * (inverse * mean[..., None] * mean[..., None, :]).sum((-2, -1))
        normal_kl = d * (count_ratio - 1 - count_ratio.log()) + PRIOR_MEAN_COUNT * distance
        wishart_kl = (
            prior_dof * (log_det - d * math.log(prior_dof))
            + dof * (prior_dof * inverse.diagonal(dim1=-2, dim2=-1).sum(-1) - d)
            + 2 * (torch.mvlgamma(dof.new_tensor(prior_dof / 2), d) - torch.mvlgamma(dof / 2, d))
            + (dof - prior_dof) * self._sum_digammas(dof)
        )
        return 0.5 * (normal_kl + wishart_kl).sum()

    def _compute_moments(self, prior_count: float, prior_scatter: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return the count (S, 1), mean (S, B, d) and scatter (S, B, d, d), smoothed by the given prior."""
        count, first_moment, second_moment = self.statistics.split([1, self.dim, self.dim * self.block_size], dim=1)
        first_moment = first_moment.unflatten(1, (-1, self.block_size))
        mean = first_moment / (count + prior_count)[..., None]
        second_moment = second_moment.unflatten(1, (-1, self.block_size, self.block_size))
        scatter = second_moment - first_moment[..., None] * mean[..., None, :]
        return count, mean, scatter + prior_scatter * self._make_identity()

    def _sum_digammas(self, dof: Tensor) -> Tensor:
        return ((dof - torch.arange(self.block_size, device=dof.device)) / 2).digamma().sum(1, keepdim=True)

    def _make_identity(self) -> Tensor:
        return torch.eye(self.block_size, device=self.statistics.device)


def _invert_blocks(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Return the inverses and the log determinants of the positive definite `blocks` (..., d, d)."""
    if blocks.size(-1) == 1:
        return 1 / blocks, blocks[..., 0, 0].log()
    cholesky_factor = torch.linalg.cholesky(blocks)
    return torch.cholesky_inverse(cholesky_factor), 2 * cholesky_factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
