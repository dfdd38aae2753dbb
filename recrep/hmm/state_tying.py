"""The mapping from context-dependent HMM states to tied output distributions (pdfs)."""

from typing import NamedTuple

import numpy as np
from numba import njit

from recrep.types import BoolArray, IntArray

SILENCE_PHONE = 0
STATES_PER_PHONE = 3
LEFT_CONTEXT = 0
RIGHT_CONTEXT = 1


class StateTying(NamedTuple):
    """One binary decision tree for each state of each phone, in arrays that numba takes.

    A node reference is the index of an internal node if it is nonnegative, and
    `-1 - pdf` for a leaf.

    Attributes:
        roots: Node references, int32 of shape (num_phones, STATES_PER_PHONE).
        nodes: For each internal node, the context that it tests (LEFT_CONTEXT or
            RIGHT_CONTEXT), its row in `questions`, and the node references for the
            answers no and yes; int32 of shape (num_nodes, 4).
        questions: Phone sets, bool of shape (num_questions, num_phones).
        num_pdfs: The number of leaves.
    """

    roots: IntArray
    nodes: IntArray
    questions: BoolArray
    num_pdfs: int


@njit(cache=True, nogil=True)
def get_pdf(tying: StateTying, left: int, phone: int, right: int, state: int) -> int:
    """Return the pdf of `state` of `phone` between the phones `left` and `right`."""
    node = tying.roots[phone, state]
    while node >= 0:
        context = left if tying.nodes[node, 0] == LEFT_CONTEXT else right
        is_member = tying.questions[tying.nodes[node, 1], context]
        node = tying.nodes[node, 3 if is_member else 2]
    return -1 - node


def create_monophone_tying(num_phones: int) -> StateTying:
    """Return the context-independent tying, whose pdf is `phone * STATES_PER_PHONE + state`."""
    num_pdfs = num_phones * STATES_PER_PHONE
    pdfs = np.arange(num_pdfs, dtype=np.int32).reshape(num_phones, STATES_PER_PHONE)
    nodes = np.zeros((0, 4), dtype=np.int32)
    questions = np.zeros((0, num_phones), dtype=np.bool_)
    return StateTying(-1 - pdfs, nodes, questions, num_pdfs)


@njit(cache=True, nogil=True)
def get_state_pdfs(tying: StateTying, triphones: IntArray) -> IntArray:
    """Return the pdfs, shape (N, STATES_PER_PHONE), of the rows (left, phone, right) of `triphones`."""
    pdfs = np.empty((len(triphones), STATES_PER_PHONE), dtype=np.int32)
    for index in range(len(triphones)):
        left, phone, right = triphones[index]
        for state in range(STATES_PER_PHONE):
            pdfs[index, state] = get_pdf(tying, left, phone, right, state)
    return pdfs


def is_valid_tying(tying: StateTying) -> bool:
    """Return whether every lookup in `tying` stays within its arrays and ends at a pdf below `num_pdfs`."""
    roots, nodes, questions, num_pdfs = tying
    if roots.shape[1:] != (STATES_PER_PHONE,) or nodes.shape[1:] != (4,) or questions.shape[1:] != roots.shape[:1]:
        return False
    children = nodes[:, 2:]
    references = np.concatenate([roots.ravel(), children.ravel()])
    return bool(
        ((references >= -num_pdfs) & (references < len(nodes))).all()
        and ((nodes[:, 1] >= 0) & (nodes[:, 1] < len(questions))).all()
        and ((children < 0) | (children > np.arange(len(nodes))[:, None])).all()
    )
