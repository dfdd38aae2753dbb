"""Features from a hidden layer of a pretrained speech model."""

import os
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from recrep.errors import RecrepError
from recrep.features.extractor import Float32Array, resample_signal
from recrep.features.options import PretrainedOptions
from recrep.features.pretrained_networks import WINDOW_SAMPLES, load_network, load_network_config, resolve_layer
from recrep.io.text import read_bytes

# Attention is quadratic in the length, so long audio is processed in chunks with context on each side.
_CHUNK_FRAMES = 2000
_CONTEXT_FRAMES = 200


class PretrainedExtractor:
    """Computes the hidden layer that `options` name, on the torch `device`."""

    def __init__(self, options: PretrainedOptions, device: str = "cpu") -> None:
        self.options = options
        config = load_network_config(options.model)
        self._network = load_network(options.model, config, resolve_layer(options, config.num_hidden_layers), device)

    def __call__(self, samples: ArrayLike, rate: float | None = None) -> Float32Array:
        """Return the features (frames, hidden size), every 10 ms, of one channel of `samples` on the 16-bit scale."""
        from recrep.runtime.thread_pool import map_in_threads

        network = self._network
        signal = resample_signal(samples, rate, self.options.sample_frequency) / np.float32(32768)
        shift = self.options.window_shift
        frame_count = max(0, 1 + (len(signal) - WINDOW_SAMPLES) // shift)
        features = np.empty((frame_count, network.dim), np.float32)

        def compute_chunk(start_frame: int) -> None:
            end_frame = min(start_frame + _CHUNK_FRAMES, frame_count)
            context_start = max(start_frame - _CONTEXT_FRAMES, 0)
            context_end = end_frame + _CONTEXT_FRAMES
            chunk = signal[context_start * shift : context_end * shift + WINDOW_SAMPLES]
            hidden_states = network.compute_hidden_states(chunk)
            frame_starts = (np.arange(start_frame, end_frame) - context_start) * shift  # In samples of the chunk.
            steps = frame_starts // network.samples_per_step + network.step_offset
            features[start_frame:end_frame] = hidden_states[steps.clip(max=len(hidden_states) - 1)]

        list(map_in_threads(compute_chunk, range(0, frame_count, _CHUNK_FRAMES)))
        return features


class _LocalConfig(msgspec.Struct):
    encoder_layers: int | None = None  # Whisper's name for the layer count.
    num_hidden_layers: int | None = None


def check_local_model(options: PretrainedOptions) -> None:
    """Reject a model path or layer that is certainly wrong, without importing transformers or using the network."""
    name = options.model
    if not os.path.isdir(name):
        is_hub_name = name[:1].isalnum() and name.count("/") <= 1 and not os.path.exists(name)
        if not is_hub_name:
            raise RecrepError(f"{name}: expected a model directory, or a name on the Hugging Face hub as OWNER/MODEL.")
        return
    config_path = Path(name, "config.json")
    if not config_path.is_file():
        raise RecrepError(f"{name}: expected a model directory, but it has no config.json.")
    try:
        config = msgspec.json.decode(read_bytes(config_path), type=_LocalConfig)
    except msgspec.DecodeError:
        return  # transformers accepts more, such as NaN, and reports what it does not.
    layer_count = config.encoder_layers or config.num_hidden_layers
    if layer_count is not None:
        resolve_layer(options, layer_count)
