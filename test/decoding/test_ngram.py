import gzip
import math

import numpy as np
import pytest
from helpers import skip_unless

from recrep import RecrepError
from recrep.decoding.ngram import compile_ngram, estimate_ngram
from recrep.decoding.prefix_beam_search import advance_ngram
from recrep.io.arpa import read_arpa, write_arpa

# Pruned as SRILM leaves it: `a b c` is there without `b c`, some back-off weights are missing, and so is <unk>.
ARPA = """a comment

\\data\\
ngram 1=5
ngram 2=4
ngram 3=2

\\1-grams:
-99\t<s>\t-0.3
-0.6\t</s>
-0.5\té\t-0.2
-0.7\tb\t0.1
-0.9\tc

\\2-grams:
-0.2\t<s> é\t-0.4
-0.3\té b\t-0.15
-0.45\tb é
-0.1\tc </s>

\\3-grams:
-0.05\t<s> é b
-0.25\té b c

\\end\\
"""


def compute_log10_probability(arpa, words):
    model = compile_ngram(arpa)
    total = 0
    state = model.start_state
    for word in [*words, "</s>"]:
        weight, state = advance_ngram(model, state, arpa.words.index(word if word in arpa.words else "<unk>"))
        total += weight
    return total / math.log(10)


def generate_sentences(seed, count, words="abcde"):
    rng = np.random.default_rng(seed)
    return [rng.choice(list(words), rng.integers(0, 9)).tolist() for _ in range(count)]


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("open_vocabulary", [False, True])
def test_probabilities_sum_to_one_for_each_history(order, open_vocabulary):
    sentences = [*generate_sentences(0, 12), ["a", "x", "y"], ["z", "<unk>", "</s>"]]
    arpa = estimate_ngram(sentences, order, ["unseen"], open_vocabulary=open_vocabulary)
    model = compile_ngram(arpa)
    for state in range(len(model.backoff_weights)):
        total = sum(math.exp(advance_ngram(model, state, word)[0]) for word in range(len(arpa.words)))
        assert total == pytest.approx(1, abs=1e-5)


def test_bigram_matches_closed_form():
    arpa = estimate_ngram([["a", "b"], ["a", "a", "b"]], 2)
    # a follows two different words, and b and the end one each. <unk> is the fourth word.
    a, b, end = ((count - 0.85) / 4 + 0.85 * 3 / 4 / 4 for count in (2, 1, 1))
    first = (2 - 0.85) / 2 + 0.85 / 2 * a
    assert 10 ** compute_log10_probability(arpa, "a") == pytest.approx(first * 0.85 * 2 / 3 * end)
    both = first * ((2 - 0.85) / 3 + 0.85 * 2 / 3 * b) * ((2 - 0.85) / 2 + 0.85 / 2 * end)
    assert 10 ** compute_log10_probability(arpa, "ab") == pytest.approx(both)


def test_open_vocabulary_predicts_unknown_words_where_singletons_occur():
    sentences = [["mister", f"name{index}", "says", "yes"] for index in range(50)]
    arpa = estimate_ngram(sentences, 3, open_vocabulary=True)
    assert 10 ** compute_log10_probability(arpa, ["mister", "new", "says", "yes"]) > 0.4
    assert 10 ** compute_log10_probability(arpa, ["mister", "name0", "says", "new"]) < 1e-3


@pytest.mark.parametrize("order", ["pruned", 2, 3, 5])
def test_scores_agree_with_kenlm(tmp_path, order):
    try:
        import kenlm
    except ImportError:
        skip_unless(False, "kenlm")
    if order == "pruned":
        (tmp_path / "lm").write_text(ARPA.partition("\n")[2], encoding="utf-8")
    else:
        write_arpa(tmp_path / "lm", estimate_ngram(generate_sentences(order, 60, "ébcd"), order))
    actual_model, expected_model = read_arpa(tmp_path / "lm"), kenlm.Model(str(tmp_path / "lm"))
    for words in [list("ébc"), *generate_sentences(1, 150, "éébbccdx")]:
        assert compute_log10_probability(actual_model, words) == pytest.approx(
            expected_model.score(" ".join(words)), abs=1e-3
        )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lm", ARPA.replace("\n", "\r\n").encode("utf-8-sig")),
        ("lm", ARPA.encode("utf-16")),
        ("lm", ARPA.replace("\t", "  ").replace("é", "e\u0301").replace("=", " =   ").strip().encode()),
        ("lm", ARPA.replace("-99", "-inf").replace("-0.05", "-5E-02").encode()),
        ("lm.gz", gzip.compress(ARPA.encode())),
    ],
    ids=["crlf", "utf-16", "spaces", "numbers", "gz"],
)
def test_encoding_and_layout_do_not_change_scores(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert compute_log10_probability(read_arpa(tmp_path / name), "ébc") == pytest.approx(-0.2 - 0.05 - 0.25 - 0.1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "not an ARPA file"),
        ("\\end\\", "", "cut off"),
        ("2=4", "2=5", r"lm:21: expected one of the 5 2-grams"),
        ("2=4", "2=3", r"lm:19: expected \\3-grams: here"),
        ("3=2", "3=99999999999", "over the limit"),
        ("-0.45", "-0,45", "lm:18: expected one of"),
        ("-0.45", "nan", "lm:18: expected one of"),
        ("b é", "b x", "lm:18: 'x' is not among the unigrams"),
        ("é b c", "c b c", "'c b c' is listed, but its first 2 words are not"),
    ],
)
def test_malformed_file_raises_error(tmp_path, old, new, message):
    (tmp_path / "lm").write_text(ARPA.replace(old, new), encoding="utf-8")
    with pytest.raises(RecrepError, match=message):
        compile_ngram(read_arpa(tmp_path / "lm"))


def test_repeated_ngram_cannot_be_compiled():
    arpa = estimate_ngram([["a", "b"]], 2)
    arpa.orders[1].words[:] = [arpa.words.index("a"), arpa.words.index("b")]
    with pytest.raises(RecrepError, match="'a b' is listed twice"):
        compile_ngram(arpa)
