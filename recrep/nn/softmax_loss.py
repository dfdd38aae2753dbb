"""The cross-entropy of a wide softmax layer, computed in blocks of rows that stay in a CPU's cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recrep.runtime.thread_pool import map_in_threads
from recrep.types import FloatArray

_BLOCK_ROWS = 512
_MIN_LOG_PROB = -60  # Smaller probabilities would be denormal numbers, which are slow.


def compute_softmax_loss(x: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
    """Return the summed cross-entropy of `labels` (N,) under the logits `linear(x, weight, bias)`, for `x` (N, D)."""
    if x.is_cuda or x.dtype != torch.float32:
        logits = functional.linear(x, weight, bias)
        return functional.cross_entropy(logits, labels, ignore_index=ignore_index, reduction="sum")
    loss: Tensor = _SoftmaxLoss.apply(x, weight, bias, labels, ignore_index)
    return loss


class _SoftmaxLoss(torch.autograd.Function):
    """Computes the gradients together with the loss, so that the logits of all rows are never stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
        inputs, weights, biases, targets = (tensor.detach().numpy() for tensor in (x, weight, bias, labels))
        labelled_rows = np.flatnonzero(targets != ignore_index)
        blocks = [labelled_rows[start : start + _BLOCK_ROWS] for start in range(0, len(labelled_rows), _BLOCK_ROWS)]
        input_gradient = np.zeros_like(inputs)

        def process_block(rows: Any) -> tuple[float, FloatArray, FloatArray]:
            block = inputs[rows]
            correct = np.arange(len(rows)), targets[rows]
            values = block @ weights.T  # Holds in turn the logits, the probabilities and the gradient.
            values += biases
            values -= values.max(1, keepdims=True)
            correct_logits = values[correct]
            np.exp(np.maximum(values, _MIN_LOG_PROB, out=values), out=values)
            normalizers = values.sum(1)
            values /= normalizers[:, None]
            values[correct] -= 1
            input_gradient[rows] = values @ weights
            return float((np.log(normalizers) - correct_logits).sum()), values.T @ block, values.sum(0)

        loss = 0.0
        weight_gradient = np.zeros_like(weights)
        bias_gradient = np.zeros_like(biases)
        for block_loss, block_weight_gradient, block_bias_gradient in map_in_threads(process_block, blocks):
            loss += block_loss
            weight_gradient += block_weight_gradient
            bias_gradient += block_bias_gradient
        ctx.gradients = [torch.from_numpy(array) for array in (input_gradient, weight_gradient, bias_gradient)]
        return x.new_tensor(loss)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * output_gradient for gradient in ctx.gradients), None, None
