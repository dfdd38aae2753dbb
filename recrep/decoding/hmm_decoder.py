"""Decoding of HMM state log-likelihoods into words, with a lexicon, an n-gram and an open vocabulary."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recrep.decoding.lattice import (
    SPELLED_WORD,
    HmmWeights,
    Lattice,
    align_path_states,
    build_lattice,
    compute_arc_scores,
    estimate_word_posteriors,
    find_best_paths,
    list_path_words,
)
from recrep.decoding.ngram import check_coverage, compile_ngram, estimate_ngram
from recrep.decoding.search_network import (
    NgramAutomaton,
    SearchNetwork,
    build_context_table,
    build_ngram_automaton,
    build_pronunciation_trie,
)
from recrep.decoding.token_passing import run_token_passing
from recrep.hmm.state_tying import SILENCE_PHONE, StateTying
from recrep.io.arpa import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD, ArpaModel
from recrep.io.graphemes import GraphemeSplitter
from recrep.types import FloatArray, IntArray

SPACE_SYMBOL = "<space>"
_MAX_MAGNITUDE = 1e6  # Log-likelihoods are clipped to this, so that every path has a finite score.
_MAX_BEAM = 1e20  # An infinite beam would keep impossible paths.


class HmmPruning(NamedTuple):
    """The limits of the search. Both beams are multiplied by the LM weight if that exceeds 1.

    Attributes:
        beam: A token this many nats below the frame's best is pruned.
        max_active: The largest number of HMM instances that survive a frame.
        lattice_beam: A path this many nats below the best is left out of the lattice.
    """

    beam: float = 13.0
    max_active: int = 3000
    lattice_beam: float = 7.0


class HmmHypothesis(NamedTuple):
    """A word sequence with the scores of its best path, in nats.

    Attributes:
        words: The words.
        frames: The first frame of each word, and the frame after its last.
        confidences: The posterior probability of each word among the paths of the lattice.
        total_score: The weighted sum that `HmmWeights` defines.
        acoustic_score: The log-likelihood of the frames, with the transition probabilities.
        lm_score: The log-probability of the words, with the spelling of unknown ones.
        num_spelled: The number of words that were spelled.
        path: The indices of its arcs in the lattice.
    """

    words: list[str]
    frames: list[tuple[int, int]]
    confidences: list[float]
    total_score: float
    acoustic_score: float
    lm_score: float
    num_spelled: int
    path: IntArray


class HmmDecoder:
    """A one-pass decoder for cross-word triphone HMMs with optional silence. Threads can share one instance.

    Args:
        tying: The pdfs of each triphone.
        self_loop_probs: The self-loop probability of each pdf, of shape (num_pdfs,).
        pronunciations: The phone id sequences of each word that can be recognised without spelling. A word with none
            is ignored, and the words that `word_lm` lacks share the unigram probability of its unknown word.
        word_lm: An n-gram over words. With None and no `spelling_lm`, all words are equally likely.
        spelling_lm: An n-gram over graphemes. Beside `word_lm` its sentences are single words, and it scores the
            spelling of unknown words. Without `word_lm` its sentences have `<space>` between words, and it is the
            only language model. With None the vocabulary is closed.
        graphemes: The phone id of each grapheme; needed with `spelling_lm`.
    """

    def __init__(
        self,
        tying: StateTying,
        self_loop_probs: FloatArray,
        pronunciations: Mapping[str, Sequence[Sequence[int]]],
        word_lm: ArpaModel | None,
        spelling_lm: ArpaModel | None = None,
        graphemes: Mapping[str, int] | None = None,
    ) -> None:
        graphemes = graphemes or {}
        has_word_lm = word_lm is not None or spelling_lm is None
        if spelling_lm is None:
            check_coverage(pronunciations, "the lexicon", "can be pronounced with the model's phones")
        else:
            symbols = set(spelling_lm.words)
            check_coverage(
                {symbol: symbol in symbols for symbol in graphemes}, "the model", f"is in {spelling_lm.source}"
            )
        reserved_words = (SENTENCE_START, SENTENCE_END)
        self._words = [word for word in pronunciations if any(pronunciations[word]) and word not in reserved_words]
        variants = [[list(phones) for phones in pronunciations[word] if phones] for word in self._words]
        self._graphemes = {phone: grapheme for grapheme, phone in graphemes.items()}
        splitter = GraphemeSplitter(graphemes, is_complete=True)
        spellings = [[graphemes.get(grapheme) for grapheme in splitter.split_word(word)] for word in self._words]
        is_spelled_form = [actual == [spelling] for actual, spelling in zip(variants, spellings, strict=True)]
        self._is_spelled_form = np.array(is_spelled_form, np.bool_)
        self._num_pdfs = tying.num_pdfs

        trie = build_pronunciation_trie(variants)
        if not all(0 <= phone < len(tying.roots) for phone in trie.phones[1:].tolist()):
            raise ValueError(f"pronunciations must hold phone ids below {len(tying.roots)}.")
        word_lm = word_lm or estimate_ngram([], 1, self._words)
        phone_symbols = [self._graphemes.get(phone) for phone in range(len(tying.roots))]
        phone_symbols[SILENCE_PHONE] = SENTENCE_END if has_word_lm else SPACE_SYMBOL
        self._network = SearchNetwork(
            build_context_table(tying, self_loop_probs),
            trie,
            _build_word_automaton(word_lm, [self._words[word] for word in trie.entry_words]),
            _build_spelling_automaton(spelling_lm or estimate_ngram([], 1), phone_symbols),
            1 + word_lm.words.index(UNKNOWN_WORD),
            spelling_lm is not None,
            has_word_lm,
        )

    def generate_lattice(
        self, log_likelihoods: FloatArray, weights: HmmWeights, pruning: HmmPruning | None = None
    ) -> Lattice:
        """Search `log_likelihoods` of shape (num_frames, num_pdfs). The lattice has at least one path."""
        pruning = pruning or HmmPruning()
        beam_scale = max(weights.lm_weight, 1.0)
        nodes, arcs = run_token_passing(
            self._prepare_scores(log_likelihoods),
            self._network,
            HmmWeights(*map(float, weights)),
            min(float(pruning.beam * beam_scale), _MAX_BEAM),
            min(float(pruning.lattice_beam * beam_scale), _MAX_BEAM),
            pruning.max_active,
        )
        return build_lattice(nodes, arcs, self._network.contexts.hmm_phones, self._is_spelled_form)

    def find_best_words(self, lattice: Lattice, weights: HmmWeights) -> list[str]:
        """Return the best words of `lattice` under `weights`, which may differ from those of the search."""
        path = find_best_paths(lattice, compute_arc_scores(lattice, weights), 1)[0]
        return self._get_texts(lattice, path, list_path_words(lattice, path))

    def find_hypotheses(self, lattice: Lattice, weights: HmmWeights, num_best: int = 1) -> list[HmmHypothesis]:
        """Return between 1 and `num_best` distinct word sequences of `lattice`, best first under `weights`."""
        arc_scores = compute_arc_scores(lattice, weights)
        paths = find_best_paths(lattice, arc_scores, num_best)
        path_words = [list_path_words(lattice, path) for path in paths]
        # Dividing by the LM weight undoes the overconfidence of frames that are assumed to be independent.
        posteriors = estimate_word_posteriors(lattice, arc_scores / max(weights.lm_weight, 1.0), path_words)
        hypotheses = []
        for path, words, confidences in zip(paths, path_words, posteriors, strict=True):
            hypothesis = HmmHypothesis(
                words=self._get_texts(lattice, path, words),
                frames=words[["start_frame", "end_frame"]].tolist(),
                confidences=confidences.tolist(),
                total_score=float(arc_scores[path].sum()),
                acoustic_score=float(lattice.arcs["acoustic"][path].sum(dtype=np.float64)),
                lm_score=float(lattice.arcs["lm"][path].sum(dtype=np.float64)),
                num_spelled=int(np.count_nonzero(words["word"] == SPELLED_WORD)),
                path=path,
            )
            hypotheses.append(hypothesis)
        return hypotheses

    def align_pdfs(self, lattice: Lattice, hypothesis: HmmHypothesis, log_likelihoods: FloatArray) -> IntArray:
        """Return the pdf of each frame of `hypothesis`, given the `log_likelihoods` that `lattice` was made from."""
        scores = self._prepare_scores(log_likelihoods)
        if len(scores) != lattice.nodes[-1]["frame"]:
            raise ValueError(f"the lattice has {lattice.nodes[-1]['frame']} frames, but log_likelihoods {len(scores)}.")
        return align_path_states(lattice, hypothesis.path, self._network.contexts, scores)

    def _prepare_scores(self, log_likelihoods: FloatArray) -> FloatArray:
        """Return a finite, contiguous float32 copy; the kernels do not check bounds, so the shape is checked here."""
        if log_likelihoods.shape[1:] != (self._num_pdfs,):
            raise ValueError(f"log_likelihoods must be (num_frames, {self._num_pdfs}); got {log_likelihoods.shape}.")
        scores: FloatArray = np.fmax(log_likelihoods, -_MAX_MAGNITUDE, dtype=np.float32, order="C")  # Replaces NaN too.
        return np.minimum(scores, _MAX_MAGNITUDE, out=scores)

    def _get_texts(self, lattice: Lattice, path: IntArray, words: NDArray[Any]) -> list[str]:
        phones = lattice.phones[lattice.arcs["target"][path]].tolist()
        texts = []
        for word, first_arc, end_arc in words[["word", "first_arc", "end_arc"]].tolist():
            if word == SPELLED_WORD:
                texts.append("".join(self._graphemes[phone] for phone in phones[first_arc:end_arc]))
            else:
                texts.append(self._words[word])
        return texts


def estimate_spelling_ngram(words: Iterable[str], order: int, graphemes: Collection[str]) -> ArpaModel:
    """Estimate the n-gram over `graphemes` that spells unknown words.

    Each distinct item of `words` counts once, because unknown words resemble rare words and not frequent ones.
    """
    splitter = GraphemeSplitter(graphemes, is_complete=True)
    return estimate_ngram([splitter.split_word(word) for word in set(words)], order, graphemes)


def _build_word_automaton(lm: ArpaModel, entry_words: Sequence[str]) -> NgramAutomaton:
    """Label `lm` with the trie's entries, whose words are `entry_words`, then the unknown word and the sentence end."""
    word_ids = {word: index for index, word in enumerate(lm.words)}
    is_in_lm = {word: word in word_ids for word in entry_words}
    if is_in_lm:
        check_coverage(is_in_lm, "the lexicon", f"is in {lm.source}")
    penalty = math.log(max(len(is_in_lm) - sum(is_in_lm.values()), 1))
    penalties = {label: penalty for label, word in enumerate(entry_words) if not is_in_lm[word]}
    label_words = [word_ids.get(word, word_ids[UNKNOWN_WORD]) for word in (*entry_words, UNKNOWN_WORD, SENTENCE_END)]
    return build_ngram_automaton(compile_ngram(lm), label_words, penalties)


def _build_spelling_automaton(lm: ArpaModel, phone_symbols: Sequence[str | None]) -> NgramAutomaton:
    """Label `lm` with phones. A phone whose symbol is None cannot be spelled."""
    symbol_ids: dict[str | None, int] = {symbol: index for index, symbol in enumerate(lm.words)}
    # Text with one word on each line has no space.
    symbol_ids.setdefault(SPACE_SYMBOL, symbol_ids[SENTENCE_END])
    label_words = [symbol_ids.get(symbol, symbol_ids[UNKNOWN_WORD]) for symbol in phone_symbols]
    penalties = {phone: math.inf for phone, symbol in enumerate(phone_symbols) if symbol is None}
    return build_ngram_automaton(compile_ngram(lm), label_words, penalties)
