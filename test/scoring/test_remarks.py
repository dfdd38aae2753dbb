"""Warnings and notes that accompany a score."""

import re

import pytest
from helpers import generate_noise, write_audio_directory, write_files


def test_shared_speakers_and_sentences_are_counted_and_shared_audio_is_refused(tmp_path, cli):
    train = write_audio_directory(tmp_path / "train", {"a-1": generate_noise(seed=1)}, text="a-1 go on\n")
    signals = {"a-2": generate_noise(seed=2), "b-1": generate_noise(seed=3), "c-1": generate_noise(seed=4)}
    test = write_audio_directory(tmp_path / "test", signals, text="a-2 stop\nb-1 go on\nc-1 go  on\n")
    arguments = "score", "wer", "--train", train, test / "text", test / "text"
    assert "Also in training: 1 speakers, 2 sentences." in cli(*arguments)[1]
    (test / "b-1.wav").write_bytes((train / "a-1.wav").read_bytes())
    status, stdout, stderr = cli(*arguments)
    assert status == 1 and not stdout and "'b-1' is the same audio as 'a-1'" in stderr


@pytest.mark.parametrize("word", ["***", "*", "<eps>", "-"])
def test_a_word_that_looks_like_a_gap_is_a_word(tmp_path, cli, word):
    write_files(tmp_path, ref=f"u a {word} b\n", hyp="u a c b\n")
    assert (
        "0 ins, 0 del, 1 sub" in cli("score", "wer", tmp_path / "ref", tmp_path / "hyp", "--details", tmp_path / "d")[1]
    )
    assert (tmp_path / "d/per_utt").read_text().splitlines()[2].split()[2:] == ["C", "S", "C"]


@pytest.fixture
def partial_ctm_paths(tmp_path):
    """Units every 20 ms for the first 8 of 10 frames, against phones that change after 4 and after 8."""
    hyp = "".join(f"r 1 {0.02 * n:.2f} 0.02 u{n // 2}\n" for n in range(4)) + "extra 1 0 1 u0\n"
    write_files(tmp_path, ref="r 1 0 0.04 a\nr 1 0.04 0.04 b\nr 1 0.08 0.02 c\n", hyp=hyp)
    return tmp_path / "ref", tmp_path / "hyp"


def test_units_are_compared_by_time_and_what_is_not_scored_is_named(partial_ctm_paths, cli):
    _, stdout, stderr = cli("score", "units", *partial_ctm_paths)
    assert re.search(r"nmi_sym +100.0\b", stdout) and re.search(r"coverage +80.0\b", stdout)
    assert "not scored (1): extra" in stderr and "only 80.0%" in stderr


def test_a_unit_score_states_its_definition_and_tolerance(partial_ctm_paths, cli):
    stderr = cli("score", "units", *partial_ctm_paths)[2]
    assert "2I/(H(phones) + H(units))" in stderr and "within 20 ms" in stderr
