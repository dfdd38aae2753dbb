"""The hybrid recogniser, through every interface."""

import logging
import shutil

import numpy as np
import pytest
import safetensors.numpy
import soundfile
import torch
from helpers import ROOT, copy_with_edits, read_scp_matrices, read_table_dict, write_audio_directory

import recrep
from recrep import RecrepError
from recrep.io.ctm import read_ctm

SMALL = [
    "encoder={hidden_dim: 24, strides: [3, 1], latent_layer: 2}",
    "labels.dim=16",
    "augment.speeds=[1]",
    "asr={epochs: 4, batch_frames: 1200, learning_rate: 0.01}",
]


def train_hybrid(train, model_directory, *overrides, **options):
    config = recrep.load_config(ROOT / "egs/conf/hybrid.yaml", overrides=[*SMALL, *overrides])
    return recrep.train_model(config, train, model_directory, **{"ngpu": 0, "nj": 1} | options)


def compute_wer(model_directory, data_directory, output_directory, **options):
    recrep.decode_data(model_directory, data_directory, output_directory, ngpu=0, nj=1, **options)
    return recrep.score_wer(data_directory / "text", output_directory / "text").total.rate


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Eight synthetic utterances for each speaker, which suffice for a GMM-HMM."""
    root = tmp_path_factory.mktemp("corpus")
    recrep.synthesise(root / "downloads", utterances=8, nj=1)
    recrep.prepare("demo", root / "downloads", root / "data")
    for name in ("train", "dev", "test"):
        recrep.compute_features(root / "data" / name, root / name, recrep.feature_options("mfcc"), 1)
    return root


@pytest.fixture(scope="module")
def hybrid(corpus):
    train_hybrid(corpus / "train", corpus / "hybrid", dev=corpus / "dev")
    return corpus / "hybrid"


def test_new_speakers_are_transcribed_with_word_times(corpus, hybrid, tmp_path):
    assert compute_wer(hybrid, corpus / "test", tmp_path, nbest=3) < 15
    phones = read_ctm(corpus / "downloads/corpus/test/phones.ctm")
    onsets = {key: next(phone.start for phone in phones[key] if phone.label != "sil") for key in phones}
    first_words = {
        line.split()[0]: line.split() for line in reversed((tmp_path / "words.ctm").read_text().splitlines())
    }
    assert np.median([abs(float(fields[2]) - onsets[key]) for key, fields in first_words.items()]) < 0.05
    assert all(0 <= float(fields[5]) <= 1 for fields in first_words.values())
    text, nbest = read_table_dict(tmp_path / "text"), read_table_dict(tmp_path / "nbest.txt")
    assert text == {key: nbest[f"{key}-1"] for key in text}


def test_a_word_outside_the_n_gram_is_spelled_unless_a_word_list_forbids_it(corpus, hybrid, tmp_path):
    references = read_table_dict(corpus / "test/text")
    vocabulary = {word for line in read_table_dict(corpus / "train/text").values() for word in line.split()}
    unseen_word = max((word for line in references.values() for word in line.split()), key=len)
    (tmp_path / "words").write_text("\n".join(vocabulary - {unseen_word}))
    model = shutil.copytree(hybrid, tmp_path / "model")
    unigrams = "".join(f"-2 {word}\n" for word in ["<s>", "</s>", "<unk>", *sorted(vocabulary - {unseen_word})])
    (model / "lm.arpa").write_text(f"\\data\\\nngram 1={len(vocabulary) + 2}\n\n\\1-grams:\n{unigrams}\n\\end\\\n")
    spelled = recrep.decode_data(model, corpus / "test", tmp_path / "open", lm_weight=0.3, nj=1)
    listed = recrep.decode_data(model, corpus / "test", tmp_path / "closed", lexicon=tmp_path / "words", nj=1)
    assert unseen_word in " ".join(spelled.values()).split()
    assert set(" ".join(listed.values()).split()) <= vocabulary - {unseen_word}


def test_a_speaker_with_one_short_or_silent_utterance_is_decoded(corpus, hybrid, tmp_path):
    samples, _ = soundfile.read(next(iter(read_table_dict(corpus / "test/wav.scp").values())), dtype="int16")
    signals = {"a": samples[4000:12000], "b": samples[:450], "c": np.zeros(8000, np.int16), "d": samples[:100]}
    text = recrep.decode_data(hybrid, write_audio_directory(tmp_path / "in", signals), tmp_path / "out", nj=1)
    assert text.keys() == signals.keys() and text["b"] == text["d"] == ""


def test_the_model_class_and_its_module_agree_with_the_commands(corpus, hybrid, tmp_path):
    key, path = next(iter(read_table_dict(corpus / "test/wav.scp").items()))
    data = write_audio_directory(tmp_path / "in", {key: soundfile.read(path, dtype="int16")[0]})
    recrep.compute_features(data, tmp_path / "mfcc", recrep.feature_options("mfcc"), 1)
    model = recrep.Model(hybrid, ngpu=0)
    assert model.transcribe(path).text == recrep.decode_data(hybrid, data, tmp_path / "out", nj=1)[key]
    recrep.extract_features(hybrid, tmp_path / "mfcc", tmp_path / "export", ngpu=0, nj=1)
    features = torch.tensor(read_scp_matrices(tmp_path / "mfcc/feats.scp")[key], requires_grad=True)
    padded = torch.nn.functional.pad(features, (0, 0, 0, 7))[None]
    learned, _ = model.as_module()(padded, torch.tensor([len(features)]))
    expected = read_scp_matrices(tmp_path / "export/feats.scp")[key]
    np.testing.assert_allclose(learned[0, : len(features)].detach(), expected, atol=0.02)
    learned.sum().backward()
    assert features.grad.abs().sum() > 0


def test_more_text_retunes_the_decoder_and_keeps_the_network(corpus, hybrid, tmp_path):
    model = shutil.copytree(hybrid, tmp_path / "model")
    word = "".join(read_table_dict(corpus / "train/text")["s01-0001"].split()[:2])
    (tmp_path / "more.txt").write_text(f"{word} {word}\n\n{word.capitalize()}.\n")
    train_hybrid(corpus / "train", model, "search.lm=word", dev=corpus / "dev", lm_text=tmp_path / "more.txt")
    lm_words = set((model / "lm.arpa").read_text().split())
    assert word in lm_words and not {word.capitalize(), f"{word}.", f"{word.capitalize()}."} & lm_words
    for name in "weights.safetensors", "gmm.safetensors":
        assert (model / name).read_bytes() == (hybrid / name).read_bytes()


def test_adaptation_keeps_the_gmm_the_tokens_and_the_n_gram(corpus, hybrid, tmp_path, cli):
    keys = sorted(read_table_dict(corpus / "test/text"))[:2]
    little = copy_with_edits(corpus / "test", tmp_path / "little")
    for path in [path for path in little.iterdir() if path.name not in ("features.json", "frame_shift")]:
        path.write_text("".join(line for line in path.read_text().splitlines(True) if line.split()[0] in keys))
    for name in "spk2utt", "cmvn.scp", "spk2gender":
        (little / name).unlink(missing_ok=True)
    status, _, stderr = cli("train", "--ngpu=0", "--nj=1", "--init", hybrid, little, tmp_path / "adapted")
    assert status == 0 and "learning rate scaled by 0.1" in stderr
    before, after = (recrep.load_model(path)[1] for path in (hybrid, tmp_path / "adapted"))
    assert (after.config, after.tokenizer.symbols) == (before.config, before.tokenizer.symbols)
    assert after.decoder_settings == before.decoder_settings
    assert (tmp_path / "adapted/gmm.safetensors").read_bytes() == (hybrid / "gmm.safetensors").read_bytes()
    old, new = (safetensors.numpy.load_file(path / "weights.safetensors") for path in (hybrid, tmp_path / "adapted"))
    changed_parts = {name.partition(".")[0] for name in old if not np.array_equal(old[name], new[name])}
    assert changed_parts == {"encoder", "output"}
    sentences = [set((path / "lm_text.txt").read_text().splitlines()) for path in (hybrid, tmp_path / "adapted")]
    assert sentences[1] == sentences[0] | set(read_table_dict(little / "text").values())
    assert compute_wer(tmp_path / "adapted", corpus / "dev", tmp_path / "out") < 15


def test_pseudo_labels_never_read_transcripts_and_do_not_depend_on_the_cores(corpus, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr("recrep.runtime.device.count_available_cores", lambda: 2)
    unreadable = copy_with_edits(corpus / "test", tmp_path / "unreadable")
    (unreadable / "text").write_bytes(b"\xff")
    settings = "asr.epochs=1", "pseudo={rounds: 1, epochs: 1}", "augment.speeds=[1, 1.1]"
    for name, unlabelled, nj in ("one", corpus / "test", 1), ("two", unreadable, 2):
        train_hybrid(corpus / "dev", tmp_path / name, *settings, unlabelled=unlabelled, nj=nj)
    assert "pseudo-labels, round 1" in caplog.text
    assert (tmp_path / "one/weights.safetensors").read_bytes() == (tmp_path / "two/weights.safetensors").read_bytes()


@pytest.mark.parametrize("writes_words", [True, False])
def test_a_lexicon_gives_the_phones(corpus, tmp_path, writes_words):
    lexicon = corpus / "data/lexicon.txt"
    settings = "tokens.unit=phone", f"search.phones_to_words={writes_words}", "asr.epochs=2"
    train_hybrid(corpus / "train", tmp_path / "model", *settings, lexicon=lexicon, dev=corpus / "dev")
    recrep.decode_data(tmp_path / "model", corpus / "test", tmp_path / "out", nj=1)
    scoring = ("word", None) if writes_words else ("phone", lexicon)
    assert recrep.score_wer(corpus / "test/text", tmp_path / "out/text", *scoring).total.rate < 15


def test_inputs_that_a_hybrid_cannot_use_are_refused(corpus, hybrid, model, tmp_path):
    with pytest.raises(RecrepError, match="is not a hybrid recogniser"):
        train_hybrid(corpus / "dev", tmp_path, init=model)
    with pytest.raises(RecrepError, match="is a hybrid recogniser, and only another one"):
        recrep.train_model(recrep.load_config(), corpus / "dev", tmp_path, init=hybrid)
    with pytest.raises(RecrepError, match="--alignments would go unused"):
        train_hybrid(corpus / "dev", tmp_path, alignments=corpus / "dev/text")


@pytest.mark.parametrize("name", ["log_priors", "triphones.nodes", "lda"])
def test_a_damaged_gmm_is_refused(corpus, hybrid, tmp_path, name):
    path = shutil.copytree(hybrid, tmp_path / "model") / "gmm.safetensors"
    arrays = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(arrays | {name: arrays[name][1:]}, path)
    with pytest.raises(RecrepError, match="gmm.safetensors: damaged"):
        recrep.decode_data(tmp_path / "model", corpus / "test", tmp_path / "out", nj=1)


def test_its_gmm_aligns_the_phones_of_new_speakers(corpus, hybrid, tmp_path):
    recrep.align_data(hybrid, corpus / "test", tmp_path / "out", nj=1)
    actual = read_ctm(tmp_path / "out/phones.ctm")
    errors = []
    for utterance_id, segments in read_ctm(corpus / "downloads/corpus/test/phones.ctm").items():
        expected = [segment for segment in segments if segment.label != "sil"]
        assert [phone.label for phone in actual[utterance_id]] == [phone.label for phone in expected]
        errors += [abs(phone.end - other.end) for phone, other in zip(actual[utterance_id], expected, strict=True)]
    assert np.mean(errors) < 0.02
