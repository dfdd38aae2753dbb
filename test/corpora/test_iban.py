"""The sets and the lexicon of the Iban corpus."""

import corpus_fixtures
import pytest

import recrep
from recrep.io.table import read_table


def test_prepare_writes_the_sets_and_the_lexicon(tmp_path):
    corpus_fixtures.write_iban(tmp_path / "corpus/iban-master")
    recrep.prepare("iban", tmp_path / "corpus", tmp_path / "data")
    expected_numbers = {
        "train_1h": {1, 8, 15, 22},
        "dev": {4, 25},
        "untranscribed": set(range(1, 29)) - {1, 8, 15, 22, 4, 25},
        "train": set(range(1, 29)) - {4, 25},
        "test": {29, 30, 31, 32},
        "test_third": {29, 32},
    }
    for set_name, expected in expected_numbers.items():
        speakers = read_table(tmp_path / "data" / set_name / "utt2spk")
        assert {int(utterance_id[-3:]) for utterance_id in speakers} == expected
        assert (tmp_path / "data" / set_name / "text").exists() == (set_name != "untranscribed")
    assert read_table(tmp_path / "data/dev/utt2spk") == {"ibf_000_004": "ibf_000", "ibf_001_025": "ibf_001"}
    assert read_table(tmp_path / "data/dev/text")["ibf_000_004"] == "ba fu"
    assert (tmp_path / "data/lexicon.txt").read_text() == "ba b a\nfu f u\n"


def test_missing_audio_is_reported_with_its_line(tmp_path):
    corpus_fixtures.write_iban(tmp_path)
    next(tmp_path.rglob("ibf_002_032.wav")).unlink()
    with pytest.raises(recrep.RecrepError, match=r"test_text:1: .*ibf_002_032.wav is missing"):
        recrep.prepare("iban", tmp_path, tmp_path / "out")
