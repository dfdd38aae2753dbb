"""Viterbi and forward-backward over a transcript's graph, in time and memory linear in the number of frames.

Both keep a contiguous band of states for each frame, and evaluate only the pdfs of the states in it.
The kernels use loops where array expressions would multiply the time to compile them.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from recrep.hmm.gmm import DiagonalGmms
from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE, StateTying, get_state_pdfs
from recrep.hmm.transcript_graph import TranscriptGraph
from recrep.types import BoolArray, FloatArray, IntArray

DEFAULT_BEAM = 200.0  # In nats.
PAUSE_LOG_WEIGHT = -5.0  # Of silence between two words.
TYPICAL_SELF_LOOP_PROB = 0.65  # Of a state of speech, at 100 frames per second.
_MAX_BAND_STATES = 4096
_LOG_ZERO = -1e30


class AcousticModel(NamedTuple):
    """A tying with the mixture and the self-loop probability of each of its pdfs."""

    tying: StateTying
    gmms: DiagonalGmms
    self_loop_probs: FloatArray


class StateGraph(NamedTuple):
    """An HMM whose states are in topological order, apart from their self-loops.

    State s emits `pdfs[s]`, and has the arcs `arc_offsets[s]:arc_offsets[s + 1]`, the first of which is its
    self-loop. All weights are logs, with _LOG_ZERO for a state that is not initial or not final.
    """

    pdfs: IntArray
    arc_offsets: IntArray
    arc_targets: IntArray
    arc_weights: FloatArray
    initial_weights: FloatArray
    final_weights: FloatArray


def expand_states(graph: TranscriptGraph, model: AcousticModel) -> StateGraph:
    """Return the HMM of `graph` under `model`, with STATES_PER_PHONE consecutive states for each node."""
    pdfs = get_state_pdfs(model.tying, graph.triphones).ravel()
    entry_weights = np.where((graph.triphones[:, 1] == SILENCE_PHONE) & ~graph.is_final, PAUSE_LOG_WEIGHT, 0.0)
    return StateGraph(pdfs, *_create_arcs(graph, model.self_loop_probs[pdfs].astype(np.float64), entry_weights))


@njit(cache=True, nogil=True)
def _create_arcs(
    graph: TranscriptGraph, self_loop_probs: FloatArray, entry_weights: FloatArray
) -> tuple[IntArray, IntArray, FloatArray, FloatArray, FloatArray]:
    num_states = len(self_loop_probs)
    offsets = np.zeros(num_states + 1, np.int32)
    targets = np.empty(2 * num_states + len(graph.arc_targets), np.int32)
    weights = np.empty(len(targets))
    initial_weights = np.full(num_states, _LOG_ZERO)
    final_weights = np.full(num_states, _LOG_ZERO)
    arc = 0
    for state in range(num_states):
        node, position = divmod(state, STATES_PER_PHONE)
        exit_weight = np.log1p(-self_loop_probs[state])
        targets[arc] = state
        weights[arc] = np.log(self_loop_probs[state])
        arc += 1
        if position == 0 and graph.is_initial[node]:
            initial_weights[state] = 0
        if position < STATES_PER_PHONE - 1:
            targets[arc] = state + 1
            weights[arc] = exit_weight
            arc += 1
        else:
            for target in graph.arc_targets[graph.arc_offsets[node] : graph.arc_offsets[node + 1]]:
                targets[arc] = target * STATES_PER_PHONE
                weights[arc] = exit_weight + entry_weights[target]
                arc += 1
            if graph.is_final[node]:
                final_weights[state] = exit_weight
        offsets[state + 1] = arc
    return offsets, targets[:arc], weights[:arc], initial_weights, final_weights


@njit(cache=True, nogil=True, fastmath=True, forceinline=True)
def _compute_log_likelihood(gmms: DiagonalGmms, pdf: int, features: FloatArray, frame: int) -> float:
    """Return the log-likelihood of one frame under `pdf`, omitting Gaussians 12 nats below the best."""
    best = np.float32(_LOG_ZERO)
    total = np.float32(1)
    for gaussian in range(np.uint64(gmms.offsets[pdf]), np.uint64(gmms.offsets[pdf + 1])):
        distance = np.float32(0)
        for column in range(features.shape[1]):
            difference = features[frame, column] - gmms.means[gaussian, column]
            distance += difference * difference * gmms.precisions[gaussian, column]
        score = gmms.log_peaks[gaussian] - np.float32(0.5) * distance
        if score > best + 12:
            total = np.float32(1)
        elif score > best:
            total = total * np.exp(best - score) + np.float32(1)
        elif score > best - 12:
            total += np.exp(score - best)
        best = max(best, score)
    return float(best + np.log(total) if total > 1 else best)


@njit(cache=True, nogil=True, fastmath=True)
def _run_viterbi(
    hmm: StateGraph, gmms: DiagonalGmms, features: FloatArray, is_noise: BoolArray, beam: float
) -> IntArray:
    """Return the state of each frame on the best path, or an empty array if no final state survives pruning."""
    num_frames = len(features)
    num_states = len(hmm.pdfs)
    log_likelihoods = np.empty(len(gmms.offsets) - 1)
    evaluated_frames = np.full(len(log_likelihoods), -1)
    scores = hmm.initial_weights.copy()
    next_scores = np.full(num_states, _LOG_ZERO)
    sources = np.zeros(num_states, np.int32)
    # The backpointer of a state at a frame is backpointers[bases[frame] + state].
    backpointers = np.empty(64 * num_frames + _MAX_BAND_STATES, np.int32)
    bases = np.empty(num_frames, np.int64)
    num_backpointers = 0
    start = 0
    stop = num_states
    for frame in range(num_frames):
        best_state = start
        best_score = _LOG_ZERO
        for state in range(start, stop):
            if scores[state] > _LOG_ZERO:
                pdf = hmm.pdfs[state]
                if evaluated_frames[pdf] != frame:
                    evaluated_frames[pdf] = frame
                    if is_noise[frame]:
                        # Cancel the self-loop's weight too, or the state with the highest takes all the noise.
                        log_likelihoods[pdf] = -hmm.arc_weights[hmm.arc_offsets[state]]
                    else:
                        log_likelihoods[pdf] = _compute_log_likelihood(gmms, pdf, features, frame)
                scores[state] += log_likelihoods[pdf]
                if scores[state] > best_score:
                    best_score = scores[state]
                    best_state = state
        threshold = max(best_score - beam, _LOG_ZERO)
        while start < best_state and (scores[start] <= threshold or start < best_state - _MAX_BAND_STATES // 2):
            scores[start] = _LOG_ZERO
            start += 1
        while stop - 1 > best_state and (scores[stop - 1] <= threshold or stop - start > _MAX_BAND_STATES):
            stop -= 1
            scores[stop] = _LOG_ZERO
        if num_backpointers + stop - start > len(backpointers):
            enlarged = np.empty(2 * len(backpointers), np.int32)
            for index in range(num_backpointers):
                enlarged[index] = backpointers[index]
            backpointers = enlarged
        bases[frame] = num_backpointers - start
        for state in range(start, stop):
            backpointers[bases[frame] + state] = sources[state]
        num_backpointers += stop - start
        if frame == num_frames - 1:
            break
        next_stop = stop
        for state in range(start, stop):
            if scores[state] > threshold:
                for arc in range(hmm.arc_offsets[state], hmm.arc_offsets[state + 1]):
                    target = hmm.arc_targets[arc]
                    score = scores[state] + hmm.arc_weights[arc]
                    if score > next_scores[target]:
                        next_scores[target] = score
                        sources[target] = state
                        next_stop = max(next_stop, target + 1)
            scores[state] = _LOG_ZERO
        scores, next_scores = next_scores, scores
        stop = next_stop

    best_score = _LOG_ZERO / 2
    state = -1
    for candidate in range(start, stop):
        if scores[candidate] + hmm.final_weights[candidate] > best_score:
            best_score = scores[candidate] + hmm.final_weights[candidate]
            state = candidate
    if state < 0:
        return np.empty(0, np.int32)
    path = np.empty(num_frames, np.int32)
    for frame in range(num_frames - 1, -1, -1):
        path[frame] = state
        state = backpointers[bases[frame] + state]
    return path


def find_best_path(
    hmm: StateGraph,
    gmms: DiagonalGmms,
    features: FloatArray,
    is_noise: BoolArray | None = None,
    beam: float = DEFAULT_BEAM,
) -> IntArray | None:
    """Return the Viterbi state of each frame of `features` (T, D), or None if no path reaches a final state.

    If none does within `beam` nats of the best partial path, a second search is limited only by the band's width.
    Frames that are marked in `is_noise` (T,) fit all states equally.
    """
    if not len(features):
        return None
    if is_noise is None:
        is_noise = np.zeros(len(features), np.bool_)
    for search_beam in (beam, -_LOG_ZERO):
        path = _run_viterbi(hmm, gmms, features, is_noise, search_beam)
        if len(path):
            return path
    return None


@njit(cache=True, nogil=True, fastmath=True)
def compute_state_posteriors(
    hmm: StateGraph,
    gmms: DiagonalGmms,
    features: FloatArray,
    is_noise: BoolArray,
    band_starts: IntArray,
    width: int,
    acoustic_scale: float,
) -> FloatArray:
    """Run forward-backward within a band of states.

    Args:
        hmm: The states and arcs.
        gmms: The mixture of each pdf.
        features: Frames, shape (T, D), with T at least 1.
        is_noise: The frames whose features are ignored, shape (T,).
        band_starts: Frame t may be in the `width` states from `band_starts[t]`, all of which must exist.
        width: The number of states in the band.
        acoustic_scale: The factor of the log-likelihoods; a small one flattens the posteriors.

    Returns:
        The posterior of state `band_starts[t] + i` at [t, i]; all zero if the band contains no complete path.
    """
    num_frames = len(features)
    arc_probs = np.empty(len(hmm.arc_weights))
    for arc in range(len(arc_probs)):
        arc_probs[arc] = np.exp(hmm.arc_weights[arc])
    log_likelihoods = np.empty(len(gmms.offsets) - 1)
    likelihoods = np.empty(len(log_likelihoods))
    evaluated_frames = np.full(len(log_likelihoods), -1)
    frame_pdfs = np.empty(width, np.int32)
    emissions = np.empty((num_frames, width), np.float32)
    for frame in range(num_frames):
        if is_noise[frame]:
            # Cap the self-loop probabilities, or silence takes the time of the phones that the noise masks.
            for index in range(width):
                self_loop_prob = arc_probs[hmm.arc_offsets[band_starts[frame] + index]]
                emissions[frame, index] = min(1.0, TYPICAL_SELF_LOOP_PROB / self_loop_prob)
            continue
        band_pdfs = hmm.pdfs[band_starts[frame] : band_starts[frame] + width]
        num_pdfs = 0
        best = _LOG_ZERO
        for pdf in band_pdfs:
            if evaluated_frames[pdf] != frame:
                evaluated_frames[pdf] = frame
                log_likelihoods[pdf] = _compute_log_likelihood(gmms, pdf, features, frame)
                best = max(best, log_likelihoods[pdf])
                frame_pdfs[num_pdfs] = pdf
                num_pdfs += 1
        for pdf in frame_pdfs[:num_pdfs]:
            likelihoods[pdf] = np.exp(max(acoustic_scale * (log_likelihoods[pdf] - best), -50.0))
        for index in range(width):
            emissions[frame, index] = likelihoods[band_pdfs[index]]

    # The backward pass comes first, so that the forward pass can follow the posteriors and cannot underflow.
    backward = np.zeros((num_frames, width))
    for index in range(width):
        backward[-1, index] = np.exp(hmm.final_weights[band_starts[-1] + index])
    for frame in range(num_frames - 1, -1, -1):
        row = backward[frame]
        if frame < num_frames - 1:
            for index in range(width):
                state = band_starts[frame] + index
                total = 0.0
                for arc in range(hmm.arc_offsets[state], hmm.arc_offsets[state + 1]):
                    target = hmm.arc_targets[arc] - band_starts[frame + 1]
                    if 0 <= target < width:
                        total += arc_probs[arc] * backward[frame + 1, target]
                row[index] = total
        total = 1e-300
        for index in range(width):
            row[index] *= emissions[frame, index]
            total += row[index]
        for index in range(width):
            row[index] = row[index] / total if row[index] > 1e-250 * total else 0.0

    posteriors = np.zeros((num_frames, width), np.float32)
    total = 1e-300
    for index in range(width):
        backward[0, index] *= np.exp(hmm.initial_weights[band_starts[0] + index])
        total += backward[0, index]
    for index in range(width):
        posteriors[0, index] = backward[0, index] / total
    for frame in range(num_frames - 1):
        for index in range(width):
            if posteriors[frame, index] < 1e-9:
                continue
            state = band_starts[frame] + index
            total = 0.0
            for arc in range(hmm.arc_offsets[state], hmm.arc_offsets[state + 1]):
                target = hmm.arc_targets[arc] - band_starts[frame + 1]
                if 0 <= target < width:
                    total += arc_probs[arc] * backward[frame + 1, target]
            for arc in range(hmm.arc_offsets[state], hmm.arc_offsets[state + 1]):
                target = hmm.arc_targets[arc] - band_starts[frame + 1]
                if 0 <= target < width:
                    probability = arc_probs[arc] * backward[frame + 1, target] / total
                    posteriors[frame + 1, target] += posteriors[frame, index] * probability
    return posteriors


def center_band(centers: IntArray, radius: int, num_states: int) -> tuple[IntArray, int]:
    """Return the starts and the width of the band of `radius` states on each side of `centers`."""
    width = min(2 * radius + 1, num_states)
    return np.clip(centers - radius, 0, num_states - width).astype(np.int64), width
