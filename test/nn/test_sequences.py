import torch

from recrep.nn.sequences import upsample_steps


def test_upsampling_puts_each_step_at_the_centre_of_its_frames():
    centres = torch.tensor([[1.5], [5.5], [9.5]])
    torch.testing.assert_close(upsample_steps(centres, 4, 11)[:, 0], torch.arange(11.0).clamp(1.5, 9.5))
