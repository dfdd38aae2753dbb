import numpy as np

from recrep.data.word_splicing import WordSplicer, list_segments


def test_a_spliced_utterance_has_the_words_of_one_speaker():
    word_indices = {"a1": [-1, 0, 0, 1, -1], "a2": [0, 0, 0, -1, -1, 1, 1], "b1": [-1, 0, -1]}
    words = {"a1": ["p", "q"], "a2": ["r", "r"], "b1": ["s"]}
    audio = {name: np.array([*words[name], "."])[np.repeat(row, 3)] for name, row in word_indices.items()}
    aligned = {name: list_segments(name, np.array(row), words[name]) for name, row in word_indices.items()}
    splicer = WordSplicer(aligned, {name: name[0] for name in words})
    rng, sentences = np.random.default_rng(0), set()
    for _ in range(100):
        segments = splicer.draw_segments("a1", 0.5, rng)
        for segment in segments:
            assert set(audio[segment.utterance_id][segment.get_rows(len(audio[segment.utterance_id]))]) == {
                segment.word or "."
            }
        sentences.add("".join(segment.word or "." for segment in segments))
    assert sentences == {f".{first}{second}." for first in "pqr" for second in "pqr"}
