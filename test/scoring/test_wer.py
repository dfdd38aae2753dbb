import json
import random

import pytest
from helpers import run_kaldi, write_files

from recrep import RecrepError, score_wer


def test_output_matches_compute_wer(tmp_path):
    rng = random.Random(0)
    for name in ("ref", "hyp"):
        lines = (f"u{n:03} {' '.join(rng.choices('abcd', k=rng.randrange(9)))}\n" for n in range(300))
        (tmp_path / name).write_text("".join(lines))
    expected = run_kaldi("compute-wer", "--text", f"ark:{tmp_path}/ref", f"ark:{tmp_path}/hyp")
    assert f"{score_wer(tmp_path / 'ref', tmp_path / 'hyp')}\n" == expected


def test_details_by_utterance_and_speaker(tmp_path, cli):
    write_files(
        tmp_path,
        ref="a1 the cat sat\na2\nb1 go on\n",
        hyp="a1 the bat\na2 um\nb1 go on\n",
        utt2spk="a1 a\na2 a\nb1 b\n",
    )
    status, stdout, _ = cli("score", "wer", "--json", tmp_path / "ref", tmp_path / "hyp", "--details", tmp_path / "d")
    assert status == 0 and json.loads(stdout)["rate"] == 60
    assert (tmp_path / "d/per_spk").read_text() == (
        "a %WER 100.00 [ 3 / 3, 1 ins, 1 del, 1 sub ]\nb %WER 0.00 [ 0 / 2, 0 ins, 0 del, 0 sub ]\n"
    )
    lines = (tmp_path / "d/per_utt").read_text().splitlines()
    assert lines[3:8] == ["a1 #csid 1 1 0 1", "a2 ref  ***", "a2 hyp  um", "a2 op   I", "a2 #csid 0 0 1 0"]


def test_characters_are_compared_in_nfc_without_spaces(tmp_path):
    write_files(tmp_path, ref="u ã kʰa\n", hyp="u a\u0303kha\n")
    assert str(score_wer(tmp_path / "ref", tmp_path / "hyp", "char")).startswith(
        "%CER 25.00 [ 1 / 4, 0 ins, 0 del, 1 sub ]"
    )


def test_phones_come_from_the_lexicon(tmp_path):
    write_files(tmp_path, ref="u B SEE\n", hyp="u B IY S\n", lexicon="B B IY\nSEE S IY\n")
    assert str(score_wer(tmp_path / "ref", tmp_path / "hyp", "phone", tmp_path / "lexicon")).startswith(
        "%PER 25.00 [ 1 / 4,"
    )


def test_a_missing_hypothesis_is_refused(tmp_path):
    write_files(tmp_path, ref="a x\nb y\n", hyp="a x\n")
    with pytest.raises(RecrepError, match="ref:2: 'b' has no line in"):
        score_wer(tmp_path / "ref", tmp_path / "hyp")


@pytest.mark.parametrize(("options", "expected"), [((), "[ 2 / 5, 0 ins, 0 del, 2 sub ]"), (("--spaces",), "[ 2 / 6,")])
def test_a_listed_grapheme_or_a_letter_with_diacritics_is_one_character(tmp_path, cli, options, expected):
    write_files(tmp_path, ref="u nga kʰɛ\u0303b\n", hyp="u ma kʰɛb\n", graphemes="ng\nkʰ\n")
    arguments = "--graphemes", tmp_path / "graphemes", tmp_path / "ref", tmp_path / "hyp"
    assert expected in cli("score", "wer", "--unit=char", *options, *arguments)[1]
    assert "%CER 40.00" in cli("score", "compare", "--unit=char", *arguments)[1]
    assert "graphemes requires the unit char" in cli("score", "wer", *arguments)[2]
    assert score_wer(tmp_path / "ref", tmp_path / "hyp", "char").total.tokens == 8


@pytest.mark.parametrize(
    ("reference", "hypothesis", "error_count"),
    [
        ("Hello, said Ada. “Don't go!”", "hello said ada don't go", 0),
        ("Hello, said Ada.", "HELLO SAID BO", 1),
        ("HELLO SAID ADA", "hello <UNK> ada", 1),
        ("It costs 3.5, today.", "it costs 3.5 today", 0),
        ("Mana ka: lima, ta: poko.", "mana ka: lima ta poko", 1),
    ],
)
def test_punctuation_and_capitals_that_the_hypotheses_lack_are_no_errors(
    tmp_path, cli, reference, hypothesis, error_count
):
    write_files(tmp_path, ref=f"u {reference}\n", hyp=f"u {hypothesis}\n")
    arguments = "score", "wer", "--json", tmp_path / "ref", tmp_path / "hyp"
    _, stdout, stderr = cli(*arguments)
    assert json.loads(stdout)["errors"] == error_count
    assert "to match the hypotheses, in 1 of 1 lines" in stderr
    _, stdout, stderr = cli(*arguments, "--keep-text")
    assert json.loads(stdout)["errors"] > error_count
    assert not stderr


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [
        ("don't re-enter <UNK>", "dont reenter <unk>"),
        ("MR. DOE ,COMMA SELLS", "MR DOE COMMA SELLS"),
        ("Hello, said Ada.", "hello, said Ada"),
        ("tlhIngan maH qaH", "tlhingan mah qah"),
        ("ka:ma ta: po", "kama ta po"),
    ],
    ids=["clean", "capitals", "both punctuated", "contrastive case", "length mark"],
)
def test_other_text_is_scored_exactly_as_it_is(tmp_path, caplog, reference, hypothesis):
    write_files(tmp_path, ref=f"u {reference}\n", hyp=f"u {hypothesis}\n")
    score = score_wer(tmp_path / "ref", tmp_path / "hyp")
    assert not caplog.text
    assert score.total.errors == sum(map(str.__ne__, reference.split(), hypothesis.split()))
    assert f"{score}\n" == run_kaldi("compute-wer", "--text", f"ark:{tmp_path}/ref", f"ark:{tmp_path}/hyp")
