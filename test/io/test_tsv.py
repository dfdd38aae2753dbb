"""Tab-separated tables."""

from recrep.io.tsv import read_tsv, write_tsv


def test_text_round_trips_and_formulas_stay_text(tmp_path):
    words = ["=1+1", "@", "'a", "'", 'a "b"\tc', "-ka"]
    write_tsv(path := tmp_path / "table.tsv", ["word", "score"], [(word, -0.5) for word in words])
    assert [row["word"] for row in read_tsv(path)] == words
    assert path.read_text().splitlines()[:3] == ["word\tscore", "'=1+1\t-0.500", "@\t-0.500"]
