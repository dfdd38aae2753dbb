"""Tests of the loop: write drafts, correct them with another program, move them beside the recording, import."""

import shutil

import pympi
import pytest
from helpers import read_table_dict
from import_fixtures import (
    add_dependent_tier,
    build_eaf,
    import_transcribed,
    read_utterances,
    save_eaf,
    write_eaf,
    write_file,
    write_noise,
    write_praat_file,
)
from praatio import textgrid

from recrep import RecrepError
from recrep.io.annotations import write_annotations
from recrep.io.ctm import Segment

DRAFTS = [(4, 6, "one two three"), (6.5, 8, "four five"), (9, 10, "six")]
SUFFIXES = [".eaf", ".TextGrid"]


@pytest.fixture(autouse=True)
def audio(tmp_path):
    return write_noise(tmp_path / "in/my story.wav", 14)


def list_word_times(drafts):
    words = []
    for start, end, text in drafts:
        step = (end - start) / len(text.split())
        words += [(start + step * n, start + step * (n + 1), word) for n, word in enumerate(text.split())]
    return words


def write_drafts(tmp_path, suffix, drafts=DRAFTS, original=None):
    """Write `drafts` as `decode` does, and copy the file with `suffix` beside the recording."""
    tiers = {"draft": [Segment(*row) for row in drafts], "words": [Segment(*row) for row in list_word_times(drafts)]}
    write_annotations(tmp_path / "drafts", "my_story", tiers, 14, tmp_path / "in/my story.wav", original=original)
    return shutil.copy(tmp_path / f"drafts/my_story{suffix}", tmp_path / f"in/my_story{suffix}")


def read_tiers(path):
    if path.suffix == ".eaf":
        eaf = pympi.Eaf(path)
        rows = {name: eaf.get_annotation_data_for_tier(name) for name in eaf.get_tier_names()}
        return {name: sorted((row[0] / 1000, row[1] / 1000, row[2]) for row in rows[name]) for name in rows}
    grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False)
    return {tier.name: list(map(tuple, tier.entries)) for tier in grid.tiers}


def save_tiers(path, tiers):
    if path.suffix == ".eaf":
        write_eaf(path, tiers)
    else:
        write_praat_file(path, tiers, 14)


def edit_drafts(path, drafts):
    save_tiers(path, read_tiers(path) | {"draft": drafts})


def list_references(tmp_path, **options):
    return [(row.start, row.end, row.text) for row in import_transcribed(tmp_path, **options)]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("has_baseline", [True, False], ids=["current", "0.3.0"])
@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (DRAFTS, []),
        ([(4, 6, "one too three"), *DRAFTS[1:]], [(4, 6, "one too three")]),
        ([(4, 6, "one two"), *DRAFTS[1:]], [(4, 6, "one two")]),
        ([*DRAFTS[:2], (9, 10, "six +")], [(9, 10, "six")]),
        ([*DRAFTS[:2], (9, 10, "+six")], [(9, 10, "six")]),
        ([(3.5, 6.7, "one two three"), (6.7, 7, "four five"), (12, 13, "six")], []),
        ([(4, 4.5, "one two"), (4.5, 6, "three"), *DRAFTS[1:]], []),
        ([(4, 5, "one two three"), (5, 6, "one two three"), *DRAFTS[1:]], []),
        ([(4, 5, "one two"), (5, 6, "tree"), *DRAFTS[1:]], [(5, 6, "tree")]),
        ([(4, 8, "one two three four five")], []),
        ([*DRAFTS, (11, 12, "seven")], [(11, 12, "seven")]),
    ],
    ids=[
        "untouched",
        "changed",
        "shortened",
        "marked",
        "attached",
        "moved",
        "split",
        "copied",
        "split_changed",
        "merged",
        "added",
    ],
)
def test_only_changed_or_marked_drafts_become_references(tmp_path, suffix, has_baseline, edited, expected):
    path = write_drafts(tmp_path, suffix)
    tiers = read_tiers(path) | {"draft": edited}
    if not has_baseline:
        del tiers["draft (model)"]
    save_tiers(path, tiers)
    assert list_references(tmp_path) == expected


def test_unchecked_drafts_stay_as_untranscribed_audio(tmp_path):
    edit_drafts(write_drafts(tmp_path, ".eaf"), [(4, 6, "won"), DRAFTS[1], (9, 10, "sex")])
    import_transcribed(tmp_path)
    assert ("", "my_story", "my_story", 6.5, 8) in read_utterances(tmp_path / "out")


def test_renamed_draft_tier_is_still_compared_with_its_baseline(tmp_path):
    path = write_drafts(tmp_path, ".TextGrid")
    tiers = read_tiers(path)
    tiers["mine"] = [(4, 6, "won"), *tiers.pop("draft")[1:]]
    save_tiers(path, tiers)
    assert list_references(tmp_path) == [(4, 6, "won")]


@pytest.mark.parametrize("tier", ["*", "words", "draft"])
def test_word_times_and_baseline_are_never_a_transcript(tmp_path, tier):
    edit_drafts(write_drafts(tmp_path, ".eaf"), [(4, 6, "won"), *DRAFTS[1:]])
    assert list_references(tmp_path, tier=tier) == [(4, 6, "won")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_second_round_keeps_the_users_work(tmp_path, suffix):
    path = write_drafts(tmp_path, suffix)
    edit_drafts(path, [(4, 6, "won"), DRAFTS[1], (9, 10, "six +"), (12, 13, "four five")])
    expected = [(4, 6, "won"), (9, 10, "six"), (12, 13, "four five")]
    assert list_references(tmp_path) == expected
    write_drafts(tmp_path, suffix, [(0, 2, "zero"), (4, 6, "won"), (6.5, 8, "for fife")])
    tiers = read_tiers(path)
    assert set(tiers) == {"draft", "draft (model)", "words"}
    assert [text for *_, text in tiers["draft"]] == ["zero", "won", "for fife", "six +", "four five"]
    assert [text for *_, text in tiers["words"]] == ["zero", "one", "two", "three", "for", "fife", "six"]
    assert list_references(tmp_path) == expected


@pytest.mark.parametrize("original_suffix", [*SUFFIXES, ".txt"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_corrected_drafts_join_the_transcript_of_any_format(tmp_path, audio, original_suffix, suffix):
    if original_suffix == ".txt":
        write_file(audio.with_suffix(".txt"), "0.000000\t2.000000\tmine\n")
    else:
        save_tiers(audio.with_suffix(original_suffix), {"words": [(0, 2, "mine")]})
    path = write_drafts(tmp_path, suffix)
    edit_drafts(path, [(4, 6, "won"), *DRAFTS[1:]])
    assert list_references(tmp_path) == [(0, 2, "mine"), (4, 6, "won")]
    if original_suffix != ".txt":
        assert read_tiers(path)["words"] == [(0, 2, "mine")]


def test_elan_output_keeps_tiers_types_vocabularies_and_offset(tmp_path):
    eaf = build_eaf({("text", "Ann"): [(0, 2, "mine")]}, [("../in/my story.wav", 1500)])
    add_dependent_tier(eaf, "gloss", "text", ["N"])
    eaf.add_language("und")
    eaf.add_controlled_vocabulary("parts of speech")
    eaf.add_cv_entry("parts of speech", "n", [("N", "und", "noun")])
    eaf.linguistic_types["default-lt"]["CONTROLLED_VOCABULARY_REF"] = "parts of speech"
    original = save_eaf(tmp_path / "elan/session.eaf", eaf)
    path = write_drafts(tmp_path, ".eaf", original=original)

    before, after = pympi.Eaf(original), pympi.Eaf(path)
    assert {name: after.tiers[name] for name in before.tiers} == before.tiers
    assert before.timeslots.items() <= after.timeslots.items()
    assert {name: after.linguistic_types[name] for name in before.linguistic_types} == before.linguistic_types
    assert after.controlled_vocabularies == before.controlled_vocabularies
    assert "CONTROLLED_VOCABULARY_REF" not in after.linguistic_types[after.tiers["draft"][2]["LINGUISTIC_TYPE_REF"]]
    assert [int(medium["TIME_ORIGIN"]) for medium in after.media_descriptors] == [1500]
    assert after.get_annotation_data_for_tier("draft")[0] == (2500, 4500, "one two three")

    after.remove_annotation("draft", 3000)
    after.add_annotation("draft", 2500, 4500, "won")
    save_eaf(path, after)
    expected = [("mine", "Ann", "my_story", 1.5, 3.5), ("won", "Ann", "my_story", 4, 6)]
    assert import_transcribed(tmp_path, tier="text") == expected


def test_draft_with_a_dependent_annotation_is_not_replaced(tmp_path):
    path = write_drafts(tmp_path, ".eaf")
    eaf = pympi.Eaf(path)
    add_dependent_tier(eaf, "translation", "draft", ["un deux trois"])
    save_eaf(path, eaf)
    write_drafts(tmp_path, ".eaf", [(4, 6, "new"), (6.5, 8, "newer")])
    tiers = read_tiers(path)
    assert [text for *_, text in tiers["draft"]] == ["one two three", "newer", "six"]
    assert tiers["translation"] == [(4, 6, "un deux trois")]
    shutil.copy(tmp_path / "drafts/my_story.TextGrid", tmp_path / "in")
    assert list_references(tmp_path) == []


def test_textgrid_output_keeps_point_tiers_and_a_legacy_encoding(tmp_path, audio):
    tiers = {"text": [(0.123456789, 2, 'é "x"')], "tones": [(1, "H*")]}
    original = write_praat_file(audio.with_suffix(".TextGrid"), tiers, 14)
    original.write_bytes(original.read_text().encode("latin1"))
    expected = import_transcribed(tmp_path, encoding="latin1")
    path = write_drafts(
        tmp_path, ".TextGrid", original=tmp_path / read_table_dict(tmp_path / "out/reco2annotation")["my_story"]
    )
    assert tiers.items() <= read_tiers(path).items()
    assert import_transcribed(tmp_path, encoding="latin1") == expected


def test_unreadable_original_gets_no_replacement(tmp_path, audio, caplog):
    write_file(audio.with_suffix(".TextGrid"), b"ooBinaryFile\x08TextGrid")
    write_drafts(tmp_path, ".eaf")
    assert [path.name for path in (tmp_path / "drafts").iterdir()] == ["my_story.eaf"]
    assert "binary TextGrid" in caplog.text


def test_alignment_beside_its_recording_does_not_replace_the_transcript(tmp_path, audio):
    tiers = {"words": [Segment(0, 1, "one"), Segment(1, 2, "two")], "phones": [Segment(0, 1, "w")]}
    write_annotations(audio.parent, "my_story", tiers, 14, audio)
    with pytest.raises(RecrepError, match="has only word or phone times"):
        import_transcribed(tmp_path)
    write_file(audio.with_suffix(".txt"), "one two")
    assert list_references(tmp_path) == [(0, 14, "one two")]


def test_media_urls_are_written_as_elan_writes_them(tmp_path):
    audio = write_noise(tmp_path / "été 100%/a b.wav")
    (tmp_path / "out/.partial").mkdir(parents=True)
    write_annotations(tmp_path / "out/.partial/annotations", "a_b", {"words": []}, 3, audio)
    (medium,) = pympi.Eaf(tmp_path / "out/.partial/annotations/a_b.eaf").media_descriptors
    assert medium["MEDIA_URL"] == f"file://{tmp_path}/été 100%/a b.wav"
    assert medium["RELATIVE_MEDIA_URL"] == "../../été 100%/a b.wav"
