import pytest
from helpers import generate_noise, write_audio_directory

from recrep import DataDir, RecrepError, compute_features, feature_options, validate
from recrep.datadir.directory import write_tables
from recrep.datadir.overlap import check_disjoint_audio, count_shared


def test_tables_are_written_in_byte_order_and_nfc(tmp_path):
    names = ["é-1", "Z-1", "a-10", "a-2"]
    write_tables(tmp_path, {"utt2spk": {n: n[0] for n in names}, "text": dict.fromkeys(names, "a\u0303\u00a0kʰ")})
    assert (tmp_path / "text").read_text() == "Z-1 ã kʰ\na-10 ã kʰ\na-2 ã kʰ\né-1 ã kʰ\n"
    assert (tmp_path / "spk2utt").read_text() == "Z Z-1\na a-10 a-2\né é-1\n"


def test_a_reversed_segment_gets_its_duration_also_with_tabs(tmp_path):
    directory = write_audio_directory(
        tmp_path, {"rec": generate_noise(1)}, segments="a\trec\t0.7\t0.2\nb\n", utt2spk="a s\nb s\n"
    )
    with pytest.raises(RecrepError, match=r"segments:1: .* lasts 1.000 s.\n.*segments:2: expected"):
        validate(directory, nj=1)


def test_validate_lists_every_problem_at_once(tmp_path):
    directory = write_audio_directory(
        tmp_path,
        {"rec": generate_noise(1)},
        wav_scp=f"rec {tmp_path}/rec.wav\ngone {tmp_path}/gone.wav\n",
        segments="a rec 0 0.5\nb rec 0.7 0.2\nc other 0 1\nd rec 0 14\ne gone 0 1\nf rec 0,5 1\n",
        utt2spk="a s\nb s\nc s\nd s\ne s t\nf s\n",
        text="a x\nb x\nc x\nd x\ne x\nz x\n",
        spk2gender="s x\n",
        spk2utt="s a\n",
    )
    with pytest.raises(RecrepError) as caught:
        validate(directory, nj=1)
    for expected in [
        "segments:2: a segment cannot run from 0.7 to 0.2",
        "or -1. Its recording lasts 1.000 s",
        "segments:3: 'c' is cut from recording 'other'",
        "segments:4: the segment from 0 to 14 s lies outside",
        "segments:6: expected",
        "wav.scp:2: ",
        "utt2spk:5: expected an utterance and one speaker",
        "utt2spk:6: 'f' is not in",
        "text:6: 'z' is not in",
        "spk2gender:1: expected m or f",
        "spk2utt:1: disagrees",
    ]:
        assert expected in str(caught.value)


def test_validate_warns_of_what_only_kaldi_rejects(tmp_path, caplog):
    directory = write_audio_directory(
        tmp_path,
        {"7_a": generate_noise(), "71_a": generate_noise()},
        utt2spk="7_a 7\n71_a 71\n",
        text="7_a x\u200b\n71_a\n",
    )
    assert "valid; 2 utterances, 2 speakers" in validate(directory, nj=1)
    assert "'71_a' sorts before '7_a'" in caplog.text
    assert "U+200B" in caplog.text
    assert "no transcript" in caplog.text


def test_shared_audio_is_refused_even_in_a_copy(tmp_path):
    def write_subset(name, segment):
        tables = {"segments": f"{name} rec {segment}\n", "utt2spk": f"{name} s\n", "text": f"{name} hello\n"}
        return DataDir(write_audio_directory(tmp_path / name, {"rec": generate_noise(3)}, **tables))

    train, beside, across = (
        write_subset("train", "0 1"),
        write_subset("beside", "1 2"),
        write_subset("across", "0.5 -1"),
    )
    check_disjoint_audio(train, beside)
    assert count_shared(train, beside) == {"speakers": 1, "sentences": 1}
    with pytest.raises(RecrepError, match="'across' is the same audio as 'train'"):
        check_disjoint_audio(train, across)


def test_original_text_and_speaker_sources_are_carried_into_outputs(tmp_path):
    tables = {"text": "a-1 hi\nb-1 ho\n", "text_original": "a-1 Hi!\n", "spk2source": "a guessed\nb listing\n"}
    data = write_audio_directory(tmp_path / "data", {"a-1": generate_noise(), "b-1": generate_noise()}, **tables)
    compute_features(data, tmp_path / "out", feature_options("fbank"), nj=1)
    assert {name: (tmp_path / "out" / name).read_text() for name in tables} == tables
