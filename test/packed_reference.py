"""A reference pyramid on packed sequences, which is how ESPnet runs its recurrent encoders."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from recrep.encoders.birnn import PyramidalBiRnn


class PackedPyramid(nn.Module):
    """Stock torch layers that start with a copy of the weights of `encoder`."""

    def __init__(self, encoder: PyramidalBiRnn) -> None:
        super().__init__()
        self.strides = encoder.strides
        self.layers = nn.ModuleList()
        for layer in encoder.layers:
            rnn = layer.forward_rnn
            rnn_class = getattr(nn, rnn.mode)
            self.layers.append(rnn_class(rnn.input_size, rnn.hidden_size, batch_first=True, bidirectional=True))
        for packed_parameter, parameter in self.iterate_parameter_pairs(encoder):
            packed_parameter.data = parameter.data.clone()

    def iterate_parameter_pairs(self, encoder: PyramidalBiRnn) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each parameter of this module with its counterpart in `encoder`."""
        for packed_layer, layer in zip(self.layers, encoder.layers, strict=True):
            for suffix, rnn in (("", layer.forward_rnn), ("_reverse", layer.backward_rnn)):
                for name, parameter in rnn.named_parameters():
                    yield getattr(packed_layer, name + suffix), parameter

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map `x` (B, T, D), which is padded with zeros, to the last layer and its lengths."""
        for stride, rnn in zip(self.strides, self.layers, strict=True):
            x = nn.functional.pad(x, (0, 0, 0, -x.size(1) % stride)).reshape(len(x), -1, stride * x.size(2))
            lengths = torch.ceil(lengths / stride).long()
            packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
            x, _ = pad_packed_sequence(rnn(packed)[0], batch_first=True)
        return x, lengths
