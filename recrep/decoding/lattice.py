"""Phone lattices with word labels: N-best paths, word posteriors and state alignments, under any weights."""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from recrep.decoding.search_network import ContextTable
from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE
from recrep.types import BoolArray, FloatArray, IntArray

NO_WORD = -1
SPELLED_WORD = -2
# A node is the start of the HMM `hmm` at `frame`. An arc covers the HMM of its source; its `word` is the word whose
# last phone is the HMM of its target. `score` is the best total up to the node, or through the arc, in the search.
NODE = np.dtype([("score", "f8"), ("frame", "i4"), ("hmm", "i4")])
ARC = np.dtype(
    [("score", "f8"), ("source", "i4"), ("target", "i4"), ("word", "i4"), ("acoustic", "f4"), ("lm", "f4")], align=True
)
# A word on a path. Its phones are the targets of the path's arcs `first_arc:end_arc`, and `key` is a hash of its text.
_WORD = np.dtype([(name, "i8") for name in ("word", "key", "first_arc", "end_arc", "start_frame", "end_frame")])
_NUM_SAMPLES = 200  # Paths from which word posteriors are estimated.

_kernel = njit(cache=True, nogil=True)


class HmmWeights(NamedTuple):
    """The weights of a path's total score, in nats.

    The total is log p(audio | words) + `lm_weight` × log p(words) + `word_bonus` × the number of words
    - `unknown_cost` × the number of spelled words.
    """

    lm_weight: float
    word_bonus: float = 0.0
    unknown_cost: float = 0.0


class Lattice(NamedTuple):
    """An acyclic graph of the paths near the best one; node 0 is the start and the last node is the end.

    Attributes:
        nodes: NODE records, sorted by frame.
        arcs: ARC records, sorted by source.
        arc_offsets: The arcs that leave node n are `arc_offsets[n] : arc_offsets[n + 1]`.
        phones: The phone of each node.
        is_spelled_form: For each listed word, whether its phones identify it, so that spelling gives the same text.
    """

    nodes: NDArray[Any]
    arcs: NDArray[Any]
    arc_offsets: IntArray
    phones: IntArray
    is_spelled_form: BoolArray


def build_lattice(nodes: NDArray[Any], arcs: NDArray[Any], hmm_phones: IntArray, is_spelled_form: BoolArray) -> Lattice:
    """Index the `nodes` and `arcs` that the search returned; `hmm_phones` holds the phone of each HMM."""
    arcs = arcs[np.argsort(arcs["source"], kind="stable")]
    arc_offsets = np.searchsorted(arcs["source"], np.arange(len(nodes) + 1))
    phones = hmm_phones[nodes["hmm"]]
    phones[[0, -1]] = SILENCE_PHONE
    return Lattice(nodes, arcs, arc_offsets, phones, is_spelled_form)


def compute_arc_scores(lattice: Lattice, weights: HmmWeights) -> FloatArray:
    """Return the total score of each arc under `weights`."""
    arcs = lattice.arcs
    scores: FloatArray = arcs["acoustic"] + weights.lm_weight * arcs["lm"].astype(np.float64)
    scores[arcs["word"] != NO_WORD] += weights.word_bonus
    scores[arcs["word"] == SPELLED_WORD] -= weights.unknown_cost
    return scores


@_kernel
def find_best_paths(lattice: Lattice, arc_scores: FloatArray, num_paths: int) -> list[IntArray]:
    """Return the arc indices of the best path of each of the `num_paths` best word sequences, best first.

    A candidate is a prefix followed by the best continuation. It is abandoned at a node that a better candidate has
    reached with the same text, so the many alignments of one word sequence are not enumerated.
    """
    final_node = len(lattice.nodes) - 1
    best_suffixes = np.full(len(lattice.nodes), -np.inf)
    best_suffixes[final_node] = 0.0
    best_arcs = np.zeros(len(lattice.nodes), np.int64)
    for index in range(len(lattice.arcs) - 1, -1, -1):
        arc = lattice.arcs[index]
        if arc_scores[index] + best_suffixes[arc.target] > best_suffixes[arc.source]:
            best_suffixes[arc.source] = arc_scores[index] + best_suffixes[arc.target]
            best_arcs[arc.source] = index

    # Each prefix is (parent prefix, last arc, hash of the completed words, hash of the phones since).
    prefixes = [(-1, -1, 0, 0)]
    visited = {(0, 0, 0)}
    candidates = [(0.0, 0, -1)]  # (cost relative to the best path, prefix, next arc or -1)
    paths: list[IntArray] = [np.zeros(0, np.int64) for _ in range(0)]  # An empty list whose type numba can infer.
    while candidates and len(paths) < num_paths:
        cost, prefix, index = heapq.heappop(candidates)
        node = 0
        while node != final_node:
            if index >= 0:
                node = lattice.arcs[index].target
                _, _, text_hash, phone_hash = prefixes[prefix]
                phone_hash = _extend_phone_hash(phone_hash, lattice.phones[node])
                if lattice.arcs[index].word != NO_WORD:
                    text_hash = _mix_hash(text_hash, _get_word_key(lattice, lattice.arcs[index].word, phone_hash))
                    phone_hash = 0
                key = (node, text_hash, 0 if node == final_node else phone_hash)
                if key in visited:
                    break
                visited.add(key)
                prefixes.append((prefix, index, text_hash, phone_hash))
                prefix = len(prefixes) - 1
            index = best_arcs[node]
            for other in range(lattice.arc_offsets[node], lattice.arc_offsets[node + 1]):
                if other != index and len(paths) + 1 < num_paths:
                    loss = best_suffixes[node] - arc_scores[other] - best_suffixes[lattice.arcs[other].target]
                    heapq.heappush(candidates, (cost + loss, prefix, other))
        else:
            reversed_path = []
            while prefix > 0:
                reversed_path.append(prefixes[prefix][1])
                prefix = prefixes[prefix][0]
            paths.append(np.array(reversed_path[::-1], np.int64))
    return paths


@_kernel
def _mix_hash(previous_hash: int, value: int) -> int:
    mixed = (previous_hash + value + 1) * 0x2545F4914F6CDD1D
    return mixed ^ (mixed >> 29)


@_kernel
def _extend_phone_hash(phone_hash: int, phone: int) -> int:
    return phone_hash if phone == SILENCE_PHONE else _mix_hash(phone_hash, phone)


@_kernel
def _get_word_key(lattice: Lattice, word: int, phone_hash: int) -> int:
    return phone_hash if word == SPELLED_WORD or lattice.is_spelled_form[word] else _mix_hash(1 << 40, word)


@_kernel
def list_path_words(lattice: Lattice, path: IntArray) -> NDArray[Any]:
    """Return a record for each word on `path`, with the fields of _WORD."""
    words = np.empty(len(path), _WORD)
    num_words = 0
    first_arc = 0
    phone_hash = 0
    for position in range(len(path) - 1):
        arc = lattice.arcs[path[position]]
        if phone_hash == 0:
            first_arc = position
        phone_hash = _extend_phone_hash(phone_hash, lattice.phones[arc.target])
        if arc.word != NO_WORD:
            word = words[num_words]
            word.word, word.key = arc.word, _get_word_key(lattice, arc.word, phone_hash)
            word.first_arc, word.end_arc = first_arc, position + 1
            word.start_frame = lattice.nodes[lattice.arcs[path[first_arc]].target].frame
            word.end_frame = lattice.nodes[lattice.arcs[path[position + 1]].target].frame
            num_words += 1
            phone_hash = 0
    return words[:num_words]


def estimate_word_posteriors(
    lattice: Lattice, arc_scores: FloatArray, path_words: Sequence[NDArray[Any]]
) -> list[FloatArray]:
    """Estimate, for each word of each item of `path_words`, the probability that the same word covers its midpoint.

    Paths are sampled in proportion to exp(`arc_scores`), with a fixed seed, because no single arc identifies a spelled
    word. `path_words` holds results of `list_path_words`.
    """
    sampled_words = _sample_path_words(lattice, arc_scores, np.random.default_rng(0))
    # The low half of a key is replaced by a frame index, so that one sorted array orders both.
    sampled_keys = sampled_words["key"] >> 32 << 32
    starts = np.sort(sampled_keys + sampled_words["start_frame"])
    ends = np.sort(sampled_keys + sampled_words["end_frame"])
    posteriors = []
    for words in path_words:
        midpoints = (words["key"] >> 32 << 32) + (words["start_frame"] + words["end_frame"]) // 2
        counts = np.searchsorted(starts, midpoints, "right") - np.searchsorted(ends, midpoints, "right")
        posteriors.append((counts + 1) / (_NUM_SAMPLES + 1))  # The path itself counts as one sample.
    return posteriors


@_kernel
def _sample_path_words(lattice: Lattice, arc_scores: FloatArray, generator: np.random.Generator) -> NDArray[Any]:
    """Return the words of _NUM_SAMPLES random paths, concatenated."""
    targets = lattice.arcs["target"]
    log_betas = np.full(len(lattice.nodes), -np.inf)
    log_betas[-1] = 0.0
    for index in range(len(targets) - 1, -1, -1):
        source = lattice.arcs[index].source
        log_betas[source] = np.logaddexp(log_betas[source], arc_scores[index] + log_betas[targets[index]])
    probabilities = np.exp(arc_scores + log_betas[targets] - log_betas[lattice.arcs["source"]])
    path = np.empty(len(lattice.nodes), np.int64)
    words = np.empty(0, _WORD)
    num_words = 0
    for _ in range(_NUM_SAMPLES):
        node = length = 0
        while node != len(lattice.nodes) - 1:
            index = lattice.arc_offsets[node]
            remainder = generator.random() - probabilities[index]
            while remainder > 0 and index + 1 < lattice.arc_offsets[node + 1]:
                index += 1
                remainder -= probabilities[index]
            path[length] = index
            length += 1
            node = targets[index]
        for word in list_path_words(lattice, path[:length]):
            if num_words == len(words):
                words = np.concatenate((words, np.empty(num_words + 256, _WORD)))
            words[num_words] = word
            num_words += 1
    return words[:num_words]


@_kernel
def align_path_states(
    lattice: Lattice, path: IntArray, contexts: ContextTable, log_likelihoods: FloatArray
) -> IntArray:
    """Return the pdf of each frame on `path`, by a Viterbi alignment of `log_likelihoods` within each phone."""
    alignment = np.zeros(len(log_likelihoods), np.int32)
    has_advanced = np.zeros((len(log_likelihoods), STATES_PER_PHONE), np.bool_)
    scores = np.empty(STATES_PER_PHONE)
    for index in path[1:]:
        source = lattice.nodes[lattice.arcs[index].source]
        end_frame = lattice.nodes[lattice.arcs[index].target].frame
        pdfs = contexts.hmm_pdfs[source.hmm]
        scores[0] = 0.0
        scores[1:] = -np.inf
        for frame in range(source.frame + 1, end_frame):
            for state in range(STATES_PER_PHONE - 1, -1, -1):
                score = scores[state] + contexts.self_loop_weights[pdfs[state]]
                if state > 0 and scores[state - 1] + contexts.forward_weights[pdfs[state - 1]] > score:
                    score = scores[state - 1] + contexts.forward_weights[pdfs[state - 1]]
                    has_advanced[frame, state] = True
                scores[state] = score + log_likelihoods[frame, pdfs[state]]
        state = min(STATES_PER_PHONE, end_frame - source.frame) - 1  # The utterance may end within a phone.
        for frame in range(end_frame - 1, source.frame - 1, -1):
            alignment[frame] = pdfs[state]
            state -= has_advanced[frame, state]
    return alignment
