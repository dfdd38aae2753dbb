"""Categorical distributions, estimated from counts under a symmetric Dirichlet prior."""

import torch
from torch import Tensor, nn
from torch.distributions import Dirichlet, kl_divergence

_PSEUDO_COUNT = 1e-6  # Keeps a maximum-likelihood estimate above zero.


class DirichletCategorical(nn.Module):
    """Categorical distributions over the last axis of `shape`.

    With `bayesian`, each has a Dirichlet prior with `concentration` for every outcome. Otherwise the estimates are
    maximum-likelihood.
    """

    statistics: Tensor  # Counts, with the outcomes last.

    def __init__(self, shape: tuple[int, ...], concentration: float, bayesian: bool) -> None:
        super().__init__()
        self.concentration, self.bayesian = concentration, bayesian
        self.register_buffer("statistics", torch.zeros(shape, dtype=torch.float64))

    def compute_log_weights(self) -> Tensor:
        """Return the log-probabilities or, if Bayesian, their expectations under the posterior."""
        counts = self.statistics + (self.concentration if self.bayesian else _PSEUDO_COUNT)
        log = torch.digamma if self.bayesian else torch.log
        return log(counts) - log(counts.sum(-1, keepdim=True))

    def compute_kl(self) -> Tensor:
        """Return KL(posterior ‖ prior) in nats, summed over the distributions."""
        prior = torch.full_like(self.statistics, self.concentration)
        return kl_divergence(Dirichlet(prior + self.statistics), Dirichlet(prior)).sum()
