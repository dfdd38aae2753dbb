"""Linear feature transforms: dimension reduction, splicing, LDA, MLLT and fMLLR.

An affine transform is a matrix of shape (output_dim, input_dim + 1), whose last column is the offset.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import eigh

from recrep.hmm.gmm import (
    DiagonalGmms,
    compute_posteriors,
    expand_features,
    group_by_label,
    iterate_blocks,
    sum_by_label,
)
from recrep.types import FloatArray, IntArray

NUM_CEPSTRA = 13
_MAX_REDUCED_DIM = 20
_AUTOCOVARIANCE_LAG = 3  # In frames; the analysis windows of frames this far apart do not overlap.


def create_identity_transform(dim: int) -> FloatArray:
    """Return the affine transform that leaves `dim` columns unchanged."""
    return np.eye(dim, dim + 1, dtype=np.float32)


def apply_transform(features: FloatArray, transform: FloatArray) -> FloatArray:
    """Return `features` (T, input_dim) under the affine `transform`, as float32 (T, output_dim)."""
    return (features @ transform[:, :-1].T + transform[:, -1]).astype(np.float32, copy=False)


def _create_centered_transform(matrix: FloatArray, mean: FloatArray) -> FloatArray:
    return np.column_stack([matrix, -matrix @ mean]).astype(np.float32)


def splice_frames(features: FloatArray, radius: int) -> FloatArray:
    """Concatenate each frame with `radius` frames on each side, repeating the first and the last."""
    num_frames, dim = features.shape
    indices = np.arange(num_frames)[:, None] + np.arange(-radius, radius + 1)
    return features[indices.clip(0, num_frames - 1)].reshape(num_frames, (2 * radius + 1) * dim)


def estimate_reduction(utterances: Sequence[FloatArray]) -> FloatArray:
    """Return an affine transform of any features to a few standardized columns that resemble cepstra.

    Up to NUM_CEPSTRA columns are only standardized. More are projected on the leading eigenvectors of their
    autocovariance. Unlike principal components, these are also informative for variance-normalized cepstra.
    """
    frames = np.concatenate(utterances, dtype=np.float64)
    mean = frames.mean(axis=0)
    frames -= mean
    std = frames.std(axis=0)
    matrix = np.diag(1 / np.maximum(std, 1e-10))
    if len(matrix) > NUM_CEPSTRA:
        frames /= np.maximum(std, 1e-10)
        autocovariance = frames[_AUTOCOVARIANCE_LAG:].T @ frames[:-_AUTOCOVARIANCE_LAG]
        axes = eigh(autocovariance + autocovariance.T)[1][:, ::-1][:, :_MAX_REDUCED_DIM]
        matrix = (axes / np.maximum((frames @ axes).std(axis=0), 1e-3)).T @ matrix
    matrix[:, std < 1e-10] = 0
    return _create_centered_transform(matrix, mean)


def estimate_lda(batches: Iterable[tuple[FloatArray, IntArray]], num_classes: int, output_dim: int) -> FloatArray:
    """Return the affine LDA transform for `batches` of frames (T, D) and their classes (T,).

    The output has zero mean, unit covariance within classes, and at most `output_dim` columns,
    in order of decreasing variance between classes.
    """
    counts = np.zeros(num_classes)
    sums: FloatArray = np.zeros((1, 1))
    scatter: FloatArray = np.zeros((1, 1))
    for features, labels in batches:
        frames = features.astype(np.float64)
        counts += np.bincount(labels, minlength=num_classes)
        sums = sums + sum_by_label(frames, labels, num_classes)
        scatter = scatter + frames.T @ frames
    mean = sums.sum(axis=0) / counts.sum()
    class_scatter = sums.T @ (sums / np.maximum(counts, 1)[:, None])
    between = class_scatter / counts.sum() - np.outer(mean, mean)
    within = (scatter - class_scatter) / counts.sum()
    # Spliced features are linearly dependent if the input has deltas or constant columns.
    within += (1e-4 * within.diagonal().mean() + 1e-10) * np.eye(len(within))
    axes = eigh(between, within)[1][:, ::-1][:, :output_dim]
    return _create_centered_transform(axes.T, mean)


def estimate_mllt(features: FloatArray, labels: IntArray, num_classes: int, num_iterations: int = 20) -> FloatArray:
    """Return the square matrix under which one diagonal Gaussian per class fits `features` (T, D) best.

    This is the semi-tied covariance estimate of Gales (1999). Its rows have unit variance within classes.
    """
    dim = features.shape[1]
    groups = [indices for indices in group_by_label(labels, num_classes) if len(indices) > dim]
    matrix = np.eye(dim)
    if not groups:
        return matrix
    counts = np.array([len(indices) for indices in groups])
    covariances = np.array([np.cov(features[indices].T, bias=True).reshape(dim, dim) for indices in groups])
    covariances += 1e-2 * np.eye(dim)
    for _ in range(num_iterations):
        variances = ((matrix @ covariances) * matrix).sum(axis=2)
        quadratic = np.tensordot(counts[:, None] / variances, covariances, axes=(0, 0))
        _update_rows(matrix, np.linalg.inv(matrix), np.linalg.inv(quadratic), np.zeros((dim, dim)), counts.sum(), 1)
    pooled = np.average(covariances, axis=0, weights=counts)
    return matrix / np.sqrt(((matrix @ pooled) * matrix).sum(axis=1, keepdims=True))


class FmllrStats(NamedTuple):
    """Statistics of the fMLLR objective `num_frames log|A| + Σ_i (w_i · linear_i - w_i quadratic_i w_i / 2)`.

    The w_i are the rows of the transform (A, b). `linear` has shape (D, D + 1), `quadratic` (D, D + 1, D + 1).
    """

    num_frames: float
    linear: FloatArray
    quadratic: FloatArray


def _collect_fmllr_stats(features: FloatArray, targets: FloatArray) -> FmllrStats:
    """Sum over frames. `targets` (T, 1 + 2 D) holds the posterior-weighted sums of `_compute_targets`."""
    dim = features.shape[1]
    extended = np.column_stack([features, np.ones(len(features), features.dtype)])
    rows, columns = np.triu_indices(dim + 1)
    triangles = np.zeros((dim, len(rows)))
    for start in range(0, len(features), 256):
        block = np.ascontiguousarray(extended[start : start + 256].T)
        triangles += targets[start : start + 256, 1 + dim :].T @ (block[rows] * block[columns]).T
    quadratic = np.empty((dim, dim + 1, dim + 1))
    quadratic[:, rows, columns] = triangles
    quadratic[:, columns, rows] = triangles
    linear = targets[:, 1 : 1 + dim].T.astype(np.float64) @ extended
    return FmllrStats(float(targets[:, 0].sum()), linear, quadratic)


def _compute_targets(gmms: DiagonalGmms, pdf_weights: FloatArray) -> FloatArray:
    """Return (1, mean × precision, precision) for each Gaussian, times the weight of its pdf."""
    targets = np.column_stack([np.ones_like(gmms.weights), gmms.means * gmms.precisions, gmms.precisions])
    return targets * np.repeat(pdf_weights, np.diff(gmms.offsets))[:, None].astype(np.float32)


def accumulate_fmllr_stats(
    gmms: DiagonalGmms, pdf_weights: FloatArray, features: FloatArray, transform: FloatArray, pdfs: IntArray | None
) -> FmllrStats:
    """Return the fMLLR statistics of one speaker.

    Args:
        gmms: The mixtures to adapt to.
        pdf_weights: The weight of a frame of each pdf, shape (num_pdfs,).
        features: The speaker's frames before adaptation, shape (T, D).
        transform: The current estimate, under which the Gaussian posteriors are computed.
        pdfs: The pdf of each frame. If None, all Gaussians compete for each frame.
    """
    adapted = apply_transform(features, transform)
    gaussian_targets = _compute_targets(gmms, pdf_weights)
    targets = np.zeros((len(features), gaussian_targets.shape[1]), np.float32)
    if pdfs is None:
        for block in iterate_blocks(gmms, len(features)):
            targets[block] = compute_posteriors(gmms, expand_features(adapted[block])).T @ gaussian_targets
    else:
        _mix_aligned_targets(gmms, adapted, pdfs, gaussian_targets, targets)
    return _collect_fmllr_stats(features, targets)


@njit(cache=True, nogil=True, fastmath=True)
def _mix_aligned_targets(
    gmms: DiagonalGmms, features: FloatArray, pdfs: IntArray, gaussian_targets: FloatArray, targets: FloatArray
) -> None:
    """Add to `targets` the mean of `gaussian_targets` under the posteriors within each frame's pdf."""
    scores = np.empty(len(gmms.weights))
    for frame in range(len(features)):
        start = gmms.offsets[pdfs[frame]]
        size = gmms.offsets[pdfs[frame] + 1] - start
        best = -1e30
        for index in range(size):
            distance = np.float32(0)
            for column in range(features.shape[1]):
                difference = features[frame, column] - gmms.means[start + index, column]
                distance += difference * difference * gmms.precisions[start + index, column]
            scores[index] = gmms.log_peaks[start + index] - 0.5 * distance
            best = max(best, scores[index])
        total = 0.0
        for index in range(size):
            scores[index] = np.exp(scores[index] - best)
            total += scores[index]
        for index in range(size):
            posterior = np.float32(scores[index] / total)
            if posterior > 1e-6:
                for column in range(targets.shape[1]):
                    targets[frame, column] += posterior * gaussian_targets[start + index, column]


def compute_fmllr_prior(gmms: DiagonalGmms, pdf_weights: FloatArray, num_frames: float) -> FmllrStats:
    """Return the expected statistics of `num_frames` frames drawn from `gmms`, whose optimum is the identity."""
    targets = _compute_targets(gmms, pdf_weights) * gmms.weights[:, None]
    targets *= num_frames / targets[:, 0].sum()
    stats = _collect_fmllr_stats(gmms.means, targets)
    dim = gmms.means.shape[1]
    diagonal = np.arange(dim)
    stats.quadratic[:, diagonal, diagonal] += targets[:, 1 + dim :].T @ (1 / gmms.precisions)
    return stats


def estimate_fmllr(stats: Sequence[FmllrStats], initial: FloatArray, num_iterations: int = 20) -> FloatArray:
    """Return the affine transform that maximizes the summed objective of `stats`, starting from `initial`."""
    count = sum(part.num_frames for part in stats)
    linear = np.sum([part.linear for part in stats], axis=0)
    quadratic = np.sum([part.quadratic for part in stats], axis=0)
    transform = initial.astype(np.float64)
    _update_rows(transform, np.linalg.inv(transform[:, :-1]), np.linalg.inv(quadratic), linear, count, num_iterations)
    return transform.astype(np.float32)


@njit(cache=True, nogil=True, fastmath=True)
def _update_rows(
    transform: FloatArray,
    inverse: FloatArray,
    inverse_quadratic: FloatArray,
    linear: FloatArray,
    count: float,
    num_iterations: int,
) -> None:
    """Maximize the fMLLR objective over one row of `transform` at a time, in place (Gales, 1998).

    `inverse` is the inverse of the square part of `transform`, and is kept so by rank-one updates.
    """
    dim, width = transform.shape
    cofactors = np.zeros(width)  # Up to the determinant; the offset has none.
    direction = np.empty(width)
    base = np.empty(width)
    projected = np.empty(dim)
    for _ in range(num_iterations):
        for row in range(dim):
            for index in range(dim):
                cofactors[index] = inverse[index, row]
                projected[index] = 0
            for index in range(width):
                direction[index] = _dot(inverse_quadratic[row, index], cofactors)
                base[index] = _dot(inverse_quadratic[row, index], linear[row])
            # The step solves a step² + b step = count. The root with the sign of b has the higher objective.
            a = _dot(direction, cofactors)
            b = _dot(base, cofactors)
            step = (np.copysign(np.sqrt(b * b + 4 * a * count), b) - b) / (2 * a)
            for index in range(width):
                change = base[index] + step * direction[index] - transform[row, index]
                transform[row, index] += change
                if index < dim:
                    for column in range(dim):
                        projected[column] += change * inverse[index, column]
            for index in range(dim):
                factor = cofactors[index] / (1 + projected[row])
                for column in range(dim):
                    inverse[index, column] -= factor * projected[column]


@njit(cache=True, nogil=True, fastmath=True)
def _dot(first: FloatArray, second: FloatArray) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total
