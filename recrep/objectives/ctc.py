"""The connectionist temporal classification (CTC) objective."""

from collections.abc import Sequence
from itertools import chain, pairwise

import torch
from torch import Tensor
from torch.nn import functional

from recrep.data.batches import Batch
from recrep.data.tokens import BLANK
from recrep.nn.sequences import count_steps
from recrep.objectives.base import ModelOutputs, Objective, ObjectiveLoss
from recrep.runtime.batch_shard import select_shard_rows
from recrep.runtime.device import copy_to_device


class CtcObjective(Objective):
    """The negative log probability of the transcripts under the model's output layer."""

    required_fields = ("targets",)

    def compute_loss(self, outputs: ModelOutputs, batch: Batch) -> ObjectiveLoss:
        """Return the CTC loss of `batch.targets` in nats, which is logged as "ctc"."""
        log_probs = outputs.logits.log_softmax(-1)  # (B, S, V)
        # Reading `outputs.top_lengths` instead would make the host wait for a GPU.
        frame_counts = select_shard_rows(batch.get_host_lengths())
        step_counts = count_steps(frame_counts, self.dimensions.top.stride)
        loss = compute_ctc_loss(log_probs, step_counts, batch.targets).sum()
        return ObjectiveLoss(loss, {"ctc": loss})


def count_required_steps(target: Sequence[int]) -> int:
    """Return the length of the shortest CTC path for `target`: its tokens, and a blank between equal neighbours."""
    return len(target) + sum(previous == token for previous, token in pairwise(target))


def compute_ctc_loss(log_probs: Tensor, lengths: Tensor, targets: Sequence[Sequence[int]]) -> Tensor:
    """Return −log p(target) as (B,), for `log_probs` (B, S, V) whose `lengths` (B,) are on the CPU."""
    tokens = torch.tensor(list(chain.from_iterable(targets)), dtype=torch.long)
    tokens = copy_to_device(tokens, log_probs.device)
    target_lengths = torch.tensor([len(target) for target in targets])
    return functional.ctc_loss(log_probs.transpose(0, 1), tokens, lengths, target_lengths, BLANK, "none")
