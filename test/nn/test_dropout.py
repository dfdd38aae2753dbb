import pytest
import torch

from recrep.nn.dropout import Dropout


def test_each_column_is_dropped_with_probability_p_and_the_mean_is_kept():
    torch.manual_seed(0)
    output = Dropout(0.3)(torch.ones(50_001, 7))
    torch.testing.assert_close((output == 0).float().mean(0), torch.full((7,), 0.3), atol=0.01, rtol=0)
    assert output.mean().item() == pytest.approx(1, abs=0.005)
