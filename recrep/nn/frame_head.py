"""A classifier of input frames that reads a subsampled layer."""

from torch import Tensor, nn

from recrep.nn.linear import apply_linear
from recrep.nn.softmax_loss import compute_softmax_loss


class FrameHead(nn.Module):
    """Predicts a label for each of the `stride` frames of a step, through a linear bottleneck of size `dim`."""

    def __init__(self, input_dim: int, stride: int, dim: int, num_labels: int) -> None:
        super().__init__()
        self.upsample = nn.Linear(input_dim, stride * dim)
        self.output = nn.Linear(dim, num_labels)

    def forward(self, hidden: Tensor) -> Tensor:
        """Map `hidden` (B, K, input_dim) to the bottleneck (B, K × stride, dim), which has one vector per frame."""
        return self.upsample(hidden).reshape(len(hidden), -1, self.output.in_features)

    def compute_logits(self, hidden: Tensor) -> Tensor:
        """Map `hidden` (B, K, input_dim) to logits (B, K × stride, num_labels)."""
        return apply_linear(self(hidden), self.output.weight, self.output.bias)

    def compute_loss(self, hidden: Tensor, labels: Tensor, ignore_index: int) -> Tensor:
        """Return the cross-entropy of `labels` (B, T) given `hidden`, summed over all but `ignore_index`."""
        bottleneck = apply_linear(hidden, self.upsample.weight, self.upsample.bias)
        frames = bottleneck.reshape(len(hidden), -1, self.output.in_features)[:, : labels.size(1)]  # (B, T, dim)
        return compute_softmax_loss(
            frames.flatten(0, 1), self.output.weight, self.output.bias, labels.flatten(), ignore_index
        )
