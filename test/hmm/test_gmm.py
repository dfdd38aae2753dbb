"""Mixture likelihoods against scipy, and estimation against known parameters."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm

from recrep.hmm.gmm import compute_log_likelihoods, create_gmms, estimate_gmms, select_pdf


def test_log_likelihoods_match_scipy():
    rng = np.random.default_rng(0)
    weights = np.array([1, 0.2, 0.3, 0.5, 0.9, 0.1])
    means = rng.normal(size=(6, 4))
    variances = rng.uniform(0.3, 2, (6, 4))
    features = rng.normal(0, 3, (50, 4)).astype(np.float32)
    densities = norm.logpdf(features[:, None], means, np.sqrt(variances)).sum(axis=2) + np.log(weights)
    expected = np.column_stack([logsumexp(columns, axis=1) for columns in np.split(densities, [1, 4], axis=1)])
    gmms = create_gmms(np.array([1, 3, 2]), weights, means, variances)
    np.testing.assert_allclose(compute_log_likelihoods(gmms, features), expected, atol=1e-3)
    assert compute_log_likelihoods(gmms, features[:0]).shape == (0, 3)


def test_estimation_recovers_a_mixture_and_handles_pdfs_with_few_frames():
    rng = np.random.default_rng(0)
    centers = np.repeat([[-3.0, -3], [3, 3]], [1000, 3000], axis=0)
    features = np.vstack([centers + rng.normal(size=centers.shape), [[1, 1]]]).astype(np.float32)
    pdfs = np.repeat(np.array([0, 2], np.int32), [4000, 1])
    gmms = estimate_gmms(features, pdfs, num_pdfs=3, num_gaussians=2)
    assert gmms.offsets.tolist() == [0, 2, 3, 4]
    mixture = select_pdf(gmms, 0)
    order = np.argsort(mixture.weights)
    np.testing.assert_allclose(mixture.weights[order], [0.25, 0.75], atol=0.01)
    np.testing.assert_allclose(mixture.means[order], [[-3, -3], [3, 3]], atol=0.1)
    np.testing.assert_allclose(mixture.precisions, 1, atol=0.15)
    np.testing.assert_allclose(select_pdf(gmms, 1).means[0], features.mean(axis=0), atol=1e-3)
    assert (select_pdf(gmms, 2).precisions < 1).all()
