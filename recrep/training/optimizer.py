"""Gradient updates, with a learning rate schedule and detection of divergence."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from recrep.config.schema import OptimizerConfig
from recrep.errors import DivergenceError, format_truncated_list
from recrep.runtime import distributed

log = logging.getLogger(__name__)

_MAX_CONSECUTIVE_FAILURES = 5
_GPU_CHECK_INTERVAL = 50  # Steps between checks for non-finite updates, each of which synchronises with the GPU.
_GPU_LOSS_SCALE = 64  # Keeps half-precision gradients from underflowing. Each overflow lowers it.

LossTerms = dict[str, Tensor]
LossFunction = Callable[[], tuple[Tensor, LossTerms]]


class GradientUpdater:
    """AdamW or SGD on `model`, with clipping, a linear warm-up and a cosine decay. A step does not wait for a GPU."""

    def __init__(self, model: nn.Module, schedule: OptimizerConfig) -> None:
        self.schedule = schedule
        self.parameters = list(model.parameters())
        self.optimizer: torch.optim.Optimizer
        if schedule.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(self.parameters, weight_decay=schedule.weight_decay, fused=True)
        else:
            self.optimizer = torch.optim.AdamW(
                self.parameters, betas=(0.9, 0.98), weight_decay=schedule.weight_decay, fused=True
            )
        self._loss_module: nn.Module = _LossModule(model)
        if distributed.get_world_size() > 1:
            self._loss_module = DistributedDataParallel(self._loss_module, find_unused_parameters=True)
        on_gpu = self.parameters[0].is_cuda
        self._loss_scale = self.parameters[0].new_full((), _GPU_LOSS_SCALE if on_gpu else 1)
        self._check_interval = _GPU_CHECK_INTERVAL if on_gpu else 1
        self._unchecked_steps: list[tuple[Tensor, Sequence[str]]] = []  # Whether each failed, and its utterance ids.
        self._failure_count = 0

    def get_learning_rate(self, progress: float) -> float:
        """Return the learning rate at `progress`, the fraction of all steps that is done."""
        warmup = self.schedule.warmup
        if progress < warmup:
            return self.schedule.learning_rate * progress / warmup
        return self.schedule.learning_rate * (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2

    def run_step(self, compute_loss: LossFunction, progress: float, utterance_ids: Sequence[str] = ()) -> LossTerms:
        """Make one update, and return the loss terms summed over all ranks.

        `compute_loss` returns this rank's part of the loss and of the terms. `progress` runs from 0 to 1. If the loss
        or the gradient is not finite, the update is skipped, `utterance_ids` are logged, and the terms are zeros.
        """
        self.optimizer.zero_grad()
        loss, terms = self._loss_module(compute_loss)
        # DistributedDataParallel averages the ranks' gradients, where their sum is needed.
        (loss * (self._loss_scale * distributed.get_world_size())).backward()
        local_sums = torch.stack([value.detach().double() for value in (loss, *terms.values())])
        sums = distributed.all_reduce_sum(local_sums)
        gradient_norm = self._unscale_and_clip_gradients()
        failed = ~(sums[0] + gradient_norm).isfinite()

        self.optimizer.param_groups[0]["lr"] = self.get_learning_rate(progress)
        # A fused optimizer skips its step if found_inf is set, which is the mechanism that torch.amp uses.
        self.optimizer.found_inf = failed.float()  # type: ignore[attr-defined]
        self.optimizer.step()
        self._loss_scale = torch.where(failed, (self._loss_scale / 4).clamp(min=1), self._loss_scale)
        self._unchecked_steps.append((failed, utterance_ids))
        if len(self._unchecked_steps) >= self._check_interval:
            self._check_divergence()
        return dict(zip(terms, sums[1:].where(~failed, 0), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return the optimizer's state. Raises `DivergenceError` first if the latest steps diverged."""
        self._check_divergence()
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the optimizer's `state`, whose entries follow the order of the model's parameters."""
        self.optimizer.load_state_dict(state)

    def _unscale_and_clip_gradients(self) -> Tensor:
        """Remove the loss scale from the gradients and clip them in place. Return their norm before clipping."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True) / self._loss_scale
        clip_factor = (self.schedule.clip_norm / (norm + 1e-6)).clamp(max=1)
        torch._foreach_mul_(gradients, clip_factor / self._loss_scale)
        return norm

    def _check_divergence(self) -> None:
        steps = self._unchecked_steps
        self._unchecked_steps = []
        for failed, utterance_ids in steps:
            if not failed:
                self._failure_count = 0
                continue
            self._failure_count += 1
            log.warning(" ".join(["skipped an update whose loss or gradient is not finite", *utterance_ids]))
            if self._failure_count >= _MAX_CONSECUTIVE_FAILURES:
                location = f", the last on {format_truncated_list(utterance_ids)}" if utterance_ids else ""
                raise DivergenceError(
                    f"training diverged: {_MAX_CONSECUTIVE_FAILURES} updates in a row were not finite{location}. "
                    "Lower the learning_rate."
                )


class _LossModule(nn.Module):
    """Wraps a loss function, because DistributedDataParallel requires each step to be one call of `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute_loss: LossFunction) -> tuple[Tensor, LossTerms]:
        loss, terms = compute_loss()
        return loss, {name: value.detach() for name, value in terms.items()}
