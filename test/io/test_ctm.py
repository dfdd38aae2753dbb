import pytest
from helpers import write_files

from recrep import RecrepError
from recrep.io.ctm import read_ctm


def test_comments_tabs_and_unsorted_lines_are_accepted(tmp_path):
    content = "\ufeff;; comment\r\nr\tA 0.33 0.17 e\u0301 0.9\r\nr A 0 0.34 a\r\nr A 0.5 0 x\r\n\r\nr A 0.6 0.1 b\r\n"
    segments = read_ctm(write_files(tmp_path, ctm=content) / "ctm")["r"]
    assert segments == [(0, 0.33, "a"), (0.33, 0.5, "é"), (0.6, 0.7, "b")]


def test_a_gap_is_closed_if_rounding_can_explain_it(tmp_path):
    segments = read_ctm(write_files(tmp_path, ctm="r 1 0 0.10 a\nr 1 0.11 0.09 b\nr 1 0.22 0.1 c\n") / "ctm")["r"]
    assert [segment.end for segment in segments] == pytest.approx([0.11, 0.2, 0.32])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("r 1 0 0,5 a\n", "ctm:1: expected a recording"),
        ("r 0.0 0.5 a\n", "ctm:1: expected a recording"),
        ("r 1 0 nan a\n", "ctm:1: expected a recording"),
        ("r 1 0 1 two words\n", "ctm:1: expected a recording"),
        ("r 1 0 0.5 a\nr 1 0.2 0.5 b\n", "ctm:2: this segment of 'r' overlaps the one on line 1"),
        ("r 1 0 0.01 a\nr 1 0 0.01 a\n", "ctm:2: .* overlaps"),
        ("", "holds no segment"),
    ],
)
def test_errors_name_their_line_and_cause(tmp_path, content, message):
    with pytest.raises(RecrepError, match=message):
        read_ctm(write_files(tmp_path, ctm=content) / "ctm")
