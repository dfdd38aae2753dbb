import gzip
from math import log10

import pytest

from recrep import RecrepError
from recrep.io import arpa
from recrep.io.arpa import read_arpa, write_arpa

SPECIAL_UNIGRAMS = ["-99\t<s>\t-0.5", "-1\t</s>", "-2\t<unk>"]
NFC, NFD = "caf\u00e9", "cafe\u0301"


def write_model(path, *orders):
    lines = ["\\data\\", *(f"ngram {order}={len(ngrams)}" for order, ngrams in enumerate(orders, 1))]
    for order, ngrams in enumerate(orders, 1):
        lines += ["", f"\\{order}-grams:", *ngrams]
    path.write_bytes("\n".join([*lines, "", "\\end\\"]).encode())
    return path


def read_weights(path):
    """Return the log10 probability and back-off weight of each n-gram, and check that none is repeated."""
    model = read_arpa(path)
    weights = {}
    for table in model.orders:
        for word_ids, weight, backoff in zip(*table, strict=True):
            ngram = tuple(model.words[word_id] for word_id in word_ids)
            assert ngram not in weights
            weights[ngram] = pytest.approx((weight, backoff), abs=1e-6)
    assert model.orders[0].words[:, 0].tolist() == list(range(len(model.words)))
    return weights


@pytest.mark.parametrize("word", ["10\u00a0000", "a\u00a0", "\u3000", "a\u2028b", "a\x85b", "a\x1fb", "\u202f1"])
def test_only_ascii_white_space_separates_words(tmp_path, word):
    path = write_model(tmp_path / "lm", [*SPECIAL_UNIGRAMS, f"-3\t{word}\t-0.25"], [f"-0.5\t<s> {word}"])
    weights = read_weights(path)
    assert weights[word,] == (-3, -0.25) and weights["<s>", word] == (-0.5, 0)
    write_arpa(tmp_path / "copy", read_arpa(path))
    assert read_arpa(tmp_path / "copy").words[-1] == word


def test_spellings_in_nfc_and_nfd_are_merged(tmp_path):
    unigrams = [f"-2\t{NFD}\t-0.1", f"-1\t{NFC}\t-0.2", *SPECIAL_UNIGRAMS]
    bigrams = [f"-1\t<s> {NFC}", f"-1\t<s> {NFD}", f"-0.7\t{NFD} </s>", f"-0.3\t{NFC} </s>", f"-0.4\t{NFD} <unk>"]
    weights = read_weights(write_model(tmp_path / "lm", unigrams, bigrams))
    assert weights[NFC,] == (log10(0.11), -0.2)
    assert weights["<s>", NFC] == (log10(0.2), 0)
    assert weights[NFC, "</s>"] == (-0.3, 0) and weights[NFC, "<unk>"] == (-0.4, 0)
    assert len(weights) == 7


def test_the_first_of_a_repeated_ngram_counts(tmp_path):
    path = write_model(tmp_path / "lm", [*SPECIAL_UNIGRAMS, "-5\t</s>\t-1", "-3\ta"], ["-1\ta </s>", "-2\ta </s>"])
    weights = read_weights(path)
    assert weights["</s>",] == (-1, 0) and weights["a", "</s>"] == (-1, 0) and weights["a",] == (-3, 0)


def test_unk_may_be_missing_from_the_unigrams_or_in_capitals(tmp_path):
    weights = read_weights(write_model(tmp_path / "lm", SPECIAL_UNIGRAMS[:2], ["-1\t<s> <unk>"]))
    assert weights["<unk>",] == (-100, 0) and weights["<s>", "<unk>"] == (-1, 0)
    weights = read_weights(write_model(tmp_path / "lm", ["-inf\t<s>", "-1\t</s>", "-2\t<UNK>"], ["-1\t<s> <UNK>"]))
    assert weights["<unk>",] == (-2, 0) and weights["<s>", "<unk>"] == (-1, 0) and weights["<s>",] == (-100, 0)


def test_lines_and_characters_may_cross_blocks(tmp_path, monkeypatch):
    words = [f"中{index}" for index in range(200)]
    content = write_model(tmp_path / "lm", [*SPECIAL_UNIGRAMS, *(f"-3\t{word}" for word in words)]).read_bytes()
    monkeypatch.setattr(arpa, "_BLOCK_BYTES", 37)
    (tmp_path / "lm.gz").write_bytes(gzip.compress(content.replace(b"\n", b"\r\n")))
    assert read_arpa(tmp_path / "lm.gz").words[3:] == words
    (tmp_path / "lm").write_bytes(content.replace(b"150\n", b"\xe9\n"))
    with pytest.raises(RecrepError, match="lm:158: byte 0xE9 is not UTF-8"):
        read_arpa(tmp_path / "lm")


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        (b"mmap lm http://kheafield.com/code format version 5\n", "binary KenLM"),
        (b"SRILM_BINARY_NGRAM_002\n", "binary SRILM"),
        (b"Trie Language Model\3", "binary CMU Sphinx"),
        (b"\0B<ConstArpaLm> ", "G.carpa"),
        (b"\xd6\xfd\xb2\x7e", "OpenFst"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"other", "is binary"),
    ],
)
def test_a_binary_model_is_named_as_such(tmp_path, signature, name):
    (tmp_path / "lm").write_bytes(signature + b"\0\0\0\0\x80\xbf")
    with pytest.raises(RecrepError, match=name) as caught:
        read_arpa(tmp_path / "lm")
    assert "iconv" not in str(caught.value)
