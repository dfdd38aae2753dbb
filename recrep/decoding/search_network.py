"""The flat arrays that the HMM search composes on the fly: context table, pronunciation trie and n-grams."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recrep.decoding.ngram import CompiledNgram
from recrep.hmm.state_tying import LEFT_CONTEXT, RIGHT_CONTEXT, STATES_PER_PHONE, StateTying, get_pdf
from recrep.types import FloatArray, IntArray


class ContextTable(NamedTuple):
    """The distinct HMMs of all triphones.

    The HMM of a triphone is `hmm_ids[left_offsets[phone, left] + right_offsets[phone, right]]`.

    Attributes:
        left_offsets: Shape (num_phones, num_phones).
        right_offsets: Shape (num_phones, num_phones).
        hmm_ids: One entry for each pair of context classes of each phone.
        hmm_phones: The central phone of each HMM, of shape (num_hmms,).
        hmm_pdfs: The pdfs of each HMM, of shape (num_hmms, STATES_PER_PHONE).
        self_loop_weights: The log-probability of staying in a state, of shape (num_pdfs,).
        forward_weights: The log-probability of leaving a state, of shape (num_pdfs,).
    """

    left_offsets: IntArray
    right_offsets: IntArray
    hmm_ids: IntArray
    hmm_phones: IntArray
    hmm_pdfs: IntArray
    self_loop_weights: FloatArray
    forward_weights: FloatArray


class PronunciationTrie(NamedTuple):
    """A prefix tree of pronunciations in depth-first order; node 0 is the root.

    The pronunciations are sorted, so the words that end at node n are `first_entries[n] : first_entries[n + 1]`,
    and those at or below it are `first_entries[n] : first_entries[subtree_ends[n]]`.

    Attributes:
        phones: The last phone of each node.
        subtree_ends: The first node after each node's descendants, which is its next sibling if it has one.
        first_entries: Shape (num_nodes + 1,).
        entry_words: The word index of each pronunciation.
    """

    phones: IntArray
    subtree_ends: IntArray
    first_entries: IntArray
    entry_words: IntArray


class NgramAutomaton(NamedTuple):
    """A back-off n-gram whose arcs carry the labels of the search in place of words. Weights are in nats.

    State 0 is the empty history and has an arc for every label.

    Attributes:
        start_state: The state at the start of a sentence.
        arc_offsets: The arcs of state s are `arc_offsets[s] : arc_offsets[s + 1]`, sorted by label.
        labels: The label of each arc.
        next_states: The destination of each arc.
        weight_tree: A segment tree of maxima, whose second half holds the weight of each arc.
        backoff_weights: The back-off weight of each state.
        backoff_states: The state to which each state backs off.
    """

    start_state: int
    arc_offsets: IntArray
    labels: IntArray
    next_states: IntArray
    weight_tree: FloatArray
    backoff_weights: FloatArray
    backoff_states: IntArray


class SearchNetwork(NamedTuple):
    """Everything that the search reads apart from the log-likelihoods.

    Attributes:
        contexts: The HMM of each triphone.
        trie: The pronunciations of the listed words.
        word_lm: Its labels are the trie's entries, followed by the unknown word and the end of the sentence.
        spelling_lm: Its labels are phones, with the silence phone standing for the end of a word.
        unknown_state: The state of `word_lm` after an unknown word.
        can_spell: Whether words can be spelled with `spelling_lm`.
        has_word_lm: If False, every word is spelled, and the history of `spelling_lm` crosses word boundaries.
    """

    contexts: ContextTable
    trie: PronunciationTrie
    word_lm: NgramAutomaton
    spelling_lm: NgramAutomaton
    unknown_state: int
    can_spell: bool
    has_word_lm: bool


def build_context_table(tying: StateTying, self_loop_probs: FloatArray) -> ContextTable:
    """Tabulate the HMM of every triphone of `tying`, given `self_loop_probs` of shape (num_pdfs,)."""
    num_phones = len(tying.roots)
    left_offsets = np.empty((num_phones, num_phones), np.int32)
    right_offsets = np.empty((num_phones, num_phones), np.int32)
    hmm_ids: list[int] = []
    hmms: dict[tuple[int, ...], int] = {}
    for phone in range(num_phones):
        left_phones, left_classes = _find_context_classes(tying, phone, LEFT_CONTEXT)
        right_phones, right_classes = _find_context_classes(tying, phone, RIGHT_CONTEXT)
        left_offsets[phone] = len(hmm_ids) + left_classes * len(right_phones)
        right_offsets[phone] = right_classes
        for left in left_phones:
            for right in right_phones:
                pdfs = [get_pdf(tying, left, phone, right, state) for state in range(STATES_PER_PHONE)]
                hmm_ids.append(hmms.setdefault((phone, *pdfs), len(hmms)))
    definitions = np.array(list(hmms), np.int32)
    probabilities = np.asarray(self_loop_probs, np.float64)
    return ContextTable(
        left_offsets,
        right_offsets,
        np.array(hmm_ids, np.int32),
        definitions[:, 0].copy(),
        definitions[:, 1:].copy(),
        np.log(probabilities),
        np.log1p(-probabilities),
    )


def _find_context_classes(tying: StateTying, phone: int, context: int) -> tuple[IntArray, IntArray]:
    """Group the neighbours that no question of `phone` separates; return one member of each class, and all classes."""
    answers = [np.zeros(len(tying.roots), np.bool_)]
    pending_nodes = tying.roots[phone].tolist()
    while pending_nodes:
        node = pending_nodes.pop()
        if node >= 0:
            tested_context, question, *children = tying.nodes[node].tolist()
            pending_nodes += children
            if tested_context == context:
                answers.append(tying.questions[question])
    _, members, classes = np.unique(np.stack(answers, axis=1), axis=0, return_index=True, return_inverse=True)
    return members, classes.reshape(-1)


def build_pronunciation_trie(pronunciations: Sequence[Sequence[Sequence[int]]]) -> PronunciationTrie:
    """Build the trie of `pronunciations`, which holds the nonempty phone sequences of each word."""
    entries = sorted({(tuple(phones), word) for word, variants in enumerate(pronunciations) for phones in variants})
    node_phones = [-1]
    subtree_ends = [0]
    first_entries = [0]
    path: list[int] = []  # The nodes of the previous entry, without the root.
    for entry, (phones, _) in enumerate(entries):
        depth = 0
        while depth < len(path) and node_phones[path[depth]] == phones[depth]:
            depth += 1
        del path[depth:]
        for phone in phones[depth:]:
            path.append(len(node_phones))
            node_phones.append(phone)
            subtree_ends.append(0)
            first_entries.append(entry)
        for node in path:
            subtree_ends[node] = len(node_phones)
    subtree_ends[0] = len(node_phones)
    return PronunciationTrie(
        np.array(node_phones, np.int32),
        np.array(subtree_ends, np.int32),
        np.array([*first_entries, len(entries)], np.int32),
        np.array([word for _, word in entries], np.int32),
    )


def build_ngram_automaton(
    ngram: CompiledNgram, label_words: Sequence[int], unigram_penalties: Mapping[int, float]
) -> NgramAutomaton:
    """Relabel `ngram`, so that label i has the probabilities of the word `label_words[i]`.

    A label that is a key of `unigram_penalties` gets only the unigram arc of its word, with that many nats subtracted.
    This keeps the automaton small if thousands of labels stand for the unknown word.
    """
    words = np.array(label_words, np.int64)
    num_labels = len(words)
    penalties = np.zeros(num_labels)
    penalties[list(unigram_penalties)] = list(unigram_penalties.values())

    # Each n-gram above the unigrams becomes one arc for each label of its last word.
    context_labels = np.setdiff1d(np.arange(num_labels), list(unigram_penalties))
    context_labels = context_labels[np.argsort(words[context_labels], kind="stable")]
    first_node = int(ngram.child_offsets[1])
    label_offsets = np.searchsorted(words[context_labels], np.arange(first_node))
    label_counts = np.diff(label_offsets)[ngram.words[first_node:]]
    nodes = np.repeat(np.arange(first_node, len(ngram.words), dtype=np.int32), label_counts)
    variants = np.arange(len(nodes)) - np.repeat(np.cumsum(label_counts) - label_counts, label_counts)
    labels = context_labels[label_offsets[ngram.words[nodes]] + variants]
    num_states = len(ngram.words)
    parents = np.repeat(np.arange(num_states), np.diff(ngram.child_offsets))[nodes - 1]
    order = np.argsort(parents * num_labels + labels)

    next_states = np.concatenate([1 + words, nodes[order]], dtype=np.int32)
    weights = ngram.log_probs[next_states]
    weights[:num_labels] -= penalties
    arc_counts = np.bincount(parents, minlength=num_states)
    arc_counts[0] = num_labels
    return NgramAutomaton(
        ngram.start_state,
        np.concatenate([[0], np.cumsum(arc_counts)], dtype=np.int32),
        np.concatenate([np.arange(num_labels), labels[order]], dtype=np.int32),
        next_states,
        _build_segment_tree(weights),
        ngram.backoff_weights.astype(np.float32),
        ngram.backoff_states.astype(np.int32),
    )


def _build_segment_tree(values: FloatArray) -> FloatArray:
    """Return `tree` such that `tree[len(values):]` is `values` and `tree[i]` is the larger of entries 2i and 2i + 1."""
    tree = np.zeros(2 * len(values), np.float32)
    end = len(values)
    tree[end:] = values
    while end > 1:
        start = (end + 1) // 2
        tree[start:end] = np.maximum(tree[2 * start : 2 * end : 2], tree[2 * start + 1 : 2 * end : 2])
        end = start
    return tree
