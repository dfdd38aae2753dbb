"""Feed-forward networks that process each frame independently."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from recrep.config.schema import VaeConfig
from recrep.nn.latents import Gaussian, GaussianHead, compute_isotropic_log_density


def build_hidden_layers(input_dim: int, hidden_dims: Sequence[int]) -> list[nn.Module]:
    """Return a linear layer and a GELU for each size in `hidden_dims`."""
    layers: list[nn.Module] = []
    for layer_input_dim, layer_output_dim in pairwise([input_dim, *hidden_dims]):
        layers += [nn.Linear(layer_input_dim, layer_output_dim), nn.GELU()]
    return layers


def build_mlp(input_dim: int, hidden_dims: Sequence[int], output_dim: int) -> nn.Sequential:
    """Return a network with the layers `hidden_dims`, which may be empty, and a linear output layer."""
    hidden_layers = build_hidden_layers(input_dim, hidden_dims)
    last_dim = hidden_dims[-1] if hidden_dims else input_dim
    return nn.Sequential(*hidden_layers, nn.Linear(last_dim, output_dim))


class FrameVae(nn.Module):
    """The networks q(x | y) and p(y | x) of the HMM-VAE, where y is a frame of size `dim` and x is its latent code."""

    def __init__(self, dim: int, config: VaeConfig) -> None:
        super().__init__()
        self.sigma = config.sigma
        self.encoder = nn.Sequential(*build_hidden_layers(dim, config.hidden_dims))
        self.head = GaussianHead(config.hidden_dims[-1] if config.hidden_dims else dim, config.latent_dim)
        self.decoder = build_mlp(config.latent_dim, config.hidden_dims, dim)

    def compute_posterior(self, frames: Tensor) -> Gaussian:
        """Return q(x | y) with the shape (N, latent_dim), for `frames` (N, dim)."""
        return self.head.compute_posterior(self.encoder(frames))

    def compute_log_likelihood(self, frames: Tensor, codes: Tensor) -> Tensor:
        """Return log p(y | x) with the shape (N,), for `frames` (N, dim) and `codes` (N, latent_dim)."""
        return compute_isotropic_log_density(frames - self.decoder(codes), self.sigma)
