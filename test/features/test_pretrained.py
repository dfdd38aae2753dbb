import os

import numpy as np
import pytest
import soundfile
import torch
from helpers import (
    SMALL_UNIT_SETTINGS,
    TINY_SETTINGS,
    generate_noise,
    read_scp_matrices,
    read_table_dict,
    skip_unless,
    write_audio_directory,
)
from pretrained_fixtures import transformers, write_wav2vec2_model, write_whisper_model
from recipe_runner import run_recipe

import recrep
from recrep import RecrepError
from recrep.features.pretrained import PretrainedExtractor


def compute_hidden_states(name, samples):
    values = transformers.AutoFeatureExtractor.from_pretrained(name)(samples, sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(name)(
            values.input_values, output_hidden_states=True
        ).hidden_states


@pytest.mark.parametrize("stable", [False, True])
def test_each_layer_is_the_models_own_at_10_ms(tmp_path, cli, stable):
    name, source = (
        write_wav2vec2_model(tmp_path / "model", do_stable_layer_norm=stable),
        write_audio_directory(tmp_path / "data", {"a-1": generate_noise(), "a-2": generate_noise(0.01)}),
    )
    expected = compute_hidden_states(name, generate_noise() / 32768)
    for layer in (0, 2, 4):
        assert cli("features", "pretrained", "--model", name, "--layer", layer, source, tmp_path / "out")[0] == 0
        (actual,) = read_scp_matrices(tmp_path / "out/feats.scp").values()
        np.testing.assert_allclose(actual, expected[layer][0].repeat_interleave(2, 0)[:48], atol=1e-4)
    assert list(read_table_dict(tmp_path / "out/set_aside")) == ["a-2"]
    assert (
        "has layers 0 to 4" in cli("features", "pretrained", "--model", name, "--layer", 5, source, tmp_path / "out")[2]
    )


def test_long_audio_keeps_its_times(tmp_path):
    options = recrep.feature_options("pretrained", model=write_wav2vec2_model(tmp_path / "model"), layer=0)
    recrep.compute_features(
        write_audio_directory(tmp_path / "data", {"a-1": generate_noise(45)}), tmp_path / "out", options
    )
    (actual,) = read_scp_matrices(tmp_path / "out/feats.scp").values()
    original = compute_hidden_states(options.model, generate_noise(45) / 32768)[0][0].repeat_interleave(2, 0).numpy()
    assert np.abs(actual - original).mean(1).max() < 0.1  # Each chunk is normalised by itself. A step off would give 1.


def create_extractor(name, layer):
    return PretrainedExtractor(recrep.feature_options("pretrained", model=name, layer=layer))


@pytest.mark.parametrize(
    "model_type", ["data2vec-audio", "hubert", "unispeech", "unispeech-sat", "wav2vec2-conformer", "wavlm"]
)
def test_each_allowed_model_type_has_one_step_for_two_frames(tmp_path, model_type):
    name = write_wav2vec2_model(tmp_path / "model", model_type)
    expected = compute_hidden_states(name, generate_noise() / 32768)[4][0]
    assert len(expected) == 24
    np.testing.assert_allclose(create_extractor(name, 4)(generate_noise()), expected.repeat_interleave(2, 0), atol=1e-4)


@pytest.mark.parametrize("model_class", [transformers.WhisperForConditionalGeneration, transformers.WhisperModel])
def test_whisper_layers_match_transformers_on_unpadded_input(tmp_path, model_class):
    name = write_whisper_model(tmp_path / "model", model_class, dither=0.1)
    samples = generate_noise()
    preprocessor = transformers.WhisperFeatureExtractor()
    inputs = preprocessor(samples / 32768, sampling_rate=16000, padding="longest", return_tensors="pt")
    # The reference accepts only as many steps as it has position embeddings.
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    encoder.config.max_source_positions = 25
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:25])
    with torch.no_grad():
        expected = encoder(inputs.input_features, output_hidden_states=True).hidden_states
    for layer in (0, 2, 4):
        actual = create_extractor(name, layer)(samples)
        np.testing.assert_allclose(actual, expected[layer][0, 1:].repeat_interleave(2, 0), atol=1e-4)


def test_whisper_frames_match_kaldis_in_count_and_time(tmp_path):
    extractor = create_extractor(write_whisper_model(tmp_path / "model"), 0)
    mfcc_extractor = recrep.Extractor(recrep.feature_options("mfcc"))
    samples = generate_noise(45).astype(np.float32)
    for sample_count in (0, 399, 400, 559, 560, 720, 320_240, 320_400):
        assert len(extractor(samples[:sample_count])) == len(mfcc_extractor(samples[:sample_count]))
    original = extractor(samples)
    for frame_index in (500, 1995, 2005, 4400):  # The chunks meet at frame 2000.
        center = 160 * frame_index + 200
        modified = samples.copy()
        modified[center - 80 : center + 80] *= 10
        change = np.square(extractor(modified) - original).sum(1)
        assert abs(np.average(np.arange(len(change)), weights=change) - frame_index) < 1


def test_models_with_an_unknown_frame_rate_are_refused(tmp_path):
    transformers.SEWConfig().save_pretrained(tmp_path / "sew")
    transformers.SEWDConfig().save_pretrained(tmp_path / "sew-d")
    write_wav2vec2_model(tmp_path / "adapter", add_adapter=True)
    write_whisper_model(tmp_path / "hop", hop_length=320)
    messages = {"sew": "is a sew model", "sew-d": "is a sew-d model", "adapter": "add_adapter", "hop": "hop_length"}
    for directory, message in messages.items():
        with pytest.raises(RecrepError, match=message):
            create_extractor(str(tmp_path / directory), 1)


def test_stored_options_without_a_model_mean_wav2vec2_base():
    assert recrep.feature_options("pretrained").model == "facebook/wav2vec2-base-960h"


def test_a_directory_that_is_no_such_model_is_refused(data, tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    for directory, message in ("bert", "is a bert model"), (".", "has no config.json"):
        with pytest.raises(RecrepError, match=message):
            options = recrep.feature_options("pretrained", model=str(tmp_path / directory))
            recrep.compute_features(data / "test", tmp_path / "out", options)


def test_a_recipe_trains_on_it_and_keeps_its_results_apart(data, tmp_path):
    settings = [
        *TINY_SETTINGS,
        *SMALL_UNIT_SETTINGS[1:],
        f"features.model={write_whisper_model(tmp_path / 'My Model')}",
    ]
    options = "--corpus", data.parent / "downloads/corpus", "--variant", "pretrained", "--skip-stages", "3 8"
    stderr = run_recipe("demo", tmp_path, settings, *options)
    assert "With outside data" in stderr and "My Model" in stderr
    exp = tmp_path / "work/exp/pretrained"
    assert recrep.decode_data(exp / "asr", data / "test", tmp_path / "out") == read_table_dict(
        exp / "asr/decode_test/text"
    )
    assert (exp / "units/decode_test/units.ctm").stat().st_size


def test_wav2vec2_base(an4, tmp_path):
    skip_unless(os.environ.get("RECREP_TEST_ALL"), "RECREP_TEST_ALL=1, as it downloads 360 MB")
    samples, _ = soundfile.read(min(read_table_dict(an4 / "test/wav.scp").values()), dtype="int16")
    source = write_audio_directory(tmp_path / "data", {"a-1": samples})
    recrep.compute_features(source, tmp_path / "out", recrep.feature_options("pretrained"))
    (actual,) = read_scp_matrices(tmp_path / "out/feats.scp").values()
    assert len(actual) == len(recrep.Extractor(recrep.feature_options("mfcc"))(samples))
    np.testing.assert_allclose(
        actual[::2], compute_hidden_states("facebook/wav2vec2-base-960h", samples / 32768)[9][0], atol=1e-3
    )
