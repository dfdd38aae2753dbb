import pytest

from recrep import RecrepError
from recrep.io.lexicon import read_lexicon, read_pronunciations

EXPECTED = {"tala": [["t", "a", "l", "a"]], "mori": [["m", "o", "r", "i"]]}


def parse_lexicon(tmp_path, content, **options):
    path = tmp_path / "lexicon"
    path.write_text(content, encoding="utf-8")
    return read_pronunciations(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        "tala t a l a # place name\nmori m o r i\n",
        "tala t a l a # a place # UK\nmori m o r i ; from Malay\n",
        "tala t a l a #loanword\nmori m o r i # UK\n",
        "tala t a l a\t# place name\nmori m o r i\n",
        ";;; # a dictionary\n;;;\ntala  t a l a\nmori  m o r i\n",
        "# my lexicon\n#\n## a\n# bela b e l a\ntala t a l a\nmori m o r i\n",
        "tala 1.0 t a l a\nmori 0.25 m o r i\n",
        "tala 1 t a l a\nmori 5e-05 m o r i\n",
        "tala 1 t a l a\nmori 1 m o r i\n",
        "tala 1.0\tt a l a\nmori 1.0\tm o r i\n",
        "tala\t0,5\tt a l a\nmori\t1\tm o r i\n",
        "tala 1 0.12 1 1 t a l a\nmori 0.5 0.2 1.1 2.9 m o r i\n",
        "tala\t0.99\t0.12\t1.0\t1.0\tt a l a\nmori\tm o r i\n",
    ],
)
def test_comments_and_probabilities_are_not_phones(tmp_path, content):
    assert parse_lexicon(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "tala bo\tt a l a b o\ntala\tt a l a\nmori\tm o r i\n",
        "tala a\t1.0\tt a l a a\ntala\t1.0\tt a l a\nmori\t1.0\tm o r i\n",
        "tala 66\tt a l a b o\ntala\tt a l a\nmori\tm o r i\n",
        "tala bo  t a l a b o\ntala  t a l a\nmori  m o r i\n",
        "tala bo\tt a l a b o\ntala t a l a\nmori m o r i\n",
        "tala\u00a0bo t a l a b o\ntala t a l a\nmori m o r i\n",
    ],
)
def test_a_headword_with_a_space_is_reported_and_changes_no_other_word(tmp_path, caplog, content):
    assert parse_lexicon(tmp_path, content) == EXPECTED
    assert "on line 1" in caplog.text


@pytest.mark.parametrize(
    "lines",
    [
        ["talabo t a l a # b o", "ta # t a #", "sil #"],
        ["tatsa t a # tʃ a", "ta t ; a", "at a t #1"],
        ["one 1 2 3 4 5", "two 12 7"],
        ["ma 1 m a", "mo 2 m o", "mi m i 1"],
        ["#HASH-MARK HH AE1 SH", ";SEMI-COLON S EH1 M IY0", "# HH AE1 SH", "C# S IY0"],
    ],
)
@pytest.mark.parametrize("probabilities", ["", "0.5 ", "0.5 0.2 1.0 1.0 "])
def test_symbols_and_digits_stay_phones_and_headwords(tmp_path, lines, probabilities):
    content = "".join(line.replace(" ", f" {probabilities}", 1) + "\n" for line in lines)
    assert parse_lexicon(tmp_path, content) == {line.split()[0]: [line.split()[1:]] for line in lines}


def test_variants_keep_their_order(tmp_path):
    assert parse_lexicon(tmp_path, "A\tAH\r\nA(2) EY\nA AH\ntsa ts a\n")["A"] == [["AH"], ["EY"]]
    assert read_lexicon(tmp_path / "lexicon") == {"A": ["AH"], "tsa": ["ts", "a"]}


@pytest.mark.parametrize("line", ["B", "B 0.5", "B # to do later"])
def test_a_word_without_phones_is_refused_unless_words_suffice(tmp_path, line):
    with pytest.raises(RecrepError, match="lexicon:2: 'B' has no phones"):
        parse_lexicon(tmp_path, f"A AH\n{line}\n")
    assert parse_lexicon(tmp_path, f"A AH\n{line}\n", words_suffice=True) == {"A": [["AH"]], "B": []}
