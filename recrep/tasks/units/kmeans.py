"""k-means clustering, initialised with torch's global generator."""

import torch
from torch import Tensor

from recrep.tasks.units.frames import map_blocks, sample_rows


def assign_clusters(points: Tensor, centres: Tensor) -> Tensor:
    """Return the index (N,) of the nearest of `centres` (K, D) for each of `points` (N, D)."""
    half_norms = centres.square().sum(1) / 2
    return map_blocks(lambda block: torch.addmm(half_norms, block, centres.T, alpha=-1).argmin(1), points)


def fit_kmeans(points: Tensor, num_clusters: int, num_iterations: int = 15) -> Tensor:
    """Return min(`num_clusters`, N) centres (K, D) for `points` (N, D), after `num_iterations` of Lloyd's algorithm."""
    centres = sample_rows(points, num_clusters)
    for _ in range(num_iterations):
        assignments = assign_clusters(points, centres)
        sizes = assignments.bincount(minlength=len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, assignments, points)
        centres = torch.where(sizes > 0, sums / sizes, centres)
    return centres
