"""Decision trees that tie triphone states, with questions found by clustering the phones."""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage

from recrep.hmm.gmm import accumulate_moments, sum_by_label
from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE, StateTying
from recrep.types import BoolArray, FloatArray, IntArray

MIN_LEAF_FRAMES = 50
_MAX_QUESTIONS = 256
_VARIANCE_FLOOR = 0.01  # A fraction of the global variance.


class _Leaf(NamedTuple):
    """A leaf with its best split. Leaves sort by decreasing gain, then by `slot`."""

    negative_gain: float
    slot: int  # The index of the leaf's node reference.
    context: int
    question: int
    rows: IntArray  # The triphone states that reach the leaf.


def find_questions(phone_moments: FloatArray) -> BoolArray:
    """Return phone sets, shape (num_questions, num_phones), from Ward clusterings of the phones.

    `phone_moments` has shape (num_phones, STATES_PER_PHONE, 1 + 2 D). Each state index gives one
    clustering, because a neighbor depends mostly on the adjacent state of a phone.
    """
    num_phones = len(phone_moments)
    dim = phone_moments.shape[2] // 2
    counts = phone_moments[:, :, 0].sum(axis=1)
    is_seen = counts > 0
    is_seen[SILENCE_PHONE] = True
    singletons = np.eye(num_phones, dtype=np.bool_)[is_seen]
    if len(singletons) < 2:
        return singletons
    phone_sets = list(singletons)
    std = np.sqrt(_compute_variances(phone_moments.sum(axis=(0, 1)), 1e-10))
    for state in range(STATES_PER_PHONE):
        moments = phone_moments[is_seen, state]
        means = moments[:, 1 : 1 + dim] / np.maximum(moments[:, :1], 1)
        clusters = list(singletons)
        for first, second in linkage(means / std, "ward")[:-1, :2].astype(int):
            clusters.append(clusters[first] | clusters[second])
            phone_sets.append(clusters[-1])
    questions = np.unique(phone_sets, axis=0)
    # In a large inventory, most sets cover too few frames to split any leaf.
    covered = np.array([counts[question].sum() for question in questions])
    balance = np.minimum(covered, counts.sum() - covered)
    return questions[np.argsort(-balance, kind="stable")[:_MAX_QUESTIONS]]


def build_state_tying(
    features: FloatArray, triphone_states: IntArray, num_phones: int, max_pdfs: int
) -> tuple[StateTying, IntArray]:
    """Grow the trees by the greedy splits that most raise the likelihood under one Gaussian per leaf.

    Args:
        features: Frames, shape (T, D).
        triphone_states: The row (left, phone, right, state) of each frame, shape (T, 4).
        num_phones: The size of the inventory, including silence and phones without frames.
        max_pdfs: The number of leaves at which splitting stops. Every state of every phone has at least one.

    Returns:
        The tying, in which silence has the first STATES_PER_PHONE pdfs, and the pdf of each frame.
    """
    shape = (num_phones, num_phones, num_phones, STATES_PER_PHONE)
    keys, frame_rows = np.unique(np.ravel_multi_index(tuple(triphone_states.T), shape), return_inverse=True)
    left, phones, right, states = np.unravel_index(keys, shape)
    contexts = np.stack([left, right])  # Indexed by LEFT_CONTEXT and RIGHT_CONTEXT.
    moments = accumulate_moments(features, frame_rows, len(keys))
    row_slots = phones * STATES_PER_PHONE + states
    num_roots = num_phones * STATES_PER_PHONE
    root_moments = sum_by_label(moments, row_slots, num_roots)
    questions = find_questions(root_moments.reshape(num_phones, STATES_PER_PHONE, -1))
    floor = _VARIANCE_FLOOR * _compute_variances(moments.sum(axis=0), 1e-10)
    heap: list[_Leaf] = []

    def add_leaf(slot: int, rows: IntArray) -> None:
        row_slots[rows] = slot
        if moments[rows, 0].sum() < 2 * MIN_LEAF_FRAMES:
            return
        gains = [_compute_gains(moments[rows], questions[:, neighbors[rows]], floor) for neighbors in contexts]
        context, question = divmod(int(np.argmax(gains)), len(questions))
        if gains[context][question] > 0:
            heapq.heappush(heap, _Leaf(-gains[context][question], slot, context, question, rows))

    for slot in np.unique(row_slots[phones != SILENCE_PHONE]):
        add_leaf(int(slot), np.flatnonzero(row_slots == slot))
    # The slots are the roots, followed by the answers no and yes of each split.
    splits: list[_Leaf] = []
    while heap and num_roots + len(splits) < max_pdfs:
        leaf = heapq.heappop(heap)
        answers = questions[leaf.question, contexts[leaf.context, leaf.rows]]
        add_leaf(num_roots + 2 * len(splits), leaf.rows[~answers])
        add_leaf(num_roots + 2 * len(splits) + 1, leaf.rows[answers])
        splits.append(leaf)

    is_leaf = np.ones(num_roots + 2 * len(splits), dtype=np.bool_)
    split_slots = [leaf.slot for leaf in splits]
    is_leaf[split_slots] = False
    references = -np.cumsum(is_leaf, dtype=np.int32)
    references[split_slots] = np.arange(len(splits))
    nodes = np.empty((len(splits), 4), dtype=np.int32)
    nodes[:, 0] = [leaf.context for leaf in splits]
    nodes[:, 1] = [leaf.question for leaf in splits]
    nodes[:, 2:] = references[num_roots:].reshape(-1, 2)
    roots = references[:num_roots].reshape(num_phones, STATES_PER_PHONE).copy()
    tying = StateTying(roots, nodes, questions, int(is_leaf.sum()))
    return tying, -1 - references[row_slots[frame_rows]]


def _compute_variances(moments: FloatArray, floor: FloatArray | float) -> FloatArray:
    means, mean_squares = np.split(moments[..., 1:] / np.maximum(moments[..., :1], 1), 2, axis=-1)
    return np.maximum(mean_squares - means**2, floor)


def _compute_gains(moments: FloatArray, answers: BoolArray, floor: FloatArray) -> FloatArray:
    """Return the log-likelihood gain of each row of `answers`, or 0 where a child has too few frames."""

    def compute_log_likelihood(sums: FloatArray) -> FloatArray:
        return -0.5 * sums[..., 0] * np.log(_compute_variances(sums, floor)).sum(axis=-1)

    total = moments.sum(axis=0)
    yes = answers.astype(np.float64) @ moments
    no = total - yes
    gains = compute_log_likelihood(yes) + compute_log_likelihood(no) - compute_log_likelihood(total)
    return np.where(np.minimum(yes[:, 0], no[:, 0]) >= MIN_LEAF_FRAMES, gains, 0)
