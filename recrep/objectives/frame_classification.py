"""Cross-entropy on a label for each input frame."""

from torch import Tensor
from torch.nn import functional

from recrep.config.schema import Config
from recrep.data.batches import NO_LABEL, Batch
from recrep.nn.frame_head import FrameHead
from recrep.objectives.base import ModelDimensions, ModelOutputs, Objective, ObjectiveLoss


class FrameClassificationObjective(Objective):
    """Trains a `FrameHead` on the lower encoder's last layer. It needs no transcripts."""

    required_fields = ("labels",)

    def __init__(self, config: Config, dimensions: ModelDimensions) -> None:
        super().__init__(config, dimensions)
        layer = dimensions.hidden
        self.head = FrameHead(layer.dim, layer.stride, config.labels.dim, dimensions.num_labels)

    def compute_loss(self, outputs: ModelOutputs, batch: Batch) -> ObjectiveLoss:
        """Return the cross-entropy of `batch.labels` (B, T) in nats, which is logged as "labels"."""
        assert batch.labels is not None
        loss = self.head.compute_loss(outputs.hidden, batch.labels, NO_LABEL)
        return ObjectiveLoss(loss, {"labels": loss})


def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy of `labels` (B, T) under `logits` (B, T, V), summed over all but `NO_LABEL`."""
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=NO_LABEL, reduction="sum")
