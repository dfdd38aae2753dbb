"""A GRU and an LSTM with compiled time loops. Each product outside the loop covers a whole sequence at once.

torch has no fused CPU kernel for the GRU, and its kernel for the LSTM is faster only without gradients.
"""

from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  Loads numba's BLAS now, so that `use_thread_pool` can limit its threads.
import torch
from numba import njit
from numpy import float32
from torch import Tensor, nn

from recrep.nn.linear import apply_linear, multiply_matrices
from recrep.types import FloatArray

_compile_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
# Typed constants keep the kernels in single precision.
_HALF = float32(0.5)
_ONE = float32(1)
_MIN_BLAS_ROWS = 24


class GRU(nn.GRU):
    """`nn.GRU` for one unidirectional, batch-first layer with a zero initial state."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Map `x` (B, T, D) to the states (B, T, H) and the last state (1, B, H)."""
        if x.is_cuda or x.dtype != torch.float32:
            return super().forward(x)
        input_weight, weight, input_bias, bias = self.parameters()
        projected = apply_linear(x.transpose(0, 1), input_weight, input_bias)  # (T, B, 3H)
        states = _GruFunction.apply(projected, weight, bias)  # (T, B, H)
        return states.transpose(0, 1), states[-1:]


class _GruFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`inputs` (T, B, 3H) are the input's terms of the reset gate, the update gate and the candidate."""
        num_steps, batch_size, _ = inputs.shape
        hidden_dim = weight.size(1)
        states = torch.zeros(num_steps + 1, batch_size, hidden_dim)
        gates = torch.empty(num_steps, batch_size, 4, hidden_dim)
        inputs = inputs.unflatten(2, (3, hidden_dim))
        _run_gru_forward(*_as_arrays(inputs, weight.T, bias.view(3, hidden_dim), states, gates))
        ctx.save_for_backward(weight, states, gates)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, states, gates = ctx.saved_tensors
        grad_inputs, grad_recurrent = torch.empty(2, *grad_states.shape[:2], 3, weight.size(1))
        _run_gru_backward(*_as_arrays(grad_states, weight, states, gates, grad_inputs, grad_recurrent))
        grad_recurrent = grad_recurrent.view(-1, len(weight))  # (T × B, 3H)
        grad_weight = multiply_matrices(grad_recurrent.T, states[:-1].flatten(0, 1))
        return grad_inputs.flatten(2), grad_weight, grad_recurrent.sum(0)


class LSTM(nn.LSTM):
    """`nn.LSTM` for one unidirectional, batch-first layer with a zero initial state."""

    def forward(self, x: Tensor) -> tuple[Tensor, Any]:  # type: ignore[override]
        """Map `x` (B, T, D) to the states (B, T, H). The second result, the final state, may be None."""
        if x.is_cuda or x.dtype != torch.float32 or not torch.is_grad_enabled():
            return super().forward(x)
        input_weight, weight, input_bias, bias = self.parameters()
        states = _LstmFunction.apply(x.transpose(0, 1).contiguous(), input_weight, weight, input_bias + bias)
        return states.transpose(0, 1), None


class _LstmFunction(torch.autograd.Function):
    """To save memory, one array (T, B, 4, H) holds in turn the projected inputs, the gates, and their gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, input_weight: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        num_steps, batch_size, _ = x.shape
        hidden_dim = weight.size(1)
        gates = multiply_matrices(x.flatten(0, 1), input_weight.T).view(num_steps, batch_size, 4, hidden_dim)
        states = torch.empty(num_steps + 1, batch_size, hidden_dim)
        cells = torch.empty(num_steps + 1, batch_size, hidden_dim)
        _run_lstm_forward(*_as_arrays(gates, weight.T, bias.view(4, hidden_dim), states, cells))
        ctx.save_for_backward(x, input_weight, weight, states, cells)
        ctx.gates = gates
        return states[1:]

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, Tensor, Tensor, Tensor]:
        x, input_weight, weight, states, cells = ctx.saved_tensors
        gates = ctx.gates
        del ctx.gates  # They are overwritten, so a second backward pass must fail instead of giving wrong gradients.
        _run_lstm_backward(*_as_arrays(grad_states, weight, cells, gates))
        grad_gates = gates.view(-1, len(weight))  # (T × B, 4H)
        grad_x = multiply_matrices(grad_gates, input_weight).view_as(x) if ctx.needs_input_grad[0] else None
        grad_input_weight = multiply_matrices(grad_gates.T, x.flatten(0, 1))
        grad_weight = multiply_matrices(grad_gates.T, states[:-1].flatten(0, 1))
        return grad_x, grad_input_weight, grad_weight, grad_gates.sum(0)


def _as_arrays(*tensors: Tensor) -> list[FloatArray]:
    """Return contiguous arrays, which share memory with those of `tensors` that are contiguous already."""
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@njit(inline="always")
def _approximate_tanh(x: np.float32) -> np.float32:
    """Return tanh(x) within 1e-6, in a form that LLVM vectorises, unlike libm's.

    Lambert's continued fraction gives p / q = tanh(x / 2), and the double-angle formula gives tanh(x).
    """
    x = _HALF * min(max(x, float32(-9)), float32(9))
    s = x * x
    p = x * (float32(135135) + s * (float32(17325) + s * (float32(378) + s)))
    q = float32(135135) + s * (float32(62370) + s * (float32(3150) + s * float32(28)))
    return float32(2) * p * q / (p * p + q * q)


@_compile_kernel
def _multiply_rows(x: FloatArray, weight: FloatArray, out: FloatArray) -> None:
    """Write `x @ weight` into `out`, in blocks of eight rows of `weight` if `x` has few rows.

    Without AVX-512, BLAS repacks the weights at each call, which dominates its time for a few rows.
    """
    if len(x) >= _MIN_BLAS_ROWS:
        np.dot(x, weight, out)
        return
    inner_dim, output_dim = weight.shape
    blocked_dim = inner_dim - inner_dim % 8
    out[:] = 0
    for k in range(0, blocked_dim, 8):
        w = weight[k : k + 8]
        for b in range(len(x)):
            row = out[b]
            v = x[b, k : k + 8]
            v0, v1, v2, v3, v4, v5, v6, v7 = v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]
            for j in range(output_dim):
                partial_sum = v0 * w[0, j] + v1 * w[1, j] + v2 * w[2, j] + v3 * w[3, j]
                row[j] += partial_sum + v4 * w[4, j] + v5 * w[5, j] + v6 * w[6, j] + v7 * w[7, j]
    for k in range(blocked_dim, inner_dim):
        for b in range(len(x)):
            for j in range(output_dim):
                out[b, j] += x[b, k] * weight[k, j]


@_compile_kernel
def _run_gru_forward(
    inputs: FloatArray, weight: FloatArray, bias: FloatArray, states: FloatArray, gates: FloatArray
) -> None:
    """Fill `states` (T + 1, B, H) from its first row, given the projected `inputs` (T, B, 3, H).

    `gates` (T, B, 4, H) receives the reset gate, the update gate, the candidate, and the candidate's recurrent term.
    """
    num_steps, batch_size, _, hidden_dim = inputs.shape
    recurrent_flat = np.empty((batch_size, 3 * hidden_dim), np.float32)
    recurrent = recurrent_flat.reshape(batch_size, 3, hidden_dim)
    for t in range(num_steps):
        _multiply_rows(states[t], weight, recurrent_flat)
        for b in range(batch_size):
            # Each loop writes to few arrays, or LLVM would not vectorise it.
            for gate in range(2):
                for j in range(hidden_dim):
                    total = inputs[t, b, gate, j] + recurrent[b, gate, j] + bias[gate, j]
                    gates[t, b, gate, j] = _HALF + _HALF * _approximate_tanh(_HALF * total)
            reset_gate = gates[t, b, 0]
            update_gate = gates[t, b, 1]
            candidate = gates[t, b, 2]
            recurrent_candidate = gates[t, b, 3]
            for j in range(hidden_dim):
                recurrent_candidate[j] = recurrent[b, 2, j] + bias[2, j]
            for j in range(hidden_dim):
                candidate[j] = _approximate_tanh(inputs[t, b, 2, j] + reset_gate[j] * recurrent_candidate[j])
            previous = states[t, b]
            state = states[t + 1, b]
            for j in range(hidden_dim):
                state[j] = candidate[j] + update_gate[j] * (previous[j] - candidate[j])


@_compile_kernel
def _run_gru_backward(
    grad_states: FloatArray,
    weight: FloatArray,
    states: FloatArray,
    gates: FloatArray,
    grad_inputs: FloatArray,
    grad_recurrent: FloatArray,
) -> None:
    """Fill `grad_inputs` and `grad_recurrent` (T, B, 3, H), the gradients of the two projections."""
    num_steps, batch_size, hidden_dim = grad_states.shape
    grad_via_gates = np.zeros((batch_size, hidden_dim), np.float32)
    grad_direct = np.zeros((batch_size, hidden_dim), np.float32)
    for t in range(num_steps - 1, -1, -1):
        for b in range(batch_size):
            reset_gate = gates[t, b, 0]
            update_gate = gates[t, b, 1]
            candidate = gates[t, b, 2]
            recurrent_candidate = gates[t, b, 3]
            grad_reset = grad_inputs[t, b, 0]
            grad_update = grad_inputs[t, b, 1]
            grad_candidate = grad_inputs[t, b, 2]
            grad_state = grad_direct[b]
            for j in range(hidden_dim):
                grad_state[j] += grad_states[t, b, j] + grad_via_gates[b, j]
            for j in range(hidden_dim):
                grad_candidate[j] = grad_state[j] * (_ONE - update_gate[j]) * (_ONE - candidate[j] * candidate[j])
            for j in range(hidden_dim):
                grad_update[j] = (
                    grad_state[j] * (states[t, b, j] - candidate[j]) * update_gate[j] * (_ONE - update_gate[j])
                )
            for j in range(hidden_dim):
                grad_reset[j] = grad_candidate[j] * recurrent_candidate[j] * reset_gate[j] * (_ONE - reset_gate[j])
            for gate in range(2):
                for j in range(hidden_dim):
                    grad_recurrent[t, b, gate, j] = grad_inputs[t, b, gate, j]
            for j in range(hidden_dim):
                grad_recurrent[t, b, 2, j] = grad_candidate[j] * reset_gate[j]
            for j in range(hidden_dim):
                grad_state[j] *= update_gate[j]
        _multiply_rows(grad_recurrent[t].reshape(batch_size, 3 * hidden_dim), weight, grad_via_gates)


@_compile_kernel
def _run_lstm_forward(
    gates: FloatArray, weight: FloatArray, bias: FloatArray, states: FloatArray, cells: FloatArray
) -> None:
    """Fill `states` and `cells` (T + 1, B, H), and overwrite the projected inputs in `gates` with the gates."""
    num_steps, batch_size, _, hidden_dim = gates.shape
    recurrent_flat = np.empty((batch_size, 4 * hidden_dim), np.float32)
    recurrent = recurrent_flat.reshape(batch_size, 4, hidden_dim)
    states[0] = 0
    cells[0] = 0
    for t in range(num_steps):
        _multiply_rows(states[t], weight, recurrent_flat)
        for b in range(batch_size):
            for gate in range(4):
                # The candidate is a tanh, and sigmoid(x) = (1 + tanh(x / 2)) / 2.
                scale = _ONE if gate == 2 else _HALF
                shift = float32(0) if gate == 2 else _HALF
                row = gates[t, b, gate]
                for j in range(hidden_dim):
                    row[j] = shift + scale * _approximate_tanh(scale * (row[j] + recurrent[b, gate, j] + bias[gate, j]))
            input_gate = gates[t, b, 0]
            forget_gate = gates[t, b, 1]
            candidate = gates[t, b, 2]
            output_gate = gates[t, b, 3]
            previous = cells[t, b]
            cell = cells[t + 1, b]
            state = states[t + 1, b]
            for j in range(hidden_dim):
                cell[j] = forget_gate[j] * previous[j] + input_gate[j] * candidate[j]
            for j in range(hidden_dim):
                state[j] = output_gate[j] * _approximate_tanh(cell[j])


@_compile_kernel
def _run_lstm_backward(grad_states: FloatArray, weight: FloatArray, cells: FloatArray, gates: FloatArray) -> None:
    """Overwrite `gates` (T, B, 4, H) with the gradients of their pre-activations."""
    num_steps, batch_size, hidden_dim = grad_states.shape
    grad_via_gates = np.zeros((batch_size, hidden_dim), np.float32)
    grad_cells = np.zeros((batch_size, hidden_dim), np.float32)
    tanh_cell = np.empty(hidden_dim, np.float32)
    grad_candidate = np.empty(hidden_dim, np.float32)
    for t in range(num_steps - 1, -1, -1):
        for b in range(batch_size):
            input_gate = gates[t, b, 0]
            forget_gate = gates[t, b, 1]
            candidate = gates[t, b, 2]
            output_gate = gates[t, b, 3]
            grad_state = grad_via_gates[b]
            grad_cell = grad_cells[b]
            previous = cells[t, b]
            cell = cells[t + 1, b]
            for j in range(hidden_dim):
                grad_state[j] += grad_states[t, b, j]
            for j in range(hidden_dim):
                tanh_cell[j] = _approximate_tanh(cell[j])
            for j in range(hidden_dim):
                grad_cell[j] += grad_state[j] * output_gate[j] * (_ONE - tanh_cell[j] * tanh_cell[j])
            for j in range(hidden_dim):
                output_gate[j] = grad_state[j] * tanh_cell[j] * output_gate[j] * (_ONE - output_gate[j])
            for j in range(hidden_dim):
                grad_candidate[j] = grad_cell[j] * input_gate[j]
            for j in range(hidden_dim):
                input_gate[j] = grad_candidate[j] * candidate[j] * (_ONE - input_gate[j])
            for j in range(hidden_dim):
                candidate[j] = grad_candidate[j] * (_ONE - candidate[j] * candidate[j])
            for j in range(hidden_dim):
                grad_cell[j] *= forget_gate[j]
            for j in range(hidden_dim):
                forget_gate[j] = grad_cell[j] * previous[j] * (_ONE - forget_gate[j])
        _multiply_rows(gates[t].reshape(batch_size, 4 * hidden_dim), weight, grad_via_gates)
