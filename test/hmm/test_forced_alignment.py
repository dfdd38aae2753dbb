"""Transcript graphs, Viterbi and forward-backward against the enumeration of all paths."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import softmax

from recrep.hmm.forced_alignment import (
    PAUSE_LOG_WEIGHT,
    AcousticModel,
    compute_state_posteriors,
    expand_states,
    find_best_path,
)
from recrep.hmm.gmm import compute_log_likelihoods, create_gmms
from recrep.hmm.state_tying import StateTying, get_pdf
from recrep.hmm.transcript_graph import build_transcript_graph

NUM_PHONES = 3
TRANSCRIPTS = [[], [[[1]]], [[[1], [2, 1]], [[2], [1], [2]]]]


def create_model(rng):
    """Each state of speech has a pdf for each pair of answers to "left is 1" and "right is silence"."""
    roots = np.array([[-1, -2, -3], [0, 3, 6], [9, 12, 15]], np.int32)
    nodes = []
    for tree in range(6):
        leaf = -4 - 4 * tree
        nodes += [[0, 0, 3 * tree + 1, 3 * tree + 2], [1, 1, leaf, leaf - 1], [1, 1, leaf - 2, leaf - 3]]
    tying = StateTying(roots, np.array(nodes, np.int32), np.array([[0, 1, 0], [1, 0, 0]], bool), 27)
    gmms = create_gmms(np.full(27, 2), np.full(54, 0.5), rng.normal(0, 2, (54, 3)), rng.uniform(0.5, 2, (54, 3)))
    return AcousticModel(tying, gmms, rng.uniform(0.2, 0.8, 27).astype(np.float32))


def enumerate_paths(transcript, model, num_frames):
    """Yield the pdf of each frame and the transition log weight of every path."""
    variants = [set(map(tuple, word)) for word in transcript]
    for words, pauses in product(product(*variants), product([0, 1], repeat=len(transcript) + 1)):
        phones = [0] * pauses[0]
        for word, pause in zip(words, pauses[1:], strict=True):
            phones += [*word, *[0] * pause]
        if not phones:
            continue
        padded = [0, *phones, 0]
        pdfs = [get_pdf(model.tying, *padded[i : i + 3], state) for i in range(len(phones)) for state in range(3)]
        probs = model.self_loop_probs[pdfs]
        for boundaries in combinations(range(1, num_frames), len(pdfs) - 1):
            durations = np.diff([0, *boundaries, num_frames])
            weight = ((durations - 1) * np.log(probs) + np.log1p(-probs)).sum() + PAUSE_LOG_WEIGHT * sum(pauses[1:-1])
            yield np.repeat(pdfs, durations), weight


@pytest.mark.parametrize("transcript", TRANSCRIPTS)
@pytest.mark.parametrize("num_frames", [6, 10, 13])
def test_viterbi_and_posteriors_match_enumeration(transcript, num_frames):
    rng = np.random.default_rng(num_frames)
    model = create_model(rng)
    features = rng.normal(0, 2, (num_frames, 3)).astype(np.float32)
    paths, weights = map(np.array, zip(*enumerate_paths(transcript, model, num_frames), strict=True))
    acoustic_scores = compute_log_likelihoods(model.gmms, features)[np.arange(num_frames), paths].sum(axis=1)
    hmm = expand_states(build_transcript_graph(transcript, NUM_PHONES), model)

    best_path = find_best_path(hmm, model.gmms, features)
    assert hmm.pdfs[best_path].tolist() == paths[np.argmax(acoustic_scores + weights)].tolist()

    is_noise = np.zeros(num_frames, bool)
    starts = np.zeros(num_frames, np.int64)
    posteriors = compute_state_posteriors(hmm, model.gmms, features, is_noise, starts, len(hmm.pdfs), 0.3)
    expected = np.tensordot(softmax(0.3 * acoustic_scores + weights), np.eye(27)[paths], axes=1)
    np.testing.assert_allclose(posteriors @ np.eye(27)[hmm.pdfs], expected, atol=1e-4)


def test_search_widens_a_failed_beam_and_returns_none_without_a_path():
    rng = np.random.default_rng(0)
    model = create_model(rng)
    hmm = expand_states(build_transcript_graph([[[1, 2, 1, 2]]], NUM_PHONES), model)
    features = rng.normal(0, 2, (12, 3)).astype(np.float32)
    assert find_best_path(hmm, model.gmms, features, beam=1e-3).tolist() == list(range(3, 15))
    assert find_best_path(hmm, model.gmms, features[:11]) is None
    assert find_best_path(hmm, model.gmms, features[:0]) is None


@pytest.mark.parametrize("word", [[], [[]], [[0]], [[1, NUM_PHONES]]])
def test_invalid_pronunciations_are_rejected(word):
    with pytest.raises(ValueError, match="Word 1 needs pronunciations of phones 1 to 2"):
        build_transcript_graph([[[1]], word], NUM_PHONES)
