"""Selection of non-overlapping matches from the scores of all candidate intervals."""

from typing import NamedTuple

import numpy as np
from numba import njit

from recrep.types import FloatArray, IntArray

NUM_UNCERTAIN_MATCHES = 200  # Kept in addition to the confident matches, however many those are.


class Matches(NamedTuple):
    """Half-open intervals of steps, counted over the whole index, with their scores. Each field has the shape (N,)."""

    starts: IntArray
    ends: IntArray
    scores: FloatArray  # Higher is better.

    def select(self, indices: IntArray | slice) -> "Matches":
        """Return the matches at `indices`."""
        return Matches(self.starts[indices], self.ends[indices], self.scores[indices])


def list_candidates(costs: FloatArray, starts: IntArray) -> Matches:
    """Return the local minima of `costs` (num_steps,) as matches, whose scores are the negated costs.

    `costs[t]` belongs to the best path whose last step is t, or is infinite, and `starts[t]` is that path's first step.
    """
    padded = np.pad(costs, 1, constant_values=np.inf)
    last_steps = np.flatnonzero((costs < padded[:-2]) & (costs <= padded[2:]))
    return Matches(starts[last_steps].astype(np.int64), last_steps + 1, -costs[last_steps])


def select_matches(candidates: Matches, confident_score: float, num_uncertain: int = NUM_UNCERTAIN_MATCHES) -> Matches:
    """Return the `candidates` that overlap no better one, best first.

    All with at least `confident_score` are kept, and the best `num_uncertain` of the others.
    """
    ranked = candidates.select(np.argsort(-candidates.scores, kind="stable"))
    num_confident = int(np.count_nonzero(ranked.scores >= confident_score))
    return ranked.select(_suppress_overlaps(ranked.starts, ranked.ends, num_confident, num_uncertain))


@njit(cache=True, nogil=True)
def _suppress_overlaps(starts: IntArray, ends: IntArray, num_confident: int, num_uncertain: int) -> IntArray:
    """Return the indices of the intervals of which earlier selected ones cover at most a quarter."""
    is_covered = np.zeros(ends.max() if len(ends) else 0, np.bool_)
    selected = np.empty(len(starts), np.int64)
    selected_count = 0
    uncertain_count = 0
    for index in range(len(starts)):
        if index >= num_confident and uncertain_count == num_uncertain:
            break
        interval = is_covered[starts[index] : ends[index]]
        if 4 * interval.sum() <= len(interval):
            interval[:] = True
            selected[selected_count] = index
            selected_count += 1
            uncertain_count += index >= num_confident
    return selected[:selected_count]
