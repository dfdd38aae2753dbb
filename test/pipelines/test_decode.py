import shutil

import numpy as np
import pytest
import soundfile
from helpers import copy_with_edits, generate_noise, make_tiny_config, read_scp_matrices, read_table_dict, run_kaldi

import recrep
from recrep import RecrepError, decode_data, extract_features


def test_results_do_not_depend_on_batches_model_path_or_stored_features(model, data, tmp_path, monkeypatch):
    def decode_and_extract(directory, source):
        extract_features(directory, source, tmp_path / "export", ngpu=0)
        return decode_data(directory, source, tmp_path / "decode", ngpu=0), read_scp_matrices(
            tmp_path / "export/feats.scp"
        )

    text, features = decode_and_extract(model, data / "test_fbank")
    monkeypatch.setattr("recrep.models.batch_inference.BATCH_FRAMES", 1)
    text_again, features_again = decode_and_extract(shutil.copytree(model, tmp_path / "copy"), data / "test")
    assert text_again == text and any(text.values())
    for name, matrix in features.items():
        np.testing.assert_allclose(features_again[name], matrix, atol=1e-4)


@pytest.mark.parametrize(("setting", "dim"), [("seed=0", 4), ("task=pretrain", 6), ("recrep.enabled=false", 24)])
def test_the_export_has_the_inputs_keys_and_frame_counts(data, tmp_path, setting, dim):
    recrep.train_model(make_tiny_config(setting), data / "dev_fbank", tmp_path / "model")
    extract_features(tmp_path / "model", data / "test_fbank", tmp_path / "out")
    exported = read_scp_matrices(tmp_path / "out/feats.scp")
    expected = [(name, (len(matrix), dim)) for name, matrix in read_scp_matrices(data / "test_fbank/feats.scp").items()]
    assert [(name, matrix.shape) for name, matrix in exported.items()] == expected
    assert all(matrix.std(0).min() > 0 for matrix in exported.values())
    for name in ("text", "utt2spk", "spk2utt", "wav.scp", "utt2dur", "utt2num_frames", "frame_shift"):
        assert (tmp_path / "out" / name).read_bytes() == (data / "test_fbank" / name).read_bytes()
    assert "valid" in recrep.validate(tmp_path / "out", nj=1)


def test_an_utterance_shorter_than_a_frame_gets_an_empty_hypothesis(model, data, tmp_path):
    soundfile.write(tmp_path / "click.wav", generate_noise(0.01), 16000)
    source = copy_with_edits(data / "test", tmp_path / "data", wav_scp={"s15-0001": tmp_path / "click.wav"})
    recrep.compute_features(source, tmp_path / "fbank", recrep.feature_options("fbank"), nj=1)
    for directory in (source, tmp_path / "fbank"):
        assert decode_data(model, directory, tmp_path / "out")["s15-0001"] == ""
        assert list(read_table_dict(tmp_path / "out/set_aside")) == ["s15-0001"]
        assert recrep.score_wer(source / "text", tmp_path / "out/text").total.sentences == 6


def test_other_features_are_refused_with_both_settings(model, data, tmp_path):
    recrep.compute_features(data / "test", tmp_path / "other", recrep.feature_options("fbank", high_freq=4000), nj=1)
    with pytest.raises(RecrepError, match="have high_freq=4000.0, but the model needs high_freq=0.0"):
        decode_data(model, tmp_path / "other", tmp_path / "out")
    from_audio = decode_data(model, tmp_path / "other", tmp_path / "out", from_audio=True)
    assert from_audio == decode_data(model, data / "test_fbank", tmp_path / "out")


@pytest.mark.parametrize(
    ("command", "message"),
    [("fbank", None), ("mfcc", "have 13 dimensions, but .* 23"), ("mfcc --num-ceps=23", "are not the model's fbank")],
)
def test_kaldis_own_features_are_taken_if_they_are_the_models(model, data, tmp_path, command, message):
    source = copy_with_edits(data / "test", tmp_path / "data")
    feature_type, *options = command.split()
    run_kaldi(f"compute-{feature_type}-feats", *options, f"scp:{source}/wav.scp", f"ark:{source}/raw.ark")
    run_kaldi("copy-feats", "--compress", f"ark:{source}/raw.ark", f"ark,scp:{source}/c.ark,{source}/feats.scp")
    if message is None:
        assert decode_data(model, source, tmp_path / "out").keys() == read_table_dict(source / "text").keys()
    else:
        with pytest.raises(RecrepError, match=message):
            decode_data(model, source, tmp_path / "out")


def test_a_file_shorter_than_a_frame_gets_an_empty_line(model, data, tmp_path):
    soundfile.write(tmp_path / "click.wav", generate_noise(0.01), 16000)
    paths = [read_table_dict(data / "train/wav.scp")["s01-0001"], tmp_path / "click.wav"]
    text = decode_data(model, paths, tmp_path / "out", nj=1)
    assert list(text) == ["click", "s01-0001"] and text["click"] == ""


def test_a_corrected_draft_is_never_replaced(model, data, tmp_path):
    path = read_table_dict(data / "train/wav.scp")["s01-0001"]
    for _ in range(2):
        decode_data(model, path, tmp_path, nj=1)
    (tmp_path / "annotations/s01-0001.eaf").write_text("corrected")
    with pytest.raises(RecrepError, match="annotations would be overwritten"):
        decode_data(model, path, tmp_path, nj=1)
    assert (tmp_path / "annotations/s01-0001.eaf").read_text() == "corrected"


def test_decoding_never_replaces_the_reference(model, data):
    with pytest.raises(RecrepError, match="holds features, not transcripts"):
        decode_data(model, data / "test_fbank", data / "test_fbank")


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_truncated_model_is_refused(model, tmp_path, name):
    copy = shutil.copytree(model, tmp_path / "copy")
    (copy / name).write_bytes((model / name).read_bytes()[:-40])
    with pytest.raises(RecrepError, match=f"{name}: damaged"):
        recrep.load_model(copy)
