"""Matrix products through numpy, whose BLAS is twice as fast as torch's on AMD processors."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`, without a gradient."""
    left = left.detach()
    right = right.detach()
    if left.is_cuda:
        return left @ right
    return torch.from_numpy(left.numpy() @ right.numpy())


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Map `x` (..., D) to (..., H) with `weight` (H, D) and `bias` (H,), as `functional.linear` does."""
    if x.is_cuda:
        return functional.linear(x, weight, bias)
    rows = x.reshape(-1, x.size(-1))
    return _LinearFunction.apply(rows, weight, bias).unflatten(0, x.shape[:-1])


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return multiply_matrices(x, weight.T).add_(bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        grad_x = multiply_matrices(grad_output, weight) if ctx.needs_input_grad[0] else None
        grad_weight = multiply_matrices(grad_output.T, x) if ctx.needs_input_grad[1] else None
        return grad_x, grad_weight, grad_output.sum(0)
