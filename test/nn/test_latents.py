import math

import pytest
import torch
from helpers import make_tiny_config
from torch.distributions import Normal, kl_divergence

from recrep.models.latent_encoder import LatentEncoder
from recrep.nn.latents import Gaussian, compute_total_kl


def to_normal(gaussian):
    return Normal(gaussian.mean, gaussian.log_var.exp().sqrt())


def test_the_kl_matches_closed_forms():
    torch.manual_seed(0)
    q, p = Gaussian(*torch.randn(2, 6, 4)), Gaussian(*torch.randn(2, 6, 4))
    torch.testing.assert_close(q.compute_kl(p), kl_divergence(to_normal(q), to_normal(p)).sum(-1))
    torch.testing.assert_close(q.compute_kl(), kl_divergence(to_normal(q), Normal(0.0, 1.0)).sum(-1))
    torch.testing.assert_close(q.compute_kl(q), torch.zeros(6))
    assert Gaussian(torch.tensor([1.0]), torch.tensor([math.log(4)])).compute_kl().item() == pytest.approx(
        2 - math.log(2)
    )


@pytest.mark.parametrize("connections", ["none", "forward", "both"])
def test_the_kl_is_that_of_the_joint_distributions(connections):
    torch.manual_seed(0)
    config = make_tiny_config(
        f"recrep.connections={connections}", "encoder={hidden_dim: 2, dropout: 0, strides: [1, 1]}"
    )
    posterior = LatentEncoder(config, 3)
    prior = LatentEncoder(config, 3).eval().requires_grad_(False)
    for parameter in [*posterior.parameters(), *prior.parameters()]:
        torch.nn.init.normal_(parameter, std=0.3)
    x = torch.randn(3, 3).expand(30_000, 3, 3)
    lengths = torch.full((30_000,), 3)
    with torch.no_grad():
        q = posterior(x, lengths).latents
    p = prior(x, lengths, samples=q).latents
    log_q = sum(to_normal(q[name].posterior).log_prob(q[name].value).sum(-1) for name in "yz")
    log_p = sum(to_normal(p[name].posterior).log_prob(q[name].value).sum(-1) for name in "yz")
    assert compute_total_kl(q, p).mean().item() == pytest.approx((log_q - log_p).mean().item(), rel=0.02)
