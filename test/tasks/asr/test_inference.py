import json
import logging
import shutil

import numpy as np
import pytest
from helpers import make_tiny_config, read_scp_matrices, read_table_dict, train_small_recogniser, write_files

import recrep
from recrep import RecrepError, decode_data, extract_features
from recrep.decoding.ngram import estimate_ngram
from recrep.io.arpa import write_arpa
from recrep.io.ctm import read_ctm


def test_a_copied_model_writes_the_lexicons_words_at_their_times(trained_model, data, tmp_path):
    text = decode_data(shutil.copytree(trained_model, tmp_path / "copy"), data / "train_fbank", tmp_path / "out")
    assert recrep.score_wer(data / "train/text", tmp_path / "out/text").total.rate < 10
    assert {word for line in text.values() for word in line.split()} <= read_table_dict(data / "lexicon.txt").keys()
    phones, words = read_ctm(data.parent / "downloads/corpus/train/phones.ctm"), read_ctm(tmp_path / "out/words.ctm")
    time_errors = []
    for name, line in read_table_dict(data / "train/text").items():
        assert [word.label for word in words[name]] == text[name].split()
        if text[name] == line:
            spoken = [phone for phone in phones[name] if phone.label != "sil"]
            starts = np.cumsum([0, *map(len, line.split())])[:-1]
            time_errors += [abs(spoken[n].start - word.start) for n, word in zip(starts, words[name], strict=True)]
    assert np.median(time_errors) < 0.04


def test_nbest_lists_are_ranked_and_their_scores_add_up(trained_model, data, tmp_path, cli):
    options = "--nbest", 4, "--lm-weight", 0.7, "--word_bonus", -0.5
    assert cli("decode", *options, trained_model, data / "test_fbank", tmp_path)[0] == 0
    nbest_lists, scores = read_table_dict(tmp_path / "nbest.txt"), read_table_dict(tmp_path / "nbest.scores")
    frame_weight = recrep.load_model(trained_model)[1].decoder_settings.frame_weight
    assert len(nbest_lists) > 12
    for name, best in read_table_dict(tmp_path / "text").items():
        keys = [key for key in nbest_lists if key.rpartition("-")[0] == name]
        assert nbest_lists[f"{name}-1"] == best and len({nbest_lists[key] for key in keys}) == len(keys) <= 4
        total, ctc, lm, frames = np.array([scores[key].split() for key in keys], float).T
        assert (np.diff(total) <= 0).all()
        counts = np.array([len(nbest_lists[key].split()) for key in keys])
        np.testing.assert_allclose(total, ctc + 0.7 * lm - 0.5 * counts + frame_weight * frames, atol=1e-3)


def test_another_language_model_or_lexicon_changes_the_words(trained_model, data, tmp_path):
    arpa = estimate_ngram([["ba", "lo"]], 2)
    arpa.orders[0].weights[arpa.words.index("<unk>")] = -99
    write_arpa(tmp_path / "lm", arpa)
    write_files(tmp_path, lexicon="BA b a\nLO l o\nLO l u\n")
    hypotheses = decode_data(trained_model, data / "train_fbank", tmp_path / "out", lm=tmp_path / "lm", lm_weight=1)
    assert set(" ".join(hypotheses.values()).split()) == {"ba", "lo"}
    with pytest.raises(RecrepError, match=r"no word of the lexicon \(BA, LO\) is in"):
        decode_data(trained_model, data / "train_fbank", tmp_path / "out", lexicon=tmp_path / "lexicon")
    phones = decode_data(trained_model, data / "train_fbank", tmp_path / "out", greedy=True)
    assert {len(phone) for line in phones.values() for phone in line.split()} == {1}


def test_new_search_settings_keep_the_network(trained_model, data, tmp_path, caplog):
    copy = shutil.copytree(trained_model, tmp_path / "copy")
    with caplog.at_level(logging.INFO):
        metadata = train_small_recogniser(data, copy, "search={word_order: 2, weight: 0.9, bonus: 3}")
    assert "epoch 1/" not in caplog.text and (metadata.decoder_settings.weight, metadata.decoder_settings.bonus) == (
        0.9,
        3,
    )
    assert (copy / "weights.safetensors").read_bytes() == (trained_model / "weights.safetensors").read_bytes()
    assert "3-grams" in (trained_model / "lm.arpa").read_text() and "3-grams" not in (copy / "lm.arpa").read_text()


@pytest.mark.parametrize("unit", ["char", "sentencepiece", "word"])
def test_a_bare_word_list_restricts_any_recogniser(data, tmp_path, unit):
    config = make_tiny_config(f"tokens.unit={unit}", "asr={epochs: 1, learning_rate: 1e-5}", "augment.speeds=[1]")
    assert recrep.train_model(config, data / "dev_fbank", tmp_path / "model").decoder_settings is None
    words = read_table_dict(data / "dev/text")["s13-0001"].split()
    write_files(tmp_path, words="\n".join(words))
    options = {"lexicon": tmp_path / "words", "word_bonus": 3}
    hypotheses = " ".join(decode_data(tmp_path / "model", data / "test_fbank", tmp_path / "out", **options).values())
    assert hypotheses.split() and set(hypotheses.split()) <= set(words)


def test_the_export_is_decorrelated_by_the_training_sets_axes(trained_model, data, tmp_path):
    def export(name, **options):
        extract_features(trained_model, data / f"{name}_fbank", tmp_path / "out", **options)
        return np.vstack(list(read_scp_matrices(tmp_path / "out/feats.scp").values()))

    covariance = np.cov(export("train").T)
    assert covariance.shape == (16, 16) and (np.diff(np.diag(covariance)) < 0).all()
    np.testing.assert_allclose(covariance, np.diag(np.diag(covariance)), atol=1e-3)
    raw = export("train", decorrelate=False)
    directions = np.linalg.svd(raw - raw.mean(0), full_matrices=False)[2][:3].T
    expected, pasted = (export("test", decorrelate=False) - raw.mean(0)) @ directions, export("test", dim=3, paste=True)
    np.testing.assert_allclose(np.abs(pasted[:, 23:]), np.abs(expected), atol=1e-2)
    np.testing.assert_array_equal(
        pasted[:, :23], np.vstack(list(read_scp_matrices(data / "test_fbank/feats.scp").values()))
    )
    shapes = [export("test", layer=layer).shape for layer in (1, "y", "z", "2")]
    assert shapes == [(len(pasted), dim) for dim in (64, 24, 6, 64)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("extract --layer 3", "has no layer '3'. Choose from 1, 2, y, z, labels"),
        ("extract --dim 17", "has 16 dimensions"),
        ("extract --dim 3 --raw", "Leave out --raw"),
        ("decode --greedy --nbest 2", "goes with no other"),
        ("decode --lm-weight nan", "runs from 0 to 100"),
        ("decode --beam 99999999", "run from 1 to"),
    ],
)
def test_bad_options_are_refused(trained_model, data, tmp_path, cli, words, message):
    status, _, stderr = cli(*words.split(), trained_model, data / "test_fbank", tmp_path / "out")
    assert status == 1 and message in stderr and not (tmp_path / "out").exists()


def test_a_model_of_format_1_decodes_greedily_and_exports_its_latent(model, data, tmp_path):
    old = shutil.copytree(model, tmp_path / "old", ignore=shutil.ignore_patterns("axes.*", ".*"))
    metadata = json.loads((old / "model.json").read_text()) | {"format": 1}
    for name in ("search", "search_key", "has_axes", "phones", "num_labels"):
        del metadata[name]
    for name in ("search", "labels", "export"):
        del metadata["config"][name]
    (old / "model.json").write_text(json.dumps(metadata))
    source, out = data / "test_fbank", tmp_path / "out"
    assert decode_data(old, source, out) == decode_data(model, source, out, greedy=True)
    extract_features(old, source, tmp_path / "a")
    extract_features(model, source, tmp_path / "b", decorrelate=False)
    assert (tmp_path / "a/feats.1.ark").read_bytes() == (tmp_path / "b/feats.1.ark").read_bytes()
