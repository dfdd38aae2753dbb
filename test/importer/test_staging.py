"""Tests of the DATA argument, and of what an import records for later commands."""

import numpy as np
import pytest
import soundfile
from helpers import generate_noise, read_table_dict
from import_fixtures import read_utterances, write_eaf, write_file, write_noise

from recrep import RecrepError
from recrep.audio.reader import AudioReader
from recrep.importer.discovery import list_source_files
from recrep.importer.options import ImportOptions, check_data_argument
from recrep.importer.segmentation import iterate_waveforms
from recrep.importer.staging import resolve_data_directory
from recrep.io.text_normalization import read_normalizer


@pytest.fixture
def corpus(tmp_path):
    write_noise(tmp_path / "ann/a.wav")
    write_noise(tmp_path / "ann/b.wav")
    write_file(tmp_path / "ann/a.txt", "Enter one, two.")
    return tmp_path / "ann"


def test_data_directory_is_returned_as_it_is(tmp_path):
    write_file(tmp_path / "data/utt2spk", "a a\n")
    assert resolve_data_directory(tmp_path / "data", tmp_path / "staging") == tmp_path / "data"
    assert not (tmp_path / "staging").exists()


def test_missing_path_is_refused(tmp_path):
    with pytest.raises(RecrepError, match="gone: no such file or directory. Expected a data directory"):
        check_data_argument([tmp_path, tmp_path / "gone"])


def test_flat_directory_has_guessed_speakers_for_training(corpus, tmp_path):
    data = resolve_data_directory(corpus, tmp_path / "staging", nj=1)
    assert read_utterances(data) == [("enter one two", "a", "a", 0, 3), ("", "b", "b", 0, 3)]
    assert read_table_dict(data / "spk2source") == {"a": "guessed", "b": "guessed"}


def test_flat_directory_is_one_speaker_for_inference(corpus, tmp_path):
    annotation = write_eaf(corpus / "b.eaf", {"text": [(0, 1, "one")], "gloss": [(0, 1, "1")]})
    data = resolve_data_directory(corpus, tmp_path / "staging", for_inference=True, nj=1)
    assert read_utterances(data) == [("", "ann", "a", 0, 3), ("", "ann", "b", 0, 3)]
    assert read_table_dict(data / "reco2annotation") == {"b": str(annotation)}
    data = resolve_data_directory(corpus, data.parent / "staging", ImportOptions("text"), for_inference=True, nj=1)
    assert ("one", "ann", "b", 0, 1) in read_utterances(data)


def test_named_audio_file_brings_its_transcript(corpus, tmp_path):
    data = resolve_data_directory([corpus / "a.wav"], tmp_path / "staging", nj=1)
    assert read_utterances(data) == [("enter one two", "a", "a", 0, 3)]


def test_import_normalizes_text_and_keeps_the_original(corpus, tmp_path, cli):
    summary = cli("import", "--nj", "1", corpus, tmp_path / "out")[1]
    assert "changed to lower case; removed the punctuation , ." in summary
    assert list(read_table_dict(tmp_path / "out/text").values()) == ["enter one two", ""]
    assert list(read_table_dict(tmp_path / "out/text_original").values()) == ["Enter one, two.", ""]
    assert read_normalizer(tmp_path / "out").normalize("Three!") == "three"
    cli("import", "--nj", "1", "--keep-text", corpus, tmp_path / "out")
    assert list(read_table_dict(tmp_path / "out/text").values()) == ["Enter one, two.", ""]
    assert not (tmp_path / "out/text_original").exists()


def test_waveforms_in_memory_equal_those_of_an_import(tmp_path):
    samples = np.column_stack([generate_noise(35, seed=1), generate_noise(35, seed=2)])
    samples[160_000:200_000] //= 300
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    data = resolve_data_directory(tmp_path / "a.wav", tmp_path / "staging", for_inference=True, nj=1)
    copy = soundfile.read(read_table_dict(data / "wav.scp")["a"], dtype="int16")[0]
    with AudioReader(str(tmp_path / "a.wav")) as audio:
        waveforms = list(iterate_waveforms(audio))
    assert len(waveforms) > 2
    for (start, waveform), utterance in zip(waveforms, read_utterances(data), strict=True):
        assert start == utterance.start
        np.testing.assert_array_equal(waveform, copy[round(16000 * start) : round(16000 * utterance.end)])


def test_source_files_of_a_kaldi_directory_include_its_audio(corpus, tmp_path):
    speakers = write_file(tmp_path / "data/utt2spk", "a ann\nb ann\n")
    sources = write_file(tmp_path / "data/wav.scp", f"a ann/a.wav\nb cat {corpus}/b.wav |\n")
    assert list_source_files(tmp_path / "data") == [corpus / "a.wav", corpus / "b.wav", speakers, sources]
