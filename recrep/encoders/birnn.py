"""The pyramid of bidirectional LSTMs or GRUs."""

import operator
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn

from recrep.config.schema import Cell, EncoderConfig
from recrep.encoders.base import Encoder, LayerSpec
from recrep.nn.dropout import Dropout
from recrep.nn.parallel_apply import parallel_apply
from recrep.nn.recurrent import GRU, LSTM
from recrep.nn.sequences import reverse_steps, stack_steps

_MIN_CHUNK_ROWS = 32  # Per thread. With fewer rows, loading the weights dominates each step.


class BiRnn(nn.Module):
    """Computes the outputs of a bidirectional RNN on packed sequences, without packing.

    On a CPU, packed input misses the fused kernel. Trailing padding cannot affect a unidirectional RNN's valid
    outputs, so the backward direction is a second such RNN that reads each row reversed within its length.
    """

    def __init__(self, input_dim: int, hidden_dim: int, cell: Cell) -> None:
        super().__init__()
        rnn_class = GRU if cell == "gru" else LSTM
        self.forward_rnn = rnn_class(input_dim, hidden_dim, batch_first=True)
        self.backward_rnn = rnn_class(input_dim, hidden_dim, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map `x` (B, T, D) with `lengths` (B,) to (B, T, 2 × hidden_dim). Values on padding are arbitrary."""
        run_directions = self._run_on_gpu if x.is_cuda else self._run_on_cpu
        forward_states, reversed_states = run_directions(x, reverse_steps(x, lengths))
        backward_states = reverse_steps(reversed_states, lengths)
        return torch.cat([forward_states, backward_states], dim=-1)

    def _run_on_gpu(self, x: Tensor, reversed_x: Tensor) -> tuple[Tensor, Tensor]:
        """Run cuDNN, in half precision during training."""
        with torch.autocast("cuda", torch.float16, enabled=self.training):
            forward_states = _compute_states(self.forward_rnn, x).float()
            reversed_states = _compute_states(self.backward_rnn, reversed_x).float()
        return forward_states, reversed_states

    def _run_on_cpu(self, x: Tensor, reversed_x: Tensor) -> tuple[Tensor, Tensor]:
        """Run each direction on each chunk of rows as a separate task of the thread pool."""
        num_chunks = max(len(x) // _MIN_CHUNK_ROWS, 1)
        forward_tasks = [partial(_compute_states, self.forward_rnn)] * num_chunks
        backward_tasks = [partial(_compute_states, self.backward_rnn)] * num_chunks
        chunks = [*x.tensor_split(num_chunks), *reversed_x.tensor_split(num_chunks)]
        states = parallel_apply(forward_tasks + backward_tasks, chunks, self.parameters())
        return _concatenate_rows(states[:num_chunks]), _concatenate_rows(states[num_chunks:])


class PyramidalBiRnn(Encoder):
    """Has `config.latent_layer` layers. Each stacks as many steps from below as its stride, and runs a `BiRnn`."""

    def __init__(self, config: EncoderConfig, input_dim: int) -> None:
        super().__init__(config, input_dim)
        self.strides = config.strides[: config.latent_layer]
        self.layers = nn.ModuleList()
        for stride in self.strides:
            self.layers.append(BiRnn(stride * input_dim, config.hidden_dim, config.cell))
            input_dim = 2 * config.hidden_dim
        self.dropout = Dropout(config.dropout)

    @classmethod
    def describe_layers(cls, config: EncoderConfig) -> list[LayerSpec]:
        """Describe each layer, whose stride is the product of `config.strides` up to it."""
        strides = accumulate(config.strides[: config.latent_layer], operator.mul)
        return [LayerSpec(2 * config.hidden_dim, stride) for stride in strides]

    def compute_layers(self, features: Tensor, lengths: Tensor) -> list[Tensor]:
        """Map `features` (B, T, D) to each layer's output (B, ceil(T / stride), 2 × hidden_dim)."""
        outputs = []
        hidden = features
        for stride, layer in zip(self.strides, self.layers, strict=True):
            hidden, lengths = stack_steps(hidden, lengths, stride)
            hidden = layer(hidden, lengths)
            hidden = self.dropout(hidden)
            outputs.append(hidden)
        return outputs


def _compute_states(rnn: nn.Module, x: Tensor) -> Tensor:
    states, _ = rnn(x)
    return states


def _concatenate_rows(chunks: Sequence[Tensor]) -> Tensor:
    """Concatenate `chunks`, without copying a single one."""
    return torch.cat(list(chunks)) if len(chunks) > 1 else chunks[0]
