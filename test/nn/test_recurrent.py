"""The compiled GRU and LSTM, against torch's own."""

import pytest
import torch

from recrep.nn.recurrent import GRU, LSTM


@pytest.mark.parametrize("scale", [1e-3, 3, 1e4])
def test_gru_matches_torch_from_small_inputs_to_saturation(scale):
    torch.manual_seed(0)
    gru = GRU(1, 19, batch_first=True)
    x = scale * torch.randn(50, 4, 1)
    torch.testing.assert_close(gru(x), torch.nn.GRU.forward(gru, x), atol=2e-6, rtol=0)


@pytest.mark.parametrize(("batch_size", "hidden_dim"), [(1, 3), (5, 19), (23, 16), (24, 19)])
def test_gru_gradients_match_torch_for_small_and_large_batches(batch_size, hidden_dim):
    torch.manual_seed(0)
    gru = GRU(6, hidden_dim, batch_first=True)
    x = torch.randn(batch_size, 9, 6, requires_grad=True)
    variables = [x, *gru.parameters()]
    actual = torch.autograd.grad(gru(x)[0].sin().sum(), variables)
    expected = torch.autograd.grad(torch.nn.GRU.forward(gru, x)[0].sin().sum(), variables)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("batch_size", "hidden_dim", "scale"), [(1, 3, 1), (5, 19, 1e4), (23, 16, 1e-3), (24, 19, 3)])
def test_lstm_values_and_gradients_match_torch(batch_size, hidden_dim, scale):
    torch.manual_seed(0)
    lstm = LSTM(6, hidden_dim, batch_first=True)
    x = (scale * torch.randn(batch_size, 9, 6)).requires_grad_()
    actual, _ = lstm(x)
    expected, _ = torch.nn.LSTM.forward(lstm, x)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)
    variables = [x, *lstm.parameters()]
    actual_gradients = torch.autograd.grad(actual.sin().sum(), variables)
    expected_gradients = torch.autograd.grad(expected.sin().sum(), variables)
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-4 * max(scale, 1), rtol=1e-4)
