"""Concurrent forward and backward passes through independent branches of a network."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from recrep.runtime.thread_pool import map_in_threads

Branch = Callable[[Tensor], Tensor]


def parallel_apply(
    branches: Sequence[Branch], inputs: Sequence[Tensor], parameters: Iterable[Tensor]
) -> Sequence[Tensor]:
    """Return `branches[i](inputs[i])` for each i, computed in the thread pool.

    The branches must draw no random numbers. Gradients reach only `inputs` and `parameters`.
    """
    if len(branches) == 1 or not torch.is_grad_enabled():
        return _run_branches(branches, inputs)
    trainable_parameters = [parameter for parameter in parameters if parameter.requires_grad]
    return _ParallelFunction.apply(branches, *inputs, *trainable_parameters)


def _run_branches(branches: Sequence[Branch], inputs: Sequence[Tensor]) -> list[Tensor]:
    return list(map_in_threads(lambda index: branches[index](inputs[index]), range(len(branches))))


class _ParallelFunction(torch.autograd.Function):
    """Gives each branch its own graph, because autograd would differentiate one graph in a single thread."""

    @staticmethod
    def forward(ctx: Any, branches: Sequence[Branch], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.inputs = [x.detach().requires_grad_(x.requires_grad) for x in tensors[: len(branches)]]
        ctx.parameters = tensors[len(branches) :]
        with torch.enable_grad():
            ctx.outputs = _run_branches(branches, ctx.inputs)
        return tuple(output.detach() for output in ctx.outputs)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        def compute_gradients(index: int) -> Sequence[Tensor | None]:
            """Return the gradients of one branch's input and of all parameters."""
            x = ctx.inputs[index]
            variables = [x, *ctx.parameters] if x.requires_grad else ctx.parameters
            gradients = torch.autograd.grad(ctx.outputs[index], variables, grad_outputs[index], allow_unused=True)
            return gradients if x.requires_grad else (None, *gradients)

        grad_inputs = []
        grad_sums: list[Tensor | None] = [None] * len(ctx.parameters)
        for grad_input, *grad_parameters in map_in_threads(compute_gradients, range(len(grad_outputs))):
            grad_inputs.append(grad_input)
            grad_sums = list(map(_add_gradients, grad_sums, grad_parameters))
        return None, *grad_inputs, *grad_sums


def _add_gradients(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Add two gradients, either of which is None for an unused parameter."""
    if first is None:
        return second
    if second is None:
        return first
    return first + second
