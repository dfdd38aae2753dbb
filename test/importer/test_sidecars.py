"""Tests of text files, labels and subtitles beside a recording, and of what else an ordinary directory holds."""

import pytest
from helpers import read_table_dict
from import_fixtures import import_transcribed, write_container, write_file, write_noise

from recrep import RecrepError


@pytest.fixture(autouse=True)
def write_recording(tmp_path):
    write_noise(tmp_path / "in/a.wav")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Ã kʰa\n".encode()),
        ("A.TXT", "\r\nA\u0303\r\n\r\n\tkʰa".encode("utf-8-sig")),
        ("a.wav.txt", "Ã\u00a0kʰa".encode("utf-16")),
        ("a.lab", "0 1000000 Ã\n1000000 9000000 kʰa\n".encode()),
        ("a.txt", "0 48000 Ã kʰa\n".encode()),
    ],
)
def test_transcript_beside_its_audio(tmp_path, name, content):
    write_file(tmp_path / "in" / name, content)
    assert import_transcribed(tmp_path, normalize=False) == [("Ã kʰa", "a", "a", 0, 3)]


@pytest.mark.parametrize(
    "text", ["0900 44000 call us", "0 7000 metres", "1.5 2.5 kilos", "1990 1995 here\n1996 2001 there", "1 2 3\n4 5 6"]
)
def test_text_that_starts_with_numbers_stays_text(tmp_path, text):
    write_file(tmp_path / "in/a.txt", text)
    assert import_transcribed(tmp_path) == [(text.replace("\n", " "), "a", "a", 0, 3)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "0.500000\t1.250000\tone two\n2,0\t2,5\tthree\n"),
        ("a.txt", "0.500000\t1.250000\tone two\n\\\t80.000000\t-1.000000\n2.000000\t2.500000\tthree\n"),
        ("a.txt", "0.5\t1.25\tone two\n1.500000\t1.500000\tcough\n1.600000\t1.900000\t\n2\t2.5\tthree\n"),
        ("a.txt", '0.500000;1.250000;one two\n"2.000000","2.500000","three"\n'),
        ("a.lab", "0.5 1.25 one two\n2.0 2.5 three\n"),
        (
            "a.srt",
            "1\n00:00:00,500 --> 00:00:01,250\n{\\an8}<b>one</b>\ntwo\n\n2\n00:00:02,000 --> 00:00:02,500\nthree",
        ),
        (
            "a.vtt",
            "WEBVTT\n\nfirst\n00:00.500 --> 00:01.250 align:start\none&nbsp;<c.red>two</c>\n\n"
            "NOTE no speech\n\n00:00:02.000 --> 00:00:02.500\n<00:00:02.100>three\n",
        ),
    ],
    ids=["audacity", "frequencies", "point and empty labels", "spreadsheet", "wavesurfer", "subrip", "webvtt"],
)
def test_labels_and_subtitles_keep_their_times(tmp_path, name, content):
    write_file(tmp_path / "in" / name, content)
    assert import_transcribed(tmp_path) == [("one two", "a", "a", 0.5, 1.25), ("three", "a", "a", 2, 2.5)]


def test_line_without_times_among_labels_is_refused(tmp_path):
    write_file(tmp_path / "in/a.txt", "0.500000\t1.250000\tone\ntwo\n2.000000\t2.500000\tthree\n")
    with pytest.raises(RecrepError, match="a.txt:2: expected a start and an end"):
        import_transcribed(tmp_path)


def test_latin_1_needs_its_encoding(tmp_path):
    write_file(tmp_path / "in/a.txt", "one\nçé".encode("latin1"))
    with pytest.raises(RecrepError, match="a.txt:2: byte 0xE7 .*--encoding"):
        import_transcribed(tmp_path)
    assert import_transcribed(tmp_path, encoding="latin1")[0].text == "one çé"


def test_zero_width_characters_are_kept_and_reported(tmp_path):
    write_file(tmp_path / "in/a.txt", "a\u200cb")
    assert import_transcribed(tmp_path)[0].text == "a\u200cb"
    assert "U+200C ZERO WIDTH NON-JOINER (1×)" in (tmp_path / "out/summary").read_text()


def test_transcript_a_little_over_30_seconds_is_one_utterance(tmp_path):
    write_noise(tmp_path / "in/a.wav", 40)
    write_file(tmp_path / "in/a.txt", "one\ntwo")
    assert import_transcribed(tmp_path) == [("one two", "a", "a", 0, 40)]
    assert not (tmp_path / "out/lines").exists()


def test_long_transcript_without_times_goes_to_lines(tmp_path):
    write_noise(tmp_path / "in/a.wav", 120)
    write_file(tmp_path / "in/a.txt", "Zero one\n\n...\n" + "Two three. " + "four " * 40)
    assert import_transcribed(tmp_path) == []
    assert "To be aligned" in (tmp_path / "out/summary").read_text()
    halves = ["a" + " four" * 20] * 2
    assert (tmp_path / "out/lines").read_text().splitlines() == ["a zero one", "a two three", *halves]
    assert (tmp_path / "out/lines_original").read_text().splitlines() == ["a Zero one", "a Two three.", *halves]


def test_best_format_of_a_recording_is_imported_once(tmp_path):
    write_noise(tmp_path / "in/a.mp3")
    write_container(tmp_path / "in/a.mp4")
    write_file(tmp_path / "in/a.txt", "one")
    assert import_transcribed(tmp_path) == [("one", "a", "a", 0, 3)]
    assert read_table_dict(tmp_path / "out/wav.scp") == {"a": str(tmp_path / "in/a.wav")}
    assert read_table_dict(tmp_path / "out/set_aside") == dict.fromkeys(
        ["a.mp3", "a.mp4"], "is another format of a.wav"
    )


def test_video_is_imported_unless_it_has_no_sound(tmp_path):
    write_container(tmp_path / "in/talk.mov")
    write_container(tmp_path / "in/river.mp4", has_audio=False)
    write_file(tmp_path / "in/talk.txt", "one")
    assert import_transcribed(tmp_path) == [("one", "talk", "talk", 0, pytest.approx(2, abs=0.1))]
    assert read_table_dict(tmp_path / "out/set_aside") == {"river": "is a video without sound"}
