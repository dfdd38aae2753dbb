import random

import pytest
from helpers import write_files

from recrep import RecrepError
from recrep.io.table import read_table


@pytest.mark.parametrize("seed", range(30))
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, seed):
    rng = random.Random(seed)
    rows = {"a-1": "kʰã ˧˥", "é-2": "day 1/story é.wav", "b-3": "", "7_a": "#1 'x'"}
    lines = [rng.choice(["", " "]) + key + rng.choice([" ", "\t", " \t "]) + value for key, value in rows.items()]
    lines += rng.choices(["", "  "], k=2)
    rng.shuffle(lines)
    end = rng.choice(["\n", "\r\n", "\r"])
    mark, encoding = rng.choice([("", "utf-8"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be"))])
    (tmp_path / "text").write_bytes((mark + end.join(lines) + rng.choice(["", end])).encode(encoding))
    assert read_table(tmp_path / "text") == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a x\nb café\n".encode("latin-1"), r"text:2: byte 0xE9 is not UTF-8"),
        ("a x\n".encode("utf-16-le"), r"text:1: control character U\+0000"),
        ("a x\nb\u00a0y z\n".encode(), r"text:2: .*U\+00A0 NO-BREAK SPACE"),
        ("a\u200b x\n".encode(), r"text:1: .*U\+200B"),
        (b"a x\n\na y\n", r"text:3: 'a' is also on line 1"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, content, message):
    with pytest.raises(RecrepError, match=message):
        read_table(write_files(tmp_path, text=content) / "text")
