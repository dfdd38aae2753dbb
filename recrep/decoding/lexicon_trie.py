"""The vocabulary of the CTC search, as a prefix tree of token sequences in flat arrays."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from recrep.types import BoolArray, FloatArray, IntArray

UNLISTED_WORD = 0  # The word id of every spelling outside the vocabulary.
BITMASK_SIZE = 64


class LexiconTrie(NamedTuple):
    """A trie in breadth-first order. Node 0 is the root, and the last node stands for all unlisted spellings.

    Attributes:
        start_node: The node at the start of a sentence.
        max_branches: One for continuing a word, plus the largest number of words that end at one node.
        child_offsets: The children of node n are `child_offsets[n] : child_offsets[n + 1]`, sorted by token.
        tokens: The last token of each node.
        child_bitmasks: For each node, bit `token % BITMASK_SIZE` of each child, which avoids most binary searches.
        letter_counts: The number of tokens of each node, not counting spaces.
        word_offsets: The words that end at node n are `words[word_offsets[n] : word_offsets[n + 1]]`.
        words: Word ids.
        lm_lookaheads: The highest unigram log-probability at or below each node.
        lm_words: The id of each word in the language model.
        starts_word: Whether each token starts a word; empty if unlisted words are not allowed.
    """

    start_node: int
    max_branches: int
    child_offsets: IntArray
    tokens: IntArray
    child_bitmasks: IntArray
    letter_counts: IntArray
    word_offsets: IntArray
    words: IntArray
    lm_lookaheads: FloatArray
    lm_words: IntArray
    starts_word: BoolArray


def compile_lexicon_trie(
    spellings: Sequence[tuple[int, Sequence[int]]],
    lm_words: IntArray,
    unigram_log_probs: FloatArray,
    space_tokens: Collection[int] = (),
    start_tokens: Sequence[int] = (),
    starts_word: Sequence[bool] = (),
) -> LexiconTrie:
    """Build the trie of `spellings`, which pairs word ids, counted from 1, with token sequences.

    `unigram_log_probs` is indexed by the values of `lm_words`. Every sentence implicitly begins with `start_tokens`.
    Unlisted words are allowed if `starts_word` is given.
    """
    words_by_spelling: dict[tuple[int, ...], list[int]] = defaultdict(list)
    unlisted_lookahead = unigram_log_probs[lm_words[UNLISTED_WORD]] if starts_word else -np.inf
    lookaheads = {(): 0.0, tuple(start_tokens): 0.0}
    for word, spelling in spellings:
        words_by_spelling[tuple(spelling)].append(word)
        lookahead = max(unigram_log_probs[lm_words[word]], unlisted_lookahead)
        for length in range(1, len(spelling) + 1):
            prefix = tuple(spelling[:length])
            lookaheads[prefix] = max(lookaheads.get(prefix, -np.inf), lookahead)

    prefixes = sorted(lookaheads, key=lambda prefix: (len(prefix), prefix))
    nodes = {prefix: node for node, prefix in enumerate(prefixes)}
    parents = np.array([nodes[prefix[:-1]] for prefix in prefixes[1:]], int)
    letter_counts = [sum(token not in space_tokens for token in prefix) for prefix in prefixes]
    node_words = []
    for prefix, letter_count in zip(prefixes, letter_counts, strict=True):
        can_be_unlisted = bool(starts_word) and letter_count > 0
        node_words.append(words_by_spelling.get(prefix, [UNLISTED_WORD] if can_be_unlisted else []))
    node_words.append([UNLISTED_WORD])

    tokens = np.array([-1, *(prefix[-1] for prefix in prefixes[1:]), -1])
    child_bitmasks = np.zeros(len(node_words), np.int64)
    np.bitwise_or.at(child_bitmasks, parents, 1 << tokens[1:-1] % BITMASK_SIZE)
    return LexiconTrie(
        start_node=nodes[tuple(start_tokens)],
        max_branches=1 + max(map(len, node_words)),
        child_offsets=1 + np.searchsorted(parents, np.arange(len(prefixes) + 2)),
        tokens=tokens,
        child_bitmasks=child_bitmasks,
        letter_counts=np.array([*letter_counts, 0]),
        word_offsets=np.cumsum([0, *map(len, node_words)]),
        words=np.array([word for words in node_words for word in words]),
        lm_lookaheads=np.array([*(lookaheads[prefix] for prefix in prefixes), unlisted_lookahead], float),
        lm_words=lm_words,
        starts_word=np.array(starts_word, bool),
    )
