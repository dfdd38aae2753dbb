"""Search for a written word or phrase: a Viterbi match of its symbols, combined with word posteriors."""

import logging
from collections.abc import Sequence
from itertools import islice, product
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from recrep.io.text import split_words
from recrep.io.text_normalization import TextNormalizer
from recrep.keyword_search.index import SearchIndex
from recrep.keyword_search.matches import Matches, list_candidates, select_matches
from recrep.keyword_search.transcript_scores import BLANK, COST_UNITS_PER_NAT, END, GAP, START
from recrep.types import BoolArray, FloatArray, IntArray

log = logging.getLogger(__name__)

DELETION_COST = 12.0  # Nats, for a symbol of the query that has no step.
POSTERIOR_FLOOR = 0.01  # The posterior of a word that no hypothesis has.
CONFIDENT_SCORE = -3.0
_MAX_VARIANTS = 8
_IMPOSSIBLE = 1 << 29
_PUNCTUATION_REMOVER = TextNormalizer(strip_punctuation=True)


class TextSearch:
    """Finds written queries in `index`, which must have been built with a recogniser."""

    def __init__(self, index: SearchIndex) -> None:
        assert index.record.alphabet is not None
        self._index = index
        self._phone_set = index.record.alphabet.create_phone_set()
        self._word_ids = {word: word_id for word_id, word in enumerate(index.record.vocabulary)}

    def find_matches(self, query: str) -> Matches | None:
        """Return the matches of `query`, best first, or None if the model has none of the symbols of one of its words.

        A score is at most 0, which is a certain word whose symbols are the most probable ones at each step.
        """
        words = [form for word in split_words(query) for form in self._normalize_word(word)]
        spellings = [self._spell_word(word) for word in words]
        if not (words and all(spellings)):
            return None
        variants = [self._match_spelling(variant) for variant in islice(product(*spellings), _MAX_VARIANTS)]
        candidates = Matches(*map(np.concatenate, zip(*variants, strict=True)))
        posteriors = np.min([self._sum_posteriors(word, candidates) for word in words], axis=0)
        scores = candidates.scores + np.log(posteriors.clip(POSTERIOR_FLOOR, 1))
        return select_matches(candidates._replace(scores=scores), CONFIDENT_SCORE)

    def _normalize_word(self, word: str) -> list[str]:
        """Return `word` with the case and punctuation that the model was trained on. It may become several or none."""
        stripped = _PUNCTUATION_REMOVER.normalize(word)
        forms = [change_case(text) for text in (word, stripped) for change_case in (str, str.lower, str.upper)]

        def count_unknown(form: str) -> tuple[int, int]:
            lexicon = self._phone_set.pronouncer.lexicon
            unlisted_words = [part for part in form.split() if part not in self._word_ids and part not in lexicon]
            symbols = [symbol for part in unlisted_words for symbol in self._pronounce_word(part)[0]]
            return sum(symbol not in self._phone_set.ids for symbol in symbols), len(unlisted_words)

        return min(forms, key=count_unknown).split()

    def _pronounce_word(self, word: str) -> list[list[str]]:
        return self._phone_set.pronouncer.pronounce_word(word)

    def _spell_word(self, word: str) -> list[list[int]]:
        """Return the symbol ids of each pronunciation of `word`, without the symbols that the model lacks."""
        if spellings := self._phone_set.encode_word(word):
            return spellings
        symbol_ids = self._phone_set.ids
        symbols = self._pronounce_word(word)[0]
        known_ids = [symbol_ids[symbol] for symbol in symbols if symbol in symbol_ids]
        if not known_ids:
            return []
        unknown_symbols = dict.fromkeys(symbol for symbol in symbols if symbol not in symbol_ids)
        log.warning("%r is searched without %s, which the model lacks", word, ", ".join(map(repr, unknown_symbols)))
        return [known_ids]

    def _match_spelling(self, spelling: Sequence[list[int]]) -> Matches:
        """Return the candidates for the symbol ids of each word of a phrase, scored in nats per symbol."""
        symbols = np.array([symbol for word in spelling for symbol in word])
        ends_word = np.zeros(len(symbols), np.bool_)
        ends_word[np.cumsum([len(word) for word in spelling]) - 1] = True
        deletion_cost = round(DELETION_COST * COST_UNITS_PER_NAT)
        costs, starts = match_symbols(self._index.costs, self._index.offsets, symbols, ends_word, deletion_cost)
        return list_candidates(costs / (COST_UNITS_PER_NAT * len(symbols)), starts)

    def _sum_posteriors(self, word: str, candidates: Matches) -> FloatArray:
        """Return, for each of `candidates`, the total posterior of the instances of `word` centred within it."""
        records = self._index.words[self._index.words["word"] == self._word_ids.get(word, -1)]
        midpoints = (records["start"] + records["end"]) // 2
        order = np.argsort(midpoints)
        cumulative = np.concatenate([[0], np.cumsum(records["posterior"][order], dtype=np.float64)])
        first_indices = np.searchsorted(midpoints[order], candidates.starts)
        end_indices = np.searchsorted(midpoints[order], candidates.ends)
        sums: FloatArray = cumulative[end_indices] - cumulative[first_indices]
        return sums


@njit(cache=True, nogil=True)
def match_symbols(
    costs: NDArray[Any], offsets: IntArray, symbols: IntArray, ends_word: BoolArray, deletion_cost: int
) -> tuple[FloatArray, IntArray]:
    """Return the cost (num_steps,) of the best path through `symbols` that ends at each step, and its first step.

    A path pays START, any gaps or blanks, each symbol for one step or more, and END. Blanks may follow a symbol, and
    gaps too where `ends_word`. A symbol but the last may be skipped for `deletion_cost`, though not two in a row.
    No path crosses one of the utterance boundaries `offsets`. `costs` is a matrix of `compute_costs`.
    """
    best_costs = np.full(len(costs), np.inf, np.float32)
    best_starts = np.zeros(len(costs), np.int32)
    # State i + 2 is symbols[i], and state 1 the leading gap. State 0 is never entered, and spares a bounds check.
    state_costs = np.empty(len(symbols) + 2, np.int64)
    state_starts = np.zeros(len(symbols) + 2, np.int64)
    for utterance in range(len(offsets) - 1):
        state_costs[:] = _IMPOSSIBLE
        for step in range(offsets[utterance], offsets[utterance + 1]):
            row = costs[step]
            blank_cost = np.int64(row[BLANK])
            gap_cost = min(blank_cost, np.int64(row[GAP]))
            if row[START] <= state_costs[1]:
                state_costs[1] = row[START]
                state_starts[1] = step
            for state in range(len(symbols) + 1, 1, -1):
                symbol_cost = np.int64(row[symbols[state - 2]])
                cost = state_costs[state] + min(symbol_cost, gap_cost if ends_word[state - 2] else blank_cost)
                source = state
                if state_costs[state - 1] + symbol_cost < cost:
                    cost = state_costs[state - 1] + symbol_cost
                    source = state - 1
                if state_costs[state - 2] + deletion_cost + symbol_cost < cost:
                    cost = state_costs[state - 2] + deletion_cost + symbol_cost
                    source = state - 2
                state_costs[state] = cost
                state_starts[state] = state_starts[source]
            state_costs[1] += gap_cost + 1  # The added unit prefers the later of two equally good starts.
            if state_costs[-1] < _IMPOSSIBLE:
                best_costs[step] = state_costs[-1] + row[END]
                best_starts[step] = state_starts[-1]
    return best_costs, best_starts
