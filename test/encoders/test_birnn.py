import pytest
import torch
from packed_reference import PackedPyramid

from recrep.config.schema import EncoderConfig
from recrep.encoders.birnn import PyramidalBiRnn
from recrep.nn.sequences import make_length_mask


@pytest.mark.parametrize(("hidden_dim", "strides"), [(256, (1, 2, 2)), (8, (3, 1, 2))])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_outputs_and_gradients_equal_those_on_packed_sequences(cell, hidden_dim, strides):
    torch.manual_seed(0)
    config = EncoderConfig(cell=cell, hidden_dim=hidden_dim, strides=strides, latent_layer=3, dropout=0)
    encoder = PyramidalBiRnn(config, 5)
    reference = PackedPyramid(encoder)
    lengths = torch.tensor([9, 23, 1, 16])
    valid = make_length_mask(lengths, 23)
    x = (torch.randn(4, 23, 5) * valid[..., None]).requires_grad_()
    results = []
    for network in (encoder, reference):
        output, output_lengths = network(x, lengths)
        output = output[make_length_mask(output_lengths, output.size(1))]
        x.grad = None
        (output * torch.linspace(-1, 1, output.numel()).view_as(output)).sum().backward()
        results.append((output, output_lengths, x.grad[valid]))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    for expected, actual in reference.iterate_parameter_pairs(encoder):
        torch.testing.assert_close(actual.grad, expected.grad, atol=1e-4 * expected.grad.abs().max().item(), rtol=0)
