import math

import pytest
import torch
from torch.distributions import Normal

from recrep.nn.decoders import GaussianDecoder, draw_target_indices


def compute_target_probabilities(length, delta):
    """Return alpha[t, k] of Eq. 5, with steps counted from 1 as in the paper."""
    boundaries = torch.tensor([-math.inf, *(k + 0.5 for k in range(1, length)), math.inf])
    return Normal(torch.arange(1.0, length + 1)[:, None], math.sqrt(delta)).cdf(boundaries).diff()


@pytest.mark.parametrize("delta", [0.25, 1, 9])
@pytest.mark.parametrize("length", [1, 2, 7])
def test_targets_have_the_probabilities_of_equation_5(length, delta):
    torch.manual_seed(0)
    indices = draw_target_indices(torch.full((100_000,), length), 9, delta)[:, :length]
    frequencies = torch.nn.functional.one_hot(indices, length).float().mean(0)
    torch.testing.assert_close(frequencies, compute_target_probabilities(length, delta), atol=0.006, rtol=0)


@pytest.mark.parametrize("delta", [0, 2])
def test_the_mean_log_likelihood_is_equation_6(delta):
    torch.manual_seed(0)
    decoder = GaussianDecoder(z_dim=3, hidden_dim=4, output_dim=2, sigma=0.7, delta=delta)
    z = torch.randn(5, 3)
    x = torch.randn(5, 2)
    num_draws = 100_000
    log_lik = Normal(decoder.network(z)[:, None], 0.7).log_prob(x).sum(-1)  # (t, k)
    weights = compute_target_probabilities(5, delta) if delta else torch.eye(5)
    sampled = decoder(z.expand(num_draws, -1, -1), x.expand(num_draws, -1, -1), torch.full((num_draws,), 5)).mean(0)
    torch.testing.assert_close(sampled, (weights * log_lik).sum(1), rtol=0.01, atol=0)
