"""Distances between short sequences of vectors, by dynamic time warping."""

import numpy as np
from numba import njit

from recrep.types import FloatArray, IntArray


@njit(cache=True)
def compute_dtw_distances(angles: FloatArray, row_offsets: IntArray, column_offsets: IntArray) -> FloatArray:
    """Return the mean cost along the cheapest warping path for each pair of sequences, as (A, B).

    `angles` holds the frame costs of A concatenated sequences against B. `row_offsets` (A + 1,) and `column_offsets` (B
    + 1,) delimit them.
    """
    distances = np.empty((len(row_offsets) - 1, len(column_offsets) - 1))
    for a in range(len(row_offsets) - 1):
        for b in range(len(column_offsets) - 1):
            block = angles[row_offsets[a] : row_offsets[a + 1], column_offsets[b] : column_offsets[b + 1]]
            width = block.shape[1]
            # Both hold the previous row, and are overwritten from the left with the current one.
            cost = np.full(width + 1, np.inf)
            path_length = np.zeros(width + 1)
            cost[0] = 0
            for i in range(block.shape[0]):
                diagonal = cost[0], path_length[0]
                cost[0] = np.inf
                for j in range(width):
                    above = cost[j + 1], path_length[j + 1]
                    left = cost[j], path_length[j]
                    best = above if above[0] < diagonal[0] else diagonal
                    best = left if left[0] < best[0] else best
                    cost[j + 1] = best[0] + block[i, j]
                    path_length[j + 1] = best[1] + 1
                    diagonal = above
            distances[a, b] = cost[width] / path_length[width]
    return distances
