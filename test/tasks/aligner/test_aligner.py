"""The task `aligner` and `recrep align`, on synthetic speech whose phone times are known."""

import csv
import shutil
import subprocess
import sys

import numpy as np
import pympi
import pytest
import soundfile
from helpers import read_table_dict, write_files
from import_fixtures import write_eaf
from praatio import textgrid

import recrep
from recrep.io.ctm import read_ctm

RATE = 16000


class Corpus:
    """Speakers' directories of WAV and .lab files, with the true phones of each utterance."""

    def __init__(self, root):
        recrep.synthesise(root / "downloads", utterances=8, nj=1)
        recrep.prepare("demo", root / "downloads", root / "data")
        self.directory = root / "corpus"
        self.text = read_table_dict(root / "data/train/text")
        reference = read_ctm(root / "downloads/corpus/train/phones.ctm")
        self.phones = {key: [phone for phone in reference[key] if phone.label != "sil"] for key in self.text}
        self.samples = {}
        for key, path in read_table_dict(root / "data/train/wav.scp").items():
            self.samples[key] = soundfile.read(path, dtype="int16")[0]
            self.write_utterance(self.directory, key, self.samples[key], self.text[key])

    def write_utterance(self, directory, key, samples, text):
        speaker_directory = write_files(directory / key.split("-")[0], **{f"{key}.lab": text})
        soundfile.write(speaker_directory / f"{key}.wav", samples, RATE)

    def write_long_recording(self, path, keys):
        """Concatenate the utterances `keys` into `path`, and return the start of each and the final end."""
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, np.concatenate([self.samples[key] for key in keys]), RATE)
        return np.cumsum([0, *(len(self.samples[key]) / RATE for key in keys)])

    def compute_errors(self, phones, keys, offsets=None):
        """Return the absolute boundary errors of `phones`, which must have the labels of the utterances `keys`."""
        offsets = np.zeros(len(keys)) if offsets is None else offsets
        expected = [(phone, offset) for key, offset in zip(keys, offsets, strict=False) for phone in self.phones[key]]
        assert [phone[2] for phone in phones] == [phone.label for phone, _ in expected]
        expected_times = np.array([(phone.start + offset, phone.end + offset) for phone, offset in expected])
        return np.abs(np.array([phone[:2] for phone in phones]) - expected_times)

    def compute_mean_error(self, output_directory, keys):
        phones = read_ctm(output_directory / "phones.ctm")
        return self.compute_errors([phone for key in keys for phone in phones[key]], keys).mean()


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def read_tiers(path):
    return {tier.name: tier.entries for tier in textgrid.openTextgrid(str(path), False).tiers}


def train_aligner(data, model_directory, **options):
    return recrep.train_model(recrep.load_config(overrides=["task=aligner"]), data, model_directory, nj=1, **options)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("aligner"))


@pytest.fixture(scope="module")
def aligner(corpus):
    train_aligner(corpus.directory, model_directory := corpus.directory.with_name("model"))
    return model_directory


@pytest.fixture(scope="module")
def aligned(corpus, aligner):
    recrep.align_data(aligner, corpus.directory, output_directory := corpus.directory.with_name("aligned"), nj=1)
    return output_directory


def test_phone_times_match_the_synthesiser_and_are_finer_than_frames(corpus, aligned):
    assert corpus.compute_mean_error(aligned, list(corpus.text)) < 0.015
    durations = [round(1000 * float(row["duration"])) for row in read_rows(aligned / "phones.tsv")]
    assert np.mean(np.mod(durations, 10) != 0) > 0.7


def test_all_outputs_hold_the_same_words_and_phones(corpus, aligned):
    key = min(corpus.text)
    tiers = read_tiers(aligned / f"annotations/{key}.TextGrid")
    assert list(tiers) == ["words", "phones"]
    assert [word.label for word in tiers["words"]] == corpus.text[key].split()
    rows = [row for row in read_rows(aligned / "phones.tsv") if row["recording"] == key]
    assert [(float(row["start"]), float(row["end"]), row["phone"]) for row in rows] == list(map(tuple, tiers["phones"]))
    eaf = pympi.Eaf(aligned / f"annotations/{key}.eaf")
    for name, entries in tiers.items():
        times = [entry[:2] for entry in entries]
        np.testing.assert_allclose([entry[:2] for entry in read_ctm(aligned / f"{name}.ctm")[key]], times, atol=1e-6)
        np.testing.assert_allclose(
            [entry[:2] for entry in eaf.get_annotation_data_for_tier(name)], 1000 * np.array(times)
        )


def test_a_finished_aligner_is_not_trained_again_and_cannot_decode(corpus, aligner, tmp_path, cli):
    modification_time = (aligner / "gmm.safetensors").stat().st_mtime_ns
    assert cli("train", "--nj", 1, "--set", "task=aligner", corpus.directory, aligner)[0] == 0
    assert (aligner / "gmm.safetensors").stat().st_mtime_ns == modification_time
    for command in ("decode", "extract"):
        status, _, stderr = cli(command, aligner, corpus.directory, tmp_path / "out")
        assert status == 1 and "is an aligner" in stderr


def test_faulty_utterances_harm_no_other_and_swapped_transcripts_rank_first(corpus, aligned, tmp_path):
    directory = shutil.copytree(corpus.directory, tmp_path / "corpus")
    rng = np.random.default_rng(0)
    keys = rng.permutation(sorted(corpus.text)).tolist()
    swapped, (missing, coughed, muted, quiet, overlong), intact = keys[:10], keys[10:15], keys[15:]
    for key, other_key in zip(swapped, np.roll(swapped, 1), strict=True):
        corpus.write_utterance(directory, key, corpus.samples[key], corpus.text[other_key])
    corpus.write_utterance(directory, missing, corpus.samples[missing], corpus.text[missing].split(maxsplit=1)[1])
    corpus.write_utterance(directory, overlong, corpus.samples[overlong], f"{corpus.text[overlong]} " * 20)
    cough = rng.normal(0, 6000, 6000) * np.exp(-np.arange(6000) / 2000)
    for key, prefix in {coughed: cough, muted: np.zeros(60 * RATE), quiet: rng.normal(0, 3, 60 * RATE)}.items():
        corpus.write_utterance(directory, key, np.r_[prefix.astype(np.int16), corpus.samples[key]], corpus.text[key])
    train_aligner(directory, tmp_path / "model")
    recrep.align_data(tmp_path / "model", directory, output_directory := tmp_path / "out", nj=1)

    assert corpus.compute_mean_error(output_directory, intact) < corpus.compute_mean_error(aligned, intact) + 0.002
    ranking = [row["recording"] for row in read_rows(output_directory / "utterances.tsv")]
    assert len(ranking) == len(keys) and len(set(swapped) & set(ranking[:12])) >= 9
    assert any(key.endswith(overlong) for key in read_table_dict(output_directory / "set_aside"))
    phones = read_ctm(output_directory / "phones.ctm")
    for key in (muted, quiet):
        assert np.median(corpus.compute_errors(phones[key], [key], [60])) < 0.02


def test_intervals_keep_their_tiers_speakers_and_original_words(corpus, aligner, tmp_path):
    keys = [key for pair in zip(sorted(corpus.text)[:4], sorted(corpus.text)[-4:], strict=True) for key in pair]
    offsets = corpus.write_long_recording(tmp_path / "in/talk.wav", keys)
    intervals = [(*offsets[index : index + 2], f"{corpus.text[key].capitalize()}.") for index, key in enumerate(keys)]
    tiers = {("tx@Ann", "Ann"): intervals[::2], ("tx@Bo", "Bo"): intervals[1::2], "notes": [(0, 1, "a door")]}
    original = pympi.Eaf(write_eaf(tmp_path / "in/talk.eaf", tiers))
    recrep.align_data(aligner, tmp_path / "in", tmp_path / "out", tier="tx@*", nj=1)
    eaf = pympi.Eaf(tmp_path / "out/annotations/talk.eaf")
    for name in original.get_tier_names():
        assert eaf.get_annotation_data_for_tier(name) == original.get_annotation_data_for_tier(name)
    actual = read_tiers(tmp_path / "out/annotations/talk.TextGrid")
    for first, speaker in enumerate(["Ann", "Bo"]):
        expected_words = " ".join(text for _, _, text in intervals[first::2]).split()
        assert [word.label for word in actual[f"{speaker} - words"]] == expected_words
        assert corpus.compute_errors(actual[f"{speaker} - phones"], keys[first::2], offsets[first::2]).mean() < 0.02


def test_lines_are_found_around_untranscribed_speech_and_an_unspoken_line(corpus, aligner, tmp_path):
    keys = sorted(corpus.text)[:16]
    offsets = corpus.write_long_recording(tmp_path / "talk.wav", keys)
    kept = [index for index in range(len(keys)) if index != 5]
    lines = [corpus.text[keys[index]] for index in kept]
    lines.insert(10, " ".join(corpus.text[key] for key in sorted(corpus.text)[-2:]))
    write_files(tmp_path / "in", wav_scp=f"talk {tmp_path}/talk.wav\n", lines="".join(f"talk {x}\n" for x in lines))
    recrep.align_data(aligner, tmp_path / "in", output_directory := tmp_path / "out", nj=1)
    assert list(read_table_dict(output_directory / "set_aside")) == ["talk-000011"]
    phones = read_ctm(output_directory / "phones.ctm")["talk"]
    assert corpus.compute_errors(phones, [keys[index] for index in kept], offsets[kept]).mean() < 0.02
    assert "valid" in recrep.validate(output_directory, nj=1)


def test_the_transcript_of_another_recording_is_refused(corpus, aligner, tmp_path):
    keys = sorted(corpus.text)
    corpus.write_long_recording(tmp_path / "talk.wav", keys[:32])
    lines = "".join(f"talk {corpus.text[key]}\n" for key in keys[32:64])
    write_files(tmp_path / "in", wav_scp=f"talk {tmp_path}/talk.wav\n", lines=lines)
    with pytest.raises(recrep.RecrepError, match="no line was found"):
        recrep.align_data(aligner, tmp_path / "in", tmp_path / "out", nj=1)


def test_an_aligner_trains_on_one_long_recording_alone(corpus, tmp_path):
    keys = sorted(corpus.text)
    offsets = corpus.write_long_recording(tmp_path / "in/talk.wav", keys)
    write_files(tmp_path / "in", **{"talk.txt": "".join(f"{corpus.text[key]}\n" for key in keys)})
    train_aligner(tmp_path / "in", tmp_path / "model")
    recrep.align_data(tmp_path / "model", tmp_path / "in", tmp_path / "out", nj=1)
    assert len(read_table_dict(tmp_path / "out/segments")) == len(keys)
    assert corpus.compute_errors(read_ctm(tmp_path / "out/phones.ctm")["talk"], keys, offsets).mean() < 0.025


def test_variants_are_chosen_and_missing_words_are_spelled_or_skipped(corpus, aligner, tmp_path):
    keys = [key for key in sorted(corpus.text)[:8] if len(set(corpus.text[key].split())) > 2]
    key = keys[0]
    first, second, *_ = words = corpus.text[key].split()
    for other_key in keys:
        text = " ".join(["variable", "ж" * len(second), *words[2:]]) if other_key == key else corpus.text[other_key]
        corpus.write_utterance(tmp_path / "in", other_key, corpus.samples[other_key], text)
    lexicon = write_files(tmp_path, lexicon=f"VARIABLE s s s s\nVARIABLE {' '.join(first)}\n") / "lexicon"
    recrep.align_data(aligner, tmp_path / "in", tmp_path / "out", lexicon=lexicon, nj=1)
    phones = read_ctm(tmp_path / "out/phones.ctm")[key]
    assert [phone.label for phone in phones] == [*first, "spn", *"".join(words[2:])]
    assert phones[-1].start == pytest.approx(corpus.phones[key][-1].start, abs=0.04)
    treatments = {row["word"]: row["treatment"] for row in read_rows(tmp_path / "out/unknown_words.tsv")}
    assert treatments.pop("ж" * len(second)) == "skipped" and "variable" not in treatments
    assert set(treatments.values()) == {"spelled"}


def test_audio_that_lost_bytes_aligns_as_the_intact_audio_does(corpus, aligner, tmp_path, caplog):
    keys = sorted(corpus.text)[:8]
    for key in keys:
        content = corpus.samples[key].tobytes()
        damaged = np.frombuffer(content[:9001] + content[9002:-9000] + content[-8999:], np.int16)
        corpus.write_utterance(tmp_path / "in", key, damaged, corpus.text[key])
    recrep.align_data(aligner, tmp_path / "in", tmp_path / "out", nj=1)
    assert "damaged by lost bytes" in caplog.text
    assert corpus.compute_mean_error(tmp_path / "out", keys) < 0.02


def test_bad_arguments_are_refused_before_torch_loads(corpus, aligner, tmp_path):
    soundfile.write(tmp_path / "untranscribed.wav", corpus.samples[min(corpus.text)], RATE)
    commands = {
        "--lexicon takes": ["align", "--lexicon", tmp_path / "missing", aligner, corpus.directory, tmp_path / "out"],
        "has a transcript": ["align", aligner, tmp_path / "untranscribed.wav", tmp_path / "out"],
        "takes no --dev": ["train", "--set", "task=aligner", "--dev", tmp_path, corpus.directory, tmp_path / "out"],
    }
    calls = "; ".join(f"main({list(map(str, command))})" for command in commands.values())
    code = f"import sys; from recrep.cli.main import main; {calls}; print('torch' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout == "False\n" and all(message in result.stderr for message in commands)
