"""The tagger's objectives: the tags, and the ELBO with a softmax over words."""

from collections.abc import Sequence

from torch import Tensor

from recrep.config.schema import Config
from recrep.data.batches import NO_LABEL
from recrep.nn.decoders import SoftmaxDecoder
from recrep.nn.sequences import make_length_mask
from recrep.objectives.base import ModelDimensions, ModelOutputs, Objective, ObjectiveLoss
from recrep.objectives.elbo import ElboObjective
from recrep.objectives.frame_classification import compute_cross_entropy
from recrep.tasks.tagger.batches import TextBatch
from recrep.tasks.tagger.crf import Crf


class TaggingObjective(Objective):
    """The negative log probability of the tags, plus the weighted cross-entropy of the auxiliary labels.

    The output layer has a score for each of `tags`, followed by one for each auxiliary label.
    """

    required_fields = ("labels",)

    def __init__(self, config: Config, dimensions: ModelDimensions, tags: Sequence[str]) -> None:
        super().__init__(config, dimensions)
        self.num_tags = len(tags)
        self.crf = Crf(tags)

    def compute_loss(self, outputs: ModelOutputs, batch: TextBatch) -> ObjectiveLoss:
        """Return the loss in nats. The part for the tags is logged as "tags"."""
        assert batch.labels is not None
        tag_logits, auxiliary_logits = outputs.logits.tensor_split([self.num_tags], dim=-1)
        tags, auxiliary_labels = batch.labels.unbind(-1)  # (B, T) each
        valid = make_length_mask(batch.lengths, tags.size(1))
        if self.config.tagger.crf:
            tag_loss = self.crf.compute_loss(tag_logits, batch.lengths, tags).sum()
        else:
            tag_loss = compute_cross_entropy(tag_logits, tags.where(valid, NO_LABEL))
        loss = tag_loss
        if auxiliary_weight := self.config.tagger.helper_weight:
            auxiliary_loss = compute_cross_entropy(auxiliary_logits, auxiliary_labels.where(valid, NO_LABEL))
            loss = loss + auxiliary_weight * auxiliary_loss
        return ObjectiveLoss(loss, {"tags": tag_loss})


class WordElboObjective(ElboObjective):
    """Reconstructs each word from z, as one of `num_classes` classes with vectors of size `vector_dim`.

    Class 0 stands for all words that are too rare to have a class.
    """

    def __init__(self, config: Config, dimensions: ModelDimensions, num_classes: int, vector_dim: int) -> None:
        super().__init__(config, dimensions)
        recrep = config.recrep
        self.num_classes = num_classes
        self.decoder = SoftmaxDecoder(recrep.z_dim, recrep.decoder_dim, num_classes, vector_dim, recrep.delta)

    def compute_log_likelihood(self, outputs: ModelOutputs, batch: TextBatch) -> Tensor:
        """Return the log probability of each word's reconstruction target: (B, T)."""
        type_classes = batch.word_ids.where(batch.word_ids < self.num_classes, 0)  # (W,)
        token_classes = type_classes[batch.tokens]  # (B, T)
        return self.decoder(outputs.encoding.latents["z"].value, token_classes, batch.lengths)
