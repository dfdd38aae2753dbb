"""Forced alignment with a network's scores for context-independent phone states.

Label 0 is a pause, and phone id p, from 1, has the STATES_PER_PHONE labels from 1 + STATES_PER_PHONE × (p - 1).
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from recrep.hmm.state_tying import STATES_PER_PHONE
from recrep.hmm.transcript_graph import NO_WORD, Transcript
from recrep.types import FloatArray, IntArray

PAUSE_LABEL = 0
_START = -1  # The predecessor of an initial state.
_MAX_VARIANTS = 254  # A back-pointer is one byte.


class LabelAlignment(NamedTuple):
    """For each frame its label, and the index of its word in the transcript or NO_WORD in a pause."""

    labels: IntArray
    word_indices: IntArray


def count_labels(num_phones: int) -> int:
    """Return the number of labels for `num_phones`, which does not count silence."""
    return 1 + STATES_PER_PHONE * num_phones


def align_labels(transcript: Transcript, scores: FloatArray) -> LabelAlignment | None:
    """Return the best path of `transcript` through `scores` (num_frames, num_labels), with optional pauses.

    Returns None if there are fewer frames than states.
    """
    labels: list[int] = []
    word_indices: list[int] = []
    predecessors: list[int] = []
    offsets = [0]

    def add_state(label: int, word_index: int, previous_states: list[int]) -> int:
        labels.append(label)
        word_indices.append(word_index)
        predecessors.extend(previous_states)
        offsets.append(len(predecessors))
        return len(labels) - 1

    final_states = [_START, add_state(PAUSE_LABEL, NO_WORD, [_START])]
    for word_index, variants in enumerate(transcript):
        word_ends = []
        for phones in variants[:_MAX_VARIANTS]:
            previous_states = final_states
            for phone in phones:
                for label in range(count_labels(phone - 1), count_labels(phone)):
                    previous_states = [add_state(label, word_index, previous_states)]
            word_ends += previous_states
        final_states = [*word_ends, add_state(PAUSE_LABEL, NO_WORD, word_ends)]
    graph = (np.array(values, np.int64) for values in (labels, offsets, predecessors, final_states))
    path = _run_viterbi(np.ascontiguousarray(scores, np.float32), *graph)
    return LabelAlignment(np.array(labels)[path], np.array(word_indices)[path]) if len(path) else None


@njit(cache=True, nogil=True)
def _run_viterbi(
    scores: FloatArray, labels: IntArray, offsets: IntArray, predecessors: IntArray, final_states: IntArray
) -> IntArray:
    """Return the state of each frame, or an empty array if no path ends in one of `final_states`."""
    num_frames = len(scores)
    num_states = len(labels)
    best = np.full(num_states + 1, -np.inf)
    best[_START] = 0
    back_pointers = np.zeros((num_frames, num_states), np.uint8)  # 0 is the self-loop; predecessors count from 1.
    for frame in range(num_frames):
        for state in range(num_states - 1, -1, -1):  # Backwards, so that predecessors still hold the previous frame.
            score = best[state]
            for arc in range(offsets[state], offsets[state + 1]):
                if best[predecessors[arc]] > score:
                    score = best[predecessors[arc]]
                    back_pointers[frame, state] = arc - offsets[state] + 1
            best[state] = score + scores[frame, labels[state]]
        best[_START] = -np.inf
    state = final_states[np.argmax(best[final_states])]
    path = np.empty(num_frames if best[state] > -np.inf else 0, np.int64)
    for frame in range(len(path) - 1, -1, -1):
        path[frame] = state
        if back_pointers[frame, state]:
            state = predecessors[offsets[state] + back_pointers[frame, state] - 1]
    return path
