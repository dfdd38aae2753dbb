"""Gaussian latent variables at each step: independent given the layer below (Eq. 2), or chained (StocCon)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from recrep.config.schema import Connections
from recrep.nn.sequences import reverse_steps
from recrep.runtime.batch_shard import draw_noise_like

# The layers above need a signal from the first update on, which noise of variance 1 would mask.
_INITIAL_LOG_VAR = -4.0
_MAX_ABS_LOG_VAR = 12.0


class Gaussian(NamedTuple):
    """A Gaussian with diagonal covariance over the last dimension. Both fields have the shape (..., Z)."""

    mean: Tensor
    log_var: Tensor

    def sample(self, noise: Tensor | None = None) -> Tensor:
        """Draw a reparameterised sample (..., Z). `noise` is from N(0, I), and is drawn here if it is None."""
        std = (0.5 * self.log_var).exp()
        if noise is None:
            noise = draw_noise_like(self.mean, torch.randn)
        return self.mean + std * noise

    def compute_entropy(self) -> Tensor:
        """Return the differential entropy (...), in nats."""
        return 0.5 * (self.log_var + math.log(2 * math.pi * math.e)).sum(-1)

    def compute_kl(self, prior: "Gaussian | None" = None) -> Tensor:
        """Return KL(self ‖ prior) with the shape (...), in nats. The default `prior` is N(0, I)."""
        if prior is None:
            log_ratio = self.log_var
            squared_distance = self.mean.square()
        else:
            log_ratio = self.log_var - prior.log_var
            squared_distance = (self.mean - prior.mean).square() / prior.log_var.exp()
        return 0.5 * (log_ratio.exp() - log_ratio - 1 + squared_distance).sum(-1)


class Latent(NamedTuple):
    """One latent variable at each step of a batch."""

    posterior: Gaussian
    value: Tensor  # (B, K, Z): a sample in training, and the mean otherwise.


Latents = dict[str, Latent]  # Keyed by the paper's symbols: y, z and o.


class Encoding(NamedTuple):
    """The output of the layers up to and including the latent variables."""

    output: Tensor  # (B, K, D): the input of the upper layers.
    lengths: Tensor  # (B,), in latent steps.
    latents: Latents
    hidden: list[Tensor]  # The outputs of the lower layers. The last is the paper's h.


def compute_isotropic_log_density(residual: Tensor, sigma: float, num_observed: Tensor | None = None) -> Tensor:
    """Return log N(residual; 0, sigma² I) over the last dimension of `residual` (..., D).

    If values are missing, their residual must be 0, and `num_observed` (...) counts the others.
    """
    dim = residual.size(-1) if num_observed is None else num_observed
    return -0.5 * (residual.square().sum(-1) / sigma**2 + dim * math.log(2 * math.pi * sigma**2))


def compute_total_kl(latents: Latents, priors: Latents | None = None) -> Tensor:
    """Return the sum of the KL terms of `latents` at each step: (B, K). Without `priors`, each is from N(0, I)."""
    terms = []
    for name, latent in latents.items():
        prior = priors[name].posterior if priors else None
        terms.append(latent.posterior.compute_kl(prior))
    return torch.stack(terms).sum(0)


class GaussianHead(nn.Linear):
    """A linear layer that outputs the mean and the log variance of a Gaussian of size `dim`."""

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__(input_dim, 2 * dim)

    def reset_parameters(self) -> None:
        """Initialise as `nn.Linear` does, but with a small variance."""
        super().reset_parameters()
        nn.init.constant_(self.bias[self.out_features // 2 :], _INITIAL_LOG_VAR)

    def compute_posterior(self, hidden: Tensor) -> Gaussian:
        """Map `hidden` (..., input_dim) to a Gaussian (..., dim)."""
        return _split_parameters(self(hidden))


class IndependentLatent(nn.Module):
    """The posterior q(z_t | h_t) of Eq. 2."""

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__()
        self.head = GaussianHead(input_dim, dim)

    def forward(self, hidden: Tensor, lengths: Tensor, value: Tensor | None = None) -> Latent:
        """Infer the latent from `hidden` (B, K, H). A given `value` (B, K, Z) is used instead of a new sample."""
        posterior = self.head.compute_posterior(hidden)
        if value is None:
            value = self._select_value(posterior)
        return Latent(posterior, value)

    def _select_value(self, posterior: Gaussian) -> Tensor:
        return posterior.sample() if self.training else posterior.mean


class ChainLatent(IndependentLatent):
    """StocCon's posterior q(z_t | z_t-1, h_t), which is sampled step by step."""

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__(input_dim, dim)
        self.transition = nn.Linear(dim, 2 * dim, bias=False)

    def forward(self, hidden: Tensor, lengths: Tensor, value: Tensor | None = None) -> Latent:
        """Infer the latent from `hidden` (B, K, H), conditioned on `value` (B, K, Z) or on a new sample."""
        projected = self.head(hidden)  # (B, K, 2Z)
        if value is None:
            value = self._sample_chain(projected)
        previous = functional.pad(value, (0, 0, 1, -1))  # Delayed by one step, from zeros.
        return Latent(self._compute_posterior(projected, previous), value)

    def _sample_chain(self, projected: Tensor) -> Tensor:
        value = projected.new_zeros(len(projected), self.transition.in_features)
        values = []
        for step in projected.unbind(1):
            value = self._select_value(self._compute_posterior(step, value))
            values.append(value)
        return torch.stack(values, dim=1)

    def _compute_posterior(self, projected: Tensor, previous: Tensor) -> Gaussian:
        # tanh bounds the feedback, without which the chain could diverge.
        return _split_parameters(projected + self.transition(previous.tanh()))


class BidirectionalChainLatent(nn.Module):
    """StocCon+B: half of the dimensions depend on the previous step, and half on the next."""

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__()
        self.chain_dims = [dim - dim // 2, dim // 2]
        self.forward_chain = ChainLatent(input_dim, self.chain_dims[0])
        self.backward_chain = ChainLatent(input_dim, self.chain_dims[1])

    def forward(self, hidden: Tensor, lengths: Tensor, value: Tensor | None = None) -> Latent:
        """Infer the latent from `hidden` (B, K, H), conditioned on `value` (B, K, Z) or on a new sample."""
        forward_value = reversed_value = None
        if value is not None:
            forward_value, backward_value = value.split(self.chain_dims, dim=-1)
            reversed_value = reverse_steps(backward_value, lengths)
        forward_latent = self.forward_chain(hidden, lengths, forward_value)
        reversed_latent = self.backward_chain(reverse_steps(hidden, lengths), lengths, reversed_value)

        def join_halves(forward_half: Tensor, reversed_half: Tensor) -> Tensor:
            return torch.cat([forward_half, reverse_steps(reversed_half, lengths)], dim=-1)

        mean = join_halves(forward_latent.posterior.mean, reversed_latent.posterior.mean)
        log_var = join_halves(forward_latent.posterior.log_var, reversed_latent.posterior.log_var)
        return Latent(Gaussian(mean, log_var), join_halves(forward_latent.value, reversed_latent.value))


def build_latent_layer(input_dim: int, dim: int, connections: Connections) -> nn.Module:
    """Build the module that maps a layer of size `input_dim` to a `Latent` of size `dim`."""
    classes = {"none": IndependentLatent, "forward": ChainLatent, "both": BidirectionalChainLatent}
    return classes[connections](input_dim, dim)


def _split_parameters(parameters: Tensor) -> Gaussian:
    mean, log_var = parameters.chunk(2, dim=-1)
    return Gaussian(mean, log_var.clamp(-_MAX_ABS_LOG_VAR, _MAX_ABS_LOG_VAR))
