"""The training loop: epochs, checkpoints, and the selection of the best epochs.

All randomness is seeded from the position in the run. A checkpoint therefore holds no random state, and a resumed
run repeats the uninterrupted one exactly.
"""

import io
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from recrep.config.loading import MODEL_FORMAT
from recrep.errors import DivergenceError, RecrepError
from recrep.io.records import check_format, open_atomic
from recrep.models.migration import migrate_state_dict
from recrep.runtime import distributed
from recrep.runtime.progress import show_progress

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 120.0  # The interval within a long epoch; the end of each epoch is saved too.

Step = TypeVar("Step")
StateDict = dict[str, Tensor]


class TrainingModule(ABC, Generic[Step]):
    """A model with its data and updaters, which `run_training` drives."""

    model: nn.Module
    average = 1  # The weights of this many best epochs are averaged.

    @abstractmethod
    def get_checkpoint_parts(self) -> dict[str, Any]:
        """Return all that a checkpoint holds, by name. Each part has `state_dict` and `load_state_dict`."""

    @abstractmethod
    def plan_epoch(self, rng: np.random.Generator) -> Sequence[Step]:
        """Return the steps of one epoch, drawn with `rng`."""

    def load_steps(self, steps: Sequence[Step]) -> Iterable[Any]:
        """Return the input of `run_step` for each of `steps`. Loading draws no random numbers, so it may run ahead."""
        return steps

    @abstractmethod
    def run_step(self, step: Any, progress: float) -> Mapping[str, Tensor | float]:
        """Update the model. `progress` runs from 0 to 1 over all epochs.

        Returns "frames" and the sums that are reported per frame; zeros if the step was skipped.
        """

    def evaluate_dev(self) -> tuple[dict[str, float], tuple[float, ...]]:
        """Return the dev metrics, and a sort key by which the lowest epoch is kept. Both are empty without dev."""
        return {}, ()

    def on_epoch_end(self, epochs_done: int) -> None:
        """Run after the evaluation of each epoch, before its checkpoint."""
        return None


@dataclass
class TrainerState:
    """The progress of training. Its field names are keys of the checkpoint."""

    key: str  # Digest of the settings and data.
    step: int = 0  # Steps done in the current epoch.
    sums: dict[str, Any] = field(default_factory=dict)  # Over those steps. They stay on the device until needed.
    history: list[dict[str, float]] = field(default_factory=list)  # The metrics of each finished epoch.
    seconds: float = 0.0
    best: list[tuple[tuple[float, ...], int, StateDict]] = field(default_factory=list)  # Sort key, epoch, weights.

    @property
    def best_epoch(self) -> int:
        """The number, from 1, of the epoch with the lowest sort key."""
        return self.best[0][1]


def run_training(module: TrainingModule[Step], epochs: int, seed: int, key: str, checkpoint_path: Path) -> TrainerState:
    """Train `module`, resuming from `checkpoint_path` if that has this `key`.

    Leaves the model at the mean of its best epochs' weights.
    """
    state = _resume_training(module, key, checkpoint_path)
    distributed.broadcast_parameters(module.model)
    if (state.history or state.step) and len(state.history) < epochs:
        log.info("resuming from epoch %d, step %d", len(state.history) + 1, state.step + 1)
    saved_at = time.monotonic()

    def save_progress() -> None:
        nonlocal saved_at
        state.seconds += time.monotonic() - saved_at
        _save_checkpoint(module, state, checkpoint_path)
        saved_at = time.monotonic()

    for epoch in range(len(state.history), epochs):
        rng = np.random.default_rng([seed, epoch])
        steps = module.plan_epoch(rng)
        step_seeds = rng.integers(2**32, size=len(steps)).tolist()
        module.model.train()
        remaining = enumerate(module.load_steps(steps[state.step :]), state.step)
        for index, step in show_progress(remaining, f"epoch {epoch + 1}/{epochs}", len(steps) - state.step):
            torch.manual_seed(step_seeds[index])
            progress = (epoch + (index + 0.5) / len(steps)) / epochs
            for name, value in module.run_step(step, progress).items():
                state.sums[name] = state.sums.get(name, 0) + value
            state.step = index + 1
            if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                save_progress()
        _finish_epoch(module, state)
        save_progress()
        metrics = "  ".join(f"{name} {value:.4g}" for name, value in state.history[-1].items())
        log.info("epoch %d/%d  %s  (%.0f s)", epoch + 1, epochs, metrics, state.seconds)
    module.model.load_state_dict(_average_weights([weights for _, _, weights in state.best]))
    return state


def count_passes(min_updates: int, updates: int) -> int:
    """Return the passes over the data in each epoch that reach `min_updates`, if one pass in each makes `updates`."""
    return max(-(-min_updates // updates), 1)


def weight_terms(terms: dict[str, Tensor], lengths: Tensor, weight: int = 1) -> dict[str, Tensor]:
    """Return a batch's loss `terms` and its number of "frames", each multiplied by `weight`."""
    return {name: weight * value for name, value in ({"frames": lengths.sum()} | terms).items()}


def average_per_frame(sums: Mapping[str, Tensor | float]) -> dict[str, float]:
    """Return each of `sums` divided by the entry "frames"."""
    return {name: float(value) / float(sums["frames"]) for name, value in sums.items() if name != "frames"}


def _average_weights(state_dicts: Sequence[StateDict]) -> StateDict:
    if len(state_dicts) == 1:
        return state_dicts[0]
    return {name: torch.stack([weights[name] for weights in state_dicts]).mean(0) for name in state_dicts[0]}


def _finish_epoch(module: TrainingModule[Step], state: TrainerState) -> None:
    if not state.sums["frames"]:
        raise DivergenceError("training diverged: no update of the last epoch was finite. Lower the learning_rate.")
    module.model.eval()
    with torch.no_grad():
        dev_metrics, sort_key = module.evaluate_dev()
    state.history.append(average_per_frame(state.sums) | {f"dev_{name}": value for name, value in dev_metrics.items()})
    state.step = 0
    state.sums = {}
    if not np.isfinite(sort_key).all():
        raise DivergenceError("training diverged: the dev loss is not finite. Lower the learning_rate.")
    weights = {name: value.to("cpu", copy=True) for name, value in module.model.state_dict().items()}
    # The sort is stable, so the latest epoch wins a tie.
    state.best = sorted([(sort_key, len(state.history), weights), *state.best], key=itemgetter(0))[: module.average]
    module.on_epoch_end(len(state.history))


def _save_checkpoint(module: TrainingModule[Step], state: TrainerState, checkpoint_path: Path) -> None:
    state.sums = {name: float(value) for name, value in state.sums.items()}
    parts = {name: part.state_dict() for name, part in module.get_checkpoint_parts().items()}
    if distributed.is_main_process():
        buffer = io.BytesIO()  # When torch writes to the file itself, it hides the cause of a write error.
        torch.save({"format": MODEL_FORMAT, "run": vars(state), "learner": parts}, buffer)
        with open_atomic(checkpoint_path) as file:
            file.write(buffer.getbuffer())


def read_checkpoint_key(checkpoint_path: Path) -> str:
    """Return the key of the run that wrote `checkpoint_path`."""
    with _open_checkpoint(checkpoint_path) as checkpoint:
        return str(checkpoint["run"]["key"])


@contextmanager
def _open_checkpoint(checkpoint_path: Path) -> Iterator[dict[str, Any]]:
    """Yield the content of a checkpoint. An error in reading or using it is reported as damage."""
    try:
        checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=True)
        check_format(checkpoint_path, checkpoint["format"], MODEL_FORMAT)
        yield checkpoint
    except (RecrepError, torch.OutOfMemoryError):
        raise
    except Exception:  # The file can hold any structure, and so cause any error.
        raise RecrepError(f"{checkpoint_path}: damaged. Use --force to train from the start.") from None


def _resume_training(module: TrainingModule[Step], key: str, checkpoint_path: Path) -> TrainerState:
    if not checkpoint_path.exists():
        return TrainerState(key)
    with _open_checkpoint(checkpoint_path) as checkpoint:
        return _load_checkpoint(module, key, checkpoint)


def _load_checkpoint(module: TrainingModule[Step], key: str, checkpoint: dict[str, Any]) -> TrainerState:
    stored_format = checkpoint["format"]
    fields = checkpoint["run"]
    if stored_format == 1:  # It held one best epoch.
        best = tuple(fields.pop(f"best_{name}") for name in ("rank", "epoch", "weights"))
        fields["best"] = [best] if best[2] else []
    state = TrainerState(**fields)
    if state.key != key:
        log.warning("the settings or the data have changed since training was interrupted; training from the start")
        return TrainerState(key)
    state.best = [
        (sort_key, epoch, migrate_state_dict(weights, stored_format)) for sort_key, epoch, weights in state.best
    ]
    for name, part in module.get_checkpoint_parts().items():
        part.load_state_dict(migrate_state_dict(checkpoint["learner"][name], stored_format))
    return state
