"""Loads the pretrained speech models whose frame rate is known. No code of a model's own is run.

torch and transformers are imported only when a model is loaded.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from recrep.errors import RecrepError
from recrep.features.extractor import Float32Array
from recrep.features.options import PretrainedOptions

WINDOW_SAMPLES = 400  # With this window, the frame count equals that of Kaldi's default MFCCs.
WHISPER_MODEL_TYPE = "whisper"
# In these, every transformer layer has the rate of the convolutions. SEW, for one, pools between them.
_WAV2VEC2_MODEL_TYPES = (
    "data2vec-audio",
    "hubert",
    "unispeech",
    "unispeech-sat",
    "wav2vec2",
    "wav2vec2-conformer",
    "wavlm",
)
_DEFAULT_DEPTH = 0.75  # The default layer, as a fraction of the layer count.
_WHISPER_MAX_STEPS = 1500  # The number of position embeddings, which cover 30 s.


class PretrainedNetwork(ABC):
    """The encoder of the model `name`, up to its transformer layer number `layer`, on the torch `device`."""

    samples_per_step: int
    step_offset = 0  # The index of the step that is nearest in time to Kaldi's first frame.

    def __init__(self, name: str, config: Any, layer: int, device: str) -> None:
        self.dim: int = config.hidden_size
        self._layer = layer
        self._is_top_layer = layer == config.num_hidden_layers
        with _report_loading_errors(name):
            self._preprocessor, module = self._load_modules(name, config)
        if self._preprocessor.sampling_rate != PretrainedOptions.sample_frequency:
            raise RecrepError(
                f"{name}: takes audio at {self._preprocessor.sampling_rate} Hz, and only 16000 is supported."
            )
        self._module = module.eval().to(device)

    @abstractmethod
    def _load_modules(self, name: str, config: Any) -> tuple[Any, Any]:
        """Return the waveform preprocessor, and the torch module without the layers that are not needed."""

    @abstractmethod
    def get_transformer_layers(self) -> list[Any]:
        """Return the torch modules of the layers 1 to `layer`."""

    @abstractmethod
    def compute_hidden_states(self, signal: Float32Array) -> Float32Array:
        """Map `signal`, up to 30 s at 16 kHz within ±1, to the output (steps, dim) of the layer."""


class Wav2Vec2Network(PretrainedNetwork):
    """A transformer on convolutions of the waveform: wav2vec2, HuBERT, WavLM and their relatives."""

    def _load_modules(self, name: str, config: Any) -> tuple[Any, Any]:
        import transformers

        self.samples_per_step = prod(config.conv_stride)
        preprocessor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        module = _load_weights(transformers.AutoModel, name, config)
        # Higher layers are dropped. One more is kept if the model normalizes the output of its last layer.
        has_final_norm = getattr(config, "do_stable_layer_norm", False)
        kept_layer_count = self._layer + 1 if has_final_norm else max(self._layer, 1)
        del module.encoder.layers[kept_layer_count:]
        return preprocessor, module

    def get_transformer_layers(self) -> list[Any]:
        """Return the torch modules of the layers 1 to `layer`."""
        return list(self._module.encoder.layers[: self._layer])

    def compute_hidden_states(self, signal: Float32Array) -> Float32Array:
        """Map `signal` to the output (steps, dim) of the layer."""
        import torch

        inputs = self._preprocessor(signal, sampling_rate=PretrainedOptions.sample_frequency, return_tensors="pt")
        with torch.inference_mode():
            output = self._module(inputs.input_values.to(self._module.device), output_hidden_states=True)
        return np.asarray(output.hidden_states[self._layer][0].cpu())


class WhisperNetwork(PretrainedNetwork):
    """The encoder of Whisper, a transformer on convolutions of a log mel spectrogram."""

    samples_per_step = 320
    # Step k is centered on sample 320 k, and Kaldi's frames 2 k - 2 and 2 k - 1 on 320 k - 120 and 320 k + 40.
    step_offset = 1

    def _load_modules(self, name: str, config: Any) -> tuple[Any, Any]:
        from transformers import WhisperFeatureExtractor
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        preprocessor = WhisperFeatureExtractor.from_pretrained(name, dither=0.0)
        actual = (preprocessor.n_fft, preprocessor.hop_length, config.max_source_positions)
        expected = (WINDOW_SAMPLES, PretrainedOptions.window_shift, _WHISPER_MAX_STEPS)
        if actual != expected:
            raise RecrepError(f"{name}: n_fft, hop_length and max_source_positions are {actual}; expected {expected}.")
        config.encoder_layers = self._layer
        return preprocessor, _load_weights(WhisperEncoder, name, config, key_mapping={r"^(model\.)?encoder\.": ""})

    def get_transformer_layers(self) -> list[Any]:
        """Return the torch modules of the layers 1 to `layer`."""
        return list(self._module.layers)

    def compute_hidden_states(self, signal: Float32Array) -> Float32Array:
        """Map `signal` to the output (steps, dim) of the layer. The module's own forward would require 30 s."""
        import torch
        from torch.nn.functional import gelu

        encoder = self._module
        rate = PretrainedOptions.sample_frequency
        inputs = self._preprocessor(
            signal, sampling_rate=rate, padding="longest", truncation=False, return_tensors="pt"
        )
        with torch.inference_mode():
            hidden = gelu(encoder.conv1(inputs.input_features.to(encoder.device)))  # (1, dim, frames)
            hidden = gelu(encoder.conv2(hidden)).transpose(1, 2)  # (1, steps, dim)
            hidden = hidden + encoder.embed_positions.weight[: hidden.size(1)]
            for layer in encoder.layers:
                hidden = layer(hidden, None)
            if self._is_top_layer:
                hidden = encoder.layer_norm(hidden)
        return np.asarray(hidden[0].cpu())


def load_network_config(name: str) -> Any:
    """Return the transformers config of the model `name`, after checking that its frame rate is known."""
    try:
        import transformers
    except ImportError:
        raise RecrepError(
            "pretrained features need transformers: tools/install.sh --pretrained, or pip install transformers."
        ) from None
    transformers.logging.set_verbosity_error()  # It would list the weights that are not loaded.
    transformers.logging.disable_progress_bar()
    with _report_loading_errors(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    model_types = (*_WAV2VEC2_MODEL_TYPES, WHISPER_MODEL_TYPE)
    if config.model_type not in model_types:
        raise RecrepError(
            f"{name}: is a {config.model_type} model, whose frame rate is not known. "
            f"The supported values of model_type are {', '.join(model_types)}."
        )
    if getattr(config, "add_adapter", False):
        raise RecrepError(f"{name}: has add_adapter=true, which changes the frame rate and is not supported.")
    config._attn_implementation = None  # The file could name a kernel on the hub, which is code.
    return config


def resolve_layer(options: PretrainedOptions, layer_count: int) -> int:
    """Return the number of the layer that `options` select in a model with `layer_count` transformer layers."""
    if options.layer is None:
        return round(_DEFAULT_DEPTH * layer_count)
    if options.layer > layer_count:
        raise RecrepError(f"layer is {options.layer}, but {options.model} has layers 0 to {layer_count}.")
    return options.layer


def load_network(name: str, config: Any, layer: int, device: str = "cpu") -> PretrainedNetwork:
    """Load the model `name` up to `layer` onto `device`. `config` is from `load_network_config`, and is modified."""
    network_class = WhisperNetwork if config.model_type == WHISPER_MODEL_TYPE else Wav2Vec2Network
    return network_class(name, config, layer, device)


def _load_weights(module_class: Any, name: str, config: Any, **keywords: Any) -> Any:
    """Return a float32 module of `module_class` with the weights of the model `name`, none of which is missing."""
    module, loading_info = module_class.from_pretrained(
        name,
        config=config,
        trust_remote_code=False,
        weights_only=True,
        dtype="float32",
        output_loading_info=True,
        **keywords,
    )
    missing_keys = set(loading_info["missing_keys"]) - {"masked_spec_embed"}  # Only training uses that one.
    if missing_keys:
        raise RecrepError(f"{name}: its weights lack {min(missing_keys)}.")
    return module


@contextmanager
def _report_loading_errors(name: str) -> Iterator[None]:
    """Convert each exception from reading the model `name` into a RecrepError."""
    try:
        yield
    except RecrepError:
        raise
    except pickle.UnpicklingError:  # torch's own message advises loading the file unsafely.
        raise RecrepError(f"{name}: its weights are damaged, or hold more than tensors.") from None
    except Exception as error:  # Each of the readers behind transformers has its own exception types.
        cause = str(error).strip().partition("\n")[0]
        raise RecrepError(f"{name}: neither a model directory nor a model on the hub: {cause}") from None
