"""Corpus modules, selected by name or by path."""

import sys

import pytest

import recrep
from recrep import RecrepError, corpora
from recrep.corpora.loader import list_corpora

HEADER = "from recrep.corpora.corpus import Corpus\n"
MODULE = f"""{HEADER}from recrep.io.ctm import Segment

def read(source):
    return Corpus({{"train": {{"wav.scp": {{"a-1": str(source / "1.wav")}}, "utt2spk": {{"a-1": "a"}}}}}})

def alignments(source):
    return {{"train": {{"a-1": [Segment(0, 0.5, "x")]}}}}
"""


def test_only_modules_with_a_read_function_are_corpora(tmp_path):
    assert {"an4", "conll2000", "iban"} <= set(list_corpora())
    for name in ("voice", "loader", "absent", "..errors"):
        with pytest.raises(RecrepError, match=r"unknown corpus .* an4, conll2000, .* local/corpus.py"):
            recrep.prepare(name, tmp_path, tmp_path / "data")


@pytest.mark.parametrize("by_name", [False, True])
def test_a_new_corpus_is_one_file(tmp_path, monkeypatch, by_name):
    module_path = tmp_path / "added_corpus.py"
    module_path.write_text(MODULE)
    if by_name:
        monkeypatch.setattr(corpora, "__path__", [*corpora.__path__, str(tmp_path)])
    corpus = "added_corpus" if by_name else module_path
    recrep.prepare(corpus, tmp_path, tmp_path / "data")
    recrep.prepare_alignments(corpus, tmp_path, tmp_path / "ctm")
    sys.modules.pop("recrep.corpora.added_corpus", None)
    assert (tmp_path / "data/train/wav.scp").read_text() == f"a-1 {tmp_path}/1.wav\n"
    assert (tmp_path / "ctm/train.ctm").read_text().split()[::4] == ["a-1", "x"]
    assert by_name or not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "corpus.py: No such file"),
        ("def read(:", r"SyntaxError: .*corpus.py, line 2"),
        ("import absent_package", "corpus.py:2: .* ModuleNotFoundError"),
        ("def load(source): pass", r"must define the function read\(source\)"),
        ("def read(): pass", "TypeError: read"),
        ("def read(source):\n    return {}['key']", "corpus.py:3: .* KeyError: 'key'"),
        ("def read(source): pass", "must return .* got None"),
        ("def read(source): return Corpus({'train': {'text': {}}})", "'train' must be .* includes utt2spk"),
        ("def read(source): return Corpus({'../x': {'utt2spk': {'a': 'a'}}})", "set name must be a file name"),
        ("def read(source): return Corpus({'x': {'utt2spk': {'a': 1}}})", "from str to str; got 'a': 1"),
    ],
)
def test_an_invalid_module_is_reported_and_nothing_is_written(tmp_path, code, message):
    if code is not None:
        (tmp_path / "corpus.py").write_text(HEADER + code)
    with pytest.raises(RecrepError, match=message):
        recrep.prepare(tmp_path / "corpus.py", tmp_path, tmp_path / "data")
    assert not (tmp_path / "data").exists()
