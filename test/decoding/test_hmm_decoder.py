"""HMM decoding against an enumeration of all phone sequences, their segmentations into words, and their alignments."""

import math
from itertools import combinations, groupby, product

import numpy as np
import pytest
from ngram_reference import compute_arpa_score

from recrep import RecrepError
from recrep.decoding.hmm_decoder import HmmDecoder, HmmPruning, HmmWeights, estimate_spelling_ngram
from recrep.decoding.ngram import estimate_ngram
from recrep.hmm.state_tying import LEFT_CONTEXT, RIGHT_CONTEXT, StateTying, create_monophone_tying, get_pdf

GRAPHEMES = {"a": 1, "b": 2}
SPELLINGS = {word: [[GRAPHEMES[letter] for letter in word]] for word in ["a", "ab", "ba", "aab"]}
LEXICON = {"a": [[1]], "eh": [[1], [2, 1]], "ab": [[1, 2]], "abba": [[1, 2, 2, 1]], "rare": [[2]], "rarer": [[2, 2]]}
NO_PRUNING = HmmPruning(math.inf, 5000, math.inf)
MONOPHONES = create_monophone_tying(3)


def make_random_tying(rng):
    """Split each state of the two phones by a question on its left context, and then on its right context."""
    roots = MONOPHONES.roots.copy()
    nodes = []
    num_pdfs = 3
    for phone, state in product([1, 2], range(3)):
        roots[phone, state] = len(nodes)
        nodes.append([LEFT_CONTEXT, rng.integers(3), -1 - num_pdfs, len(nodes) + 1])
        nodes.append([RIGHT_CONTEXT, rng.integers(3), -2 - num_pdfs, -3 - num_pdfs])
        num_pdfs += 3
    return StateTying(roots, np.array(nodes, np.int32), np.eye(3, dtype=bool), num_pdfs)


def find_best_alignment(phones, tying, self_loop_probs, log_likelihoods):
    padded = (0, *phones, 0)
    states = [get_pdf(tying, *padded[index : index + 3], state) for index in range(len(phones)) for state in range(3)]
    num_frames = len(log_likelihoods)
    candidates = []
    for boundaries in combinations(range(1, num_frames), len(states) - 1):
        durations = np.diff([0, *boundaries, num_frames])
        pdfs = np.repeat(states, durations)
        transitions = (durations - 1) @ np.log(self_loop_probs[states]) + np.log1p(-self_loop_probs[states]).sum()
        candidates.append((log_likelihoods[range(num_frames), pdfs].sum() + transitions, pdfs.tolist()))
    return max(candidates)


def segment_phones(phones, pronunciations, can_spell):
    """Yield each list of (word, whether it is spelled) that gives `phones`, with silence only between words."""
    if not phones:
        yield []
    elif phones[0] == 0:
        yield from segment_phones(phones[1:], pronunciations, can_spell)
    else:
        for length in range(1, len(phones) + 1):
            head = list(phones[:length])
            words = [(word, False) for word, variants in pronunciations.items() if head in variants]
            if can_spell and 0 not in head:
                words.append(("".join(" ab"[phone] for phone in head), True))
            for word, rest in product(words, segment_phones(phones[length:], pronunciations, can_spell)):
                yield [word, *rest]


def compute_lm_score(segmentation, word_lm, spelling_lm):
    if word_lm is None:
        symbols = [symbol for word, _ in segmentation for symbol in (*word, "<space>")]
        return compute_arpa_score(spelling_lm, symbols, has_end=False)
    score = compute_arpa_score(word_lm, ["<unk>" if is_spelled else word for word, is_spelled in segmentation])
    return score + sum(compute_arpa_score(spelling_lm, word) for word, is_spelled in segmentation if is_spelled)


@pytest.mark.parametrize("case", ["lexicon", "open", "tokens"])
@pytest.mark.parametrize("seed", range(6))
def test_unpruned_search_agrees_with_enumeration(case, seed):
    rng = np.random.default_rng(seed)
    tying = make_random_tying(rng)
    self_loop_probs = rng.uniform(0.05, 0.4, tying.num_pdfs)
    log_likelihoods = rng.normal(0, 3, (13 - seed, tying.num_pdfs))
    weights = HmmWeights(rng.uniform(0.2, 1.5), rng.uniform(-1, 3), rng.uniform(-1, 1))
    pronunciations = {"lexicon": LEXICON, "open": SPELLINGS, "tokens": {}}[case]
    vocabulary = list(pronunciations) or ["a", "b", "<space>"]
    sentences = [[*rng.choice(vocabulary, 3).tolist(), "a"] for _ in range(4)]
    if case == "lexicon":
        word_lm, spelling_lm = estimate_ngram(sentences, 3, vocabulary), None
    elif case == "open":  # A bigram, because the search forgets the words before an unknown word.
        word_lm = estimate_ngram(sentences, 2, vocabulary, open_vocabulary=True)
        spelling_lm = estimate_spelling_ngram(vocabulary, 3, GRAPHEMES)
    else:
        word_lm, spelling_lm = None, estimate_ngram(sentences, 4, vocabulary)

    expected = {}
    for length in range(1, len(log_likelihoods) // 3 + 1):
        for phones in product(range(3), repeat=length):
            acoustic_score, pdfs = find_best_alignment(phones, tying, self_loop_probs, log_likelihoods)
            for segmentation in segment_phones(phones, pronunciations, spelling_lm is not None):
                lm_score = compute_lm_score(segmentation, word_lm, spelling_lm)
                total = acoustic_score + weights.lm_weight * lm_score + weights.word_bonus * len(segmentation)
                total -= weights.unknown_cost * sum(is_spelled for _, is_spelled in segmentation)
                words = tuple(word for word, _ in segmentation)
                result = total, acoustic_score, lm_score, pdfs
                expected[words] = max(result, expected.get(words, result))

    decoder = HmmDecoder(tying, self_loop_probs, pronunciations, word_lm, spelling_lm, GRAPHEMES)
    lattice = decoder.generate_lattice(log_likelihoods, weights, NO_PRUNING)
    hypotheses = decoder.find_hypotheses(lattice, weights, 10)
    best = hypotheses[0]
    *scores, pdfs = max(expected.values())
    assert [best.total_score, best.acoustic_score, best.lm_score] == pytest.approx(scores, abs=1e-3)
    assert expected[tuple(best.words)][0] == pytest.approx(best.total_score, abs=1e-3)
    assert decoder.align_pdfs(lattice, best, log_likelihoods).tolist() == pdfs
    assert len({tuple(hypothesis.words) for hypothesis in hypotheses}) == len(hypotheses) > 1
    assert np.all(np.diff([hypothesis.total_score for hypothesis in hypotheses]) < 1e-6)
    for hypothesis in hypotheses:  # The lattice need not hold the best alignment of an alternative.
        assert hypothesis.total_score < expected[tuple(hypothesis.words)][0] + 1e-3


def make_log_likelihoods(phones, frames_per_state=2):
    """Return scores for MONOPHONES that allow only the sequence `phones`."""
    pdfs = np.repeat([3 * phone + state for phone in phones for state in range(3)], frames_per_state).astype(int)
    return np.where(pdfs[:, None] == np.arange(MONOPHONES.num_pdfs), 0.0, -50.0)


def make_decoder(pronunciations, word_lm=None, spelling_lm=None):
    return HmmDecoder(MONOPHONES, np.full(MONOPHONES.num_pdfs, 0.5), pronunciations, word_lm, spelling_lm, GRAPHEMES)


def decode_scores(decoder, log_likelihoods, num_best=1, pruning=None):
    weights = HmmWeights(1)
    return decoder.find_hypotheses(decoder.generate_lattice(log_likelihoods, weights, pruning), weights, num_best)


def test_nbest_list_and_confidences_of_homophones_follow_the_ngram():
    lm = estimate_ngram([["x"]] * 6 + [["y"]] * 2 + [["z"]], 1)
    decoder = make_decoder({"x": [[1, 2]], "y": [[1, 2]], "z": [[2, 2, 1]]}, lm)
    hypotheses = decode_scores(decoder, make_log_likelihoods([0, 1, 2, 0, 0, 2, 2, 1]), 5)
    assert [hypothesis.words for hypothesis in hypotheses] == [["x", "z"], ["y", "z"]]
    scores = [compute_arpa_score(lm, hypothesis.words) for hypothesis in hypotheses]
    for hypothesis, score in zip(hypotheses, scores, strict=True):
        assert hypothesis.lm_score == pytest.approx(score, abs=1e-4)
        assert hypothesis.frames == [(6, 18), (30, 48)]
        assert hypothesis.confidences == pytest.approx([math.exp(score - np.logaddexp(*scores)), 1], abs=0.08)


def test_lattice_gives_the_result_of_a_search_with_other_weights():
    decoder = make_decoder({"a": [[1]], "b": [[2]], "ab": [[1, 2]]})
    lattice = decoder.generate_lattice(make_log_likelihoods([1, 2]), HmmWeights(1))
    assert decoder.find_best_words(lattice, HmmWeights(1)) == ["ab"]
    assert decoder.find_best_words(lattice, HmmWeights(1, word_bonus=3)) == ["a", "b"]


def test_unknown_word_is_spelled():
    word_lm = estimate_ngram([["ab", "aab"], ["ab", "ba"]], 3, open_vocabulary=True)
    decoder = make_decoder({"ab": [[1, 2]]}, word_lm, estimate_spelling_ngram(SPELLINGS, 2, GRAPHEMES))
    (hypothesis,) = decode_scores(decoder, make_log_likelihoods([1, 2, 0, 2, 2, 1]))
    assert (hypothesis.words, hypothesis.num_spelled) == (["ab", "bba"], 1)


def test_lexicon_words_outside_the_ngram_share_the_unknown_probability():
    lm = estimate_ngram([["a"]], 1)
    decoder = make_decoder({"a": [[1]], "b": [[2]], "bab": [[2, 1, 2]]}, lm)
    (hypothesis,) = decode_scores(decoder, make_log_likelihoods([2]))
    assert hypothesis.words == ["b"]
    assert hypothesis.lm_score == pytest.approx(compute_arpa_score(lm, ["<unk>"]) - math.log(2), abs=1e-4)


@pytest.mark.parametrize("num_frames", [0, 1, 2, 3, 4, 200])
@pytest.mark.parametrize("value", [0, -np.inf, np.inf, np.nan])
@pytest.mark.parametrize("pruning", [HmmPruning(), HmmPruning(0, 1, 0)])
def test_short_or_degenerate_input_gives_a_hypothesis(num_frames, value, pruning):
    decoder = make_decoder(SPELLINGS, estimate_ngram([["ab"]], 2), estimate_spelling_ngram(SPELLINGS, 2, GRAPHEMES))
    log_likelihoods = np.full((num_frames, MONOPHONES.num_pdfs), value)
    lattice = decoder.generate_lattice(log_likelihoods, HmmWeights(1), pruning)
    hypothesis = decoder.find_hypotheses(lattice, HmmWeights(1), 5)[0]
    assert math.isfinite(hypothesis.total_score)
    assert all(0 <= start < end <= num_frames for start, end in hypothesis.frames)
    assert len(decoder.align_pdfs(lattice, hypothesis, log_likelihoods)) == num_frames


def test_incomplete_last_word_is_dropped():
    decoder = make_decoder({"b": [[2]], "abab": [[1, 2, 1, 2]]})
    assert decode_scores(decoder, make_log_likelihoods([2, 0, 1, 2]))[0].words == ["b"]


def test_long_utterance_survives_lattice_garbage_collection():
    rng = np.random.default_rng(0)
    words = rng.choice(list(SPELLINGS), 6000).tolist()
    phones = [phone for word in words for phone in (*SPELLINGS[word][0], 0)]
    log_likelihoods = make_log_likelihoods(phones) / 10
    decoder = make_decoder(SPELLINGS)
    lattice = decoder.generate_lattice(log_likelihoods, HmmWeights(1), HmmPruning(60, 50, 30))
    (hypothesis,) = decoder.find_hypotheses(lattice, HmmWeights(1))
    assert len(lattice.arcs) > 110_000  # More than the initial capacity.
    assert hypothesis.words == words
    pdfs = decoder.align_pdfs(lattice, hypothesis, log_likelihoods)
    assert [pdf // 3 for pdf, _ in groupby(pdfs.tolist()) if pdf % 3 == 0] == phones


def test_mismatched_inputs_raise_errors():
    with pytest.raises(RecrepError, match=r"no word of the lexicon \(A\) is in"):
        make_decoder({"A": [[1]]}, estimate_ngram([["a"]], 1))
    with pytest.raises(RecrepError, match="can be pronounced with the model's phones"):
        make_decoder({"a": []})
    with pytest.raises(ValueError, match="phone ids"):
        make_decoder({"a": [[3]]})
    with pytest.raises(ValueError, match=r"must be \(num_frames, 9\)"):
        decode_scores(make_decoder(SPELLINGS), np.zeros((5, 8)))
