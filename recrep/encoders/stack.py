"""A model's two encoders: the configured one below the latent layer, and recurrent layers above it."""

from functools import cache

from msgspec.structs import replace

from recrep import encoders
from recrep.config.schema import EncoderConfig
from recrep.encoders.base import Encoder
from recrep.encoders.birnn import PyramidalBiRnn
from recrep.nn.class_lookup import find_subclass


def get_encoder_class(config: EncoderConfig) -> type[Encoder]:
    """Return the class that `config.type` names. The default is birnn, or mlp if `config.window` is set."""
    return _find_encoder_class(config.type or ("mlp" if config.window else "birnn"))


def build_lower_encoder(config: EncoderConfig, input_dim: int) -> Encoder:
    """Build the layers from input frames of size `input_dim` up to the latent layer."""
    return get_encoder_class(config)(config, input_dim)


def build_upper_encoder(config: EncoderConfig, input_dim: int) -> Encoder:
    """Build a recurrent layer for each of `config.strides` after `config.latent_layer`. There may be none."""
    return PyramidalBiRnn(_get_upper_config(config), input_dim)


def get_latent_stride(config: EncoderConfig) -> int:
    """Return the number of input frames per step of the latent layer, without building a model."""
    return get_encoder_class(config).describe_layers(config)[-1].stride


def get_total_stride(config: EncoderConfig) -> int:
    """Return the number of input frames per step of the top layer, without building a model."""
    upper_layers = PyramidalBiRnn.describe_layers(_get_upper_config(config))
    return get_latent_stride(config) * (upper_layers[-1].stride if upper_layers else 1)


def _get_upper_config(config: EncoderConfig) -> EncoderConfig:
    strides = config.strides[config.latent_layer :]
    return replace(config, strides=strides, latent_layer=len(strides))


@cache
def _find_encoder_class(module_name: str) -> type[Encoder]:
    encoder_class: type[Encoder] = find_subclass(encoders, module_name, Encoder, "encoder.type", ("base", "stack"))
    return encoder_class
