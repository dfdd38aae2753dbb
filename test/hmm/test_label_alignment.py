from itertools import groupby, product

import numpy as np
import pytest

from recrep.hmm.label_alignment import align_labels


@pytest.mark.parametrize("seed", range(5))
def test_the_alignment_is_the_best_of_all_paths(seed):
    scores = np.random.default_rng(seed).normal(size=(9, 10)).astype(np.float32)
    best = -np.inf
    for first, *pauses in product([[1, 2, 3], [7, 8, 9]], *[[[], [0]]] * 3):
        states = [*pauses[0], *first, *pauses[1], 4, 5, 6, *pauses[2]]
        for moves in product([0, 1], repeat=8):
            if sum(moves) == len(states) - 1:
                best = max(best, scores[range(9), np.array(states)[np.cumsum([0, *moves])]].sum())
    alignment = align_labels([[[1], [3]], [[2]]], scores)
    assert scores[range(9), alignment.labels].sum() == pytest.approx(best)
    assert [index for index, _ in groupby(alignment.word_indices) if index >= 0] == [0, 1]
    assert align_labels([[[1], [3]], [[2]]], scores[:5]) is None
