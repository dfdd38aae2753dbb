"""Tests of CSV and TSV listings."""

import pytest
from helpers import read_table_dict
from import_fixtures import import_transcribed, write_file, write_noise

from recrep import RecrepError
from recrep.importer.discovery import list_source_files

LISTING = 'path,text,speaker,start,end\na.wav,"ã, ""b""",Ann,0,1.5\na.wav,c,Bo,1.5,3\nsub/b.wav,d e,Ann,,\n'
EXPECTED = [('ã, "b"', "Ann", "a", 0, 1.5), ("c", "Bo", "a", 1.5, 3), ("d e", "Ann", "b", 0, 3)]


@pytest.fixture(autouse=True)
def write_recordings(tmp_path):
    write_noise(tmp_path / "in/a.wav")
    write_noise(tmp_path / "in/sub/b.wav")


def import_listing(tmp_path, content):
    write_file(tmp_path / "in/list.csv", content)
    return import_transcribed(tmp_path, "in/list.csv", normalize=False)


@pytest.mark.parametrize(
    "content",
    [
        LISTING.encode(),
        LISTING.replace("\n", "\r\n").encode("utf-8-sig"),
        LISTING.replace("\n", "\r").rstrip().encode(),
        b"Recording,,,,\n,,,,\n" + LISTING.replace("\n", "\n,,,,\n\n").encode(),
        'sep=;\nPATH;Text; Speaker ;Start;End;\na.wav;"a\u0303, ""b""";Ann;0;1,5\na;c;Bo;1,5;3\n'
        'sub\\b.wav;"d\ne";Ann\n'.encode(),
        'end\tstart\ttext\tnotes\tspeaker\tpath\n0:01.5\t0\tã, "b"\t\tAnn\ta.wav\n00:00:03\t1.5\tc\tx\tBo\ta.wav\n'
        "\t\td\u00a0e\t\tAnn\tC:\\audio\\b.wav\n".encode("utf-16"),
        LISTING.replace("\n", ",\n").replace("end,", "end").encode(),
    ],
    ids=["clean", "excel", "old mac", "title", "semicolons", "tabs", "trailing commas"],
)
def test_listing_as_a_spreadsheet_saves_it(tmp_path, content):
    assert import_listing(tmp_path, content) == EXPECTED
    assert import_transcribed(tmp_path, normalize=False) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "file_name,transcription,Speaker ID,start_time,end_time\na.wav,x,Ann,0.5,2\n",
        "Audio File,Sentence,participant,Begin (s),Stop (s)\na.wav,x,Ann,0.5,2\n",
        "wav,transcript,spk_id,start_ms,end_ms\na.wav,x,Ann,500,2000\n",
        "audio_filepath,text,speaker,offset,duration\na.wav,x,Ann,0.5,1.5\n",
        "file,text,speaker,onset,offset\na.wav,x,Ann,0.5,2\n",
    ],
)
def test_usual_column_titles_are_understood(tmp_path, content):
    assert import_listing(tmp_path, content) == [("x", "Ann", "a", 0.5, 2)]


def test_unused_columns_are_reported(tmp_path):
    import_listing(tmp_path, "path,text,who,duration\na.wav,x,Ann,1\n")
    assert "columns of list.csv that are not used (2): who, duration" in (tmp_path / "out/summary").read_text()
    assert read_table_dict(tmp_path / "out/spk2source") == {"a": "guessed"}


def test_composed_and_decomposed_names_are_one_speaker(tmp_path):
    import_listing(tmp_path, "path,text,speaker\na,x,Zoé\nb,y,Zoe\u0301\n")
    assert read_table_dict(tmp_path / "out/spk2source") == {"Zoé": "listing"}


@pytest.mark.parametrize("header", ["path\ttext", "path\tsentence\tclient_id"])
def test_stray_quotes_in_a_tsv_file_lose_no_row(tmp_path, header):
    utterances = import_listing(tmp_path, f'{header}\na.wav\t"Stop, he said\nb.wav\tand left"\n')
    assert [utterance.text for utterance in utterances] == ['"Stop, he said', 'and left"']


def test_two_listings_of_one_recording_are_refused(tmp_path):
    for name in ("train.tsv", "validated.tsv"):
        write_file(tmp_path / "in" / name, "client_id\tpath\tsentence\nc1\ta.wav\tx\n")
    with pytest.raises(RecrepError, match="train.tsv and .*validated.tsv both list a.wav"):
        import_transcribed(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("path,", "item,", "has no header row"),
        ("text,", "words,", "list.csv:1: has no column text"),
        (",end", ",until", "list.csv:3: a.wav has several rows"),
        ("d e", "d, e,,", "list.csv:4: has more cells"),
        ("d e", "d, e", "list.csv:4: has more cells"),
        ("d e", '"d e', "list.csv:4: unexpected end of data"),
        ("c,Bo,1.5,3\nsub/b.wav,d e", '"c,Bo,1.5,3\nsub/b.wav,d e"', "list.csv:3: unexpected end of data"),
        ("sub/b", "gone", "list.csv:4: 'gone.wav' is no file"),
        ("sub/b", "other/b", "list.csv:4: 'other/b.wav' is no file"),
        ("sub/b", "sub/a", "list.csv:4: 'sub/a.wav' is no file"),
        ("sub/b", "/old/other/b", "list.csv:4: '/old/other/b.wav' is no file"),
        ("sub/b", "C:/old/sub/a", "list.csv:4: 'C:/old/sub/a.wav' is no file"),
        ("1.5,3", "1.5,9", "list.csv:3: the segment from 1.5 to 9 s lies outside .* lasts 3.000 s"),
        ("1.5,3", "2,1", "list.csv:3: a segment cannot run from 2 to 1 .* lasts 3.000 s"),
        ("1.5,3", "1.5 s,3", "list.csv:3: '1.5 s' is no time"),
        ("1.5,3", ",", "list.csv:3: a.wav has several rows"),
    ],
)
def test_invalid_listing_is_refused(tmp_path, old, new, message):
    with pytest.raises(RecrepError, match=message):
        import_listing(tmp_path, LISTING.replace(old, new))


def test_tab_in_a_sentence_is_refused_although_the_last_column_is_empty(tmp_path):
    with pytest.raises(RecrepError, match="list.csv:2: has more cells"):
        import_listing(tmp_path, "path\tsentence\tvotes\taccent\na.wav\tone\ttwo\t3\t\n")


@pytest.mark.parametrize("path", ["/old/machine/sub/b.wav", "SUB/B.WAV", "sub/b"])
def test_path_with_the_same_directory_is_found(tmp_path, path):
    assert import_listing(tmp_path, f"path,text\n{path},x\n") == [("x", "sub", "b", 0, 3)]


@pytest.mark.parametrize(
    "content",
    ["article;coût\nthé;3\n".encode("cp1252"), b"file,date,speaker\ngone.wav,May,Ann\n", b"file,text\nx.jpg,a river\n"],
)
def test_unrelated_spreadsheet_is_set_aside(tmp_path, content):
    write_file(tmp_path / "in/a.txt", "x")
    write_file(tmp_path / "in/other.csv", content)
    assert import_transcribed(tmp_path) == [("x", "a", "a", 0, 3)]
    assert list(read_table_dict(tmp_path / "out/set_aside")) == ["other.csv"]


def test_source_files_include_listed_audio_outside_the_directory(tmp_path):
    audio = write_noise(tmp_path / "elsewhere/c.wav")
    listing = write_file(tmp_path / "in/list.csv", "path,text\n../elsewhere/c.wav,x\ngone.wav,y\n")
    sidecar = write_file(tmp_path / "in/a.txt", "z")
    assert list_source_files(listing) == [audio, listing]
    expected = [audio, sidecar, tmp_path / "in/a.wav", listing, tmp_path / "in/sub/b.wav"]
    assert list_source_files(tmp_path / "in") == expected
