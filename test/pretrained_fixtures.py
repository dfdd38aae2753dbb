"""Tiny pretrained speech models with random weights."""

import pytest
import torch

transformers = pytest.importorskip("transformers")

HIDDEN_SIZE = 96
LAYER_COUNT = 4


def write_wav2vec2_model(directory, model_type="wav2vec2", **entries):
    sizes = {"hidden_size": HIDDEN_SIZE, "intermediate_size": 4 * HIDDEN_SIZE, "num_hidden_layers": LAYER_COUNT}
    config = transformers.AutoConfig.for_model(model_type, **sizes | entries, num_attention_heads=2, conv_dim=[8] * 7)
    save_random_model(directory, transformers.AutoModel.from_config, config)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return str(directory)


def write_whisper_model(directory, model_class=transformers.WhisperForConditionalGeneration, **preprocessor_entries):
    config = transformers.WhisperConfig(
        d_model=HIDDEN_SIZE,
        encoder_layers=LAYER_COUNT,
        encoder_attention_heads=2,
        encoder_ffn_dim=4 * HIDDEN_SIZE,
        decoder_layers=1,
        decoder_attention_heads=1,
        decoder_ffn_dim=4,
        vocab_size=4,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
    )
    save_random_model(directory, model_class, config)
    transformers.WhisperFeatureExtractor(**preprocessor_entries).save_pretrained(directory)
    return str(directory)


def save_random_model(directory, build_model, config):
    torch.manual_seed(0)
    model = build_model(config)
    with torch.no_grad():  # The initial biases and layer norms are all alike, which would hide a wrong mapping.
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(directory)
