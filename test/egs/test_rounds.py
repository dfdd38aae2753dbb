"""A linguist's week with egs/own: import, draft, correct, retrain from the earlier model, and adapt."""

import re
import shutil
from xml.etree import ElementTree

from helpers import ROOT, TINY_SETTINGS, read_table_dict, write_joined_recording
from recipe_runner import find_redone_steps, run_recipe, run_script

import recrep
from recrep.io.atomic_output import compute_file_digest

# The model is barely trained, so that its drafts are not all blank.
SETTINGS = [
    *TINY_SETTINGS,
    "asr={epochs: 1, learning_rate: 1.0e-5}",
    "augment={speeds: [1], splice: 0}",
    "labels.align=false",
]
STAGES = "--skip-stages", "6 7 8"
CORRECTIONS = ["first corrected draft", "second corrected draft"]


def copy_recordings(data_directory, corpus, speaker=None):
    text = read_table_dict(data_directory / "text")
    for utterance_id, audio_path in read_table_dict(data_directory / "wav.scp").items():
        directory = corpus / (speaker or utterance_id[:3])
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(audio_path, directory / f"{utterance_id}.wav")
        (directory / f"{utterance_id}.txt").write_text(f"{text[utterance_id]}\n")


def correct_drafts(draft_path, corrected_path):
    document = ElementTree.parse(draft_path)
    annotations = document.findall("TIER[@TIER_ID='draft']//ANNOTATION_VALUE")
    assert len(annotations) > len(CORRECTIONS)
    for annotation, correction in zip(annotations, CORRECTIONS, strict=False):
        annotation.text = correction
    document.write(corrected_path, encoding="utf-8", xml_declaration=True)


def read_held_out_sets(work):
    return {
        (name, file): read_table_dict(work / "data" / name / file)
        for name in ("dev", "test")
        for file in ("text", "segments")
    }


def compute_digests(directory):
    return {path: compute_file_digest(path) for path in directory.rglob("*") if path.is_file()}


def test_correct_retrain_and_adapt(data, tmp_path):
    corpus, work = tmp_path / "corpus", tmp_path / "work"
    copy_recordings(data / "train", corpus)
    (corpus / "guest").mkdir()
    write_joined_recording(data, corpus / "guest/interview.wav", list(read_table_dict(data / "train/text"))[:15])
    run_recipe("own", tmp_path, SETTINGS, "--corpus", "corpus", *STAGES)
    held_out_sets = read_held_out_sets(work)
    first_transcripts = read_table_dict(work / "data/train/text")
    first_model = compute_digests(work / "exp/default/asr")

    correct_drafts(work / "exp/default/drafts/annotations/interview.eaf", corpus / "guest/interview.eaf")
    copy_recordings(data / "dev", corpus)
    user_files = compute_digests(corpus)
    script = ROOT / "egs/own/run.sh"
    (tmp_path / "more.txt").write_text("a sentence without audio\n")
    options = "--init", "work/exp/default/asr", "--lm-text", "more.txt", "--nj", "1", *STAGES
    output = run_script(script, tmp_path, "work", *options)
    assert read_held_out_sets(work) == held_out_sets
    new_transcripts = [
        text for key, text in read_table_dict(work / "data/train/text").items() if key not in first_transcripts
    ]
    assert sorted(new_transcripts) == sorted([*CORRECTIONS, *read_table_dict(data / "dev/text").values()])
    assert recrep.load_model(work / "exp/round2/asr")[1].config.encoder.hidden_dim == 12  # Inherited.
    lm_sentences = set((work / "exp/round2/asr/lm_text.txt").read_text().splitlines())
    assert lm_sentences == {*first_transcripts.values(), *new_transcripts, "a sentence without audio"}
    assert re.search(rf"\| 1 +\| default +\| +\| {len(first_transcripts)} ", output)
    assert re.search(rf"\| 2 +\| round2 +\| default/asr +\| {len(first_transcripts) + 8} +\| [\d.]+% \([-+]", output)
    assert re.search(r"\| round2 +\| test .* 0 speakers", output)
    assert find_redone_steps(run_script(script, tmp_path, "work", *options)) == set()
    assert "would overwrite it" in run_script(script, tmp_path, "work", *options, "--tag", "default", status=1)

    copy_recordings(data / "test", tmp_path / "visitor", speaker="visitor")
    options = "--corpus", "visitor", "--init", "work/exp/round2/asr", "--nj", "1", "--stop-stage", "5"
    run_script(script, tmp_path, "visitor_work", *options)
    assert len(read_table_dict(tmp_path / "visitor_work/exp/adapted/asr/decode_test/text")) == 1
    # The visitor's few sentences lack most words, which the adapted model must still have as tokens and in its n-gram.
    adapted_directory = tmp_path / "visitor_work/exp/adapted/asr"
    earlier_symbols = recrep.load_model(work / "exp/round2/asr")[1].tokenizer.symbols
    assert set(earlier_symbols) <= set(recrep.load_model(adapted_directory)[1].tokenizer.symbols)
    assert lm_sentences < set((adapted_directory / "lm_text.txt").read_text().splitlines())
    assert compute_digests(corpus) == user_files and compute_digests(work / "exp/default/asr") == first_model


def test_replaced_audio_of_a_listing_is_imported_again(data, tmp_path):
    first, second = list(read_table_dict(data / "train/wav.scp").values())[:2]
    shutil.copy(first, tmp_path / "a.wav")
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/corpus.csv").write_text("path,text\n../a.wav,ba\n")
    options = "--corpus", "lists/corpus.csv", "--stop-stage", "1"
    run_recipe("own", tmp_path, [], *options)
    shutil.copy(second, tmp_path / "a.wav")
    assert "data/all" in find_redone_steps(run_recipe("own", tmp_path, [], *options))


def test_a_corpus_that_has_lost_most_recordings_is_refused(data, tmp_path):
    copy_recordings(data / "train", tmp_path / "corpus")
    run_recipe("own", tmp_path, [], "--corpus", "corpus", "--stop-stage", "1")
    for directory in sorted((tmp_path / "corpus").iterdir())[3:]:
        shutil.rmtree(directory)
    assert "only 9 of its 36 recordings" in run_recipe("own", tmp_path, [], "--stop-stage", "1", status=1)


def test_a_corpus_with_features_and_no_audio(data, tmp_path):
    (tmp_path / "corpus").mkdir()
    for file_name in ("feats.scp", "text", "utt2spk"):
        shutil.copy(data / "train_fbank" / file_name, tmp_path / "corpus")
    settings = [*TINY_SETTINGS, "asr.epochs=1"]
    assert "%WER" in run_recipe("own", tmp_path, settings, "--corpus", "corpus", "--stop-stage", "5")
