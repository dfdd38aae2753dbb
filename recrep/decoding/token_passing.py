"""Time-synchronous Viterbi beam search that composes triphone HMMs, the lexicon and n-grams on the fly.

A graph state is a position in the lexicon with an n-gram history. An instance is an active HMM, identified by that
HMM, its right-context phone, and the graph state after that phone, so the graph is one phone ahead of the audio.
Each entry into an instance is a lattice node, and each completed phone is a lattice arc.

The kernels share one file because numba's cache does not detect a change to a callee in another file.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from recrep.decoding.lattice import ARC, NO_WORD, NODE, SPELLED_WORD, HmmWeights
from recrep.decoding.search_network import ContextTable, NgramAutomaton, SearchNetwork
from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE
from recrep.types import FloatArray, IntArray

Records = NDArray[Any]

_LOG_ZERO = -1e30
_LAST_STATE = STATES_PER_PHONE - 1
# A graph state is `history << 32 | position`. A position is a trie node, whose root is the word boundary, or _SPELLING.
_BOUNDARY = 0
_SPELLING = _POSITION_MASK = 0xFFFFFFFF
_EPSILON = -1  # The phone of a graph arc that ends a word.
_CACHE_SLOTS = 1 << 16  # Graph states whose arcs are cached.
_CACHE_ARCS = 1 << 19
_HISTOGRAM_BINS = 512
_MAX_HISTOGRAM_RANGE = 1000.0  # Nats, for a beam that is practically infinite.
_BEAM_MARGIN = 1.05  # Widens the beam that histogram pruning implies, so that it can grow again.

_GRAPH_ARC = np.dtype([("state", "i8"), ("weight", "f8"), ("lm", "f8"), ("phone", "i4"), ("word", "i4")])
_CACHE_ENTRY = np.dtype([("state", "i8"), ("start", "i4"), ("end", "i4")])
_TOKENS = [("scores", "f8", (STATES_PER_PHONE,)), ("nodes", "i4", (STATES_PER_PHONE,))]
_INSTANCE = np.dtype([("state", "i8"), *_TOKENS, ("hmm", "i4"), ("right", "i4"), ("entry_node", "i4")])
# A token that has left the HMM of `left`. `lm` is any n-gram score that no lattice arc holds yet.
_EXIT = np.dtype(
    [
        ("state", "i8"),
        ("score", "f8"),
        ("acoustic", "f4"),
        ("lm", "f4"),
        ("node", "i4"),
        ("left", "i4"),
        ("phone", "i8"),
    ]
)
_COUNTERS = np.dtype([(name, "i8") for name in ("instances", "exits", "nodes", "arcs", "graph_arcs")])

_kernel = njit(cache=True, nogil=True)
# Python never calls the other kernels, and their wrappers for it would be most of the compilation time.
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_allocating_kernel = njit(**_INTERNAL)
# These allocate nothing, and reference counting of their arrays would dominate their time.
_leaf_kernel = njit(_nrt=False, **_INTERNAL)  # type: ignore[call-overload]
_inline_kernel = njit(_nrt=False, forceinline=True, **_INTERNAL)  # type: ignore[call-overload]


class _Workspace(NamedTuple):
    used: Records  # One _COUNTERS record: how many entries of each array are in use.
    instances: Records
    instance_slots: IntArray  # An open-addressing hash table of indices into `instances`, or -1.
    exits: Records
    cache: Records  # A direct-mapped cache from graph states to ranges of `graph_arcs`.
    graph_arcs: Records
    nodes: Records
    arcs: Records


@_kernel
def run_token_passing(
    log_likelihoods: FloatArray,
    network: SearchNetwork,
    weights: HmmWeights,
    beam: float,
    lattice_beam: float,
    max_active: int,
) -> tuple[Records, Records]:
    """Search `log_likelihoods` (num_frames, num_pdfs), and return the nodes and arcs of a `Lattice`.

    The beams are in units of the total score, and `max_active` limits the instances that survive a frame.
    """
    capacity = 3 * max_active + 4096
    slots = np.full(1 << int(np.log2(capacity) + 2), -1, np.int32)
    instances = np.empty(capacity, _INSTANCE)
    exits = np.empty(capacity + 2 * len(network.contexts.left_offsets), _EXIT)
    graph_arcs = np.empty(_CACHE_ARCS + len(network.trie.entry_words) + len(exits), _GRAPH_ARC)
    cache = np.empty(_CACHE_SLOTS, _CACHE_ENTRY)
    cache["state"][:] = -1
    arcs = np.empty(24 * capacity, ARC)
    work = _Workspace(
        np.zeros(1, _COUNTERS), instances, slots, exits, cache, graph_arcs, np.zeros(len(arcs), NODE), arcs
    )
    used = work.used[0]
    used.nodes = 1
    _add_initial_exits(work, network, weights)
    threshold = _LOG_ZERO / 2
    frame_beam = beam
    for frame in range(len(log_likelihoods)):
        if used.arcs + 4 * capacity > len(work.arcs):
            _prune_lattice(work, lattice_beam)
            if 2 * used.arcs > len(work.arcs):
                nodes = np.concatenate((work.nodes, work.nodes))
                arcs = np.concatenate((work.arcs, work.arcs))
                work = _Workspace(work.used, instances, slots, exits, cache, graph_arcs, nodes, arcs)
        frame_scores = log_likelihoods[frame]
        best = _advance_instances(work, network.contexts, frame_scores, threshold)
        best = _enter_instances(work, network, weights, frame_scores, frame, threshold, best, frame_beam, lattice_beam)
        threshold = best - beam
        if used.instances > max_active:
            threshold = _compute_histogram_threshold(work, best, threshold, max_active)
        frame_beam = min(beam, _BEAM_MARGIN * (best - threshold) + 0.01 * beam)
    _add_final_node(work, network, weights, len(log_likelihoods))
    _prune_lattice(work, lattice_beam)
    return work.nodes[: used.nodes].copy(), work.arcs[: used.arcs].copy()


@_allocating_kernel
def _compute_histogram_threshold(work: _Workspace, best: float, threshold: float, max_active: int) -> float:
    """Raise `threshold` until at most `max_active` instances reach it, or only those in the bin of `best`."""
    bin_width = min(best - threshold, _MAX_HISTOGRAM_RANGE) / _HISTOGRAM_BINS + 1e-9
    counts = np.zeros(_HISTOGRAM_BINS + 1, np.int64)
    for instance in work.instances[: work.used[0].instances]:
        counts[int(min((best - _get_best_score(instance)) / bin_width, _HISTOGRAM_BINS))] += 1
    num_instances = counts[0]
    for index in range(1, _HISTOGRAM_BINS):
        num_instances += counts[index]
        if num_instances > max_active:
            return best - index * bin_width
    return threshold


@_leaf_kernel
def _add_initial_exits(work: _Workspace, network: SearchNetwork, weights: HmmWeights) -> None:
    """Start every possible first phone after a silence of no duration."""
    history = network.word_lm.start_state if network.has_word_lm else network.spelling_lm.start_state
    for arc in work.graph_arcs[_find_graph_arcs(work, network, weights, history << 32)]:
        token = work.exits[work.used[0].exits]
        work.used[0].exits += 1
        token.state, token.left, token.phone, token.node = arc.state, SILENCE_PHONE, arc.phone, 0
        token.score, token.acoustic, token.lm = arc.weight, 0.0, arc.lm


@_leaf_kernel
def _advance_instances(work: _Workspace, contexts: ContextTable, frame_scores: FloatArray, threshold: float) -> float:
    """Prune instances below `threshold`, collect the exits, and advance the rest by a frame. Return the best score."""
    used = work.used[0]
    work.instance_slots[:] = -1
    best = _LOG_ZERO
    num_kept = 0
    for index in range(used.instances):
        if _get_best_score(work.instances[index]) < threshold:
            continue
        work.instances[num_kept] = work.instances[index]
        instance = work.instances[num_kept]
        work.instance_slots[_find_instance_slot(work, instance.state, instance.hmm, instance.right)] = num_kept
        num_kept += 1
        pdfs = contexts.hmm_pdfs[instance.hmm]
        if instance.scores[_LAST_STATE] >= threshold:
            token = work.exits[used.exits]
            used.exits += 1
            token.state, token.left, token.phone = instance.state, contexts.hmm_phones[instance.hmm], instance.right
            token.node = instance.nodes[_LAST_STATE]
            token.score = instance.scores[_LAST_STATE] + contexts.forward_weights[pdfs[_LAST_STATE]]
            token.acoustic, token.lm = token.score - work.nodes[token.node].score, 0.0
        for state in range(_LAST_STATE, -1, -1):
            score = instance.scores[state] + contexts.self_loop_weights[pdfs[state]]
            if state > 0:
                forward_score = instance.scores[state - 1] + contexts.forward_weights[pdfs[state - 1]]
                if forward_score > score:
                    score = forward_score
                    instance.nodes[state] = instance.nodes[state - 1]
            instance.scores[state] = score + frame_scores[pdfs[state]]
            best = max(best, instance.scores[state])
    used.instances = num_kept
    return best


@_leaf_kernel
def _enter_instances(
    work: _Workspace,
    network: SearchNetwork,
    weights: HmmWeights,
    frame_scores: FloatArray,
    frame: int,
    threshold: float,
    best: float,
    beam: float,
    lattice_beam: float,
) -> float:
    """Pass each exit into the first state of its successors, and return the updated `best` score of the frame."""
    used, contexts = work.used[0], network.contexts
    first_arc = used.arcs
    for token in work.exits[: used.exits]:
        if used.graph_arcs > _CACHE_ARCS // 2:
            for entry in work.cache:
                entry.state = -1
            used.graph_arcs = 0
        left_offset = contexts.left_offsets[token.phone, token.left]
        own_arcs = work.graph_arcs[_find_graph_arcs(work, network, weights, token.state)]
        # Index -1 continues from the token's own state. Each other index first follows an arc that ends a word.
        for index in range(-1, len(own_arcs)):
            successors, word, exit_score, lm = own_arcs, NO_WORD, token.score, np.float64(token.lm)
            if index >= 0:
                word_end = own_arcs[index]
                if word_end.phone != _EPSILON:
                    break
                word, exit_score, lm = word_end.word, exit_score + word_end.weight, lm + word_end.lm
                if exit_score + max(weights.word_bonus, 0.0) < threshold or used.graph_arcs > _CACHE_ARCS:
                    continue
                successors = work.graph_arcs[_find_graph_arcs(work, network, weights, word_end.state)]
            for successor in successors:
                if successor.phone == _EPSILON:
                    continue
                score = exit_score + successor.weight
                if score < threshold or used.arcs == len(work.arcs) - len(work.instances):
                    break
                hmm = contexts.hmm_ids[left_offset + contexts.right_offsets[token.phone, successor.phone]]
                emitted_score = score + frame_scores[contexts.hmm_pdfs[hmm, 0]]
                if emitted_score < best - beam:
                    continue
                target = _activate_instance(work, successor.state, hmm, successor.phone)
                if target < 0 or emitted_score < work.instances[target].scores[0] - lattice_beam:
                    continue
                instance = work.instances[target]
                if emitted_score > instance.scores[0]:
                    if instance.entry_node < 0:
                        instance.entry_node = used.nodes
                        used.nodes += 1
                    node = work.nodes[instance.entry_node]
                    node.frame, node.hmm, node.score = frame, hmm, score
                    instance.scores[0], instance.nodes[0] = emitted_score, instance.entry_node
                    best = max(best, emitted_score)
                _add_arc(work, token.node, target, word, token.acoustic, lm + successor.lm, score)
    used.exits = 0
    _resolve_arc_targets(work, first_arc)
    return best


@_inline_kernel
def _add_arc(work: _Workspace, source: int, target: int, word: int, acoustic: float, lm: float, score: float) -> None:
    arc = work.arcs[work.used[0].arcs]
    work.used[0].arcs += 1
    arc.source, arc.target, arc.word = source, target, word
    arc.acoustic, arc.lm, arc.score = acoustic, lm, score


@_inline_kernel
def _resolve_arc_targets(work: _Workspace, first_arc: int) -> None:
    """Point the frame's arcs at nodes in place of instances, and drop those whose instance kept its self-loop."""
    used = work.used[0]
    end = used.arcs
    used.arcs = first_arc
    for arc in work.arcs[first_arc:end]:
        arc.target = work.instances[arc.target].entry_node
        if arc.target >= 0:
            work.arcs[used.arcs] = arc
            used.arcs += 1
    for instance in work.instances[: used.instances]:
        instance.entry_node = -1


@_inline_kernel
def _get_best_score(instance: Any) -> float:
    best: float = instance.scores[0]
    for state in range(1, STATES_PER_PHONE):
        best = max(best, instance.scores[state])
    return best


@_inline_kernel
def _hash_key(key: int) -> int:
    return (key * 0x2545F4914F6CDD1D) >> 38


@_inline_kernel
def _find_instance_slot(work: _Workspace, state: int, hmm: int, right: int) -> int:
    """Return the hash-table slot that holds this instance, or the empty slot where it belongs."""
    mask = len(work.instance_slots) - 1
    slot = _hash_key(state * 1_000_003 + hmm * 1021 + right) & mask
    while work.instance_slots[slot] >= 0:
        instance = work.instances[work.instance_slots[slot]]
        if instance.state == state and instance.hmm == hmm and instance.right == right:
            break
        slot = (slot + 1) & mask
    return slot


@_inline_kernel
def _activate_instance(work: _Workspace, state: int, hmm: int, right: int) -> int:
    """Return the index of an instance, creating it if it is inactive; -1 if there is no capacity for it."""
    used = work.used[0]
    slot = _find_instance_slot(work, state, hmm, right)
    if work.instance_slots[slot] < 0 and used.instances < len(work.instances):
        instance = work.instances[used.instances]
        instance.state, instance.hmm, instance.right, instance.entry_node = state, hmm, right, -1
        for hmm_state in range(STATES_PER_PHONE):
            instance.scores[hmm_state], instance.nodes[hmm_state] = _LOG_ZERO, -1
        work.instance_slots[slot] = used.instances
        used.instances += 1
    return int(work.instance_slots[slot])


@_leaf_kernel
def _add_final_node(work: _Workspace, network: SearchNetwork, weights: HmmWeights, num_frames: int) -> None:
    """End the paths that have completed a word or a silence; if there are none, end the best path where it is."""
    used, contexts = work.used[0], network.contexts
    final_node = work.nodes[used.nodes]
    final_node.frame, final_node.hmm, final_node.score = num_frames, -1, _LOG_ZERO
    best, best_node = _LOG_ZERO, 0
    for instance in work.instances[: used.instances]:
        for state in range(STATES_PER_PHONE):
            if instance.scores[state] > best:
                best, best_node = instance.scores[state], instance.nodes[state]
        if instance.state & _POSITION_MASK == _BOUNDARY and instance.scores[_LAST_STATE] > _LOG_ZERO / 2:
            node = instance.nodes[_LAST_STATE]
            score = instance.scores[_LAST_STATE] + contexts.forward_weights[contexts.hmm_pdfs[instance.hmm, -1]]
            lm = 0.0
            if network.has_word_lm:
                lm = _advance_automaton(network.word_lm, instance.state >> 32, len(network.trie.entry_words) + 1)[0]
            _add_arc(
                work, node, used.nodes, NO_WORD, score - work.nodes[node].score, lm, score + weights.lm_weight * lm
            )
            final_node.score = max(final_node.score, score + weights.lm_weight * lm)
    if final_node.score == _LOG_ZERO:
        final_node.score = best if num_frames else 0.0
        acoustic = final_node.score - work.nodes[best_node].score
        _add_arc(work, best_node, used.nodes, NO_WORD, acoustic, 0.0, final_node.score)
    used.nodes += 1
    used.instances = 0


@_allocating_kernel
def _prune_lattice(work: _Workspace, lattice_beam: float) -> None:
    """Keep the arcs within `lattice_beam` of the best path into an active token or, at the end, the final node."""
    used = work.used[0]
    extra_costs = np.full(used.nodes, np.inf)
    extra_costs[0] = extra_costs[-1] = 0.0
    for instance in work.instances[: used.instances]:
        for node in instance.nodes:
            if node >= 0:
                extra_costs[node] = 0.0
    for arc in work.arcs[: used.arcs][::-1]:
        extra_cost = extra_costs[arc.target] + (work.nodes[arc.target].score - arc.score)
        if extra_cost <= lattice_beam:
            extra_costs[arc.source] = min(extra_costs[arc.source], extra_cost)
        else:
            arc.source = -1
    kept_nodes = np.flatnonzero(extra_costs < np.inf)
    new_indices = np.empty(used.nodes, np.int32)
    for new_index, old_index in enumerate(kept_nodes):
        work.nodes[new_index] = work.nodes[old_index]
        new_indices[old_index] = new_index
    used.nodes = len(kept_nodes)
    num_kept = 0
    for arc in work.arcs[: used.arcs]:
        if arc.source >= 0:
            arc.source, arc.target = new_indices[arc.source], new_indices[arc.target]
            work.arcs[num_kept] = arc
            num_kept += 1
    used.arcs = num_kept
    for instance in work.instances[: used.instances]:
        for state in range(STATES_PER_PHONE):
            if instance.nodes[state] >= 0:
                instance.nodes[state] = new_indices[instance.nodes[state]]


@_inline_kernel
def _find_graph_arcs(work: _Workspace, network: SearchNetwork, weights: HmmWeights, state: int) -> slice:
    """Locate the arcs of `state` in `work.graph_arcs`: those that end a word, then the rest by descending weight."""
    entry = work.cache[_hash_key(state) & (_CACHE_SLOTS - 1)]
    if entry.state != state:
        entry.state, entry.start = state, work.used[0].graph_arcs
        _expand_graph_state(work, network, weights, state)
        entry.end = work.used[0].graph_arcs
    return slice(entry.start, entry.end)


@_leaf_kernel
def _expand_graph_state(work: _Workspace, network: SearchNetwork, weights: HmmWeights, state: int) -> None:
    """Append the arcs of a graph state to `work.graph_arcs`."""
    trie, word_lm, spelling_lm = network.trie, network.word_lm, network.spelling_lm
    first_arc = work.used[0].graph_arcs
    history, position = state >> 32, state & _POSITION_MASK
    bonus = weights.word_bonus if position == _BOUNDARY else 0.0
    if position == _BOUNDARY:
        _insert_graph_arc(work, first_arc, state, SILENCE_PHONE, NO_WORD, 0.0, 0.0)
    if position == _SPELLING:
        lm, next_history = _advance_automaton(spelling_lm, history, SILENCE_PHONE)
        next_history = network.unknown_state if network.has_word_lm else next_history
        _insert_graph_arc(work, first_arc, next_history << 32, _EPSILON, SPELLED_WORD, lm, weights.lm_weight * lm)
    elif network.has_word_lm:
        lookahead = 0.0 if position == _BOUNDARY else _compute_lookahead(network, history, position)[0]
        for entry in range(trie.first_entries[position], trie.first_entries[position + 1]):
            lm, next_history = _advance_automaton(word_lm, history, entry)
            lm -= lookahead
            word = trie.entry_words[entry]
            _insert_graph_arc(work, first_arc, next_history << 32, _EPSILON, word, lm, weights.lm_weight * lm)
        child = position + 1
        while child < trie.subtree_ends[position]:
            lm, next_history = _compute_lookahead(network, history, child)
            lm -= lookahead
            weight = weights.lm_weight * lm + bonus
            _insert_graph_arc(work, first_arc, next_history << 32 | child, trie.phones[child], NO_WORD, lm, weight)
            child = trie.subtree_ends[child]
    if network.can_spell and position in (_BOUNDARY, _SPELLING):
        unknown_lm = 0.0
        if position == _BOUNDARY:
            bonus -= weights.unknown_cost
            if network.has_word_lm:
                unknown_lm = _advance_automaton(word_lm, history, len(trie.entry_words))[0]
                history = spelling_lm.start_state
        for phone in range(SILENCE_PHONE + 1, len(network.contexts.left_offsets)):
            lm, next_history = _advance_automaton(spelling_lm, history, phone)
            lm += unknown_lm
            if lm > _LOG_ZERO:
                weight = weights.lm_weight * lm + bonus
                _insert_graph_arc(work, first_arc, next_history << 32 | _SPELLING, phone, NO_WORD, lm, weight)


@_inline_kernel
def _insert_graph_arc(
    work: _Workspace, first_arc: int, state: int, phone: int, word: int, lm: float, weight: float
) -> None:
    """Insert an arc in order of descending weight, after the arcs that end a word, which must be inserted first."""
    arcs = work.graph_arcs
    index = work.used[0].graph_arcs
    work.used[0].graph_arcs += 1
    while index > first_arc and arcs[index - 1].phone != _EPSILON and arcs[index - 1].weight < weight:
        arcs[index] = arcs[index - 1]
        index -= 1
    arc = arcs[index]
    arc.state, arc.phone, arc.word, arc.lm, arc.weight = state, phone, word, lm, weight


@_inline_kernel
def _find_first_arc(automaton: NgramAutomaton, state: int, label: int) -> int:
    """Return the index of the first arc of `state` whose label is at least `label`."""
    if state == 0:
        return label
    low, high = np.int64(automaton.arc_offsets[state]), np.int64(automaton.arc_offsets[state + 1])
    while low < high:
        middle = (low + high) >> 1
        if automaton.labels[middle] < label:
            low = middle + 1
        else:
            high = middle
    return int(low)


@_inline_kernel
def _advance_automaton(automaton: NgramAutomaton, state: int, label: int) -> tuple[float, int]:
    """Return log p(label | state) and the next state, which backs off as long as it has no arcs."""
    weight = 0.0
    arc = _find_first_arc(automaton, state, label)
    while arc == automaton.arc_offsets[state + 1] or automaton.labels[arc] != label:
        weight += automaton.backoff_weights[state]
        state = automaton.backoff_states[state]
        arc = _find_first_arc(automaton, state, label)
    weight += automaton.weight_tree[len(automaton.labels) + arc]
    state = automaton.next_states[arc]
    while automaton.arc_offsets[state] == automaton.arc_offsets[state + 1]:
        weight += automaton.backoff_weights[state]
        state = automaton.backoff_states[state]
    return weight, state


@_leaf_kernel
def _compute_lookahead(network: SearchNetwork, history: int, trie_node: int) -> tuple[float, int]:
    """Return an upper bound on log p(word | history) below `trie_node`, and the history that those words depend on.

    A history with no arc for any of them is replaced by its back-off state. That is exact, and it lets the paths
    from different previous words recombine within a word.
    """
    lm, trie = network.word_lm, network.trie
    first_label, end_label = trie.first_entries[trie_node], trie.first_entries[trie.subtree_ends[trie_node]]
    best, backoff_weight, needed_history = _LOG_ZERO, 0.0, -1
    while True:
        low = len(lm.labels) + _find_first_arc(lm, history, first_label)
        high = len(lm.labels) + _find_first_arc(lm, history, end_label)
        if low < high and needed_history < 0:
            needed_history = history
        while low < high:
            best = max(best, backoff_weight + max(lm.weight_tree[low], lm.weight_tree[high - 1]))
            low, high = (low + 1) >> 1, high >> 1
        if history == 0:
            return best, needed_history
        backoff_weight += lm.backoff_weights[history]
        history = lm.backoff_states[history]
