import numpy as np
import pytest
from corpus_fixtures import write_hub_model
from helpers import get_shared_path, write_files

import recrep
from recrep import RecrepError
from recrep.io import vectors
from recrep.io.vectors import read_vectors


def parse_vectors(tmp_path, content, required_words=()):
    return read_vectors(write_files(tmp_path, file=content) / "file", required_words)


@pytest.mark.parametrize(
    "content",
    [
        '" 1 3\n( -1 1\n',
        '2 2\n" 1 3 \n( -1 1 \n',
        '\ufeff"\t1.0\t3e0\r\n\r\n(  -1 1',
        '" 1 3\n( -1 1\n( 9 9\n',
    ],
)
def test_glove_and_word2vec_text_are_read_alike(tmp_path, content):
    actual = parse_vectors(tmp_path, content)
    assert actual.get_vectors([actual.get_row(word) for word in ('"', "-LRB-", "other")]).tolist() == [
        [1, 1],
        [-1, -1],
        [0, 0],
    ]


def test_a_word_is_looked_up_as_it_is_before_in_lower_case(tmp_path):
    actual = parse_vectors(tmp_path, "us 1\nUS 2\n00 3\n. . . 4\n")
    assert [actual.get_row(word) for word in ("US", "Us", "17", ". . .")] == [1, 0, 2, 3]


def test_past_the_limit_only_required_words_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "MAX_WORDS", 2)
    assert parse_vectors(tmp_path, "a 1\nb 2\nc 3\nd 4\n", {"d"}).words == ["a", "b", "d"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1\n", ":2: expected a word and 2 numbers"),
        ("a 0.1\nb 0.1 0.2\n", ":2: expected a word and 1 numbers"),
        ("a 1 2\nb 1 nan\n", ":2: expected"),
        ("a 1,5 2\n", ":1: expected"),
        ("3 1\na 1\nb 2\n", "has 2 vectors, but its first line declares 3"),
        (b"2 1\na \x00\x00\x80\xbf", "not UTF-8 text"),
        ("", "fewer than two"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, message):
    with pytest.raises(RecrepError, match=message):
        parse_vectors(tmp_path, content)


def test_the_real_glove_excerpt_is_read():
    actual = read_vectors(get_shared_path("corpora/glove/glove.6B.100d.top2604.txt"))
    assert actual.values.shape == (2604, 100) and actual.get_row("The") == 0
    assert actual.words[np.argsort(actual.values @ actual.get_vectors([actual.get_row("monday")])[0])[-2]].endswith(
        "day"
    )


def test_a_word_gets_the_mean_of_its_pieces(tmp_path):
    pieces = write_hub_model(tmp_path / "model")
    recrep.make_vectors(tmp_path / "model", [write_files(tmp_path, text="Bo\nAda\n-LRB-\n") / "text"], tmp_path / "out")
    actual = read_vectors(tmp_path / "out/vectors.txt")
    actual = actual.get_vectors([actual.get_row(word) for word in ("Bo", "Ada", "-LRB-", "unseen")])
    expected = np.array([(pieces["b"] + pieces["##o"]) / 2, pieces["ada"], pieces["("], pieces["unseen"]])
    distances = [np.linalg.norm(side[1:] - side[0], axis=1) for side in (actual, expected)]  # Rotation keeps them.
    np.testing.assert_allclose(*(side / side[0] for side in distances), rtol=0.01)
