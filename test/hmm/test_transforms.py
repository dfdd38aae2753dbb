"""LDA, MLLT and fMLLR against closed forms, known transforms and Kaldi."""

import kaldiio
import numpy as np
from helpers import run_kaldi

from recrep.hmm.gmm import compute_log_likelihoods, create_gmms
from recrep.hmm.transforms import (
    accumulate_fmllr_stats,
    apply_transform,
    compute_fmllr_prior,
    create_identity_transform,
    estimate_fmllr,
    estimate_lda,
    estimate_mllt,
    estimate_reduction,
    splice_frames,
)

DIM = 4
IDENTITY = create_identity_transform(DIM)


def generate_speaker(sizes, num_frames=20000):
    """Return mixtures of 8 Gaussians in all, distorted frames, their Gaussians, and the transform that undoes it."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 3, (8, DIM))
    variances = rng.uniform(0.3, 2, (8, DIM))
    labels = rng.integers(8, size=num_frames).astype(np.int32)
    frames = rng.normal(means[labels], np.sqrt(variances[labels]))
    transform = IDENTITY + rng.normal(0, 0.15, IDENTITY.shape)
    features = np.linalg.solve(transform[:, :-1], (frames - transform[:, -1]).T).T.astype(np.float32, order="C")
    return create_gmms(np.array(sizes), np.full(8, len(sizes) / 8), means, variances), features, labels, transform


def test_splicing_repeats_the_edge_frames():
    assert splice_frames(np.array([[1], [2], [3]]), 1).tolist() == [[1, 1, 2], [1, 2, 3], [2, 3, 3]]


def test_reduction_keeps_slow_columns_and_ignores_constant_ones():
    features = np.random.default_rng(0).normal(size=(5000, 30))
    features[:, 17] = np.sin(np.arange(5000) / 10)
    features[:, 3] = 7
    reduced = apply_transform(features, estimate_reduction([features]))
    assert abs(np.corrcoef(reduced[:, 0], features[:, 17])[0, 1]) > 0.99
    assert np.isfinite(reduced).all()


def test_lda_of_two_classes_is_fishers_discriminant():
    _, features, labels, _ = generate_speaker([8])
    first, second = features[labels == 0], features[labels == 1]
    within = len(first) * np.cov(first.T, bias=True) + len(second) * np.cov(second.T, bias=True)
    within /= len(first) + len(second)
    expected = np.linalg.solve(within, first.mean(axis=0) - second.mean(axis=0))
    expected /= np.sqrt(expected @ within @ expected)
    lda = estimate_lda([(first, np.zeros(len(first), int)), (second, np.ones(len(second), int))], 2, 1)
    np.testing.assert_allclose(lda[0, :-1] * np.sign(lda[0, :-1] @ expected), expected, atol=2e-3)
    assert abs(apply_transform(np.vstack([first, second]), lda).mean()) < 1e-3


def test_mllt_decorrelates_every_class():
    _, features, labels, _ = generate_speaker([8])

    def compute_max_correlation(frames):
        return max(np.abs(np.corrcoef(frames[labels == label].T) - np.eye(DIM)).max() for label in range(8))

    assert compute_max_correlation(features) > 0.25
    assert compute_max_correlation(features @ estimate_mllt(features, labels, 8).T) < 0.07


def test_fmllr_recovers_a_known_transform_with_and_without_an_alignment():
    gmms, features, labels, expected = generate_speaker([2, 2, 2, 2])
    for pdfs in (labels // 2, None):
        transform = IDENTITY
        for _ in range(10):
            stats = accumulate_fmllr_stats(gmms, np.ones(4), features, transform, pdfs)
            transform = estimate_fmllr([stats], transform)
        np.testing.assert_allclose(transform, expected, atol=0.04)


def test_fmllr_prior_keeps_the_transform_of_two_frames_near_the_identity():
    gmms, features, labels, other_transform = generate_speaker([1] * 8, num_frames=2)
    prior = compute_fmllr_prior(gmms, np.ones(8), 300)
    np.testing.assert_allclose(estimate_fmllr([prior], other_transform, 200), IDENTITY, atol=1e-3)
    stats = accumulate_fmllr_stats(gmms, np.ones(8), features, IDENTITY, labels)
    np.testing.assert_allclose(estimate_fmllr([stats, prior], IDENTITY), IDENTITY, atol=0.05)


def test_likelihoods_and_fmllr_match_kaldi(tmp_path):
    gmms, features, _, _ = generate_speaker([8], num_frames=2000)

    def format_array(array):
        return "[ " + "\n".join(" ".join(map(str, row)) for row in np.atleast_2d(array)) + " ]"

    model_path = tmp_path / "gmm"
    model_path.write_text(
        f"<DiagGMM> <WEIGHTS> {format_array(gmms.weights)} <MEANS_INVVARS> {format_array(gmms.means * gmms.precisions)}"
        f" <INV_VARS> {format_array(gmms.precisions)} </DiagGMM>\n"
    )
    kaldiio.save_ark(str(tmp_path / "features"), {"utterance": features})

    def run_program(program):
        run_kaldi(program, model_path, f"ark:{tmp_path}/features", f"ark:{tmp_path}/output")
        return dict(kaldiio.load_ark(str(tmp_path / "output")))["utterance"]

    log_likelihoods = compute_log_likelihoods(gmms, features)[:, 0]
    np.testing.assert_allclose(log_likelihoods, run_program("gmm-global-get-frame-likes"), atol=1e-3)
    stats = accumulate_fmllr_stats(gmms, np.ones(1), features, IDENTITY, None)
    np.testing.assert_allclose(estimate_fmllr([stats], IDENTITY, 40), run_program("gmm-global-est-fmllr"), atol=1e-3)
