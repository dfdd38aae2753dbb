"""CTC prefix beam search over words, with an n-gram model.

A prefix is a token sequence with the words that it has completed. A word is completed by the first token of the next
one, so the same search serves letters, pieces, phones with homophones, and whole words.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from recrep.data.tokens import BLANK
from recrep.decoding.lexicon_trie import BITMASK_SIZE, UNLISTED_WORD, LexiconTrie
from recrep.decoding.ngram import CompiledNgram
from recrep.types import FloatArray, IntArray

NO_INDEX = -1
_LOG_ZERO = -1e30
# Columns of the prefix tree: the parent prefix, the token appended to it, the word that this completed, its step,
_PARENT, _TOKEN, _WORD, _STEP = range(4)
# the lexicon node, the n-gram state, the first child, the next sibling, and the index in the beam.
_TRIE_NODE, _LM_STATE, _CHILD, _SIBLING, _SLOT = range(4, 9)
# Columns of the scores: the log-probabilities of the paths that end in a blank and in the last token, that of the
# completed words, the bonuses minus the costs, the n-gram look-ahead of the current word, the score of emitting the
# last token at _STEP, and the log-probability of all paths.
_BLANK_SCORE, _TOKEN_SCORE, _LM_SCORE, _BONUS, _LOOKAHEAD, _STEP_SCORE, _CTC_SCORE = range(7)

_kernel = njit(cache=True, nogil=True)
# These allocate nothing, and reference counting of their arrays would dominate their time.
_inline_kernel = njit(cache=True, nogil=True, _nrt=False, forceinline=True)  # type: ignore[call-overload]


class ScoreWeights(NamedTuple):
    """The weights of a hypothesis's total score, in nats.

    The total is log p(tokens | audio) + `lm_weight` × log p(words) + `word_bonus` × the number of words
    - `unlisted_cost` × the number of letters in unlisted words.
    """

    lm_weight: float
    word_bonus: float
    unlisted_cost: float


class _BeamState(NamedTuple):
    """The arrays of one step. The candidates are the prefixes of the beam, followed by their extensions."""

    step: int
    tree: IntArray
    prefixes: IntArray  # The beam before the step.
    scores: FloatArray  # The scores of `prefixes` before the step.
    candidate_scores: FloatArray
    candidate_rows: IntArray  # The row that each extension gets in `tree` if it survives.
    ranked_totals: FloatArray  # The best totals so far, in descending order.
    ranked_candidates: IntArray  # The candidate with each of those totals.


@_inline_kernel
def advance_ngram(model: CompiledNgram, state: int, word: int) -> tuple[float, int]:
    """Return log p(`word` | `state`) in nats, and the next state of `model`."""
    backoff_weight = 0.0
    while state:
        child = _find_child(model.child_offsets, model.words, state, word)
        if child != NO_INDEX:
            return backoff_weight + model.log_probs[child], child
        backoff_weight += model.backoff_weights[state]
        state = model.backoff_states[state]
    return backoff_weight + model.log_probs[1 + word], 1 + word


@_inline_kernel
def _find_child(child_offsets: IntArray, labels: IntArray, node: int, label: int) -> int:
    low, high = child_offsets[node], child_offsets[node + 1]
    while low < high:
        middle = (low + high) // 2
        if labels[middle] == label:
            return int(middle)
        low, high = (middle + 1, high) if labels[middle] < label else (low, middle)
    return NO_INDEX


@_inline_kernel
def _add_log_probs(first: float, second: float) -> float:
    high, low = max(first, second), min(first, second)
    return high if low < high - 20 else high + np.log(1 + np.exp(low - high))  # log1p is slower, and no more useful.


@_kernel
def run_beam_search(
    log_probs: FloatArray, trie: LexiconTrie, model: CompiledNgram, weights: ScoreWeights, beam: int, margin: float
) -> tuple[IntArray, IntArray, FloatArray]:
    """Search `log_probs` (num_steps, num_tokens), keeping `beam` prefixes at each step.

    A token that is `margin` nats below the best one of its step is not tried. Return the prefix tree, the hypotheses
    as rows of (prefix, last word), best first, and their total, CTC and n-gram scores.
    """
    tree = np.full((64 * beam, _SLOT + 1), NO_INDEX, np.int64)
    tree[0, _TRIE_NODE] = trie.start_node
    tree[0, _LM_STATE] = model.start_state
    tree_size = beam_size = 1
    candidate_scores = np.empty((0, _CTC_SCORE + 1))
    candidate_rows = np.empty((0, _LM_STATE + 1), np.int64)
    prefixes, next_prefixes, ranked = np.zeros((3, beam), np.int64)
    totals = np.empty(beam)
    scores = np.zeros((beam, _CTC_SCORE + 1))
    scores[0, _TOKEN_SCORE] = _LOG_ZERO
    tokens = np.empty(log_probs.shape[1], np.int64)
    for step, row in enumerate(log_probs):
        best = row.max()
        num_tokens = _select_tokens(row, best - margin, tokens)
        capacity = beam * (1 + num_tokens * trie.max_branches)
        if capacity > len(candidate_scores):
            candidate_scores = np.empty((capacity, _CTC_SCORE + 1))
            candidate_rows = np.empty((capacity, _LM_STATE + 1), np.int64)
        state = _BeamState(step, tree, prefixes[:beam_size], scores, candidate_scores, candidate_rows, totals, ranked)
        beam_size = _update_prefixes(state, row, best, margin, weights)
        if num_tokens:
            beam_size = _extend_prefixes(state, row, tokens[:num_tokens], beam_size, trie, model, weights)
        tree_size = _commit_beam(state, ranked[:beam_size], next_prefixes, tree_size)
        if tree_size + beam > len(tree):
            tree = np.concatenate((tree, np.full_like(tree, NO_INDEX)))
        prefixes, next_prefixes = next_prefixes, prefixes
    hypotheses, final_scores = _finalize_prefixes(tree, prefixes[:beam_size], scores, trie, model, weights)
    return tree[:tree_size], hypotheses, final_scores


@_kernel
def trace_prefix(tree: IntArray, prefix: int, word: int) -> IntArray:
    """Return three rows for a hypothesis of `run_beam_search`: its tokens, the word that each completes, their steps.

    The tokens of an incomplete last word are left out.
    """
    length = 0
    rows = np.empty((3, len(tree)), np.int64)
    while prefix:
        if length or word != NO_INDEX:
            length += 1
            rows[0, -length], rows[1, -length], rows[2, -length] = tree[prefix, _TOKEN], word, tree[prefix, _STEP]
        word = tree[prefix, _WORD]
        prefix = tree[prefix, _PARENT]
    rows = rows[:, len(tree) - length :]
    for index in range(length - 2, -1, -1):  # Another prefix may have moved a shared token to a later step.
        rows[2, index] = max(min(rows[2, index], rows[2, index + 1] - 1), index)
    return rows


@_inline_kernel
def _update_prefixes(state: _BeamState, row: FloatArray, best: float, margin: float, weights: ScoreWeights) -> int:
    """Score and rank the prefixes that are already in the beam, and return the number ranked."""
    step, tree, prefixes, scores, candidates, _, _, _ = state
    for slot, prefix in enumerate(prefixes):
        tree[prefix, _SLOT] = slot
        _copy_row(scores, slot, candidates, slot)
        candidates[slot, _BLANK_SCORE] = scores[slot, _CTC_SCORE] + row[BLANK]
        candidates[slot, _TOKEN_SCORE] += row[tree[prefix, _TOKEN]]
        candidates[slot, _STEP_SCORE] += best
    num_ranked = 0
    for slot, prefix in enumerate(prefixes):
        parent, token = tree[prefix, _PARENT], tree[prefix, _TOKEN]
        # A prefix whose parent is in the beam is also reached from that parent.
        if prefix and tree[parent, _SLOT] != NO_INDEX and row[token] > best - margin:
            column = _BLANK_SCORE if token == tree[parent, _TOKEN] else _CTC_SCORE
            entry_score = row[token] + scores[tree[parent, _SLOT], column]
            candidates[slot, _TOKEN_SCORE] = _add_log_probs(candidates[slot, _TOKEN_SCORE], entry_score)
            if entry_score > candidates[slot, _STEP_SCORE]:
                candidates[slot, _STEP_SCORE] = entry_score
                tree[prefix, _STEP] = step
        candidates[slot, _CTC_SCORE] = _add_log_probs(candidates[slot, _BLANK_SCORE], candidates[slot, _TOKEN_SCORE])
        lm_score = candidates[slot, _LM_SCORE] + candidates[slot, _LOOKAHEAD]
        prior_score = weights.lm_weight * lm_score + candidates[slot, _BONUS]
        num_ranked = _rank_candidate(state, candidates[slot, _CTC_SCORE] + prior_score, slot, num_ranked)
    return num_ranked


@_inline_kernel
def _extend_prefixes(
    state: _BeamState,
    row: FloatArray,
    tokens: IntArray,
    num_ranked: int,
    trie: LexiconTrie,
    model: CompiledNgram,
    weights: ScoreWeights,
) -> int:
    """Rank the extensions of the beam's prefixes by `tokens`, and return the new number ranked."""
    step, tree, prefixes, scores, candidate_scores, candidate_rows, ranked_totals, _ = state
    num_candidates = len(prefixes)
    beam = len(ranked_totals)
    is_open_vocabulary = len(trie.starts_word) > 0
    token_bitmask = 0
    for token in tokens:
        token_bitmask |= 1 << token % BITMASK_SIZE
    for slot, prefix in enumerate(prefixes):
        node = tree[prefix, _TRIE_NODE]
        # The first branch continues the word. Each other one completes a word, and continues from the root.
        for branch in range(trie.word_offsets[node] - 1, trie.word_offsets[node + 1]):
            completes_word = branch >= trie.word_offsets[node]
            parent_node = 0 if completes_word else node
            child_bitmask = trie.child_bitmasks[parent_node]
            if not (is_open_vocabulary or child_bitmask & token_bitmask):
                continue
            word = NO_INDEX
            lm_state = tree[prefix, _LM_STATE]
            lm_score = scores[slot, _LM_SCORE]
            bonus = scores[slot, _BONUS]
            if parent_node == 0 or prefix == 0:
                bonus += weights.word_bonus
            for token in tokens:
                # A full beam admits nothing below its worst total, and the n-gram can only lower a score.
                threshold = ranked_totals[beam - 1] if num_ranked == beam else _LOG_ZERO
                if row[token] + scores[slot, _CTC_SCORE] + weights.lm_weight * lm_score + bonus <= threshold:
                    break
                next_node = NO_INDEX
                cost = 0.0
                if child_bitmask >> token % BITMASK_SIZE & 1:
                    next_node = _find_child(trie.child_offsets, trie.tokens, parent_node, token)
                if next_node == NO_INDEX:
                    if not is_open_vocabulary:
                        continue
                    if trie.starts_word[token] != (parent_node == 0) and (prefix or parent_node):
                        continue
                    next_node = len(trie.tokens) - 1
                    cost = weights.unlisted_cost * (trie.letter_counts[parent_node] + 1)
                if completes_word and word == NO_INDEX:
                    word = trie.words[branch]
                    log_prob, lm_state = advance_ngram(model, lm_state, trie.lm_words[word])
                    lm_score += log_prob
                    if word == UNLISTED_WORD:
                        bonus -= weights.unlisted_cost * trie.letter_counts[node]
                ctc_score = row[token] + scores[slot, _BLANK_SCORE if token == tree[prefix, _TOKEN] else _CTC_SCORE]
                lookahead = _compute_lookahead(trie, model, next_node, lm_state)
                total = ctc_score + weights.lm_weight * (lm_score + lookahead) + bonus - cost
                if total <= threshold:
                    continue
                existing_prefix = _find_extension(tree, prefix, token, word)
                if existing_prefix == NO_INDEX or tree[existing_prefix, _SLOT] == NO_INDEX:
                    new_scores = (_LOG_ZERO, ctc_score, lm_score, bonus - cost, lookahead, ctc_score, ctc_score)
                    for column, score in enumerate(new_scores):
                        candidate_scores[num_candidates, column] = score
                    for column, value in enumerate((prefix, token, word, step, next_node, lm_state)):
                        candidate_rows[num_candidates, column] = value
                    num_ranked = _rank_candidate(state, total, num_candidates, num_ranked)
                    num_candidates += 1
    return num_ranked


@_inline_kernel
def _commit_beam(state: _BeamState, survivors: IntArray, next_prefixes: IntArray, tree_size: int) -> int:
    """Write the prefixes of the candidates `survivors` into `next_prefixes`, and return the new size of the tree."""
    step, tree, prefixes, scores, candidate_scores, candidate_rows, _, _ = state
    for prefix in prefixes:
        tree[prefix, _SLOT] = NO_INDEX
    for slot, candidate in enumerate(survivors):
        _copy_row(candidate_scores, candidate, scores, slot)
        if candidate < len(prefixes):
            next_prefixes[slot] = prefixes[candidate]
            continue
        parent = candidate_rows[candidate, _PARENT]
        prefix = _find_extension(tree, parent, candidate_rows[candidate, _TOKEN], candidate_rows[candidate, _WORD])
        if prefix == NO_INDEX:
            prefix = tree_size
            tree_size += 1
            _copy_row(candidate_rows, candidate, tree, prefix)
            tree[prefix, _SIBLING] = tree[parent, _CHILD]
            tree[parent, _CHILD] = prefix
        elif tree[prefix, _CHILD] == NO_INDEX:
            tree[prefix, _STEP] = step
        next_prefixes[slot] = prefix
    return tree_size


@_inline_kernel
def _select_tokens(row: FloatArray, threshold: float, tokens: IntArray) -> int:
    """Write the tokens above `threshold` into `tokens`, best first and without the blank, and return their number."""
    num_tokens = 0
    for token in range(len(row)):
        if row[token] > threshold and token != BLANK:
            index = num_tokens
            num_tokens += 1
            while index and row[tokens[index - 1]] < row[token]:
                tokens[index] = tokens[index - 1]
                index -= 1
            tokens[index] = token
    return num_tokens


@_inline_kernel
def _rank_candidate(state: _BeamState, total: float, candidate: int, num_ranked: int) -> int:
    """Insert `candidate` among the `num_ranked` best so far, and return their new number."""
    if total < _LOG_ZERO / 2:
        return num_ranked
    totals, candidates = state.ranked_totals, state.ranked_candidates
    index = min(num_ranked, len(totals) - 1)
    while index and totals[index - 1] < total:
        totals[index], candidates[index] = totals[index - 1], candidates[index - 1]
        index -= 1
    totals[index], candidates[index] = total, candidate
    return min(num_ranked + 1, len(totals))


@_inline_kernel
def _copy_row(source: FloatArray | IntArray, source_row: int, target: FloatArray | IntArray, target_row: int) -> None:
    for column in range(source.shape[1]):  # Creating a slice would cost more than copying so few values.
        target[target_row, column] = source[source_row, column]


@_inline_kernel
def _find_extension(tree: IntArray, prefix: int, token: int, word: int) -> int:
    child = tree[prefix, _CHILD]
    while child != NO_INDEX and (tree[child, _TOKEN] != token or tree[child, _WORD] != word):
        child = tree[child, _SIBLING]
    return int(child)


@_inline_kernel
def _compute_lookahead(trie: LexiconTrie, model: CompiledNgram, node: int, lm_state: int) -> float:
    """Return the n-gram score of the word at `node` if it is the only one left, and the unigram look-ahead if not."""
    first_word = trie.word_offsets[node]
    is_leaf = trie.child_offsets[node] == trie.child_offsets[node + 1]
    if is_leaf and trie.word_offsets[node + 1] == first_word + 1:
        return advance_ngram(model, lm_state, trie.lm_words[trie.words[first_word]])[0]
    return float(trie.lm_lookaheads[node])


@_kernel
def _finalize_prefixes(
    tree: IntArray,
    prefixes: IntArray,
    scores: FloatArray,
    trie: LexiconTrie,
    model: CompiledNgram,
    weights: ScoreWeights,
) -> tuple[IntArray, FloatArray]:
    """Complete the last word and the sentence of each prefix, and sort the hypotheses by descending total.

    A prefix that ends within a word is kept only if all of them do, and then its last word is NO_INDEX.
    """
    capacity = len(prefixes) * trie.max_branches
    hypotheses = np.empty((capacity, 2), np.int64)
    final_scores = np.empty((capacity, 3))
    num_hypotheses = 0
    for allows_incomplete_word in (False, True):
        for slot, prefix in enumerate(prefixes):
            node = tree[prefix, _TRIE_NODE]
            first_word = trie.word_offsets[node]
            first_branch = first_word - 1 if prefix == 0 or allows_incomplete_word else first_word
            for branch in range(first_branch, trie.word_offsets[node + 1]):
                word = NO_INDEX
                lm_state = tree[prefix, _LM_STATE]
                ctc_score, lm_score, bonus = scores[slot, _CTC_SCORE], scores[slot, _LM_SCORE], scores[slot, _BONUS]
                if branch >= first_word:
                    word = trie.words[branch]
                    log_prob, lm_state = advance_ngram(model, lm_state, trie.lm_words[word])
                    lm_score += log_prob
                    if word == UNLISTED_WORD:
                        bonus -= weights.unlisted_cost * trie.letter_counts[node]
                lm_score += advance_ngram(model, lm_state, model.end_word)[0]
                hypotheses[num_hypotheses] = (prefix, word)
                final_scores[num_hypotheses] = (ctc_score + weights.lm_weight * lm_score + bonus, ctc_score, lm_score)
                num_hypotheses += 1
        if num_hypotheses:
            break
    order = np.argsort(-final_scores[:num_hypotheses, 0])
    return hypotheses[order], final_scores[order]
