import shutil

import numpy as np
import pytest
import torch
from helpers import generate_noise, make_tiny_config, read_table_dict
from pretrained_fixtures import HIDDEN_SIZE, write_wav2vec2_model, write_whisper_model

import recrep
from recrep import RecrepError
from recrep.config.schema import EncoderConfig
from recrep.encoders.pretrained import PretrainedEncoder
from recrep.features.pretrained import PretrainedExtractor
from recrep.tasks.registry import load_model


def build_encoder(input_dim=HIDDEN_SIZE, **options):
    torch.manual_seed(0)
    config = EncoderConfig(type="pretrained", hidden_dim=4, strides=(3, 1), options=options)
    return PretrainedEncoder(config, input_dim).eval()


def make_options(name, layer=1):
    return recrep.feature_options("pretrained", model=name, layer=layer)


def compute_steps(name, layer):
    """Return all of the model's steps, whereas Whisper's stored features omit the first."""
    signal = generate_noise().astype(np.float32) / 32768
    return PretrainedExtractor(make_options(name, layer))._network.compute_hidden_states(signal)


@pytest.mark.parametrize("architecture", ["whisper", "wav2vec2", "stable", "hubert", "data2vec-audio", "unispeech-sat"])
def test_the_initial_layers_compute_the_pretrained_models_next_layers(tmp_path, architecture):
    if architecture == "whisper":
        name = write_whisper_model(tmp_path)
    elif architecture == "stable":
        name = write_wav2vec2_model(tmp_path, do_stable_layer_norm=True)
    else:
        name = write_wav2vec2_model(tmp_path, architecture)
    steps = compute_steps(name, 1)
    expected = compute_steps(name, 3)
    encoder = build_encoder(layers=2)
    encoder.initialize_weights(make_options(name), [steps.repeat(2, 0)])
    standardized = torch.from_numpy((steps - steps.mean(0)) / steps.std(0))
    with torch.no_grad():
        actual = encoder.transformer(standardized[None], torch.tensor([len(steps)]))[0]
    np.testing.assert_allclose(actual, (expected - expected.mean(0)) / expected.std(0), atol=2e-3)


@pytest.mark.parametrize("layers", [0, 1])
def test_padding_does_not_affect_valid_steps(tmp_path, layers):
    encoder = build_encoder(5 + HIDDEN_SIZE, layers=layers, bypass_dim=5)
    encoder.initialize_weights(make_options(write_whisper_model(tmp_path)), [torch.randn(40, HIDDEN_SIZE).numpy()])
    lengths = torch.tensor([3011, 31, 8, 1])  # The first row has two attention blocks.
    features = torch.randn(4, 3011, 5 + HIDDEN_SIZE)
    for row, length in zip(features, lengths, strict=True):
        row[length:] = 1e6
    with torch.no_grad():
        batched, step_lengths = encoder(features, lengths)
        assert batched.isfinite().all()
        for index, length in enumerate(lengths):
            alone, _ = encoder(features[index, None, :length], length[None])
            torch.testing.assert_close(batched[index, : step_lengths[index]], alone[0], atol=1e-4, rtol=0)


def test_invalid_settings_and_models_are_refused(tmp_path):
    whisper = make_options(write_whisper_model(tmp_path / "whisper"))
    wavlm = make_options(write_wav2vec2_model(tmp_path / "wavlm", "wavlm"))
    relu = make_options(write_wav2vec2_model(tmp_path / "relu", hidden_act="relu"))
    cases = [
        (whisper, {"layers": 4}, "are layer 1 of .* which has 4 layers"),
        (whisper, {"layers": 1, "bypass_dim": 40}, "bypass_dim is 40; expected 0"),
        (whisper, {"bypass_dim": HIDDEN_SIZE}, "the input has 96 columns"),
        (whisper, {"layer": 1}, "Did you mean layers"),
        (wavlm, {"layers": 1}, "wavlm model cannot be fine-tuned"),
        (relu, {"layers": 1}, "hidden_act is relu"),
        (recrep.feature_options("mfcc"), {"layers": 1}, "these are mfcc"),
    ]
    for feature_options, encoder_options, message in cases:
        with pytest.raises(RecrepError, match=message):
            build_encoder(**encoder_options).initialize_weights(feature_options, [])
    with pytest.raises(RecrepError, match="delta_order to be 0"):
        PretrainedEncoder.describe_layers(EncoderConfig(delta_order=1, options={"layers": 1}))
    with pytest.raises(RecrepError, match="not loaded"):
        build_encoder(layers=1)(torch.zeros(1, 4, HIDDEN_SIZE), torch.tensor([4]))


HYBRID_SETTINGS = ["hybrid={enabled: true, paste_input: true}", "recrep.enabled=false", "encoder.latent_layer=3"]


@pytest.mark.parametrize("settings", [[], [*HYBRID_SETTINGS, "encoder.options.bypass_dim=40"]], ids=["ctc", "hybrid"])
def test_a_fine_tuned_model_loads_without_the_pretrained_one(data, tmp_path, settings):
    name = write_whisper_model(tmp_path / "whisper")
    recrep.compute_features(data / "train", tmp_path / "train", make_options(name), nj=1, ngpu=0)
    config = make_tiny_config("encoder.type=pretrained", "encoder.options.layers=1", "asr.epochs=1", *settings)
    recrep.train_model(config, tmp_path / "train", tmp_path / "model", nj=1, ngpu=0)
    original = PretrainedExtractor(make_options(name, 2))._network.get_transformer_layers()[1].fc1.weight.clone()
    shutil.rmtree(name)

    model, _ = load_model(tmp_path / "model")
    linear = model.encoder.shared.transformer.layers[0].feed_forward_input
    assert torch.equal(linear.pretrained.weight, original)
    assert linear.up.weight.abs().max() > 0
    hypotheses = recrep.decode_data(tmp_path / "model", tmp_path / "train", tmp_path / "decoded", nj=1, ngpu=0)
    assert hypotheses.keys() == read_table_dict(data / "train/text").keys()
