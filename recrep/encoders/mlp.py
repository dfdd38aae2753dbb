"""A feed-forward encoder over a window of frames, as in the VCCAP baseline."""

from math import prod

from torch import Tensor, nn

from recrep.config.schema import EncoderConfig
from recrep.encoders.base import Encoder, LayerSpec
from recrep.nn.dropout import Dropout
from recrep.nn.feedforward import build_hidden_layers
from recrep.nn.sequences import extract_windows, stack_steps


class MlpEncoder(Encoder):
    """Stacks frames to the latent layer's rate, and maps each window of `config.window` steps to one vector."""

    def __init__(self, config: EncoderConfig, input_dim: int) -> None:
        super().__init__(config, input_dim)
        self.window = max(config.window, 1)
        self.reconstruction_window = self.window
        hidden_layers = build_hidden_layers(input_dim * self.stride * self.window, config.window_dims)
        self.layers = nn.Sequential(*hidden_layers, Dropout(config.dropout))

    @classmethod
    def describe_layers(cls, config: EncoderConfig) -> list[LayerSpec]:
        """Describe the last hidden layer, which is the only one that is exposed."""
        return [LayerSpec(config.window_dims[-1], prod(config.strides[: config.latent_layer]))]

    def compute_layers(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        """Map `features` (B, T, D) to one layer (B, K, output_dim)."""
        steps, step_lengths = stack_steps(features, lengths, self.stride)  # (B, K, stride × D)
        windows = extract_windows(steps, step_lengths, self.window)  # (B, K, window, stride × D)
        return [self.layers(windows.flatten(2))]
