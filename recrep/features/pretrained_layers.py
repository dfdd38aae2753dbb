"""Reads the transformer layers above those that gave stored features, in one layout for all model types."""

from typing import Any, NamedTuple

from recrep.errors import RecrepError
from recrep.features.options import PretrainedOptions
from recrep.features.pretrained_networks import WHISPER_MODEL_TYPE, load_network, load_network_config, resolve_layer

FEED_FORWARD_FACTOR = 4  # The size of the feed-forward layer, as a multiple of the hidden size.
_WHISPER_MODULE_PATHS = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "attention_output": "self_attn.out_proj",
    "attention_norm": "self_attn_layer_norm",
    "feed_forward_input": "fc1",
    "feed_forward_output": "fc2",
    "feed_forward_norm": "final_layer_norm",
}
_WAV2VEC2_MODULE_PATHS = {
    "query": "attention.q_proj",
    "key": "attention.k_proj",
    "value": "attention.v_proj",
    "attention_output": "attention.out_proj",
    "attention_norm": "layer_norm",
    "feed_forward_input": "feed_forward.intermediate_dense",
    "feed_forward_output": "feed_forward.output_dense",
    "feed_forward_norm": "final_layer_norm",
}
# WavLM's layers add a relative position bias, and a conformer's have convolutions.
_STANDARD_MODEL_TYPES = ("data2vec-audio", "hubert", "unispeech", "unispeech-sat", "wav2vec2", WHISPER_MODEL_TYPE)
_LAYER_NORM_EPSILON = 1e-5  # The default of torch.


class TransformerWeights(NamedTuple):
    """Consecutive standard transformer layers with GELU activations."""

    dim: int
    num_heads: int
    is_pre_norm: bool  # Whether each sublayer normalizes its input, and not the sum with its residual.
    layers: list[dict[str, Any]]  # For each layer, its torch Linear and LayerNorm modules by their roles.


def read_next_layers(options: PretrainedOptions, count: int) -> TransformerWeights:
    """Return the `count` layers that follow the layer whose output the features of `options` are."""
    config = load_network_config(options.model)
    _check_architecture(options.model, config)
    feature_layer = resolve_layer(options, config.num_hidden_layers)
    if feature_layer + count > config.num_hidden_layers:
        raise RecrepError(
            f"encoder.options.layers is {count}, but the features are layer {feature_layer} of {options.model}, "
            f"which has {config.num_hidden_layers} layers."
        )
    is_whisper = config.model_type == WHISPER_MODEL_TYPE
    module_paths = _WHISPER_MODULE_PATHS if is_whisper else _WAV2VEC2_MODULE_PATHS
    network = load_network(options.model, config, feature_layer + count)
    layers = []
    for layer in network.get_transformer_layers()[feature_layer:]:
        layers.append({role: layer.get_submodule(path) for role, path in module_paths.items()})
    is_pre_norm = is_whisper or getattr(config, "do_stable_layer_norm", False)
    return TransformerWeights(config.hidden_size, config.num_attention_heads, is_pre_norm, layers)


def _check_architecture(name: str, config: Any) -> None:
    """Raise RecrepError unless `TransformerWeights` describes the layers of the model `name` completely."""
    if config.model_type not in _STANDARD_MODEL_TYPES:
        raise RecrepError(
            f"{name}: the layers of a {config.model_type} model cannot be fine-tuned. Set encoder.options.layers to 0."
        )
    feed_forward_dim = FEED_FORWARD_FACTOR * config.hidden_size
    expected_values = {
        "activation_function": "gelu",
        "hidden_act": "gelu",
        "encoder_ffn_dim": feed_forward_dim,
        "intermediate_size": feed_forward_dim,
        "layer_norm_eps": _LAYER_NORM_EPSILON,
        "adapter_attn_dim": None,
    }
    for key, expected in expected_values.items():
        actual = getattr(config, key, expected)
        if actual != expected:
            raise RecrepError(
                f"{name}: {key} is {actual}, but fine-tuning requires {expected}. Set encoder.options.layers to 0."
            )
