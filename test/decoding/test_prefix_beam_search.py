"""CTC decoding against an enumeration of all paths and of all segmentations of their tokens into words."""

import math
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from ngram_reference import compute_arpa_score
from scipy.special import log_softmax

from recrep import RecrepError
from recrep.data.tokens import Tokenizer
from recrep.decoding.ctc_decoder import CtcDecoder, decode_greedy
from recrep.decoding.lexicon_trie import BITMASK_SIZE
from recrep.decoding.ngram import estimate_ngram
from recrep.decoding.prefix_beam_search import ScoreWeights
from recrep.decoding.word_timing import compute_word_frames

WORDS = ["a", "ab", "ba", "b", "aab"]
PHONES = {"a": [["a"]], "eh": [["a"], ["b", "a"]], "ab": [["a", "b"]], "b": [["b"]]}


def make_tokenizer(unit, symbols):
    return Tokenizer(unit, ["<blk>", "<unk>", *symbols])


def segment_phones(phones):
    if not phones:
        yield []
    for word, pronunciations in PHONES.items():
        for pronunciation in pronunciations:
            if phones[: len(pronunciation)] == pronunciation:
                yield from ([word, *rest] for rest in segment_phones(phones[len(pronunciation) :]))


def list_word_sequences(case, symbols):
    """Return each n-gram input that `symbols` can represent, with its number of unlisted letters."""
    if case == "phones":
        return [(words, 0) for words in segment_phones(symbols)]
    if case in ("words", "tokens"):
        return [([symbol.replace(" ", "<space>") for symbol in symbols], 0)]
    words = "".join(symbols).split(" ") if symbols else []
    unlisted = sum(len(word) for word in words if word not in WORDS)
    return [(words, unlisted)] if all(words) and (case == "open" or not unlisted) else []


@pytest.mark.parametrize("case", ["words", "tokens", "open", "closed", "phones"])
@pytest.mark.parametrize("seed", range(4))
def test_wide_beam_agrees_with_enumeration(case, seed):
    rng = np.random.default_rng(seed)
    unit = {"words": "word", "phones": "phone"}.get(case, "char")
    tokenizer = make_tokenizer(unit, " ab" if unit == "char" else "ab")
    vocabulary = {"words": ["a", "b"], "tokens": ["a", "b", "<space>"], "phones": list(PHONES)}.get(case, WORDS)
    arpa = estimate_ngram([rng.choice(vocabulary, 3).tolist() for _ in range(6)], 3, vocabulary)
    log_probs = log_softmax(2 * rng.normal(size=(6 - seed, len(tokenizer.symbols))), axis=1)
    log_probs[:, 1] = -1e4
    weights = ScoreWeights(*rng.uniform(0, 1.5, 3))
    totals = defaultdict(float)
    for path in product([0, *range(2, len(tokenizer.symbols))], repeat=len(log_probs)):
        totals[tuple(token for token, _ in groupby(path) if token)] += math.exp(log_probs[range(len(path)), path].sum())
    expected = {}
    for ids, probability in totals.items():
        for words, unlisted in list_word_sequences(case, [tokenizer.symbols[token] for token in ids]):
            ctc, lm = math.log(probability), compute_arpa_score(arpa, words)
            scores = (
                ctc + weights.lm_weight * lm + weights.word_bonus * len(words) - weights.unlisted_cost * unlisted,
                ctc,
                lm,
            )
            text = tuple(words if case == "phones" else tokenizer.decode(ids))
            expected[text] = max(scores, expected.get(text, scores))
    lexicon = {"phones": PHONES, "closed": dict.fromkeys(WORDS, [])}.get(case)
    hypotheses = list(
        CtcDecoder(tokenizer, arpa, case == "tokens", lexicon).iterate_hypotheses(log_probs, weights, 3000, 999)
    )
    assert tuple(hypotheses[0].words) == max(expected, key=expected.get)
    assert len(hypotheses) == len(expected)
    for hypothesis in hypotheses:
        assert hypothesis.scores[:3] == pytest.approx(expected[tuple(hypothesis.words)], abs=1e-3)


def make_peaky_log_probs(tokenizer, num_steps, **peaks):
    probabilities = np.full((num_steps, len(tokenizer.symbols)), 1e-3)
    probabilities[:, 0] = 1
    for step, symbol_probabilities in peaks.items():
        probabilities[int(step[1:]), 0] = 1e-3
        for symbol, probability in symbol_probabilities.items():
            probabilities[int(step[1:]), tokenizer.symbols.index(symbol)] = probability
    return np.log(probabilities / probabilities.sum(1, keepdims=True))


def test_word_frames_and_confidences():
    tokenizer = make_tokenizer("char", " ab")
    log_probs = make_peaky_log_probs(
        tokenizer, 60, t10={"a": 1}, t13={"b": 0.6, "a": 0.4}, t15={" ": 1}, t18={"b": 1}, t50={"a": 1}
    )
    beam_hypothesis = next(
        CtcDecoder(tokenizer, estimate_ngram([WORDS], 1)).iterate_hypotheses(log_probs, ScoreWeights(0.1, 0, 1), 24, 10)
    )
    for hypothesis in decode_greedy(log_probs, tokenizer), beam_hypothesis:
        first, second = compute_word_frames(hypothesis, log_probs, 4, 0, 238)
        assert (first[:3], second[:3]) == ((20, 64, "ab"), (64, 224, "ba"))
        assert (first.confidence, second.confidence) == pytest.approx((0.6, 1), abs=0.01)


def test_incomplete_last_word_is_dropped():
    tokenizer = make_tokenizer("char", " ab")
    log_probs = make_peaky_log_probs(tokenizer, 4, t0={"b": 1}, t1={" ": 1}, t2={"a": 1})
    decoder = CtcDecoder(tokenizer, None, lexicon={"b": [], "abab": []})
    assert next(decoder.iterate_hypotheses(log_probs, ScoreWeights(0, 0, 0), 1, 3)).words == ["b"]


def test_tokens_with_colliding_bitmask_bits_are_distinguished():
    letters = [chr(0x4E00 + index) for index in range(3 * BITMASK_SIZE)]
    tokenizer = make_tokenizer("char", [" ", *letters])
    listed = letters[: 2 * BITMASK_SIZE]
    decoder = CtcDecoder(tokenizer, None, lexicon=dict.fromkeys(listed, []))
    for index, letter in enumerate(listed):
        log_probs = make_peaky_log_probs(
            tokenizer, 1, t0={letter: 0.3, letters[2 * BITMASK_SIZE + index % BITMASK_SIZE]: 0.7}
        )
        assert next(decoder.iterate_hypotheses(log_probs, ScoreWeights(0, 0, 0), 4, 3)).words == [letter]


def test_letter_case_mismatch_raises_error():
    with pytest.raises(RecrepError, match="no word of .* can be written with the model's tokens"):
        CtcDecoder(make_tokenizer("char", " AB"), estimate_ngram([WORDS], 2))
    with pytest.raises(RecrepError, match=r"no word of the model \(A, B\) is in"):
        CtcDecoder(make_tokenizer("word", "AB"), estimate_ngram([WORDS], 2))
