"""Search for a spoken example, by subsequence dynamic time warping (DTW) of its vectors against those of the index."""

from itertools import pairwise
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from recrep.keyword_search.matches import Matches, list_candidates, select_matches
from recrep.types import FloatArray, IntArray

VECTOR_SCALE = 127  # The length of a stored int8 vector.
CONFIDENT_SCORE = 3.5  # Standard deviations.
_BLOCK_STEPS = 20_000


def normalize_rows(values: FloatArray) -> FloatArray:
    """Return the rows of `values` (N, D) with unit length, as float32."""
    normalized: FloatArray = values / np.linalg.norm(values, axis=1, keepdims=True).clip(min=1e-10)
    return normalized.astype(np.float32, copy=False)


def quantize_vectors(values: FloatArray) -> NDArray[np.int8]:
    """Return the rows of `values` (N, D) as an index stores them."""
    return np.rint(VECTOR_SCALE * normalize_rows(values)).astype(np.int8)


def find_example(example: FloatArray, vectors: NDArray[Any], offsets: IntArray) -> Matches:
    """Return the matches of `example` (num_example_steps, D) in `vectors` (num_steps, D), best first.

    `offsets` are the utterance boundaries. A score counts standard deviations above the mean of all candidates.
    """
    candidates = match_example(normalize_rows(example), vectors, offsets)
    if len(candidates.scores):
        scores = (candidates.scores - candidates.scores.mean()) / max(candidates.scores.std(), 1e-6)
        candidates = candidates._replace(scores=scores)
    return select_matches(candidates, CONFIDENT_SCORE)


def match_example(example: FloatArray, vectors: NDArray[Any], offsets: IntArray) -> Matches:
    """Return the local optima of the mean cosine between the unit rows of `example` and the steps they align with."""
    costs = np.empty(len(vectors), np.float32)
    starts = np.empty(len(vectors), np.int64)
    # Blocks consist of whole utterances.
    first_utterances = np.unique(np.searchsorted(offsets, [*range(0, len(vectors), _BLOCK_STEPS), len(vectors)]))
    for first_utterance, end_utterance in pairwise(first_utterances):
        block_offsets = offsets[first_utterance : end_utterance + 1]
        block = slice(block_offsets[0], block_offsets[-1])
        distances = vectors[block].astype(np.float32) @ (example.T / -VECTOR_SCALE)
        costs[block], block_starts = align_subsequences(distances, block_offsets - block.start)
        starts[block] = block_starts + block.start
    return list_candidates(costs, starts)


@njit(cache=True, nogil=True)
def align_subsequences(distances: FloatArray, offsets: IntArray) -> tuple[FloatArray, IntArray]:
    """Return the mean distance (num_steps,) of the best alignment that ends at each step, and its first step.

    `distances` has the shape (num_steps, num_example_steps). An alignment matches one example step with one step, two
    example steps with one step, or one example step with two steps at the mean of their distances. So every example
    step has the weight 1, and the tempo differs by a factor of 2 at most. No alignment crosses one of `offsets`.
    """
    num_steps, length = distances.shape
    best_costs = np.empty(num_steps, np.float32)
    best_starts = np.empty(num_steps, np.int64)
    # The rows are a ring buffer of three steps. Column i holds the alignments of the first i example steps.
    costs = np.empty((3, length + 1), np.float32)
    starts = np.zeros((3, length + 1), np.int64)
    for utterance in range(len(offsets) - 1):
        costs[:] = np.inf
        for step in range(offsets[utterance], offsets[utterance + 1]):
            current = step % 3
            previous = (step + 2) % 3
            earlier = (step + 1) % 3
            costs[previous, 0] = 0
            starts[previous, 0] = step
            for i in range(length):
                distance = distances[step, i]
                cost = costs[previous, i] + distance
                start = starts[previous, i]
                slower_cost = costs[earlier, i] + np.float32(0.5) * (distance + distances[step - 1, i])
                if slower_cost < cost:
                    cost = slower_cost
                    start = starts[earlier, i]
                if i > 0 and costs[previous, i - 1] + distances[step, i - 1] + distance < cost:
                    cost = costs[previous, i - 1] + distances[step, i - 1] + distance
                    start = starts[previous, i - 1]
                costs[current, i + 1] = cost
                starts[current, i + 1] = start
            best_costs[step] = costs[current, length] / length
            best_starts[step] = starts[current, length]
    return best_costs, best_starts
