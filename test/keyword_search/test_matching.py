import numpy as np
import pytest

from recrep.keyword_search.example_normalization import estimate_example_normalizer, trim_pauses
from recrep.keyword_search.example_search import align_subsequences
from recrep.keyword_search.matches import Matches, select_matches
from recrep.keyword_search.text_search import match_symbols
from recrep.keyword_search.transcript_scores import Alphabet, WordPosterior, compute_costs


def enumerate_alignment_costs(distances, last_step, length):
    """Yield the cost and the first step of every alignment of the first `length` columns that ends at `last_step`."""
    if length == 0:
        yield 0.0, last_step + 1
        return
    for step_count, column_count in ((1, 1), (2, 1), (1, 2)):
        if step_count <= last_step + 1 and column_count <= length:
            block = distances[last_step + 1 - step_count : last_step + 1, length - column_count : length]
            for cost, start in enumerate_alignment_costs(distances, last_step - step_count, length - column_count):
                yield cost + block.mean(axis=0).sum(), start


@pytest.mark.parametrize("length", [1, 2, 5])
def test_dtw_matches_enumeration_within_each_utterance(length):
    distances = np.random.default_rng(length).random((20, length), np.float32)
    offsets = np.array([0, 1, 12, 20])
    costs, starts = align_subsequences(distances, offsets)
    for step in range(20):
        offset = offsets[offsets <= step].max()
        cost, start = min(enumerate_alignment_costs(distances[offset:], step - offset, length), default=(np.inf, 0))
        assert costs[step] == pytest.approx(cost / length, rel=1e-5)
        assert np.isinf(cost) or starts[step] == offset + start


def match_letters(transcript, query, offsets=()):
    """Return the costs and starts of `query` in certain posteriors that have one step per character of `transcript`."""
    ids = Alphabet(list("abcd")).create_phone_set().ids | {" ": 0}
    posteriors = np.eye(6, dtype=np.float32)[[ids[character] for character in transcript]]
    words = []
    start = 0
    for word in transcript.split(" "):
        words.append(WordPosterior(word, start, start + len(word), 1.0, True))
        start += len(word) + 1
    symbols = np.array([ids[letter] for letter in query])
    ends_word = np.arange(len(query)) == len(query) - 1
    costs = compute_costs(posteriors, words, 1)
    return match_symbols(costs, np.array([0, *offsets, len(costs)]), symbols, ends_word, 128)


def test_a_match_inside_a_longer_word_pays_for_its_boundaries():
    costs, starts = match_letters("dddabcddd aabbcc dddabc", "abc")
    assert (costs[15], starts[15]) == (0, 10)
    assert costs[22] == 3 * 16
    assert costs[5] == 2 * 3 * 16


def test_a_missing_symbol_costs_a_deletion_and_no_match_crosses_utterances():
    assert match_letters("dd aacc dd", "abc")[0].min() == 128
    assert match_letters("aabbcc", "abc", offsets=[3])[0].min() >= 128


def test_selection_keeps_all_confident_matches_and_drops_overlaps():
    candidates = Matches(np.array([0, 1, 10, 20, 30]), np.array([8, 9, 18, 28, 38]), np.array([4.0, 5, 3, 1, 2]))
    assert select_matches(candidates, confident_score=3, num_uncertain=1).starts.tolist() == [1, 10, 30]


def test_normalisation_removes_the_speaker_offset_but_not_the_content():
    generator = np.random.default_rng(0)
    centers = 3 * generator.normal(size=(4, 6))
    frames = (centers[generator.integers(4, size=8000)] + 0.3 * generator.normal(size=(8000, 6))).astype(np.float32)
    mean, std = frames.mean(axis=0), frames.std(axis=0)
    speakers = [part + generator.normal(size=6) for part in np.split(frames, 8)]
    normalizer = estimate_example_normalizer((frames - mean) / std, speakers)
    example = centers[[0] * 20 + [1] * 20]
    normalized = normalizer.normalize_example(example + normalizer.mean - mean + 0.7, None)
    np.testing.assert_allclose(normalized, (example - mean) / std, atol=0.1)


def test_only_long_pauses_are_trimmed():
    energies = np.array([5.0] * 40 + [20.0] * 30 + [5.0] * 6)[:, None]
    assert len(trim_pauses(energies, np.ones(1))) == 36
