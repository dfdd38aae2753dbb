"""Forward-backward and Viterbi in a loop of U units with K states each, in O(UK) a frame.

A path starts in the first state of any unit and may end anywhere, so that a sequence can be cut at any frame.
Scores are (T, K, U): with the units last, the inner loops are vectorised.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from recrep.types import FloatArray, IntArray

# A state's score counts as at most this far below the frame's best. Likelihoods are kept as their fourth
# roots, for which float32 and its quick exp have the range.
_MIN_RELATIVE_SCORE = np.float32(-320)
_JUMP_WEIGHT = 1e-150  # The weight of a jump between any two states, so that underflow makes no state unreachable.
_MIN_POSTERIOR = 1e-12

_compile_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=True)


class Transitions(NamedTuple):
    """The log weights of the loop's transitions, or their expected counts."""

    initial: FloatArray  # (U,)
    self_loop: FloatArray  # (K, U)
    forward: FloatArray  # (K, U): to the next state; from the last, out of the unit.


class Posteriors(NamedTuple):
    """The state posteriors, the expected transition counts and the total log evidence, in nats."""

    states: FloatArray  # (T, K, U), float32.
    counts: Transitions
    log_evidence: float


def run_forward_backward(scores: FloatArray, lengths: IntArray, log_weights: Transitions) -> Posteriors:
    """Return the posteriors of concatenated sequences with `lengths` (N,) frames.

    `scores` (T, K, U) holds float32 log-likelihoods, and is overwritten with the state posteriors.
    """
    flat_scores = scores.reshape(len(scores), -1)
    max_scores = flat_scores.max(axis=1)
    counts = np.zeros((3, *scores.shape[1:]))
    _convert_to_log_roots(flat_scores, max_scores)
    np.exp(flat_scores, out=flat_scores)
    initial, self_loop, forward = (np.exp(weights).ravel() for weights in log_weights)
    log_evidence = _run_forward_backward_kernel(
        flat_scores, lengths, initial, self_loop, forward, counts.reshape(3, -1)
    )
    log_evidence += float(max_scores.sum(dtype=np.float64))
    return Posteriors(scores, Transitions(counts[0, 0], counts[1], counts[2]), log_evidence)


def run_viterbi(scores: FloatArray, log_weights: Transitions) -> tuple[IntArray, IntArray]:
    """Return the unit (T,) and the state within it (T,) on the best path of one sequence's `scores` (T, K, U)."""
    return _run_viterbi_kernel(scores, *log_weights)


@_compile_kernel
def _convert_to_log_roots(scores: FloatArray, max_scores: FloatArray) -> None:
    """Replace `scores` (T, S) by the log of the fourth root of each likelihood, relative to the frame's best."""
    for t in range(len(scores)):
        max_score = max_scores[t]
        for s in range(scores.shape[1]):
            relative_score = scores[t, s] - max_score
            scores[t, s] = (
                relative_score if relative_score > _MIN_RELATIVE_SCORE else _MIN_RELATIVE_SCORE
            ) * np.float32(0.25)


@_compile_kernel
def _run_forward_backward_kernel(
    roots: FloatArray,
    lengths: IntArray,
    initial: FloatArray,
    self_loop: FloatArray,
    forward: FloatArray,
    counts: FloatArray,
) -> float:
    """Overwrite `roots` (T, S) with posteriors, and add to the initial, self-loop and forward `counts` (3, S).

    States are flat, so that a state's successor lies U further on.
    """
    num_units = len(initial)
    num_states = len(self_loop)
    filtered = np.empty((lengths.max(), num_states))  # p(state at t | frames up to t)
    predicted = np.empty(num_states)  # The weight of each state at t, given the frames before it.
    ratio = np.empty(num_states + num_units)  # Posterior over `predicted`; then, U times, the same for leaving a unit.
    successor_ratio = ratio[num_units:]
    exit_ratio = ratio[num_states:]
    smoothed = np.empty(num_states)  # p(state at t | all frames)
    log_evidence = 0.0
    start = 0
    for length in lengths:
        for t in range(length):
            _predict_states(filtered, t, initial, self_loop, forward, predicted)
            total = 0.0
            for s in range(num_states):
                square = np.float64(roots[start + t, s]) ** 2
                predicted[s] *= square * square
                total += predicted[s]
            scale = 1 / total
            for s in range(num_states):
                filtered[t, s] = predicted[s] * scale
            log_evidence += np.log(total)

        # Smoothing from the filter alone (as in Rauch-Tung-Striebel) cannot overflow, as scaled betas can.
        smoothed[:] = filtered[length - 1]
        for t in range(length - 1, -1, -1):
            exit_weight = _predict_states(filtered, t, initial, self_loop, forward, predicted)
            jump_ratio = 0.0
            entry_ratio = 0.0
            for s in range(num_states):
                posterior = smoothed[s] if smoothed[s] > _MIN_POSTERIOR else 0.0
                roots[start + t, s] = posterior
                ratio[s] = posterior / predicted[s]
                jump_ratio += ratio[s]
            for u in range(num_units):
                entry_ratio += initial[u] * ratio[u]
                counts[0, u] += exit_weight * initial[u] * ratio[u]
            if t > 0:
                for u in range(num_units):
                    exit_ratio[u] = entry_ratio
                for s in range(num_states):
                    self_loop_count = filtered[t - 1, s] * self_loop[s] * ratio[s]
                    counts[1, s] += self_loop_count
                    smoothed[s] = self_loop_count + filtered[t - 1, s] * (jump_ratio * _JUMP_WEIGHT)
                for s in range(num_states):
                    forward_count = filtered[t - 1, s] * forward[s] * successor_ratio[s]
                    counts[2, s] += forward_count
                    smoothed[s] += forward_count
        start += length
    return log_evidence


@_compile_kernel
def _predict_states(
    filtered: FloatArray, t: int, initial: FloatArray, self_loop: FloatArray, forward: FloatArray, predicted: FloatArray
) -> float:
    """Fill `predicted` (S,) for frame t, and return the weight of leaving any unit at frame t - 1."""
    # Unsigned indices cannot wrap around, and so let the compiler vectorise.
    num_units = np.uintp(len(initial))
    last_state_offset = np.uintp(len(self_loop) - len(initial))
    if t == 0:
        predicted[:] = _JUMP_WEIGHT * _JUMP_WEIGHT
        predicted[:num_units] += initial
        return 1.0
    exit_weight = 0.0
    for u in range(num_units):
        exit_weight += filtered[t - 1, last_state_offset + u] * forward[last_state_offset + u]
    for u in range(num_units):
        predicted[u] = filtered[t - 1, u] * self_loop[u] + exit_weight * initial[u] + _JUMP_WEIGHT
    for s in range(last_state_offset):
        predicted[s + num_units] = (
            filtered[t - 1, s + num_units] * self_loop[s + num_units] + filtered[t - 1, s] * forward[s] + _JUMP_WEIGHT
        )
    return exit_weight


@njit(cache=True, nogil=True)  # Fast math would assume that there are no infinities.
def _run_viterbi_kernel(
    scores: FloatArray, initial: FloatArray, self_loop: FloatArray, forward: FloatArray
) -> tuple[IntArray, IntArray]:
    num_frames, states_per_unit, num_units = scores.shape
    best = np.full((states_per_unit, num_units), -np.inf)
    took_forward = np.zeros(scores.shape, np.bool_)
    previous_unit = np.zeros(num_frames, np.int64)  # The unit that a path leaves, if it enters one at this frame.
    best[0] = initial + scores[0, 0]
    for t in range(1, num_frames):
        exit_score = -np.inf
        for u in range(num_units):
            if best[-1, u] + forward[-1, u] > exit_score:
                exit_score = best[-1, u] + forward[-1, u]
                previous_unit[t] = u
        for k in range(states_per_unit - 1, -1, -1):
            for u in range(num_units):
                forward_score = best[k - 1, u] + forward[k - 1, u] if k else exit_score + initial[u]
                self_loop_score = best[k, u] + self_loop[k, u]
                took_forward[t, k, u] = forward_score > self_loop_score
                best[k, u] = max(forward_score, self_loop_score) + scores[t, k, u]
    unit_path = np.empty(num_frames, np.int64)
    state_path = np.empty(num_frames, np.int64)
    k, u = divmod(np.argmax(best), num_units)
    for t in range(num_frames - 1, -1, -1):
        unit_path[t] = u
        state_path[t] = k
        if took_forward[t, k, u]:
            k, u = (k - 1, u) if k else (states_per_unit - 1, previous_unit[t])
    return unit_path, state_path
