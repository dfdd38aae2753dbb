"""Expectations and KLs against Monte Carlo, with torch's own densities."""

import numpy as np
import pytest
import torch
from torch.distributions import Dirichlet, MultivariateNormal, Wishart

from recrep.hmm import normal_wishart
from recrep.hmm.dirichlet import DirichletCategorical
from recrep.hmm.normal_wishart import GaussianEmissions

DRAWS = 40_000


def assert_mean_close(draws, value):
    assert abs(draws.mean() - value) < 4 * draws.std() / len(draws) ** 0.5


def fit_gaussian(full, bayesian):
    torch.manual_seed(0)
    points = torch.randn(12, 3).double() @ torch.randn(3, 3).double() + 1
    model = GaussianEmissions(1, 3, full, bayesian)
    model.statistics[:] = model.compute_sufficient_statistics(points).sum(0)
    return model, points


def draw_parameters(posterior):
    """Means (N, B, d) and precisions (N, B, d, d). A Wishart with whole degrees of freedom is a scatter matrix."""
    mean_count, mean, dof, scatter = (parameter[0] for parameter in posterior)
    z = MultivariateNormal(torch.zeros_like(mean), precision_matrix=scatter).sample((DRAWS, round(dof.item())))
    precision = torch.einsum("nkbi,nkbj->nbij", z, z)
    return MultivariateNormal(mean, precision_matrix=mean_count * precision).sample(), precision


def compute_log_density(mean, precision, mean_count, centre, dof, scatter):
    normal = MultivariateNormal(centre, precision_matrix=mean_count * precision)
    wishart = Wishart(torch.as_tensor(dof).double(), precision_matrix=scatter)
    return (normal.log_prob(mean) + wishart.log_prob(precision)).sum(1)


def get_prior(d):
    dof = d + normal_wishart.PRIOR_EXTRA_DOF
    return normal_wishart.PRIOR_MEAN_COUNT, torch.zeros(3 // d, d).double(), dof, dof * torch.eye(d).double()


@pytest.mark.parametrize("full", [False, True])
def test_the_posterior_is_proportional_to_prior_times_likelihood(full):
    model, points = fit_gaussian(full, bayesian=True)
    mean, precision = (parameter[:20] for parameter in draw_parameters(model.compute_posterior()))
    observed = points.view(12, 1, -1, model.block_size)
    likelihood = MultivariateNormal(mean, precision_matrix=precision).log_prob(observed).sum((0, 2))
    posterior = compute_log_density(mean, precision, *(parameter[0] for parameter in model.compute_posterior()))
    assert (posterior - likelihood - compute_log_density(mean, precision, *get_prior(model.block_size))).std() < 1e-8


@pytest.mark.parametrize("full", [False, True])
def test_expected_log_likelihood_of_an_uncertain_frame(full):
    model, _ = fit_gaussian(full, bayesian=True)
    mean, precision = draw_parameters(model.compute_posterior())
    centre, variance = torch.tensor([[0.5, -1, 2], [0.3, 0.1, 0.6]]).double()[:, None]
    x = (centre + variance.sqrt() * torch.randn(DRAWS, 3)).view_as(mean)
    draws = MultivariateNormal(mean, precision_matrix=precision).log_prob(x).sum(1)
    assert_mean_close(
        draws, model.compute_sufficient_statistics(centre, variance)[0] @ model.compute_natural_parameters()[0]
    )


@pytest.mark.parametrize("full", [False, True])
def test_kl_of_the_gaussians(full):
    model, _ = fit_gaussian(full, bayesian=True)
    samples = draw_parameters(model.compute_posterior())
    posterior = compute_log_density(*samples, *(parameter[0] for parameter in model.compute_posterior()))
    assert_mean_close(posterior - compute_log_density(*samples, *get_prior(model.block_size)), model.compute_kl())
    assert GaussianEmissions(2, 3, full, True).compute_kl().abs() < 1e-9


@pytest.mark.parametrize("full", [False, True])
def test_maximum_likelihood_gives_the_sample_moments(full):
    model, points = fit_gaussian(full, bayesian=False)
    covariance = points.T.cov(correction=0) * (1 if full else torch.eye(3))
    covariance += normal_wishart.VARIANCE_FLOOR * torch.eye(3)
    expected = MultivariateNormal(points.mean(0), covariance).log_prob(points)
    np.testing.assert_allclose(
        model.compute_sufficient_statistics(points) @ model.compute_natural_parameters()[0], expected, rtol=1e-4
    )


def test_expected_log_weights_and_kl_of_a_dirichlet():
    torch.manual_seed(0)
    model = DirichletCategorical((3,), 0.5, bayesian=True)
    model.statistics[:] = torch.tensor([4, 0, 1.5])
    posterior = Dirichlet(model.statistics + 0.5)
    samples = posterior.sample((DRAWS,))
    for draws, value in zip(samples.log().T, model.compute_log_weights(), strict=True):
        assert_mean_close(draws, value)
    assert_mean_close(
        posterior.log_prob(samples) - Dirichlet(torch.full((3,), 0.5).double()).log_prob(samples), model.compute_kl()
    )
