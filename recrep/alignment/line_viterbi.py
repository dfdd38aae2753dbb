"""A coarse Viterbi search for the lines of a long transcript, in time and memory linear in its length.

A line gains a reward for each token that the recogniser emits, and a penalty for each that it does not. Steps between
lines score 0, so untranscribed speech stays unassigned, and a line that was never spoken can be skipped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from recrep.data.tokens import BLANK
from recrep.types import BoolArray, FloatArray, IntArray

# Scores are in nats.
TOKEN_REWARD = 3.0
MAX_TOKEN_PENALTY = 6.0  # Relative to a step's best token. It is capped because a recogniser can be confidently wrong.
_LINE_SKIP_PENALTY = 6.0
_TOKEN_SKIP_PENALTY = 1.5  # For each token of a skipped line.
_INNER_PAUSE_PENALTY = 1.5
_OUTER_PAUSE_PENALTY = 7.5  # Beside a line's first or last word, which could otherwise match untranscribed speech.
_BLANK_THRESHOLD = -0.02  # A step whose blank log-probability exceeds this carries no information.
_INITIAL_RADIUS = 2000  # Tokens that are searched on each side of the best path.
_MAX_PASSES = 3  # Each has four times the radius of the one before.
_LOG_ZERO = -1e30


class TokenizedLine(NamedTuple):
    """One line of a transcript."""

    words: list[str]
    tokens: list[int]
    spans: list[range]  # For each word, its indices in `tokens`.


def locate_lines(log_probs: FloatArray, pauses: BoolArray, lines: Sequence[TokenizedLine]) -> IntArray:
    """Return the steps (num_lines, 2) of each line's first and last token, or -1 twice for a skipped line.

    `log_probs` is (num_steps, num_tokens), and `pauses` (num_steps,) is true on the first step after each pause.
    """
    is_blank = log_probs[:, BLANK] > _BLANK_THRESHOLD
    # Only the two outer steps of a blank run are kept. They leave space for a token that the recogniser missed.
    is_redundant = is_blank & np.roll(is_blank, 1) & np.roll(is_blank, -1)
    steps = np.flatnonzero(~is_redundant | pauses)
    gains = log_probs[steps] - log_probs[steps].max(1, keepdims=True)
    np.maximum(gains, -MAX_TOKEN_PENALTY, out=gains)
    gains -= np.maximum(gains[:, BLANK, None], -TOKEN_REWARD)
    _, bounds = search_lines(gains, pauses[steps], lines)
    return np.where(bounds < 0, -1, steps[bounds])


def search_lines(gains: FloatArray, pauses: BoolArray, lines: Sequence[TokenizedLine]) -> tuple[float, IntArray]:
    """Return the best score, and the steps as in `locate_lines`. `gains` are relative to an unassigned step."""
    tokens = np.concatenate([line.tokens for line in lines])
    offsets = np.cumsum([0, *(len(line.tokens) for line in lines)])
    pause_penalties = np.full(len(tokens), _OUTER_PAUSE_PENALTY)
    for offset, line in zip(offsets, lines, strict=False):
        if len(line.spans) > 2:
            pause_penalties[offset + line.spans[1].start : offset + line.spans[-2].stop - 1] = _INNER_PAUSE_PENALTY

    best_score = _LOG_ZERO
    best_bounds: IntArray = np.empty(0, np.int64)
    for pass_index in range(_MAX_PASSES):
        radius = _INITIAL_RADIUS * 4**pass_index
        score, bounds = _run_viterbi(gains, pauses, tokens, pause_penalties, offsets, radius)
        if score <= best_score + 1e-3:
            break
        best_score = score
        best_bounds = bounds
        # A long run of skipped lines may mean that the true path lay outside the radius.
        located_offsets = offsets[:-1][bounds[:, 0] >= 0]
        longest_gap = np.diff(np.r_[0, located_offsets, offsets[-1]]).max()
        if radius >= len(tokens) or longest_gap < _INITIAL_RADIUS / 2:
            break
    return best_score, best_bounds


@njit(cache=True, nogil=True)
def _run_viterbi(
    gains: FloatArray, pauses: BoolArray, tokens: IntArray, pause_penalties: FloatArray, offsets: IntArray, radius: int
) -> tuple[float, IntArray]:
    """Return the best score, and each line's first and last step.

    Token i has the state 2i, and the blank after it the state 2i + 1. Gap state n precedes line n.
    """
    num_lines = len(offsets) - 1
    scores = np.full(2 * len(tokens), _LOG_ZERO)
    start_steps = np.zeros(2 * len(tokens), np.int64)  # For each state, the step at which its line began.
    backpointers = np.zeros(2 * len(tokens), np.int64)  # For each state, the history entry of the line before.
    gap_scores = np.full(num_lines + 1, _LOG_ZERO)
    gap_scores[0] = 0.0
    gap_backpointers = np.full(num_lines + 1, -1)
    history = np.empty((1024, 4), np.int32)  # Rows of: line, first step, last step, previous entry.
    history_size = 0
    center = 0  # The line of the best gap state. Lines from `low` up to `high` are active.
    low = 0
    high = 0
    for step, gain in enumerate(gains):
        low = max(low, np.searchsorted(offsets, offsets[center] - radius, side="right") - 1)
        high = max(high, min(np.searchsorted(offsets, offsets[center] + radius) + 1, num_lines))
        _skip_lines(gap_scores, gap_backpointers, offsets, low, high)
        if history_size + high - low > len(history):
            history = np.concatenate((history, np.empty((history_size + high - low, 4), np.int32)))
        # Lines and states are updated backwards and in place, so that each reads the values of the previous step.
        for line in range(high - 1, low - 1, -1):
            first_state = 2 * offsets[line]
            last_state = 2 * offsets[line + 1] - 2
            if pauses[step]:
                for state in range(first_state, last_state + 1):
                    scores[state] -= pause_penalties[state // 2]
            for state in range(last_state, first_state - 1, -1):
                token = BLANK if state % 2 else tokens[state // 2]
                source = state
                if state > first_state and scores[state - 1] > scores[source]:
                    source = state - 1
                can_skip_blank = state > first_state and token != BLANK and token != tokens[state // 2 - 1]
                if can_skip_blank and scores[state - 2] > scores[source]:
                    source = state - 2
                if state == first_state and gap_scores[line] > scores[state]:
                    scores[state] = gap_scores[line]
                    start_steps[state] = step
                    backpointers[state] = gap_backpointers[line]
                scores[state] = scores[source] + gain[token]
                start_steps[state] = start_steps[source]
                backpointers[state] = backpointers[source]
            if scores[last_state] > gap_scores[line + 1]:
                history[history_size] = line, start_steps[last_state], step, backpointers[last_state]
                gap_scores[line + 1] = scores[last_state]
                gap_backpointers[line + 1] = history_size
                history_size += 1
        center = low + int(np.argmax(gap_scores[low : high + 1]))
    _skip_lines(gap_scores, gap_backpointers, offsets, low, num_lines)

    bounds = np.full((num_lines, 2), -1)
    entry = gap_backpointers[num_lines]
    while entry >= 0:
        bounds[history[entry, 0]] = history[entry, 1:3]
        entry = history[entry, 3]
    return gap_scores[num_lines], bounds


@njit(cache=True, nogil=True)
def _skip_lines(gap_scores: FloatArray, gap_backpointers: IntArray, offsets: IntArray, low: int, high: int) -> None:
    """Relax the transitions that skip each of the lines from `low` up to `high`."""
    for line in range(low, high):
        score = gap_scores[line] - _LINE_SKIP_PENALTY - _TOKEN_SKIP_PENALTY * (offsets[line + 1] - offsets[line])
        if score > gap_scores[line + 1]:
            gap_scores[line + 1] = score
            gap_backpointers[line + 1] = gap_backpointers[line]
