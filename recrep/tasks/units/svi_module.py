"""Trains a loop of units by stochastic variational inference or stepwise EM, and its VAE by gradients."""

from functools import partial, reduce
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recrep.hmm.phone_loop import HmmParameters, Statistics
from recrep.nn.linear import multiply_matrices
from recrep.nn.parallel_apply import parallel_apply
from recrep.runtime import distributed
from recrep.runtime.device import copy_to_device
from recrep.tasks.units.frames import Frames
from recrep.tasks.units.model import UnitModel
from recrep.training.optimizer import GradientUpdater, LossTerms
from recrep.training.trainer import TrainingModule, count_passes
from recrep.types import IntArray

Step = list[IntArray]  # A minibatch as blocks, each an array (M, 2) of the start and end frames of chunks.

_BLOCK_FRAMES = 2000  # A block of this size fits the processor's cache. Longer utterances are split into chunks.


class SviModule(TrainingModule[Step]):
    """Maximises the ELBO of `model` on `frames` for `epochs`. Without a VAE, the loop observes `frames` directly."""

    model: UnitModel

    def __init__(self, model: UnitModel, frames: Frames, epochs: int) -> None:
        self.model = model
        self.frames = frames
        self.epochs = epochs
        self.config = model.config.units
        self.svi_rate = self.config.svi_rate
        self.forced_path: IntArray | None = None  # State indices (T,) that replace inference.
        self.chunks = frames.split_into_chunks(_BLOCK_FRAMES)
        self.updater = None if model.vae is None else GradientUpdater(model.vae, model.config.vae)

    def get_checkpoint_parts(self) -> dict[str, Any]:
        """Return the model and any optimizer, by their names in a checkpoint."""
        return {"model": self.model} | ({"optimizer": self.updater} if self.updater else {})

    def plan_epoch(self, rng: np.random.Generator) -> list[Step]:
        """Return shuffled minibatches, over as many passes as `units.min_updates` requires."""
        batches_per_pass = min(ceil(len(self.frames) / self.config.batch_frames), len(self.chunks))
        steps = []
        for _ in range(count_passes(self.config.min_updates, self.epochs * batches_per_pass)):
            for batch in np.array_split(rng.permutation(self.chunks), batches_per_pass):
                num_blocks = min(ceil(_count_frames(batch) / _BLOCK_FRAMES), len(batch))
                steps.append(np.array_split(batch, num_blocks))
        return steps

    def run_step(self, step: Step, progress: float) -> dict[str, float]:
        """Update the VAE and the loop on one minibatch. Return its frame count and ELBO terms, summed in nats.

        Blocks run in threads, so that the GPU scores some while forward-backward runs for others on the CPU.
        """
        loop = self.model.loop
        parameters = loop.compute_parameters()
        num_frames = sum(map(_count_frames, step))
        shard = distributed.get_batch_shard(len(step))
        blocks = step[shard.rows]
        # Every rank draws the noise of all blocks, so that the result is independent of the number of ranks.
        noise_dim = self.model.config.vae.latent_dim if self.updater else 0
        noises = [torch.randn(_count_frames(block), noise_dim) for block in step][shard.rows]
        block_statistics: dict[int, Statistics] = {}
        block_terms: dict[int, dict[str, float]] = {}

        def run_block(index: int, noise: Tensor) -> Tensor:
            loss, block_statistics[index], block_terms[index] = self._run_e_step(blocks[index], noise, parameters)
            return loss

        def compute_loss() -> tuple[Tensor, LossTerms]:
            functions = [partial(run_block, index) for index in range(len(blocks))]
            losses = parallel_apply(functions, noises, self.updater.parameters if self.updater else ())
            loss = shard.weight * torch.stack(list(losses)).sum() / num_frames
            return loss, {"is_finite": torch.ones_like(loss)}

        if self.updater is None:
            compute_loss()
        elif not self.updater.run_step(compute_loss, progress)["is_finite"]:
            return {"frames": 0}

        # Summing in the order of the blocks makes the result independent of the order in which threads finish.
        statistics = _sum_statistics([block_statistics[index] for index in range(len(blocks))], shard.weight)
        terms = _sum_terms([block_terms[index] for index in range(len(blocks))], shard.weight)
        terms["latent"] -= num_frames / len(self.frames) * loop.compute_kl()
        loop.update_parameters(statistics, self.svi_rate, len(self.frames) / num_frames)
        return terms | {"frames": num_frames, "elbo": sum(terms.values())}

    def _run_e_step(
        self, block: IntArray, noise: Tensor, parameters: HmmParameters
    ) -> tuple[Tensor, Statistics, dict[str, float]]:
        """Return the VAE's loss, the loop's expected statistics and the ELBO terms of the chunks in `block`."""
        loop = self.model.loop
        vae = self.model.vae
        device = self.model.device
        y = copy_to_device(torch.cat([self.frames.values[start:end] for start, end in block]), device)  # (T, D)
        path = None
        if self.forced_path is not None:
            path = np.concatenate([self.forced_path[start:end] for start, end in block])

        if vae is None:
            frame_statistics = loop.gaussians.compute_sufficient_statistics(y)  # (T, P)
        else:
            q = vae.compute_posterior(y)
            frame_statistics = loop.gaussians.compute_sufficient_statistics(q.mean, q.log_var.exp())
        posteriors = loop.infer_posteriors(frame_statistics, np.diff(block).ravel(), parameters, path)
        occupancy = copy_to_device(torch.from_numpy(posteriors.states).flatten(1), device)  # (T, S)

        loss = y.new_zeros(())
        terms = {}
        if vae is not None:
            x = q.sample(copy_to_device(noise, device))
            reconstruction = vae.compute_log_likelihood(y, x).sum()
            entropy = q.compute_entropy().sum()
            # With the posteriors held fixed, this has the gradient of the log evidence.
            latent = (frame_statistics * multiply_matrices(occupancy, parameters.emissions.T)).sum()
            loss = -(reconstruction + entropy + latent)
            terms = {"reconstruction": reconstruction.item(), "entropy": entropy.item()}
        terms["latent"] = posteriors.log_evidence
        return loss, loop.accumulate_statistics(frame_statistics, occupancy, posteriors.counts), terms


def _count_frames(chunks: IntArray) -> int:
    return int(np.diff(chunks).sum())


def _sum_statistics(block_statistics: list[Statistics], weight: int) -> Statistics:
    """Sum over blocks, and then over ranks with this rank's `weight`."""
    local_sums = [reduce(torch.add, field) for field in zip(*block_statistics, strict=True)]
    return Statistics(*(distributed.all_reduce_sum(weight * local_sum) for local_sum in local_sums))


def _sum_terms(block_terms: list[dict[str, float]], weight: int) -> dict[str, float]:
    """Sum over blocks, and then over ranks with this rank's `weight`."""
    local_sums = torch.tensor([list(terms.values()) for terms in block_terms], dtype=torch.float64).sum(0)
    sums = distributed.all_reduce_sum(weight * local_sums)
    return dict(zip(block_terms[0], sums.tolist(), strict=True))
