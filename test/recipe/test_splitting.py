"""The sets of egs/own, from imported tables. The audio files are never decoded, so they hold only their names."""

import shutil

import pytest
from helpers import read_table_dict

from recrep import RecrepError
from recrep.datadir.directory import DataDir, write_tables
from recrep.datadir.overlap import TrainingRecord, compare_with_training
from recrep.recipe.auto_config import make_sets
from recrep.recipe.combine import combine_transcribed_sets
from recrep.recipe.held_out import HELD_OUT_FILE
from recrep.recipe.splitting import split_corpus


def write_import(root_directory, rows, name="all", lines="", speaker_source="directory"):
    """Write a data directory from rows of (recording, speaker, start, end, text)."""
    tables = {table_name: {} for table_name in ("wav.scp", "segments", "utt2spk", "text", "spk2source")}
    for recording, speaker, start, end, text in rows:
        audio_path = root_directory / f"{recording}.wav"
        if not audio_path.exists():
            audio_path.write_text(recording)
        utterance_id = f"{speaker}-{recording}-{start}-{end}"
        tables["wav.scp"][recording] = str(audio_path)
        tables["segments"][utterance_id] = f"{recording} {start} {end}"
        tables["utt2spk"][utterance_id] = speaker
        tables["text"][utterance_id] = text
        tables["spk2source"][speaker] = speaker_source
    directory = root_directory / "data" / name
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    write_tables(directory, tables)
    if lines:
        (directory / "lines").write_text(lines)
    return directory


def split_rows(root_directory, rows, **options):
    """Return the spans of each set, as (recording, start, end)."""
    make_sets(write_import(root_directory, rows, **options), root_directory / "data")
    directories = [path.parent for path in root_directory.glob("data/*/utt2spk")]
    return {directory.name: {span[:3] for span in DataDir(directory).spans.values()} for directory in directories}


def make_rows(speaker_count, utterance_count, prefix="r"):
    """Return one recording for each speaker, with adjacent utterances of 10 s."""
    return [
        (f"{prefix}{speaker}", f"s{speaker}", 10 * index, 10 * index + 10, "ba du")
        for speaker in range(speaker_count)
        for index in range(utterance_count)
    ]


def test_an_hour_keeps_nine_tenths_for_training(tmp_path):
    sets = split_rows(tmp_path, make_rows(60, 6))
    assert [len(sets[name]) for name in ("train", "dev", "test")] == [324, 18, 18]


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("speaker_count", [2, 20])
def test_dev_and_test_stay_when_the_corpus_grows(tmp_path, speaker_count, has_record):
    rows = make_rows(speaker_count, 40 // speaker_count)
    before = split_rows(tmp_path, rows)
    if not has_record:  # As release 0.3.0 left it.
        (tmp_path / "data" / HELD_OUT_FILE).unlink()
    after = split_rows(tmp_path, rows + make_rows(30, 3, prefix="new"))
    assert (after["dev"], after["test"]) == (before["dev"], before["test"]) and after["train"] > before["train"]
    speakers = {name: set(read_table_dict(tmp_path / "data" / name / "utt2spk").values()) for name in ("train", "test")}
    assert speakers["train"].isdisjoint(speakers["test"]) == (speaker_count == 20)


def test_recut_annotations_move_no_audio_between_training_and_test(tmp_path):
    before = split_rows(tmp_path, make_rows(1, 40))
    halves = [("r0", "renamed", start, start + 5, "ba") for start in range(0, 400, 5)]
    expected = {("r0", start + offset, start + offset + 5) for _, start, _ in before["test"] for offset in (0, 5)}
    assert split_rows(tmp_path, halves)["test"] == expected

    _, start, end = max(span for span in before["test"] if ("r0", span[2], span[2] + 10) in before["train"])
    rows = [row for row in make_rows(1, 40) if row[2] not in (start, end)] + [("r0", "s0", start, end + 2, "ba")]
    after = split_rows(tmp_path, rows)
    assert after["test"] == before["test"] - {("r0", start, end)}
    assert ("r0", start, end + 2) not in after["train"] | after["heard"]


def test_a_renamed_recording_stays_held_out_and_its_copy_is_not_trained_on(tmp_path):
    rows = make_rows(20, 2)
    before = split_rows(tmp_path, rows)
    recording = min(before["test"])[0]
    for name in ("a_renamed", "b_copy"):
        shutil.copy(tmp_path / f"{recording}.wav", tmp_path / f"{name}.wav")
        rows += [(name, name, *row[2:]) for row in rows if row[0] == recording]
    after = split_rows(tmp_path, [row for row in rows if row[0] != recording])
    assert {("a_renamed", 0, 10), ("a_renamed", 10, 20)} <= after["test"] and after["train"] == before["train"]


def test_a_held_out_speakers_other_audio_is_drafted_but_not_trained_on(tmp_path):
    rows = make_rows(20, 2)
    split_rows(tmp_path, rows)
    speaker = min(read_table_dict(tmp_path / "data/test/spk2utt"))
    rows += [("story", speaker, 0, 300, ""), ("chat", speaker, 0, 10, ""), ("other", "guest", 0, 10, "")]
    sets = split_rows(tmp_path, rows, lines="story ba du\n")
    assert sets["untranscribed"] == {("chat", 0, 10), ("other", 0, 10)} and sets["unlabelled"] == {("other", 0, 10)}
    assert sets["heard"] == sets["train"] | sets["unlabelled"] and (tmp_path / "data/skip_aligner").exists()

    aligned = write_import(tmp_path, [("story", speaker, 0, 5, "ba du"), ("tale", "guest", 0, 5, "ba")], "aligned")
    combine_transcribed_sets([tmp_path / "data/train", aligned], tmp_path / "combined", [tmp_path / "data/test"])
    assert {span[:3] for span in DataDir(tmp_path / "combined").spans.values()} == sets["train"] | {("tale", 0, 5)}


@pytest.mark.parametrize(("seconds", "trains_aligner"), [(60, False), (300, True)])
def test_only_much_untimed_audio_gets_a_separate_aligner(tmp_path, seconds, trains_aligner):
    split_rows(tmp_path, [*make_rows(20, 2), ("story", "guest", 0, seconds, "")], lines="story ba du\n")
    assert (tmp_path / "data/skip_aligner").exists() != trains_aligner


def test_the_initial_models_audio_is_not_drawn_for_dev_or_test(tmp_path):
    record = TrainingRecord()
    record.add_data(DataDir(write_import(tmp_path, make_rows(18, 2), "earlier")))
    split = split_corpus(DataDir(write_import(tmp_path, make_rows(20, 2))), {}, tmp_path / "data", record)
    assert {*split.sets["dev"]["wav.scp"], *split.sets["test"]["wav.scp"]} == {"r18", "r19"}


def test_a_listing_that_has_lost_most_rows_is_refused(tmp_path):
    split_rows(tmp_path, make_rows(48, 1))
    with pytest.raises(RecrepError, match="shrunk from 48 to 9 recordings"):
        split_rows(tmp_path, make_rows(9, 1))


@pytest.mark.parametrize(("speaker_source", "expected"), [("directory", 0), ("guessed", "unknown")])
def test_shared_speakers_are_unknown_if_they_were_guessed(tmp_path, speaker_source, expected):
    split_rows(tmp_path, make_rows(20, 2), speaker_source=speaker_source)
    assert compare_with_training(tmp_path / "data/train", tmp_path / "data/test")["speakers"] == expected
