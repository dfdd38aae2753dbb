"""Gaussian mixtures with diagonal covariances, one for each pdf of an HMM."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csc_array

from recrep.types import FloatArray, IntArray

# `map`, or an equivalent that runs in threads and preserves the order.
MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_MIN_GAUSSIAN_FRAMES = 20
_OCCUPANCY_POWER = 0.4  # A mixture's size grows as this power of its frame count.
_VARIANCE_PRIOR_FRAMES = 10.0
_VARIANCE_FLOOR = 0.02  # A fraction of the pooled variance within pdfs.
_EM_ITERATIONS = 3  # After each round of splits.
_BLOCK_ELEMENTS = 1 << 19


class DiagonalGmms(NamedTuple):
    """Mixtures in flat arrays that numba takes. The float arrays are float32.

    Attributes:
        offsets: Pdf p has the Gaussians `offsets[p]:offsets[p + 1]`; shape (num_pdfs + 1,).
        weights: Mixture weights, shape (G,).
        means: Shape (G, D).
        precisions: Inverse variances, shape (G, D).
        log_peaks: The log of each weighted density at its mean, shape (G,).
    """

    offsets: IntArray
    weights: FloatArray
    means: FloatArray
    precisions: FloatArray
    log_peaks: FloatArray


def create_gmms(sizes: IntArray, weights: FloatArray, means: FloatArray, variances: FloatArray) -> DiagonalGmms:
    """Return mixtures of `sizes[p]` consecutive Gaussians for each pdf p."""
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    log_peaks = np.log(weights) - 0.5 * np.log(2 * np.pi * variances).sum(axis=1)
    arrays = [np.ascontiguousarray(array, np.float32) for array in (weights, means, 1 / variances, log_peaks)]
    return DiagonalGmms(offsets, *arrays)


def select_pdf(gmms: DiagonalGmms, pdf: int) -> DiagonalGmms:
    """Return the single mixture of `pdf`."""
    start, stop = gmms.offsets[pdf : pdf + 2]
    return DiagonalGmms(np.array([0, stop - start]), *(array[start:stop] for array in gmms[1:]))


def expand_features(features: FloatArray) -> FloatArray:
    """Return the sufficient statistics (1, x, x²) of each frame, shape (T, 1 + 2 D)."""
    return np.hstack([np.ones((len(features), 1), features.dtype), features, features**2])


def sum_by_label(values: FloatArray, labels: IntArray, num_labels: int) -> FloatArray:
    """Return the float64 sum of the rows of `values` for each label, shape (num_labels, D)."""
    count = len(labels)
    return csc_array((np.ones(count), labels, np.arange(count + 1)), shape=(num_labels, count)) @ values


@njit(cache=True, nogil=True)
def accumulate_moments(features: FloatArray, labels: IntArray, num_labels: int) -> FloatArray:
    """Return the count, sum and sum of squares of the frames of each label, shape (num_labels, 1 + 2 D)."""
    dim = features.shape[1]
    moments = np.zeros((num_labels, 1 + 2 * dim))
    for frame in range(len(features)):
        row = moments[labels[frame]]
        row[0] += 1
        for column in range(dim):
            value = np.float64(features[frame, column])
            row[1 + column] += value
            row[1 + dim + column] += value * value
    return moments


def group_by_label(labels: IntArray, num_labels: int) -> list[IntArray]:
    """Return the increasing indices at which each label occurs in `labels`."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels, minlength=num_labels))[:-1])


def _compute_natural_parameters(gmms: DiagonalGmms) -> FloatArray:
    """Return the matrix (G, 1 + 2 D) that maps expanded features to weighted log densities."""
    linear = gmms.means * gmms.precisions
    constant = gmms.log_peaks - 0.5 * (linear * gmms.means).sum(axis=1)
    return np.hstack([constant[:, None], linear, -0.5 * gmms.precisions])


def iterate_blocks(gmms: DiagonalGmms, num_frames: int) -> Iterator[slice]:
    """Yield frame ranges that are short enough to hold a score for each frame and Gaussian."""
    block_size = max(64, _BLOCK_ELEMENTS // len(gmms.weights))
    for start in range(0, num_frames, block_size):
        yield slice(start, start + block_size)


def compute_log_likelihoods(gmms: DiagonalGmms, features: FloatArray) -> FloatArray:
    """Return the log-likelihood of each frame of `features` (T, D) under each pdf, shape (T, num_pdfs)."""
    parameters = _compute_natural_parameters(gmms)
    log_likelihoods = np.empty((len(features), len(gmms.offsets) - 1), np.float32)
    for block in iterate_blocks(gmms, len(features)):
        scores = parameters @ expand_features(features[block]).T
        maxima = _subtract_maxima(scores, gmms.offsets)
        sums = _sum_mixtures(np.exp(scores, out=scores), gmms.offsets)
        log_likelihoods[block] = (maxima + np.log(sums)).T
    return log_likelihoods


@njit(cache=True, nogil=True, fastmath=True)
def _subtract_maxima(scores: FloatArray, offsets: IntArray) -> FloatArray:
    """Subtract each mixture's maximum from `scores` (G, T) in place, and return the maxima (num_pdfs, T)."""
    maxima = np.full((len(offsets) - 1, scores.shape[1]), -1e30, scores.dtype)
    for pdf in range(len(maxima)):
        maximum = maxima[pdf]
        for row in scores[offsets[pdf] : offsets[pdf + 1]]:
            for frame in range(len(row)):
                maximum[frame] = max(maximum[frame], row[frame])
        for row in scores[offsets[pdf] : offsets[pdf + 1]]:
            for frame in range(len(row)):
                # The bound keeps the exponentials out of the slow denormal range.
                row[frame] = max(row[frame] - maximum[frame], np.float32(-40))
    return maxima


@njit(cache=True, nogil=True, fastmath=True)
def _sum_mixtures(values: FloatArray, offsets: IntArray) -> FloatArray:
    sums = np.zeros((len(offsets) - 1, values.shape[1]), values.dtype)
    for pdf in range(len(sums)):
        total = sums[pdf]
        for row in values[offsets[pdf] : offsets[pdf + 1]]:
            for frame in range(len(row)):
                total[frame] += row[frame]
    return sums


def compute_posteriors(gmms: DiagonalGmms, expanded: FloatArray) -> FloatArray:
    """Return the posteriors (G, T) of all Gaussians as one mixture, given the result of `expand_features`."""
    scores = _compute_natural_parameters(gmms) @ expanded.T
    _subtract_maxima(scores, np.array([0, len(scores)]))
    posteriors = np.exp(scores, out=scores)
    posteriors /= posteriors.sum(axis=0)
    return posteriors


def _compute_pooled_variance(moments: FloatArray) -> FloatArray:
    sums, squares = np.split(moments[:, 1:], 2, axis=1)
    scatter = squares - sums**2 / np.maximum(moments[:, :1], 1e-10)
    return np.maximum(scatter.sum(axis=0) / moments[:, 0].sum(), 1e-6)


def _estimate_parameters(moments: FloatArray, pooled_variance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the means and the variances, which are smoothed towards `pooled_variance`."""
    counts = moments[:, :1]
    dim = len(pooled_variance)
    means = moments[:, 1 : 1 + dim] / counts
    scatter = moments[:, 1 + dim :] - counts * means**2
    variances = (scatter + _VARIANCE_PRIOR_FRAMES * pooled_variance) / (counts + _VARIANCE_PRIOR_FRAMES)
    return means, np.maximum(variances, _VARIANCE_FLOOR * pooled_variance)


def estimate_gaussians(moments: FloatArray, variance_prior_frames: float = 0.0) -> DiagonalGmms:
    """Return one Gaussian for each row of `moments`. A row without frames gets the global mean.

    `variance_prior_frames` is additional weight on the pooled variance; a large value ties the variances.
    """
    pooled_variance = _compute_pooled_variance(moments)
    total = moments.sum(axis=0)
    means, variances = _estimate_parameters(moments + total / total[0], pooled_variance)
    prior_weights = variance_prior_frames / (variance_prior_frames + moments[:, :1] + 1)
    variances += prior_weights * (pooled_variance - variances)
    return create_gmms(np.ones(len(means), np.int64), np.ones(len(means)), means, variances)


def _fit_mixture(features: FloatArray, mixture: DiagonalGmms, size: int, pooled_variance: FloatArray) -> DiagonalGmms:
    """Run EM from `mixture`, and split its heaviest Gaussians until it has at most `size`."""
    expanded = expand_features(features)
    num_rounds = max(1, int(np.ceil(np.log2(size / len(mixture.weights)))))
    for _ in range(num_rounds):
        posteriors = compute_posteriors(mixture, expanded)
        heaviest = np.argsort(-mixture.weights, kind="stable")[: max(0, size - len(mixture.weights))]
        if len(heaviest):
            upper = posteriors[heaviest] * _find_upper_halves(features, mixture, posteriors, heaviest)
            posteriors[heaviest] -= upper
            posteriors = np.vstack([posteriors, upper])
        for iteration in range(_EM_ITERATIONS):
            if iteration:
                posteriors = compute_posteriors(mixture, expanded)
            moments = (posteriors @ expanded).astype(np.float64)
            moments = moments[moments[:, 0] >= min(_MIN_GAUSSIAN_FRAMES / 4, moments[:, 0].max())]
            weights = moments[:, 0] / moments[:, 0].sum()
            mixture = create_gmms(np.array([len(weights)]), weights, *_estimate_parameters(moments, pooled_variance))
    return mixture


def _find_upper_halves(
    features: FloatArray, mixture: DiagonalGmms, posteriors: FloatArray, gaussians: IntArray
) -> FloatArray:
    """Return 1 where a frame lies above a Gaussian's mean along its principal axis, shape (len(gaussians), T).

    Correlated directions are what a diagonal Gaussian fits worst. A few power iterations find them well enough.
    """
    means = mixture.means[gaussians]
    precisions = mixture.precisions[gaussians]
    posteriors = posteriors[gaussians]
    axes = np.sqrt(precisions)
    for _ in range(3):
        projections = posteriors * (axes @ features.T - (axes * means).sum(axis=1, keepdims=True))
        axes = precisions * (projections @ features - projections.sum(axis=1, keepdims=True) * means)
        axes /= np.abs(axes).max(axis=1, keepdims=True) + np.float32(1e-20)
    return (axes @ features.T > (axes * means).sum(axis=1, keepdims=True)).astype(np.float32)


def estimate_gmms(
    features: FloatArray,
    pdfs: IntArray,
    num_pdfs: int,
    num_gaussians: int,
    initial: DiagonalGmms | None = None,
    map_function: MapFunction = map,
) -> DiagonalGmms:
    """Fit a mixture to the frames of each pdf.

    Args:
        features: Float32 frames, shape (T, D).
        pdfs: The pdf of each frame, shape (T,).
        num_pdfs: The number of mixtures.
        num_gaussians: The approximate total size. Each pdf has at least one Gaussian.
        initial: The mixtures to continue from; by default, single Gaussians.
        map_function: Maps over the pdfs.
    """
    moments = accumulate_moments(features, pdfs, num_pdfs)
    pooled_variance = _compute_pooled_variance(moments)
    gaussians = estimate_gaussians(moments)
    shares = moments[:, 0] ** _OCCUPANCY_POWER
    sizes = np.minimum(np.round(num_gaussians * shares / shares.sum()), moments[:, 0] // _MIN_GAUSSIAN_FRAMES)
    frame_indices = group_by_label(pdfs, num_pdfs)

    def fit_pdf(pdf: int) -> DiagonalGmms:
        if sizes[pdf] <= 1:
            return select_pdf(gaussians, pdf)
        mixture = select_pdf(gaussians if initial is None else initial, pdf)
        return _fit_mixture(features[frame_indices[pdf]], mixture, int(sizes[pdf]), pooled_variance)

    mixtures = list(map_function(fit_pdf, range(num_pdfs)))
    offsets = np.cumsum([0] + [len(mixture.weights) for mixture in mixtures])
    _, *fields = zip(*mixtures, strict=True)
    return DiagonalGmms(offsets, *map(np.concatenate, fields))
