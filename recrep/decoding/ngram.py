"""Back-off n-gram models: estimation from text, and compilation into flat arrays for the search kernels."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recrep.errors import RecrepError, format_truncated_list
from recrep.io.arpa import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD, ArpaModel, NgramTable
from recrep.types import BoolArray, FloatArray, IntArray

log = logging.getLogger(__name__)

_DISCOUNT = 0.85
_RESERVED_WORDS = (SENTENCE_START, SENTENCE_END, UNKNOWN_WORD)
_START_ID, _END_ID, _UNKNOWN_ID = range(3)
_START_PROBABILITY = 1e-99  # The ARPA convention for a word that is never predicted.


class _NgramCounts(NamedTuple):
    """The distinct n-grams of one order. `prefixes` and `suffixes` index those of the order below."""

    prefixes: IntArray
    suffixes: IntArray
    last_words: IntArray
    counts: IntArray


def estimate_ngram(
    sentences: Sequence[Sequence[str]], order: int, vocabulary: Iterable[str] = (), *, open_vocabulary: bool = False
) -> ArpaModel:
    """Estimate an n-gram of `order` from `sentences` by interpolated Kneser-Ney smoothing with one discount.

    The words of `vocabulary` that `sentences` lack, and the unknown word, share the unigram back-off mass. With
    `open_vocabulary`, each word that occurs once also counts as the unknown word in its context, which gives the
    Good-Turing estimate of how often, and after which words, an unknown word occurs.
    """
    words = [*_RESERVED_WORDS, *sorted(set(vocabulary).union(*sentences).difference(_RESERVED_WORDS))]
    tokens = _encode_sentences(sentences or [()], words)
    is_counted = np.ones(len(tokens), np.bool_)
    if open_vocabulary:
        is_singleton = (np.bincount(tokens)[tokens] == 1) & (tokens > _UNKNOWN_ID)
        tokens = np.concatenate([tokens, np.where(is_singleton, _UNKNOWN_ID, tokens)])
        is_counted = np.concatenate([is_counted, is_singleton])

    tables: list[NgramTable] = []
    ngrams = np.zeros((1, 0), np.int32)
    probabilities: FloatArray = np.full(1, 1 / (len(words) - 1))
    for prefixes, suffixes, last_words, counts in _count_ngrams(tokens, is_counted, order, len(words)):
        discounts = _compute_discounts(counts)
        totals = np.bincount(prefixes, counts, len(ngrams))
        backoff_mass = np.ones(len(ngrams))
        np.divide(np.bincount(prefixes, discounts, len(ngrams)), totals, out=backoff_mass, where=totals > 0)
        probabilities = (counts - discounts) / totals[prefixes] + backoff_mass[prefixes] * probabilities[suffixes]
        if tables:
            tables[-1].backoffs[:] = np.log10(backoff_mass)
        else:
            probabilities[_START_ID] = _START_PROBABILITY
        ngrams = np.column_stack([ngrams[prefixes], last_words.astype(np.int32)])
        tables.append(NgramTable(ngrams, np.log10(probabilities).astype(np.float32), np.zeros(len(ngrams), np.float32)))
    return ArpaModel(words, tables)


def _compute_discounts(counts: IntArray) -> FloatArray:
    return np.minimum(counts, _DISCOUNT)


def _encode_sentences(sentences: Sequence[Sequence[str]], words: Sequence[str]) -> IntArray:
    """Concatenate the indices in `words` of all `sentences`, each between one start symbol and one end symbol."""
    word_ids = {word: index for index, word in enumerate(words) if index >= _UNKNOWN_ID}
    tokens = []
    for sentence in sentences:
        tokens.append(_START_ID)
        tokens += [word_ids[word] for word in sentence if word in word_ids]
        tokens.append(_END_ID)
    return np.array(tokens, np.int64)


def _count_ngrams(tokens: IntArray, is_counted: BoolArray, order: int, num_words: int) -> list[_NgramCounts]:
    """Return the Kneser-Ney counts of each order; an occurrence counts if any of its `tokens` `is_counted`.

    Below the highest order, the count is the number of distinct preceding words, except at the start of a sentence.
    """
    ends = np.flatnonzero(tokens != _START_ID)  # The last position of each occurrence of the current order.
    counts = np.bincount(tokens[ends[is_counted[ends]]], minlength=num_words)
    no_history = np.zeros(num_words, np.int64)
    orders = [_NgramCounts(no_history, no_history, np.arange(num_words), counts)]
    ngram_ids = tokens.copy()  # The n-gram of the previous order that ends at each position.
    is_end_counted = is_counted[ends]
    for length in range(2, order + 1):
        if not len(ends):
            break
        is_end_counted |= is_counted[ends - length + 1]
        keys, inverse = np.unique(ngram_ids[ends - 1] * num_words + tokens[ends], return_inverse=True)
        suffixes = np.empty(len(keys), np.int64)
        suffixes[inverse] = ngram_ids[ends]
        continuation_counts = np.bincount(suffixes, minlength=len(counts))
        np.copyto(counts, continuation_counts, where=continuation_counts > 0)
        counts = np.bincount(inverse[is_end_counted], minlength=len(keys))
        orders.append(_NgramCounts(keys // num_words, suffixes, keys % num_words, counts))
        ngram_ids[ends] = inverse
        can_extend = tokens[ends - length + 1] != _START_ID
        ends = ends[can_extend]
        is_end_counted = is_end_counted[can_extend]
    return orders


class CompiledNgram(NamedTuple):
    """A trie with a node for each n-gram: node 0 is the empty one, and node 1 + w is the unigram of word w.

    A node is also the state whose history is its n-gram. Weights are in nats.

    Attributes:
        start_state: The node of the sentence start.
        end_word: The word id of the sentence end.
        child_offsets: The children of node n are `child_offsets[n] : child_offsets[n + 1]`, sorted by word.
        words: The last word of each node.
        log_probs: The log-probability of that word after the node's other words.
        backoff_weights: The back-off weight of each node.
        backoff_states: The longest proper suffix of each node that is a node too.
    """

    start_state: int
    end_word: int
    child_offsets: IntArray
    words: IntArray
    log_probs: FloatArray
    backoff_weights: FloatArray
    backoff_states: IntArray


def compile_ngram(model: ArpaModel) -> CompiledNgram:
    """Convert `model` into a trie. An n-gram that is listed twice or without its prefix raises a RecrepError."""
    num_words = len(model.words)
    keys = np.array([-1])  # parent × num_words + word for each node, which is ascending.
    log_probs = [np.zeros(1)]
    backoff_weights = [np.zeros(1)]
    backoff_states = [np.zeros(1, np.int64)]
    for order, table in enumerate(model.orders, 1):
        parents = _find_nodes(keys, num_words, table.words[:, :-1])
        _check_no_ngrams(model, table.words[parents < 0], f"is listed, but its first {order - 1} words are not")
        row_keys = parents * num_words + table.words[:, -1]
        new_keys, rows, repeats = np.unique(row_keys, return_index=True, return_counts=True)
        _check_no_ngrams(model, table.words[rows[repeats > 1]], "is listed twice")
        suffixes = np.full(len(rows), -1)
        for first_column in range(1, order + 1):  # A pruned model may lack the longest suffix.
            is_missing = suffixes < 0
            suffixes[is_missing] = _find_nodes(keys, num_words, table.words[rows[is_missing], first_column:])
        keys = np.concatenate([keys, new_keys])
        log_probs.append(table.weights[rows].astype(float))
        is_highest_order = order == len(model.orders)
        backoff_weights.append(np.zeros(len(rows)) if is_highest_order else table.backoffs[rows].astype(float))
        backoff_states.append(suffixes)
    return CompiledNgram(
        1 + model.words.index(SENTENCE_START),
        model.words.index(SENTENCE_END),
        np.searchsorted(keys, np.arange(len(keys) + 1) * num_words),
        keys % num_words,
        np.concatenate(log_probs) * math.log(10),
        np.concatenate(backoff_weights) * math.log(10),
        np.concatenate(backoff_states),
    )


def _find_nodes(keys: IntArray, num_words: int, ngrams: IntArray) -> IntArray:
    """Return the node of each row of `ngrams`, or -1 if `keys` lack it."""
    nodes = np.zeros(len(ngrams), np.int64)
    for column in ngrams.T:
        child_keys = nodes * num_words + column
        children = np.searchsorted(keys, child_keys).clip(max=len(keys) - 1)
        nodes = np.where((keys[children] == child_keys) & (nodes >= 0), children, -1)
    return nodes


def _check_no_ngrams(model: ArpaModel, invalid_ngrams: IntArray, error_message: str) -> None:
    if len(invalid_ngrams):
        text = " ".join(model.words[word] for word in invalid_ngrams[0])
        raise RecrepError(f"{model.source}: {text!r} {error_message}.")


def check_coverage(is_covered: Mapping[str, object], source: str, predicate: str) -> None:
    """Raise a RecrepError if no word of `is_covered` has a true value, and warn if under half have.

    A different letter case or phone set would otherwise give wrong transcripts silently. The message reads
    "no word of `source` `predicate`".
    """
    missing_words = [word for word in is_covered if not is_covered[word]]
    if len(missing_words) == len(is_covered):
        examples = format_truncated_list(missing_words, 3)
        raise RecrepError(f"no word of {source} ({examples}) {predicate}. Check the letter case and the symbols.")
    if 2 * len(missing_words) > len(is_covered):
        plural_predicate = predicate.replace("is in", "are in")
        examples = format_truncated_list(missing_words)
        log.warning("under half of the words of %s %s; not %s", source, plural_predicate, examples)
