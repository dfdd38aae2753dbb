"""The graph of the triphone sequences that a transcript allows."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE
from recrep.types import BoolArray, IntArray

# For each word its pronunciation variants, each a nonempty sequence of phone indices above SILENCE_PHONE.
Transcript = Sequence[Sequence[Sequence[int]]]
NO_WORD = -1


class TranscriptGraph(NamedTuple):
    """Triphone nodes in topological order. Node n has the HMM states from `n * STATES_PER_PHONE`.

    Attributes:
        triphones: The row (left, phone, right) of each node, shape (N, 3). The contexts of silence are unused.
        word_indices: The position of each node's word in the transcript, or NO_WORD for silence; shape (N,).
        arc_offsets: Node n leads to `arc_targets[arc_offsets[n]:arc_offsets[n + 1]]`; shape (N + 1,).
        arc_targets: Node indices, each above that of its source.
        is_initial: Whether a path may start at the node, shape (N,).
        is_final: Whether a path may end at the node, shape (N,).
        min_frames: The length of the shortest path.
    """

    triphones: IntArray
    word_indices: IntArray
    arc_offsets: IntArray
    arc_targets: IntArray
    is_initial: BoolArray
    is_final: BoolArray
    min_frames: int


def build_transcript_graph(transcript: Transcript, num_phones: int) -> TranscriptGraph:
    """Return the graph of all pronunciations of `transcript`, with optional silence around every word.

    Raises:
        ValueError: If a word has no pronunciation, or one is empty or has a phone outside 1 to `num_phones - 1`.
    """
    # First a graph of phones. The predecessor -1 is the start of the utterance.
    phones = [SILENCE_PHONE]
    words = [NO_WORD]
    predecessors = [[-1]]
    frontier = [-1, 0]
    for word_index, variants in enumerate(transcript):
        if not variants or not all(
            len(variant) and min(variant) > 0 and max(variant) < num_phones for variant in variants
        ):
            raise ValueError(f"Word {word_index} needs pronunciations of phones 1 to {num_phones - 1}; got {variants}.")
        word_ends = []
        for variant in dict.fromkeys(map(tuple, variants)):
            sources = frontier
            for phone in variant:
                predecessors.append(sources)
                sources = [len(phones)]
                phones.append(phone)
                words.append(word_index)
            word_ends += sources
        frontier = [*word_ends, len(phones)]
        predecessors.append(word_ends)
        phones.append(SILENCE_PHONE)
        words.append(NO_WORD)

    # The last phone is silence, so phones[-1] is also the left context at the start.
    right_contexts: list[set[int]] = [set() for _ in phones]
    for index, sources in enumerate(predecessors):
        for source in sources:
            right_contexts[source].add(phones[index])

    # Then one node for each phone and pair of contexts.
    triphones: list[tuple[int, int, int]] = []
    origins: list[int] = []
    targets: list[list[int]] = []
    initial_nodes = []
    copies: list[range] = []
    for index, phone in enumerate(phones):
        lefts = sorted({phones[source] for source in predecessors[index]})
        pairs = product(lefts, sorted(right_contexts[index]))
        first_node = len(triphones)
        for left, right in [(SILENCE_PHONE, SILENCE_PHONE)] if phone == SILENCE_PHONE else pairs:
            for source in predecessors[index]:
                if phone != SILENCE_PHONE and phones[source] != left:
                    continue
                if source < 0:
                    initial_nodes.append(len(triphones))
                    continue
                for node in copies[source]:
                    if phones[source] == SILENCE_PHONE or triphones[node][2] == phone:
                        targets[node].append(len(triphones))
            triphones.append((left, phone, right))
            origins.append(index)
            targets.append([])
        copies.append(range(first_node, len(triphones)))

    triphone_array = np.array(triphones, np.int32)
    min_phones = max(1, sum(min(map(len, variants)) for variants in transcript))
    return TranscriptGraph(
        triphones=triphone_array,
        word_indices=np.array(words, np.int32)[origins],
        arc_offsets=np.cumsum([0, *map(len, targets)], dtype=np.int32),
        arc_targets=np.array([target for node_targets in targets for target in node_targets], np.int32),
        is_initial=np.isin(np.arange(len(triphones)), initial_nodes),
        is_final=np.isin(origins, frontier) & (triphone_array[:, 2] == SILENCE_PHONE),
        min_frames=STATES_PER_PHONE * min_phones,
    )


def build_linear_graph(phones: IntArray) -> TranscriptGraph:
    """Return the graph whose only phone sequence is `phones`, with NO_WORD for all word indices."""
    count = len(phones)
    padded = np.pad(phones, 1, constant_values=SILENCE_PHONE).astype(np.int32)
    nodes = np.arange(count, dtype=np.int32)
    return TranscriptGraph(
        triphones=np.column_stack([padded[:-2], padded[1:-1], padded[2:]]),
        word_indices=np.full(count, NO_WORD, np.int32),
        arc_offsets=np.append(nodes, nodes[-1]),
        arc_targets=nodes[1:],
        is_initial=nodes == 0,
        is_final=nodes == count - 1,
        min_frames=STATES_PER_PHONE * count,
    )
