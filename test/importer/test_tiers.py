"""Tests of ELAN files and TextGrids: tiers, speakers, times and media links."""

import pytest
from helpers import read_table_dict
from import_fixtures import (
    add_dependent_tier,
    build_eaf,
    import_transcribed,
    read_utterances,
    save_eaf,
    write_container,
    write_eaf,
    write_file,
    write_noise,
    write_praat_file,
)

from recrep import RecrepError

INTERVALS = [(0.5, 1.25, 'say "kʰã" & <b>'), (2.0, 2.75, "˧˥ 'a")]
FIRST = [(0, 1, "one")]
SECOND = [(2, 3, "two")]


@pytest.fixture(autouse=True)
def write_recording(tmp_path):
    write_noise(tmp_path / "in/a.wav")


def list_speakers(tmp_path, **options):
    return [utterance.speaker for utterance in import_transcribed(tmp_path, **options)]


@pytest.mark.parametrize(("length", "encoding"), [("long", "utf-16"), ("short", "utf-16"), ("short", "utf-8-sig")])
def test_textgrid_formats(tmp_path, length, encoding):
    tiers = {"Ann": INTERVALS, "tones": [(1, "H")], "Bo": [(1, 2, "yes")]}
    path = write_praat_file(tmp_path / "in/a.TextGrid", tiers, 3, f"{length}_textgrid")
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    with pytest.raises(RecrepError, match="several tiers. Choose with --tier from 'Ann', 'Bo'"):
        import_transcribed(tmp_path)
    expected = [(text, "a", "a", start, end) for start, end, text in INTERVALS]
    assert import_transcribed(tmp_path, tier="Ann", normalize=False) == expected
    assert list_speakers(tmp_path, tier=["Ann", "Bo"]) == ["Ann", "Bo", "Ann"]


def test_textgrid_with_overlapping_and_empty_intervals(tmp_path):
    header = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n3\n<exists>\n1\n"IntervalTier"\n"t"\n0\n3\n3\n'
    write_file(tmp_path / "in/a.TextGrid", header + '0\n2\n"one"\n1.5\n2.5\n"two"\n2.5\n2.5\n"none"\n')
    assert import_transcribed(tmp_path) == [("one", "a", "a", 0, 2), ("two", "a", "a", 1.5, 2.5)]
    assert "lasts 0.000 s from 2.5 s" in read_table_dict(tmp_path / "out/set_aside")["a"]


def test_binary_textgrid_is_named_as_such(tmp_path):
    write_file(tmp_path / "in/a.TextGrid", b"ooBinaryFile\x08TextGrid\x00\x00\xc0")
    with pytest.raises(RecrepError, match="is a binary TextGrid.*Save as text file"):
        import_transcribed(tmp_path)


def test_whole_story_in_one_interval_goes_to_lines(tmp_path):
    write_noise(tmp_path / "in/a.wav", 130)
    write_eaf(tmp_path / "in/a.eaf", {("text", "Ann"): [(0, 2, "title"), (3, 130, "one two. " * 20)]})
    assert import_transcribed(tmp_path) == [("title", "Ann", "a", 0, 2)]
    assert (tmp_path / "out/lines").read_text().splitlines() == ["a one two"] * 20
    assert list(read_table_dict(tmp_path / "out/spk2utt")) == ["Ann"]


@pytest.mark.parametrize(
    ("elan_name", "audio_url"),
    [
        ("session one.eaf", "./a.wav"),
        ("session one.eaf", "./A.flac"),
        ("a.eaf", "./take 7.wav"),
        ("elan/session.eaf", "../a.wav"),
        ("elan/session.eaf", "../../old/a.wav"),
    ],
    ids=["linked", "converted", "renamed", "other directory", "outdated link"],
)
def test_media_offset_is_that_of_the_audio(tmp_path, elan_name, audio_url):
    write_eaf(tmp_path / "in" / elan_name, {"text": FIRST}, [("./film.mp4", 9000), (audio_url, 250)])
    assert import_transcribed(tmp_path) == [("one", "a", "a", 0.25, 1.25)]
    assert read_table_dict(tmp_path / "out/reco2annotation") == {"a": str(tmp_path / "in" / elan_name)}


def test_dead_link_does_not_take_another_speakers_recording(tmp_path):
    write_noise(tmp_path / "in/bo/b.wav")
    write_eaf(tmp_path / "in/bo/a.eaf", {"text": FIRST}, [("./a.wav", 0)])
    assert import_transcribed(tmp_path) == []


def test_linked_video_is_not_imported_beside_its_audio(tmp_path):
    write_container(tmp_path / "in/film.mp4")
    write_eaf(tmp_path / "in/film.eaf", {"text": FIRST}, [("./film.mp4", 0), ("./a.wav", 500)])
    assert import_transcribed(tmp_path) == [("one", "a", "a", 0.5, 1.5)]
    assert read_table_dict(tmp_path / "out/set_aside") == {"film.mp4": "is the video of a.wav"}


def test_dependent_tier_inherits_times_and_participant(tmp_path):
    eaf = build_eaf({("ref", "Ann"): [(0, 1, "001"), (2, 3, "002")]})
    add_dependent_tier(eaf, "tx", "ref", ["one", "two"])
    save_eaf(tmp_path / "in/a.eaf", eaf)
    with pytest.raises(RecrepError, match="has no tier 'text'. Choose with --tier from 'ref', 'tx'"):
        import_transcribed(tmp_path, tier="text")
    assert import_transcribed(tmp_path, tier="tx") == [("one", "Ann", "a", 0, 1), ("two", "Ann", "a", 2, 3)]
    assert read_table_dict(tmp_path / "out/spk2source") == {"Ann": "annotation"}


def test_tier_patterns_must_match(tmp_path):
    write_eaf(tmp_path / "in/a.eaf", {"tx@Ann": FIRST, "tx@Bo": SECOND, "gloss@Ann": FIRST, "[x]": SECOND})
    assert list_speakers(tmp_path, tier="tx@*") == ["Ann", "Bo"]
    assert list_speakers(tmp_path, tier="[x]") == ["a"]
    with pytest.raises(RecrepError, match="--tier 'txt@Bo' matches no tier. The tiers are 'tx@Ann'"):
        import_transcribed(tmp_path, tier=["tx@Ann", "txt@Bo"])


@pytest.mark.parametrize(
    ("first_tiers", "second_tiers", "expected"),
    [
        ({"transcription": FIRST, "draft": SECOND}, {"draft": FIRST}, ["a", "a", "bo"]),
        ({"Umschrift": FIRST}, {"frase": FIRST}, ["a", "bo"]),
        ({"Ann": FIRST, "Cy": SECOND}, {"Cy": FIRST}, ["Ann", "Cy", "Cy"]),
        ({"Ann text": FIRST, "Cy text": SECOND}, {"text": FIRST}, ["Ann", "Cy", "bo"]),
    ],
)
def test_tier_name_is_a_speaker_only_if_it_names_one(tmp_path, first_tiers, second_tiers, expected):
    write_noise(tmp_path / "in/bo/b.wav")
    write_praat_file(tmp_path / "in/a.TextGrid", first_tiers, 3)
    write_praat_file(tmp_path / "in/bo/b.TextGrid", second_tiers, 3)
    assert list_speakers(tmp_path, tier=[*first_tiers, *second_tiers]) == expected


def test_unannotated_speech_gets_the_nearest_participant(tmp_path):
    write_noise(tmp_path / "in/a.wav", 12)
    write_eaf(tmp_path / "in/a.eaf", {("x", "Ann"): [(4, 6, "one")], ("y", "Bo"): [(6, 8, "two")]})
    import_transcribed(tmp_path, tier="?")
    actual = [utterance[:2] for utterance in read_utterances(tmp_path / "out")]
    assert actual == [("", "Ann"), ("one", "Ann"), ("two", "Bo"), ("", "Bo")]
