"""The interface of encoders. A new encoder is one module of this package, selected by `encoder.type`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recrep.config.schema import EncoderConfig
from recrep.features.options import FeatureOptions
from recrep.nn.sequences import count_steps
from recrep.runtime.thread_pool import get_thread_count
from recrep.types import FloatArray


class LayerSpec(NamedTuple):
    """The shape of one layer's output."""

    dim: int  # Size of the vector at each step.
    stride: int  # Input frames per step, counted from the encoder's input.


class Encoder(nn.Module, ABC):
    """Maps padded features to a stack of hidden layers, each at its own frame rate."""

    # True gives torch's operators all of the job's threads, which suits stock torch layers. Rounding then depends
    # on the thread count. With False, they get one thread, and the encoder may share out work with `parallel_apply`.
    uses_torch_threads = False
    # The number of steps, centred on its own, that each step of the last layer reconstructs in the ELBO.
    reconstruction_window = 1

    def __init__(self, config: EncoderConfig, input_dim: int) -> None:
        """Record the layer shapes for `config`, and `input_dim`, the size of each input frame."""
        super().__init__()
        self.input_dim = input_dim
        self.layer_specs = self.describe_layers(config)

    @classmethod
    @abstractmethod
    def describe_layers(cls, config: EncoderConfig) -> list[LayerSpec]:
        """Return the shape of each layer that `compute_layers` returns, without building the encoder."""

    @abstractmethod
    def compute_layers(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        """Map `features` (B, T, input_dim) with `lengths` (B,) to each layer's output, from the lowest up.

        A layer has the shape (B, ceil(T / stride), dim). Padding in `features` holds arbitrary values, which must
        not affect valid steps. Padding in the outputs may hold any finite values.
        """

    def initialize_weights(self, options: FeatureOptions | None, matrices: Iterable[FloatArray]) -> None:
        """Set the weights that depend on the features, before training from scratch. By default there are none.

        `options` made the features, or is None if that is unknown. `matrices` lazily yields the stored features
        (T, D) of some training utterances, before any normalisation.
        """

    @property
    def output_dim(self) -> int:
        """The size of the last layer, or of the input if there are no layers."""
        return self.layer_specs[-1].dim if self.layer_specs else self.input_dim

    @property
    def stride(self) -> int:
        """The number of input frames per step of the last layer."""
        return self.layer_specs[-1].stride if self.layer_specs else 1

    def encode_layers(self, features: Tensor, lengths: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the result of `compute_layers`, checked against `layer_specs`, and the last layer's lengths (B,)."""
        with self.use_threads():
            layers = self.compute_layers(features, lengths)
        batch_size, num_frames, _ = features.shape
        expected = [(batch_size, count_steps(num_frames, spec.stride), spec.dim) for spec in self.layer_specs]
        actual = [tuple(layer.shape) for layer in layers]
        if actual != expected:
            raise ValueError(
                f"{type(self).__name__}.compute_layers returned the shapes {actual} for {num_frames} frames, "
                f"but describe_layers implies {expected}."
            )
        return layers, count_steps(lengths, self.stride)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last layer (B, ceil(T / stride), output_dim) and its lengths (B,)."""
        layers, output_lengths = self.encode_layers(features, lengths)
        return layers[-1] if layers else features, output_lengths

    @contextmanager
    def use_threads(self) -> Iterator[None]:
        """Apply `uses_torch_threads` within the context. Training enters it too, to cover the backward pass."""
        if not self.uses_torch_threads:
            yield
            return
        previous_count = torch.get_num_threads()
        torch.set_num_threads(get_thread_count())
        try:
            yield
        finally:
            torch.set_num_threads(previous_count)
