"""Decoding of CTC log-probabilities into words: greedily, or by beam search with an n-gram and a lexicon."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from recrep.data.tokens import BLANK, Tokenizer
from recrep.decoding.emissions import Emissions
from recrep.decoding.lexicon_trie import compile_lexicon_trie
from recrep.decoding.ngram import check_coverage, compile_ngram, estimate_ngram
from recrep.decoding.prefix_beam_search import NO_INDEX, ScoreWeights, run_beam_search, trace_prefix
from recrep.decoding.rescoring import ForcedAlignment, Rescorer
from recrep.decoding.settings import DecoderSettings
from recrep.io.arpa import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD, ArpaModel
from recrep.io.lexicon import Pronunciations
from recrep.types import FloatArray, IntArray

TOKEN_MARGIN = 10.0  # A token this many nats below the best one of its step is not tried.
_NUM_RESCORED = 20  # The hypotheses that frame labels rescore.

AlignmentCache = dict[tuple[str, ...], ForcedAlignment | None]


class Hypothesis(NamedTuple):
    """A word sequence with its CTC tokens.

    Attributes:
        words: The words.
        spans: For each word, the indices of its tokens in `tokens`.
        tokens: The token ids.
        steps: The step at which each token begins.
        scores: After a beam search: the total, log p(tokens | audio), log p(words) and the frame-label score, in nats.
        frames: After rescoring: the first frame of each word, and the frame after its last.
        confidences: From a hybrid decoder, which gives `frames` and no tokens: the posterior of each word.
    """

    words: list[str]
    spans: list[range]
    tokens: list[int]
    steps: list[int]
    scores: Sequence[float] = ()
    frames: Sequence[tuple[int, int]] = ()
    confidences: Sequence[float] = ()


def decode_greedy(log_probs: FloatArray, tokenizer: Tokenizer) -> Hypothesis:
    """Take the best token of each step of `log_probs` (num_steps, num_tokens), merge repeats and drop blanks."""
    path = log_probs.argmax(-1)
    steps = np.flatnonzero((np.diff(path, prepend=BLANK) != 0) & (path != BLANK))
    tokens = path[steps].tolist()
    return Hypothesis(tokenizer.decode(tokens), tokenizer.get_word_spans(tokens), tokens, steps.tolist())


class CtcDecoder:
    """Prefix beam search, optionally followed by rescoring with frame labels. Threads can share one instance.

    Args:
        tokenizer: The tokens of the recogniser.
        lm: An n-gram over words, or over tokens if `over_tokens`. With None, all sentences are equally likely.
        over_tokens: Whether `lm` is over tokens.
        lexicon: If not empty, only its words are recognised, and a phone recogniser writes words.
        phones: The phones of the recogniser's frame labels; empty if it has none.

    Attributes:
        is_open_vocabulary: Whether a word that `lm` lacks can be spelled.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        lm: ArpaModel | None,
        over_tokens: bool = False,
        lexicon: Pronunciations | None = None,
        phones: Sequence[str] = (),
    ) -> None:
        self._tokenizer = tokenizer
        self._maps_phones_to_words = bool(lexicon) and tokenizer.unit == "phone"
        self._rescorer = Rescorer(phones, lexicon or {}, tokenizer.unit == "phone") if phones else None
        has_word_list = bool(lexicon) or (lm is not None and not over_tokens)
        spells_words = has_word_list and tokenizer.unit in ("char", "sentencepiece")
        self.is_open_vocabulary = spells_words and not lexicon

        model = lm or estimate_ngram([], 1)
        lm_ids = {word: index for index, word in enumerate(model.words) if word not in (SENTENCE_START, SENTENCE_END)}
        if lexicon or spells_words:
            vocabulary = lexicon or {word: [] for word in lm_ids if word != UNKNOWN_WORD}
            spellings = {word: tokenizer.get_spellings(word, variants) for word, variants in vocabulary.items()}
            source = "the lexicon" if lexicon else model.source
            check_coverage(spellings, source, "can be written with the model's tokens")
        else:
            spellings = {symbol: [[token]] for token, symbol in enumerate(tokenizer.lm_symbols) if token != BLANK}
        self._words = [UNKNOWN_WORD, *(word for word in spellings if spellings[word])]
        self._ngram = compile_ngram(model)
        if lm is None:
            self._ngram.log_probs[:] = 0
        else:
            is_in_lm = {word: word in lm_ids for word in self._words if word != UNKNOWN_WORD}
            check_coverage(is_in_lm, "the lexicon" if lexicon else "the model", f"is in {lm.source}")
        self._trie = compile_lexicon_trie(
            [(word_id, tokens) for word_id, word in enumerate(self._words[1:], 1) for tokens in spellings[word]],
            lm_words=np.array([lm_ids.get(word, lm_ids[UNKNOWN_WORD]) for word in self._words]),
            unigram_log_probs=self._ngram.log_probs[1:],
            space_tokens=tokenizer.space_ids,
            start_tokens=tokenizer.space_ids if spells_words and tokenizer.unit == "char" else (),
            starts_word=tokenizer.starts_word if self.is_open_vocabulary else (),
        )

    def decode_emissions(
        self,
        emissions: Emissions,
        settings: DecoderSettings,
        num_best: int = 1,
        alignment_cache: AlignmentCache | None = None,
    ) -> list[Hypothesis]:
        """Return between 1 and `num_best` distinct hypotheses, best first.

        Calls for the same utterance can share an `alignment_cache`, so that no word sequence is aligned twice.
        """
        weights = ScoreWeights(settings.weight, settings.bonus, settings.unlisted_cost)
        candidates = self.iterate_hypotheses(emissions.tokens, weights, max(settings.beam, num_best))
        if self._rescorer is None or emissions.frames is None:
            return list(islice(candidates, num_best))
        alignments = {} if alignment_cache is None else alignment_cache
        hypotheses = list(islice(candidates, max(num_best, _NUM_RESCORED if settings.frame_weight else 1)))
        rescored = []
        for hypothesis in hypotheses:
            words = tuple(hypothesis.words)
            if words not in alignments:
                alignments[words] = self._rescorer.align_words(words, emissions.frames)
            if alignment := alignments[words]:
                total, ctc_score, lm_score, _ = hypothesis.scores
                scores = total + settings.frame_weight * alignment.score, ctc_score, lm_score, alignment.score
                rescored.append(hypothesis._replace(scores=scores, frames=alignment.frames))
            elif not rescored:  # The best hypothesis has no frame-label score to compare the others with.
                return hypotheses[:num_best]
        return sorted(rescored, key=lambda hypothesis: -hypothesis.scores[0])[:num_best]

    def iterate_hypotheses(
        self, log_probs: FloatArray, weights: ScoreWeights, beam: int, token_margin: float = TOKEN_MARGIN
    ) -> Iterator[Hypothesis]:
        """Yield the distinct word sequences for `log_probs` (num_steps, num_tokens), best first and without rescoring.

        There is at least one. The search keeps `beam` prefixes, and skips tokens `token_margin` nats below the best.
        """
        log_probs = np.ascontiguousarray(log_probs, np.float32)
        weights = ScoreWeights(*map(float, weights))
        tree, endings, scores = run_beam_search(log_probs, self._trie, self._ngram, weights, beam, float(token_margin))
        seen_words = set()
        for (prefix, last_word), ending_scores in zip(endings.tolist(), scores.tolist(), strict=True):
            hypothesis = self._trace_hypothesis(tree, prefix, last_word)
            if tuple(hypothesis.words) not in seen_words:
                seen_words.add(tuple(hypothesis.words))
                yield hypothesis._replace(scores=(*ending_scores, 0.0))

    def _trace_hypothesis(self, tree: IntArray, prefix: int, last_word: int) -> Hypothesis:
        tokens, completed_words, steps = trace_prefix(tree, prefix, last_word).tolist()
        if not self._maps_phones_to_words:
            return Hypothesis(self._tokenizer.decode(tokens), self._tokenizer.get_word_spans(tokens), tokens, steps)
        boundaries = [0, *(index for index, word in enumerate(completed_words, 1) if word != NO_INDEX)]
        words = [self._words[word] for word in completed_words if word != NO_INDEX]
        return Hypothesis(words, [range(start, end) for start, end in pairwise(boundaries)], tokens, steps)
