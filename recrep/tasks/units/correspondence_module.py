"""Trains the matched encoder, a correspondence model that predicts a frame's match from its context window."""

from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recrep.nn.parallel_apply import parallel_apply
from recrep.runtime import distributed
from recrep.runtime.device import copy_to_device
from recrep.tasks.units.frames import Frames
from recrep.tasks.units.matches import Matches, find_matches
from recrep.tasks.units.model import UnitModel
from recrep.training.optimizer import GradientUpdater, LossTerms
from recrep.training.trainer import TrainingModule, count_passes

_MAX_JITTER_FRAMES = 2  # Both frames of a pair are shifted by the same random offset, up to this.
_MATCHES_PER_PAUSE_FRAME = 7  # A batch also has frames of pauses, which are their own targets.
_MIN_BLOCK_ROWS = 256  # Of the block that one thread computes.


class CorrespondenceModule(TrainingModule[Tensor]):
    """Minimises the squared error of `model.matched` on `frames`. A step is a tensor of indices into `matches`."""

    model: UnitModel

    def __init__(self, model: UnitModel, frames: Frames) -> None:
        assert model.matched is not None
        self.model = model
        self.frames = frames
        self.config = model.config.matched
        self.pause_frames = (~frames.speech_mask).nonzero()[:, 0]
        self.updater = GradientUpdater(model.matched, self.config)

    @cached_property
    def matches(self) -> Matches:
        """The training pairs. The search is lazy and has its own seed, so that a resumed run finds the same ones."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.model.config.seed)
            dims = self.model.static_dim * min(1 + self.model.config.units.delta_order, 2)
            return find_matches(self.frames, self.config.match_context, dims)

    def get_checkpoint_parts(self) -> dict[str, Any]:
        """Return the model and the optimizer, by their names in a checkpoint."""
        return {"model": self.model, "optimizer": self.updater}

    def plan_epoch(self, rng: np.random.Generator) -> list[Tensor]:
        """Return shuffled batches, over as many passes as `matched.min_updates` requires."""
        num_pairs = len(self.matches.frames)
        batches_per_pass = ceil(num_pairs / self.config.batch_frames)
        batches: list[Tensor] = []
        for _ in range(count_passes(self.config.min_updates, self.config.epochs * batches_per_pass)):
            batches.extend(torch.from_numpy(rng.permutation(num_pairs)).split(self.config.batch_frames))
        return batches

    def run_step(self, step: Tensor, progress: float) -> LossTerms:
        """Update the encoder on the matches with the indices `step`. `progress` runs from 0 to 1 over training."""
        all_pairs = self._draw_pairs(step)
        shard = distributed.get_batch_shard(len(all_pairs))
        pairs = all_pairs[shard.rows]
        num_blocks = max(len(pairs) // _MIN_BLOCK_ROWS, 1) if self.model.device.type == "cpu" else 1
        blocks = pairs.tensor_split(num_blocks)

        def compute_loss() -> tuple[Tensor, LossTerms]:
            errors = parallel_apply([self._compute_error] * num_blocks, blocks, self.updater.parameters)
            error = shard.weight * torch.stack(list(errors)).sum()
            terms = {"frames": error.new_full((), shard.weight * len(pairs)), "match_error": error}
            return error / shard.total, terms

        return self.updater.run_step(compute_loss, progress)

    def _draw_pairs(self, indices: Tensor) -> Tensor:
        """Return the source and target frames (B, 2) of the matches `indices`, followed by frames of pauses."""
        num_pairs = len(indices)
        query = self.matches.frames[indices]
        use_other_speaker = torch.rand(num_pairs) < self.config.other_speaker
        match = torch.where(use_other_speaker, self.matches.other_speaker[indices], self.matches.any_speaker[indices])
        query_is_source = torch.rand(num_pairs) < 0.5
        jitter = torch.randint(-_MAX_JITTER_FRAMES, _MAX_JITTER_FRAMES + 1, (num_pairs, 1))
        source = self.frames.get_neighbors(torch.where(query_is_source, query, match), jitter)[:, 0]
        target = self.frames.get_neighbors(torch.where(query_is_source, match, query), jitter)[:, 0]
        if len(self.pause_frames):
            pause_indices = torch.randint(len(self.pause_frames), (num_pairs // _MATCHES_PER_PAUSE_FRAME,))
            source = torch.cat([source, self.pause_frames[pause_indices]])
            target = torch.cat([target, self.pause_frames[pause_indices]])
        return torch.stack([source, target], dim=1)

    def _compute_error(self, pairs: Tensor) -> Tensor:
        """Return the mean squared error over dimensions, summed over `pairs` (B, 2)."""
        predicted = self.model.predict_match(self.frames, pairs[:, 0])
        target = copy_to_device(self.frames.values[pairs[:, 1]], predicted.device)
        return (predicted - target).square().mean(1).sum()
