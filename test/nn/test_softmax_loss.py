import pytest
import torch
from torch.nn import functional

from recrep.nn.softmax_loss import compute_softmax_loss


@pytest.mark.parametrize(
    ("num_rows", "ignored_fraction", "scale"), [(3, 0, 1), (1300, 0.3, 1), (40, 1, 1), (40, 0, 50)]
)
def test_the_loss_and_its_gradients_are_those_of_torch(num_rows, ignored_fraction, scale):
    torch.manual_seed(0)
    tensors = [(scale * torch.randn(shape)).requires_grad_() for shape in ((num_rows, 5), (11, 5), (11,))]
    labels = torch.randint(11, (num_rows,)).masked_fill(torch.rand(num_rows) < ignored_fraction, -1)
    actual = compute_softmax_loss(*tensors, labels, -1)
    expected = functional.cross_entropy(functional.linear(*tensors), labels, ignore_index=-1, reduction="sum")
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)
    gradients = [torch.autograd.grad(2 * loss, tensors) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3 * scale)
