import json
import random

import pytest
from helpers import get_shared_path, write_files
from seqeval.metrics import classification_report

import recrep
from recrep import RecrepError
from recrep.io.conll import read_conll


def write_tags(path, sentences):
    path.write_text("".join("".join(f"w {tag}\n" for tag in tags) + "\n" for tags in sentences))
    return path


@pytest.mark.parametrize("prefixes", ["I", "BI", "BIES"])
def test_any_tags_score_as_in_seqevals_port_of_conlleval(tmp_path, prefixes):
    rng, tags = (
        random.Random(0),
        ["O", *(f"{prefix}-{span_type}" for prefix in prefixes for span_type in ("NP", "a-b"))],
    )
    references = [rng.choices(tags, k=rng.randint(1, 8)) for _ in range(500)]
    hypotheses = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in row] for row in references]
    score = recrep.score_spans(write_tags(tmp_path / "ref", references), write_tags(tmp_path / "hyp", hypotheses))
    report = classification_report(references, hypotheses, output_dict=True)
    for span_type in (None, "NP", "a-b"):
        metrics, expected = score.compute_metrics(span_type), report[span_type or "micro avg"]
        assert [metrics[name] / 100 for name in ("precision", "recall", "f1")] == pytest.approx(
            [expected[name] for name in ("precision", "recall", "f1-score")]
        )


def test_the_three_schemes_mark_the_same_spans(tmp_path, cli):
    schemes = ["I-a I-a B-a O I-b", "B-a I-a B-a O B-b", "B-a E-a S-a O S-b"]
    files = [write_tags(tmp_path / str(n), [tags.split()]) for n, tags in enumerate(schemes)]
    for file in files:
        score = json.loads(cli("score", "spans", "--json", files[0], file)[1])
        assert (score["f1"], score["true"], score["accuracy"]) == (100, 3, 100)


def test_the_shared_tasks_own_baseline_gets_its_published_score(tmp_path):
    """The most frequent chunk tag of each part of speech: the corpus's README gives conlleval's scores for it."""
    train, test = (read_conll(get_shared_path(f"corpora/conll2000/{name}.txt")) for name in ("train", "test"))
    tags_by_pos = {}
    for _, pos, tag in (row for sentence in train for row in sentence.rows):
        tags_by_pos.setdefault(pos, []).append(tag)
    most_frequent = {pos: max(sorted({*tags}), key=tags.count) for pos, tags in tags_by_pos.items()}
    lines = ("".join(f"{word} {most_frequent[pos]}\n" for word, pos, _ in sentence.rows) + "\n" for sentence in test)
    score = recrep.score_spans(
        get_shared_path("corpora/conll2000/test.txt"), write_files(tmp_path, hyp="".join(lines)) / "hyp"
    )
    assert "precision:  72.58%; recall:  82.14%; FB1:  77.07" in str(score)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("a O\nb O\n", r"hyp:1: does not have the words of .*ref:1"),
        ("a O\n", r"the end of .*hyp: does not have the words of .*ref:3"),
        ("a O\n\nb x O\n", r"hyp:3: has 3 columns, but line 1 has 2"),
        ("a NN\n\nb O\n", r"hyp:1: expected a word, and last a tag"),
        ("\n", "holds no sentence"),
        ("a O\n" * 10_001, "hyp:10001: over 10000 words"),
    ],
    ids=range(6),
)
def test_invalid_hypothesis_is_rejected(tmp_path, hypothesis, message):
    write_files(tmp_path, ref="a O\n\nb O\n", hyp=hypothesis)
    with pytest.raises(RecrepError, match=message):
        recrep.score_spans(tmp_path / "ref", tmp_path / "hyp")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sentences_are_read_however_they_were_saved(tmp_path, encoding):
    text = "-DOCSTART- O\r\n\r\n#\tO\r\ne\u0301\u00a0x  B-a \r\n\t\r\n\r\nb O"
    sentences = read_conll(write_files(tmp_path, file=text.encode(encoding)) / "file")
    assert [(sentence.words, sentence.tags) for sentence in sentences] == [
        (["#", "\u00e9\u00a0x"], ["O", "B-a"]),
        (["b"], ["O"]),
    ]
