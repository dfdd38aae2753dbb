import pytest

from recrep import RecrepError
from recrep.io.graphemes import GraphemeSplitter, read_graphemes


@pytest.mark.parametrize(
    ("word", "graphemes", "expected"),
    [
        ("bɛ́á", [], ["b", "ɛ́", "á"]),
        ("t͡sɔ̃́", [], ["t͡s", "ɔ̃́"]),
        ("k͜pa", [], ["k͜p", "a"]),
        ("\u0301a", [], ["\u0301", "a"]),
        ("कि", [], ["क", "ि"]),
        ("<noise>", ["no"], ["<noise>"]),
        ("ngganga", ["ng", "ngg"], ["ngg", "a", "ng", "a"]),
        ("ŋɛ́", ["ŋɛ"], ["ŋ", "ɛ́"]),
    ],
)
def test_a_word_is_split_into_its_graphemes(word, graphemes, expected):
    assert GraphemeSplitter(graphemes).split_word(word) == expected


def test_a_letter_outside_a_complete_inventory_falls_back_on_its_code_points():
    assert GraphemeSplitter(["ɛ", "ɛ́"], is_complete=True).split_word("ɛ́ɛ̀") == ["ɛ́", "ɛ", "\u0300"]


def test_a_grapheme_file_is_read_in_nfc(tmp_path):
    (tmp_path / "letters").write_bytes("\ufeffng\r\n\r\n n\u0303y \r\nng".encode())
    assert read_graphemes(tmp_path / "letters") == ["ng", "ñy"]
    (tmp_path / "letters").write_text("ng\nny sh\n")
    with pytest.raises(RecrepError, match="letters:2: expected one grapheme on each line"):
        read_graphemes(tmp_path / "letters")
